# Where the cells of a source are, and in which sample.

# The fields of `read_cells()` for the given rows of `source`.
locate_cells <- function(source, rows, coords, sample, call) {
  own_coords <- is.null(coords) && !is.null(source$coords)
  if (own_coords) {
    rows <- placed_rows(source$coords, rows, call)
  }
  n_rows <- nrow(source$table)
  table <- if (identical(rows, seq_len(n_rows))) source$table else source$table[rows, , drop = FALSE]
  positions <- if (own_coords) {
    cell_coordinates(data.frame(x = source$coords[rows, 1], y = source$coords[rows, 2]), c("x", "y"), "coords", call)
  } else {
    cell_coordinates(table, coords %||% coordinate_columns(table, call), "coords", call)
  }
  samples <- find_samples(table, positions, sample, source$sample[rows], source$sample_source, call)
  list(
    table = table, ids = source$ids[rows], coords = positions, sample = samples$sample,
    sample_source = samples$source, rows = rows, n_rows = n_rows
  )
}

placed_rows <- function(coords, rows, call) {
  placed <- rows[!is.na(coords[rows, 1]) & !is.na(coords[rows, 2])]
  if (length(placed) == 0) {
    abort_smide(
      c("No cell of {.arg x} has a position.", i = "Name two columns of its metadata in {.arg coords}."),
      "coordinates",
      call = call
    )
  }
  if (length(placed) < length(rows)) {
    inform_smide("Leaving out {length(rows) - length(placed)} cell{?s} with no position.", "coordinates")
  }
  placed
}

# `x` and `y`, or else the pair that a platform's own software writes, in any letter case.
coordinate_columns <- function(table, call) {
  usual <- list(
    c("x", "y"), c("sdimx", "sdimy"), c("x_slide_mm", "y_slide_mm"), c("centerx_global_px", "centery_global_px"),
    c("x_centroid", "y_centroid"), c("center_x", "center_y"), c("pxl_col_in_fullres", "pxl_row_in_fullres"),
    c("imagecol", "imagerow")
  )
  if (all(usual[[1]] %in% names(table))) {
    return(usual[[1]])
  }
  pair <- Find(function(pair) all(pair %in% tolower(as_utf8(names(table)))), usual)
  if (is.null(pair)) {
    abort_smide(
      c(
        "Found no coordinates: there are no columns {.val x} and {.val y}.",
        i = "Name two columns in {.arg coords}. The columns include {.val {utils::head(names(table), 12)}}."
      ),
      "coordinates",
      call = call
    )
  }
  columns <- names(table)[match(pair, tolower(as_utf8(names(table))))]
  inform_smide("Taking the coordinates from {.val {columns}}.", "coordinates")
  columns
}

# The samples that the user names; else the object's own; else those of a usual slide column. An object that has
# one label for all its cells names no samples.
find_samples <- function(table, coords, sample, own, own_source, call) {
  from_column <- function(column) {
    list(sample = cell_samples(table, column, coords, named = TRUE, "sample", call), source = column)
  }
  if (!is.null(sample)) {
    return(from_column(if (!isFALSE(sample)) sample))
  }
  if (!anyNA(own) && length(unique(own)) > 1) {
    found <- list(sample = as_labels(own), source = own_source)
  } else {
    found <- from_column(choose_slide_column(table, call))
    if (!is.null(found$source)) {
      inform_smide("Treating the {nlevels(found$sample)} values of {.val {found$source}} as samples.", "samples")
    }
  }
  check_samples_apart(table, coords, found, call)
  found
}

varying_columns <- function(table, columns) {
  varies <- function(values) is.atomic(values) && sum(!is.na(unique(values))) > 1
  Filter(function(column) varies(table[[column]]), columns)
}

choose_slide_column <- function(table, call) {
  columns <- varying_columns(table, slide_columns(table))
  groupings <- lapply(table[columns], function(values) match(values, unique(values)))
  if (length(unique(groupings)) > 1) {
    abort_smide(
      c(
        "The columns {.val {columns}} divide the cells into samples in different ways.",
        i = "Name one in {.arg sample}, or set {.code sample = FALSE} for a single sample."
      ),
      "samples",
      call = call
    )
  }
  if (length(columns) > 0) columns[1]
}

# Slides that lie on top of each other within a sample would mix their cells. Merging Seurat objects records the
# slide in `orig.ident` alone.
check_samples_apart <- function(table, coords, found, call) {
  candidates <- setdiff(c(slide_columns(table), intersect("orig.ident", names(table))), found$source)
  check_slides_apart(table, candidates, coords, found$sample, "sample", call, pooled = "FALSE")
}
