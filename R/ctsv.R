#' Find genes that vary in space within a cell type
#'
#' Tests each gene and cell type for a spatial pattern, in spots that mix several types (Visium and the like) or in
#' single cells, and calls a gene only in the types in which it varies. It builds on the model of Yu and Luo (2022),
#' which [CTSV()] fits as they wrote it.
#'
#' @details
#' Each gene gets a zero-inflated negative binomial regression in which every type has its own level. Each type is
#' then tested for a gradient in any direction, hot spots, smooth surfaces and the paper's bands and waves, and the
#' p-values are joined by the Cauchy rule.
#'
#' A pattern in one type also shows in the types that share its spots. So the type that explains it best gets a
#' smooth surface, and the others are tested given that surface, with an allowance for errors in the proportions. Up to
#' four types get one. Where two types explain a pattern about equally well, neither gets a very small p-value.
#'
#' A type with under a tenth of the top type's expression of a gene is not tested for it: what varies there is more
#' likely an error in the proportions. This is judged from the spots, and also from `reference` if there is one.
#'
#' Samples are fitted one by one, each with its own patterns, and their p-values are joined by Fisher's rule. A
#' small p-value then means that the gene varies in at least one sample, and is no claim about patients.
#'
#' @param x A SpatialExperiment, SingleCellExperiment or Seurat object, or a matrix of raw counts, genes by spots.
#' @param proportions Each type's share of each spot, for at most 200 types:
#'
#'   * a matrix or data frame of spots by types, or its transpose, such as the table of cell2location or of Seurat's
#'     `TransferData()`. Columns that are no type, such as `n_cells` or `res_ss`, are left out;
#'   * the result of RCTD (its weights of all types), CARD or SPOTlight, or Seurat's `predictions` assay;
#'   * the name of an assay, reduced dimension or matrix column of `x`, the names of its columns, or what those start
#'     with;
#'   * for single cells, a vector of labels or the name of a column with them. Each type is then fitted on its own
#'     cells.
#'
#'   Spots are matched by name, or without names by position. If barcodes repeat between sections, add a column of
#'   sections, or give a list named by section. Each spot's values are scaled to sum to 1, so percentages and cell
#'   counts will do; spots that are absent or all zero are left out.
#' @param coords The names of two columns, or a matrix or data frame with two columns of coordinates. The default is
#'   the object's own. A data frame may have more columns, for other arguments to name, if its coordinates are
#'   called `x` and `y`.
#' @param covariates Further predictors: column names, a formula such as `~ batch + log(area)`, or a vector, matrix
#'   or data frame. They may make up to 100 columns.
#' @param library_size,size_factors A column name or a vector, which is used as it is; give only one of the two. The
#'   default is each spot's total over the genes of `x`, without control probes and antibodies, and without the
#'   few bright genes whose own pattern would show in all the others.
#' @param targets The genes to test, by row name or symbol. The default is all rows that are genes.
#' @param patterns `"axes"` tests only a trend, two central bands and two waves along each axis, as the paper does.
#'   `"isotropic"` tests only a plane, hot spots and smooth surfaces, and its p-values do not depend on how the slide
#'   was turned. `"all"` tests both.
#' @param adjust_mixing `FALSE` fits the paper's model, with Wald tests of all types at once. That calls a marker gene
#'   variable wherever the proportions vary in space, and often names the wrong type.
#' @param reference Optionally each type's mean expression in single cells: a matrix or data frame of genes by types,
#'   or the RCTD object. Its order, orientation, scale and letter case do not matter.
#' @param subject The column of patients or animals; by default a usual one, and `FALSE` for none. Where a section
#'   holds several, as in a tissue array, each is fitted as a sample.
#' @param sample A column name or a vector. The default is the object's own samples, or else the sections that a
#'   usual column or the positions show. `FALSE` treats all spots as one sample.
#' @param assay The assay with the raw counts, if it is not the usual one.
#' @inheritParams spatial_de
#' @inheritSection spatial_de Large data
#'
#' @return A data frame of class `smide_ctsv`, with a row for each gene and cell type:
#'
#' | Column | Meaning |
#' |---|---|
#' | `target`, `cell_type` | The gene and the type; `symbol` too, if `x` has symbols beside its row names |
#' | `p_x`, `p_y` | P-values for a pattern along each axis; `NA` with isotropic patterns |
#' | `q_x`, `q_y` | Storey's q-values, over both of those columns together |
#' | `p_value`, `q_value` | The p-value for any pattern, and its q-value |
#' | `status` | `"ok"`, or why there is no test |
#' | `pattern` | The pattern with the smallest p-value, in the sample with the smallest |
#' | `effect_x`, `effect_y` | That pattern's slopes, in natural log expression |
#' | `q_gene` | The q-value for a pattern in any type, even if it is not clear in which |
#'
#' A linear effect is the change per standard deviation of the coordinate, a focal one is the center against the
#' edge, and a periodic one is the wave's amplitude. For other patterns, the effects are the linear trend of the
#' fitted surface.
#'
#' | Status | Meaning |
#' |---|---|
#' | `"no_counts"` | The gene is zero everywhere |
#' | `"too_few_counts"` | It has counts in fewer than 5 spots, or too few for the model's coefficients |
#' | `"minor_source"` | The type has under a tenth of the top type's expression of the gene |
#' | `"not_measured"` | The panel of the type's sections lacks the gene |
#' | `"absent_type"` | No spot holds any of the type |
#' | `"rare_type"` | Fewer than 10 spots hold at least 5% of it |
#' | `"too_few_spots"` | Its samples have too few spots for their number of types |
#' | `"not_converged"`, `"singular"` | No pattern could be fitted |
#'
#' The attribute `analysis` holds the settings, each spot's position and status (`spots`), the fitted patterns and
#' the counts. Subsetting keeps it; `as.data.frame()` drops it.
#'
#' @references Yu J, Luo X (2022). Identification of cell-type-specific spatially variable genes accounting for
#'   excess zeros. *Bioinformatics* 38:4135-4144. \doi{10.1093/bioinformatics/btac457}
#' @seealso [summary.smide_ctsv()] for what was resolved, [plot_ctsv_heatmap()] and [plot_ctsv_pattern()] for plots,
#'   and [spatial_de()] for changes between regions, conditions or neighbors.
#' @examples
#' spots <- simulate_spots(n_genes = 100)
#' result <- ctsv(spots$counts, spots$proportions, coords = spots$cells)
#' summary(result)
#' head(result[order(result$p_value), ])
#' @export
ctsv <- function(x, proportions, coords = NULL, covariates = NULL, size_factors = NULL, targets = NULL,
                 patterns = c("all", "axes", "isotropic"), adjust_mixing = TRUE, sample = NULL, assay = NULL,
                 threads = NULL, BPPARAM = NULL, verbose = interactive(), # nolint: object_name_linter.
                 checkpoint = NULL, reference = NULL, subject = NULL, library_size = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_given(missing(x), "x")
  check_given(missing(proportions), "proportions")
  patterns <- match_choice(patterns, c("all", "axes", "isotropic"), "patterns")
  check_flag(adjust_mixing, "adjust_mixing")
  if (!adjust_mixing && patterns == "all") patterns <- "axes"
  runner <- block_runner(threads, BPPARAM, checkpoint, verbose, call)

  sizes <- given_sizes(size_factors, library_size, call)
  tissue <- ctsv_tissue(x, coords, sample, assay, call, subject, has_sizes = !is.null(sizes))
  genes <- tissue_targets(tissue, targets, call)
  if (is.null(sizes)) check_library_sizes(tissue, "library_size", call)
  spots <- ctsv_spots(tissue, proportions, covariates, sizes, call, x, if (adjust_mixing) patterns)
  reference <- read_reference(reference, tissue, spots$types, call)
  result <- run_ctsv(tissue$counts, genes, spots, patterns, adjust_mixing,
    runner = runner, call = call, attribute = adjust_mixing, reference = reference[genes, , drop = FALSE]
  )
  with_study(result, tissue, genes, describe_sizes(sizes, tissue, spots$bending))
}

# NULL, or a list with the one of the two arguments that was given.
given_sizes <- function(size_factors, library_size, call) {
  given <- Filter(Negate(is.null), list(size_factors = size_factors, library_size = library_size))
  if (length(given) == 2) {
    abort_smide("{.arg size_factors} and {.arg library_size} mean the same. Give only one.", "argument", call = call)
  }
  if (length(given) == 1) given
}

describe_sizes <- function(given, tissue, bending) {
  if (!is.null(given)) {
    return(if (rlang::is_string(given[[1]])) paste("the column", given[[1]]) else "as given")
  }
  column <- tissue[["library_size_source"]]
  paste0(
    if (is.null(column)) paste("totals over", sum(tissue$is_gene), "genes") else paste("the column", column),
    if (length(bending) > 0) {
      named <- c(utils::head(bending, 4), if (length(bending) > 4) "...")
      paste0(", less ", length(bending), " with a strong pattern (", toString(named), ")")
    }
  )
}

# Adds what the study resolved, and the counts that plots draw.
with_study <- function(result, tissue, genes, sizes) {
  analysis <- attr(result, "analysis")
  is_all <- identical(genes, seq_len(nrow(tissue$counts)))
  analysis$counts <- if (is_all) tissue$counts else tissue$counts[genes, , drop = FALSE]
  analysis$notes <- c(tissue$notes, analysis$notes)
  analysis$study <- study_table(tissue)
  analysis$sources <- list(
    sample = tissue[["sample_source"]], subject = tissue[["subject_source"]], assay = tissue[["assay"]], sizes = sizes
  )
  table <- as.data.frame(result)
  gene <- genes[match(table$target, analysis$targets)]
  if (!is.null(tissue[["unmeasured"]])) {
    lacks <- tissue$unmeasured[gene, , drop = FALSE]
    # With single cells, a type may be only in the sections that lack the gene.
    table$status[table$status == "no_counts" & rowSums(lacks) > 0] <- "not_measured"
  }
  if (!is.null(tissue[["symbols"]])) {
    analysis$symbols <- tissue$symbols[genes]
    table <- cbind(table[1], symbol = tissue$symbols[gene], table[-1])
  }
  structure(table, analysis = analysis, class = class(result))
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
