# Are study designs tested honestly? Null genes for three treated against three control patients, and for a niche
# effect that differs between five samples but averages zero.
# Rscript validation/designs.R [patients] [patients_field] [patients_unneeded_field] [meta] [terms] [units]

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
  suppressMessages(smi_de(counts, cells, formula, family = family, verbose = FALSE, ...))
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

pool_samples <- function(sizes) {
  cells <- study_cells(sizes)
  rows <- Map(function(niche_sd, seed) {
    counts <- null_counts(cells, 5000, seed, sample_sd = 0.3, sample_niche_sd = niche_sd / sqrt(2), field_sd = 0)
    fits <- lapply(split(cells, cells$sample), fit_family, counts = counts, predictors = "niche", family = "nbinom2")
    do.call(rbind, lapply(c("random", "fixed"), function(method) {
      cbind(`SD of the effect` = niche_sd, Method = method, rejections(meta_analysis(fits, method = method)$p_value))
    }))
  }, c(0, 0.1, 0.3, 0.6), 1:4)
  print_table(do.call(rbind, rows), paste("meta_analysis() of samples with", toString(sizes), "cells"), digits = 2)
}

# The default call, but for the leakage that these single-type tissues do not have.
default_rates <- function(counts, cells, formula, terms, ...) {
  fit <- suppressMessages(spatial_de(counts, formula, cells, adjust_neighbors = FALSE, max_overlap_ratio = Inf, ...))
  replicates <- summary(fit)$replicates
  do.call(rbind, lapply(terms, function(term) {
    units <- paste(replicates$n_units, replicates$unit)[replicates$term == term]
    test <- as.data.frame(fit, "joint", term)
    cbind(Formula = deparse1(formula), Term = term, Replicates = units, rejections(test$p_value))
  }))
}

# Eight patients, half of them treated. Each has its own level and its own niche effect.
order_terms <- function() {
  cells <- study_cells(rep(c(150, 200, 250, 300), 2))
  cells$patient <- cells$sample
  cells$treatment <- c("control", "treated")[1 + (as.integer(factor(cells$sample)) > 4)]
  counts <- null_counts(cells, 2000, 1, sample_sd = 0.4, sample_niche_sd = 0.3, field_sd = 0.3)
  rows <- list(
    default_rates(counts, cells, ~ treatment * niche, c("treatment", "niche", "treatment:niche")),
    default_rates(counts, cells, ~ niche * treatment, c("treatment", "niche", "niche:treatment")),
    default_rates(counts, cells, ~ niche + (1 | patient), "niche")
  )
  print_table(do.call(rbind, rows), "Any order of terms, in eight patients", digits = 2)
}

# Twelve sections, as slides or as the cores of one array. They come from twelve patients, or two each from six.
find_units <- function() {
  cells <- study_cells(rep(c(100, 150, 200), 4))
  core <- as.integer(factor(cells$sample))
  cells$treatment <- c("control", "treated")[1 + (core > 6)]
  by_core <- null_counts(cells, 2000, 1, sample_sd = 0.4, field_sd = 0.3)
  step <- 1.6 * diff(range(cells$x))
  array <- cells[names(cells) != "sample"]
  array[c("x", "y")] <- cells[c("x", "y")] + step * cbind((core - 1) %% 4, (core - 1) %/% 4)
  patient <- paste0("P", (core + 1) %/% 2)
  by_patient <- null_counts(
    transform(array, sample = patient), 2000, 2,
    sample_sd = 0.4, sample_niche_sd = 0.3, field_sd = 0
  )
  both <- c("treatment", "niche")
  rows <- list(
    cbind(Study = "Array, no column", default_rates(by_core, array, ~treatment, "treatment")),
    cbind(Study = "Array, two cores each", default_rates(by_patient, cbind(array, patient), ~ treatment + niche, both)),
    cbind(Study = "Two slides each", default_rates(by_patient, cbind(cells, patient), ~ treatment + niche, both))
  )
  print_table(do.call(rbind, rows), "Cores, sections and patients", digits = 2)
}

run_jobs(list(
  patients = function() compare_patients("Three against three patients, no field", 10000, 0, NULL),
  patients_field = function() compare_patients("With a field of SD 0.6, and the GP", 4000, 0.6, process),
  patients_unneeded_field = function() compare_patients("With no field, but the GP", 2000, 0, process),
  meta = function() lapply(list(c(200, 300, 400, 600, 800), c(3000, 3000, 80, 80, 80)), pool_samples),
  terms = order_terms,
  units = find_units
))
