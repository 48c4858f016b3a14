# The time that each plot takes to build and save, and each report to write, at 3,000 and at 100,000 cells.
# With PLOTS set to a folder, the images and pages are kept there.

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

run_jobs(list(plots = plots))
