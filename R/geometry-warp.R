# Layers in a section, and the map under which a field that follows them becomes round.
#
# The depth d(s) through the layers is linear in the place s if they are straight, and a thin-plate spline if they
# curve. Two cells are `sqrt((d(s) - d(t))^2 + along^2 |s - t|^2)` apart, and the product of their residuals is fitted
# as `height * exp(-that distance) + floor`. `layers` holds the coefficients of the `depth`, and `along`.
#
# `places` are a section's coordinates, centered and with a root mean square of 1.

n_depth_knots <- 40
max_field_ratio <- 20
# Errors in the depth blur the layers, and let a region that follows them seem to cross them. The field is made this
# much longer than it was fitted; the factor is set by simulation.
ratio_margin <- 1.3
# What a spline's bending energy costs, relative to its squared slope, in squared errors of one pair.
bending_weight <- 50

# The `center`, `unit` and `turn` that lead from coordinates to places; NULL if the cells lie on a line. The axes point
# to the first cells that are well off them, so that the places are the same however the slide lies.
section_axes <- function(coords) {
  center <- colMeans(coords)
  spokes <- drop(sweep(coords, 2, center) %*% c(1, 1i))
  unit <- sqrt(mean(Mod(spokes)^2) / 2)
  first_far <- function(values) values[Mod(values) >= 0.637 * max(Mod(values))][1]
  angle <- Arg(first_far(spokes))
  side <- first_far(Im(spokes * exp(-1i * angle)))
  if (abs(side) > 1e-6 * unit) {
    list(center = center, unit = unit, turn = cbind(c(cos(angle), sin(angle)), sign(side) * c(-sin(angle), cos(angle))))
  }
}

# Rounding makes ties between distances fall the same way in any unit.
section_places <- function(axes, coords) round(sweep(coords, 2, axes$center) %*% axes$turn / axes$unit * 2^20) / 2^20

depth_basis <- function(places, knots) {
  if (is.null(knots)) {
    return(places)
  }
  squared <- squared_distances(places, knots$places) + 1e-300
  cbind(places, (squared * log(squared)) %*% knots$combinations)
}

squared_distances <- function(from, to) {
  from_each <- function(axis) (from[, axis] - matrix(to[, axis], nrow(from), nrow(to), byrow = TRUE))^2
  from_each(1) + from_each(2)
}

# The `basis` of the depth at the `places`, with its slopes in `x` and `y`.
depth_frame <- function(places, knots = NULL) {
  basis <- depth_basis(places, knots)
  slope <- function(move) (depth_basis(sweep(places, 2, move, `+`), knots) - basis) / sum(move)
  list(places = places, knots = knots, basis = basis, x = slope(c(1e-7, 0)), y = slope(c(0, 1e-7)))
}

depth_slopes <- function(frame, depth) cbind(frame$x %*% depth, frame$y %*% depth)

# Knots that are spread over the places, each the farthest from those before it. In their `combinations`, a spline's
# bending energy is the sum of its squared coefficients.
spline_knots <- function(places) {
  chosen <- which.max(rowSums(places^2))
  gap <- Inf
  for (k in seq_len(n_depth_knots - 1)) {
    gap <- pmin(gap, squared_distances(places, places[chosen[k], , drop = FALSE]))
    chosen[k + 1] <- which.max(gap)
  }
  knots <- list(places = places[chosen, ], combinations = diag(n_depth_knots))
  free <- qr.Q(qr(cbind(1, knots$places)), complete = TRUE)[, -(1:3)]
  energy <- eigen(crossprod(free, depth_basis(knots$places, knots)[, -(1:2)] %*% free), symmetric = TRUE)
  kept <- energy$values > 1e-9 * energy$values[1]
  knots$combinations <- free %*% sweep(energy$vectors[, kept, drop = FALSE], 2, sqrt(energy$values[kept]), `/`)
  knots
}

pair_differences <- function(values, pairs) values[pairs$first] - values[pairs$second]

pair_distances <- function(places, pairs) {
  squared <- 0
  for (axis in seq_len(ncol(places))) squared <- squared + pair_differences(places[, axis], pairs)^2
  sqrt(squared)
}

# A function that takes from values of pairs their mean over the pairs of the same first cell. The field's level
# there raises all of those products alike, which is noise.
cell_centering <- function(pairs) {
  count <- tabulate(pairs$first)
  row <- cumsum(count > 0)[pairs$first]
  function(values) values - drop(unname(rowsum(values, pairs$first) / count[count > 0])[row, ])
}

# The multiple of the pairs' `distance` at which `exp(-distance)` follows their products best.
best_decay <- function(distance, pairs) {
  distance <- distance / mean(distance)
  agreement <- function(log_rate) decay_agreement(distance, exp(log_rate), pairs)
  exp(stats::optimize(agreement, c(-2.5, 1.5), maximum = TRUE, tol = 0.05)$maximum) * distance
}

# A direction is a complex number with twice its angle, since a layer runs both ways.
pair_headings <- function(places, pairs) {
  gap <- pair_differences(complex(real = places[, 1], imaginary = places[, 2]), pairs)
  gap / Conj(gap)
}

across_direction <- function(doubled) cbind(-sin(Arg(doubled) / 2), cos(Arg(doubled) / 2))

# Each pair's vote on the direction of the layers. Among neighbors in all directions, products are highest along them.
direction_votes <- function(places, pairs) {
  center <- cell_centering(pairs)
  distance <- log(pair_distances(places, pairs))
  excess <- stats::lm.fit(center(cbind(distance, distance^2)), center(pairs$product))$residuals
  excess * pair_headings(places, pairs)
}

# The `doubled` direction that wins around each knot, the `windows` (knots x cells) that say what is around it, and how
# `near` the knots are to each other.
local_directions <- function(places, knots, pairs, votes) {
  between <- squared_distances(knots$places, knots$places)
  width <- mean(apply(between + diag(Inf, nrow(between)), 1, min)) + 1e-12
  windows <- exp(-2 * squared_distances(knots$places, places) / width)
  of_cell <- rowsum(cbind(Re(votes), Im(votes)), pairs$first)
  doubled <- drop(windows[, sort(unique(pairs$first))] %*% of_cell %*% c(1, 1i))
  list(doubled = doubled, windows = windows, near = exp(-between / width))
}

# A first depth: the one whose slope is nearest to a unit vector across the `local` directions, or for
# straight layers across that of all `votes`.
first_depth <- function(frame, votes, local) {
  if (is.null(frame$knots)) {
    return(drop(across_direction(sum(votes))))
  }
  weights <- sqrt(Mod(local$doubled) / mean(Mod(local$doubled)))
  normals <- across_direction(local$doubled) * weights
  normals <- normals * agreeing_signs(tcrossprod(normals) * local$near)
  windows <- local$windows / rowSums(local$windows)
  slopes <- rbind(windows %*% frame$x, windows %*% frame$y) * weights
  bending <- diag(c(1e-6, 1e-6, rep(0.1, ncol(slopes) - 2)))
  drop(solve(crossprod(slopes) + bending, crossprod(slopes, as.vector(normals))))
}

# Signs under which the strongest entries of the symmetric `agreement` are positive, chosen one at a time.
agreeing_signs <- function(agreement) {
  signs <- replace(numeric(nrow(agreement)), which.max(diag(agreement)), 1)
  for (step in seq_len(nrow(agreement) - 1)) {
    pull <- drop(agreement %*% signs)
    strongest <- which.max(ifelse(signs == 0, abs(pull), -1))
    signs[strongest] <- if (pull[strongest] < 0) -1 else 1
  }
  signs
}

# The `layers` after a few steps of the penalized least-squares fit to `pairs`.
refine_layers <- function(layers, frame, pairs) {
  distance <- pair_distances(cbind(frame$basis %*% layers$depth, layers$along * frame$places), pairs)
  layers <- lapply(layers, `*`, mean(best_decay(distance, pairs)) / mean(distance))
  steepness <- mean(rowSums(depth_slopes(frame, layers$depth)^2)) + layers$along^2
  own <- seq_along(layers$depth)
  cost <- bending_weight * mean(cell_centering(pairs)(pairs$product)^2) / steepness
  settings <- step_layers(c(layers$depth, layers$along), c(0, 0, rep(cost, length(own) - 2), 0), frame$basis, pairs)
  list(depth = settings[own], along = abs(settings[-own]))
}

# The warp that makes the `layers` flat and the field round. Its first coordinate is the depth. Its second runs along
# the layers: on a straight line, or else around their center, as in rings. NULL if both would fold the section, and
# lay distant cells on each other.
flatten_layers <- function(layers, frame) {
  slopes <- depth_slopes(frame, layers$depth)
  steepness <- sqrt(mean(rowSums(slopes^2))) + 1e-12
  tangents <- cbind(-slopes[, 2], slopes[, 1]) / steepness
  ratio <- min(sqrt(1 + (steepness / layers$along)^2), max_field_ratio)
  warp <- list(ratio = ratio, knots = frame$knots, depth = layers$depth / steepness * sqrt(ratio))
  line <- eigen(crossprod(tangents), symmetric = TRUE)$vectors[, 1]
  speed <- drop(tangents %*% line)
  folded <- function(speed) min(mean(speed > 0), mean(speed < 0)) > 0.05
  if (!folded(speed)) {
    return(c(warp, list(line = line / sqrt(mean(speed^2) * ratio))))
  }
  pivot <- solve(crossprod(tangents), crossprod(tangents, rowSums(tangents * frame$places)), tol = 0)
  spokes <- drop(sweep(frame$places, 2, pivot) %*% c(1, 1i))
  speed <- Im(drop(tangents %*% c(1, 1i)) / spokes)
  if (isFALSE(folded(speed))) {
    # The angle is cut on the side with the fewest cells.
    c(warp, list(pivot = drop(pivot), from = Arg(sum(spokes / Mod(spokes)))))
  }
}

apply_warp <- function(warp, places, basis = depth_basis(places, warp$knots)) {
  along <- if (is.null(warp$pivot)) {
    places %*% warp$line
  } else {
    # The cut parts cells that are neighbors. With arcs of 3/4 their length, the mean distance in a ring is right again.
    spokes <- sweep(places, 2, warp$pivot) %*% c(1, 1i) * exp(-1i * warp$from)
    0.75 * Arg(spokes) * Mod(spokes) / sqrt(warp$ratio)
  }
  cbind(basis %*% warp$depth, along)
}

# The coordinates, in their own unit, in which the field is round. `warp` has the section's `axes`.
warp_coordinates <- function(warp, coords) {
  blocks <- split(seq_len(nrow(coords)), (seq_len(nrow(coords)) - 1L) %/% 50000L)
  warped <- lapply(blocks, function(rows) apply_warp(warp, section_places(warp$axes, coords[rows, , drop = FALSE])))
  do.call(rbind, warped) %*% diag(ratio_margin^c(0.5, -0.5) * warp$axes$unit)
}
