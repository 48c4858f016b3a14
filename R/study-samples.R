# Samples from one named column, and the check that slides which are pooled do not overlap.

slide_columns <- function(metadata) {
  usual <- c("tissue", "run_tissue_name", "slide", "slide_id", "sample", "sample_id")
  rank <- match(tolower(as_utf8(names(metadata))), usual)
  names(metadata)[order(rank, na.last = NA)]
}

# The sample of each cell, as a factor. If the user `named` no split, `column` is a default that is used when
# it exists, and slides that lie on top of each other are an error, since their cells would become neighbors.
cell_samples <- function(metadata, column, coords, named, arg, call = caller_env()) {
  if (is.null(column) || (!named && !column %in% names(metadata))) {
    sample <- structure(rep(1L, nrow(metadata)), levels = "all_cells", class = "factor")
  } else {
    sample <- as_labels(cell_column(metadata, column, arg, call))
    cell_labels(levels(sample), column, call)
    if (anyNA(sample)) {
      abort_smide(
        c("Column {.val {column}} has {sum(is.na(sample))} cell{?s} with no sample.", i = "Label or remove them."),
        "samples",
        call = call
      )
    }
  }
  if (!named) {
    check_slides_apart(metadata, setdiff(slide_columns(metadata), column), coords, sample, arg, call)
  }
  sample
}

# `pooled` is the value of the argument `arg` that makes all cells one sample.
check_slides_apart <- function(metadata, columns, coords, sample, arg, call, pooled = "NULL") {
  for (column in columns) {
    if (is.atomic(metadata[[column]]) && slides_overlap(as_labels(metadata[[column]]), coords, sample)) {
      abort_smide(
        c(
          "Cells with different values of {.val {column}} overlap in space.",
          i = "If these are separate slides, set {.code {arg} = \"{column}\"}.",
          i = "If they share one coordinate system, set {.code {arg} = {pooled}}."
        ),
        "samples",
        call = call
      )
    }
  }
}

# Slides overlap if over 5% of the cells of one are nearest to a cell of another, and lie within that other's
# bounding box. Tissues that merely touch, or whose boxes alone intersect, pass.
slides_overlap <- function(slide, coords, sample) {
  if (nlevels(slide) < 2) {
    return(FALSE)
  }
  other <- slide[nearest_cells(coords, sample)$cell]
  mixed <- which(unclass(other) != unclass(slide))
  for (axis in 1:2) {
    bounds <- vapply(split(coords[, axis], slide), range, numeric(2))[, other[mixed], drop = FALSE]
    mixed <- mixed[coords[mixed, axis] >= bounds[1, ] & coords[mixed, axis] <= bounds[2, ]]
  }
  any(tabulate(slide[mixed], nlevels(slide)) > 0.05 * tabulate(slide, nlevels(slide)))
}
