#' Test pathways and other gene sets
#'
#' Asks of each set, in each cell type, whether its genes go up or down more than the other genes that were tested in
#' that type. It takes a fit of cells or of spots, and fits nothing again.
#'
#' The genes of a pathway rise and fall together, from place to place and from patient to patient, for reasons that have
#' nothing to do with the predictor. Thirty such genes hold less evidence than thirty independent ones. So each set's
#' correlation is measured in the counts, at the level that replicates the comparison: between subjects or samples if
#' there are enough, and otherwise between places in the tissue. With few subjects a set has few degrees of freedom, as
#' a single gene would; choose a short list of sets then. Sets must not be chosen from the counts that are tested.
#'
#' A curve such as `s(distance)` has no one direction, so the low, middle and high third of the predictor are each
#' compared with the rest. Genes that only some samples measured are left out.
#'
#' @param fit A result of [spatial_de()].
#' @param sets A named list of genes; a data frame with a row per set and gene, as `msigdbr::msigdbr()` gives, or with
#'   just those two columns; or the path of a GMT file. Genes are matched by row name or symbol, in any letter case.
#' @param comparison `"pairwise"` or `"one_vs_rest"`. The default is as for the genes.
#' @param cell_types The types to test. The default is all.
#' @param min_genes The fewest tested genes that a set must have, and must leave to be compared with.
#' @inheritParams test_contrasts
#' @return A data frame with a row for each cell type, contrast and set, and these columns:
#'
#' | Column | Meaning |
#' |---|---|
#' | `cell_type`, `set`, `contrast` | What is tested, with `sample` and `by` where there are any |
#' | `n_genes` | The set's genes that have a test in this type |
#' | `log2_fold_change` | Their mean change less that of the other genes, each weighted by the inverse of its SE |
#' | `p_value`, `p_adjusted` | Two-sided, and after Benjamini-Hochberg within a cell type (and sample) |
#' | `leading_genes` | Up to 10 genes with p < 0.05 in the set's direction, the strongest first |
#' | `correlation` | The mean correlation between the errors of two of its genes |
#' | `statistic`, `df` | The t test |
#' | `status` | `"ok"`, `"too_few_genes"`, or `"too_many_genes"` if too few others are left |
#' @references Wu, Smyth (2012). Camera: a competitive gene set test accounting for inter-gene correlation. *Nucleic
#'   Acids Research* 40:e133.
#' @seealso [plot_gene_sets()] draws the result.
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 60, de_fraction = 0.3)
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, cell_types = "tumor", threads = 1)
#' truth <- subset(tissue$truth, cell_type == "tumor")
#' change <- c("repressed", "unchanged", "induced")[2 + sign(truth$log2_fold_change)]
#' sets <- split(truth$target, change)
#' test_gene_sets(fit, sets)
#' @export
test_gene_sets <- function(fit, sets, comparison = NULL, term = NULL, by = NULL, contrasts = NULL, cell_types = NULL,
                           min_genes = 5) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_given(missing(fit), "fit")
  check_given(missing(sets), "sets")
  if (!inherits(fit, "smide_spatial_de")) {
    abort_smide("{.arg fit} must be a result of {.fn spatial_de}, not {describe_value(fit)}.", "argument")
  }
  fit <- current_format(fit, call)
  if (!is.null(comparison)) comparison <- match_choice(comparison, c("pairwise", "one_vs_rest"), "comparison")
  check_number(min_genes, "min_genes", min = 2, whole = TRUE)
  symbols <- target_symbols(fit, fit$targets)
  members <- read_gene_sets(sets, fit$targets, symbols, call)
  models <- models_of_types(fit$models, cell_types, call)
  fits <- lapply(models, `[[`, "fit")
  term <- resolve_term(lapply(fits, `[[`, "model"), term, call)
  by <- check_by(lapply(fits, `[[`, "model"), term, by, call)
  models <- Filter(function(one) all(c(term, by) %in% names(one$fit$model$terms)), models)
  weights <- if (!is.null(contrasts)) known_weights(lapply(models, `[[`, "fit"), contrasts, FALSE, term, call)
  fit$tissue$counts <- local_spool(fit$tissue$counts, match(fit$targets, rownames(fit$tissue$counts)), call = call)
  stack_models(models, lapply(models, function(one) {
    directions <- directed_contrasts(one$fit, comparison, term, by, weights, call)
    test_sets_of_model(one, fit$tissue, directions, members, symbols %||% fit$targets, min_genes)
  }))
}

# The contrasts of a term, each with `labels`, its function's `shared` part, and each gene's `z`, `estimate` and `se`.
directed_contrasts <- function(fit, comparison, term, by, weights, call) {
  model <- fit$model
  if (any(vapply(model$numbers[intersect(model$terms[[term]], names(model$numbers))], `[[`, TRUE, "by_gene"))) {
    abort_smide("{.var {term}} differs from gene to gene, so sets cannot be tested for it.", "argument", call = call)
  }
  sets <- if (!is.null(weights)) {
    custom_sets(fit, weights, term, by)
  } else if (is_curve(model, term) && has_numbers(model, term)) {
    thirds_of_curve(fit, term, by, call)
  } else {
    has_factor <- any(model$terms[[term]] %in% names(model$levels))
    kind <- if (has_factor) comparison %||% default_comparison(model$levels[[term]]) else "pairwise"
    term_sets(model, term, kind, by = by)
  }
  if (length(sets) == 0) {
    abort_smide("{.val {term}} has no levels to compare within these groups.", "argument", call = call)
  }
  unlist(recursive = FALSE, lapply(sets, function(set) {
    tidy <- if (is.null(set$means)) tidy_functions(fit, set$functions, NULL) else tidy_set(set, fit, NULL)
    tidy$by <- set$within %||% tidy$by
    n_rows <- nrow(set$functions)
    tidy <- lapply(flatten_columns(tidy, n_rows * length(fit$targets)), matrix, n_rows)
    shared <- resolve_functions(fit, set$functions)$shared
    lapply(seq_len(n_rows), function(row) {
      list(
        labels = list(contrast = tidy$contrast[row, 1], by = if (!is.na(tidy$by[row, 1])) tidy$by[row, 1]),
        shared = shared[row, ], estimate = tidy$log_fold_change[row, ], se = tidy$log_fold_change_se[row, ],
        z = -sign(tidy$estimate[row, ]) * stats::qnorm(pmax(tidy$p_value[row, ], 1e-300) / 2)
      )
    })
  }))
}

# For each level of `by`, the `functions` that compare each third of a curve's cells with the others.
thirds_of_curve <- function(fit, term, by, call) {
  model <- fit$model
  values <- stats::quantile(model$inputs[[term]], (1:30 - 0.5) / 30, names = FALSE)
  weights <- (outer(1:3, rep(1:3, each = 10), `==`) - 1 / 3) * 3 / 20
  rownames(weights) <- paste(c("low", "middle", "high"), term, "vs rest")
  levels <- expand.grid(model$levels[by], stringsAsFactors = FALSE)
  lapply(seq_len(max(nrow(levels), 1)), function(row) {
    level <- lapply(levels, `[`, row)
    newdata <- list2DF(c(rlang::set_names(list(values), term), lapply(level, rep, length(values))))
    functions <- combine_means(weights, list(functions = prediction_functions(model, newdata, call)))
    list(functions = functions, within = if (length(by) > 0) paste(level, collapse = " "))
  })
}

# The table of one model. `members` is genes x sets.
test_sets_of_model <- function(one, tissue, contrasts, members, gene_names, min_genes) {
  has_test <- Reduce(`|`, lapply(contrasts, function(contrast) !is.na(contrast$z)))
  one$fit <- subset_model_fit(one$fit, which(has_test))
  scores_of <- contrast_scorer(one, tissue)
  table <- data.table::rbindlist(fill = TRUE, lapply(contrasts, function(contrast) {
    genes <- which(!is.na(contrast$z))
    own <- members[genes, , drop = FALSE]
    n_genes <- as.integer(Matrix::colSums(own))
    status <- ifelse(length(genes) - n_genes < min_genes, "too_many_genes", "ok")
    status[n_genes < min_genes] <- "too_few_genes"
    columns <- list(
      log2_fold_change = NA_real_, p_value = NA_real_, p_adjusted = NA_real_, leading_genes = NA_character_,
      correlation = NA_real_, statistic = NA_real_, df = NA_real_
    )
    if (any(status == "ok")) {
      bands <- lapply(scores_of(contrast$shared), function(band) {
        kept <- match(genes, which(has_test))
        list(scores = band$scores[, kept, drop = FALSE], shares = band$shares[kept, , drop = FALSE], df = band$df)
      })
      own <- own[, status == "ok", drop = FALSE]
      found <- compare_sets(contrast$z[genes], own, bands)
      found$log2_fold_change <- set_changes(contrast$estimate[genes], contrast$se[genes], own) / log(2)
      found$leading_genes <- leading_members(contrast$z[genes], own, sign(found$statistic), gene_names[genes])
      columns[names(found)] <- lapply(found, `[`, match(seq_along(status), which(status == "ok")))
    }
    labels <- c(list(set = colnames(members)), contrast$labels, list(n_genes = n_genes))
    flatten_columns(c(labels, columns, list(status = status)), length(status))
  }))
  table$p_adjusted <- stats::p.adjust(table$p_value, "BH")
  table
}

# No gene counts for more than this many SDs of the genes' z, so that one cannot carry a set.
max_gene_z <- 4

# The t test of the mean `z` in each set against that of the other genes, w'z. Errors with the correlation C give it the
# variance w'Cw, for which the largest estimate from the `bands` of scores stands. True effects that differ between
# genes add their variance x w'w.
compare_sets <- function(z, members, bands) {
  n_genes <- length(z)
  inside <- Matrix::colSums(members)
  outside <- n_genes - inside
  independent <- 1 / inside + 1 / outside
  z <- z - stats::median(z)
  scale <- max(stats::mad(z), 1)
  z <- pmin(pmax(z, -max_gene_z * scale), max_gene_z * scale)
  difference <- as.vector(Matrix::crossprod(members, z - mean(z))) * independent
  spread <- (sum((z - mean(z))^2) - difference^2 / independent) / (n_genes - 2)

  ways <- lapply(seq_len(ncol(bands[[1]]$shares)), set_errors, members, bands, independent)
  larger <- function(one, other) Map(function(a, b) unname(ifelse(other$variance > one$variance, b, a)), one, other)
  found <- Reduce(larger, ways, ways[[1]])
  df <- pmin(data.table::fcoalesce(found$df, Inf), n_genes - 2)
  # Genes that err in opposite directions are taken as independent.
  errors <- pmin(scale^2, pmax(spread, 1))
  total <- errors * pmax(found$variance, independent) + pmax(spread - errors, 0) * independent
  statistic <- unname(difference / sqrt(total))
  list(statistic = statistic, df = df, p_value = 2 * stats::pt(-abs(statistic), df), correlation = found$correlation)
}

# Each set's `variance` w'Cw, its Satterthwaite `df` and the mean `correlation`, under one `way` to weigh the bands.
set_errors <- function(way, members, bands, independent) {
  inside <- Matrix::colSums(members)
  variance <- uncertainty <- own <- 0
  for (band in bands) {
    scores <- scale_columns(band$scores, sqrt(band$shares[, way]))
    sums <- as.matrix(scores %*% members)
    part <- colSums((sums - outer(rowMeans(scores), inside))^2) * independent^2
    variance <- variance + part
    uncertainty <- uncertainty + part^2 / band$df
    own <- own + colSums(sums^2)
  }
  list(variance = variance, df = variance^2 / uncertainty, correlation = (own - inside) / (inside * (inside - 1)))
}

# The mean `estimate` in each set less that of the other genes. With the weights 1 / se it goes as the mean z does.
set_changes <- function(estimate, se, members) {
  terms <- cbind(estimate, 1) / se
  terms[!is.finite(rowSums(terms)), ] <- 0
  inside <- unname(as.matrix(Matrix::crossprod(members, terms)))
  inside[, 1] / inside[, 2] - (sum(terms[, 1]) - inside[, 1]) / (sum(terms[, 2]) - inside[, 2])
}

leading_members <- function(z, members, directions, names, n = 10) {
  set <- rep(seq_len(ncol(members)), diff(members@p))
  gene <- members@i + 1L
  strength <- z[gene] * directions[set]
  rows <- which(strength > stats::qnorm(0.975))
  rows <- rows[order(set[rows], -strength[rows])]
  rows <- rows[data.table::rowid(set[rows]) <= n]
  vapply(split(names[gene[rows]], factor(set[rows], seq_len(ncol(members)))), toString, "", USE.NAMES = FALSE)
}
