test_that("a seed fixes the spots and leaves the caller's random state", {
  withr::local_seed(3)
  before <- .Random.seed
  spots <- simulate_spots(10, n_spots = 50)
  expect_identical(.Random.seed, before)
  expect_identical(simulate_spots(10, n_spots = 50), spots)
  expect_false(identical(simulate_spots(10, n_spots = 50, seed = 2)$counts, spots$counts))
  expect_equal(unname(rowSums(spots$proportions)), rep(1, 50))
})

test_that("a regression recovers each pattern's effects", {
  shapes <- list(linear = identity, focal = function(s) exp(-s^2), periodic = function(s) cos(2 * pi * s))
  for (pattern in names(shapes)) {
    spots <- simulate_spots(1, 5000, 2, variable = 1, pattern = pattern, dispersion = 0, dropout = 0, baseline = 30)
    h <- shapes[[pattern]](scale(spots$cells[c("x", "y")]))
    fit <- glm(spots$counts[1, ] ~ 0 + spots$proportions + I(spots$proportions[, 1] * h), family = poisson)
    expect_equal(abs(unname(coef(fit)[3:4])), c(1.2, 0.6), tolerance = 0.05)
  }
})

test_that("counts have the stated mixing, variance and dropout", {
  counts <- function(...) {
    halves <- matrix(1, 40000, 2)
    simulate_spots(1, variable = 0, markers = 1, baseline = cbind(2, 2), proportions = halves, ...)$counts[1, ]
  }
  expect_equal(mean(counts(dropout = 0)), 2 * sqrt(30), tolerance = 0.02)
  for (noise in c("gamma", "lognormal")) {
    additive <- counts(mixing = "additive", dropout = 0, noise = noise)
    expect_equal(mean(additive), 31, tolerance = 0.02)
    expect_equal(var(additive), 31 + 0.1 * 31^2, tolerance = 0.05)
  }
  expect_equal(mean(counts(mixing = "additive", dropout = 0.6) == 0), 0.6, tolerance = 0.02)
})

test_that("bad arguments are named", {
  expect_error(simulate_spots(pattern = "spiral"), "pattern", class = "smide_error_argument")
  expect_error(simulate_spots(dropout = 2), "dropout", class = "smide_error_argument")
  expect_error(simulate_spots(variable = matrix(TRUE, 2, 2)), "200 x 4", class = "smide_error_argument")
})
