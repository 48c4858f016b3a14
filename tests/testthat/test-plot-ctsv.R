spots <- simulate_spots(30, n_spots = 300, n_types = 3)
rownames(spots$counts)[1:3] <- awkward_names
result <- ctsv_of(spots)

test_that("the heat map leads with the variable genes and marks their tests", {
  plot <- plot_ctsv_heatmap(result, n_genes = 3, threshold = 0.001)
  expect_setequal(levels(plot$data$target), awkward_names)
  expect_equal(nrow(drawn(plot, "GeomPoint")), 3)
  expect_renders(plot)
  expect_renders(plot(result[result$cell_type == "type_1", ]))
})

test_that("the fitted pattern follows the simulated one", {
  plot <- plot_ctsv_pattern(result, awkward_names[1], "type_1")
  truth <- drop(scale(spots$cells[c("x", "y")]) %*% c(1.2, 0.6)) / log(2)
  slope <- coef(lm(plot$data$log2_fold_change ~ truth))[[2]]
  expect_equal(abs(slope), 1, tolerance = 0.2)
  expect_equal(is.na(plot$data$log2_fold_change), unname(spots$proportions[, 1] < 0.05))
  expect_renders(plot(ctsv_of(spots, patterns = "isotropic"), awkward_names[3]))
})

test_that("what cannot be drawn gets an error that says why", {
  expect_error(plot_ctsv_pattern(result, "gene_4"), "gene_04", class = "smide_error_argument")
  expect_error(plot_ctsv_pattern(as.data.frame(result), "gene_04"), "fitted patterns", class = "smide_error")
  expect_error(plot_ctsv_heatmap(result[0, ]), "no rows", class = "smide_error")
})

test_that("the counts and the called type's share are drawn beside its pattern", {
  plot <- plot_ctsv_pattern(result, awkward_names[2])
  expect_length(plot$patches$plots, 2)
  expect_equal(unique(plot$data$cell_type), "type_2")
  expect_equal(plot$data$share, unname(spots$proportions[, 2]))
  expect_equal(plot$data$count * attr(result, "analysis")$size_factors, unname(spots$counts[2, ]))
})
