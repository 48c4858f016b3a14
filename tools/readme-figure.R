# Draws the picture in README.md from a simulated tissue. Run it from the top of the repository.

library(smiDE)

tissue <- simulate_tissue(
  n_cells = 6000, n_genes = 100, cell_types = c("tumor", "macrophage"), mean_count = 3, field_sd = 0.25
)
fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, cell_types = "macrophage", threads = 1)
result <- subset(as.data.frame(fit), log2_fold_change > 0)
top <- result$target[which.min(result$p_value)]

gene_map <- function(show, title) {
  plot_gene(fit, top, show = show, unit = "mm") + ggplot2::labs(title = title, subtitle = NULL, caption = NULL)
}
figure <- patchwork::wrap_plots(
  gene_map("predictor", "Macrophages by niche"),
  gene_map("expression", paste("Their counts of", top)),
  plot_volcano(fit, labels = 0) + ggplot2::labs(title = "All their genes", subtitle = NULL, caption = NULL),
  nrow = 1, widths = c(1, 1, 1.3)
)
ggplot2::ggsave("docs/figures/result.png", figure, width = 10, height = 3.3, dpi = 90, bg = "white")
