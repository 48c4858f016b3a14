# Dense versions of the spatial models, written from their formulas alone.

field_cells <- function(n_cells = 300, n_samples = 1, seed = 1) {
  withr::local_seed(seed)
  cells <- data.frame(
    cell_ID = paste0("c", seq_len(n_cells)), x = stats::runif(n_cells), y = stats::runif(n_cells),
    slide = rep_len(letters[seq_len(n_samples)], n_cells), total = stats::runif(n_cells, 50, 150)
  )
  cells$niche <- factor(ifelse(sin(9 * cells$x) + cos(7 * cells$y) > 0, "b", "a"))
  cells
}

exponential_covariance <- function(places, sample, variance, range) {
  variance * exp(-as.matrix(stats::dist(places)) / range) * outer(sample, sample, "==")
}

field_counts <- function(cells, n_genes = 1, rate = 0.03, size = 4, seed = 2) {
  withr::local_seed(seed)
  root <- chol(exponential_covariance(cells[c("x", "y")], cells$slide, 0.6, 0.3) + diag(1e-9, nrow(cells)))
  means <- rate * cells$total * exp(crossprod(root, matrix(stats::rnorm(nrow(cells) * n_genes), nrow(cells))))
  counts <- stats::rnbinom(length(means), mu = means, size = size)
  matrix(counts, n_genes, byrow = TRUE, dimnames = list(paste0("g", seq_len(n_genes)), cells$cell_ID))
}

fit_field <- function(counts, cells, name, ..., family = "nbinom2") {
  field <- list(name = name, x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "slide", ...)
  formula <- if (family == "gaussian") ~niche else ~ niche + offset(log(total))
  smi_de(counts, cells, formula, family = family, spatial_model = field, verbose = FALSE)$results
}

# The cells x nodes matrix that takes a field to the cells.
field_loadings <- function(fit) field_at_cells(fit$model$field, diag(nrow(fit$model$field$geometry$nodes)))

# The Laplace approximation of the restricted likelihood for a field with the covariance `prior` at its nodes.
# `dispersion` is the size, or the residual variance. `effect` and `se` are those of the niche, at the joint mode.
dense_laplace <- function(y, cells, loadings, prior, family, dispersion) {
  design <- cbind(1, cells$niche == "b", loadings %*% t(chol(prior)))
  penalty <- rep(0:1, c(2, ncol(prior)))
  at <- function(eta) {
    mu <- cells$total * exp(eta)
    switch(family,
      gaussian = list(stats::dnorm(y, eta, sqrt(dispersion), log = TRUE), (y - eta) / dispersion, 1 / dispersion),
      poisson = list(stats::dpois(y, mu, log = TRUE), y - mu, mu),
      nbinom2 = list(
        stats::dnbinom(y, mu = mu, size = dispersion, log = TRUE), (y - mu) / (1 + mu / dispersion),
        mu * (1 + y / dispersion) / (1 + mu / dispersion)^2
      )
    )
  }
  latent <- c(log(sum(y) / sum(cells$total)), numeric(ncol(design) - 1))
  repeat {
    terms <- at(drop(design %*% latent))
    root <- chol(crossprod(design * sqrt(terms[[3]])) + diag(penalty))
    step <- backsolve(root, forwardsolve(t(root), crossprod(design, terms[[2]]) - penalty * latent))
    if (max(abs(step)) < 1e-7) break
    latent <- latent + drop(step) / max(1, abs(step))
  }
  list(
    log_likelihood = sum(terms[[1]]) - sum(penalty * latent^2) / 2 - sum(log(diag(root))) + log(2 * pi),
    effect = latent[2], se = sqrt(chol2inv(root)[2, 2])
  )
}

# The estimate and standard error of the niche effect in each gene.
niche_effect <- function(fit) {
  size <- nrow(fit$engine$coefficients)
  list(effect = fit$engine$coefficients[2, ], se = sqrt(fit$engine$covariance[size + 2, ]))
}

expect_same_effect <- function(ours, oracle, gap, ratio) {
  expect_lt(max(abs(ours$effect - oracle$effect) / oracle$se), gap)
  expect_lt(max(abs(ours$se / oracle$se - 1)), ratio)
}
