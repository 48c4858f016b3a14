# The engine's mixture of own and foreign transcripts. `frame` is from `origins_frame()`, and `counts` is a dgCMatrix
# with a column for each of `cells`.

# Returns the genes' shares in each type (`own`) and source (`sent`), their `weights` in each type, the `rates` at
# which neighbors leak, and each type's prior of a size.
engine_learn_origins <- function(counts, cells, frame, threads = 1L) {
  arguments <- list(
    counts = sparse_slots(counts), is_used = as.integer(frame$is_used), cells = frame_cells(frame, cells),
    tissue = typed_senders(frame$senders, frame$types), source_of_type = frame$source_of_type,
    n_sources = length(frame$source_names), n_levels = vapply(frame$factors, max, 0L)
  )
  origins <- call_engine(rust_learn_origins, arguments, threads)
  by_gene <- c("own", "weights", "sent")
  replace(origins, by_gene, lapply(origins[by_gene], matrix, nrow = nrow(counts)))
}

# Each cell's own size, and its `foreign` transcripts: sources x cells, as a vector.
engine_unmix <- function(counts, cells, frame, origins, threads = 1L) {
  arguments <- list(
    counts = sparse_slots(counts), cells = frame_cells(frame, cells), origins = origins,
    tissue = typed_senders(frame$senders, frame$types)
  )
  call_engine(rust_unmix, arguments, threads)
}

typed_senders <- function(senders, types) if (!is.null(senders)) c(senders, list(types = types))

frame_cells <- function(frame, cells) {
  list(
    positions = as.integer(cells), types = frame$types[cells], given_sizes = frame$given_sizes[cells],
    factors = as.integer(unlist(lapply(frame$factors, `[`, cells), use.names = FALSE))
  )
}

# The neighbors that the foreign transcripts of the modeled `cells` came from, as the engine reads them in a fit.
engine_leak_links <- function(origins, cells, threads = 1L) {
  tissue <- typed_senders(origins$senders, origins$type)
  arguments <- c(origins[c("sizes", "foreign", "kernel")], list(cells = as.integer(cells), tissue = tissue))
  call_engine(rust_leak_links, arguments, threads)
}

# What the engine reads of a background, for the genes with these `names`.
background_arguments <- function(background, names) {
  if (!identical(background$kind, "leak")) {
    return(background)
  }
  by_gene <- background$by_gene[match(names, rownames(background$by_gene)), , drop = FALSE]
  c(background, list(own = by_gene[, 1], weights = by_gene[, 2], sent = t(by_gene[, -(1:2), drop = FALSE])))
}
