study <- model_study(n_genes = 2)
study$counts["g1", study$cells$niche == "stroma"] <- 0

deviance_test <- function(null, full) {
  fits <- suppressWarnings(lapply(list(null, full), oracle_glm, study = study, family = "poisson"))
  stats::anova(fits[[1]], fits[[2]], test = "Chisq")[["Pr(>Chi)"]][2]
}

test_that("a level without counts gets a finite estimate and a likelihood-ratio test", {
  study$counts["g1", ] <- study$counts["g1", ] * (seq_len(600) %% 40 == 0)
  study$cells$merged <- study$cells$niche == "edge"
  environment(deviance_test) <- environment()
  fit <- fit_study(study, ~ niche + z + offset(log(total)), family = "poisson")
  pairwise <- one_table(fit, "pairwise")
  expect_equal(pairwise$status, c("ok", "separation", "separation", "ok"))
  expect_true(all(is.finite(log(pairwise$ratio))))
  expected <- deviance_test(~ merged + z + offset(log(total)), ~ niche + z + offset(log(total)))
  expect_close(pairwise$p.value[2], expected, 1e-3)
  expect_equal(coefficient_rows(fit)$pval[3], pairwise$p.value[2])
  expect_equal(one_table(fit, "one.vs.all")$p.value, one_table(fit, "one.vs.rest")$p.value)
  expect_equal(unique(one_table(fit, "pairwise", targets = "g2")$status), "ok")

  joint <- tidy_contrasts(fit$results, "joint")
  expect_equal(joint$status, c("separation", "ok"))
  expect_close(joint$p_value[1], deviance_test(~ z + offset(log(total)), ~ niche + z + offset(log(total))), 1e-3)
})

test_that("separation between patients is tested on the patients' degrees of freedom", {
  study$counts["g1", study$cells$treatment == "treated"] <- 0
  pairwise <- one_table(fit_study(study, ~ treatment + (1 | patient) + offset(log(total))), "pairwise")
  expect_equal(pairwise$status, "separation")
  expect_lte(pairwise$df, 4)
  expect_true(pairwise$p.value > 1e-4 && pairwise$p.value < 0.05)
})

test_that("each hypothesis is listed once", {
  model <- build_model(parse_formula(~ niche + batch + depth), study$cells)
  # Three pairs, three levels against the rest, batch, depth, and the joint test of niche.
  expect_equal(vapply(model$tests, ncol, 0L), c(rep(1, 8), 2))
})
