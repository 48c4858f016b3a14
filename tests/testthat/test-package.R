test_that("no two files define the same name", {
  sources <- Sys.glob(test_path("..", "..", "R", "*.R"))
  skip_if(length(sources) == 0, "The sources are not beside the tests")
  assignments <- Filter(function(code) rlang::is_call(code, "<-"), unlist(lapply(sources, parse)))
  defined <- vapply(assignments, function(code) deparse(code[[2]]), "")
  expect_gt(length(defined), 100)
  expect_identical(defined[duplicated(defined)], character())
})
