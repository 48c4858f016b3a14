# From the mixture of all cells to what one model's fit needs of it: own sizes, and each gene's leak.

# The prior SD of a gene's readiness to leak: where expression tells the sources from the type, and where it does not.
readiness_sds <- c(measured = 0.4, unmeasured = 1)
# That readiness is estimated within patches of so many cells.
cells_per_patch <- 16

# `parsed` without its summand `leakage`, and with `has_leakage`: whether it had one. A column of that name is a
# predictor.
take_leakage_term <- function(parsed, columns, call) {
  without <- function(x) {
    if (!rlang::is_call(x, "+", n = 2)) {
      return(if (!identical(x, quote(leakage))) x)
    }
    add_up(Filter(Negate(is.null), lapply(x[-1], without)))
  }
  fixed <- without(parsed$fixed[[2]]) %||% 1
  parsed$has_leakage <- !"leakage" %in% columns && !identical(fixed, parsed$fixed[[2]])
  if (parsed$has_leakage) with_terms(parsed, list(fixed), parsed$random, call) else parsed
}

# The mixture of the study that `plan` describes, or NULL if its models need none. It also has each cell's side of the
# comparison, the `max_share` of foreign counts, and whether the models take their offset from it.
learn_study_origins <- function(tissue, plan, threads) {
  has_own_sizes <- is.null(tissue[["library_size_source"]]) && is.null(attr(plan$parsed$fixed, "offset"))
  if (has_spots(tissue) || (!plan$adjust_neighbors && !has_own_sizes)) {
    return(NULL)
  }
  variables <- term_variables(plan$parsed$fixed)
  predictors <- cell_predictors(variables[unique(unlist(term_members(plan$parsed$fixed)))], plan)
  # Totals that were found in the metadata hold the leak, so they cannot measure it.
  is_stated <- isTRUE(tissue[["library_size_named"]]) || !is.null(attr(plan$parsed$fixed, "offset"))
  given_sizes <- if (is_stated) stated_sizes(tissue, plan)
  origins <- learn_origins(tissue, predictors, plan$adjust_neighbors, threads, given_sizes)
  sides <- comparison_sides(cell_predictors(plan$reported, plan), origins$type)
  c(origins, list(sides = sides, max_share = plan$max_leak_share, has_own_sizes = has_own_sizes))
}

# The values of the `variables` in all cells, NA in those that are not usable. A curve stands for its column.
cell_predictors <- function(variables, plan) {
  variables <- Filter(function(variable) all(all.vars(variable) != "otherct_expr"), variables)
  usable <- lapply(plan$table, `[`, plan$usable)
  rows <- replace(cumsum(plan$usable), !plan$usable, NA)
  lapply(unname(variables), function(variable) {
    column <- usable[[intersect(all.vars(variable), names(usable))[1]]]
    values <- evaluate_variable(variable, usable, plan$parsed$env, sum(plan$usable), NULL)
    if (NCOL(values) > 1) values <- column
    (if (is.numeric(values)) as.double(values) else as_labels(as.vector(values)))[rows]
  })
}

# A code for each combination of levels. A number has a lower and an upper half in each type.
comparison_sides <- function(predictors, types) {
  halves <- function(values) if (is.numeric(values)) quantile_bins(values, types, 2) else values
  combination_codes(lapply(predictors, halves))
}

# The size of each cell that the user's offset or column states, NA in those that are not usable.
stated_sizes <- function(tissue, plan) {
  offsets <- term_variables(plan$parsed$fixed)[attr(plan$parsed$fixed, "offset")]
  if (length(offsets) == 0 || plan$family == "gaussian") {
    return(tissue$library_size)
  }
  offset <- Reduce(`+`, cell_predictors(offsets, plan))
  exp(offset - max(offset, na.rm = TRUE))
}

# `one` model, with the cells' own sizes in place of their totals. The user's sizes stay, but one that holds the leak
# counts only with the cell's own share: the leak would otherwise be in the mean twice.
with_own_sizes <- function(one, origins) {
  one$model$response_scale <- one$response_scale
  if (isTRUE(origins$has_own_sizes)) {
    one$model <- with_sizes(one$model, origins$sizes[one$cells], mean(origins$sizes))
  } else if (!is.null(origins$senders) && !origins$has_trusted_sizes) {
    own <- origins$sizes[one$cells]
    share <- own / (own + colSums(origins$foreign[, one$cells, drop = FALSE]))
    one$model <- with_sizes(one$model, share / (one$response_scale %||% exp(-one$model$offset)), 1)
  }
  replace(one, "response_scale", list(one$model$response_scale))
}

# `model` with other `sizes` of its cells. The Gaussian family scales the counts to the `common_size`.
with_sizes <- function(model, sizes, common_size) {
  if (model$family == "gaussian") {
    model$response_scale <- common_size / sizes
  } else {
    model[c("offset", "typical_offset")] <- list(log(sizes), log(mean(sizes)))
    model$strata$size <- stratum_sizes(model$offset, model$strata)
  }
  model
}

# The engine's `background` for the modeled `cells`, which are of one type. The Gaussian `family` has no offset.
leak_background <- function(origins, cells, family, threads) {
  if (is.null(origins)) {
    return(NULL)
  }
  type <- origins$type[cells[1]]
  weights <- origins$weights[, type]
  recode <- function(codes) match(codes[cells], unique(codes[cells]))
  senders <- if (!is.null(origins$senders)) {
    foreign <- drop(origins$foreign %*% tabulate(cells, ncol(origins$foreign)))
    measured <- stats::weighted.mean(origins$distinctness[, type], foreign + 1e-9)
    places <- origins$senders
    n_patches <- ceiling(length(cells) / cells_per_patch)
    patches <- cluster_cells(places$coords[cells, , drop = FALSE], places$sample[cells], n_patches, threads = threads)
    c(engine_leak_links(origins, cells, threads), list(
      sides = recode(origins$sides), patches = combination_codes(list(patches$cluster, origins$sides[cells])),
      factors = as.integer(unlist(Filter(function(codes) max(codes) > 1, lapply(origins$factors, recode)))),
      own_source = origins$source[cells[1]], max_share = as.double(origins$max_share),
      readiness_sd = sum(readiness_sds * c(measured, 1 - measured))
    ))
  }
  list(
    kind = "leak", sizes = origins$sizes, foreign = origins$foreign,
    has_own_offset = origins$has_own_sizes && family != "gaussian",
    by_gene = cbind(origins$own[, type], weights, origins$sent), senders = senders,
    size_shape = if (length(origins[["size_shapes"]]) > 0) origins$size_shapes[type] else 0,
    masses = unname(drop(weights %*% cbind(origins$own[, type], origins$sent)))
  )
}

has_leakage <- function(fit) !is.null(fit[["learned"]][["origins"]][["senders"]])

# Types x sources: the share of a type's transcripts that came from each source.
type_leaks <- function(origins) {
  members <- Matrix::sparseMatrix(seq_along(origins$type), origins$type, x = as.double(origins$senders$totals > 0))
  foreign <- as.matrix(origins$foreign %*% members)
  shares <- t(foreign) / pmax(colSums(foreign) + as.vector(origins$sizes %*% members), 1e-9)
  `rownames<-`(shares, colnames(origins$own))
}

# Sentences on what the mixture could not measure in the named `types`.
unmeasured_leaks <- function(origins, types) {
  if (is.null(origins$senders) || origins$has_trusted_sizes) {
    return(character())
  }
  received <- t(type_leaks(origins))
  shares <- received / rep(pmax(colSums(received), 1e-9), each = nrow(received))
  is_unmeasured <- origins$distinctness < 0.5 & shares > 0.1
  is_unmeasured <- is_unmeasured[, intersect(types, colnames(is_unmeasured)), drop = FALSE]
  pairs <- which(is_unmeasured, arr.ind = TRUE)
  if (nrow(pairs) == 0) {
    return(character())
  }
  named <- paste(rownames(is_unmeasured)[pairs[, 1]], "into", colnames(is_unmeasured)[pairs[, 2]])
  paste0(
    "Too few genes tell these types apart to measure their leak, so it was inferred from their distances: ",
    toString(utils::head(named, 6)), if (length(named) > 6) sprintf(" and %d more", length(named) - 6), "."
  )
}

# For each gene of a model's `fit`, the foreign `share` of its counts and the name of its main `source`.
gene_leaks <- function(fit, origins) {
  summary <- fit$engine[["background_summary"]]
  if (NROW(summary) == 0) summary <- matrix(NA_real_, 2, length(fit$targets))
  list(share = summary[1, ], source = as.character(rownames(origins$foreign))[summary[2, ]])
}
