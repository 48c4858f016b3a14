tissue <- simulate_tissue(1200, 4, cell_types = 1, niches = c("a", "b", "c"), n_samples = 2, marker_fraction = 0)
cells <- transform(tissue$cells, sdimx = x, sdimy = y, Run_Tissue_name = sample)
truth <- withr::with_seed(1, draw_fields(cbind(cells$x, cells$y), cells$sample, sd = 1, range = 0.1, n_draws = 1))[, 1]
tissue$counts[1, ] <- withr::with_seed(2, draw_counts(3 * cells$size_factor * exp(truth), size = 5))
tissue$counts[4, ] <- 0
fit_field <- function(name, ..., family = "nbinom2", metadata = cells, threads = 1) {
  suppressWarnings(classes = "smide_warning_failed_genes", smi_de(
    tissue$counts, metadata, ~ niche + offset(log(size_factor)),
    spatial_model = list(name = name, ...), family = family, nCores = threads, verbose = FALSE
  ))
}
fits <- lapply(stats::setNames(nm = spatial_model_names), fit_field)
gene <- "gene_1"
posterior <- c("mean", "sd", "0.025quant", "0.5quant", "0.975quant", "mode", "kld")
counts_columns <- c("counts_1", "propnz_1", "ncells_1", "counts_2", "propnz_2", "ncells_2")
timings <- c("user.self", "sys.self", "elapsed", "target")

test_that("the tables of the Gaussian process have the columns that scripts expect", {
  tables <- results(fits$GP_Matern, targets = gene)
  expect_equal(names(tables$pairwise)[2:8], c("ratio", "SE", "df", "null", "z.ratio", "p.value", "fold_change"))
  summary <- tables$model_summary
  expect_equal(names(summary)[1:9], c("term", "est", "se", "t", "termtype", timings))
  expect_equal(summary$term[4:6], c("sdimx_cluster + sdimy_cluster Var.", "1.nu", "1.rho"))
  expect_equal(unique(summary$termtype)[1:3], c("fixed_effect", "random_effect", "random_effect_corrPars"))
  expect_equal(summary$termtype[nrow(summary)], "logLik")
  place <- c("sdimx_cluster", "sdimy_cluster", "Run_Tissue_name", "sdimx", "sdimy", "re", "cluster", "target")
  expect_named(tables$spatial_random_effect, place)
  expect_named(one_table(fits$Independent_clusters, "spatial_random_effect", targets = gene), place)
  expect_named(one_table(fits$BYM2, "spatial_random_effect", targets = gene), c(place, posterior))
  gaussian <- results(fit_field("GP_Matern", family = "gaussian"), targets = gene)
  expect_equal(names(gaussian$pairwise)[2:5], c("estimate", "SE", "df", "z.ratio"))
  expect_equal(names(gaussian$emmeans)[5:6], c("asymp.LCL", "asymp.UCL"))
})

test_that("Bayesian tables hold posterior summaries, with the new columns last", {
  for (fit in fits[c("GP_INLA", "BYM2")]) {
    tables <- results(fit, targets = gene)
    appended <- c("fold_change", "p.value", "log_bayes_factor", "status")
    for (table in tables[1:3]) expect_named(table, c("contrast", posterior, counts_columns, "term", "target", appended))
    expect_named(tables$emmeans, c("level", posterior, "term", "category", "wts", "target", "status"))
    expect_named(tables$model_summary, c("term", posterior, timings, "status"))
    expect_equal(tables$pairwise$mean[1:2], exp(-tables$model_summary$mean[2:3]))
    expect_equal(tables$pairwise$sd[1:2], tables$model_summary$sd[2:3])
    expect_equal(tables$emmeans$mean[1], exp(tables$model_summary$mean[1]))
  }
  expect_equal(results(fits$GP_INLA, targets = gene)$model_summary$term[4:6], c("theta", "Range for s", "Stdev for s"))
  expect_named(
    one_table(fits$GP_INLA, "spatial_random_effect", targets = gene),
    c("x", "y", "ID", posterior, "target", "Run_Tissue_name")
  )
})

test_that("a credible interval ends at no change where its level is the p-value", {
  row <- one_table(fits$GP_INLA, "pairwise", targets = gene)[1, ]
  tail <- if (row$mean > 1) row$p.value / 2 else 1 - row$p.value / 2
  refit <- one_table(fit_field("GP_INLA", quantiles = c(tail, 9.255831e-06)), "pairwise", targets = gene)
  expect_equal(names(refit)[4], "9.255831e-06quant")
  expect_equal(refit[[5]][1], 1)
})

test_that("Bayes factors agree between the tables and fall with a wider prior", {
  fit <- fits$GP_INLA
  pairs <- one_table(fit, "pairwise", targets = gene)
  expect_equal(test_contrasts(fit, "pairwise")$log_bayes_factor[1:3], pairs$log_bayes_factor)
  normal <- stats::dnorm(log(pairs$mean), 0, sqrt(1 + pairs$sd^2)) / stats::dnorm(log(pairs$mean), 0, pairs$sd)
  expect_close(pairs$log_bayes_factor, log(normal), 0.03)
  wider <- results(fit, "pairwise", targets = gene, prior_sd = 10)[[1]]
  expect_true(all(wider$log_bayes_factor < pairs$log_bayes_factor))
})

test_that("each model's predicted field follows the true one, whatever the order of the cells", {
  reversed <- cells[rev(seq_len(nrow(cells))), ]
  for (name in names(fits)) {
    field <- as.data.frame(one_table(fit_field(name, metadata = reversed), "spatial_random_effect", targets = "all"))
    expect_equal(unique(field$target), paste0("gene_", 1:3))
    place <- c(if (name == "GP_INLA") c("x", "y") else c("sdimx", "sdimy"), "Run_Tissue_name")
    joined <- merge(cbind(cells, truth), field[field$target == gene, ], by = place)
    expect_equal(nrow(joined), nrow(cells))
    expect_gt(stats::cor(joined$truth, joined[["re"]] %||% joined$mean), 0.75)
  }
})

test_that("a mesh's table has one row for cells that share a position", {
  cells[2, c("sdimx", "sdimy")] <- cells[1, c("sdimx", "sdimy")]
  field <- one_table(fit_field("GP_INLA", metadata = cells), "spatial_random_effect", targets = gene)
  expect_equal(field$ID, seq_len(nrow(cells) - 1))
})

test_that("a gene that fails has one row in each table of each model", {
  for (fit in fits) {
    tables <- results(fit, targets = "gene_4")
    expect_equal(unname(vapply(tables, nrow, 0L)), c(1, 1, 1, 1, 1, 0))
    expect_equal(tables$model_summary$msg, "no counts in the modeled cells")
  }
})

test_that("results do not depend on the number of threads", {
  for (name in names(fits)) {
    expect_identical(without_timings(results(fit_field(name, threads = 3))), without_timings(results(fits[[name]])))
  }
})

test_that("every model fits a line of cells, a ring and separate islands", {
  along <- seq_len(nrow(cells)) / nrow(cells)
  shapes <- list(along * (1 + 2i), exp(2i * pi * along) * (1 + cells$x), cells$x + 1i * cells$y + 50 * (cells$x > 0.1))
  for (shape in shapes) {
    cells[c("sdimx", "sdimy")] <- list(Re(shape), Im(shape))
    for (name in names(fits)) {
      expect_equal(fit_field(name, metadata = cells)$results$engine$status, c("ok", "ok", "ok", "no_counts"))
    }
  }
})
