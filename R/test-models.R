# The fitted models inside a result of either door, which is all that tests and tables read of it.

# The fitted models inside a result of either `smi_de()` or `spatial_de()`: a list with one
# `list(fit, labels, layout)` each. `labels` is a named list of strings such as `cell_type` and
# `sample`; `layout` holds the `coords` and `sample` of the modeled cells where they are known, and
# otherwise their `ids` and the `id_column`.
fitted_models <- function(x, call) UseMethod("fitted_models")

#' @export
fitted_models.smide <- function(x, call) {
  x <- current_format(x, call)
  list(list(fit = x$results, labels = list(), layout = x$layout %||% x$results$model$field[c("coords", "sample")]))
}

#' @export
fitted_models.smide_spatial_de <- function(x, call) {
  x <- current_format(x, call)
  lapply(x$models, function(one) {
    layout <- list(coords = x$tissue$coords[one$cells, , drop = FALSE], sample = droplevels(x$tissue$sample[one$cells]))
    list(fit = one$fit, labels = one$labels, layout = layout)
  })
}

# A list of results, one per sample.
#' @export
fitted_models.default <- function(x, call) {
  if (!is.list(x) || is.data.frame(x) || length(x) == 0 || !all(vapply(x, is.object, TRUE))) {
    abort_smide("Expected a result of {.fn smi_de} or {.fn spatial_de}, or a list of them; got {describe_value(x)}.",
      "argument",
      call = call
    )
  }
  samples <- ifelse(nzchar(rlang::names2(x)), rlang::names2(x), seq_along(x))
  if (anyDuplicated(samples)) {
    abort_smide("Two fits in the list are named {.val {samples[duplicated(samples)][1]}}.", "argument", call = call)
  }
  models <- Map(function(result, sample) {
    lapply(fitted_models(result, call), function(one) {
      one$labels$sample <- paste(c(sample, one$labels$sample), collapse = ": ")
      one
    })
  }, x, samples)
  unname(unlist(models, recursive = FALSE))
}

# The `models` of some `cell_types`, or all for NULL.
models_of_types <- function(models, cell_types, call) {
  types <- vapply(models, function(one) one$labels$cell_type, "")
  models[types %in% check_known(cell_types %||% types, types, "cell_types", "a tested cell type", call)]
}

# The cell type and sample of each row of `table`, as one string.
group_names <- function(table) {
  columns <- unname(as.list(table)[intersect(c("cell_type", "sample"), names(table))])
  if (length(columns) == 0) character(nrow(table)) else do.call(paste, c(columns, sep = " in "))
}
