example_data <- function() {
  skip_if_not_installed("SpatialExperiment")
  loaded <- new.env()
  data("CTSVexample_data", package = "smiDE", envir = loaded)
  loaded$CTSVexample_data
}

test_that("the original tutorial runs and finds the true genes", {
  example <- example_data()
  result <- CTSV(example[[1]], example[[2]], num_core = 1)
  expect_named(result, c("pval", "qval"))
  expect_null(dimnames(result$pval))
  expect_equal(dimnames(result$qval), list(rownames(example[[1]]), NULL))

  tidy <- ctsv(example[[1]], example[[2]], adjust_mixing = FALSE, threads = 1)
  found <- CTSV(example[[1]], example[[2]], adjust_mixing = FALSE)$pval
  expect_equal(found, cbind(genes_by_types(tidy, "p_x"), genes_by_types(tidy, "p_y")))
  found <- svGene(result$qval, 0.05)$SVGene
  for (type in 1:2) expect_true(all(rownames(example[[1]])[example[[3]][, type] == 1] %in% found[[type]]))
})

test_that("an all-zero gene or type gets NA", {
  example <- example_data()
  SummarizedExperiment::assay(example[[1]])[3, ] <- 0
  result <- suppressMessages(CTSV(example[[1]], cbind(example[[2]], none = 0)))
  expect_equal(is.na(result$pval), row(result$pval) == 3 | col(result$pval) %in% c(3, 6))
  expect_error(CTSV(matrix(1), example[[2]]), "SpatialExperiment", class = "smide_error_argument")
})

test_that("svGene() marks q-values strictly below the threshold, along either axis", {
  q_values <- rbind(a = c(0.01, 0.5, 0.5, 0.5), b = c(0.05, NA, 0.5, 0.02), c = c(0.5, 0.5, 0.04, 0.5))
  expect_identical(
    svGene(q_values),
    list(SV = rbind(c(1, 0, 0, 0), c(0, 0, 0, 1), c(0, 0, 1, 0)), SVGene = list(c("a", "c"), "b"))
  )
  expect_error(svGene(unname(q_values)), "row names", class = "smide_error_argument")
  expect_error(svGene(q_values, 2), "thre.alpha", class = "smide_error_argument")
})
