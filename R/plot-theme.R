# The look that all plots share. The colors stay distinct under the common kinds of color blindness.

# Okabe and Ito's palette.
smide_colors <- c(
  blue = "#0072B2", vermillion = "#D55E00", green = "#009E73", orange = "#E69F00", purple = "#CC79A7",
  sky = "#56B4E9", yellow = "#F0E442", black = "#000000"
)
missing_color <- "grey85"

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
    theme_smide(base_size) + ggplot2::theme(axis.text = blank, axis.ticks = blank, axis.title = blank)
  )
}

# For amounts, from light to dark. Values past `limits` get the last color.
scale_sequential <- function(aesthetics, name, limits = NULL, ...) {
  scale_of_colors(grDevices::hcl.colors(9, "YlGnBu", rev = TRUE), aesthetics, name, limits, ...)
}

# For changes within `limit` of zero: blue for down and red for up.
scale_diverging <- function(aesthetics, name, limit, ...) {
  scale_of_colors(grDevices::hcl.colors(9, "RdBu", rev = TRUE), aesthetics, name, c(-limit, limit), ...)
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
