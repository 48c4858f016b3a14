# Does the additive leak stop false positives from a rare, bright neighbor, and does it do harm otherwise?
# Genes are simulated on the real colon cells, and tested in the 3,844 macrophages. All types have the same profile, so
# expression cannot tell a leak from a cell's own; only the totals against the named library sizes can.
# The colon has more types than there are sources, so the mast cells can count as one source with the macrophages.
# Rscript validation/leakage.R [leak] [power] [field]

source("bench/common.R")
library(smiDE)

n_genes <- as.integer(Sys.getenv("GENES", 1000))
cells <- subset(read_shared("cosmx_colon")$cells, total_counts > 0)
cells$near <- smiDE:::distance_to_targets(cbind(cells$x, cells$y), rep(1, nrow(cells)), cells$cell_type == "mast")
set.seed(1)
cells$patches <- smiDE:::patch_niches(cbind(cells$x, cells$y), NULL, c("a", "b"), 0.5)

# The sources are 1% of the other cells: either in one niche of patches, or the real mast cells (1.7%), with the
# niche being the fifth of the macrophages nearest to one.
is_macrophage <- cells$cell_type == "macrophage"
cells$nearness <- factor(cells$near < quantile(cells$near[is_macrophage], 0.2), labels = c("a", "b"))
in_patch <- !is_macrophage & cells$patches == "b"
cells$patches_source <- in_patch & runif(nrow(cells)) < 0.01 * sum(!is_macrophage) / sum(in_patch)
cells$nearness_source <- cells$cell_type == "mast"

# Only the macrophages and their neighbors matter.
reach <- smiDE:::distance_to_targets(cbind(cells$x, cells$y), rep(1, nrow(cells)), is_macrophage)
cells <- cells[is_macrophage | reach <= 0.04, ]
modeled <- which(cells$cell_type == "macrophage")
size <- cells$total_counts / mean(cells$total_counts[modeled])
pairs <- dbscan::frNN(cbind(cells$x, cells$y), 0.015, query = cbind(cells$x, cells$y)[modeled, ], sort = FALSE)
pairs <- data.frame(
  receiver = rep(seq_along(modeled), lengths(pairs$id)), sender = unlist(pairs$id), microns = 1e3 * unlist(pairs$dist)
)
pairs <- pairs[cells$cell_type[pairs$sender] != "macrophage", ]

# The share of a neighbor's expression that leaks at each distance in microns, before scaling.
shapes <- list(
  "step at 8 um" = function(d) d <= 8,
  "step at 15 um" = function(d) 0.4 * (d <= 15),
  "Gaussian, SD 5 um" = function(d) 2 * exp(-d^2 / 50),
  "linear to 15 um" = function(d) 1.5 * (1 - d / 15),
  "inverse square from 5 um" = function(d) 1.5 * pmin(1, (5 / d)^2)
)

# Counts with a mean of 0.5 in the macrophages. Sources have 30 times their rate, and the other cells a rate that puts
# the overlap ratio between 0.5 and 1. Leaks move a share of the sender's `transcripts`, or add a share of its `rate`
# to the receiver's.
simulate_counts <- function(niche, shape = NULL, form = "transcripts", effect = 0, field = FALSE, share = 0.15) {
  rate <- ifelse(cells[[paste0(niche, "_source")]], 15, c(patches = 0.25, nearness = 0.1)[[niche]])
  rate[modeled] <- 0.5 * exp(effect * (cells[[niche]][modeled] == "b"))
  weights <- Matrix::sparseMatrix(pairs$receiver, pairs$sender,
    x = if (is.null(shape)) 0 else share * shapes[[shape]](pairs$microns), dims = c(length(modeled), nrow(cells))
  )
  next_field <- if (field) smiDE:::field_stream(cbind(cells$x, cells$y), 0.7, 0.3, 4) else function() 0
  counts <- smiDE:::stack_genes(n_genes, nrow(cells), function(gene) {
    rate <- rate * exp(next_field())
    counts <- rpois(nrow(cells), rate * size)
    leak <- if (form == "rate") size[modeled] * (weights %*% rate) else weights %*% counts
    own <- rnbinom(length(modeled), mu = (rate * size)[modeled], size = 5)
    counts[modeled] <- own + rpois(length(modeled), leak[, 1])
    counts
  })
  `dimnames<-`(counts, list(paste0("gene", seq_len(n_genes)), cells$cell_ID))
}

adjustments <- list(None = ~niche, "Paper's" = ~ niche + RankNorm(otherct_expr), Leakage = ~ niche + leakage)

test_niche <- function(counts, niche, adjustment) {
  cells$niche <- cells[[niche]]
  as.data.frame(spatial_de(counts, adjustments[[adjustment]], cells,
    cell_types = "macrophage", radius = 0.04, adjust_neighbors = FALSE, library_size = "total_counts", threads = 1,
    max_leak_share = 1
  ))
}

# The share of the genes that each adjustment rejects at 0.05.
rejections <- function(counts, niche) {
  tests <- lapply(rlang::set_names(names(adjustments)), test_niche, counts = counts, niche = niche)
  rates <- lapply(tests, function(test) mean(test$p_value < 0.05, na.rm = TRUE))
  data.frame(Niche = niche, "Overlap ratio" = median(tests$None$overlap_ratio), rates, check.names = FALSE)
}

by_row <- function(cases, run) do.call(rbind, do.call(Map, c(list(run), cases, USE.NAMES = FALSE)))

run_jobs(list(
  leak = function() {
    cases <- expand.grid(shape = names(shapes), niche = c("patches", "nearness"), stringsAsFactors = FALSE)
    cases$form <- c("transcripts", "rate")
    print_table(title = "Null genes that leak", by_row(cases, function(shape, niche, form) {
      cbind(Leak = shape, Of = form, rejections(simulate_counts(niche, shape, form), niche))
    }))
  },
  power = function() {
    cases <- expand.grid(leaks = c(TRUE, FALSE), niche = c("patches", "nearness"), stringsAsFactors = FALSE)
    print_table(title = "Genes that are 1.3 times higher in the sources' niche", by_row(cases, function(leaks, niche) {
      counts <- simulate_counts(niche, if (leaks) "linear to 15 um", effect = log(1.3))
      cbind(Leak = if (leaks) "linear to 15 um" else "none", rejections(counts, niche))
    }))
  },
  field = function() {
    cases <- data.frame(niche = c("patches", "nearness"))
    print_table(title = "Null genes with no leak, in a field that all types share", by_row(cases, function(niche) {
      rejections(simulate_counts(niche, field = TRUE), niche)
    }))
  }
))
