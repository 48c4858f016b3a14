# The engine's loops for what is learned from all genes.

# Pairs of cells (`first`, `second`) of one `group`, the second being at one of the `ranks` of nearness to the first,
# and the inner `product` of their columns of `residuals`.
pair_products <- function(coords, group, residuals, ranks, threads = 1L) {
  arguments <- list(coords = coords, group = as.integer(group), residuals = residuals, ranks = as.integer(ranks))
  call_engine(rust_pair_products, arguments, threads)
}

# Pearson residuals of `counts` (genes x cells) from each stratum's rate, limited in size, with a mean square of 1 in
# each gene; NaN in a gene that has none.
standard_residuals <- function(counts, size, stratum) {
  arguments <- list(counts = counts + 0, size = as.double(size), stratum = match(stratum, unique(stratum)))
  structure(call_engine(rust_standard_residuals, arguments)$values, dim = dim(counts))
}

# For each gene, the sum over pairs of `weights` times the product of its residuals.
gene_agreements <- function(residuals, pairs, weights) {
  arguments <- list(residuals = residuals, n_genes = nrow(residuals), weights = weights)
  call_engine(rust_gene_agreements, c(pairs, arguments))$sums
}

# The correlation of the pairs' products with `exp(-rate * distance)`, centered as by `cell_centering()`.
decay_agreement <- function(distance, rate, pairs) {
  call_engine(rust_decay_agreement, c(pairs, list(distance = distance, rate = rate)))$correlation
}

# The `settings` of layers after two damped Gauss-Newton steps. They are a coefficient for each column of `basis` and
# then `along`, and their squares cost `bending`.
step_layers <- function(settings, bending, basis, pairs) {
  arguments <- list(settings = settings, bending = bending, basis = t(basis), n_steps = 2L)
  call_engine(rust_step_layers, c(pairs, arguments))$settings
}

# `estimates` and their sampling `variances` are genes x samples. Returns a column per gene: the likelihoods of the
# variances `grid` between samples; or, given a `prior`, the moderated variance and its degrees of freedom.
between_samples <- function(estimates, variances, expression, grid, prior = NULL) {
  arguments <- list(
    estimates = t(estimates), variances = t(variances), expression = expression, grid = grid, prior = prior
  )
  matrix(call_engine(rust_between_samples, arguments)$values, ncol = length(expression))
}
