# The cells' positions: which columns hold them, whether they are local to a field of view, and their depth.

# The `coords` of the given `rows` of `source`, which `table` holds, and the `columns` that they are from, if any.
default_positions <- function(source, table, rows, coords, call) {
  if (is.null(coords) && !is.null(source$coords)) {
    own <- data.frame(x = source$coords[rows, 1], y = source$coords[rows, 2])
    return(list(coords = cell_coordinates(own, c("x", "y"), "coords", call), columns = colnames(source$coords)[1:2]))
  }
  columns <- coords %||% coordinate_columns(table, call)
  list(coords = cell_coordinates(table, columns, "coords", call), columns = columns)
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

# The plain names of the pairs of columns that hold positions on the whole slide, and the reductions that do.
slide_position_columns <- list(
  c("sdimx", "sdimy"), c("xslidemm", "yslidemm"), c("centerxglobalpx", "centeryglobalpx"), c("xglobalpx", "yglobalpx"),
  c("xglobal", "yglobal"), c("globalx", "globaly")
)

# `x` and `y`, or else the pair that a platform's own software writes, in any letter case.
coordinate_columns <- function(table, call) {
  if (all(c("x", "y") %in% names(table))) {
    return(c("x", "y"))
  }
  usual <- c(list(c("x", "y")), slide_position_columns, list(
    c("xcentroid", "ycentroid"), c("centerx", "centery"), c("pxlcolinfullres", "pxlrowinfullres"),
    c("imagecol", "imagerow")
  ))
  columns <- Find(Negate(is.null), lapply(usual, find_columns, table = table))
  if (is.null(columns)) {
    abort_smide(
      c(
        "Found no coordinates: there are no columns {.val x} and {.val y}.",
        i = "Name two columns in {.arg coords}. The columns include {.val {utils::head(names(table), 12)}}."
      ),
      "coordinates",
      call = call
    )
  }
  inform_smide("Taking the coordinates from {.val {columns}}.", "coordinates")
  columns
}

# Positions on the slide, if there are some in which cells that seemed neighbors are far apart; else NULL.
# `reductions` is a named list of such positions that an object holds beside its table.
slide_positions <- function(survey, table, reductions) {
  pairs <- Filter(Negate(is.null), lapply(slide_position_columns, find_columns, table = table))
  options <- c(lapply(pairs, function(pair) as.matrix(table[pair])), unname(reductions))
  for (index in seq_along(options)) {
    coords <- unname(options[[index]][, 1:2, drop = FALSE])
    if (!is.numeric(coords) || !isTRUE(all(abs(coords) < 1e100))) next
    storage.mode(coords) <- "double"
    if (identical(coords, survey$coords)) next
    reach <- survey_cells(coords, survey$section, survey$probes)$distance[, 6]
    is_far <- distance_between(coords, survey$probes, survey$others[, 1]) > 3 * reach
    if (mean(is_far %in% TRUE) > 0.1) {
      inform_smide(
        "Taking the coordinates from {.val {c(pairs, names(reductions))[[index]]}}, since the default ones restart in
         each field of view.",
        "coordinates"
      )
      return(coords)
    }
  }
  NULL
}

# The column with a third coordinate, or NULL: an object's own, or one named like the `columns` of the other two.
depth_column <- function(table, columns, own) {
  alike <- c(sub("^x|x$", "z", plain_names(as.character(columns[1]))), "z")
  column <- c(own, unlist(lapply(alike, find_columns, table = table)))[1]
  if (!is.null(column) && is.numeric(table[[column]]) && all(is.finite(table[[column]]))) column
}

# Each cell's plane, if the depths fall into thin planes that lie on top of each other, with more than a cell's
# distance to its neighbor between them; else NULL.
depth_planes <- function(survey, depth) {
  depths <- sort(unique(depth))
  is_gap <- diff(depths) > stats::median(survey$distance[, 1], na.rm = TRUE)
  starts <- depths[c(TRUE, is_gap %in% TRUE)]
  plane <- findInterval(depth, starts)
  is_thin <- max(depth - starts[plane]) < min(diff(starts), Inf) / 2
  if (length(starts) > 1 && is_thin && min(tabulate(plane)) >= 10 && groups_mix(survey, plane) && lacks_order(survey)) {
    starts[plane]
  }
}

# In a thin section, neighbors differ in depth by less than their distance. A column that spreads much further than
# the tissue is wide is no coordinate in the same unit, and neither are the numbers of the focal planes of one layer.
check_thin <- function(survey, depth, column, call) {
  if (data.table::uniqueN(depth) <= 30 && !lacks_order(survey)) {
    return(invisible())
  }
  step <- stats::median(abs(depth[survey$probes] - depth[survey$others[, 1]]), na.rm = TRUE)
  width <- max(diff(range(survey$coords[, 1])), diff(range(survey$coords[, 2])))
  if (isTRUE(step > 1.5 * stats::median(survey$distance[, 6], na.rm = TRUE) && step < width / 2)) {
    abort_smide(
      c(
        "The third coordinate {.val {column}} spans several layers of cells, but the models are for flat sections.",
        i = "Cut the volume into slabs about one cell thick, and name their column in {.arg sample}.",
        i = "To ignore {.val {column}}, name the other two coordinates in {.arg coords}."
      ),
      "coordinates",
      call = call
    )
  }
}
