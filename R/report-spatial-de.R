# The report on a result of `spatial_de()`.

# The comparison of models fits at most this many genes again, or pairs of gene and cell.
max_compared_genes <- 500
max_compared_pairs <- 5e6
# In a larger tissue, no gene is fitted again for a figure.
max_refitted_cells <- 200000

de_report <- function(fit, alpha, targets, calibration, threads, gene_sets, call) {
  fit <- check_spatial_de(fit, call)
  pathways <- pathway_results(fit, gene_sets, call)
  summary <- summary(fit, alpha = alpha)
  table <- as.data.frame(fit)
  is_pooled <- length(unique(table[["sample"]])) > 1
  main <- if (is_pooled) meta_analysis(fit) else table
  is_significant <- main$p_adjusted < alpha
  if (length(targets) > 0) targets <- some_targets(fit, targets, Inf, call)
  targets <- report_targets(targets, main, is_significant)
  types <- leading_types(main, is_significant, max_report_panels)
  rows <- if (is_pooled) with_samples(main, table) else table
  unlisted <- setdiff(rownames(fit$tissue$counts), fit$targets)
  results <- results_table(rows, rows$p_adjusted < alpha, "adjusted p-value", alpha, mapped_note())
  list(
    title = paste("Genes that change with", term_phrase(reported_predictors(fit))),
    sections = list(
      Summary = de_summary(fit, summary, main, is_significant, is_pooled, pathways),
      Results = results$html,
      Pathways = if (!is.null(pathways)) pathway_section(pathways, alpha),
      Figures = list(
        volcano_figures(main, is_significant, alpha),
        if (any(is_significant, na.rm = TRUE)) dots_figure(fit, main, leading_types(main, is_significant, 6), alpha),
        tags$div(class = "grid", lapply(targets, expression_figure, fit = fit, table = main)),
        lapply(targets, gene_figures, fit = fit, table = main, is_pooled = is_pooled, threads = threads)
      ),
      Diagnostics = list(
        status_table(table),
        if (length(types) > 0) {
          list(
            p_value_figure(main, types), if (has_leakage(fit)) leakage_figure(fit, types),
            if (is.finite(fit$settings$max_overlap_ratio)) overlap_figure(fit, types),
            comparison_figure(fit, leading_types(main, is_significant, 1), alpha, threads)
          )
        },
        calibration_figure(calibration)
      ),
      Methods = list(html_methods(de_methods(fit, summary, main, is_pooled, pathways)), recipe_reminder(fit))
    ),
    data = c(results$data, list(
      unlisted = I(c(unlisted, gene_names(fit, unlisted))), maps = de_maps(fit, mapped_pairs(main, targets))
    ))
  )
}

# The pooled rows, and then each sample's.
with_samples <- function(pooled, table) {
  pooled$sample <- utils::tail(make.unique(c(unique(table$sample), "(Pooled)")), 1)
  data.table::setDF(data.table::rbindlist(list(pooled, table), fill = TRUE))
}

de_summary <- function(fit, summary, table, is_significant, is_pooled, pathways) {
  settings <- summary$settings
  groups <- summary$cell_types
  is_tested <- groups$status == "tested"
  n_genes <- function(rows) data.table::uniqueN(table$target[which(rows)])
  untested <- groups[!is_tested, ]
  problems <- trimws(paste(group_problems[untested$status], untested$note, sep = ". "), "right", "[. ]")
  groups <- groups[is_tested, ]
  noted <- groups[nzchar(groups$note), ]
  n_cells <- rowsum(groups$n_cells, groups$cell_type, reorder = FALSE)[, 1]
  sizes <- stats::setNames(count_of(n_cells, place_noun(fit)), unique(groups$cell_type))
  list(
    tags$p(class = "headline", paste0(comparison_sentence(fit, table), "."), sprintf(
      "Significant at an adjusted p-value below %g in at least one cell type%s: %s of the %s tested.", settings$alpha,
      if (is_pooled) ", pooled over samples" else "", with_commas(n_genes(is_significant)),
      count_of(n_genes(!is.na(table$p_value)), "gene")
    )),
    html_cautions(c(summary$scope, summary$cautions)),
    type_cards(table, is_significant, sizes, function(type) top_pathways(pathways, type, table, settings$alpha)),
    lapply(summary$findings, tags$p, class = "muted"),
    tags$h3("The data"),
    html_facts(list(
      Data = paste0(data_phrase(fit), if (settings$per_sample) ", fitted one by one"),
      Assay = settings$assay,
      `Read as` = if (length(summary$notes) > 0) summary$notes,
      Notes = if (nrow(noted) > 0) describe_groups(noted, noted$note, nrow(noted) < nrow(groups)),
      `Not tested` = if (nrow(untested) > 0) describe_groups(untested, problems, TRUE),
      Formula = describe_groups(groups, groups$formula)
    )),
    unit_table(summary$study)
  )
}

# The size in inches of a figure whose panels are about `side` wide, as `facet_wrap()` arranges them.
panel_grid_size <- function(n_panels, side) {
  shape <- ggplot2::wrap_dims(n_panels)
  side <- min(side, 9.5 / shape[2])
  list(width = max(6, 1 + side * shape[2]), height = max(4.5, 1.4 + side * shape[1]))
}

# Each panel is an image of its own, so that a narrow page stacks them.
volcano_figures <- function(table, is_significant, alpha) {
  is_joint <- all(is.na(table$log2_fold_change))
  drawable <- which((is_joint | is.finite(table$log2_fold_change)) & !is.na(table$p_adjusted))
  if (length(drawable) == 0) {
    return(tags$p("No gene has both a fold change and a p-value."))
  }
  panel <- panel_titles(table[drawable, , drop = FALSE])$panel
  n_found <- tabulate(panel[is_significant[drawable]], nlevels(panel))
  is_shown <- rank(-n_found, ties.method = "first") <= max_report_panels
  list(
    tags$p(paste0(
      "Each point is a gene. The higher it lies, the stronger the evidence that it changes.",
      if (!all(is_shown)) sprintf(" Of %d panels, these have the most significant genes.", length(is_shown))
    )),
    tags$div(class = "grid", lapply(unname(split(drawable, panel)[is_shown]), function(rows) {
      plot <- plot_volcano(table[rows, , drop = FALSE], alpha = alpha, labels = 6) +
        ggplot2::theme(plot.title = ggplot2::element_text(size = 10))
      html_figure(plot, NULL, 3.9, 3.9, alt = paste("Volcano plot of", plot$labels$title))
    }))
  )
}

dots_figure <- function(fit, table, types, alpha) {
  plot <- plot_dots(fit, cell_types = types, alpha = alpha)
  n_columns <- nrow(unique(plot$data[c("cell_type", "group")]))
  if (n_columns <= 60) {
    html_figure(plot, "The leading genes of each cell type: red where they are higher, and blue where lower.",
      width = min(11, max(6, 3 + 0.25 * n_columns)), height = 3 + 0.18 * nlevels(plot$data$gene)
    )
  }
}

# The type in which a gene has its smallest p-value, or else the largest.
figure_type <- function(fit, table, target) {
  rows <- table[table$target == target, , drop = FALSE]
  best <- rows$cell_type[which.min(rows$p_value)]
  choose_model(fit_of_gene(fit, target), if (length(best) > 0) best, NULL, NULL)$labels$cell_type
}

expression_figure <- function(target, fit, table) {
  plot <- plot_expression(fit, target, figure_type(fit, table, target))
  html_figure(plot + ggplot2::labs(caption = NULL), gsub("\n", " ", plot$labels$caption), 4.2, 3.4)
}

gene_figures <- function(target, fit, table, is_pooled, threads) {
  fit <- fit_of_gene(fit, target)
  rows <- table[table$target == target, , drop = FALSE]
  cell_type <- figure_type(fit, table, target)
  n_samples <- nlevels(fit$tissue$sample)
  is_small <- length(fit$tissue$sample) <= max_refitted_cells
  show <- c("predictor", "expression", if (is_small) c("field", "residual"))
  plot <- plot_gene(fit, target, cell_type, show = show, threads = threads)
  n_maps <- length(plot$patches$plots) + 1
  name <- gene_names(fit, target)
  list(
    html_figure(plot,
      paste0(
        name, " on the tissue.",
        if (is_small && has_field(fit, cell_type)) " The field is what varies smoothly, apart from the predictor."
      ),
      width = if (n_samples > 1) 1.5 + 1.9 * n_maps else 9,
      height = if (n_samples > 1) 2.2 + 1.9 * min(n_samples, max_default_samples) else 1 + 3 * ceiling(n_maps / 2)
    ),
    if (is_pooled && !all(is.na(rows$p_value))) {
      contrast_rows <- ggplot2::wrap_dims(sum(rows$cell_type == cell_type))[1]
      html_figure(plot_forest(fit, target, cell_type), paste(name, "in each sample."),
        width = 7, height = 1.4 + contrast_rows * (0.8 + 0.25 * n_samples)
      )
    }
  )
}

leakage_figure <- function(fit, types) {
  plot <- plot_leakage(fit, if (nlevels(fit$tissue$type) > 30) types)
  html_figure(plot, width = 7, height = min(13, 7.5 + 0.2 * nlevels(fit$tissue$type)), paste(
    "Transcripts that were counted in the wrong cell: which types send them into which, and where.",
    "The tests allow for them."
  ))
}

overlap_figure <- function(fit, types) {
  caption <- "Overlap ratios. Genes above the line are brighter in a cell's neighbors than the filter allows."
  unless_empty(rlang::inject(html_figure(plot_overlap(fit, types), caption, !!!panel_grid_size(length(types), 2.8))))
}

comparison_figure <- function(fit, cell_type, alpha, threads) {
  if (length(fit$tissue$sample) > max_refitted_cells || has_spots(fit$tissue)) {
    return(NULL)
  }
  n_genes <- length(fit$targets)
  n_cells <- length(choose_model(fit, cell_type, NULL, NULL)$cells)
  n_compared <- min(n_genes, max_compared_genes, max(max_compared_pairs %/% n_cells, 20))
  compared <- fit$targets[round(seq(1, n_genes, length.out = n_compared))]
  caption <- paste0(
    "What the adjustments change", if (length(compared) < n_genes) sprintf(", on %d of the genes", length(compared)),
    ". The naive model is an ordinary regression of all genes, which ignores leakage and space."
  )
  unless_empty(html_figure(plot_model_comparison(fit, cell_type, NULL, compared, alpha, threads), caption, 9, 4.4))
}

# Under the Gaussian family, genes can have tests but no positive means to draw.
unless_empty <- function(figure) tryCatch(figure, smide_error_empty = function(condition) NULL)

calibration_figure <- function(calibration) {
  if (is.null(calibration)) {
    return(tags$p("For the false-positive rate on these cells, pass report() a result of check_calibration()."))
  }
  rates <- calibration$summary
  verdicts <- sprintf("%s: %.1f%% (%s)", group_names(rates), 100 * rates$false_positive_rate, rates$verdict)
  html_figure(plot(calibration),
    paste0("False positives among simulated genes with no effect. ", paste(verdicts, collapse = "; "), "."),
    height = 1.8 + 0.9 * nrow(rates)
  )
}
