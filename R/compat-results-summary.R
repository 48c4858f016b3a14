# The `model_summary` table of `results()`: coefficients, then variance parameters and the likelihood.
# Its layout depends on the kind of model, because scripts read it by position.

summary_layout <- function(model) {
  if (!is.null(model$field)) {
    "field"
  } else if (length(model$random) > 0) {
    if (model$family == "gaussian") "mixed_gaussian" else "mixed_counts"
  } else {
    if (model$family == "nbinom2") "nbinom2" else "glm"
  }
}

summary_table <- function(fit) {
  model <- fit$model
  layout <- summary_layout(model)
  functions <- coefficient_functions(model)
  result <- test_functions(fit, functions)
  coefficients <- list(
    term = rownames(functions), est = result$estimate, se = result$se, statistic = result$statistic,
    pval = result$p_value, termtype = if (layout %in% c("field", "mixed_counts")) "fixed_effect" else "fixed",
    df = result$df, status = result$status
  )
  table <- gene_table(c(list(coefficients), Filter(length, parameter_rows(fit, layout))), fit)
  gene <- match(table$target, fit$targets)
  table$user.self <- fit$engine$seconds[gene]
  table$elapsed <- fit$engine$seconds[gene]
  table$sys.self <- 0 * table$elapsed
  notes <- gene_notes(fit, layout)
  table$msg <- if (!all(is.na(notes))) notes[gene]
  timings <- c("user.self", "sys.self", "elapsed", "target")
  if (is_bayesian(model)) {
    table <- c(table, summary_posterior(table, model$field$quantiles))
    columns <- c("term", "mean", "sd", quantile_names(model$field$quantiles), "mode", "kld", timings, "msg")
  } else {
    statistic <- if (layout %in% c("nbinom2", "mixed_counts")) "z" else "t"
    names(table)[names(table) == "statistic"] <- statistic
    has_pval <- !layout %in% c("field", "mixed_gaussian")
    columns <- c("term", "est", "se", statistic, if (has_pval) "pval", "termtype", if (layout == "mixed_counts") "msg")
    columns <- c(columns, timings, "msg", "pval", "df")
  }
  data.table::setDT(table[intersect(c(columns, "status"), names(table))])[]
}

gene_notes <- function(fit, layout) {
  notes <- rep(switch(layout, nbinom2 = "converged = TRUE", mixed_counts = "1", NA_character_), length(fit$targets))
  names <- fit$model$design$columns$name[fit$model$design$columns$by_gene]
  for (k in seq_along(names)) {
    dropped <- is.na(fit$engine$coefficients[length(fit$model$design$kept) + k, ])
    # In a mixed count model `msg` is a code that scripts compare with "1"; the row's status has the note.
    if (layout != "mixed_counts") {
      notes[dropped] <- paste0(ifelse(is.na(notes[dropped]), "", paste0(notes[dropped], "; ")), names[k], " dropped")
    }
  }
  failed <- !has_estimates(fit)
  notes[failed] <- paste0(if (layout == "nbinom2") "converged = FALSE: ", failure_reasons[fit$engine$status[failed]])
  notes
}

parameter_rows <- function(fit, layout) {
  model <- fit$model
  engine <- fit$engine
  random <- random_parameters(fit)
  variance <- random$est[random$is_variance, , drop = FALSE]
  names <- random$term[random$is_variance]
  correlations <- parameter_block(
    fit, random$term[!random$is_variance], random$est[!random$is_variance, , drop = FALSE], "correlation"
  )
  likelihood <- parameter_block(fit, "logLik", log_likelihood(fit), if (layout == "field") "logLik" else "model_stats")
  size <- function(termtype) {
    if (model$family == "nbinom2") parameter_block(fit, "theta", engine$dispersion, termtype, engine$dispersion_se)
  }
  switch(layout,
    glm = list(likelihood),
    nbinom2 = list(size("fixed"), likelihood),
    mixed_counts = list(
      parameter_block(fit, if (identical(random$effect, "(Intercept)")) "Subject" else names, variance, "dispersion"),
      if (model$family == "nbinom2") parameter_block(fit, "Cell", 1 / engine$dispersion, "dispersion"),
      correlations
    ),
    mixed_gaussian = list(
      parameter_block(fit, names, sqrt(variance), paste0("random,", random$effect[random$is_variance], ",std.dev")),
      correlations,
      parameter_block(fit, "Residual", sqrt(engine$dispersion), "random,Residual,std.dev"),
      likelihood
    ),
    field = {
      dispersion <- if (model$family == "gaussian") {
        parameter_block(fit, "Residual variance", engine$dispersion, "dispersion", engine$dispersion_se)
      } else {
        size("dispersion")
      }
      random <- list(parameter_block(fit, sprintf("%s Var.", names), variance, "random_effect"), correlations)
      if (is_bayesian(model)) {
        c(list(dispersion, field_rows(fit)), random)
      } else {
        c(list(field_rows(fit)), random, list(dispersion, likelihood))
      }
    }
  )
}

# The restricted likelihood integrates over the coefficients, so it depends on their basis.
log_likelihood <- function(fit) {
  design <- fit$model$design
  restricted <- fit$model$method == "REML" && has_random_effects(fit$model)
  fit$engine$log_likelihood + if (restricted) sum(log(diag(design$basis)[design$kept])) else 0
}

# The variances and correlations of the random terms (parameters x genes), for slopes as the user wrote them.
random_parameters <- function(fit) {
  parameters <- list(
    term = character(), effect = character(), is_variance = logical(), est = matrix(0, 0, length(fit$targets))
  )
  done <- 0
  for (term in fit$model$random) {
    size <- length(term$effects)
    uncenter <- diag(size)
    uncenter[1, ] <- uncenter[1, ] - term$centers
    covariance <- kronecker(uncenter, uncenter) %*% fit$engine$random_covariance[done + seq_len(size^2), , drop = FALSE]
    done <- done + size^2
    variance <- pmax(covariance[seq(1, size^2, by = size + 1), , drop = FALSE], 0)
    pairs <- which(lower.tri(diag(size)), arr.ind = TRUE)
    scale <- sqrt(variance[pairs[, 1], , drop = FALSE] * variance[pairs[, 2], , drop = FALSE])
    correlation <- covariance[lower.tri(diag(size)), , drop = FALSE] / replace(scale, scale == 0, NA)
    effects <- replace(term$effects, term$effects == "(Intercept)", "1")
    effects <- c(effects, sprintf("cor(%s, %s)", effects[pairs[, 2]], effects[pairs[, 1]]))
    parameters <- list(
      term = c(parameters$term, paste(effects, "|", term$group_name)),
      effect = c(parameters$effect, term$effects, rep(NA, nrow(pairs))),
      is_variance = c(parameters$is_variance, seq_along(effects) <= size),
      est = rbind(parameters$est, variance, correlation)
    )
  }
  parameters
}

# Coefficients have t posteriors. The other parameters are positive, and BYM2's mixing is a share.
summary_posterior <- function(table, quantiles) {
  columns <- posterior_columns(table$est, table$se, table$df, quantiles)
  others <- which(is.na(table$df) & !is.na(table$est))
  is_share <- table$term[others] == "Phi for s"
  matched <- matched_posterior_columns(table$est[others], table$se[others], is_share, quantiles)
  Map(replace, columns, list(others), matched)
}
