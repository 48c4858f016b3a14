# Saves a small fit of each kind in the installed version's format, with the tables that it gave, for
# tests/testthat/test-saved-objects.R. Run it once for each format that is released. No fixture is ever made again.
# Rscript data-raw/fixtures.R

library(smiDE)

tissue <- simulate_tissue(n_cells = 240, n_genes = 4, cell_types = c("tumor", "T_cell"), n_samples = 2)
cells <- tissue$cells[c("cell_ID", "x", "y", "sample", "cell_type", "niche", "total_counts")]
one_call <- function(...) spatial_de(tissue$counts, ~niche, cells, cell_types = "tumor", max_overlap_ratio = Inf, ...)
by_steps <- function(name) {
  smi_de(tissue$counts, cells[cells$cell_type == "tumor", ], ~ niche + offset(log(total_counts)),
    targets = "gene_1", verbose = FALSE,
    spatial_model = list(name = name, x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
  )
}
spots <- simulate_spots(n_genes = 4, n_spots = 80, n_types = 2)

fits <- list(
  spatial_de = list(
    bym2 = one_call(spatial = "bym2"), per_sample = one_call(spatial = "clusters", per_sample = TRUE),
    gaussian = one_call(spatial = "none", family = "gaussian")
  ),
  smi_de = lapply(c(spde = "GP_INLA", clusters = "Independent_clusters"), by_steps),
  ctsv = list(default = ctsv(spots$counts, spots$proportions, spots$cells))
)
tables <- list(
  spatial_de = lapply(fits$spatial_de, as.data.frame),
  smi_de = lapply(fits$smi_de, results, c("pairwise", "model_summary", "spatial_random_effect")),
  ctsv = lapply(fits$ctsv, as.data.frame)
)

path <- sprintf("tests/testthat/fixtures/fits-%d.rds", fits$spatial_de$bym2$format_version)
stopifnot(!file.exists(path))
saveRDS(list(fits = fits, tables = tables), path, compress = "xz")
