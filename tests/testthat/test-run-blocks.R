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

test_that("the main process never holds the blocks of all workers' turns", {
  skip_if_not_installed("BiocParallel")
  skip_if_not_installed("batchtools")
  skip_if_not_installed("foreach")
  skip_on_os("windows")
  withr::local_options(batchtools.verbose = FALSE, batchtools.progress = FALSE)
  foreach::registerDoSEQ()
  registry <- BiocParallel::batchtoolsRegistryargs(file.dir = tempfile(), work.dir = tempdir())
  batchtools <- BiocParallel::BatchtoolsParam(2, cluster = "multicore", registryargs = registry)
  for (param in list(BiocParallel::DoparParam(), batchtools)) {
    held <- held_at_last <- 0
    task <- function(block) {
      if (block == 4) {
        gc()
        held_at_last <<- held
      }
      held <<- held + 1
      counts <- new.env(parent = emptyenv())
      reg.finalizer(counts, function(counts) held <<- held - 1)
      list(block = block, counts = counts, rows = block)
    }
    job <- rlang::set_env(function(counts, rows, ...) rows, baseenv())
    expect_identical(run_on_workers(1:4, task, list(job = job), param, identity, NULL), as.list(1:4))
    gc()
    expect_lte(held_at_last, 1)
  }
})
