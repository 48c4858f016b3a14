max_overlap_rows <- 1e8

#' How much of a gene's signal could come from neighboring cells
#'
#' Segmentation errors give a cell transcripts of its neighbors. For each gene and cell type, the overlap ratio
#' divides the expression around the type's cells, in cells of other types, by the expression in its own. A gene with
#' a ratio above 1 is brighter next door, and the paper leaves it out of that type's analysis. That also loses about
#' half of the genes that all types express alike, so [spatial_de()] measures the leak itself; see [estimate_leakage()].
#'
#' @param assay_matrix Expression, genes by cells, used as given.
#' @param metadata A data frame with a row per cell. Cells that are not in `assay_matrix` are left out.
#' @param adjacency_matrix A cell-by-cell matrix named by id, in place of coordinates and a radius. Two cells are
#'   neighbors if either of their entries is positive.
#' @param cluster_col The column of cell types. Of the two default names, the first that exists is used.
#' @param cellid_col The column of cell ids. Row names serve if there is no such column.
#' @param grouping_col Columns whose combinations get their own ratios. Neighbors must be in the same group.
#' @param sdimx_col,sdimy_col The columns with the coordinates.
#' @param radius The greatest distance between neighbors, in the unit of the coordinates. One that gives a mean of
#'   under 0.1 or over 1,000 neighbors per cell is refused.
#' @param split_neighbors_by_colname The column of slides or samples; neighbors must share one. `NULL` pools all
#'   cells. If it is not given and a usual slide column (`tissue`, `Run_Tissue_name`, `slide`, `slide_ID`, `sample`
#'   or `sample_id`) has values that overlap in space, the call stops and names that column.
#' @param verbose Whether to say how many neighbors were found.
#' @return A data.table with a row per group, type and gene:
#'   * `target`: the gene.
#'   * `avg_neighbor_othercluster`: each cell's mean over its neighbors of other types (0 if it has none), averaged
#'     over the cells of the type.
#'   * `avg_cluster`: the mean over the cells of the type.
#'   * The type, and the grouping columns (`all_data` if there are none).
#'   * `ratio`: the first mean over the second.
#' @examples
#' tissue <- simulate_tissue(n_cells = 500, n_genes = 20)
#' ratios <- overlap_ratio_metric(tissue$counts, tissue$cells,
#'   cluster_col = "cell_type", sdimx_col = "x", sdimy_col = "y", radius = 0.05
#' )
#' ratios[ratios$cell_type == "macrophage" & ratios$ratio < 1, ]
#' @export
overlap_ratio_metric <- function(assay_matrix, metadata, adjacency_matrix = NULL,
                                 cluster_col = c("RNA_nbclust_clusters", "spatialClusteringAssignments"),
                                 cellid_col = "cell_ID", grouping_col = NULL, sdimx_col = NULL, sdimy_col = NULL,
                                 radius = NULL, split_neighbors_by_colname = NULL, verbose = FALSE) {
  check_cell_table(metadata)
  check_flag(verbose, "verbose")
  if (missing(cluster_col)) {
    cluster_col <- c(intersect(cluster_col, names(metadata)), cluster_col)[1]
  }
  ids <- cell_ids(metadata, cellid_col, "cellid_col")
  type <- cell_types(metadata, cluster_col, "cluster_col")
  groups <- overlap_groups(metadata, grouping_col)
  expression <- match_cells(as_counts(assay_matrix, "assay_matrix"), ids, "assay_matrix")
  inform_absent(sum(is.na(expression$columns)))
  kept <- which(!is.na(expression$columns))
  group <- combination_codes(groups)

  if (is.null(adjacency_matrix)) {
    if (is.null(sdimx_col) || is.null(sdimy_col) || is.null(radius)) {
      abort_smide(
        "Give {.arg sdimx_col}, {.arg sdimy_col} and {.arg radius}, or an {.arg adjacency_matrix}.", "argument"
      )
    }
    coords <- cell_coordinates(metadata, list(sdimx_col, sdimy_col), c("sdimx_col", "sdimy_col"))
    sample <- cell_samples(metadata, split_neighbors_by_colname, coords, TRUE, "split_neighbors_by_colname")
    sample <- combination_codes(list(sample, group))
    if (missing(split_neighbors_by_colname)) {
      check_slides_apart(metadata, slide_columns(metadata), coords, sample, "split_neighbors_by_colname", environment())
    }
    neighbors <- radius_search(coords[kept, , drop = FALSE], sample[kept], radius, "radius")
  } else {
    neighbors <- neighbor_pairs(adjacency_matrix, ids[kept], group[kept])
  }

  # Each type within each group is a unit with its own ratios, and its first cell supplies its labels.
  unit <- replace(combination_codes(list(group, type)), is.na(type), NA)[kept]
  first <- which(!duplicated(unit) & !is.na(unit))
  first <- first[order(match(group[kept][first], group[kept]))]
  unit <- factor(match(unit, unit[first]), seq_along(first))
  check_type_count(unit, floor(max_overlap_rows / nrow(expression$counts)))
  means <- overlap_means(expression$counts, expression$columns[kept], 1, unit, neighbors, resolve_threads(NULL))
  if (verbose) {
    inform_smide("Found {signif(means$neighbors_per_cell, 3)} neighbors per cell.", "progress")
  }
  labels <- c(stats::setNames(list(as.character(type)), cluster_col), groups)
  overlap_table(means, lapply(labels, `[`, kept[first]))
}

overlap_groups <- function(metadata, columns, call = caller_env()) {
  if (length(columns) == 0) {
    return(list(all_data = rep("all_cells", nrow(metadata))))
  }
  check_columns(metadata, columns, "grouping_col", call = call)
  lapply(rlang::set_names(unique(columns)), function(column) cell_column(metadata, column, "grouping_col", call))
}

# A symmetric sparse matrix with an entry for each pair of distinct neighbors in the same group.
neighbor_pairs <- function(adjacency, ids, group, call = caller_env()) {
  adjacency <- adjacency_among(adjacency, ids, "adjacency_matrix", call)
  row <- adjacency@i + 1L
  column <- rep.int(seq_along(ids), diff(adjacency@p))
  adjacency@x <- as.double(adjacency@x > 0 & row != column & group[row] == group[column])
  dimnames(adjacency) <- list(NULL, NULL)
  adjacency <- Matrix::drop0(adjacency)
  mirrored <- Matrix::t(adjacency)
  if (identical(adjacency@i, mirrored@i) && identical(adjacency@p, mirrored@p)) {
    return(adjacency)
  }
  warn_smide(
    c("{.arg adjacency_matrix} is not symmetric.", i = "Two cells count as neighbors if either lists the other."),
    "neighbors"
  )
  as_sparse(adjacency + mirrored)
}

overlap_table <- function(means, labels) {
  genes <- rownames(means$own)
  rows <- order_labels(genes)
  stack <- function(values) as.vector(values[rows, ])
  data.table::setDT(c(
    list(
      target = rep(genes[rows], ncol(means$own)),
      avg_neighbor_othercluster = stack(means$neighbor), avg_cluster = stack(means$own)
    ),
    lapply(labels, rep, each = length(genes)),
    list(ratio = stack(means$ratio))
  ))[]
}
