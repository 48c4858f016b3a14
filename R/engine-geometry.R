# The engine's geometry. `coords` is an n x 2 double matrix and `sample` a factor or codes from 1.

# Cluster of each cell, and the center and sample of each cluster. `k` is the total over samples.
cluster_cells <- function(coords, sample, k, seed = 1, threads = 1L) {
  arguments <- list(coords = coords, sample = as.integer(sample), k = as.integer(k), seed = as.double(seed))
  clusters <- call_engine(rust_cluster_cells, arguments, threads)
  clusters$centers <- matrix(clusters$centers, ncol = 2)
  clusters
}

# A triangle mesh per sample, and each cell's `corners` and barycentric `weights` in it. `max_edge` and `margin`
# are for the inner part and the outer; a negative margin is a share of the sample's extent.
mesh_cells <- function(coords, sample, max_edge = NULL, margin = c(-0.05, -0.1), threads = 1L, call = caller_env()) {
  arguments <- list(
    coords = coords, sample = as.integer(sample),
    max_edge = if (!is.null(max_edge)) rep_len(as.double(max_edge), 2), margin = as.double(c(margin, 0)[1:2])
  )
  mesh <- call_engine(rust_mesh_cells, arguments, threads, call = call)
  mesh$nodes <- matrix(mesh$nodes, ncol = 2)
  threes <- c("triangles", "corners", "weights")
  mesh[threes] <- lapply(mesh[threes], matrix, ncol = 3)
  mesh
}

# Each cell's nearest other `cell`, and its `spacing`: the distance to the nearest other position.
nearest_cells <- function(coords, sample, threads = 1L) {
  call_engine(rust_nearest_cells, list(coords = coords, sample = as.integer(sample)), threads)
}

# The median spacing of cells; NA if no sample has two positions.
nearest_distance <- function(coords, sample, threads = 1L) {
  stats::median(nearest_cells(coords, sample, threads)$spacing, na.rm = TRUE)
}

# 6 median spacings hold about 40 cells in dense tissue. If no two cells are apart, any radius gives the same.
default_radius <- function(spacing) data.table::fcoalesce(6 * spacing, 1)

distance_to_targets <- function(coords, sample, is_target, threads = 1L) {
  arguments <- list(coords = coords, sample = as.integer(sample), is_target = as.integer(is_target))
  call_engine(rust_distance_to, arguments, threads)$distance
}
