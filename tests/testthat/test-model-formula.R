describe_random <- function(formula) {
  vapply(parse_formula(formula)$random, function(term) {
    effects <- c(attr(term$effects, "intercept"), labels(term$effects))
    bar <- if (term$correlated) "|" else "||"
    paste(paste(effects, collapse = " + "), bar, paste(names(term$group), collapse = ":"))
  }, "")
}

test_that("random terms are taken out wherever they stand, and nesting is expanded", {
  formula <- ~ (1 | a / b) + x * f + ((0 + x || c)) - 1 + offset(log(n)) + (x | a:d)
  expect_equal(describe_random(formula), c("1 | a", "1 | a:b", "0 + x || c", "1 + x | a:d"))
  fixed <- parse_formula(formula)$fixed
  expect_equal(labels(fixed), c("x", "f", "x:f"))
  expect_equal(attr(fixed, "intercept"), 0)
  expect_length(attr(fixed, "offset"), 1)
})

test_that("a formula may have only random terms, or be text", {
  expect_equal(attr(parse_formula(~ (1 | a))$fixed, "intercept"), 1)
  expect_equal(attr(parse_formula(~ (1 | a) - 1)$fixed, "intercept"), 0)
  expect_equal(labels(parse_formula("~ `my niche` + I(a | b)")$fixed), c("`my niche`", "I(a | b)"))
})

test_that("malformed formulas name their fault", {
  expect_error(parse_formula(y ~ niche), "one-sided", class = "smide_error_formula")
  expect_error(parse_formula(~ niche + 1 | sample), "misplaced random term", class = "smide_error_formula")
  expect_error(parse_formula(~ niche * (1 | sample)), "misplaced random term")
  expect_error(parse_formula(~ (1 | 1)), "grouping variable")
  expect_error(parse_formula(~.), "must name its predictors")
  expect_error(parse_formula("niche"), "must be a formula")
  expect_error(parse_formula(~ niche + 2), "not valid")
})
