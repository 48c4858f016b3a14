#' Pool fits of separate samples
#'
#' Combines each gene's log fold changes from several samples with inverse-variance weights.
#'
#' The default treats the samples as a draw from a population in which the effect varies. A prior for that variance is
#' learned from all the genes of a cell type in `fits`, and each test is averaged over the gene's posterior. So a
#' gene's result depends on which others were fitted, as in limma. Fit all genes, without `targets`, and pick yours from
#' the pooled table.
#'
#' With fewer than 10 genes, or `moderate = FALSE`, each gene stands alone. The variance is then estimated by REML, and
#' the test is Knapp and Hartung's, with a standard error that is never below that of the weights alone. Its degrees of
#' freedom are one fewer than the effective number of samples, which is smaller than their number where a few large
#' samples carry most of the weight.
#'
#' `method = "fixed"` assumes one common effect and uses a z test; its result holds for these samples only.
#'
#' A sample that lacks a level, or in which a gene could not be fitted, is left out of the contrasts
#' that need it. For one level against the rest, the rest is the other levels that each sample has; use
#' `"pairwise"` to compare exactly the same levels everywhere. A pair has the direction that it has in the
#' first sample with both levels.
#'
#' @param fits A list of results of [smi_de()] or `spatial_de()`, named by sample; a result of
#'   `spatial_de(per_sample = TRUE)`; or a data frame with the columns `sample`, `target`, `contrast`,
#'   `log2_fold_change` and `se`.
#' @param comparison `"pairwise"`, `"one_vs_rest"` or `"coefficients"`, with the default of [test_contrasts()].
#' @param method `"random"` or `"fixed"` effects.
#' @param moderate Whether the genes share a prior for the variance between samples.
#' @inheritParams test_contrasts
#' @return A data frame with a row per gene and contrast (and `cell_type`): the pooled `log2_fold_change`,
#'   its `se`, `conf_low` and `conf_high`, `df`, `p_value`, `p_adjusted` (Benjamini-Hochberg within a cell
#'   type), `n_samples` and `status`. That is `"ok"`, `"one_sample"` (an estimate, but no random-effects
#'   test), the reason that all samples give for having no estimate, such as `"leakage"`, or else `"no_samples"`.
#'
#'   Heterogeneity follows: `tau` is the SD of the true effect between samples, `i_squared` the share of
#'   the estimates' variance that is due to it, `q_statistic` Cochran's Q and `p_heterogeneity` its p-value.
#'
#'   For the Gaussian family the test and the heterogeneity are those of the pooled `difference` of means.
#' @examples
#' tissue <- simulate_tissue(n_cells = 3000, n_genes = 20, n_samples = 4)
#' tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
#' fits <- lapply(split(tumor, tumor$sample), function(cells) {
#'   smi_de(tissue$counts, cells, ~ niche + offset(log(total_counts)), verbose = FALSE)
#' })
#' head(meta_analysis(fits))
#' @export
meta_analysis <- function(fits, comparison = NULL, term = NULL, by = NULL, contrasts = NULL,
                          method = c("random", "fixed"), level = 0.95, moderate = TRUE) {
  call <- rlang::current_env()
  method <- match_choice(method, c("random", "fixed"), "method")
  check_level(level, "level", call)
  check_flag(moderate, "moderate")
  effects <- if (is.data.frame(fits)) {
    as.data.frame(fits)
  } else {
    sample_effects(fits, resolve_comparison(comparison, call), term, by, contrasts, call)
  }
  effects <- check_effects(effects, call)
  effects <- orient_pairs(effects[!is.na(effects$contrast), , drop = FALSE])
  keys <- intersect(c("cell_type", "target", "term", "contrast", "by"), names(effects))
  group <- combination_codes(effects[keys])
  group <- match(group, unique(group))
  places <- cbind(group, match(effects$sample, unique(effects$sample)))
  if (anyDuplicated(places[, 1] + as.numeric(max(group)) * places[, 2])) {
    abort_smide("{.arg fits} has more than one estimate for a gene, contrast and sample.", "duplicates")
  }
  pool <- function(estimate, se) {
    usable <- is.finite(estimate) & is.finite(se) & se > 0
    spread <- function(values, absent) {
      replace(matrix(absent, max(group), max(places[, 2])), places[usable, , drop = FALSE], values[usable])
    }
    estimates <- spread(estimate, 0)
    variances <- spread(se^2, Inf)
    pooled <- pool_effects(estimates, variances, method)
    labels <- effects[!duplicated(group), keys]
    if (moderate && method == "random") moderate_pooled(pooled, estimates, variances, labels) else pooled
  }
  pooled <- pool(effects$log2_fold_change, effects$se)
  has_difference <- all(c("difference", "difference_se") %in% names(effects))
  tested <- if (has_difference) pool(effects$difference, effects$difference_se) else pooled

  labels <- intersect(c("cell_type", "target", "term", "contrast", "numerator", "denominator", "by"), names(effects))
  result <- effects[!duplicated(group), labels]
  margin <- t_quantile((1 + level) / 2, pooled$df) * pooled$se
  p_value <- 2 * stats::pt(-abs(tested$estimate / tested$se), tested$df)
  cell_type <- as.character(result[["cell_type"]] %||% character(nrow(result)))
  status <- ifelse(is.na(p_value), "one_sample", "ok")
  status[tested$n_samples == 0] <- shared_reason(effects[["status"]], group)[tested$n_samples == 0]
  data.frame(
    result,
    log2_fold_change = pooled$estimate, se = pooled$se,
    conf_low = pooled$estimate - margin, conf_high = pooled$estimate + margin, df = tested$df, p_value = p_value,
    p_adjusted = stats::ave(p_value, match(cell_type, cell_type), FUN = function(p) stats::p.adjust(p, "BH")),
    n_samples = tested$n_samples,
    status = status,
    c(tested$heterogeneity, if (has_difference) list(difference = tested$estimate, difference_se = tested$se)),
    row.names = NULL
  )
}

# Why each group has no estimate: the status of its samples if they agree, as they do for a filtered gene.
shared_reason <- function(status, group) {
  status <- as.character(status %||% rep(NA, length(group)))
  first <- status[!duplicated(group)]
  first[first %in% c(NA, "ok") | tabulate(group[status != first[group]], max(group)) > 0] <- "no_samples"
  first
}

# The contrasts of every sample in one data frame.
sample_effects <- function(fits, comparison, term, by, contrasts, call) {
  models <- fitted_models(fits, call)
  if (identical(comparison, "joint")) {
    abort_smide("A joint test has no effect to pool. Choose another {.arg comparison}.", "argument", call = call)
  }
  is_gaussian <- vapply(models, function(one) one$fit$model$family == "gaussian", TRUE)
  if (any(is_gaussian) && !all(is_gaussian)) {
    abort_smide("Gaussian fits cannot be pooled with fits of counts.", "argument", call = call)
  }
  term <- resolve_term(lapply(models, function(one) one$fit$model), term, call)
  models <- Filter(function(one) term %in% names(one$fit$model$terms), models)
  cell_type <- vapply(models, function(one) as.character(one$labels$cell_type %||% ""), "")
  tables <- vector("list", length(models))
  for (members in split(seq_along(models), match(cell_type, cell_type))) {
    factors <- lapply(models[members], function(one) one$fit$model$levels)
    if (identical(comparison, "coefficients")) {
      check_reference_levels(factors, models[[1]]$fit$model$terms[[term]], call)
    }
    kind <- comparison %||% default_comparison(unique(unlist(lapply(factors, `[[`, term))))
    tidy <- lapply(seq_along(members), contrast_maker(models[members], kind, term, by, contrasts, 1, call))
    tables[members] <- lapply(tidy, fold_change_table, models[[1]]$fit$model$family)
  }
  of_panel <- function(panel) sample_effects(panel, comparison, term, by, contrasts, call)
  with_panel_rows(fits, stack_models(models, tables), of_panel)
}

check_reference_levels <- function(factors, predictors, call) {
  for (predictor in predictors) {
    references <- unique(unlist(lapply(factors, function(levels) levels[[predictor]][1])))
    if (length(references) > 1) {
      abort_smide(
        c(
          "The coefficients of {.var {predictor}} have different reference levels in the samples: {.val {references}}.",
          i = "Use {.code comparison = \"pairwise\"}."
        ),
        "argument",
        call = call
      )
    }
  }
}

check_effects <- function(effects, call) {
  n_samples <- length(unique(effects[["sample"]]))
  if (n_samples < 2) {
    abort_smide(
      c(
        "{.arg fits} must hold at least two samples.",
        i = "Pass a list with one fit per sample, or the result of {.code spatial_de(per_sample = TRUE)}."
      ),
      "argument",
      call = call
    )
  }
  check_has_columns(effects, c("target", "contrast", "log2_fold_change", "se"), "fits", call)
  if (all(is.na(effects$contrast))) {
    abort_smide("{.arg fits} has no contrast to pool.", "argument", call = call)
  }
  if (!is.numeric(effects$log2_fold_change) || !is.numeric(effects$se)) {
    abort_smide("{.field log2_fold_change} and {.field se} must be numeric columns.", "column", call = call)
  }
  effects
}

# Samples can order their levels differently. "A vs B" becomes minus "B vs A" if that came first.
orient_pairs <- function(effects) {
  if (!all(c("numerator", "denominator") %in% names(effects))) {
    return(effects)
  }
  sides <- lapply(effects[c("numerator", "denominator")], as.character)
  is_pair <- which(effects$contrast == paste(sides[[1]], "vs", sides[[2]]))
  mirror <- is_pair[match(paste(sides[[2]], "vs", sides[[1]]), effects$contrast[is_pair])]
  flipped <- is_pair[which(mirror[is_pair] < match(effects$contrast, effects$contrast)[is_pair])]
  labels <- c("contrast", "numerator", "denominator")
  effects[flipped, labels] <- effects[mirror[flipped], labels]
  for (column in intersect(c("log2_fold_change", "difference"), names(effects))) {
    effects[[column]][flipped] <- -effects[[column]][flipped]
  }
  effects
}

# Pools each row of `effects` (contrasts x samples). An absent sample has an infinite variance.
pool_effects <- function(effects, variances, method) {
  n_samples <- as.integer(rowSums(is.finite(variances)))
  df <- ifelse(n_samples > 1, n_samples - 1, NA)
  fixed <- weighted_fit(effects, variances, 0)
  between <- if (method == "random") between_variance(effects, variances) * (n_samples > 1) else 0
  fit <- if (method == "random") weighted_fit(effects, variances, between) else fixed
  # Knapp and Hartung scale the variance by the weighted scatter. Samples that agree by chance must not shrink it.
  scatter <- if (method == "random") pmax(fit$scatter / df, 1) else 1
  # Samples with little weight say little about the variance between them, so Kish's effective number counts.
  test_df <- if (method == "random") pmax(fit$total^2 / rowSums(fit$weights^2) - 1, 1) + 0 * df else Inf
  typical_variance <- df * fixed$total / (fixed$total^2 - rowSums(fixed$weights^2))
  heterogeneity <- list(
    tau = if (method == "random") sqrt(between) + 0 * df else NA_real_,
    i_squared = if (method == "random") between / (between + typical_variance) else pmax(1 - df / fixed$scatter, 0),
    q_statistic = fixed$scatter + 0 * df,
    p_heterogeneity = stats::pchisq(fixed$scatter, df, lower.tail = FALSE)
  )
  known <- function(x) replace(x + numeric(length(df)), n_samples == 0 | is.nan(x), NA)
  list(
    estimate = known(fit$mean), se = known(sqrt(scatter / fit$total)), df = known(test_df),
    n_samples = n_samples, heterogeneity = lapply(heterogeneity, known)
  )
}

# Gives the `pooled` effects the variance between samples that the genes of their cell type suggest together. `labels`
# has a row for each. The heterogeneity stays the gene's own.
moderate_pooled <- function(pooled, effects, variances, labels) {
  cell_type <- as.character(labels[["cell_type"]] %||% character(nrow(labels)))
  several <- which(pooled$n_samples > 1)
  for (rows in split(several, match(cell_type, cell_type)[several])) {
    own <- list(effects = effects[rows, , drop = FALSE], variances = variances[rows, , drop = FALSE])
    moderated <- moderate_between_samples(own$effects, own$variances, length(unique(labels$target[rows])))
    if (is.null(moderated)) next
    fit <- weighted_fit(own$effects, own$variances, moderated$variance)
    pooled$estimate[rows] <- fit$mean
    pooled$se[rows] <- 1 / sqrt(fit$total)
    pooled$df[rows] <- moderated$df
  }
  pooled
}

weighted_fit <- function(effects, variances, between) {
  weights <- 1 / (variances + between)
  total <- rowSums(weights)
  mean <- rowSums(weights * effects) / total
  squares <- weights * (effects - mean)^2
  list(weights = weights, total = total, mean = mean, squares = squares, scatter = rowSums(squares))
}

# The REML estimate of the variance between samples. The likelihood can have two modes, so a coarse
# grid finds the best one before bisection on the score refines it.
between_variance <- function(effects, variances) {
  present <- is.finite(variances)
  center <- rowSums(effects) / pmax(rowSums(present), 1)
  upper <- 4 * rowSums(present * (effects - center)^2)
  grid <- c(0, 2^(-20:0))
  likelihood <- vapply(grid, function(share) {
    fit <- weighted_fit(effects, variances, share * upper)
    rowSums(log(fit$weights + !present)) - log(fit$total) - fit$scatter
  }, upper)
  best <- max.col(matrix(replace(likelihood, is.na(likelihood), 0), nrow(effects)), "first")
  low <- upper * grid[pmax(best - 1, 1)]
  high <- upper * grid[pmin(best + 1, length(grid))]
  for (step in 1:30) {
    middle <- (low + high) / 2
    fit <- weighted_fit(effects, variances, middle)
    rising <- (rowSums(fit$weights * (fit$squares + fit$weights / fit$total)) > fit$total) %in% TRUE
    low[rising] <- middle[rising]
    high[!rising] <- middle[!rising]
  }
  low
}
