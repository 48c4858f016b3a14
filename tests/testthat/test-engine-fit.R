# Cells of which those in niche "b" get more of a leak, and genes with the own rates `own` in the two niches.
leaky_study <- function(n_cells = 400, n_genes = 1, own = c(1, 1), group_sd = 0, n_groups = 20, seed = 1) {
  withr::local_seed(seed)
  in_b <- seq_len(n_cells) > n_cells / 2
  size <- stats::runif(n_cells, 0.5, 1.5)
  leak <- stats::rexp(n_cells) * ifelse(in_b, 1.4, 0.4)
  group <- ceiling(seq_len(n_cells) * n_groups / n_cells)
  counts <- t(replicate(n_genes, {
    mean <- size * own[1 + in_b] * exp(stats::rnorm(n_groups, sd = group_sd))[group] + leak
    stats::rnbinom(n_cells, mu = mean, size = 5)
  }))
  problem <- list(
    family = "nbinom2", method = "REML", cells = seq_len(n_cells), design = cbind(1, in_b), offset = log(size),
    strata = 1 + in_b, tests = list(cbind(0:1)),
    random = if (group_sd > 0) list(list(group = group, values = rep(1, n_cells))),
    background = list(kind = "dense", leak = rep(leak, n_genes))
  )
  list(problem = problem, counts = counts, leak = leak, group = group)
}

fit_leaky <- function(study) {
  engine_fit(study$problem, methods::as(study$counts + 0, "CsparseMatrix"), seq_len(nrow(study$counts)))
}

# The precision of the vague prior on the two coefficients: an SD of 5 for each niche.
vague_precision <- matrix(c(2, 1, 1, 1), 2) / 25

pooled_rate <- function(study) log((sum(study$counts) - sum(study$leak)) / sum(exp(study$problem$offset)))

test_that("a mean with a leak agrees with direct maximization", {
  study <- leaky_study(own = c(1, 2))
  design <- study$problem$design
  own_mean <- function(x) drop(exp(study$problem$offset + design %*% x[1:2]))
  posterior <- function(x) {
    away <- x[1:2] - c(pooled_rate(study), 0)
    sum(stats::dnbinom(study$counts[1, ], mu = own_mean(x) + study$leak, size = exp(x[3]), log = TRUE)) -
      sum(away * vague_precision %*% away) / 2
  }
  best <- stats::optim(numeric(3), posterior, method = "BFGS", control = list(fnscale = -1, reltol = 1e-14))$par
  study$problem$keep_effects <- TRUE
  fit <- fit_leaky(study)
  expect_close(c(fit$coefficients, log(fit$dispersion)), best)
  mean <- own_mean(best) + study$leak
  expect_close(fit$fitted, mean)
  information <- crossprod(own_mean(best) * design / sqrt(mean + mean^2 / exp(best[3])))
  expect_close(fit$covariance, solve(information + vague_precision))
})

test_that("the leak's error adds what refits with other leaks show", {
  for (family in c("nbinom2", "gaussian")) {
    study <- leaky_study(4000, group_sd = if (family == "nbinom2") 0.1 else 0)
    study$problem$family <- family
    design <- study$problem$design
    fit_with <- function(...) {
      study$problem$background <- list(kind = "dense", ...)
      fit_leaky(study)
    }
    plain <- fit_with(leak = study$leak)
    slopes <- sapply(1:2, function(k) fit_with(leak = study$leak * (1 + 0.01 * design[, k]))$coefficients) -
      c(plain$coefficients)
    error <- 0.3^2 * diag(1:0) + 0.2^2 * solve(crossprod(design) / 4000)
    added <- fit_with(leak = study$leak, level_sd = 0.3, tilt_sd = 0.2)$covariance - plain$covariance
    expect_close(added / 0.01, slopes %*% error %*% t(slopes) / 0.01^3, 0.1)
  }
})

test_that("with random effects it maximizes the dense Laplace approximation", {
  study <- leaky_study(group_sd = 0.5)
  study$problem[c("family", "keep_effects")] <- list("poisson", TRUE)
  y <- study$counts[1, ]
  design <- cbind(study$problem$design, diag(20)[study$group, ])
  laplace <- function(variance) {
    precision <- as.matrix(Matrix::bdiag(vague_precision, diag(20) / variance))
    x <- center <- c(pooled_rate(study), numeric(21))
    for (step in 1:60) {
      own <- drop(exp(study$problem$offset + design %*% x))
      mean <- own + study$leak
      information <- crossprod(own * design / sqrt(mean)) + precision
      x <- x + drop(solve(information, crossprod(design, own * (y / mean - 1)) - precision %*% (x - center))) / 2
    }
    value <- sum(stats::dpois(y, mean, log = TRUE)) - sum((x - center) * precision %*% (x - center)) / 2 -
      (20 * log(variance) + determinant(information)$modulus) / 2
    list(value = value, effects = x[-(1:2)], variances = diag(solve(information))[-(1:2)])
  }
  best <- stats::optimize(function(x) laplace(x)$value, c(0.01, 2), maximum = TRUE, tol = 1e-6)$maximum
  fit <- fit_leaky(study)
  expect_close(fit$random_covariance, best, 1e-3)
  expect_close(fit$random_effects, laplace(best)$effects, 1e-3)
  expect_close(fit$random_effect_variance, laplace(best)$variances, 1e-3)
})

test_that("the background removes over nine tenths of the fold change that a leak makes, with tiny groups too", {
  study <- leaky_study(2000, 50, own = c(0.7, 0.7), group_sd = 0.6, n_groups = 400)
  adjusted <- fit_leaky(study)
  study$problem$background <- NULL
  expect_lt(abs(mean(adjusted$coefficients[2, ])), 0.1 * mean(fit_leaky(study)$coefficients[2, ]))
})

test_that("a niche whose counts all leaked in, or that has none, gets a finite estimate", {
  for (group_sd in c(0, 0.3)) {
    study <- leaky_study(n_genes = 20, own = c(1, 0), group_sd = group_sd)
    study$counts[1, study$problem$strata == 2] <- 0
    study$counts[2, ] <- c(1, numeric(399))
    fit <- fit_leaky(study)
    expect_equal(fit$status, rep(c("separation", "ok"), c(2, 18)))
    expect_true(all(is.finite(fit$covariance)) && all(fit$coefficients[2, -2] < -1 & fit$coefficients[2, -2] > -15))
    expect_gt(fit$likelihood_ratio[1], 20)
  }
})

test_that("a prior on the dispersion is maximized on the log scale, or holds it", {
  study <- leaky_study(n_genes = 3)
  study$problem$background <- NULL
  free <- fit_leaky(study)
  study$problem$priors <- list(dispersion = list(median = 0.1, log_sd = c(0.3, 0, NA)))
  fit <- fit_leaky(study)
  posterior <- function(log) {
    family <- MASS::negative.binomial(exp(-log))
    mean <- stats::glm.fit(study$problem$design, study$counts[1, ], offset = study$problem$offset, family = family)
    sum(stats::dnbinom(study$counts[1, ], mu = mean$fitted.values, size = exp(-log), log = TRUE)) +
      stats::dnorm(log, log(0.1), 0.3, log = TRUE)
  }
  best <- stats::optimize(posterior, c(-4, 1), maximum = TRUE, tol = 1e-7)$maximum
  expect_close(fit$dispersion, c(exp(-best), 10, free$dispersion[3]))
  curvature <- sum(c(1, -2, 1) * vapply(best + c(-0.01, 0, 0.01), posterior, 0)) / 0.01^2
  expect_close(fit$log_se[3, 1:2], c(1 / sqrt(-curvature), NA), 0.01)
})

test_that("correlated effects come back in the units of their covariates", {
  skip_if_not_installed("lme4")
  study <- model_study(n_genes = 1, n_patients = 12, patient_sd = 0.6)
  cells <- cbind(study$cells, y = log1p(study$counts[1, ]))
  problem <- list(
    family = "gaussian", method = "REML", cells = 1:600, design = cbind(1, cells$depth), offset = numeric(600),
    random = list(list(group = factor(cells$patient), values = cbind(1, cells$depth))), strata = rep(1, 600),
    keep_effects = TRUE
  )
  fit <- engine_fit(problem, methods::as(rbind(cells$y), "CsparseMatrix"), 1)
  oracle <- suppressWarnings(lme4::lmer(y ~ depth + (depth | patient), cells))
  expect_close(fit$random_effects, t(lme4::ranef(oracle)$patient), 0.01)
  expect_close(fit$fitted, stats::fitted(oracle), 1e-3)
})

test_that("the blocks of a run share one prepared model, and a fit counts its work", {
  study <- leaky_study(n_genes = 2, group_sd = 0.3)
  fresh <- fit_leaky(study)
  for (block in 1:2) expect_identical(with_kept_models("a", fit_leaky(study))$covariance, fresh$covariance)
  study$problem$offset <- study$problem$offset + 1
  expect_close(with_kept_models("a", fit_leaky(study))$coefficients, fresh$coefficients - 1:0)
  expect_equal(forget_models(), 2)
  expect_equal(fresh$stop, rep("converged", 2))
  expect_true(all(fresh$factorizations >= fresh$iterations & fresh$inverses <= fresh$iterations))
})

test_that("the coefficients without random effects are those of a separate fit", {
  for (family in c("nbinom2", "poisson", "gaussian")) {
    study <- leaky_study(n_genes = 5, group_sd = 0.7)
    study$counts[1, study$problem$strata == 2] <- 0
    study$problem[c("family", "keep_plain")] <- list(family, TRUE)
    together <- fit_leaky(study)$unadjusted_coefficients
    study$problem[c("random", "keep_plain")] <- NULL
    expect_close(together, fit_leaky(study)$coefficients)
  }
})
