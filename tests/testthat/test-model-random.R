study <- model_study(n_cells = 900, n_genes = 1, n_patients = 10, patient_sd = 0.4)
designs <- list(
  intercept = ~ niche + treatment + (1 | patient),
  crossed = ~ niche + z + (1 | patient) + (1 | plate),
  nested = ~ niche + treatment + (1 | patient / niche),
  correlated = ~ niche + depth + (1 + z | patient),
  independent = ~ niche + z + (1 + z || patient) + (1 | plate)
)

test_that("count models match glmmTMB", {
  skip_if_not_installed("glmmTMB")
  families <- c("nbinom2", "poisson", "nbinom2", "nbinom2", "poisson")
  methods <- c("ML", "REML", "REML", "ML", "REML")
  for (k in seq_along(designs)) {
    formula <- stats::as.formula(paste(deparse1(designs[[k]]), "+ offset(log(total))"))
    family <- if (families[k] == "poisson") stats::poisson else glmmTMB::nbinom2
    oracle <- glmmTMB::glmmTMB(with_response(formula), oracle_data(study), family, REML = methods[k] == "REML")
    expected <- stats::coef(summary(oracle))$cond
    fit <- fit_study(study, formula, family = families[k], method = methods[k])
    actual <- coefficient_rows(fit)
    expect_lt(max(abs(actual$est - expected[, 1]) / expected[, 2]), 0.05)
    expect_lt(max(abs(actual$se / expected[, 2] - 1)), 0.05)
    table <- one_table(fit, "model_summary")
    variances <- table$est[table$termtype == "dispersion" & table$term != "Cell"]
    expect_close(sort(variances), sort(unlist(lapply(glmmTMB::VarCorr(oracle)$cond, diag))), 0.02)
  }
})

test_that("Gaussian models match lmer(), and their degrees of freedom match lmerTest", {
  skip_if_not_installed("lmerTest")
  study$counts <- log1p(study$counts)
  for (formula in designs) {
    oracle <- lmerTest::lmer(with_response(formula), oracle_data(study))
    expected <- stats::coef(summary(oracle))
    fit <- fit_study(study, formula, family = "gaussian")
    actual <- coefficient_rows(fit)
    expect_close(actual$est, expected[, "Estimate"], 1e-3)
    expect_close(actual$se, expected[, "Std. Error"], 1e-3)
    model <- fit$results$model
    caps <- design_df(model, coefficient_functions(model))
    expect_lt(max(abs(actual$df / pmin(expected[, "df"], caps) - 1)), 0.02)
    table <- one_table(fit, "model_summary")
    expect_close(table$est[table$term == "logLik"], stats::logLik(oracle), 1e-6)
    spreads <- table$est[grepl("^random,.*,std.dev$|^correlation$", table$termtype)]
    expect_close(sort(spreads), sort(as.data.frame(lme4::VarCorr(oracle))$sdcor), 5e-3)
  }
})

test_that("a slope's variances are reported for the variable as it was written", {
  skip_if_not_installed("lme4")
  study$counts <- log1p(study$counts)
  study$cells$shifted <- study$cells$z + 2
  formula <- ~ shifted + (1 + shifted | patient)
  table <- one_table(fit_study(study, formula, family = "gaussian"), "model_summary")
  expected <- as.data.frame(lme4::VarCorr(lme4::lmer(with_response(formula), oracle_data(study))))
  expect_equal(table$term[3:6], c("1 | patient", "shifted | patient", "cor(1, shifted) | patient", "Residual"))
  expect_close(table$est[3:6], expected$sdcor, 5e-3)
})

test_that("real counts match the stored glmmTMB fits", {
  cells <- utils::read.csv(shared_file("reference", "sample_input.csv"), check.names = FALSE)
  reference <- utils::read.csv(shared_file("reference", "sample_glmmtmb.csv"))
  cells$r <- (cells$region == 4) - mean(cells$region == 4)
  counts <- t(as.matrix(cells[unique(reference$gene)]))
  colnames(counts) <- cells$cell_ID
  for (method in c("ML", "REML")) {
    expected <- reference[reference$method == method, ]
    fit <- smi_de(counts, cells, ~ r + (1 | sample) + offset(log(total_counts)), verbose = FALSE, method = method)
    table <- results(fit, "model_summary", targets = expected$gene)[[1]]
    expect_equal(table$term[1:4], c("(Intercept)", "r", "Subject", "Cell"))
    expect_equal(names(table)[1:8], c("term", "est", "se", "z", "pval", "termtype", "msg", "user.self"))
    slopes <- table[table$term == "r", ]
    expect_lt(max(abs(slopes$est - expected$beta_region4) / expected$se_region4), 0.05)
    expect_lt(max(abs(slopes$se / expected$se_region4 - 1)), 0.05)
    expect_close(table$est[table$term == "Subject"], expected$variance, 0.01)
  }
})

test_that("degrees of freedom are capped by the levels that replicate a contrast", {
  cells <- model_study(n_patients = 6)$cells
  cells$slide <- paste(cells$patient, cells$batch)
  cap <- function(formula, term) {
    model <- build_model(parse_formula(formula), cells)
    functions <- term_sets(model, term, "pairwise")[[1]]$functions
    unique(design_df(model, functions[, model$design$kept, drop = FALSE]))
  }
  expect_equal(cap(~ treatment + niche + (1 | patient), "treatment"), 4)
  expect_equal(cap(~ treatment + niche + (1 | patient), "niche"), Inf)
  expect_equal(cap(~ treatment * niche + (1 | patient), "treatment:niche"), Inf)
  expect_equal(cap(~ niche * treatment + (1 | patient), "niche:treatment"), 4)
  expect_equal(cap(~ treatment + (1 | patient / slide), "treatment"), 4)
  expect_equal(cap(~ niche + (1 | patient) + (1 | patient:niche), "niche"), 5 * 2)
  expect_equal(cap(~ niche + treatment + (1 | patient) + (1 | patient:niche), "niche"), 5 * 2)
  expect_equal(cap(~ niche + (1 + niche | patient), "niche"), 5)
  expect_equal(cap(~ depth + (1 + depth | patient), "depth"), 5)
  expect_equal(cap(~ depth + (1 + depth || patient), "depth"), 5)
  expect_equal(cap(~ depth * treatment + (1 + depth | patient), "depth"), 4)
  expect_equal(cap(~ depth + niche + (1 + depth | patient), "niche"), Inf)
})

test_that("the cap holds at a zero variance", {
  fit <- fit_study(model_study(n_genes = 10), ~ treatment + niche + z + (1 | patient) + offset(log(total)))
  pairwise <- results(fit, "pairwise")[[1]]
  expect_true(all(pairwise$df[pairwise$term == "treatment"] <= 4))
  expect_true(all(pairwise$df[pairwise$term == "niche"] > 100))
  expect_equal(pairwise$p.value, 2 * stats::pt(-abs(pairwise$z.ratio), pairwise$df))
})

test_that("a design without replicates is refused", {
  pair <- model_study(n_patients = 2)
  expect_error(fit_study(pair, ~ treatment + (1 | patient)), "`patient` has no replicates.*treatmenttreated",
    class = "smide_error_design"
  )
  expect_error(fit_study(pair, ~ niche + (1 | niche)), "both\\s+fixed and random")
  expect_error(fit_study(pair, ~ niche + (1 | cell_ID), family = "gaussian"), "one level per cell")
})
