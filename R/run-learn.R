# The stage that learns from all genes, before any one is tested. What it learns comes from a fixed set of the genes,
# so that `targets`, blocks, threads and workers change no result.

# Returns `learned`: a plain list with a named part for each thing that is learned. The fit stores it, and the job of
# each block is given it. A checkpoint saves it as a stage of its own. Every model will fit the genes in `tested`.
learn_from_genes <- function(tissue, models, plan, tested, runner, call) {
  run_stage(runner, "learned", function() {
    learned <- list()
    learned$origins <- learn_study_origins(tissue, plan, runner$threads)
    learned$field_shapes <- learn_field_shapes(tissue, models, plan, runner$threads)
    learned$priors <- lapply(models, learn_model_priors, tissue, learned, tested, runner$threads)
    names(learned$priors) <- vapply(models, function(one) group_key(one$labels), "")
    learned
  })
}

# The most cells and genes that each prior is learned from. A field costs twenty times the rest of a model.
learning_sizes <- list(
  plain = c(cells = 12000, unit_genes = 1200, effect_genes = 400),
  field = c(cells = 2500, unit_genes = 200, effect_genes = 64)
)

# The priors of `one` model: of its variances between `units`, and then of its `effects`. If the final fit will
# repeat the pilot of the latter, the names of its `effect_genes` stand in for them.
learn_model_priors <- function(one, tissue, learned, tested, threads) {
  sizes <- learning_sizes[[if (is.null(one$model$field)) "plain" else "field"]]
  effect_genes <- learning_genes(tissue, sizes[["effect_genes"]])
  n_cells <- length(one$cells)
  one <- with_learned(thin_group(one, tissue, sizes[["cells"]], threads), tissue, learned, threads)
  delayedAssign("extras", model_extras(one, learned, threads))
  fit_genes <- function(model, n_genes, keep_effects = FALSE) {
    stated <- c(extras, list(keep_effects = keep_effects))
    fit_learning_genes(replace(one, "model", list(model)), tissue, n_genes, stated, threads)
  }
  units <- learn_unit_priors(one$model, fit_genes, sizes[["unit_genes"]])
  if (length(one$cells) == n_cells && !has_spots(tissue) && all(effect_genes %in% tested)) {
    return(list(units = units, effect_genes = rownames(tissue$counts)[effect_genes]))
  }
  pilot <- fit_genes(with_unit_priors(one$model, units), sizes[["effect_genes"]])
  list(units = units, effects = learn_effect_priors(pilot))
}

# `one` model as it is fitted and stored, with all that has been learned so far.
with_learned <- function(one, tissue, learned, threads) {
  one <- with_own_sizes(one, learned[["origins"]])
  priors <- learned[["priors"]][[group_key(one$labels)]]
  one$model$field <- warped_field(one, tissue, learned[["field_shapes"]], threads)
  one$model <- with_unit_priors(one$model, priors[["units"]])
  one$model$effect_priors <- priors[["effects"]]
  one$model$fit_unadjusted <- !is.null(one$model$field)
  one
}

# The parts that `learned` adds to the engine's problem for `one` model, which has its `labels` and `cells`.
# The fit and any later refit both get them from here.
model_extras <- function(one, learned, threads) {
  list(background = leak_background(learned[["origins"]], one$cells, one$model$family, threads))
}

# A name for the model with these labels.
group_key <- function(labels) paste(unlist(labels), collapse = "\r")
