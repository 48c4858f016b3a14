# The engine's work on the neighbors within a radius. `search` is from `radius_search()`.

# Raises an error in place of an answer when the engine finds too few or too many neighbors per cell.
call_search <- function(entry, search, arguments, threads) {
  answer <- call_engine(entry, c(search[c("coords", "sample", "radius", "limits")], arguments), threads)
  if (!is.null(answer$too_few) || !is.null(answer$too_many)) {
    abort_radius(search, answer$too_few, answer$too_many, threads)
  }
  answer
}

abort_radius <- function(search, too_few, too_many, threads) {
  spacing <- nearest_distance(search$coords, search$sample, threads)
  abort_smide(
    c(
      if (is.null(too_many)) {
        "{.arg {search$arg}} = {search$radius} leaves almost every cell without a neighbor."
      } else {
        c(
          "{.arg {search$arg}} = {search$radius} gives about {round(too_many)} neighbors per cell.",
          x = "The limit for this many cells is {round(search$limits[2])}."
        )
      },
      i = if (is.na(spacing)) {
        "The cells of each sample share one position. Check the columns of coordinates and samples."
      } else {
        "The radius is in the unit of the coordinates. In that unit the nearest cell is typically
         {signif(spacing, 2)} away, so try about {signif(default_radius(spacing), 2)}."
      }
    ),
    "radius",
    call = search$call
  )
}

# For each cell in turn, `rows_per_cell` rows: one to itself, and one `from` each later neighbor.
# The caller will add `n_more_columns` of that length.
search_edges <- function(search, n_more_columns = 0, threads = 1L) {
  edges <- call_search(rust_edges, search, list(n_more_columns = as.integer(n_more_columns)), threads)
  names(edges$numbers) <- c("sdimx_begin", "sdimy_begin", "sdimx_end", "sdimy_end", "distance", "weight")
  edges
}

# A link from each of `cells` (by its position among them) to each `neighbor`, with `distance` and `weight`.
search_links <- function(search, cells, threads = 1L) {
  links <- call_search(rust_links, search, list(cells = as.integer(cells)), threads)
  c(list(cell = rep.int(seq_along(cells), links$per_cell)), links[c("neighbor", "distance", "weight")])
}

# A sparse matrix of `cells` x all cells with an entry for each neighbor of another type: its distance in `unit`s, or
# without a unit its weight.
search_foreign <- function(search, cells, type, unit = NULL, threads = 1L) {
  arguments <- c(list(cells = as.integer(cells), unit = unit), type_arguments(type))
  slots <- call_search(rust_foreign_neighbors, search, arguments, threads)
  methods::new("dgCMatrix", i = slots$rows, p = slots$starts, x = slots$values, Dim = c(length(cells), length(type)))
}

# For each cell, the sum of its neighbors' `amounts`.
search_counts <- function(search, amounts, threads = 1L) {
  call_search(rust_count_neighbors, search, list(amounts = as.double(amounts)), threads)$count
}

# The `niche` of each cell as a code, and the `composition` of each niche (niches x types). `content` is a factor of
# types, or a matrix of spots by types.
search_niches <- function(search, content, k, threads = 1L) {
  types <- colnames(content) %||% levels(content)
  arguments <- if (is.matrix(content)) {
    list(types = integer(), n_types = length(types), proportions = as.double(t(content)))
  } else {
    c(type_arguments(content), list(proportions = double()))
  }
  found <- call_search(rust_find_niches, search, c(arguments, list(k = as.integer(k))), threads)
  list(
    niche = replace(found$niche, found$niche > k, NA),
    composition = matrix(found$composition, ncol = length(types), byrow = TRUE, dimnames = list(NULL, types))
  )
}

# Genes x types matrices of each type's `own` mean, its `neighbor` mean and their `ratio`. `neighbors` is a search,
# or a symmetric sparse matrix with an entry per pair. `columns` and `scale` are each cell's column and multiplier.
overlap_means <- function(counts, columns, scale, type, neighbors, threads = 1L) {
  arguments <- c(
    list(counts = sparse_slots(counts), columns = as.integer(columns), scale = rep_len(as.double(scale), length(type))),
    type_arguments(type)
  )
  means <- if (inherits(neighbors, "dgCMatrix")) {
    call_engine(rust_overlap, c(arguments, list(adjacency = sparse_slots(neighbors))), threads)
  } else {
    call_search(rust_overlap, neighbors, arguments, threads)
  }
  sides <- c("own", "neighbor")
  means[sides] <- lapply(means[sides], matrix, nrow = nrow(counts), dimnames = list(rownames(counts), levels(type)))
  c(means, list(ratio = means$neighbor / means$own))
}

# The engine reads a code past the last type as no label.
type_arguments <- function(type) {
  list(types = data.table::fcoalesce(as.integer(type), nlevels(type) + 1L), n_types = nlevels(type))
}
