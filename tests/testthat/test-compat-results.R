study <- model_study()
formula <- ~ niche + batch + depth + offset(log(total))
counts_columns <- c("counts_1", "propnz_1", "ncells_1", "counts_2", "propnz_2", "ncells_2")
means_columns <- c("modelest_cpc_1", "modelest_cpc_2")
count_test <- c("ratio", "SE", "df", "null", "z.ratio", "p.value")
timings <- c("user.self", "sys.self", "elapsed", "target")

test_that("tables have the columns that scripts expect, in order", {
  fit <- fit_study(study, formula, groupVar = "niche")
  expect_equal(class(fit), c("list", "smide"))
  expect_equal(names(fit)[1:4], c("results", "groupVar", "modelterms", "targets"))
  expect_equal(fit$modelterms, c("niche", "batch", "depth"))
  tables <- results(fit)
  expect_named(tables, c("pairwise", "one.vs.rest", "one.vs.all", "emmeans", "model_summary", "spatial_random_effect"))
  expect_true(all(vapply(tables, data.table::is.data.table, TRUE)))
  last <- c("term", "target", "status")
  expect_named(tables$pairwise, c("contrast", count_test, "fold_change", means_columns, counts_columns, last))
  expect_named(tables$one.vs.rest, c("contrast", count_test, "fold_change", counts_columns, means_columns, last))
  expect_named(tables$one.vs.all, names(tables$one.vs.rest))
  expect_named(tables$emmeans, c(
    "level", "response", "SE", "df", "asymp.LCL", "asymp.UCL", "term", "category", ".offset.", "wts", "target", "status"
  ))
  expect_named(tables$model_summary, c("term", "est", "se", "z", "pval", "termtype", timings, "msg", "df", "status"))
  expect_equal(dim(tables$spatial_random_effect), c(0, 0))
  expect_equal(tables$pairwise$term, rep(c("niche", "batch", "depth"), c(9, 3, 3)))
  expect_equal(tables$pairwise$target[1:9], rep(c("g1", "g2", "g3"), each = 3))
  expect_equal(unique(tables$one.vs.rest$term), "niche")
  expect_named(
    one_table(fit, "pairwise", c("depth", "niche")),
    c("contrast", count_test, "fold_change", means_columns, "term", "target", counts_columns, "status")
  )

  gaussian <- results(fit_study(study, ~niche, family = "gaussian"))
  expect_equal(names(gaussian$pairwise)[2:7], c("estimate", "SE", "df", "t.ratio", "p.value", "fold_change"))
  expect_equal(names(gaussian$emmeans)[5:9], c("lower.CL", "upper.CL", "term", "category", "wts"))
  expect_named(gaussian$model_summary, c("term", "est", "se", "t", "pval", "termtype", timings, "df", "status"))
})

test_that("tables, terms and genes can be chosen, with abbreviated arguments", {
  fit <- fit_study(study, formula)
  expect_named(results(fit, c("model_summary", "emmeans", "pairwise")), c("emmeans", "pairwise", "model_summary"))
  expect_equal(results(fit, "pairwise", var = "batch", target = c("g3", "g1"))[[1]]$target, c("g3", "g1"))
  expect_equal(nrow(one_table(fit, "one.vs.rest", "batch")), 0)
  main_first <- results(fit_study(study, formula, groupVar = "batch"), "pairwise")[[1]]
  expect_equal(unique(main_first$term), c("batch", "niche", "depth"))
  expect_error(results(fit, variable = "nich"), "Did you mean \"niche\"", class = "smide_error_argument")
  expect_error(results(fit, targets = "g9"), "not a fitted gene")
  expect_error(results(fit, "volcano"), "must be one of")
  expect_error(results(list()), "must be a fit")
  fit$format_version <- 99L
  expect_error(results(fit), class = "smide_error_format")
})

test_that("contrasts and marginal means of a factor match emmeans", {
  skip_if_not_installed("emmeans")
  n_cells <- as.vector(table(study$cells$niche))
  rest <- lapply(1:3, function(level) replace(-n_cells / sum(n_cells[-level]), level, 1))
  all <- lapply(1:3, function(level) (1:3 == level) - n_cells / sum(n_cells))
  for (family in c("nbinom2", "poisson", "gaussian")) {
    formula <- ~ niche * batch + log(depth) + plate + offset(log(total))
    tables <- results(fit_study(study, formula, family = family), variable = "niche", targets = "g2")
    means <- oracle_means(oracle_glm(study, formula, family, "g2"), "niche", study)
    expected <- as.data.frame(summary(means, type = "response"))
    expect_equal(tables$emmeans$level, as.character(expected$niche))
    expect_equal(unname(as.list(tables$emmeans)[2:6]), unname(as.list(expected)[2:6]), tolerance = 1e-4)
    expect_equal(tables$emmeans$wts, n_cells)
    expect_close(tables$pairwise$modelest_cpc_1, expected[c(1, 1, 2), 2])
    expect_close(tables$pairwise$fold_change, expected[c(1, 1, 2), 2] / expected[c(2, 3, 3), 2])
    methods <- list(
      pairwise = "pairwise", one.vs.rest = stats::setNames(rest, 1:3), one.vs.all = stats::setNames(all, 1:3)
    )
    for (kind in names(methods)) {
      expected <- as.data.frame(summary(emmeans::contrast(means, methods[[kind]], adjust = "none"), type = "response"))
      expect_equal(as.list(tables[[kind]])[names(expected)[-1]], as.list(expected)[-1], tolerance = 1e-4)
      if (kind == "pairwise") expect_equal(tables$pairwise$contrast, as.character(expected$contrast))
    }
  }
})

test_that("the observed counts of each side are reported", {
  tables <- results(fit_study(study, formula), variable = "niche", targets = "g1")
  side <- function(levels) {
    y <- study$counts["g1", study$cells$niche %in% levels]
    c(sum(y), mean(y > 0), length(y))
  }
  observed <- function(table, row) unlist(as.data.frame(table)[row, counts_columns])
  expect_close(observed(tables$pairwise, 2), c(side("core"), side("stroma")))
  expect_close(observed(tables$one.vs.rest, 2), c(side("edge"), side(c("core", "stroma"))))
  expect_close(observed(tables$one.vs.all, 3), c(side("stroma"), side(c("core", "edge", "stroma"))))
})

test_that("a number is compared at its mean plus one SD, with other numbers midway", {
  skip_if_not_installed("emmeans")
  formula <- ~ niche + poly(depth, 2) + sdimx + offset(log(total))
  depth <- mean(study$cells$depth) + c(0, stats::sd(study$cells$depth))
  at <- list(depth = depth, sdimx = mean(study$cells$sdimx) + stats::sd(study$cells$sdimx) / 2)
  means <- oracle_means(oracle_glm(study, formula), "depth", study, at = at)
  expected <- summary(emmeans::contrast(means, "revpairwise"), type = "response")
  tables <- results(fit_study(study, formula), variable = "depth", targets = "g1")
  expect_equal(tables$pairwise$contrast, paste("depth", signif(depth[2], 4), "/ depth", signif(depth[1], 4)))
  expect_close(unlist(tables$pairwise[, c("ratio", "SE", "z.ratio")]), unlist(expected[c("ratio", "SE", "z.ratio")]))
  expect_close(tables$emmeans$response, summary(means, type = "response")$response)
  expect_equal(tables$emmeans$level, paste0("depth", depth))
})

test_that("transforms that depend on the data keep the data's scale", {
  depth <- study$cells$depth
  fit <- fit_study(study, ~ niche + RankNorm(depth))
  coefficients <- coefficient_rows(fit)$est
  step <- diff(stats::qnorm(stats::ecdf(depth)(mean(depth) + c(0, stats::sd(depth)))))
  expect_close(log(one_table(fit, "pairwise", "depth")$ratio), coefficients[4] * step, 0.02)
  expect_close(one_table(fit, "emmeans", "niche")$response[1], exp(coefficients[1]))
  ratio <- function(formula) one_table(fit_study(study, formula), "pairwise", "depth")$ratio
  expect_close(ratio(~ scale(depth)), ratio(~depth))
  expect_close(ratio(~ I(depth - mean(depth))), ratio(~depth))
})

test_that("an interaction is compared within each level of the other factor, both ways", {
  skip_if_not_installed("emmeans")
  formula <- ~ batch * niche + offset(log(total))
  fit <- fit_study(study, formula)
  actual <- one_table(fit, "pairwise", "batch:niche")
  expect_named(actual, c(
    "batch", "contrast", count_test, "fold_change", counts_columns, means_columns, "term", "niche", "target", "status"
  ))
  means <- oracle_means(oracle_glm(study, formula), c("batch", "niche"), study)
  within <- function(by) summary(emmeans::contrast(means, "pairwise", by = by, adjust = "none"), type = "response")
  expect_equal(actual$batch, c(as.character(within("batch")$batch), rep(NA, 3)))
  expect_equal(actual$niche, c(rep(NA, 6), as.character(within("niche")$niche)))
  expect_close(actual$ratio, c(within("batch")$ratio, within("niche")$ratio))
  expect_close(actual$p.value, c(within("batch")$p.value, within("niche")$p.value))
  expect_equal(actual$ncells_1[4], sum(study$cells$batch == "b2" & study$cells$niche == "core"))
  expect_equal(nrow(one_table(fit, "one.vs.rest", "batch:niche")), 6)

  slopes <- one_table(fit_study(study, ~ batch * depth), "pairwise", "batch:depth")
  oracle <- oracle_glm(study, ~ batch * depth)
  expected <- summary(emmeans::emtrends(oracle, "batch", "depth", data = oracle_data(study)))
  expect_close(log(slopes$ratio[1:2]), expected$depth.trend * stats::sd(study$cells$depth))
})

test_that("a nested factor is averaged within its parent", {
  skip_if_not_installed("emmeans")
  study$cells <- study$cells[study$cells$patient != "p06", ]
  formula <- ~ treatment + patient + niche
  fit <- fit_study(study, formula)
  oracle <- oracle_glm(study, formula)
  for (term in c("treatment", "patient", "niche")) {
    expected <- summary(oracle_means(oracle, term, study), type = "response")
    actual <- one_table(fit, "emmeans", term)
    expect_close(sort(actual$response), sort(expected$response))
    expect_close(sort(actual$SE), sort(expected$SE))
  }
  expect_equal(one_table(fit, "pairwise", "patient")$contrast[1], "p01 control / p03 control")
})

test_that("only the contrasts that need an empty combination are missing", {
  skip_if_not_installed("emmeans")
  study$cells <- study$cells[study$cells$batch == "b1" | study$cells$niche != "edge", ]
  actual <- one_table(fit_study(study, ~ niche * batch), "pairwise", "niche")
  expected <- summary(emmeans::contrast(oracle_means(oracle_glm(study, ~ niche * batch), "niche", study), "pairwise"))
  expect_close(log(actual$ratio), expected$estimate)
  expect_equal(actual$status, c("not_estimable", "ok", "not_estimable"))
})

test_that("levels that look like numbers get the factor's name and their true counts", {
  study$cells$layer <- match(study$cells$niche, c("core", "edge", "stroma")) * 5
  actual <- one_table(fit_study(study, ~ factor(layer)), "pairwise", "layer")
  expect_equal(actual$contrast, c("layer5 / layer10", "layer5 / layer15", "layer10 / layer15"))
  expect_equal(actual$ncells_1[1], sum(study$cells$layer == 5))
})

test_that("a Gaussian factor with many levels has every pair, sorted by label", {
  study$cells$zone <- factor(paste0("z", rep_len(1:14, 600)), paste0("z", 14:1))
  actual <- one_table(fit_study(study, ~ zone + depth, family = "gaussian"), "pairwise", "zone")
  expect_equal(nrow(actual), choose(14, 2))
  expect_equal(actual$contrast, sort(actual$contrast, method = "radix"))
  covariance <- stats::vcov(oracle_glm(study, ~ zone + depth, "gaussian"))[c("zonez2", "zonez1"), c("zonez2", "zonez1")]
  expect_close(actual$SE[actual$contrast == "z2 - z1"], sqrt(sum(covariance * c(1, -1, -1, 1))))
})

test_that("a predictor that is named like a column does not replace it", {
  study$cells$status <- study$cells$treatment
  actual <- one_table(fit_study(study, ~ status * batch), "pairwise", "status:batch")
  expect_equal(unique(actual$status), "ok")
  expect_equal(actual$status.1[1:2], c("control", "treated"))
})
