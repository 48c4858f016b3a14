# Two types with their own genes. Each cell of type a beside a cell of b gets a known number of its transcripts.
known_leak <- function(n_types = 2) {
  withr::local_seed(2)
  cells <- data.frame(cell_ID = paste0("c", 1:1500), x = runif(1500), y = runif(1500))
  cells$cell_type <- sample(c("a", "b", sprintf("t%d", seq_len(n_types - 2))), 1500, TRUE)
  cells$own <- round(150 * rlnorm(1500, 0, 0.3))
  cells$foreign <- (cells$cell_type == "a") * 40 * count_neighbors(cells, "b", radius = 0.015)
  profiles <- prop.table(matrix(rexp(60 * n_types)^3, 60, dimnames = list(1:60, unique(cells$cell_type))), 2)
  means <- profiles[, cells$cell_type] * rep(cells$own, each = 60) + outer(profiles[, "b"], cells$foreign)
  list(counts = matrix(rpois(length(means), means), 60, dimnames = list(1:60, cells$cell_ID)), cells = cells)
}
tissue <- known_leak()
leakage <- estimate_leakage(tissue$counts, tissue$cells, threads = 1)

test_that("each cell's own size and foreign share are recovered", {
  found <- as.data.frame(leakage)
  truth <- with(tissue$cells, foreign / (foreign + own))
  is_a <- tissue$cells$cell_type == "a"
  expect_gt(cor(found$leak_share[is_a], truth[is_a]), 0.95)
  expect_equal(sum(found$own_size[is_a]), sum(tissue$cells$own[is_a]), tolerance = 0.05)
  expect_lt(abs(leakage$by_type["a", "b"] - with(tissue$cells[is_a, ], sum(foreign) / sum(foreign + own))), 0.03)
  expect_lt(leakage$by_type["b", "a"], 0.03)
  expect_identical(unique(found$leak_source[is_a]), "b")
  expect_equal(found$leak_share, unname(rowSums(leakage$shares)))
  expect_output(print(leakage), "1500 cells of 2 types")
})

test_that("the order of cells and genes, the unit and the threads change nothing", {
  withr::local_seed(1)
  cells <- transform(tissue$cells, x = 5e3 * x - 7, y = 5e3 * y + 1e5)
  again <- estimate_leakage(tissue$counts[60:1, sample(1500)], cells[sample(1500), ], threads = 2)
  expect_equal(again$shares[rownames(leakage$shares), ], leakage$shares, tolerance = 1e-8)
})

test_that("a wrong label shows as a foreign cell, and cells without one are a source", {
  cells <- tissue$cells
  wrong <- which(cells$cell_type == "b")[1:20]
  cells$cell_type[wrong] <- "a"
  expect_gt(min(estimate_leakage(tissue$counts, cells, threads = 1)$cells$leak_share[wrong]), 0.75)
  cells$cell_type <- ifelse(tissue$cells$cell_type == "b", NA, ifelse(cells$x < 0.5, "left", "right"))
  found <- suppressMessages(estimate_leakage(tissue$counts, cells, threads = 1))
  expect_lt(abs(found$by_type["left", "unlabeled"] - leakage$by_type["a", "b"]), 0.03)
})

test_that("many types are joined into sources", {
  many <- known_leak(30)
  found <- estimate_leakage(many$counts, many$cells, threads = 1)
  expect_identical(dim(found$by_type), c(30L, 24L))
  expect_setequal(unlist(strsplit(colnames(found$by_type), " / ")), many$cells$cell_type)
})

test_that("a fit gives its own leakage, and the plot shows it", {
  tissue$cells$niche <- tissue$cells$x < 0.5
  fit <- de_fit(tissue, spatial = "none", targets = "1")
  expect_lt(max(abs(estimate_leakage(fit)$by_type - leakage$by_type)), 0.01)
  map <- plot_leakage(fit, cell_types = "a", source = "b")[[2]]
  expect_equal(map$data$value, 100 * sort(unname(estimate_leakage(fit)$shares[tissue$cells$cell_type == "a", "b"])))
  expect_error(plot_leakage(fit, source = "c"), "not a source", class = "smide_error_argument")
  unadjusted <- de_fit(tissue, spatial = "none", targets = "1", adjust_neighbors = FALSE)
  expect_error(plot_leakage(unadjusted), "did not measure", class = "smide_error_argument")
  one_type <- transform(tissue$cells, cell_type = "a")
  expect_error(estimate_leakage(tissue$counts, one_type), class = "smide_error_cell_types")
})
