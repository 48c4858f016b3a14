study <- model_study()
formula <- ~ niche + RankNorm(depth) + offset(log(total))

test_that("cells with a missing label or no counts are left out before anything is ranked", {
  damaged <- study
  damaged$cells$niche[1:2] <- c(NA, "")
  damaged$cells$total[3] <- 0
  expect_message(
    expect_message(fit <- fit_study(damaged, formula), "2 cells with a missing value in `niche`"),
    "1 cell with no counts"
  )
  clean <- list(counts = study$counts, cells = study$cells[-(1:3), ])
  expect_equal(without_timings(results(fit)), without_timings(results(fit_study(clean, formula))))
})

test_that("a factor's coding ignores unused levels, ordering and options(contrasts)", {
  expected <- without_timings(results(fit_study(study, formula)))
  withr::local_options(contrasts = c("contr.sum", "contr.poly"))
  study$cells$niche <- ordered(study$cells$niche, c("unused", "core", "edge", "stroma"))
  expect_equal(without_timings(results(fit_study(study, formula))), expected)
})

test_that("text is sorted in the same way in every locale", {
  withr::local_collate("C")
  expect_equal(levels(as_model_factor(c("Tumor", "stroma", "B", "b", "a"))), c("a", "b", "B", "stroma", "Tumor"))
  expect_equal(levels(as_model_factor(c(10, 2, 1e5))), c("2", "10", "100000"))
})

test_that("odd names and levels stay text", {
  study$cells$`my {niche}` <- c(core = "a/b - c", edge = "50% `x`", stroma = "\u00e9tr\u00e9")[study$cells$niche]
  odd <- one_table(fit_study(study, ~ `my {niche}` + offset(log(total))), "one.vs.rest")
  plain <- one_table(fit_study(study, ~ niche + offset(log(total))), "one.vs.rest")
  expect_equal(odd$contrast, paste(c("50% `x`", "a/b - c", "\u00e9tr\u00e9"), "vs. avg.rest"))
  expect_equal(odd$term, rep("my {niche}", 3))
  expect_equal(odd$p.value, plain$p.value[c(2, 1, 3)])
})

test_that("objects outside the metadata can be arguments but not predictors", {
  degree <- 2
  outside <- study$cells$depth
  expect_equal(nrow(coefficient_rows(fit_study(study, ~ poly(depth, degree)))), 3)
  expect_error(fit_study(study, ~outside), "not a column", class = "smide_error_column")
  expect_error(fit_study(study, ~ I(depth * outside)), "not a column")
})

test_that("unusable variables are refused with their cause", {
  study$cells$same <- "a"
  study$cells$text <- format(study$cells$depth)
  study$cells$nested <- as.list(study$cells$depth)
  expect_error(fit_study(study, ~nich), "Did you mean \"niche\"")
  expect_error(fit_study(study, ~ RankNorm(otherct_expr)), "need `pre_de_obj`")
  expect_error(fit_study(study, ~ niche + same), "single value \"a\"", class = "smide_error_design")
  expect_error(fit_study(study, ~ niche + (1 | same)), "single value")
  expect_error(fit_study(study, ~text), "look like numbers")
  expect_error(fit_study(study, ~nested), "one number or label per cell")
  expect_error(fit_study(study, ~ log(z)), "infinite or undefined")
  expect_error(fit_study(study, ~ log(niche)), "Cannot evaluate `log\\(niche\\)`")
  expect_error(fit_study(study, ~ mean(depth)), "one value per cell")
  expect_error(fit_study(study, ~ z + offset(niche)), "one number per cell")
  expect_error(fit_study(study, ~ z + offset(total)), "not a logarithm", class = "smide_error_formula")
  study$cells$niche[-1] <- NA
  expect_error(fit_study(study, ~niche), "at least 3 cells")
})
