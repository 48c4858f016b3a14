test_that("clear effects are those of the additive model, maximized directly", {
  spots <- mixed_spots(rbind(c(60, 40, 80)), rbind(c(4, 0.25, 2.5)), side = 30)
  table <- as.data.frame(fit_spots(spots, spatial = "none"))
  in_b <- spots$cells$region == "b"
  rates <- function(b) exp(outer(rep(1, 900), b[1:3]) + outer(in_b, b[4:6]))
  means <- function(b) spots$cells$total * rowSums(spots$proportions * rates(b))
  cost <- function(b) -sum(dnbinom(spots$counts[1, ], mu = means(b), size = exp(b[7]), log = TRUE))
  oracle <- optim(c(rep(-3, 3), 0, 0, 0, 2), cost, method = "BFGS", hessian = TRUE, control = list(reltol = 1e-12))
  se <- sqrt(diag(solve(oracle$hessian)))[4:6]
  expect_lt(max(abs(table$log2_fold_change * log(2) - oracle$par[4:6]) / se), 0.2)
  expect_equal(table$se * log(2), se, tolerance = 0.1)
  at_mean_size <- mean(spots$cells$total) * exp(oracle$par[1:3])
  expect_equal(table$mean_count_denominator, at_mean_size, tolerance = 0.03)
  expect_equal(table$mean_count_numerator, at_mean_size * exp(oracle$par[4:6]), tolerance = 0.03)
  expect_equal(sum(table$gene_share), 1)
})

test_that("pure spots give each type's own regression", {
  spots <- mixed_spots(rbind(c(30, 20, 40)), 1.5)
  spots$cells$label <- colnames(spots$proportions)[max.col(spots$proportions, "first")]
  table <- as.data.frame(fit_spots(spots, proportions = "label", spatial = "none", family = "poisson"))
  for (type in table$cell_type) {
    own <- spots$cells$label == type
    oracle <- glm(spots$counts[1, own] ~ region + offset(log(total)), poisson, spots$cells[own, ])
    ours <- unlist(table[table$cell_type == type, c("log2_fold_change", "se")]) * log(2)
    expect_equal(unname(ours), unname(coef(summary(oracle))[2, 1:2]), tolerance = 2e-3)
  }
})

test_that("spots of one type get the field that cells get", {
  spots <- mixed_spots(matrix(30, 4, 3), 1.3, field_sd = 0.4)
  spots$cells$cell_type <- "A"
  field <- list(name = "GP_Matern", k = 60, n_neighbors = 10, shortcuts = FALSE)
  as_spots <- as.data.frame(fit_spots(spots, proportions = "cell_type", spatial = field))
  as_cells <- as.data.frame(fit_spots(spots, proportions = NULL, spatial = field, adjust_neighbors = FALSE))
  columns <- c("log2_fold_change", "se")
  expect_equal(as_spots[columns], as_cells[columns], tolerance = 0.03)
})

test_that("null genes keep their level under a field per type, and only with one", {
  spots <- mixed_spots(rbind(in_turn(120, 60, 2), in_turn(120, 10, 10)), field_sd = 0.5)
  spots$cells$region <- ifelse((spots$cells$x > 9) == (spots$cells$y > 9), "a", "b")
  rate <- function(...) mean(as.data.frame(fit_spots(spots, ...))$p_value < 0.05, na.rm = TRUE)
  expect_gt(rate(spatial = "none"), 0.12)
  expect_lt(rate(), 0.08)
})

test_that("a strong change is found in its own type, in both directions, and not in the others", {
  spots <- mixed_spots(matrix(10, 60, 3), in_turn(60, rep(c(10, 0.02), each = 30)), field_sd = 0.2)
  table <- as.data.frame(fit_spots(spots))
  own <- table[is_own_type(table), ]
  is_up <- own$target %in% paste0("gene", 1:30)
  expect_true(all(own$p_adjusted < 0.01))
  expect_equal(median(own$log2_fold_change[is_up]), log2(10), tolerance = 0.05)
  expect_lt(max(own$log2_fold_change[!is_up]), -2)
  expect_lt(mean(table$p_value[!is_own_type(table)] < 0.05, na.rm = TRUE), 0.1)
})

test_that("a type that makes little of a gene, or that the reference rules out, is not tested", {
  spots <- mixed_spots(rbind(c(100, 1, 20), c(10, 10, 10), 0, 0.01))
  reference <- rbind(gene1 = c(A = 5, B = 5, C = 5), gene2 = c(5, 5, 0.1))
  fit <- fit_spots(spots, reference = reference)
  table <- as.data.frame(fit)
  expect_equal(matrix(table$status, 4), cbind(
    c("ok", "ok", "no_counts", "too_few_counts"), c("minor_source", "ok", "no_counts", "too_few_counts"),
    c("ok", "minor_source", "no_counts", "too_few_counts")
  ))
  expect_identical(is.na(table$p_value), table$status != "ok")
  expect_lt(max(abs(table$gene_share[table$target == "gene1"] - c(100, 1, 20) / 121)), 0.04)
  expect_equal(summary(fit)$cell_types$filtered, c(0, 1, 1))
})

test_that("a level that lacks a type is left out of that type's contrasts, and a rare type altogether", {
  spots <- mixed_spots(matrix(20, 3, 3))
  spots$cells$region[spots$cells$x > 14] <- "c"
  shares <- cbind(spots$proportions, D = rep(c(0.2, 0), c(4, 320)))
  shares[spots$cells$region == "c", "A"] <- 0
  fit <- fit_spots(spots, proportions = shares, spatial = "none")
  expect_equal(fit$groups$status, c("tested", "tested", "tested", "too_few_cells"))
  table <- as.data.frame(fit)
  expect_identical(table$status == "not_estimable", table$cell_type == "A" & table$numerator == "c")
  expect_lt(max(table$se, na.rm = TRUE), 0.5)
})

test_that("many levels, a curve and every kind of field can be fitted", {
  spots <- mixed_spots(rbind(c(20, 10, 10), c(30, 0, 10)), 2, side = 14)
  spots$cells$column <- LETTERS[spots$cells$x]
  expect_equal(sum(as.data.frame(fit_spots(spots, ~column))$status == "ok"), 5 * 14)
  expect_equal(sum(!is.na(as.data.frame(fit_spots(spots, ~ poly(x, 2)))$p_value)), 5)
  for (spatial in c("spde", "bym2", "clusters")) {
    table <- as.data.frame(fit_spots(spots, spatial = spatial))
    expect_lt(max(abs(table$log2_fold_change - 1)[-4] / table$se[-4]), 3)
  }
})

test_that("order, unit, targets, threads, types and checkpoints change no result", {
  spots <- mixed_spots(in_turn(24, 20, 4), in_turn(24, 1.5), side = 12, field_sd = 0.3)
  table <- as.data.frame(fit_spots(spots))
  columns <- c("log2_fold_change", "se", "p_value", "gene_share", "status")
  expect_same <- function(fit, tolerance = 1e-10) {
    other <- as.data.frame(fit)
    rows <- match(paste(other$cell_type, other$target), paste(table$cell_type, table$target))
    expect_equal(other[columns], table[rows, columns], tolerance = tolerance, ignore_attr = TRUE)
  }
  expect_same(fit_spots(spots, targets = c("gene7", "gene2"), cell_types = "B", threads = 2))
  folder <- withr::local_tempdir()
  for (run in 1:2) expect_same(fit_spots(spots, checkpoint = folder))
  squared <- spots$proportions^2
  expect_error(fit_spots(spots, proportions = squared, checkpoint = folder), class = "smide_error_checkpoint")
  spots$cells[c("x", "y")] <- 55 * spots$cells[c("x", "y")]
  expect_same(fit_spots(spots, proportions = 100 * spots$proportions[144:1, 3:1]), 1e-4)
})

test_that("patients are the replicates of a region and of a condition", {
  spots <- mixed_spots(in_turn(90, 30, 6), side = 9, n_sections = 6, section_sd = 0.3)
  spots$cells$patient <- spots$cells$section
  spots$cells$condition <- c("case", "control")[as.integer(spots$cells$section) %% 2 + 1]
  rate <- function(fit, ...) mean(as.data.frame(fit, ...)$p_value < 0.05, na.rm = TRUE)
  fit <- fit_spots(spots, ~ region * condition)
  for (term in c("region", "condition", "region:condition")) expect_lt(rate(fit, term = term), 0.09)
  expect_false(is.null(fit$models[[1]]$fit$model$moderation))
  expect_gt(rate(fit_spots(spots, replicates = FALSE, spatial = "none")), 0.2)
  pooled <- meta_analysis(fit_spots(spots, per_sample = TRUE, spatial = "none"))
  expect_setequal(pooled$cell_type, c("A", "B", "C"))
  expect_s3_class(plot_gene(fit, "gene1", threads = 1), "ggplot")
  expect_s3_class(plot_forest(fit, "gene1", threads = 1), "ggplot")
})

test_that("all that reads a fit works on spots", {
  spots <- mixed_spots(in_turn(12, 20, 4), in_turn(12, 2), side = 14, field_sd = 0.3)
  fit <- fit_spots(spots)
  expect_output(print(summary(fit)), "Spots: +196")
  cells <- gene_on_tissue(fit, fit$models[[1]], "gene1")
  expect_equal(mean(cells$fitted), mean(cells$count), tolerance = 0.05)
  expect_equal(sd(cells$residual), 1, tolerance = 0.25)
  plots <- list(plot_gene(fit, "gene1", threads = 1), plot_expression(fit, "gene1"), plot_dots(fit), plot_volcano(fit))
  for (plot in plots) expect_s3_class(plot, "ggplot")
  expect_error(plot_overlap(fit), class = "smide_error")
  calibration <- check_calibration(fit, n_genes = 60, threads = 1)
  expect_lt(mean(calibration$summary$false_positive_rate), 0.1)
  expect_gt(min(calibration$summary$n_genes), 50)
  file <- withr::local_tempfile(fileext = ".html")
  report(fit, file, threads = 1)
  expect_match(paste(readLines(file), collapse = " "), "sum over the cell types")
})

test_that("what cannot describe spots is refused", {
  spots <- mixed_spots(matrix(5, 3, 3), side = 10)
  expect_error(fit_spots(spots, proportions = -spots$proportions), class = "smide_error_proportions")
  expect_error(fit_spots(spots, reference = cbind(A = c(gene1 = 1), Z = 1)), class = "smide_error_reference")
  expect_error(fit_spots(spots, proportions = NULL, reference = cbind(A = c(gene1 = 1))), "needs `proportions`")
  expect_error(fit_spots(spots, family = "gaussian"), "add up as counts")
  expect_error(fit_spots(spots, ~ region + otherct_expr), "no neighbor variables")
  expect_error(fit_spots(spots, ~ 0 + x), "intercept")
  expect_error(fit_spots(spots, cell_types = "Z"), "a cell type of the proportions")
})
