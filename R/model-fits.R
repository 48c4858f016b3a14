# A model's fit to some genes, as `fit_model()` returns it: joining, subsetting and reading it.

# Joins fits of one model to different genes.
bind_model_fits <- function(fits) {
  bind_part <- function(part) do.call(Map, c(list(cbind), unname(lapply(fits, `[[`, part))))
  list(
    model = fits[[1]]$model,
    targets = unlist(lapply(fits, `[[`, "targets"), use.names = FALSE),
    engine = bind_fits(unname(lapply(fits, `[[`, "engine"))),
    at_grid = bind_part("at_grid"),
    numbers = bind_part("numbers")
  )
}

subset_model_fit <- function(fit, positions) {
  if (identical(positions, seq_along(fit$targets))) {
    return(fit)
  }
  pick <- function(values) values[, positions, drop = FALSE]
  fit$targets <- fit$targets[positions]
  fit$engine <- subset_fits(fit$engine, positions)
  fit$at_grid <- lapply(fit$at_grid, pick)
  fit$numbers <- lapply(fit$numbers, pick)
  fit
}

has_estimates <- function(fit) fit$engine$status %in% c("ok", "separation")

# The mean, SD or step of a numeric predictor: one value, or one per gene.
number_summary <- function(fit, predictor, what) {
  fit$model$numbers[[predictor]][[what]] %||% fit$numbers[[predictor]][match(what, c("mean", "sd", "step")), ]
}

has_random_effects <- function(model) length(model$random) > 0 || !is.null(model$field)

is_bayesian <- function(model) isTRUE(model$field$bayesian)
