# One small tissue, and the containers that users would keep it in.

small_tissue <- function(n_slides = 1) {
  spots <- simulate_spots(n_genes = 12, n_spots = 60 * n_slides, n_types = 2, seed = 4)
  rownames(spots$counts) <- paste0("G", 1:12)
  cells <- spots$cells
  cells$x <- rep(1:10, 6 * n_slides) + 0.25
  cells$y <- rep(rep(1:6, each = 10), n_slides) * 1.5
  cells$batch <- rep(paste0("s", seq_len(n_slides)), each = 60)
  list(counts = spots$counts, cells = cells, proportions = spots$proportions)
}

as_spatial_experiment <- function(tissue, assays = list(counts = tissue$counts), ...) {
  testthat::skip_if_not_installed("SpatialExperiment")
  SpatialExperiment::SpatialExperiment(
    assays = assays, spatialCoords = as.matrix(tissue$cells[c("x", "y")], rownames.force = FALSE), ...
  )
}

as_seurat <- function(tissue, columns = "batch") {
  testthat::skip_if_not_installed("SeuratObject")
  metadata <- data.frame(tissue$cells[columns], row.names = tissue$cells$cell_ID)
  SeuratObject::CreateSeuratObject(tissue$counts, meta.data = metadata)
}

as_fov <- function(cells, key, ...) {
  centroids <- SeuratObject::CreateCentroids(data.frame(x = cells$x, y = cells$y, cell = cells$cell_ID), ...)
  SeuratObject::CreateFOV(centroids, assay = "RNA", key = paste0(key, "_"))
}

with_images <- function(object, ...) {
  images <- list(...)
  for (name in names(images)) suppressWarnings(object[[name]] <- images[[name]])
  object
}

expect_same_tissue <- function(read, tissue) {
  testthat::expect_identical(read$ids, tissue$cells$cell_ID)
  testthat::expect_equal(read$counts, tissue$counts)
  testthat::expect_equal(read$coords, cbind(tissue$cells$x, tissue$cells$y))
}
