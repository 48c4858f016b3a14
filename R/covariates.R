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

# Links from `cells` to their neighbors within `radius`. Here and below, `tissue` is from `typed_tissue()`, `cells`
# are columns of its counts, and `scale` normalizes each column.
typed_search_links <- function(tissue, cells, radius, threads) {
  search <- radius_search(tissue$coords, tissue$sample, radius, "radius", NULL, c(0, neighbor_limits[2]))
  links <- search_links(search, cells, threads)
  type <- as.integer(tissue$type)
  c(links, list(column = links$neighbor, foreign = differ(type[links$neighbor], type[cells][links$cell])))
}

# The paper's `otherct_expr`, with inverse-distance weights.
lag_covariate <- function(tissue, cells, scale, threads = 1L) {
  links <- typed_search_links(tissue, cells, tissue$radius, threads)
  weighted_covariate(link_matrix(links, links$weight * scale[links$column], links$foreign, length(cells), length(scale)))
}

# The fitted leak from neighbors of other types. `spacing` is the median distance to the nearest cell, `scale`
# normalizes each column of the counts, and `design` and `offset` are those of the model's other predictors.
# A model with an identity link sets `log_link` to FALSE.
leakage_from_links <- function(links, spacing, scale, design, offset) {
  list(
    kind = "leakage", rank = FALSE, log_link = TRUE,
    distances = link_matrix(links, links$distance / spacing, links$foreign, nrow(design), length(scale)),
    scale = as.double(scale), design = as.double(design), offset = rep_len(as.double(offset %||% 0), nrow(design))
  )
}

# `design` has a row for each of `cells`.
leakage_covariate <- function(tissue, cells, scale, design, threads = 1L) {
  links <- typed_search_links(tissue, cells, min(tissue$radius, leakage_reach * tissue$spacing), threads)
  leakage_from_links(links, tissue$spacing, scale, design, log(tissue$library_size[cells]))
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

stored_rows <- function(covariate, genes, call = caller_env()) {
  rows <- covariate$rows[genes]
  absent <- names(rows)[is.na(rows)]
  if (length(absent) > 0) {
    abort_smide(
      c(
        "The stored neighbor expression lacks {length(absent)} gene{?s} to be fitted: {.val {utils::head(absent, 5)}}.",
        i = "Run {.fn pre_de} on a matrix with these genes, or leave them out of {.arg targets}."
      ),
      "genes",
      call = call
    )
  }
  rows
}

# Values from a dense matrix of modeled cells x the genes of one engine call.
given_covariate <- function(values) {
  list(kind = "given", rank = FALSE, values = as.double(values))
}
