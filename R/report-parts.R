# What the reports on cells and on spots share: the choice of genes and types, each type's card, and diagnostics.

# A figure has at most this many panels.
max_report_panels <- 12

# The genes to draw among the figures: the user's, or the three with the smallest p-values among the significant.
report_targets <- function(targets, table, is_significant) {
  hits <- table[which(is_significant), c("target", "p_value")]
  targets %||% utils::head(unique(hits$target[order(hits$p_value)]), 3)
}

# Up to `n` cell types, those with the most significant rows first.
leading_types <- function(table, is_significant, n) {
  types <- unique(table$cell_type[!is.na(table$p_value)])
  n_hits <- tabulate(match(table$cell_type[which(is_significant)], types), length(types))
  types[rank(-n_hits, ties.method = "first") <= n]
}

# A figure of each type's p-values. Under the null they are flat, which the dashed line shows.
p_value_figure <- function(table, types) {
  table <- table[table$cell_type %in% types & !is.na(table$p_value), c("cell_type", "p_value")]
  table$cell_type <- factor(table$cell_type, types)
  plot <- ggplot2::ggplot(table, ggplot2::aes(.data$p_value, ggplot2::after_stat(.data$density))) +
    ggplot2::geom_histogram(breaks = 0:20 / 20, fill = smide_colors[["blue"]], color = "white", linewidth = 0.2) +
    ggplot2::geom_hline(yintercept = 1, linetype = "dashed", color = "grey25") +
    ggplot2::facet_wrap(~cell_type, ncol = 4) +
    ggplot2::scale_x_continuous(breaks = c(0, 0.5, 1), labels = c("0", "0.5", "1")) +
    ggplot2::labs(x = "p-value", y = "Density") +
    theme_smide()
  html_figure(plot, width = 1 + 2 * min(length(types), 4), height = 0.7 + 1.7 * ceiling(length(types) / 4), paste(
    "P-values. Genes without an effect give a flat floor, and true effects a peak at zero.",
    "A slope over the whole range suggests that the model misses something."
  ))
}

# How many rows have each status.
status_table <- function(table) {
  n_rows <- sort(table(table$status), decreasing = TRUE)
  meanings <- status_meanings()[names(n_rows)]
  html_table(data.frame(Status = names(n_rows), Rows = as.vector(n_rows), Meaning = unname(meanings)))
}

# A card for each cell type, those with the most significant genes first. `about` is named by type, and `more(type)`
# gives what ends its card.
type_cards <- function(table, is_significant, about, more = function(type) NULL) {
  is_tested <- !is.na(table$p_value)
  genes <- function(rows) {
    vapply(split(table$target[rows], factor(table$cell_type[rows], names(about))), data.table::uniqueN, 0L)
  }
  n_tested <- genes(which(is_tested))
  n_found <- genes(which(is_significant))
  hits <- table[which(is_significant), , drop = FALSE]
  hits <- split(hits, factor(hits$cell_type, names(about)))
  tags$div(class = "grid", lapply(order(-n_found), function(type) {
    tags$div(
      class = "card", tags$h3(names(about)[type]),
      tags$p(class = "muted", paste0(
        about[[type]], ". Significant: ", with_commas(n_found[[type]]), " of the ", count_of(n_tested[[type]], "gene"),
        " tested."
      )),
      top_genes(hits[[type]]), more(names(about)[type])
    )
  }))
}

max_top_genes <- 8
max_top_lists <- 8

# The leading genes on each side of the contrasts that have the most. Shrunken fold changes rank them if there are
# any, since a plain fold change favors noisy genes.
top_genes <- function(hits) {
  if (nrow(hits) == 0) {
    return(NULL)
  }
  changes <- shown_fold_changes(hits)
  side <- ifelse(is.na(changes), "varies", ifelse(changes > 0, "up", "down"))
  sides <- side_labels(hits)
  title <- ifelse(side == "varies", "Strongest evidence", ifelse(side == "up", sides$up, sides$down))
  by <- hits[["by"]] %||% NA
  title <- paste0(title, ifelse(is.na(by), "", paste0(", within ", by)))
  size <- if (is.null(hits[["log2_fold_change_shrunk"]])) numeric(nrow(hits)) else abs(changes)
  ranked <- order(-size, hits$p_value)
  contrast <- combination_codes(hits[intersect(c("cell_type", "contrast"), names(hits))])
  lists <- split(ranked, factor(title[ranked], unique(title[order(contrast, side != "up")])))
  is_shown <- rank(-lengths(lists), ties.method = "first") <= max_top_lists
  list(
    unname(Map(function(rows, title) {
      rows <- rows[!duplicated(hits$target[rows])]
      shown <- hits[utils::head(rows, max_top_genes), , drop = FALSE]
      list(
        tags$h4(class = side[rows[1]], sprintf("%s (%s)", title, with_commas(length(rows)))),
        tags$p(class = "genes", unname(Map(html_gene_button, row_genes(shown), shown$target, shown$cell_type)))
      )
    }, lists[is_shown], names(lists)[is_shown])),
    if (!all(is_shown)) tags$p(class = "muted", sprintf("%d shorter lists are in the table.", sum(!is_shown)))
  )
}

# A long table of sections is folded away.
unit_table <- function(units) {
  if (all(units$pieces == 1)) units$pieces <- NULL
  names(units) <- paste0(toupper(substr(names(units), 1, 1)), substring(names(units), 2))
  if (nrow(units) > 1) {
    tags$details(open = if (nrow(units) <= 12) NA, tags$summary("The sections"), html_table(units))
  }
}
