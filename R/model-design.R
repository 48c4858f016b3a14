# The fixed effects: which predictors they have, their design matrix, and what it cannot estimate.

max_design_columns <- 200L

# Describes each expression in the fixed terms: its `kind`, its `value` and the `predictors` that
# tables report it under. `log(x)` belongs to the number `x`, and `factor(x)` is the factor `x`.
# An expression of kind "gene" changes with the gene.
describe_variables <- function(terms, frame, call) {
  expressions <- term_variables(terms)
  in_terms <- seq_along(expressions) %in% unlist(term_members(terms))
  sources <- lapply(expressions, function(x) intersect(all.vars(x), c(names(frame$inputs), names(frame$specials))))
  uses <- unlist(sources[in_terms])
  Map(function(expression, name, inputs, in_term) {
    value <- frame$values[[name]]
    of_numbers <- all(vapply(frame$inputs[intersect(inputs, names(frame$inputs))], is.numeric, TRUE))
    if (!in_term) {
      return(list(kind = "unused", value = numeric(length(frame$rows))))
    }
    if (any(inputs %in% names(frame$specials))) {
      check_gene_expression(value, name, of_numbers, call)
      return(list(kind = "gene", value = value + 0, predictors = inputs, expression = expression))
    }
    value <- as_predictor(value, name, call)
    if (is.numeric(value) && of_numbers && length(inputs) > 0) {
      return(list(kind = "number", value = value, predictors = inputs, expression = expression))
    }
    sole_use <- length(inputs) == 1 && sum(uses == inputs) == 1
    list(
      kind = if (is.factor(value)) "factor" else "score", value = value, predictors = if (sole_use) inputs else name,
      expression = expression
    )
  }, expressions, names(expressions), sources, in_terms)
}

check_gene_expression <- function(value, name, of_numbers, call) {
  if (!of_numbers || !(is.numeric(value) || is.logical(value))) {
    abort_smide(
      c(
        "{.code {name}} changes with the gene, so it must be a number that is made from numbers.",
        i = "To combine it with a factor, write an interaction such as {.code niche * otherct_expr}."
      ),
      "formula",
      call = call
    )
  }
}

variables_of_kind <- function(variables, kinds) Filter(function(variable) variable$kind %in% kinds, variables)

predictor_names <- function(variables) as.character(unique(unlist(lapply(variables, `[[`, "predictors"))))

# `model.matrix()`, after a count of its columns that costs no memory.
limited_matrix <- function(terms, values, n_cells, limit, what, call) {
  widths <- vapply(values, function(value) if (is.factor(value)) nlevels(value) - 1 else NCOL(value), 0)
  n_columns <- sum(vapply(term_members(terms), function(members) prod(widths[members]), 0))
  design <- if (n_columns <= limit) terms_matrix(terms, values, n_cells)
  if (max(n_columns, ncol(design)) > limit) {
    abort_smide(
      c(
        "{what} would have more than {limit} columns, which is the limit.",
        x = "The largest variable is {.var {names(which.max(widths))}}, with {max(widths)} column{?s}.",
        i = "A factor with many levels is better as a random intercept, such as {.code (1 | fov)}."
      ),
      "limit",
      call = call
    )
  }
  design
}

# Builds the design that all genes share, in the basis in which the engine fits it. Returns:
# * `columns`: the name and term of each column of `model.matrix()`, and whether it is `by_gene`
# * `indicators`: the shared columns in each of the `strata`, with zeros for those that are `numeric`
# * `values`: the numeric columns in each cell
# * `basis`, `kept`: the change of basis, and the columns that are not aliased
# * `triangle`: the R of the kept columns' QR decomposition
# * `aliased`: the directions in which the data say nothing about the coefficients
build_design <- function(terms, variables, strata, parents, call) {
  n_cells <- length(strata$of_cell)
  full <- limited_matrix(terms, lapply(variables, `[[`, "value"), n_cells, max_design_columns, "The design", call)
  involves <- function(kinds) {
    of_kind <- vapply(variables, function(variable) variable$kind %in% kinds, TRUE)
    attr(full, "assign") %in% which(vapply(term_members(terms), function(members) any(of_kind[members]), TRUE))
  }
  columns <- list(name = colnames(full), term = attr(full, "assign"), by_gene = involves("gene"))
  if (all(columns$by_gene)) {
    abort_smide("{.arg formula} needs an intercept or a predictor from {.arg metadata}.", "formula", call = call)
  }
  shared <- which(!columns$by_gene)
  numeric <- which(involves(c("number", "score"))[shared])
  indicators <- unname(full[match(seq_along(strata$n_cells), strata$of_cell), shared, drop = FALSE])
  indicators[, numeric] <- 0
  design <- standardize_design(indicators, unname(full[, shared[numeric], drop = FALSE]), numeric, strata)
  decomposition <- qr(condensed_design(design, strata))
  if (n_cells <= decomposition$rank + sum(columns$by_gene)) {
    abort_smide("The model has {ncol(full)} coefficients but only {n_cells} cells, so no error can be estimated.",
      "design",
      call = call
    )
  }
  leading <- seq_len(decomposition$rank)
  design$columns <- columns
  design$kept <- decomposition$pivot[leading]
  design$triangle <- qr.R(decomposition)[leading, leading, drop = FALSE]
  design$aliased <- null_space(decomposition)
  check_aliasing(design, terms, variables, parents, call)
  design
}

# The full-rank design of a model, cells x kept columns.
design_matrix <- function(model) {
  design <- model$design
  result <- design$indicators[model$strata$of_cell, design$kept, drop = FALSE]
  used <- which(design$numeric %in% design$kept)
  result[, match(design$numeric[used], design$kept)] <- design$values[, used]
  result
}

# Takes out of each numeric column its regression on the indicator columns, and scales what is left
# to a mean square of 1. This centers it, also within the levels of an interaction, so that values
# near 1e9 are harmless and tolerances do not depend on units.
standardize_design <- function(indicators, values, numeric, strata) {
  basis <- diag(ncol(indicators))
  raw_size <- sqrt(colMeans(values^2))
  gram <- qr(crossprod(indicators * sqrt(strata$n_cells)), tol = 1e-10)
  # The second pass removes the rounding error of the first.
  for (pass in seq_len(if (gram$rank > 0 && length(numeric) > 0) 2 else 0)) {
    slopes <- qr.coef(gram, crossprod(indicators, rowsum(values, strata$of_cell)))
    slopes[is.na(slopes)] <- 0
    values <- values - (indicators %*% slopes)[strata$of_cell, , drop = FALSE]
    basis[, numeric] <- basis[, numeric] - slopes
  }
  size <- sqrt(colMeans(values^2))
  explained <- size <= 1e-13 * raw_size
  values[, explained] <- 0
  size[explained] <- ifelse(raw_size[explained] > 0, raw_size[explained], 1)
  basis[, numeric] <- basis[, numeric] / rep(size, each = nrow(basis))
  list(indicators = indicators, numeric = numeric, values = values / rep(size, each = nrow(values)), basis = basis)
}

# A matrix with few rows and the design's cross-products, and so its rank and its R factor: the
# means of the strata, above the R factor of what varies within them.
condensed_design <- function(design, strata) {
  between <- design$indicators
  if (length(design$numeric) == 0) {
    return(between * sqrt(strata$n_cells))
  }
  means <- unname(rowsum(design$values, strata$of_cell)) / strata$n_cells
  between[, design$numeric] <- means
  decomposition <- qr(design$values - means[strata$of_cell, , drop = FALSE], LAPACK = TRUE)
  within <- matrix(0, min(dim(design$values)), ncol(between))
  within[, design$numeric[decomposition$pivot]] <- qr.R(decomposition)
  rbind(between * sqrt(strata$n_cells), within)
}

# A basis of the vectors that a matrix maps to zero, from its pivoted QR decomposition.
null_space <- function(decomposition) {
  kept <- seq_len(decomposition$rank)
  free <- setdiff(seq_along(decomposition$pivot), kept)
  free <- free[order(decomposition$pivot[free])]
  basis <- diag(length(decomposition$pivot))[, free, drop = FALSE]
  if (length(kept) > 0 && length(free) > 0) {
    triangle <- qr.R(decomposition)
    basis[kept, ] <- -backsolve(triangle[kept, kept, drop = FALSE], triangle[kept, free, drop = FALSE])
  }
  basis[order(decomposition$pivot), , drop = FALSE]
}

# Empty combinations and nesting alias some columns, and only make some contrasts inestimable. A
# term that adds nothing to the others is a mistake.
check_aliasing <- function(design, terms, variables, parents, call) {
  term <- design$columns$term[!design$columns$by_gene]
  members <- term_members(terms)
  for (lost in setdiff(term, term[design$kept])) {
    predictors <- predictor_names(variables[members[[lost]]])
    nested <- intersect(predictors, names(parents))
    is_parent <- all(predictors %in% unlist(parents))
    if (is_parent || any(unlist(parents[nested]) %in% predictors)) next
    directions <- design$basis %*% design$aliased
    involved <- abs(directions[, colSums(abs(directions[term == lost, , drop = FALSE])) > 0, drop = FALSE])
    others <- setdiff(term[rowSums(involved > 1e-8 * max(involved[term > 0, ])) > 0], c(0, lost))
    abort_smide(
      c(
        "The effect of {.var {labels(terms)[lost]}} cannot be estimated.",
        x = if (length(others) > 0) "In these cells it is determined by {.var {labels(terms)[others]}}.",
        x = if (length(others) == 0) "It does not vary in these cells.",
        i = "Remove one of these terms. To compare groups of samples, give the samples a random intercept."
      ),
      "design",
      call = call
    )
  }
}

# For each nested factor, the factors that it is nested in: each of its levels occurs with only one
# of theirs, or the formula has it only together with them, as `a / b` does.
find_parents <- function(factors, term_predictors) {
  in_terms <- function(name) vapply(term_predictors, function(predictors) name %in% predictors, TRUE)
  parents <- lapply(names(factors), function(child) {
    Filter(function(parent) {
      in_data <- nlevels(factors[[child]]) > nlevels(factors[[parent]]) &&
        is_nested(as.integer(factors[[child]]), as.integer(factors[[parent]]))
      in_data || (all(in_terms(parent)[in_terms(child)]) && any(lengths(term_predictors)[in_terms(parent)] == 1) &&
        !any(lengths(term_predictors)[in_terms(child)] == 1))
    }, setdiff(names(factors), child))
  })
  Filter(length, stats::setNames(parents, names(factors)))
}
