# Vectors and tables that users give beside `x`, matched to its spots. `study` is from `resolve_study()`.

# One value per spot, from the name of a column or from a vector.
spot_values <- function(values, study, arg, call) {
  if (rlang::is_string(values)) {
    return(cell_column(study$table, values, arg, call))
  }
  if (!is.atomic(values) || NCOL(values) > 1) {
    abort_smide("{.arg {arg}} must be a column name or a vector, not {describe_value(values)}.", "argument",
      call = call
    )
  }
  unname(values[spot_rows(names(values) %||% rownames(values), length(values), study, arg, call)])
}

# A matrix or data frame as a data frame with a row per spot, without the columns that name the spots. Its attribute
# `by_section` says whether the table named each spot's section.
spot_table <- function(table, study, arg, call) {
  if (is.data.frame(table) || is_bioconductor_table(table)) {
    table <- plain_table(table, arg, call)
    found <- rows_by_section(table, study, arg, call) %||% table_ids(table, study$ids, call)
  } else {
    found <- list(ids = rownames(table))
    table <- as.data.frame(`rownames<-`(as.matrix(table), NULL))
  }
  rows <- found$rows %||% spot_rows(found$ids, nrow(table), study, arg, call)
  names_spots <- function(values) !is.numeric(values) && identical(as_ids(values), found$ids)
  kept <- !names(table) %in% found$column & !vapply(table, names_spots, logical(1))
  structure(table[rows, kept, drop = FALSE], names = names(table)[kept], by_section = !is.null(found$rows))
}

# The names that the spots had in their own sections, before `make.unique()` or Seurat's `merge()` told them apart.
own_barcodes <- function(ids) {
  stems <- sub("\\.[0-9]+$", "", ids)
  list(unique = ifelse(stems %in% ids, stems, ids), suffix = sub("_[0-9]+$", "", ids), prefix = sub("^.*_", "", ids))
}

# Matches by section and barcode, if the table has a column of sections and its spots' names alone will not do.
# Returns each spot's row, the table's `ids`, and the names of the two `column`s; or NULL.
rows_by_section <- function(table, study, arg, call) {
  could_be <- function(name) {
    (!is.numeric(table[[name]]) || identical(name, study$sample_source)) &&
      any(levels(study$sample) %in% as_ids(unique(table[[name]])))
  }
  section <- Find(could_be, names(table))
  if (is.null(section)) {
    return(NULL)
  }
  text <- Filter(function(values) is.character(values) || is.factor(values), table[names(table) != section])
  candidates <- c(lapply(text, as_ids), list(rownames(table)))
  keys <- lapply(candidates, function(ids) paste(as_ids(table[[section]]), ids, sep = "\r"))
  wanted <- lapply(c(list(study$ids), own_barcodes(study$ids)), function(ids) paste(study$sample, ids, sep = "\r"))
  wanted <- Filter(Negate(anyDuplicated), wanted)
  n_matched <- outer(seq_along(keys), seq_along(wanted), Vectorize(function(i, j) sum(wanted[[j]] %in% keys[[i]])))
  if (max(n_matched) == 0) {
    return(NULL)
  }
  best <- arrayInd(which.max(n_matched), dim(n_matched))
  ids <- candidates[[best[1]]]
  if (anyDuplicated(keys[[best[1]]])) {
    abort_repeated_spot(arg, ids[anyDuplicated(keys[[best[1]]])], call)
  }
  list(rows = match(wanted[[best[2]]], keys[[best[1]]]), ids = ids, column = c(section, names(candidates)[best[1]]))
}

# For each spot, its position among `n` values with the given `names`, or NA. Unnamed values follow the order of `x`.
spot_rows <- function(names, n, study, arg, call) {
  if (is.null(names)) {
    if (n != study$n_columns) {
      abort_unnamed(arg, n, study$n_columns, call)
    }
    if (is.unsorted(study$rows)) {
      inform_smide("{.arg {arg}} names no spots, so it follows the order of {.arg x}, not of {.arg coords}.", "ids")
    }
    return(study$columns)
  }
  rows <- match_ids(study$ids, make.unique(names))
  if (!anyNA(rows) && !anyDuplicated(names)) {
    return(rows)
  }
  check_repeated_names(names, rows, study, arg, call)
  if (all(is.na(rows))) {
    abort_smide(
      c(
        "No spot of {.arg {arg}} matches a spot of {.arg x}.",
        x = "{.arg {arg}} has {.val {utils::head(names, 3)}}; {.arg x} has {.val {utils::head(study$ids, 3)}}.",
        i = "Give both the same spot names."
      ),
      "ids",
      call = call
    )
  }
  rows
}

# Without their sections, barcodes that repeat can only be matched by their order.
check_repeated_names <- function(names, rows, study, arg, call) {
  if (length(names) == study$n_columns && identical(rows, as.integer(study$columns))) {
    return()
  }
  barcodes <- own_barcodes(study$ids)$unique
  is_repeat <- barcodes != study$ids & study$sample != study$sample[match(barcodes, study$ids)]
  unclear <- barcodes[is_repeat & barcodes %in% names]
  if (length(unclear) > 0 && (anyDuplicated(names) || all(is.na(rows[is_repeat])))) {
    abort_sections(arg, "The barcode {.val {unclear[1]}} is in more than one section of {.arg x}.", study, call)
  }
  if (anyDuplicated(names)) {
    abort_repeated_spot(arg, names[anyDuplicated(names)], call)
  }
}

abort_sections <- function(arg, cause, study, call, .envir = parent.frame()) {
  abort_smide(
    c(
      "{.arg {arg}} does not say which section each spot is from.",
      x = escape_braces(cli::format_inline(cause, .envir = .envir)),
      i = "Give a data frame with a column of barcodes and one of sections, such as {.val {levels(study$sample)[1]}}."
    ),
    "duplicates",
    call = call
  )
}

abort_repeated_spot <- function(arg, name, call) {
  abort_smide("{.arg {arg}} names the spot {.val {name}} more than once.", "duplicates", call = call)
}

abort_unnamed <- function(arg, n, n_spots, call) {
  abort_smide(
    c(
      "{.arg {arg}} describes {n} spot{?s} but {.arg x} has {n_spots}, and there are no names to match them by.",
      i = "Name the spots in {.arg {arg}} as they are named in {.arg x}."
    ),
    "ids",
    call = call
  )
}
