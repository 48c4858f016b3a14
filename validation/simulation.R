# The simulation of Vasconcelos and others (2024) on the colon cells, and harder cases.
#
# A gene is Poisson(0.01 x total x exp(field + effect)). The paper's field is exponential with SD 1 and a range of
# 1 mm. Cells lie in two niches, in patches 0.5 mm wide that are drawn anew for each batch of genes.
#
# Jobs: models, tail, fields, predictors, macrophages, power, families, large.
# `models` and `power` redraw docs/figures/.

source("bench/common.R")
library(smiDE)
`%||%` <- rlang::`%||%`

colon <- read_shared("cosmx_colon")$cells

colon_cells <- function(cell_type = "Treg", n_cells = 5900) {
  cells <- colon[colon$cell_type == cell_type, ]
  cells[sort(withr::with_seed(1, sample.int(nrow(cells), min(n_cells, nrow(cells))))), ]
}

position <- function(cells) cbind(cells$x, cells$y)

# Each kind of field is a function of the cells and the number of genes.
exponential_field <- function(range, sd = 1) {
  root <- NULL # kept for later batches, which must have the same cells
  function(cells, n_genes) {
    root <<- root %||% chol(exp(-as.matrix(stats::dist(position(cells))) / range) + diag(1e-9, nrow(cells)))
    crossprod(root, matrix(stats::rnorm(nrow(cells) * n_genes, sd = sd), nrow(cells)))
  }
}

# The mean is e times higher in a square 1.5 mm wide.
square_field <- function(cells, n_genes) {
  vapply(sample.int(nrow(cells), n_genes, replace = TRUE), function(center) {
    as.numeric(pmax(abs(cells$x - cells$x[center]), abs(cells$y - cells$y[center])) < 0.75)
  }, numeric(nrow(cells)))
}

# The mean is e^2 times higher in ten disks with a radius of 0.05 mm.
hot_spot_field <- function(cells, n_genes) {
  place <- complex(real = cells$x, imaginary = cells$y)
  replicate(n_genes, 2 * (rowSums(Mod(outer(place, sample(place, 10), "-")) < 0.05) > 0))
}

with_niches <- function(cells) {
  cells$predictor <- smiDE:::patch_niches(position(cells), NULL, c("a", "b"), size = 0.5)
  cells
}

# One batch of genes. `effects` are log fold changes between the niches, or per SD of a number.
simulate_batch <- function(cells, effects, field = exponential_field(1), mean_count = NULL) {
  predictor <- if (is.factor(cells$predictor)) cells$predictor == "b" else drop(scale(cells$predictor))
  means <- 0.01 * cells$total_counts * exp(field(cells, length(effects)) + outer(predictor, effects))
  if (!is.null(mean_count)) means <- sweep(means, 2, colMeans(means) / mean_count, "/")
  counts <- t(smiDE:::draw_counts(means))
  dimnames(counts) <- list(paste0("gene_", seq_along(effects)), cells$cell_ID)
  list(cells = cells, counts = methods::as(counts, "CsparseMatrix"), effects = effects)
}

null_batches <- function(cells, n_genes, field = exponential_field(1), ..., add_predictor = with_niches) {
  lapply(seq_len(n_genes / 200), function(batch) simulate_batch(add_predictor(cells), numeric(200), field, ...))
}

# A method takes a batch, and gives each gene's `log2_fold_change` and `p_value`.
smide_method <- function(name = NULL, share = NULL, family = "nbinom2", random = NULL, ...) {
  formula <- stats::reformulate(c("predictor", random, if (family != "gaussian") "offset(log(total_counts))"))
  field <- if (!is.null(name)) {
    list(name = name, k_prop_n = share, x_coord_col = "x", y_coord_col = "y", split_neighbors_by_colname = NULL, ...)
  }
  function(batch) {
    counts <- batch$counts
    if (family == "gaussian") {
      counts@x <- counts@x * rep(mean(batch$cells$total_counts) / batch$cells$total_counts, diff(counts@p))
    }
    test_contrasts(smi_de(counts, batch$cells, formula, family = family, spatial_model = field, verbose = FALSE))
  }
}

deseq2_method <- function(batch) {
  data <- DESeq2::DESeqDataSetFromMatrix(as.matrix(batch$counts), batch$cells["predictor"], ~predictor)
  DESeq2::sizeFactors(data) <- batch$cells$total_counts / mean(batch$cells$total_counts)
  data <- DESeq2::DESeq(data, fitType = "mean", minmu = 1e-6, minReplicatesForReplace = Inf, quiet = TRUE)
  found <- DESeq2::results(data, cooksCutoff = FALSE)
  data.frame(log2_fold_change = found$log2FoldChange, p_value = found$pvalue)
}

apply_method <- function(method, batches) {
  do.call(rbind, lapply(batches, function(batch) {
    cbind(suppressMessages(method(batch))[c("log2_fold_change", "p_value")], effect = batch$effects)
  }))
}

rejected <- function(found, level = 0.05) mean(found$p_value < level, na.rm = TRUE)

null_rates <- function(method, batches) {
  found <- apply_method(method, batches)
  data.frame(
    Genes = nrow(found), Failed = sum(is.na(found$p_value)), `At 0.05` = rejected(found),
    `At 0.001` = rejected(found, 0.001), check.names = FALSE
  )
}

# The rows that `row(case)` gives for each of the named `cases`.
by_case <- function(title, cases, row) {
  rows <- Map(function(name, case) cbind(stats::setNames(data.frame(name), title), row(case)), names(cases), cases)
  do.call(rbind, rows)
}

against_naive <- function(batches) {
  cbind(null_rates(smide_method("GP_Matern"), batches), Naive = rejected(apply_method(smide_method(), batches)))
}

save_figure <- function(plot, name, height) {
  dir.create("docs/figures", showWarnings = FALSE, recursive = TRUE)
  plot <- plot + smiDE:::theme_smide() + ggplot2::scale_color_manual(NULL, values = unname(smiDE:::smide_colors))
  ggplot2::ggsave(file.path("docs/figures", paste0(name, ".png")), plot, width = 9, height = height, dpi = 110)
}

job_models <- function() {
  withr::local_seed(1)
  cells <- colon_cells()
  nulls <- null_batches(cells, 600)
  set <- c(numeric(6), seq(0.1, 1.5, by = 0.1))
  ranked <- list(simulate_batch(with_niches(cells), rep(set, 10)))
  families <- c("nbinom2", "gaussian")
  on_clusters <- c("GP_Matern", "BYM2", "Independent_clusters")
  designs <- rbind(
    expand.grid(Model = on_clusters, Clusters = c(5, 10, 25, 100), Family = families),
    expand.grid(Model = c("GP_INLA", "Naive"), Clusters = NA, Family = c(families, "poisson")),
    data.frame(Model = c("GP_Matern", "DESeq2"), Clusters = c(25, NA), Family = c("poisson", "nbinom2"))
  )
  designs <- designs[order(designs$Family, designs$Model, designs$Clusters), ]
  measure <- function(model, clusters, family) {
    name <- if (model != "Naive") model
    method <- if (model == "DESeq2") deseq2_method else smide_method(name, if (!is.na(clusters)) clusters / 100, family)
    rates <- NULL
    seconds <- cpu_seconds(rates <- null_rates(method, nulls))
    estimates <- matrix(apply_method(method, ranked)$log2_fold_change, length(set))
    ranking <- mean(stats::cor(set, estimates, method = "spearman", use = "pairwise"))
    cbind(rates[-1], Spearman = ranking, `ms per gene` = 1000 * seconds / rates$Genes)
  }
  rows <- Map(measure, as.character(designs$Model), designs$Clusters, as.character(designs$Family))
  table <- print_table(cbind(designs, do.call(rbind, rows)), "600 null genes, and 10 sets of 21 genes to rank")
  save_figure(plot_models(table[table$Family != "poisson", ]), "models", 5.5)
}

plot_models <- function(table) {
  measures <- c(`False positives at 0.05` = "At 0.05", `Ranking (Spearman)` = "Spearman", `log10 ms per gene` = "ms")
  table$ms <- log10(table$`ms per gene`)
  long <- by_case("measure", as.list(measures), function(column) cbind(table[1:3], value = table[[column]]))
  long$measure <- factor(long$measure, names(measures))
  flat <- is.na(long$Clusters)
  ggplot2::ggplot(long[!flat, ], ggplot2::aes(.data$Clusters, .data$value, color = .data$Model)) +
    ggplot2::geom_hline(
      ggplot2::aes(yintercept = 0.05), long[long$measure == names(measures)[1], ], linetype = "dotted"
    ) +
    ggplot2::geom_hline(ggplot2::aes(yintercept = .data$value, color = .data$Model), long[flat, ], linetype = 2) +
    ggplot2::geom_line() +
    ggplot2::geom_point() +
    ggplot2::facet_wrap(~ Family + measure, scales = "free_y") +
    ggplot2::scale_x_log10("Clusters, % of cells", breaks = c(5, 10, 25, 100)) +
    ggplot2::labs(y = NULL)
}

job_tail <- function() {
  withr::local_seed(2)
  print_table(against_naive(null_batches(colon_cells(), 6000)), "The default GP under the paper's null")
}

job_fields <- function() {
  withr::local_seed(3)
  cases <- list(
    `Sharp square` = list(field = square_field), `Small hot spots` = list(field = hot_spot_field),
    `Range 0.1 mm` = list(field = exponential_field(0.1)), `Mean count 0.05` = list(mean_count = 0.05),
    `No field` = list(field = function(cells, n_genes) 0)
  )
  print_table(title = "The default GP under other fields", by_case("Field", cases, function(case) {
    against_naive(do.call(null_batches, c(list(colon_cells(), 600), case)))
  }))
}

job_predictors <- function() {
  withr::local_seed(4)
  types <- unique(as.character(colon$cell_type))
  immune <- grep("^(T |Treg|B-cell|NK|plasma|mDC|pDC|mast|macrophage|monocyte|neutrophil)", types, value = TRUE)
  predictors <- list(
    `Distance to a cancer cell` = distance_to(colon, grep("cancer", types, value = TRUE)),
    `Immune cells within 15 um` = count_neighbors(colon, immune, radius = 0.015)
  )
  print_table(title = "Continuous predictors on the B cells", by_case("Predictor", predictors, function(predictor) {
    against_naive(null_batches(cbind(colon, predictor)[colon$cell_type == "B-cell", ], 1000, add_predictor = identity))
  }))
}

job_macrophages <- function() {
  withr::local_seed(5)
  cells <- colon_cells("macrophage")
  changed <- list(simulate_batch(with_niches(cells), rep(c(0.25, 0.5), 100)))
  found <- apply_method(smide_method("GP_Matern"), changed)
  power <- lapply(split(found, paste("Power at log fold change", found$effect)), rejected)
  print_table(cbind(against_naive(null_batches(cells, 600)), power), "The default GP on the macrophages")
}

job_power <- function() {
  withr::local_seed(6)
  effects <- c(0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
  field <- exponential_field(1)
  batches <- replicate(4, simulate_batch(with_niches(colon_cells()), rep(effects, 25), field), simplify = FALSE)
  methods <- list(
    GP_Matern = smide_method("GP_Matern"), `GP_Matern, Gaussian` = smide_method("GP_Matern", family = "gaussian"),
    GP_INLA = smide_method("GP_INLA"), BYM2 = smide_method("BYM2"),
    Independent_clusters = smide_method("Independent_clusters"), Naive = smide_method()
  )
  power <- by_case("Model", methods, function(method) {
    found <- apply_method(method, batches)
    data.frame(effect = effects, rejected = vapply(split(found, found$effect), rejected, 0))
  })
  wide <- stats::reshape(power, direction = "wide", idvar = "Model", timevar = "effect", sep = " at ")
  print_table(wide, "Share rejected at 0.05, by log fold change; 100 genes each")
  plot <- ggplot2::ggplot(power, ggplot2::aes(.data$effect, .data$rejected, color = .data$Model)) +
    ggplot2::geom_hline(yintercept = 0.05, linetype = "dotted") +
    ggplot2::geom_line() +
    ggplot2::geom_point() +
    ggplot2::labs(x = "True log fold change", y = "Share rejected at 0.05")
  save_figure(plot, "power", 3.6)
}

job_families <- function() {
  withr::local_seed(7)
  cells <- with_niches(colon_cells())
  cells$sample <- cut(rank(cells$y), 8)
  # Samples differ, and cells are overdispersed, but there is no field.
  noise <- function(cells, n_genes) {
    matrix(stats::rnorm(8 * n_genes, sd = 0.4), 8)[cells$sample, ] + stats::rnorm(nrow(cells) * n_genes, sd = 0.6)
  }
  batch <- list(simulate_batch(cells, c(numeric(1000), stats::rnorm(500, sd = 0.3)), noise))
  found <- lapply(c(nbinom2 = "nbinom2", poisson = "poisson", gaussian = "gaussian"), function(family) {
    apply_method(smide_method(family = family, random = "(1 | sample)"), batch)
  })
  print_table(title = "The families under (1 | sample)", digits = 4, by_case("Family", found, function(one) {
    agreement <- function(column) stats::cor(one[[column]], found$nbinom2[[column]], method = "spearman")
    data.frame(
      `False positives at 0.05` = rejected(one[one$effect == 0, ]), Power = rejected(one[one$effect != 0, ]),
      `Spearman of estimates with nbinom2` = agreement("log2_fold_change"), `Of p-values` = agreement("p_value"),
      check.names = FALSE
    )
  }))
}

job_large <- function() {
  withr::local_seed(8)
  cells <- colon[sort(sample.int(nrow(colon), 1e5)), ]
  next_field <- smiDE:::field_stream(position(cells), sd = 1, range = 1, shifts = 2)
  batches <- null_batches(cells, 400, function(cells, n_genes) replicate(n_genes, next_field()))
  print_table(against_naive(batches), "The default GP on 100,000 cells under the paper's null")

  few <- list(cells = batches[[1]]$cells, counts = batches[[1]]$counts[1:20, ])
  quick <- smide_method("GP_Matern")(few)
  full <- smide_method("GP_Matern", shortcuts = FALSE)(few)
  gap <- abs(quick$log2_fold_change - full$log2_fold_change) / full$se
  print_table(title = "The shortcuts against the full fit", data.frame(
    Genes = length(gap), `Mean gap in SE` = mean(gap), `Largest gap in SE` = max(gap),
    `Largest change in SE, %` = 100 * max(abs(quick$se / full$se - 1)), check.names = FALSE
  ))
}

run_jobs(list(
  models = job_models, tail = job_tail, fields = job_fields, predictors = job_predictors,
  macrophages = job_macrophages, power = job_power, families = job_families, large = job_large
))
