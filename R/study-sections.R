# Which cells share a coordinate system. `sections` is a list of the factor `sample`, its `source` (NULL for a single
# section) and the `survey` of the cells within it. Each step divides the sections further, or leaves them.

# The sections that the user names or, failing that, the object's own. One label for all cells names no sections.
given_sections <- function(table, coords, sample, own, own_source, call) {
  if (is.null(sample) && !anyNA(own) && length(unique(own)) > 1) {
    return(new_sections(as_labels(own), own_source, coords))
  }
  column <- if (!isFALSE(sample)) sample
  new_sections(cell_samples(table, column, coords, named = TRUE, "sample", call), column, coords)
}

new_sections <- function(sample, source, coords) {
  list(sample = sample, source = source, survey = survey_cells(coords, sample))
}

divides <- function(sections, values) {
  max(combination_codes(list(sections$sample, values))) > nlevels(sections$sample)
}

# Where the labels of `values` repeat between sections, as section 1 of each patient does, both labels name a section.
divide_sections <- function(sections, values, source, call) {
  sample <- cell_samples(stats::setNames(data.frame(values), source), source, NULL, named = TRUE, "sample", call)
  if (!is_nested(as.integer(sample), as.integer(sections$sample))) {
    codes <- combination_codes(list(sections$sample, sample))
    first <- match(seq_len(max(codes)), codes)
    labels <- make.unique(paste(sections$sample[first], sample[first], sep = ":"))
    sample <- structure(codes, levels = labels, class = "factor")
    source <- paste(sections$source, source, sep = ":")
  }
  new_sections(sample, source, sections$survey$coords)
}

# Whether the groups are mixed through each other in what is plainly one layer of cells.
share_a_layer <- function(survey, values) {
  groups_mix(survey, values) && !lacks_order(survey) && order_regained(survey, values) == 0
}

divide_by_section_names <- function(sections, table, call) {
  for (column in unit_columns(table, "section")) {
    values <- table[[column]]
    if (!divides(sections, values)) next
    if (!is.null(sections$source) && share_a_layer(sections$survey, values)) {
      abort_smide(
        c(
          "The columns {.val {c(sections$source, column)}} divide the cells into samples in different ways.",
          i = "Name one in {.arg sample}, or set {.code sample = FALSE} for a single sample."
        ),
        "samples",
        call = call
      )
    }
    sections <- divide_sections(sections, values, column, call)
  }
  sections
}

# The cells of two subjects are never neighbors.
divide_by_subjects <- function(sections, table, columns, call) {
  for (column in columns) {
    values <- table[[column]]
    if (!any(is_blank(values)) && divides(sections, values) && !share_a_layer(sections$survey, values)) {
      sections <- divide_sections(sections, values, column, call)
    }
  }
  sections
}

# By any column within whose groups the cells keep apart again; failing that, by one with a loose name whose groups
# lie apart, or on top of each other.
divide_by_positions <- function(sections, table, ids, call) {
  loose <- Filter(function(column) !any(is_blank(table[[column]])), unit_columns(table, "loose"))
  repeat {
    survey <- sections$survey
    candidates <- stacking_candidates(survey, table, ids)
    source <- stacked_candidate(survey, candidates)
    is_borne_out <- function(values) {
      divides(sections, values) && (groups_apart(survey, values) || (groups_mix(survey, values) && lacks_order(survey)))
    }
    column <- if (is.null(source)) Find(function(column) is_borne_out(table[[column]]), loose)
    if (is.null(source) && is.null(column)) {
      return(sections)
    }
    values <- if (is.null(source)) table[[column]] else candidates[[source]]
    sections <- divide_sections(sections, values, source %||% column, call)
  }
}

# The columns and parts of the ids that pass the quick test for stacked sections. Fields of view are no sections, so
# neither is what tells them all apart.
stacking_candidates <- function(survey, table, ids) {
  is_position <- function(values) is.numeric(values) && any(colSums(survey$coords == as.double(values)) == nrow(table))
  columns <- Filter(is_plain_column, as.list(table)[!names_cell_types(names(table)) & nzchar(names(table))])
  columns <- Filter(function(values) !is.null(suspect_groups(survey, values)) && !isTRUE(is_position(values)), columns)
  candidates <- c(columns, id_parts(survey, ids))
  for (fov in table[unit_columns(table, "fov")]) {
    n_groups <- function(...) max(combination_codes(list(survey$section, ...)))
    if (n_groups(fov) > n_groups()) {
      candidates <- Filter(function(values) n_groups(values, fov) > n_groups(values), candidates)
    }
  }
  candidates
}

# Merging objects adds the name or number of each to its cells' ids, at the front or the end.
id_parts <- function(survey, ids) {
  patterns <- c("prefix of the ids" = "[-_.:][^-_.:]*$", "start of the ids" = "[-_.:].*", "end of the ids" = ".*[-_.:]")
  seen <- stats::na.omit(unique(c(survey$probes, survey$others)))
  part <- function(pattern, ids) sub(pattern, "", as_utf8(ids), perl = TRUE)
  is_suspect <- function(pattern) {
    !is.null(suspect_groups(survey, replace(character(length(ids)), seen, part(pattern, ids[seen]))))
  }
  if (!is.null(ids)) lapply(Filter(is_suspect, patterns), part, ids = ids)
}

# Stops if cells still lie on top of each other, and nothing says which section each is in.
check_one_layer <- function(sections, table, call) {
  survey <- sections$survey
  pooled <- c(i = "If all cells do share one coordinate system, set {.code sample = FALSE}.")
  fov <- stacked_fov_column(survey, table)
  if (!is.null(fov)) {
    abort_smide(
      c(
        "Cells with different values of {.val {fov}} lie on top of each other.",
        i = "If the positions restart in each field of view, name the positions on the slide in {.arg coords}.",
        i = "If each is a section of its own, set {.code sample = \"{fov}\"}.", pooled
      ),
      "samples",
      call = call
    )
  }
  unlabeled <- c(i = "Add a column that says which section each cell is from, and name it in {.arg sample}.", pooled)
  if (rows_are_stacked(survey)) {
    abort_smide(
      c("The cells come in runs of rows that lie on top of each other, as separate sections do.", unlabeled), "samples",
      call = call
    )
  }
  shared <- mean(survey$distance[, 1] %in% 0)
  if (shared > 0.6 && nrow(unique(survey$coords[survey$probes, , drop = FALSE])) >= 30) {
    abort_smide(
      c("{round(100 * shared)}% of the cells share their position with another, as in stacked sections.", unlabeled),
      "samples",
      call = call
    )
  }
}

stacked_fov_column <- function(survey, table) {
  is_stacked <- function(fov) (groups_mix(survey, fov) && lacks_order(survey)) || order_regained(survey, fov) > 0
  Find(function(column) is_stacked(table[[column]]), unit_columns(table, "fov"))
}

# The sections that the user names stand, whatever the positions suggest.
warn_stacked_within <- function(sections, table) {
  survey <- sections$survey
  column <- stacked_fov_column(survey, table) %||% stacked_candidate(survey, stacking_candidates(survey, table, NULL))
  if (!is.null(column)) {
    warn_smide(
      c(
        "Within one value of {.val {sections$source}}, cells with different values of {.val {column}} lie on top of each
         other. They count as neighbors, and p-values may be too small.",
        i = "{.arg sample} is for what shares a coordinate system, and {.arg subject} for patients or animals."
      ),
      "samples"
    )
  }
}
