# Small cohorts and layered tissue, beside pseudobulk edgeR and limma-voom on the same data.
# Rscript validation/cohorts.R [patients] [cells] [compact] [few_genes] [meta] [cortex] [her2] [layers] [turning]

source("bench/common.R")
library(smiDE)
library(Matrix)

# Scales the numbers of simulated studies, for a quick look.
effort <- as.numeric(Sys.getenv("EFFORT", 1))

# One section per patient on a unit square. `sizes` are their numbers of cells; the niche is a band at any angle.
cohort_cells <- function(sizes) {
  patient <- rep(seq_along(sizes), sizes)
  x <- stats::runif(sum(sizes))
  y <- stats::runif(sum(sizes))
  angle <- stats::runif(length(sizes), 0, 2 * pi)[patient]
  across <- (x - 0.5) * cos(angle) + (y - 0.5) * sin(angle)
  data.frame(
    cell_ID = paste0("c", seq_along(x)), x = x, y = y, cell_type = "fibroblast", sample = paste0("p", patient),
    group = c("a", "b")[1 + patient %% 2], niche = ifelse(abs(across) < 0.2, "b", "a"), distance = abs(across),
    size = stats::rlnorm(sum(sizes), 0, 0.5)
  )
}

# Genes x cells: a field with a range of 0.15 in each section, drawn at 12 x 12 nodes.
draw_fields <- function(cells, sd) {
  nodes <- as.matrix(expand.grid(1:12, 1:12))
  root <- chol(exp(-as.matrix(stats::dist(nodes)) / 12 / 0.15))
  node <- ceiling(12 * cells$x) + 12 * floor(12 * cells$y)
  fields <- matrix(0, length(sd), nrow(cells))
  for (own in split(seq_along(node), cells$sample)) {
    fields[, own] <- (matrix(stats::rnorm(length(sd) * 144, sd = sd), length(sd)) %*% root)[, node[own]]
  }
  fields
}

# 15% of the genes change by a `fold` in that range per unit of `predictor`. Patients differ with a typical SD of 0.15,
# and their effects by `effect_sd`. These SDs vary between genes, are larger in sparse ones, and are four times as large
# in 5%. `other` is added to the log means.
cohort_genes <- function(cells, predictor, n_genes, field_sd = 0, effect_sd = 0, other = 0, fold = c(1.5, 2)) {
  by_gene <- function(sd) sd * stats::rlnorm(n_genes, 0, 0.4)
  log_mean <- stats::runif(n_genes, log(0.02), log(3))
  spread <- exp(-0.1 * (log_mean - mean(log_mean))) * ifelse(stats::runif(n_genes) < 0.05, 4, 1)
  patient <- factor(cells$sample)
  by_patient <- function(sd) {
    (matrix(stats::rnorm(n_genes * nlevels(patient)), n_genes) * by_gene(sd) * spread)[, patient]
  }
  direction <- (stats::runif(n_genes) < 0.15) * sample(c(-1, 1), n_genes, TRUE)
  truth <- direction * log(stats::runif(n_genes, fold[1], fold[2]))
  centered <- rep(predictor - mean(predictor), each = n_genes)
  eta <- log_mean + by_patient(0.15) + (truth + by_patient(effect_sd)) * centered + other
  if (field_sd > 0) eta <- eta + draw_fields(cells, by_gene(field_sd))
  counts <- smiDE:::draw_counts(exp(eta) * rep(cells$size, each = n_genes), size = 2)
  dimnames(counts) <- list(paste0("g", seq_len(n_genes)), cells$cell_ID)
  list(counts = Matrix::Matrix(counts, sparse = TRUE), cells = cells, truth = truth)
}

# The p-values of edgeR's quasi-likelihood test and of limma-voom, both robust, for the last term of `formula`. Counts
# are summed over the cells that share the columns `by`, and numbers are averaged.
peer_tests <- function(counts, cells, formula, by) {
  unit <- interaction(cells[by], drop = TRUE)
  units <- lapply(cells[all.vars(formula)], function(values) {
    if (is.numeric(values)) tapply(values, unit, mean) else values[match(levels(unit), unit)]
  })
  design <- stats::model.matrix(formula, as.data.frame(units))
  sums <- edgeR::calcNormFactors(edgeR::DGEList(as.matrix(Matrix::tcrossprod(counts, Matrix::fac2sparse(unit)))))
  quasi <- edgeR::glmQLFTest(edgeR::glmQLFit(edgeR::estimateDisp(sums, design), design, robust = TRUE))$table
  voom <- limma::eBayes(limma::lmFit(limma::voom(sums, design), design), robust = TRUE)
  structure(cbind(edgeR = quasi$PValue, voom = voom$p.value[, ncol(design)]), log2_fold_change = quasi$logFC)
}

quiet_de <- function(data, formula, ..., adjust_neighbors = FALSE) {
  suppressMessages(spatial_de(data$counts, formula, data$cells, adjust_neighbors = adjust_neighbors, threads = 1, ...))
}

own_tests <- function(data, formula, ...) {
  table <- as.data.frame(quiet_de(data, formula, ...))
  table$p_value[match(rownames(data$counts), table$target)]
}

# The false discovery rate is the mean, over studies, of the share of the calls that are false.
score <- function(p_value, truth) {
  called <- stats::p.adjust(p_value, "BH") < 0.05 & !is.na(p_value)
  null <- p_value[truth == 0 & !is.na(p_value)]
  c(
    power = mean(called[truth != 0]), fdr = sum(called & truth == 0) / max(sum(called), 1),
    at_0.05 = mean(null < 0.05), at_0.001 = mean(null < 0.001)
  )
}

# `study()` returns the `truth` and the `p_values` of smiDE, edgeR and voom. Each design has its own seed.
compare <- function(label, n_studies, study) {
  set.seed(sum(utf8ToInt(label)))
  scores <- replicate(ceiling(effort * n_studies), {
    one <- study()
    apply(one$p_values, 2, score, one$truth)
  })
  shown <- apply(100 * rowMeans(scores, dims = 2), 1, function(values) {
    paste(sprintf(if (max(values) < 1) "%.2f" else "%.1f", values), collapse = " / ")
  })
  names(shown) <- c("Power", "FDR", "At 0.05", "At 0.001")
  data.frame(Design = label, as.list(shown), check.names = FALSE)
}

between_patients <- function(sizes, field_sd = 0, fold = c(1.5, 2)) {
  cells <- cohort_cells(sizes)
  data <- cohort_genes(cells, cells$group == "b", 1000, field_sd, fold = fold)
  list(truth = data$truth, p_values = cbind(own_tests(data, ~group), peer_tests(data$counts, cells, ~group, "sample")))
}

within_patients <- function(sizes, field_sd = 0, fold = c(1.5, 2)) {
  cells <- cohort_cells(sizes)
  data <- cohort_genes(cells, cells$niche == "b", 1000, field_sd, 0.15, fold = fold)
  peers <- peer_tests(data$counts, cells, ~ sample + niche, c("sample", "niche"))
  list(truth = data$truth, p_values = cbind(own_tests(data, ~niche), peers))
}

balanced_designs <- function() {
  designs <- expand.grid(field_sd = c(0, 0.4), n = c(2, 3, 5))
  between <- Map(function(field_sd, n) {
    label <- sprintf("%d v %d%s", n, n, if (field_sd > 0) ", field" else "")
    compare(label, 6, function() between_patients(rep(300, 2 * n), field_sd))
  }, designs$field_sd, designs$n)
  within <- Map(function(field_sd, n) {
    label <- sprintf("Niche in %d%s", n, if (field_sd > 0) ", field" else "")
    compare(label, 6, function() within_patients(rep(300, n), field_sd))
  }, designs$field_sd, rep(c(3, 5, 8), each = 2))
  larger <- list(
    compare("2 v 2, 2- to 4-fold", 6, function() between_patients(rep(300, 4), 0, c(2, 4))),
    compare("2 v 2, field, 2- to 4-fold", 6, function() between_patients(rep(300, 4), 0.4, c(2, 4))),
    compare("Niche in 3, field, 2- to 4-fold", 6, function() within_patients(rep(300, 3), 0.4, c(2, 4)))
  )
  print_table(do.call(rbind, c(between, within, larger)), "Patients of 300 cells; percent for smiDE / edgeR / voom")
}

# A state of each cell changes every gene, and is higher in one group. The peers get each patient's mean of it.
confounded_cells <- function() {
  cells <- cohort_cells(rep(300, 8))
  cells$state <- stats::rnorm(nrow(cells), 0.8 * (cells$group == "b") + stats::rnorm(8, 0, 0.3)[factor(cells$sample)])
  data <- cohort_genes(cells, cells$group == "b", 1000, other = outer(stats::rnorm(1000, 0, 0.25), cells$state))
  peers <- peer_tests(data$counts, cells, ~ state + group, "sample")
  list(truth = data$truth, p_values = cbind(own_tests(data, ~ group + state), peers))
}

# Effects fade with the distance from a line. The peers get each patient's nearer and farther half of the cells.
by_distance <- function() {
  cells <- cohort_cells(rep(300, 4))
  cells$nearness <- exp(-cells$distance / 0.1)
  cells$half <- cells$distance < stats::median(cells$distance)
  data <- cohort_genes(cells, cells$nearness, 1000, effect_sd = 0.15)
  peers <- peer_tests(data$counts, cells, ~ sample + nearness, c("sample", "half"))
  list(truth = data$truth, p_values = cbind(own_tests(data, ~nearness), peers))
}

# Fibroblasts have 30% of tumor cells around them in one group and 70% in the other, and all cells leak.
unequal_leaks <- function() {
  cells <- cohort_cells(rep(700, 8))
  cells$cell_type[stats::runif(nrow(cells)) < ifelse(cells$group == "b", 0.7, 0.3)] <- "tumor"
  cells$niche <- cells$group
  data <- simulate_tissue(
    cells = cells, n_genes = 300, mean_count = 1, marker_fraction = 0.5, field_sd = 0, leakage = 0.2, sample_sd = 0.15,
    seed = sample.int(1e6, 1)
  )
  own <- cells$cell_type == "fibroblast"
  truth <- data$truth[data$truth$cell_type == "fibroblast", ]
  list(
    truth = truth$log2_fold_change[match(rownames(data$counts), truth$target)],
    p_values = cbind(
      own_tests(data, ~group, cell_types = "fibroblast", adjust_neighbors = TRUE),
      peer_tests(data$counts[, own], cells[own, ], ~group, "sample")
    )
  )
}

cell_level_designs <- function() {
  sizes <- c(20, 40, 80, 150, 300, 500, 1000, 2000)
  print_table(rbind(
    compare("4 v 4 with 20 to 2,000 cells", 6, function() between_patients(sizes)),
    compare("Niche in 5 with 20 to 2,000 cells", 6, function() within_patients(c(20, 60, 200, 600, 2000))),
    compare("4 v 4, a confounder in the cells", 6, confounded_cells),
    compare("A distance in 4", 6, by_distance),
    compare("4 v 4, unequal leakage", 6, unequal_leaks)
  ), "Where sums lose information; percent for smiDE / edgeR / voom")
}

# Null genes for one compact niche against three that lie in thin stripes, under a field.
compact_niche <- function() {
  set.seed(1)
  p_values <- replicate(ceiling(3 * effort), simplify = FALSE, {
    cells <- cohort_cells(rep(600, 4))
    is_compact <- (cells$x - 0.3)^2 + (cells$y - 0.3)^2 < 0.03
    cells$niche <- ifelse(is_compact, "patch", letters[1 + floor(12 * cells$x) %% 3])
    data <- cohort_genes(cells, 0 * cells$x, 1000, 0.5)
    table <- as.data.frame(quiet_de(data, ~niche), "pairwise")
    peers <- peer_tests(data$counts, cells, ~ sample + niche, c("sample", "niche"))
    cbind(smiDE = table$p_value[table$contrast == "patch vs a"], peers)
  })
  rates <- apply(do.call(rbind, p_values), 2, rejections)
  print_table(cbind(Method = names(rates), do.call(rbind, rates)), "A compact niche; percent", 2)
}

# The library sizes are given, since totals over 20 genes would move with each of them.
few_genes <- function() {
  study <- function(n_patients, term, effect_sd) {
    function() {
      cells <- cohort_cells(rep(150, n_patients))
      data <- cohort_genes(cells, cells[[term]] == "b", 20, effect_sd = effect_sd)
      list(truth = data$truth, p_values = own_tests(data, stats::reformulate(term), library_size = "size"))
    }
  }
  rates <- function(label, study) {
    set.seed(sum(utf8ToInt(label)))
    studies <- replicate(ceiling(effort * 100), study(), simplify = FALSE)
    null <- unlist(lapply(studies, function(one) one$p_values[one$truth == 0]))
    fdr <- mean(vapply(studies, function(one) score(one$p_values, one$truth)[["fdr"]], 0))
    data.frame(Design = label, Nulls = length(null), FDR = 100 * fdr, rejections(null), check.names = FALSE)
  }
  print_table(rbind(
    rates("2 v 2", study(4, "group", 0)),
    rates("3 v 3", study(6, "group", 0)),
    rates("Niche in 3", study(3, "niche", 0.15))
  ), "Studies of 20 genes; percent", 2)
}

rejections <- function(p_value) {
  rates <- list(`At 0.05` = mean(p_value < 0.05, na.rm = TRUE), `At 0.001` = mean(p_value < 0.001, na.rm = TRUE))
  data.frame(lapply(rates, `*`, 100), check.names = FALSE)
}

pool_samples <- function() {
  study <- function(sizes) {
    function() {
      cells <- cohort_cells(sizes)
      data <- cohort_genes(cells, cells$niche == "b", 1000, effect_sd = 0.15)
      fit <- quiet_de(data, ~niche, per_sample = TRUE, spatial = "none")
      pooled <- lapply(c(TRUE, FALSE), function(moderate) meta_analysis(fit, moderate = moderate))
      p_values <- sapply(pooled, function(one) one$p_value[match(rownames(data$counts), one$target)])
      list(truth = data$truth, p_values = p_values)
    }
  }
  print_table(rbind(
    compare("5 of 300 cells", 3, study(rep(300, 5))),
    compare("3 of 80 and 2 of 1,000", 3, study(c(80, 80, 80, 1000, 1000)))
  ), "meta_analysis(); percent with / without the prior")
}

# Each pair of the layers 2/3, 5 and 6, in the excitatory neurons of three mice.
cortex_layers <- function() {
  data <- read_shared("starmap_cortex")
  is_excitatory <- grepl("^e?L[0-9]", data$cells$cell_type)
  data$cells$cell_type <- ifelse(is_excitatory, "excitatory", as.character(data$cells$cell_type))
  data$cells$layer <- c(NA, "L2/3", "L5", "L6")[as.integer(data$cells$region)]
  fit <- suppressWarnings(quiet_de(data, ~layer, cell_types = "excitatory", adjust_neighbors = TRUE))
  table <- as.data.frame(fit, "pairwise")
  rows <- lapply(split(table, table$contrast), function(own) {
    cells <- is_excitatory & data$cells$layer %in% c(own$numerator[1], own$denominator[1])
    peer <- peer_tests(data$counts[, cells], data$cells[cells, ], ~ sample + layer, c("sample", "layer"))
    genes <- match(own$target, rownames(data$counts))
    theirs <- stats::p.adjust(peer[, "edgeR"], "BH")[genes] < 0.05 & !is.na(own$p_value)
    ours <- stats::p.adjust(own$p_value, "BH") < 0.05
    changes <- attr(peer, "log2_fold_change")[genes]
    ctgf <- own$target == "Ctgf"
    data.frame(
      Contrast = own$contrast[1], Tested = sum(!is.na(own$p_value)), edgeR = sum(theirs), Both = sum(ours & theirs),
      smiDE = sum(ours, na.rm = TRUE), Correlation = stats::cor(changes[theirs], own$log2_fold_change[theirs]),
      Slope = sum((changes * own$log2_fold_change)[theirs]) / sum(changes[theirs]^2),
      Ctgf = sprintf("%.2f (%.2f), p = %.1g", own$log2_fold_change[ctgf], changes[ctgf], own$p_value[ctgf])
    )
  })
  print_table(do.call(rbind, rows), "Layer genes of the STARmap cortex; edgeR's Ctgf in brackets")
}

# All 35 ways to split eight patients in halves, on 1,000 of the genes and 150 spots of each patient.
patient_splits <- function() {
  data <- read_shared("her2_spots")
  set.seed(1)
  spots <- unlist(lapply(split(seq_len(ncol(data$counts)), data$cells$patient), sample, 150))
  data <- list(counts = data$counts[sample(nrow(data$counts), 1000), spots], cells = data$cells[spots, ])
  data$cells$cell_type <- "spot"
  patients <- unique(data$cells$patient)
  halves <- utils::combn(patients, 4, simplify = FALSE)[1:35]
  p_values <- lapply(halves[seq(1, 35, by = round(1 / min(effort, 1)))], function(half) {
    data$cells$group <- ifelse(data$cells$patient %in% half, "b", "a")
    cbind(smiDE = own_tests(data, ~group), peer_tests(data$counts, data$cells, ~group, "patient"))
  })
  rates <- apply(do.call(rbind, p_values), 2, rejections)
  any_call <- rowSums(sapply(p_values, apply, 2, function(p) any(stats::p.adjust(p, "BH") < 0.05, na.rm = TRUE)))
  print_table(
    data.frame(Method = names(rates), do.call(rbind, rates), `Splits with a call` = any_call, check.names = FALSE),
    "Splits of the HER2 patients; percent", 2
  )
}

# A place's depth through the layers, and then its position along them.
layer_shapes <- list(
  straight = function(x, y, angle) cbind(x * cos(angle) + y * sin(angle), y * cos(angle) - x * sin(angle)),
  arcs = function(x, y, angle) cbind(sqrt((x - 0.5)^2 + (y + 0.2)^2), 0.7 * atan2(x - 0.5, y + 0.2)),
  waves = function(x, y, angle) cbind(y + 0.12 * sin(8 * x), x),
  rings = function(x, y, angle) cbind(sqrt((x - 0.5)^2 + (y - 0.5)^2), x, y)
)

# Null genes in one section, with a field of SD 0.8 and a range of 0.1 across the layers. The niches are bands that
# follow the layers exactly, which is the hardest case.
layered_section <- function(shape, ratio, angle = 0, n_genes = 300) {
  cells <- cohort_cells(1500)
  places <- layer_shapes[[shape]](cells$x, cells$y, angle)
  cells$niche <- c("a", "b")[1 + floor(places[, 1] / 0.15) %% 2]
  places[, -1] <- places[, -1] / ratio
  root <- chol(exp(-as.matrix(stats::dist(places)) / 0.1))
  fields <- matrix(stats::rnorm(n_genes * nrow(cells), sd = 0.8), n_genes) %*% root
  means <- exp(fields + stats::runif(n_genes, log(0.1), log(2))) * rep(cells$size, each = n_genes)
  counts <- smiDE:::draw_counts(means, size = 5)
  dimnames(counts) <- list(paste0("g", seq_len(n_genes)), cells$cell_ID)
  list(counts = Matrix(counts, sparse = TRUE), cells = cells)
}

long_fields <- function() {
  cases <- data.frame(shape = rep(names(layer_shapes), c(3, 2, 1, 1)), ratio = c(1, 3, 10, 3, 10, 10, 10))
  rows <- Map(function(shape, ratio) {
    set.seed(sum(utf8ToInt(shape)) + ratio)
    runs <- replicate(ceiling(2 * effort), simplify = FALSE, {
      data <- layered_section(shape, ratio, stats::runif(1, 0, pi))
      fit <- quiet_de(data, ~niche)
      round <- suppressMessages(smi_de(data$counts, data$cells, ~ niche + offset(log(size)),
        spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y"), nCores = 1, verbose = FALSE
      ))
      ratio <- c(vapply(fit$learned$field_shapes, `[[`, 0, "ratio"), 1)[1]
      data.frame(ratio = unname(ratio), own = as.data.frame(fit)$p_value, round = test_contrasts(round)$p_value)
    })
    runs <- do.call(rbind, runs)
    data.frame(
      Layers = shape, Ratio = ratio, Learned = mean(runs$ratio), rejections(runs$own),
      `Round field, at 0.05` = rejections(runs$round)[[1]], check.names = FALSE
    )
  }, cases$shape, cases$ratio)
  print_table(do.call(rbind, rows), "Null genes in long, thin fields; percent", 2)
}

turn_slide <- function() {
  rows <- Map(function(shape, ratio) {
    set.seed(1)
    data <- layered_section(shape, ratio, n_genes = 100)
    statistics <- sapply(c(0, 37), function(degrees) {
      turned <- data
      turned$cells[c("x", "y")] <- layer_shapes$straight(data$cells$x, data$cells$y, degrees * pi / 180)
      as.data.frame(quiet_de(turned, ~niche))$statistic
    })
    change <- abs(statistics[, 1] - statistics[, 2])
    data.frame(Layers = shape, Ratio = ratio, Median = stats::median(change), Largest = max(change))
  }, c("straight", "straight", "arcs"), c(1, 10, 10))
  print_table(do.call(rbind, rows), "Change in t when the slide is turned by 37 degrees", 2)
}

run_jobs(list(
  patients = balanced_designs, cells = cell_level_designs, compact = compact_niche, few_genes = few_genes,
  meta = pool_samples, cortex = cortex_layers, her2 = patient_splits, layers = long_fields, turning = turn_slide
))
