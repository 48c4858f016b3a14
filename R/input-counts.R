# From the matrix that users have to checked counts. `arg` is the name of the user's argument.

# A checked dgCMatrix, or an array on disk of which nothing has been read yet.
open_counts <- function(values, call) {
  if (is_on_disk(values)) {
    check_matrix_shape(values, "x", call)
    return(values)
  }
  if (inherits(values, "SparseMatrix")) values <- methods::as(values, "dgCMatrix")
  if (is_bioconductor_table(values)) values <- as.data.frame(values, optional = TRUE)
  as_counts(values, "x", call)
}

# A `dgCMatrix` with distinct names on both sides. One that is valid already is not copied.
as_counts <- function(x, arg, call = caller_env()) {
  if (is.data.frame(x)) {
    text <- names(x)[!vapply(x, is.numeric, logical(1))]
    if (length(text) > 0) {
      abort_smide(
        c(
          "{.arg {arg}} must hold only numbers, but its column {.val {text[1]}} does not.",
          i = "Gene names and cell ids belong in the row and column names."
        ),
        "counts",
        call = call
      )
    }
    x <- as.matrix(x)
  }
  if (!inherits(x, "Matrix") && !(is.matrix(x) && (is.numeric(x) || is.logical(x)))) {
    abort_smide("{.arg {arg}} must be a numeric matrix of genes by cells, not {describe_value(x)}.", "counts",
      call = call
    )
  }
  check_matrix_shape(x, arg, call)
  x <- as_sparse(x)
  check_finite_values(x, arg, call)
  with_sorted_rows(x)
}

# The engine bisects each column's rows. Converters from SciPy can leave them unsorted, and Matrix checks an object
# only when it makes one.
with_sorted_rows <- function(x) {
  if (isTRUE(methods::validObject(x, test = TRUE))) {
    return(x)
  }
  Matrix::sparseMatrix(i = x@i, p = x@p, x = x@x, dims = dim(x), dimnames = dimnames(x), index1 = FALSE)
}

check_matrix_shape <- function(x, arg, call) {
  if (any(dim(x) == 0)) {
    abort_smide("{.arg {arg}} is empty: it has {nrow(x)} row{?s} and {ncol(x)} column{?s}.", "counts", call = call)
  }
  check_matrix_names(rownames(x), "row", arg, call)
  check_matrix_names(colnames(x), "column", arg, call)
}

check_finite_values <- function(x, arg, call) {
  if (!is.finite(sum(x@x))) {
    abort_smide(
      c(
        "{.arg {arg}} has {sum(!is.finite(x@x))} missing or infinite value{?s}.",
        i = "The first is in row {.val {rownames(x)[x@i[which.min(is.finite(x@x))] + 1]}}. Replace or remove them."
      ),
      "counts",
      call = call
    )
  }
}

# The import loads Matrix with the package, which makes its coercions of base matrices available.
#' @importClassesFrom Matrix dgCMatrix
as_sparse <- function(x) {
  if (inherits(x, "dgCMatrix")) {
    return(x)
  }
  if (is.matrix(x)) {
    # Without this step, Matrix would test a square matrix for symmetry and might merge its dimnames.
    x <- methods::as(unclass(x), "generalMatrix")
  }
  methods::as(methods::as(methods::as(x, "CsparseMatrix"), "generalMatrix"), "dMatrix")
}

check_matrix_names <- function(names, side, arg, call) {
  if (is.null(names) || anyNA(names) || !all(nzchar(names))) {
    abort_smide(
      c("Every {side} of {.arg {arg}} needs a name.", i = "Name the rows by gene and the columns by cell id."),
      "counts",
      call = call
    )
  }
  repeated <- anyDuplicated(names)
  if (repeated > 0) {
    abort_smide(
      c(
        "{.arg {arg}} has duplicate {side} names, such as {.val {names[repeated]}}.",
        i = "Merge or rename them, for example with {.fn make.unique}."
      ),
      "duplicates",
      call = call
    )
  }
}

check_raw_counts <- function(counts, arg, call = caller_env()) {
  found <- count_non_counts(counts@x)
  if (found$negative + found$fractional > 0) {
    abort_smide(
      c(
        "{.arg {arg}} must hold raw counts.",
        x = if (found$negative > 0) "Found {found$negative} negative value{?s}.",
        x = if (found$fractional > 0) "Found {found$fractional} value{?s} with a fractional part.",
        i = "Pass the matrix as it was before normalization."
      ),
      "counts",
      call = call
    )
  }
}

abort_no_counts <- function(cause, call) {
  abort_smide(
    c("{.arg x} has no raw counts.", x = "{cause}", i = "Add the counts as they were before normalization."),
    "counts",
    call = call
  )
}

# The positions among `genes` of the distinct genes that the user names.
target_rows <- function(targets, genes, call = caller_env()) {
  match(unique(check_known(targets, genes, "targets", "a gene of the counts", call, "targets")), genes)
}

is_on_disk <- function(counts) inherits(counts, c("smide_file_counts", "DelayedMatrix", "IterableMatrix"))
