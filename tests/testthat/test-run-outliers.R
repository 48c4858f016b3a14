test_that("outlying counts are those of a plain search, gene by gene", {
  withr::local_seed(1)
  counts <- matrix(stats::rnbinom(60 * 500, size = c(0.02, 0.1, 5), mu = 1), 60)
  expected <- do.call(rbind, lapply(seq_len(nrow(counts)), function(row) {
    usual <- sort(counts[row, ], decreasing = TRUE)[6]
    column <- which(counts[row, ] > 3 * usual + 3)
    excess <- counts[row, column] - usual
    if (usual > 0 && sum(excess) > sum(counts[row, ]) / 20) data.frame(row, column, excess)
  }))
  found <- outlying_counts(as_sparse(counts))
  expect_gt(nrow(expected), 5)
  expect_equal(found[order(found$row, found$column), ], expected, ignore_attr = TRUE)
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
