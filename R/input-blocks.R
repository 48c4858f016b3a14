# Counts read in blocks of genes or of cells, so that an array on disk is never in memory whole.

# A block spans at most this many cell-gene pairs, which bounds the memory that its copy of the counts takes.
max_block_pairs <- 1.28e8

# Each block costs a setup worth a few genes, so blocks are as large as memory allows. To be shared out or saved
# they are `small`: their size then grows as the root of the number of genes, and so does their number.
split_genes <- function(genes, n_cells, small) {
  size <- min(max(16, max_block_pairs %/% n_cells), if (small) ceiling(2 * sqrt(length(genes))))
  n_blocks <- ceiling(length(genes) / size)
  unname(split(genes, ceiling(seq_along(genes) * n_blocks / length(genes))))
}

# The rows `genes` of the counts as a dgCMatrix, without the cells' names, which would outweigh a sparse block.
read_genes <- function(counts, genes) {
  names <- rownames(counts)[genes]
  if (is_on_disk(counts)) {
    block <- read_file_counts(file_counts(counts)[genes, ])
  } else {
    counts@Dimnames <- list(NULL, NULL)
    block <- if (identical(genes, seq_len(nrow(counts)))) counts else counts[genes, , drop = FALSE]
  }
  block@Dimnames <- list(names, NULL)
  block
}

# The columns `cells` as a dgCMatrix. Counts in memory are not copied if all are asked for.
read_columns <- function(counts, cells) {
  if (!is_on_disk(counts)) {
    return(take_columns(counts, cells))
  }
  read_genes(file_counts(counts)[, cells], seq_len(nrow(counts)))
}

# `visit(block)` for dgCMatrix blocks that together hold each of the `genes`, in order.
lapply_gene_blocks <- function(counts, visit, genes = seq_len(nrow(counts))) {
  counts <- local_spool(counts, genes)
  lapply(split_genes(genes, ncol(counts), small = FALSE), function(rows) visit(read_genes(counts, rows)))
}

# `visit(block, cells)` for dgCMatrix blocks of columns that together hold each cell, in order. Counts in memory are one
# block, unless they are to be `split` as those on disk are.
lapply_cell_blocks <- function(counts, visit, split = is_on_disk(counts)) {
  counts <- local_spool(counts)
  size <- if (split) max(1, max_block_pairs %/% nrow(counts)) else ncol(counts)
  lapply(in_runs(seq_len(ncol(counts)), size), function(cells) visit(read_columns(counts, cells), cells))
}
