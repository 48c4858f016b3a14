test_that("shrunk fold changes are nearer to the truth, and keep the large ones", {
  withr::local_seed(1)
  cells <- cohort_cells(rep(60, 6))
  truth <- c(rep(c(-2, 2), 15), numeric(270))
  link <- unit_effects(300, cells$sample, 0.15) + outer(truth * log(2), cells$group == "b")
  table <- as.data.frame(cohort_fit(cohort_study(cells, link, c(0.05, 3)), ~group))
  kept <- table$log2_fold_change_shrunk / table$log2_fold_change
  expect_true(all(kept >= 0 & kept <= 1))
  expect_lt(mean((table$log2_fold_change_shrunk - truth)^2), 0.7 * mean((table$log2_fold_change - truth)^2))
  expect_gt(stats::median(abs(table$log2_fold_change_shrunk[1:30])), 1.5)
})

test_that("the mixture's weights maximize its likelihood with the imagined genes", {
  withr::local_seed(2)
  estimate <- stats::rnorm(500, 0, sqrt(0.05^2 + sample(c(0, 1), 500, TRUE, c(0.7, 0.3))))
  densities <- outer(estimate, sqrt(0.05^2 + effect_sds^2), function(x, sd) stats::dnorm(x, 0, sd))
  objective <- function(weights) sum(log(densities %*% weights)) + imagined_genes * mean(log(weights))
  best <- stats::optim(numeric(9), function(logs) -objective(proportions(exp(logs))), method = "BFGS")
  expect_lt(-best$value - objective(effect_weights(component_likelihoods(estimate, rep(0.05, 500)), 1)), 0.3)
})

# One section in which every gene has a steep gradient, across a border between two regions.
gradient_study <- withr::with_seed(3, {
  cells <- transform(cohort_cells(400), niche = ifelse(x < 0.5, "a", "b"))
  cohort_study(cells, outer(rep(c(-2.5, 2.5), 6), cells$x - 0.5), c(1, 3))
})

test_that("the unadjusted fold change is that of the model without a field, and the summary points to it", {
  fit <- cohort_fit(gradient_study, ~niche)
  plain <- as.data.frame(cohort_fit(gradient_study, ~niche, spatial = "none"))
  expect_equal(as.data.frame(fit)$log2_fold_change_unadjusted, plain$log2_fold_change, tolerance = 1e-4)
  expect_false("log2_fold_change_unadjusted" %in% names(plain))
  expect_match(summary(fit)$findings, "field took most of the large effects of niche", all = FALSE)
})

test_that("a slope is shrunk alike in any unit", {
  kept <- function(formula) {
    table <- as.data.frame(cohort_fit(gradient_study, formula, spatial = "none"))
    table$log2_fold_change_shrunk / table$log2_fold_change
  }
  expect_equal(kept(~ I(1000 * y)), kept(~y), tolerance = 1e-5)
})

test_that("a gene with the fold change that the summary names is found four times in five", {
  withr::local_seed(4)
  cells <- cohort_cells(rep(60, 8))
  link <- matrix(stats::rnorm(8 * 200, 0, 0.1), 200)[, factor(cells$sample)]
  empty <- summary(cohort_fit(cohort_study(cells, link, c(1, 1)), ~group))
  expect_match(empty$findings, "Where nothing was found", all = FALSE)
  changed <- cohort_study(cells, link + rep(log(empty$detectable$typical) * (cells$group == "b"), each = 200), c(1, 1))
  expect_equal(mean(as.data.frame(cohort_fit(changed, ~group))$p_value < 0.05 / 200), 0.8, tolerance = 0.2)
})
