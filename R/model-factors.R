# Labels as the factors of a model.

# A factor with treatment coding whatever `options(contrasts = )` says, and without unused levels.
# Text is sorted alphabetically, ignoring case, in the same way in every locale.
as_model_factor <- function(x) {
  if (is.factor(x)) {
    present <- which(tabulate(x, nlevels(x)) > 0)
    levels <- levels(x)[present]
    codes <- match(as.integer(x), present)
  } else {
    x <- as.vector(x)
    levels <- unique(x)
    keys <- if (is.character(x)) as_utf8(levels) else levels
    folded <- if (is.character(x)) chartr("A-Z", "a-z", keys) else keys
    levels <- levels[order(folded, keys, decreasing = c(FALSE, TRUE), method = "radix")]
    codes <- match(x, levels)
  }
  structure(codes, levels = make.unique(as_ids(levels)), class = "factor", contrasts = "contr.treatment")
}

# The value of an expression as `model.matrix()` is to see it: a factor, or numbers that vary.
as_predictor <- function(value, name, call) {
  if (!is.numeric(value)) {
    was_text <- is.character(value)
    value <- as_model_factor(value)
    check_numbers_as_text(levels(value), was_text, name, call)
    cell_labels(levels(value), name, call)
  }
  check_varies(value, name, call)
  value
}

check_varies <- function(value, name, call) {
  codes <- unclass(value)
  if (min(codes) == max(codes)) {
    abort_smide(
      c(
        "{.var {name}} has the single value {.val {as.vector(value[1])}} in the modeled cells.",
        i = "Remove it from {.arg formula}, or model cells in which it varies."
      ),
      "design",
      call = call
    )
  }
}

# Many labels that spell numbers are usually a column of numbers that was misread. Fractions in text are refused;
# a factor was more likely made on purpose, so only its fractions get a warning.
check_numbers_as_text <- function(levels, was_text, name, call) {
  numbers <- spelled_numbers(chartr(",", ".", as_utf8(levels)))
  has_fractions <- any(numbers != round(numbers), na.rm = TRUE)
  if (length(levels) <= 12 || mean(is.na(numbers)) > 0.2 || !(was_text || has_fractions)) {
    return()
  }
  stray <- utils::head(levels[is.na(numbers)], 3)
  text <- c(
    "{.var {name}} is taken as labels, but its {length(levels)} different values look like numbers.",
    x = if (length(stray) > 0) "It also holds {.val {stray}}.",
    i = "Use {.code as.numeric(as.character())} for a continuous predictor.",
    i = if (was_text) "Use {.fn factor} for one effect per value."
  )
  if (was_text && has_fractions) {
    abort_smide(text, "column", call = call)
  }
  warn_smide(text, "column")
}
