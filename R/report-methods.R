# The methods paragraphs of the reports.

references <- c(
  smide = paste(
    "Vasconcelos, McGuire, Simon, Danaher, Shojaie (2026). Differential expression analysis for spatially correlated",
    "data using smiDE. Genome Biology 27:21. doi:10.1186/s13059-025-03867-1"
  ),
  ctsv = paste(
    "Yu, Luo (2022). Identification of cell-type-specific spatially variable genes accounting for excess zeros.",
    "Bioinformatics 38:4135-4144. doi:10.1093/bioinformatics/btac457"
  ),
  bh = paste(
    "Benjamini, Hochberg (1995). Controlling the false discovery rate: a practical and powerful approach to multiple",
    "testing. Journal of the Royal Statistical Society, Series B 57:289-300. doi:10.1111/j.2517-6161.1995.tb02031.x"
  ),
  storey = paste(
    "Storey, Tibshirani (2003). Statistical significance for genomewide studies. Proceedings of the National Academy",
    "of Sciences 100:9440-9445. doi:10.1073/pnas.1530509100"
  )
)

field_names <- c(
  gp = "Gaussian process", spde = "Bayesian Gaussian process (SPDE)", bym2 = "BYM2",
  clusters = "Independent clusters", none = "None"
)

field_methods <- c(
  gp = "a Mat\u00e9rn Gaussian process over the centers of clusters of cells, in Vecchia's approximation",
  spde = "a Mat\u00e9rn field on a triangle mesh (the SPDE approach), with penalized-complexity priors",
  bym2 = "a BYM2 field over clusters of cells, with penalized-complexity priors",
  clusters = "an independent random effect for each cluster of cells"
)

# `sentences` is a list. One made by `cited()` is followed by the number of its reference.
html_methods <- function(sentences) {
  keys <- unique(unlist(lapply(sentences, attr, "reference")))
  text <- vapply(Filter(Negate(is.null), sentences), function(sentence) {
    key <- attr(sentence, "reference")
    paste0(sentence, if (!is.null(key)) sprintf(" [%d]", match(key, keys)), ".")
  }, "")
  list(tags$p(paste(text, collapse = " ")), tags$ol(lapply(unname(references[keys]), tags$li)))
}

cited <- function(sentence, reference) structure(sentence, reference = reference)

# "a", "a and b", "a, b and c".
in_words <- function(items, most = 12) {
  if (length(items) > most) items <- c(items[seq_len(most - 1)], paste(length(items) - most + 1, "others"))
  paste(c(if (length(items) > 1) toString(utils::head(items, -1)), utils::tail(items, 1)), collapse = " and ")
}

data_phrase <- function(fit) {
  tissue <- fit$tissue
  paste0(
    count_of(length(fit$targets), "gene"), " and ", count_of(length(tissue$sample), "cell"), " in ",
    count_of(nlevels(tissue$sample), "section"),
    if (!is.null(tissue[["subject"]])) paste(" from", count_of(nlevels(tissue$subject), "subject"))
  )
}

# What the rows of `table` compare.
comparison_sentence <- function(fit, table) {
  term <- fit$settings$term
  contrasts <- unique(table[!is.na(table$contrast), c("contrast", "numerator", "denominator")])
  types <- unique(table$cell_type)
  where <- if (length(types) == 1) paste("Within the cell type", types) else paste("Within each of", length(types), "cell types")
  paste0(where, ", ", if (all(contrasts$contrast == "joint")) {
    paste("each gene was tested for any change with", term)
  } else if (all(is.na(contrasts$numerator))) {
    paste("each gene was tested for a trend with", term)
  } else if (nrow(contrasts) == 1) {
    sprintf("cells whose %s is \u201c%s\u201d were compared with those in \u201c%s\u201d", term, contrasts$numerator, contrasts$denominator)
  } else {
    levels <- unique(stats::na.omit(c(contrasts$numerator, setdiff(contrasts$denominator, "rest"))))
    sprintf("the cells of each %s (%s) were compared with the rest", term, in_words(levels))
  })
}

de_methods <- function(fit, summary, table, is_pooled) {
  settings <- summary$settings
  groups <- summary$cell_types[summary$cell_types$status == "tested", ]
  family <- c(nbinom2 = "negative binomial", poisson = "Poisson", gaussian = "Gaussian")[[settings$family]]
  list(
    cited(reference = "smide", sprintf(
      "The association of expression with %s was tested within each cell type with smiDE %s, after Vasconcelos et al.",
      settings$term, smide_version()
    )),
    sprintf("Cells of one sample within %.3g units of the coordinates were neighbors", settings$radius),
    if (is.finite(settings$max_overlap_ratio)) {
      paste(
        "A gene was left out for a type if its mean in neighbors of other types, over its mean in the type, was above",
        settings$max_overlap_ratio
      )
    },
    paste0(
      "Each gene was fitted", if (settings$per_sample) " in each sample", " with a ", family, " regression",
      if (settings$family == "gaussian") " on counts scaled to the mean library size", ", with the formula ",
      paste(describe_groups(groups, groups$formula), collapse = " or ")
    ),
    if (settings$adjust_neighbors) {
      paste(
        "The leakage covariate allows for transcripts assigned to the wrong cell: it was estimated for each gene from",
        "the distance-weighted expression of neighbors of other types"
      )
    },
    if (settings$spatial == "none") {
      "Spatial correlation was not modeled"
    } else {
      paste("Spatial correlation within each sample was modeled by", field_methods[[settings$spatial]])
    },
    if (is_pooled) "The samples' estimates were pooled by random-effects meta-analysis, with the Knapp-Hartung test",
    cited("P-values were adjusted within each cell type by the Benjamini-Hochberg method", "bh"),
    paste("Adjusted values below", settings$alpha, "were called significant")
  )
}

ctsv_methods <- function(analysis, alpha) {
  list(
    cited(reference = "ctsv", sprintf(
      "Genes that vary in space within a cell type were found with smiDE %s, after Yu and Luo", smide_version()
    )),
    paste0(
      "Each gene was fitted with a zero-inflated negative binomial regression, with size factors as an offset",
      if (analysis$n_covariates > 0) " and further covariates",
      if (analysis$single_cells) ", on the cells of each type" else ", with each type weighted by its proportion"
    ),
    if (analysis$adjust_mixing && !analysis$single_cells) {
      "A covariate for each gene allowed for the fact that the counts of a spot's cell types add up"
    },
    paste0(
      if (analysis$patterns == "axes") {
        "A linear, two focal and two periodic patterns along each axis got t tests"
      } else {
        "A plane and smooth surfaces at up to three scales got F tests"
      },
      ", with Cox-Reid estimates of dispersion and dropout, and their p-values were joined by the Cauchy rule"
    ),
    if (nlevels(analysis$spots$sample) > 1) "Samples were fitted one by one and joined by Fisher's rule",
    cited("Q-values were computed over all genes and types", "storey"),
    paste("Those below", alpha, "were called significant")
  )
}
