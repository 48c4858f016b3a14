test_that("counts follow the negative binomial and Poisson distributions", {
  withr::local_seed(1)
  for (size in c(0.2, 5, Inf)) {
    for (mean in c(0.05, 0.9, 2.9, 20)) {
      counts <- draw_counts(rep(mean, 1e5), size)
      values <- 0:max(counts)
      # The Kolmogorov distance exceeds this bound once in 10,000 samples.
      expect_lt(max(abs(ecdf(counts)(values) - pnbinom(values, size = size, mu = mean))), 2.23 / sqrt(1e5))
    }
  }
})

test_that("counts keep the shape of their means, and a mean of zero gives zero", {
  means <- matrix(c(0, 0, 1e4, 1e4), 2, dimnames = list(c("a", "b"), NULL))
  counts <- withr::with_seed(1, draw_counts(means))
  expect_identical(attributes(counts), attributes(means))
  expect_identical(counts > 9000, means > 0)
  expect_equal(counts[, 1], c(a = 0, b = 0))
})

test_that("leakage moves the stated share of transcripts, to near cells only", {
  withr::local_seed(1)
  coords <- as.matrix(place_cells(900, 1)[c("x", "y")])
  coords[1, ] <- -1
  routes <- leak_routes(coords, 0.2)
  expect_equal(mean(routes$share), 0.2, tolerance = 0.05)

  counts <- replace(numeric(900), c(1, 465), 1e4)
  leaked <- leak_counts(counts, routes)
  expect_equal(sum(leaked), 2e4)
  expect_equal(leaked[1], 1e4)
  expect_equal(leaked[465], 1e4 * (1 - routes$share[465]), tolerance = 0.02)
  expect_lt(max(as.matrix(dist(coords))[465, -1][leaked[-1] > 0]), 3 * simulated_spacing)
})

test_that("stacked and joined blocks equal the dense matrix", {
  dense <- withr::with_seed(1, matrix(as.numeric(rpois(60, 0.7)), 5))
  block <- function(cells) stack_genes(5, length(cells), function(gene) dense[gene, cells])
  expect_equal(as.matrix(bind_cell_blocks(list(block(1:4), block(5), block(6:12)))), dense, ignore_attr = TRUE)
})
