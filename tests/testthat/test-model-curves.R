# Gene "hump" peaks at a distance of 0.4, where it is e times higher than far away.
curve_study <- function(n_cells = 900, ...) {
  cells <- simulate_tissue(n_cells, 1, cell_types = 1, ...)$cells
  cells$distance <- withr::with_seed(1, runif(n_cells)^1.5)
  cells$size <- 100 * cells$size_factor
  link <- cbind(hump = exp(-((cells$distance - 0.4) / 0.2)^2 / 2), flat = 0, falling = -cells$distance)
  counts <- t(withr::with_seed(2, draw_counts(4 * exp(link) * cells$size_factor, 10)))
  list(cells = cells, counts = `colnames<-`(counts, cells$cell_ID))
}

curve_fit <- function(study, formula, ...) {
  suppressMessages(
    spatial_de(study$counts, formula, study$cells, adjust_neighbors = FALSE, library_size = "size", threads = 1, ...)
  )
}

study <- curve_study()
poisson_fit <- curve_fit(study, ~ s(distance), family = "poisson", spatial = "none")
knots <- quantile(study$cells$distance, seq(0.025, 0.975, length.out = 6), type = 1)
oracle <- glm(
  study$counts["hump", ] ~ splines::ns(distance, knots = knots[2:5], Boundary.knots = knots[c(1, 6)]),
  poisson, study$cells, offset = log(size)
)

test_that("s() is the natural spline of glm(), in its test, its predictions and its peak", {
  row <- as.data.frame(poisson_fit)[1, ]
  slopes <- coef(oracle)[-1]
  expect_equal(row$numerator_df, 5)
  expect_equal(row$statistic, drop(slopes %*% solve(vcov(oracle)[-1, -1], slopes)) / 5, tolerance = 1e-3)
  at <- function(distance) data.frame(distance, size = mean(study$cells$size))
  expected <- predict(oracle, at(c(0, 0.3, 1.5)), se.fit = TRUE)
  found <- predict(poisson_fit, at(c(0, 0.3, 1.5)), "hump")
  expect_equal(log(found$estimate), unname(expected$fit), tolerance = 1e-5)
  expect_equal(log(found$conf_high / found$estimate), qnorm(0.975) * unname(expected$se.fit), tolerance = 1e-3)
  dense <- unname(quantile(study$cells$distance, 5:195 / 200, type = 1))
  curve <- predict(oracle, at(dense))
  expect_equal(c(row$peak_at, row$trough_at), dense[c(which.max(curve), which.min(curve))])
  expect_equal(row$peak_log2_fold_change, diff(range(curve)) / log(2), tolerance = 1e-3)
})

test_that("s() is the same whatever else has that name, and in any unit", {
  s <- function(...) stop("another package's s()")
  n_knots <- 6
  study$cells$s <- 1000 * study$cells$distance
  table <- as.data.frame(curve_fit(study, ~ s(s, k = n_knots), family = "poisson", spatial = "none"))
  expect_equal(table$statistic, as.data.frame(poisson_fit)$statistic, tolerance = 1e-6)
  expect_equal(table$peak_at, 1000 * as.data.frame(poisson_fit)$peak_at)
})

test_that("a hump is found with a field, with replicates and in spots, and is drawn", {
  several <- curve_study(n_samples = 6)
  shares <- withr::with_seed(3, runif(900, 0.5, 1))
  shares <- `rownames<-`(cbind(first = shares, second = 1 - shares), study$cells$cell_ID)
  fits <- list(
    curve_fit(study, ~ s(sqrt(distance))), curve_fit(several, ~ s(distance), sample = "sample"),
    curve_fit(study, ~ s(distance), proportions = shares, cell_types = "first", spatial = "none")
  )
  for (fit in fits) {
    table <- as.data.frame(fit)
    expect_lt(table$p_value[1], 0.01)
    expect_equal(table$peak_at[1], 0.4, tolerance = 0.2)
    drawn <- ggplot2::layer_data(plot_expression(fit, "hump"), 1)
    expect_equal(drawn$x[which.max(drawn$ymax + drawn$ymin)], 0.4, tolerance = 0.2)
  }
  expect_equal(summary(fits[[2]])$replicates$n_units, 6)
})

test_that("tied values keep their knots apart, and two values give a line", {
  expect_equal(curve_knots(c(numeric(900), 1:100), 6), c(0, 17, 37, 58, 78, 98))
  expect_equal(ncol(curve_basis(rep(1:3, 50))), 2)
  expect_equal(curve_basis(rep(0:1, 50)), rep(0:1, 50))
  expect_equal(complete.cases(unclass(curve_basis(c(NA, 1:50)))), c(FALSE, rep(TRUE, 50)))
})

test_that("a wrong s() is an error that says what it takes", {
  for (formula in c(~ s(distance, bs = "cr"), ~ s(x, y), ~ s(distance, k = 40), ~ s(niche))) {
    expect_error(curve_fit(study, formula), "takes one predictor|needs one number", class = "smide_error_formula")
  }
})

test_that("a curve made by the user's own function keeps its test", {
  bend <- function(x) cbind(x, x^2)
  expect_lt(as.data.frame(curve_fit(study, ~ bend(distance), spatial = "none"))$p_value[1], 1e-6)
})

test_that("fitted values and residuals are those of glm()", {
  expect_equal(dimnames(fitted(poisson_fit, threads = 1)), dimnames(study$counts))
  expect_equal(fitted(poisson_fit, "hump", threads = 1)[1, ], fitted(oracle), tolerance = 1e-5, ignore_attr = TRUE)
  for (type in c("pearson", "response")) {
    found <- residuals(poisson_fit, type = type, threads = 1)["hump", ]
    expect_equal(found, residuals(oracle, type), tolerance = 1e-5, ignore_attr = TRUE)
  }
  gaussian <- curve_fit(study, ~distance, family = "gaussian", spatial = "none")
  line <- lm(study$counts["flat", ] * mean(size) / size ~ distance, study$cells)
  expect_equal(residuals(gaussian, threads = 1)["flat", ], resid(line) / sigma(line), ignore_attr = TRUE)
})

test_that("residuals cover the fitted cells, in spots and in saved fits too", {
  shares <- `rownames<-`(cbind(a = study$cells$distance, b = 1 - study$cells$distance), study$cells$cell_ID)
  spots <- curve_fit(study, ~niche, proportions = shares, spatial = "none")
  expect_equal(rowSums(fitted(spots, threads = 1)), rowSums(study$counts), tolerance = 0.02)
  fit <- readRDS(test_path("fixtures", "saved.rds"))$spatial_de
  one <- fit$models[[1]]
  target <- fit$targets[has_estimates(one$fit)][1]
  found <- residuals(fit, target, one$labels$cell_type, threads = 1)
  expect_equal(unname(which(!is.na(found[1, ]))), sort(one$cells))
  expect_equal(unname(found[1, one$cells]), gene_on_tissue(fit, one, target)$residual)
  fit$tissue$ids <- seq_len(3e8)
  expect_error(fitted(fit), class = "smide_error_limit")
})
