# The `proportions` argument of `ctsv()`, in the forms that deconvolution tools return.

max_types <- 200

# `list(types, proportions)`, with rows that sum to 1 or are missing; or for single cells `list(types, labels)`.
spot_composition <- function(proportions, tissue, call) {
  if (length(dim(proportions)) == 2) {
    table <- spot_table(spots_in_rows(proportions, tissue, call), tissue, "proportions", call)
    if (ncol(table) != 1 || is.numeric(table[[1]])) {
      shares <- as_shares(table, tissue$ids, call)
      return(list(types = colnames(shares), proportions = shares))
    }
    labels <- table[[1]]
  } else {
    labels <- spot_values(proportions, tissue, "proportions", call)
  }
  if (is.double(labels) && any(labels != round(labels), na.rm = TRUE)) {
    abort_smide(
      c("{.arg proportions} is a single column of fractions.", i = "Give a matrix of spots by all the cell types."),
      "proportions",
      call = call
    )
  }
  labels <- as_labels(labels)
  check_ctsv_type_count(nlevels(labels), call)
  cell_labels(levels(labels), "proportions", call)
  list(types = levels(labels), labels = labels)
}

# Transposes a table of types by spots, and names types that have no names.
spots_in_rows <- function(proportions, tissue, call) {
  n_known <- function(names) sum(names %in% tissue$ids)
  by_name <- n_known(colnames(proportions)) > max(n_known(rownames(proportions)), 0.5 * ncol(proportions))
  by_size <- is.null(colnames(proportions)) && ncol(proportions) == tissue$n_columns &&
    nrow(proportions) != tissue$n_columns
  if (by_name || by_size) {
    if (is.data.frame(proportions) && !is.numeric(proportions[[1]])) {
      table <- plain_table(proportions, "proportions", call)
      proportions <- `rownames<-`(as.matrix(table[-1]), as.character(table[[1]]))
    }
    proportions <- t(as.matrix(proportions))
  }
  check_ctsv_type_count(ncol(proportions), call)
  colnames(proportions) <- colnames(proportions) %||% paste0("type_", seq_len(ncol(proportions)))
  proportions
}

check_ctsv_type_count <- function(n_types, call) {
  if (n_types < 1 || n_types > max_types) {
    abort_smide(
      c(
        "{.arg proportions} has {n_types} cell types; it must have 1 to {max_types}.",
        i = "If its columns are spots, give them the names that they have in {.arg x}."
      ),
      "proportions",
      call = call
    )
  }
}

as_shares <- function(table, ids, call) {
  abort <- function(message, .envir = parent.frame()) abort_smide(message, "proportions", call = call, .envir = .envir)
  text <- names(table)[!vapply(table, function(values) is.numeric(values) || is.logical(values), logical(1))]
  if (length(text) > 0) {
    abort(c(
      "{.arg proportions} must hold only numbers, but its column {.val {text[1]}} does not.",
      i = "If that column names the spots, none of its values is a spot of {.arg x}, such as {.val {ids[1]}}."
    ))
  }
  check_ctsv_type_count(ncol(table), call)
  if (anyDuplicated(names(table))) {
    abort("{.arg proportions} has the cell type {.val {names(table)[anyDuplicated(names(table))]}} more than once.")
  }
  cell_labels(names(table), "proportions", call)
  shares <- matrix(as.double(unlist(table, use.names = FALSE)), nrow(table), dimnames = list(NULL, names(table)))
  # Seurat's label transfer appends each spot's largest score.
  shares <- shares[, !colnames(shares) %in% c("max", "prediction.score.max") | ncol(shares) == 1, drop = FALSE]

  n_unusable <- rowSums(!is.finite(shares))
  partial <- which(n_unusable > 0 & rowSums(is.na(shares)) < ncol(shares))
  if (length(partial) > 0) {
    abort(c(
      "{.arg proportions} has missing or infinite values in {length(partial)} spot{?s}.",
      i = "The first is {.val {ids[partial[1]]}}. Use 0 for a type that a spot lacks."
    ))
  }
  # Constrained least squares leaves values just below zero.
  negative <- which(rowSums(shares < -1e-8 * rowSums(abs(shares))) > 0)
  if (length(negative) > 0) {
    abort(c(
      "{.arg proportions} has negative values in {length(negative)} spot{?s}, such as {.val {ids[negative[1]]}}.",
      i = "Give shares, percentages or cell counts, without centering or a logarithm."
    ))
  }
  shares <- pmax(shares, 0)
  shares / rowSums(shares)
}
