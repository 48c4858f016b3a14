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

# What all genes say about the units of a model: the `scales` of its levels, and the engine's `moderation`.
# `fit_genes(model, n_genes, keep_effects)` fits the model to at most so many of the genes that are learned from.
learn_unit_priors <- function(model, fit_genes, n_genes) {
  model$moderation <- NULL
  with_effects <- function(model) fit_genes(model, min(n_genes, max_scale_genes), keep_effects = TRUE)$engine
  units <- list(scales = learn_level_scales(model, with_effects))
  terms <- moderated_terms(model)
  if (length(terms) > 0) {
    model <- with_level_scales(model, units$scales)
    model$moderation <- list(terms = terms, grid = variance_grid, priors = list())
    engine <- fit_genes(model, n_genes)$engine
    expression <- log(abs(colSums(engine$stratum_sums)) / length(model$rows))
    priors <- lapply(seq_along(terms), function(k) {
      rows <- (k - 1) * length(variance_grid) + seq_along(variance_grid)
      learn_variance_prior(engine$variance_likelihoods[rows, , drop = FALSE], expression)
    })
    if (all(lengths(priors) > 0)) units$moderation <- replace(model$moderation, "priors", list(priors))
  }
  units
}

# The degrees of freedom of a moderated variance are no longer limited by its number of levels.
with_unit_priors <- function(model, units) {
  model <- with_level_scales(model, units[["scales"]])
  model$moderation <- units[["moderation"]] %||% model[["moderation"]]
  model$df_caps <- Filter(function(cap) !isTRUE(cap[["term"]] %in% model[["moderation"]]$terms), model$df_caps)
  model
}

# A compact niche keeps more of a field than one that is spread over the section, and so differs more between samples.
# Without a field, each level therefore has its own multiple of the SD of a term such as `(1 | patient:niche)`.
#
# Returns, for each such `term`, the `level` of each of its groups. Of two levels only the difference is seen.
scalable_terms <- function(model) {
  if (!is.null(model$field) || !is.null(model[["mixture"]])) {
    return(list())
  }
  strata <- model$strata
  found <- lapply(seq_along(model$random), function(k) {
    term <- model$random[[k]]
    if (is.null(term[["unit"]]) || !identical(term$effects, "(Intercept)")) {
      return(NULL)
    }
    in_role <- function(name) grepl(paste0(":", name, ":"), paste0(term$role, ":"), fixed = TRUE)
    factors <- Filter(in_role, colnames(strata$codes))
    codes <- strata$codes[strata$of_cell[match(seq_len(max(term$group)), term$group)], factors, drop = FALSE]
    level <- combination_codes(list(row_keys(codes)))
    if (max(level) > 2) list(term = k, level = level)
  })
  Filter(length, found)
}

# Each level's scale starts from this many imagined degrees of freedom at 1.
imagined_level_df <- 10
max_scale_genes <- 200

# Adds to `scalable_terms()` the `scale` of each level. A step multiplies its square by the ratio of the squared effects
# to what they are expected to be, summed over genes; the restricted likelihood is highest where that is 1. Each gene
# has its own variance here, so an outlying one counts no more than any other.
learn_level_scales <- function(model, fit_engine) {
  scales <- lapply(scalable_terms(model), function(one) c(one, list(scale = rep(1, max(one$level)))))
  widths <- vapply(model$random, function(term) ncol(term$values), 0L)
  ends <- cumsum(widths * vapply(model$random, function(term) max(term$group), 0L))
  for (step in seq_len(if (length(scales) > 0) 5 else 0)) {
    engine <- fit_engine(with_level_scales(model, scales))
    previous <- scales
    scales <- lapply(scales, function(one) {
      rows <- ends[one$term] - rev(seq_along(one$level)) + 1
      variance <- rep(engine$random_covariance[cumsum(widths^2)[one$term], ], each = length(rows))
      by_level <- function(values) drop(rowsum(rowSums(values, na.rm = TRUE), one$level))
      seen <- by_level(engine$random_effects[rows, , drop = FALSE]^2 / variance)
      expected <- by_level(1 - engine$random_effect_variance[rows, , drop = FALSE] / variance)
      squares <- (one$scale^2 * seen + imagined_level_df) / (pmax(expected, 0) + imagined_level_df)
      replace(one, "scale", list(unname(sqrt(squares / exp(mean(log(squares)))))))
    })
    if (max(abs(log(unlist(lapply(scales, `[[`, "scale")) / unlist(lapply(previous, `[[`, "scale"))))) < 0.05) break
  }
  scales
}

with_level_scales <- function(model, scales) {
  for (one in scales) {
    model$random[[one$term]]$values <- matrix(one$scale[one$level][model$random[[one$term]]$group])
  }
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
