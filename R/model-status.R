# Why a gene can have no estimates.

failure_reasons <- c(
  no_counts = "no counts in the modeled cells",
  no_variation = "the same value in every modeled cell",
  not_converged = "the fit did not converge",
  singular = "the predictors cannot be told apart for this gene",
  undefined_covariate = "a transform of a neighbor variable is not finite in every cell",
  internal_error = "an internal error"
)
