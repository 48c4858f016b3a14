skip_if_not_installed("HDF5Array")

tissue <- de_tissue(n_samples = 2, n_cells = 600, n_genes = 20)
with_counts <- function(counts) list(counts = counts, cells = tissue$cells)
expected_fit <- de_fit(tissue)
expected <- as.data.frame(expected_fit)
gene_counts <- function(fit) gene_on_tissue(fit, fit$models[[1]], "gene_03")$count

test_that("any genes and cells, in any order, come back as they went in, whatever the chunks", {
  withr::local_seed(1)
  for (run in 1:12) {
    shape <- c(sample(25, 1), sample(40, 1))
    counts <- Matrix::rsparsematrix(shape[1], shape[2], sample(c(0, 0.1, 0.9), 1))
    dimnames(counts) <- list(paste0("g", seq_len(shape[1])), paste0("c", seq_len(shape[2])))
    chunk <- list(c(shape[1], 1L), c(1L, shape[2]), pmin(shape, c(3L, 7L)))[[run %% 3 + 1]]
    local({
      local_small_blocks(tile = sample(20:200, 1), stripe = sample(30, 1))
      watched <- watched_counts(counts, chunk)
      spooled <- local_spool(watched$counts)
      for (again in 1:4) {
        genes <- sample(shape[1], sample(shape[1], 1), replace = TRUE)
        cells <- sample(shape[2], sample(shape[2], 1), replace = TRUE)
        expect_identical(read_genes(spooled[, cells], genes), read_genes(counts[, cells, drop = FALSE], genes))
      }
      expect_equal(watched$passes(), 1)
    })
  }
  expect_length(spool_folders(), 0)
})

test_that("10x, h5ad and dense HDF5 files give the numbers of counts in memory", {
  local_small_blocks(tile = 2000, stripe = 70)
  files <- list(
    as_tenx(tissue$counts), as_h5ad(tissue$counts), as_h5ad(tissue$counts, by_cell = FALSE),
    as_dense_hdf5(Matrix::t(tissue$counts), chunkdim = c(150, 6))
  )
  for (counts in files) expect_identical(de_table(with_counts(counts)), expected)

  some <- list(counts = tissue$counts, cells = tissue$cells[rev(seq_len(600))[-(1:50 * 3)], ])
  targets <- c("gene_09", "gene_02")
  expect_identical(de_table(replace(some, "counts", files[1]), targets = targets), de_table(some, targets = targets))
})

test_that("a whole call reads the file once, in small tiles, and its checkpoint serves counts in memory too", {
  local_small_blocks(tile = 2000, stripe = 70)
  watched <- watched_counts(tissue$counts)
  folder <- withr::local_tempdir()
  fit <- de_fit(with_counts(watched$counts), checkpoint = folder)
  expect_identical(as.data.frame(fit), expected)
  expect_equal(watched$passes(), 1)
  expect_lte(watched$widest(), 2000)
  expect_identical(de_table(tissue, checkpoint = folder), expected)
  report(fit, withr::local_tempfile(fileext = ".html"), targets = c("gene_01", "gene_02"), threads = 1)
  expect_equal(watched$passes(), 2)
  sets <- list(first = expected_fit$targets[1:7], last = expected_fit$targets[14:20])
  expect_identical(test_gene_sets(fit, sets, min_genes = 3), test_gene_sets(expected_fit, sets, min_genes = 3))
  expect_equal(watched$passes(), 3)

  spots <- simulate_spots(n_genes = 20, n_spots = 120, n_types = 2)
  watched <- watched_counts(spots$counts)
  test <- function(counts, ...) as.data.frame(suppressMessages(ctsv(counts, spots$proportions, spots$cells, ...)))
  from_disk <- test(watched$counts, threads = 1, checkpoint = withr::local_tempdir())
  expect_identical(from_disk, test(spots$counts, threads = 1))
  expect_equal(watched$passes(), 1)
  expect_length(spool_folders(), 0)
})

test_that("samples with different panels are fitted from the same single pass", {
  tissue$counts <- 5 * tissue$counts
  tissue$counts[1:3, tissue$cells$sample == tissue$cells$sample[1]] <- 0
  watched <- watched_counts(tissue$counts)
  fit <- de_fit(with_counts(watched$counts), spatial = "none")
  expect_length(fit$panels, 1)
  expect_identical(as.data.frame(fit), de_table(tissue, spatial = "none"))
  expect_equal(watched$passes(), 1)
})

test_that("counts on disk get the checks of those in memory, and an error leaves no temporary files", {
  tissue$counts[12, 5] <- 0.5
  expect_error(de_fit(with_counts(as_tenx(tissue$counts))), "raw counts", class = "smide_error_counts")
  tissue$counts[12, 5] <- NA
  expect_error(de_fit(with_counts(as_dense_hdf5(tissue$counts))), "gene_12", class = "smide_error_counts")
  expect_length(spool_folders(), 0)
  expect_length(open_spools, 0)
})

test_that("a temporary copy that cannot be written, or is deleted, is an error with the cause", {
  counts <- local_spool(as_tenx(tissue$counts))
  unlink(spool_folders(), recursive = TRUE)
  expect_error(read_genes(counts, 1), "deleted while it was in use", class = "smide_error_disk")
  expect_error(append_bytes(1:3, 4, file.path(tempfile(), "cells-1"), NULL), "TMPDIR", class = "smide_error_disk")
})

test_that("a write that stops short, as on a full disk, is an error with the cause", {
  skip_on_os("windows")
  path <- withr::local_tempfile()
  saveRDS(with_counts(as_tenx(tissue$counts)), path)
  code <- sprintf("x <- readRDS('%s'); try(smiDE::spatial_de(x$counts, ~niche, x$cells))", path)
  script <- withr::local_tempfile(lines = code)
  limited <- sprintf("trap '' XFSZ; ulimit -f 16; %s %s 2>&1", shQuote(file.path(R.home("bin"), "Rscript")), script)
  said <- withr::with_envvar(c(R_LIBS = paste(.libPaths(), collapse = ":")), system(limited, intern = TRUE))
  expect_match(paste(said, collapse = " "), "That disk is full")
})

test_that("a saved fit holds no counts, plots in a new session, and says if its file has changed or gone", {
  skip_if_not_installed("callr")
  path <- withr::local_tempfile(fileext = ".h5")
  fit <- de_fit(with_counts(as_tenx(tissue$counts, path)))
  saved <- withr::local_tempfile()
  saveRDS(fit, saved)
  plotted <- callr::r(args = list(saved), function(saved) smiDE::plot_dots(readRDS(saved), targets = "gene_03")$data)
  expect_identical(plotted, plot_dots(expected_fit, targets = "gene_03")$data)
  expect_identical(gene_counts(fit), gene_counts(expected_fit))
  expect_false(any(rapply(unclass(fit$tissue$counts), function(part) inherits(part, "Matrix"))))

  unlink(path)
  expect_error(plot_gene(fit, "gene_03", "tumor"), "has gone", class = "smide_error_counts_file")
  expect_identical(as.data.frame(fit), expected)
  changed <- tissue$counts
  first <- which(changed@i == 2)[1]
  changed@x[first] <- changed@x[first] + 1
  as_tenx(changed, path)
  expect_error(plot_gene(fit, "gene_03", "tumor"), "has changed since", class = "smide_error_counts_file")
  unlink(path)
  as_tenx(tissue$counts, path)
  expect_identical(gene_counts(fit), gene_counts(expected_fit))
})

test_that("a fit of version 0.1.0, which holds the delayed array itself, still gives its genes", {
  fit <- expected_fit
  fit$tissue$counts <- as_tenx(tissue$counts)
  expect_identical(gene_counts(fit), gene_counts(expected_fit))
})
