# The gene sets of a report: each type's top pathways, and their section.

max_card_sets <- 4
max_listed_sets <- 300

# `gene_sets` as a result of `test_gene_sets()`, in order of p-value; NULL if there are none.
pathway_results <- function(fit, gene_sets, call) {
  if (is.null(gene_sets)) {
    return(NULL)
  }
  is_result <- is.data.frame(gene_sets) && all(c("set", "p_adjusted") %in% names(gene_sets))
  table <- if (is_result) as.data.frame(gene_sets) else test_gene_sets(fit, gene_sets)
  columns <- c("cell_type", "contrast", "n_genes", "log2_fold_change", "p_value", "leading_genes")
  check_has_columns(table, columns, "gene_sets", call)
  check_known(table$cell_type, model_label(fit$models, "cell_type"), "gene_sets", "a cell type of the fit", call)
  table[order(table$p_value), , drop = FALSE]
}

# Names such as HALLMARK_INTERFERON_GAMMA_RESPONSE can then break between their words.
set_names_in_words <- function(sets) gsub("_", " ", as_utf8(as.character(sets)), fixed = TRUE)

# What ends the card of one type. `results` is the table of the genes, which says what each contrast's sides are.
top_pathways <- function(pathways, cell_type, results, alpha) {
  own <- pathways[which(pathways$cell_type == cell_type & !is.na(pathways$p_value)), , drop = FALSE]
  if (NROW(own) == 0) {
    return(NULL)
  }
  hits <- own[own$p_adjusted < alpha & !duplicated(own$set), , drop = FALSE]
  shown <- utils::head(hits, max_card_sets)
  contrast <- match(shown$contrast, results$contrast)
  sides <- side_labels(results[contrast, , drop = FALSE])
  is_up <- shown$log2_fold_change > 0
  side <- ifelse(is.na(contrast),
    paste0(ifelse(is_up, "Up", "Down"), ", ", shown$contrast), ifelse(is_up, sides$up, sides$down)
  )
  list(
    tags$h4(sprintf("Pathways (%s of %s)", with_commas(nrow(hits)), with_commas(data.table::uniqueN(own$set)))),
    tags$ul(lapply(seq_len(nrow(shown)), function(row) {
      tags$li(set_names_in_words(shown$set[row]), tags$span(class = if (is_up[row]) "up" else "down", side[row]))
    }))
  )
}

pathway_section <- function(pathways, alpha) {
  tested <- pathways[!is.na(pathways$p_value), , drop = FALSE]
  n_sets <- data.table::uniqueN(pathways$set)
  if (nrow(tested) == 0) {
    return(tags$p(sprintf("Of %s, none has enough tested genes.", count_of(n_sets, "gene set"))))
  }
  n_found <- sum(tested$p_adjusted < alpha)
  listed <- tested[order(tested$p_adjusted >= alpha)[seq_len(min(max(n_found, 10), max_listed_sets, nrow(tested)))], ]
  table <- list(
    Pathway = set_names_in_words(listed$set), `Cell type` = listed$cell_type, Sample = listed[["sample"]],
    Comparison = if (data.table::uniqueN(tested$contrast) > 1) listed$contrast, Within = listed[["by"]],
    `Log2 fold change` = plain_number(listed$log2_fold_change), `Adjusted p` = sprintf("%.2g", listed$p_adjusted),
    `Leading genes` = listed$leading_genes
  )
  panel <- panel_titles(tested)$panel
  is_drawn <- rank(-tabulate(panel[tested$p_adjusted < alpha], nlevels(panel)), ties.method = "first") <= 6
  plot <- plot_gene_sets(tested[is_drawn[panel], , drop = FALSE], alpha = alpha)
  list(
    tags$p(sprintf(
      "Significant in at least one cell type: %s of the %s that had enough tested genes. %s",
      with_commas(data.table::uniqueN(tested$set[tested$p_adjusted < alpha])),
      count_of(data.table::uniqueN(tested$set), "gene set"),
      "A set's fold change is the mean of its genes, against that of the other genes."
    )),
    html_figure(plot, "The leading gene sets.",
      width = 4 + 1.5 * min(sum(is_drawn), 4), height = 2 + 0.3 * min(data.table::uniqueN(tested$set), 15)
    ),
    tags$details(
      open = if (nrow(listed) <= 25) NA, tags$summary(sprintf("The %d strongest results", nrow(listed))),
      html_table(list2DF(table[lengths(table) > 0]))
    )
  )
}

pathway_sentence <- function(pathways) {
  if (!is.null(pathways)) {
    cited(reference = "camera", paste(
      "The genes of each of", count_of(data.table::uniqueN(pathways$set), "gene set"), "were compared with the other",
      "tested genes by a t test of their mean z score, allowing for their correlation as measured in the counts"
    ))
  }
}
