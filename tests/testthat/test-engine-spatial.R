# Side lengths of each triangle, and its smallest angle in degrees.
triangle_sides <- function(mesh) {
  corner <- function(i) mesh$nodes[mesh$triangles[, i], , drop = FALSE]
  sapply(1:3, function(i) sqrt(rowSums((corner(i) - corner(i %% 3 + 1))^2)))
}

smallest_angle <- function(mesh) {
  sides <- apply(triangle_sides(mesh), 1, sort)
  min(acos((sides[2, ]^2 + sides[3, ]^2 - sides[1, ]^2) / (2 * sides[2, ] * sides[3, ]))) * 180 / pi
}

expect_sound_mesh <- function(mesh, coords, sample) {
  expect_gte(min(mesh$weights), 0)
  expect_equal(rowSums(mesh$weights), rep(1, nrow(coords)))
  for (axis in 1:2) {
    expect_lt(max(abs(rowSums(mesh$weights * mesh$nodes[c(mesh$corners), axis]) - coords[, axis])), 1e-4)
  }
  expect_equal(mesh$sample[c(mesh$corners)], rep(sample, 3))
  expect_setequal(mesh$triangles, seq_len(nrow(mesh$nodes)))
  expect_gt(smallest_angle(mesh), 19.9)
}

test_that("meshes are sound on holes, islands, lines, grids and single points", {
  withr::local_seed(1)
  square <- cbind(runif(4000), runif(4000))
  shapes <- list(
    square, square[rowSums((square - 0.5)^2) > 0.1, ], square + rep(c(0, 30), each = 2000), cbind(1:200, 0),
    cbind(1:200, 1:200 * 0.3), unname(as.matrix(expand.grid(1:30, 1:30))) + 0, cbind(2, 3), cbind(rep(2, 9), 3),
    cbind(0:1, 0), square[rep(1:20, 10), ]
  )
  for (coords in shapes) {
    sample <- rep(1, nrow(coords))
    mesh <- mesh_cells(coords, sample)
    expect_sound_mesh(mesh, coords, sample)
    expect_gte(nrow(mesh$nodes), nrow(unique(coords)) / 4)
    shuffle <- sample(nrow(coords))
    moved <- mesh_cells(coords[shuffle, , drop = FALSE] * 0.18 + 4321.1, sample, threads = 2)
    expect_identical(moved$triangles, mesh$triangles)
    expect_identical(moved$weights, mesh$weights[shuffle, , drop = FALSE])
    expect_sound_mesh(mesh_cells(coords, sample, max(diff(range(coords)), 1) / c(20, 5)), coords, sample)
  }
  mesh <- mesh_cells(square, rep(1, 4000))
  expect_lt(nrow(mesh$nodes), 1.35 * 1000)
  expect_equal(nrow(merge(square, mesh$nodes)), 1000)
  sample <- c(4, rep(1:2, length.out = 3999))
  expect_sound_mesh(mesh_cells(square, sample), square, sample)
})

test_that("a mesh keeps to the longest edge and the margins, and one too large is refused", {
  withr::local_seed(1)
  coords <- cbind(runif(500), runif(500))
  mesh <- mesh_cells(coords, rep(1, 500), c(0.05, 0.2), c(0.1, 0.5))
  sides <- triangle_sides(mesh)
  expect_lte(max(sides), 0.2)
  expect_lte(max(sides[rowSums(matrix(mesh$triangles %in% mesh$corners, ncol = 3)) == 3, ]), 0.05)
  expect_equal(range(mesh$nodes[, 1]), range(coords[, 1]) + c(-0.6, 0.6), tolerance = 1e-5)
  expect_error(mesh_cells(coords, rep(1, 500), 1e-4), "limit is 3000000", class = "smide_error")
})

test_that("the spacing ignores identical centroids and other samples", {
  coords <- cbind(c(0, 0, 3, 3, 10, 1), 0)
  expect_identical(nearest_cells(coords, c(1, 1, 1, 1, 1, 2))$spacing, c(3, 3, 3, 3, 7, NA))
  expect_identical(nearest_distance(coords, c(1, 1, 1, 1, 1, 2)), 3)
})
