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

# Genes with few counts in many levels, some of which have none.
many_levels <- function(n_levels, n_genes = 40) {
  withr::local_seed(1)
  cells <- field_cells(1200)
  cells$level <- factor(sample(n_levels, 1200, TRUE, prob = seq_len(n_levels) + 3))
  rates <- matrix(stats::rexp(n_levels * n_genes, 2000), n_levels)[cells$level, ]
  counts <- matrix(stats::rpois(length(rates), cells$total * rates), n_genes, byrow = TRUE)
  dimnames(counts) <- list(paste0("g", seq_len(n_genes)), cells$cell_ID)
  list(counts = counts, cells = cells)
}

# The result of `smi_de()` with other `parts` in the engine's problem.
refit_with <- function(fit, study, parts) {
  model <- fit$results$model
  model[names(parts)] <- parts
  model$gene_columns <- list(in_engine = TRUE, covariates = list())
  counts <- methods::as(study$counts + 0, "CsparseMatrix")
  fit$results <- fit_model(model, counts, model$rows, seq_len(nrow(counts)), extras = parts)
  fit
}

test_that("among many levels, the ratio in closed form is that of two Poisson samples", {
  study <- many_levels(15)
  fit <- fit_study(study, ~ level + offset(log(total)), family = "poisson")
  expect_length(fit$results$model$tests, 1)
  pairs <- test_contrasts(fit, "pairwise")
  pairs <- pairs[pairs$status == "separation", ]
  sums <- rowsum(t(study$counts), study$cells$level)
  exposure <- rowsum(study$cells$total, study$cells$level)[, 1]
  first <- sums[cbind(pairs$numerator, pairs$target)]
  second <- sums[cbind(pairs$denominator, pairs$target)]
  share <- exposure[pairs$numerator] / (exposure[pairs$numerator] + exposure[pairs$denominator])
  deviance <- -2 * (first * log(share) + second * log(1 - share))
  expect_gt(sum(deviance > 10), 100)
  expect_close(stats::qchisq(pairs$p_value, 1, lower.tail = FALSE), deviance, 1e-3)
})

test_that("with a field, the ratios in closed form are close to those of refits", {
  study <- many_levels(4, 300)
  study$counts <- study$counts * (seq_along(study$counts) %% 7 < 2)
  study$counts <- study$counts[rowSums(study$counts) > 0, ]
  field <- list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y", k = 60)
  closed <- fit_study(study, ~ level + offset(log(total)), spatial_model = field)
  expect_length(closed$results$model$tests, 0)
  model <- closed$results$model
  refitted <- refit_with(closed, study, list(tests = standard_tests(model[names(model) != "field"])))
  for (comparison in c("pairwise", "joint")) {
    tables <- lapply(list(closed, refitted), test_contrasts, comparison)
    z <- sapply(tables, function(table) stats::qnorm(table$p_value[table$status == "separation"] / 2))
    expect_gt(nrow(z), 50)
    expect_lt(stats::quantile(abs(z[, 1] - z[, 2]), 0.9), 0.4)
  }
})

test_that("packed covariances give the same tests, and take no room for genes without estimates", {
  study <- many_levels(15, 5)
  study$counts[2, ] <- 0
  packed <- suppressWarnings(fit_study(study, ~ level + (1 | slide:niche) + offset(log(total))))
  expect_equal(lengths(packed$results$engine$covariance), c(120, 0, 120, 120, 120))
  whole <- refit_with(packed, study, list(packed = FALSE))
  for (comparison in c("one_vs_rest", "joint")) {
    expect_equal(test_contrasts(packed, comparison), test_contrasts(whole, comparison), tolerance = 1e-5)
  }
})
