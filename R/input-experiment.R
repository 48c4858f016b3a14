# Readers for SpatialExperiment, SingleCellExperiment and their parent class.

is_experiment <- function(x) {
  inherits(x, "SummarizedExperiment")
}

# Visium barcodes repeat between the samples of one object, and some objects name no cells at all.
experiment_ids <- function(x) {
  make.unique(colnames(x) %||% as.character(seq_len(ncol(x))))
}

# The columns of a DataFrame that hold one plain value per row.
plain_columns <- function(table) {
  decode <- function(column) if (inherits(column, "Rle")) S4Vectors::decode(column) else column
  columns <- Filter(is.atomic, lapply(as.list(table), decode))
  structure(columns, class = "data.frame", row.names = .set_row_names(nrow(table)))
}

experiment_cells <- function(x) {
  table <- plain_columns(SummarizedExperiment::colData(x))
  source <- list(table = table, ids = experiment_ids(x))
  reductions <- if (inherits(x, "SingleCellExperiment")) SingleCellExperiment::reducedDimNames(x)
  reduction <- function(name) as.matrix(SingleCellExperiment::reducedDim(x, name))
  source$slide_coords <- slide_reductions(reductions, reduction)
  coords <- NULL
  if (inherits(x, "SpatialExperiment")) {
    coords <- SpatialExperiment::spatialCoords(x)
    source$sample <- table[["sample_id"]]
    source$sample_source <- "sample_id"
  }
  if (NCOL(coords) < 2 && !is.null(spatial_reduction(reductions))) {
    coords <- reduction(spatial_reduction(reductions))
  }
  if (NCOL(coords) >= 2) {
    source$coords <- coords
    # As columns, the coordinates can be named in `coords` or in a formula.
    for (name in setdiff(colnames(coords), names(table))) source$table[[name]] <- unname(coords[, name])
  }
  with_depth(source)
}

# The assay `counts`; without one, the first of whole numbers; with `raw = FALSE`, the first of any kind.
experiment_assay <- function(x, assay, raw, call) {
  assays <- SummarizedExperiment::assays(x, withDimnames = FALSE)
  labels <- names(assays) %||% as.character(seq_along(assays))
  if (!is.null(assay)) {
    check_known(assay, labels, "assay", "an assay of `x`", call, "assay")
  }
  position <- match(assay %||% "counts", labels)
  if (is.na(position)) {
    position <- Position(function(index) holds_counts(assays[[index]]), seq_along(assays))
    if (is.na(position) && (raw || length(assays) == 0)) {
      abort_no_counts(cli::format_inline("It has {cli::no(length(labels))} assay{?s} {.val {labels}}."), call)
    }
    position <- max(position, 1, na.rm = TRUE)
    inform_smide("{.arg x} has no assay named {.val counts}; using {.val {labels[position]}}.", "assay")
  }
  values <- assays[[position]]
  if (is.data.frame(values) || is_bioconductor_table(values)) {
    values <- as.matrix(values)
  }
  names <- list(rownames(x), experiment_ids(x))
  if (!identical(unname(dimnames(values)), names)) {
    dimnames(values) <- names
  }
  list(values = values, assay = labels[position], features = plain_columns(SummarizedExperiment::rowData(x)))
}

# The name by which `assay` selects an object's first assay.
first_assay <- function(x) {
  (SummarizedExperiment::assayNames(x) %||% "1")[1]
}

# Judges by the first cells; the assay that is chosen gets a full check.
holds_counts <- function(values) {
  first <- as.matrix(values[, seq_len(min(ncol(values), 200)), drop = FALSE])
  is.numeric(first) && all(first >= 0 & first == round(first), na.rm = TRUE)
}
