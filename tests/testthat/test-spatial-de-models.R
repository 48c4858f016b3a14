fixed <- "~niche + offset(log(library_size))"
four <- de_tissue(n_samples = 4, n_cells = 800)
four$cells <- transform(four$cells,
  treated = sample %in% c("sample_1", "sample_2"), label = toupper(sample), age = as.integer(factor(sample))^2
)
some_samples <- function(n) list(counts = four$counts, cells = four$cells[four$cells$age <= n^2, ])

test_that("the sample terms follow the design", {
  expect_identical(fitted_formula(some_samples(1), sample = "sample"), fixed)
  expect_identical(fitted_formula(four, sample = FALSE), fixed)
  expect_identical(fitted_formula(some_samples(2)), paste(fixed, "+ (1 | sample)"))
  expect_output(print(summary(de_fit(some_samples(2), spatial = "none"))), "these samples only")
  expect_identical(fitted_formula(four), paste(fixed, "+ (1 | sample) + (1 | sample:niche)"))
  expect_match(fitted_formula(four, ~ log(x)), "\\(1 \\| sample\\) \\+ \\(0 \\+ scale\\(log\\(x\\)\\) \\| sample\\)$")
  expect_match(fitted_formula(four, ~treated), "size\\)\\) \\+ \\(1 \\| sample\\)$")
  expect_identical(unique(de_table(four, ~treated, spatial = "none", max_leak_share = 1)$df <= 2), TRUE)
})

test_that("a treatment without replicates is refused", {
  expect_error(de_fit(some_samples(2), ~age), "no replicates", class = "smide_error_design")
})

test_that("a slope does not depend on the predictor's origin", {
  slope <- function(formula) de_table(four, formula, spatial = "none", cell_types = "tumor")[c("se", "p_value")]
  expect_equal(slope(~ I(x + 100)), slope(~x), tolerance = 1e-5)
})

test_that("types that cannot be tested are listed, or refused if they were named", {
  four$cells$niche[four$cells$cell_type == "T cell"] <- "stroma"
  four$cells$cell_type[which(four$cells$cell_type == "tumor")[1:40]] <- "rare"
  fit <- de_fit(four, spatial = "none")
  expect_identical(summary(fit)$cell_types$status, c("constant_predictor", "too_few_cells", "tested"))
  expect_identical(unique(as.data.frame(fit)$cell_type), "tumor")
  expect_identical(unique(de_table(four, spatial = "none", cell_types = "rare")$n_cells), 40L)
  expect_error(de_fit(four, cell_types = c("tumor", "T cell")), "T cell .*does not vary", class = "smide_error")
})

test_that("a term that one type lacks is reported for the others, with their own columns", {
  four$cells$stage <- ifelse(four$cells$cell_type == "tumor", four$cells$x > 0.15, FALSE)
  fit <- de_fit(four, ~ niche + stage)
  shared <- c("cell_type", "target", "overlap_ratio", "n_cells", "field_sd")
  staged <- suppressMessages(as.data.frame(fit, term = "stage"))
  expect_equal(staged[shared], as.data.frame(fit)[shared])
  expect_identical(unique(staged$cell_type[!is.na(staged$p_value)]), "tumor")
  expect_identical(de_fit(four, ~ niche:stage, spatial = "none")$groups$status, c("constant_predictor", "tested"))
})

test_that("per_sample fits each sample without the terms that are constant in it, and can be pooled", {
  four$cells$niche[four$cells$sample == "sample_4"] <- "stroma"
  fit <- de_fit(four, ~ niche + age + (1 | label), per_sample = TRUE, cell_types = "tumor", max_leak_share = 1)
  groups <- summary(fit)$cell_types
  expect_identical(groups$status[groups$cell_type == "tumor"], c(rep("tested", 3), "constant_predictor"))
  expect_identical(unique(na.omit(groups$formula)), fixed)
  expect_identical(unique(meta_analysis(fit)$n_samples), 3L)

  split <- de_table(four,
    per_sample = TRUE, cell_types = "tumor", adjust_neighbors = FALSE, library_size = "total_counts"
  )
  alone <- de_table(some_samples(1), cell_types = "tumor", adjust_neighbors = FALSE, library_size = "total_counts")
  columns <- setdiff(names(alone), "overlap_ratio")
  expect_equal(split[split$sample == "sample_1", columns], alone[columns])
})

test_that("a spatial_model list sets the field, which gets the tissue's coordinates and samples", {
  field <- de_fit(four, spatial = list(name = "GP_Matern", k = 40), targets = "gene_1")$models[[1]]$fit$model$field
  expect_equal(nrow(field$geometry$nodes), 40, tolerance = 0.05)
  expect_identical(nlevels(field$sample), 4L)
})
