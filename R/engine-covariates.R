# The predictors that change with the gene, as the engine reads and builds them.

# What the engine reads of `covariates`, for the rows `genes` of the counts.
covariate_arguments <- function(covariates, genes, call = caller_env()) {
  lapply(unname(covariates), function(covariate) {
    if (covariate$kind == "stored") {
      covariate$rows <- stored_rows(covariate, genes, call)
    }
    lapply(covariate, function(part) if (inherits(part, "dgCMatrix")) sparse_slots(part) else part)
  })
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

# A dense cells x genes matrix of one covariate. `cells` and `genes` are columns and rows of `counts`.
covariate_values <- function(covariate, counts, cells, genes, threads = 1L) {
  arguments <- list(
    covariates = covariate_arguments(list(covariate), genes),
    counts = sparse_slots(counts), cells = as.integer(cells), genes = as.integer(genes)
  )
  values <- call_engine(rust_covariate_values, arguments, threads)$values
  dim(values) <- c(length(cells), length(genes))
  values
}

# The positions of those `genes` that have outliers in the `cells`, and a dgCMatrix of the shape of `counts` that holds
# only these genes, cut down; NULL if there are none.
engine_trim_outliers <- function(counts, genes, cells, threads = 1L) {
  arguments <- list(counts = sparse_slots(counts), genes = as.integer(genes), cells = as.integer(cells))
  found <- call_engine(rust_trim_outliers, arguments, threads)
  if (length(found$genes) > 0) {
    trimmed <- new_sparse(found$rows, found$starts, found$values, nrow(counts))
    trimmed@Dimnames <- list(rownames(counts), NULL)
    list(genes = found$genes, counts = trimmed)
  }
}
