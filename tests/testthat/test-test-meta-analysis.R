simulate_effects <- function(n_genes, n_samples, between_sd, seed = 1) {
  withr::local_seed(seed)
  effects <- expand.grid(target = paste0("g", seq_len(n_genes)), sample = seq_len(n_samples), contrast = "a")
  effects$se <- stats::runif(nrow(effects), 0.05, 0.3)
  effects$log2_fold_change <- stats::rnorm(nrow(effects), sd = sqrt(effects$se^2 + between_sd^2))
  effects
}

test_that("pooled effects and heterogeneity match metafor", {
  skip_if_not_installed("metafor")
  effects <- simulate_effects(20, 5, 0.2)[-c(1, 2, 22, 42), ]
  for (method in c("random", "fixed")) {
    actual <- meta_analysis(effects, method = method, moderate = FALSE)
    expected <- t(vapply(as.character(actual$target), function(gene) {
      oracle <- metafor::rma(log2_fold_change,
        sei = se, data = effects[effects$target == gene, ], control = list(threshold = 1e-10, maxiter = 1000),
        method = if (method == "random") "REML" else "FE", test = if (method == "random") "adhoc" else "z"
      )
      df <- if (method == "random") max(1, 1 / sum((stats::weights(oracle) / 100)^2) - 1) else Inf
      limits <- drop(oracle$beta) + oracle$se * stats::qt(c(0.025, 0.975), df)
      with(oracle, c(beta, se, limits, 2 * stats::pt(-abs(beta / se), df), k, I2 / 100, QE, QEp, tau2))
    }, numeric(10)))
    columns <- c(
      "log2_fold_change", "se", "conf_low", "conf_high", "p_value", "n_samples", "i_squared", "q_statistic",
      "p_heterogeneity"
    )
    expect_lt(max(abs(as.matrix(actual[columns]) - expected[, 1:9])), 1e-6)
    if (method == "random") expect_lt(max(abs(actual$tau^2 - expected[, 10])), 1e-7)
  }
})

test_that("five heterogeneous null samples keep the level, which fixed effects do not", {
  effects <- simulate_effects(10000, 5, 0.3)
  expect_lt(mean(meta_analysis(effects)$p_value < 0.05), 0.06)
  expect_gt(mean(meta_analysis(effects, method = "fixed")$p_value < 0.05), 0.3)
})

test_that("two large and three small samples keep the level, and never give less than the fixed-effect error", {
  for (between_sd in c(0.05, 0.15, 0.4)) {
    effects <- simulate_effects(3000, 5, between_sd)
    effects$se <- c(0.03, 0.03, 0.3, 0.3, 0.3)[effects$sample]
    effects$log2_fold_change <- withr::with_seed(2, stats::rnorm(15000, sd = sqrt(effects$se^2 + between_sd^2)))
    pooled <- meta_analysis(effects)
    expect_lt(mean(pooled$p_value < 0.05), 0.07)
    expect_true(all(pooled$se >= meta_analysis(effects, method = "fixed")$se * (1 - 1e-12)))
  }
})

study <- model_study(n_cells = 900, n_patients = 3)
fit_samples <- function(samples, ...) {
  lapply(samples, function(cells) smi_de(study$counts, cells, ~ niche + offset(log(total)), verbose = FALSE, ...))
}

test_that("samples may lack a level or order the levels differently", {
  samples <- split(study$cells, study$cells$patient)
  samples$p02 <- samples$p02[samples$p02$niche != "core", ]
  expected <- meta_analysis(fit_samples(samples), "pairwise")
  expect_equal(expected$contrast[1:3], c("edge vs core", "stroma vs core", "stroma vs edge"))
  expect_equal(expected$n_samples[1:3], c(2, 2, 3))
  samples$p03$niche <- factor(samples$p03$niche, c("stroma", "edge", "core"))
  fits <- fit_samples(samples)
  expect_equal(meta_analysis(fits, "pairwise"), expected, tolerance = 1e-5)
  expect_equal(meta_analysis(test_contrasts(fits, "pairwise")), expected, tolerance = 1e-5)
  own <- meta_analysis(fits, contrasts = c(edge = 1, core = -1))
  expect_equal(own$p_value, expected$p_value[expected$contrast == "edge vs core"], tolerance = 1e-5)
  expect_setequal(meta_analysis(rev(fits[1:2]))$contrast, paste(c("core", "edge", "stroma"), "vs rest"))
  expect_error(meta_analysis(fits, "coefficients"), "different reference levels")
})

test_that("Gaussian fits pool the difference of means", {
  fits <- fit_samples(split(study$cells, study$cells$patient), family = "gaussian", targets = "g1")
  single <- do.call(rbind, lapply(fits, function(fit) one_table(fit, "pairwise")[1, ]))
  pooled <- meta_analysis(fits, "pairwise", method = "fixed")
  expect_equal(pooled$difference[1], -stats::weighted.mean(single$estimate, single$SE^-2))
})

test_that("genes with one estimate or none say so", {
  effects <- simulate_effects(3, 3, 0)
  effects$se[c(1, 4, 2, 5, 8)] <- NA
  pooled <- meta_analysis(effects)
  expect_equal(pooled$status, c("one_sample", "no_samples", "ok"))
  expect_equal(pooled$log2_fold_change[1:2], c(effects$log2_fold_change[7], NA))
  expect_equal(meta_analysis(effects, method = "fixed")$status, c("ok", "no_samples", "ok"))
  effects$status <- ifelse(is.na(effects$se), "overlap", "ok")
  expect_equal(meta_analysis(effects)$status, c("one_sample", "overlap", "ok"))
  effects$status[5] <- "no_counts"
  expect_equal(meta_analysis(effects)$status[2], "no_samples")
})

test_that("input that cannot be pooled is refused", {
  fit <- fit_study(study, ~niche)
  expect_error(meta_analysis(fit), "at least two samples", class = "smide_error_argument")
  expect_error(meta_analysis(list(fit, fit), "joint"), "no effect to pool")
  expect_error(meta_analysis(list(fit, fit_study(study, ~niche, family = "gaussian"))), "cannot be pooled")
  effects <- simulate_effects(2, 2, 0)
  expect_error(meta_analysis(rbind(effects, effects)), class = "smide_error_duplicates")
  expect_error(meta_analysis(effects[names(effects) != "se"]), "lacks the column \"se\"")
})
