# Why a gene can have no estimates.

failure_reasons <- c(
  no_counts = "no counts in the modeled cells",
  no_variation = "the same value in every modeled cell",
  not_converged = "the fit did not converge",
  singular = "the predictors cannot be told apart for this gene",
  undefined_covariate = "a transform of a neighbor variable is not finite in every cell",
  internal_error = "an internal error"
)

warn_failed_genes <- function(status) {
  n_failed <- table(status[status %in% names(failure_reasons)])
  if (length(n_failed) > 0) {
    totals <- stats::setNames(paste0(n_failed, ": ", failure_reasons[names(n_failed)], "."), rep("*", length(n_failed)))
    warn_smide(c("{sum(n_failed)} of {length(status)} gene{?s} could not be fitted.", totals), "failed_genes")
  }
}
