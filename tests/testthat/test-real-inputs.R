# The scripts that users of the original packages have are run as they are written down, from the shared folder.
test_that("scripts for the original smiDE run as they are", {
  lines <- readLines(shared_file("compatibility.md"))
  lines <- lines[seq(grep("^## 8", lines), grep("^## 9", lines))]
  scripts <- Map(function(from, to) lines[seq(from + 1, to - 1)], grep("^```r$", lines), grep("^```$", lines))
  tissue <- simulate_tissue(1500, 12, cell_types = c("tumor", "T"), niches = 3, n_samples = 2)
  cells <- with(tissue$cells, data.frame(
    cell_ID, cell_type, niche,
    sdimx = x, sdimy = y, slide = sample, total = total_counts
  ))
  session <- list2env(list(counts = tissue$counts, cells = cells), parent = globalenv())
  withr::local_package("smiDE")
  results <- lapply(scripts, function(script) {
    suppressWarnings(suppressMessages(eval(parse(text = script), session)), classes = "smide_warning_deprecated")
  })
  expect_length(results, 3)
  expect_false(is.unsorted(results[[1]]$p.value))
  expect_identical(dim(results[[3]]), c(nrow(session$tcells), 3L))
})

test_that("objects as their authors saved them give results, or an error that names the cause", {
  skip_if_not_installed("SeuratObject")
  skip_if_not_installed("SpatialExperiment")
  saved <- function(name) get(load(shared_file("data", "objects", paste0(name, ".rda"))))
  run <- function(x, ...) {
    suppressMessages(spatial_de(x, ~x, ..., targets = rownames(x)[1:5], max_overlap_ratio = Inf, threads = 1))
  }
  expect_answers <- function(fit) expect_gt(sum(summary(fit)$cell_types$tested, na.rm = TRUE), 0)
  expect_answers(run(saved("seurat4_no_images"), cell_types = "macrophage"))
  expect_error(run(saved("spe_data_frame_assay")), "Did you mean \"celltypes\"", class = "smide_error_column")
  expect_answers(run(saved("spe_data_frame_assay"), cell_type = "celltypes", cell_types = "Stromal"))
  normalized <- saved("spe_normalised_only")
  expect_error(run(normalized, cell_type = "celltype"), "no raw counts", class = "smide_error_counts")
  expect_answers(run(normalized, cell_type = "celltype", cell_types = "Astrocyte", family = "gaussian"))
})

test_that("no cell has a neighbor in another mouse, though their coordinates overlap", {
  cortex <- readRDS(shared_file("data", "starmap_cortex.rds"))
  fit <- de_fit(cortex, ~region, spatial = "none", targets = rownames(cortex$counts)[1])
  expect_identical(nlevels(fit$tissue$sample), 3L)
  alone <- lapply(split(cortex$cells, cortex$cells$sample), count_neighbors, radius = fit$tissue$radius)
  expect_equal(fit$settings$neighbors_per_cell, mean(unlist(alone)))
  cells <- fit$models[[1]]$cells
  links <- Matrix::summary(lag_covariate(fit$tissue, cells, rep(1, nrow(cortex$cells)))$weights)
  expect_identical(fit$tissue$sample[cells[links$i]], fit$tissue$sample[links$j])
})
