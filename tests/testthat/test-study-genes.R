panel <- simulate_tissue(n_cells = 600, n_genes = 60, n_samples = 2, marker_fraction = 0)
totals <- unname(Matrix::colSums(panel$counts))
bare <- panel$cells[names(panel$cells) != "total_counts"]
quiet_study <- function(...) suppressMessages(resolve_study(...))

as_experiment <- function(counts, features) {
  testthat::skip_if_not_installed("SummarizedExperiment")
  SummarizedExperiment::SummarizedExperiment(list(counts = counts), colData = as.list(panel$cells), rowData = features)
}

test_that("antibodies and ids are left out of the genes and the totals", {
  extra <- rbind(CD3 = 300.5, CD8_TotalSeqB = 200, fov = 7, cell_ID = 1:600, X = 600:1)
  counts <- rbind(panel$counts, extra)
  for (type in c("Antibody Capture", "Protein Expression")) {
    features <- data.frame(kind = replace(rep("Gene Expression", 65), 61, type))
    study <- quiet_study(as_experiment(counts, features))
    expect_identical(tissue_targets(study, NULL), 1:60)
    expect_equal(study$library_size, totals)
    expect_match(study$notes, "2 rows of antibodies", all = FALSE)
  }
  expect_identical(tissue_targets(study, "CD8_TotalSeqB"), 62L)
  expect_error(tissue_targets(study, "CD3"), "raw counts", class = "smide_error_counts")
  expect_true(all(quiet_study(as_experiment(panel$counts, data.frame(Type = rep("Antibody Capture", 60))))$is_gene))
  coding <- data.frame(feature_type = rep(c("protein_coding", "lncRNA"), 30))
  expect_true(all(quiet_study(as_experiment(panel$counts, coding))$is_gene))
})

test_that("a subset of the genes takes the panel's totals from the metadata", {
  for (name in c("total_counts", "nCount_RNA", "Transcript Counts", "sum")) {
    study <- quiet_study(panel$counts[1:5, ], `[[<-`(bare, name, value = totals))
    expect_equal(study$library_size, totals)
    expect_identical(study$library_size_source, name)
    expect_false(study$library_size_named)
  }
  recomputed <- transform(panel$cells, nCount_RNA = Matrix::colSums(panel$counts[1:5, ]))
  expect_equal(quiet_study(panel$counts[1:5, ], recomputed)$library_size, totals)
  expect_null(quiet_study(panel$counts, panel$cells)$library_size_source)
  expect_null(quiet_study(panel$counts[1:5, ], transform(bare, total = 0.5 + totals))$library_size_source)
  with_protein <- transform(bare, total_counts = totals + 500)
  expect_equal(quiet_study(rbind(panel$counts, ADT_CD3 = 500), with_protein)$library_size, totals)
})

test_that("totals over a few genes are questioned unless the metadata confirm them", {
  few <- panel$counts[1:5, ]
  expect_warning(check_library_sizes(quiet_study(few, bare)), "only 5 genes", class = "smide_warning_library_size")
  expect_error(check_library_sizes(quiet_study(few, transform(bare, nFeature_RNA = 40))), "only 5 genes")
  expect_silent(check_library_sizes(quiet_study(few, transform(bare, total_counts = Matrix::colSums(few)))))
  expect_silent(check_library_sizes(quiet_study(panel$counts, bare)))
})

test_that("genes that a panel lacks are not measured there, and count in no total", {
  second <- panel$cells$sample == "sample_2"
  counts <- panel$counts
  counts[1:10, second] <- 0
  counts[10, ] <- replace(numeric(600), which(!second)[1], 1)
  study <- quiet_study(counts, panel$cells)
  expect_identical(unname(study$unmeasured), cbind(FALSE, 1:60 <= 10))
  expect_equal(study$library_size, unname(Matrix::colSums(counts[11:60, ])))
  counts <- panel$counts
  counts[1, second] <- 0
  expect_null(quiet_study(counts, panel$cells)$unmeasured)
  for (name in c("her2_spots", "starmap_cortex")) {
    data <- readRDS(shared_file("data", paste0(name, ".rds")))
    expect_null(quiet_study(data$counts, data$cells)$unmeasured)
  }
})

test_that("genes are named by id or by symbol", {
  counts <- `rownames<-`(panel$counts, sprintf("ENSG%011d", 1:60))
  symbols <- c("A", "B", "B", NA, "NegPrb1", paste0("S", 6:60))
  study <- quiet_study(as_experiment(counts, data.frame(Symbol = symbols)))
  expect_identical(study$symbols, replace(symbols, 4, rownames(counts)[4]))
  expect_identical(tissue_targets(study, c("S9", rownames(counts)[1], "B", "A")), c(9L, 1L, 2L, 3L))
  expect_false(study$is_gene[5])
  expect_null(quiet_study(as_experiment(panel$counts, data.frame(symbol = rownames(panel$counts))))$symbols)
})
