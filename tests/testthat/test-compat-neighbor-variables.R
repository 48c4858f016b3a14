tissue <- scattered_tissue()
cells <- tissue$cells
modeled <- which(cells$cell_type != "tumor")
ids <- cells$cell_ID[modeled]
expression <- t(as.matrix(tissue$counts[, cells$cell_ID]))
scale <- mean(rowSums(expression)) / pmax(rowSums(expression), 1)
foreign <- outer(cells$cell_type, cells$cell_type, "!=")
prepare <- function(...) {
  pre_de(
    metadata = cells, cell_type_metadata_colname = "cell_type", split_neighbors_by_colname = "slide",
    verbose = FALSE, ...
  )
}
values_of <- function(covariate) covariate_values(covariate, tissue$counts, match(ids, colnames(tissue$counts)), 5:1)
brute_lag <- function(weights, scale) unname(weights[modeled, ] %*% (expression * scale))[, 5:1]

test_that("lags match brute force under each setting", {
  variables <- function(...) neighbor_variables(tissue$counts, ids, prepare(), NULL, ...)
  weights <- brute_weights(cells, 0.05, TRUE)
  heads <- brute_weights(cells, 0.05)
  expect_equal(values_of(variables()$otherct_expr()), brute_lag(weights * foreign, scale))
  expect_equal(values_of(variables(NULL, normalize = FALSE)$allct_expr()), brute_lag(heads, 1))
  expect_equal(values_of(variables()$B_cell_expr()), brute_lag(weights, scale * (cells$cell_type == "B-cell")))
  expect_equal(
    values_of(variables(aggregation = "mean", scale_factors = rev(scale^2))$otherct_expr()),
    brute_lag(weights * foreign / pmax(rowSums(weights), 1), scale^2)
  )
  expect_equal(variables()$tumor_cellcount(), unname(rowSums(heads[modeled, -modeled])))
  expect_equal(variables("weight", TRUE)$tumor_cellcount(), unname(rowSums(weights[modeled, -modeled])))
  expect_error(variables(scale_factors = scale[-1])$allct_expr(), "for each column", class = "smide_error")
  expect_error(variables("wieght")$allct_expr(), "Did you mean \"weight\"", class = "smide_error")

  by_column <- cells[match(colnames(tissue$counts), cells$cell_ID), ]
  typed <- list(
    coords = cbind(by_column$sdimx, by_column$sdimy), sample = factor(by_column$slide),
    type = factor(by_column$cell_type), radius = 0.05
  )
  direct <- lag_covariate(typed, match(ids, by_column$cell_ID), library_scale(Matrix::colSums(tissue$counts)))
  direct$rank <- TRUE
  expect_equal(values_of(direct), apply(brute_lag(weights * foreign, scale), 2, RankNorm))
})

test_that("stored and hand-assembled objects give the same variables", {
  expected <- neighbor_variables(tissue$counts, ids, prepare(), NULL)
  stored <- prepare(adjacencies_only = FALSE, counts = tissue$counts, ref_celltype = c("T cell", "B-cell"))
  edges <- do.call(rbind, lapply(split(cells, cells$slide), fast_make_all_neighbors))
  mirrored <- data.table::setnames(data.table::copy(edges), c(1, 2, 9, 11), names(edges)[c(2, 1, 11, 9)])
  by_hand <- list(nblist = NULL, cell_adjacency_dt = as.data.frame(rbind(edges, mirrored)))
  for (pre in list(stored, list(nblist = unclass(stored$nblist)), by_hand)) {
    variables <- neighbor_variables(tissue$counts, ids, pre, NULL)
    expect_equal(values_of(variables$otherct_expr()), values_of(expected$otherct_expr()))
    expect_equal(values_of(variables$T_cell_expr()), values_of(expected$T_cell_expr()))
    expect_equal(variables$B_cell_cellcount(), expected$B_cell_cellcount())
  }
  expect_error(neighbor_variables(tissue$counts, cells$cell_ID, stored, NULL)$allct_expr(), "ref_celltype")
})

test_that("neighbors that cannot be found are reported", {
  expect_warning(neighbor_variables(tissue$counts[, ids], ids, prepare(), NULL)$otherct_expr(), "missing from")
  expect_error(neighbor_variables(tissue$counts, "x", prepare(), NULL)$otherct_expr(), class = "smide_error_ids")
  expect_error(neighbor_variables(tissue$counts, ids, cells, NULL), class = "smide_error_neighbors")
  expect_error(neighbor_variables(tissue$counts, ids, prepare(), NULL, type_column = "type"), "no cell types named")
  newer <- structure(prepare(), format_version = format_version + 1L)
  expect_error(neighbor_variables(tissue$counts, ids, newer, NULL), class = "smide_error_version")
})
