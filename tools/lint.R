# Runs lintr on all R code in the repository, and fails on any finding.

# lintr takes a function for undefined unless it is attached, as these are when their callers run.
library(smiDE)
library(testthat)
invisible(source_test_helpers("tests/testthat", env = attach(NULL, name = "helpers")))
for (file in Sys.glob(c("bench/common.R", "validation/common.R"))) {
  sys.source(file, as.environment("helpers"))
}

folders <- c("R", "tests", "bench", "validation", "tools", "vignettes", "inst", "data-raw")
findings <- lapply(list.files(folders, "[.](R|Rmd)$", recursive = TRUE, full.names = TRUE), lintr::lint)
for (found in findings[lengths(findings) > 0]) {
  print(found)
}
cat("lintr:", sum(lengths(findings)), "findings in", length(findings), "files\n")
quit(status = as.integer(any(lengths(findings) > 0)))
