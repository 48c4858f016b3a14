# Gaussian fields with covariance sd^2 exp(-d / range), by circulant embedding: on a torus the
# covariance of a grid is diagonal in the Fourier basis, so one transform gives two exact draws.
# Each cell takes the value of its nearest node. All of these use the current random state.

# A function that returns a new field on one sample's cells at each call. With `shifts` above 1,
# each torus is read at shifts^2 positions: every field still has the right distribution, at a
# fraction of the cost, but those from one torus are moved copies of each other.
field_stream <- function(coords, sd, range, shifts = 1) {
  if (sd == 0) {
    return(function() numeric(nrow(coords)))
  }
  grid <- field_grid(coords, range)
  amplitude <- sd * torus_amplitude(grid, range)
  moves <- expand.grid(x = seq_len(shifts) - 1, y = seq_len(shifts) - 1, torus = 1:2)
  window <- function(axis, move) {
    (seq_len(grid$window[axis]) + (move * grid$torus[axis]) %/% shifts - 1) %% grid$torus[axis] + 1
  }
  tori <- NULL
  used <- 0
  function() {
    used <<- used %% nrow(moves) + 1
    if (used == 1) {
      noise <- complex(real = stats::rnorm(length(amplitude)), imaginary = stats::rnorm(length(amplitude)))
      pair <- stats::fft(amplitude * noise)
      tori <<- list(Re(pair), Im(pair))
    }
    tori[[moves$torus[used]]][window(1, moves$x[used]), window(2, moves$y[used])][grid$node]
  }
}

# The widths of the cells' bounding box.
tissue_extent <- function(coords) {
  apply(coords, 2, function(values) diff(range(values)))
}

# The coarsest grid that resolves the range and gives most cells a node of their own. Refinement
# stops at four million nodes, or 16 per cell if that is more.
field_grid <- function(coords, range) {
  extent <- tissue_extent(coords)
  if (all(extent == 0)) {
    extent <- c(range, range)
  }
  coords <- sweep(coords, 2, apply(coords, 2, min))
  # The covariance is exact up to `exact`, which spans the tissue or leaves under 1% of it out.
  exact <- min(sqrt(sum(extent^2)), 4 * range)
  reach <- exact + min(range, exact)
  n_places <- sum(!duplicated(complex(real = coords[, 1], imaginary = coords[, 2])))
  step <- max(extent) / sqrt(max(n_places, 400))
  repeat {
    window <- round(extent / step) + 1
    torus <- stats::nextn(window + ceiling(reach / step))
    node <- as.integer(round(coords[, 1] / step) + window[1] * round(coords[, 2] / step) + 1)
    resolved <- step <= range / 4 && sum(!duplicated(node)) >= 0.85 * n_places
    if (resolved || 2 * prod(torus) > max(2^22, 16 * n_places)) {
      return(list(step = step, window = window, torus = torus, node = node, exact = exact, reach = reach))
    }
    step <- step / sqrt(2)
  }
}

# The square roots of the eigenvalues of the correlation on the torus, scaled for `fft()`.
# Wrapping exp(-d / range) itself gives negative eigenvalues at long ranges. So beyond
# `grid$exact` a parabola takes it to a constant level (cut-off embedding); the part above that
# level vanishes at `grid$reach` and wraps without touching the tissue.
torus_amplitude <- function(grid, range) {
  tail_length <- grid$reach - grid$exact
  tail_height <- exp(-grid$exact / range) * tail_length / (2 * range)
  level <- exp(-grid$exact / range) - tail_height
  above_level <- function(dx, dy) {
    d <- grid$step * sqrt(outer(dx^2, dy^2, "+"))
    ifelse(d <= grid$exact, exp(-d / range) - level, tail_height * (pmax(grid$reach - d, 0) / tail_length)^2)
  }
  correlation <- level
  for (dx in list(seq_len(grid$torus[1]) - 1, grid$torus[1]:1)) {
    for (dy in list(seq_len(grid$torus[2]) - 1, grid$torus[2]:1)) {
      correlation <- correlation + above_level(dx, dy)
    }
  }
  sqrt(pmax(Re(stats::fft(correlation)), 0) / length(correlation))
}
