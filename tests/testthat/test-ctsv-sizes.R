spots <- simulate_spots(200, n_spots = 400, n_types = 3, variable = 0, markers = 0.2, mixing = "additive", dropout = 0)
totals <- unname(Matrix::colSums(spots$counts))
sizes_of <- function(result) attr(result, "analysis")$size_factors

test_that("a gene that goes from 2% to 20% of the total leaves the others null", {
  withr::local_seed(1)
  share <- ifelse(spots$cells$y > 9, 0.2, 0.02)
  spots$counts <- rbind(spots$counts, bright = stats::rnbinom(400, 20, mu = totals * share / (1 - share)))
  null_rate <- function(result) mean(result$p_value[result$target != "bright"] < 0.05, na.rm = TRUE)
  result <- ctsv_of(spots)
  expect_lte(null_rate(result), 0.07)
  expect_lt(max(result$q_gene[result$target == "bright"]), 1e-6)
  expect_equal(sizes_of(result), totals / median(totals))
  expect_match(summary(result)$facts[["Sizes"]], "less 1 .*bright")
  expect_gt(null_rate(ctsv_of(spots, library_size = Matrix::colSums(spots$counts))), 0.2)
})

test_that("bright markers without a pattern stay in the totals", {
  expect_equal(sizes_of(ctsv_of(spots, targets = "gene_001")), totals / median(totals))
})
