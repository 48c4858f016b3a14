#' Summarize the results of `ctsv()`
#'
#' Says what was resolved from the data (samples, subjects, assay and library sizes), what was tested, and how many
#' genes are called in each type.
#'
#' @param object A result of [ctsv()], or some of its rows.
#' @param alpha Tests with a smaller q-value count as significant.
#' @param ... Not used.
#' @return A list that prints as a short report: `facts` and `notes` are text, `study` is a table of subjects, sections
#'   and spots, and `cell_types` has each type's mean `share` of a spot and its numbers of genes that are `tested`,
#'   `significant`, of a `minor_source`, or `untested` for another reason.
#' @examples
#' spots <- simulate_spots(n_genes = 60)
#' summary(ctsv(spots$counts, spots$proportions, coords = spots$cells))
#' @export
summary.smide_ctsv <- function(object, alpha = 0.05, ...) {
  call <- rlang::current_env()
  analysis <- attr(object, "analysis")
  if (is.null(analysis) || !all(c("target", "cell_type", "p_value", "q_value", "status") %in% names(object))) {
    return(NextMethod())
  }
  check_level(alpha, "alpha", call)
  check_fit_version(analysis, call)
  types <- analysis$types
  count <- function(rows) tabulate(match(object$cell_type[which(rows)], types$cell_type), nrow(types))
  is_minor <- object$status == "minor_source"
  cell_types <- data.frame(
    cell_type = types$cell_type,
    share = if (analysis$single_cells) NA_real_ else unname(colMeans(analysis$proportions, na.rm = TRUE)),
    tested = count(!is.na(object$p_value)), significant = count(object$q_value < alpha),
    minor_source = count(is_minor), untested = count(is.na(object$p_value) & !is_minor)
  )
  n_genes <- function(rows) data.table::uniqueN(object$target[which(rows)])
  study <- analysis[["study"]] %||% study_table(analysis$spots)
  if (!analysis$single_cells) names(study)[names(study) == "cells"] <- "spots"
  structure(
    list(
      facts = ctsv_facts(analysis), study = study, cell_types = cell_types, alpha = alpha,
      n_tested = n_genes(!is.na(object$p_value)), n_significant = n_genes(object$q_value < alpha),
      notes = cli::ansi_strip(c(analysis[["notes"]], untested_notes(types), ctsv_cautions(analysis, nrow(object))))
    ),
    class = "smide_ctsv_summary"
  )
}

# What was analyzed and how, as named text.
ctsv_facts <- function(analysis) {
  sources <- analysis[["sources"]]
  from <- function(source) if (!is.null(source)) paste0(" (", source, ")")
  n_of <- function(n, noun) paste0(n, " ", noun, if (n != 1) "s")
  is_used <- analysis$spots$status == "ok"
  attributed <- isTRUE(analysis[["attributed"]])
  subjects <- unique(analysis[["study"]][["subject"]])
  c(
    Data = paste0(
      n_of(length(analysis$targets), "gene"), " and ",
      n_of(sum(is_used), if (analysis$single_cells) "cell" else "spot"),
      " in ", n_of(nlevels(analysis$spots$sample), "sample"), from(sources$sample),
      if (!is.null(subjects)) paste0(" from ", n_of(length(subjects), "subject"), from(sources$subject)),
      if (!all(is_used)) paste0("; ", sum(!is_used), " more left out")
    ),
    Assay = sources$assay,
    Sizes = sources$sizes,
    Model = if (attributed) {
      "each type is tested given the patterns of the others"
    } else {
      paste("the paper's,", if (analysis$adjust_mixing) "with" else "without", "the mixing adjustment")
    },
    Patterns = switch(analysis$patterns,
      all = "gradients, hot spots, smooth surfaces, and bands and waves along each axis",
      axes = "linear, focal and periodic, along each axis",
      isotropic = paste0("gradients", if (attributed) ", hot spots", " and smooth surfaces")
    ),
    Reference = if (!is.null(analysis[["n_in_reference"]])) paste("has", analysis$n_in_reference, "of the genes"),
    Covariates = if (analysis$n_covariates > 0) n_of(analysis$n_covariates, "column")
  )
}

# Sentences on what limits a result that has `n_rows` left.
ctsv_cautions <- function(analysis, n_rows) {
  is_papers <- !isTRUE(analysis[["attributed"]]) && !analysis$single_cells
  c(
    if (n_rows < length(analysis$targets) * nrow(analysis$types)) {
      "These are only some rows of the result. The q-values are those of the whole."
    },
    if (nlevels(analysis$spots$sample) > 1) {
      "A call means that the gene varies in at least one of these samples. It is no claim about other subjects."
    },
    if (is_papers) "In the paper's model a strong pattern is often also called in the types that share its spots.",
    if (is_papers && !analysis$adjust_mixing) {
      "Without the mixing adjustment, a marker gene is called variable wherever the proportions vary in space."
    }
  )
}

#' @export
print.smide_ctsv_summary <- function(x, ...) {
  writeLines(c(
    sprintf("<ctsv> %d of %d tested genes have q_value < %g in some cell type", x$n_significant, x$n_tested, x$alpha),
    paste(format(paste0(names(x$facts), ":")), x$facts), ""
  ))
  if (nrow(x$study) > 1) {
    print(utils::head(x$study, 12), row.names = FALSE)
    writeLines(c(if (nrow(x$study) > 12) sprintf("... and %d more in $study", nrow(x$study) - 12), ""))
  }
  types <- x$cell_types
  types$share <- if (!anyNA(types$share)) round(types$share, 3)
  print(types, row.names = FALSE)
  if (length(x$notes) > 0) writeLines(c("", strwrap(x$notes, exdent = 2)))
  invisible(x)
}
