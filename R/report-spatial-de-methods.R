# What `spatial_de()` compared and fitted, in words. It is read from the fit's models, and holds no R code.

field_methods <- c(
  gp = "a Mat\u00e9rn Gaussian process over the centers of clusters of cells, in Vecchia's approximation",
  spde = "a Mat\u00e9rn field on a triangle mesh (the SPDE approach), with penalized-complexity priors",
  bym2 = "a BYM2 field over clusters of cells, with penalized-complexity priors",
  clusters = "an independent random effect for each cluster of cells"
)

data_phrase <- function(fit) {
  tissue <- fit$tissue
  paste0(
    count_of(length(fit$targets), "gene"), " and ", count_of(length(tissue$sample), place_noun(fit)), " in ",
    count_of(nlevels(tissue$sample), "section"),
    if (!is.null(tissue[["subject"]])) paste(" from", count_of(nlevels(tissue$subject), "subject"))
  )
}

term_phrase <- function(predictors) {
  predictors[predictors == "otherct_expr"] <- "the gene's expression in neighbors of other types"
  if (length(predictors) == 1) predictors else paste("the interaction of", in_words(predictors))
}

reported_predictors <- function(fit) fit$models[[1]]$fit$model$terms[[fit$settings$term]]

# What the rows of `table` compare.
comparison_sentence <- function(fit, table) {
  predictors <- reported_predictors(fit)
  term <- term_phrase(predictors)
  sides <- table[!is.na(table$contrast) & !duplicated(table$contrast), c("contrast", "numerator", "denominator")]
  types <- unique(table$cell_type)
  where <- if (length(types) == 1) paste("In", types) else paste("In each of", length(types), "cell types")
  quoted <- function(levels) paste0("\u201c", levels, "\u201d")
  paste0(where, ", ", if (all(sides$contrast == "joint")) {
    paste("each gene was tested for any change with", term)
  } else if (length(predictors) > 1) {
    sprintf("genes were compared by each of %s, at each level of the other", in_words(predictors))
  } else if (all(is.na(sides$numerator))) {
    paste("each gene was tested for a trend with", term)
  } else if (nrow(sides) == 1) {
    sprintf("genes were compared by %s: %s against %s", term, quoted(sides$numerator), quoted(sides$denominator))
  } else {
    levels <- unique(stats::na.omit(c(sides$numerator, setdiff(sides$denominator, "rest"))))
    against <- if ("rest" %in% sides$denominator) "each against the rest" else "in pairs"
    sprintf("genes were compared by %s: %s, %s", term, in_words(quoted(levels)), against)
  })
}

de_methods <- function(fit, summary, table, is_pooled, pathways = NULL) {
  settings <- summary$settings
  groups <- summary$cell_types[summary$cell_types$status == "tested", ]
  models <- lapply(fit$models, function(one) one$fit$model)
  # One sentence if `describe(model)` is the same for all models; else one for each, with the types that it is about.
  of_models <- function(describe) {
    told <- unique(data.frame(
      cell_type = groups$cell_type, text = vapply(models, function(model) describe(model) %||% "", "")
    ))
    is_told <- nzchar(told$text)
    as.list(describe_groups(told[is_told, ], told$text[is_told], !all(is_told)))
  }
  n_cells <- rowsum(groups$n_cells, groups$cell_type, reorder = FALSE)[, 1]
  sizes <- count_of(n_cells, place_noun(fit))
  c(
    list(
      cited(reference = "smide", sprintf(
        "Differential expression was tested with smiDE %s, after Vasconcelos et al.", smide_version()
      )),
      paste("The data were", data_phrase(fit)),
      paste("The tests were made in", in_words(sprintf("%s (%s)", names(n_cells), sizes), 30)),
      comparison_sentence(fit, table)
    ),
    as.list(sprintf("The predictor %s was %s", names(models[[1]][["recipes"]]), models[[1]][["recipes"]])),
    of_models(function(model) regression_sentence(model, fit)),
    if (has_spots(fit$tissue)) spot_sentences(fit) else leakage_sentences(fit),
    of_models(random_sentence),
    of_models(prior_sentence),
    of_models(function(model) field_sentence(model, fit)),
    list(
      test_sentence(models, table, is_pooled),
      pathway_sentence(pathways),
      cited("P-values were adjusted within each cell type by the Benjamini-Hochberg method", "bh"),
      paste("Adjusted values below", settings$alpha, "were called significant")
    ),
    as.list(sub("[.]$", "", summary$scope[startsWith(summary$scope, "The result")]))
  )
}

# The reader must add how a predictor was made if the fit does not know.
recipe_reminder <- function(fit) {
  unknown <- setdiff(reported_predictors(fit), names(fit$models[[1]]$fit$model[["recipes"]]))
  if (length(unknown) > 0) {
    tags$p(class = "muted", sprintf("For a paper, add the definition of %s.", in_words(unknown)))
  }
}

regression_sentence <- function(model, fit) {
  settings <- fit$settings
  size <- if (isTRUE(fit$learned[["origins"]]$has_own_sizes)) "cell size" else "library size"
  family <- c(nbinom2 = "negative binomial", poisson = "Poisson", gaussian = "linear")[[model$family]]
  by_gene <- names(Filter(function(number) number$by_gene, model$numbers))
  terms <- model$terms[!names(model$terms) %in% grep("^leakage", by_gene, value = TRUE)]
  phrases <- vapply(names(terms), function(name) {
    paste0(term_phrase(terms[[name]]), if (name %in% names(model$numbers)) number_form(model$numbers[[name]]))
  }, "")
  paste0(
    "Each gene was fitted", if (settings$per_sample) " in each sample", " by ", family, " regression on ",
    in_words(phrases),
    if (grepl("offset(", settings$formula, fixed = TRUE)) {
      ", with an offset that the analyst chose"
    } else if (model$family == "gaussian") {
      paste(", with the counts scaled to the mean", size)
    } else {
      sprintf(", with the logarithm of the %s as an offset", size)
    }
  )
}

# How a number enters the model.
number_form <- function(number) {
  forms <- c(
    log = "its natural logarithm", log2 = "its logarithm to base 2", log10 = "its logarithm to base 10",
    log1p = "the logarithm of one plus it", sqrt = "its square root", scale = "standard deviations",
    RankNorm = "normal scores of its ranks"
  )
  transform <- regmatches(number$unit, regexec("^(\\w+)\\(([^()+*/^,-]*|`[^`]*`)\\)$", number$unit))[[1]][2]
  if (!number$single) {
    " (as a smooth curve)"
  } else if (transform %in% names(forms)) {
    sprintf(" (as %s)", forms[[transform]])
  } else if (grepl("(", number$unit, fixed = TRUE)) {
    " (transformed)"
  }
}

spot_sentences <- function(fit) {
  list(
    "A spot's mean was the sum over the cell types of their proportion times their rate, each with effects of its own",
    paste0(
      "A gene was not tested in a type that made under 5% of its counts",
      if (isTRUE(fit$settings[["reference"]])) ", or that had under a tenth of the top type's level in a reference"
    )
  )
}

leakage_sentences <- function(fit) {
  settings <- fit$settings
  list(
    if (isTRUE(fit$learned[["origins"]]$has_own_sizes)) {
      "A cell's size was the number of its own transcripts, counted over the genes that kept their level"
    },
    if (has_leakage(fit)) {
      paste0(
        "A mixture model of all genes split each cell's transcripts into its own and those that leaked in from other ",
        "types, and each gene's expected leak was added to its mean",
        if (settings$max_leak_share < 1) {
          sprintf(
            ". A gene was left out for a type if over %g%% of its counts there, or on one side of the comparison, %s",
            100 * settings$max_leak_share, "were foreign"
          )
        }
      )
    } else if (settings$adjust_neighbors) {
      paste(
        "A covariate allowed for transcripts that were assigned to the wrong cell: it was estimated for each gene from",
        "the expression of neighbors of other types within", plain_number(fit$tissue$radius), "units of the coordinates"
      )
    },
    if (is.finite(settings$max_overlap_ratio)) {
      paste(
        "A gene was left out for a type if its mean in neighbors of other types, over its mean in the type, was above",
        settings$max_overlap_ratio
      )
    }
  )
}

random_sentence <- function(model) {
  effects <- vapply(model$random, function(term) {
    group <- all.vars(str2lang(term$group_name))
    kinds <- c("an intercept", "a slope")[sort(unique(1 + (term$effects != "(Intercept)")))]
    paste(in_words(kinds), "for each", paste(group, collapse = " by "))
  }, "")
  replicates <- model[["replicates"]][model[["replicates"]]$term == model[["first_term"]], ]
  if (length(effects) > 0) {
    paste0(
      "The random effects were ", in_words(unique(effects)),
      if (isTRUE(replicates$unit != "cell")) sprintf(", with %s as the replicates", unit_plurals[[replicates$unit]])
    )
  }
}

prior_sentence <- function(model) {
  if (!is.null(model[["moderation"]])) {
    "The variances between replicates were moderated by empirical Bayes priors, learned across genes"
  }
}

field_sentence <- function(model, fit) {
  if (!is.null(model$field)) {
    paste0(
      "Spatial correlation within each section was modeled by ", field_methods[[model$field$name]],
      if (length(fit$learned[["field_shapes"]]) > 0) ", stretched along the tissue's layers as learned from all genes"
    )
  } else if (is_replicated(model, fit$settings$term)) {
    "No spatial field was needed, since spatial variation is part of the differences between the replicates"
  } else {
    "Spatial correlation was not modeled"
  }
}

test_sentence <- function(models, table, is_pooled) {
  if (is_pooled) {
    is_moderated <- any(table$df != table$n_samples - 1, na.rm = TRUE)
    return(paste(
      "The samples' estimates were pooled by random-effects meta-analysis, with",
      if (is_moderated) "a prior for their variance that was learned across genes" else "a Knapp-Hartung test"
    ))
  }
  is_mixed <- any(vapply(models, function(model) length(model$random) > 0 || !is.null(model$field), TRUE))
  paste0(
    if (all(table$contrast %in% c("joint", NA))) "The term got a Wald F test" else "Each contrast got a Wald test",
    if (is_mixed) " on Satterthwaite's degrees of freedom",
    if ("separation" %in% table$status) ", or a likelihood-ratio test where one side had no counts",
    if ("outlier" %in% table$status) ". Results that rested on a few cells with extreme counts were withheld"
  )
}
