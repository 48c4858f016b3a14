#' Plot a gene's effect in each sample
#'
#' A forest plot: each sample's fold change with its confidence interval, and under them the estimate that
#' [meta_analysis()] pools from them. There is a panel for each cell type and contrast.
#'
#' @param x A result of `spatial_de(per_sample = TRUE)`, or anything else that [meta_analysis()] takes.
#' @param target One gene.
#' @param cell_types The types to show. The default is all in which the gene was tested.
#' @inheritParams meta_analysis
#' @return A ggplot.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(n_cells = 4000, n_genes = 20, n_samples = 4, sample_niche_sd = 0.2)
#' fit <- spatial_de(tissue$counts, ~niche,
#'   metadata = tissue$cells, sample = "sample", cell_types = "tumor", per_sample = TRUE, threads = 1
#' )
#' pooled <- meta_analysis(fit)
#' plot_forest(fit, pooled$target[which.min(pooled$p_value)])
#' @export
plot_forest <- function(x, target, cell_types = NULL, comparison = NULL, term = NULL, method = c("random", "fixed"),
                        level = 0.95) {
  call <- rlang::current_env()
  check_string(target, "target")
  check_level(level, "level", call)
  method <- match_choice(method, c("random", "fixed"), "method")
  effects <- if (is.data.frame(x)) {
    as.data.frame(x)
  } else {
    sample_effects(x, resolve_comparison(comparison, call), term, NULL, NULL, call)
  }
  effects <- rows_of_types(orient_pairs(check_effects(effects, call)), cell_types, call)
  check_known(target, unique(as.character(effects$target)), "target", "a gene of the fit", call)
  effects <- effects[effects$target == target, , drop = FALSE]
  pooled <- meta_analysis(effects, method = method, level = level)
  if (all(pooled$n_samples == 0)) {
    abort_smide("No sample has an estimate for {.val {target}}. Status: {.val {unique(effects$status)}}.", "empty")
  }
  margin <- t_quantile((1 + level) / 2, effects[["df"]] %||% Inf) * effects$se
  effects$conf_low <- effects$log2_fold_change - margin
  effects$conf_high <- effects$log2_fold_change + margin

  # Rows are numbered from the bottom, so that a sample may have any name.
  samples <- unique(as.character(effects$sample))
  effects$row <- length(samples) + 1.5 - match(effects$sample, samples)
  pooled$row <- 0
  labels <- intersect(c("cell_type", "contrast", "by"), names(pooled))
  columns <- c(labels, "row", "log2_fold_change", "conf_low", "conf_high")
  table <- rbind(effects[columns], pooled[columns])
  table <- table[is.finite(table$log2_fold_change), , drop = FALSE]
  titles <- panel_titles(table)
  table$panel <- titles$panel
  table$kind <- ifelse(table$row == 0, "pooled", "sample")

  ggplot2::ggplot(table, ggplot2::aes(.data$log2_fold_change, .data$row, color = .data$kind)) +
    ggplot2::geom_vline(xintercept = 0, linetype = "dashed", color = "grey45") +
    ggplot2::geom_linerange(ggplot2::aes(xmin = .data$conf_low, xmax = .data$conf_high), na.rm = TRUE) +
    ggplot2::geom_point(ggplot2::aes(shape = .data$kind, size = .data$kind)) +
    ggplot2::scale_color_manual(values = c(sample = "grey20", pooled = smide_colors[["vermillion"]]), guide = "none") +
    ggplot2::scale_shape_manual(values = c(sample = 15, pooled = 18), guide = "none") +
    ggplot2::scale_size_manual(values = c(sample = 2.2, pooled = 5), guide = "none") +
    ggplot2::scale_y_continuous(NULL,
      breaks = c(rev(seq_along(samples)) + 0.5, 0), labels = c(samples, "Pooled"),
      limits = c(0, length(samples) + 0.5), expand = ggplot2::expansion(add = 0.7)
    ) +
    (if (nlevels(table$panel) > 1) ggplot2::facet_wrap(~panel)) +
    ggplot2::labs(
      x = expression(log[2] ~ "fold change"), title = target, subtitle = titles$shared,
      caption = sprintf("%g%% confidence intervals; %s-effects pooling", 100 * level, method)
    ) +
    theme_smide()
}
