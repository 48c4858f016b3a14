# Run by `configure`: checks the toolchain and writes src/Makevars from its template.

source("tools/check-versions.R")
writeLines(paste("Using", rust_versions))

# A release tarball holds its crates. It builds without the network, by default on the two cores that CRAN allows.
vendored <- file.exists("src/rust/vendor.tar.xz")
jobs <- Sys.getenv("CARGO_BUILD_JOBS", "2")
# Only a checkout keeps its build output. R CMD check would take the static library for the package's own code.
from_tarball <- !is.na(read.dcf("DESCRIPTION", "Packaged"))
target_dir <- Sys.getenv("CARGO_TARGET_DIR")
if (!nzchar(target_dir)) {
  target_dir <- file.path(getwd(), "src", "rust", "target")
}

values <- c(
  CARGO = rust_tools[["cargo"]],
  RUSTC = rust_tools[["rustc"]],
  TARGET_DIR = target_dir,
  WINDOWS_TARGET = if (R.version$arch == "aarch64") "aarch64-pc-windows-gnullvm" else "x86_64-pc-windows-gnu",
  LINK_FLAGS = if (Sys.info()[["sysname"]] == "Linux") "-Wl,--gc-sections" else "",
  UNPACK = if (vendored) "tar -xf rust/vendor.tar.xz -C rust" else "",
  CARGO_ENV = if (vendored) 'CARGO_HOME="`pwd`/rust/vendor/.cargo"' else "",
  CARGO_FLAGS = if (vendored) paste("--offline --config rust/vendor-config.toml --jobs", jobs) else "",
  TIDY = if (from_tarball) "rm -rf rust/vendor rust/target" else ""
)

if (.Platform$OS.type == "windows") check_rust_target(values[["WINDOWS_TARGET"]])

makevars <- if (.Platform$OS.type == "windows") "src/Makevars.win" else "src/Makevars"
lines <- readLines(paste0(makevars, ".in"))
for (name in names(values)) {
  lines <- gsub(paste0("@", name, "@"), chartr("\\", "/", values[[name]]), lines, fixed = TRUE)
}
# A binary connection keeps Unix line endings, which make needs on Windows too.
connection <- file(makevars, "wb")
writeLines(lines, connection)
close(connection)
