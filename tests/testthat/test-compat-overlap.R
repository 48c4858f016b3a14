brute_overlap <- function(counts, cells, within = cells$slide) {
  counts <- as.matrix(counts[, cells$cell_ID])
  other_type <- outer(cells$cell_type, cells$cell_type, "!=") %in% c(NA, TRUE)
  foreign <- brute_weights(cells, 0.05, slide = within) * other_type
  around <- counts %*% t(foreign / pmax(rowSums(foreign), 1))
  genes <- c("G1", "a/b", "g10", "g2", "z")
  do.call(rbind, lapply(na.omit(unique(cells$cell_type)), function(type) {
    own <- cells$cell_type %in% type
    means <- lapply(list(around, counts), function(x) unname(rowMeans(x[genes, own, drop = FALSE])))
    data.table(
      target = genes, avg_neighbor_othercluster = means[[1]], avg_cluster = means[[2]], cell_type = type,
      all_data = "all_cells", ratio = means[[1]] / means[[2]]
    )
  }))
}

ratios <- function(counts, cells, ...) {
  overlap_ratio_metric(counts, cells,
    cluster_col = "cell_type", sdimx_col = "sdimx", sdimy_col = "sdimy", radius = 0.05, ...
  )
}

test_that("overlap ratios match brute force, from coordinates or an adjacency matrix", {
  tissue <- scattered_tissue()
  tissue$cells$cell_type[7] <- "alone"
  expected <- brute_overlap(tissue$counts, tissue$cells)
  expect_equal(ratios(tissue$counts, tissue$cells, split_neighbors_by_colname = "slide"), expected)
  expect_equal(ratios(t(as.matrix(tissue$counts)), tissue$cells, split_neighbors_by_colname = "slide"), expected)
  adjacency <- brute_weights(tissue$cells, 0.05, TRUE)[300:1, 300:1] + diag(300)
  expect_equal(ratios(tissue$counts, tissue$cells, adjacency_matrix = adjacency), expected)
  expect_warning(
    halved <- ratios(tissue$counts, tissue$cells, adjacency_matrix = adjacency * upper.tri(adjacency)), "not symmetric"
  )
  expect_equal(halved, expected)
  expect_error(ratios(tissue$counts, tissue$cells), class = "smide_error_samples")
  expect_error(overlap_ratio_metric(tissue$counts, tissue$cells, cluster_col = "cell_type"), "adjacency_matrix")
})

test_that("groups are handled apart, in order of first appearance", {
  tissue <- scattered_tissue()
  expected <- lapply(unique(tissue$cells$slide), function(slide) {
    part <- brute_overlap(tissue$counts, tissue$cells[tissue$cells$slide == slide, ])
    data.table(part[, 1:4], slide = slide, ratio = part$ratio)
  })
  expect_equal(ratios(tissue$counts, tissue$cells, grouping_col = "slide"), do.call(rbind, expected))
})

test_that("a cell without a label is only a neighbor, and one without counts is left out", {
  tissue <- scattered_tissue()
  tissue$cells$cell_type[1:20] <- NA
  counts <- tissue$counts[, tissue$cells$cell_ID[-300]]
  messages <- capture_messages(found <- ratios(counts, tissue$cells, split_neighbors_by_colname = "slide"))
  expect_match(paste(messages, collapse = ""), "20 cells without a label.*1 cell is not in")
  expect_equal(found, brute_overlap(counts, tissue$cells[-300, ]))
})

test_that("multipliers scale the columns, and threads change nothing", {
  tissue <- scattered_tissue()
  cells <- tissue$cells
  counts <- tissue$counts[, cells$cell_ID]
  scale <- seq(0, 2, length.out = 300)
  run <- function(threads) {
    overlap_ratios(counts, cbind(cells$sdimx, cells$sdimy), factor(cells$slide), cells$cell_type, 0.05, scale, threads)
  }
  expected <- brute_overlap(t(t(as.matrix(counts)) * scale), cells)
  expect_equal(run(1)$ratio[cbind(expected$target, expected$cell_type)], expected$ratio)
  expect_equal(run(1)$neighbors_per_cell, sum(brute_weights(cells, 0.05)) / 300)
  expect_identical(run(2), run(1))
})
