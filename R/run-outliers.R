# Genes with a few cells far above all others. They are fitted a second time with those cells cut down, so that a
# test can tell whether its result rests on them. The engine's `outliers.rs` has the rule.

# The coefficients of each of the `genes` with its outlying counts cut down, or NA for a gene that has none.
# `fit_genes(counts, genes)` is the engine's fit, which gave `engine` for these counts.
trimmed_coefficients <- function(engine, counts, columns, genes, fit_genes, threads = 1L) {
  coefficients <- matrix(NA_real_, nrow(engine$coefficients), length(genes))
  fitted <- which(engine$status %in% c("ok", "separation"))
  found <- engine_trim_outliers(counts, genes[fitted], columns, threads)
  flagged <- fitted[found$genes]
  if (length(flagged) > 0) coefficients[, flagged] <- fit_genes(found$counts, genes[flagged])$coefficients
  coefficients
}
