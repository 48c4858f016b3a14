# The prior of a variance between units, learned from the genes' likelihoods of it.
#
# The log variance is normal around a quadratic trend in expression. A share of outlying genes has a wider normal,
# further up. The prior that is returned is the mean over the posterior of these settings, so that it widens as the
# genes grow fewer or say less.

# From an SD of 0.3% to the largest variance that the engine fits.
variance_grid <- exp(seq(-11.5, 2.75, by = 0.25))
variance_borders <- (log(variance_grid[-1]) + log(variance_grid[-length(variance_grid)])) / 2

# With fewer genes, each is tested on its own.
min_prior_genes <- 10

# Independent normal priors of the settings. `level`, `slope` and `bend` are the trend, in expression scaled to run
# from -1 to 1.
variance_settings <- data.frame(
  row.names = c("level", "slope", "bend", "log_sd", "logit_outliers", "log_outlier_shift"),
  mean = c(log(0.03), 0, 0, log(0.9), -3, log(2.5)),
  sd = c(3, 1, 0.5, 0.6, 0.8, 0.3)
)

# `likelihoods` is `variance_grid` x genes, and `expression` has a value per gene. Returns the `probabilities` of the
# grid (rows) at some levels of `expression`, the `typical` variance at each, and `n_genes`; or NULL.
learn_variance_prior <- function(likelihoods, expression) {
  usable <- is.finite(colSums(likelihoods) + expression)
  if (sum(usable) < min_prior_genes) {
    return(NULL)
  }
  expression <- expression[usable]
  ends <- stats::quantile(expression, c(0.02, 0.98), names = FALSE)
  # A narrow range of expression can show little of a trend.
  half_width <- max(diff(ends) / 2, 1)
  places <- seq(-1, 1, length.out = 9)
  marginal <- marginal_likelihood(likelihoods[, usable, drop = FALSE], (expression - mean(ends)) / half_width, places)
  # The settings are in units of their prior SDs.
  table_of <- function(settings) variance_table(variance_settings$mean + variance_settings$sd * settings, places)
  probabilities <- posterior_mean(table_of, marginal, nrow(variance_settings))
  list(
    expression = mean(ends) + half_width * places, probabilities = probabilities,
    typical = apply(probabilities, 2, function(chances) variance_grid[which.max(cumsum(chances) >= 0.5)]),
    n_genes = sum(usable)
  )
}

# The chance of each variance (rows) at each of the `places`. The ends of the grid take all that lies beyond them.
variance_table <- function(settings, places) {
  trend <- settings[1] + settings[2] * places + settings[3] * (places^2 - 1 / 3)
  from_trend <- matrix(variance_borders - rep(trend, each = length(variance_borders)), ncol = length(places))
  variance <- exp(2 * settings[4])
  outliers <- stats::plogis(settings[5])
  above <- (1 - outliers) * stats::pnorm(from_trend, 0, sqrt(variance), lower.tail = FALSE) +
    outliers * stats::pnorm(from_trend, exp(settings[6]), sqrt(variance + 1), lower.tail = FALSE)
  # The floor lets a gene's own data prevail, however far they are from all others'.
  rbind(1, above) - rbind(above, 0) + 1e-12
}

# A function that gives the log-likelihood of a table of chances, which is interpolated between its `places`.
marginal_likelihood <- function(likelihoods, at, places) {
  position <- stats::approx(places, seq_along(places), at, rule = 2)$y
  below <- pmin(floor(position), length(places) - 1)
  stretches <- lapply(split(seq_along(at), below), function(genes) {
    share <- position[genes] - below[genes]
    list(columns = below[genes[1]] + 0:1, likelihoods = t(likelihoods[, genes]), shares = cbind(1 - share, share))
  })
  function(table) {
    of_stretch <- function(one) sum(log(((one$likelihoods %*% table[, one$columns]) * one$shares) %*% c(1, 1)))
    sum(vapply(stretches, of_stretch, 0))
  }
}

# The posterior mean of `value_at(point)`, where the point's `size` variables have standard normal priors and the data
# have the `log_likelihood(value)`: importance sampling at fixed points, from a normal a little wider than Laplace's
# approximation.
posterior_mean <- function(value_at, log_likelihood, size, n_pairs = 100) {
  cost <- function(point, value = value_at(point)) sum(point^2) / 2 - log_likelihood(value)
  mode <- stats::nlminb(numeric(size), cost, lower = -8, upper = 8, control = list(rel.tol = 1e-12))$par
  axes <- eigen(stats::optimHess(mode, cost), symmetric = TRUE)
  root <- axes$vectors %*% (t(axes$vectors) * 1.2 / sqrt(pmax(axes$values, 0.5)))
  normal <- with_fixed_seed(1, matrix(stats::rnorm(size * n_pairs), size))
  normal <- cbind(normal, -normal)
  points <- lapply(seq_len(ncol(normal)), function(draw) mode + drop(root %*% normal[, draw]))
  values <- lapply(points, value_at)
  log_weights <- colSums(normal^2) / 2 - unlist(Map(cost, points, values))
  Reduce(`+`, Map(`*`, values, proportions(exp(log_weights - max(log_weights)))))
}
