study <- model_study()
formula <- ~ niche * batch + depth + offset(log(total))
fit <- fit_study(study, formula, targets = "g1")

test_that("the default comparison follows the kind of term", {
  expect_equal(test_contrasts(fit)$contrast, c("core vs rest", "edge vs rest", "stroma vs rest"))
  expect_equal(test_contrasts(fit)$p_value, one_table(fit, "one.vs.rest", "niche")$p.value)
  pair <- test_contrasts(fit, term = "batch")
  expect_equal(c(pair$numerator, pair$denominator), c("b2", "b1"))
  expect_equal(2^pair$log2_fold_change, 1 / one_table(fit, "pairwise", "batch")$ratio)
  slope <- test_contrasts(fit, term = "depth")
  expected <- stats::coef(summary(oracle_glm(study, formula)))["depth", ]
  expect_close(c(slope$log2_fold_change * log(2), slope$se * log(2), slope$statistic, slope$p_value), expected)
  expect_equal(slope$conf_high - slope$log2_fold_change, stats::qnorm(0.975) * slope$se)
  coefficients <- test_contrasts(fit, "coefficients", "niche:batch")
  expect_equal(coefficients$contrast, c("nicheedge:batchb2", "nichestroma:batchb2"))
})

test_that("a transformed number gives its slope per unit of the transform", {
  slope <- test_contrasts(fit_study(study, ~ log(depth), targets = "g1"))
  expect_equal(slope$contrast, "log(depth)")
  expect_close(slope$log2_fold_change * log(2), stats::coef(oracle_glm(study, ~ log(depth)))[2])
})

test_that("joint tests match emmeans and anova()", {
  skip_if_not_installed("emmeans")
  for (family in c("nbinom2", "gaussian")) {
    fit <- fit_study(study, formula, family = family, targets = "g1")
    means <- oracle_means(oracle_glm(study, formula, family), c("niche", "batch"), study)
    expected <- emmeans::joint_tests(means)
    actual <- do.call(rbind, lapply(expected$`model term`, function(term) test_contrasts(fit, "joint", term)))
    expect_equal(actual$numerator_df, expected$df1)
    expect_equal(actual$df, expected$df2)
    expect_close(actual$p_value, expected$p.value, 1e-3)
    expected <- emmeans::joint_tests(means, by = "batch")
    expect_close(test_contrasts(fit, "joint", by = "batch")$p_value, expected$p.value, 1e-3)
  }
  f_test <- function(null, full) {
    stats::anova(oracle_glm(study, null, "gaussian"), oracle_glm(study, full, "gaussian"))$F[2]
  }
  joint <- function(formula, term) {
    test_contrasts(fit_study(study, formula, family = "gaussian", targets = "g1"), "joint", term)$statistic
  }
  expect_close(joint(~ niche + poly(depth, 3), "depth"), f_test(~niche, ~ niche + poly(depth, 3)))
  expect_close(joint(~ niche * depth, "niche:depth"), f_test(~ niche + depth, ~ niche * depth))
  expect_close(joint(~ treatment + patient, "patient"), f_test(~treatment, ~ treatment + patient))
  study$cells <- study$cells[study$cells$batch == "b1" | study$cells$niche != "edge", ]
  expect_close(joint(~ niche * batch, "niche:batch"), f_test(~ niche + batch, ~ niche * batch))
})

test_that("a joint test in a mixed model matches lmerTest, whichever level is the reference", {
  skip_if_not_installed("lmerTest")
  study <- model_study(n_genes = 1, patient_sd = 0.5)
  study$counts <- log1p(study$counts)
  formula <- ~ niche + (1 | patient / niche)
  expected <- stats::anova(lmerTest::lmer(with_response(formula), oracle_data(study)))
  actual <- test_contrasts(fit_study(study, formula, family = "gaussian"), "joint")
  expect_close(actual$statistic, expected$`F value`, 1e-3)
  expect_close(actual$df, min(expected$DenDF, 10), 0.02)
  study$cells$niche <- factor(study$cells$niche, c("stroma", "core", "edge"))
  expect_equal(test_contrasts(fit_study(study, formula, family = "gaussian"), "joint"), actual, tolerance = 1e-4)
})

test_that("the user's contrasts match emmeans, also within levels", {
  skip_if_not_installed("emmeans")
  oracle <- oracle_glm(study, formula)
  weights <- list(tumor = c(core = 0.5, edge = 0.5, stroma = -1), double = c(core = -2, edge = 2, stroma = 0))
  expected <- summary(emmeans::contrast(oracle_means(oracle, "niche", study, by = "batch"), weights))
  actual <- test_contrasts(fit, contrasts = weights, by = "batch")
  expect_equal(actual$by, as.character(expected$batch))
  expect_equal(actual$numerator[1:2], c("core + edge", "edge"))
  expect_close(actual$log2_fold_change * log(2), expected$estimate)
  expect_close(actual$se * log(2), expected$SE)
  expect_equal(test_contrasts(fit, contrasts = do.call(rbind, weights), by = "batch"), actual)
  expect_equal(test_contrasts(fit, "joint", contrasts = weights)$p_value, test_contrasts(fit, "joint")$p_value)

  cross <- c("edge:b2" = 1, "core:b2" = -1, "edge:b1" = -1, "core:b1" = 1)
  expected <- stats::coef(summary(oracle))["nicheedge:batchb2", ]
  actual <- test_contrasts(fit, term = "niche:batch", contrasts = cross)
  expect_close(c(actual$log2_fold_change * log(2), actual$p_value), expected[c(1, 4)])
  actual <- test_contrasts(fit, "coefficients", contrasts = c(nicheedge = 1, "nicheedge:batchb2" = 1))
  expect_equal(actual$p_value, test_contrasts(fit, "pairwise", by = "batch")$p_value[4])
})

test_that("a Gaussian fold change is the ratio of marginal means, with a delta-method standard error", {
  skip_if_not_installed("emmeans")
  study$counts["g2", ] <- study$counts["g2", ] - 100
  means <- oracle_means(oracle_glm(study, ~ niche + depth, "gaussian"), "niche", study)
  expected <- summary(emmeans::contrast(emmeans::regrid(means, transform = "log"), "revpairwise"))
  actual <- test_contrasts(fit_study(study, ~ niche + depth, family = "gaussian"), "pairwise")
  expect_close(actual$log2_fold_change[1:3] * log(2), expected$estimate)
  expect_close(actual$se[1:3] * log(2), expected$SE)
  expect_equal(actual$status[4:6], rep("nonpositive_mean", 3))
  expect_false(anyNA(actual$difference + actual$p_value))
})

test_that("a test against a minimum fold change has its level at that fold change", {
  cells <- data.frame(cell_ID = paste0("c", 1:600), batch = c("b1", "b1", "b2"))
  counts <- withr::with_seed(1, matrix(stats::rpois(1000 * 600, 2 * 1.5^(cells$batch == "b2")), 1000, byrow = TRUE))
  dimnames(counts) <- list(paste0("g", 1:1000), cells$cell_ID)
  fit <- smi_de(counts, cells, ~batch, family = "poisson", verbose = FALSE)
  rate <- function(threshold) mean(test_contrasts(fit, min_fold_change = threshold)$p_value < 0.05)
  expect_equal(rate(1), 1)
  expect_lt(abs(rate(1.5) - 0.05), 0.021)
  expect_equal(rate(2), 0)
})

test_that("a term that one cell type lacks gets a status there, and is tested in the others", {
  study$cells$cell_type <- ifelse(study$cells$batch == "b1" & study$cells$depth > 20, "a", "b")
  fit <- spatial_de(study$counts, ~ niche + batch, study$cells,
    coords = c("sdimx", "sdimy"), spatial = "none", library_size = "total", max_leak_share = 1, threads = 1
  )
  expected <- rep(c("constant_predictor", "ok"), each = 3)
  expect_equal(as.data.frame(fit, term = "batch")$status, expected)
  expect_equal(as.data.frame(fit, "joint", term = "batch")$status, expected)
  expect_equal(test_contrasts(fit, term = "batch", contrasts = c(b1 = 1, b2 = -1))$status, expected)
  expect_equal(unique(test_contrasts(fit, by = "batch")$status), unique(expected))
  expect_equal(check_calibration(fit, term = "batch", n_genes = 20, threads = 1)$summary$cell_type, "b")
})

test_that("a table past the limit is refused before it is built", {
  study$cells$zone <- paste0("z", seq_len(600) %% 40)
  fit <- fit_study(study, ~zone, family = "gaussian", targets = "g1")
  fit$results$targets <- rep("g1", 1e5)
  expect_error(test_contrasts(fit, "pairwise"), "780 contrasts of 100000 genes", class = "smide_error_limit")
})

test_that("bad requests name their fault", {
  expect_error(test_contrasts(fit, contrasts = c(core = 1, edge = -0.5)), "sum to 0.5", class = "smide_error_argument")
  expect_error(test_contrasts(fit, contrasts = c(core = 1, egde = -1)), "Did you mean \"edge\"")
  expect_error(test_contrasts(fit, contrasts = c(1, -1, 0)), "distinct names")
  expect_error(test_contrasts(fit, term = "depth", contrasts = c(a = 1, b = -1)), "not made of factors")
  expect_error(test_contrasts(fit, by = "depth"), "not another factor")
  expect_error(test_contrasts(fit, "joint", min_fold_change = 2), "no fold change")
  expect_error(test_contrasts(fit, min_fold_change = 0.5), "at least 1")
  expect_error(test_contrasts(study$cells), "Expected a result")
})
