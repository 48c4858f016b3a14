# Blocks of genes: the unit in which counts are read from disk, sent to workers and saved in a checkpoint.

# How to run the blocks, from the user's arguments. A worker process has one thread unless it is given more.
block_runner <- function(threads = NULL, param = NULL, checkpoint = NULL, verbose = FALSE, call = caller_env()) {
  if (!is.null(param) && !inherits(param, "BiocParallelParam")) {
    abort_smide("{.arg BPPARAM} must come from BiocParallel; it is {describe_value(param)}.", "argument", call = call)
  }
  check_flag(verbose, "verbose", call = call)
  list(
    threads = resolve_threads(threads %||% if (!is.null(param)) 1L, call = call),
    param = param,
    checkpoint = if (!is.null(checkpoint)) checkpoint_folder(checkpoint, call),
    verbose = verbose && can_show_progress()
  )
}

# The `runner` with its checkpoint opened as `store`. That is tied to all the counts, to the `genes` that are tested,
# and to `inputs`: what the models were made from, which unlike them is the same on every machine.
start_run <- function(runner, counts, genes, inputs, call = caller_env()) {
  if (!is.null(runner$checkpoint) && is.null(runner$store)) {
    blocks <- lapply_cell_blocks(counts, function(block, cells) fingerprint(block), split = TRUE)
    analysis <- list(blocks, genes, inputs)
    runner$store <- open_checkpoint(runner$checkpoint, analysis, call)
  }
  runner
}

# The plain data that `compute()` returns, or its copy in the checkpoint of a started `runner`.
run_stage <- function(runner, name, compute) {
  if (is.null(runner$store)) {
    return(compute())
  }
  load_part(runner$store, name) %||% save_part(runner$store, name, compute())
}

# Returns a list with `job(counts, rows, shared, threads, advance)` for each block of `genes`. There `counts` is a
# dgCMatrix whose `rows` are the block, and `advance(share)` reports how much of the block is done. `job` must be a
# function of this package and `shared` plain data, so that a worker is sent nothing else. `inputs` are for
# `start_run()`, unless the run has been started.
run_blocks <- function(counts, genes, job, shared, inputs = NULL, runner, call = caller_env()) {
  blocks <- split_genes(genes, ncol(counts), small = !is.null(runner$param) || !is.null(runner$checkpoint))
  checkpoint <- start_run(runner, counts, genes, inputs, call)$store
  results <- lapply(block_name(seq_along(blocks)), function(name) if (!is.null(checkpoint)) load_part(checkpoint, name))
  pending <- which(vapply(results, is.null, TRUE))
  if (runner$verbose && length(pending) < length(blocks)) {
    inform_smide("Resuming with {length(pending)} of {length(blocks)} block{?s} left to fit.", "progress")
  }

  bar <- if (runner$verbose) cli::cli_progress_bar("Fitting genes", total = 1e3, auto_terminate = FALSE)
  show <- function(n_done) if (runner$verbose) cli::cli_progress_update(id = bar, set = 1e3 * n_done / length(pending))
  task <- function(block) {
    rows <- blocks[[block]]
    if (is_on_disk(counts) || !is.null(runner$param)) {
      return(list(block = block, counts = read_genes(counts, rows), rows = seq_along(rows)))
    }
    list(block = block, counts = counts, rows = rows)
  }
  work <- list(job = job, shared = shared, threads = runner$threads, checkpoint = checkpoint)
  if (length(pending) > 1) {
    work$run <- rlang::hash(list(Sys.getpid(), Sys.time()))
    withr::defer(forget_models())
  }
  results[pending] <- if (is.null(runner$param)) {
    lapply(seq_along(pending), function(k) run_block(task(pending[k]), work, function(share) show(k - 1 + share)))
  } else if (length(pending) > 0) {
    run_on_workers(pending, task, work, runner$param, show, call)
  }
  results
}

run_block <- function(task, work, advance = function(share) NULL) {
  result <- with_kept_models(work$run, work$job(task$counts, task$rows, work$shared, work$threads, advance))
  if (!is.null(work$checkpoint)) save_part(work$checkpoint, block_name(task$block), result)
  result
}

# A block is read only when a worker is free for it. For batchtools, BiocParallel asks for all the blocks before it
# submits a job, but saves each to the registry's folder before it asks for the next.
run_on_workers <- function(pending, task, work, param, show, call) {
  n_sent <- 0
  next_task <- function() {
    n_sent <<- n_sent + 1
    show(max(0, min(n_sent - BiocParallel::bpnworkers(param), length(pending))))
    if (n_sent <= length(pending)) task(pending[n_sent])
  }
  run_all <- function() {
    # foreach back ends cannot iterate, so they get the blocks in waves of one per worker.
    if (inherits(param, "DoparParam")) {
      return(do.call(c, lapply(in_runs(pending, max(1, BiocParallel::bpnworkers(param))), function(wave) {
        BiocParallel::bplapply(lapply(wave, function(block) next_task()), run_block, work = work, BPPARAM = param)
      })))
    }
    results <- BiocParallel::bpiterate(next_task, run_block, work = work, BPPARAM = param)
    # With batchtools a job that fails raises nothing: it leaves NULL, and its error in an attribute.
    if (length(attr(results, "errors")) > 0) stop(attr(results, "errors")[[1]])
    results
  }
  withCallingHandlers(
    withr::with_preserve_seed(run_all()),
    error = function(condition) {
      abort_smide(
        c(
          "A worker of {.arg BPPARAM} failed, or was killed.",
          x = "{conditionMessage(condition)}",
          i = if (!is.null(work$checkpoint)) "Finished blocks are in the checkpoint; the same call resumes."
        ),
        "worker",
        call = call
      )
    }
  )
}
