# Design columns that change with the gene. The engine builds a neighbor variable that is a main
# effect, bare or in `RankNorm()`. Anything else is evaluated here, for a block of genes at a time.
#
# Either way a fit keeps `at_grid`, each such column at the rows of the reference grid (rows x
# genes), and `numbers`, the mean, SD and step of each neighbor variable (3 x genes).

# The most values that a block of genes holds in memory at once.
block_values <- 1e7

plan_gene_columns <- function(model, parsed, frame, variables) {
  covariates <- lapply(frame$specials, function(build) build())
  columns <- model$design$columns
  members <- term_members(parsed$fixed)[columns$term[columns$by_gene]]
  own <- variables[vapply(members, `[`, 0L, 1)]
  is_plain <- function(x) is.symbol(x) || (is_rank_transform(x) && length(x) == 2 && is.symbol(x[[2]]))
  if (all(lengths(members) == 1) && all(vapply(own, function(variable) is_plain(variable$expression), TRUE))) {
    sources <- vapply(unname(own), `[[`, "", "predictors")
    ranked <- vapply(unname(own), function(variable) is.call(variable$expression), TRUE)
    covariates <- Map(function(covariate, rank) replace(covariate, "rank", rank), covariates[sources], ranked)
    return(list(in_engine = TRUE, covariates = covariates))
  }
  grid_rows <- which(!duplicated(model$grid$gene_row))
  list(
    in_engine = FALSE,
    covariates = covariates[intersect(names(covariates), names(model$numbers))],
    terms = parsed$fixed,
    shared = design_matrix(model),
    env = parsed$env,
    variables = variables_of_kind(variables, "gene"),
    inputs = frame$inputs,
    at_cells = lapply(variables, `[[`, "value"),
    at_grid = grid_values(variables, frame$inputs, model$grid, grid_rows, parsed$env)
  )
}

# `at_grid` and `numbers` of covariates that the engine built, from its summary of each.
summarize_covariates <- function(model, summary) {
  covariates <- model$gene_columns$covariates
  at_grid <- numbers <- list()
  for (k in seq_along(covariates)) {
    name <- names(covariates)[k]
    own <- summary[4 * (k - 1) + 1:4, , drop = FALSE]
    # With few distinct values both points can share a rank. The ratio is then 1, but a tiny step
    # keeps the test of the slope.
    if (covariates[[k]]$rank) own[4, ] <- pmax(own[4, ], own[3, ] + 1e-7)
    setting <- model$grid$settings[, name]
    at_grid[[k]] <- if (covariates[[k]]$rank) {
      rbind(0, 0, own[3:4, , drop = FALSE])[setting, , drop = FALSE]
    } else {
      cbind(1, sds_above_mean[setting]) %*% own[1:2, , drop = FALSE]
    }
    numbers[[name]] <- rbind(own[1, ], own[2, ], if (model$numbers[[name]]$single) own[4, ] - own[3, ] else own[2, ])
  }
  list(at_grid = at_grid, numbers = numbers)
}

# Splits genes into blocks whose evaluated columns fit in memory.
gene_blocks <- function(model, genes) {
  per_gene <- length(model$rows) * (sum(model$design$columns$by_gene) + length(model$gene_columns$covariates))
  unname(split(genes, ceiling(seq_along(genes) / max(1, floor(block_values / per_gene)))))
}

# Returns `covariates` for the engine, `at_grid`, `numbers`, and the genes whose columns are `undefined`.
evaluate_gene_columns <- function(model, counts, columns, genes, threads) {
  plan <- model$gene_columns
  raw <- lapply(plan$covariates, covariate_values, counts, columns, genes, threads)
  n_columns <- sum(model$design$columns$by_gene)
  at_cells <- rep(list(matrix(0, length(columns), length(genes))), n_columns)
  at_grid <- rep(list(matrix(0, NROW(plan$at_grid[[1]]), length(genes))), n_columns)
  numbers <- lapply(raw, function(values) matrix(0, 3, length(genes)))
  undefined <- logical(length(genes))
  for (gene in seq_along(genes)) {
    values <- lapply(raw, function(block) block[, gene])
    for (name in names(raw)) numbers[[name]][, gene] <- c(mean(values[[name]]), rep(stats::sd(values[[name]]), 2))
    one <- tryCatch(evaluate_one_gene(model, values), error = function(condition) NULL)
    if (is.null(one) || !all(is.finite(one$at_cells))) {
      # Constant variables leave columns of zeros, which the engine drops.
      undefined[gene] <- any(vapply(values, stats::sd, 0) > 0)
      next
    }
    for (k in seq_len(n_columns)) {
      at_cells[[k]][, gene] <- one$at_cells[, k]
      at_grid[[k]][, gene] <- one$at_grid[, k]
    }
    for (name in names(one$steps)) numbers[[name]][3, gene] <- one$steps[[name]]
  }
  list(covariates = lapply(at_cells, given_covariate), at_grid = at_grid, numbers = numbers, undefined = undefined)
}

evaluate_one_gene <- function(model, values) {
  plan <- model$gene_columns
  settings <- model$grid$settings
  inputs <- c(values, plan$inputs)
  setting <- rep(seq_len(nrow(settings)), each = max(model$grid$gene_row))
  steps <- list()
  for (name in names(plan$variables)) {
    variable <- plan$variables[[name]]
    value <- suppressWarnings(eval(variable$expression, inputs, plan$env))
    held <- value_at_settings(variable$expression, value, inputs[variable$predictors], settings, plan$env)
    plan$at_cells[[name]] <- value + 0
    plan$at_grid[[name]] <- take_rows(held, setting)
    predictor <- variable$predictors[1]
    if (length(variable$predictors) == 1 && model$numbers[[predictor]]$single) {
      steps[[predictor]] <- diff(held[compared_settings(predictor, settings)])
    }
  }
  by_gene <- model$design$columns$by_gene
  at_cells <- terms_matrix(plan$terms, plan$at_cells, length(model$rows))[, by_gene, drop = FALSE]
  if (ncol(at_cells) > 1 && all(is.finite(at_cells))) {
    # Where a level has no neighbor expression, its interaction column repeats the others.
    decomposition <- qr(cbind(plan$shared, at_cells))
    repeated <- decomposition$pivot[-seq_len(decomposition$rank)] - ncol(plan$shared)
    at_cells[, repeated] <- 0
  }
  at_grid <- terms_matrix(plan$terms, plan$at_grid, length(setting))[, by_gene, drop = FALSE]
  list(at_cells = at_cells, at_grid = at_grid, steps = steps)
}
