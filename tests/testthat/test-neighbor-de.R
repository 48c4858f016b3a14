# Three types at random. In A, the first four genes rise with the number of B cells nearby; B's markers leak into A.
neighborly_cells <- function() {
  withr::local_seed(1)
  cells <- data.frame(cell_ID = paste0("cell", 1:1500), x = runif(1500), y = runif(1500))
  cells$cell_type <- sample(c("A", "B", "C"), 1500, TRUE, c(0.5, 0.15, 0.35))
  cells$near <- log2(1 + count_neighbors(cells, "B", radius = 0.03, threads = 1))
  means <- matrix(2, 60, 1500, dimnames = list(paste0("gene", 1:60), cells$cell_ID))
  for (k in 1:3) means[30 + 10 * (k - 1) + 1:10, cells$cell_type != LETTERS[k]] <- 0.05
  means[1:4, ] <- means[1:4, ] * rep(1.5^(cells$near * (cells$cell_type == "A")), each = 4)
  means[41:50, ] <- means[41:50, ] + rep(0.15 * (2^cells$near - 1), each = 10)
  list(counts = replace(means, TRUE, rpois(length(means), means)), cells = cells)
}

test_that("a change is found for the right type and neighbor, and a leak is not", {
  tissue <- neighborly_cells()
  result <- suppressMessages(neighbor_de(tissue$counts, tissue$cells, radius = 0.03, threads = 1))
  expect_setequal(paste(result$cell_type, result$neighbor), c("A B", "A C", "B A", "B C", "C A", "C B"))
  hits <- result[which(result$p_adjusted < 0.01 & result$log2_fold_change > 0), ]
  expect_setequal(paste(hits$cell_type, hits$neighbor, hits$target), paste("A B", paste0("gene", 1:4)))
  of_a <- result[result$cell_type == "A", ]
  expect_equal(of_a$p_adjusted, p.adjust(of_a$p_value, "BH"))

  tiles <- plot(result, alpha = 0.01)$data
  expect_match(tiles$label[tiles$cell_type == "A" & tiles$neighbor == "B"], "^4 up")
  tiles <- plot_neighbors(result, "gene1")$data
  expect_equal(tiles$value[tiles$cell_type == "A" & tiles$neighbor == "B"], hits$log2_fold_change_shrunk[1])
  expect_error(plot_neighbors(result, "none"), class = "smide_error")
  expect_error(plot_neighbors(result[1:3]), class = "smide_error_argument")
})

test_that("a pair's rows are those of spatial_de() on the count of neighbors", {
  tissue <- neighborly_cells()
  same <- list(metadata = tissue$cells, cell_types = "A", targets = paste0("gene", 3:6), spatial = "none", threads = 1)
  result <- suppressMessages(
    rlang::exec(neighbor_de, tissue$counts, neighbors = "B", covariates = ~x, radius = 0.03, !!!same)
  )
  direct <- as.data.frame(suppressMessages(rlang::exec(spatial_de, tissue$counts, ~ near + x, !!!same)))
  columns <- c("target", "log2_fold_change", "se", "p_adjusted")
  expect_equal(as.data.frame(result)[columns], direct[columns])
})

test_that("in spots a change is found beside the neighbor, whose own markers are not tested", {
  spots <- mixed_spots(rbind(matrix(10, 3, 3), c(4, 30, 4)), side = 24)
  near <- log2(1 + count_neighbors(spots$cells, "B", proportions = spots$proportions, threads = 1))
  rates <- cbind(10 * 3^(near - 1), 10, 10)
  spots$counts[1, ] <- withr::with_seed(1, rpois(576, spots$cells$total / 1000 * rowSums(spots$proportions * rates)))
  result <- suppressMessages(
    neighbor_de(spots$counts, spots$cells, proportions = spots$proportions, library_size = "total", threads = 1)
  )
  best <- result[which.min(result$p_value), ]
  expect_equal(c(best$cell_type, best$neighbor, best$target), c("A", "B", "gene1"))
  expect_lt(abs(best$log2_fold_change - log2(3)), 3 * best$se)
  flat <- result[result$target != "gene1", ]
  expect_identical(flat$status == "leakage", flat$target == "gene4" & flat$neighbor == "B")
  expect_true(all(is.na(result$p_adjusted[result$status == "leakage"])))
})

test_that("bad arguments are named, in the user's call", {
  tissue <- neighborly_cells()
  run <- function(...) neighbor_de(tissue$counts, tissue$cells, threads = 1, ...)
  expect_error(run(neighbors = "Z"), "neighbors", class = "smide_error")
  expect_error(run(neighbors = "A", cell_types = "A"), class = "smide_error_design")
  expect_error(run(formula = ~x), "formula", class = "smide_error")
  expect_error(run(covariates = "not a formula ("), class = "smide_error")
  error <- expect_error(run(family = "binomial"), class = "smide_error")
  expect_identical(error$call[[1]], quote(neighbor_de))
})
