# Which variances of a model get priors from all genes, and how these enter its fit and its tests.

# A variance with more levels is known well enough from one gene.
max_moderated_levels <- 64

# The random terms that have one variance and few levels, the finest first. None, unless units replicate some term.
moderated_terms <- function(model) {
  if (!any(model[["replicates"]]$unit != "cell")) {
    return(integer())
  }
  n_levels <- vapply(model$random, function(term) if (ncol(term$values) == 1) max(term$group) else 0L, 0L)
  terms <- which(n_levels >= 3 & n_levels <= max_moderated_levels)
  # Of two terms on the same units, a slope is added later than the intercept, and is the finer.
  terms[order(-n_levels[terms], -terms)]
}

# The engine's `moderation` for a model: its `terms`, the `grid` of variances and the `priors`; or NULL.
# `fit_genes(model)` fits it to the genes that are learned from.
learn_unit_priors <- function(model, fit_genes) {
  terms <- moderated_terms(model)
  if (length(terms) == 0) {
    return(NULL)
  }
  model$moderation <- list(terms = terms, grid = variance_grid, priors = list())
  engine <- fit_genes(model)$engine
  expression <- log(abs(colSums(engine$stratum_sums)) / length(model$rows))
  priors <- lapply(seq_along(terms), function(k) {
    rows <- (k - 1) * length(variance_grid) + seq_along(variance_grid)
    learn_variance_prior(engine$variance_likelihoods[rows, , drop = FALSE], expression)
  })
  if (all(lengths(priors) > 0)) replace(model$moderation, "priors", list(priors))
}

# The degrees of freedom of a moderated variance are no longer limited by its number of levels.
with_unit_priors <- function(model, moderation) {
  model$moderation <- moderation
  model$df_caps <- Filter(function(cap) !isTRUE(cap[["term"]] %in% moderation$terms), model$df_caps)
  model
}

# A variance for a gene with this `expression`, drawn from a prior of `learn_variance_prior()`.
draw_variance <- function(prior, expression) {
  sample(variance_grid, 1, prob = prior$probabilities[, which.min(abs(prior$expression - expression))])
}

# For meta-analysis: the moderated `variance` between samples and its `df`, for each row of `effects` and their
# sampling `variances` (infinite where a sample is absent). The rows belong to `n_genes` genes. NULL if those are too
# few, or the samples many.
moderate_between_samples <- function(effects, variances, n_genes) {
  if (n_genes < min_prior_genes || ncol(effects) > max_moderated_levels) {
    return(NULL)
  }
  present <- is.finite(variances)
  # Bright genes are the ones that are measured well.
  precision <- rowSums(1 / variances) / rowSums(present)
  # A slope can have any unit. In this one, typical effects scatter as log fold changes do.
  scatter <- rowSums(present * (effects - rowSums(effects) / rowSums(present))^2) / (rowSums(present) - 1)
  unit <- stats::median(pmax(scatter, 1 / precision)) / 0.05
  of_rows <- function(rows, prior = NULL) {
    between_samples(
      effects[rows, , drop = FALSE] / sqrt(unit), variances[rows, , drop = FALSE] / unit, log(precision[rows]),
      variance_grid, prior
    )
  }
  learning <- evenly_spaced(order(precision), min(n_genes, 2000))
  prior <- learn_variance_prior(of_rows(learning), log(precision[learning]))
  if (!is.null(prior)) {
    moderated <- of_rows(seq_along(precision), prior)
    list(variance = unit * moderated[1, ], df = moderated[2, ])
  }
}
