# The way into Rust. Only the files `engine*.R` call the generated `rust_*()` functions.

# Calls `entry` with the named list `arguments`. `progress` is from `engine_progress()`.
call_engine <- function(entry, arguments, threads = 1L, progress = NULL, call = caller_env()) {
  shown <- is.list(progress) && can_show_progress()
  bar <- if (shown) cli::cli_progress_bar(progress$name, total = progress$total, auto_terminate = FALSE)
  arguments$threads <- as.integer(threads)
  arguments$poll <- function(done) {
    tryCatch(
      {
        if (shown) cli::cli_progress_update(id = bar, set = done)
        if (is.function(progress)) progress(done)
        Sys.sleep(0) # lets R see a pending Ctrl-C
        TRUE
      },
      interrupt = function(condition) FALSE
    )
  }
  answer <- entry(arguments)
  switch(answer[["error"]] %||% "none",
    none = answer$value,
    interrupted = rlang::interrupt(),
    invalid = abort_smide("{answer$message}", "input", call = call),
    abort_smide(c("The engine failed: {answer$message}", i = "This is a bug in smiDE."), "internal", call = call)
  )
}

# `verbose = TRUE` asks for a bar with the time left. A caller with a bar of its own passes a function instead,
# which is told the share that is done.
engine_progress <- function(verbose, name, total) {
  if (is.function(verbose)) {
    return(function(done) verbose(done / max(total, 1)))
  }
  if (verbose) list(name = name, total = total)
}

# The slots of a `dgCMatrix`, which Rust borrows without a copy.
sparse_slots <- function(x) {
  list(n_rows = nrow(x), starts = x@p, rows = x@i, values = x@x)
}

# `NULL` means every core that the process may use, within the limits of a scheduler or R CMD check.
resolve_threads <- function(threads, arg = "threads", call = caller_env()) {
  if (!is.null(threads)) {
    check_number(threads, arg, min = 1, max = 1024, whole = TRUE, call = call)
    return(as.integer(threads))
  }
  limits <- Sys.getenv(c("SLURM_CPUS_PER_TASK", "NSLOTS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC", "OMP_THREAD_LIMIT"))
  limits <- as.integer(limits[grepl("^[1-9][0-9]{0,3}$", limits)])
  checking <- !tolower(Sys.getenv("_R_CHECK_LIMIT_CORES_")) %in% c("", "false")
  min(call_engine(rust_available_threads, list())$threads, limits, if (checking) 2L)
}

count_non_counts <- function(values) {
  call_engine(rust_count_non_counts, list(values = values))
}
