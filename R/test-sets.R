# Marginal means and their contrasts as linear functions of the coefficients, for all genes at once.
#
# A matrix of functions has one row per function. Its first columns multiply the shared design's
# coefficients, aliased ones included. Then comes a block for each column that changes with the
# gene: weights on that column's values at the grid (`fit$at_grid`), and last a constant.

n_gene_columns <- function(model) sum(model$design$columns$by_gene)

gene_block_size <- function(model) nrow(model$grid$settings) * max(model$grid$gene_row) + 1L

with_parents <- function(model, predictors) unique(c(predictors, unlist(model$parents[predictors], use.names = FALSE)))

# The marginal means at each combination of `predictors`; a number has the levels 1 (its mean) and 2
# (one SD above). Returns their level `codes`, `functions`, and `strata` (means x strata, 0 or 1).
marginal_means <- function(model, predictors) {
  grid <- model$grid
  predictors <- with_parents(model, predictors)
  factors <- intersect(predictors, names(model$levels))
  sizes <- stats::setNames(rep(2L, length(predictors)), predictors)
  sizes[factors] <- lengths(model$levels[factors])
  codes <- level_combinations(sizes, model$parents, model$strata$codes)
  agree <- function(other, names) {
    outer(row_keys(codes[, names, drop = FALSE]), row_keys(other[, names, drop = FALSE]), `==`)
  }

  components <- unique(grid$factor_component)
  weights <- matrix(0, nrow(codes), nrow(grid$codes))
  weights[, 1] <- 1 - length(components)
  for (component in components) {
    rows <- which(grid$component == component)
    share <- agree(grid$codes[rows, , drop = FALSE], factors[grid$factor_component[factors] == component]) *
      rep(grid$weight[rows], each = nrow(codes))
    weights[, rows] <- share / rowSums(share)
  }

  wanted <- settings_for(codes[, setdiff(predictors, factors), drop = FALSE], colnames(grid$settings))
  setting <- match(row_keys(wanted), row_keys(grid$settings))
  shared <- matrix(0, nrow(codes), ncol(grid$design))
  block <- matrix(0, nrow(codes), gene_block_size(model))
  n_gene_rows <- max(grid$gene_row)
  for (s in unique(setting)) {
    own <- weights[setting == s, , drop = FALSE]
    shared[setting == s, ] <- own %*% grid$design[(s - 1) * ncol(own) + seq_len(ncol(own)), , drop = FALSE]
    block[setting == s, (s - 1) * n_gene_rows + seq_len(n_gene_rows)] <- t(rowsum(t(own), grid$gene_row))
  }
  list(
    codes = codes,
    functions = do.call(cbind, c(list(shared), rep(list(block), n_gene_columns(model)))),
    strata = agree(model$strata$codes, factors) + 0
  )
}

# The contrasts of one `kind` ("pairwise", "one_vs_rest" or "one_vs_all") between the levels of
# `focus`, within each combination of `by`. A pair is the later level against the earlier one unless
# `earlier_first`; other kinds need `min_levels`. See `new_contrast_set()` for the result.
contrast_set <- function(model, focus, by, kind, earlier_first = FALSE, min_levels = 2) {
  by <- setdiff(with_parents(model, by), focus)
  means <- marginal_means(model, c(focus, by))
  groups <- level_groups(means, by)
  unit <- diag(nrow(means$codes))
  if (kind == "pairwise") {
    pairs <- do.call(rbind, lapply(groups, function(rows) {
      matrix(rows[which(lower.tri(diag(length(rows))), arr.ind = TRUE)], ncol = 2)
    }))
    if (earlier_first) pairs <- pairs[, 2:1, drop = FALSE]
    set <- new_contrast_set(means, focus, by, unit[pairs[, 1], , drop = FALSE], unit[pairs[, 2], , drop = FALSE])
    return(c(set, list(numerator = pairs[, 1], denominator = pairs[, 2])))
  }
  levels <- as.integer(unlist(groups[lengths(groups) >= min_levels]))
  group <- row_keys(means$codes[, by, drop = FALSE])
  compared <- outer(group[levels], group, `==`) - (kind == "one_vs_rest") * unit[levels, , drop = FALSE]
  n_cells <- compared * rep(drop(means$strata %*% model$strata$n_cells), each = length(levels))
  set <- new_contrast_set(means, focus, by, unit[levels, , drop = FALSE], n_cells / rowSums(n_cells))
  c(set, list(numerator = levels, others = if (kind == "one_vs_rest") "rest" else "all"))
}

# The rows of `means` in each combination of `by`.
level_groups <- function(means, by) {
  keys <- row_keys(means$codes[, by, drop = FALSE])
  unname(split(seq_along(keys), match(keys, unique(keys))))
}

# `first` and `second` are the weights (contrasts x means) of the two sides.
new_contrast_set <- function(means, focus, by, first, second) {
  list(
    means = means, focus = focus, by = by, first = first, second = second,
    functions = combine_means(first - second, means)
  )
}

# Parts that cancel are made exactly zero, so that they neither cost time nor count as involved.
combine_means <- function(weights, means) {
  functions <- weights %*% means$functions
  functions[which(abs(functions) < 1e-12 * (abs(weights) %*% abs(means$functions)))] <- 0
  functions[which(abs(functions) < 1e-14)] <- 0
  functions
}

# The sets of a reported term. In an interaction, each predictor is compared within the levels of
# the others, the last one first. A number has only its pairwise contrast.
term_sets <- function(model, term, kind, earlier_first = FALSE, min_levels = 2, by = NULL) {
  predictors <- model$terms[[term]]
  sets <- lapply(rev(predictors), function(focus) {
    is_factor <- focus %in% names(model$levels)
    if (is_factor || kind == "pairwise") {
      contrast_set(model, focus, union(setdiff(predictors, focus), by), kind, earlier_first && is_factor, min_levels)
    }
  })
  Filter(function(set) NROW(set$functions) > 0, sets)
}

# One function for each coefficient that is not aliased, named and ordered as by `model.matrix()`.
# The attribute "term" gives each one's term of the formula, or 0 for the intercept.
coefficient_functions <- function(model) {
  design <- model$design
  by_gene <- design$columns$by_gene
  n_shared <- sum(!by_gene)
  functions <- matrix(0, length(by_gene), n_shared + n_gene_columns(model) * gene_block_size(model))
  functions[!by_gene, design$kept] <- design$basis[, design$kept]
  # As in `lm()`, these are the coefficients of the model without its aliased columns.
  aliased <- setdiff(seq_len(n_shared), design$kept)
  functions[, aliased] <- -functions[, seq_len(n_shared), drop = FALSE] %*% design$aliased
  functions[cbind(which(by_gene), n_shared + seq_len(sum(by_gene)) * gene_block_size(model))] <- 1
  rownames(functions) <- design$columns$name
  reported <- sort(c(which(!by_gene)[design$kept], which(by_gene)))
  structure(functions[reported, , drop = FALSE], term = design$columns$term[reported])
}

# Whether a term has a number that enters the design with several columns, so that no one slope describes it.
is_curve <- function(model, term) {
  !all(vapply(model$numbers[intersect(model$terms[[term]], names(model$numbers))], `[[`, TRUE, "single"))
}

# The functions that are all zero if a term has no effect: differences between marginal means, and
# for an interaction differences of differences. A curve such as `poly(x, 2)` is more than one
# difference, so its coefficients are tested. Returns `functions`, one matrix per level of `by`.
joint_hypotheses <- function(model, term, by = NULL) {
  predictors <- model$terms[[term]]
  by <- setdiff(with_parents(model, by), predictors)
  if (is_curve(model, term)) {
    coefficients <- coefficient_functions(model)
    involved <- which(vapply(model$design_terms, function(others) all(predictors %in% others), TRUE))
    return(list(functions = list(coefficients[attr(coefficients, "term") %in% involved, , drop = FALSE])))
  }
  means <- marginal_means(model, c(predictors, by))
  groups <- level_groups(means, by)
  functions <- lapply(groups, function(rows) {
    # The null model holds every effect that leaves out one of the term's predictors.
    simpler <- lapply(setdiff(predictors, unlist(model$parents[predictors])), function(left_out) {
      keys <- row_keys(means$codes[rows, setdiff(colnames(means$codes), left_out), drop = FALSE])
      outer(keys, unique(keys), `==`) + 0
    })
    differences <- t(null_space(qr(t(do.call(cbind, simpler)))))
    combine_means(differences, list(functions = means$functions[rows, , drop = FALSE]))
  })
  list(functions = lapply(functions, estimable_part, model), means = means, by = by, rows = vapply(groups, `[`, 0L, 1))
}

# The combinations of `functions` that the design can estimate.
estimable_part <- function(functions, model) {
  if (anyNA(functions)) {
    return(functions[0, , drop = FALSE])
  }
  aliased <- model$design$aliased
  unknown <- functions[, seq_len(nrow(aliased)), drop = FALSE] %*% aliased
  unknown[abs(unknown) < 1e-8] <- 0
  if (all(unknown == 0)) functions else combine_means(t(null_space(qr(t(unknown)))), list(functions = functions))
}

# The names of the levels of `predictors` in the given rows of `means`. If they change with the gene
# there is one for each row and gene. With `prefix`, levels that look like numbers follow the factor's name.
mean_labels <- function(fit, means, rows, predictors, prefix = FALSE, digits = 4, separator = " ") {
  labels <- lapply(predictors, function(predictor) {
    codes <- means$codes[rows, predictor]
    levels <- fit$model$levels[[predictor]]
    if (is.null(levels)) {
      values <- rep(number_summary(fit, predictor, "mean"), each = length(codes)) +
        outer(codes - 1, number_summary(fit, predictor, "sd"))
      return(paste0(predictor, separator, signif(values, digits)))
    }
    if (prefix && !anyNA(spelled_numbers(levels))) levels <- paste0(predictor, levels)
    levels[codes]
  })
  do.call(paste, labels)
}

# The predictors that name a side of a set's contrasts: the focus, then the factors it is nested in.
side_predictors <- function(set) setdiff(colnames(set$means$codes), set$by)
