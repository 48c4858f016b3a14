# Summaries for Bayesian fields, where a contrast's posterior is `estimate + se * t(df)`.

# The Savage-Dickey log Bayes factor for a contrast with the prior Normal(0, prior_sd^2) against
# a contrast of zero. The fit uses a flat prior, so its posterior t(d) is the contrast's marginal
# likelihood, and the ratio of prior to posterior density at zero is
#   integral of t(d) Normal(d; 0, prior_sd^2) over d, divided by t(0).
# A t variable is normal with variance se^2 / w, w ~ Gamma(df / 2, rate df / 2), which leaves a
# smooth integral over log(w) for the trapezoid rule.
log_bayes_factor <- function(estimate, se, df, prior_sd) {
  shape <- pmin(df, 1e7) / 2
  width <- sqrt(trigamma(shape))
  largest <- -Inf
  total <- normalizer <- 0
  for (node in seq(-12, 5, by = 0.25)) {
    log_w <- node * width
    log_weight <- shape * (log_w - expm1(log_w))
    term <- log_weight + stats::dnorm(estimate, 0, sqrt(prior_sd^2 + se^2 * exp(-log_w)), log = TRUE)
    previous <- largest
    largest <- pmax(term, largest)
    total <- total * exp(previous - largest) + exp(term - largest)
    normalizer <- normalizer + exp(log_weight)
  }
  largest + log(total / normalizer) - stats::dt(estimate / se, df, log = TRUE) + log(se)
}

# `prior_sd` is in log fold changes for counts and in residual SDs for the Gaussian family.
contrast_bayes_factor <- function(fit, result, prior_sd) {
  if (fit$model$family == "gaussian") {
    prior_sd <- prior_sd * rep(sqrt(fit$engine$dispersion), each = nrow(result$estimate))
  }
  as.vector(log_bayes_factor(result$estimate, result$se, result$df, prior_sd))
}

# The columns `mean, sd, <quantiles>, mode, kld`. `inverse` is applied to all but `sd` and `kld`.
posterior_columns <- function(estimate, se, df, quantiles, inverse = identity) {
  estimate <- as.vector(estimate)
  se <- as.vector(se)
  df <- as.vector(df)
  points <- lapply(quantiles, function(level) inverse(estimate + se * t_quantile(level, df)))
  c(
    list(mean = inverse(estimate), sd = se / sqrt(pmax(1 - 2 / df, 0))),
    stats::setNames(points, quantile_names(quantiles)),
    list(mode = inverse(estimate), kld = 0 * estimate)
  )
}

# The same columns for parameters with a known `mean` and `sd`: log-normal, or beta where `is_share`.
matched_posterior_columns <- function(mean, sd, is_share, quantiles) {
  sd[!is.finite(sd)] <- NA
  spread <- sqrt(log1p((sd / mean)^2))
  columns <- posterior_columns(log(abs(mean)) - spread^2 / 2, spread, Inf, quantiles, exp)
  mode <- ifelse(is.na(spread), mean, mean * exp(-1.5 * spread^2))
  columns[c("mean", "sd", "mode", "kld")] <- list(mean, sd, mode, rep(NA_real_, length(mean)))
  share <- mean[is_share]
  size <- pmin(pmax(share * (1 - share) / sd[is_share]^2 - 1, 1), 1e6)
  for (k in seq_along(quantiles)) {
    columns[[2 + k]][is_share] <- suppressWarnings(stats::qbeta(quantiles[k], share * size, (1 - share) * size))
  }
  columns$mode[is_share] <- ifelse(size > 2, pmin(pmax((share * size - 1) / (size - 2), 0), 1), round(share))
  columns
}

quantile_names <- function(quantiles) paste0(vapply(quantiles, format, "", digits = 7, scientific = 0L), "quant")

# `qt()` is slow, and most fits have few distinct degrees of freedom.
t_quantile <- function(level, df) {
  distinct <- unique(as.vector(df))
  stats::qt(level, distinct)[match(df, distinct)]
}
