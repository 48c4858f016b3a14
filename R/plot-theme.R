# The look that all plots share. The colors stay distinct under the common kinds of color blindness.

# Okabe and Ito's palette.
smide_colors <- c(
  blue = "#0072B2", vermillion = "#D55E00", green = "#009E73", orange = "#E69F00", purple = "#CC79A7",
  sky = "#56B4E9", yellow = "#F0E442", black = "#000000"
)
missing_color <- "grey85"
neutral_color <- "grey70"
other_cells_color <- "grey88"

#' @importFrom rlang .data
theme_smide <- function(base_size = 11) {
  ggplot2::theme_bw(base_size) +
    ggplot2::theme(
      panel.grid = ggplot2::element_blank(),
      strip.background = ggplot2::element_blank(),
      axis.text = ggplot2::element_text(color = "grey15"),
      plot.title = ggplot2::element_text(face = "bold"),
      plot.title.position = "plot",
      legend.box.just = "left",
      plot.caption = ggplot2::element_text(color = "grey35", hjust = 0),
      plot.caption.position = "plot"
    )
}

# Long labels of the x axis stand upright: slanted ones would run off the figure's left edge.
upright_labels <- function() ggplot2::theme(axis.text.x = ggplot2::element_text(angle = 90, hjust = 1, vjust = 0.5))

# For maps of a tissue: equal units on both axes, which are not drawn.
theme_tissue <- function(base_size = 11) {
  blank <- ggplot2::element_blank()
  list(
    ggplot2::coord_fixed(),
    theme_smide(base_size),
    ggplot2::theme(
      axis.text = blank, axis.ticks = blank, axis.title = blank, legend.justification = "left",
      legend.key.width = ggplot2::unit(0.7, "lines"), legend.key.height = ggplot2::unit(0.9, "lines"),
      legend.box.spacing = ggplot2::unit(0.2, "lines"), legend.title = ggplot2::element_text(size = ggplot2::rel(0.85))
    )
  )
}

# For the levels of a factor. More than the palette has go around the wheel of hues, light and dark in turn.
level_colors <- function(n) {
  palette <- unname(smide_colors[c("sky", "vermillion", "green", "purple", "orange", "blue", "yellow", "black")])
  if (n > length(palette)) grDevices::hcl(360 * seq_len(n) / n, 65, rep_len(c(45, 72), n)) else palette[seq_len(n)]
}

# From light to dark, without the end that is lost on white.
amount_colors <- function() grDevices::hcl.colors(10, "YlGnBu", rev = TRUE)[-1]

# Blue for down and red for up.
change_colors <- function() replace(grDevices::hcl.colors(9, "RdBu", rev = TRUE), 5, "grey92")

scale_levels <- function(aesthetics, levels, name = NULL) {
  legend <- if (length(levels) > 16) "none" else ggplot2::guide_legend(override.aes = list(size = 2.5))
  ggplot2::scale_color_manual(name,
    values = stats::setNames(level_colors(length(levels)), levels), aesthetics = aesthetics, guide = legend,
    labels = wrap_text
  )
}

# For amounts. Values past `limits` get the last color.
scale_sequential <- function(aesthetics, name, limits = NULL, ...) {
  scale_of_colors(amount_colors(), aesthetics, name, limits, ...)
}

# For changes within `limit` of zero.
scale_diverging <- function(aesthetics, name, limit, ...) {
  scale_of_colors(change_colors(), aesthetics, name, c(-limit, limit), ...)
}

# The ramp is base R's, since that of ggplot2 fails when it is drawn under a negative `options(scipen = )`.
scale_of_colors <- function(colors, aesthetics, name, limits, labels = plain_number, ...) {
  scale <- ggplot2::scale_color_gradientn(
    name = name, colors = colors, limits = limits, na.value = missing_color, aesthetics = aesthetics,
    labels = labels, oob = function(x, range) pmin(pmax(x, range[1]), range[2]), ...
  )
  ramp <- grDevices::colorRampPalette(colors, space = "Lab")(256)
  scale$palette <- function(x) ramp[1 + round(255 * x)]
  scale
}

# A point size at which `n_points` about fill a panel, in a figure 7 inches wide with `n_across` panels in a row.
tissue_point_size <- function(n_points, n_across = 1) {
  min(3, 130 / (sqrt(n_points) * max(n_across, 1.5)))
}

# Breaks each line of `text` at spaces, and within words that are too long, so that no label is clipped.
wrap_text <- function(text, width = 24) {
  line <- sprintf("(?=.{%d})(?:(.{1,%d}) +|(.{1,%d}[_./+-])|(.{%d}))", width + 1, width, width - 1, width)
  gsub(line, "\\1\\2\\3\n", as_utf8(as.character(text)), perl = TRUE)
}

as_caption <- function(sentences, width = 70) {
  if (length(sentences) > 0) wrap_text(paste(sentences, collapse = " "), width)
}

# Three significant digits, whatever `options()` say.
plain_number <- function(values) sprintf("%.7g", signif(values, 3))
