# Shares of cells, or of transcripts? The model needs shares of transcripts, but many tools give shares of cells, and
# one type's cells can hold ten times another's. Expression is then curved in the given shares, and wherever a
# predictor follows a type, that type's markers seem to change. The curvature is the same in all genes, and tells the
# types' sizes.

max_size_genes <- 300
max_size_spots <- 4000
min_size_genes <- 20

# The prior SD of a type's log size.
type_size_sd <- 0.5

# Types also differ between places, which bends expression a little. So sizes are used only if they add this share to
# what the proportions explain, and this much log-likelihood per type.
min_size_gain <- c(share = 0.05, per_type = 5)

# Each type's transcripts per unit of `proportions`, with a geometric mean of 1; or NULL if those are shares of
# transcripts already, as far as the counts can tell.
learn_type_sizes <- function(proportions, study) {
  usable <- which(!is.na(proportions[, 1]) & study$library_size > 0)
  usable <- usable[order_labels(study$ids[usable])]
  spots <- usable[unique(round(seq(1, length(usable), length.out = min(length(usable), max_size_spots))))]
  present <- colSums(proportions[spots, , drop = FALSE] >= min_presence) > 1
  shares <- proportions[spots, present, drop = FALSE]
  if (ncol(shares) < 2 || length(spots) < 10 * ncol(shares) || sum(study$is_gene) < min_size_genes) {
    return(NULL)
  }
  section <- as.integer(droplevels(study$sample[spots]))
  center <- function(values) values - (rowsum(values, section) / tabulate(section))[section, , drop = FALSE]
  scores <- composition_scores(center(brightest_genes(study, spots)), center(shares))
  misfit <- size_misfit(scores, shares, center)
  cost <- function(log_sizes) misfit(log_sizes)$value + sum(log_sizes^2) / (2 * type_size_sd^2)
  slope <- function(log_sizes) misfit(log_sizes)$gradient + log_sizes / type_size_sd^2
  best <- stats::nlminb(numeric(ncol(shares)), cost, slope, lower = -4, upper = 4, control = list(rel.tol = 1e-12))
  # The scores are orthonormal, so the misfit is 0 for proportions that explain nothing.
  as_given <- cost(numeric(ncol(shares)))
  if (as_given - best$objective < max(min_size_gain * c(-as_given, ncol(shares)))) {
    return(NULL)
  }
  # Rounded, so that the order of the spots and the machine change no result.
  stats::setNames(replace(rep(1, length(present)), present, signif(exp(best$par), 3)), colnames(proportions))
}

# Shares in which each type weighs its size.
weigh_types <- function(proportions, sizes) {
  weighed <- proportions * rep(sizes, each = nrow(proportions))
  weighed / pmax(rowSums(weighed), .Machine$double.xmin)
}

# Spots x genes: each gene's share of the spot.
brightest_genes <- function(study, spots) {
  brightest <- function(counts) {
    ranked <- order(-Matrix::rowSums(counts), as_utf8(rownames(counts)), method = "radix")
    counts[utils::head(ranked, max_size_genes), , drop = FALSE]
  }
  genes <- which(study$is_gene)
  candidates <- if (is_on_disk(study$counts)) {
    do.call(rbind, lapply_gene_blocks(study$counts, function(block) brightest(block[, spots, drop = FALSE]), genes))
  } else {
    study$counts[genes, spots, drop = FALSE]
  }
  t(as.matrix(brightest(candidates))) / study$library_size[spots]
}

# Orthonormal columns that sum up `expression` along its covariance with each type's share. A spot is left out of
# the covariance that scores it, or the scores would repeat the shares whatever the counts.
composition_scores <- function(expression, shares) {
  spread <- sqrt(colSums(expression^2))
  standard <- expression[, spread > 0, drop = FALSE] / rep(spread[spread > 0], each = nrow(expression))
  decomposition <- qr(standard %*% crossprod(standard, shares) - shares * rowSums(standard^2))
  qr.Q(decomposition)[, seq_len(min(decomposition$rank, ncol(shares) - 1)), drop = FALSE]
}

# A function of the types' log sizes: minus the normal log-likelihood of the `scores` as linear in the weighed
# `shares`, and its gradient.
size_misfit <- function(scores, shares, center) {
  scores <- center(scores)
  function(log_sizes) {
    weighed <- weigh_types(shares, exp(log_sizes))
    decomposition <- qr(center(weighed))
    slopes <- qr.coef(decomposition, scores)
    slopes[is.na(slopes)] <- 0
    residuals <- qr.resid(decomposition, scores)
    # The floor serves scores that the shares fit exactly.
    squares <- crossprod(residuals) + diag(1e-8, ncol(scores))
    by_share <- -nrow(scores) * weighed * if (ncol(scores) > 0) residuals %*% solve(squares, t(slopes)) else 0
    list(
      value = nrow(scores) / 2 * as.vector(determinant(squares)$modulus),
      gradient = colSums(by_share - weighed * rowSums(by_share))
    )
  }
}
