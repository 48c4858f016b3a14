# The engine's loops for what is learned from all genes.

# Pairs of cells (`first`, `second`) of one `group`, the second being at one of the `ranks` of nearness to the first,
# and the inner `product` of their columns of `residuals`.
pair_products <- function(coords, group, residuals, ranks, threads = 1L) {
  arguments <- list(coords = coords, group = as.integer(group), residuals = residuals, ranks = as.integer(ranks))
  call_engine(rust_pair_products, arguments, threads)
}

# `estimates` and their sampling `variances` are genes x samples. Returns a column per gene: the likelihoods of the
# variances `grid` between samples; or, given a `prior`, the moderated variance and its degrees of freedom.
between_samples <- function(estimates, variances, expression, grid, prior = NULL) {
  arguments <- list(
    estimates = t(estimates), variances = t(variances), expression = expression, grid = grid, prior = prior
  )
  matrix(call_engine(rust_between_samples, arguments)$values, ncol = length(expression))
}
