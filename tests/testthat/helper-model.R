# A small study without geometry: cells with several kinds of predictor, and genes that depend on them.
model_study <- function(n_cells = 600, n_genes = 3, n_patients = 6, patient_sd = 0, seed = 1) {
  withr::local_seed(seed)
  cells <- data.frame(
    cell_ID = paste0("c", seq_len(n_cells)),
    niche = sample(c("core", "edge", "stroma"), n_cells, TRUE, c(0.5, 0.3, 0.2)),
    batch = sample(c("b1", "b2"), n_cells, TRUE, c(0.7, 0.3)),
    depth = stats::rgamma(n_cells, 4) * 5,
    total = 50 + stats::rpois(n_cells, 100) * sample(1:3, n_cells, TRUE),
    patient = sprintf("p%02d", rep_len(seq_len(n_patients), n_cells)),
    plate = sample(paste0("plate", 1:8), n_cells, TRUE),
    sdimx = stats::runif(n_cells),
    sdimy = stats::runif(n_cells)
  )
  cells$treatment <- ifelse(as.integer(factor(cells$patient)) %% 2 == 0, "treated", "control")
  cells$z <- as.vector(scale(cells$depth))
  effect <- function(..., sd = patient_sd) {
    group <- interaction(..., drop = TRUE)
    stats::rnorm(nlevels(group), sd = sd)[group]
  }
  counts <- t(vapply(seq_len(n_genes), function(gene) {
    link <- -4.5 + 0.4 * (cells$niche == "edge") + 0.2 * cells$z + 0.2 * (cells$batch == "b2") + effect(cells$patient) +
      effect(cells$plate) + effect(cells$patient, cells$niche) + 0.7 * effect(cells$patient) * cells$z
    stats::rnbinom(n_cells, size = 3, mu = cells$total * exp(link))
  }, numeric(n_cells)))
  dimnames(counts) <- list(paste0("g", seq_len(n_genes)), cells$cell_ID)
  list(counts = counts, cells = cells)
}

fit_study <- function(study, formula, ...) {
  suppressMessages(smi_de(study$counts, study$cells, formula, verbose = FALSE, ...), classes = "smide_message_model")
}

# The cells with one gene's counts as `y`, and the formula with that response.
oracle_data <- function(study, gene = "g1") cbind(study$cells, y = study$counts[gene, study$cells$cell_ID])

with_response <- function(formula) stats::as.formula(call("~", quote(y), formula[[2]]))

oracle_glm <- function(study, formula, family = "nbinom2", gene = "g1") {
  control <- stats::glm.control(epsilon = 1e-11, maxit = 100)
  arguments <- list(with_response(formula), data = oracle_data(study, gene))
  switch(family,
    nbinom2 = do.call(MASS::glm.nb, c(arguments, list(control = control))),
    poisson = do.call(stats::glm, c(arguments, list(family = "poisson", control = control))),
    gaussian = do.call(stats::lm, arguments)
  )
}

# Marginal means from emmeans, with the offset at the log of the mean total.
oracle_means <- function(oracle, specs, study, ...) {
  offset <- if (!is.null(stats::model.offset(stats::model.frame(oracle)))) log(mean(study$cells$total))
  suppressMessages(emmeans::emmeans(oracle, specs, offset = offset, data = oracle_data(study), ...))
}

one_table <- function(fit, comparison, variable = "all", targets = "g1") {
  results(fit, comparison, variable, targets)[[1]]
}

coefficient_rows <- function(fit, gene = "g1") {
  table <- one_table(fit, "model_summary", targets = gene)
  table[!is.na(table$df), ]
}

expect_close <- function(actual, expected, tolerance = 1e-4) {
  expect_equal(as.vector(actual), as.vector(expected), tolerance = tolerance)
}

# Drops the timings, which differ from run to run.
without_timings <- function(tables) {
  lapply(tables, function(table) as.data.frame(table)[setdiff(names(table), c("user.self", "sys.self", "elapsed"))])
}
