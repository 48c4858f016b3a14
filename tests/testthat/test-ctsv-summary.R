spots <- simulate_spots(60, n_spots = 400, n_types = 3)
cells <- transform(spots$cells, patient = ifelse(x > 12, "P1", "P2"), age = ifelse(x > 12, 50, 70), depth = 1)

test_that("the summary shows what was resolved, and counts the table's calls", {
  shares <- cbind(spots$proportions, minor = 0.04)
  said <- capture_messages(
    result <- ctsv_of(spots, shares, cells, covariates = "age", subject = "patient", library_size = "depth")
  )
  expect_match(said, "covariate \"age\".*constant", all = FALSE)
  expect_match(said, "10 spots.*5%.*there are 0", all = FALSE)
  summary <- summary(result, alpha = 0.01)
  expect_equal(summary$study$spots, as.vector(table(cells$patient)))
  expect_equal(summary$cell_types$significant, colSums(genes_by_types(result, "q_value") < 0.01, na.rm = TRUE))
  expect_output(print(summary), "from 2 subjects \\(patient\\).*the column depth.*age.*too rare")
  expect_match(summary(result[1:4, ])$notes, "only some rows", all = FALSE)
  expect_s3_class(summary(result[c("target", "p_value")]), "table")
})

test_that("a library size is used as it is, under either name", {
  depth <- seq(1, 3, length.out = 400)
  by_name <- ctsv_of(spots, coords = transform(spots$cells, depth = depth), library_size = "depth")
  expect_equal(attr(by_name, "analysis")$size_factors, depth / 2)
  expect_same_tests(by_name, ctsv_of(spots, size_factors = depth))
  expect_error(ctsv_of(spots, size_factors = depth, library_size = depth), "only one", class = "smide_error")
})

test_that("genes go by their symbols too", {
  skip_if_not_installed("SummarizedExperiment")
  counts <- `rownames<-`(spots$counts, sprintf("ENSG%011d", 1:60))
  x <- SummarizedExperiment::SummarizedExperiment(list(counts = counts),
    rowData = data.frame(symbol = paste0("S", 1:60)), colData = c(spots$cells[c("x", "y")])
  )
  result <- suppressMessages(ctsv(x, spots$proportions, targets = c("S2", "S1"), threads = 1))
  expect_equal(unique(paste(result$target, result$symbol)), paste(rownames(counts)[2:1], c("S2", "S1")))
  expect_renders(plot(result, "S1"))
  expect_renders(plot(result))
})
