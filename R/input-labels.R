# Labels of cells, such as types and samples, as factors that depend on neither the order of rows nor the locale.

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
