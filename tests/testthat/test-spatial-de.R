tissue <- de_tissue(n_samples = 3, n_cells = 900, sample_sd = 0.3)
fit <- de_fit(tissue)
expected <- as.data.frame(fit)

test_that("one call equals the steps taken one by one", {
  cells <- tissue$cells
  distances <- as.matrix(dist(cbind(cells$x, cells$y, 1e3 * as.integer(factor(cells$sample)))))
  radius <- 6 * median(apply(distances + diag(Inf, nrow(cells)), 1, min))
  expect_equal(summary(fit)$settings$radius, radius)
  expect_equal(summary(fit)$settings$neighbors_per_cell, mean(rowSums(distances <= radius) - 1))

  scaled <- t(t(as.matrix(tissue$counts)) * reciprocal(cells$total_counts))
  ratios <- overlap_ratio_metric(scaled, cells,
    cluster_col = "cell_type", sdimx_col = "x", sdimy_col = "y", radius = radius, split_neighbors_by_colname = "sample"
  )
  ratios <- ratios[ratios$cell_type == "tumor", ]
  own <- de_table(tissue, ~ niche + RankNorm(otherct_expr),
    cell_types = "tumor", adjust_neighbors = FALSE, max_overlap_ratio = 1, library_size = "total_counts", spatial = "gp"
  )
  expect_equal(own$overlap_ratio, ratios$ratio)
  expect_identical(own$status == "overlap", ratios$ratio > 1)

  pre <- pre_de(
    metadata = cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
    split_neighbors_by_colname = "sample", mm_radius = radius, verbose = FALSE
  )
  by_steps <- function(formula) {
    field <- list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = "sample")
    field$n_neighbors <- 10
    test_contrasts(smi_de(
      tissue$counts, cells[cells$cell_type == "tumor" & cells$total_counts > 0, ],
      update(formula, ~ . + (1 | sample) + (1 | sample:niche) + offset(log(total_counts))),
      pre_de_obj = pre, targets = ratios$target[ratios$ratio <= 1], spatial_model = field, verbose = FALSE
    ))
  }
  steps <- by_steps(~ niche + RankNorm(otherct_expr))
  expect_equal(own[own$status != "overlap", names(steps)], steps, ignore_attr = TRUE, tolerance = 1e-6)
})

test_that("with nothing added, the fits are those of glm() and lm()", {
  one <- de_tissue()
  one$cells$size <- one$cells$total_counts + 5
  is_tumor <- one$cells$cell_type == "tumor"
  cells <- transform(one$cells, count = one$counts[1, ], scaled = one$counts[1, ] * mean(size) / size)[is_tumor, ]
  plain <- function(family, formula = ~niche) {
    de_table(one, formula,
      family = family, spatial = "none", adjust_neighbors = FALSE, max_overlap_ratio = Inf, cell_types = "tumor",
      targets = "gene_1", library_size = "size"
    )
  }
  oracle <- coef(summary(glm(count ~ niche + offset(log(size)), poisson, cells)))[2, ]
  found <- plain("poisson")
  expect_equal(c(found$log2_fold_change, found$se) * log(2), unname(oracle[1:2]), tolerance = 1e-4)
  expect_equal(plain("poisson", ~ niche + offset(log(size))), found)
  oracle <- coef(summary(lm(scaled ~ niche, cells)))
  found <- plain("gaussian")
  expect_equal(c(2^found$log2_fold_change, found$p_value), c(1 + oracle[2, 1] / oracle[1, 1], oracle[2, 4]))
})

test_that("a matrix, a Seurat object and a SpatialExperiment give identical results", {
  rownames(tissue$counts) <- sub("_", "-", rownames(tissue$counts))
  expected$target <- sub("_", "-", expected$target)
  from <- function(object) {
    expect_warning(fit <- spatial_de(object, ~niche, threads = 1), "only 8 genes")
    as.data.frame(fit)
  }
  labels <- tissue$cells[c("cell_type", "niche")]
  expect_identical(from(as_spatial_experiment(tissue, colData = labels, sample_id = tissue$cells$sample)), expected)
  images <- Map(as_fov, split(tissue$cells, tissue$cells$sample), c("a", "b", "c"))
  expect_identical(from(do.call(with_images, c(list(as_seurat(tissue, names(labels))), images))), expected)
})

test_that("units, origin, and the order of cells and genes change nothing", {
  withr::local_seed(1)
  moved <- tissue
  moved$cells <- transform(tissue$cells, x = 1e3 * x / 0.18 + 1e6, y = 1e3 * y / 0.18 - 77)[sample(900), ]
  moved$counts <- tissue$counts[8:1, sample(900)]
  expect_equal(de_table(moved, targets = rownames(tissue$counts)), expected, tolerance = 1e-6)

  one <- de_tissue()
  moved <- list(counts = one$counts[, 700:1], cells = transform(one$cells, x = 1e3 * x + 1e9, y = 1e3 * y))
  for (spatial in c("spde", "bym2", "clusters")) {
    of <- function(tissue) de_table(tissue, spatial = spatial, targets = "gene_2", max_overlap_ratio = Inf)
    expect_equal(of(moved), of(one), tolerance = 1e-4)
  }
})

test_that("ordinary messy input gives the clean result", {
  withr::local_options(contrasts = c("contr.sum", "contr.poly"))
  genes <- c("<b>x</b>", "CCL3/L1/L3", "100%", "a`b", "{g}", "\u00e9", "HLA-A", "7")
  messy <- list(
    counts = `dimnames<-`(t(as.matrix(tissue$counts)), list(99500 + 1:900, genes)),
    cells = with(tissue$cells, data.table::data.table(
      cell_ID = 99500 + 1:900, `my type` = cell_type, `X pos` = x, `Y pos` = y, Slide = match(sample, unique(sample)),
      `the niche` = ordered(niche, c("stroma", "unused", "tumor_bed"), c("a/b", "c", "50% {d}")),
      leakage = "high", library_size = NA, sample = "all"
    ))[900:1, ]
  )
  storage.mode(messy$counts) <- "integer"
  before <- data.table::copy(messy)
  withr::local_seed(2)
  seed <- .Random.seed
  expect_warning(found <- de_fit(messy, ~`the niche`, cell_type = "my type", coords = c("X pos", "Y pos")), "8 genes")
  expect_identical(messy, before)
  expect_identical(.Random.seed, seed)
  table <- as.data.frame(found)
  numbers <- vapply(expected, is.numeric, TRUE)
  expect_equal(table[numbers], expected[numbers])
  expect_identical(unique(table[c("term", "contrast")]), data.frame(term = "the niche", contrast = "50% {d} vs a/b"))
  expect_identical(table$target[1:8], genes)
  expect_output(print(summary(found)), "(1 | Slide:`the niche`)", fixed = TRUE)
})

test_that("cells that cannot be fitted are still neighbors, and every gene has its rows", {
  one <- de_tissue()
  one$counts <- rbind(one$counts, silent = 0, NegPrb1 = 9)
  one$counts[1:8, 1:3] <- 0
  one$cells$cell_type[4:6] <- c(NA, "", "lonely")
  one$cells[8, c("x", "y")] <- one$cells[7, c("x", "y")]
  whole <- de_table(one, spatial = "none")
  one$cells$niche[one$cells$cell_type %in% "T cell"] <- NA
  partial <- de_fit(one, spatial = "none")
  whole_tumor <- whole[whole$cell_type == "tumor", ]
  expect_identical(as.data.frame(partial)$status, whole_tumor$status)
  expect_lt(max(abs(as.data.frame(partial)$statistic - whole_tumor$statistic), na.rm = TRUE), 0.1)
  expect_identical(summary(partial)$cell_types$status, c("too_few_cells", "too_few_cells", "tested"))
  expect_identical(unique(whole$target), rownames(one$counts)[1:9])
  expect_identical(unique(whole$status[whole$target == "silent"]), "no_counts")
  expect_identical(is.na(whole$p_value), whole$status %in% c("leakage", "no_counts"))
  expect_identical(unique(de_table(one, max_overlap_ratio = 0, targets = "gene_1")$status), "overlap")
})

test_that("wrong input is refused with its cause", {
  refused <- function(pattern, ..., data = tissue) expect_error(de_fit(data, ...), pattern, class = "smide_error")
  refused("Did you mean \"niche\"", ~nich)
  refused("needs a predictor", ~ (1 | sample))
  refused("first term", ~ otherct_expr + niche)
  refused("main effect", ~ niche * otherct_expr)
  refused("Did you mean \"T cell\"", cell_types = "Tcell")
  refused("Did you mean \"cell_type\"", cell_type = "celltype")
  refused("neighbor", radius = 1e-7)
  refused("must be one of", spatial = "kriging")
  refused("library sizes", library_size = "niche")
  refused("does not vary", ~cell_type)
  refused("raw counts", data = list(counts = log1p(tissue$counts), cells = tissue$cells))
  refused("less than zero", family = "gaussian", data = list(counts = tissue$counts - 9, cells = tissue$cells))
  expect_error(spatial_de(tissue$counts), "formula", class = "smide_error")
})

test_that("small degenerate tissues give a classed error, or rows whose missing tests have a reason", {
  withr::local_seed(7)
  n_tested <- 0
  for (case in property_seeds(40)) {
    n <- sample(c(4, 12, 60, 150), 1)
    draw <- function(values) sample(values[seq_len(sample(length(values), 1, prob = seq_along(values)))], n, TRUE)
    cells <- data.frame(
      cell_ID = seq_len(n), x = sample(sample(c(2, 6, 1e3), 1), n, TRUE), y = draw(1:9), sample = draw(1:4),
      cell_type = draw(c("a", "b", NA)), niche = draw(c("u", "v", "w", NA)), age = draw(c(1, 2, 5.5))
    )
    counts <- matrix(rnbinom(5 * n, size = 0.5, mu = c(0.01, 0.1, 1, 20, 1e4)), 5, dimnames = list(letters[1:5], 1:n))
    table <- tryCatch(
      suppressWarnings(classes = "smide_warning", de_table(
        list(counts = counts, cells = cells), sample(c(~niche, ~age, ~ niche * age, ~ niche + (1 | y)), 1)[[1]],
        cell_types = "a", max_overlap_ratio = sample(c(1, Inf), 1), per_sample = runif(1) < 0.2,
        adjust_neighbors = "b" %in% cells$cell_type,
        family = sample(c("nbinom2", "poisson", "gaussian"), 1),
        spatial = sample(c("gp", "spde", "bym2", "clusters", "none"), 1)
      )),
      smide_error = function(error) expect_false(inherits(error, c("smide_error_internal", "smide_error_input")))
    )
    if (is.data.frame(table)) {
      expect_false(anyNA(table$p_value[table$status %in% c("ok", "separation")]))
      expect_false(any(table$status == "internal_error"))
      n_tested <- n_tested + !all(is.na(table$p_value))
    }
  }
  expect_gte(n_tested, 8)
})
