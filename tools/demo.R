# Finds the genes that each cell type changes in the tumor bed of a simulated tissue, holds the answer against the
# truth and against an ordinary regression, and writes a report.

library(smiDE)

tissue <- simulate_tissue(n_cells = 10000, n_genes = 200, mean_count = 1.5, de_fraction = 0.15)
seconds <- system.time(fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells))[["elapsed"]]
print(summary(fit))
cat(sprintf("\nThat took %.1f seconds.\n", seconds))

truth <- with(tissue$truth, data.frame(cell_type, target, is_de, truth = log2_fold_change))
with_truth <- function(fit) {
  table <- merge(as.data.frame(fit), truth)
  table[order(table$p_value), ]
}
spatial <- with_truth(fit)
cat("\nTop genes, tumor bed over stroma:\n")
print(utils::head(spatial[c("cell_type", "target", "log2_fold_change", "truth", "p_adjusted")], 8),
  row.names = FALSE, digits = 2
)

naive <- with_truth(spatial_de(tissue$counts, ~niche,
  metadata = tissue$cells, spatial = "none", adjust_neighbors = FALSE, library_size = "total_counts"
))
count_discoveries <- function(table) {
  found <- table$is_de[which(table$p_adjusted < 0.05)]
  c(`true effects tested` = sum(table$is_de & !is.na(table$p_value)), found = sum(found), `false calls` = sum(!found))
}
cat("\nAt an adjusted p-value under 0.05:\n")
print(rbind(`ordinary regression` = count_discoveries(naive), `spatial_de()` = count_discoveries(spatial)))

dir.create("build", showWarnings = FALSE)
cat("\nThe report is in ", normalizePath(report(fit, "build/demo.html")), "\n", sep = "")
