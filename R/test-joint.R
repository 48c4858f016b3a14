# The Wald F test that all rows of `functions` are zero, for each gene.
#
# With the r contrasts C scaled so that C V C' is the identity, F = |C b|^2 / r, and the denominator
# degrees of freedom are 2 r / sum_k |C D_k C'|^2. That is Satterthwaite's value for one contrast and
# the exact one in a balanced design, and it does not depend on which level is the reference.
test_jointly <- function(fit, functions) {
  n_genes <- length(fit$targets)
  status <- ifelse(has_estimates(fit), "not_estimable", fit$engine$status)
  rank <- statistic <- df <- p_value <- rep(NA_real_, n_genes)
  if (nrow(functions) > 0) {
    parts <- resolve_functions(fit, functions)
    estimates <- function_values(fit, parts)
    genes <- which(!is.na(colSums(estimates)))
    tests <- vapply(genes, function(gene) joint_statistic(fit, parts, estimates[, gene], gene), numeric(3))
    rank[genes] <- tests[1, ]
    statistic[genes] <- tests[2, ]
    df[genes] <- pmin(tests[3, ], min(design_df(fit$model, parts$shared)), residual_df(fit)[genes])
    status[genes] <- ifelse(colSums(is_separated(fit, parts))[genes] > 0, "separation", "ok")
    status[genes[is.na(tests[1, ])]] <- "constant_covariate"
    separated <- which(status == "separation")
    if (length(separated) > 0) {
      ratio <- fit$engine$likelihood_ratio[match_joint_test(fit$model$tests, function_directions(parts)), separated]
      statistic[separated] <- ifelse(is.na(ratio), statistic[separated], ratio / rank[separated])
    }
    p_value <- stats::pf(statistic, rank, df, lower.tail = FALSE)
    trimmed <- trimmed_values(fit, parts)
    for (gene in which(p_value < 0.05 & !is.na(colSums(trimmed)))) {
      left <- joint_statistic(fit, parts, trimmed[, gene], gene)[2]
      if (left < statistic[gene] / 4 && left * rank[gene] < stats::qchisq(0.95, rank[gene])) status[gene] <- "outlier"
    }
    status[any(is_unreplicated(fit$model, parts$shared)) & !is.na(p_value)] <- "no_replicates"
    p_value[status %in% c("outlier", "no_replicates")] <- NA
  }
  list(numerator_df = rank, df = df, statistic = statistic, p_value = p_value, status = status)
}

# The rank, F statistic and Satterthwaite degrees of freedom in one gene.
joint_statistic <- function(fit, parts, estimate, gene) {
  contrasts <- do.call(cbind, c(list(parts$shared), lapply(parts$by_gene, function(multiplier) multiplier[, gene])))
  size <- ncol(contrasts)
  own <- gene_covariances(fit$engine, gene)
  covariance <- contrasts %*% tcrossprod(matrix(own$covariance, size), contrasts)
  variance <- diag(covariance)
  if (!any(variance > 0)) {
    return(rep(NA_real_, 3))
  }
  scale <- ifelse(variance > 0, 1 / sqrt(variance), 0)
  axes <- eigen(covariance * tcrossprod(scale), symmetric = TRUE)
  kept <- axes$values > 1e-11 * axes$values[1]
  whitening <- t(axes$vectors[, kept, drop = FALSE] * scale) / sqrt(axes$values[kept])
  contrasts <- whitening %*% contrasts
  spreads <- matrix(own$spread, size^2)
  spread <- 0
  for (k in seq_len(ncol(spreads))) {
    spread <- spread + sum((contrasts %*% tcrossprod(matrix(spreads[, k], size), contrasts))^2)
  }
  squares <- approximate_joint_ratio(fit, gene, contrasts, drop(whitening %*% estimate))
  c(sum(kept), squares / sum(kept), bounded_satterthwaite(2 * sum(kept) / spread))
}
