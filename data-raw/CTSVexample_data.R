# Makes data/CTSVexample_data.rda. Run from the repository's root.

# With only 20 genes, a bright variable gene would bend the spots' totals, so those start lower.
baseline <- matrix(rep(c(8, 40), c(4, 16)), nrow = 20, ncol = 2)
spots <- smiDE::simulate_spots(
  n_genes = 20, n_types = 2, variable = 0.2, coords = expand.grid(x = 1:10, y = 1:10), baseline = baseline,
  dispersion = 0.02, dropout = 0.05
)
spe <- SpatialExperiment::SpatialExperiment(
  assays = list(counts = as.matrix(spots$counts)),
  spatialCoords = as.matrix(data.frame(spots$cells[c("x", "y")], row.names = spots$cells$cell_ID))
)
CTSVexample_data <- list(spe = spe, W = spots$proportions, truth = spots$truth + 0) # nolint: object_name_linter.
save(CTSVexample_data, file = "data/CTSVexample_data.rda", compress = "xz")
