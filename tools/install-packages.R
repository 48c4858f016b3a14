# Installs the R packages that a task lacks: Rscript tools/install-packages.R [FIELD ...]
#
# The packages are those in DESCRIPTION under Depends and Imports, and under each FIELD, such as
# Suggests or Config/Needs/bench. Debian's R gets Debian's packages; what is still missing then, or
# with any other R, comes from CRAN and Bioconductor, or failing that from Debian's source packages,
# and goes into the first library on the path. Packages named in SMIDE_UNAVAILABLE are left out.

# Debian 12 has no SpatialExperiment, but the source package of this release builds on its R.
source_release <- "trixie"
has_apt <- nzchar(Sys.which("apt-get"))
is_debian_r <- has_apt && R.home() == "/usr/lib/R"

# The least version of each package in `fields` of a DESCRIPTION file, named by package.
read_requirements <- function(file, fields) {
  entries <- trimws(unlist(strsplit(stats::na.omit(c(read.dcf(file, fields))), ",")))
  entries <- entries[nzchar(entries)]
  versions <- ifelse(grepl(">=", entries), gsub(".*>=|[)[:space:]]", "", entries), "0.0")
  names(versions) <- sub("[[:space:](].*", "", entries)
  versions[names(versions) != "R"]
}

lacking <- function(requirements) {
  present <- vapply(seq_along(requirements), function(i) {
    package <- names(requirements)[i]
    nzchar(system.file(package = package)) && utils::packageVersion(package) >= requirements[[i]]
  }, logical(1))
  unique(names(requirements)[!present])
}

debian_names <- function(packages) {
  paste0(c("r-cran-", "r-bioc-"), rep(tolower(packages), each = 2))
}

install_debian_binaries <- function(packages) {
  if (is_debian_r && length(packages) > 0) {
    system2("sh", c("tools/apt-install.sh", debian_names(packages)))
  }
}

# Options that give apt a source list and a state of its own in `folder`, so that the machine's
# configuration stays as it is. NULL if the machine does not use Debian's archive.
source_list_options <- function(folder) {
  mirror <- system2(
    "apt-get", shQuote(c("indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")),
    stdout = TRUE
  )
  if (length(mirror) == 0) {
    return(NULL)
  }
  dir.create(file.path(folder, "lists", "partial"), recursive = TRUE)
  keyring <- "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
  writeLines(paste("deb-src", keyring, mirror[1], source_release, "main"), file.path(folder, "sources.list"))
  paste("-o", shQuote(c(
    paste0("Dir::Etc::SourceList=", file.path(folder, "sources.list")),
    "Dir::Etc::SourceParts=-",
    paste0("Dir::State::Lists=", file.path(folder, "lists")),
    paste0("Dir::Cache=", folder),
    paste0("APT::Sandbox::User=", Sys.info()[["effective_user"]])
  )))
}

# Unpacks the source of `package` in `folder`, and returns its path, or nothing if Debian has none.
fetch_debian_source <- function(package, folder, apt_options) {
  previous <- setwd(folder)
  on.exit(setwd(previous))
  for (name in debian_names(package)) {
    system2("apt-get", c(apt_options, "-qq", "source", name), stdout = FALSE, stderr = FALSE)
  }
  Sys.glob(file.path(folder, paste0(debian_names(package), "-[0-9]*")))
}

# Builds `package` after the packages that it needs.
build_debian_source <- function(package, folder, apt_options) {
  source <- if (!nzchar(system.file(package = package))) fetch_debian_source(package, folder, apt_options)
  if (length(source) == 1) {
    needs <- read_requirements(file.path(source, "DESCRIPTION"), c("Depends", "Imports", "LinkingTo"))
    install_debian_binaries(lacking(needs))
    lapply(lacking(needs), build_debian_source, folder, apt_options)
    quickly <- c("--no-docs", "--no-byte-compile", "--no-test-load")
    utils::install.packages(source, repos = NULL, type = "source", INSTALL_opts = quickly)
  }
}

install_debian_sources <- function(packages) {
  folder <- tempfile("apt")
  apt_options <- if (has_apt && length(packages) > 0) source_list_options(folder)
  if (!is.null(apt_options) && system2("apt-get", c(apt_options, "-qq", "update")) == 0) {
    for (package in packages) build_debian_source(package, folder, apt_options)
  }
}

install_from_repositories <- function(packages) {
  if (length(packages) == 0) {
    return(invisible())
  }
  if ("@CRAN@" %in% getOption("repos")) {
    utils::chooseCRANmirror(ind = 1, local.only = TRUE)
  }
  chosen <- getOption("repos")
  utils::setRepositories(ind = 2:3, addURLs = chosen) # Bioconductor's software and annotation
  utils::install.packages(packages, Ncpus = parallel::detectCores())
}

required <- read_requirements("DESCRIPTION", c("Depends", "Imports"))
wanted <- read_requirements("DESCRIPTION", c("Depends", "Imports", commandArgs(trailingOnly = TRUE)))
wanted <- wanted[!names(wanted) %in% strsplit(Sys.getenv("SMIDE_UNAVAILABLE"), " ")[[1]]]

if (length(lacking(wanted)) > 0) {
  message("Installing ", toString(lacking(wanted)))
  install_debian_binaries(lacking(wanted))
  if (is_debian_r) install_debian_sources(lacking(wanted))
  install_from_repositories(lacking(wanted))
  if (!is_debian_r) install_debian_sources(lacking(wanted))
}
if (length(lacking(required)) > 0) {
  stop("smiDE needs these R packages, which could not be installed: ", toString(lacking(required)), call. = FALSE)
}
if (length(lacking(wanted)) > 0) {
  message("Going on without these optional packages, which could not be installed: ", toString(lacking(wanted)))
}
