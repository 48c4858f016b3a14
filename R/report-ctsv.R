# The report on a result of `ctsv()`.

ctsv_report <- function(result, alpha, targets, call) {
  check_ctsv_result(result, call)
  analysis <- ctsv_analysis(result, result$target[1], call)
  check_fit_version(analysis, call)
  table <- as.data.frame(result)
  is_significant <- table$q_value < alpha
  if (length(targets) > 0) {
    genes <- table[!duplicated(table$target), ]
    rows <- named_rows(targets, genes$target, genes[["symbol"]], "targets", "a gene of the fit", call, "argument")
    targets <- genes$target[rows]
  }
  targets <- report_targets(targets, table, is_significant)
  types <- leading_types(table, is_significant, max_report_panels)
  results <- results_table(table, is_significant, "q-value", alpha, if (!is.null(analysis[["counts"]])) mapped_note())
  list(
    title = "Spatially variable genes within cell types",
    sections = list(
      Summary = ctsv_summary(result, analysis, is_significant, alpha),
      Results = results$html,
      Figures = if (length(types) == 0) {
        tags$p("No gene could be tested.")
      } else {
        list(heatmap_figure(result, alpha), lapply(targets, pattern_figure, result = result, alpha = alpha))
      },
      Diagnostics = list(status_table(table), if (length(types) > 0) p_value_figure(table, types)),
      Methods = html_methods(ctsv_methods(analysis, alpha))
    ),
    data = c(results$data, list(
      unlisted = I(setdiff(analysis$targets, table$target)), maps = ctsv_maps(analysis, mapped_pairs(table, targets))
    ))
  )
}

ctsv_summary <- function(result, analysis, is_significant, alpha) {
  summary <- summary(result, alpha)
  table <- as.data.frame(result)
  types <- analysis$types[analysis$types$cell_type %in% table$cell_type, ]
  untested <- types[types$status != "ok", ]
  tested <- types$cell_type[types$status == "ok"]
  list(
    tags$p(class = "headline", "In each cell type, each gene was tested for a pattern in space.", sprintf(
      "Spatially variable at a q-value below %g in at least one cell type: %s of the %s tested.",
      alpha, with_commas(summary$n_significant), count_of(summary$n_tested, "gene")
    )),
    html_cautions(ctsv_cautions(analysis, nrow(table))),
    type_cards(table, is_significant, stats::setNames(type_abundance(analysis, tested), tested)),
    tags$h3("The data"),
    html_facts(c(
      summary$facts,
      `Not tested` = if (nrow(untested) > 0) {
        paste0(untested$cell_type, ": ", status_meanings()[untested$status], collapse = "\n")
      },
      Notes = if (length(analysis[["notes"]]) > 0) paste(cli::ansi_strip(analysis$notes), collapse = "\n")
    )),
    unit_table(summary$study)
  )
}

type_abundance <- function(analysis, types) {
  if (is.null(analysis$proportions)) {
    return(rep("Single cells", length(types)))
  }
  shares <- colMeans(analysis$proportions, na.rm = TRUE)[match(types, analysis$types$cell_type)]
  sprintf("%.2g%% of a spot, on average", 100 * shares)
}

heatmap_figure <- function(result, alpha) {
  n_genes <- min(30, data.table::uniqueN(result$target))
  html_figure(plot_ctsv_heatmap(result, n_genes = n_genes, threshold = alpha), "The genes with the smallest p-values.",
    width = min(10, 4 + 0.4 * data.table::uniqueN(result$cell_type)), height = 2 + 0.17 * n_genes
  )
}

pattern_figure <- function(target, result, alpha) {
  rows <- as.data.frame(result)[result$target == target, ]
  if (all(is.na(rows$p_value))) {
    return(tags$p(sprintf("%s has no fitted pattern: its status is %s.", target, toString(unique(rows$status)))))
  }
  plot <- plot_ctsv_pattern(result, target, threshold = alpha)
  html_figure(plot, sprintf("%s, and its fitted pattern within a cell type.", ctsv_labels(rows, target)),
    width = 8, height = 1.5 + 2.5 * nlevels(plot$data$panel)
  )
}

ctsv_methods <- function(analysis, alpha) {
  list(
    cited(reference = "ctsv", sprintf(
      "Genes that vary in space within a cell type were found with smiDE %s, after Yu and Luo", smide_version()
    )),
    paste("The data were", ctsv_facts(analysis)[["Data"]]),
    paste0(
      "Each gene was fitted with a zero-inflated negative binomial regression, with size factors as an offset",
      if (analysis$n_covariates > 0) " and further covariates",
      if (analysis$single_cells) ", on the cells of each type" else ", with each type weighted by its proportion"
    ),
    if (analysis$adjust_mixing && !analysis$single_cells) {
      "A covariate for each gene allowed for the fact that the counts of a spot's cell types add up"
    },
    if (isTRUE(analysis[["attributed"]])) attribution_methods(analysis) else paper_methods(analysis),
    if (nlevels(analysis$spots$sample) > 1) "Samples were fitted one by one and joined by Fisher's rule",
    cited("Q-values were computed over all genes and types", "storey"),
    paste("Those below", alpha, "were called significant")
  )
}

paper_methods <- function(analysis) {
  paste0(
    if (analysis$patterns == "axes") {
      "A linear, two focal and two periodic patterns along each axis got t tests"
    } else {
      "A plane and smooth surfaces at up to three scales got F tests"
    },
    ", with Cox-Reid estimates of dispersion and dropout, and their p-values were joined by the Cauchy rule"
  )
}

attribution_methods <- function(analysis) {
  paste0(
    "Each type got score tests for spatial patterns (", ctsv_facts(analysis)[["Patterns"]],
    "), joined by the Cauchy rule",
    if (!analysis$single_cells) {
      paste0(
        ". The type that best explained a pattern was given a smooth surface, and the others were tested given it, ",
        "allowing for errors in the proportions. Types with under a tenth of the top type's expression of a gene",
        if (!is.null(analysis[["n_in_reference"]])) ", in the spots or in a single-cell reference,", " were not tested"
      )
    }
  )
}
