#' Spatial differential expression in one call
#'
#' Finds the genes that each cell type changes with a predictor such as its niche. For each type it leaves out the
#' genes that are brighter in neighboring cells, adjusts the rest for transcripts that leak in, allows for spatial
#' correlation and for differences between samples, and tests the first term of `formula`.
#'
#' @section What is added to the formula:
#' * The offset `log(library_size)`, unless the formula has an offset of its own. The Gaussian family has none: it
#'   models the counts scaled to the mean library size.
#' * The covariate `leakage`: the log of the factor by which a fitted leak from neighbors of other types raises the
#'   cell's rate, apart from what a field that all types share would do. For the paper's covariate, write
#'   `RankNorm(otherct_expr)` and set `adjust_neighbors = FALSE`.
#' * With several samples, a random intercept for each. With three or more, a reported term that varies within samples
#'   also gets a random effect per sample, so that samples are the replicates. With two, the result holds for these
#'   samples only. Random terms that you write for the sample column replace these.
#' * The spatial field, which never spans two samples.
#'
#' Cells with a missing predictor or no counts are not fitted, but still count as neighbors. A further term that does
#' not vary in the cells of one model is left out of that model. [summary()] shows what was fitted.
#'
#' @section Large data:
#' Genes are fitted in blocks. A DelayedArray, such as an HDF5 assay, is read one block at a time and never whole.
#' Results do not depend on where the counts are, on `threads` or on `BPPARAM`.
#'
#' With `BPPARAM`, each worker is sent its block and the shared geometry. There are at least half as many blocks as
#' the square root of the number of genes; give workers `threads` to use more cores than that.
#' For Slurm, with a batchtools template that
#' suits your site and smiDE installed on the nodes:
#'
#' ```r
#' slurm <- BiocParallel::BatchtoolsParam(
#'   workers = 50, cluster = "slurm", template = "slurm.tmpl",
#'   resources = list(ncpus = 4, memory = 4000, walltime = 7200)
#' )
#' fit <- spatial_de(x, ~niche, BPPARAM = slurm, threads = 4, checkpoint = "niche-blocks")
#' ```
#'
#' With `checkpoint`, each block is saved as it ends, by the process that fitted it, so workers must see the folder.
#' After an interrupt, a killed job or a full disk, the same call fits only the blocks that are missing or damaged. A
#' call with other data or options stops, and leaves the folder as it is.
#'
#' @param x A Seurat, SpatialExperiment or SingleCellExperiment object, or a matrix of raw counts, genes by cells.
#' @param formula A one-sided formula such as `~ niche + age + (1 | patient)`, as for [smi_de()]. Its first term is
#'   the one reported.
#' @param metadata A data frame with a row per cell, matched by a `cell_ID` column or else by row names. A matrix needs
#'   it; for an object it adds columns.
#' @param cell_type The column with the cell types.
#' @param cell_types The types to test. The default is all that have 50 usable cells in which the first term varies.
#' @param sample The column with the samples. The default is the object's own (`sample_id`, or Seurat's images), or
#'   else a usual slide column such as `slide`. `FALSE` treats all cells as one sample.
#' @param coords The two columns with the coordinates. The default is the object's own, or `x` and `y`.
#' @param radius The greatest distance between neighbors, in the unit of the coordinates. The default is 6 times the
#'   median distance to the nearest cell.
#' @param family `"nbinom2"` (negative binomial), `"poisson"` or `"gaussian"`. Poisson p-values are too small for
#'   most genes.
#' @param spatial The spatial field: `"gp"` (a Gaussian process), `"spde"` (its Bayesian form), `"bym2"`, `"clusters"`
#'   or `"none"`, or a [spatial_model] list. `"bym2"` and `"clusters"` suit ranking genes better than testing them.
#' @param adjust_neighbors Whether to add the leakage covariate.
#' @param max_overlap_ratio A gene is not tested in a type if its overlap ratio (see [overlap_ratio_metric()]) is above
#'   this. `Inf` tests every gene.
#' @param targets The genes to test. The default is all but negative controls and blanks.
#' @param library_size The column with the library sizes. The default is each cell's total over all genes of `x`,
#'   without control probes.
#' @param assay The assay with the raw counts, if it is not the usual one.
#' @param per_sample Whether to fit each sample on its own, for [meta_analysis()]. The overlap filter still pools the
#'   samples, so that all test the same genes.
#' @param threads The number of threads. The default is every core that R may use, or one per worker of `BPPARAM`.
#' @param BPPARAM A BiocParallel parameter object, whose workers share the blocks of genes.
#' @param checkpoint A folder in which finished blocks are saved, and from which the same call resumes.
#' @param verbose Whether to show a progress bar.
#' @return A list of class `smide_spatial_de`, which holds only data. Read it with
#'   [as.data.frame()][as.data.frame.smide_spatial_de], [summary()] or [test_contrasts()]. It refers to the counts, so
#'   that plots need nothing else; this takes no memory, but a saved fit includes them.
#' @references Vasconcelos, McGuire, Simon, Danaher, Shojaie (2024). Differential expression analysis for spatially
#'   correlated data. \doi{10.1101/2024.08.02.606405}
#' @seealso [count_neighbors()], [distance_to()] and [find_niches()] make predictors; [check_calibration()] measures
#'   the false-positive rate on your own cells.
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 30)
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, threads = 1)
#' summary(fit)
#' result <- as.data.frame(fit)
#' head(result[order(result$p_value), ])
#' @export
spatial_de <- function(x, formula, metadata = NULL, cell_type = "cell_type", cell_types = NULL, sample = NULL,
                       coords = NULL, radius = NULL, family = c("nbinom2", "poisson", "gaussian"),
                       spatial = c("gp", "spde", "bym2", "clusters", "none"), adjust_neighbors = TRUE,
                       max_overlap_ratio = 1, targets = NULL, library_size = NULL, assay = NULL, per_sample = FALSE,
                       threads = NULL, BPPARAM = NULL, checkpoint = NULL, # nolint: object_name_linter.
                       verbose = interactive()) {
  call <- rlang::current_env()
  if (missing(x) || missing(formula)) {
    abort_smide("{.fn spatial_de} needs the data {.arg x} and a {.arg formula} such as {.code ~ niche}.", "argument")
  }
  formula <- check_formula(formula, call)
  check_flag(adjust_neighbors, "adjust_neighbors")
  check_flag(per_sample, "per_sample")
  check_number(max_overlap_ratio, "max_overlap_ratio", min = 0, finite = FALSE)
  settings <- list(
    formula = deparse1(formula), family = resolve_family(family, call), adjust_neighbors = adjust_neighbors,
    max_overlap_ratio = max_overlap_ratio, per_sample = per_sample
  )
  field <- choose_field(spatial, call)
  runner <- block_runner(threads, BPPARAM, checkpoint, verbose, call)

  source <- resolve_study(x, metadata, coords, sample, assay, settings$family != "gaussian", call = call)
  genes <- tissue_targets(source, targets, call)
  tissue <- typed_tissue(source, cell_type, library_size, radius, runner$threads, call)
  plan <- plan_models(formula, field, source, tissue, settings, call)
  overlap <- tissue_overlap(tissue, genes, runner$threads, call)
  built <- build_models(plan, tissue, cell_types, runner$threads, call)
  models <- fit_models(
    built$models, tissue, genes, overlap$ratio > max_overlap_ratio, analysis_inputs(plan, tissue, built$models),
    runner, call
  )

  settings <- c(settings, list(
    term = names(models[[1]]$fit$model$terms)[1], spatial = field$name %||% "none", cell_type = cell_type,
    sample_source = source$sample_source, assay = source$assay, neighbors_per_cell = overlap$neighbors_per_cell
  ))
  structure(
    list(
      models = models, groups = built$groups, targets = rownames(tissue$counts)[genes],
      overlap = overlap[c("own", "neighbor", "ratio")], tissue = tissue, settings = settings,
      format_version = format_version
    ),
    class = "smide_spatial_de"
  )
}

# A `spatial_model` list, or NULL for no field.
choose_field <- function(spatial, call) {
  if (is.list(spatial)) {
    spatial$name <- suppressWarnings(check_spatial_model(spatial, call))
    return(spatial)
  }
  names <- c(gp = "GP_Matern", spde = "GP_INLA", bym2 = "BYM2", clusters = "Independent_clusters", none = NA)
  name <- names[[match_choice(spatial %||% "none", names(names), "spatial", call)]]
  if (!is.na(name)) list(name = name)
}

# What the models and the plots need to know about every cell, tested or not.
typed_tissue <- function(source, cell_type, library_size, radius, threads, call) {
  type <- cell_types(source$table, cell_type, "cell_type", call)
  check_type_count(type, call = call)
  spacing <- nearest_distance(source$coords, source$sample, threads)
  if (is.na(spacing)) {
    abort_smide(
      c("The cells of each sample share one position.", i = "Check {.arg coords} and {.arg sample}."), "coordinates",
      call = call
    )
  }
  c(source[c("counts", "ids", "coords", "sample")], list(
    type = type, library_size = library_sizes(source, library_size, call), spacing = spacing,
    radius = radius %||% default_radius(spacing)
  ))
}

# A cell whose library size is missing is treated as one without counts.
library_sizes <- function(source, column, call) {
  sizes <- if (is.null(column)) source$library_size else cell_column(source$table, column, "library_size", call)
  if (!is.numeric(sizes) || any(sizes < 0 | is.infinite(sizes), na.rm = TRUE)) {
    abort_smide(
      if (is.null(column)) {
        c(
          "The values of {.arg x} add up to less than zero in some cells, so they cannot be scaled to a common total.",
          i = "Use counts, or name a column of ones in {.arg library_size} to model the values as they are."
        )
      } else {
        "Column {.val {column}} must hold the library sizes: finite numbers that are not negative."
      },
      "library_size",
      call = call
    )
  }
  data.table::fcoalesce(as.double(sizes), 0)
}

# `overlap_means()` of the `genes`, on counts scaled to the mean library size.
tissue_overlap <- function(tissue, genes, threads, call) {
  scale <- library_scale(tissue$library_size)
  of_block <- function(counts) {
    overlap_ratios(counts, tissue$coords, tissue$sample, tissue$type, tissue$radius, scale, threads, call)
  }
  on_disk <- is_on_disk(tissue$counts)
  blocks <- if (on_disk) lapply_gene_blocks(tissue$counts, of_block, genes) else list(of_block(tissue$counts))
  means <- blocks[[1]]
  for (part in c("own", "neighbor", "ratio")) {
    means[[part]] <- do.call(rbind, lapply(blocks, `[[`, part))[rownames(tissue$counts)[genes], , drop = FALSE]
  }
  means
}

# All but the counts that the results depend on. A formula can use objects outside the table, so what it gave is
# included, rounded past the digits in which machines differ.
analysis_inputs <- function(plan, tissue, models) {
  evaluated <- lapply(models, function(one) {
    numbers <- list(design_matrix(one$model), one$model$offset, lapply(one$model$random, `[`, c("group", "values")))
    list(one$labels, one$model$formula, fingerprint(round(unlist(numbers, use.names = FALSE), 6) + 0))
  })
  list(plan[c("family", "max_overlap_ratio", "table", "field")], tissue[c("type", "sample", "radius")], evaluated)
}

# Replaces each element's `model` with its `fit` to the `genes`. A gene that is `filtered` (genes x types) keeps its
# place in the fit, with the status "overlap" and no estimates.
fit_models <- function(models, tissue, genes, filtered, inputs, runner, call) {
  targets <- rownames(tissue$counts)[genes]
  shared <- lapply(models, function(one) {
    c(one[c("model", "cells", "response_scale")], list(skipped = targets[which(filtered[, one$labels$cell_type])]))
  })
  blocks <- run_blocks(tissue$counts, genes, fit_models_block, shared, inputs, runner, call)
  models <- Map(function(one, index) {
    fit <- bind_model_fits(lapply(blocks, `[[`, index))
    fit <- subset_model_fit(fit, match(targets, fit$targets))
    fit$engine$status[is.na(fit$targets)] <- "overlap"
    fit$targets <- targets
    fit$model <- one$model[names(one$model) != "gene_columns"]
    fit$model$response_scale <- one$response_scale
    c(list(fit = fit), one[c("labels", "cells", "covariates")])
  }, models, seq_along(models))
  # A gene that a type does not express is no failure.
  status <- unlist(lapply(models, function(one) one$fit$engine$status))
  warn_failed_genes(status[!status %in% c("overlap", "no_counts")])
  models
}

# The job for `run_blocks()`: every model on one block of genes. The caller has the models, so they are not returned.
fit_models_block <- function(counts, rows, shared, threads, advance) {
  genes <- lapply(shared, function(one) rows[!rownames(counts)[rows] %in% one$skipped])
  work <- (1 + lengths(genes)) * vapply(shared, function(one) length(one$cells), 0)
  Map(function(one, genes, own_work, work_before) {
    report <- function(share) advance((work_before + share * own_work) / sum(work))
    fit <- fit_model(one$model, counts, one$cells, genes, one$response_scale, FALSE, threads, report, call = NULL)
    report(1)
    fit[names(fit) != "model"]
  }, shared, genes, work, cumsum(work) - work)
}

#' @export
fitted_models.smide_spatial_de <- function(x, call) { # nolint: object_name_linter.
  check_fit_version(x, call)
  lapply(x$models, function(one) {
    layout <- list(coords = x$tissue$coords[one$cells, , drop = FALSE], sample = droplevels(x$tissue$sample[one$cells]))
    list(fit = one$fit, labels = one$labels, layout = layout)
  })
}
