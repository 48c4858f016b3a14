# From the matrix and the table that users have to checked counts, ids, coordinates, labels and samples.
# `arg` is the name of the user's argument.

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

# The positions among `genes` of the distinct genes that the user names.
target_rows <- function(targets, genes, call = caller_env()) {
  match(unique(check_known(targets, genes, "targets", "a gene of the counts", call, "targets")), genes)
}

check_cell_table <- function(metadata, arg = "metadata", call = caller_env()) {
  if (!is.data.frame(metadata)) {
    abort_smide("{.arg {arg}} must be a data frame with a row per cell, not {describe_value(metadata)}.", "argument",
      call = call
    )
  }
  if (nrow(metadata) == 0) {
    abort_smide("{.arg {arg}} has no rows.", "argument", call = call)
  }
}

# The values of the one column that `column` names.
cell_column <- function(metadata, column, arg, call = caller_env()) {
  check_string(column, arg, call = call)
  check_columns(metadata, column, arg, call = call)
  values <- metadata[[column]]
  if (!is.atomic(values) || length(values) != nrow(metadata)) {
    abort_smide("Column {.val {column}} must hold one plain value per cell, not {describe_value(values)}.", "column",
      call = call
    )
  }
  values
}

# From `column`, or else from row names that are not mere row numbers.
cell_ids <- function(metadata, column, arg, call = caller_env()) {
  check_string(column, arg, call = call)
  if (!column %in% names(metadata) && has_row_ids(metadata)) {
    return(rownames(metadata))
  }
  ids <- as_ids(cell_column(metadata, column, arg, call))
  if (any(is_blank(ids))) {
    abort_smide(
      c("Column {.val {column}} has {sum(is_blank(ids))} missing cell id{?s}.", i = "Name or remove those cells."),
      "ids",
      call = call
    )
  }
  repeated <- anyDuplicated(ids)
  if (repeated > 0) {
    abort_smide(
      c(
        "Column {.val {column}} has duplicate cell ids, such as {.val {ids[repeated]}}.",
        i = "If ids repeat between slides or fields of view, paste those in front of them."
      ),
      "duplicates",
      call = call
    )
  }
  ids
}

# Whole numbers as row names may be ids, or just what sorting and subsetting left behind. They count only if no
# column could hold the ids instead.
has_row_ids <- function(table) {
  is.character(attr(table, "row.names")) || (.row_names_info(table) > 0 && length(id_columns(table)) == 0)
}

# The columns that could name the cells: distinct text, or distinct numbers under a name such as `cell_id`.
id_columns <- function(table) {
  named_like_ids <- grepl("(^|[^a-z]|cell|entity)id$|^(cell|barcode|v1)$", names(table), TRUE, useBytes = TRUE)
  could_be <- function(values, by_name) {
    (is.character(values) || is.factor(values) || (by_name && is.numeric(values))) && !anyDuplicated(values)
  }
  names(table)[vapply(seq_along(table), function(k) could_be(table[[k]], named_like_ids[k]), TRUE)]
}

# The counts as genes by cells, and the column of each id (NA if it has none).
match_cells <- function(counts, ids, arg, call = caller_env()) {
  columns <- match_ids(ids, colnames(counts))
  if (anyNA(columns)) {
    rows <- match_ids(ids, rownames(counts))
    if (sum(!is.na(rows)) > sum(!is.na(columns))) {
      return(list(counts = Matrix::t(counts), columns = rows))
    }
  }
  if (all(is.na(columns))) {
    abort_smide(
      c(
        "No cell id in the metadata is a column name of {.arg {arg}}.",
        x = "The metadata has {.val {utils::head(ids, 3)}};
             {.arg {arg}} has {.val {utils::head(colnames(counts), 3)}}.",
        i = "Name the column that holds the same ids as the matrix."
      ),
      "ids",
      call = call
    )
  }
  list(counts = counts, columns = columns)
}

# `colnames(x) <- 1e5` stores "1e+05", so ids that are round numbers get a second try in that form.
match_ids <- function(ids, names) {
  positions <- data.table::chmatch(ids, names)
  absent <- which(is.na(positions))
  round <- absent[grepl("^[1-9][0-9]*00000$", ids[absent])]
  positions[round] <- data.table::chmatch(as.character(as.numeric(ids[round])), names)
  positions
}

# An n x 2 matrix of finite numbers. `arg` has one name for both columns, or one for each.
cell_coordinates <- function(metadata, columns, arg, call = caller_env()) {
  if (length(columns) != 2 || identical(columns[[1]], columns[[2]])) {
    abort_smide("{.arg {arg}} must name two different columns, with the x and y coordinates.", "coordinates",
      call = call
    )
  }
  arg <- rep_len(arg, 2)
  cbind(
    coordinate_column(metadata, columns[[1]], arg[1], call),
    coordinate_column(metadata, columns[[2]], arg[2], call)
  )
}

coordinate_column <- function(metadata, column, arg, call) {
  values <- cell_column(metadata, column, arg, call)
  if (!is.numeric(values)) {
    text <- as.character(values)
    text <- text[!is.na(text) & is.na(spelled_numbers(text))]
    abort_smide(
      c(
        "The coordinates in column {.val {column}} must be numbers, not {.cls {class(values)[1]}}.",
        x = if (length(text) > 0) "It holds {.val {text[1]}}.",
        i = if (length(text) > 0) "Correct such values. For decimal commas, read the file with {.code dec = \",\"}.",
        i = if (length(text) == 0) "Convert the column with {.code as.numeric(as.character())}."
      ),
      "coordinates",
      call = call
    )
  }
  # Squared distances between larger numbers would overflow.
  unusable <- which(is.na(values) | abs(values) > 1e100)
  if (length(unusable) > 0) {
    abort_smide(
      c(
        "Column {.val {column}} has {length(unusable)} missing or infinite coordinate{?s}.",
        i = "The first is in row {unusable[1]}. Remove the cells that have no position."
      ),
      "coordinates",
      call = call
    )
  }
  as.double(values)
}

# Returns `values`, with a warning if two labels differ only in letter case, spacing or a final period.
cell_labels <- function(values, arg, call = caller_env()) {
  labels <- as_utf8(as.character(unique(values)))
  labels <- labels[!is.na(labels)]
  plain <- utf8::utf8_normalize(labels, map_case = TRUE, map_compat = TRUE, remove_ignorable = TRUE)
  plain <- trimws(gsub("[\\h\\v_]+|\\.$", " ", plain, perl = TRUE))
  repeated <- anyDuplicated(plain)
  if (repeated > 0) {
    warn_smide(
      c(
        "{.arg {arg}} has labels that differ only in case or spaces, or in how a letter is encoded:
         {.val {labels[plain == plain[repeated]]}}.",
        i = "They count as different labels. If they mean the same, spell them alike."
      ),
      "labels"
    )
  }
  invisible(values)
}

# Text sorts by its UTF-8 bytes, whatever the locale and however a reader left its encoding.
order_labels <- function(values) order(if (is.character(values)) as_utf8(values) else values, method = "radix")

sort_labels <- function(values) values[order_labels(values)]

# A reader of text files leaves an empty string where a label is missing, and `addNA()` makes NA a level.
is_blank <- function(values) {
  if (is.factor(values)) values <- levels(values)[values]
  is.na(values) | if (is.character(values)) !nzchar(values) else FALSE
}

# The numbers that text spells, or NA.
spelled_numbers <- function(text) suppressWarnings(as.numeric(as_utf8(text)))

# A factor of the labels that occur, in an order that depends on neither the cells' order nor the locale.
as_labels <- function(values) {
  levels <- sort_labels(unique(values))
  levels <- levels[!is_blank(levels)]
  structure(match(values, levels), levels = make.unique(as_ids(levels)), class = "factor")
}

# The cell types as a factor. A cell without one is NA, and counts as a neighbor of another type.
cell_types <- function(metadata, column, arg, call = caller_env()) {
  types <- as_labels(cell_column(metadata, column, arg, call))
  if (nlevels(types) == 0) {
    abort_smide("Column {.val {column}} has no cell types: all its values are missing.", "labels", call = call)
  }
  cell_labels(levels(types), column, call)
  if (anyNA(types)) {
    inform_smide(
      "Found {sum(is.na(types))} cell{?s} without a label in {.val {column}}, which will belong to no type.",
      "labels"
    )
  }
  types
}

# The most types for what is stored per cell and type.
max_cell_types <- 500

check_type_count <- function(type, limit = max_cell_types, call = caller_env()) {
  if (nlevels(type) > limit) {
    abort_smide(
      c("There are {nlevels(type)} cell types, and the limit here is {limit}.", i = "Is it the right column?"),
      "labels",
      call = call
    )
  }
}
