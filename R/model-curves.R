#' Curves in a formula
#'
#' `~ s(distance)` lets a gene follow any smooth curve along a number, where `~ distance` fits a straight line. A gene
#' that peaks at some distance and falls again has no slope, and only a curve finds it.
#'
#' The curve is tested as a whole against a flat line. Its row in the results has no `log2_fold_change`, but these:
#'
#' | Column | Meaning |
#' |---|---|
#' | `peak_at`, `trough_at` | Where the curve is highest and lowest, among the central 95% of the cells |
#' | `peak_log2_fold_change` | The peak over the trough. Noise alone makes it positive, so read it only for hits |
#'
#' [plot_expression()] draws the curve, and [predict()][predict.smide_spatial_de] gives its values. With three or more
#' subjects or samples, each has a curve of its own around the common one, and they are the replicates.
#'
#' `s(x, k = 6)` is a natural cubic spline with `k` knots at evenly spaced quantiles, so it has `k - 1` degrees of
#' freedom and bends most freely where most cells are. Lower `k`, down to 3, for more power on simple shapes, and raise
#' it, up to 12, for narrow peaks. `x` can be an expression, as in `s(log(distance))`. For a curve per group write
#' `s(distance) * group`. It is not penalized, and it is not the `s()` of mgcv, whether or not that is attached.
#' @examples
#' tissue <- simulate_tissue(n_cells = 1500, n_genes = 20)
#' tissue$cells$distance <- distance_to(tissue$cells, "T_cell")
#' fit <- spatial_de(tissue$counts, ~ s(distance), tissue$cells, cell_types = "tumor", threads = 1)
#' head(as.data.frame(fit)[c("target", "p_value", "peak_at", "peak_log2_fold_change")])
#' @name curves
#' @aliases s
NULL

# With replicates, each knot adds a variance to the model.
max_knots <- 12L

# What `s()` means in a formula. Column j is the natural cubic spline whose values at the knots are the orthogonal
# polynomial of degree j in their ranks. The knots are quantiles, so the columns are nearly orthogonal and ever more
# wavy, and a random slope for each gives a subject a curve of its own.
curve_basis <- function(x, k = 6, ..., knots = curve_knots(x, k)) {
  if (...length() > 0 || !(rlang::is_scalar_integerish(k) && k %in% 3:max_knots)) {
    abort_smide("{.fn s} takes one predictor and {.arg k}, a number of knots from 3 to {max_knots}.", "formula")
  }
  if (!is.numeric(x) || NCOL(x) != 1) abort_smide("{.fn s} needs one number per cell.", "formula")
  # A line is all that two values allow. One is caught with the other constant predictors.
  if (length(knots) < 3) {
    return(x)
  }
  basis <- apply(stats::contr.poly(length(knots)), 2, function(at_knots) {
    spline <- stats::splinefun(knots, at_knots * sqrt(length(knots)), "natural")
    replace(x, is.finite(x), spline(x[is.finite(x)]))
  })
  structure(matrix(basis, length(x)), knots = knots, class = c("smide_curve", "matrix"))
}

curve_knots <- function(x, k) {
  x <- x[is.finite(x)]
  quantiles <- function(x, from, n) {
    if (length(x) > 0) stats::quantile(x, seq(0.975, from, length.out = n), names = FALSE, type = 1)
  }
  knots <- quantiles(x, 0.025, k)
  # A value that many cells share, such as a distance of zero, is one knot, and the other cells share out the rest.
  common <- unique(knots[duplicated(knots)])
  if (length(common) > 0) {
    n_left <- k - length(common)
    knots <- c(common, quantiles(x[!x %in% common], if (min(knots) %in% common) 1 / (n_left + 1) else 0.025, n_left))
  }
  sort(unique(knots))
}

#' @importFrom stats makepredictcall
#' @export
makepredictcall.smide_curve <- function(var, call) {
  if (!rlang::is_call(call, "s")) {
    return(call)
  }
  rlang::call2("s", match.call(curve_basis, call)$x, knots = attr(var, "knots"))
}
