# Fits one model to the rows `genes` of the dgCMatrix `counts`. `problem` is plain data:
#
#   family, method   "nbinom2", "poisson" or "gaussian"; "REML" or "ML"
#   cells            the n columns of `counts` that are modeled
#   design, offset   n x p, of full rank; n values
#   background       NULL, or a leak that adds to the mean, such as `list(kind = "dense", leak = n x genes,
#                    offset = NULL or n x genes, level_sd =, tilt_sd =)`
#   response_scale   NULL, or n multipliers of the response
#   covariates       predictors that change with the gene; with them there are P coefficients
#   random           terms, each `list(group = n codes, values = n x q)` with q correlated effects
#   field            from `resolve_field()`, or NULL; `keep_field = TRUE` returns its values
#   mixture          NULL, or the cell types of spots, from `spot_mixture()`; each gene then has a fit per type
#   moderation       NULL, or the random `terms` whose variances have `priors` on a `grid`; see `learn_unit_priors()`
#   priors           NULL, or any of `field_sd`, `field_range` and `dispersion` (1 / size), each `list(median =,
#                    log_sd =)` with one value or one per gene; `log_sd = 0` holds it fixed
#   keep_effects     TRUE returns the effects of the `random` terms, and the fitted means
#   run              NULL, or a name under which the engine keeps the prepared model until `forget_models()`
#   strata           n codes of the groups over which the response is summed
#   tests            P x r matrices: null hypotheses `t(test) %*% b = 0` to test under separation
#
# Every part of the result has one column or element per gene; docs/architecture.md lists them.
engine_fit <- function(problem, counts, genes, threads = 1L, verbose = FALSE, call = caller_env()) {
  field <- problem[["field"]]
  model <- list(
    cells = as.integer(problem$cells), design = as.double(problem$design), offset = as.double(problem$offset),
    response_scale = problem$response_scale,
    random = lapply(problem[["random"]], function(term) {
      list(group = as.integer(term$group), values = as.double(term$values))
    }),
    field = field$geometry, strata = as.integer(problem$strata),
    tests = lapply(problem$tests, function(test) list(contrasts = as.double(test))),
    options = list(
      family = problem$family, method = if (isTRUE(field$bayesian)) "REML" else problem$method,
      correlated_field = isTRUE(field$correlated), shortcuts = !isFALSE(field$shortcuts),
      keep_field = isTRUE(problem$keep_field) && !is.null(field), keep_effects = isTRUE(problem$keep_effects)
    )
  )
  arguments <- c(model, list(
    counts = sparse_slots(counts), genes = as.integer(genes), background = problem$background,
    covariates = covariate_arguments(problem$covariates, genes, call), mixture = problem[["mixture"]],
    moderation = problem$moderation, priors = as.list(problem$priors), run = problem$run,
    hash = if (!is.null(problem$run)) rlang::hash(list(model, length(problem$covariates)))
  ))
  call_engine(rust_fit, arguments, threads, engine_progress(verbose, "Fitting genes", length(genes)), call)
}

# Frees the models that this process has kept, and returns their number.
forget_models <- function() invisible(call_engine(rust_forget_models, list())$n_models)

# Joins the fits of one model to several blocks of genes.
bind_fits <- function(blocks) {
  lapply(rlang::set_names(names(blocks[[1]])), function(part) {
    pieces <- unname(lapply(blocks, `[[`, part))
    do.call(if (is.matrix(pieces[[1]])) cbind else c, pieces)
  })
}

subset_fits <- function(fits, positions) {
  lapply(fits, function(part) if (is.matrix(part)) part[, positions, drop = FALSE] else part[positions])
}
