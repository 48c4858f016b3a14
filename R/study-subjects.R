# The patients or animals that the sections come from.

# `subject` (a factor, or NULL) and `subject_source`, from the user's argument or else from the usual names.
find_subjects <- function(table, section, subject, call) {
  column <- if (is.null(subject)) subject_column(table, section, call) else if (!isFALSE(subject)) subject
  if (is.null(column)) {
    return(list(subject = NULL, subject_source = NULL))
  }
  labels <- as_labels(cell_column(table, column, "subject", call))
  cell_labels(levels(labels), column, call)
  if (anyNA(labels)) {
    abort_smide(
      c(
        "Column {.val {column}} has {sum(is.na(labels))} cell{?s} with no subject.",
        i = "Label or remove them, or set {.code subject = FALSE} if the column does not name patients or animals."
      ),
      "subjects",
      call = call
    )
  }
  if (is.null(subject)) {
    inform_smide("Treating the {nlevels(labels)} values of {.val {column}} as subjects.", "subjects")
  }
  list(subject = labels, subject_source = column)
}

# Of several usual columns, the one that holds the others, as a patient holds cases. Without any, a specimen that was
# cut into several sections stands for its subject.
subject_column <- function(table, section, call) {
  codes <- function(columns) lapply(table[columns], function(values) match(values, unique(values)))
  groupings <- codes(unit_columns(table, "subject"))
  if (length(groupings) == 0) {
    specimens <- codes(unit_columns(table, "specimen"))
    holds_sections <- function(code) max(code) < nlevels(section) && is_nested(as.integer(section), code)
    specimens <- Filter(holds_sections, specimens)
    return(Find(function(column) !any(is_blank(table[[column]])), names(specimens)))
  }
  holds_all <- function(outer) all(vapply(groupings, is_nested, TRUE, outer = outer))
  column <- Find(function(column) holds_all(groupings[[column]]), names(groupings))
  if (is.null(column)) {
    abort_smide(
      c(
        "The columns {.val {names(groupings)}} divide the cells into subjects in different ways.",
        i = "Name one in {.arg subject}, or set {.code subject = FALSE}."
      ),
      "subjects",
      call = call
    )
  }
  column
}

# A data frame with a row for each subject's part of each section: `subject` (if any are known), `section`, and the
# numbers of `pieces` and `cells`. `study` needs only `sample`, so that the tissue of any saved fit will do.
study_table <- function(study) {
  subject <- study[["subject"]]
  section <- study[["sample"]]
  unit <- combination_codes(c(if (!is.null(subject)) list(subject), list(section)))
  first <- match(seq_len(max(unit)), unit)
  pieces <- combination_codes(list(unit, study[["piece"]] %||% unit))
  columns <- list(
    subject = if (!is.null(subject)) as.character(subject[first]), section = as.character(section[first]),
    pieces = tabulate(unit[!duplicated(pieces)]), cells = tabulate(unit)
  )
  as.data.frame(columns[lengths(columns) > 0])
}
