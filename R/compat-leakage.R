# The term `leakage` in a formula of `smi_de()`: the additive leak of `spatial_de()`, on the cells of a `prede`.

# The `model` of the `columns` of the counts as it is to be fitted, and the `extras` of that fit. No gene is left out.
with_edge_leak <- function(pre_de_obj, type_column, counts, columns, model, threads, call) {
  tissue <- edge_tissue(pre_de_obj, type_column, counts, threads, call)
  check_listed(tissue$is_listed[columns], colnames(counts)[columns], call)
  if (length(unique(tissue$type[columns])) > 1) {
    abort_smide(
      c(
        "With {.var leakage}, the modeled cells must be of one type.",
        i = "Fit each type in turn, or use {.fn spatial_de}."
      ),
      "formula",
      call = call
    )
  }
  numbers <- lapply(seq_len(ncol(model$design$values)), function(k) model$design$values[, k])
  in_tissue <- function(values) values[match(seq_along(tissue$type), columns)]
  predictors <- lapply(c(list(factor(model$strata$of_cell)), utils::head(numbers, 4)), in_tissue)
  sizes <- if (model$family != "gaussian") in_tissue(exp(model$offset - max(model$offset)))
  origins <- learn_origins(tissue, predictors, leaks = TRUE, threads, sizes)
  origins <- c(origins, list(sides = in_tissue(model$strata$of_cell), max_share = 1, has_own_sizes = FALSE))
  if (!is.null(sizes)) model <- with_own_sizes(list(model = model, cells = columns), origins)$model
  model$formula <- paste(model$formula, "+ leakage")
  list(model = model, extras = list(background = leak_background(origins, columns, model$family, threads)))
}

# A tissue with a cell for each column of the counts, from the table's rows of a cell to itself. A cell that the table
# lacks is alone in a sample, without a type.
edge_tissue <- function(pre_de_obj, type_column, counts, threads, call) {
  check_pre_de(pre_de_obj, call)
  edges <- pre_de_obj[["cell_adjacency_dt"]]
  check_edge_table(edges, "pre_de_obj$cell_adjacency_dt", call)
  check_has_columns(edges, c("sdimx_begin", "sdimy_begin", "distance"), "pre_de_obj$cell_adjacency_dt", call)
  labels <- edge_types(pre_de_obj, type_column, call)$columns[1]
  rows <- which(edges[["distance"]] == 0)
  rows <- rows[as_ids(edges[["from"]][rows]) == as_ids(edges[["to"]][rows])]
  rows <- rows[match(seq_len(ncol(counts)), match_ids(as_ids(edges[["from"]][rows]), colnames(counts)))]
  # `pre_de()` puts the samples before the types.
  split <- if (!is.null(attr(pre_de_obj, "search"))) grep("_from$", names(edges), value = TRUE)[1]
  sample <- combination_codes(list(if (!is.null(split)) edges[[split]][rows] else is.na(rows)))
  sample[is.na(rows)] <- max(sample) + seq_len(sum(is.na(rows)))
  position <- function(column) data.table::fcoalesce(as.double(edges[[column]][rows]), 0)
  coords <- cbind(position("sdimx_begin"), position("sdimy_begin"))
  spacing <- data.table::fcoalesce(as.double(nearest_distance(coords, sample, threads)), 1)
  list(
    counts = counts, is_gene = !is_control_probe(rownames(counts)), coords = coords, sample = factor(sample),
    type = as_labels(edges[[labels]][rows]), spacing = spacing,
    radius = max(edges[["distance"]], spacing, na.rm = TRUE),
    is_listed = !is.na(rows)
  )
}
