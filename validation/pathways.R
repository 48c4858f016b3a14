# Are gene sets and curves tested honestly?
# Jobs: fields, patients, spots, real, lung, curves, curve_patients, curve_spots, breast.

source("bench/common.R")
library(smiDE)

# Scales the numbers of repeats, for a quick look.
effort <- as.numeric(Sys.getenv("EFFORT", 1))
repeats <- function(n, run) do.call(rbind, lapply(seq_len(ceiling(effort * n)), run))

quiet_fit <- function(counts, formula, cells, ...) {
  suppressMessages(spatial_de(counts, formula, metadata = cells, threads = 1, ...))
}

one_type <- function(n_cells, seed, ...) simulate_tissue(n_cells, 1, cell_types = 1, seed = seed, ...)$cells

# A function that draws a field with SD 1 in every sample. A sample's width is the unit of the `range`.
field_source <- function(cells, range = 0.1) {
  streams <- lapply(split(cells[c("x", "y")], cells$sample), function(coords) {
    smiDE:::field_stream(as.matrix(coords), 1, range * diff(range(coords$x)))
  })
  function() unsplit(lapply(streams, function(draw) draw()), cells$sample)
}

unit_source <- function(...) {
  unit <- as.integer(interaction(..., drop = TRUE))
  function() stats::rnorm(max(unit))[unit]
}

# Negative binomial counts with size 5, from log rates (cells x genes). Mean counts are around `mean_count`.
draw_genes <- function(cells, link, mean_count = 0.7) {
  rates <- exp(link) * cells$size_factor
  means <- stats::rlnorm(ncol(link), log(mean_count), 0.8)
  counts <- t(smiDE:::draw_counts(sweep(rates, 2, means / colMeans(rates), "*"), 5))
  dimnames(counts) <- list(paste0("gene_", seq_len(ncol(link))), cells$cell_ID)
  counts
}

# 20 sets of 15 genes. A gene has `own()` noise, and the `shared()` noise of its set. In every third study, four sets
# change by +-`effect`. They would widen the genes' spread and so protect the others, which are left out there.
set_of_gene <- rep(1:20, each = 15)
simulated_sets <- split(paste0("gene_", seq_along(set_of_gene)), set_of_gene)
set_effects <- function(study) c(1, -1, 1, -1, numeric(16)) * (study %% 3 == 0)

set_links <- function(own, shared, predictor, effect, study) {
  replicate(length(set_of_gene), own()) + replicate(max(set_of_gene), shared())[, set_of_gene] +
    outer(predictor - mean(predictor), effect * set_effects(study)[set_of_gene])
}

# The p-values of both tests, from the same genes' statistics.
both_tests <- function(fit, study, sets = simulated_sets, is_changed = set_effects(study) != 0) {
  ours <- test_gene_sets(fit, sets)
  genes <- as.data.frame(fit)
  genes <- genes[!is.na(genes$p_value), ]
  z <- -sign(genes$log2_fold_change) * stats::qnorm(pmax(genes$p_value, 1e-300) / 2)
  used <- ours$status == "ok" & (is_changed | !any(is_changed))
  camera <- limma::cameraPR(z, limma::ids2indices(sets[used], genes$target), sort = FALSE)
  cbind(data.frame(is_changed, ours = ours$p_value, correlation = ours$correlation)[used, ], camera = camera$PValue)
}

summarize_sets <- function(tests) {
  null <- tests[!tests$is_changed, ]
  changed <- tests[tests$is_changed, ]
  data.frame(
    `Null sets` = nrow(null), Correlation = mean(null$correlation), `At 0.05` = mean(null$ours < 0.05),
    `At 0.01` = mean(null$ours < 0.01), `cameraPR at 0.05` = mean(null$camera < 0.05),
    Power = mean(changed$ours < 0.05), `cameraPR's power` = mean(changed$camera < 0.05),
    `At 5% of its null sets` = mean(changed$camera < stats::quantile(null$camera, 0.05)), check.names = FALSE
  )
}

by_case <- function(cases, row) cbind(Case = names(cases), do.call(rbind, lapply(cases, row)))

fit_one_type <- function(counts, formula, cells, ...) {
  cells$size <- 100 * cells$size_factor
  quiet_fit(counts, formula, cells, adjust_neighbors = FALSE, library_size = "size", ...)
}

job_fields <- function() {
  withr::local_seed(1)
  # The SDs of a gene's own field, of its set's field, and of its set's state in each cell.
  cases <- list(`Nothing shared` = c(0.5, 0, 0), `A field` = c(0.3, 0.4, 0), `A state of each cell` = c(0.5, 0, 0.5))
  print_table(title = "Sets in one section of 1,500 cells", digits = 2, by_case(cases, function(sd) {
    summarize_sets(repeats(if (any(sd[-1] > 0)) 54 else 12, function(seed) {
      cells <- one_type(1500, seed)
      field <- field_source(cells)
      shared <- function() sd[2] * field() + sd[3] * stats::rnorm(nrow(cells))
      link <- set_links(function() sd[1] * field(), shared, cells$niche == "stroma", 0.2, seed)
      both_tests(fit_one_type(draw_genes(cells, link), ~niche, cells), seed)
    }))
  }))
}

job_patients <- function() {
  withr::local_seed(2)
  cases <- list(
    `3 against 3, nothing shared` = list(n = 6, term = "treatment", shared = 0),
    `3 against 3, a patient effect` = list(n = 6, term = "treatment", shared = 0.25),
    `8 against 8, a patient effect` = list(n = 16, term = "treatment", shared = 0.25),
    `Niches in 5, a patient's niche effect` = list(n = 5, term = "niche", shared = 0.25)
  )
  print_table(title = "Sets in patients with 40 to 400 cells", digits = 2, by_case(cases, function(case) {
    summarize_sets(repeats(45, function(seed) {
      cells <- one_type(400 * case$n, seed, n_samples = case$n)
      patient <- as.integer(factor(cells$sample))
      cells$treatment <- c("control", "treated")[1 + patient %% 2]
      cells <- cells[stats::runif(nrow(cells)) < (10^-stats::runif(case$n))[patient], ]
      level <- unit_source(cells$sample)
      part <- unit_source(cells$sample, cells[[case$term]])
      own <- function() 0.2 * (level() + (case$term == "niche") * part())
      shared <- function() case$shared * (level() + (case$term == "niche") * part())
      link <- set_links(own, shared, as.integer(factor(cells[[case$term]])), 0.5, seed)
      counts <- draw_genes(cells, link)
      both_tests(fit_one_type(counts, stats::reformulate(case$term), cells, sample = "sample"), seed)
    }))
  }))
}

job_spots <- function() {
  withr::local_seed(3)
  tests <- repeats(144, function(seed) {
    spots <- one_type(500, seed)
    field <- field_source(spots)
    shares <- proportions(exp(cbind(first = 0.7 + field(), second = field())), 1)
    rownames(shares) <- spots$cell_ID
    rates <- function(effect) {
      exp(set_links(function() 0.3 * field(), function() 0.4 * field(), spots$niche == "stroma", effect, seed))
    }
    counts <- draw_genes(spots, log(shares[, 1] * rates(0.3) + shares[, 2] * rates(0)), 3)
    both_tests(fit_one_type(counts, ~niche, spots, proportions = shares, cell_types = "first"), seed)
  })
  print_table(summarize_sets(tests), "Sets that share a field in each type of 500 spots", digits = 2)
}

# Each of 60 genes with the 14 that are most correlated with it, in cells pooled by twenties.
coexpressed_sets <- function(counts, cells) {
  pool <- smiDE:::cluster_cells(cbind(cells$x, cells$y), rep(1L, nrow(cells)), nrow(cells) %/% 20)$cluster
  pooled <- rowsum(t(as.matrix(counts)), pool)
  correlation <- stats::cor(sqrt(proportions(pooled, 1)))
  seeds <- rownames(counts)[order(-Matrix::rowSums(counts))[1:60]]
  lapply(stats::setNames(nm = seeds), function(gene) rownames(counts)[order(-correlation[gene, ])[1:15]])
}

# A `case` names the data and the type to test, and then any types in whose cells the sets are chosen instead.
random_niche_tests <- function(case) {
  data <- read_shared(case[1])
  types <- table(grep(case[2], data$cells$cell_type, ignore.case = TRUE, value = TRUE))
  cells <- data$cells[data$cells$cell_type == names(which.max(types)), ]
  cells <- cells[utils::head(order(cells$x + cells$y), 2000), ]
  cells$size_factor <- Matrix::colSums(data$counts[, cells$cell_ID])
  genes <- order(-Matrix::rowSums(data$counts[, cells$cell_ID]))[1:150]
  source <- if (length(case) > 2) data$cells[data$cells$cell_type %in% case[-(1:2)], ] else cells
  sets <- coexpressed_sets(data$counts[genes, source$cell_ID], source)
  tests <- repeats(21, function(seed) {
    width <- diff(range(cells$x)) * c(0.1, 0.2, 0.4)[1 + seed %% 3]
    cells$niche <- smiDE:::patch_niches(cbind(cells$x, cells$y), NULL, c("a", "b"), size = width)
    both_tests(fit_one_type(data$counts[genes, cells$cell_ID], ~niche, cells, sample = FALSE), seed, sets, FALSE)
  })
  cbind(Cells = nrow(cells), summarize_sets(tests)[1:5])
}

job_real <- function() {
  withr::local_seed(4)
  cases <- list(`Breast fibroblasts` = c("xenium_breast", "^fibro"), `Lung tumor cells` = c("cosmx_lung", "^tumor"))
  print_table(by_case(cases, random_niche_tests), "Co-expressed real genes under random niches", digits = 2)
}

job_lung <- function() {
  withr::local_seed(8)
  cases <- list(
    `Lung tumor cells, sets from epithelial cells` = c("cosmx_lung", "^tumor", "epithelial"),
    `Lung endothelial cells` = c("cosmx_lung", "^endothelial"), `MERFISH epithelial cells` = c("merfish_lung", "^epith")
  )
  print_table(by_case(cases, random_niche_tests), "More real genes under random niches", digits = 2)
}

# True log rates, along the distance over its 95th percentile.
curve_shapes <- list(
  flat = function(d) 0 * d, line = function(d) 0.6 * d, hump = function(d) 0.6 * exp(-((d - 0.35) / 0.2)^2 / 2),
  decay = function(d) 0.6 * exp(-d / 0.15)
)

# The distance to the nearest of 8 random places in each sample.
with_distance <- function(cells) {
  place <- complex(real = cells$x, imaginary = cells$y)
  nearest <- lapply(split(place, cells$sample), function(own) apply(Mod(outer(own, sample(own, 8), "-")), 1, min))
  cells$distance <- unsplit(nearest, cells$sample)
  transform(cells, distance = cells$distance / stats::quantile(cells$distance, 0.95))
}

# A row for each gene. Intervals are those of the curve less its mean, at 19 quantiles of the distance.
curve_tests <- function(cells, noise, ..., to_counts = function(link) draw_genes(cells, link)) {
  shape <- rep(names(curve_shapes), c(105, 15, 15, 15))
  truth <- function(distance) vapply(curve_shapes[shape], function(curve) curve(distance), distance)
  counts <- to_counts(truth(cells$distance) + replicate(length(shape), noise()))
  fit <- fit_one_type(counts, ~ s(distance), cells, ...)
  line <- fit_one_type(counts, ~distance, cells, targets = rownames(counts)[shape != "flat"], ...)
  at <- stats::quantile(cells$distance, 1:19 / 20, names = FALSE)
  bands <- predict(fit, data.frame(distance = at), baseline = rep(1, 19))
  expected <- exp(scale(truth(at), scale = FALSE))
  data.frame(
    shape, as.data.frame(fit)[c("p_value", "peak_at")], line = c(rep(NA, 105), as.data.frame(line)$p_value),
    covered = colMeans(bands$conf_low < expected & expected < bands$conf_high)
  )
}

summarize_curves <- function(tests) {
  tests <- tests[!is.na(tests$p_value), ]
  by_shape <- split(tests, factor(tests$shape, names(curve_shapes)))
  rate <- function(column, level = 0.05) vapply(by_shape, function(rows) mean(rows[[column]] < level), 0)
  data.frame(
    Shape = names(by_shape), Genes = vapply(by_shape, nrow, 0L), `At 0.05` = rate("p_value"),
    `At 0.01` = rate("p_value", 0.01), `A line, at 0.05` = rate("line"),
    Coverage = vapply(by_shape, function(rows) mean(rows$covered), 0), check.names = FALSE
  )
}

job_curves <- function() {
  withr::local_seed(5)
  tests <- repeats(12, function(seed) {
    cells <- with_distance(one_type(2000, seed))
    field <- field_source(cells, c(0.05, 0.1, 0.3)[1 + seed %% 3])
    curve_tests(cells, function() 0.5 * field())
  })
  print_table(summarize_curves(tests), "s(distance) in 2,000 cells, under fields with SD 0.5", digits = 2)
  found <- tests$peak_at[which(tests$shape == "hump" & tests$p_value < 0.05)]
  cat("The hump peaks at 0.35. Quartiles of its hits' peaks:", signif(stats::quantile(found, 1:3 / 4), 2), "\n\n")
}

job_curve_patients <- function() {
  withr::local_seed(6)
  for (n in c(3, 6)) {
    tests <- repeats(5, function(seed) {
      cells <- with_distance(one_type(500 * n, seed, n_samples = n))
      field <- field_source(cells)
      unit <- unit_source(cells$sample)
      # Each patient has a level, a slope and a hump of its own.
      noise <- function() {
        0.4 * field() + 0.3 * (unit() * (cells$distance - 0.5) + unit() + unit() * curve_shapes$hump(cells$distance))
      }
      curve_tests(cells, noise, sample = "sample")
    })
    print_table(summarize_curves(tests), sprintf("s(distance) in %d patients with curves of their own", n), digits = 2)
  }
}

job_curve_spots <- function() {
  withr::local_seed(7)
  tests <- repeats(5, function(seed) {
    spots <- with_distance(one_type(600, seed))
    field <- field_source(spots)
    shares <- `rownames<-`(proportions(exp(cbind(first = 0.7 + field(), second = field())), 1), spots$cell_ID)
    mix <- function(link) {
      draw_genes(spots, log(shares[, 1] * exp(link) + shares[, 2] * exp(0.4 * replicate(ncol(link), field()))), 3)
    }
    curve_tests(spots, function() 0.4 * field(), proportions = shares, cell_types = "first", to_counts = mix)
  })
  print_table(summarize_curves(tests), "s(distance) in the larger of two types in 600 spots", digits = 2)
}

job_breast <- function() {
  data <- read_shared("xenium_breast")
  types <- unique(as.character(data$cells$cell_type))
  data$cells$distance <- distance_to(data$cells, grep("epith|tumor", types, ignore.case = TRUE, value = TRUE))
  fibroblasts <- grep("fibro", types, ignore.case = TRUE, value = TRUE)
  formulas <- c("~ distance", "~ log2(distance)", "~ s(distance)")
  rows <- lapply(formulas, function(formula) {
    table <- as.data.frame(quiet_fit(data$counts, formula, data$cells, cell_types = fibroblasts, targets = "LRRC15"))
    table[intersect(c("p_value", "peak_at", "trough_at", "peak_log2_fold_change"), names(table))]
  })
  table <- cbind(Formula = formulas, data.table::setDF(data.table::rbindlist(rows, fill = TRUE)))
  print_table(table, "LRRC15 in breast fibroblasts, by distance to a tumor or myoepithelial cell", digits = 2)
}

run_jobs(list(
  fields = job_fields, patients = job_patients, spots = job_spots, real = job_real, lung = job_lung,
  curves = job_curves, curve_patients = job_curve_patients, curve_spots = job_curve_spots, breast = job_breast
))
