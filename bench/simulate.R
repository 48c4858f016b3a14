# The time and memory that simulate_tissue() takes. The job `million` runs only if named.

source("bench/common.R")
library(smiDE)

time_tissue <- function(n_cells, n_genes, n_samples) {
  tissue <- seconds <- NULL
  peak <- peak_gigabytes(seconds <- cpu_seconds(tissue <- simulate_tissue(n_cells, n_genes, 12, n_samples = n_samples)))
  data.frame(
    Cells = n_cells, Genes = n_genes, Samples = n_samples, Seconds = seconds,
    `Result, GB` = as.numeric(utils::object.size(tissue)) / 1e9, `Peak of the process, GB` = peak, check.names = FALSE
  )
}

invisible(simulate_tissue(100, 10)) # loads Matrix
run_jobs(default = "sizes", list(
  sizes = function() print_table(rbind(time_tissue(3000, 100, 1), time_tissue(1e5, 1000, 4)), "simulate_tissue()"),
  million = function() print_table(time_tissue(1e6, 1000, 10), "simulate_tissue(), a million cells")
))
