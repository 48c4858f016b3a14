# The maps and levels that a click on a gene opens, as inst/report/figures.js reads them.
#
# The page stays small at any size of tissue: a map has at most `max_map_points` cells or squares, fewer if there are
# many maps, and each takes one of 16 shades, which compress to under half a byte.

max_mapped_pairs <- 2000
max_map_points <- 20000
max_map_shades <- 1.2e7
max_map_positions <- 3e5
max_mapped_samples <- 36
# Past this many pairs of group and subject, their circles would hide the bars.
max_unit_means <- 300
# Positions are whole numbers up to this.
map_width <- 10000
n_shades <- 16

mapped_note <- function() {
  paste(
    "Click a gene for its map. There are maps for up to", with_commas(max_mapped_pairs),
    "pairs of gene and cell type: those with the smallest p-values."
  )
}

# The `target` and `cell_type` of each map: the user's `targets`, and then the strongest.
mapped_pairs <- function(table, targets) {
  rows <- order(!table$target %in% targets, table$p_value)
  rows <- rows[!duplicated(combination_codes(table[c("target", "cell_type")])[rows])]
  table[utils::head(rows, max_mapped_pairs), c("target", "cell_type")]
}

de_maps <- function(fit, pairs) {
  maps <- gene_maps(fit, pairs, function(cell_type) fitted_cells(fit, cell_type), with_estimates)
  c(maps, list(unit = unit_noun(fit)))
}

# `analysis` is that of a result of `ctsv()`. One from before version 0.2.0 lacks the counts, and gets no maps.
ctsv_maps <- function(analysis, pairs) {
  if (is.null(analysis[["counts"]])) {
    return(NULL)
  }
  spots <- analysis$spots
  x <- list(tissue = list(
    counts = analysis$counts, coords = cbind(spots$x, spots$y), sample = spots$sample,
    library_size = data.table::fcoalesce(as.double(analysis$size_factors), 0)
  ))
  gene_maps(x, pairs, function(cell_type) {
    type <- match(cell_type, analysis$types$cell_type)
    fitted <- unlist(lapply(analysis$strata, function(stratum) if (type %in% stratum$types) stratum$columns))
    cells <- tissue_cells(x, as.integer(fitted))
    cells$share <- analysis$proportions[cells$cell, type]
    cells
  })
}

# `x` needs only a `tissue`. `cells_of(cell_type)` gives the type's `tissue_cells()`, with a `share` if they are spots,
# and a `predictor` and `unit` if they are compared. `finish(genes, type, x)` may add to a type's genes.
gene_maps <- function(x, pairs, cells_of, finish = function(genes, type, x) genes) {
  sheet <- map_sheet(tissue_cells(x))
  targets <- split(pairs$target, factor(pairs$cell_type, unique(pairs$cell_type)))
  n_points <- min(max_map_points, max_map_shades %/% nrow(pairs), max_map_positions %/% length(targets))
  types <- lapply(names(targets), function(name) type_layout(x, name, cells_of(name), sheet, n_points))
  genes <- pool_genes(x, targets, lapply(types, `[[`, "weights"), function(means, index) {
    lapply(seq_len(ncol(means)), function(gene) gene_map(colnames(means)[gene], means[, gene], types[[index]]))
  })
  c(sheet_data(sheet), list(types = Map(function(type, genes) {
    c(type$shown, list(genes = finish(unlist(genes, recursive = FALSE), type, x)))
  }, types, genes)))
}

# Lays the largest samples out in rows, at one scale. Returns their `frames`, each with the `x` and `y` of its corner on
# the sheet, the `scale` from coordinates to the sheet, and the `tissue` there.
map_sheet <- function(cells) {
  shown <- in_samples(cells, largest_samples(cells$sample, max_mapped_samples))
  frames <- sample_frames(shown)
  n_columns <- ceiling(sqrt(nrow(frames)))
  place <- seq_len(nrow(frames)) - 1
  gap <- 0.07 * n_columns^0.5 * max(frames$width, frames$height)
  frames$x <- place %% n_columns * (max(frames$width) + gap)
  frames$y <- (max(place) %/% n_columns - place %/% n_columns) * (max(frames$height) + gap)
  scale <- map_width / max(frames$x + frames$width, frames$y + frames$height)
  sheet <- list(frames = frames, scale = scale, n_samples = data.table::uniqueN(cells$sample))
  c(sheet, list(tissue = on_sheet(shown, sheet)))
}

on_sheet <- function(cells, sheet) {
  cells <- at_origin(in_samples(cells, sheet$frames$sample), sheet$frames)
  for (axis in c("x", "y")) cells[[axis]] <- sheet$scale * (cells[[axis]] + sheet$frames[[axis]][cells$sample])
  cells
}

sheet_data <- function(sheet) {
  frames <- sheet$frames
  view <- function(name, left, bottom, width, height) {
    bar <- scale_bar_length(max(width, height, 1 / sheet$scale))
    sizes <- list(left = left, bottom = bottom, width = width, height = height, bar = bar$length)
    c(list(name = name, barLabel = bar$label), lapply(sizes, function(size) max(1, round(size * sheet$scale))))
  }
  whole <- view(
    if (nrow(frames) < sheet$n_samples) sprintf("The %d largest sections", nrow(frames)) else "All sections",
    0, 0, max(frames$x + frames$width), max(frames$y + frames$height)
  )
  samples <- if (nrow(frames) > 1) unname(Map(view, frames$sample, frames$x, frames$y, frames$width, frames$height))
  ramp <- function(colors) grDevices::colorRampPalette(colors)(n_shades)
  list(
    views = c(list(whole), samples), background = map_points(sheet$tissue, sheet, 2 * max_map_points)$points,
    palettes = list(amount = ramp(amount_colors()), change = ramp(change_colors())), note = mapped_note()
  )
}

# At most `n` `points` for the `cells` on the sheet, and each cell's `point`. A dot is a little wider than the space
# that a cell of the tissue has, if the type is rare.
map_points <- function(cells, sheet, n) {
  positions <- function(table) lapply(table[c("x", "y")], function(values) I(as.integer(round(values))))
  if (nrow(cells) > n) {
    grid <- square_grid(cells, n, least = map_width / 500)
    return(list(point = grid$square, points = c(positions(grid$centers), size = grid$side, pooled = TRUE)))
  }
  area <- sum(sheet$frames$width * sheet$frames$height) * sheet$scale^2
  size <- min(sqrt(area / sqrt(as.double(max(nrow(cells), 1)) * nrow(sheet$tissue))), map_width / 30)
  list(point = seq_len(nrow(cells)), points = c(positions(cells), size = 0.9 * size, pooled = FALSE))
}

# What the genes of one type share; `shown` goes to the page. The columns of `weights` pool its cells into `parts`: the
# points of the map, the groups of the predictor, and those groups within each unit.
type_layout <- function(x, cell_type, cells, sheet, n_points) {
  mapped <- on_sheet(cells, sheet)
  map <- map_points(mapped, sheet, n_points)
  on_map <- function(values) if (nrow(mapped) > 0) square_values(values, map$point) else values
  shown <- list(cellType = cell_type, points = map$points)
  typical <- mean(cell_sizes(x)[cells$cell])
  weights <- list(map = pooling_weights(x, mapped$cell, map$point, length(map$points$x), typical))
  if ("share" %in% names(cells)) {
    shares <- on_map(mapped$share)
    shown$share <- range_shading(paste("Share of", cell_type), shares, c(0, max(0, shares, na.rm = TRUE)))
  }
  group <- NULL
  if ("predictor" %in% names(cells)) {
    group <- predictor_groups(cells$predictor)
    shown$groups <- I(levels(group))
    shown$context <- if (is.factor(cells$predictor)) {
      level_shading(attr(cells, "predictor"), factor(on_map(mapped$predictor), levels(group)))
    } else {
      limits <- stats::quantile(cells$predictor, c(0.01, 0.99), names = FALSE)
      range_shading(attr(cells, "predictor"), on_map(mapped$predictor), limits)
    }
    weights$groups <- pooling_weights(x, cells$cell, group)
    n_pairs <- nlevels(group) * nlevels(cells$unit)
    if (nlevels(cells$unit) > 1 && n_pairs <= max_unit_means) {
      pair <- as.integer(group) + nlevels(group) * (as.integer(cells$unit) - 1)
      weights$units <- pooling_weights(x, cells$cell, pair, n_pairs)
    }
  }
  joined <- do.call(cbind, unname(weights))
  list(
    shown = shown, cells = cells, group = group, weights = joined, is_empty = Matrix::colSums(joined) == 0,
    parts = split(seq_len(ncol(joined)), rep(names(weights), vapply(weights, ncol, 0L)))
  )
}

# `means` has an element for each column of the type's weights. A few extreme cells must not wash out the rest.
gene_map <- function(target, means, type) {
  means[type$is_empty] <- NA
  on_map <- means[type$parts$map]
  high <- stats::quantile(c(0, on_map[which(on_map > 0)]), 0.97, names = FALSE)
  title <- if (is.null(type$shown[["share"]])) "Counts, at one library size" else "Counts of whole spots"
  list(
    target = target, shading = range_shading(title, on_map, c(0, high)),
    means = I(signif(means[type$parts$groups], 3)), unitMeans = I(signif(means[type$parts$units], 3))
  )
}

# Gives the `genes` of a type the model's estimate in each group, with its interval.
with_estimates <- function(genes, type, fit) {
  if (fit$settings$per_sample) {
    return(genes)
  }
  n_cells <- tabulate(type$group)
  means <- vapply(genes, function(gene) stats::weighted.mean(gene$means, n_cells, na.rm = TRUE), 0)
  names(means) <- vapply(genes, `[[`, "", "target")
  estimates <- unname(group_estimates(fit, type$cells, type$group, means, type$shown$cellType))
  Map(function(gene, index) {
    fitted <- do.call(cbind, lapply(estimates, function(values) values[, index]))
    c(gene, if (!all(is.na(fitted))) list(fitted = signif(pmin(fitted, 1e9), 3)))
  }, genes, seq_along(genes))
}

# A character for each of the `codes`, which count from 0. A missing one gets the character before them.
shade_text <- function(codes) intToUtf8(48L + data.table::fcoalesce(as.integer(codes), -1L))

range_shading <- function(title, values, limits, palette = "amount") {
  place <- (values - limits[1]) / if (limits[2] > limits[1]) diff(limits) else 1
  list(
    title = title, shades = shade_text(round((n_shades - 1) * pmin(pmax(place, 0), 1))), palette = palette,
    labels = plain_number(limits), isRange = TRUE
  )
}

level_shading <- function(title, values) {
  list(
    title = title, shades = shade_text(as.integer(values) - 1L), palette = I(level_colors(nlevels(values))),
    labels = I(levels(values)), isRange = FALSE
  )
}
