# False positives and power of spatial_de() and neighbor_de() on spots. About five minutes of CPU.
# Rscript validation/spots.R [real] [simulated] [halved] [distance] [power] [neighbors]

source("bench/common.R")
library(smiDE)

test_spots <- function(spots, formula = ~region, ...) {
  fit <- suppressMessages(spatial_de(spots$counts, formula,
    metadata = spots$cells, proportions = spots$proportions, library_size = "total_counts", threads = 1, ...
  ))
  as.data.frame(fit)
}

rejections <- function(label, table) {
  p_values <- table$p_value[!is.na(table$p_value)]
  is_main <- table$gene_share[!is.na(table$p_value)] > 0.3
  data.frame(
    Case = label, Tests = length(p_values), `p < 0.05, %` = 100 * mean(p_values < 0.05),
    `Over 30% of the gene` = 100 * mean(p_values[is_main] < 0.05), `5 to 30%` = 100 * mean(p_values[!is_main] < 0.05),
    `p < 0.001, %` = 100 * mean(p_values < 0.001), check.names = FALSE
  )
}

stack <- function(values, job) do.call(rbind, lapply(values, job))

as_shares <- function(amounts) as.matrix(amounts / Matrix::rowSums(amounts))

# The cells of `xenium_breast`, summed in squares of about 75 um that hold five or more. `members` is cells x spots.
summed_spots <- function() {
  data <- read_shared("xenium_breast")
  square <- paste(data$cells$x %/% 15, data$cells$y %/% 15)
  kept <- square %in% names(which(table(square) >= 5))
  single <- list(counts = data$counts[, kept], cells = data$cells[kept, ], spot = factor(square[kept]))
  members <- Matrix::t(Matrix::fac2sparse(single$spot))
  types <- Matrix::t(Matrix::fac2sparse(factor(single$cells$cell_type)))
  counts <- single$counts %*% members
  list(
    counts = counts, single = single, members = members,
    cells = data.frame(
      cell_ID = colnames(counts), x = c(tapply(single$cells$x, single$spot, mean)),
      y = c(tapply(single$cells$y, single$spot, mean)), total_counts = Matrix::colSums(counts)
    ),
    proportions = as_shares(Matrix::crossprod(members, types * Matrix::colSums(single$counts))),
    cell_shares = as_shares(Matrix::crossprod(members, types))
  )
}

# Two regions of about equal size, made in each section of 4, 8, 16 or 40 patches around random spots.
with_random_regions <- function(spots, run) {
  cells <- spots$cells
  n_patches <- c(4, 8, 16, 40)[run %% 4 + 1]
  side <- integer(nrow(cells))
  for (own in split(seq_along(side), if (is.null(cells$section)) 1 else cells$section)) {
    while (abs(mean(side[own]) - 1.5) > 0.25) {
      centers <- sample(own, n_patches)
      distances <- outer(cells$x[own], cells$x[centers], "-")^2 + outer(cells$y[own], cells$y[centers], "-")^2
      side[own] <- sample(rep_len(1:2, n_patches))[max.col(-distances, "first")]
    }
  }
  spots$cells$region <- c("a", "b")[side]
  spots
}

# Two regions that follow one of the three commonest types, as a pathologist's do.
with_tied_regions <- function(spots, run) {
  share <- spots$proportions[, order(-colMeans(spots$proportions))[run %% 3 + 1]]
  nearness <- exp(-as.matrix(stats::dist(spots$cells[c("x", "y")]))^2 / (2 * (diff(range(spots$cells$x)) / 40)^2))
  spots$cells$region <- ifelse(drop(nearness %*% (share - mean(share))) > 0, "b", "a")
  spots
}

real <- function() {
  set.seed(1)
  # Each run has other regions and other genes, among those with a count in a tenth of the spots.
  null_runs <- function(spots, n_runs, n_genes, ...) {
    spots$counts <- spots$counts[Matrix::rowMeans(spots$counts > 0) >= 0.1, ]
    stack(seq_len(n_runs), function(run) {
      test_spots(with_random_regions(spots, run), targets = sample(rownames(spots$counts), n_genes), ...)
    })
  }
  liver <- read_shared("visium_liver")
  liver$cells$total_counts <- Matrix::colSums(liver$counts)
  her2 <- read_shared("her2_spots")
  alone <- stack(unique(her2$cells$section), function(section) {
    own <- her2$cells$section == section
    spots <- list(counts = her2$counts[, own], cells = her2$cells[own, ], proportions = her2$proportions[own, ])
    cbind(null_runs(spots, 4, 80), section)
  })
  print_table(title = "Real genes, random regions", rbind(
    rejections("visium_liver", null_runs(liver, 16, 100)),
    rejections("xenium_breast, summed", null_runs(summed_spots(), 20, 70)),
    rejections("her2_spots, all eight", null_runs(her2, 8, 150)),
    rejections("her2_spots, each section", alone),
    stack(split(alone, alone$section), function(table) rejections(paste("her2_spots,", table$section[1]), table))
  ))
}

# Counts add over the types, each with its own rate and field. The types take turns as the `owner` of a gene, where it
# is `fold` times higher, and changes by `effect` in region b.
with_simulated_genes <- function(spots, n_genes, field_sd = 0.5, fold = 1, effect = 1) {
  shares <- spots$proportions
  coords <- as.matrix(spots$cells[c("x", "y")])
  field <- smiDE:::field_stream(coords, field_sd, max(smiDE:::tissue_extent(coords)) / 10, shifts = 4)
  owner <- rep_len(colnames(shares), n_genes)
  counts <- t(vapply(owner, function(type) {
    rates <- exp(replicate(ncol(shares), field() + stats::rnorm(1, sd = 0.5)))
    own <- colnames(shares) == type
    rates[, own] <- rates[, own] * fold * ifelse(spots$cells$region == "b", effect, 1)
    means <- spots$cells$total_counts * rowSums(shares * rates)
    stats::rnbinom(nrow(shares), mu = means / mean(means) * stats::rlnorm(1, log(3)), size = 5)
  }, numeric(nrow(shares))))
  dimnames(counts) <- list(paste0("gene_", seq_len(n_genes)), spots$cells$cell_ID)
  replace(spots, c("counts", "owner"), list(counts, stats::setNames(owner, rownames(counts))))
}

# Dirichlet draws around the truth: a share of 0.5 has an SD of 0.11.
with_noise <- function(shares) as_shares(replace(shares, TRUE, stats::rgamma(length(shares), 20 * shares + 0.02)))

simulated <- function() {
  set.seed(2)
  layout <- summed_spots()
  # Tumor cells hold ten times the transcripts of T cells.
  sizes <- c(endothelial = 1, fibroblast = 2, myeloid = 1, myoepithelial = 1, plasma = 2, T_cell = 0.4, tumor = 4)
  of_cells <- function(shares) as_shares(sweep(shares, 2, sizes[colnames(shares)], "/"))
  case <- function(label, regions, n_runs, fold = 30, given = identity) {
    rejections(label, stack(seq_len(n_runs), function(run) {
      spots <- with_simulated_genes(regions(layout, run), 100, fold = fold)
      test_spots(replace(spots, "proportions", list(given(spots$proportions))))
    }))
  }
  print_table(title = "Simulated null genes, with a field per type", rbind(
    case("Random regions", with_random_regions, 8, fold = 1),
    case("Random regions, 30-fold markers", with_random_regions, 12),
    case("Random regions, markers, noisy proportions", with_random_regions, 12, given = with_noise),
    case("Regions that follow a type, markers", with_tied_regions, 6),
    case("Regions that follow a type, markers, shares of cells", with_tied_regions, 6, given = of_cells),
    case("Regions that follow a type, markers, noisy proportions", with_tied_regions, 6, given = with_noise)
  ))
}

# In each run, one type loses half of its counts in region b, in the genes of which it has a count per cell and a fifth
# of the total. The spots keep their library sizes and proportions.
halved <- function() {
  set.seed(3)
  spots <- summed_spots()
  single <- spots$single
  type <- factor(single$cells$cell_type)
  totals <- as.matrix(single$counts %*% Matrix::t(Matrix::fac2sparse(type)))
  is_expressed <- sweep(totals, 2, tabulate(type), "/") >= 1 & totals / rowSums(totals) >= 0.2
  table <- stack(seq_len(2 * nlevels(type)), function(run) {
    changed <- levels(type)[run %% nlevels(type) + 1]
    spots <- with_random_regions(spots, run)
    counts <- single$counts
    is_changed <- type == changed & spots$cells$region[single$spot] == "b"
    is_hit <- is_expressed[counts@i + 1, changed] & rep(is_changed, diff(counts@p))
    counts@x[is_hit] <- stats::rbinom(sum(is_hit), counts@x[is_hit], 0.5)
    table <- test_spots(replace(spots, "counts", list(counts %*% spots$members)))
    cbind(table, is_own = table$cell_type == changed, is_coarse = run %% 4 < 2)[is_expressed[table$target, changed], ]
  })
  score <- function(label, rows) {
    data.frame(
      Type = label, Pairs = nrow(rows), Tested = sum(!is.na(rows$p_value)),
      `p < 0.05, % of tested` = 100 * mean(rows$p_value < 0.05, na.rm = TRUE),
      `Called, % of tested` = 100 * mean(rows$p_adjusted < 0.05, na.rm = TRUE),
      `Median log2 fold change` = stats::median(rows$log2_fold_change, na.rm = TRUE), check.names = FALSE
    )
  }
  print_table(title = "Half of one type's counts removed in a region", rbind(
    score("The one that was halved", table[table$is_own, ]),
    score("The same, in 4 or 8 patches", table[table$is_own & table$is_coarse, ]),
    score("The same, in 16 or 40 patches", table[table$is_own & !table$is_coarse, ]),
    score("The others", table[!table$is_own, ])
  ))
}

# The single cells give each type's Poisson slope at zero, without any adjustment: the spots hold those same counts.
distance <- function() {
  spots <- summed_spots()
  single <- spots$single
  remoteness <- log2(1 + distance_to(single$cells, "tumor", include_self = TRUE, threads = 1))
  sizes <- Matrix::colSums(single$counts)
  signs <- vapply(split(seq_along(sizes), single$cells$cell_type), function(own) {
    sign(as.vector(single$counts[, own] %*% (remoteness[own] - stats::weighted.mean(remoteness[own], sizes[own]))))
  }, numeric(nrow(single$counts)))
  rownames(signs) <- rownames(single$counts)
  spots$cells$remoteness <- c(tapply(remoteness, single$spot, mean))
  set.seed(4)
  given <- list(
    `Shares of transcripts` = spots$proportions, `Shares of cells` = spots$cell_shares,
    `Noisy shares of cells` = with_noise(spots$cell_shares)
  )
  print_table(title = "Distance to tumor, against the single cells", stack(names(given), function(label) {
    table <- test_spots(replace(spots, "proportions", given[label]), ~remoteness)
    calls <- table[which(table$p_adjusted < 0.05 & table$cell_type != "tumor"), ]
    agrees <- sign(calls$log2_fold_change) == signs[cbind(calls$target, calls$cell_type)]
    data.frame(Proportions = label, Calls = nrow(calls), `Same sign, %` = 100 * mean(agrees), check.names = FALSE)
  }))
}

# Without a field the model is close to C-SIDE's, which has lognormal noise in place of gamma.
power <- function() {
  set.seed(5)
  spots <- summed_spots()
  print_table(title = "1.5-fold in 40 patches, in 5-fold markers", stack(c(0, 0.3, 0.6), function(field_sd) {
    runs <- lapply(rep(c(1, 1.5), each = 3), function(effect) {
      with_simulated_genes(with_random_regions(spots, 3), 105, field_sd, fold = 5, effect = effect)
    })
    stack(c("gp", "none"), function(spatial) {
      p_values <- lapply(runs, function(spots) {
        table <- test_spots(spots, spatial = spatial)
        data.table::fcoalesce(table$p_value[table$cell_type == spots$owner[table$target]], 1)
      })
      null <- unlist(p_values[1:3])
      data.frame(
        `Field SD` = field_sd, Model = spatial, `False positives, %` = 100 * mean(null < 0.05),
        `Power at a measured 5%` = mean(unlist(p_values[4:6]) < stats::quantile(null, 0.05)), check.names = FALSE
      )
    })
  }))
}

neighbors <- function() {
  set.seed(6)
  spots <- with_simulated_genes(with_random_regions(summed_spots(), 1), 140, fold = 30)
  given <- list(`True proportions` = spots$proportions, `Noisy proportions` = with_noise(spots$proportions))
  print_table(title = "neighbor_de() on simulated null markers", stack(names(given), function(label) {
    rejections(label, suppressMessages(
      neighbor_de(spots$counts, spots$cells, proportions = given[[label]], library_size = "total_counts", threads = 1)
    ))
  }))
}

run_jobs(list(
  real = real, simulated = simulated, halved = halved, distance = distance, power = power, neighbors = neighbors
))
