# The shape of a section's field, learned from all genes: round, long and thin, or following curved layers.

# Pairs at these ranks of nearness show the correlation from short distances to long ones.
pair_ranks <- c(1, 2, 4, 7, 12, 20, 32, 50)
max_shape_cells <- 4000
min_shape_genes <- 9
# A field that is less stretched than this does a round model no harm.
min_field_ratio <- 1.3

# A warp for each section whose field is not round, by name. It is learned from the cells of all types, tested or not.
learn_field_shapes <- function(tissue, models, plan, threads) {
  warpable <- Filter(function(one) can_warp(one, tissue), models)
  sections <- unique(unlist(lapply(warpable, function(one) unique(as.character(tissue$sample[one$cells])))))
  members <- lapply(split(which(plan$usable), tissue$sample[plan$usable])[sections], function(cells) {
    cells <- cells[order_labels(tissue$ids[cells])]
    evenly_spaced(cells, max_shape_cells)
  })
  shapes <- lapply(members, function(cells) {
    counts <- read_genes(tissue$counts[, cells, drop = FALSE], learning_genes(tissue, Inf))
    by_detection <- order(-Matrix::rowSums(counts != 0), as_utf8(rownames(counts)), method = "radix")
    counts <- counts[utils::head(by_detection, 300), , drop = FALSE]
    coords <- tissue$coords[cells, , drop = FALSE]
    level <- reported_levels(plan, cells)
    learn_field_shape(counts, tissue$library_size[cells], coords, tissue$type[cells], level, threads)
  })
  Filter(length, shapes)
}

# A field is warped if it lies on the tissue's own coordinates, and none of its settings is a distance.
can_warp <- function(one, tissue) {
  field <- one$model$field
  isTRUE(field$name %in% c("gp", "spde")) && is.null(field$centers) &&
    !any(c("range", "range_prior", "max_edge") %in% names(field$spec)) &&
    identical(field$coords, unname(tissue$coords[one$cells, , drop = FALSE])) &&
    is_nested(as.integer(field$sample), as.integer(tissue$sample)[one$cells])
}

# A code for each of the `cells`, by the columns of the first term. A number has four levels.
reported_levels <- function(plan, cells) {
  columns <- plan$table[intersect(unlist(lapply(plan$reported, all.vars)), names(plan$table))]
  combination_codes(c(list(rep(1L, length(cells))), lapply(columns, function(values) {
    values <- values[cells]
    if (is.numeric(values) && length(unique(values)) > 20) ceiling(4 * rank(values) / length(values)) else values
  })))
}

# The field of `one` model, built again on the coordinates in which it is round.
warped_field <- function(one, tissue, shapes, threads) {
  field <- one$model$field
  if (length(shapes) == 0 || !can_warp(one, tissue)) {
    return(field)
  }
  members <- split(seq_along(one$cells), tissue$sample[one$cells], drop = TRUE)
  coords <- field$coords
  for (section in intersect(names(shapes), names(members))) {
    coords[members[[section]], ] <- warp_coordinates(shapes[[section]], coords[members[[section]], , drop = FALSE])
  }
  replace(build_field(field$spec, coords, field$sample, NULL, threads), "is_warped", TRUE)
}

# `counts` is genes x cells, of one section. Cells of one `type` share a field, and those that also share
# a `level` have one mean. Returns NULL for a round field, and otherwise a warp for `warp_coordinates()`.
learn_field_shape <- function(counts, size, coords, type, level, threads = 1L) {
  residuals <- shape_residuals(counts, size, paste(type, level))
  axes <- section_axes(coords)
  n_places <- sum(!duplicated(drop(coords %*% c(1, 1i))))
  if (nrow(residuals) < min_shape_genes || is.null(axes) || n_places < max(100, nrow(coords) / 4)) {
    return(NULL)
  }
  places <- section_places(axes, coords)
  # Genes count by their spatial correlation. Every third is held out, to choose between the shapes.
  near <- pair_products(places, type, residuals, pair_ranks[2:5], threads)
  if (length(near$first) < 500) {
    return(NULL)
  }
  correlation <- gene_agreements(residuals, near, rep(1 / length(near$first), length(near$first)))
  ranked <- order(-correlation)[seq_len(min(sum(correlation > 0), 150))]
  if (length(ranked) < min_shape_genes) {
    return(NULL)
  }
  residuals <- residuals[ranked, ] * sqrt(correlation[ranked])
  pairs_of <- function(genes) {
    function(coords) {
      pairs <- pair_products(coords, type, genes, pair_ranks, threads)
      lapply(pairs, `[`, pair_distances(places, pairs) > 0)
    }
  }
  is_held <- seq_along(ranked) %% 3 == 0
  best <- choose_warp(places, pairs_of(residuals[!is_held, ]), residuals[is_held, ])
  if (!is.null(best$warp)) {
    best <- fit_warp(best$frame, pairs_of(residuals), best$layers, best$coords) %||% best
    c(best$warp, list(axes = axes))
  }
}

# The residuals of the genes that are detected in enough cells, and that vary, less their mean in each cell. What all
# genes share, as from a wrong size, would let held-out genes confirm a shape that was fitted to noise.
shape_residuals <- function(counts, size, stratum) {
  counts <- as.matrix(counts[Matrix::rowSums(counts != 0) >= 20, , drop = FALSE])
  if (nrow(counts) == 0) {
    return(counts)
  }
  residuals <- standard_residuals(counts, size, stratum)
  residuals <- residuals[is.finite(residuals[, 1]), , drop = FALSE]
  sweep(residuals, 2, colMeans(residuals))
}

# The simplest fit that no other beats on the `held` genes. It has no `warp` if the field is round. `pairs_in()` gives
# the pairs that are near in some coordinates.
choose_warp <- function(places, pairs_in, held) {
  around <- pairs_in(places)
  best <- list(coords = places, pairs = around)
  knots <- spline_knots(places)
  # Most sections end here: the held genes agree neither with the direction of the others, nor with their local ones.
  votes <- direction_votes(places, around)
  local <- local_directions(places, knots, around, votes)
  expected <- list(sum(votes), drop(local$doubled %*% local$windows)[around$first])
  center <- cell_centering(around)
  heading <- pair_headings(places, around)
  if (!any(vapply(expected, function(doubled) is_gain(held, around, center(Re(heading * Conj(doubled)))), TRUE))) {
    return(best)
  }
  for (frame in list(depth_frame(places), depth_frame(places, knots))) {
    trial <- fit_warp(frame, pairs_in, list(depth = first_depth(frame, votes, local), along = 0.7), around = around)
    if (is.null(trial)) next
    pairs <- Map(c, trial$pairs, best$pairs)
    center <- cell_centering(pairs)
    pattern <- function(coords) drop(scale(center(exp(-best_decay(pair_distances(coords, pairs), pairs)))))
    if (is_gain(held, pairs, pattern(trial$coords) - pattern(best$coords))) best <- trial
  }
  best
}

# Whether the products of the `held` genes follow the `pattern` over the pairs, by a one-sided t test at 0.05.
is_gain <- function(held, pairs, pattern) {
  gains <- gene_agreements(held, pairs, pattern)
  isTRUE(mean(gains) > stats::qt(0.95, length(gains) - 1) * stats::sd(gains) / sqrt(length(gains)))
}

# Refines the `layers`. Returns them with their `warp`, its `coords` and the `pairs` that are near in those; NULL if
# the field is about round. Those pairs join the fit, so that it reaches further as the field grows longer.
fit_warp <- function(frame, pairs_in, layers, coords = NULL, around = pairs_in(frame$places)) {
  pairs <- if (!is.null(coords)) pairs_in(coords)
  for (turn in 1:3) {
    layers <- refine_layers(layers, frame, if (is.null(pairs)) around else Map(c, around, pairs))
    warp <- flatten_layers(layers, frame)
    if (!isTRUE(warp$ratio >= min_field_ratio)) {
      return(NULL)
    }
    coords <- apply_warp(warp, frame$places, frame$basis)
    pairs <- pairs_in(coords)
  }
  list(frame = frame, layers = layers, warp = warp, coords = coords, pairs = pairs)
}
