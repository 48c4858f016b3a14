# A model of spots. It is built once for all cell types, which its `mixture` lists, and fitted to all at once. Its
# result is then read as one ordinary model per type.

# The prior SD of a type's log rate in each level, around its rate over all spots. It keeps a rate of zero finite.
spot_prior_sd <- 2

# A type is absent from a spot if it has less than this share there.
min_presence <- 0.01

has_spots <- function(tissue) !is.null(tissue[["proportions"]])

# `model` for spots with these `proportions` (spots x types, summing to 1) and `sections`.
with_mixture <- function(model, proportions, sections, call) {
  if (any(model$design$columns$by_gene)) {
    abort_smide(
      c("Spots have no neighbor variables such as {.var otherct_expr}.", i = "Remove it from {.arg formula}."),
      "formula",
      call = call
    )
  }
  design <- design_matrix(model)
  constant <- qr.solve(design, rep(1, nrow(design)))
  if (max(abs(design %*% constant - 1)) > 1e-6) {
    abort_smide("With {.arg proportions}, {.arg formula} needs its intercept.", "formula", call = call)
  }
  # Each stratum counts once, so the prior is the same for a small level as for a large one, in any coding.
  weights <- 1 / (model$strata$n_cells[model$strata$of_cell] * length(model$strata$n_cells))
  term <- model$design$columns$term[model$design$kept]
  model$mixture <- list(
    proportions = proportions, sections = as.integer(droplevels(sections)), constant = unname(constant),
    prior = crossprod(design * sqrt(weights)) * ncol(design) / spot_prior_sd^2,
    terms = lapply(unname(split(which(term > 0), term[term > 0])), function(columns) list(columns = columns))
  )
  model$tests <- list()
  model
}

# The same `mixture` on some of its spots.
mixture_in_rows <- function(mixture, rows) {
  if (!is.null(mixture)) {
    mixture$proportions <- mixture$proportions[rows, , drop = FALSE]
    mixture$sections <- mixture$sections[rows]
  }
  mixture
}

# From the engine's result for a `mixture`, which has the types of each gene in turn, to one with a column per gene.
# That is of the mixture's `type`, where NA stands for each gene's main source. Without a type, each column holds them
# all: a part with one value per fit is then named "each_...", and the `status` is that of the main source.
types_by_gene <- function(engine, mixture) {
  if (is.null(mixture)) {
    return(engine)
  }
  n_types <- ncol(mixture$proportions)
  shares <- matrix(data.table::fcoalesce(engine$gene_share, 0), n_types)
  main <- n_types * (seq_len(ncol(shares)) - 1) + max.col(t(shares), "first")
  if (anyNA(mixture[["type"]])) {
    engine <- subset_fits(engine, main)
    # Priors follow the gene's expression in all types.
    engine$stratum_sums <- engine$stratum_sums / rep(engine$gene_share, each = nrow(engine$stratum_sums))
    return(engine)
  }
  stacked <- lapply(engine, function(part) matrix(part, n_types * if (is.matrix(part)) nrow(part) else 1, ncol(shares)))
  is_single <- !vapply(engine, is.matrix, TRUE)
  names(stacked)[is_single] <- paste0("each_", names(stacked)[is_single])
  stacked$status <- engine$status[main]
  if (is.null(mixture[["type"]])) stacked else fits_of_type(stacked, mixture)
}

# The part of a result of `types_by_gene()` that belongs to the `type` of the `mixture`.
fits_of_type <- function(stacked, mixture) {
  type <- match(mixture$type, colnames(mixture$proportions))
  pick <- function(part, is_single) {
    n_rows <- nrow(part) / ncol(mixture$proportions)
    if (is_single) part[type, ] else part[(type - 1) * n_rows + seq_len(n_rows), , drop = FALSE]
  }
  parts <- stacked[names(stacked) != "status"]
  engine <- stats::setNames(Map(pick, parts, startsWith(names(parts), "each_")), sub("^each_", "", names(parts)))
  # A gene that never reached the engine has only the status of the whole.
  engine$status <- data.table::fcoalesce(engine$status, stacked$status)
  engine
}

# The model as one `type` sees it. The levels weigh as much as they hold of the type, and what compares a level that
# lacks the type cannot be estimated.
type_model <- function(model, type) {
  shares <- model$mixture$proportions[, type]
  present <- shares >= min_presence
  sizes <- exp(model$offset - max(model$offset))
  model$mixture$type <- type
  model$strata$n_cells <- as.vector(rowsum(shares * present, model$strata$of_cell))
  model$strata$size <- as.vector(rowsum(shares * sizes, model$strata$of_cell)) / mean(sizes)
  unseen <- null_space(qr(design_matrix(model)[present, , drop = FALSE]))
  aliased <- matrix(0, nrow(model$design$aliased), ncol(unseen))
  aliased[model$design$kept, ] <- unseen
  model$design$aliased <- cbind(model$design$aliased, aliased)
  model
}
