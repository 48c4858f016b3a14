# Counts in the files that users have.

write_hdf5 <- function(path, groups, parts) {
  # Where HDF5Array and rhdf5 share one HDF5 library, the first turns off the errors that it needs from the second.
  rhdf5::h5errorHandling("normal")
  rhdf5::h5createFile(path)
  for (group in groups) rhdf5::h5createGroup(path, group)
  for (name in names(parts)) rhdf5::h5write(parts[[name]], path, name)
}

as_tenx <- function(counts, path = tempfile(fileext = ".h5")) {
  write_hdf5(path, "mm10", list(
    "mm10/data" = counts@x, "mm10/indices" = counts@i, "mm10/indptr" = counts@p, "mm10/shape" = dim(counts),
    "mm10/genes" = rownames(counts), "mm10/barcodes" = colnames(counts)
  ))
  HDF5Array::TENxMatrix(path, "mm10")
}

as_dense_hdf5 <- function(counts, ...) {
  HDF5Array::writeHDF5Array(as.matrix(counts), tempfile(), with.dimnames = TRUE, ...)
}

# AnnData's matrix is cells x genes, so its compressed rows are stored by cell and its compressed columns by gene.
# `H5ADMatrix()` is this matrix with the file's names, but fails on sparse files where the HDF5 library is shared.
as_h5ad <- function(counts, by_cell = TRUE) {
  path <- tempfile(fileext = ".h5ad")
  stored <- if (by_cell) counts else Matrix::t(counts)
  write_hdf5(path, "X", list("X/data" = stored@x, "X/indices" = stored@i, "X/indptr" = stored@p))
  file <- rhdf5::H5Fopen(path)
  group <- rhdf5::H5Gopen(file, "X")
  rhdf5::h5writeAttribute(if (by_cell) "csr_matrix" else "csc_matrix", group, "encoding-type")
  rhdf5::h5writeAttribute(rev(dim(counts)), group, "shape")
  rhdf5::H5Gclose(group)
  rhdf5::H5Fclose(file)
  `dimnames<-`(HDF5Array::H5SparseMatrix(path, "X"), dimnames(counts))
}

# Small limits, so that small counts are read in many tiles, stripes and blocks.
local_small_blocks <- function(tile, stripe, block = 4 * tile, frame = parent.frame()) {
  limits <- list(max_tile_pairs = tile, max_stripe_cells = stripe, max_block_pairs = block)
  package <- asNamespace("smiDE")
  rlang::env_binding_unlock(package, names(limits))
  withr::defer(rlang::env_binding_lock(package, names(limits)), frame)
  rlang::local_bindings(!!!limits, .env = package, .frame = frame)
}

spool_folders <- function() list.files(tempdir(), "^smiDE-counts-", full.names = TRUE)

# The `counts` as a delayed array that is stored in chunks of this shape, and what has been read of it: `passes()`
# counts every chunk that was touched, and `widest()` is the most values that were asked for at once.
watched_counts <- function(counts, chunk = c(nrow(counts), 1L)) {
  where <- new.env(parent = globalenv())
  n_read <- widest <- 0
  methods::setClass("WatchedSeed", contains = "Array", slots = c(values = "matrix"), where = where)
  methods::setMethod("dim", "WatchedSeed", function(x) dim(x@values), where = where)
  methods::setMethod("dimnames", "WatchedSeed", function(x) dimnames(x@values), where = where)
  methods::setMethod(DelayedArray::chunkdim, "WatchedSeed", function(x) chunk, where = where)
  methods::setMethod(DelayedArray::extract_array, "WatchedSeed", where = where, function(x, index) {
    chunk_of <- function(side) (seq_len(dim(x)[side]) - 1) %/% chunk[side]
    touched <- function(side) sum(chunk_of(side) %in% chunk_of(side)[index[[side]] %||% TRUE])
    n_read <<- n_read + touched(1) * touched(2)
    part <- DelayedArray::extract_array(x@values, index)
    widest <<- max(widest, length(part))
    part
  })
  list(
    counts = DelayedArray::DelayedArray(methods::new("WatchedSeed", values = as.matrix(counts))),
    passes = function() n_read / prod(dim(counts)), widest = function() widest
  )
}
