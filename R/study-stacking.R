# Sections that lie on top of each other, seen from the positions alone.
#
# The cells of one section keep a cell's width apart, and spots lie on a grid. Stacked sections do neither, and a
# grouping within which that order returns is the sections. Types and niches mix in space too, but splitting by them
# only thins the tissue, which makes it less orderly.

# How the cells lie is judged at no more than this many of them, the probes.
max_probes <- 20000

# A cell is crowded if its nearest neighbor is closer than this share of the distance to its sixth. In cells placed
# at random that has the probability 1 - (1 - 0.25^2)^5 = 0.28, whatever their density.
crowded_ratio <- 0.25
random_crowding <- 1 - (1 - crowded_ratio^2)^5

# The `probes`, evenly spread in the order of position, and for each its six nearest `others` in its section, their
# `distance`, the first distance over the sixth (`closeness`), and whether it is `crowded` or `on_grid`: as far from its
# third neighbor as from its first.
survey_cells <- function(coords, section, probes = NULL) {
  if (is.null(probes)) {
    sorted <- order(coords[, 1], coords[, 2], method = "radix")
    probes <- sorted[round(seq(1, length(sorted), length.out = min(length(sorted), max_probes)))]
  }
  others <- nearest_others(coords, section, probes, 6)
  distance <- matrix(distance_between(coords, probes, others), ncol = 6)
  list(
    coords = coords, section = section, probes = probes, others = others, distance = distance,
    closeness = data.table::fcoalesce(distance[, 1] / distance[, 6], 0),
    crowded = (distance[, 1] <= crowded_ratio * distance[, 6]) %in% TRUE,
    on_grid = (distance[, 1] > 0.9 * distance[, 3]) %in% TRUE
  )
}

distance_between <- function(coords, from, to) {
  sqrt((coords[from, 1] - coords[c(to), 1])^2 + (coords[from, 2] - coords[c(to), 2])^2)
}

# Whether the cells lie so nearly at random that they could be several layers.
lacks_order <- function(survey) mean(survey$crowded) > 0.7 * random_crowding

# For each probe, whether its neighbor of this `rank` has another of the `values`. NA is a value of its own.
meets_other <- function(survey, values, rank = 1) {
  own <- values[survey$probes]
  neighbor <- survey$others[, rank]
  !is.na(neighbor) & !(match(values[neighbor], own) == match(own, own)) %in% TRUE
}

# The same for some of its farther neighbors, which says nothing about how close the nearest is.
is_near_other <- function(survey, values) {
  Reduce(`|`, lapply(c(2, 4:6), meets_other, survey = survey, values = values))
}

# For each probe, the share of the probes of its section that have its value.
group_shares <- function(survey, values) {
  section <- as.integer(survey$section[survey$probes])
  group <- combination_codes(list(section, values[survey$probes]))
  tabulate(group)[group] / tabulate(section)[section]
}

# Whether the groups are mixed through each other nearly as by chance, as stacked sections are, and cell types too.
# Small tiles meet each other often, but much less often than that.
groups_mix <- function(survey, values) {
  by_chance <- 1 - mean(group_shares(survey, values))
  mean(meets_other(survey, values)) > max(0.1, 0.7 * by_chance)
}

# Whether there are gaps between the groups. Neighboring regions of one tissue meet along their borders.
groups_apart <- function(survey, values) mean(is_near_other(survey, values)) < 0.005

# How much order returns within the groups of `values`, as a share of the probes; 0 if the groups are not stacked.
order_regained <- function(survey, values) {
  mixed <- suspect_groups(survey, values)
  if (is.null(mixed)) {
    return(0)
  }
  within <- survey_cells(survey$coords, combination_codes(list(survey$section, values)), survey$probes)
  involved <- !is.na(mixed) & !is.na(within$distance[, 6])
  # Taking out specks of debris also restores the order of the rest, but the specks have none of their own.
  smaller <- involved & mixed != which.max(tabulate(mixed))
  if (!order_returns(survey, within, involved, 4) || !order_returns(survey, within, smaller, 2)) {
    return(0)
  }
  mean(involved * (survey$crowded - within$crowded + within$on_grid - survey$on_grid))
}

# A quick first test, which reads only the values of the probes and their neighbors: the very closest neighbors are of
# a cell's own type more often than others are, and of its own section less often. Returns NULL if it fails, and else
# each probe's group, or NA where no other group is near, so that sections which overlap in part are judged there.
suspect_groups <- function(survey, values) {
  group <- combination_codes(list(survey$section[survey$probes], values[survey$probes]))
  if (max(group) > length(group) / 10) {
    return(NULL)
  }
  is_mixed <- is_near_other(survey, values)
  if (sum(is_mixed) < 40) {
    return(NULL)
  }
  closest <- is_mixed & survey$closeness <= stats::quantile(survey$closeness[is_mixed], 0.2) * (1 + 1e-6)
  usual <- max(mean(group_shares(survey, values)[closest]), mean(!meets_other(survey, values, 3)[is_mixed]))
  is_own <- !meets_other(survey, values)
  if (min(mean(is_own[closest]), mean(is_own[is_mixed])) <= 0.8 * usual) replace(group, !is_mixed, NA)
}

# Whether, among the `chosen` probes, the survey `within` groups has clearly more order than the `pooled` one: by
# `min_z` standard errors of McNemar's test, and by a wide margin. Under 5% of the cells of a real section are crowded,
# and 13% or more of two that are stacked.
order_returns <- function(pooled, within, chosen, min_z) {
  exceeds <- function(more, less) sum(more[chosen] - less[chosen]) > min_z * sqrt(sum(more[chosen] != less[chosen]))
  share <- function(flags) sum(flags[chosen]) / max(1, sum(chosen))
  keeps_apart <- share(pooled$crowded) > 0.1 && share(within$crowded) < min(0.11, 0.6 * share(pooled$crowded))
  finds_grid <- share(within$on_grid) > 0.6 && share(pooled$on_grid) < 0.5 * share(within$on_grid)
  (keeps_apart && exceeds(pooled$crowded, within$crowded)) || (finds_grid && exceeds(within$on_grid, pooled$on_grid))
}

# The name of the one of the `candidates` (a named list of values per cell) that is the sections, or NULL. Parts of
# sections restore as much order as whole ones, so of those that do about best, it is the one with the fewest groups.
stacked_candidate <- function(survey, candidates) {
  if (length(candidates) == 0) {
    return(NULL)
  }
  candidates <- candidates[order_labels(names(candidates))]
  regained <- vapply(candidates, order_regained, 0, survey = survey)
  best <- candidates[regained > 0 & regained >= 0.9 * max(regained)]
  if (length(best) > 0) names(best)[which.min(vapply(best, data.table::uniqueN, 0))]
}

# Whether the rows come in runs that are stacked sections. The closest pairs reveal only the sections that lie nearest
# to each other, so the runs are cut again for as long as that helps.
rows_are_stacked <- function(survey) {
  within <- survey
  for (round in 1:4) {
    blocks <- combination_codes(list(within$section, row_blocks(within)))
    if (is.null(suspect_groups(survey, blocks))) break
    if (order_regained(survey, blocks) > 0) {
      return(TRUE)
    }
    before <- mean(within$crowded)
    within <- survey_cells(survey$coords, blocks, survey$probes)
    if (mean(within$crowded) > 0.9 * before) break
  }
  FALSE
}

# The runs of rows that are most likely to be stacked sections, as a code per cell. A run gains its share of all
# pairs of cells and loses three times its share of the closest pairs; the best runs are found by dynamic programming
# over at most 400 bins of rows.
row_blocks <- function(survey) {
  n_cells <- nrow(survey$coords)
  n_bins <- min(400, n_cells)
  bin <- ceiling(seq_len(n_cells) * as.double(n_bins) / n_cells)
  closest <- survey$closeness <= stats::quantile(survey$closeness, 0.15) & !is.na(survey$others[, 1])
  ends <- list(bin[survey$probes[closest]], bin[survey$others[closest, 1]])
  pairs <- matrix(tabulate((do.call(pmax, ends) - 1) * n_bins + do.call(pmin, ends), n_bins^2), n_bins)
  gain <- 2 * upper.tri(pairs) / n_bins^2 - 3 * pairs / max(1, sum(pairs))
  best <- numeric(n_bins + 1)
  start <- integer(n_bins)
  held <- numeric(n_bins)
  for (last in seq_len(n_bins)) {
    held <- held + rev(cumsum(rev(gain[, last])))
    totals <- best[seq_len(last)] + held[seq_len(last)]
    start[last] <- which.max(totals)
    best[last + 1] <- max(totals)
  }
  starts <- start[n_bins]
  while (starts[1] > 1) starts <- c(start[starts[1] - 1], starts)
  findInterval(bin, starts)
}
