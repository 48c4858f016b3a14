# Splits every cell's transcripts into its own and those from each other type, using all genes.

# The mixture is learned from at most so many cells of a type, and about so many in all.
max_learning_cells <- c(per_type = 6000, all = 60000)
# With more types than this, those that look most alike count as one source.
max_sources <- 24L
# In spacings. Nothing leaks from further away, but for a background.
leak_reach <- 6
# A number enters as so many bins, and a factor with more levels than the second is left out.
origin_levels <- c(bins = 6L, most = 200L)

# `tissue` is from `typed_tissue()`, and `predictors` a list of per-cell vectors with which leakage or expression may
# change. With `leaks = FALSE` only the sizes are found. `given_sizes` are the user's, NA where unknown. Returns
#   sizes       each cell's own transcripts
#   foreign     sources x cells: the transcripts from each source
#   source      each cell's source, as a code
#   type        each cell's type, as a code; cells without a label are one more type
#   own, sent   genes x types and genes x sources: each gene's share of the transcripts
#   weights     genes x types: the weight of each gene in `sizes` and `foreign`
#   kernel      how a leak falls with distance, between the `senders`
#   factors     each cell's level of each predictor, section and subject
#   distinctness       sources x types, from 0 to 1: how well expression tells a source from the type
#   has_trusted_sizes  whether the given sizes were taken for the cells' own, and so helped to measure the leak
#   size_shapes        if so, for each type, the shape of the gamma prior around them
learn_origins <- function(tissue, predictors, leaks, threads, given_sizes = NULL) {
  frame <- origins_frame(tissue, predictors)
  frame$given_sizes <- if (!is.null(given_sizes)) data.table::fcoalesce(as.double(given_sizes), 0)
  cells <- learning_cells(frame$types, frame$totals, tissue$coords)
  counts <- read_columns(tissue$counts, cells)
  frame <- c(frame, choose_sources(if (leaks) counts, frame$types[cells], frame$type_names))
  source <- frame$source_of_type[frame$types]
  if (leaks) frame$senders <- leak_senders(tissue, source, frame$totals)
  origins <- engine_learn_origins(counts, cells, frame, threads)

  unmix <- function(block, cells) engine_unmix(block, cells, frame, origins, threads)
  blocks <- lapply_cell_blocks(tissue$counts, unmix)
  joined <- function(part) unlist(lapply(blocks, `[[`, part), use.names = FALSE)
  named <- function(values, names) `dimnames<-`(values, list(rownames(tissue$counts), names))
  both_names <- unname(frame[c("source_names", "type_names")])
  list(
    sizes = joined("sizes"),
    foreign = matrix(joined("foreign"), ncol = length(source), dimnames = list(frame$source_names, NULL)),
    source = source, type = frame$types, kernel = origins$rates$kernel, senders = frame$senders,
    factors = frame$factors, has_trusted_sizes = length(origins$size_per_given) > 0, size_shapes = origins$size_shapes,
    distinctness = matrix(origins$distinctness, ncol = length(frame$type_names), dimnames = both_names),
    own = named(origins$own, frame$type_names), sent = named(origins$sent, frame$source_names),
    weights = named(origins$weights, frame$type_names)
  )
}

origins_frame <- function(tissue, predictors) {
  types <- type_arguments(tissue$type)$types
  is_used <- tissue$is_gene & !is_partly_measured(tissue)
  totals <- if (is.null(tissue[["library_size_source"]]) && all(is_used == tissue$is_gene)) tissue[["library_size"]]
  total_of <- function(block, cells) as.vector(Matrix::crossprod(block, as.double(is_used)))
  totals <- totals %||% unlist(lapply_cell_blocks(tissue$counts, total_of))
  factors <- lapply(c(predictors, list(tissue[["sample"]], tissue[["subject"]])), as_origin_factor, types)
  list(
    types = types, type_names = make.unique(c(levels(tissue$type), "unlabeled"))[seq_len(max(types))],
    is_used = is_used, totals = pmax(totals, 0), factors = unique(Filter(length, factors))
  )
}

# Codes in order of first appearance, or NULL if the values do not divide the cells usefully. Numbers are cut at their
# quantiles within each type.
as_origin_factor <- function(values, types) {
  if (is.null(values)) {
    return(NULL)
  }
  if (is.numeric(values)) values <- quantile_bins(values, types, origin_levels[["bins"]])
  codes <- match(values, unique(values))
  if (max(codes) > 1 && max(codes) <= origin_levels[["most"]]) codes
}

# Values that differ only by rounding, as after a change of unit, fall into one bin.
quantile_bins <- function(values, groups, n_bins) {
  stats::ave(as.double(values), groups, FUN = function(own) {
    cuts <- stats::quantile(own, seq_len(n_bins - 1) / n_bins, na.rm = TRUE, names = FALSE, type = 1)
    if (anyNA(cuts)) {
      return(own)
    }
    margin <- 1e-9 * diff(range(own, na.rm = TRUE))
    findInterval(own, cuts + ifelse(cuts < max(own, na.rm = TRUE), margin, -margin))
  })
}

# Evenly spaced in each type's order of totals, which depends on neither the cells' order nor the unit.
learning_cells <- function(types, totals, coords) {
  sorted <- order(types, totals, coords[, 1], coords[, 2])
  sizes <- tabulate(types)
  limit <- max_learning_cells[["per_type"]]
  while (sum(pmin(sizes, limit)) > max_learning_cells[["all"]]) limit <- floor(0.9 * limit)
  pick <- function(cells) unique(cells[ceiling((seq_len(limit) - 0.5) * length(cells) / limit)])
  unlist(lapply(split(sorted, types[sorted]), pick), use.names = FALSE)
}

# The `source_of_type` and the `source_names`. Without `counts` there are none.
choose_sources <- function(counts, types, names) {
  if (is.null(counts) || length(names) <= max_sources) {
    source_of_type <- if (is.null(counts)) rep(1L, length(names)) else seq_along(names)
    return(list(source_of_type = source_of_type, source_names = if (!is.null(counts)) names))
  }
  members <- Matrix::sparseMatrix(types, seq_along(types), x = 1, dims = c(length(names), length(types)))
  sums <- pmax(as.matrix(Matrix::tcrossprod(members, counts)), 0)
  tree <- stats::hclust(stats::dist(sqrt(sums / pmax(rowSums(sums), 1))), "ward.D2")
  source <- unname(stats::cutree(tree, max_sources))
  list(source_of_type = source, source_names = unname(vapply(split(names, source), paste, "", collapse = " / ")))
}

# All cells of the tissue, as the engine needs them to find a cell's senders.
leak_senders <- function(tissue, source, totals) {
  list(
    coords = tissue$coords, sample = as.integer(tissue$sample), spacing = tissue$spacing, sources = source,
    radius = min(tissue$radius, leak_reach * tissue$spacing), totals = totals
  )
}
