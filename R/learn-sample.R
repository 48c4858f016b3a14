# The genes and cells that priors are learned from. They are chosen by name, so that neither `targets` nor the order of
# the data matters.

# At most `n` of the `values`, evenly spaced.
evenly_spaced <- function(values, n) {
  if (length(values) > n) values[round(seq(1, length(values), length.out = n))] else values
}

# Rows of the counts.
learning_genes <- function(tissue, n) {
  genes <- which(tissue$is_gene & !is_partly_measured(tissue))
  sort(evenly_spaced(genes[order_labels(rownames(tissue$counts)[genes])], n))
}

# The positions of about `n` of the `ids`. Each `group` keeps its cells up to the same number.
thin_cells <- function(ids, group, n) {
  sizes <- sort(tabulate(group))
  cap <- max(ceiling((n - cumsum(c(0, sizes[-length(sizes)]))) / rev(seq_along(sizes))), 1)
  by_id <- order_labels(ids)
  sort(unlist(lapply(split(by_id, group[by_id]), evenly_spaced, cap), use.names = FALSE))
}

# `one` model on about `max_cells` of its cells, among which are all its levels. It loses the columns that change with
# the gene, and is good only for `fit_model()` and its contrasts.
thin_group <- function(one, tissue, max_cells, threads) {
  if (length(one$cells) <= 1.2 * max_cells) {
    return(one)
  }
  model <- without_gene_columns(one$model)
  groups <- combination_codes(c(list(model$strata$of_cell), lapply(model$random, `[[`, "group")))
  rows <- thin_cells(tissue$ids[one$cells], groups, max_cells)
  model$rows <- model$rows[rows]
  model$offset <- model$offset[rows]
  model$mixture <- mixture_in_rows(model[["mixture"]], rows)
  model$strata$of_cell <- model$strata$of_cell[rows]
  model$design$values <- model$design$values[rows, , drop = FALSE]
  model$random <- lapply(model$random, function(term) {
    replace(term, c("group", "values"), list(term$group[rows], term$values[rows, , drop = FALSE]))
  })
  field <- model$field
  if (!is.null(field)) {
    if (!is.null(field$spec[["n_clusters"]])) field$spec$n_clusters <- min(field$spec$n_clusters, length(rows))
    centers <- field$centers[rows, , drop = FALSE]
    model$field <- build_field(field$spec, field$coords[rows, , drop = FALSE], field$sample[rows], centers, threads)
  }
  replace(one, c("model", "cells", "response_scale"), list(model, one$cells[rows], one$response_scale[rows]))
}

# The fit of `one` model to at most `n_genes` of the learning genes. `extras` are as for `fit_model()`.
fit_learning_genes <- function(one, tissue, n_genes, extras, threads) {
  genes <- learning_genes(tissue, n_genes)
  one$model$tests <- list()
  if (has_spots(tissue)) one$model$mixture$type <- NA
  fit_rows <- function(counts, rows = seq_len(nrow(counts))) {
    fit_model(one$model, counts, one$cells, rows, one$response_scale, FALSE, threads, extras = extras, once = TRUE)
  }
  if (!is_on_disk(tissue$counts)) {
    return(fit_rows(tissue$counts, genes))
  }
  bind_model_fits(lapply_gene_blocks(tissue$counts, fit_rows, genes))
}
