# Estimates, standard errors, degrees of freedom and p-values of linear functions. Every result is
# a functions x genes matrix, from a few matrix products for all genes.

# Splits functions into the part that multiplies the engine's `shared` coefficients (functions x
# coefficients) and, for each column that changes with the gene, the multiplier in each gene
# (`by_gene`, functions x genes).
resolve_functions <- function(fit, functions) {
  check_table_size(nrow(functions), length(fit$targets))
  model <- fit$model
  n_shared <- ncol(model$design$basis)
  estimable <- is_estimable(model, functions)
  functions[!estimable, ] <- 0
  by_gene <- lapply(seq_along(fit$at_grid), function(k) {
    weights <- functions[, n_shared + (k - 1) * gene_block_size(model) + seq_len(gene_block_size(model)), drop = FALSE]
    used <- which(colSums(weights != 0) > 0)
    multiplier <- weights[, used, drop = FALSE] %*% rbind(fit$at_grid[[k]], 1)[used, , drop = FALSE]
    multiplier[, is.na(fit$engine$coefficients[length(model$design$kept) + k, ])] <- 0
    unname(multiplier)
  })
  list(shared = unname(functions[, model$design$kept, drop = FALSE]), by_gene = by_gene, estimable = estimable)
}

max_table_rows <- 5e7

check_table_size <- function(n_functions, n_genes) {
  if (as.numeric(n_functions) * n_genes > max_table_rows) {
    abort_smide(
      c(
        "{n_functions} contrasts of {n_genes} genes are more than one table can hold ({max_table_rows / 1e6} million).",
        i = "Choose a term with fewer levels, compare each level with the rest, or ask for fewer genes at a time."
      ),
      "limit",
      call = NULL
    )
  }
}

# Returns `estimate`, `se`, `df` and `status`, and the `parts` that `test_functions()` goes on with.
estimate_functions <- function(fit, functions) {
  parts <- resolve_functions(fit, functions)
  estimate <- function_values(fit, parts)
  forms <- covariance_forms(fit, parts)
  variance <- forms$variance
  status <- matrix("ok", nrow(estimate), ncol(estimate))
  status[is_separated(fit, parts)] <- "separation"
  status[which(variance <= 0)] <- "constant_covariate"
  status[is.na(estimate + variance)] <- "not_estimable"
  status[, !has_estimates(fit)] <- rep(fit$engine$status[!has_estimates(fit)], each = nrow(status))
  absent <- status != "ok" & status != "separation"
  estimate[absent] <- variance[absent] <- NA
  df <- function_df(fit, parts, forms$spread / variance^2)
  df[absent] <- NA
  list(estimate = estimate, se = sqrt(variance), df = df, status = status, parts = parts)
}

function_values <- function(fit, parts) {
  coefficients <- fit$engine$coefficients
  coefficients[is.na(coefficients)] <- 0
  values <- linear_forms(parts, coefficients)
  values[!parts$estimable, ] <- NA
  values[, !has_estimates(fit)] <- NA
  values
}

# The `variance` c'Vc of each function c, and its `spread`, sum_k (c'D_k c)^2. Genes with estimates are taken a few at
# a time, since their covariances may be packed.
covariance_forms <- function(fit, parts) {
  variance <- spread <- matrix(NA_real_, nrow(parts$shared), length(fit$targets))
  n_entries <- nrow(fit$engine$coefficients)^2
  fitted <- which(has_estimates(fit))
  for (genes in split(fitted, (seq_along(fitted) - 1L) %/% as.integer(ceiling(2e5 / n_entries)))) {
    own <- gene_covariances(fit$engine, genes)
    variance[, genes] <- quadratic_forms(parts, own$covariance, genes)
    squares <- lapply(seq_len(nrow(own$spread) / n_entries), function(k) {
      quadratic_forms(parts, own$spread[(k - 1) * n_entries + seq_len(n_entries), , drop = FALSE], genes)^2
    })
    spread[, genes] <- Reduce(`+`, squares, 0)
  }
  list(variance = variance, spread = spread)
}

# Satterthwaite's 2 / `spread`, where that is relative to the squared variance, within the caps that the design sets.
function_df <- function(fit, parts, spread) {
  df <- outer(design_df(fit$model, parts$shared), residual_df(fit), pmin)
  pmin(df, bounded_satterthwaite(2 / spread))
}

# A variance estimate rests on at least one comparison. The approximation can fall below that
# when the likelihood is flat, and the t distribution then has no usable quantiles.
bounded_satterthwaite <- function(df) pmax(df, 1)

design_df <- function(model, shared) {
  df <- rep(Inf, nrow(shared))
  for (cap in model$df_caps) df <- pmin(df, ifelse(touches(shared, cap$directions), cap$df, Inf))
  df
}

residual_df <- function(fit) {
  if (fit$model$family != "gaussian") {
    return(rep(Inf, length(fit$targets)))
  }
  length(fit$model$rows) - colSums(!is.na(fit$engine$coefficients))
}

# Adds `statistic` and `p_value` to the estimates. Where the maximum-likelihood estimate is
# infinite the Wald test has no power, so the likelihood ratio takes its place where there is one.
test_functions <- function(fit, functions) {
  result <- estimate_functions(fit, functions)
  result$statistic <- result$estimate / result$se
  result$p_value <- 2 * stats::pt(-abs(result$statistic), result$df)
  separated <- result$status == "separation"
  if (any(separated)) {
    tests <- match_tests(fit$model$tests, function_directions(result$parts))
    ratio <- fit$engine$likelihood_ratio[tests, , drop = FALSE]
    ratio <- data.table::fcoalesce(ratio, approximate_ratios(fit, result))
    replaced <- separated & !is.na(ratio)
    result$p_value[replaced] <- stats::pf(ratio[replaced], 1, result$df[replaced], lower.tail = FALSE)
  }
  trimmed <- trimmed_values(fit, result$parts) * sign(result$estimate)
  is_lost <- trimmed < abs(result$estimate) / 2 & trimmed < stats::qnorm(0.975) * result$se
  result$status[which(result$p_value < 0.05 & is_lost)] <- "outlier"
  result$status[is_unreplicated(fit$model, result$parts$shared) & !is.na(result$p_value)] <- "no_replicates"
  result$p_value[result$status %in% c("outlier", "no_replicates")] <- NA
  result
}

# The functions' values with each gene's outlying counts cut down; NA for a gene that has none. A hit is an outlier
# if that takes more than half of its estimate, and leaves too little to be a hit.
trimmed_values <- function(fit, parts) {
  coefficients <- fit$engine[["trimmed_coefficients"]] %||% (NA * fit$engine$coefficients)
  has_outliers <- colSums(!is.na(coefficients)) > 0
  coefficients[is.na(coefficients) & rep(has_outliers, each = nrow(coefficients))] <- 0
  linear_forms(parts, coefficients)
}

# Whether each function compares units that are too few to be replicates.
is_unreplicated <- function(model, shared) {
  touches(shared, model[["unreplicated"]] %||% matrix(0, ncol(shared), 0))
}

# The standard error of log(first / second) by the delta method, for means on the data's own scale.
# `variance` is that of their difference.
log_ratio_se <- function(first, second, variance) {
  covariance <- (first$se^2 + second$se^2 - variance) / 2
  relative <- (first$se / first$estimate)^2 + (second$se / second$estimate)^2
  sqrt(pmax(relative - 2 * covariance / (first$estimate * second$estimate), 0))
}

# The observed sum, number above zero, number of cells and their `size` in mean cells, on one side of each contrast.
side_counts <- function(fit, weights, means) {
  strata <- ((weights != 0 & !is.na(weights)) %*% means$strata > 0) + 0
  list(
    sum = strata %*% fit$engine$stratum_sums,
    positive = strata %*% fit$engine$stratum_positive,
    n_cells = as.integer(strata %*% fit$model$strata$n_cells),
    size = drop(strata %*% (fit$model$strata[["size"]] %||% fit$model$strata$n_cells))
  )
}
