# The report on a result of `ctsv()`.

ctsv_report <- function(result, alpha, targets, call) {
  check_ctsv_result(result, call)
  analysis <- ctsv_analysis(result, result$target[1], call)
  check_fit_version(analysis, call)
  table <- as.data.frame(result)
  is_significant <- table$q_value < alpha
  targets <- report_targets(targets, table, is_significant, call)
  types <- leading_types(table, is_significant, max_report_panels)
  results <- results_table(table, is_significant, "q-value", alpha)
  list(
    title = "Spatially variable genes within cell types",
    sections = list(
      Summary = ctsv_summary(table, analysis, is_significant, alpha),
      Results = results$html,
      Figures = if (length(types) == 0) {
        tags$p("No gene could be tested.")
      } else {
        list(heatmap_figure(result, alpha), lapply(targets, pattern_figure, result = result, alpha = alpha))
      },
      Diagnostics = list(status_table(table), if (length(types) > 0) p_value_figure(table, types)),
      Methods = html_methods(ctsv_methods(analysis, alpha))
    ),
    data = c(results$data, list(unlisted = I(setdiff(analysis$targets, table$target)), maps = NULL))
  )
}

ctsv_summary <- function(table, analysis, is_significant, alpha) {
  is_tested <- !is.na(table$p_value)
  n_genes <- function(rows) data.table::uniqueN(table$target[which(rows)])
  types <- analysis$types[analysis$types$cell_type %in% table$cell_type, ]
  untested <- types[types$status != "ok", ]
  tested <- types$cell_type[types$status == "ok"]
  is_used <- analysis$spots$status == "ok"
  is_partial <- nrow(table) < length(analysis$targets) * nrow(analysis$types)
  list(
    tags$p(class = "headline", sprintf(
      "Spatially variable at a q-value below %g in at least one cell type: %s of the %s tested.",
      alpha, with_commas(n_genes(is_significant)), count_of(n_genes(is_tested), "gene")
    )),
    html_cautions(c(
      if (is_partial) "This report covers only some rows of the result. The q-values are those of the whole.",
      if (!analysis$adjust_mixing && !analysis$single_cells) {
        "Without the mixing adjustment, a marker gene is called variable wherever the proportions vary in space."
      }
    )),
    html_facts(c(
      Data = paste0(
        count_of(length(analysis$targets), "gene"), " and ",
        count_of(sum(is_used), if (analysis$single_cells) "cell" else "spot"), " in ",
        count_of(nlevels(analysis$spots$sample), "sample"),
        if (!all(is_used)) sprintf("; %s more left out", with_commas(sum(!is_used)))
      ),
      Patterns = c(axes = "Linear, focal and periodic, along each axis", isotropic = "Isotropic")[[analysis$patterns]],
      `Mixing adjustment` = if (!analysis$single_cells) ifelse(analysis$adjust_mixing, "Yes", "No"),
      Covariates = if (analysis$n_covariates > 0) count_of(analysis$n_covariates, "column"),
      `Not tested` = if (nrow(untested) > 0) {
        paste0(untested$cell_type, ": ", status_meanings()[untested$status], collapse = "\n")
      }
    )),
    type_cards(table, is_significant, stats::setNames(type_abundance(analysis, tested), tested))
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
  analysis <- attr(result, "analysis")
  gene <- match(target, analysis$targets)
  types <- rows$cell_type[utils::head(order(rows$p_value, na.last = NA), 6)]
  is_drawable <- function(stratum) {
    stratum$fit$status[gene] == "ok" && any(analysis$types$cell_type[stratum$types] %in% types)
  }
  fitted_samples <- unique(vapply(Filter(is_drawable, analysis$strata), `[[`, "", "sample"))
  samples <- utils::head(fitted_samples, max_default_samples)
  caption <- paste0(
    "The fitted patterns of ", target,
    if (length(types) < sum(!is.na(rows$p_value))) ", in the six types with the smallest p-values",
    if (length(samples) < length(fitted_samples)) sprintf(", in the first %d samples", length(samples)), "."
  )
  n_across <- if (length(samples) > 1) length(types) else ceiling(sqrt(length(types)))
  n_down <- if (length(samples) > 1) length(samples) else ceiling(length(types) / n_across)
  side <- min(3, 7.5 / n_across)
  html_figure(plot_ctsv_pattern(result, target, types, samples, alpha), caption,
    width = 1.5 + side * n_across, height = 0.8 + (side + 0.3) * n_down
  )
}

ctsv_methods <- function(analysis, alpha) {
  list(
    cited(reference = "ctsv", sprintf(
      "Genes that vary in space within a cell type were found with smiDE %s, after Yu and Luo", smide_version()
    )),
    paste0(
      "Each gene was fitted with a zero-inflated negative binomial regression, with size factors as an offset",
      if (analysis$n_covariates > 0) " and further covariates",
      if (analysis$single_cells) ", on the cells of each type" else ", with each type weighted by its proportion"
    ),
    if (analysis$adjust_mixing && !analysis$single_cells) {
      "A covariate for each gene allowed for the fact that the counts of a spot's cell types add up"
    },
    paste0(
      if (analysis$patterns == "axes") {
        "A linear, two focal and two periodic patterns along each axis got t tests"
      } else {
        "A plane and smooth surfaces at up to three scales got F tests"
      },
      ", with Cox-Reid estimates of dispersion and dropout, and their p-values were joined by the Cauchy rule"
    ),
    if (nlevels(analysis$spots$sample) > 1) "Samples were fitted one by one and joined by Fisher's rule",
    cited("Q-values were computed over all genes and types", "storey"),
    paste("Those below", alpha, "were called significant")
  )
}
