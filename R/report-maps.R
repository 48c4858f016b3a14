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
  sheet <- map_sheet(tissue_cells(fit))
  targets <- split(pairs$target, factor(pairs$cell_type, unique(pairs$cell_type)))
  n_points <- min(max_map_points, max_map_shades %/% nrow(pairs), max_map_positions %/% length(targets))
  types <- lapply(names(targets), type_layout, fit = fit, sheet = sheet, n_points = n_points)
  genes <- pool_genes(fit, targets, lapply(types, `[[`, "weights"), function(means, index) {
    lapply(seq_len(ncol(means)), function(gene) gene_map(colnames(means)[gene], means[, gene], types[[index]]))
  })
  c(sheet_data(sheet), list(unit = unit_noun(fit), types = Map(function(type, genes) {
    genes <- with_estimates(unlist(genes, recursive = FALSE), type, fit)
    c(type[c("cellType", "points", "context", "share", "groups")], list(genes = genes))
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

# What the genes of one type share. The columns of `weights` pool its cells into three `parts`: the points of the map,
# the groups of the predictor, and those groups within each unit.
type_layout <- function(cell_type, fit, sheet, n_points) {
  cells <- fitted_cells(fit, cell_type)
  shown <- on_sheet(cells, sheet)
  map <- map_points(shown, sheet, n_points)
  group <- predictor_groups(cells$predictor)
  n_pairs <- nlevels(group) * nlevels(cells$unit)
  weights <- list(
    map = pooling_weights(fit, shown$cell, map$point, length(map$points$x), mean(cell_sizes(fit)[cells$cell])),
    groups = pooling_weights(fit, cells$cell, group),
    units = if (nlevels(cells$unit) > 1 && n_pairs <= max_unit_means) {
      pooling_weights(fit, cells$cell, as.integer(group) + nlevels(group) * (as.integer(cells$unit) - 1), n_pairs)
    }
  )
  weights <- Filter(Negate(is.null), weights)
  joined <- do.call(cbind, unname(weights))
  context <- if (nrow(shown) > 0) square_values(shown$predictor, map$point) else shown$predictor
  list(
    cellType = cell_type, points = map$points, groups = I(levels(group)),
    context = if (is.factor(context)) {
      level_shading(attr(cells, "predictor"), factor(context, levels(group)))
    } else {
      range_shading(attr(cells, "predictor"), context, stats::quantile(cells$predictor, c(0.01, 0.99), names = FALSE))
    },
    cells = cells, group = group, title = counts_title(has_spots(fit$tissue)),
    share = if (has_spots(fit$tissue)) share_shading(cell_type, square_values(shown$share, map$point)),
    weights = joined, is_empty = Matrix::colSums(joined) == 0,
    parts = split(seq_len(ncol(joined)), rep(names(weights), vapply(weights, ncol, 0L)))
  )
}

# `means` has an element for each column of the type's weights. A few extreme cells must not wash out the rest.
gene_map <- function(target, means, type) {
  means[type$is_empty] <- NA
  on_map <- means[type$parts$map]
  high <- stats::quantile(c(0, on_map[which(on_map > 0)]), 0.97, names = FALSE)
  list(
    target = target, shading = range_shading(type$title, on_map, c(0, high)),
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
  estimates <- unname(group_estimates(fit, type$cells, type$group, means, type$cellType))
  Map(function(gene, index) {
    fitted <- do.call(cbind, lapply(estimates, function(values) values[, index]))
    c(gene, if (!all(is.na(fitted))) list(fitted = signif(pmin(fitted, 1e9), 3)))
  }, genes, seq_along(genes))
}

counts_title <- function(are_spots) if (are_spots) "Counts of whole spots" else "Counts, at one library size"

share_shading <- function(cell_type, shares) {
  range_shading(paste("Share of", cell_type), shares, c(0, max(0, shares, na.rm = TRUE)))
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
