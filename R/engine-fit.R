# Fits one model to the rows `genes` of the dgCMatrix `counts`. `problem` is plain data:
#
#   family, method   "nbinom2", "poisson" or "gaussian"; "REML" or "ML"
#   cells            the n columns of `counts` that are modeled
#   design, offset   n x p, of full rank; n values
#   column_parts     NULL, or the part 1..T of each column where the mean is a sum; `offset` is then n x T
#   background       NULL, or J more parts of the mean with a rate each, such as `list(kind = "dense",
#                    columns = n x J x genes, offset = NULL or n x genes, median =, log_sd =)`
#   response_scale   NULL, or n multipliers of the response
#   covariates       predictors that change with the gene; with them there are P coefficients
#   random           terms, each `list(group = n codes, values = n x q)` with q correlated effects
#   field            from `resolve_field()`, or NULL; `keep_field = TRUE` returns its values
#   mixture          NULL, or the cell types of spots, from `spot_mixture()`; each gene then has a fit per type
#   moderation       NULL, or the random `terms` whose variances have `priors` on a `grid`; see `learn_unit_priors()`
#   strata           n codes of the groups over which the response is summed
#   tests            P x r matrices: null hypotheses `t(test) %*% b = 0` to test under separation
#
# Every part of the result has one column or element per gene; docs/architecture.md lists them.
engine_fit <- function(problem, counts, genes, threads = 1L, verbose = FALSE, call = caller_env()) {
  field <- problem[["field"]]
  arguments <- list(
    counts = sparse_slots(counts), genes = as.integer(genes), cells = as.integer(problem$cells),
    design = as.double(problem$design), offset = as.double(problem$offset),
    column_parts = as.integer(problem$column_parts %||% rep(1L, ncol(problem$design))),
    response_scale = problem$response_scale, background = problem$background,
    covariates = covariate_arguments(problem$covariates, genes, call),
    random = lapply(problem$random, function(term) {
      list(group = as.integer(term$group), values = as.double(term$values))
    }),
    field = field$geometry, mixture = problem[["mixture"]], moderation = problem$moderation,
    strata = as.integer(problem$strata),
    tests = lapply(problem$tests, function(test) list(contrasts = as.double(test))),
    options = list(
      family = problem$family, method = if (isTRUE(field$bayesian)) "REML" else problem$method,
      correlated_field = isTRUE(field$correlated), shortcuts = !isFALSE(field$shortcuts),
      keep_field = isTRUE(problem$keep_field) && !is.null(field)
    )
  )
  call_engine(rust_fit, arguments, threads, engine_progress(verbose, "Fitting genes", length(genes)), call)
}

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
