# The families that the engine fits. `variance(mean, dispersion)` takes the dispersion as the engine reports it.
families <- list(
  nbinom2 = list(
    label = "Negative binomial", link = "log", has_dispersion = TRUE,
    variance = function(mean, size) mean + mean^2 / size
  ),
  poisson = list(label = "Poisson", link = "log", has_dispersion = FALSE, variance = function(mean, unused) mean),
  gaussian = list(
    label = "Gaussian", link = "identity", has_dispersion = TRUE,
    variance = function(mean, variance) rep(variance, length(mean))
  )
)

# The name of the family that the user gave as a name, a family function or a family object.
resolve_family <- function(family, call) {
  if (is.function(family)) family <- tryCatch(family(), error = function(condition) family)
  if (inherits(family, "family")) {
    has_usual_link <- identical(family$link, families[[family$family]]$link)
    family <- if (has_usual_link) family$family else paste0(family$family, "(", family$link, ")")
  }
  match_choice(family, names(families), "family", call)
}

inverse_link <- function(model) if (families[[model$family]]$link == "log") exp else identity
