#' Plot overlap ratios
#'
#' Draws each gene's mean in a cell type against its mean in that type's neighbors of other types. Above the dashed
#' line, much of what the type seems to express may have leaked in, and the paper's filter leaves the gene out. A mean
#' of zero is drawn on the edge. [spatial_de()] applies that filter only if asked; see [plot_leakage()] for its default.
#'
#' @param x A result of [spatial_de()], or a table from [overlap_ratio_metric()].
#' @param cell_types The types to show. The default is all that were tested, or all in the table.
#' @param max_overlap_ratio Where to draw the line. The default is that of the fit if it has one, or 1.
#' @param labels How many of the genes that are brightest in the neighbors to name in each panel, among those
#'   above the line; or the genes to name.
#' @return A ggplot.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 60)
#' ratios <- overlap_ratio_metric(tissue$counts, tissue$cells,
#'   cluster_col = "cell_type", sdimx_col = "x", sdimy_col = "y", radius = 0.03
#' )
#' plot_overlap(ratios)
#' @export
plot_overlap <- function(x, cell_types = NULL, max_overlap_ratio = NULL, labels = 3) {
  call <- rlang::current_env()
  table <- if (is.data.frame(x)) metric_overlaps(as.data.frame(x), call) else fitted_overlaps(x, cell_types, call)
  of_fit <- if (!is.data.frame(x)) x$settings$max_overlap_ratio
  is_unused <- is.null(max_overlap_ratio) && identical(of_fit, Inf)
  limit <- if (is_unused) 1 else max_overlap_ratio %||% of_fit %||% 1
  classes <- if (is_unused) c("Higher in the type", "Higher in its neighbors") else c("Kept", "Filtered out")
  check_number(limit, "max_overlap_ratio", min = 0, finite = FALSE)
  table <- rows_of_types(table, cell_types, call)
  table <- table[which(table$own > 0 | table$neighbor > 0), , drop = FALSE]
  if (nrow(table) == 0) {
    abort_smide("Nothing to plot: no gene has a positive mean.", "empty")
  }
  titles <- panel_titles(table, c("cell_type", "group"))
  table$panel <- titles$panel
  is_filtered <- table$neighbor / table$own > limit
  table$class <- factor(is_filtered, c(FALSE, TRUE), classes)
  means <- c(table$own, table$neighbor)
  range <- range(means[means > 0]) * c(0.5, 2)
  table[c("own", "neighbor")] <- lapply(table[c("own", "neighbor")], pmax, range[1])
  is_named <- is_labeled(table, labels, is_filtered, table$own - table$neighbor, call)

  caption <- paste("Filtered out: overlap ratio above", limit)
  if (is_unused) caption <- "The fit did not filter by this ratio"
  number <- function(breaks) sprintf("%g", breaks)
  ggplot2::ggplot(table, ggplot2::aes(.data$own, .data$neighbor)) +
    classed_points(
      stats::setNames(smide_colors[c("blue", "orange")], classes), nrow(table) / nlevels(table$panel)
    ) +
    (if (is.finite(log(limit))) ggplot2::geom_abline(intercept = log10(limit), linetype = "dashed", color = "grey25")) +
    gene_labels(table[is_named, , drop = FALSE]) +
    ggplot2::scale_x_log10(labels = number) +
    ggplot2::scale_y_log10(labels = number) +
    ggplot2::coord_fixed(xlim = range, ylim = range) +
    (if (nlevels(table$panel) > 1) ggplot2::facet_wrap(~panel)) +
    ggplot2::labs(
      x = "Mean in the cell type", y = "Mean in its neighbors of other types", title = titles$shared,
      caption = caption
    ) +
    theme_smide() +
    ggplot2::theme(legend.position = "bottom")
}

fitted_overlaps <- function(x, cell_types, call) {
  check_spatial_de(x, call)
  if (has_spots(x$tissue)) abort_smide("A fit to spots has no overlap ratios.", "empty", call = call)
  types <- if (is.null(cell_types)) unique(model_label(x$models, "cell_type")) else colnames(x$overlap$own)
  data.frame(
    target = x$targets, cell_type = rep(types, each = length(x$targets)),
    own = as.vector(x$overlap$own[, types]), neighbor = as.vector(x$overlap$neighbor[, types])
  )
}

# In that table the type's column has the user's name. It follows `avg_cluster`, and then come the groups.
metric_overlaps <- function(table, call) {
  measures <- c("target", "avg_neighbor_othercluster", "avg_cluster", "ratio")
  check_has_columns(table, measures, "x", call)
  labels <- table[setdiff(names(table)[seq_len(match("ratio", names(table)))], c(measures, "all_data"))]
  if (length(labels) == 0) {
    abort_smide("{.arg x} lacks its column of cell types.", "column", call = call)
  }
  data.frame(
    target = table$target, cell_type = labels[[1]], own = table$avg_cluster, neighbor = table$avg_neighbor_othercluster,
    group = if (length(labels) > 1) do.call(paste, c(unname(labels[-1]), sep = ", ")) else rep(NA, nrow(table))
  )
}
