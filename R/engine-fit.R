# Fits one model to the rows `genes` of the dgCMatrix `counts`. `problem` is plain data:
#
#   family, method   "nbinom2", "poisson" or "gaussian"; "REML" or "ML"
#   cells            the n columns of `counts` that are modeled
#   design, offset   n x p, of full rank; n values
#   response_scale   NULL, or n multipliers of the response
#   covariates       predictors that change with the gene; with them there are P coefficients
#   random           terms, each `list(group = n codes, values = n x q)` with q correlated effects
#   field            from `resolve_field()`, or NULL; `keep_field = TRUE` returns its values
#   strata           n codes of the groups over which the response is summed
#   tests            P x r matrices: null hypotheses `t(test) %*% b = 0` to test under separation
#
# Every part of the result has one column or element per gene; docs/architecture.md lists them.
engine_fit <- function(problem, counts, genes, threads = 1L, verbose = FALSE, call = caller_env()) {
  field <- problem[["field"]]
  rows <- fit_rows(problem)
  arguments <- list(
    counts = sparse_slots(counts), genes = as.integer(genes), cells = as.integer(problem$cells),
    design = as.double(problem$design), offset = as.double(problem$offset),
    response_scale = problem$response_scale,
    covariates = covariate_arguments(problem$covariates, genes, call),
    random = lapply(problem$random, function(term) {
      list(group = as.integer(term$group), values = as.double(term$values))
    }),
    field = field$geometry,
    strata = as.integer(problem$strata),
    tests = lapply(problem$tests, function(test) list(contrasts = as.double(test))),
    options = list(
      family = problem$family, method = if (isTRUE(field$bayesian)) "REML" else problem$method,
      correlated_field = isTRUE(field$correlated), shortcuts = !isFALSE(field$shortcuts), keep_field = rows$field > 0
    ),
    rows = rows
  )
  progress <- engine_progress(verbose, "Fitting genes", length(genes))
  fits <- call_engine(rust_fit, arguments, threads, progress, call)

  per_gene <- c("dispersion", "dispersion_se", "log_likelihood", "iterations", "seconds")
  for (part in setdiff(names(rows), per_gene)) {
    dim(fits[[part]]) <- c(rows[[part]], length(genes))
  }
  fits$unbounded <- lapply(fits$unbounded, function(basis) if (!is.null(basis)) matrix(basis, rows$coefficients))
  split_term_parameters(fits, field)
}

# How many values each part of a fit has per gene.
fit_rows <- function(problem) {
  field <- problem[["field"]]
  n_coefficients <- ncol(problem$design) + length(problem$covariates)
  widths <- vapply(problem$random, function(term) NCOL(term$values), 1L)
  n_random <- sum(widths * (widths + 1) / 2) + if (is.null(field)) 0 else 1 + field$correlated
  n_parameters <- if (n_random > 0) n_random + families[[problem$family]]$has_dispersion else 0
  n_nodes <- if (isTRUE(problem$keep_field)) NROW(field$geometry$nodes) else 0
  n_strata <- max(as.integer(problem$strata))
  lapply(list(
    coefficients = n_coefficients, covariance = n_coefficients^2, covariance_spread = n_coefficients^2 * n_parameters,
    dispersion = 1, dispersion_se = 1, log_likelihood = 1, iterations = 1, seconds = 1,
    terms = sum(widths^2) + 3, field_uncertainty = 3, field = n_nodes,
    field_se = if (isTRUE(field$bayesian)) n_nodes else 0,
    covariate_summary = 4 * length(problem$covariates), stratum_sums = n_strata, stratum_positive = n_strata,
    likelihood_ratio = length(problem$tests)
  ), as.integer)
}

# The engine lists each random term's covariance, then the field's SD, range and mixing. Independent
# clusters are an ordinary term to it, with a variance.
split_term_parameters <- function(fits, field) {
  n_random <- nrow(fits$terms) - 3
  first <- fits$terms[n_random + 1, ]
  c(fits[names(fits) != "terms"], list(
    random_covariance = fits$terms[seq_len(n_random), , drop = FALSE],
    field_sd = if (isTRUE(field$correlated)) first else sqrt(first),
    field_range = fits$terms[n_random + 2, ],
    field_mixing = fits$terms[n_random + 3, ]
  ))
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
