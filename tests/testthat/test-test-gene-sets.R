# 12 sets of 10 genes in one type. `shared()` draws what a set's genes have in common, and set 1 rises in "tumor_bed".
set_study <- function(cells, shared, effect = 0, ...) {
  set <- rep(1:12, each = 10)
  link <- replicate(12, shared())[, set] + outer(cells$niche == "tumor_bed", effect * (set == 1))
  counts <- t(draw_counts(2 * exp(link) * cells$size_factor, 5))
  dimnames(counts) <- list(paste0("Gene", seq_along(set)), cells$cell_ID)
  cells$size <- 100 * cells$size_factor
  fit <- function(rows = seq_len(nrow(cells)), formula = ~niche, x = counts[, rows], metadata = cells[rows, ]) {
    suppressMessages(
      spatial_de(x, formula, metadata, adjust_neighbors = FALSE, library_size = "size", threads = 1, ...)
    )
  }
  list(fit = fit, cells = cells, counts = counts, sets = split(rownames(counts), paste0("set_", letters[set])))
}

set_cells <- function(n_cells, ...) simulate_tissue(n_cells, 1, cell_types = 1, ...)$cells

plain <- withr::with_seed(1, set_study(set_cells(600), function() rnorm(600, sd = 0.4), 0.8, spatial = "none"))
plain_fit <- plain$fit()
plain_result <- test_gene_sets(plain_fit, plain$sets)

test_that("a changed set is found, with its size and its leading genes", {
  expect_named(plain_result, c(
    "cell_type", "set", "contrast", "n_genes", "log2_fold_change", "p_value", "p_adjusted", "leading_genes",
    "correlation", "statistic", "df", "status"
  ))
  expect_equal(plain_result$set[plain_result$p_adjusted < 0.01], "set_a")
  expect_equal(plain_result$log2_fold_change[1], 0.8 / log(2), tolerance = 0.15)
  expect_setequal(strsplit(plain_result$leading_genes[1], ", ")[[1]], plain$sets$set_a)
  expect_equal(plain_result$p_adjusted, p.adjust(plain_result$p_value, "BH"))
})

test_that("between cells, the correlation is that of the residuals", {
  residuals <- resid(lm(t(plain$counts) / plain$cells$size ~ plain$cells$niche))
  expected <- vapply(plain$sets, function(genes) mean(as.dist(cor(residuals[, genes]))), 0)
  expect_equal(mean(plain_result$correlation), mean(expected), tolerance = 0.15)
})

test_that("between patients, the correlation and degrees of freedom are those of limma on pseudobulk", {
  skip_if_not_installed("limma")
  withr::local_seed(2)
  cells <- set_cells(1200, n_samples = 12)
  patient <- as.integer(factor(cells$sample))
  cells$niche <- c("stroma", "tumor_bed")[1 + patient %% 2]
  study <- set_study(cells, function() rnorm(12, sd = 0.1)[patient], sample = "sample")
  result <- test_gene_sets(study$fit(), study$sets)
  bulk <- t(log(rowsum(t(study$counts), patient) / drop(rowsum(study$cells$size, patient))))
  expected <- vapply(study$sets, function(genes) {
    limma::interGeneCorrelation(bulk[genes, ], cbind(1, 1:12 %% 2))$correlation
  }, 0)
  expect_equal(result$correlation, unname(expected), tolerance = 0.02)
  expect_equal(result$df, rep(10, 12), tolerance = 0.01)
})

test_that("where a term varies within patients, only their differences in it count", {
  withr::local_seed(3)
  cells <- set_cells(1800, n_samples = 6)
  patient <- as.integer(factor(cells$sample))
  correlation <- function(unit) {
    study <- set_study(cells, function() rnorm(12, sd = 0.3)[unit], sample = "sample")
    result <- test_gene_sets(study$fit(), study$sets)
    expect_true(all(result$df > 4 & result$df <= 5))
    mean(result$correlation)
  }
  expect_lt(abs(correlation(patient)), 0.06)
  expect_gt(correlation(patient + 6 * (cells$niche == "stroma")), 0.5)
})

test_that("null sets that share a field are not found", {
  withr::local_seed(4)
  tests <- do.call(rbind, lapply(1:5, function(seed) {
    cells <- set_cells(500, seed = seed)
    study <- set_study(cells, field_stream(cbind(cells$x, cells$y), 0.7, diff(range(cells$x)) / 8))
    test_gene_sets(study$fit(), study$sets)
  }))
  expect_lte(sum(tests$p_value < 0.05), qbinom(0.99, 60, 0.05))
  expect_gt(mean(tests$correlation), 0.2)
})

test_that("with no correlation, the statistic is that of a two-sample t test", {
  withr::local_seed(5)
  z <- qnorm(ppoints(200))[sample(200)] * 1.5
  members <- Matrix::sparseMatrix(1:30, rep(1:2, c(10, 20)), x = 1, dims = c(200, 2))
  found <- compare_sets(z, members, list(list(scores = diag(200), shares = matrix(1, 200), df = Inf)))
  expect_equal(found$p_value[2], t.test(z[11:30], z[-(11:30)], var.equal = TRUE)$p.value)
})

test_that("sets come as a list, a table or a GMT file, in any letter case", {
  long <- stack(lapply(plain$sets, toupper))
  msigdb <- data.frame(gs_cat = "H", gs_name = long$ind, entrez_gene = seq_len(120), gene_symbol = long$values)
  gmt <- withr::local_tempfile(fileext = ".gmt")
  lines <- paste(names(plain$sets), "", vapply(plain$sets, paste, "", collapse = "\t"), "absent", sep = "\t")
  writeLines(c(lines, ""), gmt, sep = "\r\n")
  twice <- lapply(plain$sets, function(genes) factor(c(genes, tolower(genes), NA)))
  for (sets in list(twice, msigdb, msigdb[c(4, 2)], setNames(long[2:1], c("a", "b")), gmt)) {
    expect_equal(test_gene_sets(plain_fit, sets), plain_result)
  }
})

test_that("ids and symbols both match, and case counts only where it tells genes apart", {
  ids <- c("ENSG01.5", "ENSG02.1", "ENSG03.1", "ENSG04.1")
  sets <- list(id = "ensg01", exact = "dl", loose = "DL", shared = "actb")
  members <- read_gene_sets(sets, ids, c("Dl", "dl", "ACTB", "ACTB"), NULL)
  expect_equal(apply(as.matrix(members) == 1, 2, which), list(id = 1, exact = 2, loose = 1:2, shared = 3:4))
  fit <- plain_fit
  fit$tissue$symbols <- paste0("SYM", 1:120)
  result <- test_gene_sets(fit, list(first = paste0("sym", 1:10)))
  expect_equal(result$p_value, plain_result$p_value[1])
  expect_match(result$leading_genes, "^SYM")
})

test_that("the order of the cells, their unit and where the counts are change nothing", {
  rows <- withr::with_seed(6, sample(600))
  scaled <- transform(plain$cells, x = 1000 * x + 5, y = 1000 * y)[rows, ]
  expect_equal(test_gene_sets(plain$fit(rows, metadata = scaled), plain$sets), plain_result, tolerance = 1e-5)
  skip_if_not_installed("DelayedArray")
  fit <- plain_fit
  fit$tissue$counts <- DelayedArray::DelayedArray(fit$tissue$counts)
  expect_equal(test_gene_sets(fit, plain$sets), plain_result)
})

test_that("other contrasts, numbers and curves can be tested", {
  reversed <- test_gene_sets(plain_fit, plain$sets, contrasts = list(back = c(stroma = 1, tumor_bed = -1)))
  expect_equal(reversed$statistic, -plain_result$statistic, tolerance = 1e-6)
  cells <- transform(plain$cells, depth = x + 0.5 * (niche == "tumor_bed"), side = ifelse(y > median(y), "a", "b"))
  slope <- test_gene_sets(plain$fit(formula = ~depth, metadata = cells), plain$sets[1])
  expect_true(slope$contrast == "depth" && slope$statistic > 3)
  curve <- test_gene_sets(plain$fit(formula = ~ poly(depth, 3) * side, metadata = cells), plain$sets[1], by = "side")
  expect_equal(curve$contrast, rep(paste(c("low", "middle", "high"), "depth vs rest"), 2))
  expect_equal(curve$by, rep(c("a", "b"), each = 3))
  expect_equal(sign(curve$statistic[c(1, 3, 4, 6)]), c(-1, 1, -1, 1))
})

test_that("in spots, a set is found in the type that changes it", {
  withr::local_seed(7)
  spots <- set_cells(400)
  first <- runif(400)
  means <- 5 * (1 - first + first * exp(outer(spots$niche == "tumor_bed", 1:120 <= 10)))
  counts <- structure(t(draw_counts(means, 10)), dimnames = list(rownames(plain$counts), spots$cell_ID))
  shares <- `rownames<-`(cbind(first, second = 1 - first), spots$cell_ID)
  spots$size <- 600
  fit <- spatial_de(counts, ~niche, spots, proportions = shares, spatial = "none", library_size = "size", threads = 1)
  result <- test_gene_sets(fit, plain$sets)
  expect_equal(with(result, paste(cell_type, set)[p_adjusted < 0.01]), "first set_a")
  expect_lt(abs(mean(result$correlation)), 0.03)
})

test_that("fits of the first format are tested", {
  for (fit in readRDS(test_path("fixtures", "fits-1.rds"))$fits$spatial_de) {
    result <- test_gene_sets(fit, split(fit$targets, seq_along(fit$targets) %% 2), min_genes = 2)
    expect_true(any(result$status == "ok"))
    expect_equal(is.na(result$p_value), result$status != "ok")
  }
})

test_that("sets that cannot be tested get a status, and bad input an error", {
  sets <- list(small = c("Gene1", "Gene2"), empty = character(), all = rownames(plain$counts), fine = plain$sets[[1]])
  result <- test_gene_sets(plain_fit, sets)
  expect_equal(result$status, c("too_few_genes", "too_few_genes", "too_many_genes", "ok"))
  expect_equal(result$n_genes, c(2, 0, 120, 10))
  expect_equal(is.na(result$p_value), result$status != "ok")
  expect_equal(test_gene_sets(plain_fit, sets[1])$status, "too_few_genes")
  text <- withr::local_tempfile(lines = "Gene1,Gene2")
  bad <- list(
    "named list" = c("Gene1", "Gene2"), "named list" = list("Gene1"), "does not exist" = "absent.gmt",
    "not a GMT" = text, "same species" = list(a = "TP53"), "same species" = list(a = NULL),
    "are named" = list(a = "Gene1", a = "Gene2"), "row for each" = data.frame(a = 1, b = 2, c = 3)
  )
  for (k in seq_along(bad)) {
    expect_error(test_gene_sets(plain_fit, bad[[k]]), names(bad)[k], class = "smide_error_gene_sets")
  }
  expect_error(test_gene_sets(plain_result, sets), class = "smide_error_argument")
  expect_error(test_gene_sets(plain_fit, sets, "joint"), "one_vs_rest", class = "smide_error_argument")
  expect_error(test_gene_sets(plain_fit, sets, cell_types = "B"), class = "smide_error_argument")
})

test_that("the plot shows the leading sets at their changes", {
  plot <- plot_gene_sets(plain_result, n_sets = 3)
  expect_setequal(as.character(plot$data$set), plain_result$set[order(plain_result$p_value)[1:3]])
  expect_equal(ggplot2::layer_data(plot, 3)$x, plot$data$log2_fold_change)
  expect_equal(as.character(plot$data$kind[plot$data$set == "set_a"]), "Up")
  expect_equal(nrow(plot_gene_sets(plain_result, c("set_b", "set_c"))$data), 2)
  expect_error(plot_gene_sets(plain_fit), class = "smide_error_argument")
  expect_error(plot_gene_sets(plain_result[0, ]), class = "smide_error_empty")
})
