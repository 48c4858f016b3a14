# The time to test 5,000 gene sets on 18,000 genes, in one cell type.

source("bench/common.R")
library(smiDE)

# The time does not depend on the estimates, so 200 fitted genes stand for all, each with its copies.
enlarged_fit <- function(n_cells, ...) {
  tissue <- simulate_tissue(n_cells, 200, cell_types = 1, mean_count = 0.12, ...)
  fit <- suppressMessages(spatial_de(tissue$counts, ~niche, tissue$cells, adjust_neighbors = FALSE, threads = 1))
  original <- rep_len(seq_along(fit$targets), 18000)
  fit$targets <- paste0("gene_", seq_along(original))
  fit$tissue$counts <- `rownames<-`(fit$tissue$counts[original, ], fit$targets)
  fit$models[[1]]$fit <- replace(smiDE:::subset_model_fit(fit$models[[1]]$fit, original), "targets", list(fit$targets))
  fit
}

sets <- function() {
  withr::local_seed(1)
  cases <- alist(
    `One section, two niches` = enlarged_fit(5000), `One section, three niches` = enlarged_fit(5000, niches = 3),
    `Six samples, two niches` = enlarged_fit(20000, n_samples = 6)
  )
  sizes <- round(exp(stats::runif(5000, log(15), log(500))))
  sets <- lapply(stats::setNames(sizes, seq_along(sizes)), function(size) paste0("GENE_", sample.int(18000, size)))
  rows <- lapply(names(cases), function(name) {
    fit <- eval(cases[[name]])
    data.frame(
      Study = name, Cells = ncol(fit$tissue$counts), `Nonzero counts` = length(fit$tissue$counts@x),
      `CPU seconds` = cpu_seconds(test_gene_sets(fit, sets)), check.names = FALSE
    )
  })
  print_table(do.call(rbind, rows), "5,000 sets of 15 to 500 genes on 18,000 genes", digits = 2)
}

run_jobs(list(sets = sets))
