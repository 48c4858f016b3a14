# Each cell's library size, and the genes that a section's panel lacks.

# One pass over the counts, which also checks the genes' values. Returns each cell's total over the rows `is_gene`
# and over the `others`, and the sums `by_section`, rows by sections.
count_totals <- function(counts, is_gene, section, raw, call) {
  by_section <- if (nlevels(section) > 1) 0
  totals <- do.call(rbind, lapply_cell_blocks(counts, function(block, cells) {
    if (is_on_disk(counts)) check_finite_values(block, "x", call)
    # Taking out the other rows copies the counts, so it is done only if they may be at fault.
    if (raw && sum(unlist(count_non_counts(block@x))) > 0) check_raw_counts(block[is_gene, , drop = FALSE], "x", call)
    if (!is.null(by_section)) {
      shape <- c(length(cells), nlevels(section))
      membership <- Matrix::sparseMatrix(seq_along(cells), as.integer(section[cells]), x = 1, dims = shape)
      by_section <<- by_section + as.matrix(block %*% membership)
    }
    unname(as.matrix(Matrix::crossprod(block, cbind(is_gene, !is_gene) + 0)))
  }))
  list(genes = totals[, 1], others = totals[, 2], by_section = by_section)
}

# A gene is missing from a section if it has no count there, where its lowest rate in any other section predicts this
# many.
min_missing_counts <- 50

# NULL, or a logical matrix of rows by sections. Merging fills the genes that a panel lacks with zeros. One gene may be
# truly off, so a panel differs only if at least 3 genes, and 1% of those that can be judged, are missing from it.
# Genes too rare to be judged are missing if their zeros are in the same sections as those of 3 others.
unmeasured_genes <- function(sums, is_gene, section) {
  if (is.null(sums) || any(sums < 0)) {
    return(NULL)
  }
  is_zero <- sums == 0
  depth <- colSums(sums[is_gene, , drop = FALSE])
  rates <- replace(sweep(sums, 2, depth, "/"), is_zero, Inf)
  lowest <- do.call(pmin, unname(as.data.frame(rates)))
  is_judged <- is_gene & is.finite(lowest) & outer(lowest, depth) >= min_missing_counts
  is_missing <- is_judged & is_zero
  differs <- colSums(is_missing) >= pmax(3, 0.01 * colSums(is_judged))
  if (!any(differs)) {
    return(NULL)
  }
  is_missing[, !differs] <- FALSE
  pattern <- combination_codes(as.data.frame(is_zero[, differs, drop = FALSE]))
  is_usual <- tabulate(pattern[rowSums(is_missing) > 0], max(pattern))[pattern] >= 3
  is_missing[, differs] <- is_missing[, differs] | (is_zero[, differs] & is_usual & is_gene & is.finite(lowest))
  dimnames(is_missing) <- list(rownames(sums), levels(section))
  inform_unmeasured(rownames(sums)[rowSums(is_missing) > 0], levels(section)[differs])
  is_missing
}

inform_unmeasured <- function(genes, sections) {
  inform_smide(
    "The panels differ in {.val {sections}}: {length(genes)} genes, such as {.val {genes[1]}}, count as not measured in
     such a sample where they have no counts.",
    "panels"
  )
}

# Totals over fewer genes than this move with each of them.
min_total_genes <- 10

# The fields `library_size`, `library_size_source` and `library_size_named` of a study.
find_library_sizes <- function(study, totals, column, call) {
  sizes <- function(values, source = NULL) {
    list(library_size = values, library_size_source = source, library_size_named = !is.null(column))
  }
  if (!is.null(column)) {
    return(sizes(named_library_sizes(study$table, column, call), column))
  }
  if (any(totals$genes < 0)) {
    abort_smide(
      c(
        "The values of {.arg x} add up to less than zero in some cells, so they cannot be scaled to a common total.",
        i = "Use counts, or name a column of ones in {.arg library_size} to model the values as they are."
      ),
      "library_size",
      call = call
    )
  }
  if (!is.null(study[["unmeasured"]])) {
    is_shared <- study$is_gene & rowSums(study$unmeasured) == 0
    if (sum(is_shared) >= min_total_genes) {
      inform_smide("Taking the library sizes from the {sum(is_shared)} genes that all samples measured.", "totals")
      return(sizes(count_totals(study$counts, is_shared, factor(logical(length(totals$genes))), FALSE, call)$genes))
    }
  }
  panel <- if (study$raw) panel_totals(study, totals)
  if (is.null(panel)) sizes(totals$genes) else sizes(panel$values, panel$column)
}

# A cell whose library size is missing is treated as one without counts.
named_library_sizes <- function(table, column, call) {
  sizes <- cell_column(table, column, "library_size", call)
  if (!is.numeric(sizes) || any(sizes < 0 | is.infinite(sizes), na.rm = TRUE)) {
    abort_smide("Column {.val {column}} must hold the library sizes: finite numbers that are not negative.",
      "library_size",
      call = call
    )
  }
  data.table::fcoalesce(as.double(sizes), 0)
}

# The usual columns of totals that can be totals of these counts: whole numbers that are nowhere below them. Those
# that count nothing but transcripts come first.
total_columns <- function(study, totals) {
  of_transcripts <- c("transcriptcounts", "transcriptcount", paste0("ncount", plain_names(c(study[["assay"]], "rna"))))
  of_all_rows <- c(
    "totalcounts", "totalcount", "ncounts", "ncount", "numi", "numis", "totalumi", "totalumis", "umicounts", "sumumi",
    "librarysize", "libsize", "sum", "total", "totals", "ncountspatial", "ncountxenium", "ncountnanostring"
  )
  holds_totals <- function(column) {
    values <- study$table[[column]]
    is.numeric(values) && is.null(dim(values)) && isTRUE(all(is.finite(values) & values >= totals & values %% 1 == 0))
  }
  usual <- function(names) Filter(holds_totals, unique(unlist(lapply(names, find_columns, table = study$table))))
  list(of_transcripts = usual(of_transcripts), of_all_rows = usual(of_all_rows))
}

# The whole panel's totals from the metadata, if the rows of the counts are only a part of it; else NULL. Seurat
# recomputes its own totals when it drops genes, so with few genes a column that agrees with them proves nothing.
panel_totals <- function(study, totals) {
  columns <- total_columns(study, totals$genes)
  n_genes <- sum(study$is_gene)
  is_few <- n_genes < 5 * min_total_genes
  for (column in unlist(columns)) {
    values <- as.double(study$table[[column]])
    has_others <- column %in% columns$of_all_rows || startsWith(plain_names(column), "ncount")
    if (has_others && all(values >= totals$genes + totals$others)) values <- values - totals$others
    share <- sum(totals$genes) / sum(values)
    if (isTRUE(share < if (is_few) 0.98 else 0.8)) {
      inform_smide(
        "Taking the library sizes from {.val {column}}: {.arg x} has {n_genes} gene{?s}, with only
         {signif(100 * share, 2)}% of those counts.",
        "totals"
      )
      return(list(values = values, column = column))
    }
    if (!is_few && column %in% columns$of_transcripts) break
  }
  NULL
}

# For a door whose model uses the study's library sizes. Totals over a few genes are right only if these are the whole
# panel, which a column of totals can confirm and a column of the numbers of genes detected can refute.
check_library_sizes <- function(study, arg = "library_size", call = caller_env()) {
  n_genes <- sum(study$is_gene)
  if (!is.null(study[["library_size_source"]]) || n_genes >= 5 * min_total_genes) {
    return(invisible())
  }
  problem <- c(
    "The library sizes are totals over only {n_genes} gene{?s}, so a change in one shows in all the others.",
    i = "Pass all genes and choose some with {.arg targets}, or name the whole panel's totals in {.arg {arg}}."
  )
  usual <- "^(nfeature(rna|spatial|xenium|nanostring)?|ngenes?(bycounts)?|detected)$"
  detected <- grep(usual, plain_names(names(study$table)))
  exceeds_rows <- function(values) is.numeric(values) && any(values > nrow(study$counts), na.rm = TRUE)
  is_subset <- any(vapply(study$table[detected], exceeds_rows, TRUE))
  if (is_subset && n_genes < min_total_genes) {
    abort_smide(problem, "library_size", call = call)
  }
  confirming <- unlist(total_columns(study, study$library_size))
  if (is_subset || (n_genes < min_total_genes && all(startsWith(plain_names(as.character(confirming)), "ncount")))) {
    warn_smide(problem, "library_size")
  }
}
