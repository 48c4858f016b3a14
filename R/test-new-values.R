# A model's linear predictor at new values of its predictors, as functions of the coefficients.

# Whether predictions can set these numbers. A fit in format 1 did not keep their values.
has_numbers <- function(model, names) all(names %in% names(model[["inputs"]]))

check_numbers_kept <- function(model, names, call) {
  if (!has_numbers(model, names)) {
    abort_smide(
      c(
        "This fit does not hold the values of {.var {names}}.",
        i = "Fit it again with this version of smiDE, with each number as a numeric column of the metadata."
      ),
      "format",
      call = call
    )
  }
}

# A linear function of the coefficients for each row of `newdata`: the marginal mean of its levels, with the design of
# the reference grid made again at its numbers.
prediction_functions <- function(model, newdata, call) {
  factors <- intersect(names(newdata), names(model$levels))
  numbers <- intersect(names(newdata), names(model$numbers))
  wanted <- Map(match, lapply(newdata[factors], as_ids), model$levels[factors])
  wanted <- matrix(as.integer(unlist(wanted)), nrow(newdata))
  means <- marginal_means(model, factors)
  row <- match(row_keys(wanted), row_keys(means$codes[, factors, drop = FALSE]))
  functions <- means$functions[row, , drop = FALSE]
  if (length(numbers) == 0) {
    return(functions)
  }
  check_numbers_kept(model, numbers, call)
  grid <- model$grid
  n_grid <- nrow(grid$codes)
  check_table_size(nrow(newdata), n_grid * ncol(grid$design))
  # The marginal means of an identity matrix are the weights of the grid's rows.
  identity <- model
  identity$grid$design <- diag(n_grid)
  weights <- marginal_means(identity, factors)$functions[row, seq_len(n_grid), drop = FALSE]
  inputs <- lapply(model$inputs, function(x) rep(mean(x), nrow(newdata)))
  inputs[numbers] <- lapply(newdata[numbers], as.numeric)
  of_row <- rep(seq_len(nrow(newdata)), each = n_grid)
  codes <- grid$codes[rep(seq_len(n_grid), nrow(newdata)), , drop = FALSE]
  design <- design_at(model, codes, lapply(transformed_numbers(model, inputs, call), take_rows, of_row), call)
  functions[, seq_len(ncol(design))] <- rowsum(design * c(t(weights)), of_row)
  functions
}

# The formula's numeric variables at new `inputs`. They are evaluated along with the cells, so that a transform such as
# a rank puts them on the data's scale; if they would then affect one another, one at a time.
transformed_numbers <- function(model, inputs, call) {
  lapply(model$transforms, function(text) {
    expression <- str2lang(text)
    used <- intersect(all.vars(expression), names(inputs))
    n_cells <- length(model$inputs[[1]])
    at <- function(rows) {
      extended <- Map(function(old, new) c(old, new[rows]), model$inputs[used], inputs[used])
      value <- evaluate_variable(expression, extended, formula_environment(topenv()), n_cells + length(rows), call)
      matrix(as.double(value), NROW(value))[n_cells + seq_along(rows), , drop = FALSE]
    }
    rows <- seq_along(inputs[[1]])
    together <- at(rows)
    ends <- range(rows)
    is_local <- isTRUE(all.equal(together[ends, , drop = FALSE], rbind(at(ends[1]), at(ends[2]))))
    if (is_local) together else do.call(rbind, lapply(rows, at))
  })
}

# The shared columns of the design for these level `codes` (rows x factors) and `numbers`, in the model's basis.
design_at <- function(model, codes, numbers, call) {
  terms <- parse_formula(stats::as.formula(model$formula, topenv()), call)$fixed
  values <- Map(function(expression, name) {
    factor <- intersect(c(name, all.vars(expression)), names(model$levels))[1]
    numbers[[name]] %||% if (is.na(factor)) {
      numeric(nrow(codes))
    } else {
      structure(codes[, factor], levels = model$levels[[factor]], class = "factor", contrasts = "contr.treatment")
    }
  }, term_variables(terms), names(term_variables(terms)))
  design <- terms_matrix(terms, values, nrow(codes))
  is_settable <- vapply(model$numbers, function(x) x$by_gene, TRUE) | names(model$numbers) %in% names(model$inputs)
  if (ncol(design) != length(model$design$columns$by_gene) || !all(is_settable)) {
    abort_smide(
      c(
        "The formula has a term whose values cannot be made for {.arg newdata}.",
        i = "Make each predictor a factor or a numeric column of the metadata, and fit again."
      ),
      "formula",
      call = call
    )
  }
  design[, !model$design$columns$by_gene, drop = FALSE] %*% model$design$basis
}
