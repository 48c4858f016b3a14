# Gene sets in the forms that their databases give, matched to the genes of a fit.

# Returns a sparse matrix of genes x sets, with 1 for a member. The genes have their `ids`, and `symbols` or NULL.
read_gene_sets <- function(sets, ids, symbols, call) {
  pairs <- if (is.data.frame(sets)) {
    pairs_of_table(as.data.frame(sets), c(ids, symbols), call)
  } else {
    pairs_of_list(if (rlang::is_string(sets)) read_gmt(sets, call) else sets, call)
  }
  named <- unique(pairs$gene)
  in_set <- Matrix::sparseMatrix(match(pairs$gene, named), pairs$set, dims = c(length(named), length(pairs$names)))
  members <- Matrix::`%&%`(genes_named(named, ids, symbols), in_set) * 1
  if (sum(members) == 0) {
    abort_smide(
      c(
        "No gene of {.arg sets} is in the fit.",
        x = "The sets have {.val {utils::head(named, 3)}}, and the fit has {.val {utils::head(symbols %||% ids, 3)}}.",
        i = "Use sets for the same species, with the same kind of names."
      ),
      "gene_sets",
      call = call
    )
  }
  `colnames<-`(members, pairs$names)
}

# Which genes (rows) each of the names `named` (columns) stands for. Letter case counts only where it tells genes apart.
genes_named <- function(named, ids, symbols) {
  own <- data.frame(gene = rep_len(seq_along(ids), length(c(ids, symbols))), name = as_utf8(c(ids, symbols)))
  wanted <- data.frame(column = seq_along(named), name = as_utf8(named))
  exact <- merge(own, wanted)
  loosely <- function(table) replace(table, "name", list(gene_key(table$name)))
  found <- rbind(exact, merge(loosely(own), loosely(wanted[!wanted$column %in% exact$column, ])))
  Matrix::sparseMatrix(found$gene, found$column, dims = c(length(ids), length(named)))
}

# A name without its letter case, or the version of an Ensembl id. Seurat turns `_` into `-`.
gene_key <- function(names) {
  sub("^(ENS[A-Z]*[0-9]+)\\.[0-9]+$", "\\1", chartr("_", "-", toupper(trimws(as_utf8(names)))))
}

# The sets' `names`, and the `set` and `gene` of each membership.
pairs_of_list <- function(sets, call) {
  is_genes <- function(genes) is.null(genes) || (is.atomic(genes) && !is.logical(genes))
  if (!is.list(sets) || length(sets) == 0 || !rlang::is_named(sets) || !all(vapply(sets, is_genes, TRUE))) {
    abort_smide(
      c(
        "{.arg sets} must be a named list of genes, a data frame or the path of a GMT file.",
        i = "For example: {.code list(interferon = c(\"ISG15\", \"IFIT1\", \"IFIT3\", \"MX1\", \"OAS1\"))}."
      ),
      "gene_sets",
      call = call
    )
  }
  if (anyDuplicated(names(sets))) {
    abort_smide(
      c("Two of {.arg sets} are named {.val {names(sets)[duplicated(names(sets))][1]}}.", i = "Rename or remove one."),
      "gene_sets",
      call = call
    )
  }
  genes <- unlist(lapply(sets, as_ids), use.names = FALSE)
  set <- rep(seq_along(sets), lengths(sets))
  list(names = names(sets), set = set[!is_blank(genes)], gene = genes[!is_blank(genes)])
}

# A table has a row for each set and gene. Of its columns of genes, the one with most of the `known` names is used.
pairs_of_table <- function(table, known, call) {
  plain <- plain_names(names(table))
  set <- stats::na.omit(match(c("gsname", "set", "geneset", "term", "pathway", "source"), plain))[1]
  genes <- setdiff(grep("gene|symbol|ensembl|entrez|target", plain), set)
  if (ncol(table) == 2) {
    set <- c(stats::na.omit(set), if (identical(genes, 1L)) 2L else 1L)[1]
    genes <- 3L - set
  }
  has_columns <- !is.na(set) && length(genes) > 0 && all(vapply(table[c(set, genes)], is_plain_column, TRUE))
  if (!has_columns || nrow(table) == 0) {
    abort_smide(
      c(
        "As a data frame, {.arg sets} needs a row for each set and gene.",
        i = "Name its columns {.field gs_name} and {.field gene_symbol}, as msigdbr does, or pass only these two."
      ),
      "gene_sets",
      call = call
    )
  }
  known <- gene_key(known)
  n_known <- vapply(table[genes], function(column) sum(known %in% gene_key(as_ids(unique(column)))), 0L)
  names <- as_ids(table[[set]])
  by_set <- factor(names, unique(names[!is_blank(names)]))
  pairs_of_list(split(as_ids(table[[genes[which.max(n_known)]]]), by_set), call)
}

# A line of a GMT file has a set's name, a description and its genes, separated by tabs.
read_gmt <- function(path, call) {
  if (!utils::file_test("-f", path)) {
    abort_smide("{.arg sets} names the file {.file {path}}, which does not exist.", "gene_sets", call = call)
  }
  lines <- sub("^\ufeff", "", as_utf8(readLines(path, warn = FALSE, encoding = "UTF-8")))
  fields <- strsplit(lines[grepl("\\S", lines, perl = TRUE)], "\t", fixed = TRUE)
  if (!any(lengths(fields) > 2)) {
    abort_smide(
      c("{.file {path}} is not a GMT file.", i = "Each line needs a name, a description and genes, separated by tabs."),
      "gene_sets",
      call = call
    )
  }
  stats::setNames(lapply(fields, `[`, -(1:2)), vapply(fields, `[`, "", 1))
}
