test_that("metadata is matched to the matrix, whatever its order, class or place for ids", {
  tissue <- small_tissue()
  shuffled <- tissue$cells[c(31:60, 30:1), ]
  tables <- list(
    shuffled, data.table::as.data.table(shuffled), data.frame(shuffled[-1], row.names = shuffled$cell_ID),
    stats::setNames(shuffled, c("barcode", "x", "y", "batch"))
  )
  for (table in tables) {
    read <- resolve_study(tissue$counts, table)
    expect_same_tissue(read, tissue)
    expect_identical(class(read$table), "data.frame")
    expect_identical(shuffled$cell_ID[read$rows], read$ids)
  }
  expect_same_tissue(resolve_study(t(as.matrix(tissue$counts)), shuffled), tissue)
})

test_that("numbers serve as ids, and row numbers do not", {
  tissue <- small_tissue()
  expect_error(resolve_study(tissue$counts, tissue$cells[60:1, -1]), "does not say which cell", class = "smide_error")
  colnames(tissue$counts) <- tissue$cells$cell_ID <- 99971:100030 + 0
  expect_identical(resolve_study(tissue$counts, tissue$cells[60:1, ])$rows, 60:1)
})

test_that("cells on only one side are left out, with a message", {
  tissue <- small_tissue()
  expect_message(read <- resolve_study(tissue$counts, tissue$cells[-(1:5), ]), "5 columns")
  expect_equal(read$counts, tissue$counts[, -(1:5)])
  expect_identical(read$columns, 6:60)
  expect_message(read <- resolve_study(tissue$counts[, -2], tissue$cells), "1 cell that is not")
  expect_identical(read$rows, c(1L, 3:60))
})

test_that("control probes count toward neither the library size nor the default targets", {
  controls <- c("NegPrb3", "Negative10", "NegControlProbe-00002", "BLANK_0006", "Blank-1", "SystemControl7")
  expect_false(any(is_control_probe(c("NEGR1", "BLNK", "blanks", "Negr1"))))
  tissue <- small_tissue()
  rownames(tissue$counts)[1:6] <- controls
  expect_message(read <- resolve_study(tissue$counts, tissue$cells), "6 control probes")
  expect_equal(read$library_size, unname(Matrix::colSums(tissue$counts[7:12, ])))
  expect_identical(tissue_targets(read, NULL), 7:12)
  expect_identical(tissue_targets(read, c("G8", "NegPrb3", "G8")), c(8L, 1L))
  expect_error(tissue_targets(read, "g8"), "Did you mean \"G8\"", class = "smide_error_targets")
})

test_that("normalized values are refused unless any values will do", {
  tissue <- small_tissue()
  expect_error(resolve_study(log1p(tissue$counts), tissue$cells), "raw counts", class = "smide_error_counts")
  expect_equal(resolve_study(log1p(tissue$counts), tissue$cells, raw = FALSE)$counts, log1p(tissue$counts))
  expect_error(resolve_study(tissue$counts), "needs `metadata`", class = "smide_error")
})

test_that("a data frame alone gives cells in its own order", {
  cells <- small_tissue()$cells[60:1, c("x", "y")]
  expect_equal(read_cells(cells)$coords, cbind(cells$x, cells$y))
  names(cells) <- c("sdimx", "sdimy")
  expect_message(read_cells(cells), "sdimx")
  names(cells) <- c("left", "top")
  expect_error(read_cells(cells), "Found no coordinates", class = "smide_error_coordinates")
  expect_equal(read_cells(cells, coords = c("top", "left"))$coords, cbind(cells$top, cells$left))
  expect_error(read_cells(1:3), "must be a data frame", class = "smide_error")
})

test_that("samples come from a usual slide column, unless several disagree", {
  cells <- small_tissue(2)$cells
  cells$Slide <- cells$batch
  cells$tissue <- "lung"
  cells$sample_id <- rev(cells$batch)
  expect_message(read <- read_cells(cells), "2 values of \"Slide\"")
  expect_identical(as.character(read$sample), cells$batch)
  cells$sample_id <- rep(1:3, 40)
  expect_error(read_cells(cells), "\"Slide\" and \"sample_id\"", class = "smide_error_samples")
  expect_warning(expect_identical(nlevels(read_cells(cells, sample = "sample_id")$sample), 3L), "on top of")
  expect_identical(nlevels(read_cells(cells, sample = FALSE)$sample), 1L)
})
