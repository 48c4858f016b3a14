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
  models <- fitted_models(object, call)
  types <- vapply(models, function(one) one$labels$cell_type, "")
  models <- models[types %in% check_known(cell_types %||% types, types, "cell_types", "a tested cell type", call)]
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

# Whether predictions can set these numbers. A fit in format 1 did not keep their values.
has_numbers <- function(model, names) all(names %in% names(model[["inputs"]]))

check_numbers_kept <- function(model, names, call) {
  if (!has_numbers(model, names)) {
    abort_smide(
      c(
        "This fit does not hold the values of {.var {names}}.",
        i = "Fit it again with this version of smiDE, with each number as a numeric column of the metadata."
      ),
      "format",
      call = call
    )
  }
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

# A linear function of the coefficients for each row of `newdata`: the marginal mean of its levels, with the design of
# the reference grid made again at its numbers.
prediction_functions <- function(model, newdata, call) {
  factors <- intersect(names(newdata), names(model$levels))
  numbers <- intersect(names(newdata), names(model$numbers))
  wanted <- Map(match, lapply(newdata[factors], as_ids), model$levels[factors])
  wanted <- matrix(as.integer(unlist(wanted)), nrow(newdata))
  means <- marginal_means(model, factors)
  row <- match(row_keys(wanted), row_keys(means$codes[, factors, drop = FALSE]))
  functions <- means$functions[row, , drop = FALSE]
  if (length(numbers) == 0) {
    return(functions)
  }
  check_numbers_kept(model, numbers, call)
  grid <- model$grid
  n_grid <- nrow(grid$codes)
  check_table_size(nrow(newdata), n_grid * ncol(grid$design))
  # The marginal means of an identity matrix are the weights of the grid's rows.
  identity <- model
  identity$grid$design <- diag(n_grid)
  weights <- marginal_means(identity, factors)$functions[row, seq_len(n_grid), drop = FALSE]
  inputs <- lapply(model$inputs, function(x) rep(mean(x), nrow(newdata)))
  inputs[numbers] <- lapply(newdata[numbers], as.numeric)
  of_row <- rep(seq_len(nrow(newdata)), each = n_grid)
  codes <- grid$codes[rep(seq_len(n_grid), nrow(newdata)), , drop = FALSE]
  design <- design_at(model, codes, lapply(transformed_numbers(model, inputs, call), take_rows, of_row), call)
  functions[, seq_len(ncol(design))] <- rowsum(design * c(t(weights)), of_row)
  functions
}

# The formula's numeric variables at new `inputs`. They are evaluated along with the cells, so that a transform such as
# a rank puts them on the data's scale; if they would then affect one another, one at a time.
transformed_numbers <- function(model, inputs, call) {
  lapply(model$transforms, function(text) {
    expression <- str2lang(text)
    used <- intersect(all.vars(expression), names(inputs))
    n_cells <- length(model$inputs[[1]])
    at <- function(rows) {
      extended <- Map(function(old, new) c(old, new[rows]), model$inputs[used], inputs[used])
      value <- evaluate_variable(expression, extended, topenv(), n_cells + length(rows), call)
      matrix(as.double(value), NROW(value))[n_cells + seq_along(rows), , drop = FALSE]
    }
    rows <- seq_along(inputs[[1]])
    together <- at(rows)
    ends <- range(rows)
    is_local <- isTRUE(all.equal(together[ends, , drop = FALSE], rbind(at(ends[1]), at(ends[2]))))
    if (is_local) together else do.call(rbind, lapply(rows, at))
  })
}

# The shared columns of the design for these level `codes` (rows x factors) and `numbers`, in the model's basis.
design_at <- function(model, codes, numbers, call) {
  terms <- parse_formula(stats::as.formula(model$formula, topenv()), call)$fixed
  values <- Map(function(expression, name) {
    factor <- intersect(c(name, all.vars(expression)), names(model$levels))[1]
    numbers[[name]] %||% if (is.na(factor)) {
      numeric(nrow(codes))
    } else {
      structure(codes[, factor], levels = model$levels[[factor]], class = "factor", contrasts = "contr.treatment")
    }
  }, term_variables(terms), names(term_variables(terms)))
  design <- terms_matrix(terms, values, nrow(codes))
  is_settable <- vapply(model$numbers, function(x) x$by_gene, TRUE) | names(model$numbers) %in% names(model$inputs)
  if (ncol(design) != length(model$design$columns$by_gene) || !all(is_settable)) {
    abort_smide(
      c(
        "The formula has a term whose values cannot be made for {.arg newdata}.",
        i = "Make each predictor a factor or a numeric column of the metadata, and fit again."
      ),
      "formula",
      call = call
    )
  }
  design[, !model$design$columns$by_gene, drop = FALSE] %*% model$design$basis
}
