# How far the GP's shortcuts move the estimates of real genes, in standard errors of the fit without them.
#
# Both fits are spatial_de() on three niches from find_niches(), and all contrasts with a p-value in both count.
#
# Jobs: xenium_breast, cosmx_lung, merfish_lung.

source("bench/common.R")
library(smiDE)

compare_shortcuts <- function(name) {
  tissue <- read_shared(name)
  tissue$cells$niche <- find_niches(tissue$cells, k = 3)
  analyze <- function(spatial) {
    as.data.frame(suppressMessages(spatial_de(tissue$counts, ~niche, tissue$cells, spatial = spatial)))
  }
  quick <- analyze("gp")
  full <- analyze(list(name = "GP_Matern", shortcuts = FALSE))
  stopifnot(identical(quick$target, full$target))
  gap <- abs(quick$log2_fold_change - full$log2_fold_change) / full$se
  both <- is.finite(gap + quick$p_value + full$p_value)
  print_table(title = name, data.frame(
    Contrasts = sum(both), `Median gap` = stats::median(gap[both]), `95% of gaps` = stats::quantile(gap[both], 0.95),
    `Share under 0.25` = mean(gap[both] < 0.25), `Median ratio of SEs` = stats::median((quick$se / full$se)[both]),
    `p < 0.05` = sum(quick$p_value[both] < 0.05), `Without shortcuts` = sum(full$p_value[both] < 0.05),
    check.names = FALSE
  ))
}

tissues <- c("xenium_breast", "cosmx_lung", "merfish_lung")
run_jobs(lapply(stats::setNames(nm = tissues), function(name) function() compare_shortcuts(name)))
