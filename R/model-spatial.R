#' Spatial models
#'
#' Nearby cells are alike for reasons that no predictor records, so a test that treats them as independent finds
#' effects that are not there. The `spatial_model` argument of [smi_de()] adds a random field for this. It is a list
#' with a `name` and any of the settings below. A field never spans two samples; samples share its parameters.
#'
#' @section Models:
#' * `"GP_Matern"`: a Gaussian process over the centers of small clusters of cells. Use this one for p-values.
#'   Its standard errors allow for the field's variation inside the clusters, unless you give the centers yourself.
#' * `"GP_INLA"`: a Bayesian Matern field on a triangle mesh (the SPDE approach), with credible intervals and Bayes
#'   factors. It does not need R-INLA.
#' * `"BYM2"`: a Bayesian mix of independent noise and an autoregression between adjacent clusters.
#' * `"Independent_clusters"`: one independent effect per cluster.
#'
#' `r paste(model_caveats("poisson", names(liberal_fields)), collapse = " ")`
#' The default Gaussian process had 4%. [check_calibration()] measures the rate on your own cells; see also
#' `vignette("choosing-a-model")`.
#'
#' @section Settings for all models:
#' * `x_coord_col`, `y_coord_col`: the coordinates; by default `"sdimx"` and `"sdimy"`.
#' * `split_neighbors_by_colname`: the column of samples; by default `"Run_Tissue_name"` if there is one. `NULL` pools
#'   all cells. If none is named and a usual slide column has values that overlap in space, the call stops.
#' * `shortcuts`: by default the search for the field's parameters extrapolates its last step, and a `"GP_Matern"`
#'   with over 4,000 clusters has fewer links between tiles of the tissue. That keeps the cost in proportion to the
#'   cells, and moves estimates by a few hundredths of a standard error. `FALSE` gives the full fit.
#'
#' @section Settings for the models on clusters:
#' * `k_prop_n` or `k`: the number of clusters, as a share of the cells or outright. The default share is 0.25, or
#'   0.05 for `"Independent_clusters"`. `k_prop_n = 1` gives each cell its own effect. Fewer clusters are faster but
#'   resolve the field less well.
#' * `spatial_random_effect`: a formula such as `~ Matern(1 | x + y %in% slide)`. If its coordinates are columns of
#'   the metadata, they are the centers and nothing is clustered. The column after `%in%` holds the samples.
#' * `method`: `"REML"` (default) or `"ML"`; not for `"BYM2"`.
#' * `fixed`, for `"GP_Matern"`: a list with the smoothness `nu` (default 0.5, at most 3; it is never estimated) and,
#'   to hold it fixed, `rho`. With `nu = 0.5` the correlation is `exp(-rho * distance)`.
#' * `n_neighbors`, for `"GP_Matern"`: how many clusters each one is conditioned on in the sparse (Vecchia)
#'   approximation, at most 100. The default is 10, or 30 with up to 200 clusters.
#'
#' @section Settings for the Bayesian models:
#' The priors are penalized-complexity priors, each set by a bound and a probability.
#' * `prior.sigma.inlaprior`: `P(SD > bound)`; by default `c(0.5, 0.5)`.
#' * `prior.range.inlaprior`, for `"GP_INLA"`: `P(range < bound)`; by default the mean of a sample's width and
#'   height, and 0.5. At the range, the correlation is about 0.14.
#' * `prior.phi.inlaprior`, for `"BYM2"`: `P(share of the variance that is spatial < bound)`; by default
#'   `c(0.5, 2 / 3)`.
#' * `quantiles`: the posterior quantiles to report; by default `c(0.025, 0.5, 0.975)`.
#' * `max.edge.mesh`, `offset.mesh`, for `"GP_INLA"`: the longest inner and outer edge, and the two margins (negative
#'   values are shares of the extent). By default the mesh follows the cells, with a node for every four.
#'
#' The field is not constrained to sum to zero, whatever `constr.inlaprior` says, so the intercept's interval
#' includes the uncertainty of the field's mean. Settings meant for other fitters, such as `num.threads`, are ignored.
#'
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20)
#' t_cells <- tissue$cells[tissue$cells$cell_type == "T_cell", ]
#' fit <- smi_de(tissue$counts, t_cells, ~ niche + offset(log(total_counts)),
#'   spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y"), verbose = FALSE
#' )
#' results(fit, "pairwise")[[1]]
#' @name spatial_model
NULL

spatial_model_names <- c("GP_Matern", "GP_INLA", "BYM2", "Independent_clusters")

spatial_model_settings <- c(
  "name", "x_coord_col", "y_coord_col", "split_neighbors_by_colname", "k_prop_n", "k", "spatial_random_effect",
  "method", "fixed", "n_neighbors", "shortcuts", "prior.sigma.inlaprior", "prior.range.inlaprior",
  "prior.phi.inlaprior", "alpha.inlaprior", "constr.inlaprior", "quantiles", "max.edge.mesh", "offset.mesh"
)

setting_arg <- function(setting) paste0("spatial_model$", setting)

# The field that `spatial_model` describes on the modeled cells, as plain data. Its `geometry` is what the engine
# reads; `cells` labels the rows of the predicted field.
resolve_field <- function(spatial_model, metadata, threads = 1L, call = caller_env()) {
  if (is.null(spatial_model)) {
    return(NULL)
  }
  name <- check_spatial_model(spatial_model, call)
  term <- if (name != "GP_INLA") read_field_term(spatial_model[["spatial_random_effect"]], call)
  has_centers <- !is.null(term) && all(term$centers %in% names(metadata))
  columns <- field_columns(spatial_model, metadata, term, has_centers, call)
  coords <- cell_coordinates(metadata, columns$coords, setting_arg(c("x_coord_col", "y_coord_col")), call)
  sample <- cell_samples(
    metadata, columns$sample, coords, columns$named, setting_arg("split_neighbors_by_colname"), call
  )
  extent <- sample_extent(coords, sample)
  if (extent == 0) {
    abort_smide(
      c("A spatial model needs cells at different places.", i = "Check the coordinates {.val {columns$coords}}."),
      "coordinates",
      call = call
    )
  }

  geometry <- if (name == "GP_INLA") {
    mesh_geometry(spatial_model, coords, sample, threads, call)
  } else if (has_centers) {
    centers <- cell_coordinates(metadata, term$centers, rep(setting_arg("spatial_random_effect"), 2), call)
    center_geometry(centers, sample)
  } else {
    cluster_geometry(spatial_model, name, coords, sample, threads, call)
  }
  geometry$name <- name
  shortcuts <- spatial_model[["shortcuts"]] %||% TRUE
  check_flag(shortcuts, setting_arg("shortcuts"), call = call)
  geometry$options <- field_options(spatial_model, name, nrow(geometry$nodes), extent, shortcuts, call)
  list(
    name = name,
    method = match_choice(spatial_model[["method"]] %||% "REML", c("REML", "ML"), setting_arg("method"), call),
    bayesian = name %in% c("GP_INLA", "BYM2"),
    correlated = name != "Independent_clusters",
    shortcuts = shortcuts,
    quantiles = field_quantiles(spatial_model, call),
    geometry = geometry,
    coords = unname(coords),
    sample = sample,
    columns = list(
      coords = unlist(columns$coords), sample = columns$sample,
      centers = term$centers %||% paste0(unlist(columns$coords), "_cluster")
    )
  )
}

check_spatial_model <- function(spatial_model, call) {
  if (!is.list(spatial_model) || is.null(spatial_model[["name"]])) {
    abort_smide(
      c("{.arg spatial_model} must be a list with a {.field name}.", i = "Try {.code list(name = \"GP_Matern\")}."),
      "argument",
      call = call
    )
  }
  supplied <- intersect(c("mesh", "A", "priors"), names(Filter(Negate(is.null), spatial_model)))
  if (length(supplied) > 0) {
    abort_smide(
      c(
        "{.arg spatial_model} holds R-INLA objects ({.field {supplied}}), which smiDE does not use.",
        i = "Set {.field max.edge.mesh}, {.field prior.range.inlaprior} or {.field prior.sigma.inlaprior} instead."
      ),
      "argument",
      call = call
    )
  }
  # Unknown settings are let through, since scripts pass options of other fitters; near misses are typing errors.
  for (unknown in setdiff(names(spatial_model), spatial_model_settings)) {
    edits <- drop(utils::adist(unknown, spatial_model_settings, ignore.case = TRUE))
    if (min(edits) <= min(2, nchar(unknown) / 3)) {
      warn_smide(
        c("{.arg spatial_model} has no setting {.val {unknown}}.", suggest_name(unknown, spatial_model_settings)),
        "argument"
      )
    }
  }
  match_choice(spatial_model[["name"]], spatial_model_names, setting_arg("name"), call)
}

# The columns in `~ Matern(1 | x + y %in% sample)`.
read_field_term <- function(formula, call) {
  if (is.null(formula)) {
    return(NULL)
  }
  variables <- if (is.language(formula)) all.vars(formula)
  if (length(variables) != 2 + (is.language(formula) && "%in%" %in% all.names(formula))) {
    abort_smide(
      "{.arg spatial_model$spatial_random_effect} must look like {.code ~ Matern(1 | x + y %in% sample)}.", "argument",
      call = call
    )
  }
  list(centers = variables[1:2], sample = if (length(variables) == 3) variables[3])
}

field_columns <- function(spatial_model, metadata, term, has_centers, call) {
  defaults <- c("sdimx", "sdimy")
  if (!is.null(term) && !has_centers && !all(endsWith(term$centers, "_cluster"))) {
    check_columns(metadata, term$centers, setting_arg("spatial_random_effect"), call = call)
  }
  if (!is.null(term) && !all(defaults %in% names(metadata))) {
    defaults <- if (has_centers) term$centers else sub("_cluster$", "", term$centers)
  }
  named <- "split_neighbors_by_colname" %in% names(spatial_model)
  usual <- if (!named && "Run_Tissue_name" %in% names(metadata)) "Run_Tissue_name"
  sample <- term$sample %||% spatial_model[["split_neighbors_by_colname"]] %||% usual
  list(
    coords = list(spatial_model[["x_coord_col"]] %||% defaults[1], spatial_model[["y_coord_col"]] %||% defaults[2]),
    sample = sample, named = named || !is.null(sample)
  )
}

# The mean of a sample's width and height, averaged over samples.
sample_extent <- function(coords, sample) {
  side <- function(values) tapply(values, sample, function(x) diff(range(x)))
  mean(c(side(coords[, 1]), side(coords[, 2])), na.rm = TRUE)
}

cluster_geometry <- function(spatial_model, name, coords, sample, threads, call) {
  k <- spatial_model[["k"]]
  if (is.null(k)) {
    share <- spatial_model[["k_prop_n"]] %||% if (name == "Independent_clusters") 0.05 else 0.25
    check_number(share, setting_arg("k_prop_n"), min = 0, max = 1, above = TRUE, call = call)
    k <- max(2, floor(nrow(coords) * share))
  } else {
    check_number(k, setting_arg("k"), min = 2, max = nrow(coords), whole = TRUE, call = call)
  }
  clusters <- cluster_cells(coords, sample, k, threads = threads)
  list(nodes = clusters$centers, sample = as.integer(clusters$sample), loadings = clusters$cluster, cells = coords)
}

# One node for each distinct center that the user gave.
center_geometry <- function(centers, sample) {
  node <- data.table::frankv(list(sample, centers[, 1], centers[, 2]), ties.method = "dense")
  first <- match(seq_len(max(node)), node)
  list(nodes = unname(centers[first, , drop = FALSE]), sample = as.integer(sample)[first], loadings = node)
}

mesh_geometry <- function(spatial_model, coords, sample, threads, call) {
  alpha <- spatial_model[["alpha.inlaprior"]] %||% 2
  if (!isTRUE(alpha == 2)) {
    abort_smide(
      c(
        "{.arg spatial_model$alpha.inlaprior} must be 2, not {describe_value(alpha)}.",
        i = "For another smoothness, use {.code list(name = \"GP_Matern\", fixed = list(nu = ))}."
      ),
      "argument",
      call = call
    )
  }
  margin <- spatial_model[["offset.mesh"]] %||% c(-0.05, -0.1)
  mesh <- mesh_cells(coords, sample, spatial_model[["max.edge.mesh"]], margin, threads, call)
  list(
    nodes = mesh$nodes, sample = as.integer(mesh$sample), loadings = mesh$corners, weights = mesh$weights,
    triangles = mesh$triangles
  )
}

field_options <- function(spatial_model, name, n_nodes, extent, shortcuts, call) {
  prior <- function(setting, default, largest = Inf) {
    given <- spatial_model[[setting]] %||% default
    if (!is.numeric(given) || length(given) != 2 || !isTRUE(all(given > 0, given < c(largest, 1)))) {
      abort_smide(
        "{.arg {setting_arg(setting)}} must be a positive bound and a probability, such as {.code {deparse(default)}}.",
        "argument",
        call = call
      )
    }
    list(bound = as.double(given[[1]]), probability = as.double(given[[2]]))
  }
  switch(name,
    GP_Matern = process_options(spatial_model, n_nodes, shortcuts, call),
    GP_INLA = list(
      range = prior("prior.range.inlaprior", c(extent, 0.5)), sd = prior("prior.sigma.inlaprior", c(0.5, 0.5))
    ),
    BYM2 = list(
      sd = prior("prior.sigma.inlaprior", c(0.5, 0.5)), mixing = prior("prior.phi.inlaprior", c(0.5, 2 / 3), 1)
    )
  )
}

process_options <- function(spatial_model, n_nodes, shortcuts, call) {
  fixed <- as.list(spatial_model[["fixed"]])
  smoothness <- fixed[["nu"]] %||% 0.5
  check_number(smoothness, setting_arg("fixed$nu"), min = 0.1, max = 3, call = call)
  rho <- fixed[["rho"]]
  if (!is.null(rho)) check_number(rho, setting_arg("fixed$rho"), min = 0, above = TRUE, call = call)
  n_neighbors <- spatial_model[["n_neighbors"]] %||% if (n_nodes <= 200) 30 else 10
  check_number(n_neighbors, setting_arg("n_neighbors"), min = 1, max = 100, whole = TRUE, call = call)
  list(
    smoothness = as.double(smoothness), n_neighbors = as.integer(n_neighbors), tiled = shortcuts && n_nodes > 4000,
    range = if (!is.null(rho)) 1 / rho
  )
}

field_quantiles <- function(spatial_model, call) {
  quantiles <- spatial_model[["quantiles"]] %||% c(0.025, 0.5, 0.975)
  if (!is.numeric(quantiles) || !isTRUE(all(quantiles > 0 & quantiles < 1))) {
    abort_smide("{.arg spatial_model$quantiles} must be probabilities between 0 and 1.", "argument", call = call)
  }
  sort(unique(quantiles))
}
