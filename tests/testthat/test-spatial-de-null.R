# The default call on genes with no effect. Each rate is over at least 1,200 tests on four tissues, so its own SD is
# near 0.6%. The same tissues must fool a model without the protection, or they would prove nothing.

null_tissues <- function(...) {
  lapply(1:4, function(seed) {
    simulate_tissue(1500, 300, cell_types = 3, de_fraction = 0, mean_count = 2, seed = seed, ...)
  })
}

null_p_values <- function(tissues, ...) stats::na.omit(unlist(lapply(tissues, function(x) de_table(x, ...)$p_value)))

expect_nominal <- function(p_values) {
  expect_gt(length(p_values), 1200)
  expect_lt(mean(p_values < 0.05), 0.07)
  expect_gt(mean(p_values < 0.05), 0.02)
  expect_lt(mean(p_values < 0.001), 0.005)
}

test_that("the default call holds its level under a field", {
  tissues <- null_tissues(field_sd = 0.8, leakage = 0)
  expect_nominal(null_p_values(tissues))
  expect_gt(mean(null_p_values(tissues[1], spatial = "none") < 0.05), 0.2)
})

test_that("the default call holds its level under leakage", {
  tissues <- null_tissues(field_sd = 0, leakage = 0.35, marker_fraction = 0.5)
  expect_nominal(null_p_values(tissues))
  unprotected <- null_p_values(tissues[1], spatial = "none", adjust_neighbors = FALSE, max_overlap_ratio = Inf)
  expect_gt(mean(unprotected < 0.05), 0.1)
})

test_that("the default call holds its level under a field and leakage together", {
  expect_nominal(null_p_values(null_tissues(field_sd = 0.6, leakage = 0.35, marker_fraction = 0.5)))
})
