tissue <- awkward_tissue(n_samples = 2)
tissue$cells$depth <- tissue$cells$y + (tissue$cells$niche == "stroma")
tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
fit <- fit_tissue(tissue)

mapped <- function(fit, show, ...) {
  data <- plot_gene(fit, awkward_names[1], "tumor", show = show, threads = 1, ...)$data
  data$value[match(intersect(tumor$cell_ID, data$cell_ID), data$cell_ID)]
}

test_that("the maps show each cell's predictor and scaled counts", {
  expect_equal(as.character(mapped(fit, "predictor")), as.character(tumor$niche))
  scaled <- tissue$counts[1, tumor$cell_ID] * mean(tissue$cells$total_counts) / tumor$total_counts
  expect_equal(mapped(fit, "expression"), unname(scaled))
  expect_length(mapped(fit, "field", samples = "sample_2"), sum(tumor$sample == "sample_2"))
  expect_renders(plot(fit, awkward_names[3], threads = 1))
})

test_that("a numeric predictor is drawn in its own unit, whatever else is in the model", {
  expect_equal(mapped(fit_tissue(tissue, ~ sqrt(depth) + niche, spatial = "none"), "predictor"), tumor$depth)
})

test_that("samples that were fitted one by one are drawn together", {
  separate <- fit_tissue(tissue, per_sample = TRUE, spatial = "none")
  expect_equal(as.character(mapped(separate, "predictor")), as.character(tumor$niche))
  expect_renders(plot_gene(separate, awkward_names[2], threads = 1))
  expect_error(mapped(separate, "field"), "spatial model", class = "smide_error_empty")
})

test_that("many cells are pooled in squares that keep the picture", {
  cells <- withr::with_seed(1, data.frame(x = runif(50000), y = runif(50000), residual = rnorm(50000)))
  cells <- transform(cells, sample = factor("a"), predictor = factor(x > 0.5), expression = 10 * y, field = x)
  bins <- bin_cells(cells, 2)
  expect_lt(nrow(bins), 11000)
  expect_lt(max(abs(bins$field - bins$x)), bins$side[1])
  expect_equal(sd(bins$residual), 1, tolerance = 0.03)
  expect_gt(mean((bins$x > 0.5) == (bins$predictor == "TRUE")), 0.99)
  expect_renders(tissue_map(bins, bins, "predictor", "nbinom2", 2))
})

test_that("the other cells lie underneath, and the scale bar has the length that it says", {
  plot <- plot_gene(fit, "gene_04", "tumor", "sample_1", show = "expression", unit = "mm")
  own <- tissue$cells[tissue$cells$sample == "sample_1", ]
  expect_equal(sort(drawn(plot, "GeomPoint")$x), sort(own$x[own$cell_type != "tumor"] - min(own$x)))
  bar <- drawn(plot, "GeomSegment")
  expect_identical(drawn(plot, "GeomText")$label, paste(bar$xend - bar$x, "mm"))
})

test_that("unknown genes, samples and maps are named", {
  expect_error(plot_gene(fit, "gene_4"), "gene_04", class = "smide_error_argument")
  expect_error(plot_gene(fit, "gene_04", samples = "c"), "samples", class = "smide_error_argument")
  expect_error(plot_gene(fit, "gene_04", show = "counts"), "show", class = "smide_error_argument")
})
