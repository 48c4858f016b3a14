# The time of spatial_de() on spots, on one thread, from the call to the table. About three minutes of CPU.
# Rscript bench/spots.R [real] [growth]

source("bench/common.R")
library(smiDE)

# The cost of a further gene, and that of all else: reading, building the model and learning from all genes.
time_spots <- function(label, spots, n_genes, ...) {
  bright <- rownames(spots$counts)[Matrix::rowMeans(spots$counts > 0) >= 0.05]
  seconds <- vapply(n_genes, function(n) {
    targets <- bright[round(seq(1, length(bright), length.out = n))]
    cpu_seconds(as.data.frame(suppressMessages(spatial_de(spots$counts, ~region,
      metadata = spots$cells, proportions = spots$proportions, targets = targets, threads = 1, ...
    ))))
  }, 0)
  per_gene <- diff(seconds) / diff(n_genes)
  data.frame(
    Data = label, Spots = ncol(spots$counts), `ms per gene` = 1e3 * per_gene,
    `us per gene and spot` = 1e6 * per_gene / ncol(spots$counts), `Set-up, s` = seconds[1] - n_genes[1] * per_gene,
    check.names = FALSE
  )
}

# A checkerboard of about 6 by 6 squares.
with_regions <- function(spots) {
  square <- function(values) floor(6 * (values - min(values)) / diff(range(values)) - 1e-9)
  spots$cells$region <- c("a", "b")[(square(spots$cells$x) + square(spots$cells$y)) %% 2 + 1]
  spots
}

# Copies of the liver side by side, as one section of `n_spots`, with `n_genes` of its genes.
tiled_liver <- function(liver, n_spots, n_genes) {
  counts <- liver$counts[Matrix::rowMeans(liver$counts > 0) >= 0.1, ]
  counts <- counts[round(seq(1, nrow(counts), length.out = n_genes)), ]
  source <- rep_len(order(liver$cells$x), n_spots)
  tile <- (seq_len(n_spots) - 1) %/% nrow(liver$cells)
  n_across <- ceiling(sqrt(max(tile) + 1))
  shifted <- function(values, steps) values[source] + steps * 1.02 * diff(range(values))
  ids <- paste0("spot_", seq_len(n_spots))
  list(
    counts = `colnames<-`(counts[, source], ids), proportions = `rownames<-`(liver$proportions[source, ], ids),
    cells = data.frame(
      cell_ID = ids, x = shifted(liver$cells$x, tile %% n_across), y = shifted(liver$cells$y, tile %/% n_across),
      total_counts = Matrix::colSums(liver$counts)[source]
    )
  )
}

real <- function() {
  liver <- read_shared("visium_liver")
  her2 <- with_regions(read_shared("her2_spots"))
  repeated <- with_regions(tiled_liver(liver, 3852, 600))
  print_table(title = "Real genes", rbind(
    time_spots("visium_liver", with_regions(liver), c(100, 1100)),
    time_spots("visium_liver, repeated", repeated, c(100, 600), library_size = "total_counts"),
    time_spots("her2_spots, 8 patients", her2, c(100, 600), library_size = "total_counts")
  ))
}

growth <- function() {
  liver <- read_shared("visium_liver")
  print_table(title = "The liver, repeated", do.call(rbind, Map(function(n_spots, n_genes) {
    spots <- with_regions(tiled_liver(liver, n_spots, n_genes))
    time_spots("visium_liver, repeated", spots, n_genes * c(0.2, 1), library_size = "total_counts", sample = FALSE)
  }, c(5000, 50000, 5e5), c(300, 60, 20))))
}

run_jobs(list(real = real, growth = growth))
