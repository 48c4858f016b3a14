tissue <- simulate_tissue(3000, 2, cell_types = c("tumor", "T cell", "B cell", "stroma"), niches = 6, seed = 2)
cells <- tissue$cells
kind <- function(values, name = "v") {
  number_kind(name, as.numeric(values), list(coords = cbind(cells$x, cells$y), sample = rep(1L, nrow(cells))))
}

test_that("numbered patches are labels under any name, and counts of neighbors are amounts", {
  expect_identical(kind(factor(cells$niche)), "label")
  expect_identical(kind(as.integer(factor(cells$niche)) - 1), "label")
  for (radius in c(0.012, 0.02, 0.05)) {
    expect_identical(kind(count_neighbors(cells, "B cell", radius = radius)), "amount")
  }
  expect_identical(kind(round(30 * cells$x / max(cells$x))), "amount")
  expect_identical(kind(cells$total_counts + 20), "amount")
})

test_that("a name settles what the values leave open", {
  bands <- cut(cells$x, 3, labels = FALSE)
  expect_identical(kind(bands), "unclear")
  for (name in c("region", "seurat_clusters", "SCT_snn_res.0.8", "SpatialDomain", "LEIDEN")) {
    expect_identical(kind(bands, name), "label")
  }
  for (name in c("n_tumor", "nicheCount", "dose", "dist_to_region")) expect_identical(kind(bands, name), "amount")
})

test_that("spatial_de() takes cluster numbers as a factor, and asks where it cannot tell", {
  small <- de_tissue(niches = 3)
  small$cells <- transform(small$cells, region = as.integer(factor(niche)), v = cut(x, 3, labels = FALSE))
  quick <- function(formula) de_table(small, formula, spatial = "none")
  expect_identical(quick(~region), quick(~ factor(region)))
  expect_error(quick(~v), "factor\\(v\\)", class = "smide_error_formula")
  expect_identical(unique(quick(~ as.numeric(v))$contrast), "as.numeric(v)")
})
