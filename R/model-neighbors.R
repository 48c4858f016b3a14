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

# The fitted leak from neighbors of other types. `design` has the other predictors of `cells`.
leakage_covariate <- function(tissue, cells, scale, design, family, threads = 1L) {
  search <- tissue_search(tissue, min(tissue$radius, leakage_reach * tissue$spacing))
  distances <- search_foreign(search, cells, tissue$type, tissue$spacing, threads)
  new_leakage(distances, tissue$type, scale, design, log(tissue$library_size[cells]), family)
}

# The same from a table's links. `spacing` is the median distance to the nearest cell.
leakage_from_links <- function(links, spacing, scale, design, offset, family) {
  near <- links$foreign & links$distance <= (1 + 1e-9) * leakage_reach * spacing
  distances <- link_matrix(links, links$distance / spacing, near, nrow(design), length(scale))
  new_leakage(distances, links$type[match(seq_along(scale), links$column)], scale, design, offset, family)
}

# `distances` is modeled cells x columns of the counts, and `type` has an element per column.
new_leakage <- function(distances, type, scale, design, log_library_size, family) {
  type <- as.vector(unclass(type))[diff(distances@p) > 0]
  list(
    kind = "leakage", rank = FALSE, log_link = family != "gaussian", distances = distances,
    sender_types = match(type, unique(type)), scale = as.double(scale), design = as.double(design),
    offset = rep_len(as.double(log_library_size), nrow(design))
  )
}

# In spacings: the engine's last knot.
leakage_reach <- 6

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
