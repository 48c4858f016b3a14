# Saves a small object of each stored kind, with the tables that it gave, for tests/testthat/test-saved-objects.R.
# If that test fails, the layout has changed: raise `format_version`, and only then run this again.
# Rscript data-raw/fixtures.R

library(smiDE)

folder <- "tests/testthat/fixtures"
checkpoint <- file.path(folder, "checkpoint")
unlink(checkpoint, recursive = TRUE)

tissue <- simulate_tissue(n_cells = 240, n_genes = 6, cell_types = c("tumor", "T_cell"), n_samples = 3)
cells <- tissue$cells[c("cell_ID", "x", "y", "sample", "cell_type", "niche", "total_counts")]
pre <- pre_de(
  metadata = cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
  split_neighbors_by_colname = "sample", mm_radius = 0.015, verbose = FALSE
)
by_steps <- smi_de(tissue$counts, cells[cells$cell_type == "tumor", ],
  ~ niche + RankNorm(otherct_expr) + offset(log(total_counts)),
  pre_de_obj = pre, verbose = FALSE,
  spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
)
one_call <- spatial_de(tissue$counts, ~niche, cells, sample = "sample", checkpoint = checkpoint)

saveRDS(compress = "xz", file = file.path(folder, "saved.rds"), list(
  counts = tissue$counts, cells = cells, pre_de = pre, smi_de = by_steps, spatial_de = one_call,
  tables = list(smi_de = test_contrasts(by_steps), spatial_de = as.data.frame(one_call))
))
