# From the spots to the table, in blocks of genes.

# Without `attribute` the model is the paper's, and with `small_sample = FALSE` so is the inference: maximum
# likelihood and z tests. `reference` has a row for each of the `genes`.
run_ctsv <- function(counts, genes, spots, patterns, adjust_mixing, small_sample = TRUE, runner = block_runner(1L),
                     call = caller_env(), attribute = FALSE, reference = NULL) {
  problem <- ctsv_problem(spots, patterns, adjust_mixing, small_sample, call, attribute)
  for (note in covariate_note(problem$unused_covariates)) inform_smide("{note}", "covariates")
  inputs <- list(spots[names(spots) != "bending"], problem$options, patterns, attribute)
  blocks <- run_blocks(counts, genes, test_ctsv_block, problem, inputs, runner, call)
  fits <- lapply(seq_along(problem$strata), function(stratum) do.call(Map, c(c, lapply(blocks, `[[`, stratum))))
  result <- ctsv_results(fits, problem, spots, rownames(counts)[genes], patterns, reference)
  report_untested(result)
  result
}

# The job for `run_blocks()`.
test_ctsv_block <- function(counts, rows, problem, threads, advance) {
  engine <- if (problem$attribute) engine_attribution else engine_ctsv
  engine(problem, counts, rows, threads, advance, call = NULL)
}
