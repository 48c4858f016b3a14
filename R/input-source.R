# From whatever holds a tissue to a plain table of cells.
#
# Each kind of container has two readers. One gives a source: the `table` and `ids` and, if the container has them,
# `coords`, `sample`, `slide_coords` and `depth`. The other gives `list(values, assay, features)`.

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
