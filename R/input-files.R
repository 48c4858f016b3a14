# Counts that live in a file. Most formats store them by cell, so that reading any gene means reading the whole file.
# A call therefore reads it once, into a spool that lasts as long as the call.

# The file is read in tiles of about this many cell-gene pairs. A stripe of the spool has at most as many, and at most
# `max_stripe_cells`, since the file may have far more rows than the array that the user made of it.
max_tile_pairs <- 2^24
max_stripe_cells <- 2^14

# The spools of the calls that are running, by the `key` of their counts.
open_spools <- new.env(parent = emptyenv())

# The `columns` of a DelayedMatrix or of BPCells' IterableMatrix, as a list that holds no counts:
#   source, chunk  the array, and the shape of the parts in which it is stored
#   rows, columns  the part of the source that this stands for, and `dimnames` its names
#   sums, key      once the source has been read, a checksum for each of its rows, and their hash
file_counts <- function(values, columns = seq_len(ncol(values))) {
  if (inherits(values, "smide_file_counts")) {
    return(values[, columns])
  }
  chunk <- storage_chunk(values)
  if (!identical(columns, seq_len(ncol(values)))) values <- values[, columns, drop = FALSE]
  counts <- list(chunk = chunk, rows = seq_len(nrow(values)), columns = seq_along(columns), dimnames = dimnames(values))
  dimnames(values) <- list(NULL, NULL)
  structure(c(counts, list(source = values)), class = "smide_file_counts")
}

storage_chunk <- function(values) {
  by_cell <- c(nrow(values), 1L)
  if (inherits(values, "DelayedMatrix")) {
    return(DelayedArray::chunkdim(values) %||% by_cell)
  }
  if (values@transpose) c(1L, ncol(values)) else by_cell
}

#' @export
dim.smide_file_counts <- function(x) c(length(x$rows), length(x$columns))

#' @export
dimnames.smide_file_counts <- function(x) x$dimnames

#' @export
`[.smide_file_counts` <- function(x, i, j, ..., drop = FALSE) {
  pick <- function(index, side) {
    if (is.character(index)) index <- match(index, x$dimnames[[side]])
    x[[c("rows", "columns")[side]]] <<- x[[c("rows", "columns")[side]]][index]
    x$dimnames[side] <<- list(x$dimnames[[side]][index])
  }
  if (!missing(i)) pick(i, 1)
  if (!missing(j)) pick(j, 2)
  x
}

#' @export
print.smide_file_counts <- function(x, ...) {
  cat("Counts of", nrow(x), "genes in", ncol(x), "cells, kept in their file\n")
  invisible(x)
}

# Returns the `counts`, whose `genes` are quick to read until the function with this `frame` ends.
local_spool <- function(counts, genes = seq_len(nrow(counts)), frame = parent.frame(), call = NULL) {
  if (!is_on_disk(counts)) {
    return(counts)
  }
  counts <- file_counts(counts)
  if (!is.null(counts$key) && all(counts$rows[genes] %in% open_spools[[counts$key]]$rows)) {
    return(counts)
  }
  folder <- tempfile("smiDE-counts-", tempdir(check = TRUE))
  dir.create(folder, showWarnings = FALSE)
  withr::defer(unlink(folder, recursive = TRUE), frame)
  spool <- write_spool(counts, sort(unique(counts$rows[genes])), folder, call)
  if (is.null(counts$key)) {
    counts$sums <- replace(rep(NA_real_, nrow(counts$source)), spool$rows, spool$sums)
    counts$key <- rlang::hash(list(counts$sums, dim(counts$source)))
  }
  check_unchanged(spool$sums, counts$sums[spool$rows], call)
  rlang::local_bindings(!!!stats::setNames(list(spool), counts$key), .env = open_spools, .frame = frame)
  counts
}

# One pass over the source, which also finds the `sums` of the `rows`: their counts, each weighted by its column.
write_spool <- function(counts, rows, folder, call) {
  shape <- dim(counts$source)
  tile <- tile_shape(shape, counts$chunk)
  width <- min(max_stripe_cells, max(1, max_tile_pairs %/% shape[1]))
  bands <- split(seq_along(rows), as.integer((rows - 1) %/% tile[1]))
  cells <- sizes <- list()
  sums <- numeric(length(rows))
  for (columns in in_runs(seq_len(shape[2]), tile[2])) {
    within <- in_runs(seq_along(columns), width)
    stripes <- length(cells) + seq_along(within)
    cells[stripes] <- lapply(within, function(own) columns[own])
    sizes[stripes] <- list(integer(length(rows)))
    for (band in bands) {
      values <- read_tile(counts$source, rows[band], columns, call)
      sums[band] <- sums[band] + as.vector(values %*% ((40503 * columns) %% 65521 + 1))
      for (k in seq_along(stripes)) {
        sizes[[stripes[k]]][band] <- append_to_stripe(folder, stripes[k], take_columns(values, within[[k]]), call)
      }
    }
  }
  list(folder = folder, rows = rows, cells = cells, sizes = do.call(cbind, sizes), sums = sums)
}

# Whole chunks, so that none is unpacked twice: first as many rows as there is room for, then columns.
tile_shape <- function(shape, chunk) {
  chunk <- as.double(pmin(chunk, shape))
  height <- min(shape[1], chunk[1] * max(1, max_tile_pairs %/% prod(chunk)))
  c(height, chunk[2] * max(1, min(max_stripe_cells, max_tile_pairs %/% height) %/% chunk[2]))
}

read_tile <- function(source, rows, columns, call) {
  read <- function() {
    if (length(columns) < ncol(source)) source <- source[, columns, drop = FALSE]
    if (length(rows) < nrow(source)) source <- source[rows, , drop = FALSE]
    # DelayedArray's own coercion takes four times as long, and turns the NA of a dense array into 0.
    if (inherits(source, "DelayedMatrix")) {
      whole <- DelayedArray::rowAutoGrid(source, nrow = nrow(source))[[1L]]
      source <- DelayedArray::read_block(source, whole, as.sparse = DelayedArray::is_sparse(source))
    }
    if (is.matrix(source)) as_sparse(source) else methods::as(source, "dgCMatrix")
  }
  tryCatch(read(), error = function(condition) {
    abort_smide(
      c(
        "Cannot read the counts: their file has gone, has changed or is damaged.",
        x = "{conditionMessage(condition)}",
        i = "Put the file back where it was. The tables of a fit do not need it, but plots of genes and reports do."
      ),
      "counts_file",
      call = call
    )
  })
}

# The sums of whole numbers are exact; the margin is for other values on another machine.
check_unchanged <- function(sums, before, call) {
  if (any(is.finite(before) & (is.na(sums) | abs(sums - before) > 1e-13 * abs(before)))) {
    abort_smide(
      c(
        "The file that holds the counts has changed since they were fitted.",
        i = "Put the old file back, or fit again. The tables of the fit do not need it."
      ),
      "counts_file",
      call = call
    )
  }
}

# All of the `counts`, which are on disk, as a dgCMatrix without names.
read_file_counts <- function(counts) {
  if (any(dim(counts) == 0)) {
    return(new_sparse(integer(), integer(ncol(counts) + 1), double(), nrow(counts)))
  }
  counts <- local_spool(counts)
  read_spool(open_spools[[counts$key]], counts$rows, counts$columns)
}
