read_report <- function(fit, ...) {
  skip_if_not_installed("xml2")
  folder <- withr::local_tempdir(pattern = "100% ")
  page <- report(fit, file.path(folder, "a report.html"), threads = 1, ...)
  expect_identical(list.files(folder, all.files = TRUE, no.. = TRUE), "a report.html")
  xml2::read_html(page)
}

text_at <- function(page, path) xml2::xml_text(xml2::xml_find_all(page, path))

# The searchable tables, as the page's script reads them.
tables_of <- function(page) {
  lapply(text_at(page, "//script[@type='application/json']"), function(json) {
    columns <- jsonlite::fromJSON(json, simplifyDataFrame = FALSE)$columns
    values <- lapply(columns, function(column) column$levels[column$values + 1] %||% column$values)
    data.frame(stats::setNames(values, vapply(columns, `[[`, "", "name")))
  })
}

expect_only_text <- function(page) {
  expect_length(xml2::xml_find_all(page, "//b | //i | //u | //link"), 0)
  expect_match(text_at(page, "//@src | //@href"), "^(data:image/png;base64,|#)")
}

tissue <- awkward_tissue()
fit <- fit_tissue(tissue)

test_that("a report is one page with every result, and names stay text", {
  withr::local_seed(1)
  before <- .Random.seed
  page <- read_report(fit, title = "<i>A & B</i>", targets = awkward_names[3])
  expect_identical(.Random.seed, before)
  expect_only_text(page)
  expect_identical(text_at(page, "//title | //h1"), rep("<i>A & B</i>", 2))
  expect_identical(text_at(page, "//h2"), c("Summary", "Plots", "Results", "Diagnostics", "Methods"))
  expect_true("<u>T</u>" %in% text_at(page, "//td"))
  expect_match(text_at(page, "//figcaption")[2], awkward_names[3], fixed = TRUE)
  expect_match(text_at(page, "//li")[1], "10.1101/2024.08.02.606405")

  expected <- as.data.frame(fit)
  expected <- expected[order(expected$p_value), ]
  shown <- tables_of(page)[[1]]
  expect_identical(shown$target, expected$target)
  expect_equal(shown$p_adjusted, signif(expected$p_adjusted, 3))
  n_significant <- length(unique(expected$target[which(expected$p_adjusted < 0.05)]))
  expect_match(text_at(page, "//p[@class='headline']"), paste0(": ", n_significant, " of"))
})

test_that("samples that were fitted one by one are pooled, and a liberal model is called so", {
  separate <- fit_tissue(awkward_tissue(n_samples = 2),
    per_sample = TRUE, family = "poisson", spatial = "clusters", max_overlap_ratio = Inf, cell_types = "tumor"
  )
  calibration <- check_calibration(separate, n_genes = 20, threads = 1)
  page <- read_report(separate, targets = awkward_names[1], calibration = calibration)
  expect_equal(vapply(tables_of(page), nrow, 0L), c(24, 48))
  expect_identical(text_at(page, "//p[@class='caution']"), unname(summary(separate)$cautions))
  expect_match(text_at(page, "//section[@id='methods']/p"), "Poisson.*independent random effect.*meta-analysis")
  expect_match(text_at(page, "//figcaption"), "in each sample|False positives", all = FALSE)
})

test_that("a fit in which every gene was filtered still gets its report", {
  page <- read_report(fit_tissue(tissue, max_overlap_ratio = 0, spatial = "none"))
  expect_identical(unique(tables_of(page)[[1]]$status), "overlap")
})

test_that("a result of ctsv() gets its report", {
  spots <- simulate_spots(20, n_spots = 200, n_types = 2)
  rownames(spots$counts)[1:3] <- awkward_names
  spots$counts[3, ] <- 0
  result <- suppressMessages(ctsv_of(spots, cbind(spots$proportions, `<u>none</u>` = 0)))
  page <- read_report(result, targets = awkward_names[c(1, 3)])
  expect_only_text(page)
  expect_equal(tables_of(page)[[1]]$q_value, signif(result$q_value[order(result$p_value)], 3))
  expect_match(text_at(page, "//td"), "no spot holds any", all = FALSE)
  expect_match(text_at(page, "//li")[1], "Yu, Luo")
})

test_that("bad arguments are refused, and an older report is left as it was", {
  page <- withr::local_tempfile(fileext = ".html", lines = "old")
  expect_error(report(as.data.frame(fit), page), "spatial_de", class = "smide_error_argument")
  expect_error(report(fit, page, targets = "gene_4"), "gene_04", class = "smide_error_argument")
  expect_error(report(fit, page, calibration = 1), "calibration", class = "smide_error_argument")
  expect_identical(readLines(page), "old")
  expect_error(report(fit, "fit.rds"), "html", class = "smide_error_file")
  expect_error(report(fit, file.path(page, "a.html")), "does not exist", class = "smide_error_file")
})

test_that("the R Markdown template knits, without progress output", {
  skip_if_not_installed("knitr")
  skip_if_not_installed("rmarkdown")
  withr::local_dir(withr::local_tempdir())
  draft <- rmarkdown::draft("analysis.Rmd", "spatial-de", package = "smiDE", edit = FALSE)
  text <- readLines(knitr::knit(draft, quiet = TRUE, envir = new.env()))
  expect_match(text, "significant", all = FALSE)
  expect_false(any(grepl("## Error|## Warning|ETA:", text)))
})
