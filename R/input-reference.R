# The `reference` argument: each type's expression of each gene, as in the single cells behind a deconvolution.

# At least this share of the genes of the reference, or of `x` if it has fewer, must be in both.
min_reference_overlap <- 0.1
# With fewer genes in common, a type's total is taken over the whole reference.
min_reference_genes <- 100

# A matrix with a row for each row of the counts and a column for each of `types`: the gene's share of the type's
# transcripts, or NA for a gene that the reference lacks. NULL without a reference.
read_reference <- function(reference, study, types, call = caller_env()) {
  if (is.null(reference)) {
    return(NULL)
  }
  abort <- function(message, .envir = parent.frame()) abort_smide(message, "reference", call = call, .envir = .envir)
  values <- reference_matrix(reference, abort, call)
  n_types <- function(names) sum(!is.na(match_types(types, names)))
  if (n_types(rownames(values)) > n_types(colnames(values))) {
    values <- Matrix::t(values)
  }
  columns <- match_types(types, colnames(values))
  if (anyNA(columns)) {
    abort(c(
      "{.arg reference} has no column for the cell type{?s} {.val {types[is.na(columns)]}}.",
      x = "Its columns are {.val {utils::head(colnames(values), 12)}}.",
      i = "Give each type's mean expression, genes by types, under the names that {.arg proportions} uses."
    ))
  }
  values <- as.matrix(values[, columns, drop = FALSE])
  if (any(!is.finite(values) | values < 0)) {
    abort(c(
      "{.arg reference} has negative, missing or infinite values.",
      i = "Give each type's mean counts, without scaling or a logarithm."
    ))
  }
  # Symbols can repeat.
  values <- rowsum(values + 0, rownames(values), reorder = FALSE)
  rows <- reference_rows(rownames(values), study, abort)
  shared <- unique(rows[!is.na(rows)])
  totals <- colSums(if (length(shared) >= min_reference_genes) values[shared, , drop = FALSE] else values)
  if (any(totals == 0)) {
    abort("{.arg reference} is zero for every gene in {.val {types[totals == 0]}}.")
  }
  `dimnames<-`(sweep(values[rows, , drop = FALSE], 2, totals, "/"), list(rownames(study$counts), types))
}

# A type with less than this share of the top type's level does not express a gene.
min_reference_level <- 0.1

# From what `read_reference()` returned, which types can express each gene: all, if the reference does not have it.
expressing_types <- function(reference) {
  top <- reference[cbind(seq_len(nrow(reference)), max.col(reference, "first"))]
  is.na(reference) | reference >= min_reference_level * top
}

# A numeric matrix with names on both sides.
reference_matrix <- function(reference, abort, call) {
  if (class(reference)[1] == "RCTD") {
    reference <- attr(reference, "cell_type_info")$info[[1]]
  }
  if (is.data.frame(reference) || is_bioconductor_table(reference)) {
    table <- plain_table(reference, "reference", call)
    check_separator(table, call, "reference")
    is_number <- vapply(table, is.numeric, logical(1))
    reference <- as.matrix(table[is_number])
    if (!is.character(attr(table, "row.names")) && !all(is_number)) {
      rownames(reference) <- as.character(table[[which.min(is_number)]])
    }
  }
  if (!inherits(reference, "Matrix") && !(is.matrix(reference) && (is.numeric(reference) || is.logical(reference)))) {
    abort(c(
      "{.arg reference} must be a numeric matrix of genes by cell types, not {describe_value(reference)}.",
      i = "From single cells, take each type's mean counts."
    ))
  }
  if (is.null(rownames(reference)) || is.null(colnames(reference)) || anyNA(unlist(dimnames(reference)))) {
    abort("{.arg reference} needs the genes as its row names and the cell types as its column names.")
  }
  reference
}

# Tools and `read.csv()` change the case and the punctuation of names. Those are ignored where the match stays unique.
match_types <- function(types, names) {
  names <- sub(type_prefix, "", names)
  plain <- function(text) gsub("[^\\p{L}\\p{N}]", "", tolower(as_utf8(text)), perl = TRUE)
  match_loosely(types, names, list(identity, function(text) tolower(as_utf8(text)), make.names, plain))
}

# For each row of the counts, its row among the `genes` of the reference, by name or else by symbol.
reference_rows <- function(genes, study, abort) {
  upper <- function(text) toupper(as_utf8(text))
  # Seurat turns "_" into "-", `read.csv()` both into "." in a header, and Ensembl ids may carry a version.
  plain <- function(text) chartr("_.", "--", sub("^(ENS[A-Z]*[0-9]+)\\.[0-9]+$", "\\1", upper(text)))
  find <- function(names) match_loosely(names, genes, list(identity, upper, plain))
  rows <- find(rownames(study$counts))
  if (!is.null(study$symbols)) {
    rows <- data.table::fcoalesce(rows, match(study$symbols, genes), find(study$symbols))
  }
  n_shared <- sum(!is.na(rows))
  if (n_shared < min_reference_overlap * min(length(genes), length(rows))) {
    abort(c(
      "{.arg reference} has {cli::no(n_shared)} gene{?s} in common with {.arg x}.",
      x = "It has {.val {utils::head(genes, 3)}}; {.arg x} has {.val {utils::head(rownames(study$counts), 3)}}.",
      i = "Name the genes in the same way in both."
    ))
  }
  rows
}

# Matches under each of the `forms` of the names in turn, but never to a form that two names share.
match_loosely <- function(wanted, names, forms) {
  positions <- rep(NA_integer_, length(wanted))
  for (form in forms) {
    open <- which(is.na(positions) & !is.na(wanted))
    keys <- form(wanted[open])
    known <- replace(form(names), stats::na.omit(positions), NA)
    positions[open] <- match(keys, known, incomparables = c(keys[duplicated(keys)], known[duplicated(known)]))
  }
  positions
}
