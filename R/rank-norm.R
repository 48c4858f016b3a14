#' Rank-based inverse normal transform
#'
#' Replaces values by `qnorm((r - k) / (n - 2 * k + 1))`, where `r` is the rank among the `n` values and
#' ties share their average rank. In a formula for `smi_de()`, `RankNorm(otherct_expr)` ranks the modeled
#' cells anew for each gene, so that a few bright neighbors do not dominate the fit.
#'
#' @param u A numeric vector without missing values.
#' @param k The offset, from 0 to 0.5. The default is Blom's.
#' @return A numeric vector with the length and names of `u`.
#' @examples
#' RankNorm(c(0, 0, 3, 10, 250))
#' @export
RankNorm <- function(u, k = 0.375) { # nolint: object_name_linter.
  if (!(is.numeric(u) || is.logical(u)) || length(dim(u)) > 1) {
    abort_smide("{.arg u} must be a numeric vector, not {describe_value(u)}.", "argument")
  }
  if (anyNA(u)) {
    abort_smide(
      c("{.arg u} has {sum(is.na(u))} missing value{?s}, which cannot be ranked.", i = "Remove those cells first."),
      "argument"
    )
  }
  check_number(k, "k", min = 0, max = 0.5)
  stats::qnorm((rank(u) - k) / (length(u) - 2 * k + 1))
}
