# The likelihoods of `variance_grid` for genes with these true variances, `df` degrees of freedom and no sampling error.
chi_square_likelihoods <- function(variances, df) {
  squares <- variances * stats::rchisq(length(variances), df)
  outer(variance_grid, squares, function(variance, squares) stats::dchisq(squares / variance, df) * squares / variance)
}

log_spread <- function(prior, knot = 5) {
  chances <- prior$probabilities[, knot]
  sqrt(sum(chances * log(variance_grid)^2) - sum(chances * log(variance_grid))^2)
}

test_that("the prior finds the level, trend and spread of the variances", {
  withr::local_seed(1)
  expression <- stats::runif(2000, -3, 1)
  variances <- exp(log(0.03) - 0.4 * expression + stats::rnorm(2000, 0, 0.8))
  prior <- learn_variance_prior(chi_square_likelihoods(variances, 4), expression)
  expect_lt(max(abs(log(prior$typical / 0.03) + 0.4 * prior$expression)), 0.3)
  expect_equal(log_spread(prior), 0.8, tolerance = 0.15)
  expect_equal(colSums(prior$probabilities), rep(1, 9))
})

test_that("outlying genes get their share of the prior", {
  withr::local_seed(2)
  variances <- 0.02 * exp(stats::rnorm(2000, 0, 0.5)) * rep(c(1, 25), c(1840, 160))
  prior <- learn_variance_prior(chi_square_likelihoods(variances, 4), numeric(2000))
  expect_equal(sum(prior$probabilities[variance_grid > 0.15, 5]) / mean(variances > 0.15), 1, tolerance = 0.25)
  expect_lt(abs(log(prior$typical[5] / 0.02)), 0.3)
})

test_that("the prior is wider with fewer genes, and absent with very few", {
  withr::local_seed(3)
  likelihoods <- chi_square_likelihoods(rep(0.03, 1000), 2)
  from <- function(n_genes) learn_variance_prior(likelihoods[, seq_len(n_genes)], numeric(n_genes))
  expect_gt(log_spread(from(12)), 1.5 * log_spread(from(1000)))
  expect_null(from(9))
  likelihoods[, 1:3] <- NA
  expect_null(from(12))
})
