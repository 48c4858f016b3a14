# False positives of the default call when the data do not say plainly what they are. About a minute of CPU.
# Rscript validation/study.R [nulls]

source("bench/common.R")
library(smiDE)

n_genes <- 400
resolve <- function(...) suppressMessages(smiDE:::resolve_study(...))

null_tissue <- function(n_samples, seed, ...) {
  tissue <- simulate_tissue(3200, n_genes,
    cell_types = c("tumor", "other"), n_samples = n_samples, de_fraction = 0, marker_fraction = 0, mean_count = 1,
    seed = seed, ...
  )
  tissue$k <- as.integer(factor(tissue$cells$sample))
  tissue$cells <- tissue$cells[c("cell_ID", "x", "y", "niche", "cell_type")]
  tissue
}

# `columns` are added to the cells under each set of `names` in turn. The first set is fitted. Each, with its rows in
# order and shuffled, is then checked to give the same positions, sections, subjects, pieces and library sizes.
null_study <- function(case, tissue, formula, columns = list(), names = list(NULL), counts = tissue$counts) {
  tables <- lapply(names, function(names) do.call(cbind, c(list(tissue$cells), stats::setNames(columns, names))))
  outcome <- function(cells, order) {
    tryCatch(smide_error = function(error) "refused", {
      study <- resolve(counts[, order], cells[rev(order), ])
      back <- match(cells$cell_ID, study$ids)
      groups <- lapply(study[c("sample", "subject", "piece")], function(unit) match(unit[back], unique(unit[back])))
      list(groups, study$coords[back, ], study$library_size[back])
    })
  }
  orders <- list(seq_len(ncol(counts)), withr::with_seed(1, sample.int(ncol(counts))))
  outcomes <- unlist(lapply(tables, function(cells) lapply(orders, outcome, cells = cells)), recursive = FALSE)
  rejected <- tryCatch(smide_error = function(error) "refused", {
    fit <- suppressMessages(spatial_de(counts, formula, tables[[1]], cell_types = "tumor", threads = 1))
    sprintf("%.3f", mean(as.data.frame(fit)$p_value < 0.05, na.rm = TRUE))
  })
  alike <- sum(vapply(outcomes, identical, TRUE, outcomes[[1]]))
  data.frame(Case = case, Rejected = rejected, Alike = paste(alike, "of", length(outcomes)))
}

unit_nulls <- function() {
  eight <- null_tissue(8, 1, sample_sd = 0.5, field_sd = 0.3)
  k <- eight$k
  eight$cells$group <- ifelse(k %in% c(2, 4, 5, 7), "b", "a")
  step <- 1.6 * max(eight$cells$x)
  array <- eight
  array$cells[c("x", "y")] <- eight$cells[c("x", "y")] + step * cbind(k %% 4, k > 4)

  # Two slides of one patient have the same genes' levels.
  twice <- null_tissue(8, 2, sample_sd = 0.5, field_sd = 0.3)
  lower <- twice$cells$y < stats::median(twice$cells$y)
  twice$cells$y <- twice$cells$y - ifelse(lower, 0, stats::median(twice$cells$y))
  twice$cells$group <- twice$k %in% c(2, 4, 5, 7)
  cores <- twice
  cores$cells[c("x", "y")] <- twice$cells[c("x", "y")] + step * cbind(twice$k, lower)

  planes <- null_tissue(4, 3, sample_sd = 0.5, field_sd = 0.5)
  cortex <- read_shared("starmap_cortex")$cells
  cortex <- transform(cortex, niche = ifelse(cortex$region %in% c("1", "3"), "a", "b"), cell_type = "tumor")
  cortex$cell_type[c(TRUE, FALSE, FALSE)] <- "other"
  real <- simulate_tissue(n_genes = n_genes, cells = cortex, de_fraction = 0, marker_fraction = 0, sample_sd = 0.5)
  real$cells <- real$cells[c("cell_ID", "x", "y", "niche", "cell_type")]
  real$cells$cell_ID <- colnames(real$counts) <- paste0("c", seq_len(nrow(cortex)))
  rbind(
    null_study("Eight stacked sections", eight, ~group, list(k), list(
      "section", "library_id", "SampleID", "batch", "TMA.core", "v7"
    )),
    null_study("Eight stacked animals", eight, ~group, list(k), list("Mouse", "PATIENT NO", "donor_id")),
    null_study("Three real stacked sections", real, ~niche, list(cortex$sample), list("v7", "Q", "section")),
    null_study("Stacked, with no column", eight, ~group),
    null_study("An array of eight cores, with no column", array, ~group),
    null_study("The same, with a column", array, ~group, list(k), list("core", "Core_ID", "tma.core", "ROI")),
    null_study("Two cores per patient", cores, ~group, list(twice$k), list("patient", "SubjectID", "case.no")),
    null_study("Two slides per patient", twice, ~group, list(twice$k, 1 + lower), list(
      c("patient", "slide"), c("Donor", "SECTION_NO"), c("animal.id", "v7")
    )),
    null_study("Four planes", planes, ~niche, list(0.02 * planes$k), list("z", "Z", "v7"))
  )
}

position_nulls <- function() {
  local <- null_tissue(1, 4, field_sd = 0.7)
  global <- local$cells[c("x", "y")]
  side <- max(global) / 2.999
  fov <- global$x %/% side + 3 * (global$y %/% side)
  local$cells[c("x", "y")] <- global %% side
  rbind(
    null_study("Local positions, with global ones", local, ~niche, c(list(fov), global), list(
      c("fov", "CenterX_global_px", "CenterY_global_px"), c("FOV", "x_slide_mm", "y_slide_mm"),
      c("v7", "X.global", "Y.global")
    )),
    null_study("Local positions alone", local, ~niche, list(fov), list("fov", "FOV_id", "FieldOfView"))
  )
}

total_nulls <- function() {
  one <- null_tissue(1, 5, field_sd = 0.3)
  bright <- withr::with_seed(1, stats::rpois(3200, ifelse(one$cells$niche == "stroma", 300, 1200)))
  totals <- Matrix::colSums(one$counts)
  six <- null_tissue(6, 6, sample_sd = 0.3, field_sd = 0.3)
  six$cells$group <- six$k > 3
  panels <- six$counts
  panels[1:200, six$k == 6] <- 0
  rbind(
    null_study("An antibody row", one, ~niche, counts = rbind(one$counts, CD3_TotalSeqB = bright)),
    null_study("Id columns among the genes", one, ~niche, counts = rbind(one$counts, fov = 3, cell_ID = 1:3200)),
    null_study("Half of the genes, with the panel's totals", one, ~niche, list(totals),
      list("total_counts", "nCount_RNA", "Transcript Counts"),
      counts = one$counts[1:200, ]
    ),
    null_study("One of six panels lacks half of the genes", six, ~group, list(six$k), list("slide", "v7"), panels)
  )
}

run_jobs(list(
  nulls = function() print_table(rbind(unit_nulls(), position_nulls(), total_nulls()), "Null studies")
))
