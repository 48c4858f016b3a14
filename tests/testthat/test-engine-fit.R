# Cells of which those in niche "b" get more of a leak, and genes with the own rates `own` in the two niches.
leaky_study <- function(n_cells = 400, n_genes = 1, own = c(1, 1), group_sd = 0, n_groups = 20, seed = 1) {
  withr::local_seed(seed)
  in_b <- seq_len(n_cells) > n_cells / 2
  size <- stats::runif(n_cells, 0.5, 1.5)
  leak <- cbind(stats::rexp(n_cells) * ifelse(in_b, 1, 0.2), stats::rbinom(n_cells, 1, 0.1) * 2)
  group <- ceiling(seq_len(n_cells) * n_groups / n_cells)
  counts <- t(replicate(n_genes, {
    mean <- size * own[1 + in_b] * exp(stats::rnorm(n_groups, sd = group_sd))[group] + leak %*% c(1.2, 0.8)
    stats::rnbinom(n_cells, mu = mean, size = 5)
  }))
  problem <- list(
    family = "nbinom2", method = "REML", cells = seq_len(n_cells), design = cbind(1, in_b), offset = log(size),
    strata = 1 + in_b, tests = list(cbind(0:1)),
    random = if (group_sd > 0) list(list(group = group, values = rep(1, n_cells))),
    background = list(kind = "dense", columns = rep(leak, n_genes), median = 1, log_sd = 0.4)
  )
  list(problem = problem, counts = counts, leak = leak, group = group)
}

fit_leaky <- function(study) {
  engine_fit(study$problem, methods::as(study$counts + 0, "CsparseMatrix"), seq_len(nrow(study$counts)))
}

# The precision of the vague prior on the two coefficients: an SD of 5 for each niche.
vague_precision <- matrix(c(2, 1, 1, 1), 2) / 25

pooled_rate <- function(study) log((sum(study$counts) - sum(study$leak)) / sum(exp(study$problem$offset)))

test_that("a mean with a background agrees with direct maximization", {
  study <- leaky_study(own = c(1, 2))
  design <- study$problem$design
  parts <- function(x) cbind(exp(study$problem$offset + design %*% x[1:2]), study$leak %*% diag(exp(x[3:4])))
  posterior <- function(x) {
    away <- x[1:2] - c(pooled_rate(study), 0)
    sum(stats::dnbinom(study$counts[1, ], mu = rowSums(parts(x)), size = exp(x[5]), log = TRUE)) -
      sum(x[3:4]^2) / (2 * 0.4^2) - sum(away * vague_precision %*% away) / 2
  }
  best <- stats::optim(numeric(5), posterior, method = "BFGS", control = list(fnscale = -1, reltol = 1e-14))$par
  fit <- fit_leaky(study)
  expect_close(c(fit$coefficients, log(fit$background_rate), log(fit$dispersion)), best)

  mean <- rowSums(parts(best))
  jacobian <- cbind(parts(best)[, 1] * design, parts(best)[, 2:3])
  prior <- as.matrix(Matrix::bdiag(vague_precision, diag(2) / 0.4^2))
  covariance <- solve(crossprod(jacobian / sqrt(mean + mean^2 / exp(best[5]))) + prior)
  expect_close(fit$covariance, covariance[1:2, 1:2])
  expect_close(fit$background_log_se, sqrt(diag(covariance)[3:4]))
  expect_close(fit$background_sums, rowsum(parts(best)[, 2:3], study$problem$strata))
})

test_that("with random effects it maximizes the dense Laplace approximation", {
  study <- leaky_study(group_sd = 0.5)
  study$problem$family <- "poisson"
  y <- study$counts[1, ]
  own_design <- cbind(study$problem$design, diag(20)[study$group, ])
  laplace <- function(variance) {
    precision <- as.matrix(Matrix::bdiag(vague_precision, diag(20) / variance, diag(2) / 0.4^2))
    x <- center <- c(pooled_rate(study), numeric(23))
    for (step in 1:60) {
      own <- drop(exp(study$problem$offset + own_design %*% x[1:22]))
      jacobian <- cbind(own * own_design, study$leak %*% diag(exp(x[23:24])))
      mean <- own + rowSums(jacobian[, 23:24])
      information <- crossprod(jacobian / sqrt(mean)) + precision
      x <- x + drop(solve(information, crossprod(jacobian, y / mean - 1) - precision %*% (x - center))) / 2
    }
    sum(stats::dpois(y, mean, log = TRUE)) - sum((x - center) * precision %*% (x - center)) / 2 -
      (20 * log(variance) + determinant(information)$modulus) / 2
  }
  best <- stats::optimize(laplace, c(0.01, 2), maximum = TRUE, tol = 1e-6)$maximum
  fit <- fit_leaky(study)
  expect_close(fit$random_covariance, best, 1e-3)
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

test_that("a mean can sum over parts with coefficients of their own", {
  withr::local_seed(1)
  share <- c(0, 1, stats::runif(298))
  x <- stats::rnorm(300)
  mean_of <- function(b) share * exp(b[1] + b[2] * x) + (1 - share) * exp(b[3] + b[4] * x)
  y <- stats::rpois(300, mean_of(c(3, 0.5, 2, -0.5)))
  problem <- list(
    family = "poisson", method = "ML", cells = 1:300, design = cbind(1, x, 1, x), column_parts = c(1, 1, 2, 2),
    offset = log(cbind(share, 1 - share)), strata = rep(1, 300)
  )
  fit <- engine_fit(problem, methods::as(rbind(y + 0), "CsparseMatrix"), 1)
  loss <- function(b) -sum(stats::dpois(y, mean_of(b), log = TRUE))
  best <- stats::optim(c(2, 0, 2, 0), loss, method = "BFGS", hessian = TRUE, control = list(reltol = 1e-14))
  expect_close(fit$coefficients, best$par, 1e-3)
  expect_close(fit$covariance, solve(best$hessian), 0.1)
})
