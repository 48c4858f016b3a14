find_pairs <- function(cells, ...) {
  pre_de(metadata = cells, cell_type_metadata_colname = "cell_type", verbose = FALSE, ...)
}

test_that("the edge table has each pair once, and a row from each cell to itself", {
  cells <- scattered_tissue()$cells
  pre <- find_pairs(cells, split_neighbors_by_colname = "slide")
  expect_identical(class(pre), c("list", "prede"))
  expect_named(pre, c("nblist", "cell_adjacency_dt"))
  expect_identical(attr(pre, "format_version"), format_version)
  edges <- pre$cell_adjacency_dt
  expect_named(edges, c(
    "to", "from", "sdimx_begin", "sdimy_begin", "sdimx_end", "sdimy_end", "distance", "weight",
    "slide_from", "slide_to", "cell_type_from", "cell_type_to"
  ))
  distances <- `diag<-`(brute_distances(cells), 0)
  ends <- cbind(match(edges$to, cells$cell_ID), match(edges$from, cells$cell_ID))
  expect_equal(ends[order(ends[, 2], ends[, 1]), ], unname(which(distances <= 0.05 & !lower.tri(distances), TRUE)))
  expect_equal(edges$distance, distances[ends])
  expect_equal(edges$weight, 1 / distances[ends])
  expect_equal(as.list(edges)[c(3, 4, 11, 9)], as.list(cells[ends[, 2], -1]), ignore_attr = TRUE)
  expect_equal(as.list(edges)[c(5, 6, 12, 10)], as.list(cells[ends[, 1], -1]), ignore_attr = TRUE)
  expect_output(print(pre), "within 0.05 of 300 cells in 2 samples")
  expect_identical(names(find_pairs(cells, split_neighbors_by_colname = NULL)[[2]])[9], "all_data_from")
  expect_error(find_pairs(cells), "\"slide\" overlap", class = "smide_error_samples")
})

test_that("ties at the radius count in any unit, and identical centroids get a finite weight", {
  cells <- expand.grid(sdimx = 1:100, sdimy = 1:60, cell_type = "a")
  cells$cell_ID <- seq_len(6000)
  for (unit in c(1, 0.1, 1e-3 / 3)) {
    scaled <- transform(cells, sdimx = (sdimx + 777) * unit, sdimy = (sdimy - 99) * unit)
    expect_identical(nrow(find_pairs(scaled, mm_radius = unit)$cell_adjacency_dt), 6000L + 99L * 60L + 100L * 59L)
  }
  twins <- data.frame(cell_ID = 1:3, sdimx = c(0, 0, 0.02), sdimy = 0, cell_type = "a")
  edges <- find_pairs(twins)$cell_adjacency_dt
  expect_equal(sort(edges$weight[edges$to != edges$from]), c(50, 50, 2000))
  expect_identical(nrow(find_pairs(twins[1, ])$cell_adjacency_dt), 1L)
})

test_that("a radius in the wrong unit is refused", {
  withr::local_seed(1)
  cells <- data.frame(cell_ID = 1:50000, sdimx = runif(50000, 0, 2000), sdimy = runif(50000, 0, 2000), cell_type = "a")
  expect_error(find_pairs(cells), "without a neighbor.*try about 25", class = "smide_error_radius")
  expect_error(find_pairs(cells, mm_radius = 5e4), "about 49999 neighbors per cell", class = "smide_error_radius")
  expect_error(find_pairs(cells, mm_radius = -1), "mm_radius", class = "smide_error_argument")
  expect_error(pre_de(metadata = cells), "cell_type_metadata_colname", class = "smide_error_argument")
})

test_that("stored neighbor expression matches brute force", {
  tissue <- scattered_tissue()
  cells <- tissue$cells
  store <- function(...) {
    find_pairs(cells,
      adjacencies_only = FALSE, split_neighbors_by_colname = "slide", counts = tissue$counts, ...
    )$nblist
  }
  counts <- as.matrix(tissue$counts[, cells$cell_ID])
  normalized <- t(t(counts) * mean(colSums(counts)) / pmax(colSums(counts), 1))
  weights <- brute_weights(cells, 0.05, TRUE)
  sorted <- sort(cells$cell_ID, method = "radix")
  reference <- cells$cell_type == "T cell"

  nblist <- store(ref_celltype = "T cell")
  expect_named(nblist, c("neighbor_expr_byct", "adjacency_mat", "ct_matrix", "adjacency_counts_by_ct", "ref_celltype"))
  senders <- list(
    allct = TRUE, otherct = !reference, B_cell = cells$cell_type == "B-cell", T_cell = reference,
    tumor = cells$cell_type == "tumor"
  )
  expected <- lapply(senders, function(sender) normalized %*% (weights * sender)[, reference])
  expect_equal(lapply(nblist$neighbor_expr_byct, as.matrix), expected)
  expect_equal(as.matrix(nblist$adjacency_mat), weights[sorted, sorted])
  expect_named(nblist$adjacency_counts_by_ct, c("B-cell", "T cell", "tumor", "cell_ID"))
  expect_equal(nblist$adjacency_counts_by_ct$tumor, unname(colSums(weights[senders$tumor, sorted] > 0)))
  expect_output(print(nblist), "5 genes around")
  picked <- extract_neighborexpr_by_gene(nblist$neighbor_expr_byct, "z", "tumor", colnames(expected$tumor)[2:1])
  expect_equal(picked, data.table(tumor = unname(expected$tumor["z", 2:1])))

  named <- store(ref_celltype = "all", weight_colname = "weight", aggregation = "mean", normalized_data = counts)
  expect_equal(named$adjacency_counts_by_ct$tumor, unname(colSums(weights[senders$tumor, sorted])))
  foreign <- outer(cells$cell_type, cells$cell_type, "!=")
  averaging <- t(t(weights) / pmax(colSums(weights), 1))
  expect_equal(as.matrix(named$neighbor_expr_byct$otherct), counts %*% (averaging * foreign))
  expect_named(store(ref_celltype = "tumor", nb_celltypes_to_individually_calc = "B-cell")[[1]], "B_cell")
  expect_error(store(ref_celltype = "T_cell"), "Did you mean \"T cell\"", class = "smide_error")
})

test_that("the one-slide functions agree with pre_de()", {
  tissue <- scattered_tissue()
  cells <- tissue$cells
  edges <- fast_make_all_neighbors(cells)
  expect_identical(
    names(edges)[c(1:2, 9:12)], c("from", "to", "cell_type_from", "slide_from", "cell_type_to", "slide_to")
  )
  expect_identical(ncol(fast_make_all_neighbors(cells[1:3])), 8L)
  expected <- find_pairs(cells,
    adjacencies_only = FALSE, split_neighbors_by_colname = NULL, normalized_data = tissue$counts,
    ref_celltype = "tumor", weight_colname = NULL
  )$nblist
  expect_equal(measure_neighbor_expression_by_celltype(tissue$counts, cells, edges, "tumor", "cell_type"), expected)
  reused <- measure_neighbor_expression_by_celltype(tissue$counts, cells, NULL, "tumor", "cell_type",
    Wmat = expected$adjacency_mat
  )
  expect_equal(reused, expected)
})
