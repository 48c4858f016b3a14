tissue <- de_tissue(n_genes = 30)
quick_table <- function(data = tissue, ...) de_table(data, spatial = "none", ...)
expected <- quick_table()
blocks_in <- function(folder) list.files(folder, "^block", full.names = TRUE)
# A block that is fitted again is written again, and loses this time.
age <- function(files) Sys.setFileTime(files, "2001-01-01")
is_old <- function(files) file.mtime(files) < as.POSIXct("2002-01-01")

test_that("the same call fits only the blocks that are missing or damaged", {
  folder <- file.path(withr::local_tempdir(), "new folder")
  expect_identical(quick_table(checkpoint = folder), expected)
  files <- blocks_in(folder)
  expect_length(files, 3)
  age(files)
  expect_identical(quick_table(checkpoint = folder, threads = 2), expected)
  expect_identical(is_old(files), rep(TRUE, 3))

  truncate <- function(file) writeBin(readBin(file, "raw", file.size(file) %/% 2), file)
  truncate(files[1])
  truncate(file.path(folder, "manifest.rds"))
  file.copy(files[2], files[3], overwrite = TRUE)
  age(files)
  expect_identical(quick_table(checkpoint = folder), expected)
  expect_identical(is_old(files), c(FALSE, TRUE, FALSE))
})

test_that("other data or options neither reuse nor overwrite a checkpoint", {
  folder <- withr::local_tempdir()
  quick_table(checkpoint = folder)
  contents <- function() tools::md5sum(list.files(folder, full.names = TRUE))
  refused <- function(...) {
    before <- contents()
    expect_error(quick_table(..., checkpoint = folder), "another analysis", class = "smide_error_checkpoint")
    expect_identical(contents(), before)
  }
  refused(family = "poisson")
  refused(max_overlap_ratio = 1)
  refused(radius = 0.02)
  refused(targets = "gene_01")
  refused(formula = ~ niche + x)
  swapped <- moved <- tissue
  swapped$counts[1:2, ] <- tissue$counts[2:1, ]
  refused(swapped)
  moved$cells$x[1] <- moved$cells$x[1] + 1e-3
  unlink(file.path(folder, "manifest.rds"))
  refused(moved)
  expect_error(quick_table(checkpoint = blocks_in(folder)[1]), "must be a folder", class = "smide_error")
})

test_that("an object that the formula uses is part of the fingerprint", {
  folder <- withr::local_tempdir()
  edge <- 0.1
  quick_table(formula = ~ I(x > edge), checkpoint = folder)
  edge <- 0.2
  expect_error(quick_table(formula = ~ I(x > edge), checkpoint = folder), class = "smide_error_checkpoint")
})

test_that("a failed write is an error that leaves no file", {
  folder <- withr::local_tempdir()
  dir.create(file.path(folder, "block-00002.rds", "in the way"), recursive = TRUE)
  expect_error(quick_table(checkpoint = folder), "Cannot write", class = "smide_error_checkpoint")
  expect_identical(list.files(folder), c("block-00001.rds", "block-00002.rds", "learned.rds", "manifest.rds"))
})

test_that("a run that was killed resumes to the same numbers", {
  skip_if_not_installed("callr")
  larger <- de_tissue(n_cells = 2000, n_genes = 100)
  folder <- withr::local_tempdir()
  child <- callr::r_bg(args = list(larger, folder), function(tissue, folder) {
    smiDE::spatial_de(tissue$counts, ~niche, tissue$cells, cell_types = "tumor", threads = 1, checkpoint = folder)
  })
  while (child$is_alive() && length(blocks_in(folder)) == 0) Sys.sleep(0.005)
  child$kill()
  finished <- blocks_in(folder)
  expect_true(length(finished) %in% 1:4)
  age(finished)
  expect_identical(de_table(larger, cell_types = "tumor", checkpoint = folder), de_table(larger, cell_types = "tumor"))
  expect_true(all(is_old(finished)))
})

test_that("ctsv() resumes too", {
  spots <- simulate_spots(n_genes = 12, n_spots = 80, n_types = 2)
  run <- function(...) as.data.frame(ctsv(spots$counts, spots$proportions, spots$cells, threads = 1, ...))
  folder <- withr::local_tempdir()
  run(checkpoint = folder)
  unlink(blocks_in(folder)[1])
  expect_identical(run(checkpoint = folder), run())
  expect_error(run(checkpoint = folder, adjust_mixing = FALSE), class = "smide_error_checkpoint")
})

test_that("the way that numbers are printed changes neither a checkpoint nor a label", {
  folder <- withr::local_tempdir()
  run <- function() quick_table(formula = ~ I(x > 0.12345) + y, checkpoint = folder)
  usual <- run()
  age(blocks_in(folder))
  expect_identical(withr::with_options(list(scipen = -5, digits = 3, OutDec = ","), run()), usual)
  expect_true(all(is_old(blocks_in(folder))))
})

test_that("what is learned from all genes is a stage of its own, which is done once", {
  runner <- start_run(block_runner(1, checkpoint = withr::local_tempdir()), tissue$counts, 1:3, list())
  expect_identical(run_stage(runner, "learned", function() list(a = 1)), list(a = 1))
  expect_identical(run_stage(runner, "learned", function() stop("It was done again")), list(a = 1))
})
