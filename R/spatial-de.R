#' Spatial differential expression in one call
#'
#' Finds the genes that each cell type changes with a predictor such as its niche. For each type it measures the
#' transcripts that leaked in from other types, takes them out of the comparison, allows for spatial
#' correlation and for differences between samples, and tests the first term of `formula`.
#' `vignette("smiDE")` walks through an analysis, and explains niches, leakage, fields and replicates.
#'
#' @section What is added to the formula:
#' * Each cell's own size as an offset: its transcripts without those that leaked in, from the genes that keep their
#'   level. A `library_size` that you name, or an offset in the formula, is used as it is; if the counts show that it
#'   holds the leak, as a total does, it is shared between the cell and the leak. The Gaussian family models the counts
#'   scaled to the mean size.
#' * The gene's leak from other types, as [estimate_leakage()] measures it. It adds to the mean, so the fold change is
#'   that of the cells' own expression. For the paper's method, write `RankNorm(otherct_expr)`, and set
#'   `adjust_neighbors = FALSE` and `max_overlap_ratio = 1`.
#' * Random effects that make the subjects the replicates of every term; without enough subjects, the samples; and
#'   without enough samples, separate pieces of tissue in which the term is constant. A term that varies within the
#'   units needs three of them. With fewer, the result holds for these samples only. Random terms that you write are
#'   added to these.
#' * The spatial field: the gene's smooth rise and fall across a sample that no predictor explains. Where samples
#'   replicate every term it is left out, unless you name `spatial`: their differences include it, and it would take up
#'   the effects of large regions.
#'
#' @section What is learned from all genes:
#' These come from a fixed set of the genes of `x`, whatever the `targets`, so pass the whole panel.
#' * Priors for the variances between subjects or samples, which give small studies most of their power. With fewer
#'   than 10 genes, or `replicates = FALSE`, each gene is tested on its own.
#' * The shape of each sample's field, which can be long and thin, and follow straight or curved layers.
#' * A prior for the effects, which gives `log2_fold_change_shrunk`.
#'
#' @section Predictors:
#' A column of cluster numbers is taken as a factor. Where whole numbers could be labels or amounts, the call stops and
#' asks for `factor()` or `as.numeric()`.
#'
#' Cells with a missing predictor or no counts are not fitted, but still count as neighbors. A further term that does
#' not vary in the cells of one model is left out of that model. [summary()] shows what was fitted.
#'
#' @section Spots:
#' With `proportions`, the columns of `x` are spots, as in Visium, and a spot's count is the sum of what its cell types
#' make. Each type has its own coefficients, random effects and field. The result reads as for cells.
#' * A gene is not tested in a type that makes under 5% of its counts, or that has under a tenth of the top type's level
#'   in `reference`; its status is `"minor_source"`. A gene with fewer than 10 counts is `"too_few_counts"`.
#' * A type is tested if it has a share of 1% in 10 spots. Untested types stay in the sum.
#' * If the counts show that the proportions are shares of cells, they are converted to shares of transcripts.
#' * There is no adjustment for leakage, and `cell_type` is not used. See `vignette("spots")`.
#'
#' @section What is found in the data:
#' Each choice gets a message, and stays in [summary()]. What you name in an argument stands.
#' * Samples: columns such as `slide`, `Section` or `library_id`, and any column that separates cells which lie on top
#'   of each other, such as the planes of a third coordinate. Stacked cells that no column separates are an error.
#' * Subjects: a column such as `patient` or `mouse_id`. Separate pieces of tissue are found from the gaps between them.
#' * Positions on the slide, where the default ones restart in each field of view.
#' * Genes that a merged sample's panel lacks. They are fitted to the other samples, and have the status
#'   `"not_measured"` where that leaves no comparison.
#'
#' @section Large data:
#' Counts can stay on disk, as a DelayedArray (such as a `TENxMatrix` or `H5ADMatrix`) or a BPCells matrix. The call
#' reads the file once and regroups it by gene in [tempdir()], which needs 12 bytes for each count above zero until the
#' call ends. Genes are then fitted in blocks, and the fit holds no counts. Its tables need no file; plots of genes and
#' reports read it again, and stop if it has gone or changed.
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
#' call with other data or options stops, and leaves the folder as it is. The files of a version of smiDE with other
#' numerics are kept too, and all genes are fitted again.
#'
#' @param x A Seurat, SpatialExperiment or SingleCellExperiment object, or a matrix of raw counts, genes by cells.
#'   Pass all cells and genes, and choose with `cell_types` and `targets`.
#' @param formula A one-sided formula such as `~ niche + age`, as for [smi_de()]. Its first term is the one that
#'   is reported by default.
#' @param metadata A data frame with a row per cell, matched by a `cell_ID` column or else by row names. A matrix needs
#'   it; for an object it adds columns.
#' @param cell_type The column with the cell types.
#' @param cell_types The types to test. The default is all that have 50 usable cells in which the first term varies.
#' @param sample The column with the samples. The default is the object's own (`sample_id`, or Seurat's images), or
#'   else those that are found in the data, as described below. `FALSE` treats all cells as one sample.
#' @param coords The two columns with the coordinates. The default is the object's own, or `x` and `y`.
#' @param radius The greatest distance between neighbors, in the unit of the coordinates. The default is 6 times the
#'   median distance to the nearest cell.
#' @param family `"nbinom2"` (negative binomial), `"poisson"` or `"gaussian"`. Poisson p-values are too small for
#'   most genes.
#' @param spatial The spatial field: `"gp"` (a Gaussian process), `"spde"` (its Bayesian form), `"bym2"`, `"clusters"`
#'   or `"none"`, or a [spatial_model] list. `"bym2"` and `"clusters"` suit ranking genes better than testing them. The
#'   default is `"gp"`, or none where samples replicate every term.
#' @param adjust_neighbors Whether to allow for transcripts that leak in from other cell types.
#' @param max_overlap_ratio The paper's filter, which is off by default: a gene is not tested in a type if its overlap
#'   ratio (see [overlap_ratio_metric()]) is above this.
#' @param targets The genes to test. Where an object has symbols beside its row names, either will do. The default is
#'   every row but controls, antibodies and ids.
#' @param library_size A column with library sizes, to be used as they are. The default is each cell's own size, or a
#'   usual column such as `total_counts` if `x` has only a part of the panel.
#' @param assay The assay with the raw counts, if it is not the usual one.
#' @param per_sample Whether to fit each sample on its own, for [meta_analysis()].
#' @param threads The number of threads. The default is every core that R may use, or one per worker of `BPPARAM`.
#' @param BPPARAM A BiocParallel parameter object, whose workers share the blocks of genes.
#' @param checkpoint A folder in which finished blocks are saved, and from which the same call resumes.
#' @param verbose Whether to show a progress bar.
#' @param subject The column with the patients or animals, each of which has one or more samples or cores. The default
#'   is a column with a usual name, such as `patient`. `FALSE` means that there are none.
#' @param replicates Whether to add the random effects that make subjects or samples the replicates. With `FALSE` the
#'   model has only the random terms that you write.
#' @param proportions For spots, each one's shares of the cell types, in any form that [ctsv()] takes.
#' @param reference For spots, each type's mean expression in single cells, as a matrix of genes by types.
#' @param max_leak_share A gene is not tested in a type if more than this share of its counts there, or on one side of
#'   the comparison, leaked in. Its status is then `"leakage"`. `1` tests every gene.
#' @return A list of class `smide_spatial_de`, which holds only data. Read it with
#'   [as.data.frame()][as.data.frame.smide_spatial_de], [summary()] or [test_contrasts()]. It refers to the counts, so
#'   that plots need nothing else; this takes no memory, but a saved fit includes them.
#' @references Vasconcelos, McGuire, Simon, Danaher, Shojaie (2026). Differential expression analysis for spatially
#'   correlated data using smiDE. *Genome Biology* 27:21. \doi{10.1186/s13059-025-03867-1}
#' @seealso [count_neighbors()], [distance_to()] and [find_niches()] make predictors, and [neighbor_de()] needs none;
#'   [check_calibration()] measures the false-positive rate on your own cells; [test_gene_sets()] tests pathways; and
#'   [report()] writes one page with the results.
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
                       max_overlap_ratio = Inf, targets = NULL, library_size = NULL, assay = NULL, per_sample = FALSE,
                       threads = NULL, BPPARAM = NULL, checkpoint = NULL, # nolint: object_name_linter.
                       verbose = interactive(), subject = NULL, replicates = TRUE, proportions = NULL,
                       reference = NULL, max_leak_share = 0.5) {
  call <- rlang::current_env()
  local_plain_numbers()
  if (missing(x) || missing(formula)) {
    abort_smide("{.fn spatial_de} needs the data {.arg x} and a {.arg formula} such as {.code ~ niche}.", "argument")
  }
  given <- given_arguments(spatial_de, call)
  parsed <- parse_formula(formula, call)
  check_flag(adjust_neighbors, "adjust_neighbors")
  adjust_neighbors <- adjust_neighbors && is.null(proportions)
  check_flag(per_sample, "per_sample")
  check_flag(replicates, "replicates")
  check_number(max_overlap_ratio, "max_overlap_ratio", min = 0, finite = FALSE)
  check_number(max_leak_share, "max_leak_share", min = 0, max = 1)
  settings <- list(
    formula = formula_text(parsed$summands), family = resolve_family(family, call), adjust_neighbors = adjust_neighbors,
    max_overlap_ratio = max_overlap_ratio, per_sample = per_sample, replicates = replicates,
    max_leak_share = max_leak_share, spatial_named = !missing(spatial)
  )
  field <- choose_field(spatial, call, per_type = !is.null(proportions))
  settings$spatial <- field$spec$name %||% "none"
  runner <- block_runner(threads, BPPARAM, checkpoint, verbose, call)

  raw <- settings$family != "gaussian"
  study <- if (is_resolved(x)) {
    x
  } else {
    resolve_study(x, metadata, coords, sample, assay, raw, call, subject, library_size, labels = cell_type)
  }
  if (is.null(attr(parsed$fixed, "offset"))) check_library_sizes(study, "library_size", call)
  genes <- tissue_targets(study, targets, call)
  spots <- read_spots(proportions, reference, cell_types, study, x, settings$family, call)
  tissue <- typed_tissue(study, cell_type, radius, runner$threads, call, spots)
  parsed <- take_leakage_term(parsed, names(study$table), call)
  settings$adjust_neighbors <- adjust_neighbors || (parsed$has_leakage && is.null(spots))
  if (settings$adjust_neighbors) check_other_types(tissue$type, call)

  plan <- plan_models(parsed, field, study, tissue, settings, call)
  overlap <- if (is.null(spots)) tissue_overlap(tissue, genes, runner$threads, call) else spot_overlap(genes)
  built <- build_models(plan, tissue, if (is.null(spots)) cell_types, runner$threads, call)
  if (!is.null(spots)) built$groups <- spot_groups(built, spots, call)
  for (one in built$models) check_table_size(n_default_contrasts(one$model), length(genes))

  runner <- start_run(runner, tissue$counts, genes, analysis_inputs(settings, plan, tissue, built$models), call)
  filtered <- overlap$ratio > max_overlap_ratio
  learned <- learn_from_genes(tissue, built$models, plan, genes[rowSums(filtered, na.rm = TRUE) == 0], runner, call)
  models <- fit_models(built$models, tissue, genes, filtered, learned, runner, call)
  given$proportions <- if (!is.null(spots)) `rownames<-`(spots$given, colnames(study$counts))
  if (isTRUE(learned$origins$has_own_sizes)) study$library_size <- learned$origins$sizes * (study$library_size > 0)
  panels <- fit_panels(study, genes, tissue$radius, spatial_de, given)

  if (all(vapply(models, function(one) is.null(one$fit$model$field), TRUE))) settings$spatial <- "none"
  settings <- c(settings, list(
    term = models[[1]]$fit$model$first_term, cell_type = cell_type, sample_source = study$sample_source,
    subject_source = study[["subject_source"]], assay = study$assay, neighbors_per_cell = overlap$neighbors_per_cell
  ))
  fit <- structure(
    list(
      models = models, groups = built$groups, targets = rownames(tissue$counts)[genes], learned = learned,
      overlap = overlap[c("own", "neighbor", "ratio")], tissue = tissue, settings = settings,
      panels = panels, format_version = format_version
    ),
    class = "smide_spatial_de"
  )
  if (is.null(spots)) fit else split_by_type(fit, spots, genes)
}

# A door that makes several fits resolves its study once, and passes that as `x`.
as_resolved <- function(study) structure(study, class = "smide_study")

is_resolved <- function(x) inherits(x, "smide_study")

# The field's `spec`, and the `places` of some of a study's cells in it; NULL for no field.
choose_field <- function(spatial, call, per_type = FALSE) {
  if (is.list(spatial)) {
    spec <- spatial_model_spec(spatial, call)
    return(list(spec = spec, places = function(study, cells) spatial_model_places(spatial, spec, study, cells, call)))
  }
  name <- match_choice(spatial %||% "none", c("gp", "spde", "bym2", "clusters", "none"), "spatial", call)
  own <- function(study, cells) {
    list(coords = study$coords[cells, , drop = FALSE], sample = droplevels(study$sample[cells]))
  }
  # In small types, more neighbors would take most of the time and move no test.
  if (name != "none") list(spec = field_spec(name, n_neighbors = 10, per_type = if (per_type) TRUE), places = own)
}

# What the models and the plots need to know about every cell, tested or not.
typed_tissue <- function(study, cell_type, radius, threads, call, spots = NULL) {
  type <- if (is.null(spots)) cell_types(study$table, cell_type, "cell_type", call) else spot_group(spots)
  check_type_count(type, call = call)
  spacing <- nearest_distance(study$coords, study$sample, threads)
  if (is.na(spacing)) {
    abort_smide(
      c("The cells of each sample share one position.", i = "Check {.arg coords} and {.arg sample}."), "coordinates",
      call = call
    )
  }
  kept <- c(
    "counts", "ids", "coords", "sample", "subject", "piece", "is_gene", "symbols", "unmeasured", "library_size",
    "library_size_source", "library_size_named", "notes"
  )
  tissue <- lapply(rlang::set_names(kept), function(name) study[[name]])
  if (!is.null(spots)) tissue <- with_spots(tissue, spots)
  c(tissue, list(type = type, spacing = spacing, radius = radius %||% default_radius(spacing)))
}

# Leakage comes from the cells of other types, so it cannot be measured without them.
check_other_types <- function(type, call) {
  present <- levels(type)[tabulate(type, nlevels(type)) > 0]
  if (length(present) == 1) {
    abort_smide(
      c(
        "All labeled cells are of the type {.val {present}}, so what leaks into them from other types is unknown.",
        i = "Pass all the cells of the tissue, and choose this type with {.arg cell_types}.",
        i = "To test without that protection, set {.code adjust_neighbors = FALSE}."
      ),
      "cell_types",
      call = call
    )
  }
}

# All but the counts that the results depend on. A formula can use objects outside the table, so what it gave is
# included, rounded past the digits in which machines differ.
analysis_inputs <- function(settings, plan, tissue, models) {
  evaluated <- lapply(models, function(one) {
    model <- one$model
    numbers <- list(design_matrix(model), model$offset, lapply(model$random, `[`, c("group", "values")))
    field <- model$field[c("spec", "coords", "sample", "centers")]
    list(one$labels, one$cells, model$formula, field, fingerprint(round(unlist(numbers, use.names = FALSE), 6) + 0))
  })
  cells <- tissue[c("coords", "sample", "subject", "piece", "type", "library_size", "is_gene", "radius")]
  cells$proportions <- tissue[["given_proportions"]]
  list(settings, plan$table, cells, evaluated)
}
