# The default spatial_de() with its table on real genes, against the first release, in one run.
#
# The predictor is three niches from find_niches(). Times are CPU seconds on one thread, the median of three runs in
# turn, each in a fresh process. The release is built from this repository's history into build/, unless
# SMIDE_RELEASE_LIBRARY names a library that holds it.
#
# Jobs: xenium_breast, cosmx_lung.

source("bench/common.R")

# It runs in a process of its own, since one process cannot load two builds. The first call loads all that is needed.
time_default_call <- function(tissue, library) {
  loadNamespace("smiDE", lib.loc = library)
  analyze <- function(...) {
    as.data.frame(suppressMessages(smiDE::spatial_de(tissue$counts, ~niche, tissue$cells, threads = 1, ...)))
  }
  analyze(targets = rownames(tissue$counts)[1:2])
  table <- NULL
  time <- system.time(table <- analyze())
  tested <- unique(table[!is.na(table$p_value), c("cell_type", "target")])
  c(seconds = time[["user.self"]] + time[["sys.self"]], pairs = nrow(tested))
}

time_build <- function(tissue, library) {
  worker <- parallel::makePSOCKcluster(1)
  on.exit(parallel::stopCluster(worker))
  parallel::clusterCall(worker, time_default_call, tissue, library)[[1]]
}

compare_builds <- function(name) {
  tissue <- read_shared(name)
  tissue$cells$niche <- smiDE::find_niches(tissue$cells, k = 3, threads = 1)
  libraries <- c(release_library(), dirname(find.package("smiDE")))
  runs <- replicate(3, vapply(libraries, time_build, numeric(2), tissue = tissue))
  costs <- apply(runs, 1:2, stats::median)
  per_pair <- 1000 * costs["seconds", ] / costs["pairs", ]
  print_table(title = name, data.frame(
    Build = c(release_commit, "Present"), `Tested pairs` = costs["pairs", ], Seconds = costs["seconds", ],
    `ms per pair` = per_pair, `Times faster` = per_pair[1] / per_pair, check.names = FALSE
  ))
}

run_jobs(list(
  xenium_breast = function() compare_builds("xenium_breast"), cosmx_lung = function() compare_builds("cosmx_lung")
))
