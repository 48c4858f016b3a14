# Random small tissues with something wrong about their geometry, labels and counts.

pick <- function(...) list(...)[[sample.int(...length(), 1)]]

degenerate_tissue <- function() {
  n <- pick(4, 8, 15, 40, 40, 120, 120)
  along <- stats::runif(n)
  labels <- function(prefix, k) paste0(prefix, sample.int(k, n, TRUE, stats::rexp(k)^pick(0, 0, 2)))
  position <- pick(
    along + 1i * stats::runif(n), along + 1i * stats::runif(n), along + 0i, along * (1 + 2i), exp(2i * pi * along),
    round(3 * along) + 1i * round(3 * stats::runif(n)), (along > 0.5) + 0i, seq_len(n) %% 7 + 1i * (seq_len(n) %/% 7),
    1e6 * (along > 0.9) + stats::rnorm(n) + 1i * stats::rnorm(n), along + 1e-9i * stats::runif(n)
  )
  cells <- data.frame(
    cell_ID = paste0("c", seq_len(n)), x = Re(position), y = Im(position), cell_type = labels("t", pick(1, 2, 3)),
    sample = labels("s", pick(1, 1, 2, 4)), niche = pick(labels("n", 2), labels("n", 4), paste0("n", along > 0.5)),
    patient = labels("p", pick(2, 5, n)), depth = pick(stats::rnorm(n), along, seq_len(n) == 1, stats::rcauchy(n)) + 0,
    total = pick(rep(100, n), 1 + stats::rpois(n, 50), ceiling(stats::rlnorm(n, 4, 3)))
  )
  counts <- rbind(
    zero = 0, constant = 3, single = seq_len(n) == 1, outlier = 1e6 * (seq_len(n) == 2) + stats::rpois(n, 1),
    one_niche = (cells$niche == cells$niche[1]) * stats::rpois(n, 3), exact = 2 + (cells$niche == cells$niche[1]),
    one_sample = (cells$sample == cells$sample[1]) * stats::rpois(n, 5), sparse = stats::rpois(n, 0.1),
    usual = stats::rnbinom(n, 2, mu = 2), huge = stats::rnbinom(n, 0.3, mu = 1e7), smooth = round(exp(6 * along))
  )
  colnames(counts) <- cells$cell_ID
  list(counts = counts, cells = cells)
}

random_formula <- function(...) {
  stats::reformulate(c(
    pick("niche", "niche", "depth", "niche * depth", "0 + niche", "niche * patient", "poly(depth, 2) + niche"),
    pick(NULL, NULL, "(1 | patient)", "(1 | patient / niche)", "(depth | patient)", "(niche || patient)"), ...
  ))
}

# The value of `code`, or NULL if it is refused. Only smiDE's own conditions pass, and not those that report a bug.
unless_refused <- function(code, label) {
  setTimeLimit(elapsed = 600, transient = TRUE)
  withr::defer(setTimeLimit())
  result <- tryCatch(
    suppressMessages(suppressWarnings(code, classes = "smide_warning"), classes = "smide_message"),
    error = identity, warning = identity
  )
  if (!inherits(result, "condition")) {
    return(result)
  }
  is_refusal <- inherits(result, "smide_error") && !inherits(result, "smide_error_internal")
  expect_true(is_refusal, label = paste(label, conditionMessage(result), deparse(conditionCall(result))[1]))
  NULL
}

expect_explained <- function(p_value, status, label) {
  tested <- status %in% c("ok", "separation", "nonpositive_mean")
  valid <- ifelse(tested, p_value >= 0 & p_value <= 1, is.na(p_value) & !is.nan(p_value) & status != "internal_error")
  expect_true(all(valid), label = paste(label, toString(unique(paste(status, p_value)[!valid %in% TRUE]))))
}

families <- c("nbinom2", "poisson", "gaussian")
field_names <- c(as.list(spatial_model_names), list(NULL))

test_that("the step-by-step functions refuse a degenerate study or explain every p-value", {
  n_fitted <- 0
  for (seed in property_seeds(45)) {
    withr::local_seed(seed)
    tissue <- degenerate_tissue()
    formula <- random_formula(
      pick(NULL, "offset(log(total))"), pick(NULL, NULL, "RankNorm(otherct_expr)", "leakage", "log1p(allct_expr)")
    )
    name <- field_names[[seed %% 5 + 1]]
    field <- list(name = name, x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
    label <- paste("seed", seed, deparse1(formula), name, families[seed %% 3 + 1])
    tables <- unless_refused(label = label, {
      pre <- pre_de(
        metadata = tissue$cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
        split_neighbors_by_colname = "sample", mm_radius = 1.5, verbose = FALSE
      )
      fit <- smi_de(tissue$counts, tissue$cells, formula,
        pre_de_obj = pre, family = families[seed %% 3 + 1], method = pick("REML", "ML"), verbose = FALSE,
        spatial_model = if (!is.null(name)) c(field, k_prop_n = pick(NULL, 1))
      )
      c(results(fit)[1:3], lapply(comparison_kinds, test_contrasts, fit = fit))
    })
    for (table in Filter(nrow, tables)) expect_explained(table[["p.value"]] %||% table$p_value, table$status, label)
    n_fitted <- n_fitted + !is.null(tables)
  }
  expect_gt(n_fitted, length(property_seeds(45)) / 4)
})

test_that("spatial_de() refuses a degenerate study or explains every p-value", {
  n_fitted <- 0
  for (seed in property_seeds(30)) {
    withr::local_seed(seed)
    tissue <- degenerate_tissue()
    formula <- random_formula()
    name <- field_names[[seed %% 5 + 1]]
    label <- paste("seed", seed, deparse1(formula), name, families[seed %% 3 + 1])
    table <- unless_refused(label = label, {
      fit <- spatial_de(tissue$counts, formula, tissue$cells,
        cell_types = tissue$cells$cell_type[1], family = families[seed %% 3 + 1], library_size = pick(NULL, "total"),
        spatial = if (!is.null(name)) list(name = name), max_overlap_ratio = pick(1, Inf),
        per_sample = pick(FALSE, FALSE, TRUE), threads = 1
      )
      utils::capture.output(summary(fit))
      if (length(fit$models) > 1) with(meta_analysis(fit), expect_explained(p_value, status, label))
      as.data.frame(fit)
    })
    if (!is.null(table)) expect_explained(table$p_value, table$status, label)
    n_fitted <- n_fitted + !is.null(table)
  }
  expect_gt(n_fitted, length(property_seeds(30)) / 4)
})

test_that("ctsv() refuses a degenerate study or explains every p-value", {
  n_fitted <- 0
  for (seed in property_seeds(20)) {
    withr::local_seed(seed)
    tissue <- degenerate_tissue()
    shares <- matrix(stats::rgamma(3 * nrow(tissue$cells), pick(0.05, 1, 1e4)), ncol = 3)
    table <- unless_refused(label = paste("seed", seed), ctsv(
      tissue$counts, pick(shares, round(shares), "cell_type"), tissue$cells,
      covariates = pick(NULL, "depth", "niche"), size_factors = pick(NULL, "total"),
      patterns = pick("axes", "isotropic"), adjust_mixing = pick(TRUE, FALSE), threads = 1
    ))
    if (!is.null(table)) expect_explained(table$p_value, table$status, paste("seed", seed))
    n_fitted <- n_fitted + !is.null(table)
  }
  expect_gt(n_fitted, length(property_seeds(20)) / 4)
})
