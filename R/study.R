# The package's one input layer: from whatever holds a tissue to plain tables and a sparse matrix.
#
# Each kind of container has two readers. One gives `list(table, ids, coords, sample)`, where the last three
# are NULL if the container has none; the other gives `list(values, assay)`.

# The cells alone. `x` is an object or a data frame; `metadata` adds columns to an object's own. Returns
#   table          a plain data frame with a row per cell
#   ids            the cells' names; NULL for a data frame, whose rows need none
#   coords         a two-column matrix
#   sample         a factor; `sample = FALSE` asks for a single level
#   sample_source  the column that the samples came from, "images", or NULL for a single sample
#   rows, n_rows   where the cells are in `x`, and how many it has: cells outside every image are left out
read_cells <- function(x, metadata = NULL, coords = NULL, sample = NULL, call = caller_env()) {
  if (!is_container(x) && !is.data.frame(x)) {
    abort_smide(
      c(
        "{.arg x} must be a data frame of cells, or a Seurat, SpatialExperiment or SingleCellExperiment object.",
        x = "It is {describe_value(x)}."
      ),
      "argument",
      call = call
    )
  }
  source <- if (is_container(x)) container_cells(x, metadata, call) else list(table = plain_table(x, "x", call))
  locate_cells(source, seq_len(nrow(source$table)), coords, sample, call)
}

# The cells with their counts. `x` is an object, or a matrix that `metadata` describes. With `raw = FALSE` any
# values will do. Returns the fields of `read_cells()`, with `rows` counting in the object or in `metadata`, and
#   counts              genes by exactly these cells, in the order of `x`: a dgCMatrix, or an array left on disk
#   columns, n_columns  where the cells are in the matrix or assay, and how many it has
#   is_control          for each gene, whether it is a negative control or a blank
#   library_size        each cell's total over the other genes
#   assay               the assay's name; NULL for a matrix
read_tissue <- function(x, metadata = NULL, coords = NULL, sample = NULL, assay = NULL, raw = TRUE,
                        call = caller_env()) {
  if (!is.null(assay)) {
    check_string(assay, "assay", call = call)
  }
  if (is_container(x)) {
    source <- container_cells(x, metadata, call)
    found <- if (is_seurat(x)) seurat_assay(x, assay, raw, call) else experiment_assay(x, assay, raw, call)
    counts <- open_counts(found$values, call)
  } else {
    found <- NULL
    counts <- open_counts(x, call)
    source <- matrix_cells(counts, metadata, assay, call)
  }
  matched <- match_cells(counts, source$ids, "x", call)
  counts <- matched$counts
  rows <- order(matched$columns, na.last = NA)
  inform_unmatched(length(source$ids) - length(rows), ncol(counts) - length(rows))

  tissue <- locate_cells(source, rows, coords, sample, call)
  tissue$columns <- matched$columns[tissue$rows]
  tissue$n_columns <- ncol(counts)
  tissue$counts <- if (length(tissue$columns) < ncol(counts)) counts[, tissue$columns, drop = FALSE] else counts
  tissue$is_control <- is_control_probe(rownames(counts))
  tissue$library_size <- checked_totals(tissue$counts, raw, call)
  tissue$assay <- found$assay
  tissue
}

# The rows of `tissue$counts` to test. Control probes are tested only when they are named.
tissue_targets <- function(tissue, targets, call = caller_env()) {
  genes <- rownames(tissue$counts)
  if (is.null(targets)) {
    if (all(tissue$is_control)) {
      abort_smide("{.arg x} has only control probes, such as {.val {genes[1]}}.", "counts", call = call)
    }
    if (any(tissue$is_control)) {
      inform_smide(
        "Leaving out {sum(tissue$is_control)} control probe{?s}, such as {.val {genes[tissue$is_control][1]}}.",
        "controls"
      )
    }
    return(which(!tissue$is_control))
  }
  target_rows(targets, genes, call)
}

# The names that CosMx, Xenium and MERSCOPE panels give to probes that target no gene. Seurat turns `_` into `-`.
is_control_probe <- function(genes) {
  prefixes <- c(
    "neg(prb|probe|ative|control)", "falsecode", "systemcontrol", "blank([^a-z]|$)", "antisense[-_]",
    "(unassigned|deprecated)[-_]?codeword", "intergenic[-_]region", "genomic[-_]?control"
  )
  grepl(paste0("^(", paste(prefixes, collapse = "|"), ")"), genes, ignore.case = TRUE, perl = TRUE, useBytes = TRUE)
}

is_container <- function(x) {
  is_seurat(x) || is_experiment(x)
}

container_cells <- function(x, metadata, call) {
  source <- if (is_seurat(x)) seurat_cells(x) else experiment_cells(x)
  if (nrow(source$table) == 0) {
    abort_smide("{.arg x} has no cells.", "argument", call = call)
  }
  if (is.null(metadata)) {
    return(source)
  }
  metadata <- plain_table(metadata, "metadata", call)
  ids <- required_ids(metadata, source$ids, call)
  rows <- match(source$ids, ids)
  if (all(is.na(rows))) {
    abort_smide(
      c(
        "No cell id in {.arg metadata} is a cell of {.arg x}.",
        x = "{.arg metadata} has {.val {utils::head(ids, 3)}}; {.arg x} has {.val {utils::head(source$ids, 3)}}."
      ),
      "ids",
      call = call
    )
  }
  if (anyNA(rows)) {
    inform_smide("{.arg metadata} lacks {sum(is.na(rows))} cell{?s} of {.arg x}; their values are missing.", "ids")
  }
  source$table[names(metadata)] <- metadata[rows, , drop = FALSE]
  source
}

matrix_cells <- function(counts, metadata, assay, call) {
  if (!is.null(assay)) {
    abort_smide("{.arg assay} is for objects with several assays, but {.arg x} is a matrix.", "argument", call = call)
  }
  if (is.null(metadata)) {
    abort_smide(
      c("A matrix needs {.arg metadata}.", i = "Give a data frame with a row per cell, its id and its coordinates."),
      "argument",
      call = call
    )
  }
  table <- plain_table(metadata, "metadata", call)
  list(table = table, ids = required_ids(table, unlist(dimnames(counts), use.names = FALSE), call))
}

# A base data frame that shares its columns with `table`, so that a data.table is neither copied nor changed.
plain_table <- function(table, arg, call) {
  if (is_bioconductor_table(table)) {
    table <- as.data.frame(table, optional = TRUE)
  }
  check_cell_table(table, arg, call)
  structure(lapply(table, identity), class = "data.frame", row.names = .row_names_info(table, 0L))
}

# The ids of a table's rows, and the column that holds them. They are the first of these that has one of the
# `known` names: a `cell_ID` column, the row names, one of the `id_columns()`. If none has, they are the
# first of the two that exists. NULL means that the rows are unnamed.
table_ids <- function(table, known, call) {
  is_known <- function(values) !all(is.na(match_ids(as_ids(values), known)))
  has_column <- "cell_ID" %in% names(table)
  if (has_column && is_known(table[["cell_ID"]])) {
    return(list(ids = cell_ids(table, "cell_ID", "metadata", call), column = "cell_ID"))
  }
  has_names <- is.character(attr(table, "row.names"))
  if (has_names && is_known(rownames(table))) {
    return(list(ids = rownames(table)))
  }
  column <- Find(function(name) is_known(table[[name]]), id_columns(table))
  if (!is.null(column)) {
    return(list(ids = as_ids(table[[column]]), column = column))
  }
  # Whole numbers as row names come last, since they may be just what sorting and subsetting left behind.
  if (all(rownames(table) %in% known)) {
    return(list(ids = rownames(table)))
  }
  if (has_column || has_names) {
    list(ids = cell_ids(table, "cell_ID", "metadata", call), column = if (has_column) "cell_ID")
  }
}

required_ids <- function(table, known, call) {
  table_ids(table, known, call)$ids %||% abort_smide(
    c(
      "{.arg metadata} does not say which cell each row describes.",
      i = "Put the cells' names in {.arg x} into a column {.field cell_ID}, or into the row names."
    ),
    "ids",
    call = call
  )
}

inform_unmatched <- function(n_without_counts, n_without_row) {
  if (n_without_counts > 0) {
    inform_smide("Leaving out {n_without_counts} cell{?s} that {?is/are} not in the count matrix.", "ids")
  }
  if (n_without_row > 0) {
    inform_smide("Leaving out {n_without_row} column{?s} of {.arg x} with no row of metadata or coordinates.", "ids")
  }
}

# A checked dgCMatrix, or an array on disk of which nothing has been read yet.
open_counts <- function(values, call) {
  if (is_on_disk(values)) {
    check_matrix_shape(values, "x", call)
    return(values)
  }
  if (inherits(values, "SparseMatrix")) values <- methods::as(values, "dgCMatrix")
  if (is_bioconductor_table(values)) values <- as.data.frame(values, optional = TRUE)
  as_counts(values, "x", call)
}

# Each cell's total without the control probes, from the pass that also checks the values.
checked_totals <- function(counts, raw, call) {
  totals <- 0
  add_block <- function(block) {
    if (is_on_disk(counts)) check_finite_values(block, "x", call)
    if (raw) check_raw_counts(block, "x", call)
    totals <<- totals + as.vector(Matrix::crossprod(block, as.double(!is_control_probe(rownames(block)))))
    NULL
  }
  if (is_on_disk(counts)) lapply_gene_blocks(counts, add_block) else add_block(counts)
  totals
}

abort_no_counts <- function(cause, call) {
  abort_smide(
    c("{.arg x} has no raw counts.", x = "{cause}", i = "Add the counts as they were before normalization."),
    "counts",
    call = call
  )
}
