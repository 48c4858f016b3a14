# The geometry of maps: samples side by side, cells pooled in squares, and the scale bar.

# Each sample's lower left corner and its size, as a data frame with a row per level of `cells$sample`.
sample_frames <- function(cells) {
  over <- function(axis, extreme) as.vector(tapply(cells[[axis]], cells$sample, extreme))
  frames <- data.frame(sample = levels(cells$sample), left = over("x", min), bottom = over("y", min))
  cbind(frames, width = over("x", max) - frames$left, height = over("y", max) - frames$bottom)
}

# Moves each sample's frame to the origin, so that all fit the same axes.
at_origin <- function(cells, frames = sample_frames(cells)) {
  frame <- match(cells$sample, frames$sample)
  cells$x <- cells$x - frames$left[frame]
  cells$y <- cells$y - frames$bottom[frame]
  cells
}

# The cells of the `samples`, which become the levels.
in_samples <- function(cells, samples) {
  cells$sample <- factor(cells$sample, samples)
  cells[!is.na(cells$sample), , drop = FALSE]
}

# The `n` samples with the most cells, in their own order.
largest_samples <- function(sample, n) {
  sizes <- tabulate(sample, nlevels(sample))
  levels(sample)[sizes > 0 & rank(-sizes, ties.method = "first") <= n]
}

# Pools the cells in at most `n` squares, with a side of `least` or more. Returns each cell's `square`, their `side`,
# and `centers`, a data frame of `x`, `y` and `sample`.
square_grid <- function(cells, n, least = 0) {
  side <- max(least, max(cells$x, cells$y) / n)
  repeat {
    square <- combination_codes(list(cells$sample, floor(cells$x / side), floor(cells$y / side)))
    if (max(square) <= max(n, nlevels(cells$sample))) break
    side <- side * max(1.05, sqrt(max(square) / n))
  }
  centers <- cells[match(seq_len(max(square)), square), c("x", "y", "sample")]
  centers[c("x", "y")] <- side * (floor(centers[c("x", "y")] / side) + 0.5)
  list(square = square, side = side, centers = centers)
}

# In each square, the most common level of a factor or the mean of a number.
square_values <- function(values, square) {
  if (!is.factor(values)) {
    return(as.vector(rowsum(as.double(values), square)) / tabulate(square))
  }
  pair <- combination_codes(list(square, values))
  commonest_first <- order(square, -tabulate(pair)[pair])
  values[commonest_first[!duplicated(square[commonest_first])]]
}

# A round length of about a fifth of `width`, with its `label`. Without a `unit`, that of the coordinates is meant.
scale_bar_length <- function(width, unit = NULL) {
  steps <- c(1, 2, 5) * 10^floor(log10(width / 4))
  length <- max(steps[1], steps[steps <= width / 4])
  list(length = length, label = paste(plain_number(length), unit %||% if (length == 1) "unit" else "units"))
}

# Layers that draw the bar under the map of the last sample. `cells` have been moved to the origin.
scale_bar <- function(cells, unit, n_across) {
  size <- max(cells$x, cells$y)
  margin <- 0.03 * (1 + n_across / 2) * size
  bar <- data.frame(
    scale_bar_length(size, unit),
    y = -margin, sample = factor(utils::tail(levels(cells$sample), 1), levels(cells$sample))
  )
  list(
    ggplot2::geom_segment(ggplot2::aes(x = 0, xend = .data$length, y = .data$y, yend = .data$y), bar,
      inherit.aes = FALSE, linewidth = 0.8
    ),
    ggplot2::geom_text(ggplot2::aes(.data$length + 0.02 * size, .data$y, label = .data$label), bar,
      inherit.aes = FALSE, hjust = 0, size = 2.8
    ),
    ggplot2::expand_limits(x = 0.5 * size, y = -1.5 * margin)
  )
}

max_drawn_cells <- 30000

# Past `max_drawn_cells`, points would hide one another. The cells are then pooled in squares that hold five on
# average, or more if those would be too small to see. The column `side` marks such a table. Residuals keep their SD.
bin_cells <- function(cells, n_across) {
  if (nrow(cells) <= max_drawn_cells) {
    return(cells)
  }
  grid <- square_grid(cells, nrow(cells) / 5, least = max(cells$x, cells$y) * n_across / 400)
  bins <- cbind(grid$centers, side = grid$side)
  values <- intersect(c("predictor", "share", "expression", "field", "residual"), names(cells))
  bins[values] <- lapply(cells[values], square_values, grid$square)
  if ("residual" %in% values) bins$residual <- bins$residual * sqrt(tabulate(grid$square))
  bins
}

# A layer of `points` from `bin_cells()`, colored by their column `value`, or else all in the one `color`.
cell_layer <- function(points, size, color = NULL) {
  aesthetic <- cell_aesthetic(points)
  look <- list(data = if (!is.null(color)) points)
  if (is.null(color)) look$mapping <- ggplot2::aes(!!!stats::setNames(list(quote(.data$value)), aesthetic))
  look[[aesthetic]] <- color
  if (aesthetic == "fill") {
    # The overlap hides the seams.
    rlang::inject(ggplot2::geom_tile(!!!look, width = 1.2 * points$side[1], height = 1.2 * points$side[1]))
  } else {
    rlang::inject(ggplot2::geom_point(!!!look, size = size, shape = 16, stroke = 0))
  }
}

cell_aesthetic <- function(points) if ("side" %in% names(points)) "fill" else "color"

max_default_samples <- 4

sample_panels <- function(in_grid, named = TRUE) {
  if (!in_grid) {
    return(ggplot2::facet_wrap(~sample, labeller = ggplot2::as_labeller(wrap_text)))
  }
  list(
    ggplot2::facet_wrap(~sample, ncol = 1, strip.position = "left", labeller = ggplot2::as_labeller(wrap_text)),
    ggplot2::theme(
      legend.position = "bottom", legend.direction = "vertical", legend.justification = "top",
      legend.key.height = ggplot2::unit(0.7, "lines"), plot.title.position = "panel"
    ),
    if (!named) ggplot2::theme(strip.text.y.left = ggplot2::element_blank())
  )
}
