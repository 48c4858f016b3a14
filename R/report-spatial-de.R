# The report on a result of `spatial_de()`.

# A figure has at most this many panels.
max_report_panels <- 12
# The comparison of models fits at most this many genes again.
max_compared_genes <- 1000

de_report <- function(fit, alpha, targets, calibration, threads, call) {
  summary <- summary(fit, alpha = alpha)
  table <- as.data.frame(fit)
  pooled <- if (length(unique(table[["sample"]])) > 1) meta_analysis(fit)
  main <- pooled %||% table
  is_significant <- main$p_adjusted < alpha
  targets <- report_targets(targets, main, is_significant, call)
  types <- leading_types(main, is_significant, max_report_panels)
  searchable <- function(table) {
    html_searchable_table(table[intersect(reported_columns, names(table))], "p_adjusted", alpha)
  }
  list(
    title = paste("Spatial differential expression by", fit$settings$term),
    sections = list(
      Summary = de_summary(summary, main, is_significant, !is.null(pooled)),
      Plots = list(
        volcano_figure(main, is_significant, alpha),
        lapply(targets, gene_figures, fit = fit, table = main, is_pooled = !is.null(pooled), threads = threads)
      ),
      Results = list(
        if (!is.null(pooled)) list(tags$h3("Pooled over samples"), searchable(pooled), tags$h3("In each sample")),
        searchable(table)
      ),
      Diagnostics = list(
        status_table(table),
        if (length(types) > 0) {
          list(
            p_value_figure(main, types), overlap_figure(fit, types),
            comparison_figure(fit, leading_types(main, is_significant, 1), alpha, threads)
          )
        },
        calibration_figure(calibration)
      ),
      Methods = html_methods(de_methods(summary, !is.null(pooled)))
    )
  )
}

reported_columns <- c(
  "target", "cell_type", "sample", "contrast", "log2_fold_change", "conf_low", "conf_high", "p_value", "p_adjusted",
  "status", "overlap_ratio", "field_sd", "n_samples", "tau", "i_squared", "log_bayes_factor"
)

de_summary <- function(summary, table, is_significant, is_pooled) {
  settings <- summary$settings
  groups <- summary$cell_types
  is_tested <- groups$status == "tested"
  n_genes <- function(rows) data.table::uniqueN(table$target[which(rows)])
  untested <- groups[!is_tested, ]
  problems <- trimws(paste(group_problems[untested$status], untested$note, sep = ". "), "right", "[. ]")
  groups <- groups[is_tested, ]
  headers <- c(
    cell_type = "Cell type", sample = "Sample", n_cells = "Cells", filtered = "Genes filtered", tested = "Tested",
    significant = "Significant", failed = "Failed", note = if (any(nzchar(groups$note))) "Note"
  )
  headers <- headers[names(headers) %in% names(groups)]
  list(
    tags$p(class = "headline", sprintf(
      "Significant at an adjusted p-value below %g in at least one cell type%s: %s of the %s tested.", settings$alpha,
      if (is_pooled) ", pooled over samples" else "", with_commas(n_genes(is_significant)),
      count_of(n_genes(!is.na(table$p_value)), "gene")
    )),
    html_cautions(summary$cautions),
    html_facts(c(
      Data = paste0(
        count_of(settings$n_genes, "gene"), " and ", count_of(settings$n_cells, "cell"), " in ",
        count_of(settings$n_samples, "sample"), if (settings$per_sample) ", fitted one by one"
      ),
      Assay = settings$assay,
      Neighbors = sprintf("%.3g per cell, within a radius of %.3g", settings$neighbors_per_cell, settings$radius),
      Filter = if (is.finite(settings$max_overlap_ratio)) paste("Overlap ratio above", settings$max_overlap_ratio),
      Family = families[[settings$family]]$label,
      `Spatial field` = field_names[[settings$spatial]],
      Formula = paste(describe_groups(groups, groups$formula), collapse = "\n"),
      `Not tested` = if (nrow(untested) > 0) paste(describe_groups(untested, problems, TRUE), collapse = "\n")
    )),
    html_table(stats::setNames(groups[names(headers)], headers))
  )
}

# The size in inches of a figure whose panels are about `side` wide, as `facet_wrap()` arranges them.
panel_grid_size <- function(n_panels, side) {
  shape <- ggplot2::wrap_dims(n_panels)
  side <- min(side, 9.5 / shape[2])
  list(width = max(6, 1 + side * shape[2]), height = max(4.5, 1.4 + side * shape[1]))
}

volcano_figure <- function(table, is_significant, alpha) {
  drawable <- which(is.finite(table$log2_fold_change) & !is.na(table$p_adjusted))
  if (length(drawable) == 0) {
    return(tags$p("No gene has both a fold change and a p-value."))
  }
  table <- table[drawable, , drop = FALSE]
  panel <- as.integer(panel_titles(table)$panel)
  is_shown <- rank(-tabulate(panel[is_significant[drawable]], max(panel)), ties.method = "first") <= max_report_panels
  caption <- paste0(
    "Fold changes against p-values",
    if (!all(is_shown)) sprintf(", in the %d of %d panels with the most significant genes", sum(is_shown), max(panel)),
    "."
  )
  plot <- plot_volcano(table[is_shown[panel], , drop = FALSE], alpha = alpha, labels = if (sum(is_shown) > 4) 3 else 6)
  rlang::inject(html_figure(plot, caption, !!!panel_grid_size(sum(is_shown), 3.4)))
}

gene_figures <- function(target, fit, table, is_pooled, threads) {
  rows <- table[table$target == target, , drop = FALSE]
  best <- which.min(rows$p_value)
  cell_type <- if (length(best) > 0) rows$cell_type[best]
  n_samples <- nlevels(fit$tissue$sample)
  list(
    html_figure(plot_gene(fit, target, cell_type, threads = threads),
      paste0(target, " on the tissue. Structure that is left in the residuals is something that the model missed."),
      width = 9, height = if (n_samples > 1) 2.2 + 1.9 * min(n_samples, max_default_samples) else 7
    ),
    if (is_pooled && length(best) > 0) {
      contrast_rows <- ggplot2::wrap_dims(sum(rows$cell_type == cell_type))[1]
      html_figure(plot_forest(fit, target, cell_type), paste(target, "in each sample."),
        width = 7, height = 1.4 + contrast_rows * (0.8 + 0.25 * n_samples)
      )
    }
  )
}

overlap_figure <- function(fit, types) {
  caption <- "Overlap ratios. Genes above the line are brighter in a cell's neighbors than the filter allows."
  unless_empty(rlang::inject(html_figure(plot_overlap(fit, types), caption, !!!panel_grid_size(length(types), 2.8))))
}

comparison_figure <- function(fit, cell_type, alpha, threads) {
  n_genes <- length(fit$targets)
  compared <- fit$targets[round(seq(1, n_genes, length.out = min(n_genes, max_compared_genes)))]
  caption <- paste0(
    "What the adjustments change", if (length(compared) < n_genes) sprintf(", on %d of the genes", length(compared)),
    ". The naive model has only the fixed effects, and no overlap filter."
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
