# The time that each plot takes to build and save, and each report to write, at 3,000 and at 100,000 cells.
# The job `large` writes reports of enlarged fits. With PLOTS set to a folder, the images and pages are kept there.

source("bench/common.R")
library(smiDE)

folder <- Sys.getenv("PLOTS", tempdir())
dir.create(folder, showWarnings = FALSE)

strongest <- function(table) table$target[which.min(table$p_value)]

time_outputs <- function(n_cells) {
  tissue <- simulate_tissue(n_cells, n_genes = 30, cell_types = c("tumor", "macrophage"), n_samples = 4)
  fit_tissue <- function(...) {
    spatial_de(tissue$counts, ~niche, metadata = tissue$cells, sample = "sample", threads = 1, ...)
  }
  fit <- fit_tissue()
  separate <- fit_tissue(per_sample = TRUE, spatial = "none")
  steps <- smi_de(tissue$counts, tissue$cells, ~ niche + offset(log(total_counts)), verbose = FALSE)
  calibration <- check_calibration(separate, n_genes = 20, threads = 1)
  spots <- simulate_spots(30, n_spots = n_cells)
  variable <- ctsv(spots$counts, spots$proportions, coords = spots$cells, size_factors = rep(1, n_cells), threads = 1)

  plots <- alist(
    plot_volcano = plot_volcano(fit),
    plot_gene = plot_gene(fit, strongest(as.data.frame(fit)), threads = 1),
    plot_expression = plot_expression(fit, strongest(as.data.frame(fit))),
    plot_dots = plot_dots(fit),
    plot_niches = plot_niches(tissue$cells, sample = "sample"),
    plot_overlap = plot_overlap(fit),
    plot_model_comparison = plot_model_comparison(fit, threads = 1),
    plot_forest = plot_forest(separate, strongest(meta_analysis(separate))),
    plot.smide_calibration = plot(calibration),
    volcano = volcano(steps, interactive = FALSE)[[1]],
    plot_ctsv_heatmap = plot_ctsv_heatmap(variable),
    plot_ctsv_pattern = plot_ctsv_pattern(variable, strongest(variable))
  )
  path <- function(name, extension) file.path(folder, sprintf("%s-%d.%s", name, n_cells, extension))
  time_plot <- function(name) {
    cpu_seconds(ggplot2::ggsave(path(name, "png"), eval(plots[[name]]), width = 7, height = 6, dpi = 150))
  }
  c(
    vapply(names(plots), time_plot, 0),
    `report, spatial_de` = cpu_seconds(report(fit, path("spatial_de", "html"), threads = 1)),
    `report, ctsv` = cpu_seconds(report(variable, path("ctsv", "html")))
  )
}

plots <- function() {
  ggplot2::ggsave(tempfile(fileext = ".png"), ggplot2::ggplot(), width = 1, height = 1) # loads the graphics packages
  small <- time_outputs(3000)
  print_table(
    data.frame(Output = names(small), `3,000 cells` = small, `100,000 cells` = time_outputs(1e5), check.names = FALSE),
    "CPU seconds, with 30 genes and the fits that a plot makes again"
  )
}

# A fit of `n_fitted` simulated genes, each copied until there are `n_genes`. A copy has the gene's counts in other
# cells and slightly other estimates, so that it compresses no better than a gene of its own.
enlarged_fit <- function(n_cells, n_genes, n_fitted, n_types, ...) {
  tissue <- simulate_tissue(n_cells, n_fitted, cell_types = paste0("type_", seq_len(n_types)), de_fraction = 0.3, ...)
  fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, sample = "sample", spatial = "none", threads = 1)
  original <- rep_len(seq_len(n_fitted), n_genes)
  names <- c(fit$targets, sprintf("copy_%05d", seq_len(n_genes - n_fitted)))
  by_gene <- Matrix::t(fit$tissue$counts)
  shifted <- function(shift) by_gene[(seq_len(n_cells) + shift - 1) %% n_cells + 1, ]
  copies <- lapply(seq_len(n_genes / n_fitted) - 1, shifted)
  fit$tissue$counts <- Matrix::t(smiDE:::bind_cell_blocks(copies))
  dimnames(fit$tissue$counts) <- list(names, fit$tissue$ids)
  fit$tissue$is_gene <- fit$tissue$is_gene[original]
  fit$targets <- names
  copy_rows <- function(part) `rownames<-`(part[original, , drop = FALSE], names)
  fit$overlap <- lapply(fit$overlap, copy_rows)
  profiles <- c("own", "sent", "weights")
  fit$learned$origins[profiles] <- lapply(fit$learned$origins[profiles], copy_rows)
  for (k in seq_along(fit$models)) {
    one <- smiDE:::subset_model_fit(fit$models[[k]]$fit, original)
    one$targets <- names
    for (part in c("coefficients", "covariance", "stratum_sums")) {
      one$engine[[part]] <- one$engine[[part]] * rep(stats::runif(n_genes, 0.8, 1.2), each = nrow(one$engine[[part]]))
    }
    fit$models[[k]]$fit <- one
  }
  fit
}

large <- function() {
  set.seed(1)
  fits <- alist(
    `a million cells` = enlarged_fit(1e6, 200, 20, n_types = 10, n_samples = 4),
    `18,000 genes` = enlarged_fit(6000, 18000, 100, n_types = 10, niches = c("core", "edge", "stroma"))
  )
  rows <- lapply(names(fits), function(name) {
    fit <- eval(fits[[name]])
    page <- file.path(folder, paste0(gsub("\\W", "-", name), ".html"))
    seconds <- cpu_seconds(report(fit, page, threads = 1))
    data.frame(
      Cells = ncol(fit$tissue$counts), Genes = length(fit$targets), `Nonzero counts` = length(fit$tissue$counts@x),
      Rows = nrow(as.data.frame(fit)), `CPU seconds` = seconds, MB = file.size(page) / 1e6, check.names = FALSE
    )
  })
  print_table(do.call(rbind, rows), "Reports of enlarged fits with 10 cell types")
}

run_jobs(list(plots = plots, large = large))
