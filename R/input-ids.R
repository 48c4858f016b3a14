# Which cell each row of a table describes, and where it is in the counts.

# The ids of a table's rows, and the column that holds them. They are the first of these that has one of the
# `known` names: a `cell_ID` column, the row names, one of the `id_columns()`. If none has, they are the
# first of the two that exists. NULL means that the rows are unnamed.
table_ids <- function(table, known, call) {
  is_known <- function(values) !all(is.na(match_ids(as_ids(values), known)))
  has_column <- "cell_ID" %in% names(table)
  if (has_column && is_known(table[["cell_ID"]])) {
    return(list(ids = cell_ids(table, "cell_ID", "metadata", call), column = "cell_ID"))
  }
  has_names <- is.character(attr(table, "row.names"))
  if (has_names && is_known(rownames(table))) {
    return(list(ids = rownames(table)))
  }
  column <- Find(function(name) is_known(table[[name]]), id_columns(table))
  if (!is.null(column)) {
    return(list(ids = as_ids(table[[column]]), column = column))
  }
  # Whole numbers as row names come last, since they may be just what sorting and subsetting left behind.
  if (all(rownames(table) %in% known)) {
    return(list(ids = rownames(table)))
  }
  if (has_column || has_names) {
    list(ids = cell_ids(table, "cell_ID", "metadata", call), column = if (has_column) "cell_ID")
  }
}

required_ids <- function(table, known, call) {
  table_ids(table, known, call)$ids %||% abort_smide(
    c(
      "{.arg metadata} does not say which cell each row describes.",
      i = "Put the cells' names in {.arg x} into a column {.field cell_ID}, or into the row names."
    ),
    "ids",
    call = call
  )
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

# `colnames(x) <- 1e5` stores "1e+05", and other numbers too under some options, so such names get a second try.
match_ids <- function(ids, names) {
  positions <- data.table::chmatch(ids, names)
  absent <- which(is.na(positions))
  written <- if (length(absent) > 0) grep("e+", names, fixed = TRUE, useBytes = TRUE) else integer()
  written <- written[grepl("^[1-9]([.,][0-9]+)?e[+][0-9]+$", names[written], useBytes = TRUE)]
  positions[absent] <- written[match(ids[absent], as_ids(as.numeric(chartr(",", ".", names[written]))))]
  positions
}

inform_unmatched <- function(n_without_counts, n_without_row) {
  if (n_without_counts > 0) {
    inform_smide("Leaving out {n_without_counts} cell{?s} that {?is/are} not in the count matrix.", "ids")
  }
  if (n_without_row > 0) {
    inform_smide("Leaving out {n_without_row} column{?s} of {.arg x} with no row of metadata or coordinates.", "ids")
  }
}
