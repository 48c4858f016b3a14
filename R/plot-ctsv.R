#' Plot the results of `ctsv()`
#'
#' `plot_ctsv_heatmap()` shows the q-values of genes by cell types. `plot_ctsv_pattern()` draws three maps of one gene:
#' its counts at the median library size, the type's share of each spot, and the type's fitted pattern, as the fold
#' change against its average in the spots that hold at least 5% of it. `plot()` gives the heat map, or the maps if a
#' gene is named.
#'
#' @param x A result of [ctsv()], or some of its rows.
#' @param targets The genes to show. The default is the `n_genes` with the smallest p-values.
#' @param n_genes How many genes to show if `targets` is `NULL`.
#' @param threshold Tests with a smaller q-value are marked in the heat map. The other types' patterns are faded.
#' @param target One gene, by name or symbol.
#' @param cell_types,samples The types and samples to show, a row for each pair. The default is the types in which the
#'   gene is called, or else the nearest to it, in the samples with the smallest p-values, up to six rows.
#' @param y `NULL`, or one gene.
#' @param ... Passed to the function that draws the plot.
#'
#' @return A ggplot; the maps are joined by patchwork.
#' @family plots
#' @examples
#' spots <- simulate_spots(n_genes = 60)
#' result <- ctsv(spots$counts, spots$proportions, coords = spots$cells)
#' plot_ctsv_heatmap(result, n_genes = 15)
#' plot_ctsv_pattern(result, "gene_01")
#' @export
plot_ctsv_heatmap <- function(x, targets = NULL, n_genes = 30, threshold = 0.05) {
  check_ctsv_result(x)
  check_number(n_genes, "n_genes", min = 1, whole = TRUE)
  check_number(threshold, "threshold", min = 0, max = 1)
  table <- as.data.frame(x)
  if (is.null(targets)) {
    strongest <- table[order(table$p_value), ]
    strongest <- utils::head(strongest[!duplicated(strongest$target), ], n_genes)
    targets <- strongest$target[order(match(strongest$cell_type, table$cell_type))]
  }
  targets <- ctsv_genes(table, targets, "targets", rlang::current_env())
  types <- unique(table$cell_type)
  table <- table[table$target %in% targets, ]
  table$target <- factor(table$target, rev(unique(targets)))
  table$cell_type <- factor(table$cell_type, types)
  table$evidence <- -log10(table$q_value)

  # One overwhelming gene must not wash out the rest.
  limit <- min(max(table$evidence, 2, na.rm = TRUE), 10)
  label <- function(breaks) ifelse(breaks == 10, "10+", breaks)
  ggplot2::ggplot(table, ggplot2::aes(.data$cell_type, .data$target)) +
    ggplot2::geom_tile(ggplot2::aes(fill = .data$evidence), color = "white") +
    ggplot2::geom_point(data = table[which(table$q_value < threshold), ], shape = 21, fill = "white", size = 1.6) +
    ggplot2::scale_y_discrete(labels = function(genes) ctsv_labels(table, genes)) +
    scale_sequential("fill", expression(-log[10] ~ q), c(0, limit), labels = label) +
    ggplot2::coord_cartesian(expand = FALSE) +
    ggplot2::labs(
      x = NULL, y = NULL, caption = paste0("Dot: q < ", threshold, ".", if (anyNA(table$q_value)) " Gray: not tested.")
    ) +
    theme_smide() +
    ggplot2::theme(axis.text.x = ggplot2::element_text(angle = 40, hjust = 1))
}

#' @rdname plot_ctsv_heatmap
#' @export
plot_ctsv_pattern <- function(x, target, cell_types = NULL, samples = NULL, threshold = 0.05) {
  check_ctsv_result(x)
  check_string(target, "target")
  check_number(threshold, "threshold", min = 0, max = 1)
  call <- rlang::current_env()
  target <- ctsv_genes(x, target, "target", call)[1]
  analysis <- ctsv_analysis(x, target)
  tests <- rows_of_types(as.data.frame(x)[x$target == target, ], cell_types, call)
  if (!is.null(samples)) {
    samples <- check_known(samples, levels(analysis$spots$sample), "samples", "a sample of the result", call)
  }
  panels <- pattern_panels(analysis, target, tests, !is.null(cell_types), samples, threshold)
  if (nrow(panels) == 0) {
    abort_smide("{.val {target}} has no fitted pattern here: its status is {.val {unique(tests$status)}}.", "targets")
  }
  points <- pattern_points(analysis, target, panels)
  points$significant <- (tests$q_value[match(points$cell_type, tests$cell_type)] < threshold) %in% TRUE
  n_points <- max(table(points$panel))
  # Thinned spots leave gaps, which larger points close.
  size <- tissue_point_size(n_points, 3) * if (n_points > max_panel_points / 2) 2 else 1.35
  maps <- list(
    if (!is.null(points[["count"]])) count_map(points, size),
    if (!analysis$single_cells) share_map(points, size),
    pattern_map(points, size)
  )
  others <- setdiff(tests$cell_type[!is.na(tests$p_value)], panels$cell_type)
  caption <- c(
    if (!all(points$significant)) paste0("Faded: q is not below ", threshold, "."),
    if (length(others) > 0) paste0("Also tested: ", toString(others, 90), ".")
  )
  patchwork::wrap_plots(maps[lengths(maps) > 0], nrow = 1) +
    patchwork::plot_annotation(ctsv_labels(tests, target),
      caption = paste(caption, collapse = " "), theme = theme_smide()
    )
}

spot_map <- function(points, layers, scale, title) {
  ggplot2::ggplot(points, ggplot2::aes(.data$x, .data$y)) +
    layers +
    scale +
    ggplot2::facet_wrap(~panel, ncol = 1, labeller = ggplot2::as_labeller(title)) +
    theme_tissue() +
    ggplot2::theme(
      legend.position = "bottom", legend.justification = "center", legend.key.height = ggplot2::unit(0.5, "lines"),
      legend.key.width = ggplot2::unit(1, "lines")
    )
}

# The title of each panel's map, from the text of its first point.
panel_text <- function(points, text) stats::setNames(text, points$panel)[!duplicated(points$panel)]

count_map <- function(points, size) {
  limit <- max(stats::quantile(points$count, 0.99), stats::quantile(points$count[points$count > 0], 0.5), na.rm = TRUE)
  spot_map(points[order(points$count), ],
    ggplot2::geom_point(ggplot2::aes(color = .data$count), size = size, stroke = 0),
    scale_sequential("color", "Counts", c(0, limit), n.breaks = 4), panel_text(points, paste0(points$place, "Counts"))
  )
}

share_map <- function(points, size) {
  spot_map(points,
    ggplot2::geom_point(ggplot2::aes(color = .data$share), size = size, stroke = 0),
    scale_of_colors(c("grey92", "#00441B"), "color", "Share", c(0, max(points$share)), n.breaks = 4),
    panel_text(points, points$cell_type)
  )
}

pattern_map <- function(points, size) {
  in_scale <- points$log2_fold_change[points$significant | !any(points$significant)]
  limit <- max(stats::quantile(abs(in_scale), 0.98, na.rm = TRUE), 0.5, na.rm = TRUE)
  layer <- function(is_there, size) {
    ggplot2::geom_point(ggplot2::aes(color = .data$log2_fold_change, alpha = .data$significant),
      data = function(data) data[is.na(data$log2_fold_change) != is_there, ], size = size, stroke = 0
    )
  }
  fading <- ggplot2::scale_alpha_manual(values = c("TRUE" = 1, "FALSE" = 0.25), guide = "none")
  spot_map(points, list(layer(FALSE, size / 3), layer(TRUE, size), fading),
    scale_diverging("color", expression(log[2] ~ "change"), limit, n.breaks = 4), panel_text(points, points$title)
  )
}

# The row names of the genes that the user names in either way, and the names to show for some.
ctsv_genes <- function(table, wanted, arg, call) {
  first <- !duplicated(table$target)
  genes <- table$target[first]
  genes[named_rows(wanted, genes, table[["symbol"]][first], arg, "a gene of the result", call, "argument")]
}

ctsv_labels <- function(table, genes) {
  symbols <- table[["symbol"]][match(genes, table$target)] %||% genes
  ifelse(is_blank(symbols), genes, symbols)
}

#' @rdname plot_ctsv_heatmap
#' @export
plot.smide_ctsv <- function(x, y = NULL, ...) {
  if (is.null(y)) plot_ctsv_heatmap(x, ...) else plot_ctsv_pattern(x, y, ...)
}
