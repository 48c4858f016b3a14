# What it costs to find out what the data are. Under a minute of CPU.
# Rscript bench/study.R

source("bench/common.R")

resolve <- function(...) suppressMessages(smiDE:::resolve_study(...))

# A million cells with 30 columns of labels and numbers, as one section and as eight stacked under a meaningless name.
cost_of_checks <- function() {
  rows <- lapply(c(1, 8), function(n_samples) {
    cells <- withr::with_seed(1, smiDE:::place_cells(1e6, n_samples))
    names(cells)[3] <- "v7"
    draw <- function(index) if (index <= 15) sample(letters, 1e6, TRUE) else stats::runif(1e6)
    cells[paste0("column", 1:30)] <- withr::with_seed(1, lapply(1:30, draw))
    cells$cell_ID <- paste0("c", seq_len(1e6))
    counts <- Matrix::sparseMatrix(rep(1:100, 1e4), seq_len(1e6), x = 1, dimnames = list(1:100, cells$cell_ID))
    data.frame(Sections = n_samples, `CPU seconds` = cpu_seconds(resolve(counts, cells)), check.names = FALSE)
  })
  print_table(do.call(rbind, rows), "Resolving a million cells")
}

run_jobs(list(study = cost_of_checks))
