#' Plot the results of `ctsv()`
#'
#' `plot_ctsv_heatmap()` shows the q-values of genes by cell types. `plot_ctsv_pattern()` draws one gene's fitted
#' pattern in each type on the tissue: the pattern with the smallest p-value, as the fold change against the type's
#' average, in the spots that hold at least 5% of the type. `plot()` gives the heat map, or the patterns if a gene is
#' named.
#'
#' @param x A result of [ctsv()], or some of its rows.
#' @param targets The genes to show. The default is the `n_genes` with the smallest p-values.
#' @param n_genes How many genes to show if `targets` is `NULL`.
#' @param threshold Tests with a smaller q-value are marked in the heat map. The other types' patterns are faded.
#' @param target One gene.
#' @param cell_types,samples The types and samples to show. The default is all in which the gene was tested.
#' @param y `NULL`, or one gene.
#' @param ... Passed to the function that draws the plot.
#'
#' @return A ggplot.
#' @family plots
#' @examples
#' spots <- simulate_spots(n_genes = 60)
#' result <- ctsv(spots$counts, spots$proportions, coords = spots$cells)
#' plot_ctsv_heatmap(result, n_genes = 15)
#' plot_ctsv_pattern(result, "gene_01")
#' @export
plot_ctsv_heatmap <- function(x, targets = NULL, n_genes = 30, threshold = 0.05) {
  check_ctsv_result(x)
  check_number(n_genes, "n_genes", min = 1, whole = TRUE)
  check_number(threshold, "threshold", min = 0, max = 1)
  table <- as.data.frame(x)
  if (is.null(targets)) {
    strongest <- table[order(table$p_value), ]
    strongest <- utils::head(strongest[!duplicated(strongest$target), ], n_genes)
    targets <- strongest$target[order(match(strongest$cell_type, table$cell_type))]
  }
  check_known(targets, unique(table$target), "targets", "a gene of the result", rlang::current_env())
  types <- unique(table$cell_type)
  table <- table[table$target %in% targets, ]
  table$target <- factor(table$target, rev(unique(targets)))
  table$cell_type <- factor(table$cell_type, types)
  table$evidence <- -log10(table$q_value)

  # One overwhelming gene must not wash out the rest.
  limit <- min(max(table$evidence, 2, na.rm = TRUE), 10)
  label <- function(breaks) ifelse(breaks == 10, "10+", breaks)
  ggplot2::ggplot(table, ggplot2::aes(.data$cell_type, .data$target)) +
    ggplot2::geom_tile(ggplot2::aes(fill = .data$evidence), color = "white") +
    ggplot2::geom_point(data = table[which(table$q_value < threshold), ], shape = 21, fill = "white", size = 1.6) +
    scale_sequential("fill", expression(-log[10] ~ q), c(0, limit), labels = label) +
    ggplot2::coord_cartesian(expand = FALSE) +
    ggplot2::labs(
      x = NULL, y = NULL, caption = paste0("Dot: q < ", threshold, ".", if (anyNA(table$q_value)) " Gray: not tested.")
    ) +
    theme_smide() +
    ggplot2::theme(axis.text.x = ggplot2::element_text(angle = 40, hjust = 1))
}

#' @rdname plot_ctsv_heatmap
#' @export
plot_ctsv_pattern <- function(x, target, cell_types = NULL, samples = NULL, threshold = 0.05) {
  check_ctsv_result(x)
  check_string(target, "target")
  check_number(threshold, "threshold", min = 0, max = 1)
  call <- rlang::current_env()
  check_known(target, unique(x$target), "target", "a gene of the result", call)
  analysis <- ctsv_analysis(x, target)
  tests <- rows_of_types(as.data.frame(x)[x$target == target, ], cell_types, call)
  known <- levels(analysis$spots$sample)
  samples <- check_known(samples %||% known, known, "samples", "a sample of the result", call)
  points <- fitted_patterns(analysis, target, tests$cell_type, samples)
  if (is.null(points)) {
    abort_smide("{.val {target}} has no fitted pattern here: its status is {.val {unique(tests$status)}}.", "targets")
  }

  test <- match(points$cell_type, tests$cell_type)
  titles <- sprintf("%s\nq = %.2g", tests$cell_type, tests$q_value)
  points$panel <- factor(titles[test], titles)
  points$significant <- tests$q_value[test] < threshold
  in_scale <- points$log2_fold_change[points$significant | !any(points$significant)]
  limit <- max(stats::quantile(abs(in_scale), 0.98, na.rm = TRUE), 0.5, na.rm = TRUE)
  n_types <- length(unique(test))
  several <- length(unique(points$sample)) > 1
  n_across <- if (several) n_types else ceiling(sqrt(n_types))
  # Thinned spots leave gaps, which larger points close.
  n_points <- max(table(test, points$sample))
  size <- tissue_point_size(n_points, n_across) * if (n_points > max_panel_points / 2) 2 else 1
  ggplot2::ggplot(points, ggplot2::aes(.data$x, .data$y, color = .data$log2_fold_change, alpha = .data$significant)) +
    ggplot2::geom_point(data = function(data) data[is.na(data$log2_fold_change), ], size = size / 3, stroke = 0) +
    ggplot2::geom_point(data = function(data) data[!is.na(data$log2_fold_change), ], size = size, stroke = 0) +
    scale_diverging("color", expression(log[2] ~ "change"), limit) +
    ggplot2::scale_alpha_manual(values = c("TRUE" = 1, "FALSE" = 0.25), guide = "none") +
    (if (several) ggplot2::facet_grid(sample ~ panel) else ggplot2::facet_wrap(~panel, ncol = n_across)) +
    ggplot2::labs(title = target, caption = if (!all(points$significant)) paste("Faded: q is not below", threshold)) +
    theme_tissue()
}

#' @rdname plot_ctsv_heatmap
#' @export
plot.smide_ctsv <- function(x, y = NULL, ...) {
  if (is.null(y)) plot_ctsv_heatmap(x, ...) else plot_ctsv_pattern(x, y, ...)
}

# The patterns are smooth, so a panel gains nothing from more points.
max_panel_points <- 20000

# A row for each spot and type with the fitted log2 fold change, or NULL if nothing was fitted. Each sample is moved
# to the origin, so that all fit the same axes.
fitted_patterns <- function(analysis, target, cell_types, samples) {
  gene <- match(target, analysis$targets)
  spots <- analysis$spots
  origin <- cbind(tapply(spots$x, spots$sample, min), tapply(spots$y, spots$sample, min))
  in_stratum <- function(stratum) {
    types <- analysis$types$cell_type[stratum$types]
    if (!stratum$sample %in% samples || stratum$fit$status[gene] != "ok" || !any(types %in% cell_types)) {
      return(NULL)
    }
    coords <- cbind(spots$x[stratum$columns], spots$y[stratum$columns])
    patterns <- spatial_patterns(coords, analysis$patterns, stratum$max_width)
    slopes <- matrix(stratum$fit$slopes, ncol = length(stratum$fit$pattern))
    # Steps of the golden ratio thin the spots evenly, where a fixed stride would stripe a grid.
    shown <- (seq_len(nrow(coords)) * (sqrt(5) - 1) / 2) %% 1 < max_panel_points / nrow(coords)
    corner <- origin[match(stratum$sample, levels(spots$sample)), ]
    lapply(which(types %in% cell_types), function(index) {
      test <- (gene - 1) * length(types) + index
      basis <- patterns[[stratum$fit$pattern[test]]]$basis
      change <- drop(basis %*% slopes[seq_len(ncol(basis)), test]) / log(2)
      share <- analysis$proportions[stratum$columns, stratum$types[index]] %||% rep(1, length(change))
      change <- replace(change - stats::weighted.mean(change, share), share < min_type_share, NA)
      data.frame(
        x = coords[shown, 1] - corner[[1]], y = coords[shown, 2] - corner[[2]], sample = stratum$sample,
        cell_type = types[index], log2_fold_change = change[shown]
      )
    })
  }
  do.call(rbind, unlist(lapply(analysis$strata, in_stratum), recursive = FALSE))
}

check_ctsv_result <- function(x, call = caller_env()) {
  if (!is.data.frame(x) || !all(c("target", "cell_type", "p_value", "q_value", "status") %in% names(x))) {
    abort_smide("{.arg x} must be a result of {.fn ctsv} with all its columns.", "argument", call = call)
  }
  if (nrow(x) == 0) {
    abort_smide("{.arg x} has no rows, so there is nothing to plot.", "argument", call = call)
  }
}

ctsv_analysis <- function(x, target, call = caller_env()) {
  analysis <- attr(x, "analysis")
  if (!target %in% analysis$targets) {
    abort_smide(
      c(
        "{.arg x} no longer carries the fitted patterns of {.val {target}}.",
        i = "Pass the result of {.fn ctsv} itself, or rows taken from it with {.code result[rows, ]}."
      ),
      "argument",
      call = call
    )
  }
  analysis
}
