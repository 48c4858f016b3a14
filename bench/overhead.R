# What smi_de() and results() cost around the fits of the genes: checks, the design, copies and tables.
# Jobs: usual, and million (1,000,000 cells), which runs only if named.

source("bench/common.R")
library(smiDE)

# Sparse counts of any size, from the columns of a small block.
make_study <- function(n_cells, n_genes, n_niches, n_samples) {
  withr::local_seed(1)
  cells <- data.frame(
    cell_ID = paste0("cell_", seq_len(n_cells)), x = stats::runif(n_cells), y = stats::runif(n_cells),
    niche = sample(letters[seq_len(n_niches)], n_cells, TRUE), covariate = stats::rnorm(n_cells),
    sample = paste0("sample_", sort(rep_len(seq_len(n_samples), n_cells))), total = 100 + stats::rpois(n_cells, 50)
  )
  mean_count <- if (n_cells * n_genes > 2e8) 0.05 else if (n_genes > 1000) 0.1 else 0.5
  block <- smiDE:::stack_genes(n_genes, 1000, function(gene) smiDE:::draw_counts(rep(mean_count, 1000), 2))
  counts <- block[, rep_len(1:1000, n_cells)]
  dimnames(counts) <- list(paste0("gene_", seq_len(n_genes)), cells$cell_ID)
  list(counts = counts, cells = cells)
}

# The CPU seconds that the last call of the engine took.
clock <- new.env()
invisible(suppressMessages(trace("call_engine",
  where = asNamespace("smiDE"), print = FALSE,
  tracer = function() clock$start <- proc.time(),
  exit = function() clock$engine <- sum((proc.time() - clock$start)[1:2])
)))

time_case <- function(n_cells, n_genes, n_niches, n_samples, n_fitted = n_genes) {
  study <- make_study(n_cells, n_genes, n_niches, n_samples)
  formula <- stats::reformulate(c("niche + covariate + offset(log(total))", if (n_samples > 1) "(1 | sample)"))
  fit <- NULL
  fitting <- cpu_seconds(suppressMessages(
    fit <- smi_de(study$counts, study$cells, formula, targets = rownames(study$counts)[1:n_fitted], verbose = FALSE)
  ))
  data.frame(
    Cells = n_cells, Genes = n_genes, Fitted = n_fitted, Niches = n_niches, Samples = n_samples,
    `Engine, s` = clock$engine, `Rest of smi_de(), s` = fitting - clock$engine,
    `Two tables, s` = cpu_seconds(results(fit, c("pairwise", "one.vs.rest"), "niche")),
    `All tables, s` = cpu_seconds(results(fit)), `Size of the fit, MB` = as.numeric(utils::object.size(fit)) / 1e6,
    check.names = FALSE
  )
}

time_cases <- function(...) {
  time_case(1000, 10, 3, 2)
  print_table(do.call(rbind, lapply(list(...), function(case) do.call(time_case, as.list(case)))), digits = 2)
}

if (sys.nframe() == 0) {
  run_jobs(default = "usual", list(
    usual = function() {
      time_cases(
        c(1000, 1000, 2, 1), c(1000, 19000, 2, 1), c(1000, 19000, 9, 5), c(5900, 1000, 2, 1), c(5900, 1000, 9, 5),
        c(5900, 1000, 9, 100), c(5900, 19000, 2, 1), c(1e5, 1000, 2, 1, 100), c(1e5, 1000, 9, 100, 100)
      )
    },
    million = function() time_cases(c(1e6, 1000, 2, 1, 10), c(1e6, 1000, 9, 100, 10))
  ))
}
