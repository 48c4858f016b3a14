test_that("RankNorm() averages ties and checks its input", {
  expect_equal(RankNorm(c(a = 0, b = 5, c = 0)), qnorm((c(a = 1.5, b = 3, c = 1.5) - 0.375) / 3.25))
  expect_equal(RankNorm(1:4, k = 0), qnorm(1:4 / 5))
  expect_error(RankNorm(c(1, NA)), "1 missing value", class = "smide_error")
  expect_error(RankNorm(diag(2)), "numeric vector", class = "smide_error")
  expect_error(RankNorm(1:3, k = 0.6), "at most 0.5", class = "smide_error")
})

test_that("the engine ranks as RankNorm() does", {
  withr::local_seed(1)
  for (n in c(1, 2, 50, 5000)) {
    values <- cbind(0, 3, rnorm(n), rpois(n, 1), -rexp(n) * rbinom(n, 1, 0.5), 1e3 + sample(n) * 1e-6, rcauchy(n)^9)
    covariate <- given_covariate(values)
    covariate$rank <- TRUE
    counts <- Matrix::sparseMatrix(1, 1, x = 1, dims = c(7, n))
    expect_equal(c(covariate_values(covariate, counts, 1:n, 1:7, 2)), c(apply(values, 2, RankNorm)), tolerance = 1e-9)
  }
})
