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
#'   with over 200 clusters has fewer links between tiles of the tissue. That keeps the cost in proportion to the
#'   cells, and typically moves estimates by under 0.1 standard errors. `FALSE` gives the full fit.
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
#'   approximation, at most 100. The default is 10, or 30 with up to 200 clusters; `spatial = "gp"` in
#'   [spatial_de()] always takes 10.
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

original_field_names <- c(gp = "GP_Matern", spde = "GP_INLA", bym2 = "BYM2", clusters = "Independent_clusters")

spatial_model_names <- unname(original_field_names)

spatial_model_settings <- c(
  "name", "x_coord_col", "y_coord_col", "split_neighbors_by_colname", "k_prop_n", "k", "spatial_random_effect",
  "method", "fixed", "n_neighbors", "shortcuts", "prior.sigma.inlaprior", "prior.range.inlaprior",
  "prior.phi.inlaprior", "alpha.inlaprior", "constr.inlaprior", "quantiles", "max.edge.mesh", "offset.mesh"
)

setting_arg <- function(setting) paste0("spatial_model$", setting)

# The field that `spatial_model` describes on the cells in `metadata`. Its `columns` label the predicted field.
spatial_model_field <- function(spatial_model, metadata, threads = 1L, call = caller_env()) {
  if (is.null(spatial_model)) {
    return(NULL)
  }
  spec <- spatial_model_spec(spatial_model, call)
  term <- read_field_term(spatial_model, spec, call)
  centers <- given_centers(term, metadata, call)
  columns <- field_columns(spatial_model, metadata, term, !is.null(centers))
  coords <- cell_coordinates(metadata, columns$coords, setting_arg(c("x_coord_col", "y_coord_col")), call)
  sample <- cell_samples(
    metadata, columns$sample, coords, columns$named, setting_arg("split_neighbors_by_colname"), call
  )
  check_cluster_count(spec, nrow(coords), call)
  c(build_field(spec, coords, sample, centers, threads, call), list(columns = list(
    coords = unlist(columns$coords), sample = columns$sample,
    centers = term$centers %||% paste0(unlist(columns$coords), "_cluster")
  )))
}

# For `spatial_de()`: the `coords`, `sample` and `centers` of the study's `cells`. They are the study's own, unless
# `spatial_model` names columns.
spatial_model_places <- function(spatial_model, spec, study, cells, call) {
  term <- read_field_term(spatial_model, spec, call)
  table <- study$table[cells, , drop = FALSE]
  # An object keeps its coordinates and samples outside its table. Here they go by these names.
  own <- list(x = study$coords[cells, 1], y = study$coords[cells, 2], sample = droplevels(study$sample[cells]))
  absent <- setdiff(names(own), names(table))
  table[absent] <- own[absent]
  settings <- c("x_coord_col", "y_coord_col")
  named <- !vapply(spatial_model[settings], is.null, TRUE)
  coords <- study$coords[cells, , drop = FALSE]
  if (any(named)) {
    columns <- Map(`%||%`, unname(spatial_model[settings]), c("x", "y"))
    coords[, named] <- cell_coordinates(table, columns, setting_arg(settings), call)[, named]
  }
  column <- term$sample %||% spatial_model[["split_neighbors_by_colname"]]
  sample <- if (is.null(column)) {
    own$sample
  } else {
    cell_samples(table, column, coords, TRUE, setting_arg("split_neighbors_by_colname"), call)
  }
  check_cluster_count(spec, length(cells), call)
  list(coords = coords, sample = sample, centers = given_centers(term, table, call))
}

# The `field_spec()` that the list describes.
spatial_model_spec <- function(spatial_model, call) {
  name <- names(original_field_names)[original_field_names == check_spatial_model(spatial_model, call)]
  number <- function(value, setting, ...) {
    if (!is.null(value)) check_number(value, setting_arg(setting), ..., call = call)
    value
  }
  shortcuts <- spatial_model[["shortcuts"]] %||% TRUE
  check_flag(shortcuts, setting_arg("shortcuts"), call = call)
  fixed <- if (name == "gp") as.list(spatial_model[["fixed"]])
  rho <- number(fixed[["rho"]], "fixed$rho", min = 0, above = TRUE)
  if (name == "spde") check_mesh_smoothness(spatial_model[["alpha.inlaprior"]] %||% 2, call)
  is_bayesian <- name %in% c("spde", "bym2")
  field_spec(name,
    method = match_choice(spatial_model[["method"]] %||% "REML", c("REML", "ML"), setting_arg("method"), call),
    shortcuts = shortcuts, quantiles = field_quantiles(spatial_model, call),
    n_clusters = if (name != "spde") number(spatial_model[["k"]], "k", min = 2, whole = TRUE),
    share = if (name != "spde") number(spatial_model[["k_prop_n"]], "k_prop_n", min = 0, max = 1, above = TRUE),
    smoothness = number(fixed[["nu"]], "fixed$nu", min = 0.1, max = 3), range = if (!is.null(rho)) 1 / rho,
    n_neighbors = number(spatial_model[["n_neighbors"]], "n_neighbors", min = 1, max = 100, whole = TRUE),
    max_edge = spatial_model[["max.edge.mesh"]], margin = spatial_model[["offset.mesh"]],
    sd_prior = if (is_bayesian) read_prior(spatial_model, "prior.sigma.inlaprior", Inf, call),
    range_prior = if (name == "spde") read_prior(spatial_model, "prior.range.inlaprior", Inf, call),
    mixing_prior = if (name == "bym2") read_prior(spatial_model, "prior.phi.inlaprior", 1, call)
  )
}

check_cluster_count <- function(spec, n_cells, call) {
  check_number(spec[["n_clusters"]] %||% 2, setting_arg("k"), min = 2, max = n_cells, whole = TRUE, call = call)
}

check_mesh_smoothness <- function(alpha, call) {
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
}

read_prior <- function(spatial_model, setting, largest, call) {
  given <- spatial_model[[setting]]
  if (is.null(given)) {
    return(NULL)
  }
  if (!is.numeric(given) || length(given) != 2 || !isTRUE(all(given > 0, given < c(largest, 1)))) {
    abort_smide(
      "{.arg {setting_arg(setting)}} must be a positive bound and a probability, such as {.code c(0.5, 0.5)}.",
      "argument",
      call = call
    )
  }
  list(bound = as.double(given[[1]]), probability = as.double(given[[2]]))
}

# The centers that the term names, or NULL if they are to be found by clustering.
given_centers <- function(term, metadata, call) {
  if (is.null(term) || (!all(term$centers %in% names(metadata)) && all(endsWith(term$centers, "_cluster")))) {
    return(NULL)
  }
  cell_coordinates(metadata, term$centers, rep(setting_arg("spatial_random_effect"), 2), call)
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
read_field_term <- function(spatial_model, spec, call) {
  formula <- spatial_model[["spatial_random_effect"]]
  if (is.null(formula) || spec$name == "spde") {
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

field_columns <- function(spatial_model, metadata, term, has_centers) {
  defaults <- c("sdimx", "sdimy")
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

field_quantiles <- function(spatial_model, call) {
  quantiles <- spatial_model[["quantiles"]]
  if (!is.null(quantiles) && (!is.numeric(quantiles) || !isTRUE(all(quantiles > 0 & quantiles < 1)))) {
    abort_smide("{.arg spatial_model$quantiles} must be probabilities between 0 and 1.", "argument", call = call)
  }
  sort(unique(quantiles))
}
