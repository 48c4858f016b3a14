# Linear and quadratic forms of the coefficients, for all genes at once.

is_estimable <- function(model, functions) {
  aliased <- model$design$aliased
  shared <- functions[, seq_len(nrow(aliased)), drop = FALSE]
  unname(is.finite(rowSums(functions)) & !touches(shared, aliased) %in% TRUE)
}

# Whether each row of `functions` changes along any of the `directions` (columns).
touches <- function(functions, directions) {
  rowSums(abs(functions %*% directions)) > 1e-6 * sqrt(rowSums(functions^2))
}

# c'x for each function c and each column x of `vectors`, which belongs to the gene `genes`.
linear_forms <- function(parts, vectors, genes = seq_len(ncol(vectors))) {
  n_shared <- ncol(parts$shared)
  result <- parts$shared %*% vectors[seq_len(n_shared), , drop = FALSE]
  for (k in seq_along(parts$by_gene)) {
    result <- result + parts$by_gene[[k]][, genes, drop = FALSE] * rep(vectors[n_shared + k, ], each = nrow(result))
  }
  result
}

# c'Vc for each function c and each symmetric matrix V, given as a column of `matrices`.
quadratic_forms <- function(parts, matrices, genes = seq_len(ncol(matrices))) {
  shared <- parts$shared
  size <- ncol(shared) + length(parts$by_gene)
  result <- matrix(0, nrow(shared), ncol(matrices))
  # Neighboring contrasts of a large factor use few coefficients, so blocks skip most pairs.
  for (start in seq(1, nrow(shared), by = 64)) {
    rows <- start:min(start + 63, nrow(shared))
    block <- shared[rows, , drop = FALSE]
    pairs <- which(crossprod(block != 0) > 0 & upper.tri(diag(ncol(block)), diag = TRUE), arr.ind = TRUE)
    products <- block[, pairs[, 1], drop = FALSE] * block[, pairs[, 2], drop = FALSE] *
      rep(1 + (pairs[, 1] != pairs[, 2]), each = length(rows))
    result[rows, ] <- products %*% matrices[pairs[, 1] + (pairs[, 2] - 1) * size, , drop = FALSE]
  }
  for (k in seq_along(parts$by_gene)) {
    if (isTRUE(all(parts$by_gene[[k]] == 0))) next
    column <- matrices[(ncol(shared) + k - 1) * size + seq_len(size), , drop = FALSE]
    column[seq_len(ncol(shared)), ] <- 2 * column[seq_len(ncol(shared)), ]
    result <- result + parts$by_gene[[k]][, genes, drop = FALSE] * linear_forms(parts, column, genes)
  }
  result
}
