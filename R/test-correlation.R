# How the errors of different genes' estimates are correlated, from one pass over the counts.
#
# An estimate's error is about a weighted sum of its gene's residuals. That sum is cut into nearly independent parts,
# the gene's scores: one for each unit if units replicate the contrast, and otherwise contrasts between neighboring
# groups of cells, in bands of spatial scale. Two estimates are as correlated as their scores.

# The scores of a band. More would add time, and few degrees of freedom.
scores_per_band <- 64L

# A function that gives the `error_scores()` of a contrast in `one` of `fit$models`. Its arguments are evaluated once,
# and only if they are needed.
contrast_scorer <- function(one, tissue, working = working_model(one, tissue), tree = cell_tree(tissue, one$cells)) {
  function(contrast) error_scores(working, contrast, tree)
}

# What the scores of all contrasts of a model share.
#
# A working model, counts = size x design x slopes, takes each gene's true effects out of its scores. For spots it has
# the design once for each type, and `own` marks the columns of the tested one.
working_model <- function(one, tissue) {
  model <- one$fit$model
  design <- design_matrix(model)
  own <- rep(TRUE, ncol(design))
  if (!is.null(model[["mixture"]])) {
    shares <- model$mixture$proportions
    own <- rep(colnames(shares) == model$mixture$type, each = ncol(design))
    design <- do.call(cbind, lapply(seq_len(ncol(shares)), function(type) design * shares[, type]))
  }
  size <- tissue$library_size[one$cells] / mean(tissue$library_size[one$cells])
  genes <- match(one$fit$targets, rownames(tissue$counts))
  counts <- tissue$counts[genes, one$cells, drop = FALSE]
  sum_counts <- function(weights) weighted_counts(counts, weights)
  slopes <- solve_with_ridge(crossprod(design * sqrt(size)), sum_counts(design))
  list(model = model, design = design, own = own, size = size, sum_counts = sum_counts, slopes = slopes)
}

# The sums of each gene over the cells, for each column of `weights`: columns x genes.
weighted_counts <- function(counts, weights) {
  weights <- as_sparse(weights)
  sum_block <- function(block) t(as.matrix(block %*% weights))
  unname(if (is_on_disk(counts)) do.call(cbind, lapply_gene_blocks(counts, sum_block)) else sum_block(counts))
}

# A type of the spots can be absent from a level, which leaves `gram` singular.
solve_with_ridge <- function(gram, right) solve(gram + diag(1e-10 * max(gram), nrow(gram)), right)

# The scores for a `contrast` of the engine's shared coefficients, as a list of bands. Each has its `df`, its `scores`
# (scores x genes, of unit length), and `shares`: its part in each gene's error (genes x ways to weigh the bands).
error_scores <- function(working, contrast, tree) {
  units <- contrast_units(working$model, contrast)
  influence <- cell_influence(working, replace(numeric(length(working$own)), working$own, contrast), units)
  has_units <- !is.null(units$of_cell)
  bands <- if (has_units) list(unit_band(working, influence, units)) else scale_bands(working, influence, tree)
  finite <- function(values) replace(values, !is.finite(values), 0)
  weights <- lapply(bands, function(band) finite(band$weights %||% matrix(1, ncol(band$scores))))
  total <- Reduce(`+`, weights)
  Map(function(band, weights) {
    scores <- scale_columns(band$scores, finite(1 / sqrt(colSums(band$scores^2))))
    list(scores = scores, shares = finite(weights / total), df = band$df)
  }, bands, weights)
}

scale_columns <- function(values, factors) values * rep(factors, each = nrow(values))

# The units that replicate a contrast, read from the random terms, so that the user's own count too. Returns each
# cell's unit (`of_cell`, or NULL if there are none) and its `group` in the replicating term, and the groups of the
# random intercepts `within` which the contrast is made.
contrast_units <- function(model, contrast) {
  caps <- Filter(function(cap) touches(t(contrast), cap$directions), df_caps(model, NULL))
  terms <- vapply(caps, `[[`, 0L, "term")
  others <- Filter(function(term) all(term$values[, 1] == 1), model$random[setdiff(seq_along(model$random), terms)])
  within <- lapply(others, `[[`, "group")
  if (length(caps) == 0) {
    return(list(within = within))
  }
  group <- model$random[[terms[which.min(vapply(caps, function(cap) as.numeric(cap$df), 0))]]]$group
  # The groups of `(1 | patient:niche)` are parts of patients, and each patient gives one comparison.
  is_divided <- function(unit) {
    is_nested(group, unit) && is_nested(combination_codes(list(unit, model$strata$of_cell)), group)
  }
  list(of_cell = Find(is_divided, within) %||% group, group = group, within = within)
}

# A unit with this many cells has half the weight of a very large one, as for a typical gene and variance between units.
half_weight_cells <- 50

# The weight of each cell's count per size in the estimate, by least squares within the groups of `units`.
cell_influence <- function(working, contrast, units) {
  weights <- working$size
  if (!is.null(units$group)) weights <- weights / (half_weight_cells + tabulate(units$group))[units$group]
  design <- working$design
  for (group in units$within) {
    means <- rowsum(design * weights, group) / drop(rowsum(weights, group))
    design <- design - 0.99 * means[group, , drop = FALSE]
  }
  weights * drop(design %*% solve_with_ridge(crossprod(design * sqrt(weights)), contrast))
}

# One score for each unit: its part of the contrast at its own level of the gene, and the part that this level makes.
unit_band <- function(working, influence, units) {
  unit <- units$of_cell
  n_units <- max(unit)
  probes <- Matrix::sparseMatrix(rep(seq_along(unit), 2), c(unit, n_units + unit),
    x = c(influence / working$size, rep(1, length(unit)))
  )
  observed <- working$sum_counts(probes)
  parts <- rowsum(working$design * influence, unit)
  fitted <- parts %*% working$slopes
  scores <- observed[seq_len(n_units), , drop = FALSE]
  if (working$model$family == "gaussian") {
    scores <- scores - fitted
  } else {
    totals <- observed[-seq_len(n_units), , drop = FALSE]
    sizes <- drop(rowsum(working$size, unit))
    least <- outer(sizes / sum(sizes), colSums(totals)) / 10
    expected <- pmax(rowsum(working$design * working$size, unit) %*% working$slopes, least) + 0.5
    level <- (totals + 0.5) / expected
    scores <- (scores / level - fitted) * sizes / expected + drop(rowsum(influence, unit)) * log(level)
  }
  # The variance of a unit's score: that of its cells' counts, and that of its groups' effects.
  of_group <- rowsum(influence, units$group)[units$group]
  spread <- sqrt(drop(rowsum(influence^2 / working$size + influence * of_group / half_weight_cells, unit)))
  used <- spread > 1e-3 * max(spread)
  # What the coefficients can explain is no error. Covariates that vary mainly within units explain next to nothing.
  axes <- svd(scale_columns(parts[used, , drop = FALSE] / spread[used], 1 / column_sizes(working$design)))
  n_fitted <- min(sum(axes$d > 0.2 * axes$d[1]), sum(used) - 1)
  residual_scores(scores[used, , drop = FALSE], spread[used], axes$u[, seq_len(n_fitted), drop = FALSE])
}

column_sizes <- function(design) pmax(sqrt(colMeans(design^2)), 1e-3)

# `scores`, whose SDs go as `spread`, without the orthonormal directions `fitted` of the standardized scores. Each is
# scaled up by what that takes from its variance, and `df` is that of their sum of squares (Bell and McCaffrey 2002).
residual_scores <- function(scores, spread, fitted) {
  leverage <- pmin(rowSums(fitted^2), 0.999)
  factor <- spread / sqrt(1 - leverage)
  standard <- scores / spread
  squared_trace <- sum(factor^4 * (1 - 2 * leverage)) + sum(crossprod(fitted * factor)^2)
  list(
    scores = factor * (standard - fitted %*% crossprod(fitted, standard)),
    df = min(max(sum(spread^2)^2 / squared_trace, 1), length(spread) - ncol(fitted))
  )
}

# Halves each section along its longer side, and each half again, down to single cells. For each level it gives the
# `node` of each cell, and its `side`: -1 or 1, or 0 in a node of one cell. Ties go by the cells' ids.
cell_tree <- function(tissue, cells) {
  coords <- tissue$coords[cells, , drop = FALSE]
  # Whole numbers make the tree the same in any unit.
  coords <- sweep(coords, 2, apply(coords, 2, min))
  coords <- round(coords * (2^20 + 0.37) / max(coords, .Machine$double.xmin))
  rank <- order(order_labels(tissue$ids[cells]))
  node <- as.integer(droplevels(tissue$sample[cells]))
  levels <- list()
  while (max(node) < length(node)) {
    n_cells <- tabulate(node)
    centered <- coords - (rowsum(coords, node) / n_cells)[node, , drop = FALSE]
    is_wide <- (drop(rowsum(centered^2, node) %*% c(1.001, -1)) >= 0)[node]
    along <- coords[, 2] + is_wide * (coords[, 1] - coords[, 2])
    place <- integer(length(node))
    place[order(node, along, coords[, 1] + coords[, 2] - along, rank, method = "radix")] <- sequence(n_cells)
    is_second <- place > (n_cells[node] + 1) %/% 2
    levels[[length(levels) + 1]] <- list(node = node, side = (2L * is_second - 1L) * (n_cells[node] > 1))
    node <- cumsum(c(0L, pmin(n_cells, 2L)))[node] + 1L + is_second
  }
  levels
}

# The Haar wavelets of one level of the tree, as weights on the counts (cells x nodes). With Poisson counts at one rate
# they are uncorrelated, and all have the same variance.
level_wavelets <- function(level, size) {
  sides <- rowsum(size * cbind(level$side <= 0, level$side > 0), level$node)
  norm <- sqrt(sides[, 1] * sides[, 2] / rowSums(sides))
  weights <- level$side * norm[level$node] / sides[cbind(level$node, 1 + (level$side > 0))]
  Matrix::sparseMatrix(seq_along(size), level$node, x = weights)
}

# A band of scores for the coarse levels together, and one for each two finer levels.
scale_bands <- function(working, influence, tree) {
  n_nodes <- vapply(tree, function(level) max(level$node), 0L)
  is_fine <- n_nodes >= scores_per_band / 2 & seq_along(tree) > 1
  wavelets <- lapply(tree, level_wavelets, working$size)
  parts <- lapply(wavelets, function(basis) as.vector(Matrix::crossprod(basis, influence)))
  # A contrast and its reverse get the same scores.
  all_parts <- unlist(parts)
  parts <- lapply(parts, `*`, sign(all_parts[which.max(abs(all_parts) >= max(abs(all_parts)) / 1000)]))
  # The few wavelets of the coarse levels stand for one another, and for the differences between sections. A field
  # gives the coarsest the most variance, which their weights even out.
  coarse <- Map(`*`, wavelets[!is_fine], sqrt(n_nodes[!is_fine]))
  fine <- lapply(split(which(is_fine), (seq_len(sum(is_fine)) + 1) %/% 2), function(levels) {
    energy <- sum(unlist(parts[levels])^2)
    list(probes = Reduce(`+`, Map(pooled_wavelets, wavelets[levels], parts[levels])), energy = energy)
  })
  whole <- sum(influence^2 / working$size)
  rest <- whole - sum(vapply(fine, `[[`, 0, "energy"))
  bands <- c(list(list(probes = do.call(cbind, coarse), energy = rest)), unname(fine))
  bands <- lapply(Filter(function(band) band$energy > 1e-6 * whole, bands), band_scores, working, influence)
  variances <- lapply(bands, `[[`, "variance")
  lapply(seq_along(bands), function(k) {
    # A field weighs each scale by the inverse of the gene's variance there, which grows with the scale. But wavelets
    # put an edge at finer scales than the field does, so the energy alone is a second way to weigh.
    by_model <- if (is.null(working$model$field)) variances[[k]] else 1 / do.call(pmax, variances[k:length(bands)])
    # In spots the shares of the types make the influence rougher still, so the way of no field is a third.
    ways <- cbind(by_model, 1, if (!is.null(working$model[["mixture"]])) variances[[k]])
    c(bands[[k]], list(weights = bands[[k]]$energy * ways))
  })
}

# Sums neighboring wavelets, each with its `part` in the estimate. Half of the weight is spread evenly over the level,
# so that a contrast which rests on a few places keeps its degrees of freedom.
pooled_wavelets <- function(wavelets, parts) {
  typical <- sqrt(mean(parts^2))
  weights <- ifelse(parts < -1e-6 * typical, -1, 1) * sqrt((parts^2 + typical^2) / 2)
  pool <- ceiling(seq_along(parts) * scores_per_band / length(parts))
  wavelets %*% Matrix::sparseMatrix(seq_along(parts), pool, x = weights, dims = c(length(parts), scores_per_band))
}

# A band's `scores`, `df` and `energy`, and each gene's `variance` per wavelet.
band_scores <- function(band, working, influence) {
  spread <- sqrt(as.vector(Matrix::crossprod(band$probes^2, working$size)))
  probes <- band$probes[, spread > 0, drop = FALSE]
  spread <- spread[spread > 0]
  fitted <- as.matrix(Matrix::crossprod(probes, working$design * working$size)) %*% working$slopes
  # The working model's own error shows in every band, along the contrast.
  along <- as.vector(Matrix::crossprod(probes, influence)) / spread
  is_seen <- sum(along^2) > 1e-6 * band$energy && length(along) > 1
  direction <- matrix(along / sqrt(sum(along^2)))[, is_seen, drop = FALSE]
  result <- residual_scores(working$sum_counts(probes) - fitted, spread, direction)
  c(result, list(energy = band$energy, variance = colSums(result$scores^2) / sum(spread^2)))
}
