# The `proportions` argument, in the forms that users have it.

# `list(types, proportions)`, with a row per spot of `study` that sums to 1 or is missing; or for single cells
# `list(types, labels)`. `x` is the user's object, of which `proportions` may name a part.
read_proportions <- function(proportions, study, x = NULL, call = caller_env()) {
  study$columns <- study$columns %||% study$rows
  study$n_columns <- study$n_columns %||% study$n_rows
  proportions <- deconvolution_weights(named_proportions(proportions, study, x, call), call)
  if (length(dim(proportions)) != 2) {
    return(label_composition(spot_values(proportions, study, "proportions", call), call))
  }
  check_separator(proportions, call)
  table <- spot_table(spots_in_rows(proportions, study, call), study, "proportions", call)
  if (ncol(table) == 1 && !is.numeric(table[[1]])) {
    return(label_composition(table[[1]], call))
  }
  shares <- as_shares(type_columns(table, study$ids, call), study$ids, call)
  if (!attr(table, "by_section")) {
    check_section_order(shares, study, call)
  }
  list(types = colnames(shares), proportions = shares)
}

# What `read_proportions()` returned, as a matrix of spots by types.
proportion_matrix <- function(composition) {
  composition$proportions %||% `colnames<-`(
    diag(length(composition$types))[as.integer(composition$labels), , drop = FALSE], composition$types
  )
}

# Text may name a part of `x`, several of its columns, or what the names of those start with.
named_proportions <- function(given, study, x, call) {
  if (!is.character(given) || !is.null(dim(given)) || length(given) %in% c(0, study$n_columns)) {
    return(given)
  }
  columns <- names(study$table)
  if (length(given) > 1) {
    if (!any(given %in% columns)) {
      return(given)
    }
    check_columns(study$table, given, "proportions", "x", call)
    return(own_columns(study, given, given))
  }
  stored <- if (!is.na(given)) stored_weights(x, given)
  starting <- columns[which(startsWith(columns, given) & vapply(study$table, is.numeric, logical(1)))]
  if (!is.null(stored) || given %in% columns || length(starting) < 2) {
    return(stored %||% given)
  }
  types <- ifelse(grepl(type_prefix, starting), starting, sub("^[._]", "", substring(starting, nchar(given) + 1)))
  own_columns(study, starting, types)
}

# Columns of the study's own table, in a form that matches its spots again.
own_columns <- function(study, columns, types) {
  `rownames<-`(stats::setNames(study$table[columns], types), study$ids)
}

label_composition <- function(labels, call) {
  if (is.double(labels) && any(labels != round(labels), na.rm = TRUE)) {
    abort_smide(
      c("{.arg proportions} is a single column of fractions.", i = "Give a matrix of spots by all the cell types."),
      "proportions",
      call = call
    )
  }
  labels <- as_labels(labels)
  check_proportion_types(nlevels(labels), call)
  cell_labels(levels(labels), "proportions", call)
  list(types = levels(labels), labels = labels)
}

# A file with semicolons or tabs, read as if it had commas, has whole lines in its first column or its row names.
check_separator <- function(table, call, arg = "proportions") {
  if (!is.data.frame(table) || nrow(table) == 0) {
    return()
  }
  first <- c(utils::head(rownames(table), 1), if (ncol(table) > 0) as.character(table[[1]][1]))
  joined <- first[grepl("[;\t] *[-+.]?[0-9]", first, useBytes = TRUE)]
  if (length(joined) > 0) {
    abort_smide(
      c(
        "{.arg {arg}} has several values in one column, such as {.val {strtrim(joined[1], 60)}}.",
        i = "Read the file with its own separator: {.fn read.csv2} for semicolons, {.fn read.delim} for tabs."
      ),
      arg,
      call = call
    )
  }
}

# Transposes a table of types by spots, and names types that have no names.
spots_in_rows <- function(proportions, study, call) {
  n_known <- function(names) sum(names %in% study$ids)
  # `read.csv()` turns the "-" of a barcode in the header into ".".
  mangled <- match(colnames(proportions), if (ncol(proportions) > nrow(proportions)) make.names(study$ids))
  if (sum(!is.na(mangled)) > max(n_known(colnames(proportions)), 0.5 * ncol(proportions))) {
    colnames(proportions)[!is.na(mangled)] <- study$ids[mangled[!is.na(mangled)]]
  }
  by_name <- n_known(colnames(proportions)) > max(n_known(rownames(proportions)), 0.5 * ncol(proportions))
  by_size <- is.null(colnames(proportions)) && ncol(proportions) == study$n_columns &&
    nrow(proportions) != study$n_columns
  if (by_name || by_size) {
    if (is.data.frame(proportions) && !is.numeric(proportions[[1]])) {
      table <- plain_table(proportions, "proportions", call)
      proportions <- `rownames<-`(as.matrix(table[-1]), as.character(table[[1]]))
    }
    proportions <- t(as.matrix(proportions))
  }
  check_proportion_types(ncol(proportions), call)
  colnames(proportions) <- colnames(proportions) %||% paste0("type_", seq_len(ncol(proportions)))
  proportions
}

# The columns that are cell types, as a matrix under the types' own names.
type_columns <- function(table, ids, call) {
  abort <- function(message, .envir = parent.frame()) abort_smide(message, "proportions", call = call, .envir = .envir)
  columns <- as.list(table)
  is_prefixed <- grepl(type_prefix, names(columns))
  if (any(is_prefixed)) {
    columns <- stats::setNames(columns[is_prefixed], sub(type_prefix, "", names(columns)[is_prefixed]))
  }
  # Seurat's label transfer appends each spot's largest score.
  columns <- columns[names(columns) != "max" | length(columns) == 1]
  text <- names(columns)[!vapply(columns, function(values) is.numeric(values) || is.logical(values), logical(1))]
  if (length(text) > 0) {
    abort(c(
      "{.arg proportions} must hold only numbers, but its column {.val {text[1]}} does not.",
      i = "Remove it, unless it names the spots or sections: then use the names in {.arg x}, such as {.val {ids[1]}}."
    ))
  }
  check_proportion_types(length(columns), call)
  if (anyDuplicated(names(columns))) {
    abort("{.arg proportions} has the cell type {.val {names(columns)[anyDuplicated(names(columns))]}} more than once.")
  }
  values <- matrix(as.double(unlist(columns, use.names = FALSE)), nrow(table), dimnames = list(NULL, names(columns)))
  is_extra <- extra_columns(values)
  if (any(is_extra)) {
    inform_smide(
      "Leaving out the column{?s} {.val {colnames(values)[is_extra]}} of {.arg proportions}: not {?a cell type/cell
       types}.",
      "proportions"
    )
  }
  cell_labels(colnames(values)[!is_extra], "proportions", call)
  values[, !is_extra, drop = FALSE]
}

# Which columns are something else than a type's share: by a name that tools give them, as row numbers, as whole
# numbers among fractions, or because the others add up to the whole without them.
extra_columns <- function(values) {
  names <- gsub("[^a-z0-9]", "", tolower(colnames(values)), useBytes = TRUE)
  usual <- paste0(
    "^(resss|residuals?|rmse|correlation|pvalue|(row)?sums?|(n|num|total)(cells?|nuclei|umis?|counts?|genes)|total|",
    "n(count|feature).*|cellcounts?|intissue|(array|image)(row|col)|pxl(row|col)infullres)$"
  )
  is_extra <- grepl(usual, names) | (colnames(values) %in% c("x", "y") & all(c("x", "y") %in% colnames(values)))
  values <- values[is.finite(rowSums(values)), , drop = FALSE]
  if (nrow(values) > 2 * ncol(values)) {
    is_whole <- colSums(values != round(values)) == 0 & colSums(values > 1) > 0
    is_index <- is_whole & apply(values, 2, anyDuplicated) == 0 & names %in% c("", "x", "v1", "1", "index", "unnamed0")
    among_fractions <- is_whole & any(!is_whole & colSums(values != round(values)) > 0) &
      colSums(values) > 2 * sum(values[, !is_whole & !is_extra])
    is_extra <- is_extra | is_index | among_fractions
    is_extra[!is_extra] <- beyond_the_whole(values[, !is_extra, drop = FALSE])
  }
  is_extra & !all(is_extra)
}

# Where some columns add up to 1 or 100 in every spot, regressing a constant on all gives 0 to the rest.
beyond_the_whole <- function(values, tolerance = 0.03) {
  values <- values[rowSums(values != 0) > 0, , drop = FALSE]
  gap <- function(kept) {
    totals <- rowSums(values[, kept, drop = FALSE])
    min(max(abs(totals - 1)), max(abs(totals / 100 - 1)))
  }
  if (ncol(values) < 3 || nrow(values) <= ncol(values)) {
    return(logical(ncol(values)))
  }
  weights <- abs(qr.coef(qr(values), rep(1, nrow(values))))
  is_extra <- (weights < 0.1 * max(weights, na.rm = TRUE) & colMeans(values != 0) > 0.5) %in% TRUE
  is_extra & sum(!is_extra) > 1 & gap(!is_extra) < min(tolerance, gap(TRUE) / 2)
}

as_shares <- function(values, ids, call) {
  abort <- function(message, .envir = parent.frame()) abort_smide(message, "proportions", call = call, .envir = .envir)
  partial <- which(rowSums(!is.finite(values)) > 0 & rowSums(is.na(values)) < ncol(values))
  if (length(partial) > 0) {
    abort(c(
      "{.arg proportions} has missing or infinite values in {length(partial)} spot{?s}.",
      i = "The first is {.val {ids[partial[1]]}}. Use 0 for a type that a spot lacks."
    ))
  }
  # Constrained least squares leaves values just below zero.
  negative <- which(rowSums(values < -1e-8 * rowSums(abs(values))) > 0)
  if (length(negative) > 0) {
    abort(c(
      "{.arg proportions} has negative values in {length(negative)} spot{?s}, such as {.val {ids[negative[1]]}}.",
      i = "Give shares, percentages or cell counts, without centering or a logarithm."
    ))
  }
  shares <- pmax(values, 0) / rowSums(pmax(values, 0))
  replace(shares, is.na(shares), NA)
}

# Sections with the same barcodes were matched by their order, which the counts can contradict: a section's bright
# genes follow its own proportions, and not those at the same barcodes of another section.
check_section_order <- function(shares, study, call, n_genes = 200, n_spots = 500) {
  if (is.null(study$counts) || nlevels(study$sample) == 1) {
    return()
  }
  barcodes <- own_barcodes(study$ids)$unique
  repeats <- barcodes %in% barcodes[duplicated(barcodes)]
  usable <- which(repeats & !is.na(shares[, 1]) & study$library_size > 0)
  sections <- split(usable, study$sample[usable], drop = TRUE)
  for (name in names(sections)) {
    own <- utils::head(sections[[name]], n_spots)
    counts <- read_columns(study$counts, own)
    bright <- utils::head(order(-Matrix::rowSums(counts)), n_genes)
    levels <- sqrt(t(as.matrix(counts[bright, , drop = FALSE])) / study$library_size[own])
    for (other in setdiff(names(sections), name)) {
      twins <- sections[[other]][match(barcodes[own], barcodes[sections[[other]]])]
      both <- which(!is.na(twins))
      explained <- function(spots) explained_share(levels[both, , drop = FALSE], shares[spots[both], , drop = FALSE])
      if (length(both) >= 50 + 5 * ncol(shares) && isTRUE(explained(twins) > 3 * max(explained(own), 0.005))) {
        cause <- "Barcodes repeat, and the counts of {.val {name}} follow the rows that stand for {.val {other}}."
        abort_sections("proportions", cause, study, call)
      }
    }
  }
}

# The mean over the columns of `levels` of the adjusted R squared on `shares`.
explained_share <- function(levels, shares) {
  decomposition <- qr(shares)
  left <- colSums(qr.resid(decomposition, levels)^2) / (nrow(shares) - decomposition$rank)
  spread <- apply(levels, 2, stats::var)
  mean(1 - left[spread > 0] / spread[spread > 0])
}
