# The table of pairs of neighbors.

# About 24 GB.
max_edge_rows <- 2.5e8

# A row per pair of neighbors and per cell: `to`, `from`, their positions, distance and weight, and then the
# `_from` and `_to` sides of each of `labels`, a named list of per-cell vectors.
edge_table <- function(search, ids, labels, threads) {
  search$limits[2] <- min(search$limits[2], 2 * max_edge_rows / length(ids))
  edges <- search_edges(search, 2 + 2 * length(labels), threads)
  at_to <- function(values) (if (is.object(values)) rep else rep.int)(values, edges$rows_per_cell)
  sides <- lapply(labels, function(values) list(values[edges$from], at_to(values)))
  sides <- as.list(unlist(sides, recursive = FALSE))
  names(sides) <- paste0(rep(names(labels), each = 2), c("_from", "_to"), recycle0 = TRUE)
  data.table::setDT(c(list(to = at_to(ids), from = ids[edges$from]), edges$numbers, sides))
}

#' Table of neighboring cells on one slide
#'
#' Finds every pair of cells within `radius` of each other. [pre_de()] does the same for many slides at once.
#'
#' @param dt A data frame with a row per cell, all in one coordinate system.
#' @param cellid_col The column of cell ids. Row names serve if there is no such column.
#' @param sdimx_col,sdimy_col The columns with the coordinates.
#' @param radius The greatest distance between neighbors, in the unit of the coordinates.
#' @inheritSection pre_de Limits
#' @return A data.table with the columns `from` and `to`, then `sdimx_begin` to `weight` as in the edge table of
#'   [pre_de()], then the other columns of `dt` for the cell `from`, then those for the cell `to`.
#' @examples
#' cells <- data.frame(
#'   cell_ID = c("a", "b", "c"), sdimx = c(0, 0.03, 0.1), sdimy = 0, type = c("T", "B", "T")
#' )
#' fast_make_all_neighbors(cells, radius = 0.05)
#' @export
fast_make_all_neighbors <- function(dt, cellid_col = "cell_ID", sdimx_col = "sdimx", sdimy_col = "sdimy",
                                    radius = 0.05) {
  check_cell_table(dt, "dt")
  ids <- cell_ids(dt, cellid_col, "cellid_col")
  coords <- cell_coordinates(dt, list(sdimx_col, sdimy_col), c("sdimx_col", "sdimy_col"))
  others <- as.list(as.data.table(as.list(dt)[!names(dt) %in% c(cellid_col, sdimx_col, sdimy_col)]))
  search <- radius_search(coords, rep(1L, length(ids)), radius, "radius")
  edges <- edge_table(search, ids, others, resolve_threads(NULL))
  from_sides <- 7L + 2L * seq_along(others)
  data.table::setcolorder(edges, c(2:1, 3:8, from_sides, from_sides + 1L))[]
}

check_edge_table <- function(edges, arg, call = caller_env()) {
  if (!is.data.frame(edges) || !all(c("from", "to") %in% names(edges))) {
    abort_smide(
      c(
        "{.arg {arg}} must be a table of neighbors with the columns {.field from} and {.field to}.",
        i = "Make it with {.fn pre_de} or {.fn fast_make_all_neighbors}."
      ),
      "neighbors",
      call = call
    )
  }
}

# A link from each of `ids` to each of its neighbors in `edges`: `cell` is the position in `ids`, `neighbor` the id,
# `row` the row of `edges`, and `forward` says that the cell is that row's `to`. A pair that the table lists in both
# directions counts once. `listed` marks the ids that are in the table at all.
edge_links <- function(edges, ids) {
  ends <- list(as_ids(edges[["to"]]), as_ids(edges[["from"]]))
  cells <- lapply(ends, data.table::chmatch, ids)
  rows <- lapply(cells, function(cell) which(!is.na(cell)))
  links <- data.table(
    cell = c(cells[[1]][rows[[1]]], cells[[2]][rows[[2]]]),
    neighbor = c(ends[[2]][rows[[1]]], ends[[1]][rows[[2]]]),
    row = unlist(rows), forward = rep(c(TRUE, FALSE), lengths(rows))
  )
  pairs <- data.table(links$cell, data.table::chmatch(links$neighbor, links$neighbor))
  kept <- which(links$neighbor != ids[links$cell] & !duplicated(pairs))
  c(lapply(links, `[`, kept), list(listed = tabulate(links$cell, length(ids)) > 0))
}

# The weight of each link, from the column of `edges` that the user's argument `arg` names; `NULL` means 1.
link_weights <- function(links, edges, column, arg, call = caller_env()) {
  if (is.null(column)) {
    return(rep(1, length(links$cell)))
  }
  check_string(column, arg, call = call)
  check_columns(edges, column, arg, "cell_adjacency_dt", call = call)
  weights <- edges[[column]][links$row]
  if (!is.numeric(weights) || !all(is.finite(weights) & weights >= 0)) {
    abort_smide(
      c(
        "The edge weights in column {.val {column}} must be finite and not negative between distinct cells.",
        i = "{.fn pre_de} gives finite weights even to cells at one position."
      ),
      "neighbors",
      call = call
    )
  }
  as.double(weights)
}

# Each cell's total of `values` over its links.
sum_by_cell <- function(values, cell, n_cells) {
  Matrix::rowSums(Matrix::sparseMatrix(cell, rep(1L, length(cell)), x = values, dims = c(n_cells, 1), repr = "T"))
}

# Weights that sum to 1 over each cell's links, unless they are all 0.
averaging_weights <- function(weights, cell, n_cells) {
  weights * reciprocal(sum_by_cell(weights, cell, n_cells))[cell]
}
