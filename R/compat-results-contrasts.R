# The layout of the contrast tables and the marginal means of `results()`.

contrast_table <- function(term, fit, kind, prior_sd) {
  sets <- term_sets(fit$model, term, kind, earlier_first = TRUE, min_levels = 3)
  if (length(sets) == 0) {
    return(NULL)
  }
  gene_table(lapply(sets, function(set) contrast_columns(sort_set(set, fit), fit, term, prior_sd)), fit, term)
}

contrast_labels <- function(set, fit) {
  side <- function(rows) mean_labels(fit, set$means, rows, side_predictors(set), prefix = TRUE)
  if (is.null(set$others)) {
    paste(side(set$numerator), if (fit$model$family == "gaussian") "-" else "/", side(set$denominator))
  } else {
    paste0(side(set$numerator), " vs. avg.", set$others)
  }
}

# Pairs of a count family stay in level order. Other contrasts of a factor are sorted by label.
sort_set <- function(set, fit) {
  if (!set$focus %in% names(fit$model$levels) || (is.null(set$others) && fit$model$family != "gaussian")) {
    return(set)
  }
  group <- row_keys(set$means$codes[set$numerator, set$by, drop = FALSE])
  rows <- order(match(group, group), as_utf8(contrast_labels(set, fit)), method = "radix")
  parts <- intersect(c("first", "second", "functions", "numerator", "denominator"), names(set))
  set[parts] <- lapply(set[parts], take_rows, rows)
  set
}

contrast_columns <- function(set, fit, term, prior_sd) {
  model <- fit$model
  result <- test_functions(fit, set$functions)
  means <- lapply(list(modelest_cpc_1 = set$first, modelest_cpc_2 = set$second), function(weights) {
    link <- function_values(fit, resolve_functions(fit, weights %*% set$means$functions))
    inverse_link(model)(link + (model$typical_offset %||% 0))
  })
  fold_change <- if (model$family == "gaussian") means[[1]] / means[[2]] else exp(result$estimate)
  fold_change[is.na(result$estimate)] <- NA
  counts <- if (set$focus %in% names(model$levels)) {
    c(count_columns(fit, set$first, set$means, 1), count_columns(fit, set$second, set$means, 2))
  }
  body <- if (is_bayesian(model)) {
    c(posterior_columns(result$estimate, result$se, result$df, model$field$quantiles, inverse_link(model)), counts)
  } else if (is.null(set$others) && length(set$by) == 0) {
    c(test_columns(result, model), list(fold_change = fold_change), means, counts)
  } else {
    c(test_columns(result, model), list(fold_change = fold_change), counts, means)
  }
  appended <- if (is_bayesian(model)) {
    bayes_factor <- contrast_bayes_factor(fit, result, prior_sd)
    list(fold_change = fold_change, p.value = result$p_value, log_bayes_factor = bayes_factor)
  }
  head <- c(list(contrast = contrast_labels(set, fit)), body, list(term = term))
  tail <- c(list(target = NA), appended, list(status = result$status))

  # In `a:b`, the column for `a` comes first and the one for `b` after `term`.
  predictors <- if (length(set$by) > 0) union(set$by, model$terms[[term]])
  within <- lapply(stats::setNames(nm = predictors), function(predictor) {
    if (predictor %in% set$by) mean_labels(fit, set$means, set$numerator, predictor) else NA_character_
  })
  names(within) <- utils::tail(make.unique(c(names(head), names(tail), "msg", predictors)), length(predictors))
  c(within[predictors %in% set$by], head, within[!predictors %in% set$by], tail)
}

test_columns <- function(result, model) {
  columns <- if (model$family == "gaussian") {
    list(estimate = result$estimate, SE = result$se, df = result$df)
  } else {
    list(ratio = exp(result$estimate), SE = exp(result$estimate) * result$se, df = result$df, null = 1)
  }
  columns[[if (uses_t_names(model)) "t.ratio" else "z.ratio"]] <- result$statistic
  c(columns, list(p.value = result$p_value))
}

count_columns <- function(fit, weights, means, side) {
  counts <- side_counts(fit, weights, means)
  share <- counts$positive / replace(counts$n_cells, counts$n_cells == 0, NA)
  stats::setNames(list(counts$sum, share, counts$n_cells), paste0(c("counts_", "propnz_", "ncells_"), side))
}

means_table <- function(term, fit) {
  model <- fit$model
  means <- marginal_means(model, model$terms[[term]])
  result <- estimate_functions(fit, means$functions)
  inverse <- inverse_link(model)
  if (is_bayesian(model)) {
    body <- posterior_columns(result$estimate, result$se, result$df, model$field$quantiles, inverse)
  } else {
    link <- result$estimate + (model$typical_offset %||% 0)
    margin <- t_quantile(0.975, result$df) * result$se
    interval <- list(inverse(link - margin), inverse(link + margin))
    names(interval) <- if (uses_t_names(model)) c("lower.CL", "upper.CL") else c("asymp.LCL", "asymp.UCL")
    se <- result$se * if (model$family == "gaussian") 1 else exp(link)
    body <- c(list(response = inverse(link), SE = se, df = result$df), interval)
  }
  rows <- seq_len(nrow(means$codes))
  has_factor <- any(colnames(means$codes) %in% names(model$levels))
  columns <- c(
    list(level = mean_labels(fit, means, rows, colnames(means$codes), prefix = TRUE, digits = 15, separator = "")),
    body,
    list(
      term = term,
      category = paste0("c", rows),
      .offset. = if (!is_bayesian(model)) model$typical_offset,
      wts = if (has_factor) drop(means$strata %*% model$strata$n_cells) else NA_real_,
      target = NA,
      status = result$status
    )
  )
  gene_table(list(columns), fit, term)
}
