# Counts read in blocks of genes, so that an array on disk is never in memory whole.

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
  dimnames(counts) <- list(NULL, NULL)
  block <- counts[genes, , drop = FALSE]
  if (inherits(block, "DelayedMatrix") && !DelayedArray::is_sparse(block)) {
    # DelayedArray's own coercion of a dense array turns NA into 0.
    grid <- DelayedArray::colAutoGrid(block)
    block <- bind_cell_blocks(DelayedArray::blockApply(block, as_sparse, grid = grid, BPPARAM = NULL))
  } else if (is_on_disk(block)) {
    block <- methods::as(block, "dgCMatrix")
  }
  block@Dimnames <- list(names, NULL)
  block
}

# Joins `dgCMatrix` blocks side by side with one copy, where `cbind()` makes one per block.
bind_cell_blocks <- function(blocks) {
  if (length(blocks) == 1) {
    return(blocks[[1]])
  }
  joined <- function(part) unlist(lapply(blocks, part), use.names = FALSE)
  sizes <- joined(function(block) diff(block@p))
  methods::new("dgCMatrix",
    i = joined(function(block) block@i), p = c(0L, cumsum(sizes)), x = joined(function(block) block@x),
    Dim = c(nrow(blocks[[1]]), length(sizes))
  )
}

# `visit(block)` for dgCMatrix blocks that together hold each of the `genes`, in order.
lapply_gene_blocks <- function(counts, visit, genes = seq_len(nrow(counts))) {
  lapply(split_genes(genes, ncol(counts), small = TRUE), function(rows) visit(read_genes(counts, rows)))
}
