# From expected to observed counts. All of these use the current random state.

# Negative binomial counts with variance mean + mean^2 / size, in the shape of `mean`; Poisson for
# `size = Inf`. Most means in a tissue are small, and inverting the distribution function there
# takes a quarter of the time of `rnbinom()`.
draw_counts <- function(mean, size = Inf) {
  counts <- numeric(length(mean))
  # The count is the number of k >= 0 with P(Y > k) > u. As P(Y > 0) <= mean, it is 0 if u >= mean.
  u <- stats::runif(length(mean))
  active <- which(u < mean)
  large <- active[mean[active] > 3]
  counts[large] <- stats::rnbinom(length(large), size = size, mu = mean[large])
  active <- active[mean[active] <= 3]
  mu <- mean[active]
  mass <- exp(if (is.finite(size)) -size * log1p(mu / size) else -mu)
  ratio <- mu / (1 + mu / size)
  excess <- 1 - mass - u[active]
  k <- 0
  while (length(active) > 0) {
    more <- which(excess > 0)
    active <- active[more]
    ratio <- ratio[more]
    mass <- mass[more] * ratio * ((1 + k / size) / (k + 1))
    excess <- excess[more] - mass
    k <- k + 1
    counts[active] <- k
  }
  attributes(counts) <- attributes(mean)
  counts
}

# Where the transcripts of the cells go astray, within each `sample`. Contact between two cells falls as
# exp(-d / s), s being the median distance to the nearest cell, and ends at 3 s. A cell with
# average contact loses the share `leakage`. Row i of `to` holds 16 neighbors of cell i, drawn by
# contact, and each lost transcript goes to one of them.
leak_routes <- function(coords, leakage, sample = rep(1L, nrow(coords))) {
  n_cells <- nrow(coords)
  spacing <- if (leakage > 0) nearest_distance(coords, sample) else NA
  if (is.na(spacing)) {
    return(NULL)
  }
  links <- search_links(radius_search(coords, sample, 3 * spacing, "leakage"), seq_len(n_cells))
  cumulative <- c(0, cumsum(exp(-links$distance / spacing)))
  last <- cumsum(tabulate(links$cell, n_cells))
  bounds <- cumulative[c(0, last) + 1]
  contact <- diff(bounds)
  to <- vapply(1:16, function(k) {
    links$neighbor[findInterval(bounds[-1] - contact * stats::runif(n_cells), cumulative)]
  }, integer(n_cells))
  list(share = 1 - (1 - leakage)^(contact / mean(contact)), to = to)
}

# One gene's counts after leakage, which keeps their sum.
leak_counts <- function(counts, routes) {
  if (is.null(routes)) {
    return(counts)
  }
  cells <- which(counts > 0)
  lost <- stats::rbinom(length(cells), counts[cells], routes$share[cells])
  counts[cells] <- counts[cells] - lost
  from <- rep.int(cells, lost)
  route <- sample.int(ncol(routes$to), length(from), replace = TRUE)
  counts + tabulate(routes$to[cbind(from, route)], length(counts))
}

# The sparse genes x cells matrix whose row g is `gene_counts(g)`. Only one gene is ever dense.
stack_genes <- function(n_genes, n_cells, gene_counts) {
  cells <- values <- vector("list", n_genes)
  for (gene in seq_len(n_genes)) {
    counts <- gene_counts(gene)
    positive <- which(counts > 0)
    cells[[gene]] <- positive - 1L
    values[[gene]] <- counts[positive]
  }
  starts <- c(0L, cumsum(lengths(cells)))
  cells <- unlist(cells)
  values <- unlist(values)
  Matrix::t(methods::new("dgCMatrix", i = cells, p = starts, x = values, Dim = as.integer(c(n_cells, n_genes))))
}
