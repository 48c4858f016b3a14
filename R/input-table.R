# From the table that users have to checked columns and coordinates. `arg` is the name of the user's argument.

# A base data frame that shares its columns with `table`, so that a data.table is neither copied nor changed.
plain_table <- function(table, arg, call) {
  if (is_bioconductor_table(table)) {
    table <- as.data.frame(table, optional = TRUE)
  }
  check_cell_table(table, arg, call)
  structure(lapply(table, identity), class = "data.frame", row.names = .row_names_info(table, 0L))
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
  if (is.character(values) || is.factor(values)) {
    text <- as.character(values)
    values <- spelled_numbers(text)
    wrong <- text[!is_blank(text) & is.na(values)]
    if (length(wrong) > 0) {
      abort_smide(
        c(
          "The coordinates in column {.val {column}} must be numbers.",
          x = "It holds {.val {wrong[1]}}.",
          i = "Correct such values. For decimal commas, read the file with {.code dec = \",\"}."
        ),
        "coordinates",
        call = call
      )
    }
  }
  if (!is.numeric(values)) {
    abort_smide("The coordinates in column {.val {column}} must be numbers, not {.cls {class(values)[1]}}.",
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

is_bioconductor_table <- function(x) {
  inherits(x, "DataFrame")
}
