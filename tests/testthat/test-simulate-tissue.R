test_that("the parts of a tissue belong together", {
  tissue <- simulate_tissue(n_cells = 1001, n_genes = 30, cell_types = 3, niches = 3, n_samples = 2)
  expect_s4_class(tissue$counts, "dgCMatrix")
  expect_true(methods::validObject(tissue$counts))
  expect_identical(dimnames(tissue$counts), list(sprintf("gene_%02d", 1:30), tissue$cells$cell_ID))
  expect_named(tissue$cells, c("cell_ID", "x", "y", "sample", "niche", "cell_type", "size_factor", "total_counts"))
  expect_equal(tissue$cells$total_counts, unname(Matrix::colSums(tissue$counts)))
  expect_equal(c(table(tissue$cells$sample)), c(sample_1 = 501, sample_2 = 500))
  expect_equal(c(with(tissue$truth, tapply(is_de, cell_type, sum))), c(type_1 = 6, type_2 = 6, type_3 = 6))
  expect_equal(Matrix::mean(tissue$counts), 2, tolerance = 0.1)
})

test_that("a seed fixes the tissue and leaves the caller's random state alone", {
  small <- function(...) simulate_tissue(200, 10, ...)
  first <- small()
  withr::local_seed(5, .rng_kind = "L'Ecuyer-CMRG")
  state <- .Random.seed
  expect_identical(small(), first)
  expect_identical(.Random.seed, state)
  expect_false(identical(small(seed = 2)$counts, first$counts))
})

test_that("glm() recovers the truth, against the true size and against the total", {
  tissue <- simulate_tissue(6000, 40, cell_types = 2, size = Inf, field_sd = 0, leakage = 0, log2_fold_change = 1.5)
  cells <- tissue$cells[tissue$cells$cell_type == "type_2", ]
  truth <- tissue$truth[tissue$truth$cell_type == "type_2", ]
  z_scores <- function(exposure, row, expected) {
    vapply(seq_len(40), function(gene) {
      fit <- glm(tissue$counts[gene, cells$cell_ID] ~ cells$niche, poisson, offset = log(exposure))
      (coef(fit)[[row]] - expected[gene]) / sqrt(vcov(fit)[row, row])
    }, numeric(1))
  }
  expect_lt(max(abs(z_scores(cells$size_factor, 1, log(truth$mean_count)))), 4)
  expect_lt(max(abs(z_scores(cells$size_factor, 2, log(2) * truth$log2_fold_change))), 4)
  expect_lt(max(abs(z_scores(cells$total_counts, 2, log(2) * truth$log2_fold_change))), 4)
})

test_that("the field and the samples' effects have the stated spread", {
  clean <- function(...) {
    simulate_tissue(cell_types = 1, de_fraction = 0, size = Inf, leakage = 0, mean_count = 2000, ...)
  }
  log_ratios <- function(tissue) with(tissue, log(as.matrix(counts) / outer(truth$mean_count, cells$size_factor)))
  expect_equal(sd(log_ratios(clean(400, 100, field_sd = 0.7))), 0.7, tolerance = 0.05)

  tissue <- clean(400, 200, n_samples = 4, field_sd = 0, sample_sd = 0.4, sample_niche_sd = 0.2)
  means <- apply(log_ratios(tissue), 1, tapply, tissue$cells[c("sample", "niche")], mean)
  expect_equal(sd(means), sqrt(0.4^2 + 0.2^2), tolerance = 0.1)
  expect_equal(sd(means[1:4, ] - means[5:8, ]), sqrt(2) * 0.2, tolerance = 0.1)
})

test_that("leakage raises a marker in the other cell types", {
  outside <- function(leakage) {
    tissue <- simulate_tissue(2000, 20, field_sd = 0, de_fraction = 0, leakage = leakage)
    truth <- subset(tissue$truth, marker_of == "tumor" & cell_type == "T_cell")
    mean(tissue$counts[truth$target, tissue$cells$cell_type == "T_cell"]) / truth$mean_count
  }
  expect_equal(outside(0), 1, tolerance = 0.3)
  expect_gt(outside(0.3), 1.7)
})

test_that("genes go on the user's cells in their order", {
  cells <- withr::with_seed(1, data.table::data.table(
    cell_ID = 99801:100200, x = runif(400), y = runif(400), sample = c("b", "a"),
    niche = factor(c("out", "out", "in", "in"), c("unused", "out", "in")), cell_type = "B", total_counts = c(0, 1:399)
  ))
  before <- data.table::copy(cells)
  tissue <- simulate_tissue(cells = cells, n_genes = 200, leakage = 0)
  expect_identical(cells, before)
  expect_identical(tissue$cells$total_counts, cells$total_counts)
  expect_identical(colnames(tissue$counts)[200], "100000")
  expect_gt(cor(Matrix::colSums(tissue$counts), cells$total_counts), 0.95)
  expect_setequal(tissue$truth$niche, c(NA, "in"))
})

test_that("the smallest tissues work", {
  expect_equal(dim(simulate_tissue(1, 1)$counts), c(1, 1))
  expect_equal(dim(simulate_tissue(3, 2, n_samples = 3, niches = 1, cell_types = 1)$counts), c(2, 3))
  expect_equal(dim(simulate_tissue(cells = data.frame(x = rep(1, 5), y = 2))$counts), c(100, 5))
  expect_equal(dim(simulate_tissue(cells = data.frame(x = 1:50, y = 2))$counts), c(100, 50))
})

test_that("bad arguments name their cause", {
  expect_error(simulate_tissue(n_cells = 2.5), "n_cells", class = "smide_error_argument")
  expect_error(simulate_tissue(leakage = 2), "leakage", class = "smide_error_argument")
  expect_error(simulate_tissue(niches = c("a", "a")), "distinct names", class = "smide_error_argument")
  expect_error(simulate_tissue(1e7, 1e4, mean_count = 1), "sparse matrix", class = "smide_error_limit")
  expect_error(simulate_tissue(cells = data.frame(X = 1, y = 1)), "X", class = "smide_error")
  expect_error(simulate_tissue(cells = data.frame(x = 1:2, y = 1, niche = c("a", NA))), "1 missing value")
  expect_error(simulate_tissue(cells = data.frame(x = 1, y = 1, total_counts = -1)), "library sizes")
})
