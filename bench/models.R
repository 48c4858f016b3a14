# The cost of a gene under each model, through smi_de() and results(), against other packages.
#
# The cells are 5,900 regulatory T cells of the colon data, with a three-level niche and one
# covariate; the genes are simulated with a mean count of 0.5. Times are CPU seconds on one thread,
# set-up included. A peer fits the first few of our genes, and the table gives the largest gap
# between its estimate of a niche effect and ours, in our standard errors, to show that both did the same job.
#
# Jobs: fixed, mixed, gp, bayesian, threads, and large (50,000 cells), which runs only if named.

source("bench/common.R")
library(smiDE)

fixed_part <- ~ niche + covariate + offset(log(total_counts))
compared_term <- "nicheb"

colon_cells <- function(n_cells = 5900, cell_type = "Treg") {
  cells <- read_shared("cosmx_colon")$cells
  cells <- cells[is.null(cell_type) | cells$cell_type %in% cell_type, ]
  withr::local_seed(1)
  cells <- cells[sort(sample.int(nrow(cells), n_cells)), ]
  cells$niche <- smiDE:::patch_niches(cbind(cells$x, cells$y), NULL, c("a", "b", "c"), size = 0.5)
  rownames(cells) <- cells$cell_ID
  cells$covariate <- stats::rnorm(n_cells)
  cells$section <- cut(rank(cells$y), 8, labels = paste0("section_", 1:8))
  cells$batch <- factor(sample(paste0("batch_", 1:6), n_cells, replace = TRUE))
  cells
}

# `random_part(n_genes)` gives a cells x genes matrix of random effects on the log scale.
simulate_counts <- function(cells, n_genes, random_part = function(n_genes) matrix(0, nrow(cells), n_genes)) {
  withr::local_seed(2)
  means <- exp(random_part(n_genes) + 0.2 * (cells$niche == "b") + 0.1 * cells$covariate) * cells$total_counts
  counts <- t(smiDE:::draw_counts(sweep(means, 2, 2 * colMeans(means), "/"), size = 2))
  dimnames(counts) <- list(paste0("gene_", seq_len(n_genes)), cells$cell_ID)
  methods::as(counts, "CsparseMatrix")
}

group_effects <- function(group, sd, n_genes) {
  matrix(stats::rnorm(nlevels(group) * n_genes, sd = sd), ncol = n_genes)[as.integer(group), ]
}

spatial_counts <- function(cells, n_genes) {
  simulate_counts(cells, n_genes, function(n_genes) {
    next_field <- smiDE:::field_stream(cbind(cells$x, cells$y), sd = 0.7, range = 0.3, shifts = 2)
    replicate(n_genes, next_field())
  })
}

spatial_model <- function(name) {
  list(name = name, x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = NULL)
}

# The clusters that smi_de() makes, with their centers, in the order of `cells`.
with_clusters <- function(cells, share) {
  clustered <- as.data.frame(xy_kmeans_clusters(cells, "x", "y", k_prop_n = share))
  clustered[match(cells$cell_ID, clustered$cell_ID), ]
}

run_smide <- function(counts, cells, formula = fixed_part, ...) {
  fit <- smi_de(counts, cells, formula, groupVar = "niche", verbose = FALSE, ...)
  results(fit, c("pairwise", "one.vs.rest"), variable = "niche")
  fit
}

# Each `time_*()` gives the seconds per gene, and the estimates of `compared_term`.
time_smide <- function(counts, cells, ...) {
  fit <- NULL
  seconds <- cpu_seconds(fit <- run_smide(counts, cells, ...))
  summary <- results(fit, "model_summary")[[1]]
  summary <- summary[summary$term == compared_term, ]
  list(seconds = seconds / nrow(counts), n_genes = nrow(counts), estimates = summary$est, se = summary$se)
}

# `fit_gene(cells)` fits the column `count` and returns the coefficients.
time_by_gene <- function(counts, cells, n_genes, fit_gene) {
  dense <- as.matrix(counts[seq_len(n_genes), , drop = FALSE])
  estimates <- NULL
  seconds <- cpu_seconds(estimates <- apply(dense, 1, function(count) fit_gene(cbind(cells, count))[[compared_term]]))
  list(seconds = seconds / n_genes, estimates = estimates)
}

time_glm_nb <- function(counts, cells) {
  loadNamespace("MASS")
  time_by_gene(counts, cells, 30, function(cells) {
    stats::coef(MASS::glm.nb(stats::update(fixed_part, count ~ .), cells))
  })
}

time_glmmtmb <- function(counts, cells, formula, n_genes) {
  loadNamespace("glmmTMB")
  time_by_gene(counts, cells, n_genes, function(cells) {
    glmmTMB::fixef(glmmTMB::glmmTMB(stats::update(formula, count ~ .), cells, family = glmmTMB::nbinom2))$cond
  })
}

time_glmgampoi <- function(counts, cells, n_genes = 300) {
  loadNamespace("glmGamPoi")
  dense <- as.matrix(counts[seq_len(n_genes), ])
  design <- stats::model.matrix(fixed_part, cells)
  fit <- NULL
  seconds <- cpu_seconds({
    fit <- glmGamPoi::glm_gp(dense, design, size_factors = cells$total_counts / mean(cells$total_counts))
    glmGamPoi::test_de(fit, contrast = as.numeric(colnames(design) == compared_term))
  })
  list(seconds = seconds / n_genes, estimates = fit$Beta[, compared_term])
}

time_gpboost <- function(counts, cells, n_genes, standard_errors) {
  cells <- with_clusters(cells, 0.25)
  design <- stats::model.matrix(fixed_part, cells)
  file <- withr::local_tempfile(fileext = ".csv")
  genes <- t(as.matrix(counts[seq_len(n_genes), , drop = FALSE]))
  offset <- log(cells$total_counts / mean(cells$total_counts))
  data.table::fwrite(data.frame(cells[c("x_cluster", "y_cluster")], offset, design, genes), file, col.names = FALSE)
  arguments <- c("bench/fit_gpboost.py", shQuote(file), ncol(design), if (standard_errors) "--standard-errors")
  output <- system2(Sys.getenv("SMIDE_PYTHON", "python3"), arguments, stdout = TRUE)
  fits <- utils::read.table(text = grep("^fit ", output, value = TRUE))[-1]
  list(seconds = mean(fits[[1]]), estimates = fits[[1 + match(compared_term, colnames(design))]])
}

versus <- function(model, ours, peer_name, peer, same_model = TRUE) {
  shared <- seq_along(peer$estimates)
  data.frame(
    Model = model, Genes = ours$n_genes, `ms per gene` = 1000 * ours$seconds,
    Peer = peer_name, `Peer's genes` = length(shared), `Peer's ms per gene` = 1000 * peer$seconds,
    `Speed-up` = peer$seconds / ours$seconds,
    `Gap in SE` = if (same_model) max(abs(peer$estimates - ours$estimates[shared]) / ours$se[shared]) else NA_real_,
    check.names = FALSE
  )
}

job_fixed <- function() {
  cells <- colon_cells()
  counts <- simulate_counts(cells, 1000)
  ours <- time_smide(counts, cells)
  print_table(title = "No random effect", rbind(
    versus("Negative binomial", ours, "MASS::glm.nb", time_glm_nb(counts, cells)),
    versus("Negative binomial", ours, "glmGamPoi", time_glmgampoi(counts, cells))
  ))
}

job_mixed <- function() {
  cells <- colon_cells()
  counts <- simulate_counts(cells, 500, function(n_genes) {
    group_effects(cells$section, 0.4, n_genes) + group_effects(cells$batch, 0.2, n_genes) +
      group_effects(cells$section, 0.1, n_genes) * cells$covariate
  })
  against_glmmtmb <- function(random, n_genes) {
    formula <- stats::update(fixed_part, paste("~ . +", random))
    versus(random, time_smide(counts, cells, formula), "glmmTMB", time_glmmtmb(counts, cells, formula, n_genes))
  }
  spatial <- spatial_counts(cells, 200)
  print_table(title = "Random effects", rbind(
    against_glmmtmb("(1 | section)", 4),
    against_glmmtmb("(1 + covariate | section) + (1 | batch)", 2),
    versus(
      "Independent clusters, 5%", time_smide(spatial, cells, spatial_model = spatial_model("Independent_clusters")),
      "glmmTMB", time_glmmtmb(spatial, with_clusters(cells, 0.05), stats::update(fixed_part, ~ . + (1 | k_cluster)), 3)
    )
  ))
}

job_gp <- function() {
  cells <- colon_cells()
  counts <- spatial_counts(cells, 100)
  ours <- time_smide(counts, cells, spatial_model = spatial_model("GP_Matern"))
  print_table(title = "Gaussian process", rbind(
    versus("GP, 25% clusters", ours, "GPBoost", time_gpboost(counts, cells, 10, standard_errors = TRUE)),
    versus("GP, 25% clusters", ours, "MASS::glm.nb, no field", time_glm_nb(counts, cells), same_model = FALSE)
  ))
}

job_bayesian <- function() {
  cells <- colon_cells()
  counts <- spatial_counts(cells, 50)
  models <- c("GP_Matern", "BYM2", "GP_INLA")
  seconds <- vapply(models, function(name) {
    cpu_seconds(run_smide(counts, cells, spatial_model = spatial_model(name))) / nrow(counts)
  }, numeric(1))
  print_table(title = "Spatial models", data.frame(
    Model = models, Genes = nrow(counts), `ms per gene` = 1000 * seconds, `Times the GP` = seconds / seconds[1],
    check.names = FALSE
  ))
}

job_threads <- function() {
  cells <- colon_cells()
  counts <- spatial_counts(cells, 200)
  seconds <- vapply(1:2, function(threads) {
    wall_seconds(run_smide(counts, cells, spatial_model = spatial_model("GP_Matern"), nCores = threads))
  }, numeric(1))
  print_table(title = "Threads: the GP on 200 genes", data.frame(
    Threads = 1:2, `Seconds on the clock` = seconds, `Speed-up` = seconds[1] / seconds, check.names = FALSE
  ))
}

job_large <- function() {
  cells <- colon_cells(50000, cell_type = NULL)
  counts <- spatial_counts(cells, 20)
  ours <- time_smide(counts, cells, spatial_model = spatial_model("GP_Matern"))
  peer <- time_gpboost(counts, cells, 2, standard_errors = TRUE)
  print_table(versus("GP, 25% clusters", ours, "GPBoost", peer), "50,000 cells")
}

jobs <- list(
  fixed = job_fixed, mixed = job_mixed, gp = job_gp, bayesian = job_bayesian, threads = job_threads, large = job_large
)
run_jobs(jobs, default = setdiff(names(jobs), "large"))
