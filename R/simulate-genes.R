# What simulated genes do in each cell type, niche and sample. All of these use the current random state.

# The truth: expected counts of a cell of average size, as a genes x types x niches array, and
# the same as a table.
plan_genes <- function(genes, cell_types, niches, options) {
  n_genes <- length(genes)
  marker_of <- rep(NA_character_, n_genes)
  markers <- if (length(cell_types) > 1) sample.int(n_genes, round(options$marker_fraction * n_genes))
  marker_of[markers] <- rep_len(cell_types, length(markers))
  level <- stats::rlnorm(n_genes, sdlog = 0.8)

  plans <- lapply(cell_types, function(type) {
    # A marker is 20 times higher in its own type than in the others.
    marking <- ifelse(is.na(marker_of), 1, ifelse(marker_of == type, 4, 0.2))
    plan <- plan_effects(level * marking * stats::rlnorm(n_genes, sdlog = 0.2), length(niches), options)
    plan$means <- plan$means * options$mean_count / mean(plan$means)
    plan
  })
  joined <- function(part) unlist(lapply(plans, part))
  changes <- joined(function(plan) plan$change)
  means <- array(joined(function(plan) plan$means), c(n_genes, length(niches), length(cell_types)))
  list(
    means = aperm(means, c(1, 3, 2)),
    truth = data.frame(
      cell_type = rep(cell_types, each = n_genes),
      target = genes,
      is_de = changes != 0,
      niche = niches[joined(function(plan) plan$niche)],
      log2_fold_change = changes,
      mean_count = c(means[, 1, ]),
      marker_of = marker_of
    )
  )
}

# Effects in one cell type. They come in pairs of genes at the same level, of which one gains in a
# niche what the other loses. The cell's total then stays the same, so a gene without an effect
# also has none relative to the library size.
plan_effects <- function(level, n_niches, options) {
  n_genes <- length(level)
  plan <- list(means = matrix(level, n_genes, n_niches), change = numeric(n_genes), niche = rep(NA_integer_, n_genes))
  n_pairs <- min(n_genes %/% 2, round(options$de_fraction * n_genes / 2))
  if (n_niches < 2 || n_pairs == 0 || options$log2_fold_change == 0) {
    return(plan)
  }
  pairs <- 2 * sample.int(n_genes %/% 2, n_pairs)
  up <- order(level)[pairs - 1]
  down <- order(level)[pairs]
  niche <- 1L + rep_len(seq_len(n_niches - 1), n_pairs)
  both <- level[up] + level[down]
  low <- both / (1 + 2^options$log2_fold_change)
  plan$means[up, ] <- low
  plan$means[down, ] <- both - low
  plan$means[cbind(up, niche)] <- both - low
  plan$means[cbind(down, niche)] <- low
  plan$change[c(up, down)] <- rep(c(1, -1) * options$log2_fold_change, each = n_pairs)
  plan$niche[c(up, down)] <- niche
  plan
}

# Counts of all genes in the cells of one sample. `group` is each cell's place in a types x niches
# table, and `means` is the array from `plan_genes()`.
simulate_sample <- function(coords, group, size_factor, means, options) {
  next_field <- field_stream(coords, options$field_sd, options$field_range, options$field_shifts)
  routes <- leak_routes(coords, options$leakage)
  # Each log-normal factor has mean 1.
  size_factor <- size_factor * exp(-(options$field_sd^2 + options$sample_sd^2 + options$sample_niche_sd^2) / 2)
  shape <- dim(means)
  stack_genes(shape[1], nrow(coords), function(gene) {
    shift <- stats::rnorm(1, sd = options$sample_sd) + stats::rnorm(shape[3], sd = options$sample_niche_sd)
    group_means <- c(means[gene, , ]) * rep(exp(shift), each = shape[2])
    leak_counts(draw_counts(group_means[group] * size_factor * exp(next_field()), options$size), routes)
  })
}
