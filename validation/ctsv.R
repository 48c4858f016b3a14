# Power and false positives of ctsv(), on the CTSV paper's data and on simulations. About ten minutes of CPU.
# Rscript validation/ctsv.R [oracle] [paper] [study] [nulls] [isotropic] [pdac] [liver] [types] [peers] [sizes]

source("bench/common.R")
library(smiDE)

test_spots <- function(data, proportions = data$proportions, coords = data$cells, ...) {
  suppressMessages(ctsv(data$counts, proportions, coords = coords, ...))
}

by_gene <- function(values, result) matrix(values, ncol = length(unique(result$cell_type)), byrow = TRUE)

# The paper's calls, genes by types.
paper_calls <- function(result, threshold) {
  by_gene((pmin(result$q_x, result$q_y) < threshold) %in% TRUE, result)
}

score_calls <- function(label, called, truth) {
  is_called <- rowSums(called) > 0
  is_true <- rowSums(truth) > 0
  data.frame(
    Case = label, `True-positive rate` = mean(is_called[is_true]), `False genes` = sum(is_called[!is_true]),
    `Rate per type` = toString(sprintf("%.3f", colSums(called & truth) / colSums(truth))),
    `False calls per type` = toString(colSums(called & !truth)), check.names = FALSE
  )
}

# The calls that the published p-values give.
published_calls <- function(data, threshold) {
  marked <- qvalue::qvalue(data$published_p)$qvalues < threshold
  marked[, 1:6] | marked[, 7:12]
}

spots_of <- function(data) {
  tissue <- smiDE:::ctsv_tissue(data$counts, data$cells, NULL, NULL, NULL)
  smiDE:::ctsv_spots(tissue, data$proportions, NULL, NULL, NULL)
}

# Both corrections off, against pscl::zeroinfl() on the same designs.
against_pscl <- function(name, n_genes) {
  data <- read_shared(name)
  genes <- round(seq(1, nrow(data$counts), length.out = n_genes))
  problem <- smiDE:::ctsv_problem(spots_of(data), "axes", adjust_mixing = FALSE, small_sample = FALSE)
  ours <- smiDE:::engine_ctsv(problem, data$counts, genes, details = TRUE)[[1]]
  stratum <- problem$strata[[1]]
  our_z <- matrix(sqrt(ours$statistics), ncol = 5 * n_genes)
  compare <- function(fit, gene, pattern) {
    slopes <- stratum$proportions[, rep(1:6, each = 2)] * stratum$patterns[[pattern]]$basis[, rep(1:2, 6)]
    frame <- list(y = data$counts[gene, ], design = cbind(slopes, stratum$proportions), sizes = stratum$size_factors)
    theirs <- suppressWarnings(
      pscl::zeroinfl(y ~ 0 + design + offset(log(sizes)) | 1, frame, dist = "negbin", link = "probit")
    )
    their_z <- abs(theirs$coefficients$count / suppressWarnings(sqrt(diag(theirs$vcov)[1:18])))[1:12]
    # Where the dropout, the dispersion or a coefficient runs to a bound, pscl stops anywhere along the way.
    inside <- theirs$converged && theirs$theta < 1e3 && theirs$coefficients$zero > -3 &&
      all(abs(theirs$coefficients$count) < 30)
    c(gain = ours$log_likelihood[fit] - theirs$loglik, z_gap = if (inside) max(abs(our_z[, fit] - their_z)) else NA)
  }
  fits <- mapply(compare, seq_len(5 * n_genes), rep(genes, each = 5), 1:5)
  same <- fits["z_gap", which(abs(fits["gain", ]) < 1e-4)]
  data.frame(
    Data = name, Fits = ncol(fits), `Ours lower by 1e-4` = sum(!fits["gain", ] > -1e-4),
    `Ours higher by 1e-4` = sum(fits["gain", ] > 1e-4), `At the same inner maximum` = sum(!is.na(same)),
    `Largest gap in z` = max(same, na.rm = TRUE), check.names = FALSE
  )
}

oracle <- function() {
  print_table(rbind(against_pscl("pdac", 60), against_pscl("ctsv_linear", 20)), "Log-likelihoods and Wald statistics")
}

paper <- function() {
  data <- read_shared("ctsv_linear")
  result <- test_spots(data)
  print_table(title = "The paper's linear simulation, q < 0.01", rbind(
    score_calls("ctsv()", paper_calls(result, 0.01), data$truth),
    score_calls("ctsv(), by q_value", by_gene((result$q_value < 0.01) %in% TRUE, result), data$truth),
    score_calls("Published p-values", published_calls(data, 0.01), data$truth)
  ))
}

# Each type's mean count in 1,000 of the paper's null genes, from their positive counts: with means near 7, nearly
# every zero is a dropout.
paper_baselines <- function(data) {
  counts <- as.matrix(data$counts[utils::head(which(rowSums(data$truth) == 0), 1000), ])
  baselines <- t(apply(counts, 1, function(y) {
    exp(stats::glm.fit(data$proportions[y > 0, ], y[y > 0], family = stats::poisson())$coefficients)
  }))
  baselines[rep_len(seq_len(1000), nrow(data$truth)), ]
}

# Estimated proportions: Dirichlet around the true ones, and closer to them at a higher `precision`.
estimate_proportions <- function(proportions, precision) {
  proportions[] <- stats::rgamma(length(proportions), precision * proportions)
  proportions
}

drop_types <- function(proportions, n_dropped) {
  for (spot in sample(nrow(proportions), nrow(proportions) / 2)) proportions[spot, sample(6, n_dropped)] <- 0
  proportions / rowSums(proportions)
}

study <- function() {
  data <- read_shared("ctsv_linear")
  baseline <- paper_baselines(data)
  run <- function(label, pattern = "linear", effect = c(1.8, 0.8), dropout = 0.6, precision = 100,
                  proportions = data$proportions, ...) {
    spots <- simulate_spots(nrow(data$truth),
      variable = data$truth, pattern = pattern, effect = effect, baseline = baseline, dispersion = 0.01,
      dropout = dropout, coords = data$cells, proportions = proportions, ...
    )
    spots$proportions <- estimate_proportions(proportions, precision)
    result <- smiDE:::run_ctsv(spots$counts, seq_len(nrow(spots$counts)), spots_of(spots), "axes", TRUE)
    score_calls(label, paper_calls(result, 0.01), data$truth)
  }
  set.seed(1)
  print_table(title = "The model of CTSV() in simulations on the paper's spots, q < 0.01", rbind(
    run("Linear, effects 1.8 and 0.8"),
    run("Focal, effects 3 and 1", "focal", c(3, 1)),
    run("Periodic, effects 2.5 and 1", "periodic", c(2.5, 1)),
    run("Linear, noisier proportions (precision 20 for 100)", precision = 20),
    run("Linear, Poisson-lognormal counts", noise = "lognormal"),
    run("Linear, half of the spots lack three types", proportions = drop_types(data$proportions, 3)),
    run("Linear in x (1.8), periodic in y (1)", c("linear", "periodic"), c(1.8, 1)),
    run("Linear, dropout 0.7", dropout = 0.7),
    run("Linear, dropout 0.8", dropout = 0.8)
  ))
}

false_positives <- function(label, results) {
  column <- function(names) unlist(lapply(results, function(result) as.data.frame(result)[names]), use.names = FALSE)
  rate <- function(p_values, level) mean(p_values < level, na.rm = TRUE)
  data.frame(
    Case = label, Tests = sum(!is.na(column("p_value"))),
    `At 0.05` = rate(column("p_value"), 0.05), `At 0.001` = rate(column("p_value"), 0.001),
    `Per axis, at 0.05` = rate(column(c("p_x", "p_y")), 0.05),
    `Per axis, at 0.001` = rate(column(c("p_x", "p_y")), 0.001), check.names = FALSE
  )
}

# Markers with no spatial pattern, on real proportions and library sizes. The brightest have the paper's noise.
marker_results <- function(data, ...) {
  sizes <- Matrix::colSums(data$counts)
  sizes <- sizes / stats::median(sizes)
  Map(c(0.1, 0.5, 7), c(0.3, 0.1, 0.01), c(0, 0.3, 0.6), 1:3, f = function(baseline, dispersion, dropout, seed) {
    spots <- simulate_spots(600,
      variable = 0, markers = 1, mixing = "additive", baseline = baseline, dispersion = dispersion, dropout = dropout,
      coords = data$cells, proportions = data$proportions[, colSums(data$proportions) > 0], size_factors = sizes,
      seed = seed
    )
    test_spots(spots, coords = spots$cells, size_factors = unname(sizes), ...)
  })
}

nulls <- function() {
  pdac <- read_shared("pdac")
  liver <- read_shared("visium_liver")
  small <- simulate_spots(2000, n_spots = 260, n_types = 12, variable = 0)
  set.seed(1)
  permuted <- replicate(3, simplify = FALSE, {
    data.frame(cell_ID = pdac$cells$cell_ID, pdac$cells[sample(nrow(pdac$cells)), c("x", "y")], row.names = NULL)
  })
  for (patterns in c("all", "isotropic")) {
    print_table(title = paste("False positives,", patterns), rbind(
      false_positives("pdac, permuted coordinates", lapply(permuted, function(coords) {
        test_spots(pdac, coords = coords, patterns = patterns)
      })),
      false_positives("30-fold markers, pdac proportions", marker_results(pdac, patterns = patterns)),
      false_positives("30-fold markers, liver proportions", marker_results(liver, patterns = patterns)),
      false_positives("12 types on 260 spots", list(test_spots(small, patterns = patterns)))
    ))
  }
  print_table(title = "False positives with adjust_mixing = FALSE", rbind(
    false_positives("30-fold markers, pdac proportions", marker_results(pdac, adjust_mixing = FALSE)),
    false_positives("30-fold markers, liver proportions", marker_results(liver, adjust_mixing = FALSE))
  ))
}

isotropic <- function() {
  pdac <- read_shared("pdac")
  log_p <- function(turn) {
    coords <- as.matrix(pdac$cells[c("x", "y")], rownames.force = FALSE) %*% turn
    log(test_spots(pdac, coords = coords, patterns = "isotropic")$p_value)
  }
  upright <- log_p(diag(2))
  turns <- list(
    `Turned by 37 degrees` = matrix(c(cospi(37 / 180), sinpi(37 / 180), -sinpi(37 / 180), cospi(37 / 180)), 2),
    Mirrored = diag(c(-1, 1))
  )
  changes <- vapply(turns, function(turn) max(abs(log_p(turn) - upright), na.rm = TRUE), numeric(1))
  print_table(data.frame(Slide = names(turns), `Largest change in log p` = changes, check.names = FALSE), "pdac")

  power <- function(pattern, effect) {
    spots <- simulate_spots(1000, variable = 0.3, pattern = pattern, effect = effect)
    found <- function(patterns) {
      result <- test_spots(spots, patterns = patterns)
      mean(by_gene((result$q_value < 0.05) %in% TRUE, result)[spots$truth])
    }
    kinds <- c(All = "all", Axes = "axes", Isotropic = "isotropic")
    data.frame(Pattern = pattern, Effect = effect, lapply(kinds, found))
  }
  print_table(
    rbind(power("hot_spot", 2.5), power("hot_spot", 3.5), power("linear", 0.3), power("periodic", 1)),
    "Share of true patterns found at q < 0.05"
  )
}

pdac <- function() {
  data <- read_shared("pdac")
  genes <- rownames(data$counts)
  published <- genes %in% data$published_genes
  spots <- spots_of(data)
  run <- function(mixing, small_sample) {
    smiDE:::run_ctsv(data$counts, seq_along(genes), spots, "axes", mixing, small_sample)
  }
  results <- list(
    `The paper's model` = run(FALSE, FALSE), `With the small-sample correction` = run(FALSE, TRUE),
    `With both corrections, as in CTSV()` = run(TRUE, TRUE), `ctsv()` = test_spots(data)
  )
  called <- lapply(results, function(result) rowSums(paper_calls(result, 0.05)) > 0)
  agreement <- vapply(results, function(result) {
    ours <- cbind(by_gene(result$p_x, result), by_gene(result$p_y, result))
    known <- data$published_p < 1 & !is.na(ours)
    stats::cor(ours[known], data$published_p[known], method = "spearman")
  }, numeric(1))
  print_table(title = "pdac at q < 0.05, against the 61 published genes", data.frame(
    Model = names(results), Genes = vapply(called, sum, 0),
    Published = vapply(called, function(is_called) sum(is_called & published), 0),
    `Spearman with the published p` = agreement, check.names = FALSE
  ))

  fate <- c("No model calls it", "Lost to the small-sample correction", "Lost to the mixing adjustment", "Called")[
    1 + pmax(called[[1]], 2 * called[[2]], 3 * called[[3]])
  ]
  smallest_p <- apply(by_gene(results[[3]]$p_value, results[[3]]), 1, min)
  n_positive <- Matrix::rowSums(data$counts > 0)
  groups <- split(which(published), fate[published])
  print_table(title = "The published genes", data.frame(
    Fate = names(groups), Genes = lengths(groups),
    `Median spots with counts` = vapply(groups, function(rows) stats::median(n_positive[rows]), 0),
    `Median smallest p in CTSV()` = vapply(groups, function(rows) stats::median(smallest_p[rows]), 0),
    Names = vapply(groups, function(rows) toString(genes[rows]), ""), check.names = FALSE
  ))
}

liver <- function() {
  data <- read_shared("visium_liver")
  result <- NULL
  seconds <- cpu_seconds(result <- test_spots(data))
  title <- sprintf(
    "visium_liver: %d genes in %.1f CPU seconds, %d with q_gene < 0.05",
    nrow(data$counts), seconds, length(unique(result$target[which(result$q_gene < 0.05)]))
  )
  print_table(as.data.frame(table(Status = result$status), responseName = "Rows"), title)

  reference <- read_shared("liver_reference")
  hits <- as.data.frame(result)[which(result$q_value < 0.05), ]
  at <- cbind(match(hits$target, rownames(reference)), match(hits$cell_type, colnames(reference)))
  igkc <- result[result$target == "IGKC" & result$q_value %in% hits$q_value, ]
  print_table(title = "Calls without a reference", data.frame(
    Calls = nrow(hits),
    `Under a tenth of the top type` = sum((reference / apply(reference, 1, max))[at] < 0.1, na.rm = TRUE),
    `IGKC is called in` = toString(igkc$cell_type), check.names = FALSE
  ))
}

# Counts that add up over the types, with size 5 and a mean of 1 to 5. The second type's rate is 1.5 times the highest
# of the others, and only it varies: `change(coords)` draws its log pattern.
added_genes <- function(layout, n_genes, change) {
  shares <- layout$proportions
  counts <- t(replicate(n_genes, {
    rates <- stats::rlnorm(ncol(shares), 0, 0.5)
    means <- drop(shares[, -2] %*% rates[-2]) + shares[, 2] * 1.5 * max(rates[-2]) * exp(change(layout$coords))
    means <- layout$sizes * means
    stats::rnbinom(nrow(shares), 5, mu = stats::runif(1, 1, 5) * means / mean(means))
  }))
  `dimnames<-`(counts, list(paste0("gene_", seq_len(n_genes)), rownames(shares)))
}

test_added <- function(layout, n_genes, change, proportions = layout$proportions) {
  data <- list(counts = added_genes(layout, n_genes, change))
  test_spots(data, proportions, layout$coords, library_size = layout$sizes)
}

grid_layout <- function(n_spots) {
  spots <- simulate_spots(1, n_spots)
  list(coords = cbind(spots$cells$x, spots$cells$y), proportions = spots$proportions, sizes = rep(1, n_spots))
}

# With its ductal types merged.
pdac_layout <- function() {
  data <- read_shared("pdac")
  shares <- cbind(ductal = rowSums(data$proportions[, 1:4]), data$proportions[, 5:6])
  list(coords = cbind(data$cells$x, data$cells$y), proportions = shares, sizes = unname(Matrix::colSums(data$counts)))
}

any_direction <- function(coords) {
  angle <- stats::runif(1, 0, 2 * pi)
  drop(scale(coords %*% c(cos(angle), sin(angle))))
}

# A Gaussian process with an SD of 1.2, as a sum of random waves.
smooth_pattern <- function(coords) {
  phases <- scale(coords) %*% matrix(stats::rnorm(60, sd = 1.5), 2) +
    rep(stats::runif(30, 0, 2 * pi), each = nrow(coords))
  1.2 * drop(scale(rowSums(cos(phases))))
}

types <- function() {
  set.seed(1)
  changes <- list(`Tenfold step` = function(coords) log(10) * (any_direction(coords) > 0), Smooth = smooth_pattern)
  layouts <- list(`400` = grid_layout(400), `5,000` = grid_layout(5000), pdac = pdac_layout())
  cases <- expand.grid(Proportions = c("Exact", "Noisy"), Pattern = names(changes), Spots = names(layouts))[3:1]
  scores <- lapply(seq_len(nrow(cases)), function(case) {
    layout <- layouts[[cases$Spots[case]]]
    given <- layout$proportions
    if (cases$Proportions[case] == "Noisy") given <- estimate_proportions(given, 30)
    result <- test_added(layout, 100, changes[[cases$Pattern[case]]], given)
    called <- by_gene((result$q_value < 0.05) %in% TRUE, result)
    data.frame(
      Found = mean(called[, 2]), `Calls in another type` = sum(called[, -2]) / sum(called),
      `Other types with p < 0.05` = mean(by_gene(result$p_value, result)[, -2] < 0.05, na.rm = TRUE),
      check.names = FALSE
    )
  })
  print_table(cbind(cases, do.call(rbind, scores)), "A strong pattern in one type, q < 0.05")
}

peers <- function() {
  set.seed(1)
  layout <- pdac_layout()
  cancer_p <- function(n_genes, change) {
    result <- test_added(layout, n_genes, change)
    data.table::fcoalesce(by_gene(result$p_value, result)[, 2], 1)
  }
  # Cancer-rich: more cancer than the median spot has.
  hot_spot <- function(coords) {
    center <- sample(which(layout$proportions[, 2] > stats::median(layout$proportions[, 2])), 1)
    1.5 * exp(-colSums((t(coords) - coords[center, ])^2) / (2 * 2.5^2))
  }
  threshold <- stats::quantile(cancer_p(3000, function(coords) 0), 0.05, names = FALSE)
  print_table(title = "Power in pdac's cancer cells at a measured 5% of false positives", data.frame(
    Threshold = threshold, Gradient = mean(cancer_p(1000, function(coords) 0.4 * any_direction(coords)) < threshold),
    `Hot spot` = mean(cancer_p(1000, hot_spot) < threshold), check.names = FALSE
  ))
}

sizes <- function() {
  set.seed(1)
  spots <- simulate_spots(500, n_spots = 1000, variable = 0, dropout = 0)
  share <- ifelse(spots$cells$x > stats::median(spots$cells$x), 0.2, 0.02)
  bright <- stats::rnbinom(1000, 20, mu = Matrix::colSums(spots$counts) * share / (1 - share))
  others <- rownames(spots$counts)
  spots$counts <- rbind(spots$counts, bright = bright)
  print_table(title = "One gene goes from 2% to 20% of the total", rbind(
    false_positives("Default sizes", list(test_spots(spots, targets = others))),
    false_positives("Totals", list(test_spots(spots, targets = others, library_size = Matrix::colSums(spots$counts))))
  ))
}

run_jobs(list(
  oracle = oracle, paper = paper, study = study, nulls = nulls, isotropic = isotropic, pdac = pdac, liver = liver,
  types = types, peers = peers, sizes = sizes
))
