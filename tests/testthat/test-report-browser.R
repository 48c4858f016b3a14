# The report as its reader meets it, in Chromium.

browser <- local_browser()

spreadsheet_names <- c("SEPT2", "=1+1", "2310009E13", "a, \"b\"")
tissue <- awkward_tissue(1500, niches = c("core", "edge", "stroma"), n_samples = 2)
rownames(tissue$counts)[4:7] <- spreadsheet_names
tissue$counts["gene_23", tissue$cells$cell_type == "tumor"] <- 0
fit <- fit_tissue(tissue, spatial = "none", targets = rownames(tissue$counts)[1:23])
results <- as.data.frame(fit)
results <- results[order(results$p_value), ]
hits <- results[which(results$p_adjusted < 0.05), ]
page <- report(fit, withr::local_tempfile(fileext = ".html"), targets = character(), threads = 1)

listed <- function() browser$text("#rows .gene")
value_of <- function(name) {
  browser$run("const control = document.forms[0].elements[arguments[0]];
    return control.selectedOptions?.[0].text ?? control.value", name)
}

test_that("the page opens on the significant rows, and filters, sorts and turns its pages", {
  browser$open(page)
  expect_identical(listed(), head(hits$target, 25))
  browser$choose("rows", "All")
  browser$click("#next")
  expect_identical(listed(), results$target[26:50])

  browser$choose("cell_type", "<u>T</u>")
  browser$choose("contrast", "edge vs rest")
  browser$choose("direction", "Down")
  expected <- subset(results, cell_type == "<u>T</u>" & numerator == "edge" & log2_fold_change < 0)
  expect_gt(nrow(expected), 2)
  expect_identical(listed(), expected$target)
  browser$click("[data-sort-by=log2_fold_change]")
  expect_identical(listed(), expected$target[order(expected$log2_fold_change)])
  browser$click("[data-sort-by=log2_fold_change]")
  expect_identical(listed(), expected$target[order(-expected$log2_fold_change)])
  browser$click("#clear")
  expect_identical(listed(), head(hits$target, 25))
  expect_identical(value_of("cell_type"), "All")
})

test_that("a pasted list finds its genes in any letter case, and says why others have no test", {
  browser$open(page)
  browser$paste("GENE_09, gene_23 gene_24\na, \"b\"\n<b>nothing</b>")
  expect_setequal(listed(), c("gene_09", "gene_23", "a, \"b\""))
  reasons <- browser$text("#reasons p")
  expect_match(reasons, "not among the genes that were analyzed: gene_24.", all = FALSE, fixed = TRUE)
  expect_match(reasons, "Not in the data, under this name: <b>nothing</b>.", all = FALSE, fixed = TRUE)
  status <- results$status[results$target == "gene_23" & results$cell_type == "tumor"][1]
  expect_match(reasons, paste("gene_23 has no test in tumor:", status_meanings()[[status]]), all = FALSE, fixed = TRUE)

  leaked <- results[results$status == "leakage", ][1, ]
  browser$paste(leaked$target)
  expect_match(browser$text("#reasons p"), all = FALSE, sprintf(
    "has no test in %s: .*leaked in.*[(]%.0f%%, chiefly from %s", leaked$cell_type, 100 * leaked$leak_share,
    leaked$leak_source
  ))

  browser$paste("ccl3")
  expect_identical(unique(listed()), "CCL3/L1/L3")
  browser$choose("cell_type", "tumor")
  browser$choose("rows", "Tested")
  browser$paste("gene_23")
  expect_identical(browser$text("#reasons p")[1], "Hidden by the filters: gene_23.")
})

test_that("all filtered rows download, and a spreadsheet would leave their names alone", {
  browser$open(page)
  browser$choose("rows", "All")
  browser$choose("cell_type", "tumor")
  saved <- browser$download()
  expected <- results[results$cell_type == "tumor", ]
  expect_identical(saved$target, paste0(ifelse(expected$target %in% spreadsheet_names[1:3], "'", ""), expected$target))
  expect_equal(saved$p_adjusted, signif(expected$p_adjusted, 4))
  expect_identical(sub(".*[(](.*)[)]", "\\1", browser$text("#key dt")), names(saved))
})

test_that("a gene opens its own maps and levels, and names stay text", {
  browser$open(page)
  pictures <- lapply(awkward_names[c(1, 3)], function(gene) {
    browser$paste(gene)
    browser$choose("cell_type", "<u>T</u>")
    browser$click("#rows .gene")
    expect_identical(browser$text("#viewer-title"), paste(gene, "in <u>T</u>"))
    means <- observed_means(fit, fitted_cells(fit, "<u>T</u>"), gene, "predictor")
    expect_equal(as.numeric(browser$text(".levels .mean")), signif(means$mean, 3))
    expect_length(browser$text(".levels .unit"), nrow(unique(tissue$cells[c("niche", "sample")])))
    expect_length(browser$text("b, i, u"), 0)
    picture <- browser$run("return [...document.querySelectorAll('canvas')].map((canvas) => canvas.toDataURL())")
    browser$click("#viewer-close")
    browser$until("history.state.gene === null")
    picture
  })
  expect_identical(pictures[[1]] == pictures[[2]], c(TRUE, FALSE))
  browser$click(".card .gene")
  expect_length(browser$text("dialog[open] canvas"), 2)
  expect_identical(browser$errors(), character())
})

test_that("after Back or a reload, the controls and the table are as they were left", {
  browser$open(page)
  browser$paste("gene_1")
  browser$choose("cell_type", "tumor")
  browser$click("#next")
  state <- function() list(listed(), browser$text("#position"), lapply(c("genes", "cell_type", "rows"), value_of))
  before <- state()
  expect_identical(before[[2]], "Rows 26 to 30 of 30")

  browser$click("#rows .gene")
  browser$send("/back")
  browser$until("!document.querySelector('dialog').open")
  expect_identical(state(), before)
  browser$click("nav a[href='#methods']")
  browser$send("/url", list(url = "about:blank"))
  for (step in c("/back", "/refresh", "/back")) {
    browser$send(step)
    browser$ready()
    expect_identical(state(), before)
  }
})

test_that("nothing is cut off at the width of a phone, or of A4 in print, where all filtered rows appear", {
  overflowing <- function() {
    browser$run("return [document.documentElement, ...document.querySelectorAll('main .scroll, .card')]
      .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.textContent.slice(0, 40))")
  }
  browser$open(page)
  browser$choose("rows", "All")
  browser$resize(390)
  expect_identical(overflowing(), list())

  browser$resize(round((210 - 2 * 14) / 25.4 * 96))
  browser$devtools("Emulation.setEmulatedMedia", media = "print")
  browser$run("window.dispatchEvent(new Event('beforeprint'))")
  expect_identical(overflowing(), list())
  expect_identical(listed(), results$target)
  expect_length(browser$text("details:not([open])"), 0)
  browser$run("window.dispatchEvent(new Event('afterprint'))")
  expect_length(listed(), 25)
})
