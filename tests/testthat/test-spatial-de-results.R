tissue <- de_tissue(niches = c("core", "edge", "stroma"), n_cells = 900, field_sd = 0.2, de_fraction = 0.5)
fit <- de_fit(tissue, ~ niche + x)
table <- as.data.frame(fit)

test_that("the table has its columns in order, and adjusts within a type", {
  expect_identical(names(table)[1:19], c(
    "cell_type", "target", "term", "contrast", "numerator", "denominator", "log2_fold_change", "se", "conf_low",
    "conf_high", "df", "p_value", "p_adjusted", "overlap_ratio", "n_cells", "status", "mean_count_numerator",
    "mean_count_denominator", "field_sd"
  ))
  expect_identical(unique(table$contrast), paste(c("core", "edge", "stroma"), "vs rest"))
  expect_equal(table$p_adjusted, ave(table$p_value, table$cell_type, FUN = function(p) p.adjust(p, "BH")))
  expect_equal(table$n_cells, as.vector(table(tissue$cells$cell_type[tissue$cells$total_counts > 0])[table$cell_type]))
  expect_identical(is.na(table$field_sd), table$status == "leakage")
  expect_identical(data.frame(fit), table)
  expect_identical(vapply(comparison_kinds, function(kind) nrow(as.data.frame(fit, kind)), 0L), 16L * c(
    pairwise = 3L, one_vs_rest = 3L, coefficients = 2L, joint = 1L
  ))
  expect_identical(unique(as.data.frame(fit, term = "x")$contrast), "x")
  expect_error(as.data.frame(fit, "pairwise", "z"), class = "smide_error")
})

test_that("tidy() has broom's names", {
  tidied <- tidy(fit, conf.level = 0.9)
  expect_identical(tidied$estimate, table$log2_fold_change)
  expect_equal(tidied$conf.high, with(table, log2_fold_change + qt(0.95, df) * se), tolerance = 1e-6)
  expect_false("conf.low" %in% names(tidy(fit, conf.int = FALSE)))
})

test_that("the summary counts genes, not rows", {
  count <- function(rows) colSums(matrix(colSums(matrix(rows %in% TRUE, nrow = 3)) > 0, ncol = 2))
  types <- summary(fit)$cell_types
  expect_equal(types$filtered, count(table$status == "leakage"))
  expect_equal(types$tested, count(!is.na(table$p_value)))
  expect_equal(types$significant, count(table$p_adjusted < 0.05))
  expect_gt(sum(types$significant), 0)
  expect_output(print(fit), "8 genes in 2 cell types")
  expect_output(print(summary(de_fit(tissue, family = "poisson", spatial = "none"))), "Poisson family")
})

test_that("the fit works with the functions of the other door", {
  expect_true(all(test_contrasts(fit, min_fold_change = 1.5)$p_value >= table$p_value, na.rm = TRUE))
  calibration <- check_calibration(de_fit(tissue, spatial = "none"), n_genes = 20, threads = 1)
  expect_identical(calibration$summary$cell_type, c("T cell", "tumor"))
})

test_that("the summary warns of liberal models only, with their rates", {
  tissue <- de_tissue(n_genes = 30, marker_fraction = 0.5)
  cautions <- function(...) summary(de_fit(tissue, targets = "gene_01", ...))$cautions
  expect_identical(cautions(), character())
  expect_match(cautions(spatial = "bym2"), "BYM2 .* [0-9]+% of null genes")
  expect_length(cautions(spatial = "none", family = "poisson"), 2)
})
