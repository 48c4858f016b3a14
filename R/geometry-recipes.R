# How the spatial predictors of this session were made, in words for the report's methods.
#
# An attribute would be lost on the way through most containers, and would survive arithmetic that makes it untrue. So
# each recipe is filed under the values themselves. It is found only for a column that has exactly those, and no
# result depends on it.

recipes <- new.env(parent = emptyenv())

# Labels count by the groups that they make, so that niches may be renamed.
recipe_key <- function(values) {
  values <- if (is.numeric(values)) as.double(values) else match(values, unique(values))
  digest::digest(values, algo = "xxhash64")
}

# Returns `values`. The `recipe` completes "The predictor was ...".
with_recipe <- function(values, recipe) {
  recipes[[recipe_key(values)]] <- recipe
  values
}

# The recipes of those `columns` (a named list) that have one.
known_recipes <- function(columns) {
  unlist(lapply(Filter(is.atomic, columns), function(values) recipes[[recipe_key(values)]]))
}

# The cells that an argument of a predictor picks: by label, by flags, or all.
picked_phrase <- function(choice, noun) {
  labels <- if (!is.logical(choice)) paste("labeled", paste(unique(choice), collapse = " or ")) else "of a chosen set"
  paste(c(noun, if (!is.null(choice)) labels), collapse = " ")
}

share_phrase <- function(types) {
  if (is.null(types) || is.logical(types)) {
    return(picked_phrase(types, "the number of other spots"))
  }
  paste("the summed share of", paste(types, collapse = " and "), "in the other spots")
}

radius_phrase <- function(search) sprintf("within %.7g units of the coordinates", signif(search$radius, 3))
