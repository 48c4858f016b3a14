# Helpers of the scripts in bench/ and validation/, which run from the repository's root.

# CPU seconds (user and system, child processes included) that `code` takes. The median of
# `times` runs steadies a short measurement.
cpu_seconds <- function(code, times = 1) {
  time_runs(substitute(code), parent.frame(), times, c("user.self", "sys.self", "user.child", "sys.child"))
}

# Seconds on the clock, for comparing thread counts.
wall_seconds <- function(code, times = 1) {
  time_runs(substitute(code), parent.frame(), times, "elapsed")
}

time_runs <- function(code, env, times, clocks) {
  stats::median(replicate(times, sum(system.time(eval(code, env))[clocks], na.rm = TRUE)))
}

# The most memory, in GB, that the process held while `code` ran, the engine's included. Linux only.
peak_gigabytes <- function(code) {
  gc()
  writeLines("5", "/proc/self/clear_refs") # resets the high-water mark
  force(code)
  proc_kilobytes("/proc/self/status", "VmHWM") * 1024 / 1e9
}

proc_field <- function(file, name) {
  sub("^[^:]*:[[:space:]]*", "", grep(paste0("^", name), readLines(file), value = TRUE)[1])
}

proc_kilobytes <- function(file, name) {
  as.numeric(sub(" kB", "", proc_field(file, name)))
}

# A data set from the folder that SMIDE_SHARED names, such as `read_shared("cosmx_colon")`.
read_shared <- function(name) {
  path <- file.path(Sys.getenv("SMIDE_SHARED"), "data", paste0(name, ".rds"))
  if (!file.exists(path)) {
    stop("Set SMIDE_SHARED to the folder that holds data/", name, ".rds.", call. = FALSE)
  }
  readRDS(path)
}

# Prints a data frame as a Markdown table, with fractional numbers to `digits` significant digits.
print_table <- function(table, title = NULL, digits = 3) {
  numeric <- vapply(table, is.numeric, logical(1))
  text <- lapply(table, function(column) {
    shown <- if (is.numeric(column)) {
      vapply(column, format, "", digits = digits, big.mark = ",", scientific = 3)
    } else {
      gsub("|", "\\|", column, fixed = TRUE)
    }
    ifelse(is.na(column), "", shown)
  })
  rows <- c(
    paste(names(table), collapse = " | "),
    paste(ifelse(numeric, "---:", "---"), collapse = " | "),
    do.call(paste, c(unname(text), sep = " | "))
  )
  writeLines(c(if (!is.null(title)) c(paste("###", title), ""), paste("|", rows, "|"), ""))
  invisible(table)
}

# Prints the machine and the versions that the figures belong to.
print_hardware <- function() {
  machine <- if (file.exists("/proc/cpuinfo")) {
    memory <- proc_kilobytes("/proc/meminfo", "MemTotal") / 2^20
    sprintf("%s, %.0f GiB", proc_field("/proc/cpuinfo", "model name"), memory)
  } else {
    Sys.info()[["machine"]]
  }
  cat(sprintf(
    "%s, %d cores; %s; R %s; smiDE %s\n\n",
    machine, smiDE:::resolve_threads(NULL), utils::osVersion, getRversion(), utils::packageVersion("smiDE")
  ))
}

release_commit <- "44c3271"

run_or_stop <- function(command, arguments, ...) {
  if (system2(command, shQuote(arguments), ...) != 0) {
    stop("This failed: ", paste(c(command, arguments), collapse = " "), call. = FALSE)
  }
}

# The library that holds the first release. It is built from this repository's history into build/, unless
# SMIDE_RELEASE_LIBRARY names one.
release_library <- function() {
  given <- Sys.getenv("SMIDE_RELEASE_LIBRARY")
  if (nzchar(given)) {
    return(given)
  }
  folder <- file.path(getwd(), "build", release_commit)
  library <- file.path(folder, paste0("R-", getRversion()))
  if (!file.exists(file.path(library, "smiDE", "DESCRIPTION"))) {
    dir.create(library, recursive = TRUE, showWarnings = FALSE)
    archive <- file.path(folder, "smiDE.tar")
    run_or_stop("git", c("archive", "--prefix=smiDE/", "--output", archive, release_commit))
    utils::untar(archive, exdir = folder)
    # In a shared folder, cargo would take the present engine for a fresh build of these older files.
    withr::local_envvar(CARGO_TARGET_DIR = file.path(folder, "cargo"))
    install <- c("CMD", "INSTALL", "--no-docs", paste0("--library=", library), file.path(folder, "smiDE"))
    run_or_stop(file.path(R.home("bin"), "R"), install, stdout = FALSE)
  }
  library
}

# Runs the functions in the named list `jobs` that the command line names, or else those in `default`.
run_jobs <- function(jobs, default = names(jobs)) {
  chosen <- commandArgs(trailingOnly = TRUE)
  if (!all(chosen %in% names(jobs))) {
    stop("Unknown job ", toString(setdiff(chosen, names(jobs))), ". The jobs are ", toString(names(jobs)), ".",
      call. = FALSE
    )
  }
  print_hardware()
  invisible(lapply(jobs[if (length(chosen) > 0) chosen else default], function(job) job()))
}
