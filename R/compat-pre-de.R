#' Find each cell's neighbors
#'
#' Finds all pairs of cells within a radius on each slide. `smi_de()` builds its neighbor variables, such as
#' `otherct_expr` and `leakage`, from the result. Give it all the cells, not only those to be modeled.
#'
#' @param adjacencies_only `TRUE` finds the neighbors, which is all that `smi_de()` needs. `FALSE` also computes
#'   every gene's neighbor expression, which takes much more memory.
#' @param metadata A data frame with a row per cell.
#' @param ref_celltype With `adjacencies_only = FALSE`: the types whose cells get neighbor expression, or `"all"`.
#' @param cell_type_metadata_colname The column of cell types. A cell without one counts as a neighbor of another type.
#' @param weight_colname With `adjacencies_only = FALSE`: the column of the edge table that weights each neighbor, by
#'   default the inverse distance. `NULL` gives weight 1. `adjacency_counts_by_ct` counts heads unless you name one.
#' @param cellid_colname The column of cell ids. Row names serve if there is no such column.
#' @param sdimx_colname,sdimy_colname The columns with the coordinates.
#' @param split_neighbors_by_colname The column of slides or samples; neighbors must share one. `NULL` pools all
#'   cells. If it is not given, `tissue` is used where it exists, and the call stops if another usual slide column
#'   (`Run_Tissue_name`, `slide`, `slide_ID`, `sample` or `sample_id`) has values that overlap in space.
#' @param mm_radius The greatest distance between neighbors, in the unit of the coordinates, whatever that is.
#' @param counts,normalized_data With `adjacencies_only = FALSE`: raw counts, genes by cells, and the values to sum.
#'   Those default to the counts scaled to the mean library size.
#' @param verbose Whether to say what was found.
#' @inheritParams measure_neighbor_expression_by_celltype
#' @section Limits:
#' Every cell within the radius is a neighbor. A radius that gives a mean of under 0.1 or over 1,000 neighbors per cell
#' is taken for one in the wrong unit and refused, as is an edge table of over 250 million rows.
#' @return A list of class `prede`:
#'   * `nblist`: `NULL`, or what [measure_neighbor_expression_by_celltype()] returns.
#'   * `cell_adjacency_dt`: a data.table with a row per pair: the ids `to` (the earlier row of `metadata`) and `from`,
#'     the positions of `from` (`sdimx_begin`, `sdimy_begin`) and `to` (`sdimx_end`, `sdimy_end`), `distance`,
#'     `weight` (its inverse), and the slide and type of both cells. Cells at one position are weighted as if 1% of
#'     the radius apart. Each cell also has a row to itself, with infinite weight, which enters no covariate.
#' @examples
#' tissue <- simulate_tissue(n_cells = 500, n_genes = 20)
#' pre_de(
#'   metadata = tissue$cells, cell_type_metadata_colname = "cell_type",
#'   sdimx_colname = "x", sdimy_colname = "y",
#'   split_neighbors_by_colname = "sample", verbose = FALSE
#' )
#' @export
pre_de <- function(adjacencies_only = TRUE, metadata, ref_celltype, cell_type_metadata_colname,
                   weight_colname = "weight", cellid_colname = "cell_ID", sdimx_colname = "sdimx",
                   sdimy_colname = "sdimy", split_neighbors_by_colname = "tissue", mm_radius = 0.05, counts = NULL,
                   normalized_data = NULL, verbose = TRUE, aggregation = "sum",
                   nb_celltypes_to_individually_calc = NULL) {
  check_flag(adjacencies_only, "adjacencies_only")
  check_flag(verbose, "verbose")
  check_given(missing(metadata), "metadata")
  check_given(missing(cell_type_metadata_colname), "cell_type_metadata_colname")
  check_cell_table(metadata)
  ids <- cell_ids(metadata, cellid_colname, "cellid_colname")
  type <- cell_types(metadata, cell_type_metadata_colname, "cell_type_metadata_colname")
  coords <- cell_coordinates(metadata, list(sdimx_colname, sdimy_colname), c("sdimx_colname", "sdimy_colname"))
  split <- split_neighbors_by_colname
  sample <- cell_samples(metadata, split, coords, !missing(split_neighbors_by_colname), "split_neighbors_by_colname")
  search <- radius_search(coords, sample, mm_radius, "mm_radius")
  if (!adjacencies_only) {
    check_given(missing(ref_celltype), "ref_celltype")
    check_given(is.null(counts) && is.null(normalized_data), "counts")
    plan <- nblist_plan(type, ref_celltype, nb_celltypes_to_individually_calc)
    arg <- if (is.null(normalized_data)) "counts" else "normalized_data"
    expression <- match_cells(as_counts(normalized_data %||% counts, arg), ids, arg)
  }

  pooled <- !isTRUE(split %in% names(metadata))
  labels <- if (pooled) list(all_data = as.character(sample)) else as.list(metadata)[split]
  labels[[cell_type_metadata_colname]] <- metadata[[cell_type_metadata_colname]]
  edges <- edge_table(search, ids, lapply(labels, unname), resolve_threads(NULL))
  if (verbose) {
    inform_smide("Found {signif(2 * (nrow(edges) / length(ids) - 1), 3)} neighbors per cell.", "progress")
  }
  nblist <- if (!adjacencies_only) {
    scale <- if (is.null(normalized_data)) library_scale(Matrix::colSums(expression$counts)) else 1
    adjacency <- edge_adjacency(edges, ids, weight_colname, !missing(weight_colname), aggregation)
    new_nblist(expression, scale, ids, type, adjacency, plan)
  }
  structure(
    list(nblist = nblist, cell_adjacency_dt = edges),
    class = c("list", "prede"), format_version = format_version,
    search = list(n_cells = length(ids), n_samples = nlevels(sample), radius = mm_radius),
    cell_types = list(column = cell_type_metadata_colname, labels = levels(type))
  )
}

#' @export
print.prede <- function(x, ...) {
  search <- attr(x, "search")
  writeLines(c(
    if (!is.null(search)) {
      cli::format_inline(
        "Neighbors within {search$radius} of {search$n_cells} cell{?s} in {search$n_samples} sample{?s}"
      )
    },
    cli::format_inline("$cell_adjacency_dt: {NROW(x$cell_adjacency_dt)} row{?s} of {names(x$cell_adjacency_dt)}"),
    if (is.null(x[["nblist"]])) "$nblist: NULL" else "$nblist:"
  ))
  if (!is.null(x[["nblist"]])) {
    print.neighborexpr(x[["nblist"]])
  }
  invisible(x)
}
