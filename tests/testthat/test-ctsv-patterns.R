turn <- function(cells, degrees, mirrored = FALSE) {
  cos <- cospi(degrees / 180)
  sin <- sinpi(degrees / 180)
  cbind((cos * cells$x - sin * cells$y) * if (mirrored) -1 else 1, sin * cells$x + cos * cells$y)
}

expect_isotropic <- function(spots, ...) {
  log_p <- function(coords) {
    result <- ctsv_of(spots, coords = coords, patterns = "isotropic", ...)
    log(result$p_value[result$status != "minor_source"])
  }
  upright <- log_p(spots$cells)
  expect_lt(max(abs(log_p(turn(spots$cells, 37)) - upright)), 1e-3)
  expect_lt(max(abs(log_p(turn(spots$cells, 200, mirrored = TRUE)) - upright)), 1e-3)
}

test_that("turning or mirroring the slide leaves isotropic p-values as they are", {
  expect_isotropic(simulate_spots(40, pattern = "hot_spot", effect = 3, variable = 0.5))
})

test_that("that holds for real genes with fewer counts than a surface has coefficients", {
  expect_isotropic(readRDS(shared_file("data", "pdac.rds")), targets = c("ATG4D", "CCDC3", "N4BP1", "MED27", "CRP"))
})

test_that("isotropic patterns find an off-center hot spot more often", {
  spots <- simulate_spots(200, pattern = "hot_spot", effect = 3, variable = 0.5)
  n_found <- function(patterns) sum(genes_by_types(ctsv_of(spots, patterns = patterns), "q_value")[spots$truth] < 0.05)
  expect_gt(n_found("isotropic"), n_found("axes"))
})

test_that("spots on a line are tested along it", {
  line <- simulate_spots(20, coords = cbind(1:200, 7), n_types = 2)
  along <- ctsv_of(line, patterns = "axes")
  expect_true(all(is.na(along$p_y)))
  expect_equal(along$p_value, along$p_x)
  expect_lt(max(genes_by_types(ctsv_of(line, patterns = "isotropic"), "p_value")[line$truth]), 1e-4)
})
