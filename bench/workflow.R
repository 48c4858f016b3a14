# What spatial_de() costs outside the fits of the genes, what counts on disk or a checkpoint add, and what the functions
# around it cost, on one thread. Jobs: disk, shapes, and overhead (112,846 cells), which runs only if named.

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
    Fits = sum(!result$status %in% c("overlap", "leakage")), "CPU seconds" = seconds,
    "Outside the fits" = seconds - in_fits, "Share outside" = 1 - in_fits / seconds, "Peak GB" = peak,
    check.names = FALSE
  )
}

overhead <- function() {
  tissue <- simulate_tissue(cells = read_shared("cosmx_colon")$cells, n_genes = 1000)
  print_table(time_call(tissue), "The default call on the 112,846 colon cells with 1,000 simulated genes")
}

# As Cell Ranger writes it: by cell, in whole numbers, compressed in chunks.
write_tenx <- function(counts) {
  path <- tempfile(fileext = ".h5")
  rhdf5::h5createFile(path)
  rhdf5::h5createGroup(path, "counts")
  for (name in c("counts/data", "counts/indices")) {
    rhdf5::h5createDataset(path, name, length(counts@x), storage.mode = "integer", chunk = 8e4, level = 4)
  }
  parts <- list(
    data = as.integer(counts@x), indices = counts@i, indptr = counts@p, shape = dim(counts), genes = rownames(counts),
    barcodes = colnames(counts)
  )
  for (name in names(parts)) rhdf5::h5write(parts[[name]], path, paste0("counts/", name))
  HDF5Array::TENxMatrix(path, "counts")
}

disk <- function() {
  tissue <- read_shared("xenium_breast")
  tissue$cells$niche <- find_niches(tissue$cells, k = 2, threads = 1)
  tenx <- write_tenx(tissue$counts)
  time_call(tissue, tenx, targets = rownames(tenx)[1], cell_types = tissue$cells$cell_type[1]) # loads all that it needs
  folder <- tempfile()
  rows <- list(
    "In memory" = time_call(tissue), "TENxMatrix" = time_call(tissue, tenx),
    "TENxMatrix, with a checkpoint" = time_call(tissue, tenx, checkpoint = folder),
    "From the finished checkpoint" = time_call(tissue, tenx, checkpoint = folder),
    "No field, in memory" = time_call(tissue, spatial = "none"),
    "No field, TENxMatrix" = time_call(tissue, tenx, spatial = "none")
  )
  print_table(cbind(Run = names(rows), do.call(rbind, rows)), "The default call on xenium_breast")
}

# The CPU seconds of each function that makes or reads a fit of spatial_de(). Plots are built, not drawn.
time_exports <- function(tissue, ...) {
  cells <- tissue$cells
  gene <- rownames(tissue$counts)[1]
  type <- cells$cell_type[1]
  sets <- withr::with_seed(1, replicate(200, sample(rownames(tissue$counts), 20), simplify = FALSE))
  names(sets) <- paste0("set_", seq_along(sets))
  fit <- tested_sets <- NULL
  calls <- alist(
    `spatial_de()` = fit <- spatial_de(tissue$counts, ~niche, cells, ..., threads = 1),
    `as.data.frame()` = as.data.frame(fit),
    `summary()` = summary(fit),
    `predict()` = stats::predict(fit),
    `test_gene_sets()` = tested_sets <- test_gene_sets(fit, sets),
    `estimate_leakage()` = estimate_leakage(tissue$counts, cells, threads = 1),
    `neighbor_de()` = neighbor_de(tissue$counts, cells, type, targets = gene, spatial = "none", threads = 1),
    `name_niches()` = name_niches(cells),
    `plot_leakage()` = plot_leakage(fit),
    `plot_dots()` = plot_dots(fit),
    `plot_expression()` = plot_expression(fit, gene),
    `plot_gene_sets()` = plot_gene_sets(tested_sets)
  )
  frame <- environment()
  vapply(calls, function(call) cpu_seconds(suppressWarnings(suppressMessages(eval(call, frame)))), 0)
}

shapes <- function() {
  time_exports(simulate_tissue(400, 30)) # loads all that the calls need
  seconds <- list(
    Small = time_exports(simulate_tissue(2000, 100)),
    Long = time_exports(simulate_tissue(2e5, 40, niches = letters[1:4], n_samples = 8, mean_count = 0.5, field_sd = 0)),
    Wide = time_exports(simulate_tissue(600, 18000, mean_count = 0.1, field_sd = 0), spatial = "none"),
    Split = time_exports(simulate_tissue(4000, 40, cell_types = paste0("type_", 1:40), n_samples = 20))
  )
  print_table(data.frame(Call = names(seconds[[1]]), seconds), "CPU seconds", digits = 2)
}

run_jobs(list(disk = disk, shapes = shapes, overhead = overhead), default = c("disk", "shapes"))
