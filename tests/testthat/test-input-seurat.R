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
  as_text <- transform(spots, imagerow = factor(imagerow), imagecol = as.character(imagecol))
  images <- c(images, do.call(methods::new, c("VisiumV1", shared, list(coordinates = as_text))))
  for (image in images) {
    expect_same_tissue(resolve_study(with_images(as_seurat(tissue), slice = image)), tissue)
  }
})

test_that("VisiumV2 spots have the image's column as x, whichever version of Seurat made them", {
  skip_if_not_installed("Seurat")
  cells <- small_tissue()$cells
  if (utils::packageVersion("Seurat") < "5.1.0") {
    where <- new.env()
    parent <- methods::getClass("FOV", where = asNamespace("SeuratObject"))
    methods::setClass("VisiumV2", contains = parent, where = where)
    withr::defer(methods::removeClass("VisiumV2", where))
  }
  as_visium <- function(cells, orientation) {
    parts <- list(
      boundaries = as_fov(cells, "a")@boundaries, molecules = list(), assay = "RNA", key = "a_",
      scale.factors = Seurat::scalefactors(1, 1, 0.5, 0.1)
    )
    image <- do.call(methods::new, c("VisiumV2", parts[names(parts) %in% methods::slotNames("VisiumV2")]))
    `attr<-`(image, "coords_x_orientation", orientation)
  }
  expect_equal(image_positions(as_visium(cells, "horizontal"))$coords, cbind(cells$x, cells$y))
  expect_equal(image_positions(as_visium(transform(cells, x = y, y = x), NULL))$coords, cbind(cells$x, cells$y))
})

test_that("an assay of niches or predictions gives way to the expression", {
  skip_if_not_installed("SeuratObject")
  tissue <- small_tissue()
  tissue$cells$kind <- rep(c("T_cell", "tumor"), 30)
  of_types <- matrix(1:120, 2, dimnames = list(c("T-cell", "tumor"), tissue$cells$cell_ID))
  assays <- list(
    around = SeuratObject::CreateAssayObject(counts = of_types),
    scores = SeuratObject::CreateAssayObject(data = rbind(of_types, max = 120) / 120)
  )
  for (name in names(assays)) {
    object <- as_seurat(tissue, c("x", "y", "kind"))
    object[[name]] <- assays[[name]]
    SeuratObject::DefaultAssay(object) <- name
    expect_message(expect_same_tissue(resolve_study(object), tissue), "assay \"RNA\"")
  }
})

test_that("among assays of different cells, the whole one with the labeled cells is chosen", {
  tissue <- small_tissue()
  tissue$cells$kind <- rep(c("a", NA), c(40, 20))
  object <- as_seurat(tissue, c("x", "y", "kind"))
  of_cells <- function(cells) SeuratObject::CreateAssayObject(counts = tissue$counts[, cells])
  # Only Seurat 5 lets `[[<-` add an assay of some of the cells.
  object@assays <- list(few = of_cells(1:15), bins16 = of_cells(41:60), bins8 = of_cells(1:40))
  for (default in names(object@assays)) {
    object@active.assay <- default
    expect_identical(suppressMessages(resolve_study(object, labels = "kind"))$assay, "bins8")
  }
})

test_that("merged slides that only orig.ident tells apart are not pooled silently", {
  tissue <- small_tissue(2)
  object <- as_seurat(tissue, c("x", "y"))
  object$orig.ident <- tissue$cells$batch
  expect_message(expect_identical(read_cells(object)$sample, factor(tissue$cells$batch)), "orig.ident")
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
