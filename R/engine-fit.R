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
#   keep_plain       TRUE returns `unadjusted_coefficients`, of a fit without the field and the `random` terms
#   packed           NULL, or whether to pack the covariances; see `gene_covariances()`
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
      keep_field = isTRUE(problem$keep_field) && !is.null(field), keep_effects = isTRUE(problem$keep_effects),
      keep_plain = isTRUE(problem$keep_plain),
      packed = problem$packed %||% (ncol(problem$design) > max_unpacked_columns && is.null(problem[["mixture"]]))
    )
  )
  arguments <- c(model, list(
    counts = sparse_slots(counts), genes = as.integer(genes),
    background = background_arguments(problem$background, rownames(counts)[genes]),
    covariates = covariate_arguments(problem$covariates, genes, call), mixture = problem[["mixture"]],
    moderation = problem$moderation, priors = as.list(problem$priors), run = engine_run$name,
    hash = if (!is.null(engine_run$name)) rlang::hash(list(model, length(problem$covariates)))
  ))
  engine <- call_engine(rust_fit, arguments, threads, engine_progress(verbose, "Fitting genes", length(genes)), call)
  if (model$options$packed) {
    engine$unbounded <- lapply(engine$unbounded, function(basis) if (!is.null(basis)) rle(round(c(basis), 12)))
  }
  engine
}

# The directions in which one separated gene has no finite estimate, by column. With packed covariances they are stored
# as runs, since most of their entries are zero.
unbounded_directions <- function(engine, gene) {
  basis <- engine$unbounded[[gene]]
  if (is.list(basis)) matrix(inverse.rle(basis), nrow(engine$coefficients)) else basis
}

# Past this many columns of the design, covariances would outweigh all else in a fit. Each is then a list with the
# packed triangles of a gene, or NULL where there is no estimate.
max_unpacked_columns <- 12

# The `covariance` and `spread` of the `genes` in the result of `engine_fit()`, with a column for each gene.
gene_covariances <- function(engine, genes) {
  if (is.matrix(engine$covariance)) {
    pick <- function(part) part[, genes, drop = FALSE]
    return(list(covariance = pick(engine$covariance), spread = pick(engine$covariance_spread)))
  }
  square <- diag(nrow(engine$coefficients))
  last <- pmax(row(square), col(square))
  place <- as.vector(pmin(row(square), col(square)) + last * (last - 1) / 2)
  known <- which(lengths(engine$covariance[genes]) > 0)
  unpack <- function(values) {
    values <- matrix(values, ncol = length(known))
    rows <- outer(place, max(place) * (seq_len(nrow(values) / max(place)) - 1), `+`)
    values[as.vector(rows), match(seq_along(genes), known), drop = FALSE]
  }
  if (length(known) == 0) {
    return(list(covariance = matrix(NA_real_, length(place), length(genes)), spread = matrix(0, 0, length(genes))))
  }
  spreads <- engine$covariance_spread[genes[known]]
  bytes <- unlist(lapply(spreads, `length<-`, max(lengths(spreads))), use.names = FALSE)
  list(
    covariance = unpack(unlist(engine$covariance[genes], use.names = FALSE)),
    spread = unpack(readBin(bytes, "double", length(bytes) / 4, size = 4, endian = "little"))
  )
}

engine_run <- new.env(parent = emptyenv())

# Evaluates `code` as part of the `run`, a name or NULL. The process then prepares each model once, and keeps it until
# another run begins or `forget_models()` is called.
with_kept_models <- function(run, code) {
  engine_run$name <- run
  on.exit(engine_run$name <- NULL)
  code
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
