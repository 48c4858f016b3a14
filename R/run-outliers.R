# Genes with a few cells far above all others. They are fitted a second time with those cells cut down, so that a
# test can tell whether its result rests on them.

# How many cells are few: one in a hundred, but at least 3 and at most 20.
few_cells <- function(n_cells) min(max(3, n_cells %/% 100), 20)

# The coefficients of each of the `genes` with its outlying counts cut down, or NA for a gene that has none.
# `fit_genes(counts, genes)` is the engine's fit, which gave `engine` for these counts.
trimmed_coefficients <- function(engine, counts, columns, genes, fit_genes) {
  coefficients <- matrix(NA_real_, nrow(engine$coefficients), length(genes))
  fitted <- which(engine$status %in% c("ok", "separation"))
  outlying <- outlying_counts(counts[genes[fitted], columns, drop = FALSE])
  if (nrow(outlying) > 0) {
    flagged <- fitted[sort(unique(outlying$row))]
    entries <- Matrix::mat2triplet(counts[genes[flagged], , drop = FALSE])
    trimmed <- Matrix::sparseMatrix(
      c(genes[flagged][entries$i], genes[fitted][outlying$row]), c(entries$j, columns[outlying$column]),
      x = c(entries$x, -outlying$excess), dims = dim(counts), dimnames = list(rownames(counts), NULL)
    )
    coefficients[, flagged] <- fit_genes(trimmed, genes[flagged])$coefficients
  }
  coefficients
}

# The `row`, `column` and `excess` of each outlying count in a dgCMatrix of genes x cells. With m the largest count of a
# gene after its few largest, a count above 3 m + 3 is outlying, and its excess is what it has over m. A gene whose
# excess is under a twentieth of its counts is left alone.
outlying_counts <- function(counts) {
  n_few <- few_cells(ncol(counts))
  row <- counts@i + 1L
  # With counts in only a few cells there is nothing for them to lie above. Otherwise m is at least 1, so only a gene
  # with a count above 6 can have one, and its ones need no sorting.
  may_have <- tabulate(row, nrow(counts)) > n_few & tabulate(row[counts@x > 6], nrow(counts)) > 0
  entries <- which(counts@x > 1)
  entries <- entries[may_have[row[entries]]]
  entries <- entries[order(row[entries], -counts@x[entries], method = "radix")]
  place <- sequence(tabulate(row[entries], nrow(counts)))
  usual <- rep(1, nrow(counts))
  usual[row[entries[place == n_few + 1]]] <- counts@x[entries[place == n_few + 1]]
  entries <- entries[place <= n_few]
  entries <- entries[counts@x[entries] > 3 * usual[row[entries]] + 3]
  found <- data.frame(
    row = row[entries], column = findInterval(entries - 1L, counts@p), excess = counts@x[entries] - usual[row[entries]]
  )
  found[stats::ave(found$excess, found$row, FUN = sum) > Matrix::rowSums(counts)[found$row] / 20, ]
}
