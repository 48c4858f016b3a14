# The methods paragraphs of the reports.

references <- c(
  smide = paste(
    "Vasconcelos, McGuire, Simon, Danaher, Shojaie (2024). Differential expression analysis for spatially correlated",
    "data. bioRxiv. doi:10.1101/2024.08.02.606405"
  ),
  ctsv = paste(
    "Yu, Luo (2022). Identification of cell-type-specific spatially variable genes accounting for excess zeros.",
    "Bioinformatics."
  ),
  bh = paste(
    "Benjamini, Hochberg (1995). Controlling the false discovery rate: a practical and powerful approach to multiple",
    "testing. Journal of the Royal Statistical Society, Series B."
  ),
  storey = paste(
    "Storey, Tibshirani (2003). Statistical significance for genomewide studies. Proceedings of the National Academy",
    "of Sciences."
  )
)

field_names <- c(
  GP_Matern = "Gaussian process", GP_INLA = "Bayesian Gaussian process (SPDE)", BYM2 = "BYM2",
  Independent_clusters = "Independent clusters", none = "None"
)

field_methods <- c(
  GP_Matern = "a Mat\u00e9rn Gaussian process over the centers of clusters of cells, in Vecchia's approximation",
  GP_INLA = "a Mat\u00e9rn field on a triangle mesh (the SPDE approach), with penalized-complexity priors",
  BYM2 = "a BYM2 field over clusters of cells, with penalized-complexity priors",
  Independent_clusters = "an independent random effect for each cluster of cells"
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

de_methods <- function(summary, is_pooled) {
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
