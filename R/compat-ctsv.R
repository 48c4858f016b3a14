#' The interface of the CTSV package
#'
#' `CTSV()` and `svGene()` take the arguments and return the values that scripts written for the CTSV package expect.
#' They fit the paper's model, which often puts a strong pattern down to several types that share its spots.
#' [ctsv()] does not, and is the better choice for new work.
#'
#' As in that package, all spots count as one sample. Unlike there, marker genes and small samples are corrected
#' for, a pattern that fails is left out of the combination, and genes or types that cannot be tested get `NA`.
#'
#' @param spe A SpatialExperiment whose first assay holds raw counts.
#' @param W A matrix of spots by cell types with the types' proportions.
#' @param num_core The number of threads, unless `BPPARAM` is given.
#' @param Q_val The matrix `qval` that `CTSV()` returned.
#' @param thre.alpha The false discovery rate: q-values below it are marked.
#' @param adjust_mixing Whether to add a covariate for the fact that the counts of a spot's types add up. Without it,
#'   as in the paper, a marker gene is called variable wherever the proportions vary in space.
#' @inheritParams ctsv
#'
#' @return `CTSV()` returns `list(pval, qval)`: two matrices with a row per gene, a column for each type along the
#'   first coordinate, and then a column for each type along the second.
#'
#'   `svGene()` returns `list(SV, SVGene)`: a matrix of the same shape with 1 for a marked test and 0 otherwise, and
#'   for each type the genes that are marked along either coordinate.
#' @examplesIf requireNamespace("SpatialExperiment", quietly = TRUE)
#' data(CTSVexample_data)
#' result <- CTSV(CTSVexample_data[[1]], CTSVexample_data[[2]])
#' svGene(result$qval, 0.05)$SVGene
#' @rdname ctsv_original
#' @export
CTSV <- function(spe, W, num_core = 1, BPPARAM = NULL, adjust_mixing = TRUE) { # nolint: object_name_linter.
  call <- rlang::current_env()
  if (!is_experiment(spe)) {
    abort_smide(
      c("{.arg spe} must be a SpatialExperiment, not {describe_value(spe)}.", i = "{.fn ctsv} takes other inputs."),
      "argument"
    )
  }
  if (length(dim(W)) != 2) {
    abort_smide("{.arg W} must be a matrix of spots by cell types, not {describe_value(W)}.", "proportions")
  }
  check_flag(adjust_mixing, "adjust_mixing")
  runner <- block_runner(if (is.null(BPPARAM)) resolve_threads(num_core, "num_core"), BPPARAM, call = call)
  tissue <- ctsv_tissue(spe, coords = NULL, sample = FALSE, assay = first_assay(spe), call)
  if (length(unique(tissue$table[["sample_id"]])) > 1) {
    warn_smide(
      c("{.fn CTSV} pools the samples of {.arg spe}.", i = "{.fn ctsv} gives each sample its own patterns."),
      "samples"
    )
  }
  spots <- ctsv_spots(tissue, W, covariates = NULL, sizes = NULL, call)
  genes <- rownames(tissue$counts)
  result <- run_ctsv(tissue$counts, seq_along(genes), spots, "axes", adjust_mixing, runner = runner, call = call)
  by_gene <- function(values) matrix(values, length(genes), byrow = TRUE)
  list(
    pval = cbind(by_gene(result$p_x), by_gene(result$p_y)),
    qval = `rownames<-`(cbind(by_gene(result$q_x), by_gene(result$q_y)), genes)
  )
}

#' @rdname ctsv_original
#' @export
svGene <- function(Q_val, thre.alpha = 0.05) { # nolint: object_name_linter.
  q_values <- if (is.data.frame(Q_val)) as.matrix(Q_val) else Q_val
  if (!is.matrix(q_values) || !is.numeric(q_values) || ncol(q_values) %% 2 != 0 || is.null(rownames(q_values))) {
    abort_smide(
      c(
        "{.arg Q_val} must be a numeric matrix with genes as row names and two columns per cell type.",
        i = "Pass the element {.field qval} of what {.fn CTSV} returned."
      ),
      "argument"
    )
  }
  check_number(thre.alpha, "thre.alpha", min = 0, max = 1)
  marked <- unname(!is.na(q_values) & q_values < thre.alpha)
  n_types <- ncol(marked) / 2
  list(
    SV = marked + 0,
    SVGene = lapply(seq_len(n_types), function(type) rownames(q_values)[marked[, type] | marked[, n_types + type]])
  )
}

#' Simulated spots for the tutorials of the CTSV package
#'
#' Made by [simulate_spots()], in the shape of that package's example data.
#'
#' @format A list of three:
#'
#' 1. `spe`, a SpatialExperiment of 20 genes and 100 spots;
#' 2. `W`, the spots' proportions of 2 cell types;
#' 3. `truth`, a matrix of genes by types with 1 where the gene has a linear pattern.
#' @usage data(CTSVexample_data)
#' @seealso [CTSV()]
#' @examplesIf requireNamespace("SpatialExperiment", quietly = TRUE)
#' data(CTSVexample_data)
#' colSums(CTSVexample_data[[3]])
#' @docType data
#' @keywords datasets
#' @name CTSVexample_data
NULL
