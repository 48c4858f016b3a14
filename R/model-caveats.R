# What is known to make a model's p-values too small. The rates are from validation/simulation.R.

liberal_fields <- c(
  none = "Without a spatial field, genes that merely vary in space come out significant: 85% of null genes",
  clusters = "Independent clusters suit ranking genes, not testing them: 35% of null genes",
  bym2 = "BYM2 suits ranking genes, not testing them: 18% of null genes",
  spde = "The Bayesian field is a little liberal, with counts or the Gaussian family: 7% of null genes"
)

# `field` is the name of a spatial model, or "none".
model_caveats <- function(family, field) {
  caveats <- c(
    unname(liberal_fields[intersect(field, names(liberal_fields))]),
    if (family == "poisson") "The Poisson family ignores overdispersion: 32% of overdispersed null genes"
  )
  paste(caveats, "had p < 0.05 in simulations.", recycle0 = TRUE)
}
