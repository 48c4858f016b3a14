# Where a curve is highest and lowest.

# For each gene, `peak_at`, `trough_at` and `peak_log2_fold_change`; NULL unless `term` is a curve in one number.
# Other predictors are averaged as in marginal means.
curve_peaks <- function(fit, term, call) {
  model <- fit$model
  if (!term %in% names(model$terms) || !is_curve(model, term) || !has_numbers(model, term)) {
    return(NULL)
  }
  values <- unique(stats::quantile(model$inputs[[term]], seq(0.025, 0.975, by = 0.005), names = FALSE, type = 1))
  newdata <- list2DF(rlang::set_names(list(values), term))
  # A formula that calls the user's own functions cannot be evaluated again, and still has its test.
  functions <- rlang::try_fetch(prediction_functions(model, newdata, call), smide_error_formula = function(error) NULL)
  if (is.null(functions)) {
    return(NULL)
  }
  curves <- t(function_values(fit, resolve_functions(fit, functions)))
  peak <- max.col(curves, "first")
  trough <- max.col(-curves, "first")
  at <- function(place) curves[cbind(seq_along(place), place)]
  if (model$family == "gaussian") {
    curves <- curves + (model$typical_offset %||% 0)
    curves <- log(replace(curves, curves <= 0, NA))
  }
  list(peak_at = values[peak], trough_at = values[trough], peak_log2_fold_change = (at(peak) - at(trough)) / log(2))
}
