# The default call where transcripts really move between cells, on real geometries and profiles, and on real genes.
# Rscript validation/transcripts.R [moved] [markers] [random] [bright]

source("bench/common.R")
library(smiDE)
library(Matrix)

# The niche is the cells within 4 spacings of a `source`.
real_tissues <- list(
  xenium_breast = list(source = c("tumor", "myoepithelial"), tested = c("T_cell", "fibroblast", "myeloid")),
  merfish_lung = list(source = "Epithelial", tested = c("Lymphocyte", "Fibroblast", "Myeloid")),
  cosmx_lung = list(source = c("tumor 5", "epithelial"), tested = c("endothelial", "T CD4 naive", "macrophage"))
)

usual <- list(
  share = 0.2, ambient = 0, doublets = 0, wrong = 0, same_gene = FALSE, unlabeled = FALSE, kept = 1, far = FALSE
)
scenarios <- lapply(list(
  "Light leak (10%)" = list(share = 0.1), "Heavy leak (35%)" = list(share = 0.35),
  "Ambient background (10%)" = list(ambient = 0.1), "Doublets (5%)" = list(doublets = 0.05),
  "Wrong labels (5%)" = list(wrong = 0.05), "Neighbors change the same genes" = list(same_gene = TRUE),
  "An unlabeled type" = list(unlabeled = TRUE), "Half of the cells missing" = list(kept = 0.5),
  "Leak as far as the niche" = list(far = TRUE)
), utils::modifyList, x = usual)

# Real profiles hold real leaks, so a gene under a fifth of its highest level is taken down to 2% of that.
clean_profiles <- function(counts, type) {
  profiles <- prop.table(as.matrix(counts %*% t(fac2sparse(type))), 2)
  highest <- apply(profiles[, table(type) >= 50], 1, max)
  prop.table(ifelse(profiles < 0.2 * highest, 0.02, 1) * profiles + 1e-6, 2)
}

# Senders x receivers: the share of a sender's expression that each receiver gains. A doublet gains all of one.
draw_moves <- function(coords, spacing, scenario) {
  n <- nrow(coords)
  near <- dbscan::frNN(coords, 4 * spacing, sort = FALSE)
  decay <- if (scenario$far) 1 else exp(-(unlist(near$dist) / (1.5 * spacing))^2)
  weights <- decay * rgamma(sum(lengths(near$id)), 0.7)
  moves <- sparseMatrix(unlist(near$id), rep(seq_len(n), lengths(near$id)), x = weights, dims = c(n, n))
  doublets <- sample(n, scenario$doublets * n)
  moves * scenario$share / (1 - scenario$share) / mean(rowSums(moves)) +
    sparseMatrix(dbscan::kNN(coords, 1)$id[doublets], doublets, x = 1, dims = c(n, n))
}

# A fifth of each type's own genes change 1.6-fold in the niche. Every gene has a field of SD 0.3 that the types share,
# a size of 5, and its own readiness to leak.
move_transcripts <- function(name, scenario) {
  tissue <- read_shared(name)
  plan <- real_tissues[[name]]
  cells <- tissue$cells[c("cell_ID", "x", "y", "cell_type")]
  coords <- cbind(cells$x, cells$y)
  type <- factor(cells$cell_type)
  spacing <- median(dbscan::kNNdist(coords, 1))
  cells$near <- dbscan::kNN(coords[type %in% plan$source, ], 1, query = coords)$dist[, 1] < 4 * spacing

  profiles <- clean_profiles(tissue$counts, type)
  n_genes <- nrow(profiles)
  is_own <- profiles > 0.06 / n_genes
  truth <- (is_own & runif(length(profiles)) < 0.2) * sample(c(-1, 1), length(profiles), TRUE) * log(1.6)
  if (scenario$same_gene) {
    truth[, !levels(type) %in% plan$tested] <- (runif(n_genes) < 0.3) * sample(c(-1, 1), n_genes, TRUE) * log(2.5)
  }
  next_field <- smiDE:::field_stream(coords, 0.3, 25 * spacing, 4)
  sizes <- pmax(colSums(tissue$counts), 20)
  own <- profiles[, type] * rep(sizes, each = n_genes) * rgamma(n_genes * nrow(cells), 5, 5) *
    exp(truth[, type] * rep(cells$near, each = n_genes) + t(replicate(n_genes, next_field())))
  leak <- as.matrix(own %*% draw_moves(coords, spacing, scenario)) * rlnorm(n_genes, 0, 0.3) +
    scenario$ambient * outer(rowMeans(own), sqrt(sizes / mean(sizes)))
  counts <- matrix(rpois(length(own), own + leak), n_genes, dimnames = dimnames(tissue$counts))

  swapped <- sample(nrow(cells), scenario$wrong * nrow(cells))
  cells$cell_type[swapped] <- sample(cells$cell_type, length(swapped))
  if (scenario$unlabeled) cells$cell_type[type == plan$source[1]] <- NA
  kept <- sort(sample(nrow(cells), scenario$kept * nrow(cells)))
  list(
    counts = as(counts[, kept], "CsparseMatrix"), cells = cells[kept, ], truth = truth, is_own = is_own,
    tested = plan$tested
  )
}

analyze <- function(tissue, formula, ...) {
  as.data.frame(suppressMessages(smiDE::spatial_de(tissue$counts, formula, tissue$cells, ..., threads = 1)))
}

# The sums behind each rate. A call with the wrong sign is false.
tally <- function(result, tissue) {
  pair <- cbind(result$target, result$cell_type)
  truth <- tissue$truth[pair]
  is_tested <- !is.na(result$p_value)
  is_called <- is_tested & result$p_adjusted < 0.05
  is_right <- sign(result$log2_fold_change) == sign(truth)
  weights <- ifelse(is_tested & truth != 0, 1 / (result$se^2 + 0.1), 0)
  c(
    own = sum(tissue$is_own[pair]), own_tested = sum(tissue$is_own[pair] & is_tested), true = sum(is_called & is_right),
    false = sum(is_called & !is_right),
    estimated = sum(weights * result$log2_fold_change * log(2) * truth, na.rm = TRUE),
    planted = sum(weights * truth^2)
  )
}

describe_tallies <- function(sums) {
  data.frame(
    "Own genes tested" = sums[, "own_tested"] / sums[, "own"],
    FDR = sums[, "false"] / (sums[, "true"] + sums[, "false"]),
    "True calls" = sums[, "true"], "Effect recovered" = sums[, "estimated"] / sums[, "planted"],
    "0.1.0: FDR" = sums[, "old.false"] / (sums[, "old.true"] + sums[, "old.false"]),
    "0.1.0: true calls" = sums[, "old.true"],
    check.names = FALSE
  )
}

moved <- function() {
  release <- parallel::makePSOCKcluster(1)
  on.exit(parallel::stopCluster(release))
  parallel::clusterCall(release, loadNamespace, "smiDE", lib.loc = release_library())
  cases <- expand.grid(scenario = names(scenarios), tissue = names(real_tissues), stringsAsFactors = FALSE)
  sums <- t(vapply(seq_len(nrow(cases)), function(case) {
    set.seed(case)
    tissue <- move_transcripts(cases$tissue[case], scenarios[[cases$scenario[case]]])
    old <- parallel::clusterCall(release, analyze, tissue, ~near, cell_types = tissue$tested)[[1]]
    c(tally(analyze(tissue, ~near, cell_types = tissue$tested), tissue), old = tally(old, tissue))
  }, numeric(12)))
  by <- function(groups) {
    pooled <- rbind(rowsum(sums, groups, reorder = FALSE), All = colSums(sums))
    cbind(Case = rownames(pooled), describe_tallies(pooled))
  }
  print_table(by(cases$scenario), "Moved transcripts, over the three tissues")
  print_table(by(cases$tissue), "The same, by tissue")
  print_table(cbind(cases, describe_tallies(sums)), "Each run")
}

markers <- function() {
  tissue <- read_shared("xenium_breast")
  tissue$cells$distance <- distance_to(tissue$cells, "tumor")
  result <- analyze(tissue, ~ log2(distance), cell_types = real_tissues$xenium_breast$tested)
  known <- read.csv(file.path(Sys.getenv("SMIDE_SHARED"), "data", "xenium_breast_markers.csv"))
  owners <- strsplit(known$expressed_by, " ")[match(result$target, known$gene)]
  is_foreign <- lengths(owners) > 0 & !mapply(`%in%`, result$cell_type, owners)
  is_tested <- !is.na(result$p_value)
  is_called <- is_tested & result$p_adjusted < 0.05
  pairs <- paste(result$target, "in", result$cell_type)
  print_table(title = "Real genes of xenium_breast, by log distance to tumor", data.frame(
    Pairs = nrow(result), Tested = mean(is_tested), Called = sum(is_called), "Foreign pairs" = sum(is_foreign),
    "Foreign called" = mean(is_called[is_foreign]), Which = toString(pairs[is_called & is_foreign]), check.names = FALSE
  ))
  shown <- paste(
    c("CD8A", "CCL5", "MRC1", "HAVCR2", "CXCL12", "ACTA2", "MRC1", "CXCL12"), "in",
    c("T_cell", "T_cell", "myeloid", "myeloid", "fibroblast", "fibroblast", "fibroblast", "myeloid")
  )
  columns <- c("cell_type", "target", "log2_fold_change", "p_adjusted", "status", "leak_share")
  print_table(result[match(shown, pairs), columns])
}

# Genes are correlated, so a rate over one draw of the niches is far noisier than its number of tests suggests.
random <- function() {
  n_draws <- c(xenium_breast = 4, cosmx_lung = 3, merfish_lung = 8, starmap_cortex = 8, cosmx_colon = 3)
  rows <- lapply(names(n_draws), function(name) {
    tissue <- read_shared(name)
    coords <- cbind(tissue$cells$x, tissue$cells$y)
    p_values <- stats::na.omit(unlist(lapply(seq_len(n_draws[[name]]), function(draw) {
      set.seed(draw)
      width <- diff(range(coords[, 1])) * c(0.1, 0.2)[1 + draw %% 2]
      tissue$cells$niche <- smiDE:::patch_niches(coords, tissue$cells[["sample"]], c("a", "b"), width)
      suppressWarnings(analyze(tissue, ~niche))$p_value
    })))
    data.frame(
      Tissue = name, Draws = n_draws[[name]], Tests = length(p_values), "At 0.05" = mean(p_values < 0.05),
      "At 0.001" = mean(p_values < 0.001), check.names = FALSE
    )
  })
  print_table(do.call(rbind, rows), "Real genes, with niches drawn at random")
}

bright <- function() {
  rows <- lapply(c(0, 0.2), function(leakage) {
    rates <- vapply(1:3, function(seed) {
      tissue <- simulate_tissue(4000, 200, de_fraction = 0, field_sd = 0.3, leakage = leakage, seed = seed)
      set.seed(seed)
      share <- ifelse(tissue$cells$niche == "tumor_bed", 0.2, 0.02)
      extra <- rpois(length(share), 150 * tissue$cells$size_factor * share / (1 - share))
      tissue$counts <- rbind(tissue$counts, bright = extra)
      tissue$cells$total <- colSums(tissue$counts)
      tissue$cells$total_counts <- NULL
      rate <- function(...) {
        table <- analyze(tissue, ~niche, ...)
        mean(table$p_value[table$target != "bright"] < 0.05, na.rm = TRUE)
      }
      c(rate(), rate(adjust_neighbors = FALSE), rate(library_size = "total"))
    }, numeric(3))
    data.frame(Leakage = leakage, Default = mean(rates[1, ]), "Without the leak" = mean(rates[2, ]),
      "Plain totals" = mean(rates[3, ]), check.names = FALSE
    )
  })
  print_table(do.call(rbind, rows), "Null genes rejected at 0.05, when one gene goes from 2% to 20% of the total")
}

run_jobs(list(moved = moved, markers = markers, random = random, bright = bright))
