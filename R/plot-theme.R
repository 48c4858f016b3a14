# The look that all plots share. The colors stay distinct under the common kinds of color blindness.

# Okabe and Ito's palette.
smide_colors <- c(
  blue = "#0072B2", vermillion = "#D55E00", green = "#009E73", orange = "#E69F00", purple = "#CC79A7",
  sky = "#56B4E9", yellow = "#F0E442", black = "#000000"
)
missing_color <- "grey85"
neutral_color <- "grey70"

#' @importFrom rlang .data
theme_smide <- function(base_size = 11) {
  ggplot2::theme_bw(base_size) +
    ggplot2::theme(
      panel.grid = ggplot2::element_blank(),
      strip.background = ggplot2::element_blank(),
      axis.text = ggplot2::element_text(color = "grey15"),
      plot.title = ggplot2::element_text(face = "bold"),
      plot.title.position = "plot",
      plot.caption = ggplot2::element_text(color = "grey35", hjust = 0),
      plot.caption.position = "plot"
    )
}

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

# For the levels of a factor. More than the palette has go from dark to light.
scale_levels <- function(aesthetics, levels) {
  palette <- unname(smide_colors[c("sky", "vermillion", "green", "purple", "orange", "blue", "yellow", "black")])
  colors <- if (length(levels) > length(palette)) grDevices::hcl.colors(length(levels)) else palette[seq_along(levels)]
  legend <- if (length(levels) > 16) "none" else ggplot2::guide_legend(override.aes = list(size = 2.5))
  ggplot2::scale_color_manual(NULL, values = stats::setNames(colors, levels), aesthetics = aesthetics, guide = legend)
}

# For amounts, from light to dark, without the end that is lost on white. Values past `limits` get the last color.
scale_sequential <- function(aesthetics, name, limits = NULL, ...) {
  scale_of_colors(grDevices::hcl.colors(10, "YlGnBu", rev = TRUE)[-1], aesthetics, name, limits, ...)
}

# For changes within `limit` of zero: blue for down and red for up.
scale_diverging <- function(aesthetics, name, limit, ...) {
  colors <- replace(grDevices::hcl.colors(9, "RdBu", rev = TRUE), 5, "grey92")
  scale_of_colors(colors, aesthetics, name, c(-limit, limit), ...)
}

scale_of_colors <- function(colors, aesthetics, name, limits, ...) {
  ggplot2::scale_color_gradientn(
    name = name, colors = colors, limits = limits, na.value = missing_color, aesthetics = aesthetics,
    oob = function(x, range) pmin(pmax(x, range[1]), range[2]), ...
  )
}

# A point size at which `n_points` about fill a panel, in a figure 7 inches wide with `n_across` panels in a row.
tissue_point_size <- function(n_points, n_across = 1) {
  min(3, 130 / (sqrt(n_points) * max(n_across, 1.5)))
}
