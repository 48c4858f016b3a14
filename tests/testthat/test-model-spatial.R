# The cells of a fit, with its clusters' centers as columns, so that they can be given back as the model.
with_centers <- function(cells, fit) {
  geometry <- fit$model$field$geometry
  cells[c("cx", "cy")] <- geometry$nodes[geometry$loadings, ]
  cells
}

fit_centers <- function(counts, cells, ...) {
  fit_field(counts, cells, "GP_Matern", spatial_random_effect = ~ Matern(1 | cx + cy %in% slide), ...)
}

test_that("the GP finds the maximum of a dense restricted likelihood, in every family and over two samples", {
  cells <- field_cells(n_samples = 2)
  counts <- field_counts(cells, rate = 0.1)
  cells <- with_centers(cells, fit_field(counts, cells, "GP_Matern"))
  for (family in c("nbinom2", "poisson", "gaussian")) {
    fit <- fit_centers(counts, cells, family = family)
    geometry <- fit$model$field$geometry
    dense <- function(logs) {
      prior <- exponential_covariance(geometry$nodes, geometry$sample, exp(logs[1]), exp(logs[2]))
      dense_laplace(counts[1, ], cells, field_loadings(fit), prior, family, exp(logs[3]))
    }
    start <- switch(family, nbinom2 = c(0, -1, 1), poisson = c(0, -1), gaussian = c(5, -1, 5))
    best <- stats::optim(start, function(logs) -dense(logs)$log_likelihood)
    expect_lt(abs(fit$engine$log_likelihood + best$value), 0.05)
    expect_same_effect(niche_effect(fit), dense(best$par), gap = 0.05, ratio = 0.01)
    # The variance and the range lie on a ridge, so they are judged by the likelihood that they reach.
    ours <- log(c(fit$engine$field_sd^2, fit$engine$field_range, fit$engine$dispersion))
    expect_lt(-best$value - dense(ours)$log_likelihood, 0.01)
  }
})

test_that("the GP agrees with spaMM", {
  cells <- utils::read.csv(shared_file("reference", "gp_input.csv"))
  reference <- utils::read.csv(shared_file("reference", "gp_spamm.csv"))
  for (rows in split(reference, reference[c("family", "method")], drop = TRUE)) {
    counts <- t(as.matrix(data.frame(cells[rows$gene], row.names = cells$cell_ID)))
    fit <- smi_de(counts, cells, ~ niche + offset(log(total_counts)),
      family = if (rows$family[1] == "poisson") "poisson" else "nbinom2", verbose = FALSE,
      spatial_model = list(
        name = "GP_Matern", method = rows$method[1], spatial_random_effect = ~ Matern(1 | cluster_x + cluster_y)
      )
    )
    summary <- results(fit, "model_summary")[[1]]
    terms <- c(intercept = "(Intercept)", b_mid = "nicheb_mid", c_far = "nichec_far")
    for (name in names(terms)) {
      ours <- summary[summary$term == terms[[name]], ]
      oracle <- list(effect = rows[[paste0("beta_", name)]], se = rows[[paste0("se_", name)]])
      expect_same_effect(list(effect = ours$est, se = ours$se), oracle, gap = 0.1, ratio = 0.05)
    }
  }
})

test_that("the variation inside clusters widens the standard error as dense algebra says", {
  cells <- field_cells(n_cells = 600)
  counts <- field_counts(cells, size = Inf, rate = 1)
  fit <- fit_field(counts, cells, "GP_Matern", family = "gaussian", k = 100)
  plain <- fit_centers(counts, with_centers(cells, fit), family = "gaussian")
  expect_equal(niche_effect(fit)$effect, niche_effect(plain)$effect, tolerance = 1e-6)

  variance <- fit$engine$field_sd^2
  range <- fit$engine$field_range
  noise <- fit$engine$dispersion
  cluster <- fit$model$field$geometry$loadings
  design <- cbind(1, cells$niche == "b")
  modeled <- exponential_covariance(with_centers(cells, fit)[c("cx", "cy")], cells$slide, variance, range)
  weighted <- solve(modeled + diag(noise, nrow(cells)), design)
  influence <- (weighted %*% solve(crossprod(design, weighted)))[, 2]
  # The engine doubles the fitted variance between cells.
  between <- exponential_covariance(cells[c("x", "y")], cells$slide, 2 * variance, range)
  together <- outer(cluster, cluster, "==") & upper.tri(between)
  between <- between - diag(min(noise, 2 * variance - mean(between[together])), nrow(cells))
  spread <- function(weights) drop(weights %*% between %*% weights)
  omitted <- spread(influence) - spread(stats::ave(influence, cluster))
  expect_gt(omitted, 0.1 * niche_effect(plain)$se^2)
  expect_equal(niche_effect(fit)$se, sqrt(niche_effect(plain)$se^2 + omitted), tolerance = 0.05)
})

test_that("the shortcuts change estimates by less than 0.1 SE", {
  tissue <- simulate_tissue(17000, 6, "tumor", mean_count = 3, marker_fraction = 0, field_sd = 0.8)
  cells <- transform(tissue$cells, slide = "a", total = total_counts)
  quick <- fit_field(tissue$counts, cells, "GP_Matern")
  full <- fit_field(tissue$counts, cells, "GP_Matern", shortcuts = FALSE)
  expect_true(quick$model$field$geometry$options$tiled)
  expect_lt(sum(quick$engine$iterations), sum(full$engine$iterations))
  expect_same_effect(niche_effect(quick), niche_effect(full), gap = 0.1, ratio = 0.02)
})

test_that("a range far beyond the first guess is found in a few steps", {
  tissue <- simulate_tissue(17000, 8, "tumor", mean_count = 1, marker_fraction = 0, leakage = 0, field_range = 1.5)
  cells <- transform(tissue$cells, slide = "a", total = size_factor)
  fit <- fit_field(tissue$counts, cells, "GP_Matern")
  expect_gt(stats::median(fit$engine$field_range), 0.5)
  expect_lt(mean(fit$engine$iterations), 6)
})

# The posterior of the niche effect and of the field's SD, summed over a grid of the log SD and a second parameter.
posterior_by_grid <- function(counts, cells, fit, second, unit_prior, log_prior) {
  grid <- expand.grid(log_sd = seq(-1.4, 1.4, by = 0.14), second = second)
  priors <- lapply(second, unit_prior)
  loadings <- field_loadings(fit)
  at <- data.table::rbindlist(Map(function(log_sd, k) {
    dense_laplace(counts[1, ], cells, loadings, exp(2 * log_sd) * priors[[k]], "poisson")
  }, grid$log_sd, match(grid$second, second)))
  # By default, half of the prior lies above an SD of 0.5.
  log_weight <- at$log_likelihood + grid$log_sd - 2 * log(2) * exp(grid$log_sd) + log_prior(grid$second)
  average <- function(values) stats::weighted.mean(values, exp(log_weight - max(log_weight)))
  effect <- average(at$effect)
  list(effect = effect, se = sqrt(average(at$se^2 + (at$effect - effect)^2)), field_sd = average(exp(grid$log_sd)))
}

# The edges of triangles whose circle holds no other point, less those three times longer than both ends' spacing.
delaunay_pairs <- function(points) {
  lifted <- rowSums(points^2)
  is_empty <- function(corners) {
    all(lifted - cbind(1, points) %*% solve(cbind(1, points[corners, ]), lifted[corners]) > -1e-9)
  }
  triangles <- utils::combn(nrow(points), 3)
  triangles <- triangles[, apply(triangles, 2, is_empty)]
  edges <- unique(t(cbind(triangles[1:2, ], triangles[2:3, ], triangles[-2, ])))
  span <- as.matrix(stats::dist(points))[edges]
  spacing <- c(tapply(c(span, span), c(edges), function(own) sort(own)[1 + (length(own) > 2)]))
  edges[span <= 3 * pmax(spacing[edges[, 1]], spacing[edges[, 2]]), ]
}

test_that("the BYM2 posterior matches dense quadrature", {
  cells <- field_cells(n_cells = 200)
  counts <- field_counts(cells, size = Inf, rate = 0.1)
  fit <- fit_field(counts, cells, "BYM2", family = "poisson")
  nodes <- fit$model$field$geometry$nodes
  adjacent <- matrix(0, nrow(nodes), nrow(nodes))
  adjacent[delaunay_pairs(nodes)] <- 1
  laplacian <- diag(rowSums(adjacent + t(adjacent))) - adjacent - t(adjacent)
  smooth <- solve(laplacian * exp(mean(log(diag(MASS::ginv(laplacian))))) + diag(nrow(nodes)) / nrow(nodes))
  mixture <- function(logit) stats::plogis(logit) * smooth + stats::plogis(-logit) * diag(nrow(nodes))
  divergence <- Vectorize(function(logit) {
    sqrt(sum(diag(mixture(logit))) - nrow(nodes) - c(determinant(mixture(logit))$modulus))
  })
  # By default, two thirds of the prior lie below a mixing of one half.
  log_prior <- function(logit) {
    log(divergence(logit + 1e-3) - divergence(logit)) - log(3) * divergence(logit) / divergence(0)
  }
  oracle <- posterior_by_grid(counts, cells, fit, seq(-4, 8, by = 0.75), mixture, log_prior)
  expect_same_effect(niche_effect(fit), oracle, gap = 0.05, ratio = 0.03)
  expect_equal(fit$engine$field_sd, oracle$field_sd, tolerance = 0.05)
})

test_that("the SPDE posterior matches dense quadrature", {
  cells <- field_cells(n_cells = 200)
  counts <- field_counts(cells, size = Inf, rate = 0.1)
  fit <- fit_field(counts, cells, "GP_INLA", family = "poisson", prior.range.inlaprior = c(0.5, 0.5))
  mesh <- fit$model$field$geometry
  mass <- numeric(nrow(mesh$nodes))
  stiffness <- diag(mass)
  for (corners in asplit(mesh$triangles, 1)) {
    plane <- cbind(1, mesh$nodes[corners, ])
    area <- abs(det(plane)) / 2
    mass[corners] <- mass[corners] + area / 3
    stiffness[corners, corners] <- stiffness[corners, corners] + area * crossprod(solve(plane)[-1, ])
  }
  matern <- function(log_range) {
    kappa <- sqrt(8) / exp(log_range)
    4 * pi * kappa^2 * crossprod(solve(stiffness + diag(kappa^2 * mass)) * sqrt(mass))
  }
  log_prior <- function(log_range) -log_range - log(2) * 0.5 / exp(log_range)
  oracle <- posterior_by_grid(counts, cells, fit, seq(-2.2, 1.2, by = 0.2), matern, log_prior)
  expect_same_effect(niche_effect(fit), oracle, gap = 0.05, ratio = 0.03)
  expect_equal(fit$engine$field_sd, oracle$field_sd, tolerance = 0.05)
})

test_that("every model fits holes, islands, lines and repeated positions", {
  cells <- field_cells(n_cells = 400)
  shapes <- list(
    hole = cells[(cells$x - 0.5)^2 + (cells$y - 0.5)^2 > 0.09, ], islands = transform(cells, x = x + 30 * (x > 0.5)),
    line = transform(cells, y = 0.3 * x), repeats = transform(cells, x = round(x, 1), y = round(y, 1))
  )
  for (shape in shapes) {
    counts <- field_counts(shape, 3)
    for (name in spatial_model_names) {
      fit <- fit_field(counts, shape, name)
      expect_identical(fit$engine$status, rep("ok", 3))
      expect_lt(max(abs(niche_effect(fit)$effect) / niche_effect(fit)$se), 5)
      # The counts alone give an error near 0.08. The field's whole SD is 0.77, and a mean of it varies less.
      expect_true(all(niche_effect(fit)$se > 0.05 & niche_effect(fit)$se < 0.4))
    }
  }
})

test_that("settings that cannot work are refused by name", {
  cells <- field_cells(50)
  refuse <- function(pattern, ...) {
    expect_error(fit_field(field_counts(cells), cells, ...), pattern, class = "smide_error")
  }
  refuse("name", "GP_Matter")
  refuse("k_prop_n", "GP_Matern", k_prop_n = 2)
  refuse("shortcuts", "GP_Matern", shortcuts = "yes")
  refuse("R-INLA", "GP_INLA", mesh = list())
  refuse("prior.sigma", "BYM2", prior.sigma.inlaprior = c(1, 2))
})

test_that("genes with a few counts in a few cells converge, and none gets a tiny p-value", {
  cells <- field_cells(n_cells = 70)
  withr::local_seed(3)
  counts <- matrix(stats::rpois(400 * 70, 0.04), 400, dimnames = list(paste0("g", 1:400), cells$cell_ID))
  # A skewed covariate all but separates such genes.
  cells$leak <- stats::rexp(70)^3
  fit <- suppressWarnings(smi_de(counts[rowSums(counts) > 0, ], cells, ~ niche + leak + offset(log(total)),
    spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y"), verbose = FALSE
  ))
  table <- test_contrasts(fit)
  expect_false(any(table$status == "not_converged"))
  # One count at the covariate's very end can leave the coefficients without a usable covariance.
  expect_setequal(table$status[rowSums(counts[table$target, ]) > 1], c("ok", "separation"))
  expect_gt(min(table$p_value, na.rm = TRUE), 1e-4)
})
