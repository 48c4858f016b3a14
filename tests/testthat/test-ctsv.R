spots <- simulate_spots(120, n_spots = 400, n_types = 3)
result <- ctsv_of(spots)

test_that("patterns are found in the right type, with their effects", {
  expect_named(result, c(
    "target", "cell_type", "p_x", "p_y", "q_x", "q_y", "p_value", "q_value", "status", "pattern", "effect_x",
    "effect_y", "q_gene"
  ))
  called <- genes_by_types(result, "q_value") < 0.01
  expect_true(all(called[spots$truth]))
  expect_lte(sum(called[!spots$truth]), 2)
  expect_setequal(genes_by_types(result, "pattern")[spots$truth], "linear")
  expect_equal(mean(abs(genes_by_types(result, "effect_x")[spots$truth])), 1.2, tolerance = 0.1)
  expect_equal(mean(abs(genes_by_types(result, "effect_y")[spots$truth])), 0.6, tolerance = 0.15)
})

test_that("threads, the spots' order and the unit of the coordinates change nothing", {
  expect_identical(ctsv(spots$counts, spots$proportions, coords = spots$cells, threads = 2), result)
  expect_same_tests(ctsv_of(spots, coords = transform(spots$cells, x = 55 * x - 1e4, y = 55 * y)), result, 1e-6)
  expect_same_tests(ctsv(spots$counts[, 400:1], spots$proportions, coords = spots$cells, threads = 1), result, 1e-6)
})

test_that("a subset of the genes keeps the library sizes of all", {
  genes <- rownames(spots$counts)[c(7, 2)]
  part <- ctsv_of(spots, targets = genes)
  expect_equal(unique(part$target), genes)
  expect_equal(part$p_value, result$p_value[c(19:21, 4:6)])
})

test_that("a SpatialExperiment and a Seurat object give what the matrix gives", {
  tissue <- small_tissue()
  expected <- ctsv_of(tissue)
  expect_same_tests(ctsv(as_spatial_experiment(tissue), tissue$proportions, threads = 1), expected)
  expect_same_tests(ctsv(as_seurat(tissue, c("x", "y")), tissue$proportions, threads = 1), expected)
})

test_that("markers are called variable only without the mixing adjustment", {
  rate <- function(markers, ...) mean(ctsv_of(markers, size_factors = rep(1, 600), ...)$p_value < 0.05, na.rm = TRUE)
  markers <- simulate_spots(300, variable = 0, markers = 1, mixing = "additive", baseline = 2, dispersion = 0.02)
  expect_lt(rate(markers), 0.075)
  expect_gt(rate(markers, adjust_mixing = FALSE), 0.15)
})

test_that("dropouts in bright markers do not pass for patterns", {
  pdac <- readRDS(shared_file("data", "pdac.rds"))
  markers <- simulate_spots(600,
    variable = 0, markers = 1, mixing = "additive", dispersion = 0.01, dropout = 0.6, coords = pdac$cells,
    proportions = pdac$proportions
  )
  p_values <- ctsv_of(markers, coords = pdac$cells, size_factors = rep(1, 428))$p_value
  expect_lt(mean(p_values < 0.05, na.rm = TRUE), 0.07)
})

test_that("many types on few spots keep the false-positive rate", {
  small <- simulate_spots(300, n_spots = 260, n_types = 12, variable = 0)
  expect_lt(mean(ctsv_of(small)$p_value < 0.05), 0.07)
})

test_that("single cells are fitted type by type", {
  labels <- rep(c("T", "B"), 300)
  cells <- simulate_spots(40, proportions = 1 * outer(labels, c(B = "B", T = "T"), "=="), variable = 0.25)
  both <- ctsv_of(cells, labels, size_factors = rep(1, 600))
  expect_equal(genes_by_types(both, "q_value") < 0.001, unname(cells$truth))

  is_t <- labels == "T"
  alone <- ctsv(cells$counts[, is_t], labels[is_t], coords = cells$cells[is_t, ], size_factors = rep(1, 300))
  expect_equal(both$p_value[both$cell_type == "T"], alone$p_value)
  by_column <- ctsv_of(cells, "type", transform(cells$cells, type = labels), size_factors = rep(1, 600))
  expect_same_tests(by_column, both)
})

test_that("a covariate takes up the pattern that it explains", {
  cells <- transform(spots$cells, damage = 0.06 * x + 0.5 * sin(seq_along(x)))
  damaged <- simulate_spots(40, variable = 0, coords = cells, n_types = 3, size_factors = exp(cells$damage))
  rate <- function(...) mean(ctsv_of(damaged, coords = cells, size_factors = rep(1, 400), ...)$p_value < 0.05)
  expect_gt(rate(), 0.5)
  expect_lt(rate(covariates = "damage"), 0.12)
  expect_equal(rate(covariates = ~damage), rate(covariates = cells$damage))
})

test_that("samples get their own patterns, and their evidence adds up", {
  second <- simulate_spots(120, n_spots = 300, n_types = 3, seed = 2)
  ids <- c(spots$cells$cell_ID, paste0("b_", second$cells$cell_ID))
  both <- list(
    counts = `colnames<-`(cbind(spots$counts, second$counts), ids),
    cells = transform(rbind(spots$cells, second$cells), cell_ID = ids, mouse = rep(c("a", "b"), c(400, 300))),
    proportions = `rownames<-`(rbind(spots$proportions, second$proportions), ids)
  )
  fisher <- pchisq(-2 * log(result$p_value * ctsv_of(second)$p_value), 4, lower.tail = FALSE)
  expect_equal(log(ctsv_of(both, sample = "mouse", subject = FALSE)$p_value), log(fisher), tolerance = 1e-4)
})

test_that("genes, spots and types that cannot be tested get a status and disturb nothing", {
  counts <- cbind(rbind(spots$counts, silent = 0), empty = 0)
  proportions <- cbind(rbind(spots$proportions, empty = 1), absent = 0)
  cells <- rbind(spots$cells, data.frame(cell_ID = "empty", x = 99, y = 99))
  messages <- capture_messages(padded <- ctsv(counts, proportions, coords = cells, threads = 1))
  expect_match(paste(messages, collapse = ""), "1 with no counts.*absent.*1 gene has no counts")
  expect_equal(padded$status[padded$target == "silent"], c(rep("no_counts", 3), "absent_type"))
  expect_equal(attr(padded, "analysis")$spots$status[401], "no_counts")
  expect_same_tests(`rownames<-`(padded[padded$status == "ok", ], NULL), result)

  rare <- cbind(spots$proportions, rare = rep(c(0.5, 0), c(9, 391)))
  expect_message(with_rare <- ctsv_of(spots, rare, targets = "gene_001"), "too rare")
  expect_equal(with_rare$status, c("ok", "ok", "ok", "rare_type"))
})

test_that("sparse and extreme genes get a p-value or a status", {
  counts <- spots$counts
  counts[1, ] <- rep(c(1, 0), c(4, 396))
  counts[2, ] <- rep(c(1e6, 0), c(6, 394))
  counts[3, ] <- 5
  counts[4, ] <- rep(c(0, 1e9), 200)
  for (patterns in c("axes", "isotropic")) {
    odd <- suppressWarnings(suppressMessages(ctsv(counts, spots$proportions, spots$cells,
      size_factors = rep(1, 400), targets = rownames(counts)[1:4], patterns = patterns
    )))
    expect_equal(odd$status[1], "too_few_counts")
    expect_equal(is.na(odd$p_value), odd$status != "ok")
    expect_gt(min(odd$p_value[7:9]), 0.5)
  }
})

test_that("bad arguments are named", {
  expect_error(ctsv(spots$counts, spots$proportions), "coords", class = "smide_error_coordinates")
  expect_error(ctsv_of(spots, coords = cbind(rep(1, 400), 1)), "same coordinates", class = "smide_error")
  expect_error(ctsv_of(spots, patterns = "round"), "patterns", class = "smide_error_argument")
  expect_error(ctsv_of(spots, size_factors = rep(-1, 400)), class = "smide_error_size_factors")
  expect_error(ctsv_of(spots, covariates = ~ x * y), class = "smide_error_covariates")
  expect_error(ctsv_of(spots, BPPARAM = 2), "BPPARAM", class = "smide_error")
  expect_error(ctsv(spots$counts / 3, spots$proportions, spots$cells), class = "smide_error")
})
