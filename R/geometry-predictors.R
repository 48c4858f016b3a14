# Predictors that describe a cell's surroundings. Each is a vector in the order of the user's cells.

#' Count each cell's neighbors of some types
#'
#' For questions such as: how does a tumor cell change with the number of immune cells within 15 microns?
#'
#' @param x A data frame with a row per cell, or a Seurat, SpatialExperiment or SingleCellExperiment object.
#' @param types The cells to count: labels in the column `cell_type`, or `TRUE` or `FALSE` for each cell. `NULL`
#'   counts all. A cell never counts itself.
#' @param radius The greatest distance between neighbors, in the unit of the coordinates. The default is 6 times the
#'   median distance to the nearest cell. One that gives a mean of under 0.1 or over 1,000 neighbors is refused.
#'   With `proportions` the default is 1.5 times that distance, which reaches the adjacent spots.
#' @param cell_type The column of labels.
#' @param sample The column of samples; cells of different samples are never neighbors. The default is the object's
#'   own samples, or those that [spatial_de()] would find. `FALSE` pools all cells.
#' @param coords The two columns with the coordinates. The default is the object's own, or `x` and `y`.
#' @param threads The number of threads; by default all that the process may use.
#' @param proportions For spots, each type's share of each spot, in any form that [ctsv()] takes. It replaces
#'   `cell_type`, and a spot without proportions holds no type.
#' @return An integer vector in the order of the cells of `x`, `NA` for a cell of an object that has no position. With
#'   `proportions` it is numeric: the sum of the types' shares over the neighboring spots.
#' @family spatial predictors
#' @examples
#' cells <- simulate_tissue(n_cells = 1000, n_genes = 20)$cells
#' cells$n_immune <- count_neighbors(cells, c("T_cell", "macrophage"), radius = 0.015)
#' table(cells$n_immune, cells$niche)
#'
#' spots <- simulate_spots(n_genes = 1)
#' summary(count_neighbors(spots$cells, "type_1", proportions = spots$proportions))
#' @export
count_neighbors <- function(x, types = NULL, radius = NULL, cell_type = "cell_type", sample = NULL, coords = NULL,
                            threads = NULL, proportions = NULL) {
  threads <- resolve_threads(threads)
  cells <- read_cells(x, coords = coords, sample = sample)
  shares <- spot_content(proportions, cells, x)
  amounts <- chosen_amounts(cells, types %||% rep(TRUE, cells$n_rows), cell_type, shares, "types")
  search <- default_search(cells, radius, threads, !is.null(shares))
  counts <- search_counts(search, amounts, threads)
  counted <- if (is.null(shares)) picked_phrase(types, "the number of other cells") else share_phrase(types)
  with_recipe(
    in_input_order(if (is.null(shares)) as.integer(counts) else counts, cells), paste(counted, radius_phrase(search))
  )
}

#' Distance to the nearest cell of some types
#'
#' For questions such as: how does a macrophage change with its distance to the nearest T cell, or to the tumor bed?
#'
#' @inheritParams count_neighbors
#' @param to The cells to measure to: labels in the column `cell_type`, or `TRUE` or `FALSE` for each cell. For a
#'   region, name its column in `cell_type`.
#' @param include_self Whether a cell that is itself among `to` gets 0, as suits a region. By default it gets the
#'   distance to the nearest other such cell.
#' @param min_share With `proportions`, the spots to measure to are those in which the types `to` together have at
#'   least this share.
#' @return A numeric vector in the order of the cells of `x` and the unit of the coordinates. It is `NA`, with a
#'   message, where a sample has no cell to measure to.
#' @family spatial predictors
#' @examples
#' cells <- simulate_tissue(n_cells = 1000, n_genes = 20)$cells
#' summary(distance_to(cells, "T_cell"))
#' summary(distance_to(cells, "tumor_bed", cell_type = "niche", include_self = TRUE))
#' @export
distance_to <- function(x, to, cell_type = "cell_type", sample = NULL, coords = NULL, include_self = FALSE,
                        threads = NULL, proportions = NULL, min_share = 0.5) {
  check_given(missing(to), "to")
  check_number(min_share, "min_share", min = 0, max = 1, above = TRUE)
  check_flag(include_self, "include_self")
  threads <- resolve_threads(threads)
  cells <- read_cells(x, coords = coords, sample = sample)
  amounts <- chosen_amounts(cells, to, cell_type, spot_content(proportions, cells, x), "to")
  is_target <- amounts >= min_share * (1 - 1e-9)
  if (!any(is_target) && any(amounts > 0)) {
    abort_smide(
      c(
        "No spot holds a share of {min_share} of {.val {to}}: the largest is {signif(max(amounts), 2)}.",
        i = "Lower {.arg min_share}."
      ),
      "no_target"
    )
  }
  distance <- distance_to_targets(cells$coords, cells$sample, is_target, threads)
  distance[is_target & include_self] <- 0
  if (anyNA(distance)) {
    inform_smide(
      "The distance is NA for {sum(is.na(distance))} cell{?s} with no cell to measure to in the same sample
       ({.val {as.character(unique(cells$sample[is.na(distance)]))}}).",
      "no_target"
    )
  }
  nearest <- if (is.null(proportions) || is.logical(to)) {
    picked_phrase(to, "cell")
  } else {
    sprintf("spot with at least %g%% of %s", 100 * min_share, paste(to, collapse = " and "))
  }
  with_recipe(in_input_order(distance, cells), paste0(
    "the distance to the nearest ", if (!include_self) "other ", nearest, ", in the unit of the coordinates"
  ))
}

#' Find niches from the cell types around each cell
#'
#' Describes each cell by the share of each type among itself and its neighbors, and groups these descriptions by
#' k-means. Neighbors come from the cell's own sample, while the niches are common to all samples. The result uses no
#' random numbers, and does not depend on the order of the cells or on the unit.
#'
#' @inheritParams count_neighbors
#' @param k The number of niches, at most 100. There are fewer if the cells have fewer distinct neighborhoods.
#' @param cell_type The column of labels, with at most 500 types.
#' @return A factor in the order of the cells of `x`, with the levels `niche_1` (the largest) to `niche_<k>`. Its
#'   attribute `composition` is a matrix of each niche's mean share of each type.
#' @family spatial predictors
#' @examples
#' cells <- simulate_tissue(n_cells = 1000, n_genes = 20)$cells
#' found <- find_niches(cells, k = 2)
#' round(attr(found, "composition"), 2)
#' table(found, cells$niche)
#' @export
find_niches <- function(x, k = 5, radius = NULL, cell_type = "cell_type", sample = NULL, coords = NULL,
                        threads = NULL, proportions = NULL) {
  check_number(k, "k", min = 1, max = 100, whole = TRUE)
  threads <- resolve_threads(threads)
  cells <- read_cells(x, coords = coords, sample = sample)
  shares <- spot_content(proportions, cells, x)
  # In order of abundance, so that renaming the types does not change the niches.
  if (is.null(shares)) {
    type <- cell_types(cells$table, cell_type, "cell_type")
    check_type_count(type)
    by_size <- factor(type, levels(type)[order(-tabulate(type, nlevels(type)))])
  } else {
    by_size <- shares[, order(-colSums(shares)), drop = FALSE]
  }
  search <- default_search(cells, radius, threads, !is.null(shares))
  found <- search_niches(search, by_size, k, threads)
  names <- paste0("niche_", seq_len(nrow(found$composition)))
  if (length(names) < k) {
    inform_smide("The neighborhoods fall into only {length(names)} distinct niche{?s}.", "niches")
  }
  rownames(found$composition) <- names
  composition <- found$composition[, colnames(shares) %||% levels(type), drop = FALSE]
  with_recipe(
    structure(in_input_order(found$niche, cells), levels = names, class = "factor", composition = composition),
    sprintf("one of %d k-means clusters of the shares of the cell types %s", length(names), radius_phrase(search))
  )
}

# In spacings, this takes in the 6 adjacent spots of a hexagonal grid and the 8 of a square one.
adjacent_spots <- 1.5

default_search <- function(cells, radius, threads, are_spots = FALSE, call = caller_env()) {
  if (is.null(radius)) {
    spacing <- nearest_distance(cells$coords, cells$sample, threads)
    radius <- if (are_spots && !is.na(spacing)) adjacent_spots * spacing else default_radius(spacing)
  }
  radius_search(cells$coords, cells$sample, radius, "radius", call)
}

# The shares of spots by types, with zeros for a spot that has none; NULL without `proportions`.
spot_content <- function(proportions, cells, x, call = caller_env()) {
  if (is.null(proportions)) {
    return(NULL)
  }
  if (is.null(cells$ids)) {
    known <- unlist(if (is.data.frame(proportions)) Filter(Negate(is.numeric), proportions), use.names = FALSE)
    known <- c(as.character(known), unlist(dimnames(proportions)), names(proportions))
    cells$ids <- spot_names(cells$table, known, call)
  }
  shares <- proportion_matrix(read_proportions(proportions, cells, x, call))
  n_missing <- sum(is.na(shares[, 1]))
  if (n_missing > 0) {
    inform_smide("Found {n_missing} spot{?s} without proportions, which will hold no type.", "proportions")
  }
  replace(shares, is.na(shares), 0)
}

# A data frame needs no names for its rows, but proportions are matched by those that it has.
spot_names <- function(table, known, call) {
  ids <- table_ids(table, setdiff(known, seq_len(nrow(table))), call)$ids
  column <- grep("barcode|^spot", names(table), ignore.case = TRUE, useBytes = TRUE)
  make.unique(ids %||% if (length(column) > 0) as_ids(table[[column[1]]]) else rownames(table))
}

# How much of each cell or spot the user's argument `arg` picks, from 0 to 1.
chosen_amounts <- function(cells, choice, column, shares, arg, call = caller_env()) {
  if (is.null(shares) || is.logical(choice)) {
    return(as.double(chosen_cells(cells, choice, column, arg, call)))
  }
  types <- check_known(choice, colnames(shares), arg, "a type of `proportions`", call)
  rowSums(shares[, unique(types), drop = FALSE])
}

# Which of `cells` the user's argument `arg` picks, by label or by a flag per cell. A missing flag picks nothing.
chosen_cells <- function(cells, choice, column, arg, call = caller_env()) {
  if (is.logical(choice) && length(choice) == cells$n_rows) {
    return(choice[cells$rows] %in% TRUE)
  }
  if (is.logical(choice) && length(choice) > 1) {
    abort_smide("{.arg {arg}} has {length(choice)} flags, but {.arg x} has {cells$n_rows} cells.", "argument",
      call = call
    )
  }
  values <- cell_column(cells$table, column, "cell_type", call)
  labels <- as_labels(values)
  cell_labels(levels(labels), column, call)
  choice <- check_known(choice, union(levels(labels), levels(values)), arg, "a known label", call)
  (levels(labels) %in% choice)[labels] %in% TRUE
}

in_input_order <- function(values, cells) {
  values[match(seq_len(cells$n_rows), cells$rows)]
}
