#' Write a report
#'
#' Writes one HTML page that a collaborator can use without R. It needs no other file and no network, reads on a phone
#' and prints on A4. Writing it does not need pandoc.
#'
#' | Section | Content |
#' |---|---|
#' | Summary | What was compared and in which cells, and each type's top genes and pathways |
#' | Results | A table to filter by type, contrast, direction or pasted genes. It says why a gene has no test |
#' | Pathways | The leading `gene_sets`, if any are given |
#' | Figures | Volcano plots, and the `targets` on the tissue |
#' | Diagnostics | P-values, leakage, and what the adjustments change |
#' | Methods | A paragraph for a paper, with citations |
#'
#' A click on a gene opens its map and its level in each niche. The page holds these for the 2,000 pairs of gene and
#' cell type with the smallest p-values, and for the `targets`. It holds at most 250,000 rows, the significant ones
#' first. The filtered rows download as CSV, with numbers to four digits. There, a name that a spreadsheet would take
#' for a date, a number or a formula, such as `SEPT2`, starts with an apostrophe.
#'
#' For a document that you can edit, start from the R Markdown template:
#' `rmarkdown::draft("analysis.Rmd", "spatial-de", package = "smiDE")`.
#'
#' @param fit A result of [spatial_de()] or [ctsv()].
#' @param file The page to write, ending in `.html`. An existing one is replaced.
#' @param title The page's title.
#' @param alpha The adjusted p-value, or for [ctsv()] the q-value, below which a gene is significant.
#' @param targets The genes to draw among the figures, at most 50. The default is the three most significant.
#' @param calibration For a result of [spatial_de()], a result of [check_calibration()] to show among the diagnostics.
#' @param threads The number of threads for the fits that the plots need. The default is every core that R may use.
#' @param gene_sets For a result of [spatial_de()], the pathways to show: sets in any form that [test_gene_sets()]
#'   takes, or its result.
#' @return The path of the page, invisibly.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 30)
#' fit <- spatial_de(
#'   tissue$counts, ~niche, metadata = tissue$cells, cell_types = "macrophage", threads = 1
#' )
#' page <- report(fit, tempfile(fileext = ".html"), targets = character(), threads = 1)
#' if (interactive()) browseURL(page)
#' @export
report <- function(fit, file, title = NULL, alpha = 0.05, targets = NULL, calibration = NULL, threads = NULL,
                   gene_sets = NULL) {
  call <- rlang::current_env()
  local_plain_numbers()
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
  if (is_ctsv && !is.null(gene_sets)) {
    abort_smide("{.arg gene_sets} needs a result of {.fn spatial_de}, whose genes have a direction.", "argument")
  }
  if (!is.null(targets)) targets <- unique(as_ids(targets))
  threads <- resolve_threads(threads)

  if (!is_ctsv) fit$tissue$counts <- local_spool(fit$tissue$counts, call = call)
  if (is_ctsv) attr(fit, "analysis")$counts <- local_spool(attr(fit, "analysis")[["counts"]], call = call)
  # The seed is for ggrepel, which draws random numbers.
  content <- with_fixed_seed(1, {
    if (is_ctsv) {
      ctsv_report(fit, alpha, targets, call)
    } else {
      de_report(fit, alpha, targets, calibration, threads, gene_sets, call)
    }
  })
  write_page(report_page(title %||% content$title, content$sections, content$data), file, call)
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
