merged <- simulate_tissue(1600, 24, cell_types = 2, n_samples = 4, marker_fraction = 0, mean_count = 4)
lacks <- merged$cells$sample == "sample_4"
merged$counts[1:4, lacks] <- 0
genes <- rownames(merged$counts)
analyze <- function(counts, cells, formula = ~niche, ...) {
  suppressMessages(spatial_de(counts, formula, cells, spatial = "none", radius = 0.04, threads = 1, ...))
}

test_that("a gene is fitted in the samples that measured it, and adjusted with all the others", {
  fit <- analyze(merged$counts, merged$cells)
  table <- as.data.frame(fit)
  shared_genes <- analyze(merged$counts[-(1:4), ], transform(merged$cells, total_counts = NULL), targets = genes[5])
  cells <- transform(merged$cells, shared = shared_genes$learned$origins$sizes)[!lacks, ]
  alone <- as.data.frame(analyze(merged$counts[, !lacks], cells, targets = genes[1:4], library_size = "shared"))
  columns <- c("cell_type", "target", "log2_fold_change", "se", "p_value", "n_cells", "status")
  expect_equal(table[table$target %in% genes[1:4], columns], alone[columns], ignore_attr = TRUE)
  expect_identical(table$target, rep(genes, 2))
  expect_equal(table$p_adjusted[1:24], stats::p.adjust(table$p_value[1:24], "BH"))
  expect_identical(test_contrasts(fit)$p_value, table$p_value)
  expect_identical(sum(summary(fit)$cell_types$tested), sum(!is.na(table$p_value)))
})

test_that("a gene that one side of the comparison did not measure has no result", {
  cells <- transform(merged$cells, arm = ifelse(sample %in% c("sample_3", "sample_4"), "b", "a"))
  counts <- merged$counts
  counts[1:4, cells$arm == "b"] <- 0
  table <- as.data.frame(analyze(counts, cells, ~arm))
  expect_identical(table$status == "not_measured", table$target %in% genes[1:4])
  expect_true(all(is.na(table$p_value[table$status == "not_measured"])))
})

test_that("samples fitted one by one are pooled where they measured the gene", {
  fit <- analyze(merged$counts, merged$cells, per_sample = TRUE, targets = genes[4:5], max_overlap_ratio = Inf)
  table <- as.data.frame(fit)
  expect_identical(table$status == "not_measured", table$target == genes[4] & table$sample == "sample_4")
  expect_equal(meta_analysis(fit)$n_samples, c(3, 4, 3, 4))
})

test_that("targets are named by symbol, and results show both names", {
  skip_if_not_installed("SummarizedExperiment")
  ids <- sprintf("ENSG%011d", 1:24)
  object <- SummarizedExperiment::SummarizedExperiment(
    list(counts = `rownames<-`(merged$counts, ids)),
    colData = as.list(merged$cells), rowData = data.frame(symbol = genes)
  )
  fit <- analyze(object, NULL, targets = c(genes[2], ids[9]))
  table <- as.data.frame(fit)
  expect_identical(names(table)[2:3], c("target", "symbol"))
  expect_identical(table$target, ids[c(2, 9, 2, 9)])
  expect_identical(table$symbol, genes[c(2, 9, 2, 9)])
  expect_identical(fit_targets(fit, genes[9], "target", NULL), ids[9])
})

test_that("a named type that the measuring samples lack does not cost the other types their genes", {
  types <- sort(unique(merged$cells$cell_type))
  cells <- merged$cells
  cells$cell_type[lacks & cells$cell_type == types[2]] <- "only_here"
  table <- as.data.frame(analyze(merged$counts, cells, cell_types = c(types[1], "only_here"), targets = genes[1]))
  expect_identical(table$status == "not_measured", table$cell_type == "only_here")
})
