# Where the cells of a source are, and in which section.

# The fields of `read_cells()` for the given rows of `source`. What the user names in `coords` and `sample` stands;
# the rest is found. `subject` is the user's column of subjects, if any.
locate_cells <- function(source, rows, coords, sample, call, subject = NULL) {
  if (is.null(coords) && !is.null(source$coords)) {
    rows <- placed_rows(source$coords, rows, call)
  }
  n_rows <- nrow(source$table)
  table <- if (identical(rows, seq_len(n_rows))) source$table else source$table[rows, , drop = FALSE]
  ids <- source$ids[rows]
  positions <- default_positions(source, table, rows, coords, call)
  sections <- given_sections(table, positions$coords, sample, source[["sample"]][rows], source$sample_source, call)
  given <- sections$source
  if (is.null(sample)) {
    sections <- divide_by_section_names(sections, table, call)
    sections <- divide_by_subjects(sections, table, subject %||% unit_columns(table, "subject"), call)
  }
  depth <- NULL
  if (is.null(coords)) {
    reductions <- lapply(source$slide_coords, function(values) values[rows, , drop = FALSE])
    on_slide <- slide_positions(sections$survey, table, reductions)
    if (!is.null(on_slide)) sections <- new_sections(sections$sample, sections$source, on_slide)
    depth <- depth_column(table, positions$columns, source$depth)
  }
  if (is.null(sample)) {
    sections <- find_hidden_sections(sections, table, ids, depth, call)
  } else if (!isFALSE(sample)) {
    warn_stacked_within(sections, table)
  }
  if (!is.null(depth)) {
    check_thin(sections$survey, table[[depth]], depth, call)
  }
  if (!identical(sections$source, given)) {
    inform_smide("Treating the {nlevels(sections$sample)} values of {.val {sections$source}} as samples.", "samples")
  }
  list(
    table = table, ids = ids, coords = sections$survey$coords, sample = sections$sample,
    sample_source = sections$source, rows = rows, n_rows = n_rows, survey = sections$survey
  )
}

# The sections that no name gives away.
find_hidden_sections <- function(sections, table, ids, depth, call) {
  planes <- if (!is.null(depth)) depth_planes(sections$survey, table[[depth]])
  if (!is.null(planes)) {
    sections <- divide_sections(sections, planes, depth, call)
  }
  sections <- divide_by_positions(sections, table, ids, call)
  check_one_layer(sections, table, call)
  sections
}
