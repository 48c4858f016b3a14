#' Check a model's false-positive rate on your own tissue
#'
#' Simulates genes with no effect on the cells and design of a fit, fits them with the same model, and
#' reports how often they are called significant and how large a fold change the study can detect.
#'
#' Each null gene is negative binomial, with the fit's offset, a spatial field with exponential
#' covariance, an effect per sample, and an effect per level of each random term. The field and the
#' sample effects are there whether or not the model allows for them, so a model that ignores them is
#' shown up. If the fit measured leakage, transcripts then move between neighbors at about that rate, and the leak and
#' the cells' sizes are learned again from these contaminated counts. Neighbor variables are left out.
#' If the fit has priors for its variances, the null genes learn their own.
#'
#' In spots each cell type gets such a field and such effects, and the mean counts are the tested type's part.
#'
#' The detectable fold change is the smallest that is found with probability `power` by a test whose
#' false-positive rate is `alpha`. It comes from the errors of the null genes' estimates. If the model
#' rejects too often, the threshold is first raised until it does not, so that it gains nothing from its
#' false positives. It is for one gene, before any adjustment for multiple tests: lower `alpha` to allow
#' for that. For a numeric term it is per unit.
#'
#' @inheritParams test_contrasts
#' @param n_genes The number of null genes for each cell type.
#' @param mean_counts The mean counts per cell, among which the genes are shared out. By default they
#'   are the 10%, 50% and 90% quantiles of the fitted genes' means.
#' @param field_sd,field_range The field's SD on the natural-log scale, and the distance at which its
#'   correlation is `1 / e`. The default range is a tenth of a typical sample's width.
#' @param sample_sd The SD of the effects of samples and of random terms, on the natural-log scale. By default each
#'   null gene draws its own from the priors that [spatial_de()] learned; without those it is 0.3.
#' @param alpha,power The significance level, and the power at which a fold change counts as detectable.
#' @param metadata,coords,sample Needed only if the fit does not know where its cells are: the table of
#'   cells, and its columns with the coordinates and the sample. [smi_de()] remembers those of its
#'   `spatial_model`, or else `sdimx` and `sdimy` or `x` and `y`, and the usual slide columns.
#' @param seed The seed of the simulation. Your own random state is left as it was.
#' @param threads The number of threads; by default all that are available.
#' @param verbose Whether to show a progress bar.
#' @return A list of class `smide_calibration`, with `print()`, `plot()` and `as.data.frame()` methods:
#' * `summary`: for each cell type, the `false_positive_rate` with its 95% interval, and a `verdict`:
#'   `"too liberal"` if the interval lies above 1.5 times `alpha`, `"slightly liberal"` if it lies above
#'   `alpha`, `"conservative"` if it lies below, and otherwise `"calibrated"`
#' * `by_expression`: the rate and the `detectable_fold_change` at each mean count
#' * `tests`: the result of every null gene
#' * `settings`: what was simulated
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20)
#' tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
#' naive <- smi_de(tissue$counts, tumor, ~ niche + offset(log(total_counts)), verbose = FALSE)
#' calibration <- check_calibration(naive, n_genes = 150, threads = 1)
#' calibration
#' plot(calibration)
#' @export
check_calibration <- function(fit, comparison = NULL, term = NULL, n_genes = 600, mean_counts = NULL, field_sd = 0.5,
                              field_range = NULL, sample_sd = NULL, alpha = 0.05, power = 0.8, metadata = NULL,
                              coords = c("x", "y"), sample = NULL, seed = 1, threads = NULL, verbose = interactive()) {
  call <- rlang::current_env()
  comparison <- resolve_comparison(comparison, call)
  check_number(n_genes, "n_genes", min = 20, max = 1e5, whole = TRUE)
  for (mean_count in mean_counts) check_number(mean_count, "mean_counts", min = 0, max = 1e5, above = TRUE)
  check_number(field_sd, "field_sd", min = 0, max = 3)
  if (!is.null(field_range)) check_number(field_range, "field_range", min = 0, above = TRUE)
  if (!is.null(sample_sd)) check_number(sample_sd, "sample_sd", min = 0, max = 3)
  check_level(alpha, "alpha", call)
  check_level(power, "power", call)
  check_number(seed, "seed", min = -.Machine$integer.max, max = .Machine$integer.max, whole = TRUE)
  check_flag(verbose, "verbose")
  threads <- resolve_threads(threads)
  models <- fitted_models(fit, call)
  term <- resolve_term(lapply(models, function(one) one$fit$model), term, call)
  models <- Filter(function(one) term %in% names(one$fit$model$terms), models)

  plans <- lapply(models, function(one) {
    layout <- if (is.null(metadata)) one$layout else layout_from_metadata(one$layout, metadata, coords, sample, call)
    plan_null_genes(one$fit, layout, term, n_genes, mean_counts, field_sd, field_range, sample_sd, call)
  })
  tests <- with_fixed_seed(seed, Map(function(plan, one) {
    null <- list(counts = simulate_null_genes(plan), model = plan$model, extras = list())
    if (inherits(fit, "smide_spatial_de") && has_leakage(fit)) {
      null <- leaky_null_study(null, plan$gene_means, fit, one, threads)
    }
    plan$model <- null$model
    fit_genes <- function(model, n_fitted, learning = TRUE, keep_effects = FALSE) {
      fit_model(model, null$counts, seq_along(model$rows), evenly_spaced(seq_len(n_genes), n_fitted),
        model$response_scale, FALSE, threads, verbose, call, c(null$extras, list(keep_effects = keep_effects)), learning
      )
    }
    if (!is.null(plan$model[["moderation"]])) {
      units <- learn_unit_priors(plan$model, fit_genes, plan$model$moderation$priors[[1]]$n_genes)
      plan$model <- with_unit_priors(plan$model, units)
    }
    null_fit <- fit_genes(plan$model, n_genes, learning = FALSE)
    tidy <- tidy_contrasts(null_fit, comparison, term, call = call)
    table <- fold_change_table(tidy, plan$model$family)
    c(list(mean_count = plan$gene_means[match(tidy$target, null_fit$targets)]), table[null_test_columns])
  }, plans, models))
  settings <- lapply(plans, `[`, c("n_cells", "n_samples", "size", "field_sd", "field_range", "sample_sd"))
  structure(
    list(
      summary = stack_models(models, lapply(tests, summarize_null_tests, alpha)),
      by_expression = stack_models(models, lapply(tests, summarize_by_expression, alpha, power)),
      tests = stack_models(models, tests),
      settings = stack_models(models, settings),
      term = term, alpha = alpha, power = power, format_version = format_version
    ),
    class = "smide_calibration"
  )
}

# The `null` study of `one` of the models of `fit`, after its genes have leaked and all has been learned from them
# again.
leaky_null_study <- function(null, gene_means, fit, one, threads) {
  known <- fit$learned$origins
  cells <- Find(function(other) identical(other$labels, one$labels), fit$models)$cells
  examples <- if (any(has_estimates(one$fit))) one$fit$targets[has_estimates(one$fit)] else one$fit$targets
  tissue <- leak_null_genes(null$counts, gene_means, cells, fit$tissue, known, examples)
  origins <- learn_origins(tissue, lapply(known$factors, function(codes) factor(codes[tissue$rows])), TRUE, threads)
  origins <- c(origins, list(max_share = 1, has_own_sizes = TRUE, sides = known$sides[tissue$rows]))
  list(
    counts = tissue$counts, model = with_own_sizes(list(model = null$model, cells = seq_along(cells)), origins)$model,
    extras = list(background = leak_background(origins, seq_along(cells), null$model$family, threads))
  )
}

null_test_columns <- c("target", "contrast", "log2_fold_change", "se", "df", "p_value", "status")

layout_from_metadata <- function(layout, metadata, coords, sample, call) {
  check_cell_table(metadata, call = call)
  if (is.null(layout$ids)) {
    abort_smide("This fit knows where its cells are, so {.arg metadata} must be NULL.", "argument", call = call)
  }
  rows <- match(layout$ids, cell_ids(metadata, layout$id_column, "metadata", call))
  if (anyNA(rows)) {
    abort_smide("{.arg metadata} lacks {sum(is.na(rows))} of the modeled cells.", "ids", call = call)
  }
  metadata <- as.data.frame(metadata)[rows, , drop = FALSE]
  positions <- cell_coordinates(metadata, coords, "coords", call)
  samples <- if (is.null(sample)) layout$sample else cell_samples(metadata, sample, positions, TRUE, "sample", call)
  list(coords = positions, sample = samples)
}

# Everything that the null genes of one model are drawn from.
plan_null_genes <- function(fit, layout, term, n_genes, mean_counts, field_sd, field_range, sample_sd, call) {
  model <- without_gene_columns(fit$model)
  check_known(term, names(model$terms), "term", "a term that is the same for every gene", call)
  model$fit_unadjusted <- NULL
  # A field that was learned to be long and thin is drawn so.
  if (isTRUE(model$field[["is_warped"]])) layout$coords <- model$field$coords
  if (field_sd > 0 && (is.null(layout$coords) || !all(is.finite(layout$coords)))) {
    abort_smide(
      c(
        "The fit does not know where its cells are, so no spatial field can be simulated.",
        i = "Pass {.arg metadata} and name its coordinates in {.arg coords}, or set {.code field_sd = 0}."
      ),
      "coordinates",
      call = call
    )
  }
  n_cells <- length(model$rows)
  samples <- split_cells(n_cells, layout$sample)
  if (field_sd > 0 && is.null(field_range)) {
    widths <- vapply(samples, function(cells) max(tissue_extent(layout$coords[cells, , drop = FALSE])), 0)
    field_range <- if (any(widths > 0)) stats::median(widths[widths > 0]) / 10 else 1
  }
  if (model$family == "gaussian") model$offset <- numeric(n_cells)
  exposure <- exp(model$offset - max(model$offset)) / (model$response_scale %||% 1)
  gene_means <- sort(rep_len(mean_counts %||% typical_mean_counts(fit), n_genes))
  sizes <- if (model$family == "nbinom2") fit$engine$dispersion[has_estimates(fit)]
  list(
    model = model, coords = layout$coords, samples = samples, exposure = rep_len(exposure / mean(exposure), n_cells),
    effects = null_effects(model, layout$sample, sample_sd), gene_means = gene_means,
    gene_shares = if (any(has_estimates(fit))) fit$engine[["gene_share"]][has_estimates(fit)] else 0.5,
    n_cells = n_cells, n_samples = length(samples), size = if (length(sizes) > 0) stats::median(sizes) else 5,
    field_sd = field_sd, field_range = field_range %||% NA_real_,
    sample_sd = sample_sd %||% if (has_drawn_variances(model)) NA_real_ else default_sample_sd
  )
}

default_sample_sd <- 0.3

# The priors of a Gaussian model are not on the log scale.
has_drawn_variances <- function(model) !is.null(model[["moderation"]]) && model$family != "gaussian"

# The random effects of the null genes, each with its `group`, its `values`, and an `sd` or a `prior` for its variance.
null_effects <- function(model, sample, sample_sd) {
  drawn <- if (is.null(sample_sd) && has_drawn_variances(model)) model$moderation$terms
  learned <- Map(function(term, prior) {
    list(group = term$group, values = drop(term$values) / sqrt(mean(term$values^2)), prior = prior)
  }, model$random[drawn], model$moderation$priors[seq_along(drawn)])
  recode <- function(groups) unique(lapply(Filter(length, groups), function(group) match(group, unique(group))))
  others <- recode(c(list(sample), lapply(model$random, `[[`, "group")))
  others <- Filter(function(group) max(group) > 1, setdiff(others, recode(lapply(learned, `[[`, "group"))))
  c(learned, lapply(others, function(group) list(group = group, values = 1, sd = sample_sd %||% default_sample_sd)))
}

typical_mean_counts <- function(fit) {
  means <- colSums(fit$engine$stratum_sums)[has_estimates(fit)] / length(fit$model$rows)
  # Data that were centered or scaled say nothing about counts.
  if (length(means) == 0 || any(means <= 1e-8)) {
    return(c(0.1, 0.5, 2))
  }
  unique(signif(stats::quantile(means, c(0.1, 0.5, 0.9), names = FALSE), 2))
}

simulate_null_genes <- function(plan) {
  fields <- lapply(if (plan$field_sd > 0) plan$samples, function(cells) {
    field_stream(plan$coords[cells, , drop = FALSE], plan$field_sd, plan$field_range, shifts = 4)
  })
  # Each cell's rate over the gene's mean rate.
  draw_rates <- function(gene) {
    link <- numeric(plan$n_cells)
    for (sample in seq_along(fields)) link[plan$samples[[sample]]] <- fields[[sample]]()
    variance <- plan$field_sd^2
    for (effect in plan$effects) {
      sd <- effect[["sd"]] %||% sqrt(draw_variance(effect$prior, log(plan$gene_means[gene])))
      link <- link + effect$values * stats::rnorm(max(effect$group), sd = sd)[effect$group]
      variance <- variance + sd^2
    }
    exp(link - variance / 2)
  }
  counts <- stack_genes(length(plan$gene_means), plan$n_cells, function(gene) {
    rates <- if (is.null(plan$model[["mixture"]])) draw_rates(gene) else mixed_rates(plan, function() draw_rates(gene))
    draw_counts(plan$gene_means[gene] * plan$exposure * rates, plan$size)
  })
  rownames(counts) <- paste0("null_", seq_along(plan$gene_means))
  counts
}

# In spots, every type has a field and effects of its own. The model's type makes the gene's mean count, and a share of
# the gene that it has in a real one; the others make the rest, at one rate.
mixed_rates <- function(plan, draw_rates) {
  shares <- plan$model$mixture$proportions
  is_own <- colnames(shares) == plan$model$mixture$type
  exposures <- colMeans(shares * plan$exposure)
  own_share <- plan$gene_shares[sample.int(length(plan$gene_shares), 1)]
  levels <- ifelse(is_own, 1 / exposures[is_own], (1 / own_share - 1) / max(sum(exposures[!is_own]), 1e-9))
  drop((shares * replicate(ncol(shares), draw_rates())) %*% levels)
}

# The contrasts of one gene are correlated, so the interval counts genes, not tests.
rejection_rate <- function(tests, alpha) {
  tested <- !is.na(tests$p_value)
  n_genes <- length(unique(tests$target[tested]))
  rate <- if (n_genes > 0) mean(tests$p_value[tested] < alpha) else NA_real_
  list(
    n_genes = n_genes, false_positive_rate = rate,
    conf_low = stats::qbeta(0.025, rate * n_genes, (1 - rate) * n_genes + 1),
    conf_high = stats::qbeta(0.975, rate * n_genes + 1, (1 - rate) * n_genes)
  )
}

summarize_null_tests <- function(tests, alpha) {
  rate <- rejection_rate(tests, alpha)
  verdicts <- c(
    "no gene could be fitted" = rate$n_genes == 0, "too liberal" = rate$conf_low > 1.5 * alpha,
    "slightly liberal" = rate$conf_low > alpha, conservative = rate$conf_high < alpha, calibrated = TRUE
  )
  c(rate, list(n_failed = length(unique(tests$target)) - rate$n_genes, verdict = names(which(verdicts))[1]))
}

summarize_by_expression <- function(tests, alpha, power) {
  data.table::rbindlist(lapply(unique(tests$mean_count), function(mean_count) {
    own <- lapply(tests, `[`, tests$mean_count == mean_count)
    c(
      list(mean_count = mean_count), rejection_rate(own, alpha),
      list(detectable_fold_change = detectable_fold_change(own, alpha, power))
    )
  }))
}

# A true effect d shifts a null gene's estimate e, and is found if |e + d| exceeds the gene's threshold.
detectable_fold_change <- function(tests, alpha, power) {
  known <- !is.na(tests$log2_fold_change + tests$se)
  errors <- tests$log2_fold_change[known]
  thresholds <- t_quantile(1 - alpha / 2, tests$df[known]) * tests$se[known]
  inflation <- max(1, stats::quantile(abs(errors) / thresholds, 1 - alpha, names = FALSE))
  2^max(0, stats::quantile(inflation * thresholds + c(errors, -errors), power, names = FALSE, na.rm = TRUE))
}

#' @export
as.data.frame.smide_calibration <- function(x, ...) x$by_expression

#' @export
print.smide_calibration <- function(x, ...) {
  percent <- function(share) sprintf("%.1f%%", 100 * share)
  labels <- group_names(x$summary)
  cat(sprintf("Null genes for %s, tested at %g\n", x$term, x$alpha))
  for (row in seq_along(labels)) {
    total <- x$summary[row, ]
    setting <- x$settings[row, ]
    parts <- x$by_expression[group_names(x$by_expression) == labels[row], ]
    writeLines(c(
      "",
      sprintf(
        "%s%s false positives (95%% interval %s to %s): %s", if (nzchar(labels[row])) paste0(labels[row], ": ") else "",
        percent(total$false_positive_rate), percent(total$conf_low), percent(total$conf_high), total$verdict
      ),
      paste0(
        cli::pluralize("{total$n_genes} gene{?s} on {setting$n_cells} cells in {setting$n_samples} sample{?s}, with "),
        if (setting$field_sd == 0) "no field",
        if (setting$field_sd > 0) sprintf("a field with SD %g and range %.3g", setting$field_sd, setting$field_range),
        if (total$n_failed > 0) sprintf("; %d more failed", total$n_failed)
      )
    ))
    shown <- list(
      format(parts$mean_count), percent(parts$false_positive_rate), sprintf("%.2f", parts$detectable_fold_change)
    )
    names(shown) <- c("mean count", "false positives", sprintf("fold change at %g%% power", 100 * x$power))
    print(data.frame(shown, check.names = FALSE), row.names = FALSE)
  }
  if ("too liberal" %in% x$summary$verdict) {
    writeLines(c(
      "", "Use a Gaussian-process field and a random intercept per sample, if the model lacks either.",
      "If it has both, give the field more clusters with `k_prop_n`."
    ))
  }
  invisible(x)
}
