# What several plots share: choosing rows and models, titles of panels, points and gene names.

# Returns the fit in the current format.
check_spatial_de <- function(x, call) {
  if (!inherits(x, "smide_spatial_de")) {
    abort_smide("{.arg x} must be a result of {.fn spatial_de}, not {describe_value(x)}.", "argument", call = call)
  }
  current_format(x, call)
}

rows_of_types <- function(table, cell_types, call, arg = "cell_types") {
  if (is.null(cell_types)) {
    return(table)
  }
  cell_types <- check_known(cell_types, as.character(table[["cell_type"]]), arg, "a cell type of the result", call)
  table[table$cell_type %in% cell_types, , drop = FALSE]
}

model_label <- function(models, name) vapply(models, function(one) one$labels[[name]] %||% NA_character_, "")

# The model of `x` with the most cells, among those of the type and sample that are named.
choose_model <- function(x, cell_type, sample, call) {
  models <- x$models
  wanted <- list(cell_type = cell_type, sample = sample)
  for (name in names(Filter(Negate(is.null), wanted))) {
    value <- as_ids(wanted[[name]])
    check_string(value, name, call)
    labels <- model_label(models, name)
    check_known(value, unique(labels[!is.na(labels)]), name, "one that has a model of its own", call)
    models <- models[labels == value]
  }
  models[[which.max(vapply(models, function(one) length(one$cells), 0L))]]
}

one_target <- function(x, target, call) {
  check_string(target, "target", call)
  some_targets(x, target, 1, call, "target")
}

# The ids of the genes that the user names, by id or by symbol.
some_targets <- function(x, targets, most, call, arg = "targets") {
  targets <- fit_targets(x, targets, arg, call)
  if (length(targets) > most) {
    abort_smide("{.arg {arg}} names {length(targets)} genes; the limit is {most}.", "argument", call = call)
  }
  targets
}

some_types <- function(x, cell_types, call) {
  unique(check_known(cell_types, unique(model_label(x$models, "cell_type")), "cell_types", "a tested cell type", call))
}

gene_names <- function(x, targets) target_symbols(x, targets) %||% targets

# The symbol of each row's gene, or else its id.
row_genes <- function(table) {
  ids <- as.character(table$target)
  data.table::fcoalesce(as.character(table[["symbol"]] %||% ids), ids)
}

# The type in which a gene has its smallest p-value, or NULL if no type has a test.
strongest_type <- function(x, target) {
  x <- fit_of_gene(x, target)
  p_values <- vapply(x$models, function(one) {
    min(tidy_contrasts(subset_model_fit(one$fit, match(target, x$targets)))$p_value, Inf, na.rm = TRUE)
  }, 0)
  if (any(is.finite(p_values))) x$models[[which.min(p_values)]]$labels$cell_type
}

# What a fold change above and below zero means in each row of `table`, as a list of `up` and `down`.
side_labels <- function(table) {
  sides <- lapply(c("numerator", "denominator"), function(name) table[[name]] %||% rep(NA, nrow(table)))
  is_slope <- is.na(sides[[1]])
  is_rest <- sides[[2]] %in% c("rest", "all")
  sides <- lapply(sides, level_phrase, table[["term"]] %||% "level")
  list(
    up = ifelse(is_slope, paste("Rises with", table[["contrast"]]), paste("Higher in", sides[[1]])),
    down = ifelse(is_slope, paste("Falls with", table[["contrast"]]),
      ifelse(is_rest, paste("Lower in", sides[[1]]), paste("Higher in", sides[[2]]))
    )
  )
}

# Neither "Higher in near tumor" nor "Higher in 3" would read.
level_phrase <- function(levels, term) {
  prefix <- ifelse(grepl("^[0-9]+$", levels), paste0(term, " "), "")
  ifelse(grepl(" ", levels), sprintf('"%s"', levels), paste0(prefix, levels))
}

# The fold changes by which to rank and draw genes.
shown_fold_changes <- function(table) {
  plain <- as.double(table[["log2_fold_change"]] %||% rep(NA, nrow(table)))
  data.table::fcoalesce(as.double(table[["log2_fold_change_shrunk"]] %||% plain), plain)
}

# The labels that vary between rows make each row's `panel`; the others make the `shared` title.
panel_titles <- function(table, columns = c("cell_type", "sample", "contrast", "by")) {
  labels <- Filter(function(values) !all(is.na(values)), table[intersect(columns, names(table))])
  varies <- vapply(labels, data.table::uniqueN, 0L) > 1
  panel <- do.call(paste, c(unname(labels[varies]), sep = "\n"))
  if (!any(varies)) panel <- character(nrow(table))
  shared <- vapply(labels[!varies], function(values) as.character(values[1]), "")
  list(panel = factor(panel, unique(panel)), shared = if (length(shared) > 0) paste(shared, collapse = ": "))
}

# Which rows to name. `labels` is genes, or a number: that many of each panel's `eligible` rows, lowest `rank` first.
is_labeled <- function(table, labels, eligible, rank, call) {
  if (is.character(labels) || is.factor(labels)) {
    return(table$target %in% labels | row_genes(table) %in% labels)
  }
  check_number(labels, "labels", min = 0, whole = TRUE, call = call)
  rows <- which(eligible)[order(rank[which(eligible)])]
  seq_len(nrow(table)) %in% rows[data.table::rowid(table$panel[rows]) <= labels]
}

# Panels by the column `panel`, with titles that fit a figure 7 inches wide.
wrapped_panels <- function(panel, ...) {
  n_columns <- ggplot2::wrap_dims(nlevels(panel))[2]
  labeller <- ggplot2::as_labeller(function(titles) wrap_text(titles, max(12, 72 %/% n_columns)))
  if (nlevels(panel) > 1) ggplot2::facet_wrap(~panel, labeller = labeller, ...)
}

# Points in the `colors` of their `class`, the neutral ones underneath.
classed_points <- function(colors, n_per_panel) {
  neutral_first <- function(data) data[order(colors[as.character(data$class)] != neutral_color), , drop = FALSE]
  list(
    ggplot2::geom_point(ggplot2::aes(color = .data$class),
      data = neutral_first, size = if (n_per_panel > 1500) 0.9 else 1.6, shape = 16
    ),
    ggplot2::scale_color_manual(NULL, values = colors, guide = ggplot2::guide_legend(override.aes = list(size = 2.5)))
  )
}

gene_labels <- function(table) {
  table$gene <- row_genes(table)
  ggrepel::geom_text_repel(ggplot2::aes(label = .data$gene),
    data = table, size = 2.8, max.overlaps = Inf, max.iter = 2000, segment.color = "grey55", segment.size = 0.3,
    min.segment.length = 0.2, box.padding = 0.3
  )
}

# `-log10(p)`. A p-value of 0 is drawn above all others, and above `least`.
p_heights <- function(p_values, least = 1) {
  heights <- -log10(p_values)
  replace(heights, p_values == 0, 1.05 * max(heights[p_values > 0], least))
}

# The axis holds -log10(p) and reads as p.
scale_p_value <- function(headroom = 0.08) {
  ggplot2::scale_y_continuous("p-value",
    breaks = function(limits) unique(round(pretty(limits))),
    labels = function(heights) ifelse(heights <= 3, sprintf("%g", 10^-heights), sprintf("1e-%g", heights)),
    limits = c(0, NA), expand = ggplot2::expansion(c(0.02, headroom))
  )
}
