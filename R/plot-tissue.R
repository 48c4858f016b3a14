#' Plot a gene on the tissue
#'
#' Maps one gene in the cells of one type: the predictor that was tested, the gene's expression, the spatial field
#' that the model predicts, and the Pearson residuals.
#' Structure that is left in the residuals is something that the model missed. A field that looks like the predictor
#' means that the two compete to explain the gene.
#'
#' The gene is fitted again for the plot, even if the overlap filter left it out. Expression is scaled to the mean
#' library size. Above 30,000 cells, the map is made of small squares: each shows its most common level of the
#' predictor, its mean expression and field, and its residuals' sum over the root of their number.
#'
#' @param x A result of [spatial_de()].
#' @param target One gene.
#' @param cell_type The type to show. The default is the one in which the gene has its smallest p-value.
#' @param samples The samples to show. The default is the four with the most cells of the type.
#' @param show Which maps to draw.
#' @param threads The number of threads. The default is every core that R may use.
#' @return A ggplot for one map; otherwise a patchwork of them, which prints and saves as a ggplot does.
#' @family plots
#' @examples
#' tissue <- simulate_tissue(n_cells = 3000, n_genes = 30)
#' fit <- spatial_de(
#'   tissue$counts, ~niche, metadata = tissue$cells, cell_types = "macrophage", threads = 1
#' )
#' result <- as.data.frame(fit)
#' plot_gene(fit, result$target[which.min(result$p_value)], threads = 1)
#' @export
plot_gene <- function(x, target, cell_type = NULL, samples = NULL,
                      show = c("predictor", "expression", "field", "residual"), threads = NULL) {
  call <- rlang::current_env()
  check_spatial_de(x, call)
  check_string(target, "target")
  check_known(target, x$targets, "target", "a gene of the fit", call)
  kinds <- c("predictor", "expression", "field", "residual")
  show <- unique(vapply(as.list(show), match_choice, "", choices = kinds, arg = "show", call = call))
  cell_type <- choose_model(x, cell_type %||% strongest_type(x, target), NULL, call)$labels$cell_type
  cells <- gene_cells(x, target, cell_type, samples, resolve_threads(threads), call)
  drawn <- Filter(function(kind) !all(is.na(cells[[kind]])), show)
  if (length(drawn) == 0) {
    abort_smide(
      c(
        "There is nothing in {.arg show} to draw for {.val {target}}.",
        i = "A field needs a spatial model, and both it and the residuals need a gene that can be fitted."
      ),
      "empty"
    )
  }
  # Several samples make a grid, with a column for each kind of map.
  n_samples <- nlevels(cells$sample)
  n_columns <- if (n_samples > 1) length(drawn) else min(length(drawn), 2)
  n_across <- max(n_columns, if (length(drawn) > 1) n_samples else ceiling(sqrt(n_samples)))
  points <- bin_cells(at_origin(cells), n_across)
  titles <- c(
    predictor = attr(cells, "predictor"), expression = "Expression", field = "Predicted field", residual = "Residuals"
  )
  maps <- lapply(drawn, function(kind) {
    tissue_map(points, kind, x$settings$family, n_across) + ggplot2::labs(subtitle = titles[[kind]]) +
      (if (n_samples > 1) sample_panels(in_grid = length(drawn) > 1, named = kind == drawn[1]))
  })
  labels <- list(title = paste(target, "in", cell_type), caption = attr(cells, "caption"))
  if (length(maps) == 1) {
    return(maps[[1]] + do.call(ggplot2::labs, labels))
  }
  patchwork::wrap_plots(maps, ncol = n_columns) +
    patchwork::plot_annotation(labels$title, caption = labels$caption, theme = theme_smide())
}

# NULL if no type has a test.
strongest_type <- function(x, target) {
  p_values <- vapply(x$models, function(one) {
    min(tidy_contrasts(subset_model_fit(one$fit, match(target, x$targets)))$p_value, Inf, na.rm = TRUE)
  }, 0)
  if (any(is.finite(p_values))) x$models[[which.min(p_values)]]$labels$cell_type
}

max_default_samples <- 4

# `gene_on_tissue()` with the `predictor`, for the cells of one type in the chosen samples.
gene_cells <- function(x, target, cell_type, samples, threads, call) {
  models <- x$models[model_label(x$models, "cell_type") == cell_type]
  sizes <- table(droplevels(x$tissue$sample[unlist(lapply(models, `[[`, "cells"))]))
  shown <- if (is.null(samples)) names(sizes)[rank(-sizes, ties.method = "first") <= max_default_samples] else samples
  shown <- unique(check_known(shown, names(sizes), "samples", "a sample with fitted cells of this type", call))
  models <- models[model_label(models, "sample") %in% c(NA, shown)]
  predictors <- lapply(models, function(one) reported_predictor(one$fit$model))
  cells <- do.call(rbind, lapply(models, gene_on_tissue, fit = x, target = target, threads = threads))
  cells$predictor <- unlist(predictors)
  cells$sample <- factor(cells$sample, shown)
  is_partial <- is.null(samples) && length(shown) < length(sizes)
  caption <- if (is_partial) sprintf("The %d largest of %d samples", length(shown), length(sizes))
  structure(cells[!is.na(cells$sample), , drop = FALSE], caption = caption, predictor = attr(predictors[[1]], "label"))
}

# For each modeled cell, the first predictor: a factor, or else the first column that it has in the design, with that
# column's name as the attribute `label`.
reported_predictor <- function(model) {
  name <- model$terms[[1]][1]
  if (name %in% names(model$levels)) {
    levels <- factor(model$levels[[name]], model$levels[[name]])
    return(structure(levels[model$strata$codes[model$strata$of_cell, name]], label = name))
  }
  design <- model$design
  terms <- which(vapply(model$design_terms, function(predictors) name %in% predictors, TRUE))
  column <- match(TRUE, design$columns$term[!design$columns$by_gene] %in% terms)
  # The stored columns are the user's times `basis`.
  unit <- replace(numeric(ncol(design$basis)), column, 1)
  weights <- solve(design$basis, unit, tol = 0)
  values <- drop(design$indicators %*% weights)[model$strata$of_cell] + drop(design$values %*% weights[design$numeric])
  structure(values, label = design$columns$name[!design$columns$by_gene][column])
}

# Moves each sample to the origin, so that all fit the same axes.
at_origin <- function(cells) {
  for (axis in c("x", "y")) cells[[axis]] <- cells[[axis]] - stats::ave(cells[[axis]], cells$sample, FUN = min)
  cells
}

max_drawn_cells <- 30000

# Past `max_drawn_cells`, points would hide one another. The cells are then pooled in squares that hold five on
# average, or more if those would be too small to see. The column `side` marks such a table.
bin_cells <- function(cells, n_across) {
  if (nrow(cells) <= max_drawn_cells) {
    return(cells)
  }
  area <- sum(tapply(cells$x, cells$sample, max) * tapply(cells$y, cells$sample, max))
  side <- max(sqrt(5 * area / nrow(cells)), max(cells$x, cells$y) * n_across / 400)
  cells[c("x", "y")] <- side * floor(cells[c("x", "y")] / side)
  bin <- combination_codes(cells[c("sample", "x", "y")])
  n_cells <- tabulate(bin)
  total <- function(values) as.vector(rowsum(values, bin))
  bins <- cells[match(seq_along(n_cells), bin), c("sample", "x", "y")]
  bins$predictor <- if (is.factor(cells$predictor)) {
    pair <- combination_codes(list(bin, cells$predictor))
    commonest_first <- order(bin, -tabulate(pair)[pair])
    cells$predictor[commonest_first[!duplicated(bin[commonest_first])]]
  } else {
    total(cells$predictor) / n_cells
  }
  cbind(bins,
    expression = total(cells$expression) / n_cells, field = total(cells$field) / n_cells,
    residual = total(cells$residual) / sqrt(n_cells), side = side
  )
}

tissue_map <- function(points, kind, family, n_across) {
  is_binned <- "side" %in% names(points)
  aesthetic <- if (is_binned) "fill" else "color"
  values <- points[[kind]]
  is_linear <- family == "gaussian"
  if (kind == "field" && !is_linear) values <- values / log(2)
  # A few extreme cells must not wash out the rest.
  high <- function(least) max(stats::quantile(abs(values), 0.99, na.rm = TRUE, names = FALSE), least)
  scale <- switch(kind,
    predictor = if (is.factor(values)) scale_levels(aesthetic, levels(values)) else scale_sequential(aesthetic, NULL),
    expression = scale_sequential(aesthetic, "Counts", c(0, high(min(1, max(values))))),
    field = scale_diverging(aesthetic, if (is_linear) "Counts" else expression(log[2]), high(0.25)),
    residual = scale_diverging(aesthetic, "SDs", 3)
  )
  points$value <- values
  if (!is_binned && kind %in% c("expression", "residual")) points <- points[order(abs(values)), , drop = FALSE]
  layer <- if (is_binned) {
    # The overlap hides the seams.
    ggplot2::geom_tile(ggplot2::aes(fill = .data$value), width = 1.2 * points$side[1], height = 1.2 * points$side[1])
  } else {
    size <- tissue_point_size(max(table(points$sample)), 1.3 * n_across)
    ggplot2::geom_point(ggplot2::aes(color = .data$value), size = size, shape = 16, stroke = 0)
  }
  ggplot2::ggplot(points, ggplot2::aes(.data$x, .data$y)) +
    layer +
    scale +
    theme_tissue()
}

sample_panels <- function(in_grid, named) {
  if (!in_grid) {
    return(ggplot2::facet_wrap(~sample))
  }
  list(
    ggplot2::facet_wrap(~sample, ncol = 1, strip.position = "left"),
    ggplot2::theme(
      legend.position = "bottom", legend.direction = "vertical", legend.justification = "top",
      legend.key.height = ggplot2::unit(0.7, "lines"), plot.title.position = "panel"
    ),
    if (!named) ggplot2::theme(strip.text.y.left = ggplot2::element_blank())
  )
}
