# A small tissue for the tests of `spatial_de()`, and that call on it.

de_tissue <- function(n_samples = 1, n_cells = 700, n_genes = 8, ...) {
  simulate_tissue(n_cells, n_genes, cell_types = c("tumor", "T cell"), n_samples = n_samples, seed = 3, ...)
}

de_fit <- function(tissue, formula = ~niche, ..., threads = 1) {
  suppressMessages(spatial_de(tissue$counts, formula, tissue$cells, ..., threads = threads))
}

de_table <- function(...) as.data.frame(de_fit(...))

# The formula that was fitted to the first cell type.
fitted_formula <- function(...) de_fit(..., spatial = "none", targets = "gene_1")$models[[1]]$fit$model$formula
