# Receivers and senders at random, a tenth of the senders bright, and a leak of 20% up to `reach`.
leaky_tissue <- function(reach, n_genes = 5) {
  withr::local_seed(5)
  n <- 2500
  cells <- data.frame(cell_ID = seq_len(n), x = runif(n, 0, 100), y = runif(n, 0, 100), total = 100)
  cells$cell_type <- sample(c("own", "dim", "bright"), n, TRUE, c(0.5, 0.45, 0.05))
  is_own <- cells$cell_type == "own"
  cells$niche <- distance_to(cells, "bright") < 3
  counts <- matrix(rpois(n * n_genes, c(own = 2, dim = 0.5, bright = 40)[cells$cell_type]), n)
  leak <- 0.2 * (as.matrix(dist(cells[c("x", "y")]))[is_own, !is_own] < reach) %*% counts[!is_own, ]
  counts[is_own, ] <- counts[is_own, ] + rpois(length(leak), leak)
  list(counts = `dimnames<-`(t(counts), list(seq_len(n_genes), cells$cell_ID)), cells = cells, leak = leak)
}

leaky_fit <- function(tissue, ...) {
  de_fit(tissue, cell_types = "own", spatial = "none", max_overlap_ratio = Inf, library_size = "total", ...)
}

test_that("the leakage covariate recovers the size of a leak", {
  tissue <- leaky_tissue(reach = 1.5)
  fit <- leaky_fit(tissue)
  refit <- refit_genes(fit, fit$models[[1]], fit$targets, keep = TRUE)
  truth <- log1p(tissue$leak / 2)
  expect_gt(cor(c(refit$covariates$leakage), c(truth)), 0.95)
  expect_equal(colMeans(refit$covariates$leakage), colMeans(truth), tolerance = 0.2)
  expect_lt(max(abs(as.data.frame(fit)$statistic)), 3.5)
  expect_gt(min(as.data.frame(leaky_fit(tissue, adjust_neighbors = FALSE))$statistic), 8)
})

test_that("standard errors allow for the leak's shape having been fitted", {
  tissue <- leaky_tissue(reach = 2.5, n_genes = 20)
  fit <- leaky_fit(tissue, family = "poisson")
  covariates <- refit_genes(fit, fit$models[[1]], fit$targets, keep = TRUE)$covariates$leakage
  cells <- fit$models[[1]]$cells
  known_shape <- vapply(1:20, function(gene) {
    oracle <- glm(tissue$counts[gene, cells] ~ tissue$cells$niche[cells] + covariates[, gene], family = poisson)
    coef(summary(oracle))[2, 1:2] / log(2)
  }, numeric(2))
  ours <- as.data.frame(fit)
  expect_equal(ours$log2_fold_change, unname(known_shape[1, ]), tolerance = 1e-4)
  expect_true(all(ours$se > 0.9999 * known_shape[2, ]))
  expect_gt(mean(ours$se / known_shape[2, ]), 1.01)
})

test_that("a leak that fades out between two knots leaves the test near its nominal spread", {
  withr::local_seed(7)
  cells <- data.frame(cell_ID = 1:2500, x = runif(2500, 0, 100), y = runif(2500, 0, 100), total = 100)
  cells$cell_type <- sample(c("own", "dim", "bright"), 2500, TRUE, c(0.5, 0.45, 0.05))
  cells$niche <- distance_to(cells, "bright") < 3
  to_bright <- as.matrix(dist(cells[c("x", "y")]))[, cells$cell_type == "bright"]
  leak <- 12 * rowSums(pmax(1 - to_bright / 2.35, 0)) * (cells$cell_type == "own")
  counts <- t(replicate(200, rpois(2500, c(own = 2, dim = 0.5, bright = 40)[cells$cell_type] + leak)))
  dimnames(counts) <- list(1:200, cells$cell_ID)
  z <- as.data.frame(leaky_fit(list(counts = counts, cells = cells)))$statistic
  # A reach that is rounded to a knot gives 1.5.
  expect_lt(sqrt(mean(z^2)), 1.3)
})

test_that("without a leak, a niche near bright cells gets an unbiased test", {
  z <- as.data.frame(leaky_fit(leaky_tissue(reach = 0, n_genes = 150)))$statistic
  expect_lt(abs(mean(z)), 3 / sqrt(150))
  expect_equal(sd(z), 1, tolerance = 0.2)
})

test_that("a field that all types share misleads it far less than it does the paper's covariate", {
  withr::local_seed(6)
  cells <- data.frame(cell_ID = 1:3000, x = runif(3000), y = runif(3000), total = 100)
  cells$cell_type <- sample(c("own", "dim", "bright"), 3000, TRUE, c(0.3, 0.6, 0.1))
  # The niche is finely scattered, so the field itself gives it no effect.
  cells$niche <- distance_to(cells, "bright") < 0.02
  next_field <- field_stream(cbind(cells$x, cells$y), 0.8, 0.2, 1)
  rates <- c(own = 2, dim = 1, bright = 8)[cells$cell_type]
  counts <- t(replicate(60, rpois(3000, rates * exp(next_field()))))
  dimnames(counts) <- list(1:60, cells$cell_ID)
  bias <- function(...) mean(as.data.frame(leaky_fit(list(counts = counts, cells = cells), ...))$log2_fold_change)
  expect_lt(abs(bias()), abs(bias(formula = ~ niche + RankNorm(otherct_expr), adjust_neighbors = FALSE)) / 3)
})

test_that("one cell type alone is refused, unless no adjustment is asked for", {
  tissue <- de_tissue()
  tissue$cells$cell_type <- "only"
  expect_error(de_table(tissue), "adjust_neighbors = FALSE", class = "smide_error_cell_types")
  expect_false(anyNA(de_table(tissue, spatial = "none", adjust_neighbors = FALSE)$p_value))
})
