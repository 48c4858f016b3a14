# Counts that add up over the types of `layout`; `change()` draws a gene's log pattern in the types `varying`.
added_counts <- function(layout, n_genes, change, varying = 2, rates = c(2, 3, 2, 1)) {
  counts <- t(replicate(n_genes, {
    by_type <- matrix(rates, nrow(layout$cells), 4, byrow = TRUE)
    for (type in varying) by_type[, type] <- by_type[, type] * exp(change(scale(layout$cells[c("x", "y")])))
    stats::rnbinom(nrow(by_type), 5, mu = rowSums(layout$proportions * by_type))
  }))
  dimnames(counts) <- list(paste0("gene_", seq_len(n_genes)), layout$cells$cell_ID)
  replace(layout, "counts", list(counts))
}
across <- function(at) drop(at %*% prop.table(stats::rnorm(2)^2)^0.5 * sample(c(-1, 1), 1))
step <- function(at) log(10) * (across(at) > 0) - 1.5
test_added <- function(spots, ...) ctsv_of(spots, library_size = rep(1, nrow(spots$cells)), ...)
called <- function(result) genes_by_types(result, "q_value") < 0.05 & genes_by_types(result, "status") == "ok"
small <- simulate_spots(1, 400)

test_that("a strong pattern is called in its own type only, with few spots or many and with noisy proportions", {
  withr::local_seed(1)
  for (layout in list(small, simulate_spots(1, 5000))) {
    spots <- added_counts(layout, 20, step)
    noisy <- replace(spots$proportions, TRUE, stats::rgamma(length(spots$proportions), 30 * spots$proportions))
    for (proportions in list(spots$proportions, noisy)) {
      calls <- called(test_added(spots, proportions))
      expect_true(all(calls[, 2]))
      expect_lte(sum(calls[, -2]) / sum(calls), 0.1)
    }
  }
  expect_gt(mean(called(test_added(spots, adjust_mixing = FALSE))[, -2]), 0.3)
})

test_that("two types with patterns of their own are both called", {
  withr::local_seed(1)
  spots <- added_counts(simulate_spots(1, 1000), 20, function(at) 0.9 * across(at), varying = 2:3)
  rates <- colMeans(called(test_added(spots)))
  expect_gte(min(rates[2:3]), 0.9)
  expect_lte(max(rates[c(1, 4)]), 0.1)
})

test_that("a trend's effects are those of the type's own expression", {
  withr::local_seed(1)
  result <- test_added(added_counts(small, 40, function(at) 0.6 * at[, 1] - 0.3 * at[, 2]))
  effects <- colMeans(result[result$cell_type == "type_2", c("effect_x", "effect_y")])
  expect_equal(unname(effects), c(0.6, -0.3), tolerance = 0.1)
})

test_that("the test of a plane is Rao's score test", {
  skip_if_not_installed("MASS")
  withr::local_seed(1)
  cells <- simulate_spots(1, 900)$cells
  counts <- t(replicate(12, stats::rnbinom(900, 20, mu = 40 * exp(0.0012 * cells$x))))
  dimnames(counts) <- list(paste0("gene_", 1:12), cells$cell_ID)
  tissue <- ctsv_tissue(counts, cells, NULL, NULL, NULL)
  spots <- ctsv_spots(tissue, rep("one", 900), NULL, list(library_size = rep(1, 900)), NULL)
  problem <- ctsv_problem(spots, "isotropic", TRUE, attribute = TRUE)
  problem$strata[[1]]$shapes$patterns <- problem$strata[[1]]$shapes$patterns[1]
  rao <- apply(counts, 1, function(y) {
    family <- MASS::negative.binomial(MASS::glm.nb(y ~ 1)$theta)
    fits <- list(glm(y ~ 1, family), glm(y ~ cells$x + cells$y, family))
    anova(fits[[1]], fits[[2]], test = "Rao", dispersion = 1)$`Pr(>Chi)`[2]
  })
  expect_equal(log(engine_attribution(problem, tissue$counts, 1:12)[[1]]$p_value), unname(log(rao)), tolerance = 0.01)
})

test_that("sparse genes keep the false-positive rate far into the tail", {
  sparse <- simulate_spots(1000, 400, variable = 0, baseline = 0.08, dispersion = 0.5, dropout = 0)
  p_values <- suppressMessages(test_added(sparse))$p_value
  expect_lt(mean(p_values < 0.05, na.rm = TRUE), 0.06)
  expect_lt(mean(p_values < 0.001, na.rm = TRUE), 0.0025)
})

test_that("a type that hardly expresses a gene is not tested, by the spots or by the reference", {
  withr::local_seed(1)
  spots <- added_counts(small, 10, function(at) 0, rates = c(40, 20, 0.1, 20))
  expect_equal(colMeans(genes_by_types(test_added(spots), "status") == "minor_source") > 0.5, 1:4 == 3)
  reference <- matrix(1, 10, 4, dimnames = list(toupper(rownames(spots$counts)), colnames(spots$proportions)))
  reference[1, 2] <- 0.05
  result <- test_added(spots, reference = t(reference))
  expect_equal(genes_by_types(result, "status")[1:2, 2], c("minor_source", "ok"))
  expect_equal(is.na(result$p_value), result$status != "ok")
  expect_error(test_added(spots, reference = reference[, -1]), "type_1", class = "smide_error_reference")
})

test_that("IGKC varies in the liver's plasma cells, and not in its tumor cells", {
  liver <- readRDS(shared_file("data", "visium_liver.rds"))
  result <- suppressMessages(ctsv_of(liver, targets = "IGKC"))
  expect_equal(result$cell_type[which(result$p_value < 0.05)], "B_plasma")
})

test_that("summing many spots into squares keeps the order of the spots and the turn of the slide out of it", {
  spots <- simulate_spots(12, 3000, n_types = 2, variable = 0.5, effect = 0.1)
  log_p <- function(coords, ...) log(ctsv_of(spots, coords = coords, ...)$p_value)
  turned <- as.matrix(spots$cells[c("x", "y")], rownames.force = FALSE) %*% matrix(c(0.8, 0.6, -0.6, 0.8), 2)
  expect_equal(log_p(turned, patterns = "isotropic"), log_p(spots$cells, patterns = "isotropic"), tolerance = 1e-4)
  backwards <- ctsv(spots$counts[, 3000:1], spots$proportions, spots$cells, threads = 1)
  expect_equal(log(backwards$p_value), log_p(spots$cells), tolerance = 1e-6)
})
