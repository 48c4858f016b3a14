# What the tables of `results()` share.

# Joins blocks of columns, each with the rows of one gene after another and with a `status`, so that
# the rows of a gene stay together. A gene that failed gets one row with the reason.
gene_table <- function(blocks, fit, term = NULL) {
  fitted <- has_estimates(fit)
  genes <- lapply(blocks, function(block) rep(seq_along(fitted), each = length(block$status) / length(fitted)))
  blocks <- Map(function(block, gene) {
    block$target <- fit$targets[gene]
    flatten_columns(block, length(gene))
  }, blocks, genes)
  if (length(blocks) == 1 && all(fitted)) {
    return(blocks[[1]])
  }
  gene <- c(unlist(genes), which(!fitted))
  rows <- which(c(fitted[unlist(genes)], rep(TRUE, sum(!fitted))))
  if (!all(fitted)) {
    status <- fit$engine$status[!fitted]
    failed <- list(msg = unname(failure_reasons[status]), term = term, target = fit$targets[!fitted], status = status)
    blocks <- c(blocks, list(flatten_columns(failed, length(status))))
  }
  lapply(data.table::rbindlist(blocks, fill = TRUE), `[`, rows[order(gene[rows])])
}

# Scripts expect z and asymptotic names for counts, for a field, and for large mixed models.
uses_t_names <- function(model) {
  model$family == "gaussian" && is.null(model$field) && (length(model$random) == 0 || length(model$rows) <= 3000)
}

# Rows for parameters other than the coefficients. `est` has one row per term and one column per gene.
parameter_block <- function(fit, term, est, termtype, se = NA_real_) {
  if (length(term) > 0) {
    list(term = term, est = est, se = se, termtype = termtype, status = rep(fit$engine$status, each = length(term)))
  }
}
