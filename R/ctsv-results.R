# From the engine's tests to the table that `ctsv()` returns.

# `fits` is what the engine returned for the genes named `targets`, and `reference` has a row for each of them.
ctsv_results <- function(fits, problem, spots, targets, patterns, reference = NULL) {
  n_types <- length(spots$types)
  n_rows <- n_types * length(targets)
  expressed <- if (!is.null(reference)) as.vector(t(expressing_types(reference)))
  tests <- Map(stratum_tests, fits, problem$strata, MoreArgs = list(n_types = n_types, expressed = expressed))
  join <- function(field) combine_independent(lapply(tests, `[[`, field), lapply(tests, `[[`, "rows"), n_rows)
  p_x <- join("p_x")
  p_y <- join("p_y")
  p_value <- join("p_value")
  q_axes <- matrix(storey_q_values(c(p_x, p_y)), ncol = 2)
  best <- strongest_tests(tests, n_rows)
  table <- data.frame(
    target = rep(targets, each = n_types), cell_type = spots$types,
    p_x = p_x, p_y = p_y, q_x = q_axes[, 1], q_y = q_axes[, 2], p_value = p_value, q_value = storey_q_values(p_value),
    status = ifelse(is.na(best$status), problem$type_status, best$status),
    pattern = best$pattern, effect_x = best$effect_x, effect_y = best$effect_y,
    q_gene = rep(storey_q_values(combine_dependent(matrix(join("p_alone"), n_types))), each = n_types)
  )
  strata <- Map(problem$strata, fits, f = function(stratum, fit) {
    c(stratum[c("sample", "types", "columns", "max_width")], list(patterns = names(stratum$patterns), fit = fit))
  })
  analysis <- list(
    format_version = format_version, patterns = patterns, adjust_mixing = problem$options$adjust_mixing,
    single_cells = !is.null(spots$labels), n_covariates = ncol(spots$covariates), targets = targets,
    types = data.frame(cell_type = spots$types, status = problem$type_status, n_spots = problem$type_spots),
    spots = data.frame(
      cell_ID = spots$ids, x = spots$coords[, 1], y = spots$coords[, 2], sample = spots$sample, status = spots$status
    ),
    proportions = spots$proportions, strata = strata, attributed = problem$attribute,
    n_in_reference = if (!is.null(reference)) sum(!is.na(reference[, 1])), size_factors = spots$size_factors,
    notes = covariate_note(problem$unused_covariates)
  )
  structure(table, analysis = analysis, class = c("smide_ctsv", "data.frame"))
}

# One stratum's tests, with the `rows` of the table that they belong to. `expressed` is NULL, or for each row of the
# table whether the reference allows it.
stratum_tests <- function(fit, stratum, n_types, expressed) {
  rows <- as.vector(outer(stratum$types, n_types * (seq_along(fit$status) - 1), "+"))
  status <- rep(fit$status, each = length(stratum$types))
  is_minor <- status == "ok" & ((fit$is_minor %||% FALSE) | !(expressed[rows] %||% TRUE))
  effects <- if (is.null(stratum$shapes)) paper_effects(fit, stratum$patterns) else fitted_effects(fit, stratum$shapes)
  p_values <- c(fit[c("p_x", "p_y", "p_value")], list(p_alone = fit[["p_alone"]] %||% fit$p_value))
  tests <- lapply(c(p_values, effects), replace, is_minor, NA)
  c(tests, list(rows = rows, status = replace(status, is_minor, "minor_source")))
}

paper_effects <- function(fit, patterns) {
  slopes <- matrix(fit$slopes, ncol = length(fit$pattern))
  effects <- matrix(NA_real_, 2, ncol(slopes))
  for (index in seq_along(patterns)) {
    chosen <- which(fit$pattern == index)
    to_effects <- patterns[[index]]$effects
    effects[, chosen] <- to_effects %*% slopes[seq_len(ncol(to_effects)), chosen, drop = FALSE]
  }
  list(pattern = names(patterns)[fit$pattern], effect_x = effects[1, ], effect_y = effects[2, ])
}

# For each row, the status, pattern and effects of the sample with the smallest p-value. If all samples failed, a
# gene has "no_counts" only when it has none in any.
strongest_tests <- function(tests, n_rows) {
  text <- rep(NA_character_, n_rows)
  best <- list(status = text, pattern = text, effect_x = rep(NA_real_, n_rows), effect_y = rep(NA_real_, n_rows))
  smallest <- rep(Inf, n_rows)
  for (test in tests) {
    rank <- ifelse(is.na(test$p_value), 2 + (test$status == "no_counts"), test$p_value)
    better <- which(rank < smallest[test$rows])
    smallest[test$rows[better]] <- rank[better]
    for (field in names(best)) best[[field]][test$rows[better]] <- test[[field]][better]
  }
  best
}

# Fisher's rule over the samples that have a p-value: they are independent, so their evidence adds up.
combine_independent <- function(p_values, rows, n_rows) {
  product <- log_sum <- n_samples <- numeric(n_rows)
  for (index in seq_along(rows)) {
    known <- !is.na(p_values[[index]])
    at <- rows[[index]][known]
    product[at] <- p_values[[index]][known]
    log_sum[at] <- log_sum[at] + log(product[at])
    n_samples[at] <- n_samples[at] + 1
  }
  several <- n_samples > 1
  product[several] <- stats::pchisq(-2 * log_sum[several], 2 * n_samples[several], lower.tail = FALSE)
  replace(pmax(product, 1e-300), n_samples == 0, NA)
}

# Storey's q-values, as the qvalue package computes them by default.
storey_q_values <- function(p_values) {
  null_share(p_values[!is.na(p_values)]) * stats::p.adjust(p_values, "BH")
}

# Storey and Tibshirani's (2003) estimate of the share of true nulls: the density of p-values above a threshold,
# smoothed as the threshold rises. With too few p-values near 1 it is 1, which gives Benjamini and Hochberg's rule.
null_share <- function(p_values) {
  thresholds <- seq(0.05, 0.95, by = 0.05)
  above <- rev(cumsum(rev(tabulate(findInterval(p_values, thresholds), length(thresholds)))))
  if (above[length(above)] < 10) {
    return(1)
  }
  share <- stats::smooth.spline(thresholds, above / (length(p_values) * (1 - thresholds)), df = 3)$y[length(above)]
  if (share > 0) min(share, 1) else 1
}

covariate_note <- function(unused) {
  if (length(unused) > 0) {
    cli::format_inline(
      "Leaving out the covariate{?s} {.val {unused}}: within each sample {?it is/they are} constant, or follow{?s/} ",
      "from the proportions and the other covariates."
    )
  }
}

# A sentence for each reason why some of the `types` were not tested. Format 1 has no `n_spots`.
untested_notes <- function(types) {
  rare <- types[["n_spots"]][types$status == "rare_type"]
  reasons <- c(
    absent_type = "no spot holds any", too_few_spots = "too few spots for this many types",
    rare_type = paste0(
      "too rare. A type needs ", min_type_spots, " spots of one sample that hold at least ", 100 * min_type_share,
      "% of it",
      if (length(rare) > 0) paste0(", and there are ", toString(rare))
    )
  )
  vapply(intersect(names(reasons), types$status), USE.NAMES = FALSE, FUN.VALUE = "", function(status) {
    cli::format_inline("Not testing {.val {types$cell_type[types$status == status]}}: {reasons[[status]]}.")
  })
}

# Says once what was not tested, and why.
report_untested <- function(result) {
  types <- attr(result, "analysis")$types
  for (note in untested_notes(types)) inform_smide("{note}", "untested")
  n_genes <- function(statuses) length(unique(result$target[result$status %in% statuses]))
  n_sparse <- n_genes(c("no_counts", "too_few_counts"))
  if (n_sparse > 0) {
    inform_smide("{n_sparse} gene{?s} ha{?s/ve} no counts, or too few to test; see {.field status}.", "untested")
  }
  n_failed <- n_genes(c("not_converged", "singular", "internal_error"))
  if (n_failed > 0) {
    warn_smide("No pattern could be fitted for {n_failed} gene{?s}; see {.field status}.", "failed")
  }
}
