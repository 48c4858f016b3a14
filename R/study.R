# The study: what the data are, resolved once for every door.

# The cells alone. `x` is an object or a data frame; `metadata` adds columns to an object's own. Returns
#   table          a plain data frame with a row per cell
#   ids            the cells' names; NULL for a data frame, whose rows need none
#   coords         a two-column matrix
#   sample         a factor; `sample = FALSE` asks for a single level
#   sample_source  the column that the samples came from, "images", or NULL for a single sample
#   rows, n_rows   where the cells are in `x`, and how many it has: cells outside every image are left out
read_cells <- function(x, metadata = NULL, coords = NULL, sample = NULL, call = caller_env()) {
  if (!is_container(x) && !is.data.frame(x)) {
    abort_smide(
      c(
        "{.arg x} must be a data frame of cells, or a Seurat, SpatialExperiment or SingleCellExperiment object.",
        x = "It is {describe_value(x)}."
      ),
      "argument",
      call = call
    )
  }
  source <- if (is_container(x)) container_cells(x, metadata, call) else list(table = plain_table(x, "x", call))
  locate_cells(source, seq_len(nrow(source$table)), coords, sample, call)
}

# The cells with their counts. `x` is an object, or a matrix that `metadata` describes. With `raw = FALSE` any
# values will do. Returns the fields of `read_cells()`, with `rows` counting in the object or in `metadata`, and
#   counts               genes by exactly these cells, in the order of `x`: a dgCMatrix, or an array left on disk
#   columns, n_columns   where the cells are in the matrix or assay, and how many it has
#   assay                the assay's name; NULL for a matrix
#   subject              a factor, or NULL if no subjects are known or `subject = FALSE`
#   subject_source       the column that the subjects came from, or NULL
#   piece                for each cell its separate piece of tissue, numbered through all sections
#   is_gene              for each row of the counts, whether it is a gene
#   symbols              for each row its symbol, or NULL if the row names are the only names
#   unmeasured           NULL, or a logical matrix of rows by sections: the section's panel lacks the gene
#   library_size         finite and not negative; 0 where the user's column has a missing value
#   library_size_source  the column that holds it, or NULL for the totals over the genes
#   library_size_named   whether the user named that column
#   notes                what was resolved, as sentences
resolve_study <- function(x, metadata = NULL, coords = NULL, sample = NULL, assay = NULL, raw = TRUE,
                          call = caller_env(), subject = NULL, library_size = NULL) {
  if (!is.null(assay)) {
    check_string(assay, "assay", call = call)
  }
  if (is_container(x)) {
    source <- container_cells(x, metadata, call)
    found <- if (is_seurat(x)) seurat_assay(x, assay, raw, call) else experiment_assay(x, assay, raw, call)
    counts <- open_counts(found$values, call)
  } else {
    found <- NULL
    counts <- open_counts(x, call)
    source <- matrix_cells(counts, metadata, assay, call)
  }
  matched <- match_cells(counts, source$ids, "x", call)
  counts <- matched$counts
  rows <- order(matched$columns, na.last = NA)
  inform_unmatched(length(source$ids) - length(rows), ncol(counts) - length(rows))

  study <- locate_cells(source, rows, coords, sample, call)
  study$columns <- matched$columns[study$rows]
  study$n_columns <- ncol(counts)
  study$counts <- if (length(study$columns) < ncol(counts)) counts[, study$columns, drop = FALSE] else counts
  study$assay <- found$assay
  study$is_gene <- !is_control_probe(rownames(counts))
  study$piece <- as.integer(study$sample)
  totals <- checked_totals(study$counts, raw, call)
  c(study, find_subjects(study$table, subject, call), list(
    library_size = if (is.null(library_size)) totals else named_library_sizes(study$table, library_size, call),
    library_size_source = library_size, library_size_named = !is.null(library_size), symbols = NULL,
    unmeasured = NULL, notes = character()
  ))
}

find_subjects <- function(table, subject, call) {
  if (is.null(subject) || isFALSE(subject)) {
    return(list(subject = NULL, subject_source = NULL))
  }
  list(subject = cell_samples(table, subject, NULL, named = TRUE, "subject", call), subject_source = subject)
}

# A cell whose library size is missing is treated as one without counts.
named_library_sizes <- function(table, column, call) {
  sizes <- cell_column(table, column, "library_size", call)
  if (!is.numeric(sizes) || any(sizes < 0 | is.infinite(sizes), na.rm = TRUE)) {
    abort_smide("Column {.val {column}} must hold the library sizes: finite numbers that are not negative.",
      "library_size",
      call = call
    )
  }
  data.table::fcoalesce(as.double(sizes), 0)
}

# A data frame with a row for each subject's part of each section: `subject` (if any are known), `section`, and the
# numbers of `pieces` and `cells`. `study` needs only `sample`, so that the tissue of any saved fit will do.
study_table <- function(study) {
  subject <- study[["subject"]]
  section <- study[["sample"]]
  unit <- combination_codes(c(if (!is.null(subject)) list(subject), list(section)))
  first <- match(seq_len(max(unit)), unit)
  pieces <- combination_codes(list(unit, study[["piece"]] %||% unit))
  columns <- list(
    subject = if (!is.null(subject)) as.character(subject[first]), section = as.character(section[first]),
    pieces = tabulate(unit[!duplicated(pieces)]), cells = tabulate(unit)
  )
  as.data.frame(columns[lengths(columns) > 0])
}
