# Fold changes shrunk toward zero. The prior is a mixture of centered normals with fixed SDs, whose weights are fitted
# across genes, as in adaptive shrinkage (Stephens 2017).

# On the natural-log scale, and per SD of a number.
effect_sds <- 2^c(-7, -5:2)

# The weights start from this many imagined genes, spread evenly, so that few genes give a weak prior and a large
# effect is never ruled out.
imagined_genes <- 3

# A list with the weights of `effect_sds` for the first term and each main effect, from the `fit` to some genes.
learn_effect_priors <- function(fit) {
  if (!any(has_estimates(fit))) {
    return(list())
  }
  terms <- fit$model$terms
  terms <- names(terms)[lengths(terms) == 1 | names(terms) == fit$model$first_term]
  lapply(rlang::set_names(terms), function(term) {
    tidy <- tidy_contrasts(fit, term = term)
    effects <- standard_effects(tidy, fit, term)
    known <- is.finite(effects$estimate + effects$se)
    # The contrasts of one gene count as one gene.
    effect_weights(component_likelihoods(effects$estimate[known], effects$se[known]), length(fit$targets) / nrow(tidy))
  })
}

# Each `estimate` per SD of a number, and the `se` with which a normal test has the p-value of the t test.
standard_effects <- function(tidy, fit, term) {
  numbers <- intersect(fit$model$terms[[term]], names(fit$model$numbers))
  steps <- lapply(numbers, function(number) abs(number_summary(fit, number, "step")))
  scale <- rep_len(Reduce(`*`, steps, 1), length(fit$targets))[match(tidy$target, fit$targets)]
  statistic <- pmax(abs(tidy$log_fold_change / tidy$log_fold_change_se), 1e-3)
  normal <- -stats::qnorm(stats::pt(-statistic, tidy$df, log.p = TRUE), log.p = TRUE)
  list(estimate = scale * tidy$log_fold_change, se = scale * tidy$log_fold_change_se * statistic / normal)
}

# Estimates x components, each row up to a factor.
component_likelihoods <- function(estimate, se) {
  variances <- outer(se^2, effect_sds^2, `+`)
  logs <- -(log(variances) + estimate^2 / variances) / 2
  exp(logs - logs[cbind(seq_along(estimate), max.col(logs, "first"))])
}

# EM for the mixture's weights. Each row of `likelihoods` counts as `share` of a gene.
effect_weights <- function(likelihoods, share) {
  weights <- rep(1, length(effect_sds))
  for (step in 1:100) {
    counts <- share * weights * drop(crossprod(likelihoods, 1 / (likelihoods %*% weights)))
    weights <- proportions(counts + imagined_genes / length(effect_sds))
  }
  weights
}

# The posterior mean of each log fold change in `tidy`. NULL for a model that learned nothing from all genes.
shrunk_effects <- function(tidy, fit) {
  if (is.null(fit$model[["effect_priors"]])) {
    return(NULL)
  }
  term <- tidy$term[1]
  weights <- fit$model$effect_priors[[term]] %||% rep(1, length(effect_sds))
  effects <- standard_effects(tidy, fit, term)
  kept <- rep(NA_real_, nrow(tidy))
  known <- which(is.finite(effects$estimate + effects$se))
  for (rows in split(known, (seq_along(known) - 1L) %/% 1000000L)) {
    likelihoods <- component_likelihoods(effects$estimate[rows], effects$se[rows])
    shares <- 1 / (1 + outer(effects$se[rows]^2, effect_sds^-2))
    kept[rows] <- (likelihoods * shares) %*% weights / (likelihoods %*% weights)
  }
  kept * tidy$log_fold_change
}

# `one` of `fitted_models()` with the coefficients of its fit without the field, or with none if it has no such fit.
# Only its estimates mean anything.
without_field_estimates <- function(one) {
  engine <- one$fit$engine
  engine$coefficients <- engine[["unadjusted_coefficients"]] %||% (NA * engine$coefficients)
  engine$status[is.na(engine$coefficients[1, ])] <- "not_converged"
  spread <- engine$covariance_spread
  engine$covariance_spread <- if (is.matrix(spread)) spread[0, , drop = FALSE] else rep(list(raw()), length(spread))
  one$fit$engine <- engine
  one
}
