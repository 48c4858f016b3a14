# What a result of `ctsv()` holds about one gene, spot by spot. Results in format 1 have no counts, and the paper's
# patterns in place of surfaces.

# The patterns are smooth, so a panel gains nothing from more points.
max_panel_points <- 20000
max_default_panels <- 6

# A row for each pair of a stratum and a type to draw, with its place among the stratum's tests. `tests` are the gene's
# rows of the table: all are drawn if the user has `named` their types.
pattern_panels <- function(analysis, target, tests, named = FALSE, samples = NULL, threshold = 0.05) {
  gene <- match(target, analysis$targets)
  panels <- do.call(rbind, lapply(seq_along(analysis$strata), function(index) {
    stratum <- analysis$strata[[index]]
    test <- (gene - 1) * length(stratum$types) + seq_along(stratum$types)
    data.frame(
      stratum = index, test = test, type = stratum$types, cell_type = analysis$types$cell_type[stratum$types],
      sample = stratum$sample, p_value = replace(stratum$fit$p_value[test], stratum$fit[["is_minor"]][test], NA)
    )
  }))
  tests <- tests[!is.na(tests$p_value), ]
  if (is.null(panels) || nrow(tests) == 0) {
    return(data.frame())
  }
  panels$q_value <- tests$q_value[match(panels$cell_type, tests$cell_type)]
  panels <- panels[!is.na(panels$q_value + panels$p_value) & panels$sample %in% (samples %||% panels$sample), ]
  if (!named && nrow(panels) > 0) {
    nearest <- panels$type[order(panels$q_value, panels$p_value)[1]]
    panels <- panels[panels$q_value < threshold | panels$type == nearest, ]
  }
  if (is.null(samples)) {
    # Each type first gets its strongest sample.
    panels <- panels[order(panels$p_value), ]
    turn <- data.table::rowid(panels$type)
    panels <- utils::head(panels[order(turn), ], max(max_default_panels, if (named) sum(turn == 1)))
  }
  panels[order(panels$q_value, panels$type, panels$stratum), ]
}

# A row for each spot of each of the `panels`, with the gene's `count` at the median library size, the type's `share`
# and its fitted `log2_fold_change`. Each sample is moved to the origin, so that all fit the same axes.
pattern_points <- function(analysis, target, panels) {
  spots <- analysis$spots
  origin <- cbind(tapply(spots$x, spots$sample, min), tapply(spots$y, spots$sample, min))
  counts <- if (!is.null(analysis[["counts"]])) {
    as.vector(read_genes(analysis$counts, match(target, analysis$targets))) / analysis$size_factors
  }
  in_panel <- function(row) {
    panel <- panels[row, ]
    stratum <- analysis$strata[[panel$stratum]]
    coords <- cbind(spots$x[stratum$columns], spots$y[stratum$columns])
    change <- fitted_pattern(analysis, stratum, coords, panel$test) / log(2)
    share <- analysis$proportions[stratum$columns, panel$type] %||% rep(1, length(change))
    change <- replace(change - stats::weighted.mean(change, share), share < min_type_share, NA)
    corner <- origin[match(stratum$sample, levels(spots$sample)), ]
    points <- data.frame(
      x = coords[, 1] - corner[[1]], y = coords[, 2] - corner[[2]], panel = factor(row, seq_len(nrow(panels))),
      sample = panel$sample, cell_type = panel$cell_type, share = share, log2_fold_change = change,
      place = if (nlevels(spots$sample) > 1) paste0(panel$sample, ": ") else "",
      title = sprintf("%s, q = %.2g", if (analysis$single_cells) panel$cell_type else "Pattern", panel$q_value)
    )
    points$count <- counts[stratum$columns]
    # Steps of the golden ratio thin the spots evenly, where a fixed stride would stripe a grid.
    points[(seq_len(nrow(coords)) * (sqrt(5) - 1) / 2) %% 1 < max_panel_points / nrow(coords), ]
  }
  do.call(rbind, lapply(seq_len(nrow(panels)), in_panel))
}

# One test's fitted pattern at the spots of its stratum, in natural log expression.
fitted_pattern <- function(analysis, stratum, coords, test) {
  if (isTRUE(analysis[["attributed"]])) {
    shapes <- spot_shapes(coords, analysis$patterns, stratum$max_width)
    return(drop(shapes$values %*% fitted_coefficients(stratum$fit, shapes, test))[shapes$nodes])
  }
  basis <- spatial_patterns(coords, analysis$patterns, stratum$max_width)[[stratum$fit$pattern[test]]]$basis
  drop(basis %*% matrix(stratum$fit$slopes, ncol = length(stratum$fit$pattern))[seq_len(ncol(basis)), test])
}

check_ctsv_result <- function(x, call = caller_env()) {
  if (!is.data.frame(x) || !all(c("target", "cell_type", "p_value", "q_value", "status") %in% names(x))) {
    abort_smide("{.arg x} must be a result of {.fn ctsv} with all its columns.", "argument", call = call)
  }
  if (nrow(x) == 0) {
    abort_smide("{.arg x} has no rows, so there is nothing to show.", "argument", call = call)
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
