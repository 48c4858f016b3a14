#' Plot who leaks into whom, and where
#'
#' Draws the share of each cell type's transcripts that came from each other type, and a map of each cell's foreign
#' share.
#'
#' @param x A result of [estimate_leakage()] or [spatial_de()].
#' @param cell_types The receiving types to show. The default is all.
#' @param source A type whose transcripts alone are mapped. The default is all foreign ones.
#' @param samples The samples to map. The default is the four largest.
#' @param unit The unit of the coordinates, such as `"mm"`, for the scale bar.
#' @return A patchwork of two ggplots.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(2000, 60, leakage = 0.25, marker_fraction = 0.5, brightness = 3)
#' leakage <- estimate_leakage(tissue$counts, tissue$cells, threads = 1)
#' plot_leakage(leakage, source = "tumor", unit = "mm")
#' @export
plot_leakage <- function(x, cell_types = NULL, source = NULL, samples = NULL, unit = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  if (inherits(x, "smide_spatial_de")) x <- fitted_leakage(x, call)
  if (!inherits(x, "smide_leakage")) {
    abort_smide(
      "{.arg x} must be a result of {.fn estimate_leakage} or {.fn spatial_de}, not {describe_value(x)}.", "argument"
    )
  }
  if (!is.null(unit)) check_string(unit, "unit")
  known <- rownames(x$by_type)
  types <- unique(check_known(cell_types %||% known, known, "cell_types", "a cell type", call))
  known <- levels(x$cells$sample)
  shown <- samples %||% largest_samples(x$cells$sample, max_default_samples)
  shown <- unique(check_known(shown, known, "samples", "a sample", call))
  cells <- x$cells[c("x", "y", "sample")]
  cells$expression <- 100 * x$cells$leak_share
  if (!is.null(source)) {
    check_string(source, "source")
    cells$expression <- 100 * x$shares[, check_known(source, colnames(x$shares), "source", "a source of leaks", call)]
  }
  is_shown <- !is.na(cells$expression) & (is.null(cell_types) | x$cells$cell_type %in% types)
  cells <- in_samples(cells[is_shown, ], shown)
  if (nrow(cells) == 0) {
    abort_smide("Nothing to plot: these {.arg samples} have no cell of these {.arg cell_types}.", "empty")
  }
  cells$sample <- droplevels(cells$sample)
  tiles <- leak_tiles(x$by_type[types, , drop = FALSE])
  is_partial <- is.null(samples) && length(shown) < length(known)
  patchwork::wrap_plots(patchwork::wrap_elements(full = tiles), leak_map(at_origin(cells), source, unit),
    ncol = 1, heights = c(min(12, 4 + 0.5 * length(types)), 10)
  ) +
    patchwork::plot_annotation(
      caption = as_caption(c(
        if (is_partial) sprintf("Mapped: the %d largest of %d samples.", length(shown), length(known)), x$notes
      )),
      theme = theme_smide()
    )
}

# `shares` is receivers x sources.
leak_tiles <- function(shares) {
  tiles <- data.frame(
    receiver = factor(c(row(shares)), rev(seq_len(nrow(shares)))), source = factor(c(col(shares))),
    percent = 100 * c(shares)
  )
  tiles <- tiles[which(tiles$percent > 0), ]
  most <- max(10, tiles$percent)
  receivers <- sprintf("%s (%.0f%%)", rownames(shares), 100 * rowSums(shares))
  ggplot2::ggplot(tiles, ggplot2::aes(.data$source, .data$receiver)) +
    ggplot2::geom_tile(ggplot2::aes(fill = .data$percent), color = "white") +
    ggplot2::geom_text(ggplot2::aes(label = round(.data$percent), color = .data$percent > most / 2), size = 2.8) +
    scale_sequential("fill", NULL, c(0, most), guide = "none") +
    ggplot2::scale_color_manual(values = c(`FALSE` = "black", `TRUE` = "white"), guide = "none") +
    ggplot2::scale_x_discrete("From", labels = wrap_text(colnames(shares), 16), expand = c(0, 0), drop = FALSE) +
    ggplot2::scale_y_discrete("Into", labels = wrap_text(rev(receivers), 40), expand = c(0, 0), drop = FALSE) +
    ggplot2::labs(subtitle = "Foreign transcripts (% of the receiver's)") +
    theme_smide() +
    (if (sum(pmin(nchar(colnames(shares)), 16)) > 45) upright_labels())
}

# The column `expression` of `cells` holds the percentages.
leak_map <- function(cells, source, unit) {
  n_across <- ggplot2::wrap_dims(nlevels(cells$sample))[2]
  points <- bin_cells(cells, n_across)
  points$value <- points$expression
  most <- max(10, stats::quantile(points$value, 0.99))
  title <- wrap_text(if (is.null(source)) "Foreign (%)" else sprintf("From %s (%%)", source), 16)
  ggplot2::ggplot(points[order(points$value), ], ggplot2::aes(.data$x, .data$y)) +
    cell_layer(points, tissue_point_size(max(table(points$sample)), 1.3 * n_across)) +
    scale_sequential(cell_aesthetic(points), title, c(0, most)) +
    scale_bar(cells, unit, n_across) +
    (if (nlevels(cells$sample) > 1) sample_panels(in_grid = FALSE)) +
    theme_tissue()
}
