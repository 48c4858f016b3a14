zeroinfl_fit <- function(y, design, log_sizes) {
  suppressWarnings(pscl::zeroinfl(y ~ 0 + design + offset(log_sizes) | 1, dist = "negbin", reltol = 1e-14))
}

# Returns how many fits had their Wald statistics compared.
expect_matches_pscl <- function(spots, genes) {
  ours <- pattern_fits(spots, genes, small_sample = FALSE)
  designs <- paper_designs(spots$cells, spots$proportions)
  slopes <- seq_len(2 * ncol(spots$proportions))
  n_compared <- 0
  for (gene in seq_along(genes)) {
    for (pattern in 1:5) {
      oracle <- zeroinfl_fit(spots$counts[genes[gene], ], designs[[pattern]], log_size_factors(spots$counts))
      gain <- ours$log_likelihood[pattern, gene] - oracle$loglik
      expect_gt(gain, -1e-5)
      is_interior <- oracle$theta < 1e3 && abs(oracle$coefficients$zero) < 5
      if (oracle$converged && gain < 1e-5 && is_interior) {
        z <- oracle$coefficients$count[slopes] / sqrt(diag(oracle$vcov)[slopes])
        expect_equal(sqrt(ours$statistics[, pattern, gene]), abs(unname(z)), tolerance = 1e-3)
        n_compared <- n_compared + 1
      }
    }
  }
  n_compared
}

test_that("without the corrections, the fits are those of pscl::zeroinfl()", {
  skip_if_not_installed("pscl")
  spots <- simulate_spots(30, n_spots = 300, n_types = 3, dispersion = 0.3)
  expect_equal(expect_matches_pscl(spots, c(1, 2, 20)), 15)
})

test_that("on real spots, no fit of pscl::zeroinfl() has a higher likelihood", {
  skip_if_not_installed("pscl")
  pdac <- readRDS(shared_file("data", "pdac.rds"))
  expect_gt(expect_matches_pscl(pdac, c(match(c("CRP", "CD74", "MMP23A"), rownames(pdac$counts)), 1000, 2000)), 0)
})

test_that("the dispersion and the dropout maximize the Cox-Reid adjusted likelihood", {
  spots <- simulate_spots(20, n_spots = 150, n_types = 4, dispersion = 0.3)
  design <- paper_designs(spots$cells, spots$proportions)[[1]]
  log_sizes <- log_size_factors(spots$counts)
  y <- spots$counts[5, ]
  # The coefficients come from EM on weighted negative binomial regressions.
  profile <- function(nuisance) {
    size <- exp(-nuisance[1])
    dropout <- plogis(nuisance[2])
    retained <- as.numeric(y > 0)
    for (step in 1:15) {
      family <- MASS::negative.binomial(size)
      mean <- glm.fit(design, y, retained, offset = log_sizes, family = family)$fitted.values
      sampled <- (1 - dropout) * dnbinom(y, size, mu = mean)
      retained <- sampled / (sampled + dropout * (y == 0))
    }
    information <- crossprod(design * sqrt(retained * mean / (1 + mean / size)))
    list(value = sum(log(sampled + dropout * (y == 0))) - determinant(information)$modulus / 2, retained = retained)
  }
  best <- optim(c(-1, -1), function(nuisance) -profile(nuisance)$value, method = "BFGS")$par

  ours <- pattern_fits(spots, 5, small_sample = TRUE)
  expect_equal(c(ours$dispersion[1], ours$dropout[1]), c(exp(best[1]), plogis(best[2])), tolerance = 0.005)
  expect_equal(ours$df[1], sum(profile(best)$retained) - ncol(design), tolerance = 0.005)
  expect_gt(ours$dispersion[1], 1.1 * pattern_fits(spots, 5, small_sample = FALSE)$dispersion[1])
})

test_that("p-values are the Cauchy combination of the patterns' t tests", {
  spots <- simulate_spots(10, n_spots = 200, n_types = 2, variable = 0)
  fits <- pattern_fits(spots, 1:10, small_sample = TRUE)
  cauchy <- function(p) 0.5 - atan(mean(tan((0.5 - pmin(p, 0.999)) * pi))) / pi
  per_pattern <- 2 * pt(-sqrt(fits$statistics), rep(fits$df, each = 4))
  per_axis <- t(apply(per_pattern, c(1, 3), cauchy))

  result <- ctsv_of(spots, adjust_mixing = FALSE)
  expect_equal(cbind(genes_by_types(result, "p_x"), genes_by_types(result, "p_y")), per_axis, tolerance = 1e-7)
  expect_equal(result$p_value, apply(cbind(result$p_x, result$p_y), 1, cauchy))
})

test_that("a p-value of 1 or a failed test does not cancel a tiny p-value", {
  combined <- combine_dependent(cbind(c(1e-40, 1, NA), c(NA, 0.2, NA), NA))
  expect_equal(combined / c(2e-40, 0.2, 1), c(1, 1, NA))
})
