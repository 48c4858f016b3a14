types <- c("T cell", "CD4+", "CD4-")
genes <- c("ACTB", "HLA-A", paste0("G", 1:118))
study <- list(counts = matrix(0, 120, 1, dimnames = list(genes, "spot")))
reference <- matrix(1 + (1:360 * 7) %% 11, 120, dimnames = list(genes, types))
expected <- prop.table(reference, 2)

test_that("a reference may come in any case, order, orientation and scale", {
  forms <- list(
    reordered = reference[120:1, 3:1], transposed = t(reference), scaled = reference * rep(1:3, each = 120),
    other_case = `dimnames<-`(reference, list(tolower(genes), toupper(types))),
    punctuation = `dimnames<-`(reference, list(make.names(genes), c("T_cell", types[-1]))),
    gene_column = data.frame(gene = genes, reference, row.names = NULL, check.names = FALSE),
    sparse = Matrix::Matrix(reference, sparse = TRUE), larger = cbind(rbind(reference, other = 50), B = 1),
    cell2location = `colnames<-`(reference, paste0("means_per_cluster_mu_fg_", types))
  )
  for (form in names(forms)) expect_equal(read_reference(forms[[form]], study, types), expected, info = form)
})

test_that("genes are also found by symbol, and those that the reference lacks are missing", {
  by_id <- list(counts = `rownames<-`(study$counts, paste0("ENSG", 1:120)), symbols = genes)
  expect_equal(unname(read_reference(reference, by_id, types)), unname(expected))
  expect_equal(which(is.na(read_reference(reference[-2, ], study, types)[, 1])), c(`HLA-A` = 2))
})

test_that("a reference that does not match gets an error that says why", {
  expect_refused <- function(given, reason) {
    expect_error(read_reference(given, study, types), reason, class = "smide_error_reference")
  }
  expect_refused(reference[, -1], "no column for the cell type \"T cell\"")
  expect_refused(reference[, -3], "CD4-")
  expect_refused(`rownames<-`(reference, paste0("ENSG", 1:120)), "no genes in common")
  expect_refused(scale(reference), "negative")
  expect_refused(unname(reference), "row names")
  expect_refused(replace(reference, 1:120, 0), "zero for every gene")
  expect_refused("liver", "numeric matrix")
})
