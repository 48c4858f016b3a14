# A methods paragraph from sentences, with its references.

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
  camera = paste(
    "Wu, Smyth (2012). Camera: a competitive gene set test accounting for inter-gene correlation. Nucleic Acids",
    "Research 40:e133"
  ),
  storey = paste(
    "Storey, Tibshirani (2003). Statistical significance for genomewide studies. Proceedings of the National Academy",
    "of Sciences 100:9440-9445. doi:10.1073/pnas.1530509100"
  )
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
