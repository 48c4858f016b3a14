#' Fitted values and residuals
#'
#' `fitted()` gives each cell's expected count under the whole model: its size, the predictors, the spatial field, the
#' random terms and what leaked in. `residuals()` gives what is left. A fit does not keep these, so the genes are fitted
#' again, which takes as long as it did at first; name the `targets` that you need.
#'
#' @param object A result of [spatial_de()].
#' @param targets,cell_types The genes and types. The default is all, up to 250 million pairs of a gene and a cell.
#' @param type `"response"` for the count less its fitted value, or `"pearson"` for that over the count's SD.
#' @param threads The number of threads. The default is every core that R may use.
#' @param ... Not used.
#' @return A matrix of genes by all the cells of the data, in their order. It has `NA` where a cell was not fitted, or
#'   the gene has no estimates in its type. For spots, the fitted count is the sum over all types. For the Gaussian
#'   family, values are on the scale of the counts at the mean library size.
#' @seealso [predict()][predict.smide_spatial_de] for the effect of the predictors alone, and [plot_gene()] for a map.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20)
#' fit <- spatial_de(tissue$counts, ~niche, metadata = tissue$cells, cell_types = "tumor", threads = 1)
#' pearson <- residuals(fit, c("gene_01", "gene_02"), threads = 1)
#' apply(pearson, 1, sd, na.rm = TRUE)
#' @importFrom stats fitted
#' @export
fitted.smide_spatial_de <- function(object, targets = NULL, cell_types = NULL, threads = NULL, ...) {
  rlang::check_dots_empty()
  values_in_cells(object, targets, cell_types, "fitted", threads, rlang::current_env())
}

#' @rdname fitted.smide_spatial_de
#' @importFrom stats residuals
#' @export
residuals.smide_spatial_de <- function(object, targets = NULL, cell_types = NULL, type = c("pearson", "response"),
                                       threads = NULL, ...) {
  rlang::check_dots_empty()
  type <- match_choice(type, c("pearson", "response"), "type")
  values_in_cells(object, targets, cell_types, type, threads, rlang::current_env())
}

max_cell_values <- 2.5e8

# A refit returns several dense matrices, each with at most this many values.
max_refit_values <- 1e7

# Genes x cells. `what` is "fitted", "response" or "pearson".
values_in_cells <- function(fit, targets, cell_types, what, threads, call) {
  fit <- current_format(fit, call)
  targets <- fit_targets(fit, targets %||% fit$targets, "targets", call)
  models <- models_of_types(fit$models, cell_types, call)
  threads <- resolve_threads(threads)
  ids <- fit$tissue$ids
  if (as.numeric(length(targets)) * length(ids) > max_cell_values) {
    abort_smide(
      c(
        "{length(targets)} genes in {length(ids)} cells are more than {max_cell_values / 1e6} million values.",
        i = "Name fewer genes in {.arg targets}."
      ),
      "limit",
      call = call
    )
  }
  types <- vapply(models, function(one) one$labels$cell_type, "")
  values <- matrix(NA_real_, length(targets), length(ids), dimnames = list(targets, ids))
  for (part in c(list(fit), fit[["panels"]])) {
    for (one in Filter(function(one) one$labels$cell_type %in% types, part$models)) {
      columns <- match(part$tissue$ids[one$cells], ids)
      genes <- intersect(targets, one$fit$targets[has_estimates(one$fit)])
      # The types of spots share one fit.
      genes <- genes[is.na(values[genes, columns[1]])]
      for (block in split(genes, ceiling(seq_along(genes) * length(columns) / max_refit_values))) {
        values[block, columns] <- refit_values(refit_genes(part, one, block, keep = TRUE, threads = threads), what)
      }
    }
  }
  values
}

refit_values <- function(refit, what) {
  fitted <- t(refit$engine$fitted)
  if (what == "fitted") {
    return(fitted)
  }
  residuals <- scale_columns(as.matrix(refit$counts), refit$model$response_scale %||% 1) - fitted
  if (what == "response") {
    return(residuals)
  }
  dispersion <- refit$engine$dispersion
  variance <- vapply(seq_len(nrow(fitted)), function(gene) {
    families[[refit$model$family]]$variance(fitted[gene, ], dispersion[gene])
  }, numeric(ncol(fitted)))
  residuals / sqrt(t(variance))
}
