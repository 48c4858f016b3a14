# The pieces of a report's page. Users' text enters only as htmltools' text nodes, which it escapes, or as JSON that
# the page's script shows as text.

#' @importFrom htmltools tags
report_page <- function(title, sections, data) {
  asset <- function(name) htmltools::includeHTML(system.file("report", name, package = "smiDE"))
  sections <- Filter(Negate(is.null), sections)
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
      tags$dialog(
        id = "viewer", `aria-labelledby` = "viewer-title",
        tags$header(tags$h3(id = "viewer-title"), tags$button(id = "viewer-close", "Close")),
        tags$div(id = "viewer-body")
      ),
      tags$script(id = "data", type = "application/octet-stream", htmltools::HTML(pack_json(data))),
      tags$script(lapply(report_scripts, asset))
    )
  )
  paste0("<!DOCTYPE html>\n", htmltools::doRenderTags(page))
}

# Each uses only those before it.
report_scripts <- c("data.js", "genes.js", "csv.js", "table.js", "figures.js", "viewer.js", "page.js")

# R's "gzip" is the zlib format, which browsers call "deflate". A vector that may have one element needs `I()`.
pack_json <- function(data) {
  text <- function(values) replace(values, TRUE, as_utf8(as.vector(values)))
  data <- rapply(data, function(values) if (is.character(values)) text(values) else values, how = "replace")
  json <- jsonlite::toJSON(data, auto_unbox = TRUE, na = "null", null = "null", digits = NA)
  base64enc::base64encode(memCompress(charToRaw(json), "gzip"))
}

smide_version <- function() format(utils::packageVersion("smiDE"))

with_commas <- function(n) formatC(n, format = "d", big.mark = ",")

# "1 gene", "2,000 genes".
count_of <- function(n, noun) paste0(with_commas(n), " ", noun, ifelse(n == 1, "", "s"))

# `width` and `height` are in inches. Graphics devices read a % in a path as a page number.
html_figure <- function(plot, caption, width = 8, height = 6, alt = caption) {
  image <- withr::local_tempfile(fileext = ".png")
  ggplot2::ggsave(gsub("%", "%%", image), plot,
    width = width, height = height, dpi = 144, bg = "white", limitsize = FALSE
  )
  tags$figure(
    tags$img(src = base64enc::dataURI(file = image, mime = "image/png"), alt = alt, width = round(100 * width)),
    if (!is.null(caption)) tags$figcaption(caption)
  )
}

# `facts` is a named vector or list. A fact may have several lines, or none.
html_facts <- function(facts) {
  facts <- lapply(facts[lengths(facts) > 0], paste, collapse = "\n")
  tags$dl(unname(Map(function(name, fact) list(tags$dt(name), tags$dd(fact)), names(facts), facts)))
}

html_cautions <- function(sentences) lapply(unname(sentences), tags$p, class = "caution")

html_gene_button <- function(name, target, cell_type) {
  tags$button(class = "gene", `data-target` = target, `data-cell-type` = cell_type, name)
}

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
