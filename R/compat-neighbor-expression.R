# Neighbor expression of every gene, computed ahead of the fits: the `nblist`.

# How a cell type is written in variable names, without colliding with another or with the two totals.
type_keys <- function(types) {
  make.unique(c("allct", "otherct", gsub("[ -]", "_", as_utf8(types))), sep = "_")[-(1:2)]
}

#' Expression in the neighbors of one cell type
#'
#' Sums each gene's expression over the neighbors of each cell of a reference type: over all neighbors, over those of
#' other types, and over those of each type. [pre_de()] with `adjacencies_only = FALSE` does this after normalizing.
#' Fits do not need it, since `smi_de()` builds these values gene by gene.
#'
#' @param assay_matrix Expression, genes by cells, used as given.
#' @param metadata A data frame with a row for every cell.
#' @param cell_adjacencies An edge table from [pre_de()] or [fast_make_all_neighbors()].
#' @param ref_celltype The types whose cells get neighbor expression; `"all"` means every type.
#' @param cell_type_metadata_colname,cellid_colname The columns of `metadata` with the types and the ids.
#' @param aggregation `"sum"`, or `"mean"` to divide by the total weight of all of a cell's neighbors.
#' @param weight_colname The column of `cell_adjacencies` with the weights; `NULL` gives each neighbor weight 1.
#' @param Wmat,ct_matrix,adjacency_counts_by_ct The elements `adjacency_mat`, `ct_matrix` and
#'   `adjacency_counts_by_ct` of an earlier result for the same cells, to reuse.
#' @param nb_celltypes_to_individually_calc Which matrices to build, among `"allct"`, `"otherct"` and the types;
#'   `NULL` builds them all.
#' @return A list of class `neighborexpr`:
#'   * `neighbor_expr_byct`: sparse matrices of genes by reference cells, named `allct`, `otherct` and by type, with
#'     `_` for spaces and hyphens.
#'   * `adjacency_mat`: the sparse weights between all cells, sorted by id. A column holds one cell's neighbors.
#'   * `ct_matrix`: a sparse 0/1 matrix of cells by types.
#'   * `adjacency_counts_by_ct`: each cell's summed neighbor weight per type, and `cell_ID`.
#'   * `ref_celltype`: the reference types.
#' @examples
#' cells <- data.frame(
#'   cell_ID = c("a", "b", "c"), sdimx = c(0, 0.03, 0.06), sdimy = 0, type = c("T", "B", "T")
#' )
#' counts <- matrix(1:6, 2, dimnames = list(c("CD3E", "MS4A1"), cells$cell_ID))
#' nblist <- measure_neighbor_expression_by_celltype(
#'   counts, cells, fast_make_all_neighbors(cells), "B", "type"
#' )
#' extract_neighborexpr_by_gene(nblist$neighbor_expr_byct, "CD3E")
#' @export
measure_neighbor_expression_by_celltype <- function(assay_matrix, metadata, cell_adjacencies, ref_celltype,
                                                    cell_type_metadata_colname, aggregation = "sum",
                                                    cellid_colname = "cell_ID", weight_colname = NULL,
                                                    Wmat = NULL, # nolint: object_name_linter.
                                                    ct_matrix = NULL, adjacency_counts_by_ct = NULL,
                                                    nb_celltypes_to_individually_calc = NULL) {
  check_cell_table(metadata)
  check_given(missing(ref_celltype), "ref_celltype")
  check_given(missing(cell_type_metadata_colname), "cell_type_metadata_colname")
  ids <- cell_ids(metadata, cellid_colname, "cellid_colname")
  type <- cell_types(metadata, cell_type_metadata_colname, "cell_type_metadata_colname")
  plan <- nblist_plan(type, ref_celltype, nb_celltypes_to_individually_calc)
  expression <- match_cells(as_counts(assay_matrix, "assay_matrix"), ids, "assay_matrix")
  adjacency <- if (is.null(Wmat)) {
    check_edge_table(cell_adjacencies, "cell_adjacencies")
    edge_adjacency(cell_adjacencies, ids, weight_colname, TRUE, aggregation)
  } else {
    weights <- adjacency_among(Wmat, sort_labels(ids), "Wmat")
    list(weights = weights, counted = weights)
  }
  nblist <- new_nblist(expression, 1, ids, type, adjacency, plan)
  nblist$ct_matrix <- ct_matrix %||% nblist$ct_matrix
  nblist$adjacency_counts_by_ct <- adjacency_counts_by_ct %||% nblist$adjacency_counts_by_ct
  nblist
}

# The `reference` types, and the names of the `matrices` to build.
nblist_plan <- function(type, reference, matrices, call = caller_env()) {
  check_type_count(type, call = call)
  reference <- check_known(reference, c(levels(type), "all"), "ref_celltype", "a known cell type", call)
  keys <- c("allct", "otherct", type_keys(levels(type)))
  matrices <- check_known(
    matrices %||% keys, c(keys, levels(type)), "nb_celltypes_to_individually_calc", "a known cell type", call
  )
  list(
    reference = if ("all" %in% reference) levels(type) else unique(reference),
    matrices = keys[keys %in% matrices | c(FALSE, FALSE, levels(type) %in% matrices)]
  )
}

# Sparse matrices between the sorted ids, in which a column holds a cell's neighbors: the `weights` of expression, and
# what is `counted` per type, which is the raw weights if `count_weights` and otherwise heads.
edge_adjacency <- function(edges, ids, weight, count_weights, aggregation, call = caller_env()) {
  check_string(aggregation, "aggregation", call = call)
  ids <- sort_labels(ids)
  links <- edge_links(edges, ids)
  check_listed(links$listed, ids, call)
  weights <- link_weights(links, edges, weight, "weight_colname", call)
  neighbor <- data.table::chmatch(links$neighbor, ids)
  known <- !is.na(neighbor)
  counted <- Matrix::sparseMatrix(neighbor[known], links$cell[known],
    x = weights[known], dims = rep(length(ids), 2), dimnames = list(ids, ids)
  )
  weights <- counted
  if (aggregation != "sum") {
    weights@x <- weights@x * rep.int(reciprocal(unname(Matrix::colSums(weights))), diff(weights@p))
  }
  if (!count_weights) {
    counted@x[] <- 1
  }
  list(weights = weights, counted = counted)
}

check_listed <- function(listed, ids, call = caller_env()) {
  if (!any(listed)) {
    abort_smide(
      c(
        "None of the cells is in the table of neighbors, which lacks {.val {utils::head(ids, 3)}}.",
        i = "Find neighbors among the same cells, with the same column of ids."
      ),
      "ids",
      call = call
    )
  }
  if (!all(listed)) {
    warn_smide(
      "{sum(!listed)} cell{?s}, such as {.val {ids[!listed][1]}}, {?is/are} not in the table of neighbors, and
       {sum(!listed)} {?has/have} none in this analysis.",
      "neighbors"
    )
  }
}

# The rows and columns `ids` of the user's cell-by-cell matrix.
adjacency_among <- function(adjacency, ids, arg, call = caller_env()) {
  adjacency <- as_counts(adjacency, arg, call)
  rows <- match_ids(ids, rownames(adjacency))
  columns <- match_ids(ids, colnames(adjacency))
  absent <- ids[is.na(rows + columns)]
  if (length(absent) > 0) {
    abort_smide(
      "{.arg {arg}} must have a row and a column for each cell; it lacks {length(absent)}, such as {.val {absent[1]}}.",
      "ids",
      call = call
    )
  }
  adjacency[rows, columns, drop = FALSE]
}

# `expression` is from `match_cells()`, and `scale` has a multiplier per column of its counts.
new_nblist <- function(expression, scale, ids, type, adjacency, plan) {
  counts <- expression$counts
  inform_absent(sum(is.na(expression$columns)))
  sorted <- order_labels(ids)
  reference <- which(type %in% plan$reference)
  links <- Matrix::mat2triplet(adjacency$weights[, match(reference, sorted), drop = FALSE])
  neighbor <- sorted[links$i]
  column <- expression$columns[neighbor]
  weight <- links$x * rep_len(scale, ncol(counts))[column]
  sets <- c(
    list(allct = seq_along(neighbor), otherct = which(differ(type[neighbor], type[reference[links$j]]))),
    stats::setNames(split(seq_along(neighbor), type[neighbor]), type_keys(levels(type)))
  )
  by_type <- lapply(sets[plan$matrices], function(set) {
    set <- set[!is.na(column[set])]
    counts %*% Matrix::sparseMatrix(column[set], links$j[set],
      x = weight[set], dims = c(ncol(counts), length(reference)), dimnames = list(NULL, ids[reference])
    )
  })

  labeled <- which(!is.na(type[sorted]))
  indicators <- Matrix::sparseMatrix(labeled, as.integer(type[sorted][labeled]),
    x = rep(1, length(labeled)), dims = c(length(ids), nlevels(type)), dimnames = list(ids[sorted], levels(type))
  )
  heads <- as.data.table(as.matrix(Matrix::crossprod(adjacency$counted, indicators)))
  structure(
    list(
      neighbor_expr_byct = by_type, adjacency_mat = adjacency$weights, ct_matrix = indicators,
      adjacency_counts_by_ct = data.table(heads, cell_ID = ids[sorted]), ref_celltype = plan$reference
    ),
    class = c("list", "neighborexpr"), format_version = format_version
  )
}

# A cell without a label differs from every other.
differ <- function(type, other) {
  data.table::fcoalesce(as.vector(unclass(type) != unclass(other)), TRUE)
}

inform_absent <- function(n_absent) {
  if (n_absent > 0) {
    inform_smide(
      "{n_absent} cell{?s} {?is/are} not in the expression matrix, so {?its/their} expression is left out.", "cells"
    )
  }
}

#' One gene's neighbor expression
#'
#' @param neighbor_expr_list The element `neighbor_expr_byct` of an `nblist`, from [pre_de()] or
#'   [measure_neighbor_expression_by_celltype()].
#' @param gene The gene.
#' @param expr_list_names Which matrices to read; `NULL` means all.
#' @param cell_IDs Which cells, in this order; `NULL` means all.
#' @return A data.table with a column per matrix and a row per cell.
#' @inherit measure_neighbor_expression_by_celltype examples
#' @export
extract_neighborexpr_by_gene <- function(neighbor_expr_list, gene, expr_list_names = NULL,
                                         cell_IDs = NULL) { # nolint: object_name_linter.
  if (inherits(neighbor_expr_list, "neighborexpr")) {
    neighbor_expr_list <- neighbor_expr_list$neighbor_expr_byct
  }
  check_stored_matrices(neighbor_expr_list, "neighbor_expr_list")
  check_string(gene, "gene")
  available <- names(neighbor_expr_list)
  wanted <- check_known(expr_list_names %||% available, available, "expr_list_names", "a stored matrix")
  call <- environment()
  data.table::setDT(lapply(neighbor_expr_list[wanted], function(values) {
    check_known(gene, rownames(values), "gene", "a stored gene", call)
    cells <- check_known(cell_IDs %||% colnames(values), colnames(values), "cell_IDs", "a reference cell", call)
    unname(values[gene, cells])
  }))[]
}

check_stored_matrices <- function(matrices, arg, call = caller_env()) {
  if (!is.list(matrices) || !rlang::is_named(matrices) || any(lengths(lapply(matrices, dim)) != 2)) {
    abort_smide(
      c(
        "{.arg {arg}} must hold a named list of matrices of genes by cells.",
        i = "{.code pre_de(adjacencies_only = FALSE)} makes one, as {.code nblist$neighbor_expr_byct}."
      ),
      "neighbors",
      call = call
    )
  }
}

#' @export
print.neighborexpr <- function(x, ...) {
  writeLines(c(
    cli::format_inline(
      "Neighbor expression of {nrow(x$neighbor_expr_byct[[1]])} gene{?s} ",
      "around {ncol(x$neighbor_expr_byct[[1]])} cell{?s} of {.val {x$ref_celltype}}"
    ),
    cli::format_inline("Matrices: {names(x$neighbor_expr_byct)}")
  ))
  invisible(x)
}
