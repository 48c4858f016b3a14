#' Plot the leading gene sets
#'
#' Draws the change of the sets with the smallest p-values, in a panel for each cell type and contrast. A dot's size is
#' the number of genes tested in the set, and significant sets are filled.
#'
#' @param x A result of [test_gene_sets()].
#' @param sets The sets to show, at most 100. The default is the `n_sets` with the smallest p-values, taken from each
#'   type in turn.
#' @param cell_types The types to show. The default is all.
#' @param n_sets How many sets to show if `sets` is `NULL`.
#' @param alpha The adjusted p-value below which a set is significant.
#' @return A ggplot.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 60, de_fraction = 0.3)
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, cell_types = "tumor", threads = 1)
#' truth <- subset(tissue$truth, cell_type == "tumor")
#' change <- c("repressed", "unchanged", "induced")[2 + sign(truth$log2_fold_change)]
#' sets <- split(truth$target, change)
#' plot_gene_sets(test_gene_sets(fit, sets))
#' @export
plot_gene_sets <- function(x, sets = NULL, cell_types = NULL, n_sets = 15, alpha = 0.05) {
  call <- rlang::current_env()
  local_plain_numbers()
  if (!is.data.frame(x)) {
    abort_smide("{.arg x} must be a result of {.fn test_gene_sets}, not {describe_value(x)}.", "argument")
  }
  check_has_columns(x, c("cell_type", "set", "contrast", "n_genes", "log2_fold_change", "p_value", "p_adjusted"), "x")
  check_number(n_sets, "n_sets", min = 1, max = max_plotted_sets, whole = TRUE)
  check_level(alpha, "alpha", call)
  x <- rows_of_types(as.data.frame(x), cell_types, call)
  x$set <- as.character(x$set)
  if (!is.null(sets)) x <- x[x$set %in% check_known(sets, x$set, "sets", "a set of the result", call), ]
  x <- x[!is.na(x$p_value + x$log2_fold_change), ]
  if (nrow(x) == 0) abort_smide("Nothing to plot: no set has a p-value.", "empty")
  ranked <- x[order(x$p_value), ]
  ranked <- ranked[!duplicated(combination_codes(ranked[c("cell_type", "set")])), ]
  shown <- unique(ranked$set[order(data.table::rowid(ranked$cell_type))])
  if (is.null(sets)) shown <- utils::head(shown, n_sets)
  if (length(shown) > max_plotted_sets) {
    abort_smide("{.arg sets} names {length(shown)} sets, and a plot holds {max_plotted_sets}.", "limit")
  }
  x <- x[x$set %in% shown, ]
  x$set <- factor(x$set, shown[order(ranked$log2_fold_change[match(shown, ranked$set)])])
  kinds <- c("Up", "Down", "Not significant")
  x$kind <- factor(kinds[ifelse(x$p_adjusted < alpha, 2 - (x$log2_fold_change > 0), 3)], kinds)
  titles <- panel_titles(x)
  x$panel <- titles$panel
  n_columns <- min(nlevels(x$panel), 4)
  labeller <- ggplot2::as_labeller(function(titles) wrap_text(titles, 48 %/% n_columns))
  ggplot2::ggplot(x, ggplot2::aes(.data$log2_fold_change, .data$set)) +
    ggplot2::geom_vline(xintercept = 0, color = neutral_color) +
    ggplot2::geom_segment(ggplot2::aes(xend = 0, yend = .data$set), color = neutral_color) +
    ggplot2::geom_point(ggplot2::aes(size = .data$n_genes, fill = .data$kind), shape = 21, color = "grey30") +
    ggplot2::scale_fill_manual(NULL,
      values = stats::setNames(c(smide_colors[c("vermillion", "blue")], "white"), kinds),
      guide = ggplot2::guide_legend(override.aes = list(size = 3), order = 1)
    ) +
    ggplot2::scale_size_area("Genes", max_size = 5, breaks = unique(range(x$n_genes))) +
    ggplot2::scale_x_continuous(n.breaks = 4, labels = plain_number, expand = ggplot2::expansion(0.15)) +
    ggplot2::scale_y_discrete(NULL, labels = function(names) wrap_text(names, 32)) +
    (if (nlevels(x$panel) > 1) ggplot2::facet_wrap(~panel, ncol = n_columns, labeller = labeller)) +
    ggplot2::labs(
      x = expression(log[2] ~ "fold change against other genes"),
      title = if (!is.null(titles$shared)) wrap_text(titles$shared, 55),
      caption = paste0("Filled: adjusted p < ", plain_number(alpha), ".")
    ) +
    theme_smide() +
    ggplot2::theme(
      legend.position = "bottom", legend.justification = "right",
      axis.text.y = ggplot2::element_text(size = ggplot2::rel(0.9), lineheight = 0.8)
    )
}

max_plotted_sets <- 100
