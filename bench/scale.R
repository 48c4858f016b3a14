# How time and memory grow, from a thousand cells to a million.
#
# Jobs: growth, geometry, niches and wide; million and transcriptome (a quarter of an hour each) run only if named.

source("bench/common.R")
library(smiDE)

gp_model <- function(name = "GP_Matern") {
  list(name = name, x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
}

# CPU seconds and peak gigabytes of the process.
cost <- function(code) {
  seconds <- NULL
  peak <- peak_gigabytes(seconds <- cpu_seconds(suppressMessages(code)))
  c(seconds = seconds, peak = peak)
}

# All cells are of one type. The hardest case is one sample, with a field that reaches far: the last row.
job_growth <- function() {
  rows <- Map(function(n_cells, n_samples, field_range, n_genes) {
    tissue <- simulate_tissue(n_cells, 100, "tumor",
      n_samples = n_samples, field_range = field_range, mean_count = 0.5, marker_fraction = 0, leakage = 0
    )
    time_genes <- function(genes) {
      cost(smi_de(tissue$counts, tissue$cells, ~ niche + offset(log(total_counts)),
        targets = rownames(tissue$counts)[genes], spatial_model = gp_model(), verbose = FALSE
      ))
    }
    first <- time_genes(1:2)
    all <- time_genes(seq_len(n_genes))
    per_gene <- (all[["seconds"]] - first[["seconds"]]) / (n_genes - 2)
    data.frame(
      Cells = n_cells, Samples = n_samples, `Range, mm` = field_range, Genes = n_genes,
      `Set-up, s` = first[["seconds"]] - 2 * per_gene, `s per gene` = per_gene,
      `us per cell and gene` = 1e6 * per_gene / n_cells, `Peak GB` = all[["peak"]], check.names = FALSE
    )
  }, c(1e4, 1e5, 1e6, 1e6, 1e6), c(1, 1, 10, 1, 1), c(0.15, 0.15, 0.15, 0.15, 1.5), c(100, 42, 18, 18, 18))
  print_table(do.call(rbind, rows), "The GP as the cells grow")
}

# Mirrored copies of the lung's field of view, `side` by `side`, which keep its gaps and clumps at any size.
lung_mosaic <- function(side) {
  cells <- read_shared("cosmx_lung")$cells
  copies <- expand.grid(cell = seq_len(nrow(cells)), x = seq_len(side), y = seq_len(side))
  place <- function(axis) {
    own <- 0.00018 * (cells[[axis]] - min(cells[[axis]]) + 10)[copies$cell] # mm
    width <- max(own) + min(own)
    copies[[axis]] * width + ifelse(copies[[axis]] %% 2 == 0, own, width - own)
  }
  data.frame(cell_ID = paste0("cell_", seq_len(nrow(copies))), x = place("x"), y = place("y"), sample = "a")
}

# Thirty genes, set-up included.
job_geometry <- function() {
  withr::local_seed(1)
  designs <- expand.grid(side = c(2, 6, 12), range = c(0.15, 1.5))
  rows <- Map(function(side, range) {
    cells <- lung_mosaic(side)
    coords <- cbind(cells$x, cells$y)
    cells$niche <- smiDE:::patch_niches(coords, NULL, c("a", "b"), size = 0.25)
    next_field <- smiDE:::field_stream(coords, sd = 0.5, range = range, shifts = 2)
    counts <- t(smiDE:::draw_counts(0.5 * exp(replicate(30, next_field())), size = 2))
    dimnames(counts) <- list(paste0("gene_", 1:30), cells$cell_ID)
    counts <- methods::as(counts, "CsparseMatrix")
    seconds <- cpu_seconds(times = if (side == 2) 3 else 1, {
      suppressMessages(smi_de(counts, cells, ~niche, spatial_model = gp_model(), verbose = FALSE))
    })
    data.frame(
      Cells = nrow(cells), `Range, mm` = range, `us per cell and gene` = 1e6 * seconds / prod(dim(counts)),
      check.names = FALSE
    )
  }, designs$side, designs$range)
  print_table(do.call(rbind, rows), "The GP on the lung's geometry")
}

# Each entry is a function of a tissue, whose `cells` are all modeled unless the function chooses.
wide_calls <- function() {
  steps <- function(family = "nbinom2", name = NULL, random = NULL) {
    formula <- stats::reformulate(c("niche", random, if (family != "gaussian") "offset(log(total_counts))"))
    function(tissue) {
      cells <- tissue$cells[tissue$cells$cell_type == "tumor", ]
      field <- if (!is.null(name)) gp_model(name)
      fit <- smi_de(tissue$counts, cells, formula, family = family, spatial_model = field, verbose = FALSE)
      list(results(fit, c("pairwise", "one.vs.rest", "model_summary")), test_contrasts(fit, "joint"))
    }
  }
  one_call <- function(x, ...) spatial_de(x, ~niche, ..., cell_types = "tumor", max_leak_share = 1, threads = 1)
  list(
    `smi_de(), nbinom2` = steps(), `smi_de(), poisson` = steps("poisson"), `smi_de(), gaussian` = steps("gaussian"),
    `smi_de(), random intercept` = steps(random = "(1 | sample)"),
    `smi_de(), Independent_clusters` = steps(name = "Independent_clusters"),
    `smi_de(), GP_Matern` = steps(name = "GP_Matern"), `smi_de(), GP_Matern, gaussian` = steps("gaussian", "GP_Matern"),
    `smi_de(), BYM2` = steps(name = "BYM2"), `smi_de(), GP_INLA` = steps(name = "GP_INLA"),
    `spatial_de(), matrix` = function(tissue) as.data.frame(one_call(tissue$counts, tissue$cells)),
    `spatial_de(), Seurat` = function(tissue) as.data.frame(one_call(tissue$seurat)),
    `spatial_de(), SpatialExperiment` = function(tissue) as.data.frame(one_call(tissue$experiment)),
    `spatial_de() per sample, meta_analysis()` = function(tissue) {
      meta_analysis(one_call(tissue$counts, tissue$cells, per_sample = TRUE))
    },
    `ctsv(), labels` = function(tissue) ctsv(tissue$experiment, "cell_type", threads = 1),
    `pre_de()` = function(tissue) find_pairs(tissue, 3 * tissue$spacing),
    `overlap_ratio_metric()` = function(tissue) find_overlap(tissue, 3 * tissue$spacing),
    `xy_kmeans_clusters()` = function(tissue) {
      xy_kmeans_clusters(tissue$cells, "x", "y", split_neighbors_by_colname = "sample")
    },
    `count_neighbors()` = function(tissue) count_neighbors(tissue$cells, "T_cell", threads = 1),
    `distance_to()` = function(tissue) distance_to(tissue$cells, "T_cell", threads = 1),
    `find_niches()` = function(tissue) find_niches(tissue$cells, threads = 1),
    `RankNorm()` = function(tissue) RankNorm(tissue$cells$total_counts)
  )
}

find_pairs <- function(tissue, radius) {
  pre_de(
    metadata = tissue$cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
    split_neighbors_by_colname = "sample", mm_radius = radius, verbose = FALSE
  )
}

find_overlap <- function(tissue, radius) {
  overlap_ratio_metric(tissue$counts, tissue$cells,
    cluster_col = "cell_type", sdimx_col = "x", sdimy_col = "y", radius = radius, split_neighbors_by_colname = "sample"
  )
}

cell_spacing <- function(cells) smiDE:::nearest_distance(cbind(cells$x, cells$y), factor(cells$sample))

with_objects <- function(tissue) {
  table <- data.frame(tissue$cells, row.names = tissue$cells$cell_ID)
  c(tissue, list(
    spacing = cell_spacing(table),
    seurat = suppressWarnings(SeuratObject::CreateSeuratObject(tissue$counts, meta.data = table)),
    experiment = SpatialExperiment::SpatialExperiment(
      list(counts = tissue$counts),
      colData = table, spatialCoordsNames = c("x", "y"), sample_id = as.character(table$sample)
    )
  ))
}

job_wide <- function() {
  settings <- data.frame(
    n_cells = c(1e3, 1e4, 1e4, 1e5, 1e5, 1e6), n_genes = c(50, 20, 20, 5, 5, 2), n_samples = c(3, 3, 20, 3, 20, 20),
    niches = c(2, 2, 9, 9, 2, 9), mean_count = c(3, 0.1, 3, 0.1, 3, 3)
  )
  costs <- lapply(seq_len(nrow(settings)), function(row) {
    tissue <- do.call(simulate_tissue, c(as.list(settings[row, ]), marker_fraction = 0, seed = 11))
    # Totals over so few genes would be mostly zero, so the rest of a panel is added as one row.
    tissue$counts <- rbind(tissue$counts, rest = tissue$cells$total_counts)
    tissue <- with_objects(tissue)
    vapply(wide_calls(), function(call) cost(suppressWarnings(call(tissue))), numeric(2))
  })
  shown <- vapply(costs, function(cost) sprintf("%.2f (%.1f)", cost["seconds", ], cost["peak", ]), names(wide_calls()))
  colnames(shown) <- LETTERS[seq_along(costs)]
  print_table(cbind(Tissue = colnames(shown), settings), "The tissues")
  print_table(data.frame(Call = names(wide_calls()), shown), "CPU seconds (peak GB of the process)")
}

job_million <- function() {
  tissue <- simulate_tissue(n_cells = 1e6, n_genes = 1000, cell_types = 12, n_samples = 10)
  table <- time <- NULL
  peak <- peak_gigabytes(time <- system.time({
    table <- as.data.frame(spatial_de(tissue$counts, ~niche, tissue$cells, threads = 2))
  }))
  # The peer fits two genes in each type, with no field, leakage or sample term.
  fitted <- table[table$status != "leakage", ]
  peer <- cpu_seconds(for (rows in split(fitted, fitted$cell_type)) {
    cells <- tissue$cells[tissue$cells$cell_type == rows$cell_type[1] & tissue$cells$total_counts > 0, ]
    counts <- as.matrix(tissue$counts[utils::tail(rows$target, 2), cells$cell_ID])
    apply(counts, 1, function(count) MASS::glm.nb(count ~ niche + offset(log(total_counts)), cells))
  })
  print_table(title = "The default analysis of a million cells and 1,000 genes", data.frame(
    Fits = nrow(fitted), Failed = sum(is.na(fitted$p_value)), `Minutes on the clock` = time[["elapsed"]] / 60,
    `CPU minutes` = sum(time[1:2]) / 60, `Counts, GB` = c(utils::object.size(tissue$counts)) / 1e9, `Peak GB` = peak,
    `glm.nb on the same fits, CPU minutes` = peer / 2 * sum(fitted$n_cells) / nrow(tissue$cells) / 60,
    check.names = FALSE
  ))
}

job_niches <- function() {
  lung <- read_shared("cosmx_lung")
  rows <- lapply(c(3, 24), function(n_niches) {
    cells <- cbind(lung$cells, niche = find_niches(lung$cells, k = n_niches))
    seconds <- cpu_seconds(as.data.frame(suppressMessages(spatial_de(lung$counts, ~niche, cells, threads = 1))))
    data.frame(Niches = n_niches, Seconds = seconds)
  })
  print_table(do.call(rbind, rows), "The default analysis of the lung's sparse genes")
}

job_transcriptome <- function() {
  tissue <- simulate_tissue(6000, 18000, cell_types = 4, niches = 60)
  fit <- table <- NULL
  of_fit <- cost(fit <- spatial_de(tissue$counts, ~niche, tissue$cells, threads = 1))
  of_table <- cost(table <- as.data.frame(fit))
  print_table(title = "18,000 genes in 60 niches and 4 types", data.frame(
    Step = c("spatial_de()", "as.data.frame()"), Tests = sum(!is.na(table$p_value)), rbind(of_fit, of_table)
  ))
}

jobs <- list(
  growth = job_growth, geometry = job_geometry, niches = job_niches, wide = job_wide, million = job_million,
  transcriptome = job_transcriptome
)
run_jobs(jobs, default = c("growth", "geometry", "niches", "wide"))
