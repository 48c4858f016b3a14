tissue <- de_tissue(n_cells = 900)
tissue$cells$side <- ifelse(tissue$cells$y > stats::median(tissue$cells$y), "top", "bottom")
quick <- function(formula, ...) de_fit(tissue, formula, spatial = "none", cell_types = "tumor", ...)

test_that("a curve is tested as a whole by default", {
  for (formula in c(~ poly(x, 2), ~ splines::ns(log2(x + 1), 3), ~ x + I(x^2))) {
    fit <- quick(formula)
    expect_identical(as.data.frame(fit), as.data.frame(fit, "joint"))
  }
  expect_output(print(summary(fit)), "tumor")
  expect_error(as.data.frame(fit, min_fold_change = 2), "curve", class = "smide_error")
})

test_that("the default term is the first as written", {
  terms <- vapply(c(~ niche:side + niche + side, ~ side * niche, ~ niche / side), function(formula) {
    unique(as.data.frame(quick(formula))$term)
  }, "")
  expect_identical(terms, c("niche:side", "side", "niche"))
})

test_that("the slope of a date or time names its unit", {
  days <- round(100 * tissue$cells$x / max(tissue$cells$x))
  tissue$cells$when <- as.Date("2020-01-01") + days
  slopes <- function(tissue) de_table(tissue, ~when, spatial = "none")[c("contrast", "log2_fold_change")]
  by_date <- slopes(tissue)
  expect_identical(unique(by_date$contrast), "when per day")
  tissue$cells$when <- as.POSIXct("2020-01-01", tz = "UTC") + 86400 * days
  expect_equal(slopes(tissue), by_date, tolerance = 1e-6)
})

test_that("mean counts are at a common library size, so they point the way of the fold change", {
  study <- model_study()
  study$cells$total <- study$cells$total * ifelse(study$cells$batch == "b2", 3, 1)
  pair <- test_contrasts(fit_study(study, ~ batch + offset(log(total)), family = "poisson"))
  is_b2 <- study$cells$batch == "b2"
  expected <- rowSums(study$counts[, is_b2]) / sum(study$cells$total[is_b2]) * mean(study$cells$total)
  expect_close(pair$mean_count_numerator, expected)
  expect_close(log2(pair$mean_count_numerator / pair$mean_count_denominator), pair$log2_fold_change)
})

test_that("a default table past the row limit is refused before the fit", {
  withr::local_seed(1)
  cells <- data.frame(
    cell_ID = 1:3000, x = stats::runif(3000), y = stats::runif(3000), cell_type = "a",
    first = sample(letters[1:2], 3000, TRUE), second = sample(sprintf("b%02d", 1:95), 3000, TRUE)
  )
  counts <- Matrix::sparseMatrix(1:6000, rep(1:3000, 2), x = 1, dimnames = list(paste0("g", 1:6000), 1:3000))
  folder <- withr::local_tempdir()
  expect_error(
    spatial_de(counts, ~ first:second, cells, spatial = "none", adjust_neighbors = FALSE, checkpoint = folder),
    class = "smide_error_limit"
  )
  expect_identical(list.files(folder), character())
})

test_that("smi_de() says that a model lacks an offset or a field", {
  study <- model_study()
  fit <- function(formula, ...) smi_de(study$counts, study$cells, formula, verbose = FALSE, ...)
  expect_message(fit(~niche), "no offset.*no spatial field", class = "smide_message_model")
  expect_no_message(fit(~ niche + offset(log(total)), spatial_model = list(name = "GP_Matern")))
})
