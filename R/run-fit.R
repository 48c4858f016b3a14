# The second step: a model fitted to genes.

# `columns` gives the column of the dgCMatrix `counts` for each modeled cell (each of `model$rows`),
# and `genes` the rows to fit. Returns plain data: `model`, `targets`, the `engine`'s matrices, and
# `at_grid` and `numbers` for the columns that change with the gene. `extras` are further parts of the engine's problem.
# `once = TRUE` skips the second fits of a gene: with its outlying cells cut down, and without the field.
fit_model <- function(model, counts, columns, genes, response_scale = NULL, keep_field = TRUE, threads = 1L,
                      verbose = FALSE, call = caller_env(), extras = list(), once = FALSE) {
  problem <- list(
    family = model$family, method = model$method, cells = columns, offset = model$offset,
    response_scale = response_scale, design = design_matrix(model),
    random = lapply(model$random, `[`, c("group", "values")), field = model$field, keep_field = keep_field,
    strata = model$strata$of_cell, tests = model$tests, moderation = model[["moderation"]],
    mixture = model[["mixture"]]
  )
  problem[names(extras)] <- extras
  wants_unadjusted <- !once && isTRUE(model[["fit_unadjusted"]]) && !is.null(model$field)
  # Where the field is the only random effect, the engine's pilot fit leads there with little work.
  problem$keep_plain <- wants_unadjusted && length(model$random) == 0 && is.null(model[["mixture"]])
  stored <- model[names(model) != "gene_columns"]
  stored$response_scale <- response_scale
  evaluate <- function(counts, genes) {
    if (!model$gene_columns$in_engine) evaluate_gene_columns(model, counts, columns, genes, threads)
  }
  fit_genes <- function(counts, genes, evaluated = evaluate(counts, genes), verbose = FALSE, stated = problem) {
    covariates <- unname(evaluated$covariates %||% model$gene_columns$covariates)
    engine <- engine_fit(c(stated, list(covariates = covariates)), counts, genes, threads, verbose, call)
    types_by_gene(engine, model[["mixture"]])
  }
  fit_block <- function(genes, verbose) {
    evaluated <- evaluate(counts, genes)
    engine <- fit_genes(counts, genes, evaluated, verbose)
    if (wants_unadjusted && !problem$keep_plain) {
      plain <- problem[setdiff(names(problem), c("field", "tests"))]
      engine$unadjusted_coefficients <- fit_genes(counts, genes, evaluated, stated = plain)$coefficients
    }
    if (!once && model$family != "gaussian") {
      engine$trimmed_coefficients <- trimmed_coefficients(engine, counts, columns, genes, fit_genes, threads)
    }
    evaluated <- evaluated %||% summarize_covariates(model, engine$covariate_summary)
    engine$status[evaluated$undefined] <- "undefined_covariate"
    list(
      model = stored, targets = rownames(counts)[genes], engine = engine,
      at_grid = evaluated$at_grid, numbers = evaluated$numbers
    )
  }
  if (model$gene_columns$in_engine) {
    return(fit_block(genes, verbose))
  }
  blocks <- gene_blocks(model, genes)
  shown <- verbose && can_show_progress()
  bind_model_fits(lapply(
    if (shown) cli::cli_progress_along(blocks, "Fitting blocks of genes") else seq_along(blocks),
    function(block) fit_block(blocks[[block]], FALSE)
  ))
}

# The same model without the columns that change with the gene.
without_gene_columns <- function(model) {
  by_gene <- names(Filter(function(number) number$by_gene, model$numbers))
  model$design$columns <- lapply(model$design$columns, `[`, !model$design$columns$by_gene)
  model$terms <- Filter(function(predictors) !any(predictors %in% by_gene), model$terms)
  model$gene_columns <- list(in_engine = TRUE, covariates = list())
  if (length(model$tests) > 0) model$tests <- standard_tests(model)
  model
}
