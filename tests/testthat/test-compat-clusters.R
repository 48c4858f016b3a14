within_squares <- function(coords, clusters) sum((coords - clusters$centers[clusters$cluster, ])^2)

test_that("clusters are at least as tight as those of kmeans(), and centers are their means", {
  withr::local_seed(1)
  coords <- cbind(rnorm(2000), rexp(2000))
  for (k in c(100, 500)) {
    clusters <- cluster_cells(coords, rep(1, 2000), k)
    expect_setequal(clusters$cluster, seq_len(k))
    expect_equal(clusters$centers, unname(rowsum(coords, clusters$cluster)) / tabulate(clusters$cluster))
    expect_lt(within_squares(coords, clusters), suppressWarnings(kmeans(coords, k))$tot.withinss)
  }
})

test_that("clusters do not depend on order, unit, shift or threads", {
  withr::local_seed(2)
  grid <- unname(as.matrix(expand.grid(1:33, 1:40))) + 0
  for (coords in list(cbind(runif(900), runif(900)), grid, rbind(grid, grid[1:300, ]), cbind(1:200, 3))) {
    n <- nrow(coords)
    expected <- cluster_cells(coords, rep(1, n), n %/% 4)
    shuffle <- sample(n)
    moved <- cluster_cells(coords[shuffle, ] * 0.18 + 4321.1, rep(1, n), n %/% 4, threads = 2)
    expect_identical(moved$cluster, expected$cluster[shuffle])
    expect_identical(dim(unique(expected$centers)), c(n %/% 4L, 2L))
  }
  far <- cluster_cells(grid + 1e9, rep(1, 1320), 300)
  expect_identical(far$cluster, cluster_cells(grid, rep(1, 1320), 300)$cluster)
  expect_false(identical(far$cluster, cluster_cells(grid, rep(1, 1320), 300, seed = 2)$cluster))
})

test_that("a sample gets at least one cluster, and at most one per position", {
  coords <- cbind(c(rep(1, 40), 1:40, 7), 0)
  clusters <- cluster_cells(coords, rep(c(1, 2, 4), c(40, 40, 1)), 20)
  expect_identical(clusters$sample, rep(c(1L, 2L, 4L), c(1, 10, 1)))
})

test_that("xy_kmeans_clusters() returns the documented table", {
  cells <- data.table::as.data.table(scattered_tissue()$cells)
  before <- data.table::copy(cells)
  result <- xy_kmeans_clusters(cells, split_neighbors_by_colname = "slide")
  expect_named(result, c("k_cluster", names(cells), "sdimx_cluster", "sdimy_cluster"))
  expect_identical(rle(result$slide)$values, unique(cells$slide))
  expect_equal(max(result$k_cluster), sum(round(75 * table(cells$slide) / 300)))
  expect_equal(result$sdimx_cluster, ave(result$sdimx, result$k_cluster))
  expect_identical(cells, before)
  expect_warning(xy_kmeans_clusters(result, split_neighbors_by_colname = NULL), class = "smide_warning_column")
  expect_warning(xy_kmeans_clusters(cells, k = 5, split_neighbors_by_colname = NULL), "overrides")
  expect_error(xy_kmeans_clusters(cells), "\"slide\" overlap", class = "smide_error_samples")
  expect_error(xy_kmeans_clusters(cells, x_coord_col = "sdmx"), "Did you mean", class = "smide_error_column")
})
