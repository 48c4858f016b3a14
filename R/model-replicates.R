# Replicates: the random effects that make subjects, sections or pieces of tissue the units of each term's test.

# A term that varies within units is replicated by them from this many on.
min_varying_units <- 3L

# The kinds of unit from the highest down, each with the `codes` of the cells and its `name` in a formula.
study_units <- function(tissue, subject_name, section_name) {
  units <- list(
    subject = list(codes = tissue[["subject"]], name = subject_name %||% "subject"),
    section = list(codes = tissue[["sample"]], name = section_name),
    piece = list(codes = tissue[["piece"]], name = "piece")
  )
  Filter(function(unit) !is.null(unit$codes), units)
}

# The units of some cells. A kind is left out if it has one unit, or the same units as a higher kind.
units_in_rows <- function(units, rows) {
  kept <- list()
  for (kind in names(units)) {
    codes <- as.integer(units[[kind]]$codes)[rows]
    codes <- cumsum(tabulate(codes) > 0)[codes]
    if (max(codes) > 1 && !any(vapply(kept, function(higher) is_same_grouping(higher$codes, codes), TRUE))) {
      kept[[kind]] <- list(codes = codes, name = units[[kind]]$name)
    }
  }
  kept
}

is_same_grouping <- function(first, second) max(first) == max(second) && is_nested(first, second)

# Gives subjects and sections a random intercept, and each reported term the random effect that makes the highest
# kind of unit that there is enough of its replicates. Units are enough if their effect keeps a degree of freedom.
#
# Such a random term has its kind of `unit` and a `role`: that kind, then the predictors that vary within it, as in
# "subject:niche". `model$replicates` has a row for each `term`: its kind of `unit` ("cell" if none will do), `n_units`,
# whether it lies `between` them, and the higher kind of which there were too few, to which the result is `limited`.
replicate_terms <- function(model, variables, units, call) {
  cap_of <- if (length(units) > 0) containment(model)
  add <- function(effect) {
    random <- with_replicate_effect(model$random, effect, units[[effect$unit]], cap_of)
    if (length(random) > length(model$random)) model$formula <<- paste(model$formula, "+", deparse1(effect$written))
    model$random <<- random %||% model$random
    !is.null(random)
  }
  for (kind in setdiff(names(units), "piece")) add(replicate_effect(list(), units, kind))

  by_gene <- predictor_names(variables_of_kind(variables, "gene"))
  terms <- Filter(function(predictors) !any(predictors %in% by_gene), model$terms)
  model$replicates <- data.table::setDF(data.table::rbindlist(lapply(names(terms), function(term) {
    predictors <- lapply(rlang::set_names(terms[[term]]), predictor_values, variables)
    c(list(term = term), replicate_term(predictors, units, add))
  })))
  check_first_term_replicated(model, variables, units, call)
  model$unreplicated <- unreplicated_directions(model, units, cap_of)
  model
}

# The directions of the coefficients that compare units of which there are too few for any test, or NULL. A formula
# that names the units themselves asks about just these.
unreplicated_directions <- function(model, units, cap_of) {
  rows <- model$replicates
  kinds <- setdiff(rows$limited[rows$unit == "cell" & rows$between], c("piece", NA))
  if (length(kinds) > 0 && !any(vapply(units, `[[`, "", "name") %in% names(model$terms))) {
    lowest <- units[[utils::tail(setdiff(names(units), "piece"), 1)]]
    effect <- list(group = lowest$codes, value = rep(1, length(lowest$codes)))
    cap_of(effect, list(effect))$directions
  }
}

# One row of `model$replicates`. `add(effect)` puts an effect into the model, and says whether it could.
replicate_term <- function(predictors, units, add) {
  varying <- lapply(units, function(unit) Filter(function(x) share_varying(x$value, unit$codes) > 0, predictors))
  higher <- setdiff(names(units), "piece")
  between <- lengths(varying) == 0
  enough <- between | vapply(units, function(unit) max(unit$codes), 0L) >= min_varying_units
  kind <- Find(function(kind) enough[[kind]] && add(replicate_effect(varying[[kind]], units, kind)), higher)
  # Cores that touch become one piece, so a term counts as constant in pieces if it is so in most of the tissue.
  is_constant <- function(x) share_varying(x$value, units$piece$codes) < 0.2
  if (!is.null(units$piece) && !isTRUE(between[kind]) && all(vapply(predictors, is_constant, TRUE))) {
    between[["piece"]] <- TRUE
    factors <- Filter(function(x) is.factor(x$value), varying$piece)
    if (add(replicate_effect(factors, units, "piece"))) kind <- kind %||% "piece"
  }
  tried <- c(higher, if (isTRUE(between["piece"])) "piece")
  list(
    unit = kind %||% "cell", n_units = if (is.null(kind)) NROW(predictors[[1]]$value) else max(units[[kind]]$codes),
    between = if (is.null(kind)) any(between[higher]) else between[[kind]],
    limited = if (length(tried) > 0 && !identical(kind, tried[1])) tried[1] else NA_character_
  )
}

# A predictor's `value`, which is a factor or a matrix of all its columns, and how it is `written`.
predictor_values <- function(predictor, variables) {
  own <- Filter(function(variable) predictor %in% variable$predictors, variables)
  written <- lapply(unname(own), `[[`, "expression")
  if (is.factor(own[[1]]$value)) {
    return(list(value = own[[1]]$value, written = written[[1]]))
  }
  columns <- do.call(cbind, lapply(unname(own), function(variable) unclass(as.matrix(variable$value))))
  list(value = columns, written = if (length(own) == 1) written[[1]] else as.call(c(quote(cbind), written)))
}

# The share of the cells that lie in units within which `value` varies.
share_varying <- function(value, unit) {
  columns <- matrix(as.numeric(value), length(unit))
  first <- match(seq_len(max(unit)), unit)[unit]
  differs <- logical(length(unit))
  for (k in seq_len(ncol(columns))) {
    differs <- differs | abs(columns[, k] - columns[first, k]) > 1e-9 * diff(range(columns[, k]))
  }
  mean((tabulate(unit[differs], max(unit)) > 0)[unit])
}

# The random term by which the effect of the `predictors` differs between the units of one `kind`: their factors
# divide each unit, and their numbers have a slope in each part. A slope is centered, so that the model does not
# depend on the predictor's origin.
replicate_effect <- function(predictors, units, kind) {
  unit <- units[[kind]]
  is_factor <- vapply(predictors, function(x) is.factor(x$value), TRUE)
  written <- lapply(unname(predictors), `[[`, "written")
  group <- interact(c(as.name(unit$name), written[is_factor]))
  values <- matrix(1, length(unit$codes))
  for (number in predictors[!is_factor]) {
    columns <- unname(scale(number$value)[, , drop = FALSE])
    pairs <- arrayInd(seq_len(ncol(values) * ncol(columns)), c(ncol(values), ncol(columns)))
    values <- values[, pairs[, 1], drop = FALSE] * columns[, pairs[, 2], drop = FALSE]
  }
  slope <- interact(lapply(written[!is_factor], function(x) call("scale", x)))
  slopes <- paste0(deparse1(slope), if (ncol(values) > 1) seq_len(ncol(values)))
  # The correlations of many slopes would cost more than they tell.
  correlated <- ncol(values) <= 3
  list(
    group = combination_codes(c(list(unit$codes), lapply(predictors[is_factor], function(x) as.integer(x$value)))),
    group_name = deparse1(group), unit = kind, role = paste(c(kind, names(predictors)), collapse = ":"),
    values = values, correlated = correlated, effects = if (is.null(slope)) "(Intercept)" else slopes,
    written = random_term(if (is.null(slope)) 1 else call("+", 0, slope), group, correlated)
  )
}

# The `random` terms with the `effect`, unless they hold it already. NULL if it would have no degrees of freedom.
with_replicate_effect <- function(random, effect, unit, cap_of) {
  same <- which(vapply(random, function(term) is_same_grouping(term$group, effect$group), TRUE))
  if (spans_effect(random[same], effect$values)) {
    if (length(same) == 1 && random[[same]]$role == "user" && ncol(random[[same]]$values) == ncol(effect$values)) {
      random[[same]][c("unit", "role")] <- effect[c("unit", "role")]
    }
    return(random)
  }
  # The user's `(1 + niche | patient)` holds `(1 | patient:niche)`.
  of_unit <- Filter(function(term) is_same_grouping(term$group, unit$codes), random)
  if (length(same) == 0 && divides_into(of_unit, unit$codes, effect)) {
    return(random)
  }
  columns <- seq_len(ncol(effect$values))
  added <- lapply(if (effect$correlated) list(columns) else columns, function(k) {
    c(effect[c("group", "group_name", "unit", "role")], list(
      values = effect$values[, k, drop = FALSE], effects = effect$effects[k], centers = numeric(length(k))
    ))
  })
  effects <- single_effects(c(random, added))
  df <- vapply(single_effects(added), function(one) cap_of(one, effects)$df %||% Inf, 0)
  if (all(df >= 1)) c(random, added)
}

# Whether the effects of the random `terms` can make each column of `values`. A slope need not share their origin.
spans_effect <- function(terms, values) {
  if (length(terms) == 0) {
    return(FALSE)
  }
  columns <- do.call(cbind, c(lapply(terms, `[[`, "values"), if (any(values != 1)) 1))
  max(abs(qr.resid(qr(columns), values))) < 1e-7
}

# Whether the `terms` of a unit give a separate intercept to each of the groups into which the `effect` divides it.
divides_into <- function(terms, unit, effect) {
  if (length(terms) == 0 || any(effect$values != 1)) {
    return(FALSE)
  }
  columns <- do.call(cbind, lapply(terms, `[[`, "values"))
  is_indicator <- colSums(columns != 0 & columns != 1) == 0
  is_nested(combination_codes(c(list(unit), asplit(columns[, is_indicator, drop = FALSE], 2))), effect$group)
}

# The first term cannot be tested if it varies only between units, and none are left over to measure how they differ.
check_first_term_replicated <- function(model, variables, units, call) {
  term <- model$first_term
  row <- model$replicates[model$replicates$term %in% term, ]
  if (nrow(row) == 0 || is.na(row$limited) || !row$between || row$limited == "piece") {
    return()
  }
  unit <- units[[row$limited]]
  plural <- unit_plurals[[row$limited]] # nolint: object_usage_linter. The messages use it.
  names_units <- function(variable) is_nested(as.integer(variable$value), unit$codes)
  fixed <- setdiff(predictor_names(Filter(names_units, variables_of_kind(variables, "factor"))), model$terms[[term]])
  if (length(fixed) == 0 && row$unit != "cell") {
    return()
  }
  abort_smide(
    if (length(fixed) > 0) {
      c(
        "{.var {term}} varies only between the {plural}, and the fixed term {.var {fixed[1]}} takes up all their
         differences.",
        i = "Remove {.var {fixed[1]}} from {.arg formula}: {.code (1 | {unit$name})} is added for you."
      )
    } else {
      c(
        "{.var {term}} has no replicates: it varies only between the {max(unit$codes)} {plural}.",
        i = "That needs more {plural} than groups. To compare just these {plural}, set {.code replicates = FALSE}."
      )
    },
    "design",
    call = call
  )
}

unit_plurals <- c(subject = "subjects", section = "samples", piece = "pieces of tissue", cell = "cells")

# What limits the result for a term, as a sentence, or NULL.
replicate_note <- function(model, term = model[["first_term"]]) {
  limited <- model[["replicates"]]$limited[model[["replicates"]]$term %in% term]
  if (length(limited) == 1 && !is.na(limited)) sprintf("The result holds for these %s only.", unit_plurals[[limited]])
}

# Whether subjects, sections or pieces of tissue replicate each of the `terms`.
is_replicated <- function(model, terms = model[["replicates"]]$term) {
  replicates <- model[["replicates"]]
  !is.null(replicates) && all(terms %in% replicates$term[replicates$unit != "cell"])
}
