# Released versions saved the fixtures, as data-raw/fixtures.R does.

test_that("fits are plain data", {
  is_plain <- function(x) {
    parts <- c(if (is.list(x)) unclass(x), attributes(x))
    (is.null(x) || is.atomic(x) || is.list(x) || inherits(x, "dgCMatrix")) && all(vapply(unname(parts), is_plain, TRUE))
  }
  expect_true(is_plain(de_fit(de_tissue(n_samples = 3), ~ log(x) + niche, targets = "gene_1")))
})

test_that("saved fits and neighbors work in a new process", {
  skip_if_not_installed("callr")
  folder <- withr::local_tempdir()
  file.copy(list.files(test_path("fixtures"), full.names = TRUE), folder, recursive = TRUE)
  found <- callr::r(wd = folder, function() {
    library(smiDE)
    saved <- readRDS("saved.rds")
    tumor <- saved$cells[saved$cells$cell_type == "tumor", ]
    fresh <- pre_de(
      metadata = saved$cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
      split_neighbors_by_colname = "sample", mm_radius = 0.015, verbose = FALSE
    )
    list(
      tables = list(smi_de = test_contrasts(saved$smi_de), spatial_de = as.data.frame(saved$spatial_de)),
      field = results(saved$smi_de, "spatial_random_effect")[[1]],
      cells = smiDE:::gene_on_tissue(saved$spatial_de, saved$spatial_de$models[[1]], "gene_1"),
      neighbors = lapply(list(saved$pre_de, fresh), function(pre) {
        test_contrasts(smi_de(saved$counts, tumor, ~ niche + leakage, pre_de_obj = pre, verbose = FALSE))
      })
    )
  })
  expected <- readRDS(file.path(folder, "saved.rds"))$tables
  for (door in names(expected)) expect_equal(found$tables[[door]][names(expected[[door]])], expected[[door]])
  expect_true(nrow(found$field) > 0 && !anyNA(found$field$re))
  expect_false(anyNA(found$cells$residual))
  expect_equal(found$neighbors[[1]], found$neighbors[[2]])
})

test_that("fits of every kind in each released format give their tables, and work wherever a fit is read", {
  paths <- Sys.glob(test_path("fixtures", "fits-*.rds"))
  expect_gt(length(paths), 0)
  for (saved in lapply(paths, readRDS)) {
    for (door in c("spatial_de", "ctsv")) {
      Map(function(fit, table) {
        expect_equal(as.data.frame(fit)[names(table)], table)
        expect_output(print(summary(fit)))
      }, saved$fits[[door]], saved$tables[[door]])
    }
    Map(function(fit, tables) {
      expect_equal(results(fit, names(tables)), tables)
      expect_output(print(c(fit)), "Field: +(GP_INLA|Independent_clusters)")
    }, saved$fits$smi_de, saved$tables$smi_de)
    fits <- saved$fits$spatial_de
    expect_output(print(fits$bym2), "these samples only")
    expect_match(summary(fits$bym2)$cautions, "BYM2")
    expect_identical(unique(meta_analysis(fits$per_sample)$n_samples), 2L)
    expect_false(anyNA(check_calibration(fits$bym2, n_genes = 20, threads = 1)$summary$false_positive_rate))
  }
})

test_that("a saved fit with neighbor covariates is fitted again near its own numbers, and can be plotted", {
  fit <- readRDS(test_path("fixtures", "saved.rds"))$spatial_de
  one <- fit$models[[2]]
  fitted <- has_estimates(one$fit)
  again <- refit_genes(fit, one, fit$targets[fitted])
  change <- again$engine$coefficients[2, ] - one$fit$engine$coefficients[2, fitted]
  expect_lt(max(abs(change) / sqrt(again$engine$covariance[4, ])), 1)
  expect_s3_class(plot_gene(fit, fit$targets[fitted][1], "tumor"), "ggplot")
  expect_true(file.exists(report(fit, withr::local_tempfile(fileext = ".html"))))
})

test_that("objects in another format are refused", {
  fit <- readRDS(test_path("fixtures", "saved.rds"))$spatial_de
  fit$format_version <- format_version + 1L
  expect_error(summary(fit), class = "smide_error_format")
})

test_that("a checkpoint with other numerics is kept as it is, and the call says that it fits again", {
  saved <- readRDS(test_path("fixtures", "saved.rds"))
  folder <- withr::local_tempdir()
  file.copy(list.files(test_path("fixtures", "checkpoint"), full.names = TRUE), folder)
  old_files <- list.files(folder, full.names = TRUE)
  before <- tools::md5sum(old_files)
  run <- function(...) as.data.frame(spatial_de(saved$counts, ~niche, saved$cells, sample = "sample", threads = 1, ...))
  expect_message(first <- run(checkpoint = folder), "fitted again", class = "smide_message_checkpoint")
  expect_identical(first, run())
  new_files <- list.files(list.dirs(folder, recursive = FALSE), full.names = TRUE)
  Sys.setFileTime(new_files, "2001-01-01")
  expect_no_message(expect_identical(run(checkpoint = folder), first), class = "smide_message_checkpoint")
  expect_true(length(new_files) > 2 && all(file.mtime(new_files) < as.POSIXct("2002-01-01")))
  expect_identical(tools::md5sum(old_files), before)
})
