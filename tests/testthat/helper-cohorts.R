# Small cohorts and layered sections of one cell type, for the tests of what is learned from all genes.

# Patients on unit squares, in two groups. The niche is a band.
cohort_cells <- function(sizes) {
  patient <- rep(seq_along(sizes), sizes)
  x <- stats::runif(length(patient))
  data.frame(
    cell_ID = sprintf("c%05d", seq_along(x)), x = x, y = stats::runif(length(x)), cell_type = "fibroblast",
    sample = paste0("p", patient), group = c("a", "b")[1 + patient %% 2], niche = ifelse(abs(x - 0.5) < 0.25, "b", "a"),
    size = stats::rlnorm(length(x), 0, 0.3)
  )
}

# Genes x cells: an effect for each gene and level of `group`, whose SD varies between genes around `sd`.
unit_effects <- function(n_genes, group, sd) {
  group <- factor(group)
  (matrix(stats::rnorm(n_genes * nlevels(group)), n_genes) * sd * stats::rlnorm(n_genes, 0, 0.4))[, group]
}

# Genes x cells, with an exponential correlation between the `places`.
dense_fields <- function(n_genes, places, sd, range) {
  matrix(stats::rnorm(n_genes * nrow(places), sd = sd), n_genes) %*% chol(exp(-as.matrix(stats::dist(places)) / range))
}

# Counts whose log means differ from each gene's level by the genes x cells `link`.
cohort_study <- function(cells, link, mean_counts = c(0.2, 3)) {
  levels <- stats::runif(nrow(link), log(mean_counts[1]), log(mean_counts[2]))
  counts <- draw_counts(exp(link + levels) * rep(cells$size, each = nrow(link)), size = 3)
  dimnames(counts) <- list(sprintf("g%04d", seq_len(nrow(link))), cells$cell_ID)
  list(counts = Matrix::Matrix(counts, sparse = TRUE), cells = cells)
}

cohort_fit <- function(study, formula, ...) de_fit(study, formula, adjust_neighbors = FALSE, library_size = "size", ...)
