# Stops with a remedy if R or Rust is missing or older than DESCRIPTION asks.

least_version <- function(field, name) {
  sub(paste0(".*\\b", name, " \\(>= ([0-9.]+)\\).*"), "\\1", read.dcf("DESCRIPTION", field))
}

least_r <- least_version("Depends", "R")
if (getRversion() < least_r) {
  stop("smiDE needs R ", least_r, " or newer, but this is R ", getRversion(), ".", call. = FALSE)
}

least_rust <- least_version("SystemRequirements", "rustc")

# The `tools` cargo and rustc in the `folder`, or else on the path, with rustc's `version`; NULL unless both work.
toolchain <- function(folder = NULL) {
  tools <- Sys.which(if (is.null(folder)) c("cargo", "rustc") else file.path(folder, c("cargo", "rustc")))
  names(tools) <- c("cargo", "rustc")
  said <- if (all(nzchar(tools))) unlist(lapply(tools, function(tool) {
    suppressWarnings(system2(tool, "--version", stdout = TRUE, stderr = FALSE))
  }))
  if (length(said) == 2) list(tools = tools, said = said, version = sub("^rustc ([0-9.]+).*", "\\1", said[["rustc"]]))
}

# An R that was started from the desktop often lacks rustup's folder on its path, and a system's own Rust can come
# before it.
user_home <- Sys.getenv(if (.Platform$OS.type == "windows") "USERPROFILE" else "HOME")
rustup_folder <- file.path(Sys.getenv("CARGO_HOME", file.path(user_home, ".cargo")), "bin")
toolchains <- Filter(length, list(toolchain(), toolchain(rustup_folder)))
if (length(toolchains) == 0) {
  stop(
    "smiDE needs Rust ", least_rust, " or newer, but no working cargo and rustc were found.\n",
    "Install them from https://rustup.rs, then try again.",
    call. = FALSE
  )
}
rust <- Find(function(found) numeric_version(found$version) >= least_rust, toolchains)
if (is.null(rust)) {
  last <- toolchains[[length(toolchains)]]
  has_rustup <- nzchar(Sys.which(file.path(dirname(last$tools[["rustc"]]), "rustup")))
  stop(
    "smiDE needs Rust ", least_rust, " or newer, but ", last$tools[["rustc"]], " is ", last$version, ".\n",
    if (has_rustup) "Run `rustup update`" else "Install a current Rust from https://rustup.rs", ", then try again.",
    call. = FALSE
  )
}
rust_tools <- rust$tools
rust_versions <- rust$said

# R for Windows links with the GNU tools, while rustup installs only the target for Microsoft's.
check_rust_target <- function(target) {
  folder <- system2(rust_tools[["rustc"]], c("--print", "target-libdir", "--target", target), stdout = TRUE)
  if (!dir.exists(folder)) {
    stop(
      "smiDE needs Rust's target ", target, ", which is not installed.\n",
      "Run `rustup target add ", target, "`, then try again.",
      call. = FALSE
    )
  }
}
