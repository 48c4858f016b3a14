# Public data and reference fits live outside the repository, in the folder that SMIDE_SHARED names.
shared_file <- function(...) {
  path <- file.path(Sys.getenv("SMIDE_SHARED"), ...)
  skip_if_not(nzchar(Sys.getenv("SMIDE_SHARED")) && file.exists(path), "SMIDE_SHARED is not set")
  path
}
