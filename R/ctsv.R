#' Find genes that vary in space within a cell type
#'
#' Tests each gene and cell type for a spatial pattern, in spots that mix several types (Visium and the like) or in
#' single cells. The method is that of Yu and Luo (2022), with corrections for marker genes and for small samples.
#'
#' @details
#' Each gene gets a zero-inflated negative binomial regression in which every type has its own level and its own
#' slopes on a spatial pattern, weighted by the type's share of the spot. The slopes get Wald tests, and the
#' patterns' p-values are joined by the Cauchy rule. Dispersion and dropout are Cox-Reid estimates, and the tests use
#' the t or F distribution, which keeps them from rejecting too often when there are few spots per type.
#'
#' Samples are fitted one by one, each with its own patterns, and their p-values are joined by Fisher's rule. A
#' small p-value then means that the gene varies in at least one sample.
#'
#' The model takes the proportions as known. Where they are wrong in a way that varies in space, a gene's pattern
#' may be put down to the wrong type. A strong pattern in one type can also show up weakly in types that share its
#' spots, and with thousands of spots that is enough to be called: trust the type with the smallest p-value most.
#'
#' @param x A SpatialExperiment, SingleCellExperiment or Seurat object, or a matrix of raw counts, genes by spots.
#' @param proportions A matrix or data frame of spots by cell types (at most 200), or its transpose. Spots are
#'   matched by name, or without names by position. Each spot's values are scaled to sum to 1, so percentages and
#'   cell counts will do; spots that are absent or all zero are left out. For single cells, a vector of labels or
#'   the name of a column with them: each type is then fitted on its own cells.
#' @param coords The names of two columns, or a matrix or data frame with two columns of coordinates. The default is
#'   the object's own. A data frame may have more columns, for other arguments to name, if its coordinates are
#'   called `x` and `y`.
#' @param covariates Further predictors: column names, a formula such as `~ batch + log(area)`, or a vector, matrix
#'   or data frame. They may make up to 100 columns.
#' @param size_factors A column name or a vector. The default is each spot's total over all genes of `x`, without
#'   control probes.
#' @param targets The genes to test. The default is all but the control probes.
#' @param patterns `"axes"` tests a trend, two central bands and two waves along each axis, as the paper does.
#'   `"isotropic"` tests a plane and smooth surfaces at up to three scales, as many as the spots can support. It finds
#'   hot spots anywhere, and its p-values do not depend on how the slide was turned.
#' @param adjust_mixing Whether to allow for the fact that the counts of a spot's types add up. Without this, as in
#'   the paper, a marker gene is called variable wherever the proportions vary in space.
#' @param sample A column name or a vector. The default is the object's own samples, or else a usual slide column
#'   such as `slide` or `sample_id`. `FALSE` treats all spots as one sample.
#' @param assay The assay with the raw counts, if it is not the usual one.
#' @inheritParams spatial_de
#' @inheritSection spatial_de Large data
#'
#' @return A data frame of class `smide_ctsv`, with a row for each gene and cell type:
#'
#' | Column | Meaning |
#' |---|---|
#' | `target`, `cell_type` | The gene and the type |
#' | `p_x`, `p_y` | P-values for a pattern along each axis; `NA` with isotropic patterns |
#' | `q_x`, `q_y` | Storey's q-values, over both of those columns together |
#' | `p_value`, `q_value` | The p-value for any pattern, and its q-value |
#' | `status` | `"ok"`, or why there is no test |
#' | `pattern` | The pattern with the smallest p-value, in the sample with the smallest |
#' | `effect_x`, `effect_y` | That pattern's slopes, in natural log expression |
#' | `q_gene` | The q-value for a pattern in any type |
#'
#' A linear effect is the change per standard deviation of the coordinate, a focal one is the center against the
#' edge, and a periodic one is the wave's amplitude. For isotropic patterns, the effects are the linear trend of the
#' fitted surface.
#'
#' | Status | Meaning |
#' |---|---|
#' | `"no_counts"` | The gene is zero everywhere |
#' | `"too_few_counts"` | It has counts in fewer than 5 spots, or too few for the model's coefficients |
#' | `"absent_type"` | No spot holds any of the type |
#' | `"rare_type"` | Fewer than 10 spots hold at least 5% of it |
#' | `"too_few_spots"` | Its samples have too few spots for their number of types |
#' | `"not_converged"`, `"singular"` | No pattern could be fitted |
#'
#' The attribute `analysis` holds the settings, each spot's position and status (`spots`), and the fitted patterns.
#' Subsetting keeps it; `as.data.frame()` drops it.
#'
#' @references Yu J, Luo X (2022). Identification of cell-type-specific spatially variable genes accounting for
#'   excess zeros. *Bioinformatics*.
#' @seealso [plot_ctsv_heatmap()] and [plot_ctsv_pattern()] for plots, [CTSV()] for the original interface.
#' @examples
#' spots <- simulate_spots(n_genes = 100)
#' result <- ctsv(spots$counts, spots$proportions, coords = spots$cells)
#' head(result[order(result$p_value), ])
#' @export
ctsv <- function(x, proportions, coords = NULL, covariates = NULL, size_factors = NULL, targets = NULL,
                 patterns = c("axes", "isotropic"), adjust_mixing = TRUE, sample = NULL, assay = NULL,
                 threads = NULL, BPPARAM = NULL, verbose = interactive(), # nolint: object_name_linter.
                 checkpoint = NULL) {
  call <- rlang::current_env()
  check_given(missing(x), "x")
  check_given(missing(proportions), "proportions")
  patterns <- match_choice(patterns, c("axes", "isotropic"), "patterns")
  check_flag(adjust_mixing, "adjust_mixing")
  runner <- block_runner(threads, BPPARAM, checkpoint, verbose, call)

  tissue <- ctsv_tissue(x, coords, sample, assay, call)
  genes <- tissue_targets(tissue, targets, call)
  spots <- ctsv_spots(tissue, proportions, covariates, size_factors, call, x)
  run_ctsv(tissue$counts, genes, spots, patterns, adjust_mixing, runner = runner, call = call)
}

# `small_sample = FALSE` gives the paper's inference: maximum likelihood and z tests.
run_ctsv <- function(counts, genes, spots, patterns, adjust_mixing, small_sample = TRUE, runner = block_runner(1L),
                     call = caller_env()) {
  problem <- ctsv_problem(spots, patterns, adjust_mixing, small_sample, call)
  blocks <- run_blocks(counts, genes, test_ctsv_block, problem, list(spots, problem$options), runner, call)
  fits <- lapply(seq_along(problem$strata), function(stratum) do.call(Map, c(c, lapply(blocks, `[[`, stratum))))
  result <- ctsv_results(fits, problem, spots, rownames(counts)[genes], patterns)
  report_untested(result)
  result
}

# The job for `run_blocks()`.
test_ctsv_block <- function(counts, rows, problem, threads, advance) {
  engine_ctsv(problem, counts, rows, threads, advance, call = NULL)
}

#' @export
as.data.frame.smide_ctsv <- function(x, ...) {
  as.data.frame(structure(x, analysis = NULL, class = "data.frame"), ...)
}

# `subset()` and `x[rows, columns]` would drop the attribute.
#' @export
`[.smide_ctsv` <- function(x, ...) {
  kept <- NextMethod()
  if (is.data.frame(kept)) structure(kept, analysis = attr(x, "analysis")) else kept
}
