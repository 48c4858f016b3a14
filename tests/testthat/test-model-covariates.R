study <- model_study(n_cells = 900)
study$cells$cell_type <- rep_len(c("T", "T", "B cell"), 900)
pre <- pre_de(
  metadata = study$cells, cell_type_metadata_colname = "cell_type", split_neighbors_by_colname = NULL, verbose = FALSE
)

# The inverse-distance sum over neighbors of the other type, by brute force.
distances <- as.matrix(stats::dist(study$cells[c("sdimx", "sdimy")]))
weights <- ifelse(distances <= 0.05 & outer(study$cells$cell_type, study$cells$cell_type, `!=`), 1 / distances, 0)
lagged <- weights %*% t(study$counts)
is_t <- study$cells$cell_type == "T"
study$cells <- study$cells[is_t, ]

fit_lagged <- function(formula, ..., data = study) {
  fit_study(data, formula, pre_de_obj = pre, neighbor_expr_totalcount_normalize = FALSE, ...)
}

test_that("a neighbor variable gives the same tables as that gene's values in the metadata", {
  formulas <- list(
    ~ niche + otherct_expr + depth + offset(log(total)),
    ~ RankNorm(otherct_expr) + niche,
    ~ niche * log1p(otherct_expr) + batch,
    ~ poly(otherct_expr, 2) + I(otherct_expr / total) + depth:otherct_expr,
    ~ niche + RankNorm(otherct_expr):batch + (1 | patient)
  )
  given <- study
  given$cells$otherct_expr <- lagged[is_t, "g2"]
  for (formula in formulas) {
    fit <- fit_lagged(formula)
    expected <- fit_study(given, formula, targets = "g2")
    # The engine places a point among n ranks, and R among n + 2.
    tolerance <- if (identical(formula, formulas[[2]])) 5e-3 else 1e-4
    expect_equal(fit$modelterms, expected$modelterms)
    actual <- results(fit, targets = "g2")
    expect_equal(without_timings(actual), without_timings(results(expected)), tolerance = tolerance)
    for (comparison in c("pairwise", "coefficients", "joint")) {
      actual <- tidy_contrasts(subset_model_fit(fit$results, 2L), comparison, "otherct_expr")
      expect_equal(actual, tidy_contrasts(expected$results, comparison, "otherct_expr"), tolerance = tolerance)
    }
  }
})

test_that("the fit with a ranked neighbor variable matches glm.nb()", {
  formula <- ~ niche + RankNorm(B_cell_expr) + offset(log(total))
  given <- study
  given$cells$B_cell_expr <- lagged[is_t, "g1"]
  actual <- coefficient_rows(fit_lagged(formula))
  expect_close(as.matrix(actual[, 2:5]), stats::coef(summary(oracle_glm(given, formula))))
})

test_that("a constant neighbor variable is dropped for that gene and noted", {
  study$counts["g1", !is_t] <- 0
  expected <- one_table(fit_study(study, ~niche), "pairwise")
  for (formula in list(~ niche + RankNorm(otherct_expr), ~ niche + poly(otherct_expr, 2))) {
    fit <- fit_lagged(formula, data = study)
    pairwise <- one_table(fit, "pairwise")
    expect_equal(pairwise$status, c("ok", "ok", "ok", "constant_covariate"))
    expect_close(pairwise$p.value, c(expected$p.value, NA))
    expect_match(one_table(fit, "model_summary")$msg[1], "otherct_expr.* dropped")
    expect_equal(tidy_contrasts(fit$results, "joint", "otherct_expr")$status, c("constant_covariate", "ok", "ok"))
  }
})

test_that("a transform that is not finite fails the gene, not the run", {
  expect_warning(fit <- fit_lagged(~ niche + log(otherct_expr)), "not finite in every cell")
  expect_equal(unique(results(fit, "pairwise")[[1]]$status), "undefined_covariate")
})

test_that("neighbor variables are refused where they cannot be used", {
  expect_error(fit_lagged(~ niche + offset(otherct_expr)), "cannot be in an offset or a random term")
  expect_error(fit_lagged(~ niche + (otherct_expr | patient)), "cannot be in an offset or a random term")
  expect_error(fit_lagged(~ cut(otherct_expr, 3)), "must be a number")
  expect_error(fit_lagged(~ Bcell_expr), "Did you mean \"B_cell_expr\"")
})
