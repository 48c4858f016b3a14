# The versions of what is stored, and the way from each older layout to today's.

# The layout of every stored object: fits, `pre_de` objects and checkpoints.
format_version <- 2L

# Raise this with any change that moves a result, so that a checkpoint never mixes the numbers of two versions.
numerics_version <- 4L

check_fit_version <- function(x, call) {
  if (!isTRUE(x[["format_version"]] %in% seq_len(format_version))) {
    abort_smide(
      c("This fit was saved in a format that this version of smiDE cannot read.", i = "Update smiDE, or fit again."),
      "format",
      call = call
    )
  }
}

# The fit `x` in today's layout. Its numbers stay as they were.
current_format <- function(x, call) {
  check_fit_version(x, call)
  if (x[["format_version"]] == 1) from_format_1(x) else x
}

# Format 1 had other names for the fields, and learned nothing from all genes.
from_format_1 <- function(x) {
  renamed <- c(GP_Matern = "gp", GP_INLA = "spde", BYM2 = "bym2", Independent_clusters = "clusters", none = "none")
  rename_field <- function(model) {
    if (!is.null(model$field)) model$field$name <- model$field$geometry$name <- renamed[[model$field$name]]
    model
  }
  if (inherits(x, "smide")) x$results$model <- rename_field(x$results$model)
  if (inherits(x, "smide_spatial_de")) {
    for (k in seq_along(x$models)) x$models[[k]]$fit$model <- rename_field(x$models[[k]]$fit$model)
    x$settings$spatial <- renamed[[x$settings$spatial]]
    x$learned <- list()
  }
  x$format_version <- 2L
  x
}

# Numbers enter labels, formulas and fingerprints as text, which must not depend on how the user likes them printed.
local_plain_numbers <- function(frame = parent.frame()) {
  withr::local_options(scipen = 0, digits = 7, OutDec = ".", .local_envir = frame)
}
