# Random terms: their groups and effects, and the degrees of freedom that their levels allow.

max_random_effects <- 12L

# One element per block of correlated effects: `group` (codes), `values` (cells x effects), the
# names of both, `centers`, which were subtracted from the slopes, and its `role`: "user", unless it replicates a term.
build_random <- function(random, frame, family, call) {
  n_cells <- length(frame$rows)
  blocks <- lapply(random, function(term) {
    group_name <- paste(names(term$group), collapse = ":")
    group <- random_group(frame$values[names(term$group)], group_name, family, call)
    names <- names(term_variables(term$effects))
    variables <- Map(as_predictor, frame$values[names], names, list(call))
    values <- limited_matrix(term$effects, variables, n_cells, max_random_effects, "A random term", call)
    if (ncol(values) == 0) {
      abort_smide("The random term for {.var {group_name}} has no effect before the bar.", "formula", call = call)
    }
    effects <- which(colSums(values != 0) > 0)
    lapply(if (term$correlated) list(effects) else effects, function(columns) {
      c(list(group = group, group_name = group_name, role = "user"), center_slopes(values[, columns, drop = FALSE]))
    })
  })
  blocks <- unname(as.list(unlist(blocks, recursive = FALSE)))
  blocks[!duplicated(lapply(blocks, `[`, c("group_name", "effects")))]
}

random_group <- function(variables, name, family, call) {
  variables <- lapply(variables, as_model_factor)
  Map(function(variable, name) cell_labels(levels(variable), name, call), variables, names(variables))
  group <- combination_codes(lapply(variables, as.integer))
  if (max(group) == 1) check_varies(variables[[1]], name, call)
  if (family == "gaussian" && max(group) == length(group)) {
    abort_smide("{.var {name}} has one level per cell, so its variance cannot be told from the residual variance.",
      "design",
      call = call
    )
  }
  group
}

# Beside a correlated intercept, centering a slope gives the same model and a better conditioned one.
center_slopes <- function(values) {
  effects <- colnames(values)
  numeric <- effects[1] == "(Intercept)" & colSums(values != 0 & values != 1) > 0
  centers <- unname(colMeans(values) * numeric)
  list(values = unname(values) - rep(centers, each = nrow(values)), effects = effects, centers = centers)
}

# The containment rule. Let Z be the columns of one random effect, one per level. A contrast that
# could not be estimated if Z were fixed is a comparison between levels. It has at most rank(Z)
# degrees of freedom, less the rank of the fixed effects and coarser random effects that Z contains.
#
# Returns, for each effect, its random `term`, `df` and `directions`: an orthonormal basis of the
# coefficients whose linear predictor lies in Z. A contrast is capped if it is not orthogonal to them.
df_caps <- function(model, call) {
  if (length(model$random) == 0) {
    return(list())
  }
  effects <- single_effects(model$random)
  caps <- lapply(effects, containment(model), effects)
  for (k in seq_along(caps)) {
    if (isTRUE(caps[[k]]$df < 1)) abort_unreplicated(effects[[k]], model$design, caps[[k]]$directions, call)
  }
  Filter(function(cap) !is.null(cap$df), Map(function(cap, effect) c(cap, effect["term"]), caps, effects))
}

single_effects <- function(random) {
  unlist(recursive = FALSE, Map(function(term, index) {
    lapply(seq_along(term$effects), function(k) {
      list(group = term$group, value = term$values[, k], name = term$group_name, term = index)
    })
  }, random, seq_along(random)))
}

# A function that gives the cap of one `effect` beside the model's `effects`, or NULL if it contains no fixed effect.
containment <- function(model) {
  design <- design_matrix(model)
  to_orthonormal <- backsolve(model$design$triangle, diag(ncol(design)))
  function(effect, effects) {
    between <- level_coordinates(design, effect) %*% to_orthonormal
    within <- eigen(diag(ncol(design)) - crossprod(between), symmetric = TRUE)
    contained <- within$vectors[, within$values < 1e-8, drop = FALSE]
    if (ncol(contained) > 0) {
      df <- nrow(between) - contained_rank(between %*% contained, effect, effects)
      list(df = df, directions = qr.Q(qr(to_orthonormal %*% contained)))
    }
  }
}

# The projection of columns on an effect's Z, in the orthonormal basis of Z's nonzero columns.
level_coordinates <- function(columns, effect) {
  norms <- sqrt(drop(rowsum(effect$value^2, effect$group)))
  (rowsum(columns * effect$value, effect$group) / norms)[norms > 0, , drop = FALSE]
}

# The rank of the contained fixed effects together with the coarser random effects in `effect`.
contained_rank <- function(fixed, effect, effects) {
  # With this many levels the cap no longer matters, and the dense rank would be slow.
  if (nrow(fixed) > 1000) {
    return(ncol(fixed))
  }
  present <- sort(unique(effect$group[effect$value != 0]))
  coarser <- lapply(effects, function(other) {
    if (max(other$group) >= max(effect$group) || !is_nested(effect$group, other$group)) {
      return(NULL)
    }
    coordinates <- drop(level_coordinates(other$value, effect))
    if (sum(coordinates^2) < (1 - 1e-10) * sum(other$value^2)) {
      return(NULL)
    }
    parent <- other$group[match(present, effect$group)]
    outer(parent, unique(parent), `==`) * coordinates
  })
  qr(do.call(cbind, c(list(fixed), coarser)))$rank
}

abort_unreplicated <- function(effect, design, directions, call) {
  shared <- !design$columns$by_gene
  weights <- rowSums(abs(design$basis[design$kept, design$kept, drop = FALSE] %*% directions))
  involved <- setdiff(design$columns$name[shared][design$kept][weights > 1e-8 * max(weights)], "(Intercept)")
  abort_smide(
    c(
      "The design cannot be estimated: {.var {effect$name}} has no replicates.",
      x = paste(
        "Its {max(effect$group)} level{?s} leave{?s/} no degrees of freedom",
        if (length(involved) > 0) "once {.var {involved}} {?is/are} fitted." else "beside the other terms."
      ),
      i = "A predictor that varies only between samples needs more samples than groups, and a variable cannot be both
           fixed and random."
    ),
    "design",
    call = call
  )
}
