tissue <- awkward_tissue(2000, n_samples = 3, niches = c("core", "edge", "stroma"))
tissue$cells$depth <- tissue$cells$y + 0.1
tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
fit <- fit_tissue(tissue, spatial = "none")
results <- as.data.frame(fit)
gene <- with(results[results$cell_type == "tumor", ], target[which.min(p_value)])

test_that("a gene by niche shows the predictions beside each sample's means", {
  plot <- plot_expression(fit, gene, "tumor")
  ranges <- drawn(plot, "GeomPointrange")
  expected <- predict(fit, targets = gene, cell_types = "tumor")
  expect_equal(ranges[c("y", "ymin")], expected[c("estimate", "conf_low")], ignore_attr = TRUE)
  size <- cell_sizes(fit)[match(tumor$cell_ID, fit$tissue$ids)]
  size <- size / mean(size)
  by <- tumor[c("sample", "niche")]
  means <- c(tapply(tissue$counts[gene, tumor$cell_ID], by, sum) / tapply(size, by, sum))
  points <- drawn(plot, "GeomPoint")
  expect_equal(points$y[order(points$x)], means[!is.na(means)])
  expect_renders(plot_expression(fit, c(gene, awkward_names), c("tumor", "<u>T</u>")))
})

test_that("under a field, the predicted changes pass through the mean count", {
  spatial <- fit_tissue(tissue, spatial = "gp", cell_types = "tumor", targets = gene)
  plot <- plot_expression(spatial, gene)
  ranges <- drawn(plot, "GeomPointrange")
  expect_equal(diff(log(ranges$y)), diff(log(predict(spatial)$estimate)))
  expect_equal(weighted.mean(ranges$y, table(tumor$niche)), weighted.mean(plot$data$mean, plot$data$n_cells))
})

test_that("a gene against a number is the predicted curve, in the number's own unit", {
  curved <- fit_tissue(tissue, ~ poly(log(depth), 2), spatial = "none", cell_types = "tumor")
  plot <- plot_expression(curved, gene)
  band <- drawn(plot, "GeomRibbon")
  expected <- predict(curved, data.frame(depth = band$x), gene)$estimate
  expect_equal(diff(log(band$ymin * band$ymax) / 2), diff(log(expected)))
  expect_equal(range(band$x), unname(quantile(tumor$depth, c(0.02, 0.98))))
  expect_renders(plot)
})

test_that("dots show the share of cells with counts and the predicted change", {
  plot <- plot_dots(fit, n_genes = 6)
  dots <- plot$data[plot$data$target == gene & plot$data$cell_type == "tumor", ]
  expect_equal(dots$share, unname(c(tapply(tissue$counts[gene, tumor$cell_ID] > 0, tumor$niche, mean))))
  expect_equal(diff(dots$change), diff(log2(predict(fit, targets = gene, cell_types = "tumor")$estimate)))
  expect_equal(nlevels(plot$data$gene), 6)
  expect_renders(plot)
})

test_that("fits of each sample and of an earlier version can be drawn, whatever the options", {
  withr::local_options(scipen = -5, digits = 3)
  separate <- fit_tissue(tissue, per_sample = TRUE, spatial = "none", cell_types = "tumor")
  for (one in list(separate, readRDS(test_path("fixtures", "saved.rds"))$spatial_de)) {
    expect_renders(plot_expression(one, one$targets[4]))
    expect_renders(plot_dots(one, one$targets[1:4]))
  }
})

test_that("a gene that one sample's panel lacks is drawn from the others", {
  panels <- simulate_tissue(3000, 60, cell_types = c("T", "tumor"), n_samples = 3)
  lacking <- names(sort(-Matrix::rowSums(panels$counts)))[1:8]
  panels$counts[lacking, panels$cells$sample == "sample_3"] <- 0
  merged <- suppressMessages(fit_tissue(panels, spatial = "none", max_overlap_ratio = Inf, cell_types = "tumor"))
  rows <- as.data.frame(merged)
  rows <- rows[rows$target %in% lacking & !is.na(rows$p_value), ][1, ]
  plot <- plot_expression(merged, rows$target)
  expect_setequal(as.character(plot$data$unit), c("sample_1", "sample_2"))
  expect_equal(diff(log2(drawn(plot, "GeomPointrange")$y)), rows$log2_fold_change)
})

test_that("unknown genes and types are named", {
  expect_error(plot_expression(fit, "gene_4"), "gene_04", class = "smide_error_argument")
  expect_error(plot_dots(fit, cell_types = "tumour"), "tumor", class = "smide_error_argument")
})
