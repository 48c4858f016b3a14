#' Measure the transcripts that leak between cells
#'
#' Segmentation gives a cell some transcripts of its neighbors. `estimate_leakage()` splits each cell's transcripts into
#' its own and those of each other type, from all genes at once. [spatial_de()] does the same before it tests, so its
#' result can be passed here at no cost. [plot_leakage()] draws the answer.
#'
#' A cell is taken as a mixture of its own type's profile and those of the other types, with more expected from the
#' types around it. Doublets and wrong labels show as cells that are mostly foreign. What a cell gets from its own type
#' cannot be seen, and counts as its own. Where few genes tell two types apart, their leak is inferred from that of
#' other types at the same distance, and `notes` says so. With more than 24 types, those that look most alike are one
#' source.
#'
#' @inheritParams spatial_de
#' @param x A result of [spatial_de()]; or a Seurat, SpatialExperiment or SingleCellExperiment object, or a matrix of
#'   raw counts, genes by cells.
#' @param threads The number of threads; by default all that the process may use.
#' @return A list of class `smide_leakage`:
#' * `cells`, which `as.data.frame()` also gives: each cell's `cell_ID`, `cell_type`, `sample`, `x` and `y`; its
#'   `own_size`, the number of transcripts that are its own; its `leak_share`, the share that is foreign; and
#'   `leak_source`, the type that sent most.
#' * `shares`: cells x sources, the share of each cell's transcripts that came from each type.
#' * `by_type`: the same for each type as a whole, receivers x sources.
#' * `notes`: what could not be measured.
#' @examples
#' tissue <- simulate_tissue(2000, 60, leakage = 0.25, marker_fraction = 0.5, brightness = 3)
#' leakage <- estimate_leakage(tissue$counts, tissue$cells, threads = 1)
#' leakage
#' head(as.data.frame(leakage))
#' plot_leakage(leakage)
#' @export
estimate_leakage <- function(x, metadata = NULL, cell_type = "cell_type", sample = NULL, coords = NULL, radius = NULL,
                             assay = NULL, threads = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_given(missing(x), "x")
  if (inherits(x, "smide_spatial_de")) {
    return(fitted_leakage(x, call))
  }
  threads <- resolve_threads(threads)
  if (!is.null(radius)) check_number(radius, "radius", min = 0, max = 1e100, above = TRUE)
  study <- resolve_study(x, metadata, coords, sample, assay, TRUE, call, labels = cell_type)
  tissue <- typed_tissue(study, cell_type, radius, threads, call)
  if (nlevels(tissue$type) < 2) {
    abort_smide(
      c("All labeled cells are of one type, and a leak shows only between types.", i = "Pass all cells of the tissue."),
      "cell_types"
    )
  }
  new_leakage(tissue, learn_origins(tissue, list(), leaks = TRUE, threads))
}

fitted_leakage <- function(fit, call) {
  if (!has_leakage(current_format(fit, call))) {
    abort_smide(
      c(
        "This fit did not measure leakage between cells.",
        i = "Pass the counts themselves to {.fn estimate_leakage}, or fit again with {.code adjust_neighbors = TRUE}."
      ),
      "argument",
      call = call
    )
  }
  new_leakage(fit$tissue, fit$learned$origins)
}

new_leakage <- function(tissue, origins) {
  foreign <- t(origins$foreign)
  is_empty <- origins$senders$totals == 0
  foreign[is_empty, ] <- 0
  sizes <- replace(origins$sizes, is_empty, 0)
  all <- sizes + rowSums(foreign)
  shares <- foreign / replace(all, is_empty, NA)
  rownames(shares) <- tissue$ids
  by_type <- type_leaks(origins)
  cells <- data.frame(
    cell_ID = tissue$ids, cell_type = tissue$type, sample = tissue$sample,
    x = tissue$coords[, 1], y = tissue$coords[, 2],
    own_size = sizes, leak_share = unname(rowSums(shares)), leak_source = colnames(shares)[max.col(shares, "first")]
  )
  structure(
    list(
      cells = cells, shares = shares, by_type = by_type, notes = unmeasured_leaks(origins, rownames(by_type)),
      format_version = format_version
    ),
    class = "smide_leakage"
  )
}

#' @export
as.data.frame.smide_leakage <- function(x, ...) x$cells

#' @export
print.smide_leakage <- function(x, ...) {
  percent <- function(share) sprintf("%.0f%%", 100 * share)
  main <- max.col(x$by_type, "first")
  writeLines(sprintf("<leakage> %d cells of %d types", nrow(x$cells), nrow(x$by_type)))
  print(row.names = FALSE, data.frame(
    cell_type = rownames(x$by_type), foreign = percent(rowSums(x$by_type)), main_source = colnames(x$by_type)[main],
    from_it = percent(x$by_type[cbind(seq_along(main), main)])
  ))
  writeLines(strwrap(x$notes, exdent = 2))
  invisible(x)
}
