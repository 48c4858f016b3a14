# Genes that only some samples measured. A fit keeps their places, with the status "not_measured", and its `panels`
# are whole fits of those genes to those samples.

# `table`, with the rows that `table_of(panel)` gives in the place of those that stand for the same genes, and its
# p-values adjusted anew. A panel whose samples lack what is asked for changes nothing.
with_panel_rows <- function(fit, table, table_of) {
  panels <- if (inherits(fit, "smide_spatial_de")) fit[["panels"]]
  if (length(panels) == 0) {
    return(table)
  }
  found <- lapply(panels, function(panel) rlang::try_fetch(table_of(panel), smide_error_argument = function(e) NULL))
  key <- function(rows) paste(group_names(rows), rows$target, sep = "\r")
  places <- unique(key(table))
  kept <- table[!key(table) %in% unlist(lapply(found, key)), , drop = FALSE]
  table <- data.table::setDF(data.table::rbindlist(c(list(kept), found), fill = TRUE))
  table <- table[order(match(key(table), places), na.last = NA), , drop = FALSE]
  table$p_adjusted <- stats::ave(table$p_value, group_names(table), FUN = function(p) stats::p.adjust(p, "BH"))
  `rownames<-`(table, NULL)
}

# For each of `fit$models`, the number of genes for which `is_counted(model_fit)` holds, in it or in a panel.
count_genes <- function(fit, is_counted) {
  models <- c(fit$models, unlist(lapply(fit[["panels"]], `[[`, "models"), recursive = FALSE))
  groups <- vapply(models, function(one) group_names(one$labels), "")
  counts <- vapply(models, function(one) sum(is_counted(one$fit)), 0L)
  vapply(groups[seq_along(fit$models)], function(group) sum(counts[groups == group]), 0L, USE.NAMES = FALSE)
}

# The row names of the genes of `fit` that the user names, by row name or by symbol.
fit_targets <- function(fit, wanted, arg, call) {
  symbols <- target_symbols(fit, fit$targets)
  fit$targets[named_rows(wanted, fit$targets, symbols, arg, "a gene of the fit", call, "argument")]
}

# NULL if the genes have only their row names.
target_symbols <- function(fit, targets) fit$tissue[["symbols"]][match(targets, rownames(fit$tissue$counts))]

# The fit that holds the estimates of one gene: a panel, or `fit` itself.
fit_of_gene <- function(fit, target) Find(function(panel) target %in% panel$targets, fit[["panels"]]) %||% fit
