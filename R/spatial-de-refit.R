# What plots need beyond the table. A fit keeps neither fields nor fitted values, which for a large tissue would
# outweigh the counts; a gene is fitted again when they are wanted.

# Fits the `targets` again with one of `fit$models`, whatever the overlap filter says. `neighbors = FALSE` drops the
# neighbor covariates, and `spatial = FALSE` the field and the random terms. The result is that of `fit_model()`;
# `keep = TRUE` adds the field, the fitted means, the `counts` and the `covariates`.
refit_genes <- function(fit, one, targets, neighbors = TRUE, spatial = TRUE, keep = FALSE, threads = 1L) {
  fit <- current_format(fit, NULL)
  one <- fit$models[[Position(function(other) identical(other$labels, one$labels), fit$models)]]
  model <- one$fit$model
  extras <- c(model_extras(one, fit$learned), list(keep_effects = keep))
  covariates <- list()
  if (neighbors) {
    name <- c(setdiff(names(one$covariates), "otherct_expr"), "leakage")[1]
    scale <- library_scale(fit$tissue$library_size)
    builders <- neighbor_builders(fit$tissue, one$cells, name, scale, threads)[names(one$covariates)]
    covariates <- lapply(builders, function(build) build(design_matrix(model), model$offset, model$family))
    covariates <- Map(replace, covariates, "rank", one$covariates)
  } else {
    model <- without_gene_columns(model)
  }
  model$gene_columns <- list(in_engine = TRUE, covariates = covariates)
  if (!spatial) {
    model$field <- model$moderation <- NULL
    model$random <- model$df_caps <- list()
  }
  fit_genes <- function(counts) {
    genes <- seq_len(nrow(counts))
    refit <- fit_model(model, counts, one$cells, genes, model$response_scale, keep, threads, extras = extras)
    if (keep) {
      refit$counts <- counts[, one$cells, drop = FALSE]
      refit$covariates <- lapply(covariates, covariate_values, counts, one$cells, genes, threads)
    }
    refit
  }
  genes <- match(targets, rownames(fit$tissue$counts))
  if (keep) {
    return(fit_genes(read_genes(fit$tissue$counts, genes)))
  }
  bind_model_fits(lapply_gene_blocks(fit$tissue$counts, fit_genes, genes))
}

# A row for each cell of the model `one`, with the gene's `count`, its `expression` at the mean library size, the
# predicted `field`, the `fitted` response and the Pearson `residual`. The last three are NA if the fit fails.
gene_on_tissue <- function(fit, one, target, threads = 1L) {
  refit <- refit_genes(fit, one, target, keep = TRUE, threads = threads)
  model <- refit$model
  engine <- refit$engine
  tissue <- fit$tissue
  count <- as.vector(refit$counts)
  cells <- data.frame(
    cell_ID = tissue$ids[one$cells], x = tissue$coords[one$cells, 1], y = tissue$coords[one$cells, 2],
    sample = tissue$sample[one$cells], count = count,
    expression = count * library_scale(tissue$library_size)[one$cells],
    field = NA_real_, fitted = NA_real_, residual = NA_real_
  )
  if (!has_estimates(refit)) {
    return(cells)
  }
  if (!is.null(model$field)) cells$field <- drop(field_at_cells(model$field, engine$field))
  cells$fitted <- engine[[if (has_spots(tissue)) "fitted_all" else "fitted"]][, 1]
  response <- if (model$family == "gaussian") cells$expression else count
  variance <- function(mean) families[[model$family]]$variance(mean, engine$dispersion)
  cells$residual <- (response - cells$fitted) / sqrt(variance(cells$fitted))
  cells
}

# The default contrasts of the `targets` under three models, named in the column `model`: "naive" has the user's
# fixed effects alone, "adjusted" adds the neighbor covariates, and "spatial" is the fit itself.
compare_models <- function(fit, one, targets = fit$targets, threads = 1L) {
  fits <- list(
    naive = refit_genes(fit, one, targets, neighbors = FALSE, spatial = FALSE, threads = threads),
    adjusted = refit_genes(fit, one, targets, spatial = FALSE, threads = threads),
    spatial = subset_model_fit(one$fit, match(targets, fit$targets))
  )
  stack_models(
    lapply(names(fits), function(name) list(labels = c(one$labels, model = name))),
    lapply(fits, function(fit) fold_change_table(tidy_contrasts(fit), fit$model$family))
  )
}
