# Stops with a remedy if R or Rust is missing or older than DESCRIPTION asks.

least_version <- function(field, name) {
  sub(paste0(".*\\b", name, " \\(>= ([0-9.]+)\\).*"), "\\1", read.dcf("DESCRIPTION", field))
}

least_r <- least_version("Depends", "R")
if (getRversion() < least_r) {
  stop("smiDE needs R ", least_r, " or newer, but this is R ", getRversion(), ".", call. = FALSE)
}

# An R that was started from the desktop often lacks rustup's folder on its path.
user_home <- Sys.getenv(if (.Platform$OS.type == "windows") "USERPROFILE" else "HOME")
rustup_folder <- file.path(Sys.getenv("CARGO_HOME", file.path(user_home, ".cargo")), "bin")
Sys.setenv(PATH = paste(Sys.getenv("PATH"), rustup_folder, sep = .Platform$path.sep))

least_rust <- least_version("SystemRequirements", "rustc")
rust_tools <- Sys.which(c("cargo", "rustc"))
rust_versions <- if (all(nzchar(rust_tools))) unlist(lapply(rust_tools, system2, "--version", stdout = TRUE))
if (length(rust_versions) < 2) {
  stop(
    "smiDE needs Rust ", least_rust, " or newer, but no working cargo and rustc were found.\n",
    "Install them from https://rustup.rs, then try again.",
    call. = FALSE
  )
}
found_rust <- sub("^rustc ([0-9.]+).*", "\\1", rust_versions[["rustc"]])
if (numeric_version(found_rust) < least_rust) {
  stop(
    "smiDE needs Rust ", least_rust, " or newer, but ", rust_tools[["rustc"]], " is ", found_rust, ".\n",
    "Run `rustup update`, or install a current Rust from https://rustup.rs.",
    call. = FALSE
  )
}
