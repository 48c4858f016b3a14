# The top-level assignments of each R file.
source_definitions <- function() {
  sources <- Sys.glob(test_path("..", "..", "R", "*.R"))
  skip_if(length(sources) == 0, "The sources are not beside the tests")
  lapply(stats::setNames(sources, basename(sources)), function(path) {
    assignments <- Filter(function(code) rlang::is_call(code, "<-"), as.list(parse(path)))
    stats::setNames(lapply(assignments, `[[`, 3), vapply(assignments, function(code) deparse(code[[2]]), ""))
  })
}

# Each use, by one file, of a name that another file defines.
file_uses <- function(files) {
  home <- stats::setNames(rep(names(files), lengths(files)), unlist(lapply(files, names)))
  used <- lapply(files, function(definitions) {
    globals <- lapply(definitions, function(code) codetools::findGlobals(as.function(list(code))))
    intersect(unlist(globals), names(home))
  })
  uses <- data.frame(from = rep(names(files), lengths(used)), name = as.character(unlist(used)))
  uses$to <- unname(home[uses$name])
  uses[uses$from != uses$to, ]
}

# The uses that lie on a cycle: the file that is used reaches the one that uses it.
cyclic_uses <- function(files) {
  uses <- file_uses(files)
  reaches <- matrix(FALSE, length(files), length(files), dimnames = list(names(files), names(files)))
  reaches[cbind(uses$from, uses$to)] <- TRUE
  for (file in names(files)) reaches <- reaches | outer(reaches[, file], reaches[file, ], `&`)
  paste(uses$from, "uses", uses$name, "of", uses$to)[reaches[cbind(uses$to, uses$from)]]
}

test_that("no two files define the same name", {
  defined <- unlist(lapply(source_definitions(), names), use.names = FALSE)
  expect_gt(length(defined), 100)
  expect_identical(defined[duplicated(defined)], character())
})

test_that("no files depend on each other in a cycle", {
  ring <- list(
    a = list(f = quote(function() g())), b = list(g = quote(function() lapply(1, h))), c = list(h = quote(f)),
    d = list(k = quote(function(g) f(g)))
  )
  expect_identical(cyclic_uses(ring), c("a uses g of b", "b uses h of c", "c uses f of a"))
  expect_identical(cyclic_uses(source_definitions()), character())
})

test_that("only the door reaches into the code for the originals, and only the engine's files call Rust", {
  uses <- file_uses(source_definitions())
  is_compat <- function(file) startsWith(file, "compat-")
  expect_identical(unique(uses$from[is_compat(uses$to) & !is_compat(uses$from)]), "spatial-de.R")
  expect_match(uses$from[uses$to == "extendr-wrappers.R"], "^engine")
})
