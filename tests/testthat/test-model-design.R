study <- model_study()

test_that("coefficients, standard errors and likelihoods match glm.nb(), glm() and lm()", {
  formulas <- list(
    ~ niche + depth + offset(log(total)),
    ~ 0 + niche + batch * log(depth),
    ~ batch / niche + poly(depth, 2) + I(total > 200),
    ~ 0 + depth,
    ~ treatment + patient + relevel(factor(niche), "edge"),
    ~1
  )
  for (family in c("nbinom2", "poisson", "gaussian")) {
    for (formula in formulas) {
      oracle <- oracle_glm(study, formula, family)
      expected <- stats::coef(summary(oracle))
      fit <- fit_study(study, formula, family = family, targets = "g1")
      actual <- coefficient_rows(fit)
      expect_equal(actual$term, rownames(expected))
      expect_close(as.matrix(actual[, 2:5]), expected)
      table <- one_table(fit, "model_summary")
      expect_close(table$est[table$term == "logLik"], stats::logLik(oracle), 1e-7)
      expect_close(unlist(table[table$term == "theta", 2:3]), c(oracle$theta, oracle$SE.theta, numeric()), 1e-3)
    }
  }
})

test_that("a shift by 1e9 or a change of unit leaves the tests unchanged", {
  formula <- ~ niche * depth + offset(log(total))
  expected <- one_table(fit_study(study, formula), "pairwise")
  for (moved in list(study$cells$depth + 1e9, study$cells$depth * 1e-9, study$cells$depth * 1e12)) {
    study$cells$depth <- moved
    actual <- one_table(fit_study(study, formula), "pairwise")
    expect_close(actual$ratio, expected$ratio, 1e-6)
    expect_close(actual$p.value, expected$p.value, 1e-5)
  }
})

test_that("predictors that repeat each other are refused by name", {
  study$cells$region <- toupper(study$cells$niche)
  study$cells$depth_mm <- study$cells$depth / 1000 + 5
  study$cells$age <- 40.1 + 1.3 * as.integer(factor(study$cells$patient))
  expect_error(fit_study(study, ~ niche + region), "`region` cannot be estimated.*`niche`",
    class = "smide_error_design"
  )
  expect_error(fit_study(study, ~ depth + batch + depth_mm), "`depth_mm` cannot be estimated.*by `depth`\\.")
  expect_error(fit_study(study, ~ age + patient), "`age` cannot be estimated.*`patient`")
  study$cells <- study$cells[1:4, ]
  expect_error(fit_study(study, ~ depth + total + sdimx), "4 coefficients but only 4 cells")
})

test_that("a design past the limit is refused before it is built", {
  big <- model_study(n_cells = 50000, n_genes = 1)
  expect_error(fit_study(big, ~cell_ID), "more than 200 columns.*`cell_ID`", class = "smide_error_limit")
  expect_error(fit_study(big, ~ (cell_ID | patient)), "more than 12 columns", class = "smide_error_limit")
})
