tissue <- de_tissue(n_genes = 12)
expected <- de_table(tissue)
spots <- simulate_spots(n_genes = 12, n_spots = 120, n_types = 2)
ctsv_table <- function(counts = spots$counts, ...) {
  as.data.frame(suppressMessages(ctsv(counts, spots$proportions, spots$cells, sample = rep(1:2, 60), ...)))
}
expected_ctsv <- ctsv_table(threads = 1)

test_that("blocks hold every gene once, in order, and stay small for many cells", {
  for (n_genes in c(1, 5, 17, 1000)) {
    expect_identical(unlist(split_genes(n_genes:1, 1e6, small = TRUE)), n_genes:1)
  }
  expect_length(split_genes(1:1000, 1e5, small = FALSE), 1)
  expect_lte(max(lengths(split_genes(1:1000, 1e6, small = FALSE))), 128)
})

test_that("threads and the progress bar do not change the numbers", {
  expect_identical(de_table(tissue, threads = 2, verbose = TRUE), expected)
  expect_identical(ctsv_table(threads = 2, verbose = TRUE), expected_ctsv)
})

test_that("worker processes, forked or not, and batchtools give the same numbers", {
  skip_if_not_installed("BiocParallel")
  skip_if_not_installed("batchtools")
  skip_on_os("windows")
  withr::local_options(batchtools.verbose = FALSE, batchtools.progress = FALSE)
  withr::local_seed(1)
  batchtools <- function() {
    registry <- BiocParallel::batchtoolsRegistryargs(file.dir = tempfile(), work.dir = tempdir())
    BiocParallel::BatchtoolsParam(2, cluster = "multicore", registryargs = registry)
  }
  snow <- BiocParallel::bpstart(BiocParallel::SnowParam(2, manager.hostname = "127.0.0.1"))
  withr::defer(BiocParallel::bpstop(snow))
  params <- list(BiocParallel::MulticoreParam(2, manager.hostname = "127.0.0.1"), snow, batchtools())
  seed <- .Random.seed
  for (param in params) {
    folder <- withr::local_tempdir()
    expect_identical(de_table(tissue, BPPARAM = param, checkpoint = folder), expected)
    expect_length(list.files(folder, "^block"), 2)
  }
  expect_identical(ctsv_table(BPPARAM = snow), expected_ctsv)
  expect_identical(.Random.seed, seed)
  expect_error(de_fit(tissue, BPPARAM = 2), "BiocParallel", class = "smide_error")

  failing <- function(...) stop("out of memory")
  for (param in list(params[[1]], batchtools())) {
    runner <- block_runner(param = param)
    expect_error(run_blocks(tissue$counts, 1:12, failing, 1, 1, runner), "out of memory", class = "smide_error_worker")
  }
})

test_that("a foreach back end gives the same numbers", {
  skip_if_not_installed("BiocParallel")
  skip_if_not_installed("foreach")
  foreach::registerDoSEQ()
  expect_identical(de_table(tissue, BPPARAM = BiocParallel::DoparParam()), expected)
})

test_that("HDF5 counts give the same numbers, and get the same checks", {
  skip_if_not_installed("HDF5Array")
  on_disk <- function(counts) HDF5Array::writeHDF5Array(as.matrix(counts), tempfile(), with.dimnames = TRUE)
  with_counts <- function(counts) list(counts = counts, cells = tissue$cells)
  expect_identical(de_table(with_counts(on_disk(tissue$counts))), expected)
  expect_identical(de_table(with_counts(on_disk(Matrix::t(tissue$counts)))), expected)
  expect_identical(de_table(with_counts(DelayedArray::DelayedArray(tissue$counts))), expected)
  expect_identical(ctsv_table(on_disk(spots$counts), threads = 1), expected_ctsv)
  tissue$counts[12, 5] <- 0.5
  expect_error(de_fit(with_counts(on_disk(tissue$counts))), "raw counts", class = "smide_error_counts")
  tissue$counts[12, 5] <- NA
  expect_error(de_fit(with_counts(on_disk(tissue$counts))), "gene_12", class = "smide_error_counts")
})

test_that("a delayed assay is never read whole", {
  skip_if_not_installed("DelayedArray")
  where <- environment()
  widest <- 0
  methods::setClass("WatchedSeed", contains = "Array", slots = c(values = "matrix"), where = where)
  methods::setMethod("dim", "WatchedSeed", function(x) dim(x@values), where = where)
  methods::setMethod("dimnames", "WatchedSeed", function(x) dimnames(x@values), where = where)
  methods::setMethod(DelayedArray::extract_array, "WatchedSeed", where = where, function(x, index) {
    part <- DelayedArray::extract_array(x@values, index)
    widest <<- max(widest, length(part))
    part
  })
  counts <- DelayedArray::DelayedArray(methods::new("WatchedSeed", values = as.matrix(tissue$counts)))
  object <- as_spatial_experiment(tissue, list(counts = counts), colData = tissue$cells[c("cell_type", "niche")])
  fit <- spatial_de(object, ~niche, threads = 1)
  expect_identical(as.data.frame(fit), expected)
  expect_equal(gene_on_tissue(fit, fit$models[[1]], "gene_03")$count, unname(tissue$counts[3, fit$models[[1]]$cells]))
  expect_equal(widest, 6 * 700)
})
