# Small tissues, and brute-force oracles for what depends on neighbors.

# Two slides on top of each other, in shuffled order, with counts whose columns are in yet another order.
scattered_tissue <- function(n = 300, seed = 1) {
  withr::local_seed(seed)
  cells <- data.frame(
    cell_ID = paste0("c", sample(n)), sdimx = runif(n, 0, 0.3), sdimy = runif(n, 0, 0.3),
    cell_type = sample(c("tumor", "T cell", "B-cell"), n, TRUE, c(3, 2, 1)), slide = sample(c("s2", "s1"), n, TRUE)
  )
  counts <- matrix(rpois(5 * n, 1), 5, dimnames = list(c("g2", "G1", "a/b", "z", "g10"), sample(cells$cell_ID)))
  list(cells = cells, counts = as_counts(counts, "counts"))
}

# Distances between cells; infinite between slides and from a cell to itself.
brute_distances <- function(cells, slide = cells$slide) {
  distances <- as.matrix(dist(cells[c("sdimx", "sdimy")]))
  distances[outer(slide, slide, "!=") | diag(nrow(cells)) == 1] <- Inf
  dimnames(distances) <- list(cells$cell_ID, cells$cell_ID)
  distances
}

brute_weights <- function(cells, radius, weighted = FALSE, ...) {
  distances <- brute_distances(cells, ...)
  (distances <= radius) / if (weighted) distances else 1
}

# A cells x draws matrix of independent fields. Samples are independent too; `NULL` is one sample.
draw_fields <- function(coords, sample, sd, range, n_draws) {
  fields <- matrix(0, nrow(coords), n_draws)
  for (cells in split_cells(nrow(coords), sample)) {
    next_field <- field_stream(coords[cells, , drop = FALSE], sd, range)
    for (draw in seq_len(n_draws)) fields[cells, draw] <- next_field()
  }
  fields
}
