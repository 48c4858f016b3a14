#' Plot the results of `spatial_de()`
#'
#' `plot_volcano()` draws each gene's fold change against its p-value, with a panel for each cell type and contrast,
#' and says what each side means. A curve is drawn at the height of its peak, and other joint tests in order of p-value.
#' `plot_model_comparison()` does so under three models, to show which genes owe their significance to leakage or to
#' spatial correlation. `plot()` gives the volcano plot, or [plot_gene()] if a gene is named.
#'
#' The naive model has only the fixed effects of your formula. The adjusted model allows for leakage, and the
#' spatial model, which is the fit itself, adds the field and the random terms. The first two are fitted for the plot.
#' Only the naive model keeps the genes that were left out for leakage.
#'
#' @param x A result of [spatial_de()]. `plot_volcano()` also takes a fit of [smi_de()], or a table from
#'   `as.data.frame()`, [test_contrasts()] or [meta_analysis()], which is how to plot other contrasts.
#' @param cell_types The types to show. The default is all.
#' @param cell_type,sample The type to show and, if the samples were fitted one by one, the sample. The default is
#'   the one with the most cells.
#' @param alpha The adjusted p-value below which a gene is significant.
#' @param labels How many of the most significant genes to name in each panel, or the genes to name.
#' @param targets The genes to fit again. The default is all.
#' @param threads The number of threads. The default is every core that R may use.
#' @param y `NULL`, or one gene.
#' @param ... Passed to the function that draws the plot.
#' @return A ggplot.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 60)
#' fit <- spatial_de(
#'   tissue$counts, ~niche, metadata = tissue$cells, cell_types = "macrophage", threads = 1
#' )
#' plot_volcano(fit)
#' plot_model_comparison(fit, threads = 1)
#' @export
plot_volcano <- function(x, cell_types = NULL, alpha = 0.05, labels = 5) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_level(alpha, "alpha", call)
  table <- if (is.data.frame(x)) as.data.frame(x) else test_contrasts(x)
  check_has_columns(table, c("target", "contrast", "log2_fold_change", "p_value", "p_adjusted"), "x", call)
  table <- rows_of_types(table, cell_types, call)
  is_joint <- all(is.na(table$log2_fold_change))
  table <- volcano_points(table, call, is_joint)
  titles <- panel_titles(table)
  table$panel <- titles$panel
  is_found <- table$p_adjusted < alpha
  is_named <- is_labeled(table, labels, is_found, table$p_value, call)
  scope <- if (inherits(x, "smide_spatial_de")) scope_notes(check_spatial_de(x, call))
  plot <- if (is_joint) {
    ranked_panels(table, is_found, is_named, alpha, scope)
  } else {
    sides <- c("Down", "Not significant", "Up")
    table$class <- factor(sides[2 + sign(table$log2_fold_change) * is_found], sides)
    colors <- stats::setNames(c(smide_colors[["blue"]], neutral_color, smide_colors[["vermillion"]]), sides)
    volcano_panels(table, colors, is_named, alpha, scope) + ggplot2::guides(color = "none")
  }
  plot + wrapped_panels(table$panel, scales = "free") +
    ggplot2::labs(title = if (!is.null(titles$shared)) wrap_text(titles$shared, 40))
}

#' @rdname plot_volcano
#' @export
plot_model_comparison <- function(x, cell_type = NULL, sample = NULL, targets = NULL, alpha = 0.05, threads = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_level(alpha, "alpha", call)
  x <- check_spatial_de(x, call)
  one <- choose_model(x, cell_type, sample, call)
  targets <- some_targets(x, targets %||% x$targets, Inf, call)
  table <- compare_models(x, one, targets, resolve_threads(threads))
  is_filtered <- table$target %in% one$fit$targets[one$fit$engine$status %in% c("overlap", "leakage")]
  table$p_value[is_filtered & table$model != "naive"] <- NA
  table$p_adjusted <- stats::ave(table$p_value, table$model, FUN = function(p) stats::p.adjust(p, "BH"))
  table$is_filtered <- is_filtered
  table$symbol <- gene_names(x, table$target)
  table <- volcano_points(table, call)

  is_found <- table$p_adjusted < alpha
  test <- combination_codes(table[c("target", "contrast")])
  is_kept <- test %in% test[is_found & table$model == "spatial"]
  classes <- c("Not significant", "Confirmed", "Lost", "Filtered out")
  table$class <- factor(classes[1 + is_found * ifelse(is_kept, 1, 2 + table$is_filtered)], classes)
  colors <- stats::setNames(c(neutral_color, smide_colors[c("blue", "orange", "purple")]), classes)

  models <- c(naive = "Naive", adjusted = "Adjusted for leakage", spatial = "Spatial")
  if (x$settings$spatial == "none") models[["spatial"]] <- "As fitted"
  model <- factor(table$model, names(models))
  n_found <- vapply(split(table$target[is_found], model[is_found]), data.table::uniqueN, 0L)
  table$panel <- factor(model, labels = sprintf("%s\n%d significant", models, n_found))
  is_named <- is_labeled(table, 3, is_found, table$p_value, call)
  volcano_panels(table, colors, is_named, alpha, c("Confirmed: significant in the last model too.", scope_notes(x))) +
    ggplot2::facet_wrap(~panel, scales = "free_y", nrow = 1) +
    ggplot2::labs(title = panel_titles(table)$shared)
}

#' @rdname plot_volcano
#' @export
plot.smide_spatial_de <- function(x, y = NULL, ...) {
  if (is.null(y)) plot_volcano(x, ...) else plot_gene(x, y, ...)
}

# The rows that can be drawn, with their `height`. A p-value that underflows goes above all others.
volcano_points <- function(table, call, is_joint = FALSE) {
  is_placed <- is_joint | is.finite(table$log2_fold_change)
  table <- table[is_placed & !is.na(table$p_value) & !is.na(table$p_adjusted), , drop = FALSE]
  if (nrow(table) == 0) {
    abort_smide("Nothing to plot: no row has both a fold change and a p-value.", "empty", call = call)
  }
  table$height <- p_heights(table$p_value)
  table
}

# A fold change far beyond the rest of its panel, as a level without counts can give, is drawn at the edge.
volcano_panels <- function(table, colors, is_named, alpha, note = NULL) {
  changes <- shown_fold_changes(table)
  edge <- stats::ave(changes, table$panel, FUN = function(own) max(6, 4 * stats::quantile(abs(own), 0.9, type = 1)))
  table$position <- pmin(pmax(changes, -edge), edge)
  is_beyond <- table$position != changes
  caption <- c(colored_note(alpha), note, if (any(is_beyond)) "Ringed: beyond the axis.")
  is_shrunk <- any(changes != table$log2_fold_change)
  ggplot2::ggplot(table, ggplot2::aes(.data$position, .data$height)) +
    ggplot2::geom_vline(xintercept = 0, color = "grey80") +
    classed_points(colors, nrow(table) / nlevels(table$panel)) +
    ggplot2::geom_point(data = table[is_beyond, , drop = FALSE], shape = 1, size = 2.6, color = "grey25") +
    ggplot2::geom_blank(ggplot2::aes(x = -.data$position)) +
    (if (!anyNA(table[["numerator"]] %||% NA)) ggplot2::expand_limits(x = c(-0.5, 0.5))) +
    side_notes(table) +
    gene_labels(table[is_named, , drop = FALSE]) +
    scale_p_value(headroom = 0.1 + 0.2 * min(ggplot2::wrap_dims(nlevels(table$panel))[1], 4)) +
    ggplot2::scale_x_continuous(expand = ggplot2::expansion(0.1), breaks = function(limits) pretty(0.8 * limits, 4)) +
    ggplot2::labs(
      x = if (is_shrunk) expression(Shrunken ~ log[2] ~ "fold change") else expression(log[2] ~ "fold change"),
      caption = as_caption(caption)
    ) +
    theme_smide() +
    ggplot2::theme(legend.position = "bottom")
}

colored_note <- function(alpha) paste0("Colored: adjusted p < ", plain_number(alpha), ".")

# Says in the upper corners of each panel what its two sides mean, unless it mixes contrasts.
side_notes <- function(table) {
  panels <- table[!duplicated(table[c("panel", "contrast")]), , drop = FALSE]
  panels <- panels[tabulate(panels$panel)[panels$panel] == 1, , drop = FALSE]
  width <- max(11, min(20, 42 %/% ggplot2::wrap_dims(nlevels(table$panel))[2]))
  Map(function(text, side, color) {
    # Spaces and half an empty line keep the text off the frame.
    notes <- data.frame(panel = panels$panel, text = gsub("(?m)^|$", " ", wrap_text(text, width), perl = TRUE))
    ggplot2::geom_text(ggplot2::aes(side * Inf, Inf, label = .data$text), notes,
      hjust = (1 + side) / 2, vjust = 1 + 0.5 / lengths(strsplit(notes$text, "\n")), size = 2.8, lineheight = 0.9,
      color = color, inherit.aes = FALSE
    )
  }, unname(side_labels(panels)), c(1, -1), smide_colors[c("vermillion", "blue")])
}

# A joint test has no direction. A curve is placed by the height of its peak, and any other gene by its rank.
ranked_panels <- function(table, is_found, is_named, alpha, note) {
  peaks <- table[["peak_log2_fold_change"]]
  has_peaks <- any(is.finite(peaks))
  ranks <- stats::ave(-table$height, table$panel, FUN = function(own) rank(own, ties.method = "first"))
  edge <- if (has_peaks) max(6, 2 * stats::quantile(peaks, 0.9, type = 1, na.rm = TRUE))
  table$position <- if (has_peaks) pmin(peaks, edge, na.rm = TRUE) else ranks
  if (has_peaks && any(table$position == edge)) note <- c(sprintf("Larger changes are drawn at %.3g.", edge), note)
  axis <- if (has_peaks) {
    ggplot2::scale_x_continuous(expression(log[2] ~ "fold change, peak over trough"), limits = c(0, NA))
  } else {
    ggplot2::scale_x_log10("Rank of the gene", labels = plain_number, expand = ggplot2::expansion(0.1))
  }
  colors <- c(`Not significant` = neutral_color, Significant = smide_colors[["purple"]])
  table$class <- factor(is_found, c(FALSE, TRUE), names(colors))
  ggplot2::ggplot(table, ggplot2::aes(.data$position, .data$height)) +
    classed_points(colors, nrow(table) / nlevels(table$panel)) +
    gene_labels(table[is_named, , drop = FALSE]) +
    scale_p_value() +
    axis +
    ggplot2::guides(color = "none") +
    ggplot2::labs(caption = as_caption(c(colored_note(alpha), "A joint test has no direction.", note))) +
    theme_smide()
}
