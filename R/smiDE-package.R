#' @keywords internal
#' @importFrom data.table data.table as.data.table
#' @importFrom rlang %||% .data caller_env
#' @useDynLib smiDE, .registration = TRUE
"_PACKAGE"

# The layout of every stored object: fits, `pre_de` objects and checkpoints.
format_version <- 1L
