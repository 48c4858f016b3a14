test_that("shares of cells are turned into shares of transcripts, and those are left alone", {
  spots <- mixed_spots(in_turn(90, 30, 1), field_sd = 0.2)
  expect_null(fit_spots(spots, targets = "gene1", spatial = "none")$tissue$type_sizes)

  sizes <- c(A = 4, B = 1, C = 0.25)
  spots$cells$region <- ifelse(spots$proportions[, "A"] > 0.3, "rich", "poor")
  fit <- fit_spots(spots, proportions = sweep(spots$proportions, 2, sizes, "/"), spatial = "none")
  expect_equal(fit$tissue$type_sizes, sizes, tolerance = 0.1)
  expect_match(summary(fit)$notes, "shares of cells", all = FALSE)
  table <- as.data.frame(fit)
  expect_lt(abs(median(table$log2_fold_change[is_own_type(table) & table$cell_type == "A"])), 0.1)
})

test_that("the misfit of the sizes has the gradient that it states", {
  withr::local_seed(1)
  shares <- weigh_types(matrix(rexp(200), 50), rep(1, 4))
  misfit <- size_misfit(matrix(rnorm(150), 50) + shares[, 1:3], shares, function(x) sweep(x, 2, colMeans(x)))
  at <- c(0.3, -0.5, 0.1, 0.8)
  slope <- function(step) (misfit(at + step)$value - misfit(at - step)$value) / 2e-5
  expect_equal(misfit(at)$gradient, apply(diag(1e-5, 4), 1, slope), tolerance = 1e-6)
})
