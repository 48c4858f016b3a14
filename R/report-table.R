# The table of a report: its columns with their key, its controls, and its rows as inst/report/table.js reads them.

max_report_rows <- 250000

# `shown` is "always", "wide" (not on a phone) or "details" (in the gene's window and the download).
column_key <- function(label, shown, meaning) list(label = label, shown = shown, meaning = meaning)

report_columns <- list(
  target = column_key("Gene", "always", "The gene, under its symbol if it has one."),
  symbol = column_key("Symbol", "details", "The gene's symbol, where the data name it by an id."),
  cell_type = column_key("Cell type", "always", "The cells in which the gene was tested."),
  sample = column_key("Sample", "always", "The sample that was fitted, or all of them pooled."),
  contrast = column_key("Comparison", "always", paste(
    "\u201cA vs B\u201d compares the cells in A with those in B. The name of a number means its slope, and",
    "\u201cjoint\u201d a test for any change."
  )),
  by = column_key("Within", "always", "The group of cells within which the comparison was made."),
  log2_fold_change = column_key("Log2 fold change", "always", paste(
    "1 means twice as high in A as in B, and -1 half as high. For a slope, this is the change with each unit."
  )),
  peak_log2_fold_change = column_key("Log2 peak over trough", "always", "How far a curve's top lies above its bottom."),
  peak_at = column_key("Peak at", "wide", "The value of the predictor at which the curve is highest."),
  trough_at = column_key("Trough at", "wide", "The value at which it is lowest."),
  conf_low = column_key("95% low", "wide", "The lower end of that fold change's 95% confidence interval."),
  conf_high = column_key("95% high", "wide", "Its upper end."),
  log2_fold_change_shrunk = column_key("Shrunken", "details", paste(
    "The log2 fold change, drawn toward zero the more uncertain it is. It ranks the top genes."
  )),
  log2_fold_change_unadjusted = column_key("Without the field", "details", paste(
    "The log2 fold change without the spatial field, which can take up part of the effect of a large region."
  )),
  p_value = column_key("p-value", "wide", "The chance of evidence this strong if the gene did not change."),
  p_adjusted = column_key("Adjusted p", "always", paste(
    "Allows for testing many genes. Of a type's rows under 0.05, about 5% or fewer are expected to be false."
  )),
  q_value = column_key("q-value", "always", paste(
    "Allows for testing many genes. Of the rows under 0.05, about 5% are expected to be false."
  )),
  pattern = column_key("Pattern", "wide", "The spatial pattern with the smallest p-value."),
  mean_count_numerator = column_key("Mean in A", "details", "The mean count on the first side of the comparison."),
  mean_count_denominator = column_key("Mean in B", "details", "The mean count on its second side."),
  gene_share = column_key("Share of the gene", "wide", "The share of the gene's counts that this type makes."),
  leak_share = column_key("Leaked share", "wide", "The share of its counts in this type that came from other cells."),
  leak_source = column_key("Leaked from", "wide", "The cell type that sent most of those."),
  overlap_ratio = column_key("Overlap ratio", "details", "Its level in neighbors of other types, over its own."),
  field_sd = column_key("Field SD", "details", "How much it varies smoothly in space, apart from the comparison."),
  n_samples = column_key("Samples", "details", "How many samples were pooled."),
  tau = column_key("SD between samples", "details", "How much the true log2 fold change differs between samples."),
  i_squared = column_key("I-squared", "details", "The share of the samples' disagreement that is not noise."),
  log_bayes_factor = column_key("Log Bayes factor", "details", "Above 0 the data favor a change, and below 0 none."),
  status = column_key("Status", "wide", "\u201cok\u201d if the gene was tested. Diagnostics explains the others.")
)

status_meanings <- function() {
  meanings <- c(
    ok = "tested",
    leakage = "too many of its counts there, or on one side of the comparison, leaked in from other cells",
    outlier = "a few cells with extreme counts would decide the result",
    not_measured = "not measured in the samples that the comparison needs",
    no_replicates = "the predictor varies only between samples, of which there are too few",
    minor_source = "the type makes too little of the gene's counts in the spots",
    overlap = "it is higher in the neighboring cells of other types, from which it may have leaked in",
    separation = "tested; one side has no counts, so the estimate is penalized",
    nonpositive_mean = "tested, but a mean is not positive, so there is no fold change",
    not_estimable = "these cells cannot show this comparison",
    constant_predictor = "the predictor does not vary in these cells",
    one_sample = "only one sample has an estimate",
    no_samples = "no sample has an estimate",
    too_few_counts = "counts in too few spots",
    absent_type = "no spot holds any of the type",
    rare_type = "too few spots hold enough of the type",
    too_few_spots = "too few spots for the number of types",
    failure_reasons
  )
  meanings[!duplicated(names(meanings))]
}

# Returns the section's `html`, and the `data` for its script. `measure` names what must be below `alpha`.
results_table <- function(table, is_significant, measure, alpha, note = NULL, max_rows = max_report_rows) {
  rows <- listed_rows(table, is_significant, max_rows)
  columns <- lapply(table[intersect(names(report_columns), names(table))], `[`, rows)
  columns <- Filter(function(values) !all(is.na(values)), columns)
  is_varied <- function(name) data.table::uniqueN(columns[[name]]) > 1
  pack <- function(values, name) pack_column(values, name, name == "contrast" && !is_varied(name))
  hint <- tags$span(class = "on-screen", note)
  comparison <- if (!is_varied("contrast") && "log2_fold_change" %in% names(columns)) {
    sprintf("Fold changes are for %s.", columns[["contrast"]][1])
  }
  threshold <- paste(measure, "below", plain_number(alpha))
  omitted <- table[!table$target %in% columns$target, intersect(c("target", "symbol"), names(table)), drop = FALSE]
  list(
    html = list(
      if (length(rows) < nrow(table)) {
        html_cautions(sprintf(
          "This page holds %s of the %s rows: first the significant ones, then each gene's best in each cell type.",
          with_commas(length(rows)), with_commas(nrow(table))
        ))
      },
      tags$p(class = "muted", comparison, paste0("Shaded rows are significant: ", threshold, "."), hint),
      tags$p(id = "waiting", "The table needs JavaScript. If it does not appear, open this file in a web browser."),
      table_controls(Filter(is_varied, c("cell_type", "sample", "contrast")), "log2_fold_change" %in% names(columns)),
      table_key(names(columns))
    ),
    data = list(
      columns = unname(Map(pack, columns, names(columns))), significant = I(which(is_significant[rows]) - 1L),
      statuses = as.list(status_meanings()), omitted = I(as.character(stats::na.omit(unique(unlist(omitted)))))
    )
  )
}

# In order of p-value. If not all fit, the significant come first, and then one row for each gene and type.
listed_rows <- function(table, is_significant, max_rows) {
  rows <- order(table$p_value)
  is_repeat <- duplicated(combination_codes(table[c("target", "cell_type")])[rows])
  rows[sort(utils::head(order(!is_significant[rows] %in% TRUE, is_repeat), max_rows))]
}

# Each distinct value is stored once. They are sorted, so that the codes sort the rows.
pack_column <- function(values, name, is_implied) {
  is_number <- is.numeric(values)
  values <- if (is_number) signif(replace(values, is.infinite(values), NA), 4) else as_utf8(as.character(values))
  levels <- unique(values[!is.na(values)])
  levels <- levels[order(if (is_number) levels else chartr("A-Z", "a-z", levels), method = "radix")]
  key <- report_columns[[name]]
  list(
    name = name, label = key$label, shown = if (is_implied) "details" else key$shown, isNumber = is_number,
    levels = I(levels), codes = I(match(values, levels, nomatch = 0L) - 1L)
  )
}

# The script adds the choices of the columns in `labels`.
table_controls <- function(labels, has_direction) {
  choice <- function(label, name, options) {
    tags$label(label, tags$select(name = name, unname(Map(tags$option, names(options), value = unname(options)))))
  }
  button <- function(id, text) tags$button(id = id, type = "button", text)
  tags$div(
    id = "explorer",
    # A browser that put old values back into the controls would leave them out of step with the table.
    tags$form(
      id = "filters", class = "controls", autocomplete = "off",
      tags$label("Genes", tags$textarea(
        name = "genes", rows = 1, spellcheck = "false", autocapitalize = "off",
        placeholder = "Type a gene, or paste a list"
      )),
      lapply(labels, function(name) choice(report_columns[[name]]$label, name, c(All = ""))),
      if (has_direction) choice("Direction", "direction", c(Both = "", Up = "1", Down = "-1")),
      choice("Rows", "rows", c(Significant = "significant", Tested = "tested", `Not tested` = "untested", All = "all")),
      button("clear", "Clear")
    ),
    tags$div(id = "reasons", `aria-live` = "polite"),
    tags$div(class = "scroll", tags$table(tags$thead(id = "head"), tags$tbody(id = "rows"))),
    tags$div(
      class = "controls",
      button("previous", "Previous"), button("next", "Next"), tags$output(id = "position"),
      button("download", "Download")
    )
  )
}

table_key <- function(names) {
  keys <- report_columns[names]
  tags$details(
    id = "key", tags$summary("What the columns mean"),
    html_facts(stats::setNames(
      lapply(keys, `[[`, "meaning"), sprintf("%s (%s)", vapply(keys, `[[`, "", "label"), names)
    )),
    tags$p(class = "muted", paste(
      "The download has all these columns, under the names in parentheses. There, a name that a spreadsheet would",
      "take for a date, a number or a formula starts with an apostrophe."
    ))
  )
}
