#' Simulate spots that mix cell types
#'
#' Makes spot data in which some genes have a spatial pattern in one cell type, to try out or check [ctsv()].
#'
#' A variable gene's log expression in its type is its baseline plus `effect[1] * h(x) + effect[2] * h(y)`, with
#' each coordinate `s` scaled to mean 0 and SD 1. The pattern `h(s)` is `s` (`"linear"`), `exp(-s^2)` (`"focal"`) or
#' `cos(2 * pi * s)` (`"periodic"`). A `"hot_spot"` is instead a round Gaussian bump of height `effect[1]` and SD
#' 0.4, at a random place one unit from the center.
#'
#' @param n_genes,n_spots,n_types The numbers of genes, spots and cell types. The spots lie on a grid, and the types'
#'   proportions vary both smoothly and from spot to spot.
#' @param variable The share of the genes that are variable, each in one type; or a logical matrix of genes by types.
#' @param pattern One pattern, or one for each axis.
#' @param effect The pattern's coefficient on each axis. Its sign is random for each gene and type, but a hot spot
#'   keeps the sign given.
#' @param mixing With `"log"`, a spot's log mean is the weighted mean of its types' log means, as in the paper's model.
#'   With `"additive"`, the types' counts add up, as in a tissue.
#' @param markers The share of the genes that are markers: higher in one type, with no spatial pattern.
#' @param marker_fold How many times higher a marker is in its type.
#' @param baseline The mean count in a pure spot: one typical value, around which genes and types vary, or a matrix
#'   of genes by types.
#' @param dispersion The counts' variance before dropout is `mean + dispersion * mean^2`.
#' @param noise Whether that extra variance is gamma, which gives negative binomial counts, or lognormal.
#' @param dropout The chance that a count is replaced by zero.
#' @param coords,proportions Your own spots: two columns of coordinates, and a matrix of spots by types in the same
#'   order. They replace `n_spots` and `n_types`.
#' @param size_factors One multiplier of the means, or one for each spot.
#' @param seed Seed of the simulation. Your own random state is left as it was.
#'
#' @return A list of `counts` (a sparse matrix of genes by spots), `cells` (a data frame of `cell_ID`, `x` and `y`),
#'   `proportions` (spots by types), and the logical matrices `truth` and `markers` (genes by types).
#' @examples
#' spots <- simulate_spots(n_genes = 50, pattern = "focal", mixing = "additive")
#' colSums(spots$truth)
#' @export
simulate_spots <- function(n_genes = 200, n_spots = 600, n_types = 4, variable = 0.1, pattern = "linear",
                           effect = c(1.2, 0.6), mixing = c("log", "additive"), markers = 0, marker_fold = 30,
                           baseline = 7, dispersion = 0.1, noise = c("gamma", "lognormal"), dropout = 0.3,
                           coords = NULL, proportions = NULL, size_factors = 1, seed = 1) {
  call <- rlang::current_env()
  check_number(n_genes, "n_genes", min = 1, max = 1e6, whole = TRUE)
  check_number(markers, "markers", min = 0, max = 1)
  check_number(marker_fold, "marker_fold", min = 0, max = 1e4, above = TRUE)
  check_number(dispersion, "dispersion", min = 0, max = 100)
  check_number(dropout, "dropout", min = 0, max = 1)
  check_number(seed, "seed", min = -.Machine$integer.max, max = .Machine$integer.max, whole = TRUE)
  options <- c(spot_pattern_options(pattern, effect, call), list(
    mixing = match_choice(mixing, c("log", "additive"), "mixing"),
    noise = match_choice(noise, c("gamma", "lognormal"), "noise"),
    dispersion = dispersion, dropout = dropout, size_factors = size_factors
  ))
  coords <- spot_layout(coords, if (is.null(proportions)) n_spots else NROW(proportions), call)
  check_amounts(size_factors, "size_factors", if (length(size_factors) != 1) nrow(coords) else 1, call)
  check_simulation_size(nrow(coords), n_genes, if (is.numeric(baseline)) mean(abs(baseline), na.rm = TRUE) else 0)
  standard <- cbind(standardize(coords[, 1]), standardize(coords[, 2]))

  with_fixed_seed(seed, {
    proportions <- spot_shares(proportions, standard, n_types, call)
    genes <- plan_spot_genes(n_genes, colnames(proportions), variable, markers, baseline, call)
    log_means <- genes$log_baseline + log(marker_fold) * genes$markers
    counts <- stack_genes(n_genes, nrow(coords), function(gene) {
      draw_spot_counts(log_means[gene, ], genes$truth[gene, ], standard, proportions, options)
    })
  })
  ids <- rownames(proportions)
  dimnames(counts) <- list(rownames(genes$truth), ids)
  list(
    counts = counts, cells = data.frame(cell_ID = ids, x = coords[, 1], y = coords[, 2]), proportions = proportions,
    truth = genes$truth, markers = genes$markers
  )
}

spot_pattern_options <- function(pattern, effect, call) {
  if (!length(pattern) %in% 1:2 || !length(effect) %in% 1:2) {
    abort_smide("{.arg pattern} and {.arg effect} must each have one value, or one per axis.", "argument", call = call)
  }
  shapes <- c("linear", "focal", "periodic", if (length(pattern) == 1) "hot_spot")
  for (value in effect) check_number(value, "effect", min = -10, max = 10, call = call)
  pattern <- vapply(pattern, match_choice, character(1), choices = shapes, arg = "pattern", call = call)
  list(pattern = rep_len(pattern, 2), effect = rep_len(effect, 2))
}

# `values` must be finite, not negative, and of the given length or dimensions.
check_amounts <- function(values, arg, shape, call) {
  has_shape <- identical(as.integer(if (length(shape) == 1) length(values) else dim(values)), as.integer(shape))
  if (!(is.numeric(values) || is.logical(values)) || !has_shape || !all(is.finite(values) & values >= 0)) {
    abort_smide("{.arg {arg}} must hold {paste(shape, collapse = ' x ')} values, none missing or negative.", "argument",
      call = call
    )
  }
}

# The user's coordinates, or a grid half as wide again as it is high.
spot_layout <- function(coords, n_spots, call) {
  if (is.null(coords)) {
    check_number(n_spots, "n_spots", min = 4, max = 1e8, whole = TRUE, call = call)
    height <- ceiling(sqrt(n_spots / 1.5))
    position <- seq_len(n_spots) - 1
    return(cbind(position %/% height + 1, position %% height + 1))
  }
  table <- plain_table(if (is.matrix(coords)) as.data.frame(unname(coords)) else coords, "coords", call)
  cell_coordinates(table, if (ncol(table) == 2) names(table) else coordinate_columns(table, call), "coords", call)
}

# Named proportions that sum to 1. Drawn ones are Dirichlet, and each type is most common around a place of its own.
spot_shares <- function(proportions, standard, n_types, call) {
  if (is.null(proportions)) {
    check_number(n_types, "n_types", min = 1, max = max_types, whole = TRUE, call = call)
    proportions <- vapply(2 * pi * seq_len(n_types) / n_types, function(angle) {
      nearness <- exp(-((standard[, 1] - cos(angle))^2 + (standard[, 2] - sin(angle))^2) / 2)
      stats::rgamma(nrow(standard), shape = 0.5 + 1.5 * nearness)
    }, numeric(nrow(standard)))
  }
  proportions <- as.matrix(proportions)
  check_amounts(proportions, "proportions", c(nrow(standard), ncol(proportions)), call)
  if (any(rowSums(proportions) == 0)) {
    abort_smide("Every row of {.arg proportions} needs a value above zero.", "argument", call = call)
  }
  dimnames(proportions) <- list(
    rownames(proportions) %||% numbered_names("spot", nrow(proportions)),
    colnames(proportions) %||% numbered_names("type", ncol(proportions))
  )
  proportions / rowSums(proportions)
}

# Matrices of genes by types. The types take turns: among the first genes for patterns, among the last for markers.
plan_spot_genes <- function(n_genes, types, variable, markers, baseline, call) {
  shape <- c(n_genes, length(types))
  assign_types <- function(genes) {
    chosen <- matrix(FALSE, n_genes, length(types), dimnames = list(numbered_names("gene", n_genes), types))
    replace(chosen, cbind(genes, rep_len(seq_along(types), length(genes))), TRUE)
  }
  if (is.matrix(variable)) {
    check_amounts(variable, "variable", shape, call)
    truth <- assign_types(integer()) | variable > 0
  } else {
    check_number(variable, "variable", min = 0, max = 1, call = call)
    truth <- assign_types(seq_len(round(variable * n_genes)))
  }
  if (is.matrix(baseline)) {
    check_amounts(baseline, "baseline", shape, call)
    log_baseline <- log(pmax(baseline, 1e-100))
  } else {
    check_number(baseline, "baseline", min = 0, max = 1e6, above = TRUE, call = call)
    log_levels <- stats::rnorm(n_genes, log(baseline), 0.5)
    log_baseline <- log_levels + matrix(stats::rnorm(prod(shape), sd = 0.2), n_genes)
  }
  marker_genes <- utils::tail(which(rowSums(truth) == 0), round(markers * n_genes))
  list(truth = truth, markers = assign_types(unname(marker_genes)), log_baseline = log_baseline)
}

draw_spot_counts <- function(log_means, is_variable, standard, proportions, options) {
  additive <- options$mixing == "additive"
  mixed <- drop(proportions %*% if (additive) exp(log_means) else log_means)
  for (type in which(is_variable)) {
    change <- draw_spot_pattern(standard, options)
    mixed <- mixed + proportions[, type] * if (additive) exp(log_means[type]) * expm1(change) else change
  }
  mean <- options$size_factors * if (additive) pmax(mixed, 0) else exp(mixed)
  size <- 1 / options$dispersion
  if (options$noise == "lognormal") {
    variance <- log1p(options$dispersion)
    mean <- mean * stats::rlnorm(length(mean), -variance / 2, sqrt(variance))
    size <- Inf
  }
  draw_counts(mean, size) * (stats::runif(length(mean)) >= options$dropout)
}

draw_spot_pattern <- function(standard, options) {
  if (options$pattern[1] == "hot_spot") {
    angle <- stats::runif(1, 0, 2 * pi)
    return(options$effect[1] * exp(-((standard[, 1] - cos(angle))^2 + (standard[, 2] - sin(angle))^2) / (2 * 0.4^2)))
  }
  along <- function(axis) {
    s <- standard[, axis]
    options$effect[axis] * switch(options$pattern[axis], linear = s, focal = exp(-s^2), periodic = cos(2 * pi * s))
  }
  sample(c(-1, 1), 1) * (along(1) + along(2))
}
