#' Plot a gene on the tissue
#'
#' Maps one gene in the cells of one type: the predictor that was tested, the gene's expression, the spatial field
#' that the model predicts, and the Pearson residuals. The other cells are gray. Spots also get a map of
#' the type's share, and their expression is that of all their types.
#' Structure that is left in the residuals is something that the model missed. A field that looks like the predictor
#' means that the two compete to explain the gene.
#'
#' The gene is fitted again for the last two, even if it was not tested. Expression is scaled to the mean
#' library size. Above 30,000 cells, the map is made of small squares: each shows its most common level of the
#' predictor, its mean expression and field, and its residuals' sum over the root of their number.
#'
#' @param x A result of [spatial_de()].
#' @param target One gene.
#' @param cell_type The type to show. The default is the one in which the gene has its smallest p-value.
#' @param samples The samples to show. The default is the four with the most cells of the type.
#' @param show Which maps to draw.
#' @param threads The number of threads. The default is every core that R may use.
#' @param unit The unit of the coordinates, such as `"mm"`, for the scale bar.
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
                      show = c("predictor", "expression", "field", "residual"), threads = NULL, unit = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  x <- check_spatial_de(x, call)
  target <- one_target(x, target, call)
  x <- fit_of_gene(x, target)
  if (!is.null(unit)) check_string(unit, "unit")
  kinds <- c("predictor", "expression", "field", "residual")
  show <- unique(vapply(as.list(show), match_choice, "", choices = kinds, arg = "show", call = call))
  cell_type <- choose_model(x, cell_type %||% strongest_type(x, target), NULL, call)$labels$cell_type
  x$tissue$counts <- local_spool(x$tissue$counts, match(target, rownames(x$tissue$counts)), call = call)
  cells <- gene_cells(x, target, cell_type, samples, any(kinds[3:4] %in% show), resolve_threads(threads), call)
  if (has_spots(x$tissue) && length(show) > 1) show <- append(show, "share", 1)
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
  tissue <- in_samples(tissue_cells(x), levels(cells$sample))
  frames <- sample_frames(tissue)
  tissue <- at_origin(tissue, frames)
  others <- bin_cells(tissue[!tissue$cell %in% cells$cell, ], n_across)
  points <- bin_cells(at_origin(cells, frames), n_across)
  titles <- c(
    predictor = wrap_text(attr(cells, "predictor")), share = "Share of the type",
    expression = if (has_spots(x$tissue)) "Whole spots" else "Expression",
    field = "Predicted field", residual = "Residuals"
  )
  maps <- lapply(drawn, function(kind) {
    tissue_map(points, others, kind, x$settings$family, n_across) + scale_bar(tissue, unit, n_across) +
      ggplot2::labs(subtitle = titles[[kind]]) +
      (if (n_samples > 1) sample_panels(in_grid = length(drawn) > 1, named = kind == drawn[1]))
  })
  caption <- c(if (nrow(others) > 0) paste0("Gray: other ", place_noun(x), "s."), attr(cells, "caption"))
  labels <- list(title = wrap_text(paste(gene_names(x, target), "in", cell_type), 50), caption = as_caption(caption))
  if (length(maps) == 1) {
    return(maps[[1]] + do.call(ggplot2::labs, labels))
  }
  patchwork::wrap_plots(maps, ncol = n_columns) +
    patchwork::plot_annotation(labels$title, caption = labels$caption, theme = theme_smide())
}

# `fitted_cells()` in the chosen samples, with the gene's `expression`, and its `field` and `residual` if `refit`.
gene_cells <- function(x, target, cell_type, samples, refit, threads, call) {
  cells <- fitted_cells(x, cell_type)
  known <- levels(droplevels(cells$sample))
  shown <- samples %||% largest_samples(cells$sample, max_default_samples)
  shown <- unique(check_known(shown, known, "samples", "a sample with fitted cells of this type", call))
  is_partial <- is.null(samples) && length(shown) < length(known)
  labels <- list(
    predictor = attr(cells, "predictor"),
    caption = if (is_partial) sprintf("The %d largest of %d samples.", length(shown), length(known))
  )
  cells <- in_samples(cells, shown)
  cells$cell_ID <- x$tissue$ids[cells$cell]
  counts <- read_genes(x$tissue$counts, match(target, rownames(x$tissue$counts)))
  cells$expression <- (as.vector(counts) * library_scale(x$tissue$library_size))[cells$cell]
  if (refit) {
    models <- x$models[model_label(x$models, "cell_type") == cell_type]
    models <- models[model_label(models, "sample") %in% c(NA, shown)]
    fitted <- do.call(rbind, lapply(models, gene_on_tissue, fit = x, target = target, threads = threads))
    cells[c("field", "residual")] <- fitted[match(cells$cell_ID, fitted$cell_ID), c("field", "residual")]
  }
  rlang::inject(structure(cells, !!!labels))
}

# `points` and `others` are from `bin_cells()`.
tissue_map <- function(points, others, kind, family, n_across) {
  aesthetic <- cell_aesthetic(points)
  values <- points[[kind]]
  is_linear <- family == "gaussian"
  if (kind == "field" && !is_linear) values <- values / log(2)
  # A few extreme cells must not wash out the rest.
  high <- function(least) max(stats::quantile(abs(values), 0.99, na.rm = TRUE, names = FALSE), least)
  scale <- switch(kind,
    predictor = if (is.factor(values)) scale_levels(aesthetic, levels(values)) else scale_sequential(aesthetic, NULL),
    share = scale_sequential(aesthetic, NULL, c(0, NA)),
    expression = scale_sequential(aesthetic, "Counts", c(0, high(min(1, max(values, na.rm = TRUE))))),
    field = scale_diverging(aesthetic, if (is_linear) "Counts" else expression(log[2]), high(0.25)),
    residual = scale_diverging(aesthetic, "SDs", 3)
  )
  points$value <- values
  if (aesthetic == "color" && kind %in% c("expression", "residual")) points <- points[order(abs(values)), ]
  size <- tissue_point_size(max(table(points$sample)), 1.3 * n_across)
  others_size <- min(size, tissue_point_size(max(table(points$sample) + table(others$sample)), 1.3 * n_across))
  ggplot2::ggplot(points, ggplot2::aes(.data$x, .data$y)) +
    (if (nrow(others) > 0) cell_layer(others, others_size, other_cells_color)) +
    cell_layer(points, min(size, 2 * others_size)) +
    scale +
    theme_tissue()
}
