three_against_three <- withr::with_seed(1, {
  cells <- cohort_cells(rep(100, 6))
  changes <- c(rep(c(-1, 1), 30) * log(2), numeric(340))
  link <- unit_effects(400, cells$sample, 0.15) + outer(changes, cells$group == "b")
  c(cohort_study(cells, link), list(truth = changes))
})
moderated_fit <- cohort_fit(three_against_three, ~group)

test_that("three patients against three give as many true calls as edgeR, and hold their level", {
  skip_if_not_installed("edgeR")
  study <- three_against_three
  table <- as.data.frame(moderated_fit)
  design <- cbind(1, rep(1:0, 3))
  sums <- edgeR::calcNormFactors(edgeR::DGEList(t(rowsum(t(as.matrix(study$counts)), study$cells$sample))))
  peer <- edgeR::glmQLFTest(edgeR::glmQLFit(edgeR::estimateDisp(sums, design), design, robust = TRUE))$table$PValue
  changed <- study$truth != 0
  expect_gte(sum(table$p_adjusted[changed] < 0.05), 0.95 * sum(stats::p.adjust(peer, "BH")[changed] < 0.05))
  expect_lt(mean(table$p_value[!changed] < 0.05), 0.08)
  expect_gt(mean(table$conf_low < study$truth / log(2) & table$conf_high > study$truth / log(2)), 0.92)
})

test_that("a gene's test is the normal test averaged over its variance's posterior", {
  # In a balanced Gaussian model, patients' means are normal, with the cells' variance over their number added.
  withr::local_seed(2)
  cells <- transform(cohort_cells(rep(300, 6)), size = 1)
  values <- 10 + unit_effects(40, cells$sample, 0.2) + matrix(stats::rnorm(40 * 1800), 40)
  dimnames(values) <- list(paste0("g", 1:40), cells$cell_ID)
  fit <- cohort_fit(list(counts = values, cells = cells), ~group, family = "gaussian")
  table <- as.data.frame(fit)
  prior <- fit$models[[1]]$fit$model$moderation$priors[[1]]
  for (gene in 1:10) {
    between <- stats::lm(tapply(values[gene, ], cells$sample, mean) ~ rep(1:0, 3))
    total <- stats::sigma(stats::lm(values[gene, ] ~ cells$sample))^2 * (variance_grid + 1 / 300)
    expression <- log(mean(values[gene, ]))
    chances <- apply(prior$probabilities, 1, function(row) stats::approx(prior$expression, row, expression)$y)
    posterior <- proportions(chances * total^-2 * exp(-stats::deviance(between) / total / 2))
    limits <- stats::qt(1 - c(0.05, 0.005) / 2, table$df[gene]) * table$difference_se[gene]
    tails <- vapply(limits, function(limit) sum(posterior * 2 * stats::pnorm(-limit / sqrt(2 / 3 * total))), 0)
    expect_equal(tails / c(0.05, 0.005), c(1, 1), tolerance = 0.03)
  }
})

test_that("with unequal patients, it is averaged over the estimate and error that each variance gives", {
  withr::local_seed(5)
  sizes <- c(20, 30, 100, 150, 900, 600)
  cells <- transform(cohort_cells(sizes), size = 1)
  values <- 10 + unit_effects(200, cells$sample, 0.1) + matrix(stats::rnorm(200 * sum(sizes)), 200)
  dimnames(values) <- list(sprintf("g%03d", 1:200), cells$cell_ID)
  fit <- cohort_fit(list(counts = values, cells = cells), ~group, family = "gaussian")
  table <- as.data.frame(fit)
  prior <- fit$models[[1]]$fit$model$moderation$priors[[1]]
  design <- cbind(1, tapply(cells$group == "b", cells$sample, mean))
  tails <- vapply(1:30, function(gene) {
    means <- tapply(values[gene, ], cells$sample, mean)
    noise <- stats::sigma(stats::lm(values[gene, ] ~ cells$sample))^2
    given <- vapply(variance_grid, function(variance) {
      weights <- 1 / (noise * (variance + 1 / sizes))
      between <- stats::lm.wfit(design, means, weights)
      covariance <- chol2inv(between$qr$qr)
      restricted <- sum(log(weights)) + log(det(covariance)) - sum(weights * between$residuals^2)
      c(between$coefficients[2] - table$difference[gene], sqrt(covariance[2, 2]), exp(restricted / 2))
    }, numeric(3))
    chances <- apply(prior$probabilities, 1, function(row) stats::approx(prior$expression, row, log(mean(means)))$y)
    limit <- stats::qt(1 - 0.005 / 2, table$df[gene]) * table$difference_se[gene]
    beyond <- stats::pnorm(-limit, given[1, ], given[2, ]) + stats::pnorm(-limit, -given[1, ], given[2, ])
    stats::weighted.mean(beyond, chances * given[3, ])
  }, 0)
  expect_equal(stats::median(tails) / 0.005, 1, tolerance = 0.1)
})

test_that("the priors reach joint tests, minimum fold changes and the calibration", {
  table <- as.data.frame(moderated_fit)
  expect_gt(stats::median(table$df), 8)
  expect_equal(as.data.frame(moderated_fit, "joint")$p_value, table$p_value, tolerance = 1e-6)
  expect_gt(sum(as.data.frame(moderated_fit, min_fold_change = 1.1)$p_adjusted < 0.05), 10)
  calibration <- check_calibration(moderated_fit, n_genes = 300, threads = 1)
  expect_gt(stats::median(calibration$tests$df), 6)
  expect_identical(calibration$summary$verdict, "calibrated")
})

test_that("a gene's result depends neither on the targets nor on the order of the data", {
  study <- three_against_three
  columns <- c("log2_fold_change", "se", "df", "p_value", "log2_fold_change_shrunk")
  expected <- as.data.frame(moderated_fit)[c(3, 200), columns]
  study$counts <- study$counts[400:1, 600:1]
  actual <- as.data.frame(cohort_fit(study, ~group, targets = c("g0003", "g0200")))
  expect_equal(actual[order(actual$target), columns], expected, tolerance = 1e-3, ignore_attr = TRUE)
})

test_that("with very few genes, or without replicates, each gene stands alone", {
  study <- three_against_three
  alone <- cohort_fit(study, ~ group + (1 | sample), replicates = FALSE, spatial = "none", targets = "g0001")
  expect_lte(as.data.frame(alone)$df, 4)
  study$counts <- study$counts[1:9, ]
  expect_equal(as.data.frame(cohort_fit(study, ~group))$p_value[1], as.data.frame(alone)$p_value, tolerance = 1e-5)
})

test_that("the default field is left out only where samples replicate the terms", {
  study <- three_against_three
  study$counts <- study$counts[1:5, ]
  has_field <- function(...) !is.null(cohort_fit(...)$models[[1]]$fit$model$field)
  expect_false(has_field(study, ~niche))
  expect_true(has_field(study, ~niche, spatial = "gp"))
  expect_match(summary(moderated_fit)$findings, "No field was fitted", all = FALSE)
  expect_identical(summary(moderated_fit)$cautions, character())
  expect_true(has_field(list(counts = study$counts[, 1:200], cells = study$cells[1:200, ]), ~niche))
})

test_that("a compact niche among scattered ones is allowed its larger share of the field", {
  withr::local_seed(3)
  cells <- cohort_cells(rep(300, 4))
  cells$niche <- ifelse((cells$x - 0.3)^2 + (cells$y - 0.3)^2 < 0.03, "patch", sample(letters[1:3], 1200, TRUE))
  fields <- lapply(split(cells, cells$sample), function(own) dense_fields(500, cbind(own$x, own$y), 0.7, 0.2))
  table <- as.data.frame(cohort_fit(cohort_study(cells, do.call(cbind, fields)), ~niche))
  # Not all is variance: the log of a mean over less of so strong a field is a little lower.
  expect_lt(mean(table$p_value[table$numerator == "patch"] < 0.05), 0.1)
  expect_lt(mean(table$p_value < 0.05), 0.06)
})

test_that("meta_analysis() gains power from its prior, in any unit", {
  withr::local_seed(4)
  effects <- expand.grid(target = 1:600, sample = 1:4, contrast = "b vs a")
  effects$se <- c(0.05, 0.1, 0.2, 0.3)[effects$sample]
  between <- as.vector(unit_effects(600, 1:4, 0.15))
  effects$log2_fold_change <- 0.8 * (effects$target <= 90) + between + stats::rnorm(2400, 0, effects$se)
  pooled <- meta_analysis(effects)
  expect_gt(mean(pooled$p_adjusted[1:90] < 0.05), 0.7)
  expect_lt(mean(meta_analysis(effects, moderate = FALSE)$p_adjusted[1:90] < 0.05), 0.1)
  expect_lt(mean(pooled$p_value[-(1:90)] < 0.05), 0.075)
  expect_true(all(pooled$se >= meta_analysis(effects, method = "fixed")$se))
  effects[c("log2_fold_change", "se")] <- 1e-4 * effects[c("log2_fold_change", "se")]
  expect_equal(meta_analysis(effects)$p_value, pooled$p_value, tolerance = 1e-4)
})

test_that("meta_analysis() holds its level when the samples' errors differ widely", {
  withr::local_seed(6)
  effects <- expand.grid(target = 1:8000, sample = 1:3, contrast = "b vs a")
  effects$se <- c(0.04, 0.15, 0.4)[effects$sample]
  effects$log2_fold_change <- as.vector(unit_effects(8000, 1:3, 0.15)) + stats::rnorm(24000, 0, effects$se)
  expect_equal(mean(meta_analysis(effects)$p_value < 0.05) / 0.05, 1, tolerance = 0.25)
})

test_that("thinning keeps every group, whatever the order of the cells", {
  group <- rep(1:3, c(2, 50, 1000))
  ids <- sprintf("c%04d", seq_along(group))
  kept <- thin_cells(ids, group, 202)
  expect_identical(tabulate(group[kept]), c(2L, 50L, 150L))
  expect_setequal(rev(ids)[thin_cells(rev(ids), rev(group), 202)], ids[kept])
})
