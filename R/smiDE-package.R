#' @keywords internal
#' @importFrom data.table data.table as.data.table
#' @importFrom rlang %||% .data caller_env
#' @useDynLib smiDE, .registration = TRUE
"_PACKAGE"
