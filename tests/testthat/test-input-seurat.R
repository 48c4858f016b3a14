test_that("coordinates may be in the metadata alone", {
  tissue <- small_tissue()
  expect_same_tissue(resolve_study(as_seurat(tissue, c("x", "y"))), tissue)
  expect_error(resolve_study(as_seurat(tissue)), "Found no coordinates", class = "smide_error_coordinates")
  read <- resolve_study(get(load(shared_file("data", "objects", "seurat4_no_images.rda"))))
  expect_identical(dim(read$counts), c(960L, 2814L))
})

test_that("each field of view is a sample, and a crop belongs to its slide", {
  tissue <- small_tissue(2)
  object <- with_images(as_seurat(tissue),
    zoom = as_fov(tissue$cells[70:80, ], "zoom"), s1 = as_fov(tissue$cells[60:1, ], "a", nsides = 6L, radius = 0.3),
    s2 = as_fov(tissue$cells[61:120, ], "b")
  )
  read <- resolve_study(object)
  expect_same_tissue(read, tissue)
  expect_identical(as.character(read$sample), tissue$cells$batch)
})

test_that("cells outside every image are left out", {
  tissue <- small_tissue()
  object <- with_images(as_seurat(tissue), fov = as_fov(tissue$cells[11:60, ], "a"))
  expect_message(read <- resolve_study(object), "10 cells with no position")
  expect_identical(read$rows, 11:60)
  expect_equal(read$counts, tissue$counts[, 11:60])
})

test_that("outlines give their centers", {
  tissue <- small_tissue()
  object <- as_seurat(tissue)
  corners <- with(tissue$cells[rep(1:60, each = 4), ], data.frame(
    x = x + c(-0.2, 0.2, 0.2, -0.2), y = y + c(-0.2, -0.2, 0.2, 0.2), cell = cell_ID
  ))
  fov <- SeuratObject::CreateFOV(SeuratObject::CreateSegmentation(corners), assay = "RNA", key = "a_")
  expect_same_tissue(resolve_study(with_images(object, fov = fov)), tissue)
})

test_that("Visium images give full-resolution positions, with columns as x", {
  skip_if_not_installed("Seurat")
  tissue <- small_tissue()
  shared <- list(
    assay = "RNA", key = "slice_", image = array(0, c(2, 2, 3)), scale.factors = Seurat::scalefactors(1, 1, 0.5, 0.1)
  )
  spots <- with(tissue$cells, data.frame(tissue = 1, row = 1, col = 1, imagerow = y, imagecol = x, row.names = cell_ID))
  images <- list(do.call(methods::new, c("VisiumV1", shared, list(coordinates = spots))))
  if (utils::packageVersion("Seurat") >= "5.1.0") {
    boundaries <- as_fov(tissue$cells, "a")@boundaries
    images <- c(images, do.call(methods::new, c("VisiumV2", shared, list(boundaries = boundaries))))
  }
  for (image in images) {
    expect_same_tissue(resolve_study(with_images(as_seurat(tissue), slice = image)), tissue)
  }
})

test_that("merged slides that only orig.ident tells apart are not pooled silently", {
  tissue <- small_tissue(2)
  object <- as_seurat(tissue, c("x", "y"))
  object$orig.ident <- tissue$cells$batch
  expect_error(read_cells(object), "sample = \"orig.ident\"", class = "smide_error_samples")
})

test_that("raw counts are preferred to SCT, which serves when it is alone", {
  skip_if_not_installed("Seurat")
  tissue <- small_tissue()
  object <- as_seurat(tissue, c("x", "y"))
  object[["SCT"]] <- suppressWarnings(Seurat::CreateSCTAssayObject(counts = tissue$counts[1:8, ] * 2))
  SeuratObject::DefaultAssay(object) <- "SCT"
  expect_message(expect_same_tissue(resolve_study(object), tissue), "raw counts of assay \"RNA\"")
  object[["RNA"]] <- NULL
  expect_message(expect_equal(resolve_study(object)$counts, tissue$counts[1:8, ] * 2), "corrected counts")
})

test_that("an assay without counts is refused unless any values will do", {
  tissue <- small_tissue()
  object <- as_seurat(tissue, c("x", "y"))
  suppressWarnings(object[["scaled"]] <- SeuratObject::CreateAssayObject(data = log1p(tissue$counts)))
  expect_error(resolve_study(object, assay = "scaled"), "no raw counts", class = "smide_error_counts")
  expect_equal(resolve_study(object, assay = "scaled", raw = FALSE)$counts, log1p(tissue$counts))
})

test_that("split layers are joined in the object's order", {
  skip_if_not_installed("SeuratObject", "5.0.0")
  tissue <- small_tissue()
  object <- as_seurat(tissue, c("x", "y"))
  object[["RNA"]] <- split(object[["RNA"]], f = rep(c("b", "a"), 30))
  expect_same_tissue(resolve_study(object), tissue)
})
