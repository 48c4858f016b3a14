random_points <- function(n, width = 1, height = 1) {
  cbind(stats::runif(n, 0, width), stats::runif(n, 0, height))
}

test_that("the embedding holds the exponential covariance between all nodes, at any range", {
  withr::local_seed(1)
  for (height in c(1, 0.2, 0)) {
    for (range in c(0.02, 0.2, 1, 50)) {
      grid <- field_grid(random_points(300, 1, height), range)
      covariance <- Re(stats::fft(torus_amplitude(grid, range)^2))
      x <- seq_len(grid$window[1])
      y <- seq_len(grid$window[2])
      expected <- exp(-grid$step * sqrt(outer((x - 1)^2, (y - 1)^2, "+")) / range)
      expect_lt(max(abs(covariance[x, y] - expected)), 0.01)
      expect_equal(covariance[1, 1] - covariance[2, 1], 1 - expected[2, 1], tolerance = 0.01)
    }
  }
})

test_that("the variogram of the draws is right down to the spacing of clustered cells", {
  withr::local_seed(1)
  coords <- random_points(8)[rep(1:8, 50), ] + stats::rnorm(800, sd = 0.03)
  fields <- draw_fields(coords, NULL, sd = 2, range = 0.1, n_draws = 300)
  distance <- c(dist(coords))
  nearest <- median(apply(as.matrix(dist(coords)) + diag(Inf, 400), 1, min))
  band <- cut(distance, c(nearest * c(0.5, 1.5, 3), 0.1, 0.3, Inf))
  observed <- tapply(c(dist(fields))^2 / (2 * 300), band, mean)
  expected <- tapply(4 * (1 - exp(-distance / 0.1)), band, mean)
  expect_lt(max(abs(observed / expected - 1)), 0.1)
  expect_equal(mean(fields^2), 4, tolerance = 0.1)
})

test_that("draws are independent of each other and between samples", {
  withr::local_seed(1)
  coords <- random_points(20)
  fields <- draw_fields(rbind(coords, coords), rep(c("a", "b"), each = 20), 1, 0.3, 1000)
  expect_lt(abs(cor(c(fields[1:20, ]), c(fields[21:40, ]))), 0.06)
  expect_lt(abs(cor(c(fields[, c(TRUE, FALSE)]), c(fields[, c(FALSE, TRUE)]))), 0.06)
})

test_that("moved copies of a field have the same covariance", {
  withr::local_seed(1)
  coords <- random_points(30)
  next_field <- field_stream(coords, 1, 0.1, shifts = 4)
  fields <- replicate(3200, next_field())
  expect_equal(anyDuplicated(t(fields)), 0)
  expect_lt(mean(abs(tcrossprod(fields) / 3200 - exp(-as.matrix(dist(coords)) / 0.1))), 0.03)
})

test_that("one cell, coincident cells and a change of unit work", {
  expect_true(is.finite(draw_fields(cbind(1, 1), NULL, 1, 1, 1)))
  expect_length(unique(c(draw_fields(cbind(rep(1, 5), 2), NULL, 1, 1, 1))), 1)
  coords <- withr::with_seed(1, random_points(200))
  expect_equal(
    withr::with_seed(2, draw_fields(coords, NULL, 1, 0.13, 3)),
    withr::with_seed(2, draw_fields(1000 * coords + 1e6, NULL, 1, 130, 3))
  )
})
