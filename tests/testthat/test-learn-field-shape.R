# Null genes whose field is `ratio` times as long as wide. `layers(x, y)` gives the depth and the way along the layers,
# and the niches are bands of depth.
layered_study <- function(layers, ratio, n_genes = 200) {
  cells <- cohort_cells(800)
  places <- layers(cells$x, cells$y)
  cells$niche <- c("a", "b")[1 + floor(places[, 1] / 0.2) %% 2]
  c(cohort_study(cells, dense_fields(n_genes, places %*% diag(c(1, 1 / ratio)), 0.8, 0.12)), list(depth = places[, 1]))
}

turned <- function(x, y, angle = 0.5) cbind(x * cos(angle) + y * sin(angle), y * cos(angle) - x * sin(angle))

arcs <- function(x, y) cbind(sqrt((x - 0.5)^2 + (y + 0.2)^2), 0.7 * atan2(x - 0.5, y + 0.2))

shape_of <- function(study, coords = cbind(study$cells$x, study$cells$y)) {
  learn_field_shape(study$counts, study$cells$size, coords, rep(1L, nrow(coords)), study$cells$niche)
}

straight_study <- withr::with_seed(1, layered_study(turned, 8))
curved_study <- withr::with_seed(2, layered_study(arcs, 8))

test_that("the direction and ratio of straight and of curved layers are found", {
  for (study in list(straight_study, curved_study)) {
    shape <- shape_of(study)
    expect_identical(is.null(shape$knots), identical(study, straight_study))
    expect_equal(shape$ratio, 8, tolerance = 0.3)
    depth <- warp_coordinates(shape, cbind(study$cells$x, study$cells$y))[, 1]
    expect_gt(abs(stats::cor(depth, study$depth)), 0.99)
  }
})

test_that("what all genes share in a cell gives no warp", {
  withr::local_seed(4)
  for (draw in 1:5) {
    cells <- cohort_cells(800)
    cells$niche <- "a"
    brightness <- rep(ifelse(runif(800) < 0.05, 3, 0), each = 100)
    expect_null(shape_of(cohort_study(cells, dense_fields(100, cbind(cells$x, cells$y), 0.5, 0.12) + brightness)))
  }
})

test_that("a round field, no field and too little data give no warp", {
  withr::local_seed(3)
  study <- layered_study(turned, 1)
  expect_null(shape_of(study))
  expect_null(shape_of(cohort_study(study$cells, matrix(0, 100, 800))))
  expect_null(shape_of(replace(straight_study, "counts", list(straight_study$counts[1:5, ]))))
  expect_null(shape_of(straight_study, cbind(1:800, 1:800)))
  expect_null(shape_of(straight_study, cbind(rep(0:1, 400), rep(0:1, each = 400))))
})

test_that("long fields hold their level, where a round model does not", {
  fits <- lapply(list(straight_study, curved_study), cohort_fit, ~niche)
  expect_lt(mean(unlist(lapply(fits, function(fit) as.data.frame(fit)$p_value)) < 0.05), 0.085)
  expect_match(summary(fits[[2]])$findings, "times as long as wide, along curved layers", all = FALSE)
  round <- cohort_fit(straight_study, ~niche, spatial = list(name = "GP_Matern", fixed = list(rho = 4)))
  expect_gt(mean(as.data.frame(round)$p_value < 0.05), 0.15)
})

test_that("turning, mirroring and rescaling the slide leave a warped field's results as they were", {
  p_values <- function(study) as.data.frame(cohort_fit(study, ~niche, targets = sprintf("g%04d", 1:10)))$p_value
  moved <- curved_study
  moved$cells[c("y", "x")] <- 1000 * turned(moved$cells$x, moved$cells$y, 2) + 50
  expect_equal(p_values(moved), p_values(curved_study), tolerance = 1e-4)
})

test_that("the steps of the layers end at the penalized least-squares fit", {
  withr::local_seed(5)
  places <- matrix(stats::runif(600, -1.7, 1.7), ncol = 2)
  basis <- cbind(places, places[, 1]^2)
  pairs <- pair_products(places, rep(1, 300), matrix(0, 1, 300), pair_ranks)
  center <- function(values) values - stats::ave(values, pairs$first)
  distance <- function(settings) pair_distances(cbind(basis %*% settings[1:3], settings[4] * places), pairs)
  pairs$product <- exp(-distance(c(1, 3, 0.5, 0.6))) + stats::rnorm(2400, 0, 0.05)
  bending <- c(0, 0, 0.3, 0)
  loss <- function(settings) {
    fit <- stats::lm.fit(cbind(center(exp(-distance(settings)))), center(pairs$product))
    sum(fit$residuals^2) + sum(bending * settings^2)
  }
  settings <- c(0.5, 2, 0, 1)
  best <- stats::nlminb(settings, loss)$par
  expected <- stats::cor(center(exp(-2 * distance(best))), pairs$product)
  expect_equal(decay_agreement(distance(best), 2, pairs), expected)
  for (round in 1:100) settings <- step_layers(settings, bending, basis, pairs)
  expect_equal(settings, best, tolerance = 1e-3)
})

test_that("rings are unrolled, so that no distant cells meet", {
  withr::local_seed(4)
  places <- matrix(stats::runif(1600, -1.7, 1.7), ncol = 2)
  frame <- depth_frame(places, spline_knots(places))
  radius <- sqrt(rowSums(places^2))
  depth <- stats::lm.fit(cbind(1, frame$basis), radius)$coefficients[-1]
  coords <- apply_warp(flatten_layers(list(depth = depth, along = 0.3), frame), places)
  nearest <- nearest_cells(coords, rep(1L, 800))$cell
  expect_lt(max(sqrt(rowSums((places - places[nearest, ])^2))), 1)
})
