#' Map the niches, and name them after their cells
#'
#' `plot_niches()` draws the niches on the tissue, above a table of the cell types in each.
#'
#' `name_niches()` renames each niche after its most common cell types, as in `"tumor"` or `"fibroblast + T_cell"`. A
#' type that makes up two thirds of a niche names it alone. Niches that would share a name get one more type each, up to
#' three, and then a number.
#'
#' @inheritParams count_neighbors
#' @param niches The column of `x` with the niches, or a label for each cell, as from [find_niches()].
#' @param samples The samples to map. The default is the four largest. The table counts the cells of all samples.
#' @param unit The unit of the coordinates, such as `"mm"`, for the scale bar.
#' @return `plot_niches()` returns a patchwork, which prints and saves as a ggplot does. `name_niches()` returns a
#'   factor in the order of the cells of `x`.
#' @family plots
#' @examples
#' cells <- simulate_tissue(n_cells = 3000, n_genes = 20)$cells
#' cells$found <- name_niches(cells, find_niches(cells, k = 3))
#' levels(cells$found)
#' plot_niches(cells, "found", unit = "mm")
#' @export
plot_niches <- function(x, niches = "niche", cell_type = "cell_type", sample = NULL, coords = NULL, samples = NULL,
                        unit = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  if (!is.null(unit)) check_string(unit, "unit")
  source <- read_cells(x, coords = coords, sample = sample)
  niche <- niche_labels(source, niches, call)
  counts <- table(niche, cell_types(source$table, cell_type, "cell_type", call))
  known <- levels(source$sample)
  shown <- samples %||% largest_samples(source$sample, max_default_samples)
  shown <- check_known(shown, known, "samples", "a sample of the data", call)
  cells <- data.frame(x = source$coords[, 1], y = source$coords[, 2], sample = source$sample, predictor = niche)
  cells <- at_origin(in_samples(cells, unique(shown)))
  n_across <- ggplot2::wrap_dims(nlevels(cells$sample))[2]
  points <- bin_cells(cells, n_across)
  points$value <- points$predictor
  map <- ggplot2::ggplot(points, ggplot2::aes(.data$x, .data$y)) +
    cell_layer(points, tissue_point_size(max(table(points$sample)), 1.3 * n_across)) +
    scale_levels(cell_aesthetic(points), levels(niche), "Niche") +
    scale_bar(cells, unit, n_across) +
    (if (nlevels(cells$sample) > 1) sample_panels(in_grid = FALSE)) +
    theme_tissue()
  is_partial <- is.null(samples) && length(shown) < length(known)
  patchwork::wrap_plots(map, patchwork::wrap_elements(full = composition_tiles(counts)),
    ncol = 1, heights = c(10, min(10, 3.5 + 0.5 * nlevels(niche)))
  ) +
    patchwork::plot_annotation(
      caption = if (is_partial) sprintf("Mapped: the %d largest of %d samples.", length(shown), length(known)),
      theme = theme_smide()
    )
}

#' @rdname plot_niches
#' @export
name_niches <- function(x, niches = "niche", cell_type = "cell_type", sample = NULL, coords = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
  source <- read_cells(x, coords = coords, sample = sample)
  niche <- niche_labels(source, niches, call)
  counts <- table(niche, cell_types(source$table, cell_type, "cell_type", call))
  n_named <- ifelse(apply(counts, 1, max) >= 2 / 3 * rowSums(counts), 1, 2)
  repeat {
    names <- vapply(seq_len(nrow(counts)), function(row) {
      common <- utils::head(order(-counts[row, ]), min(n_named[row], sum(counts[row, ] > 0)))
      if (length(common) == 0) levels(niche)[row] else paste(colnames(counts)[common], collapse = " + ")
    }, "")
    is_lengthened <- names %in% names[duplicated(names)] & n_named < 3
    if (!any(is_lengthened)) break
    n_named <- n_named + is_lengthened
  }
  is_shared <- names %in% names[duplicated(names)]
  levels(niche) <- make.unique(ifelse(is_shared, paste(names, data.table::rowid(names)), names))
  in_input_order(niche, source)
}

# The niche of each of the `source`'s cells, as a factor.
niche_labels <- function(source, niches, call) {
  if (rlang::is_string(niches)) {
    niches <- cell_column(source$table, niches, "niches", call)
  } else if (is.atomic(niches) && length(niches) == source$n_rows) {
    niches <- niches[source$rows]
  } else {
    abort_smide("{.arg niches} must name a column, or label all {source$n_rows} cells.", "argument", call = call)
  }
  niche <- as_labels(niches)
  if (!nlevels(niche) %in% 1:100) {
    abort_smide("{.arg niches} must have 1 to 100 labels, not {nlevels(niche)}.", "argument", call = call)
  }
  niche
}

# `counts` is niches x types. Past 16 types, those that are rare in every niche are joined.
composition_tiles <- function(counts) {
  shares <- counts / pmax(rowSums(counts), 1)
  is_shown <- rank(-apply(shares, 2, max), ties.method = "first") <= 16
  others <- if (!all(is_shown)) rowSums(shares[, !is_shown, drop = FALSE])
  shares <- cbind(shares[, is_shown, drop = FALSE], `(others)` = others)
  tiles <- data.frame(niche = factor(-c(row(shares))), type = factor(c(col(shares))), percent = 100 * c(shares))
  niches <- sprintf("%s (%s)", rownames(counts), formatC(rowSums(counts), format = "d", big.mark = ","))
  ggplot2::ggplot(tiles, ggplot2::aes(.data$type, .data$niche)) +
    ggplot2::geom_tile(ggplot2::aes(fill = .data$percent), color = "white") +
    ggplot2::geom_text(ggplot2::aes(label = round(.data$percent), color = .data$percent > 50), size = 2.8) +
    scale_of_colors(c("white", "grey15"), "fill", NULL, c(0, 100), guide = "none") +
    ggplot2::scale_color_manual(values = c(`FALSE` = "black", `TRUE` = "white"), guide = "none") +
    ggplot2::scale_x_discrete(NULL, labels = wrap_text(colnames(shares), 16), expand = c(0, 0)) +
    ggplot2::scale_y_discrete(NULL, labels = wrap_text(rev(niches), 40), expand = c(0, 0)) +
    ggplot2::labs(subtitle = "Cell types in each niche (%), with its number of cells") +
    theme_smide() +
    (if (sum(pmin(nchar(colnames(shares)), 16)) > 45) upright_labels())
}
