#' Simulate a tissue with known truth
#'
#' Makes counts with the features that mislead differential expression in real tissue: cell types
#' whose mix changes between niches, expression that is correlated in space, transcripts assigned to
#' a neighboring cell, and differences between samples. Some genes truly differ between niches, and
#' the result says which.
#'
#' The count of a gene in a cell is negative binomial. Its log mean is the sum of the cell's log size
#' factor, the gene's level in that cell type and niche, the sample's effects, and a Gaussian field
#' with covariance `field_sd^2 * exp(-distance / field_range)`. Each gene has its own field in each
#' sample, which all cell types share. Then some transcripts move to adjacent cells, whose totals hold them.
#'
#' True effects come in pairs: one gene gains in a niche what another loses. A cell's expected total
#' is thus the same in every niche, and the truth also holds relative to the library size.
#'
#' Above 50 million cell-gene pairs, the fields of up to 16 genes are moved copies of one another.
#' Each has the stated distribution, and the time taken stays proportional to the matrix.
#'
#' @param n_cells Number of cells, over all samples.
#' @param n_genes Number of genes.
#' @param cell_types,niches Names, or how many to make. The first niche is the reference.
#' @param n_samples Number of samples. They are of equal size and their coordinates overlap, as on
#'   separate slides.
#' @param de_fraction Share of genes with a true effect in each cell type, rounded to an even number
#'   of genes. Each differs in one niche from all the others.
#' @param log2_fold_change Size of the true effects. Half are up and half are down.
#' @param mean_count Average count per gene and cell. The default gives 150 counts per cell, or 2 per
#'   gene in a small panel.
#' @param size Negative binomial size: the variance is `mean + mean^2 / size`. `Inf` gives Poisson counts.
#' @param marker_fraction Share of genes that are 20 times higher in one cell type than in the others.
#' @param field_sd Standard deviation of the spatial field, on the natural log scale.
#' @param field_range,niche_size Range of the field and width of a niche's patches, in the unit of
#'   the coordinates. The defaults are a tenth and a fifth of a sample's width.
#' @param leakage Share of its transcripts that a typical cell loses to its neighbors.
#' @param sample_sd,sample_niche_sd Standard deviations, on the natural log scale, of each gene's
#'   random effect per sample, and per niche within a sample.
#' @param cells A data frame of your own cells to simulate genes on, with the columns `x` and `y`.
#'   Its columns `cell_ID`, `cell_type`, `niche`, `sample` and `total_counts` (for the cells'
#'   relative sizes) are used if present, in place of the arguments above, and made up if not.
#' @param seed Seed of the simulation. Your own random state is left as it was.
#' @param brightness How many times more transcripts a cell of the first type has than the others. What it leaks then
#'   swells its neighbors' totals, so that their own genes seem to fall beside it.
#' @return A list of:
#' * `counts`: a sparse genes x cells matrix.
#' * `cells`: a data frame with `cell_ID`, `x` and `y` (in mm), `sample`, `niche`, `cell_type`, the
#'   true `size_factor`, and `total_counts`. Columns that you supplied are kept, except `size_factor`.
#' * `truth`: a data frame with a row per `cell_type` and gene (`target`). `is_de` marks true effects,
#'   `niche` is where the gene differs, and `log2_fold_change` is that niche over the others.
#'   `mean_count` is the expected count in the first niche before leakage, and `marker_of` the type
#'   that the gene marks.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1000, n_genes = 40)
#' table(tissue$cells$cell_type, tissue$cells$niche)
#' head(subset(tissue$truth, is_de))
#'
#' # Null genes on given cells, to see how often a model is fooled there
#' null <- simulate_tissue(cells = tissue$cells, n_genes = 20, de_fraction = 0, field_sd = 1)
#' dim(null$counts)
#' @export
simulate_tissue <- function(n_cells = 3000, n_genes = 100,
                            cell_types = c("tumor", "T_cell", "macrophage", "fibroblast"),
                            niches = c("stroma", "tumor_bed"), n_samples = 1,
                            de_fraction = 0.2, log2_fold_change = 1, mean_count = min(2, 150 / n_genes), size = 5,
                            marker_fraction = 0.2, field_sd = 0.5, field_range = NULL, niche_size = NULL,
                            leakage = 0.1, sample_sd = 0, sample_niche_sd = 0, cells = NULL, seed = 1,
                            brightness = 1) {
  check_number(n_genes, "n_genes", min = 1, max = 1e6, whole = TRUE)
  check_number(seed, "seed", min = -.Machine$integer.max, max = .Machine$integer.max, whole = TRUE)
  options <- check_simulation_options(list(
    de_fraction = de_fraction, log2_fold_change = log2_fold_change, mean_count = mean_count, size = size,
    marker_fraction = marker_fraction, field_sd = field_sd, field_range = field_range, niche_size = niche_size,
    leakage = leakage, sample_sd = sample_sd, sample_niche_sd = sample_niche_sd, brightness = brightness
  ))
  if (is.null(cells)) {
    check_number(n_cells, "n_cells", min = 1, max = 1e8, whole = TRUE)
    check_number(n_samples, "n_samples", min = 1, max = n_cells, whole = TRUE)
  } else {
    cells <- check_own_cells(cells)
    n_cells <- nrow(cells)
  }
  check_simulation_size(n_cells, n_genes, mean_count * max(1, sqrt(brightness)))
  type_names <- names_or_number(cell_types, "type", "cell_types")
  niches <- names_or_number(niches, "niche", "niches")
  options$field_shifts <- if (as.numeric(n_cells) * n_genes > 5e7) 4 else 1

  with_fixed_seed(seed, {
    cells <- cells %||% place_cells(n_cells, n_samples)
    width <- sample_width(cells)
    options$field_range <- field_range %||% (width / 10)
    cells <- complete_cells(cells, type_names, niches, niche_size %||% (width / 5))
    first_type <- c(intersect(type_names, cells$cell_type), levels(as_labels(cells$cell_type)))[1]
    cells$size_factor <- cells$size_factor * ifelse(cells$cell_type == first_type, brightness, 1)
    simulate_genes(cells, numbered_names("gene", n_genes), options)
  })
}

# The same draws whatever generator the caller has chosen, whose state is restored afterwards.
with_fixed_seed <- function(seed, code) {
  withr::with_seed(seed, code,
    .rng_kind = "Mersenne-Twister", .rng_normal_kind = "Inversion", .rng_sample_kind = "Rejection"
  )
}

# The longer side of a typical sample.
sample_width <- function(cells) {
  coords <- cbind(cells$x, cells$y)
  widths <- vapply(split_cells(nrow(cells), cells[["sample"]]), function(rows) {
    max(tissue_extent(coords[rows, , drop = FALSE]))
  }, numeric(1))
  if (any(widths > 0)) stats::median(widths[widths > 0]) else 1
}

# Makes up the columns that `cells` lacks.
complete_cells <- function(cells, cell_types, niches, niche_size) {
  cells$cell_ID <- cells[["cell_ID"]] %||% numbered_names("cell", nrow(cells))
  cells$sample <- cells[["sample"]] %||% numbered_names("sample", 1)
  cells$niche <- cells[["niche"]] %||% patch_niches(cbind(cells$x, cells$y), cells$sample, niches, niche_size)
  cells$cell_type <- cells[["cell_type"]] %||% draw_cell_types(cells$niche, cell_types)
  sizes <- cells[["total_counts"]] %||% stats::rlnorm(nrow(cells), sdlog = 0.3)
  cells$size_factor <- sizes / mean(sizes)
  cells[union("cell_ID", names(cells))]
}

simulate_genes <- function(cells, genes, options) {
  type <- as_labels(cells$cell_type)
  niche <- as_labels(cells$niche)
  plan <- plan_genes(genes, levels(type), levels(niche), options)
  group <- as.integer(type) + nlevels(type) * (as.integer(niche) - 1L)
  samples <- split_cells(nrow(cells), match(cells$sample, unique(cells$sample)))
  counts <- bind_cell_blocks(lapply(samples, function(rows) {
    simulate_sample(cbind(cells$x[rows], cells$y[rows]), group[rows], cells$size_factor[rows], plan$means, options)
  }))
  rows <- unlist(samples, use.names = FALSE)
  if (is.unsorted(rows)) {
    counts <- counts[, order(rows), drop = FALSE]
  }
  counts@Dimnames <- list(genes, cells$cell_ID)
  cells$total_counts <- cells[["total_counts"]] %||% unname(Matrix::colSums(counts))
  list(counts = counts, cells = cells, truth = plan$truth)
}

names_or_number <- function(x, prefix, arg, call = caller_env()) {
  if (is.numeric(x)) {
    check_number(x, arg, min = 1, max = 1000, whole = TRUE, call = call)
    return(numbered_names(prefix, x))
  }
  if (!is.character(x) || length(x) == 0 || anyNA(x) || anyDuplicated(x) > 0) {
    abort_smide("{.arg {arg}} must be one number or distinct names; it is {describe_value(x)}.", "argument",
      call = call
    )
  }
  x
}

check_simulation_options <- function(options, call = caller_env()) {
  largest <- c(
    de_fraction = 1, marker_fraction = 1, leakage = 0.9, log2_fold_change = 20,
    field_sd = 5, sample_sd = 5, sample_niche_sd = 5
  )
  for (arg in names(largest)) {
    check_number(options[[arg]], arg, min = 0, max = largest[[arg]], call = call)
  }
  check_number(options$mean_count, "mean_count", min = 0, max = 1e4, above = TRUE, call = call)
  check_number(options$brightness, "brightness", min = 0.01, max = 100, call = call)
  check_number(options$size, "size", min = 0.01, finite = FALSE, call = call)
  for (arg in c("field_range", "niche_size")) {
    if (!is.null(options[[arg]])) check_number(options[[arg]], arg, min = 0, above = TRUE, call = call)
  }
  options
}

check_simulation_size <- function(n_cells, n_genes, mean_count, call = caller_env()) {
  entries <- (1 - exp(-mean_count)) * n_cells * n_genes
  if (entries > .Machine$integer.max) {
    abort_smide(
      c(
        "The counts would not fit in a sparse matrix, which holds 2.1 billion nonzero entries.",
        x = "These settings give up to {signif(entries / 1e9, 2)} billion.",
        i = "Lower {.arg n_cells}, {.arg n_genes} or {.arg mean_count}."
      ),
      "limit",
      call = call
    )
  }
}

# The user's cells as a plain data frame.
check_own_cells <- function(cells, call = caller_env()) {
  check_cell_table(cells, "cells", call)
  cells <- as.data.frame(cells)
  check_columns(cells, c("x", "y"), "cells", "cells", call = call)
  cell_coordinates(cells, c("x", "y"), "cells", call)
  if ("cell_ID" %in% names(cells) || is.character(attr(cells, "row.names"))) {
    cells$cell_ID <- cell_ids(cells, "cell_ID", "cells", call)
  }
  for (column in intersect(c("cell_type", "niche", "sample"), names(cells))) {
    if (any(is_blank(cells[[column]]))) {
      abort_smide(
        c(
          "Column {.field {column}} of {.arg cells} has {sum(is_blank(cells[[column]]))} missing value{?s}.",
          i = "Give those cells a label, or leave them out."
        ),
        "missing",
        call = call
      )
    }
  }
  totals <- cells[["total_counts"]] %||% 1
  if (!is.numeric(totals) || !all(is.finite(totals) & totals >= 0) || all(totals == 0)) {
    abort_smide("Column {.field total_counts} of {.arg cells} must hold library sizes, none missing or negative.",
      "column",
      call = call
    )
  }
  cells
}
