# Are study designs tested honestly? Null genes for three treated against three control patients, and for a niche
# effect that differs between five samples but averages zero.
# Rscript validation/designs.R [patients] [patients_field] [patients_unneeded_field] [meta]

source("bench/common.R")
library(smiDE)

# Scales the numbers of genes, for a quick look.
effort <- as.numeric(Sys.getenv("EFFORT", 1))
families <- c("nbinom2", "poisson", "gaussian")
process <- list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")

# Samples of unequal sizes, each a strip of its own lattice.
study_cells <- function(sizes) {
  cells <- simulate_tissue(max(sizes) * length(sizes), 1, cell_types = 1, n_samples = length(sizes))$cells
  cells <- cells[sequence(rep(max(sizes), length(sizes))) <= rep(sizes, each = max(sizes)), ]
  cells$total_counts <- round(200 * cells$size_factor)
  cells
}

# Negative binomial with size 2 for every family. Nine in ten genes have a mean count between 0.1 and 1.4.
null_counts <- function(cells, n_genes, seed, ...) {
  simulate_tissue(
    cells = cells, n_genes = round(effort * n_genes), de_fraction = 0, marker_fraction = 0, leakage = 0,
    mean_count = 0.5, size = 2, seed = seed, ...
  )$counts
}

# As in spatial_de(), the Gaussian family takes normalized counts and no offset.
fit_family <- function(counts, cells, predictors, family, ...) {
  counts <- counts[, cells$cell_ID]
  if (family == "gaussian") counts <- counts %*% Matrix::Diagonal(x = mean(cells$total_counts) / cells$total_counts)
  colnames(counts) <- cells$cell_ID
  formula <- stats::reformulate(c(predictors, if (family != "gaussian") "offset(log(total_counts))"))
  smi_de(counts, cells, formula, family = family, verbose = FALSE, ...)
}

rejections <- function(p_value) {
  data.frame(
    Genes = length(p_value), Failed = sum(is.na(p_value)), `% at 0.05` = 100 * mean(p_value < 0.05, na.rm = TRUE),
    `% at 0.001` = 100 * mean(p_value < 0.001, na.rm = TRUE), check.names = FALSE
  )
}

compare_patients <- function(title, n_genes, field_sd, spatial_model) {
  cells <- study_cells(c(100, 120, 140, 160, 180, 200))
  cells$treatment <- c("control", "treated")[1 + as.integer(factor(cells$sample)) %% 2]
  rows <- Map(function(patient_sd, seed) {
    counts <- null_counts(cells, n_genes, seed, sample_sd = patient_sd, field_sd = field_sd, field_range = 0.03)
    do.call(rbind, lapply(families, function(family) {
      fit <- fit_family(counts, cells, "treatment + (1 | sample)", family, spatial_model = spatial_model)
      cbind(`Patient SD` = patient_sd, Family = family, rejections(results(fit, "pairwise")[[1]]$p.value))
    }))
  }, c(0, 0.1, 0.4), 1:3)
  print_table(do.call(rbind, rows), title, digits = 2)
}

pool_samples <- function() {
  cells <- study_cells(c(200, 300, 400, 600, 800))
  rows <- Map(function(niche_sd, seed) {
    counts <- null_counts(cells, 5000, seed, sample_sd = 0.3, sample_niche_sd = niche_sd / sqrt(2), field_sd = 0)
    fits <- lapply(split(cells, cells$sample), fit_family, counts = counts, predictors = "niche", family = "nbinom2")
    do.call(rbind, lapply(c("random", "fixed"), function(method) {
      cbind(`SD of the effect` = niche_sd, Method = method, rejections(meta_analysis(fits, method = method)$p_value))
    }))
  }, c(0, 0.1, 0.3, 0.6), 1:4)
  print_table(do.call(rbind, rows), "meta_analysis() of five samples", digits = 2)
}

run_jobs(list(
  patients = function() compare_patients("Three against three patients, no field", 10000, 0, NULL),
  patients_field = function() compare_patients("With a field of SD 0.6, and the GP", 4000, 0.6, process),
  patients_unneeded_field = function() compare_patients("With no field, but the GP", 2000, 0, process),
  meta = pool_samples
))
