# The first of three steps (build a model, fit it to genes, form contrasts): everything about a
# model that does not depend on the gene.

# `parsed` is from `parse_formula()`, and `cells` is a data frame. `field(rows)` returns the field on those rows, or
# NULL. `specials(rows)` returns their neighbor variables, as `neighbor_variables()` does; it is called only if the
# formula names something that is no column. With `units`, the terms get their replicates: see `replicate_terms()`.
# Where all have them the field is not needed, and is kept only with `always_field`.
#
# The result is plain data, apart from `gene_columns`, which only `fit_model()` needs:
# * `rows`: the rows of `cells` that are modeled
# * `terms`: the predictors of each reported term; `design_terms`: those of each term of the formula
# * `first_term`: the one that is reported by default
# * `levels`, `parents`: the factors and their nesting; `numbers`: the other predictors
# * `inputs`, `transforms`: the numeric columns of the fixed terms, and the text of each variable for new values
# * `strata`: the combinations of levels that occur, and the one that each cell has
# * `design`: the fixed effects in a compact form, which `design_matrix()` expands
build_model <- function(parsed, cells, family = "nbinom2", method = NULL, field = function(rows) NULL,
                        specials = function(rows) NULL, units = NULL, call = caller_env(), always_field = TRUE) {
  frame <- model_frame(parsed, cells, specials, call)
  n_cells <- length(frame$rows)
  variables <- describe_variables(parsed$fixed, frame, call)
  design_terms <- lapply(term_members(parsed$fixed), function(members) predictor_names(variables[members]))
  factors <- variables_of_kind(variables, "factor")
  factors <- stats::setNames(lapply(factors, `[[`, "value"), predictor_names(factors))
  parents <- find_parents(factors, design_terms)
  strata <- build_strata(factors, n_cells)

  model <- list(
    formula = formula_text(parsed$summands),
    family = family,
    rows = frame$rows,
    terms = reported_terms(variables, design_terms, attr(parsed$fixed, "order")),
    design_terms = design_terms,
    levels = lapply(factors, levels),
    parents = parents,
    strata = strata,
    design = build_design(parsed$fixed, variables, strata, parents, call),
    offset = as.numeric(Reduce(`+`, frame$offsets, numeric(n_cells))),
    typical_offset = typical_offset(frame$offsets, family),
    random = build_random(parsed$random, frame, family, call)
  )
  if (family != "gaussian") {
    check_log_offset(model$offset, names(frame$offsets), call)
    model$strata$size <- stratum_sizes(model$offset, strata)
  }
  model$first_term <- first_term(parsed$fixed, variables, model$terms)
  if (!is.null(units)) model <- replicate_terms(model, variables, units_in_rows(units, frame$rows), call)
  model$df_caps <- df_caps(model, call)
  model <- add_grid(model, parsed, frame, variables, call)
  numbers <- variables_of_kind(variables, "number")
  model$inputs <- frame$inputs[predictor_names(numbers)]
  model$transforms <- vapply(numbers, function(x) deparse1(stats::makepredictcall(x$value, x$expression)), "")
  if (always_field || !is_replicated(model)) model$field <- field(frame$rows)
  model$method <- if (is_bayesian(model)) "REML" else method %||% model$field$method %||% "REML"
  model$tests <- if (family != "gaussian") standard_tests(model) else list()
  model$gene_columns <- plan_gene_columns(model, parsed, frame, variables)
  model
}

# Each predictor, then each interaction.
reported_terms <- function(variables, design_terms, orders) {
  interactions <- design_terms[orders > 1 & lengths(design_terms) > 1]
  interactions <- interactions[!duplicated(lapply(interactions, sort))]
  terms <- c(as.list(predictor_names(variables)), interactions)
  stats::setNames(terms, vapply(terms, paste, "", collapse = ":"))
}

# The reported term that has the predictors of the first term as written.
first_term <- function(fixed, variables, terms) {
  predictors <- predictor_names(variables[names(first_term_variables(fixed))])
  c(names(Filter(function(term) setequal(term, predictors), terms)), predictors, NA_character_)[1]
}

build_strata <- function(factors, n_cells) {
  codes <- lapply(factors, as.integer)
  of_cell <- if (length(codes) > 0) combination_codes(codes) else rep(1L, n_cells)
  example <- match(seq_len(max(of_cell)), of_cell)
  examples <- as.integer(unlist(lapply(codes, `[`, example)))
  list(
    of_cell = of_cell,
    codes = matrix(examples, length(example), dimnames = list(NULL, names(codes))),
    n_cells = tabulate(of_cell)
  )
}

# The total size of each stratum's cells, in cells of the mean size.
stratum_sizes <- function(offset, strata) {
  sizes <- exp(offset - max(offset))
  as.vector(rowsum(sizes, strata$of_cell)) / mean(sizes)
}

# No library is 1e13 times another, so such an offset lacks its logarithm.
check_log_offset <- function(offset, written, call) {
  if (diff(range(offset)) > 30) {
    abort_smide(
      c(
        "{.code {written}} ranges from {signif(min(offset), 3)} to {signif(max(offset), 3)}, so it is not a logarithm.",
        i = "A count model takes its offset on the log scale, as in {.code offset(log(total))}."
      ),
      "formula",
      call = call
    )
  }
}

# The offset of marginal means: the log of the mean total, or NULL without an offset.
typical_offset <- function(offsets, family) {
  if (length(offsets) == 0) {
    return(NULL)
  }
  is_log <- family != "gaussian" | startsWith(names(offsets), "offset(log(")
  log_mean_exp <- function(x) max(x) + log(mean(exp(x - max(x))))
  sum(vapply(offsets[is_log], log_mean_exp, 0), vapply(offsets[!is_log], mean, 0))
}

# Adds the reference grid with its design, and `numbers`: the mean, SD and unit of each numeric predictor.
add_grid <- function(model, parsed, frame, variables, call) {
  numbers <- predictor_names(variables_of_kind(variables, c("number", "score", "gene")))
  grid <- build_grid(model$levels, model$parents, model$strata$codes, numbers, model$terms, call)
  n_rows <- nrow(grid$codes)
  values <- grid_values(variables, frame$inputs, grid, seq_len(n_rows), parsed$env)
  full <- terms_matrix(parsed$fixed, values, n_rows * nrow(grid$settings))
  grid$design <- full[, !model$design$columns$by_gene, drop = FALSE] %*% model$design$basis

  # Columns that change with the gene are stored only for the rows in which they can differ.
  gene_terms <- unique(model$design$columns$term[model$design$columns$by_gene])
  interacting <- intersect(names(model$levels), unlist(model$design_terms[gene_terms]))
  keys <- row_keys(grid$codes[, interacting, drop = FALSE])
  grid$gene_row <- match(keys, unique(keys))
  model$grid <- grid
  model$numbers <- lapply(stats::setNames(nm = numbers), describe_number, variables, frame, values, grid)
  model
}

# A slope is per unit of the expression as written, such as `log(x)`, if a predictor has only one,
# with one column; otherwise it is per unit of the predictor. `step` is the number of those units
# between the mean and one SD above it. `fit_model()` fills in what changes with the gene.
describe_number <- function(name, variables, frame, grid_values, grid) {
  users <- Filter(function(variable) name %in% variable$predictors, variables)
  single <- length(users) == 1 && NCOL(users[[1]]$value) == 1
  as_written <- single && length(users[[1]]$predictors) == 1
  unit <- if (as_written) names(users) else name
  if (name %in% names(frame$specials)) {
    return(list(unit = unit, single = single, by_gene = TRUE))
  }
  raw <- if (users[[1]]$kind == "score") users[[1]]$value else frame$inputs[[name]]
  step <- stats::sd(raw)
  if (as_written) {
    step <- diff(grid_values[[unit]][compared_settings(name, grid$settings) * nrow(grid$codes)])
  }
  number <- list(unit = unit, single = single, by_gene = FALSE, mean = mean(raw), sd = stats::sd(raw), step = step)
  number$per <- if (!as_written || is.symbol(users[[1]]$expression)) frame$time_units[[name]]
  number
}
