# Does the default call of spatial_de() keep its promises, on simulated tissues and on real ones?
# Rscript validation/workflow.R [discoveries] [samples] [real]

source("bench/common.R")
library(smiDE)

analyze <- function(tissue, formula = ~niche, ...) {
  suppressMessages(spatial_de(tissue$counts, formula, tissue$cells, ..., threads = 1))
}

models <- list(
  "Naive" = list(spatial = "none", adjust_neighbors = FALSE, library_size = "total_counts"),
  "With the leak, without a field" = list(spatial = "none"),
  "Default" = list()
)

discoveries <- function() {
  tissues <- lapply(1:3, function(seed) simulate_tissue(n_cells = 8000, n_genes = 200, seed = seed))
  rows <- lapply(models, function(options) {
    tests <- do.call(rbind, lapply(tissues, function(tissue) {
      result <- as.data.frame(do.call(analyze, c(list(tissue), options)))
      merge(result, tissue$truth[c("cell_type", "target", "is_de")])
    }))
    tests <- tests[!is.na(tests$p_value), ]
    found <- tests$p_adjusted < 0.05
    data.frame(
      Tested = nrow(tests), Discoveries = sum(found), "False discovery rate" = mean(!tests$is_de[found]),
      "Null genes with p < 0.05" = mean(tests$p_value[!tests$is_de] < 0.05),
      "Power among those tested" = mean(found[tests$is_de]),
      "Power overall" = sum(found & tests$is_de) / sum(vapply(tissues, function(tissue) sum(tissue$truth$is_de), 0)),
      check.names = FALSE
    )
  })
  print_table(
    cbind(Model = names(models), do.call(rbind, rows)),
    "Three tissues of 8,000 cells and 200 genes, with leakage, a field and twofold effects; p_adjusted < 0.05"
  )
}

samples <- function() {
  # The simulator draws an effect for each niche of each sample, so their difference has SD 0.2.
  tissue <- simulate_tissue(
    n_cells = 8000, n_genes = 300, cell_types = 2, n_samples = 5, de_fraction = 0, mean_count = 2, field_sd = 0.3,
    sample_sd = 0.3, sample_niche_sd = 0.2 / sqrt(2)
  )
  formulas <- list("Default" = ~niche, "An intercept per sample only" = ~ niche + (1 | sample))
  rows <- lapply(formulas, function(formula) {
    p_values <- stats::na.omit(as.data.frame(analyze(tissue, formula))$p_value)
    data.frame(Tested = length(p_values), "Rejected at 0.05" = mean(p_values < 0.05), check.names = FALSE)
  })
  print_table(
    cbind(Model = names(formulas), do.call(rbind, rows)), "Five samples whose niche effects have mean 0 and SD 0.2"
  )
}

real <- function() {
  rows <- lapply(c("cosmx_lung", "merfish_lung", "starmap_cortex"), function(name) {
    tissue <- read_shared(name)
    tissue$cells$niche <- tissue$cells[["region"]] %||% find_niches(tissue$cells, k = 3)
    seconds <- cpu_seconds(fit <- analyze(tissue))
    result <- as.data.frame(fit)
    passed <- result[result$status != "leakage", ]
    answered <- tapply(!is.na(passed$p_value), paste(passed$cell_type, passed$target), all)
    unanswered <- table(unique(passed[is.na(passed$p_value), c("cell_type", "target", "status")])$status)
    data.frame(
      Tissue = name, Types = length(unique(result$cell_type)), "Fits past the filter" = length(answered),
      Answered = mean(answered), "Why not" = paste(unanswered, names(unanswered), collapse = ", "),
      Significant = sum(summary(fit)$cell_types$significant, na.rm = TRUE), "CPU seconds" = seconds,
      check.names = FALSE
    )
  })
  print_table(do.call(rbind, rows), "The default call on real tissues", digits = 4)
}

`%||%` <- rlang::`%||%`
run_jobs(list(discoveries = discoveries, samples = samples, real = real))
