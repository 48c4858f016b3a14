test_that("outlying counts are those of a plain search, gene by gene", {
  withr::local_seed(1)
  counts <- matrix(stats::rnbinom(60 * 500, size = c(0.02, 0.1, 5), mu = 1), 60)
  genes <- sample(60, 50)
  columns <- sample(500, 400)
  expected <- t(vapply(genes, function(row) {
    own <- counts[row, columns]
    usual <- sort(own, decreasing = TRUE)[5]
    is_outlying <- own > 3 * usual + 3
    is_cut <- usual > 0 && sum(own[is_outlying] - usual) > sum(own) / 20
    if (is_cut) replace(counts[row, ], columns[is_outlying], usual) else rep(NA_real_, 500)
  }, numeric(500)))
  engine <- list(status = rep("ok", 50), coefficients = matrix(0, 500, 50))
  counts_seen <- function(counts, genes) list(coefficients = t(as.matrix(counts[genes, , drop = FALSE])))
  expect_gt(sum(!is.na(expected[, 1])), 3)
  expect_equal(t(trimmed_coefficients(engine, as_sparse(counts), columns, genes, counts_seen)), expected)
  expect_true(all(is.na(trimmed_coefficients(engine, as_sparse(pmin(counts, 6)), columns, genes, counts_seen))))
})

test_that("a hit that a few cells make is an outlier, and a true change with such cells stays a hit", {
  study <- model_study(n_cells = 2000)
  is_edge <- study$cells$niche == "edge"
  withr::local_seed(2)
  rate <- outer(rep(c(1, 8), c(20, 5)), is_edge, `^`) * rep(study$cells$total / 2500, each = 25)
  study$counts <- matrix(stats::rpois(length(rate), rate), 25, dimnames = list(paste0("g", 1:25), study$cells$cell_ID))
  for (gene in 1:25) study$counts[gene, sample(which(is_edge), 3)] <- 200
  fit <- fit_study(study, ~ niche + offset(log(total)))
  table <- test_contrasts(fit)
  for (rows in list(table[table$numerator == "edge", ], test_contrasts(fit, "joint"))) {
    expect_gte(sum(rows$status[1:20] == "outlier"), 18)
    expect_identical(is.na(rows$p_value), rows$status == "outlier")
    expect_lt(max(rows$p_value[21:25]), 1e-6)
  }
})
