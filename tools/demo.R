# Finds the genes that macrophages change in the tumor bed of a simulated tissue, with and without
# a spatial model, and holds both answers against the truth.

library(smiDE)

tissue <- simulate_tissue(n_cells = 10000, n_genes = 200, mean_count = 1.5, de_fraction = 0.15)
cells <- tissue$cells
macrophages <- cells[cells$cell_type == "macrophage", ]
truth <- tissue$truth[tissue$truth$cell_type == "macrophage", ]
cat(sprintf(
  "Simulated %d cells and %d genes. In the %d macrophages, %d genes truly differ between the niches.\n",
  nrow(cells), nrow(truth), nrow(macrophages), sum(truth$is_de)
))

# Leave out the genes that macrophages mostly get from their neighbors.
overlap <- overlap_ratio_metric(tissue$counts, cells,
  cluster_col = "cell_type", sdimx_col = "x", sdimy_col = "y", radius = 0.03
)
genes <- overlap$target[overlap$cell_type == "macrophage" & overlap$ratio < 1]
cat(sprintf("%d genes pass the overlap filter, %d true ones among them.\n\n", length(genes), sum(truth$is_de & truth$target %in% genes)))

neighbors <- pre_de(
  metadata = cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
  split_neighbors_by_colname = "sample", mm_radius = 0.03, verbose = FALSE
)

test_niches <- function(formula, ...) {
  fit <- smi_de(tissue$counts, macrophages, formula,
    groupVar = "niche", groupVar_levels = c("tumor_bed", "stroma"), targets = genes, verbose = FALSE, ...
  )
  table <- merge(as.data.frame(results(fit, "pairwise", variable = "niche")[[1]]), truth, by = "target")
  table$p_adjusted <- stats::p.adjust(table$p.value, "BH")
  table[order(table$p.value), ]
}

naive <- test_niches(~ niche + offset(log(total_counts)))
spatial <- test_niches(~ niche + RankNorm(otherct_expr) + offset(log(total_counts)),
  pre_de_obj = neighbors,
  spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
)

cat("Top genes of the spatial model, tumor bed over stroma:\n")
top <- utils::head(spatial, 10)
print(row.names = FALSE, data.frame(
  gene = top$target, log2_fold_change = round(log2(top$fold_change), 2), truth = top$log2_fold_change,
  p_adjusted = signif(top$p_adjusted, 2)
))

count_discoveries <- function(table) {
  found <- table$is_de[which(table$p_adjusted < 0.05)]
  c(discoveries = length(found), true = sum(found), false = sum(!found))
}
cat("\nAt an adjusted p-value under 0.05:\n")
print(rbind(`naive model` = count_discoveries(naive), `spatial model` = count_discoveries(spatial)))
