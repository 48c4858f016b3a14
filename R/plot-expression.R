#' Plot genes by niche or against a distance
#'
#' `plot_expression()` draws what the model estimates for each level of the tested predictor, or along it if it is a
#' number, with a 95% confidence interval. Behind that are the mean counts of each subject, or else of each sample. For
#' a number, these are means in eight groups of about equally many cells.
#'
#' `plot_dots()` shows many genes at once, by level and cell type. A dot's color is the model's estimate against the
#' gene's median over the levels, and its size the share of the cells that have any count of the gene.
#'
#' Estimates come from [predict()][predict.smide_spatial_de]. A model with a spatial field hardly knows a gene's overall
#' level, so there the plot shows its fold changes against the average cell, with their intervals, laid through the
#' gene's mean count.
#'
#' The mean counts are scaled to the type's mean library size but not otherwise adjusted: they still hold what
#' leaked in, and what the field explains. Where they change more than the estimate, the model puts it down to these.
#'
#' @param x A result of [spatial_de()].
#' @param targets The genes, at most 24 for `plot_expression()` and 200 for `plot_dots()`. The default of
#'   `plot_dots()` is the `n_genes` with the smallest p-values, taken from each type in turn.
#' @param cell_types The types to show. The default is all, or for `plot_expression()` the one in which each gene has
#'   its smallest p-value.
#' @param n_genes How many genes to show if `targets` is `NULL`.
#' @param alpha The adjusted p-value below which a gene is significant.
#' @return A ggplot.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(3000, 30, n_samples = 3, niches = c("core", "edge", "stroma"))
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, sample = "sample", threads = 1)
#' result <- as.data.frame(fit)
#' plot_expression(fit, result$target[which.min(result$p_value)])
#' plot_dots(fit, n_genes = 12)
#' @export
plot_expression <- function(x, targets, cell_types = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  x <- check_spatial_de(x, call)
  check_given(missing(targets), "targets")
  targets <- some_targets(x, targets, 24, call)
  x <- with_counts_of(x, targets)
  types <- if (is.null(cell_types)) {
    vapply(targets, function(target) choose_model(x, strongest_type(x, target), NULL, call)$labels$cell_type, "")
  } else {
    rep(some_types(x, cell_types, call), length(targets))
  }
  pairs <- data.frame(target = rep(targets, each = length(types) / length(targets)), cell_type = unname(types))
  pairs$name <- gene_names(x, pairs$target)
  titles <- panel_titles(pairs, c("name", "cell_type"))
  by_type <- split(pairs$target, factor(pairs$cell_type, unique(pairs$cell_type)))
  parts <- unname(Map(expression_tables, list(x), by_type, names(by_type)))
  tables <- lapply(c(observed = "observed", fitted = "fitted"), function(part) {
    table <- data.table::setDF(data.table::rbindlist(lapply(parts, `[[`, part)))
    table$panel <- titles$panel[match(paste(table$target, table$cell_type), paste(pairs$target, pairs$cell_type))]
    table
  })
  n_units <- data.table::uniqueN(tables$observed$unit)
  caption <- c(
    if (nrow(tables$fitted) > 0) "Red: the model's estimate, with its 95% interval.",
    if (nrow(tables$fitted) > 0 && has_field(x, pairs$cell_type[1])) "It is the change around the mean count.",
    if (has_spots(x$tissue)) "It is for a spot of this type alone, while the means are of whole spots.",
    paste0("Gray: mean counts", if (n_units > 1) paste(" in each", unit_noun(x)), ", without the model's adjustments."),
    scope_notes(x)
  )
  ggplot2::ggplot(tables$observed, ggplot2::aes(.data$predictor, .data$mean)) +
    (if (is.factor(tables$observed$predictor)) level_layers(tables, nlevels(titles$panel)) else curve_layers(tables)) +
    wrapped_panels(titles$panel, scales = "free_y") +
    ggplot2::coord_cartesian(ylim = c(min(0, tables$observed$mean), NA)) +
    ggplot2::labs(
      x = wrap_text(parts[[1]]$predictor, 60), y = "Counts at the mean library size", caption = as_caption(caption),
      title = if (!is.null(titles$shared)) wrap_text(titles$shared, 40)
    )
}

# The `observed` means of each unit and the `fitted` estimates of some genes in one type. An interval without a useful
# upper end is cut off, so that it does not flatten the rest.
expression_tables <- function(x, targets, cell_type) {
  cells <- fitted_cells(x, cell_type)
  cells$group <- predictor_groups(cells$predictor)
  is_level <- is.factor(cells$predictor)
  observed <- observed_means(x, cells, targets, c(if (is_level) "predictor" else "group", "unit"))
  if (is_level) {
    values <- factor(levels(cells$group), levels(cells$group))
    weights <- tabulate(cells$group)
  } else {
    # Evenly spaced values draw the sparse tail, and quantiles the bends where most cells are.
    quantiles <- stats::quantile(cells$predictor, 1:49 / 50, names = FALSE)
    ends <- range(quantiles, observed$predictor)
    values <- sort(unique(c(quantiles, seq(ends[1], ends[2], length.out = 50))))
    weights <- tabulate(match(quantiles, values), length(values))
  }
  fitted <- fitted_levels(x, cells, values, weights, overall_means(observed), cell_type)
  fitted <- fitted[!is.na(fitted$estimate), , drop = FALSE]
  highest <- tapply(c(observed$mean, fitted$estimate), c(observed$target, fitted$target), max)[fitted$target]
  fitted$conf_high[fitted$conf_high > 3 * abs(highest)] <- Inf
  list(observed = cbind(observed, cell_type = cell_type), fitted = fitted, predictor = attr(cells, "predictor"))
}

# Each unit has its own place beside the estimate, so that none hides another.
level_layers <- function(tables, n_panels) {
  observed <- tables$observed
  levels <- levels(observed$predictor)
  tables$fitted$predictor <- factor(tables$fitted$predictor, levels)
  beside <- function(table, by, width) {
    place <- as.integer(factor(table[[by]]))
    transform(table, position = as.integer(table$predictor) + width * (place / (max(place, 0) + 1) - 0.5))
  }
  observed <- beside(observed, "unit", 0.35)
  observed$position <- observed$position - 0.22
  n_letters <- 70 / ggplot2::wrap_dims(n_panels)[2] / length(levels)
  is_slanted <- max(nchar(unlist(strsplit(levels, " ")))) > n_letters
  at <- ggplot2::aes(.data$position, group = .data$unit)
  list(
    if (length(levels) > 1 && anyDuplicated(observed[c("panel", "unit")])) {
      ggplot2::geom_line(at, observed, color = "grey80", linewidth = 0.3)
    },
    ggplot2::geom_point(at, observed, color = "grey45", size = 1.4),
    ggplot2::geom_pointrange(
      ggplot2::aes(.data$position + 0.1, .data$estimate, ymin = .data$conf_low, ymax = .data$conf_high),
      beside(tables$fitted, "model", 0.3),
      color = smide_colors[["vermillion"]], linewidth = 0.8, size = 0.4
    ),
    ggplot2::scale_x_continuous(
      breaks = seq_along(levels), labels = wrap_text(levels, if (is_slanted) 24 else floor(n_letters)),
      limits = c(0.5, length(levels) + 0.5), expand = c(0, 0)
    ),
    theme_smide(), if (is_slanted) upright_labels()
  )
}

curve_layers <- function(tables) {
  color <- smide_colors[["vermillion"]]
  curve <- ggplot2::aes(y = .data$estimate, group = .data$model)
  band <- ggplot2::aes(y = NULL, ymin = .data$conf_low, ymax = .data$conf_high, group = .data$model)
  list(
    ggplot2::geom_ribbon(band, tables$fitted, fill = color, alpha = 0.2),
    if (anyDuplicated(tables$observed[c("panel", "unit")])) {
      ggplot2::geom_line(ggplot2::aes(group = .data$unit), color = "grey75", linewidth = 0.3)
    },
    ggplot2::geom_point(color = "grey45", size = 1.4),
    ggplot2::geom_line(curve, tables$fitted, color = color, linewidth = 0.9),
    theme_smide()
  )
}

#' @rdname plot_expression
#' @export
plot_dots <- function(x, targets = NULL, cell_types = NULL, n_genes = 25, alpha = 0.05) {
  call <- rlang::current_env()
  local_plain_numbers()
  x <- check_spatial_de(x, call)
  check_number(n_genes, "n_genes", min = 1, max = 200, whole = TRUE)
  check_level(alpha, "alpha", call)
  types <- some_types(x, cell_types %||% model_label(x$models, "cell_type"), call)
  results <- as.data.frame(x)
  if (x$settings$per_sample && data.table::uniqueN(results$sample) > 1) results <- meta_analysis(x)
  results <- results[results$cell_type %in% types, , drop = FALSE]
  is_chosen <- !is.null(targets)
  targets <- if (is_chosen) some_targets(x, targets, 200, call) else leading_genes(results, n_genes, call)
  x <- with_counts_of(x, targets)
  dots <- data.table::setDF(data.table::rbindlist(lapply(types, dot_table, x = x, targets = targets)))
  hits <- results[which(results$p_adjusted < alpha), ]
  dots$is_found <- paste(dots$target, dots$cell_type) %in% paste(hits$target, hits$cell_type)
  if (!is_chosen) {
    # Genes that peak in the same type and level go together.
    peaks <- order(!dots$is_found, -dots$change)
    targets <- dots$target[sort(peaks[!duplicated(dots$target[peaks])])]
  }
  dots$gene <- factor(dots$target, rev(targets))
  dots$panel <- factor(dots$cell_type, types)
  in_scale <- dots$change[dots$is_found | !any(dots$is_found)]
  limit <- max(stats::quantile(abs(in_scale), 0.95, na.rm = TRUE), 0.25, na.rm = TRUE)
  caption <- c(
    paste0("Ringed: adjusted p < ", plain_number(alpha), " in the type."),
    if (anyNA(dots$change)) "Crosses: not tested.", scope_notes(x)
  )
  ggplot2::ggplot(dots, ggplot2::aes(.data$group, .data$gene)) +
    ggplot2::geom_point(ggplot2::aes(size = 100 * .data$share, fill = .data$change, color = .data$is_found),
      data = dots[!is.na(dots$change), ], shape = 21, stroke = 0.5
    ) +
    ggplot2::geom_point(data = dots[is.na(dots$change), ], shape = 4, size = 0.9, color = "grey65") +
    scale_diverging("fill", expression(log[2] ~ "change"), limit) +
    ggplot2::scale_color_manual(values = c(`TRUE` = "black", `FALSE` = "grey85"), guide = "none") +
    ggplot2::scale_size(paste0("% of ", place_noun(x), "s"), range = c(1, 5), limits = c(0, NA)) +
    ggplot2::scale_x_discrete(wrap_text(x$settings$term, 60), labels = wrap_text) +
    ggplot2::scale_y_discrete(NULL, limits = levels(dots$gene), labels = function(ids) gene_names(x, ids)) +
    ggplot2::facet_grid(~panel,
      scales = "free_x", space = "free_x",
      labeller = ggplot2::as_labeller(function(titles) wrap_text(titles, max(16, 50 %/% length(types))))
    ) +
    ggplot2::labs(caption = as_caption(caption)) +
    theme_smide() +
    (if (max(nchar(levels(dots$group))) > 2) upright_labels()) +
    ggplot2::theme(strip.text.x = ggplot2::element_text(angle = if (length(types) > 3) 90 else 0, hjust = 0))
}

# The `n` genes with the smallest p-values, taken from each type in turn.
leading_genes <- function(results, n, call) {
  results <- results[order(results$p_value, na.last = NA), c("cell_type", "target")]
  if (nrow(results) == 0) {
    abort_smide("Nothing to plot: no gene has a p-value.", "empty", call = call)
  }
  results <- results[!duplicated(combination_codes(results)), ]
  utils::head(unique(results$target[order(data.table::rowid(results$cell_type))]), n)
}

# A row for each group of the predictor and gene, with the `share` of cells that have counts and the estimated `change`.
# `x` is from `with_counts_of()`.
dot_table <- function(cell_type, x, targets) {
  cells <- fitted_cells(x, cell_type)
  group <- predictor_groups(cells$predictor)
  weights <- Matrix::sparseMatrix(cells$cell, as.integer(group),
    x = 1 / tabulate(group)[group], dims = c(length(cell_sizes(x)), nlevels(group))
  )
  shares <- as.matrix((x$tissue$counts > 0) %*% weights)
  means <- stats::setNames(overall_means(observed_means(x, cells, targets, "unit"))[targets], targets)
  estimates <- group_estimates(x, cells, group, means, cell_type)$estimate
  levels <- t(log2(replace(estimates, estimates <= 0, NA)))
  data.frame(
    cell_type = cell_type, target = targets, group = rep(factor(levels(group), levels(group)), each = length(targets)),
    share = c(shares), change = c(levels - apply(levels, 1, stats::median, na.rm = TRUE))
  )
}
