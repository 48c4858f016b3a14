#' Volcano plots
#'
#' `volcano()` draws each contrast's log2 fold changes against their p-values, on a reversed log
#' axis. `saveVolcano()` writes the plots to files.
#'
#' Rows without a finite, positive fold change, or with a p-value that is missing or at least 0.9,
#' are left out. A p-value of exactly 0 is drawn above all others.
#'
#' @param smide_results A fit from [smi_de()], or a table with the columns `contrast`, `p.value`,
#'   `fold_change` and `target`. Its other columns stay in the plot's data, to facet on.
#' @param comparison `"one.vs.rest"`, `"one.vs.all"` or `"pairwise"`. If it is not given and the
#'   variable is numeric or has two levels, `"pairwise"`, which is the only one that those have.
#' @param variable The term to plot. By default the fit's `groupVar`, or else its first term.
#' @param targets Genes to plot, or `"all"`.
#' @param bonf The p-value of the horizontal line. By default 0.05 over the number of genes plotted.
#' @param lblsize,text_size Size of the gene labels in mm, and base font size in points.
#' @param titlval Title. By default the contrast.
#' @param sig_color_left,sig_color_right Colors of the genes beyond both lines, on each side.
#' @param fold_change_cutoff The vertical lines are at this fold change and its inverse.
#' @param custom_label_targets Genes to label, besides those with a p-value under `0.9 * bonf`.
#' @param interactive `TRUE` for plotly widgets, `FALSE` for ggplot objects.
#' @param side_label_bool Whether to push the labels of a ggplot to its edges.
#' @param limit_labels Whether, above 50 labels, to keep only those beyond `fold_change_cutoff`.
#' @param volcanoPlot A list of plots from `volcano()`.
#' @param outFolder An existing folder.
#' @return `volcano()` returns a list of plots, named by contrast.
#'
#'   `saveVolcano()` returns the paths invisibly. A ggplot becomes a 7 x 7 inch PNG image, and a
#'   widget a self-contained HTML page, which takes pandoc. The file name is the contrast with a
#'   hyphen for each character that is not a letter or digit. Where that makes names equal, the later
#'   ones end in `_2`, `_3` and so on.
#' @seealso [plot_volcano()] for the results of [spatial_de()].
#' @examples
#' tissue <- simulate_tissue(n_cells = 1000, n_genes = 40, cell_types = 1)
#' fit <- smi_de(tissue$counts, tissue$cells, ~ niche + offset(log(total_counts)), verbose = FALSE)
#' plots <- volcano(fit, "pairwise", interactive = FALSE, text_size = 12)
#' plots[[1]]
#' saveVolcano(plots, tempdir())
#' @export
volcano <- function(smide_results, comparison = "one.vs.rest", variable = NULL, targets = "all", bonf = NULL,
                    lblsize = 4, titlval = NULL, sig_color_left = "blue", sig_color_right = "red",
                    fold_change_cutoff = 1.5, text_size = 20, custom_label_targets = c(), interactive = TRUE,
                    side_label_bool = FALSE, limit_labels = FALSE) {
  check_number(lblsize, "lblsize", min = 0)
  check_number(text_size, "text_size", min = 0, above = TRUE)
  check_number(fold_change_cutoff, "fold_change_cutoff", min = 1)
  if (!is.null(bonf)) check_number(bonf, "bonf", min = 0, max = 1, above = TRUE)
  if (!is.null(titlval)) check_string(titlval, "titlval")
  check_color(sig_color_left, "sig_color_left")
  check_color(sig_color_right, "sig_color_right")
  check_flag(interactive, "interactive")
  check_flag(side_label_bool, "side_label_bool")
  check_flag(limit_labels, "limit_labels")
  if (interactive) rlang::check_installed("plotly", "for interactive plots; `interactive = FALSE` works without it.")

  table <- if (inherits(smide_results, "smide")) {
    fit_volcano_table(smide_results, if (!missing(comparison)) comparison, variable, targets)
  } else {
    given_volcano_table(smide_results, variable, targets)
  }
  contrast_order <- unique(table$contrast)
  table <- plottable_rows(as.data.frame(table))
  bonf <- bonf %||% (0.05 / length(unique(table$target)))

  contrasts <- split(table, factor(table$contrast, contrast_order), drop = TRUE)
  Map(function(rows, contrast) {
    labeled <- rows$p_value < 0.9 * bonf
    if (limit_labels && sum(labeled) > 50) {
      labeled <- labeled & abs(rows$log2_fold_change) > log2(fold_change_cutoff)
    }
    draw_volcano(rows, bonf, fold_change_cutoff,
      labels = rows$target[labeled], pinned = custom_label_targets, title = titlval %||% contrast,
      colors = c(sig_color_left, sig_color_right), label_size = lblsize, text_size = text_size,
      side_labels = side_label_bool, interactive = interactive
    )
  }, contrasts, names(contrasts))
}

check_color <- function(color, arg, call = caller_env()) {
  check_string(color, arg, call = call)
  tryCatch(grDevices::col2rgb(color), error = function(error) {
    abort_smide(c("{.arg {arg}} must be a color, not {.val {color}}.", suggest_name(color, grDevices::colors())),
      "argument",
      call = call
    )
  })
}

fit_volcano_table <- function(fit, comparison, variable, targets, call = caller_env()) {
  variable <- variable %||% fit$groupVar %||% fit$modelterms[1]
  kinds <- if (is.null(comparison)) {
    c("one.vs.rest", "pairwise")
  } else {
    match_choice(comparison, c("one.vs.rest", "one.vs.all", "pairwise"), "comparison", call)
  }
  for (kind in kinds) {
    table <- results(fit, kind, variable, targets)[[1]]
    if (nrow(table) > 0) {
      return(table)
    }
  }
  abort_smide(
    c(
      "The fit has no {.val {kind}} contrasts for {.val {variable}}.",
      i = 'A number, or a factor with two levels, has only {.code comparison = "pairwise"}.'
    ),
    "comparison",
    call = call
  )
}

given_volcano_table <- function(table, variable, targets, call = caller_env()) {
  needed <- c("contrast", "p.value", "fold_change", "target", if (!is.null(variable)) "term")
  if (!is.data.frame(table) || !all(needed %in% names(table))) {
    abort_smide(
      c(
        "{.arg smide_results} must be a fit from {.fn smi_de}, or a table with the columns {.val {needed}}.",
        x = if (is.data.frame(table)) "It lacks {.val {setdiff(needed, names(table))}}.",
        i = if (!is.data.frame(table)) "{.fn results} returns a list of tables: take one with {.code [[1]]}."
      ),
      "argument",
      call = call
    )
  }
  table <- keep_rows_named(as.data.frame(table), "term", variable %||% "all", "variable", call)
  keep_rows_named(table, "target", targets, "targets", call)
}

keep_rows_named <- function(table, column, wanted, arg, call) {
  if ("all" %in% wanted) {
    return(table)
  }
  present <- as.character(table[[column]])
  table[present %in% check_known(wanted, present, arg, "a value in the table", call), , drop = FALSE]
}

plottable_rows <- function(table, call = caller_env()) {
  p <- table[["p.value"]]
  fold_change <- table[["fold_change"]]
  rows <- if (is.numeric(p) && is.numeric(fold_change)) {
    which(p >= 0 & p < 0.9 & is.finite(fold_change) & fold_change > 0 & !is.na(table[["contrast"]]))
  }
  if (length(rows) == 0) {
    abort_smide(
      "Nothing to plot: no row has a numeric {.field p.value} under 0.9 and a positive {.field fold_change}.",
      "empty",
      call = call
    )
  }
  table <- table[rows, , drop = FALSE]
  table$p_value <- p[rows]
  table$log2_fold_change <- log2(fold_change[rows])
  table
}

# Draws a data frame with a finite `log2_fold_change` and a `p_value` for each `target`. The genes
# in `labels` are named where there is room, and those in `pinned` always.
draw_volcano <- function(table, p_cutoff, fold_change_cutoff, labels, pinned, title, colors, label_size, text_size,
                         side_labels = FALSE, interactive = FALSE) {
  as_text <- if (interactive) plotly_text else identity
  cutoff <- log2(fold_change_cutoff)
  beyond <- table$p_value < p_cutoff & abs(table$log2_fold_change) > cutoff
  table$.side <- ifelse(beyond, ifelse(table$log2_fold_change < 0, "down", "up"), "neither")
  table$.height <- p_heights(table$p_value, max(-log10(p_cutoff), 1))
  table$.label <- as_text(as.character(table$target))
  table$.hover <- sprintf("%s<br>Fold change: %.3g<br>p: %.3g", table$.label, 2^table$log2_fold_change, table$p_value)

  plot <- ggplot2::ggplot(table, ggplot2::aes(.data$log2_fold_change, .data$.height, text = .data$.hover)) +
    ggplot2::geom_hline(yintercept = -log10(p_cutoff), linetype = "dashed", color = "gray40") +
    ggplot2::geom_vline(xintercept = c(-cutoff, cutoff), linetype = "dashed", color = "gray40") +
    ggplot2::geom_point(ggplot2::aes(color = .data$.side), alpha = 0.8) +
    ggplot2::scale_color_manual(values = c(down = colors[[1]], neither = "gray65", up = colors[[2]]), guide = "none") +
    ggplot2::scale_x_continuous(expand = ggplot2::expansion(if (side_labels) 0.3 else 0.1)) +
    scale_p_value() +
    ggplot2::labs(x = "log2 fold change", y = "p-value", title = as_text(title)) +
    theme_smide(text_size)

  if (interactive) {
    return(volcano_widget(plot, table[table$target %in% c(as.character(labels), pinned), ], label_size, text_size))
  }
  plot + volcano_labels(table, labels, pinned, label_size, side_labels)
}

# Up to 50 labels always fit. Of more, ggrepel keeps those with room, and the pinned ones get a layer of their own.
volcano_labels <- function(table, labels, pinned, label_size, side_labels) {
  layer <- function(shown, max_overlaps, ...) {
    ggrepel::geom_text_repel(ggplot2::aes(label = .data$.label),
      data = table[shown, , drop = FALSE], size = label_size, max.overlaps = max_overlaps,
      segment.color = "gray60", min.segment.length = 0.3, ...
    )
  }
  is_pinned <- table$target %in% pinned
  shown <- is_pinned | table$target %in% labels
  if (side_labels) {
    edge <- 1.15 * max(abs(table$log2_fold_change))
    sides <- split(which(shown), ifelse(table$log2_fold_change[shown] < 0, -1, 1))
    return(Map(function(rows, side) {
      layer(rows, Inf, nudge_x = side * edge - table$log2_fold_change[rows], direction = "y", hjust = (1 - side) / 2)
    }, sides, as.numeric(names(sides))))
  }
  if (sum(shown) <= 50) list(layer(shown, Inf)) else list(layer(shown & !is_pinned, 10), layer(is_pinned, Inf))
}

# Old versions of plotly.js look for tags after they decode entities; a zero-width space stops that.
plotly_text <- function(text) {
  gsub("&lt;", "&lt;\u200b", htmltools::htmlEscape(text), fixed = TRUE)
}

# plotly cannot draw ggrepel's layers, so the labels sit just above their points.
volcano_widget <- function(plot, labeled, label_size, text_size) {
  widget <- plotly::hide_legend(plotly::ggplotly(plot, tooltip = "text"))
  # Debian's plotly.js is old: it takes titles only as strings, and draws nothing if buttons are added by name.
  widget$x$config$modeBarButtonsToAdd <- NULL
  widget <- plotly::layout(widget,
    title = plot$labels$title, xaxis = list(title = plot$labels$x), yaxis = list(title = plot$labels$y),
    margin = list(t = 5 * text_size, l = 7 * text_size)
  )
  if (nrow(labeled) == 0) {
    return(widget)
  }
  plotly::add_text(widget,
    x = labeled$log2_fold_change, y = labeled$.height, text = labeled$.label, textposition = "top center",
    textfont = list(size = label_size * ggplot2::.pt), hoverinfo = "skip", inherit = FALSE
  )
}

#' @rdname volcano
#' @export
saveVolcano <- function(volcanoPlot, outFolder) { # nolint: object_name_linter.
  is_plot <- function(plot) inherits(plot, c("ggplot", "plotly"))
  if (!is.list(volcanoPlot) || is_plot(volcanoPlot) || !rlang::is_named(volcanoPlot) ||
    !all(vapply(volcanoPlot, is_plot, logical(1)))) {
    abort_smide("{.arg volcanoPlot} must be a named list of plots, as {.fn volcano} returns.", "argument")
  }
  check_string(outFolder, "outFolder")
  if (!dir.exists(outFolder)) {
    abort_smide(c("The folder {.path {outFolder}} does not exist.", i = "Make it with {.fn dir.create}."), "file")
  }
  is_widget <- vapply(volcanoPlot, inherits, logical(1), "plotly")
  files <- paste0(distinct_file_names(names(volcanoPlot)), ifelse(is_widget, ".html", ".png"))
  paths <- file.path(outFolder, files)
  for (i in seq_along(paths)) {
    save_plot(volcanoPlot[[i]], paths[i])
  }
  invisible(paths)
}

# It draws in a temporary folder, because graphics devices read a % in a path as a page number.
# The seed is for ggrepel and htmlwidgets, which draw random numbers.
save_plot <- function(plot, path, call = caller_env()) {
  draft <- file.path(withr::local_tempdir(), if (inherits(plot, "plotly")) "plot.html" else "plot.png")
  with_fixed_seed(1, {
    if (inherits(plot, "plotly")) {
      htmlwidgets::saveWidget(plot, draft, title = "Volcano plot")
    } else {
      ggplot2::ggsave(draft, plot, width = 7, height = 7, units = "in")
    }
  })
  if (!suppressWarnings(file.copy(draft, path, overwrite = TRUE))) {
    abort_smide(c("Could not write {.path {path}}.", i = "Check the folder's permissions and free space."), "file",
      call = call
    )
  }
}

# Names that differ only in case are one file on macOS and Windows.
distinct_file_names <- function(contrasts) {
  names <- strtrim(gsub("[^\\p{L}\\p{N}]", "-", as_utf8(contrasts), perl = TRUE), 120)
  copy <- data.table::rowid(tolower(names))
  later <- copy > 1
  names[later] <- paste0(names[later], "_", copy[later])
  if (any(later)) {
    inform_smide(
      "{.val {contrasts[later]}} would share a file name with another plot; saving as {.file {names[later]}}.", "file"
    )
  }
  names
}
