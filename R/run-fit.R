# The second step: a model fitted to genes.

# `columns` gives the column of the dgCMatrix `counts` for each modeled cell (each of `model$rows`),
# and `genes` the rows to fit. Returns plain data: `model`, `targets`, the `engine`'s matrices, and
# `at_grid` and `numbers` for the columns that change with the gene.
fit_model <- function(model, counts, columns, genes, response_scale = NULL, keep_field = TRUE, threads = 1L,
                      verbose = FALSE, call = caller_env()) {
  problem <- list(
    family = model$family, method = model$method, cells = columns, offset = model$offset,
    response_scale = response_scale, design = design_matrix(model),
    random = lapply(model$random, `[`, c("group", "values")), field = model$field, keep_field = keep_field,
    strata = model$strata$of_cell, tests = model$tests
  )
  stored <- model[names(model) != "gene_columns"]
  stored$response_scale <- response_scale
  fit_block <- function(genes, verbose) {
    evaluated <- if (!model$gene_columns$in_engine) evaluate_gene_columns(model, counts, columns, genes, threads)
    covariates <- unname(evaluated$covariates %||% model$gene_columns$covariates)
    engine <- engine_fit(c(problem, list(covariates = covariates)), counts, genes, threads, verbose, call)
    evaluated <- evaluated %||% summarize_covariates(model, engine$covariate_summary)
    engine$status[evaluated$undefined] <- "undefined_covariate"
    list(
      model = stored, targets = rownames(counts)[genes], engine = engine,
      at_grid = evaluated$at_grid, numbers = evaluated$numbers
    )
  }
  if (model$gene_columns$in_engine) {
    return(fit_block(genes, verbose))
  }
  blocks <- gene_blocks(model, genes)
  shown <- verbose && can_show_progress()
  bind_model_fits(lapply(
    if (shown) cli::cli_progress_along(blocks, "Fitting blocks of genes") else seq_along(blocks),
    function(block) fit_block(blocks[[block]], FALSE)
  ))
}

# Joins fits of one model to different genes.
bind_model_fits <- function(fits) {
  bind_part <- function(part) do.call(Map, c(list(cbind), unname(lapply(fits, `[[`, part))))
  list(
    model = fits[[1]]$model,
    targets = unlist(lapply(fits, `[[`, "targets"), use.names = FALSE),
    engine = bind_fits(unname(lapply(fits, `[[`, "engine"))),
    at_grid = bind_part("at_grid"),
    numbers = bind_part("numbers")
  )
}

subset_model_fit <- function(fit, positions) {
  if (identical(positions, seq_along(fit$targets))) {
    return(fit)
  }
  pick <- function(values) values[, positions, drop = FALSE]
  fit$targets <- fit$targets[positions]
  fit$engine <- subset_fits(fit$engine, positions)
  fit$at_grid <- lapply(fit$at_grid, pick)
  fit$numbers <- lapply(fit$numbers, pick)
  fit
}

has_estimates <- function(fit) fit$engine$status %in% c("ok", "separation")

# The mean, SD or step of a numeric predictor: one value, or one per gene.
number_summary <- function(fit, predictor, what) {
  fit$model$numbers[[predictor]][[what]] %||% fit$numbers[[predictor]][match(what, c("mean", "sd", "step")), ]
}

warn_failed_genes <- function(status) {
  n_failed <- table(status[status %in% names(failure_reasons)])
  if (length(n_failed) > 0) {
    totals <- stats::setNames(paste0(n_failed, ": ", failure_reasons[names(n_failed)], "."), rep("*", length(n_failed)))
    warn_smide(c("{sum(n_failed)} of {length(status)} gene{?s} could not be fitted.", totals), "failed_genes")
  }
}

# The fitted models inside a result of either `smi_de()` or `spatial_de()`: a list with one
# `list(fit, labels, layout)` each. `labels` is a named list of strings such as `cell_type` and
# `sample`; `layout` holds the `coords` and `sample` of the modeled cells where they are known, and
# otherwise their `ids` and the `id_column`.
fitted_models <- function(x, call) UseMethod("fitted_models")

#' @export
fitted_models.smide <- function(x, call) {
  check_fit_version(x, call)
  list(list(fit = x$results, labels = list(), layout = x$layout %||% x$results$model$field[c("coords", "sample")]))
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

# The cell type and sample of each row of `table`, as one string.
group_names <- function(table) {
  columns <- unname(as.list(table)[intersect(c("cell_type", "sample"), names(table))])
  if (length(columns) == 0) character(nrow(table)) else do.call(paste, c(columns, sep = " in "))
}

check_fit_version <- function(x, call) {
  if (!identical(x[["format_version"]], format_version)) {
    abort_smide(
      c("This fit was saved in a format that this version of smiDE cannot read.", i = "Fit the model again."),
      "format",
      call = call
    )
  }
}
