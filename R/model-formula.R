# Splits a one-sided formula in lme4's syntax into its fixed terms and its random terms.
#
# Returns `fixed` (a terms object), `random` (one element per term after `a/b` is expanded:
# `effects` as a terms object, `group` as a list of expressions, `correlated`), `env`, where
# the formula's functions are looked up, and `summands`, the expressions that add up to the formula.
parse_formula <- function(formula, call = caller_env()) {
  formula <- check_formula(formula, call)
  env <- formula_environment(environment(formula) %||% globalenv())
  parts <- split_bars(formula[[2]])
  random <- lapply(parts$bars, function(bar) {
    effects <- expression_terms(bar[[2]], call)
    groups <- expression_terms(bar[[3]], call)
    if (length(labels(groups)) == 0) {
      abort_smide("{.code ({deparse1(bar)})} needs a grouping variable after the bar.", "formula", call = call)
    }
    lapply(term_members(groups), function(members) {
      list(effects = effects, group = term_variables(groups)[members], correlated = rlang::is_call(bar, "|"))
    })
  })
  list(
    fixed = expression_terms(parts$fixed %||% 1, call), random = unlist(random, recursive = FALSE), env = env,
    summands = list(formula[[2]])
  )
}

# The functions that mean the same in every formula, whatever the `parent` has under their names.
formula_environment <- function(parent) {
  rlang::env(parent,
    RankNorm = RankNorm, s = curve_basis, offset = identity,
    relevel = function(x, ...) stats::relevel(as_model_factor(x), ...)
  )
}

# `parsed` with the sum of the expressions `fixed` for its fixed terms, and with the given `random` terms.
with_terms <- function(parsed, fixed, random, call) {
  parsed$fixed <- expression_terms(add_up(fixed), call)
  parsed$random <- random
  parsed$summands <- c(fixed[1], lapply(random, written_random_term), fixed[-1])
  parsed
}

formula_text <- function(summands) deparse1(call("~", add_up(summands)))

add_up <- function(terms) Reduce(function(left, right) call("+", left, right), terms)

interact <- function(variables) Reduce(function(left, right) call(":", left, right), variables)

random_term <- function(effects, group, correlated = TRUE) {
  call("(", call(if (correlated) "|" else "||", effects, group))
}

written_random_term <- function(term) random_term(term$effects[[2]], interact(term$group), term$correlated)

# The variables of the first term as it was written, which `terms()` would move behind those of a lower order.
first_term_variables <- function(terms) {
  written <- stats::terms(rlang::new_formula(NULL, terms[[2]], baseenv()), keep.order = TRUE)
  if (length(labels(written)) > 0) term_variables(written)[term_members(written)[[1]]]
}

check_formula <- function(formula, call) {
  if (rlang::is_string(formula)) {
    formula <- tryCatch(stats::as.formula(formula, env = globalenv()), error = function(condition) formula)
  }
  if (!inherits(formula, "formula")) {
    abort_smide("{.arg formula} must be a formula such as {.code ~ niche}, not {describe_value(formula)}.", "formula",
      call = call
    )
  }
  if (length(formula) == 3) {
    abort_smide(
      c("{.arg formula} must be one-sided.", i = "Each gene is the response: remove {.code {deparse1(formula[[2]])}}."),
      "formula",
      call = call
    )
  }
  if ("." %in% all.vars(formula)) {
    abort_smide("{.arg formula} must name its predictors; {.code .} is not supported.", "formula", call = call)
  }
  formula
}

is_bar <- function(x) rlang::is_call(x, c("|", "||"))

# Takes the summands `(a | b)` out of an expression. `fixed` is NULL if nothing else is left.
split_bars <- function(x) {
  if (rlang::is_call(x, "(")) {
    inner <- if (is_bar(x[[2]])) list(bars = list(x[[2]])) else split_bars(x[[2]])
    return(list(fixed = if (!is.null(inner$fixed)) call("(", inner$fixed), bars = inner$bars))
  }
  if (!rlang::is_call(x, c("+", "-"), n = 2)) {
    return(list(fixed = x))
  }
  left <- split_bars(x[[2]])
  right <- if (rlang::is_call(x, "+")) split_bars(x[[3]]) else list(fixed = x[[3]])
  fixed <- if (is.null(right$fixed)) left$fixed else as.call(c(x[[1]], left$fixed, right$fixed))
  list(fixed = fixed, bars = c(left$bars, right$bars))
}

expression_terms <- function(x, call) {
  terms <- tryCatch(stats::terms(rlang::new_formula(NULL, x, baseenv())), error = function(condition) {
    abort_smide(c("{.arg formula} is not valid.", x = "{conditionMessage(condition)}"), "formula", call = call)
  })
  misplaced <- Filter(is_bar, term_variables(terms))
  if (length(misplaced) > 0) {
    abort_smide(
      c(
        "{.arg formula} has a misplaced random term, {.code {deparse1(misplaced[[1]])}}.",
        i = "Put it in parentheses and add it to the rest, as in {.code ~ niche + (1 | sample)}."
      ),
      "formula",
      call = call
    )
  }
  terms
}

# The expressions that make up a terms object, named as `model.matrix()` expects its columns.
term_variables <- function(terms) {
  variables <- as.list(attr(terms, "variables"))[-1]
  stats::setNames(variables, vapply(variables, deparse1, ""))
}

# For each term, the positions of its variables.
term_members <- function(terms) {
  lapply(seq_along(labels(terms)), function(term) unname(which(attr(terms, "factors")[, term] > 0)))
}

# Every expression of the random terms that is evaluated on the cells.
random_variables <- function(random) {
  variables <- unlist(lapply(random, function(term) c(term_variables(term$effects), term$group)), recursive = FALSE)
  as.list(variables)[!duplicated(names(variables))]
}
