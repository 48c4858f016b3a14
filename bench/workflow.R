# What spatial_de() costs outside the fits of the genes, and what blocks on disk or in a checkpoint add, on one thread.
# Rscript bench/workflow.R [overhead] [blocks]

source("bench/common.R")
library(smiDE)

# The CPU seconds of `spatial_de()` with its table, and those of them inside the engine's fits.
time_call <- function(tissue, counts = tissue$counts, ...) {
  in_fits <- 0
  started <- NULL
  suppressMessages(trace("engine_fit",
    where = asNamespace("smiDE"), print = FALSE, tracer = function() started <<- proc.time(),
    exit = function() in_fits <<- in_fits + sum((proc.time() - started)[1:2])
  ))
  on.exit(suppressMessages(untrace("engine_fit", where = asNamespace("smiDE"))))
  peak <- peak_gigabytes(seconds <- cpu_seconds(
    result <- as.data.frame(suppressMessages(spatial_de(counts, ~niche, tissue$cells, ..., threads = 1)))
  ))
  data.frame(
    Fits = sum(result$status != "overlap"), "CPU seconds" = seconds, "Outside the fits" = seconds - in_fits,
    "Share outside" = 1 - in_fits / seconds, "Peak GB" = peak, check.names = FALSE
  )
}

overhead <- function() {
  tissue <- simulate_tissue(cells = read_shared("cosmx_colon")$cells, n_genes = 1000)
  print_table(time_call(tissue), "The default call on the 112,846 colon cells with 1,000 simulated genes")
}

blocks <- function() {
  tissue <- simulate_tissue(n_cells = 10000, n_genes = 300)
  on_disk <- HDF5Array::writeHDF5Array(as.matrix(tissue$counts), with.dimnames = TRUE)
  folder <- tempfile()
  rows <- list(
    "In memory" = time_call(tissue), "HDF5" = time_call(tissue, on_disk),
    "With a checkpoint" = time_call(tissue, checkpoint = folder),
    "From a finished checkpoint" = time_call(tissue, checkpoint = folder)
  )
  print_table(cbind(Run = names(rows), do.call(rbind, rows)), "The default call on 10,000 cells and 300 genes")
}

run_jobs(list(overhead = overhead, blocks = blocks))
