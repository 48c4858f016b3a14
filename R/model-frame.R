# Evaluates a formula's variables on the cells, and decides which cells can be modeled.

# `specials(rows)` gives the neighbor variables that exist for those rows of `cells`. Returns:
# * `rows`: the rows of `cells` that are modeled
# * `inputs`: the columns that the formula uses, in those rows
# * `specials`: builders of the variables in use that change with the gene
# * `values`: the evaluated expressions; placeholders for those that change with the gene
# * `offsets`: those of the values that are offsets
# * `time_units`: the unit of each input that was a date or a time
model_frame <- function(parsed, cells, specials, call) {
  variables <- c(term_variables(parsed$fixed), random_variables(parsed$random))
  variables <- variables[!duplicated(names(variables))]
  used <- unique(unlist(lapply(variables, all.vars)))
  columns <- intersect(used, names(cells))
  columns <- stats::setNames(lapply(columns, function(name) model_column(cells, name, call)), columns)
  offsets <- names(term_variables(parsed$fixed))[attr(parsed$fixed, "offset")]

  rows <- seq_len(nrow(cells))
  rows <- drop_cells(rows, lapply(columns, is.na), "a missing value", call)
  repeat {
    available <- if (!all(used %in% names(columns))) specials(rows)
    check_variables_exist(variables, c(names(cells), names(available)), parsed$env, nrow(cells), call)
    available <- available[intersect(setdiff(used, names(columns)), names(available))]
    shared <- endsWith(as.character(names(available)), "_cellcount")
    inputs <- c(lapply(columns, `[`, rows), lapply(available[shared], function(build) build()))
    by_gene <- available[!shared]
    placeholders <- lapply(by_gene, function(build) seq_along(rows) / (length(rows) + 1))
    values <- lapply(variables, evaluate_variable, c(inputs, placeholders), parsed$env, length(rows), call)
    of_cells <- !vapply(variables, function(x) any(all.vars(x) %in% names(by_gene)), TRUE)
    check_finite(values[of_cells], offsets, call)

    kept <- drop_cells(rows, lapply(values[of_cells], function(x) !stats::complete.cases(x)), "a missing value", call)
    if (length(kept) == length(rows)) {
      kept <- drop_cells(rows, lapply(values[offsets], `==`, -Inf), "no counts (an offset of -Inf)", call)
    }
    if (length(kept) == length(rows)) break
    # Transforms such as ranks depend on which cells are modeled.
    rows <- kept
  }
  check_shared(c(term_variables(parsed$fixed)[offsets], random_variables(parsed$random)), names(by_gene), call)
  list(
    rows = rows, inputs = inputs, specials = by_gene, values = values, offsets = values[offsets],
    time_units = lapply(cells[names(columns)], time_unit)
  )
}

# What one step of a date, time or duration is as a number; NULL for any other column.
time_unit <- function(column) {
  if (inherits(column, "difftime")) {
    c(secs = "second", mins = "minute", hours = "hour", days = "day", weeks = "week")[[units(column)]]
  } else if (inherits(column, c("Date", "POSIXct"))) {
    if (inherits(column, "Date")) "day" else "second"
  }
}

model_column <- function(cells, name, call) {
  check_columns(cells, name, "formula", call = call)
  column <- cells[[name]]
  if (!is.atomic(column) || NCOL(column) != 1 || is.complex(column)) {
    abort_smide("Column {.val {name}} must hold one number or label per cell.", "column", call = call)
  }
  if (is.factor(column) || is.character(column)) {
    return(if (is.factor(column)) factor(column, exclude = c(NA, "")) else replace(column, is_blank(column), NA))
  }
  if (is.logical(column)) as.vector(column) else as.numeric(column)
}

# `unusable` holds a logical vector over `rows` for each variable.
drop_cells <- function(rows, unusable, reason, call) {
  unusable <- Filter(any, unusable)
  dropped <- Reduce(`|`, unusable, logical(length(rows)))
  if (sum(!dropped) < 3) {
    abort_smide(
      c(
        "A model needs at least 3 cells, but {sum(!dropped)} can be used.",
        x = if (any(dropped)) "{sum(dropped)} cell{?s} ha{?s/ve} {reason} in {.var {names(unusable)}}."
      ),
      "cells",
      call = call
    )
  }
  if (any(dropped)) {
    inform_smide("Leaving out {sum(dropped)} cell{?s} with {reason} in {.var {names(unusable)}}.", "cells_dropped")
  }
  rows[!dropped]
}

# An object outside the table may be an argument of a transform, such as `breaks`, but never a
# predictor: nothing would tie its order to the cells.
check_variables_exist <- function(variables, known, env, n_cells, call) {
  for (variable in variables) {
    used <- all.vars(variable)
    outside <- setdiff(used, known)
    is_argument <- function(name) {
      value <- get0(name, env)
      any(used %in% known) && !is.null(value) && !is.function(value) && NROW(value) != n_cells
    }
    unknown <- c(Filter(Negate(is_argument), outside), character())
    if (length(unknown) == 0) next
    hint <- if (unknown[1] == "leakage") {
      "The leak adds to the mean, so it can only be a term of its own: {.code ~ niche + leakage}."
    } else if (endsWith(unknown[1], "_expr")) {
      "Neighbor variables need {.arg pre_de_obj}, and a cell type that it knows."
    } else if (endsWith(unknown[1], "_cellcount")) {
      "Cell counts need the result of {.code pre_de(adjacencies_only = FALSE)}, and a cell type that it knows."
    }
    abort_smide(
      c(
        "{.arg formula} uses {.val {unknown[1]}}, which is not a column of {.arg metadata}.",
        suggest_name(unknown[1], known),
        i = hint
      ),
      "column",
      call = call
    )
  }
}

evaluate_variable <- function(variable, inputs, env, n_cells, call) {
  value <- tryCatch(suppressWarnings(eval(variable, inputs, env)), error = function(condition) {
    abort_smide(
      c("Cannot evaluate {.code {deparse1(variable)}} in {.arg formula}.", x = "{conditionMessage(condition)}"),
      "formula",
      call = call
    )
  })
  if (!is.atomic(value) || NROW(value) != n_cells) {
    abort_smide("{.code {deparse1(variable)}} in {.arg formula} must give one value per cell.", "formula", call = call)
  }
  value
}

check_finite <- function(values, offsets, call) {
  for (name in names(values)) {
    value <- values[[name]]
    is_offset <- name %in% offsets
    if (is_offset && !(is.numeric(value) && NCOL(value) == 1)) {
      abort_smide("{.code {name}} in {.arg formula} must be one number per cell.", "formula", call = call)
    }
    n_bad <- if (is.numeric(value)) sum(is.nan(value) | if (is_offset) value %in% Inf else is.infinite(value)) else 0
    if (n_bad > 0) {
      abort_smide(
        c(
          "{.code {name}} in {.arg formula} is infinite or undefined in {n_bad} cell{?s}.",
          i = "Leave those cells out, or use a transform that is finite for every value, such as {.fn log1p}."
        ),
        "formula",
        call = call
      )
    }
  }
}

check_shared <- function(variables, gene_variables, call) {
  misused <- intersect(unlist(lapply(variables, all.vars)), gene_variables)
  if (length(misused) > 0) {
    abort_smide("{.var {misused[1]}} changes with the gene, so it cannot be in an offset or a random term.", "formula",
      call = call
    )
  }
}

# A list of variables as the model frame of `terms`.
terms_matrix <- function(terms, values, n_rows) {
  frame <- structure(values, class = "data.frame", row.names = c(NA, -n_rows), terms = terms)
  design <- stats::model.matrix(terms, frame)
  dimnames(design) <- list(NULL, colnames(design))
  design
}

# Rows of a variable, which may be a matrix such as that of `poly()`.
take_rows <- function(value, rows) {
  if (is.matrix(value)) value[rows, , drop = FALSE] else value[rows]
}
