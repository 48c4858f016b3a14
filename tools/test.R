# Runs every kind of test against the installed package, and ends with one line of totals.
# Arguments choose among the kinds: Rust, R, Examples and Vignettes.
#
# With CI=true, a test that is skipped for want of an R package fails, unless SMIDE_UNAVAILABLE
# names that package (several are separated by spaces).

outcomes <- function(passed = 0, failed = 0, skipped = 0) {
  c(passed = passed, failed = failed, skipped = skipped)
}

run_rust <- function() {
  arguments <- "test --release --locked --quiet --no-fail-fast --manifest-path src/rust/Cargo.toml -p smide-core"
  output <- suppressWarnings(system2("cargo", arguments, stdout = TRUE))
  writeLines(output)
  totals <- grep("^test result:", output, value = TRUE)
  count <- function(word) sum(as.numeric(sub(paste0(".* ([0-9]+) ", word, ";.*"), "\\1", totals)))
  # A build that fails prints no totals.
  outcomes(count("passed"), max(count("failed"), !is.null(attr(output, "status"))), count("ignored"))
}

# Whether testthat skipped `test` because a package that should be there is not. One that is too old for it is no fault.
lacks_package <- function(test) {
  reasons <- vapply(Filter(function(result) inherits(result, "expectation_skip"), test), conditionMessage, "")
  absent <- grep("cannot be loaded|is not installed", reasons, value = TRUE)
  excused <- scan(text = Sys.getenv("SMIDE_UNAVAILABLE"), what = "", quiet = TRUE)
  any(vapply(strsplit(absent, "[^[:alnum:].]+"), function(words) !any(words %in% excused), logical(1)))
}

run_r <- function() {
  tests <- as.data.frame(testthat::test_dir(
    "tests/testthat",
    package = "smiDE", load_package = "installed", reporter = "summary", stop_on_failure = FALSE
  ))
  unexcused <- Sys.getenv("CI") == "true" & vapply(tests$result, lacks_package, logical(1))
  if (any(unexcused)) {
    message(paste("Failed, because a package is missing:", tests$test[unexcused], collapse = "\n"))
  }
  failed <- tests$failed > 0 | tests$error | unexcused
  outcomes(sum(!failed & !tests$skipped), sum(failed), sum(!failed & tests$skipped))
}

# Calls `run(file)` on each file, in a new R process and a folder of its own, and shows what failures print.
run_files <- function(files, run) {
  passed <- vapply(normalizePath(files), function(file) {
    log <- tempfile()
    problem <- try(callr::r(run, list(file), wd = withr::local_tempdir(), stdout = log, stderr = "2>&1"))
    passed <- !inherits(problem, "try-error")
    writeLines(c(if (!passed) readLines(log), paste0(basename(file), ": ", if (passed) "ok" else "FAILED")))
    passed
  }, logical(1))
  outcomes(sum(passed), sum(!passed))
}

run_examples <- function() {
  pages <- Filter(function(page) any(startsWith(readLines(page), "\\examples")), Sys.glob("man/*.Rd"))
  run_files(pages, function(page) {
    library(smiDE)
    tools::Rd2ex(page, "example.R")
    source("example.R", echo = TRUE)
    TRUE
  })
}

run_vignettes <- function() {
  run_files(Sys.glob("vignettes/*.Rmd"), function(vignette) {
    rmarkdown::render(vignette, output_dir = ".", intermediates_dir = ".", knit_root_dir = getwd(), envir = globalenv())
  })
}

Sys.setenv(NOT_CRAN = "true")
kinds <- list(Rust = run_rust, R = run_r, Examples = run_examples, Vignettes = run_vignettes)
chosen <- if (length(commandArgs(TRUE)) > 0) match.arg(commandArgs(TRUE), names(kinds), TRUE) else names(kinds)
totals <- rowSums(vapply(chosen, function(kind) {
  cat("\n==", kind, "==\n")
  kinds[[kind]]()
}, outcomes()))
cat(sprintf("\n%d passed, %d failed, %d skipped\n", totals[["passed"]], totals[["failed"]], totals[["skipped"]]))
quit(status = as.integer(totals[["failed"]] > 0))
