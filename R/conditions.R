# Every error has the classes `smide_error_<kind>` and `smide_error`, and likewise every warning
# and message. `message` is a cli template: users' text goes in through `{}`, never by pasting.

abort_smide <- function(message, kind, call = caller_env(), .envir = parent.frame()) {
  classes <- c(paste0("smide_error_", kind), "smide_error")
  cli::cli_abort(message, class = classes, call = call, .envir = .envir)
}

warn_smide <- function(message, kind, .envir = parent.frame()) {
  classes <- c(paste0("smide_warning_", kind), "smide_warning")
  cli::cli_warn(message, class = classes, .envir = .envir)
}

inform_smide <- function(message, kind, .envir = parent.frame()) {
  classes <- c(paste0("smide_message_", kind), "smide_message")
  cli::cli_inform(message, class = classes, .envir = .envir)
}

# Finished text, made safe to use as a template.
escape_braces <- function(text) gsub("([{}])", "\\1\\1", text)

# A progress bar would end up in a knitted document.
can_show_progress <- function() !isTRUE(getOption("knitr.in.progress"))
