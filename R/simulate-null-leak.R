# Null genes that leak as the user's genes do. All of these use the current random state.

# The most that a cell is taken to lose.
max_null_leakage <- 0.6

# Takes the `own` counts (null genes x the modeled `cells`), gives the genes counts in the neighbors of other types, and
# moves transcripts between all these cells. Each gene differs between the types as one of the `examples` does, which
# are rows of the `origins`. Returns a tissue, with the modeled cells first, of which the fit must learn all again.
leak_null_genes <- function(own, gene_means, cells, tissue, origins, examples) {
  is_modeled <- seq_along(tissue$type) %in% cells
  distance <- distance_to_targets(tissue$coords, tissue$sample, is_modeled)
  is_other <- origins$type != origins$type[cells[1]]
  senders <- which(is_other & distance <= 3 * tissue$spacing)
  all <- c(cells, senders)
  foreign <- sum(origins$foreign[, cells])
  share <- min(foreign / (foreign + sum(origins$sizes[cells])), max_null_leakage)
  routes <- leak_routes(tissue$coords[all, , drop = FALSE], share, tissue$sample[all])

  levels <- origins$own[examples[sample.int(length(examples), nrow(own), replace = TRUE)], , drop = FALSE]
  levels <- gene_means * levels / levels[, origins$type[cells[1]]]
  sizes <- origins$sizes[senders] / mean(origins$sizes[cells])
  by_gene <- Matrix::t(own)
  counts <- stack_genes(nrow(own), length(all), function(gene) {
    leak_counts(c(by_gene[, gene], draw_counts(levels[gene, origins$type[senders]] * sizes, 5)), routes)
  })
  rownames(counts) <- rownames(own)
  list(
    counts = counts, is_gene = rep(TRUE, nrow(own)), coords = tissue$coords[all, , drop = FALSE],
    sample = droplevels(tissue$sample[all]), type = droplevels(tissue$type[all]), spacing = tissue$spacing,
    radius = tissue$radius, rows = all
  )
}
