# Contrasts that the user gives as weights on marginal means or on coefficients.

# A contrasts x names matrix with both dimnames.
contrast_weights <- function(contrasts, sum_to_zero, call) {
  if (is.matrix(contrasts)) {
    rows <- lapply(seq_len(nrow(contrasts)), function(row) stats::setNames(contrasts[row, ], colnames(contrasts)))
    contrasts <- stats::setNames(rows, rownames(contrasts))
  }
  if (!is.list(contrasts)) contrasts <- list(contrasts)
  is_valid <- function(x) is.numeric(x) && all(is.finite(x)) && any(x != 0) && rlang::is_dictionaryish(x)
  if (length(contrasts) == 0 || !all(vapply(contrasts, is_valid, TRUE))) {
    abort_smide(
      c(
        "Each of {.arg contrasts} must be finite weights with distinct names, not all zero.",
        i = "For example: {.code list(tumor = c(core = 0.5, edge = 0.5, stroma = -1))}."
      ),
      "argument",
      call = call
    )
  }
  labels <- rlang::names2(contrasts)
  labels <- ifelse(nzchar(labels), labels, paste0("contrast_", seq_along(labels)))
  names <- unique(unlist(lapply(contrasts, names)))
  weights <- matrix(0, length(contrasts), length(names), dimnames = list(make.unique(labels), names))
  for (row in seq_along(contrasts)) weights[row, names(contrasts[[row]])] <- contrasts[[row]]
  unbalanced <- which(sum_to_zero & abs(rowSums(weights)) > 1e-8 * rowSums(abs(weights)))
  if (length(unbalanced) > 0) {
    abort_smide(
      c(
        "The weights of {.val {labels[unbalanced[1]]}} sum to {signif(sum(weights[unbalanced[1], ]), 3)}, not to zero.",
        i = "Write fractions exactly, as in {.code 1 / 3}."
      ),
      "argument",
      call = call
    )
  }
  weights
}

# The names of a term's levels in the rows `codes`: by default, all of them.
level_names <- function(model, term, call = NULL, codes = marginal_means(model, model$terms[[term]])$codes) {
  factors <- model$terms[[term]]
  if (!all(factors %in% names(model$levels))) {
    abort_smide(
      c("{.val {term}} is not made of factors.", i = "Use {.code comparison = \"coefficients\"} to weight its slopes."),
      "argument",
      call = call
    )
  }
  # A level that recurs under several parents needs theirs too.
  named_by <- function(factors) {
    do.call(paste, c(lapply(factors, function(factor) model$levels[[factor]][codes[, factor]]), sep = ":"))
  }
  if (anyDuplicated(named_by(factors))) named_by(with_parents(model, factors)) else named_by(factors)
}

# Spreads named weights over `names`. A contrast that needs another name becomes NA.
align_weights <- function(weights, names) {
  aligned <- weights[, match(names, colnames(weights)), drop = FALSE]
  aligned[is.na(aligned)] <- 0
  aligned[rowSums(weights[, !colnames(weights) %in% names, drop = FALSE] != 0) > 0, ] <- NA
  aligned
}

tidy_custom <- function(fit, weights, comparison, term, by, prior_sd) {
  model <- fit$model
  if (identical(comparison, "coefficients")) {
    coefficients <- coefficient_functions(model)
    return(list(tidy_functions(fit, align_weights(weights, rownames(coefficients)) %*% coefficients, prior_sd)))
  }
  lapply(custom_sets(fit, weights, term, by), function(set) {
    if (!identical(comparison, "joint")) {
      return(tidy_set(set, fit, prior_sd))
    }
    result <- test_jointly(fit, set$functions * set$scale)
    tidy_columns(fit, list(contrast = "joint", by = set$labels$by), result, NULL, NULL, NULL)
  })
}

# The set of contrasts that `weights` on the marginal means give, in each level of `by`.
custom_sets <- function(fit, weights, term, by) {
  model <- fit$model
  predictors <- model$terms[[term]]
  by <- setdiff(with_parents(model, by), predictors)
  means <- marginal_means(model, c(predictors, by))
  side_label <- function(sign) {
    apply(sign * weights > 0, 1, function(used) paste(colnames(weights)[used], collapse = " + "))
  }
  lapply(level_groups(means, by), function(rows) {
    spread <- matrix(0, nrow(weights), nrow(means$codes))
    spread[, rows] <- align_weights(weights, level_names(model, term, codes = means$codes[rows, , drop = FALSE]))
    # Each side is an average of means; `scale` restores the user's weights.
    scale <- rowSums(pmax(weights, 0))
    set <- new_contrast_set(means, predictors[1], by, pmax(spread, 0) / scale, pmax(-spread, 0) / scale)
    set$scale <- unname(scale)
    set$labels <- list(
      contrast = rownames(weights), numerator = side_label(1), denominator = side_label(-1),
      by = by_labels(fit, means, rows[1], by)
    )
    set
  })
}
