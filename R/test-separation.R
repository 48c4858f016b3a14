# Separation: when a level has no counts, some coefficients have no finite estimate. The engine then
# gives penalized estimates, and likelihood ratios for the hypotheses that were listed before the fit.

# Each listed hypothesis costs a refit in the genes whose separation touches it, so larger sets are left out.
max_tests_per_set <- 300L

# The distinct hypotheses behind the standard tables, each an orthonormal basis (coefficients x rank).
standard_tests <- function(model) {
  coefficients <- coefficient_functions(model)
  sets <- lapply(names(model$terms), function(term) {
    c(term_sets(model, term, "pairwise"), term_sets(model, term, "one_vs_rest", min_levels = 3))
  })
  singles <- c(
    list(coefficients[attr(coefficients, "term") > 0, , drop = FALSE]),
    lapply(unlist(sets, recursive = FALSE), `[[`, "functions")
  )
  singles <- do.call(rbind, lapply(singles, function(functions) {
    if (nrow(functions) <= max_tests_per_set) constant_directions(model, functions)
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

# Whether each function lacks a finite maximum-likelihood estimate in each gene.
is_separated <- function(fit, parts) {
  separated <- matrix(FALSE, nrow(parts$shared), length(fit$targets))
  genes <- which(fit$engine$status == "separation")
  if (length(genes) > 0) {
    bases <- fit$engine$unbounded[genes]
    owner <- rep(genes, vapply(bases, NCOL, 0L))
    movement <- abs(linear_forms(parts, do.call(cbind, bases), owner))
    size <- sqrt(rowSums(parts$shared^2))
    separated[, unique(owner)] <- t(rowsum(t(movement > 1e-6 * ifelse(size > 0, size, 1)) + 0, owner)) > 0
  }
  separated
}
