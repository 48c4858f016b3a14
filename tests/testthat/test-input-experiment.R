test_that("a SpatialExperiment gives its counts, coordinates and samples", {
  tissue <- small_tissue(2)
  assays <- list(logcounts = log1p(tissue$counts), counts = as.matrix(tissue$counts))
  read <- resolve_study(as_spatial_experiment(tissue, assays, sample_id = tissue$cells$batch))
  expect_same_tissue(read, tissue)
  expect_identical(as.character(read$sample), tissue$cells$batch)
  expect_identical(read$assay, "counts")
})

test_that("a slide column serves when the object has one sample_id", {
  tissue <- small_tissue(2)
  object <- as_spatial_experiment(tissue)
  object$slide <- tissue$cells$batch
  expect_message(expect_identical(read_cells(object)$sample_source, "slide"), "as samples")
})

test_that("run-length encoded columns are read, with their levels", {
  tissue <- small_tissue(2)
  object <- as_spatial_experiment(tissue, sample_id = tissue$cells$batch)
  niche <- factor(rep(c("edge", "core"), 60), c("edge", "core"))
  object$niche <- S4Vectors::Rle(niche)
  expect_identical(read_cells(object)$table$niche, niche)
})

test_that("repeated barcodes and unnamed assays are read", {
  tissue <- small_tissue(2)
  colnames(tissue$counts) <- rep(colnames(tissue$counts)[1:60], 2)
  object <- as_spatial_experiment(tissue, list(log1p(tissue$counts), tissue$counts), sample_id = tissue$cells$batch)
  expect_message(read <- resolve_study(object), "no assay named")
  expect_equal(read$counts@x, tissue$counts@x)
  expect_error(resolve_study(object, assay = "count"), "\"count\", which is not", class = "smide_error_assay")
})

test_that("a SingleCellExperiment takes coordinates from its columns, and more columns from `metadata`", {
  skip_if_not_installed("SingleCellExperiment")
  tissue <- small_tissue()
  assays <- list(counts = DelayedArray::DelayedArray(tissue$counts))
  object <- SingleCellExperiment::SingleCellExperiment(assays, colData = as.list(tissue$cells[c("x", "y")]))
  colnames(object) <- tissue$cells$cell_ID
  extra <- data.frame(`my niche` = 60:1, row.names = rev(colnames(object)), check.names = FALSE)
  read <- resolve_study(object, extra)
  expect_true(is_on_disk(read$counts))
  read$counts <- `dimnames<-`(read_columns(read$counts, 1:60), dimnames(read$counts))
  expect_same_tissue(read, tissue)
  expect_identical(read$table[["my niche"]], 1:60)
})

test_that("objects as their authors saved them are read, or refused for the real cause", {
  skip_if_not_installed("SpatialExperiment")
  open <- function(name) get(load(shared_file("data", "objects", name)))
  expect_identical(dim(resolve_study(open("spe_data_frame_assay.rda"))$counts), c(50L, 2661L))
  normalized <- open("spe_normalised_only.rda")
  expect_error(resolve_study(normalized), "no raw counts.*volnorm", class = "smide_error_counts")
  expect_message(expect_identical(resolve_study(normalized, raw = FALSE)$assay, "volnorm"))
  expect_identical(dim(read_cells(normalized)$coords), c(6509L, 2L))
})
