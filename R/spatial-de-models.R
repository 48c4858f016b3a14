# The models of `spatial_de()`: one for each group of cells, which is a type or a type within a sample.

min_group_cells <- 50

# What all the groups' models are made from. Returns the `settings` and
#   parsed    the user's formula, and `reported`, the expression of its first term
#   table     the columns that the models use, for all cells
#   names     the names of the columns that are added to the user's, and of the leakage covariate
#   field     the `spatial_model` list on those columns
#   usable    whether each cell can be fitted
plan_models <- function(formula, field, source, tissue, settings, call) {
  parsed <- parse_formula(formula, call)
  variables <- c(term_variables(parsed$fixed), random_variables(parsed$random))
  if (length(labels(parsed$fixed)) == 0) {
    abort_smide("{.arg formula} needs a predictor to test, as in {.code ~ niche}.", "formula", call = call)
  }
  cells <- source$table
  sample <- source$sample_source %||% "sample"
  if (sample == "images" && is.null(cells[["images"]])) sample <- "sample"
  if (!sample %in% names(cells)) cells[[sample]] <- tissue$sample
  specials <- setdiff(c("leakage", "otherct_expr"), names(cells))
  check_variables_exist(variables, c(names(cells), specials), parsed$env, nrow(cells), call)

  used <- intersect(unlist(lapply(variables, all.vars)), names(cells))
  table <- lapply(rlang::set_names(used), function(name) model_column(cells, name, call))
  usable <- usable_cells(table, tissue, call)
  field_columns <- c(unlist(Filter(is.character, field)), all.vars(field[["spatial_random_effect"]]))
  table <- c(table, cells[setdiff(intersect(field_columns, names(cells)), used)])

  added <- c(sample = sample, library_size = "library_size", x = "x", y = "y", leakage = "leakage")
  is_same <- function(name) max(combination_codes(list(table[[name]], tissue$sample))) == nlevels(tissue$sample)
  taken <- setdiff(names(table), if (sample %in% used && is_same(sample)) sample)
  added[] <- utils::tail(make.unique(c(taken, added)), length(added))
  own <- list(tissue$sample, tissue$library_size, tissue$coords[, 1], tissue$coords[, 2])
  table <- c(table, stats::setNames(own, added[1:4])[!added[1:4] %in% names(table)])
  if (!is.null(field)) {
    defaults <- as.list(added[c("x", "y", "sample")])
    names(defaults) <- c("x_coord_col", "y_coord_col", "split_neighbors_by_colname")
    field <- utils::modifyList(defaults, Filter(Negate(is.null), field))
  }
  reported <- term_variables(parsed$fixed)[[min(unlist(term_members(parsed$fixed)))]]
  if (any(all.vars(reported) %in% specials)) {
    abort_smide("The first term of {.arg formula} must come from the cells' metadata.", "formula", call = call)
  }
  c(settings, list(
    parsed = parsed, reported = reported, env = environment(formula), table = table, names = as.list(added),
    field = field, usable = usable, scale = library_scale(tissue$library_size)
  ))
}

usable_cells <- function(predictors, tissue, call) {
  typed <- !is.na(tissue$type)
  rows <- drop_cells(which(typed), lapply(predictors, function(values) is.na(values[typed])), "a missing value", call)
  rows <- drop_cells(rows, list(library_size = tissue$library_size[rows] == 0), "no counts", call)
  replace(logical(length(typed)), rows, TRUE)
}

# Returns the `models`, each with its `labels` and `cells`, and `groups`: a row for every group, tested or not.
build_models <- function(plan, tissue, wanted, threads, call) {
  if (!is.null(wanted)) {
    wanted <- check_known(wanted, levels(tissue$type), "cell_types", "a cell type of the data", call)
  }
  by <- c(if (plan$per_sample) list(sample = tissue$sample), list(cell_type = tissue$type))
  groups <- rev(expand.grid(lapply(by, levels), stringsAsFactors = FALSE, KEEP.OUT.ATTRS = FALSE))
  group <- as.integer(tissue$type)
  if (plan$per_sample) group <- (group - 1L) * nlevels(tissue$sample) + as.integer(tissue$sample)
  members <- unname(split(which(plan$usable), factor(group[plan$usable], seq_len(nrow(groups)))))

  outcomes <- lapply(seq_along(members), function(index) {
    labels <- as.list(groups[index, , drop = FALSE])
    cells <- members[[index]]
    if (!is.null(wanted) && !labels$cell_type %in% wanted) {
      return(list(status = "not_requested"))
    }
    if (length(cells) < if (is.null(wanted)) min_group_cells else 3) {
      return(list(status = "too_few_cells"))
    }
    c(build_group(plan, tissue, cells, threads, call), list(labels = labels))
  })
  groups$n_cells <- lengths(members)
  groups$status <- vapply(outcomes, `[[`, "", "status")
  groups$note <- vapply(outcomes, function(outcome) paste(outcome$note, collapse = " "), "")
  report_groups(groups, wanted, deparse1(plan$reported), call)
  list(models = outcomes[groups$status == "tested"], groups = groups)
}

# The `status` of a group of cells, with its `model` if it has one, and a `note` on what is unusual.
build_group <- function(plan, tissue, cells, threads, call) {
  table <- data.table::setDF(lapply(plan$table, `[`, cells))
  constant <- names(Filter(function(values) all(values == values[1], na.rm = TRUE), table))
  is_constant <- function(expression) {
    columns <- intersect(all.vars(expression), c(names(table), "leakage", "otherct_expr"))
    all(columns %in% constant)
  }
  reported <- evaluate_variable(plan$reported, table, plan$parsed$env, length(cells), call)
  own <- varying_terms(plan$parsed, is_constant)
  if (is.null(own) || sum(!is.na(unique(as.vector(reported)))) < 2) {
    return(list(status = "constant_predictor"))
  }
  specials <- function(rows) neighbor_builders(tissue, cells[rows], plan$names$leakage, plan$scale, threads)
  # The fixed effects can leave a sample term no degrees of freedom; the next choice then does without it.
  failure <- NULL
  for (choice in sample_terms(plan, table, reported)) {
    formula <- rlang::new_formula(NULL, add_up(c(own$terms, adjustment_terms(plan), choice$terms)), plan$env)
    model <- rlang::try_fetch(
      build_model(formula, table, plan$family, NULL, plan$field, specials, threads, call),
      smide_error_design = identity, smide_error_cells = identity, smide_error_coordinates = identity
    )
    if (!inherits(model, "error")) break
    failure <- failure %||% model
  }
  if (inherits(model, "error")) {
    cause <- cli::ansi_strip(c(failure$message, failure$body))
    return(list(status = "not_estimable", note = gsub("\\s+", " ", cause)))
  }
  if (!model$gene_columns$in_engine) {
    abort_smide(
      c(
        "{.fn spatial_de} takes a neighbor variable only as a main effect, bare or in {.fn RankNorm}.",
        i = "Use {.fn smi_de} for its interactions and other transforms."
      ),
      "formula",
      call = call
    )
  }
  cells <- cells[model$rows]
  list(
    status = "tested", model = model, cells = cells, response_scale = if (plan$family == "gaussian") plan$scale[cells],
    covariates = vapply(model$gene_columns$covariates, `[[`, TRUE, "rank"),
    note = c(sprintf("Left out %s, which does not vary.", own$dropped), choice$note)
  )
}

add_up <- function(terms) Reduce(function(left, right) call("+", left, right), terms)

interact <- function(variables) Reduce(function(left, right) call(":", left, right), variables)

random_term <- function(effects, group, correlated = TRUE) {
  call("(", call(if (correlated) "|" else "||", effects, group))
}

# The user's `terms`, as summands of a formula, without those that are `dropped` for having a constant variable.
# NULL if that leaves no term with the first variable, which is the one to report.
varying_terms <- function(parsed, is_constant) {
  variables <- term_variables(parsed$fixed)
  members <- term_members(parsed$fixed)
  is_flat <- vapply(members, function(term) any(vapply(variables[term], is_constant, TRUE)), TRUE)
  first_variable <- vapply(members, min, 0L)
  if (!min(first_variable) %in% first_variable[!is_flat]) {
    return(NULL)
  }
  fixed <- parsed$fixed[[2]]
  if (any(is_flat)) {
    kept <- lapply(members[!is_flat][order(first_variable[!is_flat])], function(term) interact(variables[term]))
    fixed <- add_up(c(if (attr(parsed$fixed, "intercept") == 0) 0, kept, variables[attr(parsed$fixed, "offset")]))
  }
  random <- lapply(parsed$random, function(term) random_term(term$effects[[2]], interact(term$group), term$correlated))
  is_single <- vapply(parsed$random, function(term) all(vapply(term$group, is_constant, TRUE)), TRUE)
  list(
    terms = c(list(fixed), random[!is_single]),
    dropped = c(labels(parsed$fixed)[is_flat], vapply(random[is_single], deparse1, ""))
  )
}

adjustment_terms <- function(plan) {
  fixed <- plan$parsed$fixed
  c(
    if (plan$adjust_neighbors && !plan$names$leakage %in% all.vars(fixed)) as.name(plan$names$leakage),
    if (plan$family != "gaussian" && is.null(attr(fixed, "offset"))) {
      bquote(offset(log(.(as.name(plan$names$library_size)))))
    }
  )
}

# The sets of random `terms` for the samples that may be tried, the fullest first, each with its `note`.
sample_terms <- function(plan, table, reported) {
  name <- as.name(plan$names$sample)
  sample <- combination_codes(table[plan$names$sample])
  groupings <- lapply(plan$parsed$random, function(term) unique(unlist(lapply(term$group, all.vars))))
  if (max(sample) == 1 || plan$names$sample %in% unlist(groupings)) {
    return(list(list()))
  }
  # A term such as `(1 | patient)` is the intercept already if each patient has one sample.
  is_sample <- function(columns) {
    group <- combination_codes(table[intersect(columns, names(table))])
    max(group) == max(sample) && is_nested(sample, group)
  }
  intercept <- if (!any(vapply(groupings, is_sample, TRUE))) random_term(1, name)
  values <- if (is.matrix(reported)) reported[, 1] else reported
  if (is_nested(sample, combination_codes(list(values)))) {
    return(list(list(terms = intercept)))
  }
  limited <- "The result holds for these samples only."
  without_effect <- list(list(terms = intercept, note = limited), list(note = limited))
  if (max(sample) == 2) {
    return(without_effect)
  }
  # A slope is centered, so that the model does not depend on the predictor's origin.
  effect <- if (is.numeric(reported)) {
    random_term(bquote(0 + scale(.(plan$reported))), name)
  } else {
    random_term(1, interact(list(name, plan$reported)))
  }
  list(list(terms = c(intercept, effect)), without_effect[[1]], list(terms = effect), without_effect[[2]])
}

# The neighbor variables of `cells`, as `build_model()` asks for them. `scale` is from `library_scale()`.
neighbor_builders <- function(tissue, cells, leakage_name, scale, threads) {
  leakage <- function(design, offset, family) leakage_covariate(tissue, cells, scale, design, family, threads)
  lag <- function(...) lag_covariate(tissue, cells, scale, threads)
  stats::setNames(list(leakage, lag), c(leakage_name, "otherct_expr"))
}

group_problems <- c(
  too_few_cells = "too few usable cells", constant_predictor = "the predictor does not vary",
  not_estimable = "the model cannot be estimated", not_requested = "not requested"
)

# Stops if nothing can be tested, or if a type that the user named cannot. A design that fails gets a warning.
report_groups <- function(groups, wanted, term, call) {
  bullets <- function(rows) {
    shown <- groups[utils::head(rows, 5), ]
    text <- sprintf(
      "%s (%d cells): %s. %s", group_names(shown), shown$n_cells, group_problems[shown$status], shown$note
    )
    stats::setNames(escape_braces(trimws(text)), rep("x", length(text)))
  }
  by_size <- order(-groups$n_cells)
  tested <- groups$cell_type[groups$status == "tested"]
  if (length(tested) == 0 || !all(wanted %in% tested)) {
    untested <- by_size[groups$status[by_size] != "not_requested" & !groups$cell_type[by_size] %in% tested]
    abort_smide(
      c(
        if (length(tested) == 0) "No cell type can be tested for {.var {term}}.",
        if (length(tested) > 0) "Some of {.arg cell_types} cannot be tested for {.var {term}}.",
        bullets(untested),
        i = if (is.null(wanted)) "A type needs {min_group_cells} usable cells, unless it is named in {.arg cell_types}."
      ),
      "design",
      call = call
    )
  }
  failed <- which(groups$status == "not_estimable")
  if (length(failed) > 0) {
    warn_smide(c("Leaving out {length(failed)} group{?s} of cells.", bullets(failed)), "design")
  }
}
