# The reference grid: the points at which a model's predictions are averaged into marginal means.
# It is every combination of factor levels, repeated at a few settings of the numeric predictors.
#
# Factors that neither interact nor nest add up, so each connected set of factors (a component) gets
# its own rows, with the other factors as in row 1. The grid then grows with the sum of the
# components' sizes, not with their product.

max_grid_rows <- 1e5

# Where a numeric predictor can be set. One that is being compared takes the last two.
numeric_settings <- c(mean = 1L, midway = 2L, compared_low = 3L, compared_high = 4L)
sds_above_mean <- c(0, 0.5, 0, 1)

# `strata` holds the level codes of the combinations that occur. Returns the `codes` of each row
# (rows x factors), its `weight` within its `component` (0 for row 1), the component of each
# factor, and `settings` (settings x numeric predictors).
build_grid <- function(levels, parents, strata, numbers, terms, call) {
  factors <- as.character(names(levels))
  component <- stats::setNames(seq_along(factors), factors)
  for (linked in c(terms, Map(c, names(parents), parents))) {
    joined <- component[intersect(linked, factors)]
    component[component %in% joined] <- joined[1]
  }
  settings <- grid_settings(numbers, terms)
  sizes <- vapply(split(lengths(levels), component), prod, 0)
  if (sum(sizes) * nrow(settings) > max_grid_rows) {
    abort_smide(
      c(
        "The interacting or nested terms of {.arg formula} have more than {as.integer(max_grid_rows)} combinations.",
        i = "Drop some interactions, or make a factor with many levels a random intercept."
      ),
      "limit",
      call = call
    )
  }
  first <- strata[1, , drop = FALSE]
  parts <- lapply(unique(component), function(id) component_rows(levels[component == id], parents, strata, first))
  list(
    codes = do.call(rbind, c(list(first), lapply(parts, `[[`, "codes"))),
    weight = c(1, unlist(lapply(parts, `[[`, "weight"))),
    component = c(0L, rep(unique(component), vapply(parts, function(part) length(part$weight), 0L))),
    factor_component = component,
    settings = settings
  )
}

# Levels have equal weight, and a nested factor shares out the weight of its parent's level.
component_rows <- function(levels, parents, strata, first) {
  combinations <- level_combinations(lengths(levels), parents, strata)
  weight <- rep(1, nrow(combinations))
  for (child in intersect(names(parents), names(levels))) {
    family <- row_keys(combinations[, parents[[child]], drop = FALSE])
    weight <- weight / stats::ave(combinations[, child], family, FUN = function(codes) length(unique(codes)))
  }
  codes <- first[rep(1, nrow(combinations)), , drop = FALSE]
  codes[, names(levels)] <- combinations
  list(codes = codes, weight = weight)
}

# All combinations of level codes, the first predictor varying fastest, less those that nesting rules out.
level_combinations <- function(sizes, parents, strata) {
  codes <- arrayInd(seq_len(prod(sizes)), sizes)
  colnames(codes) <- names(sizes)
  for (child in intersect(names(parents), names(sizes))) {
    nest <- c(child, parents[[child]])
    codes <- codes[row_keys(codes[, nest, drop = FALSE]) %in% row_keys(strata[, nest, drop = FALSE]), , drop = FALSE]
  }
  codes
}

grid_settings <- function(numbers, terms) {
  compared <- unique(c(list(character()), lapply(terms, function(predictors) intersect(numbers, predictors))))
  do.call(rbind, lapply(compared, function(predictors) {
    levels <- if (length(predictors) > 0) level_combinations(rep(2L, length(predictors)), NULL) else matrix(0L, 1, 0)
    colnames(levels) <- predictors
    settings_for(levels, numbers)
  }))
}

# The settings at which the predictors in `levels` are at their mean (level 1) or one SD above it
# (level 2). The other numbers stay at their mean, or midway if any number is being compared.
settings_for <- function(levels, numbers) {
  others <- numeric_settings[[if (ncol(levels) > 0) "midway" else "mean"]]
  settings <- matrix(others, nrow(levels), length(numbers), dimnames = list(NULL, numbers))
  settings[, colnames(levels)] <- numeric_settings[["compared_low"]] - 1L + levels
  settings
}

is_rank_transform <- function(expression) rlang::is_call(expression, "RankNorm", ns = c("", "smiDE"))

# The value of a numeric expression at each setting. The points are evaluated along with the cells,
# so that a transform which depends on the data, such as a rank, puts them on the data's scale.
value_at_settings <- function(expression, value, inputs, settings, env) {
  shifts <- matrix(sds_above_mean[settings[, names(inputs)]], nrow(settings))
  keys <- row_keys(shifts)
  distinct <- !duplicated(keys)
  points <- Map(function(x, k) mean(x) + stats::sd(x) * shifts[distinct, k], inputs, seq_along(inputs))
  if (is.symbol(expression)) {
    return(points[[1]][match(keys, keys[distinct])])
  }
  extended <- suppressWarnings(eval(stats::makepredictcall(value, expression), Map(c, inputs, points), env))
  held <- take_rows(extended, NROW(value) + match(keys, keys[distinct])) + 0
  if (is_rank_transform(expression)) {
    held[rowSums(settings[, names(inputs), drop = FALSE] >= numeric_settings[["compared_low"]]) == 0] <- 0
  }
  held
}

# The formula's variables at the given `rows` of the grid, setting after setting.
grid_values <- function(variables, inputs, grid, rows, env) {
  setting <- rep(seq_len(nrow(grid$settings)), each = length(rows))
  lapply(variables, function(variable) {
    value <- variable$value
    switch(variable$kind,
      factor = value[match(rep(grid$codes[rows, variable$predictors], nrow(grid$settings)), as.integer(value))],
      number = take_rows(
        value_at_settings(variable$expression, value, inputs[variable$predictors], grid$settings, env), setting
      ),
      score = {
        shifts <- sds_above_mean[grid$settings[setting, variable$predictors]]
        columns <- as.matrix(value)
        drop(rep(colMeans(columns), each = length(shifts)) + outer(shifts, apply(columns, 2, stats::sd)))
      },
      take_rows(value, rep(1, length(setting)))
    )
  })
}

# The two settings of a numeric predictor's own contrast.
compared_settings <- function(name, settings) {
  match(row_keys(settings_for(matrix(1:2, dimnames = list(NULL, name)), colnames(settings))), row_keys(settings))
}
