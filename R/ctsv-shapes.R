# The basis of functions from which `ctsv()` makes the patterns that it tests and the surfaces that it fits.

# A stratum with more spots is summed into squares of this side, in standard deviations of the coordinates.
max_single_nodes <- 1200
node_side <- 0.11
# Gaussian bumps: how many, how many more to settle a tie, and the spots that each needs. Their SD is `bump_width`
# times the distance within which every spot has a center, or at least times `min_bump_reach`.
max_bumps <- 34
max_extra_bumps <- 14
spots_per_bump <- 8
bump_width <- 0.85
min_bump_reach <- 0.05
# The share of the level that a hot spot gives to a rise.
hot_spot_rise <- 0.8
# The weights of the kinds of pattern in the p-value for any.
pattern_weights <- list(
  all = c(
    linear = 0.4, hot_spot = 0.33, broad = 0.05, medium = 0.05, fine = 0.05, focal_narrow = 0.03, focal_wide = 0.03,
    periodic_short = 0.03, periodic_long = 0.03
  ),
  isotropic = c(plane = 0.45, hot_spot = 0.37, broad = 0.06, medium = 0.06, fine = 0.06)
)

# Returns NULL if the spots have one position, and otherwise
#   nodes             for each spot, its row of `values`
#   values            the functions: a constant, `n_plane` for the plane, `n_bumps` bumps, and the paper's patterns
#   patterns          for each test its `name`, the `coefficients` that make its columns from the functions, its
#                     `axis` if it has one, its `weight`, and the share of that which is for a rise (`upward`)
#   trend             a two-row matrix that turns coefficients into the linear trend per SD of each coordinate
#   family            for each function, "smooth" or the name of the paper's pattern, which has one per axis
spot_shapes <- function(coords, kind, max_width) {
  standard <- cbind(standardize(coords[, 1]), standardize(coords[, 2]))
  if (all(standard == 0)) {
    return(NULL)
  }
  nodes <- spot_nodes(standard, turned = kind == "isotropic")
  positions <- unname(rowsum(standard, nodes) / tabulate(nodes))
  surfaces <- isotropic_patterns(positions, max_width)
  plane <- surfaces$plane$basis
  bumps <- gaussian_bumps(plane, min(max_bumps, nrow(plane) / spots_per_bump))
  along_axes <- if (kind != "isotropic") lapply(axis_patterns(positions), `[[`, "basis")
  waves <- along_axes[names(along_axes) != "linear"]
  values <- do.call(cbind, c(list(1, plane, bumps), waves))
  n_smooth <- 1 + ncol(plane) + ncol(bumps)
  family <- c(rep("smooth", n_smooth), rep(names(waves), each = 2))
  unit <- diag(ncol(values))
  # Least squares on the first `n` functions, with a ridge for bumps that overlap.
  project <- function(columns, n) {
    first <- values[, seq_len(n), drop = FALSE]
    unit[, seq_len(n), drop = FALSE] %*% solve(crossprod(first) + diag(1e-6, n), crossprod(first, columns))
  }

  patterns <- unlist(recursive = FALSE, lapply(names(along_axes), function(name) {
    pair <- if (name == "linear") project(along_axes[[name]], 1 + ncol(plane)) else unit[, family == name]
    varies <- which(colSums(along_axes[[name]] != 0) > 0)
    lapply(varies, function(axis) shape_test(name, pair[, c(axis, setdiff(varies, axis)), drop = FALSE], axis))
  }))
  if (kind != "axes") {
    patterns <- c(
      patterns,
      list(shape_test(if (kind == "all") "linear" else "plane", unit[, 1 + seq_len(ncol(plane)), drop = FALSE])),
      lapply(which(family == "smooth")[-seq_len(1 + ncol(plane))], function(bump) {
        shape_test("hot_spot", unit[, bump, drop = FALSE], upward = hot_spot_rise)
      }),
      lapply(names(surfaces)[-1], function(name) shape_test(name, project(surfaces[[name]]$basis, n_smooth)))
    )
  }
  trend <- qr.coef(qr(cbind(1, positions)), values)[-1, , drop = FALSE]
  list(
    nodes = nodes, values = unname(values), n_plane = ncol(plane), n_bumps = ncol(bumps),
    patterns = weigh_patterns(patterns, kind), trend = unname(replace(trend, is.na(trend), 0)), family = family
  )
}

shape_test <- function(name, coefficients, axis = integer(), upward = 0.5) {
  list(name = name, coefficients = unname(coefficients), axis = axis, upward = upward)
}

# The tests of one name share its weight. Beside the plane, a trend along one axis counts only for that axis.
weigh_patterns <- function(patterns, kind) {
  names <- vapply(patterns, `[[`, "", "name")
  counted <- kind == "axes" | names != "linear" | lengths(lapply(patterns, `[[`, "axis")) == 0
  weights <- if (kind == "axes") 1 else pattern_weights[[kind]][names] / table(names[counted])[names]
  Map(function(pattern, weight) c(pattern, list(weight = weight)), patterns, as.vector(weights * counted))
}

# For each spot the number of its square. If they are `turned` to the farthest spot, they turn with the slide.
spot_nodes <- function(standard, turned) {
  if (nrow(standard) <= max_single_nodes) {
    return(seq_len(nrow(standard)))
  }
  if (turned) {
    plane <- orthonormal(standard)
    standard <- plane %*% qr.Q(qr(plane[which.max(rowSums(plane^2)), ]), complete = TRUE)
  }
  # A line has the squares of a plane along its length.
  side <- if (qr(standard)$rank == 1) node_side^2 / 3 else node_side
  squares <- round(standard / side)
  data.table::frankv(as.data.frame(squares), ties.method = "dense")
}

# About `n` bumps that cover the points: each next center is the point farthest from those so far. Points that tie
# all become centers, so that neither their order nor the way that the slide lies has a say.
gaussian_bumps <- function(points, n) {
  points <- unname(points)
  squared_gaps <- function(center) colSums((t(points) - center)^2)
  centers <- matrix(0, 1, ncol(points))
  gaps <- squared_gaps(0)
  while (nrow(centers) < n && max(gaps) > 1e-8) {
    farthest <- which(gaps >= max(gaps) * (1 - 1e-7))
    farthest <- farthest[!duplicated(round(points[farthest, , drop = FALSE], 7))]
    if (nrow(centers) + length(farthest) > n + max_extra_bumps) break
    for (point in farthest) gaps <- pmin(gaps, squared_gaps(points[point, ]))
    centers <- rbind(centers, points[farthest, , drop = FALSE])
  }
  width <- bump_width * sqrt(max(gaps, min_bump_reach^2))
  apply(centers, 1, function(center) exp(-squared_gaps(center) / (2 * width^2)))
}

# The coefficients of each test's fitted pattern, a column per test: its surface, or else its strongest pattern.
# `fit` is a stratum's answer from the engine, and `tests` count through its genes and types.
fitted_coefficients <- function(fit, shapes, tests = seq_along(fit$pattern)) {
  coefficients <- matrix(NA_real_, ncol(shapes$values), length(tests))
  for (index in unique(stats::na.omit(fit$pattern[tests]))) {
    chosen <- which(fit$pattern[tests] == index)
    columns <- shapes$patterns[[index]]$coefficients
    coefficients[, chosen] <- columns %*% matrix(fit$slopes, 2)[seq_len(ncol(columns)), tests[chosen], drop = FALSE]
  }
  has_surface <- fit$has_surface[tests]
  surfaces <- matrix(fit$surfaces, nrow(coefficients))
  coefficients[, has_surface] <- surfaces[, cumsum(fit$has_surface)[tests[has_surface]]]
  coefficients
}

# The name of each test's strongest pattern, and its two effects: the heights of one of the paper's bands or waves,
# and for any other pattern the linear trend.
fitted_effects <- function(fit, shapes) {
  coefficients <- fitted_coefficients(fit, shapes)
  names <- vapply(shapes$patterns, `[[`, "", "name")[ifelse(fit$has_surface, fit$strongest, fit$pattern)]
  effects <- shapes$trend %*% coefficients
  for (name in intersect(shapes$family, names)) {
    effects[, which(names == name)] <- coefficients[shapes$family == name, which(names == name)]
  }
  list(pattern = names, effect_x = effects[1, ], effect_y = effects[2, ])
}
