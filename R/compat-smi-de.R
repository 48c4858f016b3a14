#' Differential expression within a cell type
#'
#' Fits one regression per gene to the cells in `metadata`. The model can adjust for expression in
#' neighboring cells, and can have random terms and a spatial field. [results()] builds its tables.
#'
#' @section Formula:
#' The formula is one-sided and may hold factors, numbers, transforms, interactions, nesting and
#' `offset()`. No offset is added for you: count models nearly always need `offset(log(total))`, and a
#' message says if the model lacks it or a field. Text
#' and logical columns become factors, and every factor has treatment coding. Cells with a missing
#' predictor or a total of zero are left out, with a message. The design may have up to 200 columns.
#'
#' Any number of random terms can be written as in lme4: `(1 | patient)`, `(1 | patient / slide)`,
#' `(1 | sample:niche)`, `(1 + x | sample)` for correlated effects (up to 12 of them) and
#' `(1 + x || sample)` for independent ones. With `||` each column of a factor is independent too.
#' Give a predictor that varies only between samples, such as a treatment, a random intercept for the
#' samples. Otherwise the test takes the cells for its replicates.
#'
#' @section Neighbor variables:
#' With `pre_de_obj`, the formula can use these variables, which differ from gene to gene. A column of
#' `metadata` with the same name takes precedence.
#'
#' * `otherct_expr`: the gene's expression in neighbors of other cell types
#' * `allct_expr`: in all neighbors
#' * `<celltype>_expr`: in neighbors of one type, with `_` for spaces and hyphens in its name
#' * `<celltype>_cellcount`: the number of neighbors of one type, which is the same for every gene.
#'   It needs `pre_de(adjacencies_only = FALSE)`.
#'
#' The term `+ leakage` adds to each gene's mean the transcripts that leaked in from other types, as [spatial_de()]
#' does. It has no coefficient. The modeled cells must then be of one type, and no gene is left out.
#'
#' The variables are fastest as main effects, bare or in [RankNorm()]. Other transforms and interactions are
#' evaluated in R. A variable that is constant for a gene is dropped from that gene's model.
#'
#' @param assay_matrix Expression, genes by cells, dense or sparse, with both dimnames. It is also the
#'   source of neighbor expression, so it should hold all cells. Count families need raw counts.
#' @param metadata A data frame with one row for each cell to model. Cells that are not in
#'   `assay_matrix` are left out.
#' @param formula A one-sided formula.
#' @param neighborhood_counts Deprecated: the `nblist` of a [pre_de()] result. It takes precedence over
#'   `pre_de_obj`.
#' @param pre_de_obj The result of [pre_de()], for neighbor variables.
#' @param groupVar The name of the main variable, which must be in `formula`.
#' @param groupVar_levels The levels of `groupVar` in order. Cells at other levels are left out.
#' @param nCores The number of threads. Results do not depend on it.
#' @param verbose Whether to show a progress bar.
#' @param family `"nbinom2"` (negative binomial, with variance `mu + mu^2 / theta`), `"poisson"` or
#'   `"gaussian"`.
#' @param targets The genes to fit. `NULL` fits all.
#' @param cellid_colname The column of `metadata` with the cell ids. Without it, row names are used.
#' @param spatial_model `NULL`, or a list whose `name` is `"GP_Matern"`, `"GP_INLA"`, `"BYM2"` or
#'   `"Independent_clusters"`, with the settings in [spatial_model].
#' @param neighbor_expr_overlap_weight_colname The column of the edge table that weights neighbors:
#'   by default the inverse distance. `NULL` gives every neighbor the weight 1.
#' @param neighbor_expr_overlap_agg Whether to sum or to average over neighbors.
#' @param neighbor_expr_cell_type_metadata_colname The cell type column that was given to [pre_de()].
#' @param neighbor_expr_totalcount_normalize Whether to scale each neighbor's expression.
#' @param neighbor_expr_totalcount_scalefactor The multipliers for that, named by cell id. By default
#'   they are the mean total of `assay_matrix` over the cell's own total.
#' @param ... `method = "ML"` estimates variance parameters by maximum likelihood instead of `"REML"`.
#'   Arguments meant for other fitters are ignored, with a warning.
#' @return A list of class `smide` that holds only plain data: `results` (compact matrices, to be read
#'   with [results()]), `groupVar`, `modelterms` and `targets`. A gene that cannot be fitted does not
#'   stop the others. `c()` joins fits of the same model to different genes.
#' @seealso [test_contrasts()], [meta_analysis()], [check_calibration()]
#' @examples
#' tissue <- simulate_tissue(n_cells = 1000, n_genes = 20, n_samples = 3)
#' tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
#' fit <- smi_de(
#'   tissue$counts, tumor, ~ niche + (1 | sample) + offset(log(total_counts)), verbose = FALSE
#' )
#' fit
#' results(fit, "pairwise", targets = "gene_01")
#' @importClassesFrom Matrix dgCMatrix
#' @export
# nolint start: object_name_linter.
smi_de <- function(assay_matrix, metadata, formula, neighborhood_counts = NULL, pre_de_obj = NULL, groupVar = NULL,
                   groupVar_levels = NULL, nCores = 1, verbose = TRUE, family = "nbinom2", targets = NULL,
                   cellid_colname = "cell_ID", spatial_model = NULL, neighbor_expr_overlap_weight_colname = "weight",
                   neighbor_expr_overlap_agg = c("sum", "mean"), neighbor_expr_cell_type_metadata_colname = "cell_type",
                   neighbor_expr_totalcount_normalize = TRUE, neighbor_expr_totalcount_scalefactor = NULL, ...) {
  # nolint end
  call <- rlang::current_env()
  local_plain_numbers()
  threads <- resolve_threads(nCores, "nCores")
  check_flag(verbose, "verbose")
  family <- resolve_family(family, call)
  aggregation <- match_choice(neighbor_expr_overlap_agg, c("sum", "mean"), "neighbor_expr_overlap_agg")
  check_flag(neighbor_expr_totalcount_normalize, "neighbor_expr_totalcount_normalize")
  method <- method_from_dots(list(...), call)
  if (!is.null(neighborhood_counts)) {
    warn_smide(
      "{.arg neighborhood_counts} is deprecated; pass the result of {.fn pre_de} as {.arg pre_de_obj}.", "deprecated"
    )
  }
  check_cell_table(metadata)
  ids <- cell_ids(metadata, cellid_colname, "cellid_colname")
  matched <- match_cells(as_counts(assay_matrix, "assay_matrix"), ids, "assay_matrix")
  counts <- matched$counts
  if (family != "gaussian") check_raw_counts(counts, "assay_matrix")
  genes <- if (is.null(targets)) seq_len(nrow(counts)) else target_rows(targets, rownames(counts), call)
  chosen <- choose_cells(as.data.frame(metadata), !is.na(matched$columns), groupVar, groupVar_levels, call)

  weight_named <- !missing(neighbor_expr_overlap_weight_colname)
  specials <- function(rows) {
    if (!is.null(pre_de_obj) || !is.null(neighborhood_counts)) {
      neighbor_variables(
        counts, ids[chosen$rows[rows]], pre_de_obj, neighborhood_counts, neighbor_expr_overlap_weight_colname,
        weight_named, aggregation, neighbor_expr_totalcount_normalize, neighbor_expr_totalcount_scalefactor, call,
        type_column = neighbor_expr_cell_type_metadata_colname
      )
    }
  }
  field <- function(rows) spatial_model_field(spatial_model, chosen$cells[rows, , drop = FALSE], threads, call)
  parsed <- take_leakage_term(parse_formula(formula, call), names(metadata), call)
  if (parsed$has_leakage) check_given(is.null(pre_de_obj), "pre_de_obj")
  model <- build_model(parsed, chosen$cells, family, method, field, specials, call = call)
  if (!is.null(groupVar)) check_known(groupVar, names(model$terms), "groupVar", "a variable in `formula`", call)
  layout <- cell_layout(model, chosen$cells, ids[chosen$rows], cellid_colname)
  warn_unreplicated(model, groupVar, chosen$cells)
  lacks <- model_lacks(model)
  if (length(lacks) > 0) inform_smide(stats::setNames(lacks, rep("i", length(lacks))), "model")
  columns <- matched$columns[chosen$rows[model$rows]]
  ready <- list(model = model, extras = list())
  if (parsed$has_leakage) {
    ready <- with_edge_leak(pre_de_obj, neighbor_expr_cell_type_metadata_colname, counts, columns, model, threads, call)
  }
  fit <- fit_model(ready$model, counts, columns, genes, NULL, TRUE, threads, verbose, call, ready$extras)
  warn_failed_genes(fit$engine$status)
  new_smide(fit, groupVar, layout)
}

new_smide <- function(fit, group_variable, layout) {
  structure(
    list(
      results = fit, groupVar = group_variable, modelterms = as.character(names(fit$model$terms)),
      targets = fit$targets, layout = layout, format_version = format_version
    ),
    class = c("list", "smide")
  )
}

method_from_dots <- function(dots, call) {
  ignored <- setdiff(rlang::names2(dots), "method")
  # Ignoring these would change the model without the user's knowledge.
  refused <- ignored[grepl("^(weights|subset|offset|)$|^neighbor_expr", ignored)]
  if (length(refused) > 0) {
    abort_smide(
      c(
        if (nzchar(refused[1])) "{.fn smi_de} has no argument {.arg {refused[1]}}." else "Too many unnamed arguments.",
        if (startsWith(refused[1], "neighbor")) {
          suggest_name(sub("contamination", "overlap", refused[1]), names(formals(smi_de)))
        } else {
          c(i = "Choose cells through {.arg metadata}, and write an offset in {.arg formula}.")
        }
      ),
      "argument",
      call = call
    )
  }
  if (length(ignored) > 0) {
    warn_smide(
      c("Ignoring the argument{?s} {.arg {ignored}}.", suggest_name(ignored[1], c(names(formals(smi_de)), "method"))),
      "argument"
    )
  }
  if (!is.null(dots[["method"]])) match_choice(dots[["method"]], c("REML", "ML"), "method", call)
}

# The `cells` that are in the matrix and at one of `levels`, and their `rows` in `metadata`.
choose_cells <- function(metadata, in_matrix, variable, levels, call) {
  if (!all(in_matrix)) {
    inform_smide("Leaving out {sum(!in_matrix)} cell{?s} that {?is/are} not in {.arg assay_matrix}.", "cells_dropped")
  }
  if (!is.null(variable)) check_string(variable, "groupVar", call = call)
  chosen <- in_matrix
  if (!is.null(levels)) {
    if (is.null(variable)) {
      abort_smide("{.arg groupVar_levels} needs {.arg groupVar}.", "argument", call = call)
    }
    values <- cell_column(metadata, variable, "groupVar", call)
    if (is.numeric(values)) {
      warn_smide("{.val {variable}} is numeric and stays continuous, so {.arg groupVar_levels} is ignored.", "argument")
    } else {
      levels <- unique(as.character(levels))
      known <- union(levels(values), as.character(unique(values)))
      check_known(levels, known, "groupVar_levels", "one of its levels", call)
      metadata[[variable]] <- factor(values, levels)
      chosen <- chosen & !is.na(metadata[[variable]])
    }
  }
  list(cells = if (all(chosen)) metadata else metadata[chosen, , drop = FALSE], rows = which(chosen))
}

# Where the modeled cells are, for `check_calibration()`. A field knows that already. Otherwise it is read
# from columns with usual names, and the ids let the user give it later.
cell_layout <- function(model, cells, ids, id_column) {
  if (!is.null(model$field)) {
    return(NULL)
  }
  is_pair <- function(names) is.numeric(cells[[names[1]]]) && is.numeric(cells[[names[2]]])
  coords <- Find(is_pair, list(c("sdimx", "sdimy"), c("x", "y")))
  samples <- sample_columns(model, cells)
  list(
    coords = if (!is.null(coords)) cbind(cells[[coords[1]]][model$rows], cells[[coords[2]]][model$rows]),
    sample = if (length(samples) > 0) combination_codes(samples), ids = ids[model$rows], id_column = id_column
  )
}

# The columns that name the modeled cells' samples: that of the field, or else those with usual names.
sample_columns <- function(model, cells) {
  lapply(Filter(is.atomic, cells[model$field$columns$sample %||% slide_columns(cells)]), `[`, model$rows)
}

# What a model was written without, as sentences.
model_lacks <- function(model) {
  c(
    if (model$family != "gaussian" && is.null(model$typical_offset)) {
      "The formula has no offset, so where cells are larger every gene looks higher. Add `offset(log(total))`."
    },
    if (is.null(model$field)) {
      "The model has no spatial field, so genes that merely vary in space come out significant. See `spatial_model`."
    }
  )
}

# A main variable that only differs between samples has the samples for its replicates, not the cells.
warn_unreplicated <- function(model, variable, cells) {
  variable <- variable %||% names(model$terms)[1]
  samples <- sample_columns(model, cells)
  if (length(model$random) > 0 || length(samples) == 0 || !variable %in% setdiff(names(cells), names(samples))) {
    return()
  }
  sample <- combination_codes(samples)
  if (is_nested(sample, combination_codes(list(cells[[variable]][model$rows])))) {
    warn_smide(
      c(
        "{.var {variable}} varies only between the {max(sample)} samples, but its test takes the cells for replicates.",
        i = "The p-values hold for these samples only. To test it between samples, add a random intercept such as
             {.code (1 | {names(samples)[1]})}.",
        if (max(sample) == 2) c(i = "That needs more than one sample on each side.")
      ),
      "design"
    )
  }
}

#' @export
c.smide <- function(...) {
  fits <- Filter(Negate(is.null), list(...))
  if (!all(vapply(fits, inherits, TRUE, "smide"))) {
    abort_smide("{.fn c} can join a fit from {.fn smi_de} only with other such fits.", "argument")
  }
  fits <- lapply(fits, current_format, rlang::current_env())
  parts <- lapply(fits, `[[`, "results")
  if (!all(vapply(parts, function(part) isTRUE(all.equal(part$model, parts[[1]]$model, tolerance = 1e-10)), TRUE))) {
    abort_smide(
      c(
        "{.fn c} joins fits of the same model on the same cells, and these differ.",
        i = "To pool fits of different samples, pass a {.fn list} of them to {.fn meta_analysis}."
      ),
      "argument"
    )
  }
  joined <- bind_model_fits(parts)
  if (anyDuplicated(joined$targets)) {
    abort_smide("{.val {joined$targets[duplicated(joined$targets)][1]}} is in more than one of the fits.", "duplicates")
  }
  new_smide(joined, fits[[1]]$groupVar, fits[[1]]$layout)
}

#' @export
print.smide <- function(x, ...) {
  model <- current_format(x, rlang::current_env())$results$model
  status <- table(x$results$engine$status)
  status <- status[order(-status)]
  writeLines(c(
    cli::pluralize("<smide> {length(x$targets)} gene{?s} in {length(model$rows)} cells"),
    paste("Formula:", model$formula),
    paste0("Family:  ", model$family, if (has_random_effects(model)) paste0(" (", model$method, ")")),
    if (!is.null(model$field)) paste("Field:  ", original_field_names[[model$field$name]]),
    paste("Status: ", paste(status, names(status), collapse = ", ")),
    strwrap(model_lacks(model), exdent = 2),
    "Use results() for its tables."
  ))
  invisible(x)
}
