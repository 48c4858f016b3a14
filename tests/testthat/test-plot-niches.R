shares <- list(
  a = c(tumor = 8, T = 2), b = c(T = 5, B = 3, tumor = 2), c = c(T = 5, B = 4, DC = 1), d = c(DC = 6, B = 4),
  e = c(DC = 6, B = 4)
)
cells <- data.frame(
  x = rep(1:10, 5), y = rep(1:5, each = 10), niche = rep(names(shares), each = 10),
  cell_type = unlist(lapply(shares, function(n) rep(names(n), n)), use.names = FALSE)
)

test_that("niches are named after their most common types, and no two alike", {
  named <- name_niches(cells)
  expect_identical(levels(named), c("tumor", "T + B + tumor", "T + B + DC", "DC + B 1", "DC + B 2"))
  expect_identical(as.integer(named), rep(1:5, each = 10))
  expect_identical(name_niches(cells[50:1, ], rev(cells$niche)), rev(named))
  expect_error(name_niches(cells, 1:3), "50 cells", class = "smide_error_argument")
})

test_that("the map has every cell, and the table each type's share", {
  plot <- plot_niches(cells, unit = "mm")
  expect_equal(as.character(plot[[1]]$data$value), cells$niche)
  tiles <- composition_tiles(table(cells$niche, cells$cell_type))$data
  expect_equal(tiles$percent, c(100 * prop.table(table(cells$niche, cells$cell_type), 1)))
  expect_renders(plot)
})
