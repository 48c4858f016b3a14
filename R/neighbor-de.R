#' Which genes each cell type changes near each other type
#'
#' Runs [spatial_de()] once for each type as the neighbor, with no niches to define. The predictor is
#' `log2(1 + n)`, where `n` is how many cells of that type lie within `radius`; for spots, it is the sum of the type's
#' proportions in the spots around. So a fold change is that of the first neighbor, and of each doubling after it.
#'
#' A cell beside another holds some of its transcripts, so this is the comparison that leakage distorts most.
#' Cells are adjusted as in [spatial_de()], and where the neighbor is a gene's `leak_source`, half of `max_leak_share`
#' is enough for the status `"leakage"`. In spots, a gene gets that status if the neighbor expresses it over twice as
#' highly as the type does: a small error in the proportions would pass for a change.
#'
#' Each neighbor is tested on its own. If two types lie together, a gene that answers to one also changes near the
#' other. To tell them apart, give [spatial_de()] both terms, made by [count_neighbors()]. That also gives a fit for
#' [plot_gene()] and [report()].
#'
#' @inheritParams spatial_de
#' @param neighbors The types to take as neighbors. The default is all that enough cells lie near.
#' @param covariates A one-sided formula of further terms, such as `~ age + (1 | batch)`.
#' @param cell_types The types whose genes are tested. The default is all that have enough cells.
#' @param radius The greatest distance between neighbors, in the unit of the coordinates. The default is that of
#'   [count_neighbors()]: 6 times the median distance to the nearest cell, or for spots the adjacent ones.
#' @param checkpoint A folder from which the same call resumes, with a folder inside it for each neighbor.
#' @param ... Further arguments of [spatial_de()], such as `targets` or `reference`.
#' @return The table of [as.data.frame()][as.data.frame.smide_spatial_de], with a column `neighbor`. `p_adjusted` is
#'   Benjamini-Hochberg over all the neighbors of a cell type. A pair is left out if fewer than 10 of the type's cells
#'   differ from the rest in their number of these neighbors. `plot()` or [plot_neighbors()] draws the table.
#' @examples
#' tissue <- simulate_tissue(n_cells = 2000, n_genes = 20)
#' result <- neighbor_de(tissue$counts, metadata = tissue$cells, threads = 1)
#' columns <- c("cell_type", "neighbor", "target", "log2_fold_change", "p_adjusted")
#' head(result[order(result$p_value), columns])
#' plot(result)
#' @export
neighbor_de <- function(x, metadata = NULL, neighbors = NULL, covariates = NULL, cell_type = "cell_type",
                        cell_types = NULL, proportions = NULL, radius = NULL, sample = NULL, subject = NULL,
                        coords = NULL, library_size = NULL, assay = NULL, threads = NULL, checkpoint = NULL, ...) {
  call <- rlang::current_env()
  local_plain_numbers()
  check_given(missing(x), "x")
  if (!is.null(checkpoint)) check_string(checkpoint, "checkpoint")
  further <- setdiff(names(formals(spatial_de)), "formula")
  for (name in rlang::names2(list(...))) check_known(name, further, "...", "a further argument of spatial_de()", call)
  study <- resolve_study(x, metadata, coords, sample, assay, TRUE, call, subject, library_size, labels = cell_type)
  shares <- if (!is.null(proportions)) proportion_matrix(read_proportions(proportions, study, x, call))
  type <- if (is.null(shares)) cell_types(study$table, cell_type, "cell_type", call)
  types <- colnames(shares) %||% levels(type)
  amount <- function(name) data.table::fcoalesce(if (is.null(shares)) as.double(type == name) else shares[, name], 0)
  known <- function(names, arg) unique(check_known(names %||% types, types, arg, "a cell type of the data", call))
  wanted <- known(cell_types, "cell_types")
  search <- default_search(study, radius, resolve_threads(threads), !is.null(shares))
  column <- utils::tail(make.unique(c(names(study$table), "log2_neighbors")), 1)
  further_terms <- if (!is.null(covariates)) parse_formula(covariates, call)
  summands <- c(as.name(column), further_terms$summands)
  formula <- rlang::new_formula(NULL, add_up(summands), further_terms$env %||% baseenv())
  least <- if (!is.null(cell_types)) 3 else if (is.null(shares)) min_group_cells else min_tested_spots

  tables <- lapply(known(neighbors, "neighbors"), function(neighbor) {
    nearby <- study$table[[column]] <- log2(1 + search_counts(search, amount(neighbor), resolve_threads(threads)))
    is_testable <- function(name) can_compare(nearby[amount(name) >= min_presence & study$library_size > 0], least)
    tested <- Filter(is_testable, setdiff(wanted, neighbor))
    if (length(tested) == 0) {
      return(NULL)
    }
    fit <- once_per_call(call, spatial_de(
      as_resolved(study), formula,
      cell_type = cell_type, cell_types = tested, proportions = shares, threads = threads,
      checkpoint = if (!is.null(checkpoint)) file.path(checkpoint, paste0("neighbor-", match(neighbor, types))), ...
    ))
    neighbor_table(fit, neighbor)
  })
  stack_neighbors(tables, types, call)
}

# A pair needs this many cells that differ from the commonest number of neighbors.
min_contrast_cells <- 10

can_compare <- function(nearby, least) {
  nearby <- round(nearby, 1)
  length(nearby) >= least && length(nearby) - max(tabulate(match(nearby, nearby))) >= min_contrast_cells
}

# Evaluates one of the fits. Its errors are those of the user's `call`, and no message is given twice.
once_per_call <- function(call, fit) {
  withCallingHandlers(fit,
    smide_message = function(condition) {
      if (conditionMessage(condition) %in% call$said) invokeRestart("muffleMessage")
      call$said <- c(call$said, conditionMessage(condition))
    },
    smide_error = function(condition) stop(replace(condition, "call", list(rlang::frame_call(call))))
  )
}

neighbor_table <- function(fit, neighbor) {
  table <- as.data.frame(fit)
  table$term <- "neighbors"
  table$contrast <- paste(neighbor, "nearby")
  table$neighbor <- neighbor
  foreign <- which(is_neighbors_gene(fit, table, neighbor) & !is.na(table$log2_fold_change))
  estimates <- grep("^log2_fold_change|^conf_|^(se|df|p_value|statistic)$", names(table))
  table[foreign, estimates] <- NA
  table$status[foreign] <- "leakage"
  table
}

# In spots, a type is not tested for a gene that its neighbor expresses more than this many times as highly.
max_neighbor_ratio <- 2

# Whether each row's counts could be the neighbor's own. What leaks from it lies in the cells beside it, where it makes
# about twice the share that it makes of all.
is_neighbors_gene <- function(fit, table, neighbor) {
  if (!has_spots(fit$tissue)) {
    limit <- fit$settings$max_leak_share
    return(has_leakage(fit) & limit < 1 & table$leak_source == neighbor & table$leak_share > limit / 2)
  }
  gene <- match(table$target, fit$targets)
  own <- fit$type_rates[cbind(gene, match(table$cell_type, colnames(fit$type_rates)))]
  fit$type_rates[gene, neighbor] > max_neighbor_ratio * own
}

stack_neighbors <- function(tables, types, call) {
  if (all(lengths(tables) == 0)) {
    abort_smide(
      c(
        "No cell type can be tested against a neighbor of another type.",
        i = "A pair needs {min_contrast_cells} cells that differ in their number of neighbors. Check {.arg radius}."
      ),
      "design",
      call = call
    )
  }
  table <- data.table::setDF(data.table::rbindlist(tables, fill = TRUE))
  table <- table[order(match(table$cell_type, types)), union(c("cell_type", "neighbor"), names(table))]
  table$p_adjusted <- stats::ave(table$p_value, group_names(table), FUN = function(p) stats::p.adjust(p, "BH"))
  rownames(table) <- NULL
  structure(table, class = c("smide_neighbor_de", "data.frame"))
}
