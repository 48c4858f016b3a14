#' Write a report
#'
#' Writes one HTML page with a summary, plots, a searchable table of all results, diagnostics, and a methods
#' paragraph with citations. The page needs no other file and no network, and writing it does not need pandoc.
#'
#' For a document that you can edit, start from the R Markdown template:
#' `rmarkdown::draft("analysis.Rmd", "spatial-de", package = "smiDE")`.
#'
#' @param fit A result of [spatial_de()] or [ctsv()].
#' @param file The page to write, ending in `.html`. An existing one is replaced.
#' @param title The page's title.
#' @param alpha The adjusted p-value, or for [ctsv()] the q-value, below which a gene is significant.
#' @param targets The genes to draw on the tissue, at most 50. The default is the three most significant.
#' @param calibration For a result of [spatial_de()], a result of [check_calibration()] to show among the diagnostics.
#' @param threads The number of threads for the fits that the plots need. The default is every core that R may use.
#' @return The path of the page, invisibly.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 30)
#' fit <- spatial_de(
#'   tissue$counts, ~niche, metadata = tissue$cells, cell_types = "macrophage", threads = 1
#' )
#' page <- report(fit, tempfile(fileext = ".html"), targets = character(), threads = 1)
#' if (interactive()) browseURL(page)
#' @export
report <- function(fit, file, title = NULL, alpha = 0.05, targets = NULL, calibration = NULL, threads = NULL) {
  call <- rlang::current_env()
  if (missing(fit) || missing(file)) {
    abort_smide("{.fn report} needs a {.arg fit} and a {.arg file} such as {.file report.html}.", "argument")
  }
  if (!inherits(fit, c("smide_spatial_de", "smide_ctsv"))) {
    abort_smide("{.arg fit} must be a result of {.fn spatial_de} or {.fn ctsv}, not {describe_value(fit)}.", "argument")
  }
  check_report_file(file, call)
  if (!is.null(title)) check_string(title, "title")
  check_level(alpha, "alpha", call)
  if (length(targets) > max_report_targets) {
    abort_smide("{.arg targets} names {length(targets)} genes; the limit is {max_report_targets}.", "argument")
  }
  is_ctsv <- inherits(fit, "smide_ctsv")
  if (!is.null(calibration) && (is_ctsv || !inherits(calibration, "smide_calibration"))) {
    abort_smide("{.arg calibration} must come from {.fn check_calibration}, on a {.fn spatial_de} fit.", "argument")
  }
  if (!is.null(targets)) targets <- unique(as_ids(targets))
  threads <- resolve_threads(threads)

  # The seed is for ggrepel, which draws random numbers.
  content <- with_fixed_seed(1, {
    if (is_ctsv) ctsv_report(fit, alpha, targets, call) else de_report(fit, alpha, targets, calibration, threads, call)
  })
  write_page(report_page(title %||% content$title, content$sections), file, call)
  invisible(file)
}

max_report_targets <- 50

check_report_file <- function(file, call) {
  check_string(file, "file", call)
  if (!grepl("[.]html?$", file, ignore.case = TRUE) || dir.exists(file)) {
    abort_smide("{.arg file} must name a file that ends in {.file .html}, not {.path {file}}.", "file", call = call)
  }
  if (!dir.exists(dirname(file))) {
    abort_smide(c("The folder {.path {dirname(file)}} does not exist.", i = "Make it with {.fn dir.create}."), "file",
      call = call
    )
  }
}

# The page takes the place of an older one only once it is whole.
write_page <- function(html, file, call) {
  draft <- withr::local_tempfile(tmpdir = dirname(file))
  problem <- tryCatch(
    {
      writeLines(as_utf8(html), draft, useBytes = TRUE)
      file.rename(draft, file)
    },
    warning = identity,
    error = identity
  )
  if (inherits(problem, "condition")) {
    abort_smide(c("Could not write {.path {file}}.", x = "{conditionMessage(problem)}"), "file", call = call)
  }
}

# The genes to draw on the tissue: the user's, or the three with the smallest p-values among the significant.
report_targets <- function(targets, table, is_significant, call) {
  if (length(targets) > 0) targets <- check_known(targets, table$target, "targets", "a gene of the fit", call)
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
  html_table(data.frame(Status = names(n_rows), Rows = as.vector(n_rows), Meaning = status_meanings[names(n_rows)]))
}

status_meanings <- c(
  failure_reasons,
  ok = "tested",
  overlap = "left out by the overlap filter",
  separation = "tested; one side has no counts, so the estimate is penalized",
  nonpositive_mean = "tested, but a mean is not positive, so there is no fold change",
  too_few_counts = "counts in too few spots",
  absent_type = "no spot holds any of the type",
  rare_type = "too few spots hold enough of the type",
  too_few_spots = "too few spots for the number of types"
)
