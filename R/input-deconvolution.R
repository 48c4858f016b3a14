# Where deconvolution tools keep their weights. Their packages need not be installed: S4 slots are read as attributes.

# A table of spots and types, either way round, or else `given` as it is.
deconvolution_weights <- function(given, call) {
  weights <- switch(class(given)[1],
    RCTD = rctd_weights(given, call),
    RCTD.replicates = stats::setNames(attr(given, "RCTD.reps"), names(attr(given, "group_ids"))),
    CARD = attr(given, "Proportion_CARD"),
    # The results of RCTD, SPOTlight and STdeconvolve.
    list = given[["weights"]] %||% given[["mat"]] %||% given[["theta"]] %||% given,
    container_weights(given, call)
  )
  if (rlang::is_bare_list(weights)) stack_sections(weights, call) else weights
}

# The weights of all types, which RCTD fits in each of its modes. In "multi" mode its results are a list per spot.
rctd_weights <- function(rctd, call) {
  results <- attr(rctd, "results")
  if (length(results) == 0) {
    abort_smide(c("The RCTD object in {.arg proportions} has no weights.", i = "Call {.fn run.RCTD} on it first."),
      "proportions",
      call = call
    )
  }
  results[["weights"]] %||% `rownames<-`(
    do.call(rbind, lapply(results, `[[`, "all_weights")), colnames(attr(attr(rctd, "spatialRNA"), "counts"))
  )
}

# Seurat's label transfer makes an assay of types by spots, and Bioconductor's RCTD an experiment.
container_weights <- function(given, call) {
  if (inherits(given, c("Assay", "StdAssay"))) {
    return(seurat_layer(given, "data") %||% seurat_layer(given, "counts"))
  }
  if (!is_container(given)) {
    return(given)
  }
  assays <- if (is_seurat(given)) SeuratObject::Assays(given) else SummarizedExperiment::assayNames(given)
  name <- c(intersect(c("weights_full", "weights", "predictions"), assays), if (length(assays) == 1) assays)[1]
  if (length(name) == 0 || is.na(name)) {
    abort_smide(
      c(
        "The object in {.arg proportions} has no assay {.val weights} or {.val predictions}.",
        i = "Pass the assay or the table that holds the proportions."
      ),
      "proportions",
      call = call
    )
  }
  if (is_seurat(given)) {
    return(container_weights(given[[name]], call))
  }
  check_proportion_types(nrow(given), call)
  weights <- t(as.matrix(SummarizedExperiment::assay(given, name)))
  if (!anyDuplicated(rownames(weights)) || is.null(given$sample_id)) {
    return(weights)
  }
  with_sections(weights, given$sample_id)
}

# A list with the weights of each section, as one table. A type that a section lacks is 0 there.
stack_sections <- function(sections, call) {
  tables <- lapply(sections, function(given) as.matrix(deconvolution_weights(given, call)))
  is_named <- function(table) is.numeric(table) && !is.null(rownames(table)) && !is.null(colnames(table))
  if (!rlang::is_named(sections) || !all(vapply(tables, is_named, logical(1)))) {
    abort_smide(
      c(
        "A list in {.arg proportions} must have an element for each section, under the section's name.",
        i = "Each is a matrix with barcodes as row names and types as column names, or an RCTD object."
      ),
      "proportions",
      call = call
    )
  }
  tables <- Map(with_sections, tables, names(sections))
  stacked <- data.table::rbindlist(tables, fill = TRUE)
  for (type in names(stacked)) {
    lacks <- rep(!vapply(tables, rlang::has_name, logical(1), type), vapply(tables, nrow, integer(1)))
    data.table::set(stacked, which(lacks), type, 0)
  }
  stacked
}

with_sections <- function(weights, section) {
  data.frame(.section = section, .barcode = rownames(weights), weights, row.names = NULL, check.names = FALSE)
}

# The part of `x` with this name that may hold a table of proportions, or NULL.
stored_weights <- function(x, name) {
  if (is_seurat(x)) {
    return(if (name %in% SeuratObject::Assays(x)) x[[name]] else x@misc[[name]])
  }
  if (inherits(x, "SingleCellExperiment")) {
    if (name %in% SingleCellExperiment::reducedDimNames(x)) {
      return(`rownames<-`(as.matrix(SingleCellExperiment::reducedDim(x, name)), experiment_ids(x)))
    }
    if (name %in% SingleCellExperiment::altExpNames(x)) {
      return(SingleCellExperiment::altExp(x, name))
    }
  }
  if (is_experiment(x)) {
    column <- SummarizedExperiment::colData(x)[[name]]
    if (NCOL(column) > 1) `rownames<-`(as.matrix(column), experiment_ids(x)) else S4Vectors::metadata(x)[[name]]
  }
}

# What Seurat's `TransferData()` and cell2location put before the names of the types.
type_prefix <- "^(prediction\\.score\\.|(means|q[0-9]+)_?(cell_abundance_w_sf|per_cluster_mu_fg)_)"

max_types <- 200

check_proportion_types <- function(n_types, call) {
  if (n_types < 1 || n_types > max_types) {
    abort_smide(
      c(
        "{.arg proportions} has {n_types} cell types; it must have 1 to {max_types}.",
        i = "If its columns are spots, give them the names that they have in {.arg x}."
      ),
      "proportions",
      call = call
    )
  }
}
