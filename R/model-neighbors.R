# Covariates are predictors that change with the gene. Each is plain data that tells the engine how to
# build its column; `rank = TRUE` makes the engine apply `RankNorm()`.

# `weights %*% counts[gene, ]`, for a sparse matrix of modeled cells x columns of the counts.
weighted_covariate <- function(weights) {
  list(kind = "lag", rank = FALSE, weights = weights)
}

# A sparse matrix of modeled cells x columns of the counts, with the `values` of the `chosen` links.
link_matrix <- function(links, values, chosen, n_cells, n_columns) {
  kept <- which(chosen & !is.na(links$column))
  Matrix::sparseMatrix(links$cell[kept], links$column[kept], x = values[kept], dims = c(n_cells, n_columns))
}

# The paper's `otherct_expr`, with inverse-distance weights. Here and below, `tissue` is from `typed_tissue()`,
# `cells` are columns of its counts, and `scale` normalizes each column.
lag_covariate <- function(tissue, cells, scale, threads = 1L) {
  weights <- search_foreign(tissue_search(tissue, tissue$radius), cells, tissue$type, NULL, threads)
  weights@x <- weights@x * rep.int(scale, diff(weights@p))
  weighted_covariate(weights)
}

tissue_search <- function(tissue, radius) {
  radius_search(tissue$coords, tissue$sample, radius, "radius", NULL, limits = c(0, Inf))
}

# Values from a sparse matrix of genes x cells: `genes` names the rows of the counts, and `columns` are the
# modeled cells.
stored_covariate <- function(values, genes, columns) {
  list(
    kind = "stored", rank = FALSE, values = values, columns = columns,
    rows = stats::setNames(match(genes, rownames(values)), genes)
  )
}

# Values from a dense matrix of modeled cells x the genes of one engine call.
given_covariate <- function(values) {
  list(kind = "given", rank = FALSE, values = as.double(values))
}
