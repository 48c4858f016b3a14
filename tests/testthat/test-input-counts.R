test_that("every kind of matrix gives the same counts", {
  dense <- matrix(c(1, 2, 2, 0), 2, dimnames = list(c("a", "b"), c("c1", "c2")))
  expected <- Matrix::sparseMatrix(c(1, 2, 1), c(1, 1, 2), x = c(1, 2, 2), dimnames = dimnames(dense))
  unsorted <- expected
  unsorted@i <- c(1L, 0L, 0L)
  unsorted@x <- c(2, 1, 2)
  kinds <- list(
    unsorted, dense, `storage.mode<-`(dense, "integer"), as.data.frame(dense), as.table(dense), expected,
    methods::as(expected, "TsparseMatrix"), methods::as(expected, "RsparseMatrix"), methods::as(expected, "denseMatrix")
  )
  for (x in kinds) expect_identical(as_counts(x, "x"), expected)
  expect_error(as_counts(unname(dense), "x"), "needs a name", class = "smide_error_counts")
  expect_error(as_counts(dense[c(1, 1), ], "x"), "duplicate row names", class = "smide_error_duplicates")
  expect_error(as_counts(replace(dense, 2, NA), "x"), "1 missing or infinite value.*\"b\"")
  expect_error(as_counts(data.frame(gene = "a", c1 = 1), "x"), "only numbers")
  expect_silent(check_raw_counts(expected, "x"))
  expect_error(check_raw_counts(expected / -2, "x"), "3 negative values.*1 value with a fractional")
})

test_that("ids come from a column or from row names, and match either side of a matrix", {
  expect_identical(cell_ids(data.frame(id = c(1e5, 2.5)), "id", "arg"), c("100000", "2.5"))
  expect_identical(cell_ids(data.frame(x = 1, row.names = "a"), "id", "arg"), "a")
  expect_error(cell_ids(data.frame(ID = 1), "id", "arg"), "Did you mean \"ID\"")
  expect_error(cell_ids(data.frame(id = c(1, 1)), "id", "arg"), class = "smide_error_duplicates")
  expect_error(cell_ids(data.frame(id = c(1, NA)), "id", "arg"), class = "smide_error_ids")
  counts <- as_counts(matrix(1:3, 1, dimnames = list("g", c(7, 1e5, 3))), "x")
  expected <- list(counts = counts, columns = c(2L, NA, 1L))
  expect_identical(match_cells(counts, c("100000", "9", "7"), "x"), expected)
  expect_identical(match_cells(Matrix::t(counts), c("100000", "9", "7"), "x"), expected)
  expect_error(match_cells(counts, "c1", "x"), class = "smide_error_ids")
})

test_that("faults in coordinates and labels are named", {
  cells <- data.frame(x = 1:2, y = c(1, NA), z = c("1", "1,5"))
  expect_error(cell_coordinates(cells, c("x", "y"), "coords"), "1 missing or infinite coordinate")
  expect_error(cell_coordinates(cells, c("x", "z"), "coords"), "It holds \"1,5\"")
  expect_error(cell_coordinates(cells, c("x", "x"), "coords"), "two different columns")
  expect_warning(cell_labels(c("Tumor", NA, "tumor "), "type"), "differ only in case", class = "smide_warning_labels")
  expect_silent(cell_labels(factor("Tumor", c("Tumor", "tumor")), "type"))
})

test_that("slides that overlap must be named, and slides that only touch need not be", {
  cells <- scattered_tissue()$cells
  coords <- cbind(cells$sdimx, cells$sdimy)
  expect_error(cell_samples(cells, "tissue", coords, FALSE, "split"), "split = \"slide\"")
  expect_identical(cell_samples(cells, "slide", coords, FALSE, "split"), factor(cells$slide))
  expect_identical(nlevels(cell_samples(cells, NULL, coords, TRUE, "split")), 1L)
  cells$slide <- cells$sdimx > 0.15
  expect_identical(nlevels(cell_samples(cells, NULL, coords, FALSE, "split")), 1L)
  grid <- data.frame(Sample_ID = rep(1:2, each = 9))
  expect_error(cell_samples(grid, NULL, cbind(rep(1:9, 2), 0), FALSE, "split"), class = "smide_error_samples")
})

test_that("labels that look the same but are encoded differently get a warning", {
  expect_warning(cell_labels(c("B\u00fc", "Bu\u0308"), "niche"), "encoded", class = "smide_warning_labels")
  expect_warning(cell_labels(c("T", "\uff34"), "niche"), "encoded", class = "smide_warning_labels")
  expect_silent(cell_labels(c("B\u00fc", "Bu"), "niche"))
})
