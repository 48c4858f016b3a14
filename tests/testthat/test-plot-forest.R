tissue <- awkward_tissue(2000, n_samples = 3)
tissue$cells$sample <- c("Pooled", "b", "c")[as.integer(factor(tissue$cells$sample))]
fit <- fit_tissue(tissue, per_sample = TRUE, spatial = "none", max_leak_share = 1)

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

test_that("a joint fit shows each sample's own fit above its estimate", {
  joint <- fit_tissue(tissue, spatial = "none", max_leak_share = 1)
  rows_of <- function(table) table[table$target == awkward_names[1] & table$cell_type == "tumor", ]
  plot <- expect_silent(plot_forest(joint, awkward_names[1], "tumor", threads = 1))
  lines <- drawn(plot, "GeomLinerange")
  expected <- c(rows_of(as.data.frame(fit))$conf_low, rows_of(as.data.frame(joint))$conf_low)
  expect_equal(lines$xmin[order(-lines$y)], expected)
  expect_renders(plot)
})

test_that("what has no estimate in each sample gets an error that says what to do", {
  tissue$cells$age <- c(Pooled = 30, b = 40, c = 70)[tissue$cells$sample]
  by_age <- fit_tissue(tissue, ~age, spatial = "none", max_leak_share = 1, cell_types = "tumor")
  expect_error(plot_forest(by_age, awkward_names[1]), "plot_expression", class = "smide_error_samples")
  failed <- transform(as.data.frame(fit), log2_fold_change = NA_real_, status = "overlap")
  expect_error(plot_forest(failed, "gene_04"), "overlap", class = "smide_error_empty")
})
