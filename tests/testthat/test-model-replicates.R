# Six sections: each from its own subject in `donor`, or two from each subject in `pair`.
six <- de_tissue(n_samples = 6, n_cells = 1200, sample_sd = 0.3)
section <- as.integer(factor(six$cells$sample))
six$cells <- transform(six$cells, treated = section > 3, code = letters[section], pair = LETTERS[(section + 1) %/% 2])
sections <- function(kept) list(counts = six$counts, cells = six$cells[section %in% kept, ])
quick <- function(tissue, formula, ...) {
  de_fit(tissue, formula, spatial = "none", cell_types = "tumor", adjust_neighbors = FALSE, ...)
}
model_of <- function(...) quick(..., targets = "gene_1")$models[[1]]$fit$model
roles <- function(...) vapply(model_of(...)$random, `[[`, "", "role")

test_that("every term gets its replicates, whatever the order of the terms", {
  first <- quick(six, ~ niche * treated)
  second <- quick(six, ~ treated * niche)
  for (term in c("niche", "treated")) {
    columns <- c("log2_fold_change", "se", "df", "p_value")
    expect_equal(
      as.data.frame(second, term = term)[columns], as.data.frame(first, term = term)[columns],
      tolerance = 1e-4
    )
  }
  expect_equal(summary(second)$replicates[-1], data.frame(
    term = c("treated", "niche", "treated:niche"), unit = "section", n_units = 6L
  ))
  expect_identical(roles(six, ~ treated + niche * x), paste0("section", c("", ":niche", ":x", ":niche:x")))
})

test_that("the added terms give the fit of lmer()", {
  skip_if_not_installed("lme4")
  fit <- quick(six, ~ treated + niche, family = "gaussian", library_size = "total_counts")
  found <- as.data.frame(fit, term = "niche")
  cells <- transform(six$cells, scaled = six$counts[1, ] * mean(total_counts) / total_counts)
  cells <- cells[cells$cell_type == "tumor" & cells$total_counts > 0, ]
  oracle <- suppressMessages(lme4::lmer(scaled ~ treated + niche + (1 | sample) + (1 | sample:niche), cells))
  expect_close(c(found$difference[1], found$difference_se[1]), coef(summary(oracle))[3, 1:2], 1e-3)
})

test_that("the user's random terms add to ours and are not repeated, and opting out is explicit", {
  expect_identical(roles(six, ~ niche + (1 | code)), c("section", "section:niche"))
  expect_identical(roles(six, ~ niche + (1 | sample) + (1 | code:niche)), c("section", "section:niche"))
  expect_identical(roles(six, ~ niche + (1 + niche | sample)), "user")
  expect_identical(roles(six, ~ x + (1 + x | sample)), "user")
  expect_identical(roles(six, ~ niche + (1 | treated)), c("user", "section", "section:niche"))
  expect_identical(roles(six, ~ niche + code), "section:niche")
  expect_identical(roles(six, ~ niche + (1 | sample), replicates = FALSE), "user")
  expect_output(print(quick(six, ~niche, replicates = FALSE)), "replicates = FALSE")
})

test_that("subjects are the replicates if there are enough, and otherwise their sections are", {
  expect_identical(roles(six, ~niche, subject = "pair"), c("subject", "section", "subject:niche"))
  expect_true(all(as.data.frame(quick(six, ~niche, subject = "pair"))$df <= 2, na.rm = TRUE))
  two <- quick(sections(1:4), ~niche, subject = "pair")
  expect_identical(summary(two)$replicates$unit, "section")
  expect_output(print(two), "these subjects only")
  expect_output(print(quick(sections(1:2), ~niche)), "these samples only")
  expect_identical(summary(quick(six, ~niche))$scope, character())
})

test_that("pieces of tissue in which a term is constant are its replicates", {
  cells <- six$cells
  units <- units_in_rows(study_units(list(piece = section), NULL, "sample"), seq_along(section))
  replicates <- function(formula) build_model(parse_formula(formula), cells, units = units)$replicates
  expect_identical(replicates(~ treated + niche)$unit, c("piece", "cell"))
  # Two cores that touch are one piece, and still two replicates.
  cores <- combination_codes(list(section, cells$y > stats::median(cells$y)))
  units$piece$codes <- combination_codes(list(replace(cores, cores == 7, 6L)))
  expect_identical(replicates(~treated)$unit, "piece")
})

test_that("a comparison between samples without replicates gets its cause, and no p-value", {
  expect_error(quick(six, ~ treated + sample), "Remove `sample`", class = "smide_error_design")
  expect_error(quick(sections(3:4), ~treated), "no replicates", class = "smide_error_design")
  fit <- quick(sections(3:4), ~ niche * treated, max_overlap_ratio = Inf)
  for (comparison in c("pairwise", "joint")) {
    between <- as.data.frame(fit, comparison, "treated")
    expect_true(all(between$status == "no_replicates" & is.na(between$p_value)))
    expect_false(anyNA(as.data.frame(fit, comparison, "niche")$p_value))
  }
  named <- quick(sections(3:4), ~ niche * sample, max_overlap_ratio = Inf)
  expect_false(anyNA(as.data.frame(named, term = "sample")$p_value))
})
