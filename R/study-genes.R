# Which rows of the counts are genes, and what they are called.

# `is_gene` and `symbols` for the rows of `counts`. `features` is the object's table of rows, or NULL.
find_genes <- function(counts, features) {
  names <- rownames(counts)
  symbols <- gene_symbols(names, features)
  labels <- symbols %||% names
  is_control <- is_control_probe(names) | is_control_probe(labels) | has_feature_type(features, control_types)
  is_column <- is_table_column(counts)
  is_other <- !is_control & (is_antibody(labels) | has_feature_type(features, other_types))
  # An assay of proteins alone is what the user wants tested.
  if (all(is_control | is_column | is_other)) is_other[] <- FALSE
  if (any(is_control)) {
    inform_smide("Leaving out {sum(is_control)} control probe{?s}, such as {.val {labels[is_control][1]}}.", "controls")
  }
  if (any(is_other)) {
    inform_smide(
      "Leaving {sum(is_other)} row{?s} of antibodies or other features, such as {.val {labels[is_other][1]}}, out of the
       genes and the totals.",
      "features"
    )
  }
  if (any(is_column)) {
    inform_smide("Leaving {.val {names[is_column]}} out of the genes and the totals, as ids or positions.", "features")
  }
  list(is_gene = !(is_control | is_column | is_other), symbols = symbols)
}

# The names that CosMx, Xenium and MERSCOPE panels give to probes that target no gene. Seurat turns `_` into `-`.
is_control_probe <- function(genes) {
  prefixes <- c(
    "neg(prb|probe|ative|control)", "falsecode", "systemcontrol", "blank([^a-z]|$)", "antisense[-_]",
    "(unassigned|deprecated)[-_]?codeword", "intergenic[-_]region", "genomic[-_]?control"
  )
  grepl(paste0("^(", paste(prefixes, collapse = "|"), ")"), genes, ignore.case = TRUE, perl = TRUE, useBytes = TRUE)
}

is_antibody <- function(names) {
  pattern <- "totalseq|^(adt|hto|prot|protein)[-_.]|^(hto|hashtag)[-_.]?[0-9]+$|[-_.](adt|prot|protein)$"
  grepl(pattern, names, ignore.case = TRUE, perl = TRUE, useBytes = TRUE)
}

# The feature types of 10x Genomics and the code classes of CosMx, as plain names.
control_types <- "^(negative|systemcontrol|falsecode|blank|genomiccontrol)|codeword$"
other_types <- "^(antibody|antigen|crispr|multiplexing|proteinexpression)|^(protein|adt|hto|peaks)$"

has_feature_type <- function(features, pattern) {
  is_type <- function(name) {
    values <- features[[name]]
    (is.character(values) || is.factor(values)) &&
      (grepl("types?$|class$|modality$", plain_names(name)) || "Gene Expression" %in% values)
  }
  flags <- lapply(Filter(is_type, names(features)), function(name) {
    grepl(pattern, plain_names(as.character(features[[name]])))
  })
  Reduce(`|`, flags, FALSE)
}

# The columns of a vendor's table of cells by genes that describe the cell. A name that a reader made up for a column
# without one counts only if the values are all different.
is_table_column <- function(counts) {
  plain <- plain_names(rownames(counts))
  ids <- "^(fov|cell|cellid|cellindex|entityid|barcode|slideid|sampleid|unnamed0|(center|centroid)[xy].*|[xy]centroid)$"
  is_column <- grepl(ids, plain) | (plain %in% c("x", "y") & all(c("x", "y") %in% plain))
  for (row in which(!is_column & rownames(counts) %in% c("X", "V1", "...1", "index", "id", "ID"))) {
    is_column[row] <- ncol(counts) >= 20 && !anyDuplicated(as.vector(read_genes(counts, row)))
  }
  is_column
}

# The symbols in an object's table of rows, where the row names are something else. A row without one keeps its name.
gene_symbols <- function(names, features) {
  usual <- c(
    "symbol", "symbols", "genesymbol", "genesymbols", "genename", "genenames", "featurename", "hgncsymbol", "mgisymbol",
    "externalgenename", "geneshortname"
  )
  column <- unlist(lapply(usual, find_columns, table = features))[1]
  if (is.null(column) || !is_plain_column(features[[column]])) {
    return(NULL)
  }
  symbols <- as.character(features[[column]])
  symbols[is_blank(symbols)] <- names[is_blank(symbols)]
  if (mean(plain_names(symbols) == plain_names(names)) < 0.5) symbols
}

# The rows of `study$counts` to test. Rows that are no genes are tested only when they are named.
tissue_targets <- function(study, targets, call = caller_env()) {
  genes <- rownames(study$counts)
  if (is.null(targets)) {
    if (!any(study$is_gene)) {
      abort_smide("{.arg x} has only control probes, such as {.val {genes[1]}}.", "counts", call = call)
    }
    return(which(study$is_gene))
  }
  rows <- named_rows(targets, genes, study[["symbols"]], "targets", "a gene of the counts", call)
  if (isTRUE(study[["raw"]]) && !all(study$is_gene[rows])) {
    check_raw_counts(read_genes(study$counts, rows[!study$is_gene[rows]]), "x", call)
  }
  rows
}

# The distinct positions among `genes` of those that the user names, by name or else by symbol. A symbol that several
# rows share names them all.
named_rows <- function(wanted, genes, symbols, arg, what, call = caller_env(), kind = "targets") {
  wanted <- unique(check_known(wanted, c(genes, symbols), arg, what, call, kind))
  rows <- as.list(match(wanted, genes))
  by_symbol <- is.na(rows)
  rows[by_symbol] <- split(seq_along(symbols), factor(symbols, wanted[by_symbol]))
  unique(unlist(rows))
}
