#' Predicted expression, and coefficients
#'
#' `predict()` gives each gene's expected count in a cell of the mean library size, at chosen values of the predictors,
#' with a confidence interval. Nothing is fitted again. `coef()` gives the coefficients.
#'
#' The prediction is for a typical place and subject: the spatial field and the random terms are at zero. Factors that
#' `newdata` lacks are averaged over their levels, and numbers that it lacks are at their mean, as in
#' [test_contrasts()]. So the ratio of two predictions is the fold change that is tested. A level that a cell type does
#' not have gives `NA`.
#'
#' @param object A result of [spatial_de()].
#' @param newdata A data frame with a column for each predictor to set, such as `distance` for `~ log2(distance)`. By
#'   default the first term takes each of its levels, or for a number 50 values over its range.
#' @param targets,cell_types The genes and types. The default is all.
#' @param level The level of the confidence intervals.
#' @param baseline A weight for each row of `newdata`. If given, each prediction is a fold change against their weighted
#'   average on the log scale (for the Gaussian family, a difference). Its interval then lacks the uncertainty of the
#'   gene's overall level, which a spatial field can make very large.
#' @param ... Not used.
#' @return `predict()` returns a data frame with a row for each cell type, gene and row of `newdata`: `cell_type`,
#'   `target`, the predictors, `estimate`, `conf_low` and `conf_high`. Samples that were fitted one by one add `sample`.
#'
#'   `coef()` returns a list with a matrix of genes by coefficients for each cell type, on the scale of the natural
#'   logarithm (for the Gaussian family, of the counts).
#' @seealso [plot_expression()] draws the predictions.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20)
#' tissue$cells$distance <- distance_to(tissue$cells, "T_cell")
#' fit <- spatial_de(tissue$counts, ~ niche + log2(distance),
#'   metadata = tissue$cells, cell_types = "tumor", threads = 1
#' )
#' head(predict(fit))
#' head(predict(fit, data.frame(niche = "stroma", distance = c(0.01, 0.02))))
#' head(coef(fit)$tumor)
#' @importFrom stats predict
#' @export
predict.smide_spatial_de <- function(object, newdata = NULL, targets = NULL, cell_types = NULL, level = 0.95,
                                     baseline = NULL, ...) {
  call <- rlang::current_env()
  rlang::check_dots_empty()
  check_level(level, "level", call)
  models <- models_of_types(fitted_models(object, call), cell_types, call)
  targets <- fit_targets(object, targets %||% object$targets, "targets", call)
  of_panels <- unlist(lapply(object[["panels"]], fitted_models, call), recursive = FALSE)
  if (!is.null(newdata)) newdata <- check_newdata(newdata, lapply(models, function(one) one$fit$model), call)
  is_weights <- is.numeric(baseline) && length(baseline) == NROW(newdata) && all(is.finite(baseline) & baseline >= 0)
  if (!is.null(baseline) && !(is_weights && sum(baseline) > 0)) {
    abort_smide("{.arg baseline} must give each row of {.arg newdata} a weight of zero or more.", "argument")
  }
  stack_models(models, lapply(models, function(one) {
    values <- newdata %||% default_newdata(one$fit$model, call)
    predicted <- function(fit) {
      genes <- match(intersect(targets, fit$targets), fit$targets)
      predict_model(subset_model_fit(fit, genes), values, level, baseline, call)
    }
    table <- predicted(one$fit)
    # A gene that only some samples measured has its estimates in a fit of those.
    for (panel in Filter(function(other) identical(other$labels, one$labels), of_panels)) {
      is_own <- table$target %in% panel$fit$targets
      if (any(is_own)) table <- Map(replace, table, list(is_own), predicted(panel$fit))
    }
    table
  }))
}

#' @rdname predict.smide_spatial_de
#' @importFrom stats coef
#' @export
coef.smide_spatial_de <- function(object, ...) {
  models <- fitted_models(object, rlang::current_env())
  coefficients <- lapply(models, function(one) {
    functions <- coefficient_functions(one$fit$model)
    structure(t(estimate_functions(one$fit, functions)$estimate), dimnames = list(one$fit$targets, rownames(functions)))
  })
  stats::setNames(coefficients, vapply(models, function(one) group_names(one$labels), ""))
}

# The columns of `newdata` that are predictors of any of the `models`.
check_newdata <- function(newdata, models, call) {
  if (!is.data.frame(newdata) || nrow(newdata) == 0) {
    abort_smide("{.arg newdata} must be a data frame with at least one row.", "argument", call = call)
  }
  numbers <- unique(unlist(lapply(models, function(model) names(Filter(function(x) !x$by_gene, model$numbers)))))
  known <- unique(c(unlist(lapply(models, function(model) names(model$levels))), numbers))
  if (!any(names(newdata) %in% known)) {
    abort_smide("{.arg newdata} needs a column for one of the predictors: {.var {known}}.", "column", call = call)
  }
  newdata <- as.data.frame(newdata)[intersect(names(newdata), known)]
  for (name in setdiff(names(newdata), numbers)) {
    levels <- unique(unlist(lapply(models, function(model) model$levels[[name]])))
    check_known(newdata[[name]], levels, "newdata", paste("a level of", name), call)
  }
  for (name in intersect(names(newdata), numbers)) {
    if (is.factor(newdata[[name]]) || !all(is.finite(unclass(newdata[[name]])))) {
      abort_smide("Column {.val {name}} of {.arg newdata} must hold finite numbers.", "column", call = call)
    }
  }
  newdata
}

default_newdata <- function(model, call) {
  predictors <- model$terms[[model[["first_term"]] %||% 1]]
  values <- lapply(rlang::set_names(predictors), function(name) {
    if (name %in% names(model$levels)) {
      return(model$levels[[name]])
    }
    check_numbers_kept(model, name, call)
    seq(min(model$inputs[[name]]), max(model$inputs[[name]]), length.out = 50)
  })
  expand.grid(values, KEEP.OUT.ATTRS = FALSE)
}

# The columns of the table for one model, gene after gene.
predict_model <- function(fit, newdata, level, baseline, call) {
  model <- fit$model
  functions <- prediction_functions(model, newdata, call)
  if (!is.null(baseline)) {
    used <- is_estimable(model, functions) & baseline > 0
    average <- colSums(functions[used, , drop = FALSE] * baseline[used]) / sum(baseline[used])
    functions <- functions - rep(average, each = nrow(functions))
  }
  result <- estimate_functions(fit, functions)
  link <- c(result$estimate) + if (is.null(baseline)) model$typical_offset %||% 0 else 0
  margin <- c(t_quantile((1 + level) / 2, result$df) * result$se)
  # A row that is the baseline itself has no variance.
  is_baseline <- c(result$status) == "constant_covariate" & !is.null(baseline)
  link[is_baseline] <- margin[is_baseline] <- 0
  inverse <- inverse_link(model)
  columns <- c(
    list(target = rep(fit$targets, each = nrow(newdata))), lapply(newdata, rep, length(fit$targets)),
    list(estimate = inverse(link), conf_low = inverse(link - margin), conf_high = inverse(link + margin))
  )
  # A predictor may be named like a column of the result.
  is_predictor <- seq_along(columns) %in% (1 + seq_along(newdata))
  taken <- c("cell_type", names(columns)[!is_predictor])
  names(columns)[is_predictor] <- utils::tail(make.unique(c(taken, names(newdata))), ncol(newdata))
  columns
}
