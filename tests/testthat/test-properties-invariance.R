# Each takes a tissue and returns one that must give the same results. They use the current random state.
symmetries <- list(
  order = function(tissue) {
    tissue$cells <- tissue$cells[sample.int(nrow(tissue$cells)), ]
    tissue$counts <- tissue$counts[sample.int(nrow(tissue$counts)), sample.int(ncol(tissue$counts))]
    tissue
  },
  units = function(tissue) {
    unit <- 10^stats::runif(3, -3, 6)
    scaled <- c("x", "y", "depth", "total")
    tissue$cells[scaled] <- Map(`*`, tissue$cells[scaled], unit[c(1, 1:3)])
    tissue$radius <- tissue$radius * unit[1]
    tissue
  },
  shifts = function(tissue) {
    sample <- match(tissue$cells$sample, unique(tissue$cells$sample))
    for (axis in c("x", "y")) tissue$cells[[axis]] <- tissue$cells[[axis]] + stats::rnorm(max(sample), sd = 50)[sample]
    tissue$cells$depth <- tissue$cells$depth + stats::rnorm(1, sd = 1e4)
    tissue
  },
  labels = function(tissue) {
    rename <- function(values) paste0("label ", sample.int(length(unique(values))))[match(values, unique(values))]
    first_of_type <- match(tissue$type, tissue$cells$cell_type)
    labeled <- c("cell_ID", "cell_type", "niche", "sample")
    tissue$cells[labeled] <- lapply(tissue$cells[labeled], rename)
    tissue$type <- tissue$cells$cell_type[first_of_type]
    tissue$genes <- paste("gene", rename(tissue$genes))
    dimnames(tissue$counts) <- list(tissue$genes, tissue$cells$cell_ID)
    tissue
  }
)

# Five seeds cover every spatial model and family; fifteen cover every pair of them.
model_of_seed <- function(seed) {
  list(
    spatial = c(as.list(spatial_model_names), list(NULL))[[seed %% 5 + 1]],
    family = c("nbinom2", "poisson", "gaussian")[seed %% 3 + 1]
  )
}

test_that("results do not depend on order, units, shifts or labels", {
  for (seed in property_seeds(5)) {
    tissue <- property_tissue(seed)
    model <- model_of_seed(seed)
    for (analysis in names(analyses)) {
      run <- function(tissue) outcome(analysis, tissue, spatial = model$spatial, family = model$family)
      expected <- run(tissue)
      for (name in names(symmetries)) {
        actual <- run(withr::with_seed(seed, symmetries[[name]](tissue)))
        expect_same_outcome(actual, expected, paste(analysis, toString(model), "under", name, "with seed", seed))
      }
    }
  }
})

test_that("no call changes the caller's data, random state or options", {
  tissue <- property_tissue()
  tissue$cells <- data.table::as.data.table(tissue$cells)
  cells <- tissue$cells
  calls <- c(lapply(analyses, function(analysis) function() analysis(tissue)), function() {
    xy_kmeans_clusters(cells, "x", "y", split_neighbors_by_colname = "sample")
    simulate_tissue(cells = cells, n_genes = 2)
    fits <- spatial_de(tissue$counts, ~niche, cells, per_sample = TRUE, spatial = "none", threads = 1)
    before <- serialize(fits, NULL)
    effects <- data.table::setorderv(data.table::setDT(as.data.frame(fits)), "p_value")
    meta_analysis(effects)
    check_calibration(fits, n_genes = 20, threads = 1)
    expect_identical(serialize(fits, NULL), before)
  })
  # Packages set options as they load.
  for (call in calls) suppressMessages(call())
  state <- function() {
    list(data.table::copy(tissue), get0(".Random.seed", globalenv()), options(), Sys.getlocale(), Sys.getenv())
  }
  withr::local_preserve_seed()
  for (seeded in c(TRUE, FALSE)) {
    set.seed(1)
    if (!seeded) rm(".Random.seed", envir = globalenv())
    before <- state()
    for (call in calls) suppressMessages(call())
    expect_identical(state(), before)
  }
})

test_that("changing a table in place changes neither the fit nor another column", {
  tissue <- property_tissue()
  field <- list(name = "BYM2", x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
  for (spatial_model in list(NULL, field)) {
    fit <- fit_study(tissue, ~niche, spatial_model = spatial_model, targets = "gene_1")
    before <- serialize(fit, NULL)
    for (table in results(fit)) {
      expect_equal(anyDuplicated(vapply(table, data.table::address, "")), 0)
      for (column in names(table)) data.table::set(table, 1L, column, NA)
    }
    expect_identical(serialize(fit, NULL), before)
  }
})
