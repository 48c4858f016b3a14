#' Results of `spatial_de()`
#'
#' `as.data.frame()` gives a row for each cell type, gene and contrast. `tidy()` gives the same rows under broom's
#' column names. `summary()` says what was chosen and counts each type's genes by their fate.
#'
#' @param x,object A result of [spatial_de()].
#' @param ... For the tables, `comparison` and `term`, and then any other argument of [test_contrasts()]. `comparison`
#'   is `"pairwise"`, `"one_vs_rest"`, `"coefficients"` or `"joint"`. By default a factor with two levels gives the
#'   second over the first, a larger one gives each level against the rest, and a number gives its slope per unit.
#' @param alpha The adjusted p-value below which a gene counts as significant.
#' @return `as.data.frame()` returns these columns:
#'
#' | Column | Meaning |
#' |---|---|
#' | `cell_type`, `target`, `term` | The type, the gene and the predictor |
#' | `symbol` | The gene's symbol, if the object has symbols beside its row names |
#' | `contrast`, `numerator`, `denominator` | What is compared |
#' | `log2_fold_change`, `se`, `conf_low`, `conf_high` | The estimate, its error and 95% interval, on the log2 scale |
#' | `df`, `p_value` | The test's degrees of freedom and p-value |
#' | `p_adjusted` | The false discovery rate (Benjamini-Hochberg) in a cell type (and sample, with `per_sample`) |
#' | `overlap_ratio` | The gene's expression in neighbors of other types over that in the type |
#' | `n_cells` | The number of cells fitted |
#' | `status` | `"ok"`, or what happened instead |
#' | `mean_count_numerator`, `mean_count_denominator` | The mean count on each side |
#' | `field_sd` | The SD of the spatial field; for counts, on the natural-log scale |
#' | `leak_share` | The share of its counts that clearly leaked in; or that on one side, if it left the gene out |
#' | `leak_source` | The cell type that sent most |
#'
#' `log2_fold_change_shrunk` is the estimate drawn toward zero by a prior learned across genes, most where it is least
#' certain; rank and plot by it. If a field was fitted, `log2_fold_change_unadjusted` is the estimate without it.
#'
#' For spots, `gene_share` is the part of the gene's counts that the type makes, and the mean counts are those of a spot
#' of this type alone.
#'
#' `sample` and the further columns of [test_contrasts()] follow. The usual statuses are below; [results()] has more.
#'
#' | Status | Meaning |
#' |---|---|
#' | `"ok"` | The gene was tested |
#' | `"separation"` | It was tested, but one side has no counts, so the estimate is held finite by a penalty |
#' | `"leakage"` | More than `max_leak_share` of its counts in this type leaked in |
#' | `"overlap"` | Its overlap ratio is above the `max_overlap_ratio` that you set |
#' | `"minor_source"` | In spots, the type makes too little of it |
#' | `"no_counts"` | The type does not express it |
#' | `"not_measured"` | The samples that the comparison needs did not measure it |
#' | `"outlier"` | A few cells with extreme counts would decide the result |
#' | `"no_replicates"` | The comparison is between samples, and they are too few |
#'
#' `summary()` returns a list with the `settings` and a data frame `cell_types`. That has each type's `n_cells`, its
#' `status` (`"tested"`, or why not), its numbers of genes that were `filtered`, `tested`, `significant` in any default
#' contrast and `failed` (which includes those without counts), its `formula` and a `note`. `study` has the
#' subjects, samples (`section`), separate `pieces` of tissue and `cells`, and `notes` say how they were found.
#' `replicates` gives, for each type and term, the kind of `unit` that replicates it and their number. `scope` says if
#' the result holds for these samples only.
#'
#' Its `detectable` has the fold change that a `typical` gene, and one of the `best` measured tenth, would need to be
#' found with a chance of 80% if no other gene changed. `findings` are sentences on the field, the priors and power.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20, niches = c("core", "edge", "stroma"))
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, cell_types = "tumor", threads = 1)
#' head(as.data.frame(fit, "pairwise"))
#' summary(fit)$cell_types
#' @export
as.data.frame.smide_spatial_de <- function(x, ...) {
  arguments <- list(...)
  # `data.frame()` and `write.csv()` pass these to every method.
  arguments[c("row.names", "optional", "stringsAsFactors")] <- NULL
  table <- eval(rlang::call2("test_contrasts", quote(x), !!!arguments))
  model <- match(group_names(table), group_names(x$groups[x$groups$status == "tested", ]))
  gene <- match(table$target, x$targets)
  table$overlap_ratio <- x$overlap$ratio[cbind(gene, match(table$cell_type, colnames(x$overlap$ratio)))]
  table$n_cells <- vapply(x$models, function(one) length(one$cells), 0L)[model]
  table$field_sd <- do.call(cbind, lapply(x$models, function(one) one$fit$engine$field_sd))[cbind(gene, model)]
  leaks <- lapply(x$models, function(one) gene_leaks(one$fit, x[["learned"]][["origins"]]))
  table$leak_share <- do.call(cbind, lapply(leaks, `[[`, "share"))[cbind(gene, model)]
  table$leak_source <- do.call(cbind, lapply(leaks, `[[`, "source"))[cbind(gene, model)]
  if (has_spots(x$tissue)) {
    table$gene_share <- do.call(cbind, lapply(x$models, function(one) one$fit$engine$gene_share))[cbind(gene, model)]
  }
  table <- with_panel_rows(x, table, function(panel) as.data.frame(panel, ...))
  table$symbol <- target_symbols(x, table$target)
  table[union(append(result_columns, intersect("symbol", names(table)), 2), names(table))]
}

result_columns <- c(
  "cell_type", "target", "term", "contrast", "numerator", "denominator", "log2_fold_change", "se", "conf_low",
  "conf_high", "df", "p_value", "p_adjusted", "overlap_ratio", "n_cells", "status", "mean_count_numerator",
  "mean_count_denominator", "field_sd"
)

#' @importFrom generics tidy
#' @export
generics::tidy

#' @rdname as.data.frame.smide_spatial_de
#' @param conf.int,conf.level Whether to give confidence intervals, and their level.
#' @method tidy smide_spatial_de
#' @export
tidy.smide_spatial_de <- function(x, ..., conf.int = TRUE, conf.level = 0.95) { # nolint: object_name_linter.
  check_flag(conf.int, "conf.int")
  table <- as.data.frame(x, ..., level = conf.level)
  names <- c(
    log2_fold_change = "estimate", se = "std.error", conf_low = "conf.low", conf_high = "conf.high",
    p_value = "p.value", p_adjusted = "adj.p.value"
  )
  names(table)[match(names(names), names(table))] <- names
  table[conf.int | !names(table) %in% c("conf.low", "conf.high")]
}

#' @rdname as.data.frame.smide_spatial_de
#' @export
summary.smide_spatial_de <- function(object, alpha = 0.05, ...) {
  check_level(alpha, "alpha", rlang::current_env())
  object <- current_format(object, rlang::current_env())
  table <- as.data.frame(object)
  groups <- object$groups
  tested <- groups$status == "tested"
  for_tested <- function(values) values[replace(cumsum(tested), !tested, NA)]
  count <- function(is_counted) for_tested(count_genes(object, is_counted))
  hits <- unique(table[which(table$p_adjusted < alpha), c(names(object$models[[1]]$labels), "target")])
  groups$filtered <- count(function(fit) fit$engine$status %in% c("leakage", "overlap", "minor_source"))
  groups$tested <- count(has_estimates)
  groups$significant <- for_tested(tabulate(match(group_names(hits), group_names(groups)[tested]), sum(tested)))
  groups$failed <- length(object$targets) - groups$filtered - groups$tested
  groups$formula <- for_tested(vapply(object$models, function(one) one$fit$model$formula, ""))
  by_model <- split(table, factor(group_names(table), group_names(groups)[tested]))
  detectable <- detectable_table(object, by_model, alpha)
  findings <- c(learned_notes(object, by_model), power_notes(object, detectable, groups$significant[tested]))
  replicated <- all(vapply(object$models, function(one) is_replicated(one$fit$model), TRUE))
  tissue <- object$tissue
  settings <- c(object$settings, list(
    radius = tissue$radius, n_cells = length(tissue$ids), n_genes = length(object$targets),
    n_samples = nlevels(tissue$sample), alpha = alpha, spots = has_spots(tissue)
  ))
  groups <- groups[c(setdiff(names(groups), "note"), "note")]
  types <- unique(groups$cell_type[tested])
  structure(
    list(
      settings = settings, cell_types = groups, study = study_table(tissue), notes = as.character(tissue[["notes"]]),
      replicates = replicate_table(object), scope = scope_notes(object),
      cautions = c(
        model_caveats(settings$family, if (!replicated) settings$spatial),
        unmeasured_leaks(object$learned$origins, types)
      ),
      leakage = if (has_leakage(object)) type_leaks(object$learned$origins)[types, , drop = FALSE],
      detectable = detectable,
      findings = findings
    ),
    class = "smide_spatial_de_summary"
  )
}

# A row for each model and term, with the kind of `unit` that replicates it and their number.
replicate_table <- function(fit) {
  rows <- lapply(fit$models, function(one) one$fit$model[["replicates"]][c("term", "unit", "n_units")])
  known <- lengths(rows) > 0
  if (any(known)) stack_models(fit$models[known], rows[known])
}

# Sentences on what limits the results for `term`, to be shown beside them. They name the types unless they hold
# for all.
scope_notes <- function(fit, term = fit$settings$term) {
  groups <- fit$groups[fit$groups$status == "tested", ]
  notes <- vapply(fit$models, function(one) replicate_note(one$fit$model, term) %||% "", "")
  if (is.null(fit$settings[["replicates"]]) && identical(term, fit$settings$term)) {
    # A fit in format 1 has only the note of each group.
    notes[grepl("these samples only", groups$note)] <- "The result holds for these samples only."
  }
  if (isFALSE(fit$settings[["replicates"]]) && nrow(study_table(fit$tissue)) > 1 && !fit$settings$per_sample) {
    return("No random terms were added for the samples (replicates = FALSE).")
  }
  describe_groups(groups[notes != "", ], notes[notes != ""], !all(notes != ""))
}

#' @export
print.smide_spatial_de <- function(x, ...) {
  summary <- summary(x)
  groups <- summary$cell_types[summary$cell_types$status == "tested", ]
  writeLines(c(
    headline(summary),
    sprintf("%d of %d tested genes have p_adjusted < 0.05.", sum(groups$significant), sum(groups$tested)),
    strwrap(summary$scope, exdent = 2),
    "Use as.data.frame() for the results and summary() for what was chosen."
  ))
  invisible(x)
}

headline <- function(summary) {
  types <- unique(summary$cell_types$cell_type[summary$cell_types$status == "tested"])
  sizes <- list(n_genes = summary$settings$n_genes, n_types = length(types))
  paste(
    "<spatial_de>", summary$settings$formula,
    cli::pluralize("on {n_genes} gene{?s} in {n_types} cell type{?s}", .envir = list2env(sizes))
  )
}

#' @export
print.smide_spatial_de_summary <- function(x, ...) {
  settings <- x$settings
  groups <- x$cell_types
  tested <- groups$status == "tested"
  writeLines(c(
    headline(x),
    paste0(
      if (settings$spots) "Spots:     " else "Cells:     ",
      settings$n_cells, cli::pluralize(" in {settings$n_samples} sample{?s}"),
      if (!is.null(settings$sample_source)) paste0(" (", settings$sample_source, ")"),
      if (!is.null(x$study$subject)) {
        cli::pluralize(" from {length(unique(x$study$subject))} subject{?s} ({settings$subject_source})")
      },
      if (settings$per_sample) ", fitted one by one"
    ),
    if (!is.null(settings$assay)) paste("Assay:    ", settings$assay),
    if (settings$spots) {
      "Filter:    types that are a minor source of the gene"
    } else {
      c(
        paste(
          "Neighbors:", signif(settings$neighbors_per_cell, 3), "per cell, within radius", signif(settings$radius, 3)
        ),
        paste("Filter:   ", describe_filters(settings)),
        if (!is.null(x$leakage)) paste("Leakage:  ", describe_leakage(x$leakage))
      )
    },
    paste0("Model:     ", settings$family, ", spatial field: ", settings$spatial),
    paste("Formula:  ", describe_groups(groups[tested, ], groups$formula[tested])),
    describe_replicates(x$replicates),
    strwrap(x$notes, exdent = 2)
  ))
  if (nrow(x$study) > 1 || x$study$pieces > 1) {
    writeLines("")
    print(utils::head(x$study, max_study_rows), row.names = FALSE)
    if (nrow(x$study) > max_study_rows) writeLines(sprintf("All %d rows are in `$study`.", nrow(x$study)))
  }
  writeLines(c("", paste("Genes, with significance at p_adjusted <", settings$alpha)))
  print(groups[tested, setdiff(names(groups), c("status", "formula", "note"))], row.names = FALSE)
  untested <- groups[!tested, ]
  noted <- groups$note != ""
  remarks <- c(
    paste("Not tested:", describe_groups(untested, group_problems[untested$status], TRUE), recycle0 = TRUE),
    describe_groups(groups[noted, ], groups$note[noted], !all(noted[tested])),
    x$findings, x$cautions
  )
  if (length(remarks) > 0) writeLines(c("", strwrap(remarks, exdent = 2)))
  invisible(x)
}

max_study_rows <- 12

describe_filters <- function(settings) {
  filters <- c(
    if (settings$adjust_neighbors && isTRUE(settings[["max_leak_share"]] < 1)) {
      paste("leaked share above", settings$max_leak_share)
    },
    if (is.finite(settings$max_overlap_ratio)) paste("overlap ratio above", settings$max_overlap_ratio)
  )
  if (is.null(filters)) "none" else paste(filters, collapse = ", or ")
}

# `shares` is receivers x sources.
describe_leakage <- function(shares) {
  percents <- unique(round(100 * range(rowSums(shares))))
  paste0(paste(percents, collapse = " to "), "% of a type's transcripts came from other types")
}

# A line for each term, unless the cells are the replicates of all.
describe_replicates <- function(replicates) {
  if (any(replicates$unit != "cell")) {
    vapply(split(replicates, factor(replicates$term, unique(replicates$term))), function(rows) {
      units <- describe_groups(rows, paste(rows$n_units, unit_plurals[rows$unit]))
      paste0("Replicates of ", rows$term[1], ": ", paste(units, collapse = "; "))
    }, "")
  }
}
