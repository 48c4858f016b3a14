#' Plot cell types by their neighbors
#'
#' Draws a tile for each pair in a result of [neighbor_de()]: how many genes the type raises and lowers near that
#' neighbor, or the change of one gene.
#'
#' @param x A result of [neighbor_de()], or some of its rows.
#' @param target One gene to draw, by name or symbol. The default counts all.
#' @param alpha The adjusted p-value below which a gene counts as significant.
#' @param ... Passed to `plot_neighbors()`.
#' @return A ggplot.
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 20)
#' result <- neighbor_de(tissue$counts, metadata = tissue$cells, threads = 1)
#' plot_neighbors(result)
#' plot_neighbors(result, result$target[which.min(result$p_value)])
#' @export
plot_neighbors <- function(x, target = NULL, alpha = 0.05) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_level(alpha, "alpha", call)
  needed <- c("cell_type", "neighbor", "target", "log2_fold_change", "p_adjusted")
  if (!is.data.frame(x) || !all(needed %in% names(x)) || nrow(x) == 0) {
    abort_smide("{.arg x} must be rows of a result of {.fn neighbor_de}, with the columns {.var {needed}}.", "argument")
  }
  table <- as.data.frame(x)
  types <- union(table$cell_type, table$neighbor)
  table$is_hit <- table$p_adjusted < alpha
  table$panel <- panel_titles(table, "sample")$panel
  drawn <- if (is.null(target)) hits_by_pair(table, alpha) else gene_by_pair(table, target, alpha, call)
  tiles <- drawn$tiles
  across <- intersect(types, tiles$neighbor)
  down <- rev(intersect(types, tiles$cell_type))
  n_across <- length(across) * ggplot2::wrap_dims(nlevels(tiles$panel))[2]
  ggplot2::ggplot(tiles, ggplot2::aes(.data$neighbor, .data$cell_type)) +
    ggplot2::geom_tile(ggplot2::aes(fill = .data$value),
      data = tiles[!is.na(tiles$value), ], color = "white", linewidth = 0.6
    ) +
    ggplot2::geom_text(ggplot2::aes(label = .data$label, color = .data$ink),
      size = min(3, 30 / n_across), lineheight = 0.9
    ) +
    ggplot2::scale_color_identity() +
    ggplot2::scale_x_discrete("Neighbor", limits = across, labels = wrap_text, expand = c(0, 0.5)) +
    ggplot2::scale_y_discrete("Cell type", limits = down, labels = wrap_text, expand = c(0, 0.5)) +
    wrapped_panels(tiles$panel) +
    drawn$parts +
    theme_smide() +
    upright_labels()
}

#' @rdname plot_neighbors
#' @export
plot.smide_neighbor_de <- function(x, ...) plot_neighbors(x, ...)

untested_pairs <- "Blank pairs were not tested."

# Each of these two returns the `tiles`, with a `value`, a `label` and its `ink`, and the plot's other `parts`.
hits_by_pair <- function(table, alpha) {
  pair <- combination_codes(lapply(table[c("panel", "cell_type", "neighbor")], function(x) match(x, unique(x))))
  count <- function(is_counted) tabulate(pair[which(is_counted)], max(pair))
  up <- count(table$is_hit & table$log2_fold_change > 0)
  down <- count(table$is_hit & table$log2_fold_change < 0)
  tiles <- table[match(seq_along(up), pair), c("panel", "cell_type", "neighbor")]
  tiles$value <- ifelse(count(!is.na(table$is_hit)) > 0, up + down, NA)
  tiles$label <- ifelse(up + down > 0, sprintf("%d up\n%d down", up, down), "")
  most <- max(up + down, 5)
  tiles$ink <- ifelse(up + down > most / 2, "white", "grey10")
  caption <- as_caption(c(sprintf("Genes with an adjusted p-value below %g.", alpha), untested_pairs))
  whole <- function(limits) unique(round(pretty(limits)))
  list(tiles = tiles, parts = list(
    scale_sequential("fill", "Genes", c(0, most), breaks = whole),
    ggplot2::labs(title = "Genes that change near each neighbor", caption = caption)
  ))
}

gene_by_pair <- function(table, target, alpha, call) {
  check_string(target, "target", call)
  check_known(target, union(table$target, row_genes(table)), "target", "a gene of the result", call)
  tiles <- table[table$target == table$target[match(TRUE, table$target == target | row_genes(table) == target)], ]
  tiles$value <- shown_fold_changes(tiles)
  tiles$label <- ifelse(tiles$is_hit %in% TRUE, sprintf("%+.2f", tiles$value), "")
  most <- max(abs(tiles$value), 0.25, na.rm = TRUE)
  tiles$ink <- ifelse(abs(tiles$value) > 0.6 * most & !is.na(tiles$value), "white", "grey10")
  caption <- as_caption(c(
    sprintf("Per doubling of the neighbors; printed where the adjusted p-value is below %g.", alpha), untested_pairs
  ))
  list(tiles = tiles, parts = list(
    scale_diverging("fill", "log2 fold\nchange", most),
    ggplot2::labs(title = paste(row_genes(tiles)[1], "near each neighbor"), caption = caption)
  ))
}
