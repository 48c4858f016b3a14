# The spatial field of a model, from the cells' coordinates and sections.

# A field's settings. `name` is "gp", "spde", "bym2" or "clusters". Those left NULL follow from the cells.
#   n_clusters, share        the number of clusters, outright or as a share of the cells
#   per_type                 TRUE for spots, whose clusters have a value for each of a gene's types
#   smoothness, range        of the GP's Matern kernel; a range is estimated unless it is given
#   n_neighbors              the clusters on which each is conditioned in the GP
#   max_edge, margin         of the SPDE's mesh, as `mesh_cells()` takes them
#   *_prior                  a `bound` and a `probability`; `quantiles` of the posterior are reported
field_spec <- function(name, ...) {
  defaults <- list(
    name = name, method = "REML", shortcuts = TRUE, share = if (name == "clusters") 0.05 else 0.25, smoothness = 0.5,
    margin = c(-0.05, -0.1), sd_prior = list(bound = 0.5, probability = 0.5),
    mixing_prior = list(bound = 0.5, probability = 2 / 3), quantiles = c(0.025, 0.5, 0.975)
  )
  utils::modifyList(defaults, Filter(Negate(is.null), list(...)))
}

# The field of `spec` on cells at `coords` in the sections `sample`, as plain data. Its `geometry` is what the engine
# reads. `centers` gives each cell's node, in place of clusters.
build_field <- function(spec, coords, sample, centers = NULL, threads = 1L, call = caller_env()) {
  extent <- sample_extent(coords, sample)
  if (extent == 0) {
    abort_smide(c("A spatial model needs cells at different places.", i = "Check the coordinates."), "coordinates",
      call = call
    )
  }
  geometry <- if (spec$name == "spde") {
    mesh_geometry(spec, coords, sample, threads, call)
  } else if (!is.null(centers)) {
    center_geometry(centers, sample)
  } else {
    cluster_geometry(spec, coords, sample, threads)
  }
  geometry$name <- spec$name
  geometry$options <- field_options(spec, nrow(geometry$nodes), extent)
  c(spec[c("name", "method", "shortcuts", "quantiles")], list(
    bayesian = spec$name %in% c("spde", "bym2"), correlated = spec$name != "clusters", spec = spec,
    geometry = geometry, coords = unname(coords), sample = sample, centers = centers
  ))
}

# The mean of a sample's width and height, averaged over samples.
sample_extent <- function(coords, sample) {
  side <- function(values) tapply(values, sample, function(x) diff(range(x)))
  mean(c(side(coords[, 1]), side(coords[, 2])), na.rm = TRUE)
}

# One node for each distinct center that the user gave.
center_geometry <- function(centers, sample) {
  node <- data.table::frankv(list(sample, centers[, 1], centers[, 2]), ties.method = "dense")
  first <- match(seq_len(max(node)), node)
  list(nodes = unname(centers[first, , drop = FALSE]), sample = as.integer(sample)[first], loadings = node)
}

cluster_geometry <- function(spec, coords, sample, threads) {
  # Several values per cluster make the factor the main cost. That grows as the clusters to the power 1.5, so this
  # limit keeps it in proportion to the spots.
  most <- if (isTRUE(spec[["per_type"]])) sum(0.8 * tabulate(sample)^(2 / 3))
  n_clusters <- spec[["n_clusters"]] %||% max(2, floor(min(nrow(coords) * spec$share, most)))
  clusters <- cluster_cells(coords, sample, n_clusters, threads = threads)
  list(nodes = clusters$centers, sample = as.integer(clusters$sample), loadings = clusters$cluster, cells = coords)
}

mesh_geometry <- function(spec, coords, sample, threads, call) {
  mesh <- mesh_cells(coords, sample, spec[["max_edge"]], spec$margin, threads, call)
  list(
    nodes = mesh$nodes, sample = as.integer(mesh$sample), loadings = mesh$corners, weights = mesh$weights,
    triangles = mesh$triangles
  )
}

field_options <- function(spec, n_nodes, extent) {
  n_neighbors <- spec[["n_neighbors"]] %||% if (n_nodes <= 200) 30 else 10
  switch(spec$name,
    gp = list(
      smoothness = as.double(spec$smoothness), n_neighbors = as.integer(n_neighbors), range = spec[["range"]],
      # A small GP with many neighbors is meant to be nearly exact.
      tiled = spec$shortcuts && (n_nodes > 200 || n_neighbors <= 10)
    ),
    spde = list(range = spec[["range_prior"]] %||% list(bound = extent, probability = 0.5), sd = spec$sd_prior),
    bym2 = list(sd = spec$sd_prior, mixing = spec$mixing_prior)
  )
}

# Cells x genes values from the field's values at its nodes.
field_at_cells <- function(field, at_nodes) {
  loadings <- field$geometry$loadings
  if (is.null(field$geometry$weights)) {
    return(at_nodes[loadings, , drop = FALSE])
  }
  corner <- function(k) field$geometry$weights[, k] * at_nodes[loadings[, k], , drop = FALSE]
  corner(1) + corner(2) + corner(3)
}
