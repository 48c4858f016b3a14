# What the property tests share. SMIDE_PROPERTY_RUNS multiplies their numbers of random cases.
property_seeds <- function(n) seq_len(ceiling(n * as.numeric(Sys.getenv("SMIDE_PROPERTY_RUNS", 1))))

# With SMIDE_PROPERTY_TORTURE=true, R collects garbage at every allocation that the engine makes.
if (Sys.getenv("SMIDE_PROPERTY_TORTURE") == "true") {
  tortured <- quote({
    plain_entry <- entry
    entry <- function(arguments) {
      gctorture(TRUE)
      on.exit(gctorture(FALSE))
      plain_entry(arguments)
    }
  })
  suppressMessages(trace("call_engine", tortured, print = FALSE, where = asNamespace("smiDE")))
}

# A tissue whose `columns` and `genes` say what each part is called now, so that they can be renamed. Without markers
# a shared field passes for a leak, and leaves some genes a likelihood too flat to compare fits.
property_tissue <- function(seed = 1, n_cells = 600) {
  tissue <- simulate_tissue(n_cells, 6, c("tumor", "T_cell"), c("core", "edge", "stroma"),
    n_samples = 3, marker_fraction = 1 / 3, seed = seed
  )
  tissue$cells$niche <- as.character(tissue$cells$niche)
  tissue$cells$depth <- withr::with_seed(seed + 1000, stats::rgamma(n_cells, 4))
  tissue$cells$total <- round(100 * tissue$cells$size_factor)
  columns <- rlang::set_names(c("cell_type", "x", "y", "sample", "niche", "depth", "total"))
  list(
    counts = tissue$counts, cells = tissue$cells[c("cell_ID", columns)], columns = as.list(columns),
    genes = rownames(tissue$counts), type = "tumor", radius = 0.03
  )
}

# Each analysis returns the `target` and `value` of its tests.
analyses <- list(
  steps = function(tissue, spatial = "GP_Matern", family = "nbinom2") {
    columns <- tissue$columns
    cells <- tissue$cells
    overlap <- overlap_ratio_metric(tissue$counts, cells,
      cluster_col = columns$cell_type, sdimx_col = columns$x, sdimy_col = columns$y, radius = tissue$radius,
      split_neighbors_by_colname = columns$sample
    )
    overlap <- overlap[which(overlap[[columns$cell_type]] == as_ids(tissue$type)), ]
    pre <- pre_de(
      metadata = cells, cell_type_metadata_colname = columns$cell_type, sdimx_colname = columns$x,
      sdimy_colname = columns$y, split_neighbors_by_colname = columns$sample, mm_radius = tissue$radius, verbose = FALSE
    )
    formula <- ~ niche + depth + RankNorm(otherct_expr) + (1 | sample) + offset(log(total))
    field <- list(x_coord_col = columns$x, y_coord_col = columns$y, split_neighbors_by_colname = columns$sample)
    fit <- smi_de(tissue$counts, cells[which(cells[[columns$cell_type]] == tissue$type), ], renamed(formula, columns),
      pre_de_obj = pre, neighbor_expr_cell_type_metadata_colname = columns$cell_type, family = family,
      spatial_model = if (!is.null(spatial)) c(list(name = spatial), field), verbose = FALSE
    )
    pairs <- results(fit, "pairwise")[[1]]
    list(target = c(pairs$target, overlap$target), value = c(pairs$p.value, overlap$ratio))
  },
  spatial_de = function(tissue, spatial = "GP_Matern", family = "nbinom2") {
    columns <- tissue$columns
    fit <- spatial_de(tissue$counts, renamed(~ niche + depth, columns), tissue$cells,
      cell_type = columns$cell_type, cell_types = tissue$type, sample = columns$sample, family = family,
      coords = c(columns$x, columns$y), spatial = if (!is.null(spatial)) list(name = spatial), max_overlap_ratio = Inf,
      library_size = columns$total, threads = 1
    )
    table <- as.data.frame(fit, "pairwise")
    list(target = rep(table$target, 2), value = c(table$p_value, table$overlap_ratio))
  },
  ctsv = function(tissue, ...) {
    columns <- tissue$columns
    positions <- tissue$cells
    names(positions)[match(c(columns$x, columns$y), names(positions), 0)] <- c("x", "y")
    table <- ctsv(tissue$counts, columns$cell_type, positions,
      covariates = c(columns$niche, columns$depth), size_factors = columns$total, sample = columns$sample, threads = 1
    )
    list(target = table$target, value = table$p_value)
  }
)

renamed <- function(formula, columns) {
  stats::as.formula(do.call(substitute, list(formula, lapply(columns, as.name))), globalenv())
}

# The logs of each gene's values, in an order that no label decides.
outcome <- function(analysis, tissue, ...) {
  result <- suppressMessages(analyses[[analysis]](tissue, ...), classes = "smide_message")
  gene <- factor(match(result$target, tissue$genes), seq_along(tissue$genes))
  unlist(lapply(split(log(result$value), gene), sort), use.names = FALSE)
}

expect_same_outcome <- function(actual, expected, label, tolerance = 1e-3) {
  gap <- if (length(actual) == length(expected)) max(abs(actual - expected) / pmax(1, abs(expected))) else Inf
  expect_lt(gap, tolerance, label = label)
}
