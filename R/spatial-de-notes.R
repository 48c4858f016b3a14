# What the summary of `spatial_de()` says about the field, about what was learned from all genes, and about power.

# For the rows of one model in a table: the fold change that a typical gene needs in order to be found with a chance of
# 80%, if it is the only one that changes. Benjamini and Hochberg then ask for `alpha` over the number of tests.
needed_fold_change <- function(rows, alpha) {
  rows <- rows[is.finite(rows$se + rows$p_value), c("se", "df")]
  margin <- (t_quantile(1 - alpha / 2 / nrow(rows), rows$df) + t_quantile(0.8, rows$df)) * rows$se
  2^stats::quantile(margin, c(0.5, 0.1), names = FALSE)
}

# A row for each model, with the `typical` gene's detectable fold change and that of the `best` tenth.
detectable_table <- function(fit, by_model, alpha) {
  stack_models(fit$models, lapply(by_model, function(rows) {
    stats::setNames(as.list(needed_fold_change(rows, alpha)), c("typical", "best"))
  }))
}

# A sentence on the models in which nothing was found.
power_notes <- function(fit, detectable, n_significant) {
  empty <- detectable[n_significant == 0 & !is.na(detectable$typical), ]
  if (nrow(empty) > 0) {
    shown <- function(values) ifelse(values > 100, "over 100", as.character(1 + signif(values - 1, 2)))
    each <- sprintf("%s in %s (%s)", shown(empty$typical), group_names(empty), shown(empty$best))
    paste0(
      "Where nothing was found, a typical gene would need this fold change",
      if (fit$settings$term %in% names(fit$models[[1]]$fit$model$numbers)) " per unit",
      " to be found with a chance of 80% (in brackets, the best measured tenth): ", toString(utils::head(each, 8)),
      if (length(each) > 8) "; the rest are in `$detectable`", "."
    )
  }
}

# Whether the field took over half of the typical effect among those that would be significant if it took none.
field_took_effects <- function(rows) {
  unadjusted <- as.numeric(rows[["log2_fold_change_unadjusted"]])
  large <- which(abs(unadjusted) > 2 * rows$se)
  length(large) >= 5 && stats::median(rows$log2_fold_change[large] / unadjusted[large]) < 0.5
}

# Sentences on what became of the field, and on the priors.
learned_notes <- function(fit, by_model) {
  groups <- fit$groups[fit$groups$status == "tested", ]
  about <- function(chosen, text) describe_groups(groups[chosen, ], rep(text, sum(chosen)), !all(chosen))
  has <- function(part) vapply(fit$models, function(one) !is.null(one$fit$model[[part]]), TRUE)
  term <- fit$settings$term
  c(
    about(
      !has("field") & isFALSE(fit$settings[["spatial_named"]]),
      "No field was fitted: samples replicate the effects, and their differences include it. spatial = \"gp\" adds one."
    ),
    about(has("moderation"), "The variances between samples have priors that were learned from all genes."),
    describe_field_shapes(fit$learned[["field_shapes"]], nlevels(fit$tissue$sample) > 1),
    about(vapply(by_model, field_took_effects, TRUE), paste0(
      "The field took most of the large effects of ", term, ", since one tissue cannot tell a large region's effect ",
      "from a field. log2_fold_change_unadjusted shows how the regions differ here; to test that, use three or more ",
      "samples and the default `spatial`."
    ))
  )
}

describe_field_shapes <- function(shapes, named) {
  if (length(shapes) > 0) {
    each <- vapply(shapes, function(warp) {
      course <- if (is.null(warp$knots)) "straight" else "curved"
      sprintf("%.1f times as long as wide, along %s layers", warp$ratio, course)
    }, "")
    if (named) each <- paste0(each, " in ", names(shapes))
    more <- if (length(each) > 3) sprintf("; and stretched in %d more samples", length(each) - 3)
    paste0("The field is ", paste(utils::head(each, 3), collapse = "; "), more, ".")
  }
}

# Each distinct text once. Unless one holds for all, the groups that it is about follow it.
describe_groups <- function(groups, text, named = FALSE) {
  members <- split(group_names(groups), factor(text, unique(text)))
  if (length(members) == 1 && !named) {
    return(names(members))
  }
  paste0(names(members), " (", vapply(members, toString, ""), ")", recycle0 = TRUE)
}
