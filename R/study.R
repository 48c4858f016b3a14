# The study: what the data are, resolved once for every door.

# The cells alone. `x` is an object or a data frame; `metadata` adds columns to an object's own. Returns
#   table          a plain data frame with a row per cell
#   ids            the cells' names; NULL for a data frame, whose rows need none
#   coords         a two-column matrix
#   sample         a factor; `sample = FALSE` asks for a single level
#   sample_source  what the samples came from, such as a column or "images"; NULL for a single sample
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
  cells <- locate_cells(source, seq_len(nrow(source$table)), coords, sample, call)
  cells[names(cells) != "survey"]
}

# The cells with their counts. `x` is an object, or a matrix that `metadata` describes. With `raw = FALSE` any
# values will do. Among assays of different cells, that with the cells which the column `labels` labels is chosen.
# Returns the fields of `read_cells()`, with `rows` counting in the object or in `metadata`, and
#   counts               genes by exactly these cells, in the order of `x`: a dgCMatrix, or `file_counts()` that are
#                        quick to read until the function whose frame is `call` ends
#   columns, n_columns   where the cells are in the matrix or assay, and how many it has
#   assay, raw           the assay's name, NULL for a matrix; whether its values were checked to be counts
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
                          call = caller_env(), subject = NULL, library_size = NULL, labels = NULL) {
  notes <- character()
  take_note <- function(said) notes <<- c(notes, gsub("\\s+", " ", cli::ansi_strip(conditionMessage(said))))
  withCallingHandlers(smide_message = take_note, {
    read <- read_counts(x, metadata, assay, raw, labels, call)
    if (!is.null(subject) && !isFALSE(subject)) cell_column(read$source$table, subject, "subject", call)
    study <- locate_cells(read$source, read$rows, coords, sample, call, if (is.character(subject)) subject)
    study$piece <- tissue_pieces(study$survey)
    study$survey <- NULL
    study$columns <- read$columns[study$rows]
    study$n_columns <- ncol(read$counts)
    study$counts <- if (is_on_disk(read$counts)) {
      local_spool(file_counts(read$counts, study$columns), frame = call, call = call)
    } else {
      take_columns(read$counts, study$columns)
    }
    study <- c(
      study, list(assay = read$assay, raw = raw), find_subjects(study$table, study$sample, subject, call),
      find_genes(study$counts, read$features)
    )
    totals <- count_totals(study$counts, study$is_gene, study$sample, raw, call)
    study["unmeasured"] <- list(unmeasured_genes(totals$by_section, study$is_gene, study$sample))
    study <- c(study, find_library_sizes(study, totals, library_size, call))
  })
  c(study, list(notes = notes))
}

# The `source` of the cells, the `counts` with their `assay` and table of `features`, the column of the counts for each
# row of the source, and the `rows` that have one, in the order of the counts.
read_counts <- function(x, metadata, assay, raw, labels, call) {
  if (!is.null(assay)) {
    check_string(assay, "assay", call = call)
  }
  if (is_container(x)) {
    source <- container_cells(x, metadata, call)
    found <- if (is_seurat(x)) {
      seurat_assay(x, assay, raw, call, source, labels)
    } else {
      experiment_assay(x, assay, raw, call)
    }
    counts <- open_counts(found$values, call)
  } else {
    found <- NULL
    counts <- open_counts(x, call)
    source <- matrix_cells(counts, metadata, assay, call)
  }
  matched <- match_cells(counts, source$ids, "x", call)
  rows <- order(matched$columns, na.last = NA)
  inform_unmatched(length(source$ids) - length(rows), ncol(matched$counts) - length(rows))
  c(matched, list(source = source, rows = rows, assay = found$assay, features = found$features))
}
