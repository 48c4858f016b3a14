spots <- simulate_spots(6, n_spots = 120, n_types = 3)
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
