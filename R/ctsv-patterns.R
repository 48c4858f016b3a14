# The spatial patterns that `ctsv()` tests. Each is a list of
#   basis    functions of position, with a row per spot
#   effects  a two-row matrix that turns the basis's coefficients into `effect_x` and `effect_y`

# `max_width` is the largest basis that the spots can support.
spatial_patterns <- function(coords, kind, max_width = Inf) {
  standard <- cbind(standardize(coords[, 1]), standardize(coords[, 2]))
  if (kind == "axes") axis_patterns(standard) else isotropic_patterns(standard, max_width)
}

# Mean 0 and SD 1; zeros for a constant.
standardize <- function(values) {
  centered <- values - mean(values)
  if (all(values == values[1])) 0 * centered else centered / stats::sd(centered)
}

# The five patterns of Yu and Luo (2022), each with one column per axis. A column that does not vary, as a cosine
# may not on a grid, is set to zero and gets no test.
axis_patterns <- function(standard) {
  pattern <- function(shape, quantile = 0.5) {
    basis <- apply(standard, 2, function(s) {
      scale <- stats::quantile(abs(s), quantile, names = FALSE)
      values <- shape(s, if (scale > 1e-8) scale else NA)
      if (isTRUE(stats::sd(values) > 1e-6)) values else 0 * s
    })
    list(basis = basis, effects = diag(2))
  }
  focal <- function(s, scale) exp(-s^2 / (2 * scale^2))
  periodic <- function(s, scale) cos(2 * pi * s / scale)
  patterns <- list(
    linear = pattern(function(s, scale) s),
    focal_narrow = pattern(focal, 0.4), focal_wide = pattern(focal, 0.6),
    periodic_short = pattern(periodic, 0.4), periodic_long = pattern(periodic, 0.6)
  )
  Filter(function(pattern) any(pattern$basis != 0), patterns)
}

# A plane, then polynomials of rising degree under a Gaussian envelope. These span the leading eigenfunctions of a
# Gaussian kernel, and turning or mirroring the slide leaves each span as it is. The coordinates are whitened
# first, so that the functions cover a long tissue as well as a round one.
isotropic_patterns <- function(standard, max_width) {
  plane <- orthonormal(standard)
  if (ncol(plane) == 0) {
    return(list())
  }
  envelope <- exp(-rowSums(plane^2) / (2 * 1.5^2))
  degrees <- c(broad = 2, medium = 3, fine = 5)
  smooth <- lapply(degrees[choose(degrees + ncol(plane), degrees) <= max_width], function(degree) {
    orthonormal(envelope * cbind(1, stats::polym(plane[, 1], plane[, ncol(plane)], degree = degree, raw = TRUE)))
  })
  lapply(c(list(plane = plane), smooth), function(basis) {
    trend <- qr.coef(qr(standard), basis)
    list(basis = basis, effects = replace(trend, is.na(trend), 0))
  })
}

# Uncorrelated columns of mean 0 and mean square 1 that, with a constant, span the same functions as `columns`.
orthonormal <- function(columns) {
  decomposition <- qr(cbind(1, columns))
  qr.Q(decomposition)[, seq_len(decomposition$rank)[-1], drop = FALSE] * sqrt(nrow(columns))
}
