# Tests the rows `genes` of `counts` under `problem`, which `ctsv_problem()` makes and all genes share.
#
# Returns one list per stratum, of vectors that run gene after gene, so `Map(c, ...)` joins blocks of genes.
# A gene has one `status`; for each tested type `p_x`, `p_y`, `p_value`, the best `pattern` and its `slopes`,
# padded to the widest pattern; and for each pattern `log_likelihood`, `dispersion`, `dropout`, `df` and
# `iterations`. `details` adds the Wald `statistics`, two for each type within each pattern.
engine_ctsv <- function(problem, counts, genes, threads = 1L, verbose = FALSE, details = FALSE, call = caller_env()) {
  arguments <- list(
    counts = sparse_slots(counts), genes = as.integer(genes), strata = problem$strata, options = problem$options,
    details = details
  )
  progress <- engine_progress(verbose, "Testing genes", length(genes) * length(problem$strata))
  call_engine(rust_ctsv, arguments, threads, progress, call = call)
}

# The same for a problem whose strata have `shapes`. For each tested type a gene has `p_x`, `p_y`, `p_value`, its
# p-value before any type had a surface (`p_alone`), the `strongest` pattern, the strongest `pattern` of at most two
# columns with its two `slopes`, `is_minor` and `has_surface`.
# `surfaces` holds the coefficients of those that exist.
engine_attribution <- function(problem, counts, genes, threads = 1L, verbose = FALSE, call = caller_env()) {
  arguments <- list(counts = sparse_slots(counts), genes = as.integer(genes), strata = problem$strata)
  progress <- engine_progress(verbose, "Testing genes", length(genes) * length(problem$strata))
  call_engine(rust_ctsv_attribution, arguments, threads, progress, call = call)
}

# The Cauchy combination of each column of `p_values`, without those that are missing.
combine_dependent <- function(p_values) {
  call_engine(rust_cauchy_combination, list(p_values = as.double(p_values), n_rows = nrow(p_values)))$p_values
}
