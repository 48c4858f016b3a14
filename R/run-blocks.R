# Blocks of genes: the unit in which counts are read from disk, sent to workers and saved in a checkpoint.

# A block spans at most this many cell-gene pairs, which bounds the memory that its copy of the counts takes.
max_block_pairs <- 1.28e8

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

is_on_disk <- function(counts) inherits(counts, c("DelayedMatrix", "IterableMatrix"))

# Each block costs a setup worth a few genes, so blocks are as large as memory allows. To be shared out or saved
# they are `small`: their size then grows as the root of the number of genes, and so does their number.
split_genes <- function(genes, n_cells, small) {
  size <- min(max(16, max_block_pairs %/% n_cells), if (small) ceiling(2 * sqrt(length(genes))))
  n_blocks <- ceiling(length(genes) / size)
  unname(split(genes, ceiling(seq_along(genes) * n_blocks / length(genes))))
}

# The rows `genes` of the counts as a dgCMatrix, without the cells' names, which would outweigh a sparse block.
read_genes <- function(counts, genes) {
  names <- rownames(counts)[genes]
  dimnames(counts) <- list(NULL, NULL)
  block <- counts[genes, , drop = FALSE]
  if (inherits(block, "DelayedMatrix") && !DelayedArray::is_sparse(block)) {
    # DelayedArray's own coercion of a dense array turns NA into 0.
    grid <- DelayedArray::colAutoGrid(block)
    block <- bind_cell_blocks(DelayedArray::blockApply(block, as_sparse, grid = grid, BPPARAM = NULL))
  } else if (is_on_disk(block)) {
    block <- methods::as(block, "dgCMatrix")
  }
  block@Dimnames <- list(names, NULL)
  block
}

# Joins `dgCMatrix` blocks side by side with one copy, where `cbind()` makes one per block.
bind_cell_blocks <- function(blocks) {
  if (length(blocks) == 1) {
    return(blocks[[1]])
  }
  joined <- function(part) unlist(lapply(blocks, part), use.names = FALSE)
  sizes <- joined(function(block) diff(block@p))
  methods::new("dgCMatrix",
    i = joined(function(block) block@i), p = c(0L, cumsum(sizes)), x = joined(function(block) block@x),
    Dim = c(nrow(blocks[[1]]), length(sizes))
  )
}

# `visit(block)` for dgCMatrix blocks that together hold each of the `genes`, in order.
lapply_gene_blocks <- function(counts, visit, genes = seq_len(nrow(counts))) {
  lapply(split_genes(genes, ncol(counts), small = TRUE), function(rows) visit(read_genes(counts, rows)))
}

# Returns a list with `job(counts, rows, shared, threads, advance)` for each block of `genes`. There `counts` is a
# dgCMatrix whose `rows` are the block, and `advance(share)` reports how much of the block is done. `job` must be a
# function of this package and `shared` plain data, so that a worker is sent nothing else. A checkpoint is tied to
# the counts and to `inputs`: what `shared` was made from, which unlike it is the same on every machine.
run_blocks <- function(counts, genes, job, shared, inputs, runner, call = caller_env()) {
  small <- is_on_disk(counts) || !is.null(runner$param) || !is.null(runner$checkpoint)
  blocks <- split_genes(genes, ncol(counts), small)
  checkpoint <- if (!is.null(runner$checkpoint)) {
    open_checkpoint(runner$checkpoint, list(lapply_gene_blocks(counts, fingerprint, genes), inputs), call)
  }
  results <- lapply(seq_along(blocks), function(block) if (!is.null(checkpoint)) load_block(checkpoint, block))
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
  results[pending] <- if (is.null(runner$param)) {
    lapply(seq_along(pending), function(k) run_block(task(pending[k]), work, function(share) show(k - 1 + share)))
  } else if (length(pending) > 0) {
    run_on_workers(pending, task, work, runner$param, show, call)
  }
  results
}

run_block <- function(task, work, advance = function(share) NULL) {
  result <- work$job(task$counts, task$rows, work$shared, work$threads, advance)
  if (!is.null(work$checkpoint)) save_block(work$checkpoint, task$block, result)
  result
}

# A block is read only when a worker is free for it.
run_on_workers <- function(pending, task, work, param, show, call) {
  n_sent <- 0
  next_task <- function() {
    n_sent <<- n_sent + 1
    show(max(0, min(n_sent - BiocParallel::bpnworkers(param), length(pending))))
    if (n_sent <= length(pending)) task(pending[n_sent])
  }
  run_all <- function() {
    # foreach back ends cannot iterate, so they get all the blocks at once.
    if (inherits(param, "DoparParam")) {
      return(BiocParallel::bplapply(lapply(pending, task), run_block, work = work, BPPARAM = param))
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
