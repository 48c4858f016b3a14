# Spots in `spatial_de()`. They pass through its stages as one group of cells, and are split into types at the end.

# A type is tested if it is in this many spots, or in 3 if the user names it.
min_tested_spots <- 10

# NULL for cells. Otherwise the `proportions` as shares of transcripts, those that were `given`, the types' `sizes`
# that lead from these to those, which types can `express` each gene, and the types that are `wanted`.
read_spots <- function(proportions, reference, wanted, study, x, family, call) {
  if (is.null(proportions)) {
    if (!is.null(reference)) {
      abort_smide("{.arg reference} is for spots, so it needs {.arg proportions}.", "argument", call = call)
    }
    return(NULL)
  }
  if (family == "gaussian") {
    abort_smide(
      c("The types in a spot add up as counts, so {.arg family} cannot be Gaussian.", i = "Leave it at its default."),
      "argument",
      call = call
    )
  }
  given <- proportion_matrix(read_proportions(proportions, study, x, call))
  types <- colnames(given)
  if (!is.null(wanted)) wanted <- check_known(wanted, types, "cell_types", "a cell type of the proportions", call)
  reference <- read_reference(reference, study, types, call)
  drop_cells(seq_len(nrow(given)), list(proportions = is.na(given[, 1])), "a missing value", call)
  rownames(given) <- NULL
  sizes <- learn_type_sizes(given, study)
  list(
    proportions = if (is.null(sizes)) given else weigh_types(given, sizes), given = given, sizes = sizes,
    express = if (!is.null(reference)) expressing_types(reference), wanted = wanted
  )
}

all_spots <- "all spots"

# What stands for the cells' types: one group, without the spots that have no proportions.
spot_group <- function(spots) factor(ifelse(is.na(spots$given[, 1]), NA, all_spots), all_spots)

with_spots <- function(tissue, spots) {
  note <- describe_type_sizes(spots$sizes)
  if (!is.null(note)) inform_smide("{note}", "proportions")
  tissue$notes <- c(tissue[["notes"]], note)
  c(tissue, list(proportions = spots$proportions, given_proportions = spots$given, type_sizes = spots$sizes))
}

# Spots have no overlap ratios.
spot_overlap <- function(genes) {
  none <- matrix(NA_real_, length(genes), 1, dimnames = list(NULL, all_spots))
  list(own = none, neighbor = none, ratio = none)
}

describe_type_sizes <- function(sizes) {
  if (!is.null(sizes)) {
    sprintf(
      "The proportions behave as shares of cells, so each type was weighted by its transcripts per cell: %s.",
      toString(paste(names(sizes), signif(sizes, 2)))
    )
  }
}

# From the `groups` of spots to a row for each type in each of them. It stops if no type, or no wanted type, is left.
spot_groups <- function(built, spots, call) {
  types <- colnames(spots$proportions)
  tested <- which(built$groups$status == "tested")
  n_spots <- matrix(0L, nrow(built$groups), length(types))
  for (k in seq_along(tested)) {
    n_spots[tested[k], ] <- as.integer(colSums(built$models[[k]]$model$mixture$proportions >= min_presence))
  }
  groups <- built$groups[rep(seq_len(nrow(n_spots)), length(types)), ]
  groups$cell_type <- rep(types, each = nrow(n_spots))
  groups$n_cells <- as.vector(n_spots)
  least <- if (is.null(spots$wanted)) min_tested_spots else 3
  groups$status[groups$status == "tested" & groups$n_cells < least] <- "too_few_cells"
  groups$status[!groups$cell_type %in% (spots$wanted %||% types)] <- "not_requested"
  groups$note[groups$status %in% c("too_few_cells", "not_requested")] <- ""
  rownames(groups) <- NULL
  report_groups(groups[groups$status != "not_estimable", ], spots$wanted, built$models[[1]]$model$first_term, call)
  groups
}

# Gives `fit` a model for each tested row of its `groups`, in place of those of all types at once. `type_rates` is
# genes x types: each type's rate, relative to the gene's rate over all of them.
split_by_type <- function(fit, spots, genes) {
  groups <- fit$groups
  fit$settings$reference <- !is.null(spots$express)
  samples <- vapply(fit$models, function(one) one$labels[["sample"]] %||% "", "")
  fit$type_rates <- Reduce(`+`, lapply(fit$models, function(one) relative_rates(one$fit))) / length(fit$models)
  fit$models <- lapply(which(groups$status == "tested"), function(row) {
    type <- groups$cell_type[row]
    one <- fit$models[[match(groups[["sample"]][row] %||% "", samples)]]
    one$labels$cell_type <- type
    one$fit$model <- type_model(one$fit$model, type)
    one$fit$engine <- fits_of_type(one$fit$engine, one$fit$model$mixture)
    if (!is.null(spots$express)) {
      one$fit$engine$status[has_estimates(one$fit) & !spots$express[genes, type]] <- "minor_source"
    }
    one
  })
  fit
}

relative_rates <- function(fit) {
  exposures <- colSums(fit$model$mixture$proportions * exp(fit$model$offset - max(fit$model$offset)))
  rates <- t(fit$engine$each_gene_share / (exposures / sum(exposures)))
  `colnames<-`(replace(rates, !is.finite(rates), 0), names(exposures))
}
