#' Plot a calibration check
#'
#' Shows, for each mean count and cell type, the false-positive rate with its 95% interval beside the nominal level
#' (dashed), and the smallest fold change that can be detected.
#'
#' @param x A result of [check_calibration()].
#' @param ... Not used.
#' @return A ggplot.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20)
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, cell_types = "tumor", threads = 1)
#' plot(check_calibration(fit, n_genes = 90, threads = 1))
#' @export
plot.smide_calibration <- function(x, ...) {
  rows <- x$by_expression
  measures <- c(
    sprintf("False positives at p < %g (%%)", x$alpha), sprintf("Fold change found with %g%% power", 100 * x$power)
  )
  measures <- factor(measures, measures)
  labels <- group_names(rows)
  verdicts <- ifelse(rows$conf_low > x$alpha, "Too many false positives", "No clear excess")
  points <- data.frame(
    model = factor(labels, unique(labels)), mean_count = factor(rows$mean_count), verdict = verdicts,
    measure = rep(measures, each = nrow(rows)), value = c(100 * rows$false_positive_rate, rows$detectable_fold_change),
    low = c(100 * rows$conf_low, rep(1, nrow(rows))), high = c(100 * rows$conf_high, rows$detectable_fold_change)
  )
  nominal <- data.frame(measure = measures[1], value = 100 * x$alpha)
  colors <- c("No clear excess" = smide_colors[["blue"]], "Too many false positives" = smide_colors[["vermillion"]])
  ggplot2::ggplot(points[is.finite(points$value), ], ggplot2::aes(.data$value, .data$mean_count)) +
    ggplot2::geom_blank(ggplot2::aes(x = 0), nominal, inherit.aes = FALSE) +
    ggplot2::geom_vline(ggplot2::aes(xintercept = .data$value), nominal, linetype = "dashed", color = "grey45") +
    ggplot2::geom_pointrange(ggplot2::aes(xmin = .data$low, xmax = .data$high, color = .data$verdict), size = 0.35) +
    ggplot2::facet_grid(
      rows = if (any(nzchar(labels))) ggplot2::vars(.data$model), cols = ggplot2::vars(.data$measure), scales = "free"
    ) +
    ggplot2::scale_color_manual(NULL, values = colors) +
    ggplot2::labs(x = NULL, y = "Mean count per cell", title = paste("Null genes for", x$term)) +
    theme_smide() +
    ggplot2::theme(legend.position = "bottom", strip.text.y = ggplot2::element_text(angle = 0, hjust = 0))
}
