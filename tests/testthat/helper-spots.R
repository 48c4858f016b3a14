# Spots on a grid whose counts add over three types. `rates` is genes x types, in counts per pure spot, and `effects`
# multiplies them in region b. Each type has a field of its own, and an effect of each section and of its region b.
mixed_spots <- function(rates, effects = 1, side = 18, n_sections = 1, field_sd = 0, section_sd = 0, size = 20) {
  withr::local_seed(1)
  cells <- expand.grid(x = seq_len(side), y = seq_len(side), section = paste0("s", seq_len(n_sections)))
  cells$cell_ID <- paste0("spot", seq_len(nrow(cells)))
  cells$region <- c("a", "b")[(cells$x %/% 4 + cells$y %/% 5) %% 2 + 1]
  cells$total <- round(stats::runif(nrow(cells), 700, 1300))
  shares <- matrix(stats::rgamma(3 * nrow(cells), 0.7), ncol = 3, dimnames = list(cells$cell_ID, c("A", "B", "C")))
  shares <- shares / rowSums(shares)
  root <- t(chol(exp(-as.matrix(stats::dist(cells[seq_len(side^2), c("x", "y")])) / 4)))
  effects <- array(effects, dim(rates))
  in_b <- cells$region == "b"
  counts <- t(vapply(seq_len(nrow(rates)), function(gene) {
    of_type <- vapply(1:3, function(type) {
      noise <- if (field_sd > 0) field_sd * c(root %*% matrix(stats::rnorm(nrow(cells)), side^2)) else 0
      noise <- noise + stats::rnorm(2 * n_sections, sd = section_sd)[as.integer(cells$section) + in_b * n_sections]
      rates[gene, type] * effects[gene, type]^in_b * exp(noise)
    }, numeric(nrow(cells)))
    stats::rnbinom(nrow(cells), mu = cells$total / 1000 * rowSums(shares * of_type), size = size)
  }, numeric(nrow(cells))))
  dimnames(counts) <- list(paste0("gene", seq_len(nrow(rates))), cells$cell_ID)
  list(counts = counts, cells = cells, proportions = shares)
}

fit_spots <- function(spots, formula = ~region, ..., proportions = spots$proportions, threads = 1) {
  suppressMessages(spatial_de(spots$counts, formula,
    metadata = spots$cells, proportions = proportions, library_size = "total", threads = threads, ...
  ))
}

# Genes x types, in which the types take turns to have the value `own`.
in_turn <- function(n_genes, own, other = 1) {
  replace(matrix(other, n_genes, 3), cbind(seq_len(n_genes), rep_len(1:3, n_genes)), own)
}

is_own_type <- function(table) table$cell_type == c("C", "A", "B")[as.integer(sub("gene", "", table$target)) %% 3 + 1]
