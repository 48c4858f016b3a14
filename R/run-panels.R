# Genes that only some samples measured are analyzed in a study of those samples alone.

# For each row of the counts, whether some section did not measure it.
is_partly_measured <- function(study) {
  if (is.null(study[["unmeasured"]])) logical(nrow(study$counts)) else unname(rowSums(study$unmeasured) > 0)
}

# The values of the arguments of `door` that the user gave, in the call whose `frame` this is.
given_arguments <- function(door, frame) {
  is_given <- function(name) !eval(rlang::call2("missing", as.name(name)), frame)
  mget(Filter(is_given, names(formals(door))), frame)
}

# A fit for each set of sections that measured some of the `genes`, unless those sections allow no comparison.
# `analyze` is the door, and `arguments` are those that the user gave it.
fit_panels <- function(study, genes, radius, analyze, arguments) {
  genes <- genes[is_partly_measured(study)[genes]]
  if (length(genes) == 0) {
    return(list())
  }
  sets <- unname(split(genes, combination_codes(as.data.frame(study$unmeasured[genes, , drop = FALSE]))))
  fits <- Map(function(genes, index) {
    own <- c(panel_arguments(study, genes), list(radius = radius))
    if (!is.null(arguments[["checkpoint"]])) own$checkpoint <- file.path(arguments$checkpoint, paste0("panel-", index))
    arguments[names(own)] <- own
    fit_panel(analyze, arguments)
  }, sets, seq_along(sets))
  Reduce(c, fits, list())
}

# A list of fits, which is empty if these sections allow no comparison. The arguments passed on the whole study, so a
# fault in them means that the sections lack something. A named type that they lack must not cost the others.
fit_panel <- function(analyze, arguments) {
  each_type <- function(error) {
    types <- if (length(arguments[["cell_types"]]) > 1) unique(arguments$cell_types)
    fits <- lapply(seq_along(types), function(index) {
      arguments$cell_types <- types[index]
      if (!is.null(arguments[["checkpoint"]])) arguments$checkpoint <- paste0(arguments$checkpoint, "-", index)
      fit_panel(analyze, arguments)
    })
    Reduce(c, fits, list())
  }
  rlang::try_fetch(
    list(suppressMessages(rlang::exec(analyze, !!!arguments), "smide_message")),
    smide_error_design = each_type, smide_error_argument = each_type, smide_error_cell_types = each_type
  )
}

# The arguments that say what the data are, for the sections that measured all the `genes`. Nothing is left to be found
# again, so these cells keep their samples, subjects and library sizes.
panel_arguments <- function(study, genes) {
  sections <- !study$unmeasured[genes[1], ]
  cells <- which(sections[study$sample])
  is_measured <- study$is_gene & rowSums(study$unmeasured[, sections, drop = FALSE]) == 0
  resolved <- list(
    x = study$coords[, 1], y = study$coords[, 2], sample = study$sample, subject = study[["subject"]],
    library_size = study$library_size
  )
  columns <- rlang::set_names(utils::tail(make.unique(c(names(study$table), names(resolved))), 5), names(resolved))
  table <- study$table
  for (name in names(resolved)) table[[columns[[name]]]] <- resolved[[name]]
  table$cell_ID <- colnames(study$counts)
  list(
    x = study$counts[is_measured, cells, drop = FALSE], metadata = table[cells, , drop = FALSE], assay = NULL,
    targets = rownames(study$counts)[genes], coords = unname(columns[c("x", "y")]), sample = columns[["sample"]],
    subject = if (is.null(resolved$subject)) FALSE else columns[["subject"]], library_size = columns[["library_size"]]
  )
}
