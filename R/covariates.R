# Covariates are predictors that change with the gene. Each is plain data that tells the engine how to
# build its column; `rank = TRUE` makes the engine apply `RankNorm()`.

# `weights %*% counts[gene, ]`, for a sparse matrix of modelled cells x columns of the counts.
weighted_covariate <- function(weights) {
  list(kind = "lag", rank = FALSE, weights = weights)
}

# Values from a sparse matrix of genes x cells: `genes` names the rows of the counts, and `columns` are the
# modelled cells.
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

# Values from a dense matrix of modelled cells x the genes of one engine call.
given_covariate <- function(values) {
  list(kind = "given", rank = FALSE, values = as.double(values))
}
