#' Test any contrast of a fit
#'
#' Forms contrasts from a fit of [smi_de()] or `spatial_de()` without fitting again: the standard
#' comparisons, a joint test of a whole term, your own contrasts, any of these within the levels of
#' another factor, and tests against a minimum fold change.
#'
#' @section Your own contrasts:
#' `contrasts` is a named list of weights on the marginal means of `term`, such as
#' `list(tumor = c(core = 0.5, edge = 0.5, stroma = -1))`. The weights must sum to zero, and levels that
#' are not named get none. The levels of an interaction `a:b` are named like `"core:treated"`. With
#' `comparison = "coefficients"` the weights are on coefficients, named as `model.matrix()` names them,
#' and with `comparison = "joint"` the contrasts are tested together.
#'
#' @section Tests:
#' A contrast gets a Wald test, on Satterthwaite's degrees of freedom if the model has random terms or a
#' field. The joint test is an F test that the term's marginal means are all equal; for an interaction,
#' that there is none; and for a curve such as [`s(x)`][curves], that all its coefficients are zero.
#'
#' With `min_fold_change`, the null hypothesis is that the true fold change lies between
#' `1 / min_fold_change` and `min_fold_change`. Unlike a filter on the estimate, this keeps the false
#' discovery rate of the genes that remain.
#'
#' A contrast that involves a level with no counts has the status `"separation"` and a penalized
#' estimate. If one of its sides has no counts at all, and in a joint test, the p-value is from a
#' likelihood ratio. That is approximate in a model with a field, for your own contrasts, and past four
#' levels. A test against a minimum fold change stays a penalized Wald test, which has little power there.
#'
#' @param fit A result of [smi_de()] or `spatial_de()`, or a list of them with one per sample.
#' @param comparison `"pairwise"` (the later level over the earlier), `"one_vs_rest"`, `"coefficients"`
#'   or `"joint"`. By default a factor with three or more levels gives each level against the rest,
#'   one with two levels gives the pair, a number gives its slope per unit, and a curve such as `s(x)`
#'   gives the joint test.
#' @param term The term to test, such as `"niche"` or `"niche:treatment"`. The default is the first.
#' @param by Other factors of the model, within whose levels the contrasts are formed. They differ
#'   between those levels only if the formula has the interaction.
#' @param contrasts Your own contrasts: a named list of named weights, one such vector, or a matrix with
#'   a row per contrast.
#' @param min_fold_change The fold change to test against, at least 1. For a number it is per unit.
#' @param level The level of the confidence intervals.
#' @inheritParams results
#' @return A data frame with a row per gene and contrast, and per `cell_type` and `sample` if the fit has
#'   several. `log2_fold_change`, `se`, `conf_low` and `conf_high` are on the log2 scale. `p_adjusted` is
#'   Benjamini-Hochberg over the rows of one cell type and sample. `status` is as in [results()], or
#'   `"constant_predictor"` where `term` or `by` does not vary, or `"no_replicates"` for a comparison between
#'   samples that are too few to test it. `mean_count_numerator` and `mean_count_denominator` are the observed
#'   counts per cell on each side, at the mean library size.
#'
#'   A joint test has `statistic` (F) and `numerator_df` but no fold change, and a [curve][curves] has its peak.
#'   The Gaussian family tests the `difference` of two means, and its fold change is their ratio; if one is not
#'   positive, the status is `"nonpositive_mean"`. A Bayesian field adds `log_bayes_factor`.
#' @examples
#' tissue <- simulate_tissue(
#'   n_cells = 1500, n_genes = 20, niches = c("core", "edge", "stroma"), n_samples = 2
#' )
#' tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
#' fit <- smi_de(tissue$counts, tumor, ~ niche * sample + offset(log(total_counts)), verbose = FALSE)
#'
#' head(test_contrasts(fit, "joint"))
#' head(test_contrasts(fit, "pairwise", by = "sample"))
#' head(test_contrasts(fit, contrasts = list(tumor = c(core = 0.5, edge = 0.5, stroma = -1))))
#' head(test_contrasts(fit, min_fold_change = 1.5))
#' @export
test_contrasts <- function(fit, comparison = NULL, term = NULL, by = NULL, contrasts = NULL, min_fold_change = 1,
                           level = 0.95, prior_sd = 1) {
  call <- rlang::current_env()
  local_plain_numbers()
  comparison <- resolve_comparison(comparison, call)
  check_number(min_fold_change, "min_fold_change", min = 1)
  check_level(level, "level", call)
  check_number(prior_sd, "prior_sd", min = 0, above = TRUE)
  if (identical(comparison, "joint") && min_fold_change > 1) {
    abort_smide("A joint test has no fold change, so it cannot have a {.arg min_fold_change}.", "argument")
  }
  models <- fitted_models(fit, call)
  contrasts_of <- function(models) contrast_maker(models, comparison, term, by, contrasts, prior_sd, call)
  has_unadjusted <- any(vapply(models, function(one) !is.null(one$fit$engine[["unadjusted_coefficients"]]), TRUE))
  tidy_of <- contrasts_of(models)
  unadjusted_of <- if (has_unadjusted) contrasts_of(lapply(models, without_field_estimates))
  tables <- Map(function(one, index) {
    unadjusted <- if (has_unadjusted) unadjusted_of(index)$log_fold_change
    tidy <- tidy_of(index)
    if (min_fold_change > 1 && "numerator_df" %in% names(tidy)) {
      abort_smide("A curve has no one fold change to test against {.arg min_fold_change}.", "argument", call = call)
    }
    if (min_fold_change > 1) tidy$p_value <- threshold_p_value(tidy, log(min_fold_change))
    others <- list(log2_fold_change_shrunk = shrunk_effects(tidy, one$fit), log2_fold_change_unadjusted = unadjusted)
    peaks <- if ("numerator_df" %in% names(tidy)) curve_peaks(one$fit, tidy$term[1], call)
    c(fold_change_table(tidy, one$fit$model$family, level), lapply(Filter(length, others), `/`, log(2)), peaks)
  }, models, seq_along(models))
  with_panel_rows(fit, stack_models(models, tables), function(panel) {
    test_contrasts(panel,
      comparison = comparison, term = term %||% fit$settings$term, by = by, contrasts = contrasts,
      min_fold_change = min_fold_change, level = level, prior_sd = prior_sd
    )
  })
}

resolve_comparison <- function(comparison, call) {
  if (rlang::is_string(comparison)) comparison <- gsub(".", "_", comparison, fixed = TRUE)
  if (!is.null(comparison)) match_choice(comparison, comparison_kinds, "comparison", call)
}

# A function that gives the tidy table of one of `fitted_models()`, by its position. These tables are wide, so a large
# study should not hold them all at once.
contrast_maker <- function(models, comparison, term, by, contrasts, prior_sd, call) {
  fits <- lapply(models, `[[`, "fit")
  term <- resolve_term(lapply(fits, `[[`, "model"), term, call)
  by <- check_by(lapply(fits, `[[`, "model"), term, by, call)
  # A variable that does not vary in one cell type or sample is not in its model.
  has_term <- vapply(fits, function(fit) all(c(term, by) %in% names(fit$model$terms)), TRUE)
  custom <- if (!is.null(contrasts)) custom_contrasts(fits[has_term], comparison, term, by, contrasts, prior_sd, call)
  function(index) {
    if (!has_term[index]) {
      return(tidy_absent(fits[[index]], term, call))
    }
    custom[[cumsum(has_term)[index]]] %||% tidy_contrasts(fits[[index]], comparison, term, by, prior_sd, call)
  }
}

tidy_absent <- function(fit, term, call) {
  status <- ifelse(has_estimates(fit), "constant_predictor", fit$engine$status)
  stack_by_gene(list(tidy_columns(fit, NULL, list(status = status), NULL, NULL, NULL)), fit, term, call)
}

custom_contrasts <- function(fits, comparison, term, by, contrasts, prior_sd, call) {
  weights <- known_weights(fits, contrasts, identical(comparison, "coefficients"), term, call)
  lapply(fits, function(fit) stack_by_gene(tidy_custom(fit, weights, comparison, term, by, prior_sd), fit, term, call))
}

# The weights of the user's `contrasts`, each on a level or coefficient of some of the `fits`.
known_weights <- function(fits, contrasts, of_coefficients, term, call) {
  weights <- contrast_weights(contrasts, sum_to_zero = !of_coefficients, call)
  known <- lapply(fits, function(fit) {
    if (of_coefficients) rownames(coefficient_functions(fit$model)) else level_names(fit$model, term, call)
  })
  what <- if (of_coefficients) "a coefficient" else paste("a level of", term)
  check_known(colnames(weights), unique(unlist(known)), "contrasts", what, call)
  weights
}

# Joins one table per model into a data frame that starts with the models' labels.
stack_models <- function(models, tables) {
  labeled <- Map(function(one, table) c(flatten_columns(one$labels, length(table[[1]])), table), models, tables)
  data.table::setDF(data.table::rbindlist(labeled, fill = TRUE))[]
}

# The largest chance of an estimate this far from zero if the true value is within `threshold` of zero.
threshold_p_value <- function(tidy, threshold) {
  beyond <- function(shift) stats::pt(-(abs(tidy$log_fold_change) + shift) / tidy$log_fold_change_se, tidy$df)
  pmax(beyond(-threshold) + beyond(threshold), tidy$p_value)
}

# From `tidy_contrasts()` to the columns that users see.
fold_change_table <- function(tidy, family, level = 0.95) {
  estimate <- tidy$log_fold_change / log(2)
  se <- tidy$log_fold_change_se / log(2)
  margin <- t_quantile((1 + level) / 2, tidy$df) * se
  status <- tidy$status
  status[status == "ok" & is.na(estimate) & !is.na(tidy$mean_numerator)] <- "nonpositive_mean"
  columns <- c(
    as.list(tidy)[c("target", "term", "contrast", "numerator", "denominator", if (!all(is.na(tidy$by))) "by")],
    list(
      log2_fold_change = estimate, se = se, conf_low = estimate - margin, conf_high = estimate + margin, df = tidy$df,
      p_value = tidy$p_value, p_adjusted = stats::p.adjust(tidy$p_value, "BH"), status = status,
      statistic = tidy$statistic, numerator_df = tidy[["numerator_df"]],
      mean_count_numerator = tidy$mean_count_numerator, mean_count_denominator = tidy$mean_count_denominator
    ),
    if (family == "gaussian") list(difference = tidy$estimate, difference_se = tidy$se),
    list(log_bayes_factor = tidy[["log_bayes_factor"]])
  )
  Filter(Negate(is.null), columns)
}
