# Neighbors within a radius, and their expression.

# Mean neighbors per cell outside these limits mean a radius in the wrong unit.
neighbor_limits <- c(0.1, 1000)

# What a search needs, and how to report a `radius`, the user's argument `arg`, that cannot be right.
radius_search <- function(coords, sample, radius, arg, call = caller_env(), limits = neighbor_limits) {
  check_number(radius, arg, min = 0, max = 1e100, above = TRUE, call = call)
  if (anyDuplicated(sample) == 0) {
    limits[1] <- 0
  }
  list(
    coords = coords, sample = as.integer(sample), radius = as.double(radius), limits = limits, arg = arg, call = call
  )
}

reciprocal <- function(x) {
  replace(1 / x, x == 0, 0)
}

# The multipliers that bring every cell to the mean library size. A cell with no counts gets 0.
library_scale <- function(library_size) {
  mean(library_size) * reciprocal(unname(library_size))
}

# `overlap_means()` of all the columns of `counts`, each multiplied by its `scale`.
overlap_ratios <- function(counts, coords, sample, type, radius, scale, threads = 1L, call = caller_env()) {
  search <- radius_search(coords, sample, radius, "radius", call)
  overlap_means(counts, seq_len(ncol(counts)), scale, as.factor(type), search, threads)
}

# `overlap_means()` of the `genes`, on counts scaled to the mean library size.
tissue_overlap <- function(tissue, genes, threads, call) {
  scale <- library_scale(tissue$library_size)
  of_block <- function(counts) {
    overlap_ratios(counts, tissue$coords, tissue$sample, tissue$type, tissue$radius, scale, threads, call)
  }
  on_disk <- is_on_disk(tissue$counts)
  blocks <- if (on_disk) lapply_gene_blocks(tissue$counts, of_block, genes) else list(of_block(tissue$counts))
  means <- blocks[[1]]
  for (part in c("own", "neighbor", "ratio")) {
    means[[part]] <- do.call(rbind, lapply(blocks, `[[`, part))[rownames(tissue$counts)[genes], , drop = FALSE]
  }
  means
}
