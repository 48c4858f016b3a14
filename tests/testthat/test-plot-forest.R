tissue <- awkward_tissue(2000, n_samples = 3)
tissue$cells$sample <- c("Pooled", "b", "c")[as.integer(factor(tissue$cells$sample))]
fit <- fit_tissue(tissue, per_sample = TRUE, spatial = "none", max_overlap_ratio = Inf)

test_that("the forest has each sample's interval above the pooled one", {
  rows_of <- function(table) table[table$target == awkward_names[1] & table$cell_type == "tumor", ]
  samples <- rows_of(as.data.frame(fit))
  pooled <- rows_of(meta_analysis(fit))
  plot <- plot_forest(fit, awkward_names[1], "tumor")
  lines <- drawn(plot, "GeomLinerange")
  lines <- lines[order(-lines$y), ]
  expect_equal(lines$xmin, c(samples$conf_low, pooled$conf_low))
  expect_equal(lines$xmax, c(samples$conf_high, pooled$conf_high))
  axis <- plot$scales$get_scales("y")
  expect_equal(axis$labels[match(lines$y, axis$breaks)], c(samples$sample, "Pooled"))
  expect_renders(plot_forest(as.data.frame(fit), awkward_names[3]))
})

test_that("a joint fit or a gene without estimates gets an error that says what to do", {
  expect_error(plot_forest(fit_tissue(tissue, spatial = "none"), "gene_04"), "per_sample", class = "smide_error")
  failed <- transform(as.data.frame(fit), log2_fold_change = NA_real_, status = "overlap")
  expect_error(plot_forest(failed, "gene_04"), "overlap", class = "smide_error_empty")
})
