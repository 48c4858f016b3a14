# Neighbor search, overlap ratios, covariates, clusters, meshes and predictors, on one thread.
# Rscript bench/neighbors.R [search] [geometry] [covariates] [million]

Sys.setenv(OMP_THREAD_LIMIT = 1)
source("bench/common.R")
library(smiDE)

find_pairs <- function(cells) {
  pre_de(
    metadata = cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
    split_neighbors_by_colname = "sample", verbose = FALSE
  )
}

find_ratios <- function(counts, cells) {
  overlap_ratio_metric(counts, cells,
    cluster_col = "cell_type", sdimx_col = "x", sdimy_col = "y", radius = 0.05, split_neighbors_by_colname = "sample"
  )
}

# Each cell has counts in one of every `1 / density` consecutive genes.
random_counts <- function(ids, n_genes, density) {
  per_cell <- n_genes * density
  band <- as.integer(1 / density)
  methods::new(methods::getClass("dgCMatrix", where = asNamespace("Matrix")),
    i = sample.int(band, per_cell * length(ids), TRUE) + seq.int(-1L, by = band, length.out = per_cell),
    p = as.integer(per_cell * 0:length(ids)), x = rep_len(c(1, 1, 2, 1, 1, 4, 1), per_cell * length(ids)),
    Dim = as.integer(c(n_genes, length(ids))), Dimnames = list(paste0("gene", seq_len(n_genes)), ids)
  )
}

colon_cells <- function() transform(read_shared("cosmx_colon")$cells, sample = "colon")

search <- function() {
  cells <- colon_cells()
  coords <- cbind(cells$x, cells$y)
  counts <- random_counts(cells$cell_ID, 1000, 0.1)
  seconds <- c(
    "dbscan::frNN(sort = FALSE)" = cpu_seconds(dbscan::frNN(coords, 0.05, sort = FALSE), 5),
    "pre_de()" = cpu_seconds(find_pairs(cells), 5),
    "the search alone, with distances and positions" = cpu_seconds(
      smiDE:::search_edges(smiDE:::radius_search(coords, rep(1, nrow(cells)), 0.05, "radius")), 5
    ),
    "count_neighbors()" = cpu_seconds(count_neighbors(cells, "Treg", 0.05), 5),
    "overlap_ratio_metric(), 1,000 genes, 10% filled" = cpu_seconds(find_ratios(counts, cells), 5)
  )
  print_table(
    data.frame(
      Call = names(seconds), "CPU seconds" = seconds, "Against frNN" = seconds[1] / seconds, check.names = FALSE
    ),
    "Neighbors of the 112,846 colon cells within 0.05 mm"
  )
}

geometry_seconds <- function(cells) {
  data.frame(
    Cells = nrow(cells),
    "xy_kmeans_clusters()" = cpu_seconds(xy_kmeans_clusters(cells, "x", "y", split_neighbors_by_colname = "sample")),
    Mesh = cpu_seconds(mesh <- smiDE:::mesh_cells(cbind(cells$x, cells$y), factor(cells$sample))),
    "Nodes per cell" = nrow(mesh$nodes) / nrow(cells),
    "distance_to()" = cpu_seconds(distance_to(cells, cells$cell_type[1])),
    "find_niches(k = 9)" = cpu_seconds(suppressMessages(find_niches(cells, 9))),
    check.names = FALSE
  )
}

geometry <- function() {
  cells <- colon_cells()
  sets <- c(split(cells, cells$cell_type)[c("B-cell", "macrophage", "CAF")], list(all = cells))
  print_table(data.frame(Set = names(sets), do.call(rbind, lapply(sets, geometry_seconds)), check.names = FALSE),
    "CPU seconds for the geometry of the colon cells"
  )
}

covariates <- function() {
  cells <- colon_cells()
  modeled <- which(cells$cell_type %in% c("macrophage", "plasmablast"))[1:5900]
  pre <- find_pairs(cells)
  rows <- lapply(c(0.05, 0.25), function(density) {
    counts <- random_counts(cells$cell_ID, 400, density)
    variables <- smiDE:::neighbor_variables(counts, cells$cell_ID[modeled], pre, NULL)
    milliseconds <- function(covariate) {
      1000 * cpu_seconds(smiDE:::covariate_values(covariate, counts, modeled, 1:400), 5) / 400
    }
    lag <- variables$otherct_expr()
    data.frame(
      "Cells with counts" = density, otherct_expr = milliseconds(lag),
      "RankNorm(otherct_expr)" = milliseconds(replace(lag, "rank", TRUE)),
      check.names = FALSE
    )
  })
  print_table(do.call(rbind, rows), "CPU milliseconds per gene for a covariate of 5,900 colon cells")
}

million <- function() {
  n <- 1e6
  side <- sqrt(n / 10 * pi * 0.05^2 / 60)
  cells <- data.frame(
    cell_ID = paste0("cell", seq_len(n)), x = runif(n, 0, side), y = runif(n, 0, side),
    cell_type = sample(letters[1:12], n, TRUE), sample = rep(LETTERS[1:10], each = n / 10)
  )
  measure <- function(name, run) {
    peak <- peak_gigabytes(seconds <- cpu_seconds(run()))
    data.frame(Call = name, "CPU seconds" = seconds, "Peak GB of the process" = peak, check.names = FALSE)
  }
  pairs <- measure("pre_de()", function() find_pairs(cells))
  print_table(geometry_seconds(cells), "CPU seconds for the geometry of a million cells")
  counts <- random_counts(cells$cell_ID, 1000, 0.1)
  ratios <- measure("overlap_ratio_metric(), 1,000 genes (1.2 GB)", function() find_ratios(counts, cells))
  print_table(rbind(pairs, ratios), "A million cells in 10 samples, with 60 neighbors each")
}

set.seed(1)
run_jobs(list(search = search, geometry = geometry, covariates = covariates, million = million))
