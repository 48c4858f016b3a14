#' Plot a gene's effect in each sample
#'
#' A forest plot: each sample's fold change with its confidence interval, and under them the estimate from all samples.
#' There is a panel for each cell type and contrast.
#'
#' For samples that were fitted one by one, the last row is what [meta_analysis()] pools from them. For a fit of all
#' samples together, it is that fit's own estimate, and the gene is fitted again in each sample for the rows above.
#' Those fits have the same family and kind of field, and the fit's other predictors as main effects. A term that does
#' not vary within samples, such as a treatment, has no such rows: draw it with [plot_expression()].
#'
#' @param x A result of [spatial_de()] on several samples, or anything that [meta_analysis()] takes.
#' @param target One gene.
#' @param cell_types The types to show. The default is all in which the gene was tested.
#' @param threads The number of threads. The default is every core that R may use.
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
                        level = 0.95, threads = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_string(target, "target")
  check_level(level, "level", call)
  method <- match_choice(method, c("random", "fixed"), "method")
  comparison <- resolve_comparison(comparison, call)
  joint <- scope <- NULL
  if (inherits(x, "smide_spatial_de")) {
    x <- check_spatial_de(x, call)
    target <- one_target(x, target, call)
  }
  if (inherits(x, "smide_spatial_de") && !x$settings$per_sample) {
    joint <- joint_effects(x, target, cell_types, comparison, term, level, call)
    scope <- scope_notes(x, joint$term[1])
    separate <- fit_each_sample(fit_of_gene(x, target), target, unique(joint$cell_type), joint$term[1], threads, call)
    # A sample that lacks a level must still be asked the same question.
    kinds <- comparison %||% unique(ifelse(joint$denominator %in% "rest", "one_vs_rest", "pairwise"))
    x <- do.call(rbind, lapply(kinds, function(kind) sample_effects(separate, kind, joint$term[1], NULL, NULL, call)))
    # A date is a plain number there, so its slope has another name.
    is_slope <- all(is.na(joint$numerator)) && !anyDuplicated(joint$cell_type)
    if (is_slope) x$contrast <- joint$contrast[match(x$cell_type, joint$cell_type)]
    x <- x[paste(x$cell_type, x$contrast) %in% paste(joint$cell_type, joint$contrast), , drop = FALSE]
  }
  effects <- if (is.data.frame(x)) as.data.frame(x) else sample_effects(x, comparison, term, NULL, NULL, call)
  effects <- rows_of_types(orient_pairs(check_effects(effects, call)), if (is.null(joint)) cell_types, call)
  check_known(target, unique(as.character(effects$target)), "target", "a gene of the fit", call)
  # The pooled estimate borrows from the other genes.
  pooled <- joint %||% meta_analysis(effects, method = method, level = level)
  pooled <- pooled[pooled$target == target, , drop = FALSE]
  effects <- effects[effects$target == target, , drop = FALSE]
  if (!any(is.finite(effects$log2_fold_change))) {
    abort_smide("No sample has an estimate for {.val {target}}. Status: {.val {unique(effects$status)}}.", "empty")
  }
  margin <- t_quantile((1 + level) / 2, effects[["df"]] %||% Inf) * effects$se
  effects$conf_low <- effects$log2_fold_change - margin
  effects$conf_high <- effects$log2_fold_change + margin
  pooling <- if (is.null(joint)) sprintf("Pooled by %s effects.", method) else "Joint: one model of all samples."
  forest_panels(effects, pooled, if (is.null(joint)) "Pooled" else "Joint") +
    ggplot2::labs(
      title = wrap_text(row_genes(pooled)[1], 40),
      caption = as_caption(c(sprintf("%g%% confidence intervals.", 100 * level), pooling, scope))
    )
}

abort_no_forest <- function(cause, kind, call) {
  abort_smide(c(cause, i = "Draw the gene with {.fn plot_expression}."), kind, call = call, .envir = parent.frame())
}

# The rows of a joint fit's table for one gene, in the types where it has a fold change.
joint_effects <- function(x, target, cell_types, comparison, term, level, call) {
  if (nrow(study_table(x$tissue)) < 2) {
    abort_no_forest("{.arg x} has only one sample.", "samples", call)
  }
  table <- rows_of_types(as.data.frame(x, comparison = comparison, term = term, level = level), cell_types, call)
  table <- table[table$target == target, , drop = FALSE]
  if (!any(is.finite(table$log2_fold_change))) {
    if (all(table$contrast %in% "joint")) abort_no_forest("A joint test has no fold change.", "empty", call)
    abort_no_forest("{.val {target}} has no fold change. Status: {.val {unique(table$status)}}.", "empty", call)
  }
  table[is.finite(table$log2_fold_change), , drop = FALSE]
}

# `spatial_de()` of one gene in each subject's part of each section.
fit_each_sample <- function(x, target, cell_types, term, threads, call) {
  tissue <- x$tissue
  models <- x$models[model_label(x$models, "cell_type") %in% cell_types]
  predictors <- predictor_columns(x$models, length(tissue$ids))
  model <- models[[1]]$fit$model
  unit <- tissue$sample
  if (!is.null(tissue[["subject"]])) {
    is_named <- is_nested(as.integer(tissue$subject), as.integer(unit))
    unit <- if (is_named) tissue$subject else paste(tissue$subject, unit, sep = ", ")
  }
  first <- predictors[intersect(model$terms[[term]], names(predictors))]
  varies <- function(values) {
    !is_nested(combination_codes(list(unit[!is.na(values)])), combination_codes(list(values[!is.na(values)])))
  }
  if (length(first) == 0 || !all(vapply(first, varies, TRUE))) {
    abort_no_forest("The fit holds no values of {.var {term}} that vary within the samples.", "samples", call)
  }
  summands <- c(lapply(names(model$levels), as.name), lapply(unname(model[["transforms"]]), str2lang))
  is_first <- vapply(summands, function(summand) any(all.vars(summand) %in% names(first)), TRUE)
  formula <- rlang::new_formula(NULL, add_up(c(
    list(if (length(first) > 1) interact(summands[is_first]) else summands[is_first][[1]]), summands
  )), topenv())
  own <- list(tissue$type, unit, tissue$coords[, 1], tissue$coords[, 2], tissue$library_size)
  columns <- utils::tail(make.unique(c(names(predictors), rep("column", length(own)))), length(own))
  cells <- data.frame(c(list(cell_ID = tissue$ids), predictors, stats::setNames(own, columns)), check.names = FALSE)
  settings <- x$settings
  has_given_sizes <- !is.null(tissue[["library_size_source"]]) || is.null(settings[["max_leak_share"]])
  # A single sample needs the field that several could do without.
  if (isFALSE(settings[["spatial_named"]])) settings$spatial <- "gp"
  # Samples that lack a type or its predictor simply have no row.
  suppressWarnings(classes = "smide_warning", suppressMessages(spatial_de(tissue$counts, formula,
    metadata = cells, cell_type = columns[1], cell_types = cell_types, sample = columns[2], coords = columns[3:4],
    radius = tissue$radius, family = settings$family, spatial = settings$spatial,
    adjust_neighbors = settings$adjust_neighbors, max_leak_share = 1, targets = target,
    library_size = if (has_given_sizes) columns[5], per_sample = TRUE, threads = threads,
    verbose = FALSE, subject = FALSE, proportions = if (has_spots(tissue)) `rownames<-`(tissue$proportions, tissue$ids)
  )))
}

# The factors and numbers of the `models`, for all `n_cells` of the tissue; NA in those that were not modeled.
predictor_columns <- function(models, n_cells) {
  tables <- lapply(models, function(one) {
    model <- one$fit$model
    factors <- Map(function(levels, name) {
      factor(levels, levels)[model$strata$codes[model$strata$of_cell, name]]
    }, model$levels, names(model$levels))
    c(factors, model[["inputs"]])
  })
  row <- match(seq_len(n_cells), unlist(lapply(models, `[[`, "cells")))
  lapply(data.table::rbindlist(tables, fill = TRUE), `[`, row)
}

forest_panels <- function(effects, pooled, pooled_name) {
  # Rows are numbered from the bottom, so that a sample may have any name.
  samples <- unique(as.character(effects$sample))
  effects$row <- length(samples) + 1.5 - match(effects$sample, samples)
  pooled$row <- 0
  labels <- intersect(c("cell_type", "contrast", "by"), names(pooled))
  columns <- c(labels, "row", "log2_fold_change", "conf_low", "conf_high")
  table <- rbind(pooled[columns], effects[columns])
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
      breaks = c(rev(seq_along(samples)) + 0.5, 0), labels = c(wrap_text(samples, 30), pooled_name),
      limits = c(0, length(samples) + 0.5), expand = ggplot2::expansion(add = 0.7)
    ) +
    ggplot2::scale_x_continuous(breaks = function(limits) pretty(0.8 * limits, 3)) +
    wrapped_panels(table$panel) +
    ggplot2::labs(
      x = expression(log[2] ~ "fold change"), subtitle = if (!is.null(titles$shared)) wrap_text(titles$shared, 50)
    ) +
    theme_smide()
}
