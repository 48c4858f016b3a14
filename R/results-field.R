# The tables of a spatial field.

# Cells x genes values from the field's values at its nodes.
field_at_cells <- function(field, at_nodes) {
  loadings <- field$geometry$loadings
  if (is.null(field$geometry$weights)) {
    return(at_nodes[loadings, , drop = FALSE])
  }
  corner <- function(k) field$geometry$weights[, k] * at_nodes[loadings[, k], , drop = FALSE]
  corner(1) + corner(2) + corner(3)
}

# The predicted field, with a row per cell and gene. Genes that failed have no rows.
field_table <- function(field, fits, gene_positions, gene_names) {
  fitted <- !is.na(fits$field_sd[gene_positions])
  at_cells <- function(part) as.vector(field_at_cells(field, fits[[part]][, gene_positions[fitted], drop = FALSE]))
  for_each_gene <- function(columns) lapply(columns, rep.int, sum(fitted))
  target <- list(target = rep(gene_names[fitted], each = nrow(field$coords)))
  if (field$name == "GP_INLA") {
    place <- list(x = field$coords[, 1], y = field$coords[, 2], ID = seq_len(nrow(field$coords)))
    mean <- at_cells("field")
    sd <- at_cells("field_se")
    quantiles <- lapply(stats::qnorm(field$quantiles), function(z) mean + z * sd)
    names(quantiles) <- paste0(signif(field$quantiles, 7), "quant")
    posterior <- c(list(mean = mean, sd = sd), quantiles, list(mode = mean, kld = numeric(length(mean))))
    return(as.data.table(c(for_each_gene(place), posterior, target)))
  }
  cluster <- field$geometry$loadings
  columns <- field$columns
  place <- c(
    stats::setNames(list(field$geometry$nodes[cluster, 1], field$geometry$nodes[cluster, 2]), columns$centers),
    if (!is.null(columns$sample)) stats::setNames(list(as.character(field$sample)), columns$sample),
    stats::setNames(list(field$coords[, 1], field$coords[, 2]), columns$coords)
  )
  place <- for_each_gene(place[!duplicated(names(place))])
  as.data.table(c(place, list(re = at_cells("field")), for_each_gene(list(cluster = cluster)), target))
}

# The field's rows of the model summary, gene after gene.
field_summary <- function(field, fits) {
  variance <- paste(paste(field$columns$centers, collapse = " + "), "Var.")
  parameters <- rbind(sd = fits$field_sd, range = fits$field_range, mixing = fits$field_mixing)
  posterior <- function(term, rows) {
    list(term = term, est = parameters[rows, ], se = fits$field_uncertainty[rows, ], termtype = "random_effect")
  }
  rows <- switch(field$name,
    Independent_clusters = list(term = variance, est = fits$field_sd^2, termtype = "random_effect"),
    GP_Matern = list(
      term = c(variance, "1.nu", "1.rho"),
      est = rbind(fits$field_sd^2, field$geometry$options$smoothness, 1 / fits$field_range),
      termtype = c("random_effect", "random_effect_corrPars", "random_effect_corrPars")
    ),
    GP_INLA = posterior(c("Range for s", "Stdev for s"), 2:1),
    BYM2 = posterior(c("Stdev for s", "Phi for s"), c(1, 3))
  )
  n_rows <- length(rows$est)
  data.table(
    term = rep_len(rows$term, n_rows), est = as.vector(rows$est), se = rep_len(rows$se %||% NA_real_, n_rows),
    termtype = rep_len(rows$termtype, n_rows)
  )
}
