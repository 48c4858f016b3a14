# Receivers and senders at random, a tenth of the senders bright, and a leak of 20% up to `reach`.
leaky_tissue <- function(reach, n_genes = 5) {
  withr::local_seed(5)
  n <- 2500
  cells <- data.frame(cell_ID = seq_len(n), x = runif(n, 0, 100), y = runif(n, 0, 100), total = 100)
  cells$cell_type <- sample(c("own", "dim", "bright"), n, TRUE, c(0.5, 0.45, 0.05))
  is_own <- cells$cell_type == "own"
  cells$niche <- distance_to(cells, "bright") < 3
  counts <- matrix(rpois(n * n_genes, c(own = 2, dim = 0.5, bright = 40)[cells$cell_type]), n)
  leak <- 0.2 * (as.matrix(dist(cells[c("x", "y")]))[is_own, !is_own] < reach) %*% counts[!is_own, ]
  counts[is_own, ] <- counts[is_own, ] + rpois(length(leak), leak)
  list(counts = `dimnames<-`(t(counts), list(seq_len(n_genes), cells$cell_ID)), cells = cells, leak = leak)
}

leaky_fit <- function(tissue, ...) {
  de_fit(tissue, cell_types = "own", spatial = "none", max_leak_share = 1, library_size = "total", ...)
}

test_that("with five genes that are alike in all types, known sizes give the leak", {
  tissue <- leaky_tissue(reach = 1.5)
  fit <- leaky_fit(tissue)
  foreign <- colSums(fit$learned$origins$foreign)[fit$models[[1]]$cells]
  expect_gt(cor(foreign, rowSums(tissue$leak)), 0.95)
  expect_equal(coef(lm(rowSums(tissue$leak) ~ foreign))[[2]], 1, tolerance = 0.2)
  expect_lt(max(abs(as.data.frame(fit)$statistic)), 3.5)
  expect_gt(min(as.data.frame(leaky_fit(tissue, adjust_neighbors = FALSE))$statistic), 8)
})

test_that("a leak of a shape that no kernel has leaves the test near its nominal spread", {
  withr::local_seed(7)
  cells <- data.frame(cell_ID = 1:2500, x = runif(2500, 0, 100), y = runif(2500, 0, 100), total = 100)
  cells$cell_type <- sample(c("own", "dim", "bright"), 2500, TRUE, c(0.5, 0.45, 0.05))
  cells$niche <- distance_to(cells, "bright") < 3
  to_bright <- as.matrix(dist(cells[c("x", "y")]))[, cells$cell_type == "bright"]
  leak <- 12 * rowSums(pmax(1 - to_bright / 2.35, 0)) * (cells$cell_type == "own")
  counts <- t(replicate(200, rpois(2500, c(own = 2, dim = 0.5, bright = 40)[cells$cell_type] + leak)))
  dimnames(counts) <- list(1:200, cells$cell_ID)
  z <- as.data.frame(leaky_fit(list(counts = counts, cells = cells)))$statistic
  expect_lt(sqrt(mean(z^2)), 1.3)
})

test_that("without a leak, a niche near bright cells gets an unbiased test", {
  z <- as.data.frame(leaky_fit(leaky_tissue(reach = 0, n_genes = 150)))$statistic
  expect_lt(abs(mean(z)), 3 / sqrt(150))
  expect_equal(sd(z), 1, tolerance = 0.2)
})

test_that("in a few genes cut from a panel, noise is not taken for a leak", {
  tissue <- simulate_tissue(3000, 100, de_fraction = 0, field_sd = 0.1, marker_fraction = 0)
  whole <- de_table(tissue, cell_types = "tumor", targets = rownames(tissue$counts)[1:5])
  part <- de_table(list(counts = tissue$counts[1:5, ], cells = tissue$cells), cell_types = "tumor")
  expect_identical(unique(part$status), "ok")
  expect_lt(max(abs(part$log2_fold_change - whole$log2_fold_change) / whole$se), 1)
})

test_that("with a few look-alike genes and named sizes, a field is not taken for a leak", {
  tissue <- simulate_tissue(2500, 6, cell_types = 3, leakage = 0, marker_fraction = 0)
  fit <- de_fit(tissue, library_size = "size_factor")
  expect_identical(unique(as.data.frame(fit)$status), "ok")
  expect_lt(sum(fit$learned$origins$foreign) / sum(tissue$counts), 0.1)
})

test_that("a rise of all genes beside bright cells is found if the named sizes show that nothing leaks", {
  tissue <- leaky_tissue(reach = 0, n_genes = 40)
  risen <- tissue$cells$cell_type == "own" & tissue$cells$niche
  withr::local_seed(1)
  tissue$counts[, risen] <- tissue$counts[, risen] + rpois(40 * sum(risen), 1)
  expect_equal(mean(as.data.frame(leaky_fit(tissue))$log2_fold_change), log2(1.5), tolerance = 0.05)
})

test_that("a type leaks into another with which it counts as one source", {
  tissue <- leaky_tissue(reach = 1.5, n_genes = 40)
  is_dim <- tissue$cells$cell_type == "dim"
  tissue$cells$cell_type[is_dim] <- paste0("dim_", seq_len(sum(is_dim)) %% (max_sources + 5))
  fit <- leaky_fit(tissue)
  origins <- fit$learned$origins
  expect_length(unique(origins$source[!is_dim]), 1)
  expect_gt(cor(colSums(origins$foreign)[fit$models[[1]]$cells], rowSums(tissue$leak)), 0.95)
  expect_lt(sqrt(mean(as.data.frame(fit)$statistic^2)), 1.3)
})

test_that("a field that all types share misleads it far less than it does the paper's covariate", {
  withr::local_seed(6)
  cells <- data.frame(cell_ID = 1:3000, x = runif(3000), y = runif(3000), total = 100)
  cells$cell_type <- sample(c("own", "dim", "bright"), 3000, TRUE, c(0.3, 0.6, 0.1))
  # The niche is finely scattered, so the field itself gives it no effect.
  cells$niche <- distance_to(cells, "bright") < 0.02
  next_field <- field_stream(cbind(cells$x, cells$y), 0.8, 0.2, 1)
  rates <- c(own = 2, dim = 1, bright = 8)[cells$cell_type]
  counts <- t(replicate(60, rpois(3000, rates * exp(next_field()))))
  dimnames(counts) <- list(1:60, cells$cell_ID)
  bias <- function(...) mean(as.data.frame(leaky_fit(list(counts = counts, cells = cells), ...))$log2_fold_change)
  expect_lt(abs(bias()), abs(bias(formula = ~ niche + RankNorm(otherct_expr), adjust_neighbors = FALSE)) / 3)
})

test_that("one cell type alone is refused, unless no adjustment is asked for", {
  tissue <- de_tissue()
  tissue$cells$cell_type <- "only"
  expect_error(de_table(tissue), "adjust_neighbors = FALSE", class = "smide_error_cell_types")
  expect_false(anyNA(de_table(tissue, spatial = "none", adjust_neighbors = FALSE)$p_value))
})

# Tumor cells are four times as bright as the others, and a quarter of all transcripts move. The niche is beside them.
bright_tissue <- function(...) {
  cells <- simulate_tissue(3000, 1, cell_types = c("tumor", "T", "B"))$cells[c("x", "y", "cell_type")]
  distance <- distance_to(cells, "tumor")
  cells$niche <- ifelse(distance < median(distance), "near", "far")
  tissue <- simulate_tissue(
    cells = cells, n_genes = 120, leakage = 0.25, marker_fraction = 0.5, brightness = 4, field_sd = 0.2, ...
  )
  tissue$cells$total_counts <- NULL
  tissue
}

test_that("beside a bright type, a cell's unchanged genes do not fall, and that type's markers are left out", {
  tissue <- bright_tissue(log2_fold_change = 1)
  tissue$cells$total <- Matrix::colSums(tissue$counts)
  analyze <- function(...) {
    merge(de_table(tissue, cell_types = c("T", "B"), ...), tissue$truth, by = c("cell_type", "target"))
  }
  ours <- analyze()
  is_own <- is.na(ours$marker_of) | ours$marker_of == ours$cell_type
  expect_gt(mean(!is.na(ours$p_value[is_own])), 0.95)
  expect_lt(abs(mean(ours$log2_fold_change.x[is_own & !ours$is_de], na.rm = TRUE)), 0.05)
  expect_lt(mean(!ours$is_de[which(ours$p_adjusted < 0.05)]), 0.12)
  plain <- analyze(adjust_neighbors = FALSE, library_size = "total")
  marker_shift <- function(result) with(result, mean(log2_fold_change.x[which(marker_of == cell_type & !is_de)]))
  expect_lt(marker_shift(plain), -0.15)
  expect_lt(abs(marker_shift(ours)), 0.05)
  expect_lt(abs(marker_shift(analyze(library_size = "total"))), 0.05)

  foreign <- ours[ours$marker_of %in% "tumor", ]
  expect_identical(unique(foreign$status), "leakage")
  expect_identical(unique(foreign$leak_source), "tumor")
  expect_identical(ours$status == "leakage", ours$leak_share > 0.5)
  expect_false("leakage" %in% analyze(max_leak_share = 1, targets = foreign$target[1:3])$status)
})

test_that("the fold change is that of the cell's own expression", {
  tissue <- simulate_tissue(3000, 120,
    cell_types = 3, leakage = 0.25, marker_fraction = 0.5, brightness = 4, field_sd = 0.2
  )
  slope <- function(...) {
    found <- de_table(tissue, cell_types = c("type_2", "type_3"), ...)
    found <- merge(found, tissue$truth, by = c("cell_type", "target"))
    found <- found[found$is_de & is.na(found$marker_of), ]
    coef(lm(log2_fold_change.x ~ 0 + log2_fold_change.y, found))[[1]]
  }
  expect_equal(slope(), 1, tolerance = 0.1)
  expect_lt(slope(adjust_neighbors = FALSE), 0.8)
})

test_that("one bright gene that changes tenfold bends no other, unless the user names the totals", {
  tissue <- simulate_tissue(2000, 100, cell_types = 2, de_fraction = 0, field_sd = 0, leakage = 0)
  withr::local_seed(1)
  odds <- ifelse(tissue$cells$niche == "tumor_bed", 0.25, 0.02)
  tissue$counts <- rbind(tissue$counts, bright = rpois(2000, 150 * tissue$cells$size_factor * odds))
  tissue$cells$total_counts <- Matrix::colSums(tissue$counts)
  shift <- function(...) {
    result <- de_table(tissue, spatial = "none", ...)
    unname(tapply(result$log2_fold_change, result$target == "bright", mean, na.rm = TRUE))
  }
  for (adjust in c(TRUE, FALSE)) {
    found <- shift(adjust_neighbors = adjust)
    expect_lt(abs(found[1]), 0.03)
    expect_equal(found[[2]], log2(0.25 / 0.02), tolerance = 0.1)
  }
  expect_equal(shift(adjust_neighbors = FALSE, library_size = "total_counts")[[1]], log2(1.02 / 1.25), tolerance = 0.1)
})

test_that("types that look alike are named as not measured", {
  alike <- simulate_tissue(1000, 10, cell_types = c("a", "b"), marker_fraction = 0, de_fraction = 0)
  expect_match(summary(de_fit(alike, spatial = "none"))$cautions, "b into a, a into b", all = FALSE)
  distinct <- de_fit(bright_tissue(), spatial = "none", targets = "gene_001")
  expect_false(any(grepl("into", summary(distinct)$cautions)))
})

test_that("the term `leakage` asks for the same leak in both doors", {
  tissue <- de_tissue(n_genes = 30, leakage = 0.3, marker_fraction = 0.5)
  cells <- tissue$cells
  analyze <- function(...) de_fit(tissue, ..., spatial = "none", cell_types = "tumor", max_leak_share = 1)
  fit <- analyze(~ niche + offset(log(total_counts)))
  written <- analyze(~ leakage + niche + offset(log(total_counts)), adjust_neighbors = FALSE)
  expect_equal(as.data.frame(written), as.data.frame(fit))
  pre <- pre_de(
    metadata = cells, cell_type_metadata_colname = "cell_type", sdimx_colname = "x", sdimy_colname = "y",
    split_neighbors_by_colname = "sample", mm_radius = fit$tissue$radius, verbose = FALSE
  )
  by_steps <- function(cells, formula = ~ niche + leakage + offset(log(total_counts))) {
    test_contrasts(suppressMessages(smi_de(tissue$counts, cells, formula, pre_de_obj = pre, verbose = FALSE)))
  }
  steps <- by_steps(cells[cells$cell_type == "tumor", ])
  expect_lt(max(abs(steps$log2_fold_change - as.data.frame(fit)$log2_fold_change) / steps$se), 0.25)
  expect_error(by_steps(cells), "of one type", class = "smide_error_formula")
  expect_error(by_steps(cells, ~ niche * leakage), "term of its own", class = "smide_error_column")
})
