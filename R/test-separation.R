# Separation: when a level has no counts, some coefficients have no finite estimate. The engine then
# gives penalized estimates, and likelihood ratios for the hypotheses that were listed before the fit. Other
# hypotheses get the ratio in closed form.

# Each listed hypothesis costs a refit in the genes whose separation touches it. So larger sets than the pairs of four
# levels are left out, as are all in a model with a field.
max_tests_per_set <- 6L

# The distinct hypotheses behind the standard tables, each an orthonormal basis (coefficients x rank).
standard_tests <- function(model) {
  if (!is.null(model[["field"]])) {
    return(list())
  }
  coefficients <- coefficient_functions(model)
  sets <- lapply(names(model$terms), function(term) {
    c(term_sets(model, term, "pairwise"), term_sets(model, term, "one_vs_rest", min_levels = 3))
  })
  singles <- c(
    list(coefficients[attr(coefficients, "term") > 0, , drop = FALSE]),
    lapply(unlist(sets, recursive = FALSE), `[[`, "functions")
  )
  singles <- do.call(rbind, lapply(singles, function(functions) {
    constant_directions(model, functions[rep(nrow(functions) <= max_tests_per_set, nrow(functions)), , drop = FALSE])
  }))
  singles <- singles / sqrt(rowSums(singles^2))
  repeated <- abs(tcrossprod(singles)) > 1 - 1e-10 & lower.tri(diag(nrow(singles)))
  joint <- lapply(names(model$terms), function(term) {
    functions <- joint_hypotheses(model, term)$functions[[1]]
    directions <- constant_directions(model, functions)
    if (nrow(directions) == nrow(functions) && nrow(directions) > 1) orthonormal_basis(directions)
  })
  c(lapply(which(rowSums(repeated) == 0), function(row) matrix(singles[row, ])), Filter(length, joint))
}

# The estimable functions that are the same in every gene, as rows over the engine's coefficients.
constant_directions <- function(model, functions) {
  n_shared <- ncol(model$design$basis)
  constants <- n_shared + seq_len(n_gene_columns(model)) * gene_block_size(model)
  varying <- rowSums(functions[, -c(seq_len(n_shared), constants), drop = FALSE] != 0) > 0
  directions <- unname(functions[, c(model$design$kept, constants), drop = FALSE])
  directions[is_estimable(model, functions) & !varying & rowSums(directions != 0) > 0, , drop = FALSE]
}

orthonormal_basis <- function(rows) {
  decomposition <- qr(t(rows))
  qr.Q(decomposition)[, seq_len(decomposition$rank), drop = FALSE]
}

# A direction for each function. It is exact if the function uses only shared columns, or only one
# column that changes with the gene; no other function is among the tests.
function_directions <- function(parts) {
  used <- lapply(parts$by_gene, function(multiplier) rowSums(multiplier != 0, na.rm = TRUE) > 0)
  do.call(cbind, c(list(parts$shared), used))
}

# For each row of `directions`, the position in `tests` of the same hypothesis, or NA.
match_tests <- function(tests, directions) {
  single <- which(vapply(tests, ncol, 0L) == 1)
  if (length(single) == 0) {
    return(rep(NA_integer_, nrow(directions)))
  }
  same <- abs(directions %*% do.call(cbind, tests[single])) > (1 - 1e-10) * sqrt(rowSums(directions^2))
  ifelse(rowSums(same) > 0, single[max.col(same, "first")], NA_integer_)
}

# The position in `tests` of the hypothesis that all rows of `directions` are zero, or NA.
match_joint_test <- function(tests, directions) {
  basis <- orthonormal_basis(directions)
  Position(function(test) ncol(test) == ncol(basis) && sum(crossprod(test, basis)^2) > ncol(basis) - 1e-8, tests)
}

# Applies `summarize(movement, by_gene, genes)` to a few separated genes at a time, and returns its values for all
# genes, with `otherwise` for the others. `movement` is that of each function along each unbounded direction, and
# `by_gene()` sums such a matrix over the directions of each gene.
over_separated <- function(fit, parts, otherwise, summarize) {
  values <- matrix(otherwise, nrow(parts$shared), length(fit$targets))
  separated <- which(fit$engine$status == "separation")
  most_movements <- as.double(nrow(values)) * nrow(fit$engine$coefficients)
  for (genes in in_runs(separated, ceiling(1e6 / most_movements))) {
    directions <- lapply(genes, unbounded_directions, engine = fit$engine)
    owner <- rep(genes, vapply(directions, ncol, 0L))
    movement <- linear_forms(parts, do.call(cbind, directions), owner)
    values[, genes] <- summarize(movement, function(terms) t(rowsum(t(terms), owner)), genes)
  }
  values
}

# Whether each function lacks a finite maximum-likelihood estimate in each gene.
is_separated <- function(fit, parts) {
  size <- sqrt(rowSums(parts$shared^2))
  over_separated(fit, parts, FALSE, function(movement, by_gene, genes) {
    by_gene((abs(movement) > 1e-6 * ifelse(size > 0, size, 1)) + 0) > 0
  })
}

# Twice the log-likelihood ratio between no counts where `expected` were due, and the rest of the gene's data. The
# rest fixes that expectation with the `variance` on the log scale, which is taken for that of 1 / variance counts, or
# of the gene's `total` if that is less. This is exact for two Poisson samples.
empty_side_ratio <- function(expected, variance, total) {
  counts <- 1 / pmax(variance, 1 / total)
  2 * counts * log1p(expected / counts)
}

# The likelihood ratio of each function in `result`, from `estimate_functions()`, of which one side has no counts at
# all. It is zero if neither side has any, and NA if both have.
approximate_ratios <- function(fit, result) {
  pseudo_count <- max(fit$engine[["pseudo_count"]], 0, na.rm = TRUE)
  over_separated(fit, result$parts, NA_real_, function(movement, by_gene, genes) {
    total <- rep(colSums(fit$engine$stratum_sums[, genes, drop = FALSE]), each = nrow(movement))
    sides <- lapply(c(1, -1), function(sign) {
      weights <- pmax(sign * movement, 1e-300)
      weight <- by_gene(weights)
      gap <- -sign * result$estimate[, genes] - by_gene(weights * log(weights / pseudo_count))
      variance <- (result$se[, genes]^2 - by_gene(weights^2) / pseudo_count) / weight^2
      ifelse(weight > 0.999 & pseudo_count > 0, empty_side_ratio(weight * exp(gap / weight), variance, total), NA)
    })
    ifelse(is.na(sides[[1]]), sides[[2]], sides[[1]] * is.na(sides[[2]]))
  })
}

# The same for a joint test in one gene. `contrasts` and their `estimates` are scaled to be independent with variance
# 1. The ratio is the sum of squares among the levels with counts, plus the ratio of the empty ones taken together.
approximate_joint_ratio <- function(fit, gene, contrasts, estimates) {
  pseudo_count <- fit$engine[["pseudo_count"]][gene]
  if (!isTRUE(pseudo_count > 0)) {
    return(sum(estimates^2))
  }
  movement <- contrasts %*% unbounded_directions(fit$engine, gene)
  decomposition <- qr(movement[, colSums(movement^2) > 1e-10, drop = FALSE])
  if (decomposition$rank == 0 || decomposition$rank < ncol(decomposition$qr)) {
    return(sum(estimates^2))
  }
  expected <- pseudo_count * exp(-qr.coef(decomposition, estimates))
  shares <- proportions(expected)
  variance <- sum(shares * chol2inv(qr.R(decomposition)) %*% shares) - sum(shares^2) / pseudo_count
  squares <- sum(qr.resid(decomposition, estimates)^2)
  total <- sum(fit$engine$stratum_sums[, gene])
  # The weighted mean of the other levels' log rates exceeds the log of their pooled rate by `squares / (2 total)`.
  squares + empty_side_ratio(sum(expected) * exp(-squares / (2 * total)), variance, total)
}
