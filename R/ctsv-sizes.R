# Default library sizes for `ctsv()`: totals without the few bright genes whose own pattern would show in all others.

# So many of the brightest genes are judged, on about so many spots. With under `min_total_genes` none is.
max_judged_genes <- 500
max_judged_spots <- 50000
# A gene is left out if, in some patch, it moves the total by this share and is this many SDs from the typical gene.
min_bend <- 0.003
min_bend_score <- 4

# `list(sizes, genes)`: the study's library sizes less the counts of those `genes`, each in the samples where it bends
# them. `spots` has the `sample` and the composition, and `usable` says which spots have one.
unbent_sizes <- function(tissue, spots, usable, patterns) {
  counts <- tissue$counts
  totals <- if (is_on_disk(counts)) unlist(lapply_gene_blocks(counts, Matrix::rowSums)) else Matrix::rowSums(counts)
  genes <- which(tissue$is_gene & !is_partly_measured(tissue) & totals > 0)
  # All that tie with the last are left out, so that the order of the genes has no say.
  genes <- genes[rank(-totals[genes], ties.method = "max") <= max_judged_genes]
  sizes <- tissue$library_size
  usable <- which(usable & sizes > 0)
  if (length(genes) < min_total_genes || length(usable) == 0) {
    return(list(sizes = sizes, genes = character()))
  }
  bright <- read_genes(counts, genes)
  judged <- usable[thin_cells(tissue$ids[usable], as.integer(droplevels(spots$sample[usable])), max_judged_spots)]
  bending <- integer()
  for (members in split(judged, spots$sample[judged], drop = TRUE)) {
    own <- list(types = spots$types, labels = spots$labels[members])
    shares <- if (is.null(spots$labels)) spots$proportions[members, , drop = FALSE] else proportion_matrix(own)
    patches <- spot_patches(tissue$coords[members, , drop = FALSE], patterns)
    bends <- which(bending_genes(bright[, members, drop = FALSE], sizes[members], shares, patches))
    all <- which(spots$sample == spots$sample[members[1]])
    # A spot that has counts stays in the fit.
    sizes[all] <- pmax(sizes[all] - Matrix::colSums(bright[bends, all, drop = FALSE]), pmin(sizes[all], 0.5))
    bending <- union(bending, bends)
  }
  list(sizes = sizes, genes = rownames(bright)[bending][order(-totals[genes][bending])])
}

# Spots by patches, with 1 where a bump, band or wave is high.
spot_patches <- function(coords, patterns) {
  shapes <- if (nrow(coords) >= 2 * spots_per_bump) spot_shapes(coords, patterns, max_width = 0)
  if (is.null(shapes)) {
    return(matrix(0, nrow(coords), 0))
  }
  1 * (shapes$values[shapes$nodes, -seq_len(1 + shapes$n_plane), drop = FALSE] > 0.4)
}

# Each gene's counts in each patch are compared with what its rates in the types predict. A bent total moves all genes
# alike, so the median change is taken off; the variance is Poisson's plus the spread between genes.
bending_genes <- function(counts, sizes, shares, patches) {
  rates <- qr.coef(qr(crossprod(shares * sizes, shares)), t(as.matrix(counts %*% shares)))
  expected <- pmax(crossprod(replace(rates, is.na(rates), 0), crossprod(shares * sizes, patches)), 0) + 0.5
  observed <- as.matrix(counts %*% patches) + 0.5
  patch_totals <- drop(sizes %*% patches)
  bends <- logical(nrow(counts))
  for (patch in which(colSums(expected >= 5) >= min_total_genes)) {
    is_clear <- expected[, patch] >= 5
    change <- log(observed[, patch] / expected[, patch])
    typical <- stats::median(change[is_clear])
    score <- abs(change - typical) / sqrt(stats::mad(change[is_clear])^2 + 1 / expected[, patch])
    moved <- abs(observed[, patch] - exp(typical) * expected[, patch]) / patch_totals[patch]
    bends <- bends | (score > min_bend_score & moved > min_bend)
  }
  # If most genes stand out somewhere, none is a better measure than the total.
  bends & mean(bends) < 0.5
}
