# Every model of a study, fitted to its genes in blocks.

# Replaces each element's `model` with its `fit` to the `genes`. A gene that is `filtered` (genes x types) keeps its
# place in the fit, with the status "overlap" and no estimates.
fit_models <- function(models, tissue, genes, filtered, learned, runner, call) {
  targets <- rownames(tissue$counts)[genes]
  models <- lapply(models, with_learned, tissue, learned, runner$threads)
  partial <- is_partly_measured(tissue)[genes]
  shared <- list(models = lapply(models, function(one) {
    skipped <- targets[which(partial | filtered[, one$labels$cell_type])]
    extras <- model_extras(one, learned, runner$threads)
    c(one[c("model", "cells", "response_scale")], list(skipped = skipped, extras = extras))
  }))
  blocks <- run_blocks(tissue$counts, genes, fit_models_block, shared, runner = runner, call = call)
  models <- Map(function(one, index) {
    fit <- bind_model_fits(lapply(blocks, `[[`, index))
    fit <- subset_model_fit(fit, match(targets, fit$targets))
    fit$engine$status[is.na(fit$targets)] <- "overlap"
    fit$engine$status[partial] <- "not_measured"
    fit$targets <- targets
    fit$model <- one$model[names(one$model) != "gene_columns"]
    fit$model$response_scale <- one$response_scale
    pilot <- match(learned$priors[[group_key(one$labels)]][["effect_genes"]], targets)
    if (length(pilot) > 0) fit$model$effect_priors <- learn_effect_priors(subset_model_fit(fit, pilot))
    c(list(fit = fit), one[c("labels", "cells", "covariates")])
  }, models, seq_along(models))
  # A gene that a type does not express is no failure.
  status <- unlist(lapply(models, function(one) one$fit$engine$status))
  warn_failed_genes(status[!status %in% c("overlap", "leakage", "no_counts")])
  models
}

# The job for `run_blocks()`: every model on one block of genes. The caller has the models, so they are not returned.
fit_models_block <- function(counts, rows, shared, threads, advance) {
  genes <- lapply(shared$models, function(one) rows[!rownames(counts)[rows] %in% one$skipped])
  work <- (1 + lengths(genes)) * vapply(shared$models, function(one) length(one$cells), 0)
  Map(function(one, genes, own_work, work_before) {
    report <- function(share) advance((work_before + share * own_work) / sum(work))
    fit <- fit_model(one$model, counts, one$cells, genes, one$response_scale, FALSE, threads, report, NULL, one$extras)
    report(1)
    fit[names(fit) != "model"]
  }, shared$models, genes, work, cumsum(work) - work)
}
