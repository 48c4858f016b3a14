# The third step: a fit's contrasts as one tidy table on the link scale.

comparison_kinds <- c("pairwise", "one_vs_rest", "coefficients", "joint")

# Returns a data.table with the rows of one gene together. `comparison = NULL` compares each level
# with the rest for a factor with three or more levels, is "joint" for a curve, and otherwise "pairwise". A pair
# is the later level against the earlier, and a number gives its slope per unit. `by` names factors
# within whose levels the contrasts are formed.
tidy_contrasts <- function(fit, comparison = NULL, term = NULL, by = NULL, prior_sd = 1, call = caller_env()) {
  model <- fit$model
  term <- resolve_term(list(model), term, call)
  comparison <- comparison %||% if (is_curve(model, term)) "joint" else default_comparison(model$levels[[term]])
  tables <- switch(comparison,
    joint = tidy_joint(fit, term, by, call),
    coefficients = list(tidy_coefficients(fit, term, prior_sd)),
    {
      has_factor <- any(model$terms[[term]] %in% names(model$levels))
      sets <- term_sets(model, term, if (has_factor) comparison else "pairwise", by = by)
      lapply(sets, tidy_set, fit = fit, prior_sd = prior_sd)
    }
  )
  stack_by_gene(tables, fit, term, call)
}

default_comparison <- function(levels) if (length(levels) > 2) "one_vs_rest" else "pairwise"

# The rows that each gene has in a model's default table.
n_default_contrasts <- function(model) {
  term <- model$first_term
  sets <- if (!is_curve(model, term)) term_sets(model, term, default_comparison(model$levels[[term]]))
  max(1, sum(vapply(sets, function(set) nrow(set$functions), 0L)))
}

# A term of any of the `models`; by default the first.
resolve_term <- function(models, term, call) {
  terms <- unique(unlist(lapply(models, function(model) names(model$terms))))
  if (length(terms) == 0) {
    abort_smide("The model has no predictor to test.", "argument", call = call)
  }
  term <- term %||% c(intersect(models[[1]][["first_term"]], terms), terms)[1]
  check_string(term, "term", call = call)
  check_known(term, terms, "term", "a term of the model", call)
  term
}

# `by` as text, or NULL.
check_by <- function(models, term, by, call) {
  if (!is.null(by)) {
    others <- lapply(models, function(model) setdiff(names(model$levels), model$terms[[term]]))
    check_known(by, unique(unlist(others)), "by", "another factor of the model", call)
  }
}

# Recycles columns that are the same for every gene, and drops matrix dimensions.
flatten_columns <- function(columns, n_rows) lapply(Filter(Negate(is.null), columns), rep_len, n_rows)

# Each table is a list of columns, gene after gene.
stack_by_gene <- function(tables, fit, term, call) {
  if (length(tables) == 0) {
    abort_smide("{.val {term}} has no levels to compare within these groups.", "argument", call = call)
  }
  n_genes <- length(fit$targets)
  genes <- lapply(tables, function(table) rep(seq_len(n_genes), each = length(table$status) / n_genes))
  stacked <- data.table::rbindlist(fill = TRUE, Map(function(table, gene) {
    flatten_columns(c(list(target = fit$targets[gene], term = term), table), length(gene))
  }, tables, genes))
  if (length(tables) == 1) {
    return(stacked)
  }
  data.table::setDT(lapply(stacked, `[`, order(unlist(genes))))[]
}

# The columns that all tidy tables share.
tidy_columns <- function(fit, labels, result, log_ratio, sides, prior_sd) {
  columns <- list(
    contrast = NA_character_, numerator = NA_character_, denominator = NA_character_, by = NA_character_,
    estimate = NA_real_, se = NA_real_, df = NA_real_, statistic = NA_real_, p_value = NA_real_, status = NA_character_,
    log_fold_change = NA_real_, log_fold_change_se = NA_real_, mean_numerator = NA_real_, mean_denominator = NA_real_,
    mean_count_numerator = NA_real_, mean_count_denominator = NA_real_
  )
  known <- Filter(Negate(is.null), c(labels, result[names(result) != "parts"], log_ratio, sides))
  columns[names(known)] <- known
  if (is_bayesian(fit$model)) {
    columns$log_bayes_factor <- if (is.null(prior_sd)) NA_real_ else contrast_bayes_factor(fit, result, prior_sd)
  }
  columns
}

tidy_set <- function(set, fit, prior_sd) {
  result <- test_functions(fit, set$functions)
  first <- estimate_functions(fit, set$first %*% set$means$functions)
  second <- estimate_functions(fit, set$second %*% set$means$functions)
  offset <- fit$model$typical_offset %||% 0
  first$estimate <- first$estimate + offset
  second$estimate <- second$estimate + offset
  log_ratio <- list(log_fold_change = result$estimate, log_fold_change_se = result$se)
  if (fit$model$family == "gaussian") {
    positive <- ifelse(first$estimate > 0 & second$estimate > 0 & !is.na(result$estimate), 1, NA)
    log_ratio$log_fold_change <- log(positive * first$estimate / second$estimate)
    log_ratio$log_fold_change_se <- positive * log_ratio_se(first, second, result$se^2)
  }
  inverse <- inverse_link(fit$model)
  sides <- list(mean_numerator = inverse(first$estimate), mean_denominator = inverse(second$estimate))

  number <- fit$model$numbers[[set$focus]]
  if (is.null(number)) {
    labels <- set$labels %||% set_labels(fit, set)
    step <- 1 / (set$scale %||% 1)
    mean_count <- function(weights) {
      counts <- side_counts(fit, weights, set$means)
      counts$sum / replace(counts$size, counts$size == 0, NA)
    }
    sides$mean_count_numerator <- mean_count(set$first)
    sides$mean_count_denominator <- mean_count(set$second)
  } else {
    contrast <- paste(c(number$unit, number[["per"]]), collapse = " per ")
    labels <- list(contrast = contrast, by = by_labels(fit, set$means, set$numerator, set$by))
    step <- rep(number_summary(fit, set$focus, "step"), each = nrow(set$functions))
  }
  result$statistic <- result$statistic * sign(step)
  result[c("estimate", "se")] <- list(result$estimate / step, result$se / abs(step))
  log_ratio <- Map(`/`, log_ratio, list(step, abs(step)))
  tidy_columns(fit, labels, result, log_ratio, sides, prior_sd / abs(step))
}

set_labels <- function(fit, set) {
  numerator <- mean_labels(fit, set$means, set$numerator, side_predictors(set))
  denominator <- set$others %||% mean_labels(fit, set$means, set$denominator, side_predictors(set))
  list(
    contrast = paste(numerator, "vs", denominator), numerator = numerator, denominator = denominator,
    by = by_labels(fit, set$means, set$numerator, set$by)
  )
}

by_labels <- function(fit, means, rows, by) if (length(by) > 0) mean_labels(fit, means, rows, by)

# The coefficients of the formula's terms that are made of the reported term's predictors.
tidy_coefficients <- function(fit, term, prior_sd) {
  model <- fit$model
  predictors <- model$terms[[term]]
  functions <- coefficient_functions(model)
  own <- which(vapply(model$design_terms, setequal, TRUE, predictors))
  if (!any(attr(functions, "term") %in% own)) {
    own <- which(vapply(model$design_terms, function(others) all(predictors %in% others), TRUE))
  }
  functions <- functions[attr(functions, "term") %in% own, , drop = FALSE]
  if (nrow(functions) == 0) {
    functions <- matrix(NA_real_, 1, ncol(functions), dimnames = list(term, NULL))
  }
  for (number in intersect(predictors, names(model$numbers))) {
    prior_sd <- prior_sd / abs(number_summary(fit, number, "step"))
  }
  tidy_functions(fit, functions, rep(prior_sd, each = nrow(functions)))
}

# Functions that have row names, but no two sides.
tidy_functions <- function(fit, functions, prior_sd) {
  result <- test_functions(fit, functions)
  log_ratio <- list(log_fold_change = result$estimate, log_fold_change_se = result$se)
  labels <- list(contrast = rownames(functions))
  tidy_columns(fit, labels, result, if (fit$model$family != "gaussian") log_ratio, NULL, prior_sd)
}

tidy_joint <- function(fit, term, by, call) {
  hypotheses <- joint_hypotheses(fit$model, term, by)
  if (length(by) > 0 && is.null(hypotheses$means)) {
    abort_smide("A curve in {.val {term}} can only be tested as a whole, without {.arg by}.", "argument", call = call)
  }
  Map(function(functions, group) {
    labels <- list(contrast = "joint", by = by_labels(fit, hypotheses$means, hypotheses$rows[group], hypotheses$by))
    tidy_columns(fit, labels, test_jointly(fit, functions), NULL, NULL, NULL)
  }, hypotheses$functions, seq_along(hypotheses$functions))
}
