test_that("the Bayes factor is the Savage-Dickey ratio under the normal prior", {
  cases <- expand.grid(estimate = c(0, 0.3, -2.5), se = c(0.05, 0.5, 4), df = c(1, 4, 30, Inf), prior_sd = c(0.3, 1))
  expected <- do.call(mapply, c(cases, FUN = function(estimate, se, df, prior_sd) {
    points <- seq(-12, 12, by = 0.001)
    likelihood <- stats::dt((points - estimate) / se, df)
    log(sum(likelihood * stats::dnorm(points, 0, prior_sd)) * 0.001) - stats::dt(estimate / se, df, log = TRUE)
  }))
  actual <- do.call(log_bayes_factor, cases)
  expect_lt(max(abs(actual - expected) / pmax(1, abs(expected))), 1e-3)
})

test_that("posterior columns are named by quantile, and the SD stays on the link scale", {
  columns <- posterior_columns(0.5, 0.2, 10, c(0.025, 0.5, 9.2558312e-06), exp)
  expect_named(columns, c("mean", "sd", "0.025quant", "0.5quant", "9.255831e-06quant", "mode", "kld"))
  expect_equal(columns$`0.025quant`, exp(0.5 + 0.2 * stats::qt(0.025, 10)))
  expect_equal(columns$sd, 0.2 * sqrt(10 / 8))
})

test_that("a positive parameter and a share get quantiles that have their mean and SD", {
  levels <- stats::ppoints(2000)
  columns <- matched_posterior_columns(c(3, 0.8, 2), c(1, 0.2, NA), c(FALSE, TRUE, FALSE), levels)
  points <- do.call(rbind, columns[2 + seq_along(levels)])
  expect_close(colMeans(points), c(3, 0.8, NA), 1e-3)
  expect_close(apply(points, 2, stats::sd), c(1, 0.2, NA), 5e-3)
  expect_lte(max(points[, 2]), 1)
})
