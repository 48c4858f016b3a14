# Does the leakage covariate stop false positives from a rare, bright neighbor, and does it do harm otherwise?
# Genes are simulated on the real colon cells, and tested in the 3,844 macrophages.
# Rscript validation/leakage.R [leak] [harm]

source("bench/common.R")
library(smiDE)

n_genes <- as.integer(Sys.getenv("GENES", 400))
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
pre <- pre_de(
  metadata = cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
  mm_radius = 0.04, verbose = FALSE
)
pairs <- dbscan::frNN(cbind(cells$x, cells$y), 0.015, query = cbind(cells$x, cells$y)[modeled, ], sort = FALSE)
pairs <- data.frame(
  receiver = rep(seq_along(modeled), lengths(pairs$id)), sender = unlist(pairs$id), microns = 1000 * unlist(pairs$dist)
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

# Counts with a mean of 0.5 in the macrophages. Other cells have half their rate, and sources 30 times it. Leaks move
# a share of the sender's `transcripts`, or add a share of its `rate` to the receiver's.
simulate_counts <- function(niche, shape = NULL, form = "transcripts", effect = 0, field = FALSE, share = 0.15) {
  rate <- ifelse(cells[[paste0(niche, "_source")]], 15, 0.25)
  rate[modeled] <- 0.5 * exp(effect * (cells[[niche]][modeled] == "b"))
  weights <- Matrix::sparseMatrix(pairs$receiver, pairs$sender,
    x = if (is.null(shape)) 0 else share * shapes[[shape]](pairs$microns), dims = c(length(modeled), nrow(cells))
  )
  next_field <- if (field) smiDE:::field_stream(cbind(cells$x, cells$y), 0.7, 0.3, 4) else function() 0
  total <- Matrix::sparseMatrix(rep(1, nrow(cells)), seq_len(nrow(cells)), x = 100 * cells$total_counts)
  counts <- smiDE:::stack_genes(n_genes, nrow(cells), function(gene) {
    rate <- rate * exp(next_field())
    counts <- rpois(nrow(cells), rate * size)
    leak <- if (form == "rate") size[modeled] * (weights %*% rate) else weights %*% counts
    counts[modeled] <- rnbinom(length(modeled), mu = (rate * size)[modeled], size = 5) + rpois(length(modeled), leak[, 1])
    counts
  })
  # A last row stands for the rest of the panel, so that column sums follow the real library sizes.
  `dimnames<-`(rbind(counts, total), list(c(paste0("gene", seq_len(n_genes)), "rest"), cells$cell_ID))
}

adjustments <- c(None = "", "Paper's" = "+ RankNorm(otherct_expr)", Leakage = "+ leakage")

# The log fold change and p-value of the niche for each gene.
test_niche <- function(counts, niche, adjustment, spatial = FALSE) {
  data <- transform(cells[modeled, ], niche = cells[[niche]][modeled])
  design <- model.matrix(~niche, data); offset <- log(data$total_counts)
  v <- smiDE:::neighbor_variables(counts, data$cell_ID, pre, NULL)
  covariates <- if (adjustment == "") list() else if (grepl("leak", adjustment)) list(v$leakage(design, offset)) else list(replace(v$otherct_expr(), "rank", TRUE))
  field <- if (spatial) smiDE:::resolve_field(list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y"), data, 1L, NULL)
  fit <- smiDE:::engine_fit(list(family = "nbinom2", method = "REML", cells = modeled, offset = offset, design = design, covariates = covariates, random = list(), field = field, keep_field = FALSE, strata = as.integer(data$niche), tests = list()), counts, seq_len(n_genes), 1L, FALSE, NULL)
  P <- nrow(fit$coefficients)
  data.frame(estimate = fit$coefficients[2, ], z = fit$coefficients[2, ] / sqrt(fit$covariance[P + 2, ]))
}
