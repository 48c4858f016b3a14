# What plots need beyond the table. A fit keeps neither fields nor fitted values, which for a large tissue would
# outweigh the counts; a gene is fitted again when they are wanted.

# Fits the `targets` again with one of `fit$models`, whatever the filters say. `neighbors = FALSE` drops the leak, the
# neighbor covariates and the own sizes, and `spatial = FALSE` the field and the random terms. The result is that of
# `fit_model()`; `keep = TRUE` adds the field, the fitted means and the `counts`.
refit_genes <- function(fit, one, targets, neighbors = TRUE, spatial = TRUE, keep = FALSE, threads = 1L) {
  fit <- current_format(fit, NULL)
  one <- fit$models[[Position(function(other) identical(other$labels, one$labels), fit$models)]]
  model <- one$fit$model
  extras <- list(keep_effects = keep)
  if (neighbors) {
    extras$background <- leak_background(refit_origins(fit, threads), one$cells, model$family, threads)
  } else if (isTRUE(fit$learned$origins$has_own_sizes)) {
    model <- with_sizes(model, fit$tissue$library_size[one$cells], mean(fit$tissue$library_size))
  }
  covariates <- list()
  if (neighbors && length(one$covariates) > 0 && all(names(one$covariates) == "otherct_expr")) {
    lag <- lag_covariate(fit$tissue, one$cells, library_scale(fit$tissue$library_size), threads)
    covariates <- lapply(one$covariates, function(rank) replace(lag, "rank", rank))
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
    if (keep) refit$counts <- counts[, one$cells, drop = FALSE]
    refit
  }
  genes <- match(targets, rownames(fit$tissue$counts))
  if (keep) {
    return(fit_genes(read_genes(fit$tissue$counts, genes)))
  }
  bind_model_fits(lapply_gene_blocks(fit$tissue$counts, fit_genes, genes))
}

# The fit's origins, with no limit on a gene's foreign share. Format 1 had a covariate for the leak, so it gets them
# now.
refit_origins <- function(fit, threads) {
  origins <- fit$learned[["origins"]]
  if (is.null(origins) && !all(names(fit$models[[1]]$covariates) == "otherct_expr")) {
    tissue <- replace(fit$tissue, "is_gene", list(!is_control_probe(rownames(fit$tissue$counts))))
    origins <- learn_origins(tissue, list(), leaks = TRUE, threads)
    origins[c("sides", "has_own_sizes")] <- list(origins$type, FALSE)
  }
  if (!is.null(origins)) replace(origins, "max_share", 1)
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
    expression = count * (model$response_scale %||% library_scale(tissue$library_size)[one$cells]),
    field = NA_real_, fitted = NA_real_, residual = NA_real_
  )
  if (!has_estimates(refit)) {
    return(cells)
  }
  if (!is.null(model$field)) cells$field <- drop(field_at_cells(model$field, engine$field))
  cells$fitted <- engine$fitted[, 1]
  response <- if (model$family == "gaussian") cells$expression else count
  variance <- function(mean) families[[model$family]]$variance(mean, engine$dispersion)
  cells$residual <- (response - cells$fitted) / sqrt(variance(cells$fitted))
  cells
}

# The default contrasts of the `targets` under three models, named in the column `model`: "naive" has the user's
# fixed effects alone, "adjusted" allows for leakage, and "spatial" is the fit itself.
compare_models <- function(fit, one, targets = fit$targets, threads = 1L) {
  fit$tissue$counts <- local_spool(fit$tissue$counts, match(targets, rownames(fit$tissue$counts)))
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
