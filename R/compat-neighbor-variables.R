# The special variables of `smi_de()`'s formula, from a `prede` or an `nblist`, whether made here or by hand.

# A named list with a function per variable, so that nothing is built unless the formula uses it. Each
# returns a covariate, or for `<type>_cellcount` a vector.
# `ids` are the modeled cells. The other arguments are the `neighbor_expr_*` settings of `smi_de()`.
neighbor_variables <- function(counts, ids, pre_de_obj, neighborhood_counts, weight = "weight", weight_named = FALSE,
                               aggregation = "sum", normalize = TRUE, scale_factors = NULL, call = caller_env(),
                               type_column = NULL) {
  force(call)
  check_pre_de(pre_de_obj, call)
  nblist <- neighborhood_counts %||% pre_de_obj[["nblist"]]
  if (!is.null(nblist)) {
    return(stored_variables(nblist, counts, ids, call))
  }
  settings <- list(
    weight = weight, weight_named = weight_named, average = aggregation != "sum", normalize = normalize,
    scale_factors = scale_factors, type_column = type_column
  )
  edge_variables(counts, ids, pre_de_obj, settings, call)
}

check_pre_de <- function(pre_de_obj, call) {
  if (is.null(pre_de_obj)) {
    return(invisible())
  }
  if (!is.list(pre_de_obj) || !any(c("nblist", "cell_adjacency_dt") %in% names(pre_de_obj))) {
    abort_smide("{.arg pre_de_obj} must be the result of {.fn pre_de}, not {describe_value(pre_de_obj)}.", "neighbors",
      call = call
    )
  }
  if (isTRUE(attr(pre_de_obj, "format_version") > format_version)) {
    abort_smide(c("{.arg pre_de_obj} was made by a newer smiDE.", i = "Update smiDE, or run {.fn pre_de} again."),
      "version",
      call = call
    )
  }
}

# A list of functions `variable(choice)`, one for each of the named `choices`.
variables_for <- function(choices, suffix, variable) {
  functions <- lapply(choices, function(choice) function() variable(choice))
  stats::setNames(functions, paste0(names(choices), suffix, recycle0 = TRUE))
}

stored_variables <- function(nblist, counts, ids, call) {
  matrices <- if (is.list(nblist)) nblist[["neighbor_expr_byct"]]
  check_stored_matrices(matrices, "nblist", call)
  positions <- function(stored_ids) {
    positions <- match_ids(ids, as_ids(stored_ids))
    absent <- ids[is.na(positions)]
    if (length(absent) > 0) {
      abort_smide(
        c(
          "The {.field nblist} lacks {length(absent)} of the modeled cells, such as {.val {absent[1]}}.",
          i = "Include their type in {.arg ref_celltype}, or use {.code pre_de(adjacencies_only = TRUE)}."
        ),
        "ids",
        call = call
      )
    }
    positions
  }
  heads <- as.list(nblist[["adjacency_counts_by_ct"]])
  by_type <- heads[names(heads) != "cell_ID"]
  c(
    variables_for(matrices, "_expr", function(values) {
      values <- as_counts(values, "neighbor_expr_byct", call)
      stored_covariate(values, rownames(counts), positions(colnames(values)))
    }),
    variables_for(
      stats::setNames(by_type, type_keys(names(by_type))), "_cellcount",
      function(values) as.double(values[positions(heads[["cell_ID"]])])
    )
  )
}

edge_variables <- function(counts, ids, pre_de_obj, settings, call) {
  edges <- pre_de_obj[["cell_adjacency_dt"]]
  check_edge_table(edges, "pre_de_obj$cell_adjacency_dt", call)
  types <- edge_types(pre_de_obj, settings$type_column, call)
  delayedAssign("links", typed_links(edges, types$columns, counts, ids, call))
  delayedAssign("scale", neighbor_scale(counts, settings, call))
  weights <- function(column) link_weights(links, edges, column, "neighbor_expr_overlap_weight_colname", call)
  lag <- function(chosen) {
    weight <- weights(settings$weight)
    if (settings$average) {
      weight <- averaging_weights(weight, links$cell, length(ids))
    }
    weighted_covariate(link_matrix(links, weight * scale[links$column], chosen, length(ids), ncol(counts)))
  }
  labels <- stats::setNames(types$labels, type_keys(types$labels))
  c(
    list(otherct_expr = function() lag(links$foreign), allct_expr = function() lag(TRUE)),
    variables_for(labels, "_expr", function(label) lag(links$type == label)),
    variables_for(labels, "_cellcount", function(label) {
      weight <- weights(if (settings$weight_named) settings$weight)
      sum_by_cell(weight * (links$type %in% label), links$cell, length(ids))
    })
  )
}

# The two `columns` of the edge table that hold the types, and the `labels` in them.
edge_types <- function(pre_de_obj, column, call) {
  edges <- pre_de_obj[["cell_adjacency_dt"]]
  recorded <- attr(pre_de_obj, "cell_types")
  if (is.null(column) || identical(column, "cell_type")) {
    column <- if (!is.null(column) && "cell_type_from" %in% names(edges)) column else recorded$column %||% "cell_type"
  }
  check_string(column, "neighbor_expr_cell_type_metadata_colname", call = call)
  columns <- paste0(column, c("_from", "_to"))
  if (!all(columns %in% names(edges))) {
    abort_smide(
      c(
        "The table of neighbors has no cell types named {.val {column}}.",
        suggest_name(column, sub("_from$", "", grep("_from$", names(edges), value = TRUE))),
        i = "Set {.arg neighbor_expr_cell_type_metadata_colname} to the column of types that {.fn pre_de} was given."
      ),
      "column",
      call = call
    )
  }
  labels <- if (identical(column, recorded$column)) {
    recorded$labels
  } else {
    levels(as_labels(c(unique(edges[[columns[1]]]), unique(edges[[columns[2]]]))))
  }
  list(columns = columns, labels = labels)
}

# `edge_links()`, with each neighbor's `column` of the counts, its `type`, and whether that is `foreign` to the cell.
typed_links <- function(edges, type_columns, counts, ids, call) {
  links <- edge_links(edges, ids)
  check_listed(links$listed, ids, call)
  from <- as_ids(edges[[type_columns[1]]][links$row])
  to <- as_ids(edges[[type_columns[2]]][links$row])
  links$type <- data.table::fifelse(links$forward, from, to)
  links$foreign <- differ(from, to)
  links$column <- match_ids(links$neighbor, colnames(counts))
  n_absent <- length(unique(links$neighbor[is.na(links$column)]))
  if (n_absent > 0) {
    warn_smide(
      c(
        "{n_absent} neighbor{?s} of the modeled cells {?is/are} missing from {.arg assay_matrix}, and count as 0.",
        i = "Pass the matrix of all cells; {.arg metadata} alone chooses the cells to model."
      ),
      "neighbors"
    )
  }
  links
}

# The multiplier of each column of the counts.
neighbor_scale <- function(counts, settings, call) {
  check_flag(settings$normalize, "neighbor_expr_totalcount_normalize", call = call)
  factors <- settings$scale_factors
  if (!settings$normalize) {
    return(rep(1, ncol(counts)))
  }
  if (is.null(factors)) {
    return(library_scale(Matrix::colSums(counts)))
  }
  if (!is.null(names(factors))) {
    factors <- factors[match_ids(colnames(counts), names(factors))]
  }
  empty <- diff(counts@p) == 0
  if (!is.numeric(factors) || length(factors) != ncol(counts) || !all(empty | (is.finite(factors) & factors >= 0))) {
    abort_smide(
      "{.arg neighbor_expr_totalcount_scalefactor} must have a finite multiplier of at least 0 for each column of
       {.arg assay_matrix}, named by id.",
      "argument",
      call = call
    )
  }
  replace(as.double(factors), empty, 0)
}
