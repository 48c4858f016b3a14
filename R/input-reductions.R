# Positions that an object keeps among its reductions, as those converted from AnnData do.

reduction_stem <- function(names) gsub("^x_|[^a-z]", "", tolower(as_utf8(as.character(names))))

spatial_reduction <- function(names) {
  Find(function(name) reduction_stem(name) == "spatial", names)
}

# A named list of the positions on the whole slide, which `read(name)` gives. For CosMx, "spatial" is local to each
# field of view, and the global positions are "spatial_fov" in squidpy and "global" in other readers.
slide_reductions <- function(names, read) {
  names <- as.character(names)[reduction_stem(names) %in% c("spatialfov", "global", "spatialglobal")]
  Filter(function(coords) NCOL(coords) >= 2, lapply(rlang::set_names(names), read))
}

# A third column of a source's own coordinates joins its table, under the name that `depth` then holds.
with_depth <- function(source) {
  if (NCOL(source$coords) == 3) {
    name <- colnames(source$coords)[3] %||% "z"
    depth <- unname(source$coords[, 3])
    if (!identical(source$table[[name]], depth)) name <- utils::tail(make.unique(c(names(source$table), name)), 1)
    source$table[[name]] <- depth
    source$depth <- name
  }
  source
}
