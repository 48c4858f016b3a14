# What the fits of all genes share. A stratum is a set of spots that is fitted on its own: a sample, or with single
# cells one type in a sample.

# A type is tested where this many spots hold at least this share of it.
min_type_spots <- 10
min_type_share <- 0.05
# An isotropic basis is used only if the model then has this many spots per coefficient.
min_spots_per_coefficient <- 6

# `spots` is what `ctsv_spots()` returns. The result has the `strata` that can be fitted, the engine's `options`,
# and for each type the `type_status` that its rows get if no stratum tests it. The paper's model has `patterns` in
# each stratum; to `attribute` each pattern to its type, a stratum has `shapes`.
ctsv_problem <- function(spots, patterns, adjust_mixing, small_sample = TRUE, call = caller_env(), attribute = FALSE) {
  usable <- which(spots$status == "ok")
  group <- as.integer(spots$sample) * length(spots$types) + as.integer(spots$labels %||% 0L)
  members <- split(usable, group[usable])
  strata <- lapply(unname(members), ctsv_stratum, spots = spots, kind = patterns, attribute = attribute, call = call)
  fitted <- vapply(strata, function(stratum) length(stratum$patterns) + length(stratum$shapes) > 0, logical(1))

  types_in <- function(strata, field) unlist(lapply(strata, `[[`, field))
  type_status <- rep("absent_type", length(spots$types))
  type_status[types_in(strata, "present")] <- "rare_type"
  type_status[types_in(strata, "types")] <- "too_few_spots"
  type_status[types_in(strata[fitted], "types")] <- "ok"
  list(
    strata = strata[fitted],
    options = list(adjust_mixing = adjust_mixing, small_sample = small_sample, per_axis = patterns == "axes"),
    attribute = attribute, type_status = type_status,
    type_spots = Reduce(pmax, lapply(strata, `[[`, "type_spots")),
    unused_covariates = Reduce(intersect, lapply(strata[fitted], `[[`, "unused_covariates"))
  )
}

# `present` and `types` are the positions of the types that are in the model, and of those that are tested. A rare
# type keeps its level, so that its counts are not put down to the others.
ctsv_stratum <- function(members, spots, kind, attribute, call) {
  if (is.null(spots$labels)) {
    proportions <- spots$proportions[members, , drop = FALSE]
    present <- which(colSums(proportions > 1e-6) > 0)
    proportions <- proportions[, present, drop = FALSE]
  } else {
    present <- as.integer(spots$labels[members[1]])
    proportions <- matrix(1, length(members), 1)
  }
  type_spots <- colSums(proportions >= min_type_share * (1 - 1e-9))
  is_tested <- type_spots >= min_type_spots
  stratum <- list(
    sample = as.character(spots$sample[members[1]]), present = present, types = present[is_tested],
    type_spots = replace(numeric(length(spots$types)), present, type_spots)
  )
  n_spots <- length(members)
  if (!any(is_tested) || n_spots < length(present) + 2 * sum(is_tested) + 5) {
    return(stratum)
  }
  kept <- independent_types(proportions, is_tested, spots$types[present], call)
  proportions <- unname(proportions[, kept, drop = FALSE])
  covariates <- independent_covariates(spots$covariates[members, , drop = FALSE], proportions)
  # The paper's model holds the patterns of all types at once.
  max_width <- (n_spots / min_spots_per_coefficient - ncol(proportions) - ncol(covariates)) /
    if (attribute) 2 else sum(is_tested)
  coords <- spots$coords[members, , drop = FALSE]
  # Surfaces are fitted under priors, which treat orthonormal covariates alike however they were coded.
  c(stratum, list(
    columns = members,
    size_factors = spots$size_factors[members],
    proportions = proportions,
    tested = match(which(is_tested), kept),
    covariates = if (attribute) orthonormal(covariates) else unname(covariates),
    unused_covariates = setdiff(colnames(spots$covariates), colnames(covariates)),
    max_width = max_width,
    patterns = if (attribute) list() else spatial_patterns(coords, kind, max_width),
    shapes = if (attribute) spot_shapes(coords, kind, max_width)
  ))
}

# The columns to keep. A rare type that the others explain needs no level of its own; a tested one has no answer.
independent_types <- function(proportions, is_tested, names, call) {
  tested_first <- order(!is_tested)
  decomposition <- qr(proportions[, tested_first, drop = FALSE], tol = 1e-5)
  kept <- sort(tested_first[decomposition$pivot[seq_len(decomposition$rank)]])
  aliased <- names[setdiff(which(is_tested), kept)]
  if (length(aliased) > 0) {
    abort_smide(
      c(
        "The proportions of {.val {aliased}} follow exactly from those of other types.",
        i = "No pattern can be put down to one of them. Merge such types, or remove a repeated column."
      ),
      "proportions",
      call = call
    )
  }
  kept
}

# Standardized covariates, without those that are constant here or follow from earlier columns.
independent_covariates <- function(covariates, proportions) {
  covariates[] <- apply(covariates, 2, standardize)
  decomposition <- qr(cbind(proportions, covariates))
  kept <- decomposition$pivot[seq_len(decomposition$rank)] - ncol(proportions)
  covariates[, kept[kept > 0], drop = FALSE]
}
