# The models of `spatial_de()`: one for each group of cells, which is a type or a type within a sample.

min_group_cells <- 50

# What all the groups' models are made from. Returns the `settings` and
#   parsed    the user's formula, and `reported`, the variables of its first term
#   table     the columns that the models use, for all cells
#   size_name the name of the added column of library sizes
#   field     a function that builds the field of some cells, or returns NULL
#   units     the subjects, sections and pieces of all cells
#   usable    whether each cell can be fitted
#   recipes   how the predictors were made, where that is known
plan_models <- function(parsed, field, study, tissue, settings, call) {
  variables <- c(term_variables(parsed$fixed), random_variables(parsed$random))
  reported <- first_term_variables(parsed$fixed)
  if (is.null(reported)) {
    abort_smide("{.arg formula} needs a predictor to test, as in {.code ~ niche}.", "formula", call = call)
  }
  cells <- study$table
  sample <- study$sample_source %||% "sample"
  if (sample == "images" && is.null(cells[["images"]])) sample <- "sample"
  if (!sample %in% names(cells)) cells[[sample]] <- tissue$sample
  specials <- setdiff("otherct_expr", names(cells))
  check_variables_exist(variables, c(names(cells), specials), parsed$env, nrow(cells), call)
  if (any(unlist(lapply(reported, all.vars)) %in% specials)) {
    abort_smide("The first term of {.arg formula} must come from the cells' metadata.", "formula", call = call)
  }

  used <- intersect(unlist(lapply(variables, all.vars)), names(cells))
  table <- lapply(rlang::set_names(used), function(name) model_column(cells, name, call))
  usable <- usable_cells(table, tissue, call)
  times <- Filter(function(name) !is.null(time_unit(cells[[name]])), used)
  table[times] <- lapply(cells[times], in_days)
  table <- with_numbered_labels(table, parsed$fixed, tissue, call)
  size_name <- utils::tail(make.unique(c(used, "library_size")), 1)
  table[[size_name]] <- tissue$library_size
  field_of <- function(cells, threads) {
    if (!is.null(field)) {
      places <- field$places(study, cells)
      build_field(field$spec, places$coords, places$sample, places$centers, threads, call)
    }
  }
  c(settings, list(
    parsed = parsed, reported = reported, table = table, size_name = size_name, field = field_of,
    units = study_units(tissue, study[["subject_source"]], sample), usable = usable,
    scale = library_scale(tissue$library_size), recipes = known_recipes(table[used])
  ))
}

# A slope per second would be too small to read.
in_days <- function(time) if (inherits(time, "POSIXct")) as.difftime(as.numeric(time) / 86400, units = "days") else time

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
  report_groups(groups, wanted, paste(names(plan$reported), collapse = ":"), call)
  list(models = outcomes[groups$status == "tested"], groups = groups)
}

# The `status` of a group of cells, with its `model` if it has one, and a `note` on what is unusual.
build_group <- function(plan, tissue, cells, threads, call) {
  table <- data.table::setDF(lapply(plan$table, `[`, cells))
  constant <- names(Filter(function(values) all(values == values[1], na.rm = TRUE), table))
  is_constant <- function(expression) {
    columns <- intersect(all.vars(expression), c(names(table), "otherct_expr"))
    all(columns %in% constant)
  }
  varies <- function(variable) {
    value <- evaluate_variable(variable, table, plan$parsed$env, length(cells), call)
    sum(!is.na(unique(as.vector(value)))) > 1
  }
  if (any(vapply(plan$reported, is_constant, TRUE)) || !all(vapply(plan$reported, varies, TRUE))) {
    return(list(status = "constant_predictor"))
  }
  own <- varying_terms(plan$parsed, plan$reported, is_constant)
  parsed <- with_terms(plan$parsed, c(list(own$fixed), offset_term(plan)), own$random, call)
  specials <- function(rows) list(otherct_expr = function() lag_covariate(tissue, cells[rows], plan$scale, threads))
  field <- function(rows) plan$field(cells[rows], threads)
  units <- if (plan$replicates) units_in_rows(plan$units, cells)
  # A design that these cells cannot support costs only their group.
  model <- rlang::try_fetch(
    build_model(parsed, table, plan$family, NULL, field, specials, units, call, always_field = plan$spatial_named),
    smide_error_design = identity, smide_error_cells = identity, smide_error_coordinates = identity
  )
  if (inherits(model, "error")) {
    cause <- cli::ansi_strip(c(model$message, model$body))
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
  model$recipes <- plan$recipes
  if (has_spots(tissue)) {
    model <- with_mixture(model, tissue$proportions[cells, , drop = FALSE], tissue$sample[cells], call)
  }
  list(
    status = "tested", model = model, cells = cells, response_scale = if (plan$family == "gaussian") plan$scale[cells],
    covariates = vapply(model$gene_columns$covariates, `[[`, TRUE, "rank"),
    note = c(sprintf("Left out %s, which does not vary.", own$dropped), replicate_note(model))
  )
}

# The user's `fixed` expression and `random` terms, without those that are `dropped` for having a constant variable.
# The term of the `reported` variables stays first.
varying_terms <- function(parsed, reported, is_constant) {
  variables <- term_variables(parsed$fixed)
  members <- term_members(parsed$fixed)
  is_flat <- vapply(members, function(term) any(vapply(variables[term], is_constant, TRUE)), TRUE)
  fixed <- parsed$fixed[[2]]
  if (any(is_flat)) {
    kept <- members[!is_flat]
    is_reported <- vapply(kept, function(term) setequal(names(variables)[term], names(reported)), TRUE)
    kept <- lapply(kept[order(!is_reported, vapply(kept, min, 0L))], function(term) interact(variables[term]))
    fixed <- add_up(c(if (attr(parsed$fixed, "intercept") == 0) 0, kept, variables[attr(parsed$fixed, "offset")]))
  }
  is_single <- vapply(parsed$random, function(term) all(vapply(term$group, is_constant, TRUE)), TRUE)
  dropped <- vapply(parsed$random[is_single], function(term) deparse1(written_random_term(term)), "")
  list(fixed = fixed, random = parsed$random[!is_single], dropped = c(labels(parsed$fixed)[is_flat], dropped))
}

offset_term <- function(plan) {
  if (plan$family != "gaussian" && is.null(attr(plan$parsed$fixed, "offset"))) {
    bquote(offset(log(.(as.name(plan$size_name)))))
  }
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
