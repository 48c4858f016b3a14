ctsv_of <- function(spots, proportions = spots$proportions, coords = spots$cells, ...) {
  ctsv(spots$counts, proportions, coords = coords, threads = 1, ...)
}

# A column of a result as a matrix of genes by types.
genes_by_types <- function(result, column) {
  matrix(result[[column]], ncol = length(unique(result$cell_type)), byrow = TRUE)
}

expect_same_tests <- function(result, expected, tolerance = 1e-8) {
  testthat::expect_equal(as.data.frame(result), as.data.frame(expected), tolerance = tolerance)
}

# The paper's five designs, written from its formulas: each type's slope on x, each type's on y, each type's level.
paper_designs <- function(cells, shares) {
  s <- scale(cells[c("x", "y")])
  per_axis <- function(shape, level) apply(s, 2, function(axis) shape(axis, stats::quantile(abs(axis), level)))
  focal <- function(s, width) exp(-s^2 / (2 * width^2))
  periodic <- function(s, period) cos(2 * pi * s / period)
  patterns <- list(s, per_axis(focal, 0.4), per_axis(focal, 0.6), per_axis(periodic, 0.4), per_axis(periodic, 0.6))
  lapply(patterns, function(h) unname(cbind(shares * h[, 1], shares * h[, 2], shares)))
}

log_size_factors <- function(counts) {
  totals <- Matrix::colSums(counts)
  unname(log(totals / stats::median(totals)))
}

# The engine's fits without the mixing adjustment, as arrays of patterns by genes; `statistics` is types and axes
# (all of x, then all of y) by patterns by genes.
pattern_fits <- function(spots, genes, small_sample) {
  tissue <- ctsv_tissue(spots$counts, spots$cells, NULL, NULL, NULL)
  problem <- ctsv_problem(ctsv_spots(tissue, spots$proportions, NULL, NULL, NULL), "axes", FALSE, small_sample)
  fit <- engine_ctsv(problem, tissue$counts, genes, details = TRUE)[[1]]
  n_types <- ncol(spots$proportions)
  statistics <- aperm(array(fit$statistics, c(2, n_types, 5, length(genes))), c(2, 1, 3, 4))
  c(
    lapply(fit[c("log_likelihood", "dispersion", "dropout", "df")], matrix, nrow = 5),
    list(statistics = array(statistics, c(2 * n_types, 5, length(genes))))
  )
}
