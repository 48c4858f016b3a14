spots <- simulate_spots(10, n_spots = 120, n_types = 3)
shares <- spots$proportions
expected <- ctsv_of(spots)

test_that("proportions may come in any of the forms that deconvolution tools return", {
  forms <- list(
    reordered = shares[120:1, ], transposed = t(shares[120:1, ]), percent = 100 * shares, unscaled = shares * 1:120,
    sparse = Matrix::Matrix(shares, sparse = TRUE), data_frame = as.data.frame(shares)[120:1, ],
    id_column = data.table::data.table(barcode = rownames(shares), shares)[120:1, ],
    types_in_a_column = data.frame(type = colnames(shares), t(shares), row.names = NULL),
    unnamed_spots = `rownames<-`(shares, NULL), unnamed_and_transposed = t(`rownames<-`(shares, NULL)),
    extra_spot = rbind(shares, elsewhere = 1), label_transfer = cbind(shares, max = apply(shares, 1, max))
  )
  for (form in names(forms)) {
    expect_equal(as.data.frame(ctsv_of(spots, forms[[form]])), as.data.frame(expected), tolerance = 1e-6, info = form)
  }
})

test_that("spots without proportions are left out", {
  kept <- list(counts = spots$counts[, -(1:5)], cells = spots$cells[-(1:5), ], proportions = shares[-(1:5), ])
  for (given in list(kept$proportions, replace(shares, row(shares) <= 5, 0), replace(shares, row(shares) <= 5, NA))) {
    expect_message(result <- ctsv_of(spots, given), "5 with no proportions")
    expect_same_tests(result, ctsv_of(kept))
  }
})

test_that("proportions that cannot be used get an error that says why", {
  expect_refused <- function(given, reason) expect_error(ctsv_of(spots, given), reason, class = "smide_error")
  expect_refused(`rownames<-`(shares, paste0("other", 1:120)), "No spot of `proportions` matches")
  expect_refused(unname(shares[-1, ]), "119 spots")
  expect_refused(shares[c(1, 1:119), ], "more than once")
  expect_refused(replace(shares, 3, -0.2), "negative values in 1 spot")
  expect_refused(replace(shares, 3, NA), "missing or infinite")
  expect_refused(cbind(shares, copy = shares[, 1]), "follow exactly")
  expect_refused(data.frame(shares, note = "x"), "only numbers")
  expect_refused(shares[, 1], "single column of fractions")
})

study <- ctsv_tissue(spots$counts, spots$cells, NULL, NULL, NULL)
expect_shares <- function(given, within = study, x = NULL, wanted = shares, ...) {
  expect_equal(read_proportions(given, within, x)$proportions, `rownames<-`(wanted, NULL), ...)
}
through_csv <- function(table, write = utils::write.csv, ...) {
  utils::read.csv(text = utils::capture.output(write(table)), ...)
}

test_that("columns that are not cell types are left out, and named", {
  withr::local_seed(1)
  extras <- list(
    X = through_csv(`rownames<-`(shares, NULL)), n_cells = cbind(shares, n_cells = rpois(120, 8)),
    res_ss = cbind(shares * 1:120, res_ss = runif(120)), entropy = cbind(entropy = runif(120), 100 * shares),
    depth = cbind(shares * runif(120, 0.9, 1.1), depth = rpois(120, 900))
  )
  for (name in names(extras)) expect_message(expect_shares(extras[[name]]), name)
  expect_message(expect_shares(cbind(round(shares, 2), score = runif(120)), tolerance = 0.02), "score")
  cells <- matrix(rpois(360, 3) + 1, 120, dimnames = dimnames(shares))
  expect_silent(expect_shares(cells, wanted = cells / rowSums(cells)))
})

test_that("files read with read.csv() work, or say what went wrong", {
  expect_shares(through_csv(shares))
  expect_shares(data.frame(barcode = rownames(shares), shares))
  semicolons <- function(table) utils::write.table(table, sep = ";", quote = FALSE)
  expect_error(read_proportions(through_csv(shares, semicolons), study), "read.csv2", class = "smide_error")
})

test_that("the results of deconvolution tools are read where they are", {
  tool <- function(class, ...) structure(list(), ..., class = class)
  expect_shares(tool("RCTD", results = list(weights = Matrix::Matrix(0.9 * shares))))
  per_spot <- lapply(1:120, function(spot) list(all_weights = shares[spot, ]))
  expect_shares(tool("RCTD", results = per_spot, spatialRNA = tool("SpatialRNA", counts = spots$counts)))
  expect_error(read_proportions(tool("RCTD", results = list()), study), "run.RCTD", class = "smide_error")
  expect_shares(tool("CARD", Proportion_CARD = shares))
  expect_shares(list(mat = shares, res_ss = 1:120))
  expect_shares(`colnames<-`(7 * shares, paste0("q05cell_abundance_w_sf_", colnames(shares))))
  scores <- cbind(shares, max = apply(shares, 1, max))
  transfer <- data.frame(predicted.id = "a", prediction.score = scores)
  expect_shares(transfer)
  joined <- ctsv_tissue(spots$counts, cbind(spots$cells, transfer), NULL, NULL, NULL)
  expect_shares("prediction.score", joined)
  expect_shares(paste0("prediction.score.", colnames(shares)), joined)

  skip_if_not_installed("SingleCellExperiment")
  expect_shares(SummarizedExperiment::SummarizedExperiment(list(other = t(shares) + 1, weights = t(shares))))
  x <- SingleCellExperiment::SingleCellExperiment(list(counts = spots$counts), reducedDims = list(rctd = shares))
  x$nested <- shares
  expect_shares("rctd", x = x)
  expect_shares("nested", x = x)

  skip_if_not_installed("SeuratObject")
  colnames(scores) <- chartr("_", "-", colnames(scores))
  x <- suppressWarnings(SeuratObject::CreateSeuratObject(spots$counts))
  x[["predictions"]] <- SeuratObject::CreateAssayObject(data = t(scores))
  for (given in list("predictions", x[["predictions"]], x)) expect_shares(given, x = x, wanted = scores[, 1:3])
})

test_that("barcodes that repeat are matched by section, or refused", {
  skip_if_not_installed("SummarizedExperiment")
  two <- lapply(c(a = 1, b = 2), function(seed) simulate_spots(30, 120, n_types = 3, markers = 1, seed = seed))
  part <- function(name) lapply(two, `[[`, name)
  cells <- cbind(do.call(rbind, part("cells"))[c("x", "y")], sample_id = rep(c("a", "b"), each = 120))
  x <- SummarizedExperiment::SummarizedExperiment(list(counts = do.call(cbind, part("counts"))), colData = c(cells))
  both <- suppressMessages(ctsv_tissue(x, NULL, NULL, NULL, NULL))
  stacked <- do.call(rbind, part("proportions"))
  long <- data.frame(slide = cells$sample_id, barcode = rownames(stacked), stacked, row.names = NULL)
  for (given in list(stacked, long[240:1, ], rev(part("proportions")))) expect_shares(given, both, wanted = stacked)
  for (given in list(two$b$proportions, stacked[240:1, ], stacked[c(121:240, 1:120), ])) {
    expect_error(read_proportions(given, both), "which section", class = "smide_error_duplicates")
  }
})
