test_that("q-values are those of the qvalue package", {
  skip_if_not_installed("qvalue")
  p_values <- withr::with_seed(1, c(runif(2000), rbeta(1000, 0.1, 5), NA))
  expect_equal(storey_q_values(p_values), qvalue::qvalue(p_values)$qvalues)
})

test_that("few or truncated p-values get Benjamini and Hochberg's rule", {
  for (p_values in list(0.03, c(0.01, 0.5, NA), seq(0, 0.6, length.out = 500), NA_real_)) {
    expect_equal(storey_q_values(p_values), p.adjust(p_values, "BH"))
  }
})

test_that("the axes share one set of q-values, and subsets keep the fitted patterns", {
  skip_if_not_installed("qvalue")
  result <- ctsv_of(simulate_spots(200, n_spots = 150))
  expect_equal(c(result$q_x, result$q_y), qvalue::qvalue(c(result$p_x, result$p_y))$qvalues)
  expect_equal(result$q_value, qvalue::qvalue(result$p_value)$qvalues)
  expect_identical(attr(subset(result, q_value < 0.05), "analysis"), attr(result, "analysis"))
  expect_named(attributes(as.data.frame(result)), c("names", "row.names", "class"), ignore.order = TRUE)
})
