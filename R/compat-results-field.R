# The tables of a spatial field.

# The predicted field of the fitted `genes`, gene after gene.
field_table <- function(fit, genes) {
  field <- fit$model$field
  on_mesh <- field$name == "spde"
  # Scripts join a mesh's table to their cells by position, so each position must occur once.
  cells <- seq_len(nrow(field$coords))
  if (on_mesh) cells <- which(!duplicated(combination_codes(list(field$sample, field$coords[, 1], field$coords[, 2]))))
  at_cells <- function(part) as.vector(field_at_cells(field, fit$engine[[part]][, genes, drop = FALSE])[cells, ])
  for_each_gene <- function(columns) flatten_columns(lapply(columns, `[`, cells), length(cells) * length(genes))
  mean <- at_cells("field")
  posterior <- if (field$bayesian) posterior_columns(mean, at_cells("field_se"), Inf, field$quantiles)
  target <- list(target = rep(fit$targets[genes], each = length(cells)))
  coords <- list(field$coords[, 1], field$coords[, 2])
  sample <- if (!is.null(field$columns$sample)) stats::setNames(list(as.character(field$sample)), field$columns$sample)
  columns <- if (on_mesh) {
    place <- for_each_gene(stats::setNames(coords, c("x", "y")))
    c(place, list(ID = rep(seq_along(cells), length(genes))), posterior, target, for_each_gene(sample))
  } else {
    cluster <- field$geometry$loadings
    centers <- list(field$geometry$nodes[cluster, 1], field$geometry$nodes[cluster, 2])
    place <- c(stats::setNames(centers, field$columns$centers), sample, stats::setNames(coords, field$columns$coords))
    place <- for_each_gene(place[!duplicated(names(place))])
    c(place, list(re = mean), for_each_gene(list(cluster = cluster)), target, posterior)
  }
  names(columns) <- rev(make.unique(rev(names(columns))))
  as.data.table(columns)
}

# The field's rows of the model summary.
field_rows <- function(fit) {
  field <- fit$model$field
  engine <- fit$engine
  variance <- paste(paste(field$columns$centers, collapse = " + "), "Var.")
  posterior <- function(term, rows) {
    means <- rbind(engine$field_sd, engine$field_range, engine$field_mixing)
    parameter_block(fit, term, means[rows, ], "random_effect", engine$field_uncertainty[rows, ])
  }
  switch(field$name,
    clusters = parameter_block(fit, variance, engine$field_sd^2, "random_effect"),
    gp = parameter_block(
      fit, c(variance, "1.nu", "1.rho"),
      rbind(engine$field_sd^2, field$geometry$options$smoothness, 1 / engine$field_range),
      c("random_effect", "random_effect_corrPars", "random_effect_corrPars")
    ),
    spde = posterior(c("Range for s", "Stdev for s"), 2:1),
    bym2 = posterior(c("Stdev for s", "Phi for s"), c(1, 3))
  )
}
