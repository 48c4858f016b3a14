test_that("niches come in patches of about the stated size, in every sample", {
  withr::local_seed(1)
  cells <- place_cells(5000, 2)
  coords <- cbind(cells$x, cells$y)
  niche <- patch_niches(coords, cells$sample, c("c", "a", "b"), size = 0.1)
  expect_identical(levels(niche), c("c", "a", "b"))
  expect_gt(min(prop.table(table(cells$sample, niche), 1)), 0.2)

  # Cells are in rows, so a step in the table is a step in the tissue.
  same_niche <- function(steps) mean(niche[1:2400] == niche[1:2400 + steps])
  expect_gt(same_niche(1), 0.85)
  expect_lt(same_niche(20), 0.45)
})

test_that("patches shrink until every niche has one", {
  withr::local_seed(1)
  coords <- cbind(runif(200), runif(200))
  expect_setequal(as.character(patch_niches(coords, NULL, letters[1:9], size = 2)), letters[1:9])
})
