tissue <- de_tissue(n_samples = 3, n_cells = 900, sample_sd = 0.5)

test_that("a refit repeats the fit, and its simpler models are those of simpler calls", {
  options <- list(tissue, cell_types = "tumor", max_leak_share = 1, targets = c("gene_3", "gene_1"))
  fit <- do.call(de_fit, options)
  one <- fit$models[[1]]
  expect_equal(refit_genes(fit, one, fit$targets)$engine$coefficients, one$fit$engine$coefficients)
  compared <- compare_models(fit, one)
  plain <- list(sample = FALSE, spatial = "none", adjust_neighbors = FALSE, library_size = "total_counts")
  naive <- do.call(de_table, c(options, plain))
  expect_equal(split(compared$p_value, compared$model)[-1], list(
    naive = naive$p_value, spatial = as.data.frame(fit)$p_value
  ))
})

test_that("fitted values and residuals match lmer()", {
  skip_if_not_installed("lme4")
  fit <- de_fit(tissue, ~ niche + (1 | sample),
    family = "gaussian", spatial = "none", adjust_neighbors = FALSE, replicates = FALSE
  )
  cells <- gene_on_tissue(fit, fit$models[[2]], "gene_1")
  cells$niche <- tissue$cells$niche[match(cells$cell_ID, tissue$cells$cell_ID)]
  oracle <- lme4::lmer(expression ~ niche + (1 | sample), cells)
  expect_equal(cells$fitted, unname(fitted(oracle)), tolerance = 1e-3)
  expect_equal(cells$residual, unname(residuals(oracle, scaled = TRUE)), tolerance = 1e-3)
})
