# The kind of a predictor that is stored as whole numbers: the numbers of clusters are labels, and counts are amounts.

label_words <- paste0(
  "^(.*clust(er|ers|ering)?|regions?|niches?|domains?|leiden|louvain|kmeans|res|zones?|layers?|groups?|types?|",
  "class(es)?|labels?|annotations?|conditions?|batch|patient|donor|subject|mouse|sample|section|slide|core|fov|id)$"
)

amount_words <- paste0(
  "^(n|num|number|.*counts?|neighbou?rs?|nearby|dist|distance|density|score|depth|size|total|age|dose|time|",
  "days?|weeks?|months?|years?|hours?)$"
)

# The `table` of predictors with each numbered label as a factor. Only a column that the `fixed` terms use bare is
# looked at, since `factor(x)`, `as.numeric(x)` or `log(x)` says what is meant.
with_numbered_labels <- function(table, fixed, tissue, call) {
  variables <- term_variables(fixed)
  is_bare <- vapply(variables, is.symbol, TRUE)
  bare <- setdiff(vapply(variables[is_bare], as.character, ""), unlist(lapply(variables[!is_bare], all.vars)))
  for (name in intersect(bare, names(table))) {
    values <- table[[name]]
    kind <- number_kind(name, values, tissue)
    if (kind == "unclear") {
      abort_smide(
        c(
          "{.var {name}} holds the whole numbers {min(values, na.rm = TRUE)} to {max(values, na.rm = TRUE)}, which
           could be labels or amounts.",
          i = "Write {.code factor({name})} to compare its values, or {.code as.numeric({name})} for one slope."
        ),
        "formula",
        call = call
      )
    }
    if (kind == "label") {
      inform_smide(
        "Taking the numbers in {.var {name}} as labels. Write {.code as.numeric({name})} for one slope.", "predictor"
      )
      table[[name]] <- factor(values)
    }
  }
  table
}

# "label", "amount" or "unclear". With two values, either reading gives the same test.
number_kind <- function(name, values, tissue) {
  if (!is.numeric(values) || is.object(values)) {
    return("amount")
  }
  distinct <- unique(values[!is.na(values)])
  if (length(distinct) < 3 || length(distinct) > max_design_columns || any(distinct != round(distinct))) {
    return("amount")
  }
  words <- strsplit(tolower(gsub("([a-z])([A-Z])", "\\1_\\2", as_utf8(name))), "[^a-z]+")[[1]]
  if (any(grepl(amount_words, words))) {
    return("amount")
  }
  if (any(grepl(label_words, words))) {
    return("label")
  }
  # Tools number their clusters from 0 or 1 on, or from -1 for cells in none.
  is_numbering <- abs(min(distinct)) <= 1 && length(distinct) > 0.6 * (diff(range(distinct)) + 1)
  if (is_numbering) kind_from_neighbors(values, nearest_cells(tissue$coords, tissue$sample)$cell) else "amount"
}

# An amount changes by small steps from a cell to the `nearest`. Labels form patches, at whose borders they jump as far
# as between any two cells. A count of neighbors also starts at zero, and its largest value is rare.
kind_from_neighbors <- function(values, nearest) {
  steps <- abs(values - values[nearest])
  steps <- steps[!is.na(steps)]
  jumps <- steps[steps > 0]
  shares <- tabulate(values - min(values, na.rm = TRUE) + 1) / sum(!is.na(values))
  chance_of_jump <- 1 - sum(shares^2)
  relative_jump <- mean(jumps^2) / (2 * stats::var(values, na.rm = TRUE) / chance_of_jump)
  is_gradual <- length(shares) > 8 && relative_jump < 0.3
  is_count <- min(values, na.rm = TRUE) == 0 && shares[length(shares)] < 0.03 &&
    (mean(jumps == 1) > 0.75 || relative_jump < 0.5)
  if (length(jumps) == 0) {
    "unclear"
  } else if (is_gradual || is_count) {
    "amount"
  } else if (mean(steps > 0) < chance_of_jump / 2 && relative_jump > 0.7) {
    "label"
  } else {
    "unclear"
  }
}
