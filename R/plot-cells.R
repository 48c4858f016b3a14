# The cells behind a fit, as the plots and the report read them, and their mean expression in groups.

# A row for each fitted cell of one type: its column in the counts (`cell`), `x`, `y`, `sample`, its `unit` (the
# subject, or else the sample) and the `predictor` that was tested, whose name is the attribute `predictor`. Spots
# have the type's `share`.
fitted_cells <- function(x, cell_type) {
  models <- x$models[model_label(x$models, "cell_type") == cell_type]
  predictors <- lapply(models, function(one) reported_predictor(one$fit$model))
  cells <- tissue_cells(x, unlist(lapply(models, `[[`, "cells")))
  cells$unit <- droplevels((x$tissue[["subject"]] %||% x$tissue$sample)[cells$cell])
  cells$predictor <- unlist(predictors)
  if (has_spots(x$tissue)) cells$share <- x$tissue$proportions[cells$cell, cell_type]
  structure(cells, predictor = attr(predictors[[1]], "label"))
}

tissue_cells <- function(x, cell = seq_along(x$tissue$sample)) {
  coords <- unname(x$tissue$coords)
  data.frame(cell = cell, x = coords[cell, 1], y = coords[cell, 2], sample = x$tissue$sample[cell])
}

# The sizes that the model used, so that means point the way that its fold changes do.
cell_sizes <- function(x) {
  origins <- x[["learned"]][["origins"]]
  totals <- x$tissue$library_size
  if (isTRUE(origins$has_own_sizes)) ifelse(origins$sizes > 0, origins$sizes, totals) else totals
}

place_noun <- function(x) if (has_spots(x$tissue)) "spot" else "cell"

has_field <- function(x, cell_type) !is.null(choose_model(x, cell_type, NULL, NULL)$fit$model$field)

unit_noun <- function(x) if (is.null(x$tissue[["subject"]])) "sample" else "subject"

# For each modeled cell, the first predictor: a factor or a number, with its name as the attribute `label`. A fit in
# format 1 lacks the numbers, so there it is the predictor's first column in the design.
reported_predictor <- function(model) {
  name <- model$terms[[model[["first_term"]] %||% 1]][1]
  if (name %in% names(model$levels)) {
    levels <- factor(model$levels[[name]], model$levels[[name]])
    return(structure(levels[model$strata$codes[model$strata$of_cell, name]], label = name))
  }
  if (!is.null(model[["inputs"]][[name]])) {
    return(structure(as.double(model$inputs[[name]]), label = name))
  }
  design <- model$design
  terms <- which(vapply(model$design_terms, function(predictors) name %in% predictors, TRUE))
  column <- match(TRUE, design$columns$term[!design$columns$by_gene] %in% terms)
  # The stored columns are the user's times `basis`.
  unit <- replace(numeric(ncol(design$basis)), column, 1)
  weights <- solve(design$basis, unit, tol = 0)
  values <- drop(design$indicators %*% weights)[model$strata$of_cell] + drop(design$values %*% weights[design$numeric])
  structure(values, label = design$columns$name[!design$columns$by_gene][column])
}

# A factor as it is. A number is cut into at most `n` groups of about equal size, each named by its range.
predictor_groups <- function(predictor, n = 8) {
  if (is.factor(predictor)) {
    return(droplevels(predictor))
  }
  # What comes back from the design differs in its last digits between cells with one value.
  predictor <- zapsmall(as.vector(predictor), 10)
  ends <- unique(predictor)
  if (length(ends) > n) ends <- unique(stats::quantile(predictor, seq_len(n) / n, type = 1, names = FALSE))
  group <- findInterval(predictor, sort(ends), left.open = TRUE) + 1L
  ranges <- vapply(split(predictor, group), function(values) {
    paste(unique(plain_number(range(values))), collapse = " to ")
  }, "")
  structure(group, levels = make.unique(unname(ranges)), class = "factor")
}

# The fit with only these genes in its counts, so that the many reads of one plot are quick.
with_counts_of <- function(x, targets) {
  rows <- match(targets, rownames(x$tissue$counts))
  x$tissue$counts <- read_genes(x$tissue$counts, rows)
  for (part in c("symbols", "unmeasured")) x$tissue[part] <- list(take_rows(x$tissue[[part]], rows))
  x
}

# Counts times this matrix (all cells x groups) are the groups' mean counts at the library size `typical`.
pooling_weights <- function(x, cell, group, n_groups = max(group), typical = mean(sizes[cell])) {
  sizes <- cell_sizes(x)
  group <- as.integer(group)
  totals <- replace(numeric(n_groups), sort(unique(group)), rowsum(sizes[cell], group))
  Matrix::sparseMatrix(cell, group, x = typical / totals[group], dims = c(length(sizes), n_groups))
}

# For each pair of `targets` and `weights` (lists of one length), the mean counts as groups x genes, passed through
# `keep(means, index)` block by block, so that the means of many genes in many groups need never exist at once. The
# counts are read once. Returns, for each pair, a list of what was kept.
pool_genes <- function(x, targets, weights, keep = function(means, index) means) {
  counts <- x$tissue$counts
  genes <- sort(unique(match(unlist(targets), rownames(counts))))
  blocks <- lapply_gene_blocks(counts, genes = genes, function(block) {
    lapply(seq_along(targets), function(index) {
      is_own <- rownames(block) %in% targets[[index]]
      if (any(is_own)) {
        means <- Matrix::t((block %*% weights[[index]])[is_own, , drop = FALSE])
        keep(where_measured(x, means, weights[[index]]), index)
      }
    })
  })
  lapply(seq_along(targets), function(index) Filter(Negate(is.null), lapply(blocks, `[[`, index)))
}

# The zeros of a section whose panel lacks a gene are no counts: its `means` are over the other sections, or NA.
where_measured <- function(x, means, weights) {
  means <- as.matrix(means)
  unmeasured <- x$tissue[["unmeasured"]]
  if (is.null(unmeasured)) {
    return(means)
  }
  sizes <- cell_sizes(x)
  by_section <- Matrix::sparseMatrix(seq_along(sizes), as.integer(x$tissue$sample), x = sizes)
  is_measured <- !unmeasured[match(colnames(means), rownames(x$tissue$counts)), , drop = FALSE]
  by_section <- as.matrix(Matrix::crossprod(weights, by_section))
  measured <- by_section %*% t(is_measured)
  means * rowSums(by_section) / replace(measured, measured == 0, NA)
}

# A row for each combination of `by` (columns of `cells`) that occurs and each of the `targets`, with `n_cells`, the
# cells' `mean` count at their type's mean library size and, for a numeric predictor, its median.
observed_means <- function(x, cells, targets, by) {
  group <- combination_codes(cells[by])
  groups <- cells[match(seq_len(max(group)), group), by, drop = FALSE]
  groups$n_cells <- tabulate(group)
  if (is.numeric(cells$predictor)) groups$predictor <- vapply(split(cells$predictor, group), stats::median, 0)
  means <- do.call(cbind, pool_genes(x, list(targets), list(pooling_weights(x, cells$cell, group)))[[1]])
  table <- data.frame(groups[row(means), , drop = FALSE], target = colnames(means)[col(means)], mean = c(means))
  structure(table[!is.na(table$mean), ], row.names = seq_len(sum(!is.na(table$mean))))
}

# The model's estimates at these `values` of the predictor of `cells`, which is the column `predictor`, for the genes
# that name the observed `means`. Under a field the model hardly knows a gene's overall level, so its changes are laid
# through those means; `weights` are the shares of the cells that the values stand for. `model` tells apart the samples
# that were fitted one by one. There are no rows if the fit did not keep the predictor's values.
fitted_levels <- function(x, cells, values, weights, means, cell_type) {
  name <- attr(cells, "predictor")
  ends <- c("estimate", "conf_low", "conf_high")
  if (!is.factor(values) && !has_numbers(choose_model(x, cell_type, NULL, NULL)$fit$model, name)) {
    none <- data.frame(cell_type, target = "", predictor = 0, estimate = 0, conf_low = 0, conf_high = 0, model = "")
    return(none[0, ])
  }
  if (has_spots(x$tissue)) means <- means * x$type_rates[match(names(means), x$targets), cell_type]
  baseline <- if (has_field(x, cell_type)) weights
  table <- predict(x, stats::setNames(data.frame(values), name), names(means), cell_type, baseline = baseline)
  if (!is.null(baseline) && x$settings$family == "gaussian") {
    table[ends] <- table[ends] + means[table$target]
  } else if (!is.null(baseline)) {
    changes <- matrix(table$estimate, length(values))
    average <- colSums(changes * weights, na.rm = TRUE) / colSums((!is.na(changes)) * weights)
    table[ends] <- table[ends] * unname(means[table$target]) / rep(average, each = length(values))
  }
  model <- if (x$settings$per_sample) table$sample else ""
  cbind(table[c("cell_type", "target")], predictor = values, table[ends], model = model)
}

# The `estimate`, `conf_low` and `conf_high` of `fitted_levels()` in each `group` of `cells`, as groups x genes; for a
# number, at the group's median. Samples that were fitted one by one give their median estimate, and no interval.
group_estimates <- function(x, cells, group, means, cell_type) {
  values <- factor(levels(group), levels(group))
  if (!is.factor(cells$predictor)) values <- unname(vapply(split(cells$predictor, group), stats::median, 0))
  table <- fitted_levels(x, cells, values, tabulate(group), means, cell_type)
  lapply(rlang::set_names(c("estimate", "conf_low", "conf_high")), function(column) {
    by_model <- matrix(table[[column]], length(values) * length(means))
    pooled <- if (ncol(by_model) == 1) {
      by_model
    } else if (column == "estimate" && ncol(by_model) > 1) {
      apply(by_model, 1, stats::median, na.rm = TRUE)
    }
    matrix(pooled %||% NA_real_, length(values), length(means), dimnames = list(NULL, names(means)))
  })
}

# Each gene's mean over all cells, from a table of `observed_means()`.
overall_means <- function(observed) {
  totals <- rowsum(cbind(observed$mean, 1) * observed$n_cells, observed$target)
  stats::setNames(totals[, 1] / totals[, 2], rownames(totals))
}
