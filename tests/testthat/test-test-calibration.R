tissue <- simulate_tissue(n_cells = 1600, n_genes = 10, cell_types = c("tumor", "T_cell"), marker_fraction = 0)
tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
fit_tumor <- function(formula = ~ niche + offset(log(total_counts)), cells = tumor, ...) {
  smi_de(tissue$counts, cells, formula, verbose = FALSE, ...)
}
naive <- fit_tumor()

test_that("a model without a field is shown up beside the Gaussian process", {
  check <- function(fit) check_calibration(fit, n_genes = 300, mean_counts = 1, field_sd = 0.8, threads = 1)
  without <- check(naive)
  with <- check(fit_tumor(spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y")))
  expect_gt(without$summary$false_positive_rate, 0.25)
  expect_lt(with$summary$false_positive_rate, without$summary$false_positive_rate / 2)
  expect_equal(without$summary$verdict, "too liberal")
  expect_equal(with$summary$false_positive_rate, mean(with$tests$p_value < 0.05))
  interval <- stats::binom.test(sum(with$tests$p_value < 0.05), 300)$conf.int
  expect_close(c(with$summary$conf_low, with$summary$conf_high), interval)
  expect_gt(without$by_expression$detectable_fold_change, with$by_expression$detectable_fold_change)
  expect_output(print(without), "too liberal\n300 genes on \\d+ cells in 1 sample, with a field with SD 0.8.*Use a")
})

test_that("an effect of the detectable size is found with the stated power", {
  poisson <- fit_tumor(family = "poisson")
  check <- function(fit) check_calibration(fit, n_genes = 2000, mean_counts = 1, field_sd = 0, threads = 1)
  calibration <- check(naive)
  expect_lt(abs(calibration$summary$false_positive_rate - 0.05), 0.015)
  expect_equal(calibration$summary$verdict, "calibrated")
  expect_gt(check(poisson)$summary$false_positive_rate, calibration$summary$false_positive_rate)

  means <- tumor$total_counts * calibration$by_expression$detectable_fold_change^(tumor$niche == "stroma")
  counts <- withr::with_seed(2, stats::rnbinom(1000 * nrow(tumor), calibration$settings$size, mu = means / mean(means)))
  counts <- matrix(counts, 1000, byrow = TRUE, dimnames = list(paste0("g", 1:1000), tumor$cell_ID))
  fit <- smi_de(counts, tumor, ~ niche + offset(log(total_counts)), verbose = FALSE)
  expect_lt(abs(mean(test_contrasts(fit)$p_value < 0.05) - 0.8), 0.05)
})

test_that("a treatment that is tested on cells instead of patients is shown up", {
  study <- model_study()
  study$cells$sample <- study$cells$patient
  rate <- function(fit) check_calibration(fit, n_genes = 300, field_sd = 0, threads = 1)$summary$false_positive_rate
  expect_warning(on_cells <- fit_study(study, ~treatment), "only between the 6 samples", class = "smide_warning_design")
  expect_gt(rate(on_cells), 0.3)
  expect_lt(rate(fit_study(study, ~ treatment + (1 | patient))), 0.075)
})

test_that("the check is reproducible and leaves the random state alone", {
  withr::local_seed(5)
  before <- .Random.seed
  first <- check_calibration(naive, n_genes = 30, threads = 1)
  expect_identical(.Random.seed, before)
  expect_identical(check_calibration(naive, n_genes = 30, threads = 2), first)
  expect_false(identical(check_calibration(naive, n_genes = 30, seed = 2, threads = 1)$tests, first$tests))
})

test_that("every cell type of spatial_de() is checked and plotted, for any family and comparison", {
  for (family in c("nbinom2", "gaussian")) {
    fit <- spatial_de(tissue$counts, ~niche, tissue$cells, family = family, spatial = "clusters", threads = 1)
    calibration <- check_calibration(fit, n_genes = 40, mean_counts = c(0.2, 2), threads = 1)
    expect_equal(as.data.frame(calibration)$cell_type, rep(c("T_cell", "tumor"), each = 2))
    expect_true(all(diff(matrix(calibration$by_expression$detectable_fold_change, 2)) < 0))
  }
  drawn <- ggplot2::layer_data(plot(calibration), 3)
  expect_setequal(drawn$x, with(calibration$by_expression, c(100 * false_positive_rate, detectable_fold_change)))
  joint <- check_calibration(fit, "joint", n_genes = 40, threads = 1)
  expect_equal(joint$summary$n_genes, c(40, 40))
  expect_true(all(is.na(joint$by_expression$detectable_fold_change)))
  expect_no_warning(ggplot2::ggplot_build(plot(joint)))
})

test_that("neighbor variables are left out of the null genes' model", {
  pre <- pre_de(
    metadata = tissue$cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
    verbose = FALSE
  )
  check <- function(fit, ...) check_calibration(fit, n_genes = 30, mean_counts = 1, threads = 1, ...)$tests
  for (formula in list(~ niche + RankNorm(otherct_expr), ~ niche * log1p(otherct_expr))) {
    fit <- fit_tumor(formula, pre_de_obj = pre, family = "poisson")
    expect_equal(check(fit), check(fit_tumor(~niche, family = "poisson")))
  }
  expect_error(check(fit, term = "otherct_expr"), "the same for every gene", class = "smide_error_argument")
})

test_that("a fit that does not know where its cells are can be told", {
  renamed <- stats::setNames(tumor, sub("^([xy])$", "center_\\1", names(tumor)))
  fit <- fit_tumor(cells = renamed)
  check <- function(fit, ...) check_calibration(fit, n_genes = 30, threads = 1, ...)
  expect_error(check(fit), "does not know where its cells are", class = "smide_error_coordinates")
  reversed <- renamed[rev(seq_len(nrow(renamed))), ]
  expect_equal(check(fit, metadata = reversed, coords = c("center_x", "center_y")), check(naive))
  expect_error(check(fit, metadata = renamed[-1, ]), "lacks 1 of the modeled cells")
  expect_error(check(naive, mean_counts = c(1, -1)), "mean_counts", class = "smide_error_argument")
  expect_error(check(naive, power = 1), "below 1")
})
