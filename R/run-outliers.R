# Genes with a few cells far above all others. They are fitted a second time with those cells cut down, so that a
# test can tell whether its result rests on them.

# How many cells are few: one in a hundred, but at least 3 and at most 20.
few_cells <- function(n_cells) min(max(3, n_cells %/% 100), 20)

# The coefficients of each of the `genes` with its outlying counts cut down, or NA for a gene that has none.
# `fit_genes(counts, genes)` is the engine's fit, which gave `engine` for these counts.
trimmed_coefficients <- function(engine, counts, columns, genes, fit_genes) {
  coefficients <- matrix(NA_real_, nrow(engine$coefficients), length(genes))
  outlying <- outlying_counts(counts, genes[engine$status %in% c("ok", "separation")], columns)
  flagged <- which(genes %in% outlying$row)
  if (length(flagged) > 0) {
    entries <- which((seq_len(nrow(counts)) %in% outlying$row)[counts@i + 1L])
    values <- replace(counts@x[entries], findInterval(outlying$entry, entries), outlying$usual)
    trimmed <- new_sparse(counts@i[entries], findInterval(counts@p, entries), values, nrow(counts))
    trimmed@Dimnames <- list(rownames(counts), NULL)
    coefficients[, flagged] <- fit_genes(trimmed, genes[flagged])$coefficients
  }
  coefficients
}

# The outlying counts in these rows and columns of a dgCMatrix: their `row`, their `entry` in its slots, and the `usual`
# count of their gene, which is the largest after its few largest. A count above 3 `usual` + 3 is outlying, and its
# excess is what it has over `usual`. A gene whose excess is under a twentieth of its counts is left alone.
outlying_counts <- function(counts, genes, columns) {
  n_few <- few_cells(length(columns))
  entries <- sequence(counts@p[columns + 1L] - counts@p[columns], counts@p[columns] + 1L)
  row <- counts@i[entries] + 1L
  count <- counts@x[entries]
  kept <- which(may_have_outliers(row, count, seq_len(nrow(counts)) %in% genes, n_few)[row])
  kept <- kept[order(row[kept], -count[kept], method = "radix")]
  found <- list(row = row[kept], entry = entries[kept], count = count[kept])
  sizes <- rle(found$row)$lengths
  found$usual <- rep(pmax(found$count[cumsum(sizes) - sizes + n_few + 1], 1), sizes)
  is_outlying <- found$count > 3 * found$usual + 3
  sums <- rowsum(cbind(is_outlying * (found$count - found$usual), found$count), found$row)
  lapply(found[c("row", "entry", "usual")], `[`, is_outlying & rep(sums[, 1] > sums[, 2] / 20, sizes))
}

# Finds without sorting the genes with a count in more than a few cells, but in at most a few that is near their
# largest. Their usual count is at least 1, so the largest is above 6.
may_have_outliers <- function(row, count, is_wanted, n_few) {
  large <- which(count > 6)
  large <- large[order(count[large], method = "radix")]
  largest <- replace(rep(Inf, length(is_wanted)), row[large], count[large])
  n_near <- tabulate(row[count >= ((largest - 3) / 3)[row]], length(is_wanted))
  is_wanted & n_near > 0 & n_near <= n_few & tabulate(row, length(is_wanted)) > n_few
}
