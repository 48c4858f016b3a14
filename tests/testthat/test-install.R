root <- test_path("..", "..")

# A folder with a cargo and a rustc that say they are of this `version`, and whose libraries are in "lib" beside them.
mock_rust <- function(version, frame = parent.frame()) {
  home <- withr::local_tempdir(.local_envir = frame)
  dir.create(file.path(home, "bin"))
  for (tool in c("cargo", "rustc")) {
    path <- file.path(home, "bin", tool)
    writeLines(c(
      "#!/bin/sh", sprintf('if [ "$1" = --version ]; then echo "%s %s"; else echo "%s/lib/$4"; fi', tool, version, home)
    ), path)
    Sys.chmod(path, "755")
  }
  home
}

check_versions <- function(on_path, of_rustup) {
  withr::local_dir(root)
  withr::local_envvar(CARGO_HOME = of_rustup)
  withr::local_path(file.path(on_path, "bin"))
  found <- new.env()
  sys.source("tools/check-versions.R", found)
  found
}

test_that("a current Rust is used even behind an old one, and what is missing is named with its fix", {
  skip_on_os("windows")
  skip_if_not(file.exists(file.path(root, "tools", "check-versions.R")), "The sources are not beside the tests")
  old <- mock_rust("1.63.0")
  current <- mock_rust("1.200.0")
  expect_identical(check_versions(old, current)$rust_tools[["cargo"]], file.path(current, "bin", "cargo"))
  found <- check_versions(current, old)
  expect_identical(found$rust_tools[["rustc"]], file.path(current, "bin", "rustc"))
  expect_error(check_versions(old, withr::local_tempdir()), "is 1.63.0.\nInstall a current Rust")

  expect_error(found$check_rust_target("x86_64-pc-windows-gnu"), "rustup target add x86_64-pc-windows-gnu")
  dir.create(file.path(current, "lib", "x86_64-pc-windows-gnu"), recursive = TRUE)
  expect_no_error(found$check_rust_target("x86_64-pc-windows-gnu"))
})
