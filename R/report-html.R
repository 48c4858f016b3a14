# The pieces of a report's page. Users' text enters only as htmltools' text nodes, which it escapes, or as JSON that
# the page's script shows as text.

#' @importFrom htmltools tags
report_page <- function(title, sections) {
  asset <- function(name) htmltools::includeHTML(system.file("report", name, package = "smiDE"))
  ids <- tolower(names(sections))
  links <- Map(function(id, name) tags$a(href = paste0("#", id), name), ids, names(sections))
  section <- function(id, name) tags$section(id = id, tags$h2(name), sections[[name]])
  parts <- Map(section, ids, names(sections))
  page <- tags$html(
    lang = "en",
    tags$head(
      tags$meta(charset = "utf-8"), tags$meta(name = "viewport", content = "width=device-width, initial-scale=1"),
      tags$title(title), tags$style(asset("report.css"))
    ),
    tags$body(
      tags$nav(unname(links)),
      tags$main(tags$h1(title), unname(parts)),
      tags$footer(sprintf("Made on %s with smiDE %s and R %s.", Sys.Date(), smide_version(), getRversion())),
      tags$script(asset("table.js"))
    )
  )
  paste0("<!DOCTYPE html>\n", htmltools::doRenderTags(page))
}

smide_version <- function() format(utils::packageVersion("smiDE"))

with_commas <- function(n) formatC(n, format = "d", big.mark = ",")

# "1 gene", "2,000 genes".
count_of <- function(n, noun) paste0(with_commas(n), " ", noun, if (n != 1) "s")

# `width` and `height` are in inches. Graphics devices read a % in a path as a page number.
html_figure <- function(plot, caption, width = 8, height = 6) {
  image <- withr::local_tempfile(fileext = ".png")
  ggplot2::ggsave(gsub("%", "%%", image), plot,
    width = width, height = height, dpi = 144, bg = "white", limitsize = FALSE
  )
  tags$figure(
    tags$img(src = base64enc::dataURI(file = image, mime = "image/png"), alt = caption, width = round(100 * width)),
    tags$figcaption(caption)
  )
}

# `facts` is a named vector or list.
html_facts <- function(facts) {
  tags$dl(unname(Map(function(name, fact) list(tags$dt(name), tags$dd(fact)), names(facts), facts)))
}

html_cautions <- function(sentences) lapply(unname(sentences), tags$p, class = "caution")

# A small table of text and counts.
html_table <- function(table) {
  column <- function(values, name) {
    class <- if (is.numeric(values)) "number"
    text <- replace(if (is.numeric(values)) with_commas(values) else as.character(values), is.na(values), "")
    list(head = tags$th(name, class = class), cells = lapply(unname(text), tags$td, class = class))
  }
  columns <- unname(Map(column, table, names(table)))
  rows <- do.call(Map, c(list(tags$tr), lapply(columns, `[[`, "cells")))
  tags$div(class = "scroll", tags$table(tags$thead(tags$tr(lapply(columns, `[[`, "head"))), tags$tbody(rows)))
}

# A table of any length, in order of `p_value`, which inst/report/table.js searches, sorts and shows a page at a time.
# Text is stored once for each distinct value. A row is significant if its column `adjusted` is below `alpha`.
html_searchable_table <- function(table, adjusted, alpha) {
  table <- table[order(table$p_value), , drop = FALSE]
  table <- Filter(function(values) !all(is.na(values)), table)
  columns <- Map(function(values, name) {
    if (is.numeric(values)) {
      return(list(name = jsonlite::unbox(name), values = if (is.integer(values)) values else signif(values, 3)))
    }
    text <- as_utf8(as.character(values))
    text[is.na(text)] <- ""
    levels <- sort(unique(text), method = "radix")
    list(name = jsonlite::unbox(name), levels = levels, values = match(text, levels) - 1L)
  }, table, names(table))
  data <- list(columns = unname(columns), significant = which(table[[adjusted]] < alpha) - 1L)
  # As an escape, a "<" in a name cannot end the script element.
  json <- gsub("<", "\\u003c", jsonlite::toJSON(data, na = "null", digits = NA), fixed = TRUE)
  tags$div(
    class = "searchable",
    tags$div(
      class = "controls",
      tags$input(type = "search", placeholder = 'Search, or "match exactly"', `aria-label` = "Search"),
      tags$label(tags$input(type = "checkbox"), paste("Only", adjusted, "<", alpha))
    ),
    tags$div(class = "scroll", tags$table(tags$thead(), tags$tbody())),
    tags$div(
      class = "controls",
      tags$button(type = "button", "Previous"), tags$button(type = "button", "Next"), tags$output()
    ),
    tags$noscript("This table needs JavaScript."),
    tags$script(type = "application/json", htmltools::HTML(json))
  )
}
