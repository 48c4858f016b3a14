# The engine's view of how cells lie. `coords` is an n x 2 double matrix and `sample` a factor or codes from 1.

# A matrix with a row for each of the distinct `cells`: its `count` nearest others among the targets of its
# sample, or NA.
nearest_others <- function(coords, sample, cells, count, is_target = rep(TRUE, nrow(coords))) {
  arguments <- list(
    coords = coords, sample = as.integer(sample), asked = tabulate(cells, nrow(coords)),
    is_target = as.integer(is_target), count = as.integer(count)
  )
  matrix(call_engine(rust_nearest_others, arguments)$cells, ncol = count, byrow = TRUE)[rank(cells), , drop = FALSE]
}

# For each cell, the leftmost cell that it can reach in steps no longer than the `gap` of its sample.
connected_cells <- function(coords, sample, gap) {
  call_engine(rust_connected_cells, list(coords = coords, sample = as.integer(sample), gap = as.double(gap)))$leftmost
}
