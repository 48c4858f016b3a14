tissue <- simulate_tissue(1500, 12, cell_types = c("T", "tumor"), niches = c("core", "edge", "stroma"))
tissue$cells$depth <- tissue$cells$y + 0.1
tissue$cells$side <- ifelse(tissue$cells$x > stats::median(tissue$cells$x), "right", "left")
tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
gene <- names(which.max(Matrix::rowSums(tissue$counts[, tumor$cell_ID])))
tumor$count <- tissue$counts[gene, tumor$cell_ID]

plain_fit <- function(formula) {
  fit_tissue(tissue, formula,
    family = "poisson", spatial = "none", adjust_neighbors = FALSE, max_overlap_ratio = Inf, cell_types = "tumor",
    library_size = "total_counts"
  )
}

oracle_of <- function(formula) {
  stats::glm(stats::update(formula, count ~ . + offset(log(total_counts))), stats::poisson, tumor, epsilon = 1e-12)
}

test_that("predictions, intervals and coefficients are those of glm()", {
  newdata <- data.frame(depth = c(0.12, 0.2, 0.3), niche = c("edge", "core", "edge"), x = c(0.1, 0.3, 0.2))
  formulas <- list(~ log2(depth) + niche + x, ~ splines::ns(depth, 3) * niche + x, ~ poly(depth, 2) + scale(x):niche)
  for (formula in formulas) {
    fit <- plain_fit(formula)
    oracle <- oracle_of(formula)
    link <- predict(oracle, cbind(newdata, total_counts = mean(tumor$total_counts)), se.fit = TRUE)
    found <- predict(fit, newdata, gene, level = 0.9)
    expect_named(found, c("cell_type", "target", names(newdata), "estimate", "conf_low", "conf_high"))
    expect_equal(found$estimate, exp(unname(link$fit)), tolerance = 1e-5)
    expect_equal(found$conf_high, exp(unname(link$fit + qnorm(0.95) * link$se.fit)), tolerance = 1e-5)
    expect_equal(coef(fit)$tumor[gene, ], coef(oracle), tolerance = 1e-4)
  }
})

test_that("what newdata lacks is averaged, so that predictions give the tested fold change", {
  formula <- ~ depth * side + niche
  grid <- expand.grid(side = c("left", "right"), niche = unique(tumor$niche), depth = 0.2)
  link <- predict(oracle_of(formula), cbind(grid, total_counts = mean(tumor$total_counts)))
  expect_equal(predict(plain_fit(formula), data.frame(depth = 0.2), gene)$estimate, exp(mean(link)), tolerance = 1e-5)

  fit <- fit_tissue(tissue, ~ side + log(depth))
  sides <- matrix(predict(fit)$estimate, 2)
  expect_equal(log2(sides[2, ] / sides[1, ]), as.data.frame(fit)$log2_fold_change)
  changes <- predict(fit, data.frame(side = c("left", "right")), baseline = c(1, 0))
  expect_equal(log2(changes$conf_low[changes$side == "right"]), as.data.frame(fit)$conf_low)
  expect_true(all(changes$conf_low[changes$side == "left"] %in% c(1, NA)))
})

test_that("the rows of newdata do not affect one another", {
  fit <- plain_fit(~ I(depth - mean(depth)))
  depths <- data.frame(depth = c(0.2, rep(5, 200)))
  expect_equal(predict(fit, depths, gene)[1, ], predict(fit, depths[1, , drop = FALSE], gene))
})

test_that("bad values are named", {
  fit <- plain_fit(~ depth + niche)
  expect_error(predict(fit, data.frame(niche = "egde")), "edge", class = "smide_error_argument")
  expect_error(predict(fit, data.frame(depth = NA)), "finite", class = "smide_error_column")
  expect_error(predict(fit, data.frame(distance = 1)), "depth", class = "smide_error_column")
})
