# A spool: counts regrouped by gene in temporary files, from which any genes and cells are quick to read.
#
# The cells are cut into stripes. A stripe has two files, which list gene after gene the cells that have a count and
# those counts. A spool is a list with its `folder`, the `rows` that it holds, each stripe's `cells`, and `sizes`: the
# number of counts, rows x stripes.

stripe_files <- function(folder, stripe) file.path(folder, paste0(c("cells-", "values-"), stripe))

# Adds the next genes of a stripe, a dgCMatrix of genes x its cells. Returns the number of counts of each.
append_to_stripe <- function(folder, stripe, counts, call) {
  by_gene <- Matrix::t(counts)
  files <- stripe_files(folder, stripe)
  append_bytes(by_gene@i, 4, files[1], call)
  append_bytes(by_gene@x, 8, files[2], call)
  diff(by_gene@p)
}

# R reports a failed write with a warning, or not at all if it fails on closing, so the file's size decides.
append_bytes <- function(values, width, path, call) {
  expected <- sum(file.size(path), width * length(values), na.rm = TRUE)
  write <- function() writeBin(values, withr::local_connection(file(path, "ab", raw = TRUE)))
  try(suppressWarnings(write()), silent = TRUE)
  if (!isTRUE(file.size(path) == expected)) {
    abort_smide(
      c(
        "Cannot write a temporary copy of the counts to {.file {dirname(dirname(path))}}.",
        x = "That disk is full or cannot be written to. The copy takes 12 bytes for each count above zero.",
        i = "Free some space, or set {.envvar TMPDIR} to a larger disk before starting R."
      ),
      "disk",
      call = call
    )
  }
}

# These `rows` and `columns`, in any order, as a dgCMatrix without names.
read_spool <- function(spool, rows, columns) {
  genes <- match(rows, spool$rows)
  by_place <- order(columns)
  firsts <- vapply(spool$cells, `[`, 0L, 1)
  last <- findInterval(c(firsts[-1] - 1L, Inf), columns[by_place])
  first <- c(0L, last[-length(last)]) + 1L
  counts <- bind_cell_blocks(lapply(which(last >= first), function(stripe) {
    take_columns(read_stripe(spool, stripe, genes), columns[by_place[first[stripe]:last[stripe]]] - firsts[stripe] + 1L)
  }))
  take_columns(counts, order(by_place))
}

# Consecutive `genes` are read at once.
read_stripe <- function(spool, stripe, genes) {
  sizes <- spool$sizes[, stripe]
  ends <- cumsum(as.double(sizes))
  breaks <- which(diff(genes) != 1)
  starts <- (ends - sizes)[genes[c(1, breaks + 1)]]
  lengths <- ends[genes[c(breaks, length(genes))]] - starts
  files <- stripe_files(spool$folder, stripe)
  cells <- read_runs(files[1], "integer", 4, starts, lengths)
  values <- read_runs(files[2], "double", 8, starts, lengths)
  Matrix::t(new_sparse(cells, c(0L, cumsum(sizes[genes])), values, length(spool$cells[[stripe]])))
}

read_runs <- function(path, type, width, starts, lengths) {
  if (!isTRUE(file.size(path) >= width * max(starts + lengths))) {
    abort_smide(
      c(
        "The temporary copy of the counts in {.file {dirname(path)}} was deleted while it was in use.",
        i = "Set {.envvar TMPDIR} to a folder that is not cleared during a run, before starting R."
      ),
      "disk",
      call = NULL
    )
  }
  connection <- withr::local_connection(file(path, "rb", raw = TRUE))
  read_run <- function(run) {
    seek(connection, width * starts[run])
    readBin(connection, type, lengths[run])
  }
  if (length(starts) == 1) read_run(1) else unlist(lapply(seq_along(starts), read_run))
}
