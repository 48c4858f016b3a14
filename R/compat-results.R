#' Tables of contrasts, marginal means and coefficients
#'
#' Builds the tables of a fit from [smi_de()], for all genes at once. P-values are not adjusted for
#' multiple testing.
#'
#' @section Contrasts:
#' * `pairwise` has every pair of levels, the earlier level first (`A / B`). A continuous variable
#'   has one row: its mean plus one SD against its mean. The slope per unit is in `model_summary`.
#' * `one.vs.rest` compares each level with the average of the others on the link scale, weighted by
#'   their numbers of cells. `one.vs.all` includes the level itself in the average. Both are empty for
#'   two-level factors and continuous variables.
#' * An interaction `a:b` compares the levels of `b` within each level of `a`, then the reverse.
#'
#' For count families `ratio` is the exponential of the contrast and `SE` is on that scale.
#' `modelest_cpc_1` and `modelest_cpc_2` are the marginal means of the two sides, and `fold_change` is
#' the first over the second. `counts_*`, `propnz_*` and `ncells_*` are each side's observed sum, share
#' of cells above zero and number of cells.
#'
#' @section Marginal means:
#' Other factors are averaged with equal weight per level, a nested factor within its parent. Numbers
#' are held at their mean before any transform (at the mean plus half an SD while another number is
#' being compared), a `RankNorm()` term at 0, random effects at 0, and the offset at the log of the
#' mean total.
#'
#' @section Model summary:
#' `model_summary` has each gene's coefficients, named as by `model.matrix()`, then its variance parameters and
#' log-likelihood. `theta` is the negative binomial size. With random terms and counts, `Subject` is the variance
#' of a lone random intercept and `Cell` is `1 / theta`. `user.self` and `elapsed` are both the seconds on the
#' clock that the gene's fit took.
#'
#' @section Degrees of freedom:
#' With random terms or a spatial field, `df` is Satterthwaite's, and `p.value` and the intervals use
#' the t distribution even where a column is named `z.ratio`. A contrast between the levels of a
#' grouping factor never gets more degrees of freedom than those levels leave: 4 for three treated
#' against three control patients.
#'
#' @section Status:
#' The last column is `"ok"` or one of:
#' * `"separation"`: a level has no counts, so the contrast has no finite maximum-likelihood estimate.
#'   The estimate is penalized, and the p-value is from a likelihood ratio; see [test_contrasts()].
#'   The intercept, terms with more than 300 contrasts of a kind, and contrasts that involve an
#'   interaction with a neighbor variable get the penalized Wald test, which has little power.
#' * `"outlier"`: a few cells with counts far above all others make the hit, so it has no p-value.
#' * `"not_estimable"`: the contrast needs a combination of levels that has no cells.
#' * `"constant_covariate"`: the neighbor variable does not vary for this gene and was dropped.
#' * The reason that the gene could not be fitted. Such a gene has one row per term, with a `msg`.
#'
#' @section Bayesian fields:
#' With `GP_INLA` or `BYM2` the tables hold posterior summaries: `mean`, `sd`, a column per quantile,
#' `mode` and `kld`. For count families `sd` stays on the log scale and the others are exponentiated.
#' A contrast's posterior is a t distribution; no correction is applied to it, so `kld` is 0.
#' `p.value` is twice its smaller tail. `log_bayes_factor` is the natural log of the Savage-Dickey
#' ratio for a Normal(0, `prior_sd`^2) contrast against a contrast of zero; positive values favor an effect.
#' In `model_summary`, the quantiles and mode of the other parameters are those of a log-normal distribution
#' (for `Phi`, a beta distribution) with the given `mean` and `sd`.
#'
#' @section The predicted field:
#' `spatial_random_effect` has a row per modeled cell and fitted gene, on the scale of the linear predictor.
#' For the models on clusters it has the cluster's center, the sample, the coordinates, the effect `re` and
#' the `cluster`; `BYM2` appends the posterior summary. For `GP_INLA` it has `x`, `y`, `ID` and the posterior
#' summary, with one row for each position in a `sample`, so that it can be joined to the cells on those.
#' Its `sd` is interpolated between the mesh's nodes, which errs on the high side.
#'
#' @param smide_results A fit from [smi_de()].
#' @param comparisons The tables to build. `"all"` selects every table.
#' @param variable The terms to report, from `smide_results$modelterms`. `"all"` selects every term, and
#'   by default `groupVar` comes first. It does not filter `model_summary` or `spatial_random_effect`.
#' @param targets The genes to report, or `"all"`.
#' @param prior_sd For Bayes factors, the prior SD of a contrast: a natural-log fold change for count
#'   families, and a multiple of the gene's residual SD for the Gaussian family.
#' @return A named list of data.tables: the contrast tables and `emmeans` in the order asked for, then
#'   `model_summary`, then `spatial_random_effect`. Rows are stacked by term, then by gene. A table
#'   with nothing to report is empty.
#' @seealso [test_contrasts()] for joint tests, your own contrasts and minimum fold changes.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1000, n_genes = 20)
#' tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
#' fit <- smi_de(tissue$counts, tumor, ~ niche + offset(log(total_counts)), verbose = FALSE)
#' pairwise <- results(fit, "pairwise", variable = "niche")[[1]]
#' head(pairwise[order(pairwise$p.value), ])
#' @export
results <- function(smide_results,
                    comparisons = c(
                      "pairwise", "one.vs.rest", "one.vs.all", "emmeans", "model_summary", "all",
                      "spatial_random_effect"
                    ),
                    variable = c(smide_results$groupVar, smide_results$modelterms, "all"),
                    targets = c("all"),
                    prior_sd = 1) {
  call <- rlang::current_env()
  if (!inherits(smide_results, "smide")) {
    abort_smide(
      "{.arg smide_results} must be a fit from {.fn smi_de}, not {describe_value(smide_results)}.", "argument"
    )
  }
  smide_results <- current_format(smide_results, call)
  check_number(prior_sd, "prior_sd", min = 0, above = TRUE)
  kinds <- resolve_tables(comparisons, call)
  fit <- smide_results$results
  terms <- select_names(variable, names(fit$model$terms), "variable", "a term of the model", call)
  fit <- subset_model_fit(fit, match(select_names(targets, fit$targets, "targets", "a fitted gene", call), fit$targets))
  lapply(stats::setNames(nm = kinds), function(kind) {
    switch(kind,
      model_summary = summary_table(fit),
      spatial_random_effect = predicted_field_table(fit, asked = !"all" %in% comparisons, call),
      emmeans = stack_tables(lapply(terms, means_table, fit = fit)),
      stack_tables(lapply(terms, contrast_table, fit = fit, kind = gsub(".", "_", kind, fixed = TRUE), prior_sd))
    )
  })
}

resolve_tables <- function(comparisons, call) {
  by_term <- c("pairwise", "one.vs.rest", "one.vs.all", "emmeans")
  by_gene <- c("model_summary", "spatial_random_effect")
  if (!is.character(comparisons) || length(comparisons) == 0) {
    abort_smide("{.arg comparisons} must name tables; it is {describe_value(comparisons)}.", "argument", call = call)
  }
  asked <- sub("^one_vs_", "one.vs.", comparisons)
  asked <- vapply(asked, match_choice, "", c(by_term, by_gene, "all"), "comparisons", call)
  if ("all" %in% asked) c(by_term, by_gene) else c(intersect(asked, by_term), intersect(by_gene, asked))
}

select_names <- function(x, choices, arg, what, call) {
  if (is.null(x) || "all" %in% x) {
    return(union(intersect(x, choices), choices))
  }
  unique(check_known(x, choices, arg, what, call))
}

# Columns are united by name. `status` is not among the columns that scripts pick by position, so it goes last.
stack_tables <- function(tables) {
  tables <- Filter(length, tables)
  stacked <- if (length(tables) == 1) data.table::setDT(tables[[1]]) else data.table::rbindlist(tables, fill = TRUE)
  last <- intersect(c("msg", "status"), names(stacked))
  if (length(last) > 0) data.table::setcolorder(stacked, c(setdiff(names(stacked), last), last))
  stacked[]
}

predicted_field_table <- function(fit, asked, call) {
  fitted <- which(has_estimates(fit))
  if (is.null(fit$model$field) || length(fitted) == 0) {
    return(data.table())
  }
  if (as.numeric(length(fit$model$rows)) * length(fitted) > max_table_rows && length(fitted) > 1) {
    text <- c(
      "The predicted field of {length(fitted)} genes in {length(fit$model$rows)} cells is too large for one table.",
      i = "Choose {.arg targets}: at most {max(1, max_table_rows %/% length(fit$model$rows))} gene{?s} at a time."
    )
    if (asked) abort_smide(text, "limit", call = call)
    warn_smide(text, "limit")
    return(data.table())
  }
  field_table(fit, fitted)
}
