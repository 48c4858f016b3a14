# Checks of single arguments. `arg` is the name that the user typed.

describe_value <- function(x) {
  if (is.atomic(x) && length(x) == 1) {
    cli::format_inline("{.val {x}}")
  } else {
    cli::format_inline("{.cls {class(x)[1]}} of length {length(x)}")
  }
}

check_given <- function(missing, arg, call = caller_env()) {
  if (missing) {
    abort_smide("{.arg {arg}} is needed, and has no default.", "argument", call = call)
  }
}

check_flag <- function(x, arg, call = caller_env()) {
  if (!rlang::is_bool(x)) {
    abort_smide("{.arg {arg}} must be TRUE or FALSE, not {describe_value(x)}.", "argument", call = call)
  }
}

check_string <- function(x, arg, call = caller_env()) {
  if (!rlang::is_string(x)) {
    abort_smide("{.arg {arg}} must be one string, not {describe_value(x)}.", "argument", call = call)
  }
}

# `min` is excluded when `above = TRUE`; infinite values need `finite = FALSE`.
check_number <- function(x, arg, min = -Inf, max = Inf, whole = FALSE, above = FALSE, finite = TRUE,
                         call = caller_env()) {
  valid <- is.numeric(x) && length(x) == 1 &&
    isTRUE(all(x >= min, x <= max, !above | x > min, !whole | x == round(x), !finite | is.finite(x)))
  if (!valid) {
    bounds <- c(if (min > -Inf) paste(if (above) "above" else "at least", min), if (max < Inf) paste("at most", max))
    wanted <- paste(c(if (whole) "one whole number" else "one number", bounds), collapse = ", ")
    abort_smide(paste0("{.arg {arg}} must be ", wanted, "; it is {describe_value(x)}."), "argument", call = call)
  }
}

check_level <- function(x, arg, call) {
  check_number(x, arg, min = 0, max = 1, above = TRUE, call = call)
  if (x == 1) abort_smide("{.arg {arg}} must be below 1.", "argument", call = call)
}

# A cli bullet with the choice nearest to a misspelled `name`, or else the first few choices.
suggest_name <- function(name, choices) {
  if (length(choices) == 0) {
    return(NULL)
  }
  edits <- drop(utils::adist(name, choices, ignore.case = TRUE))
  text <- if (isTRUE(min(edits) <= max(min(2, nchar(name, "bytes") - 1), nchar(name, "bytes") / 3))) {
    cli::format_inline("Did you mean {.val {choices[which.min(edits)]}}?")
  } else {
    cli::format_inline("Choices include {.val {utils::head(choices, 8)}}.")
  }
  c(i = escape_braces(text))
}

# The one of `choices` that `x` names, in any letter case or abbreviated. The whole vector of
# choices, as a default argument gives it, means the first.
match_choice <- function(x, choices, arg, call = caller_env()) {
  if (identical(x, choices)) {
    return(choices[1])
  }
  check_string(x, arg, call = call)
  position <- pmatch(tolower(x), tolower(choices))
  if (is.na(position)) {
    abort_smide("{.arg {arg}} must be one of {.val {choices}}, not {.val {x}}.", "argument", call = call)
  }
  choices[position]
}

# `columns`, which the user gave as `arg`, must be in `table`, which the user gave as `table_arg`.
check_columns <- function(table, columns, arg, table_arg = "metadata", call = caller_env()) {
  if (!is.character(columns) || anyNA(columns)) {
    abort_smide("{.arg {arg}} must name columns of {.arg {table_arg}}; it is {describe_value(columns)}.", "argument",
      call = call
    )
  }
  absent <- setdiff(columns, names(table))
  if (length(absent) > 0) {
    abort_smide(
      c(
        "{.arg {arg}} names {.val {absent[1]}}, which is not a column of {.arg {table_arg}}.",
        suggest_name(absent[1], names(table))
      ),
      "column",
      call = call
    )
  }
  repeated <- intersect(columns, names(table)[duplicated(names(table))])
  if (length(repeated) > 0) {
    abort_smide(
      c("{.arg {table_arg}} has more than one column named {.val {repeated[1]}}.", i = "Rename or remove the others."),
      "column",
      call = call
    )
  }
}

# A table of results, which the user gave as `arg`, must have all the `columns`.
check_has_columns <- function(table, columns, arg, call = caller_env()) {
  absent <- setdiff(columns, names(table))
  if (length(absent) > 0) {
    abort_smide("{.arg {arg}} lacks the column{?s} {.val {absent}}.", "column", call = call)
  }
}

# Returns `x` as text, each element of which must be one of `choices`. `what` names one, as in "a gene of the fit".
check_known <- function(x, choices, arg, what, call = caller_env(), kind = "argument") {
  if (!is.atomic(x) || length(x) == 0) {
    abort_smide("{.arg {arg}} must name {what}; it is {describe_value(x)}.", kind, call = call)
  }
  x <- as_ids(x)
  unknown <- setdiff(x, choices)
  if (length(unknown) > 0) {
    abort_smide(
      c(
        "{.arg {arg}} names {.val {unknown[1]}}, which is not {what}.",
        x = if (length(unknown) > 1) "{length(unknown) - 1} other name{?s} {?is/are} unknown too.",
        suggest_name(unknown[1], unique(choices))
      ),
      kind,
      call = call
    )
  }
  invisible(x)
}
