#' Cluster cells by position
#'
#' Groups nearby cells by k-means on their coordinates, as the spatial models do before they give each cluster
#' one random effect. The clusters do not depend on the order of the cells, the unit or the origin, and the time
#' grows about linearly with the number of cells.
#'
#' @param metadata A data frame with a row per cell.
#' @param x_coord_col,y_coord_col The columns with the coordinates.
#' @param cluster_suffix Added to the names of the coordinates to name the cluster's center.
#' @param cluster_name The name of the new column of clusters.
#' @param k The number of clusters over all samples. Each sample gets its rounded share: at least one cluster, and
#'   at most one per distinct position.
#' @param k_prop_n The number of clusters as a share of the cells, used when `k` is `NULL`.
#' @param seed Another seed gives another clustering of the same quality. R's random state is not used.
#' @param split_neighbors_by_colname The column of slides or samples, which are clustered apart. `NULL` pools all
#'   cells. If it is not given and a usual slide column (`tissue`, `Run_Tissue_name`, `slide`, `slide_ID`, `sample`
#'   or `sample_id`) has values that overlap in space, the call stops and names that column.
#' @return A data.table with the cluster (an integer, unique across samples), the columns of `metadata`, and the
#'   two coordinates of the cluster's center. Rows are grouped by sample, in order of first appearance.
#' @examples
#' cells <- expand.grid(sdimx = 1:20, sdimy = 1:20)
#' xy_kmeans_clusters(cells, k_prop_n = 0.1)
#' @export
xy_kmeans_clusters <- function(metadata, x_coord_col = "sdimx", y_coord_col = "sdimy", cluster_suffix = "_cluster",
                               cluster_name = "k_cluster", k = NULL, k_prop_n = 0.25, seed = 1,
                               split_neighbors_by_colname = NULL) {
  check_cell_table(metadata)
  check_string(cluster_suffix, "cluster_suffix")
  check_string(cluster_name, "cluster_name")
  check_number(seed, "seed")
  coords <- cell_coordinates(metadata, list(x_coord_col, y_coord_col), c("x_coord_col", "y_coord_col"))
  sample <- cell_samples(
    metadata, split_neighbors_by_colname, coords, !missing(split_neighbors_by_colname), "split_neighbors_by_colname"
  )
  if (is.null(k)) {
    check_number(k_prop_n, "k_prop_n", min = 0, max = 1, above = TRUE)
    k <- floor(nrow(metadata) * k_prop_n)
  } else {
    check_number(k, "k", min = 1, max = nrow(metadata), whole = TRUE)
    if (!is.null(k_prop_n)) {
      warn_smide(c("{.arg k} overrides {.arg k_prop_n}.", i = "Set {.code k_prop_n = NULL} to confirm."), "argument")
    }
  }
  added <- c(cluster_name, paste0(c(x_coord_col, y_coord_col), cluster_suffix))
  if (anyDuplicated(c(added, x_coord_col, y_coord_col)) || !nzchar(cluster_name)) {
    abort_smide(
      "{.arg cluster_name} and {.arg cluster_suffix} must give three new names, not {.val {added}}.", "argument"
    )
  }
  replaced <- intersect(added, names(metadata))
  if (length(replaced) > 0) {
    warn_smide("Replacing the column{?s} {.val {replaced}} of {.arg metadata}.", "column")
  }

  clusters <- cluster_cells(coords, sample, k, seed, resolve_threads(NULL))
  rows <- order(match(sample, unique(sample)))
  cluster <- clusters$cluster[rows]
  new <- stats::setNames(list(cluster, clusters$centers[cluster, 1], clusters$centers[cluster, 2]), added)
  kept <- as.data.table(as.list(metadata)[!names(metadata) %in% added])[rows]
  data.table::setDT(c(new[1], kept, new[-1]))[]
}
