# ctsv() on one thread: against five pscl::zeroinfl() fits per gene, and as the number of spots grows.

source("bench/common.R")
library(smiDE)

milliseconds_per_gene <- function(data, ...) {
  1000 * cpu_seconds(ctsv(data$counts, data$proportions, coords = data$cells, threads = 1, ...)) / nrow(data$counts)
}

# The paper's five models, with the designs built outside the timing.
pscl_milliseconds_per_gene <- function(data, genes) {
  shares <- data$proportions
  totals <- Matrix::colSums(data$counts)
  log_sizes <- log(totals / stats::median(totals))
  designs <- lapply(smiDE:::spatial_patterns(as.matrix(data$cells[c("x", "y")]), "axes"), function(pattern) {
    cbind(shares * pattern$basis[, 1], shares * pattern$basis[, 2], shares)
  })
  counts <- as.matrix(data$counts[genes, ])
  fit <- function(y, design, log_sizes) {
    pscl::zeroinfl(y ~ 0 + design + offset(log_sizes) | 1, dist = "negbin", link = "probit", method = "BFGS")
  }
  loadNamespace("pscl")
  seconds <- cpu_seconds(for (gene in seq_along(genes)) {
    for (design in designs) try(suppressWarnings(fit(counts[gene, ], design, log_sizes)), silent = TRUE)
  })
  1000 * seconds / length(genes)
}

peer <- function() {
  data <- read_shared("pdac")
  theirs <- pscl_milliseconds_per_gene(data, round(seq(1, nrow(data$counts), length.out = 40)))
  times <- c(
    `Five pscl::zeroinfl() fits` = theirs, `ctsv()` = milliseconds_per_gene(data),
    `ctsv(), isotropic` = milliseconds_per_gene(data, patterns = "isotropic"),
    `The paper's model` = milliseconds_per_gene(data, adjust_mixing = FALSE)
  )
  print_table(
    data.frame(Method = names(times), `ms per gene` = times, `Times faster` = theirs / times, check.names = FALSE),
    "pdac: 4,070 genes, 428 spots, 6 types"
  )
}

spots <- function() {
  time_size <- function(n_spots, n_genes) {
    milliseconds <- milliseconds_per_gene(simulate_spots(n_genes, n_spots, n_types = 6, baseline = 1))
    data.frame(
      Spots = n_spots, Genes = n_genes, `ms per gene` = milliseconds,
      `ms per gene and 1,000 spots` = 1000 * milliseconds / n_spots, check.names = FALSE
    )
  }
  print_table(rbind(time_size(500, 2000), time_size(5000, 400), time_size(50000, 100)), "Simulated spots, 6 types")
}

invisible(milliseconds_per_gene(simulate_spots(20))) # loads Matrix
run_jobs(list(peer = peer, spots = spots))
