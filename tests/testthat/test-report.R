read_report <- function(fit, ...) {
  skip_if_not_installed("xml2")
  folder <- withr::local_tempdir(pattern = "100% ")
  page <- report(fit, file.path(folder, "a report.html"), threads = 1, ...)
  expect_identical(list.files(folder, all.files = TRUE, no.. = TRUE), "a report.html")
  xml2::read_html(page)
}

text_at <- function(page, path) xml2::xml_text(xml2::xml_find_all(page, path))

data_of <- function(page) {
  json <- memDecompress(base64enc::base64decode(text_at(page, "//script[@id='data']")), "gzip")
  jsonlite::parse_json(iconv(list(json), "UTF-8", "UTF-8"), simplifyVector = TRUE, simplifyDataFrame = FALSE)
}

# The results, as the page's script reads them.
table_of <- function(data) {
  values <- lapply(data$columns, function(column) column$levels[replace(column$codes + 1, column$codes < 0, NA)])
  data.frame(stats::setNames(values, vapply(data$columns, `[[`, "", "name")))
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
  expect_identical(text_at(page, "//h2"), c("Summary", "Results", "Figures", "Diagnostics", "Methods"))
  expect_true("<u>T</u>" %in% text_at(page, "//h3"))
  expect_match(text_at(page, "//figcaption"), awkward_names[3], fixed = TRUE, all = FALSE)
  expect_match(text_at(page, "//li")[1], "10.1186/s13059-025-03867-1")

  expected <- as.data.frame(fit)
  expected <- expected[order(expected$p_value), ]
  shown <- table_of(data_of(page))
  expect_identical(shown$target, expected$target)
  expect_equal(shown$p_adjusted, signif(expected$p_adjusted, 4))
  n_significant <- length(unique(expected$target[which(expected$p_adjusted < 0.05)]))
  expect_match(text_at(page, "//p[@class='headline']"), paste0(": ", n_significant, " of"))
})

test_that("a map's shades and levels are those of the gene's counts", {
  maps <- de_maps(fit, data.frame(target = c("gene_05", awkward_names[1]), cell_type = "tumor"))$types[[1]]
  cells <- tissue$cells[tissue$cells$cell_type == "tumor", ]
  gene <- Find(function(gene) gene$target == "gene_05", maps$genes)
  counts <- tissue$counts["gene_05", cells$cell_ID]
  size <- cell_sizes(fit)[match(cells$cell_ID, fit$tissue$ids)]
  size <- size / mean(size)
  means <- tapply(counts, cells$niche, sum) / tapply(size, cells$niche, sum)
  expect_equal(c(gene$means), unname(c(means[maps$groups])), tolerance = 0.005)
  high <- as.numeric(gene$shading$labels[2])
  expect_lte(max(abs((utf8ToInt(gene$shading$shades) - 48) / 15 - pmin(counts / size / high, 1))), 0.04)
  expect_equal(cor(maps$points$y, cells$y), 1, tolerance = 1e-6)
  expect_identical(maps$context$labels[utf8ToInt(maps$context$shades) - 47], I(as.character(cells$niche)))
})

test_that("a table that does not fit keeps its significant rows, and then a row of each gene", {
  table <- data.frame(target = rep(letters[1:4], each = 3), cell_type = "T", p_value = c(1:9 / 100, NA, NA, NA))
  results <- results_table(table, table$p_value < 0.025, "p", 0.025, max_rows = 4)
  expect_identical(c(table_of(results$data)$p_value), c(0.01, 0.02, 0.04, 0.07))
  expect_identical(c(results$data$omitted), "d")
  expect_match(as.character(htmltools::tagList(results$html)), "holds 4 of the 12 rows")
})

test_that("fits that an earlier version saved get their report and plots", {
  saved <- readRDS(test_path("fixtures", "saved.rds"))
  page <- read_report(saved$spatial_de, targets = "gene_1")
  expected <- saved$tables$spatial_de
  expect_equal(table_of(data_of(page))$log2_fold_change, signif(expected$log2_fold_change[order(expected$p_value)], 4))
})

test_that("the methods say what was compared and fitted, and how the predictor was made, without code", {
  tissue <- simulate_tissue(1800, 12, cell_types = c("T", "tumor"), n_samples = 3)
  tissue$cells$gap <- distance_to(tissue$cells, "T", sample = "sample")
  methods_of <- function(formula) {
    fit <- fit_tissue(tissue, formula, cell_types = "tumor", spatial = "clusters")
    as.character(html_methods(de_methods(fit, summary(fit), as.data.frame(fit), FALSE))[[1]])
  }
  text <- methods_of(~ log2(gap) + niche)
  phrases <- c(
    "12 genes and 1,800 cells in 3 sections", "a trend with gap", "gap (as its logarithm to base 2) and niche",
    sprintf("tumor (%s)", count_of(sum(tissue$cells$cell_type == "tumor"), "cell")), "a slope for each sample",
    "gap was the distance to the nearest other cell labeled T", "with samples as the replicates", "Wald test"
  )
  for (phrase in phrases) expect_match(text, phrase, fixed = TRUE)
  expect_no_match(text, "[~|]|\\w[(]")
  tissue$cells$gap <- 1 / tissue$cells$gap
  expect_no_match(methods_of(~gap), "nearest")
})

test_that("gene sets give each type its top pathways, and a section", {
  tissue <- simulate_tissue(1500, 60, cell_types = c("T", "tumor"), de_fraction = 0.3)
  fit <- fit_tissue(tissue, cell_types = "tumor")
  truth <- tissue$truth[tissue$truth$cell_type == "tumor", ]
  sets <- split(truth$target, c("<b>GO_DOWN</b>", "same", "GO_UP")[2 + sign(truth$log2_fold_change)])
  expected <- test_gene_sets(fit, sets)
  expected <- expected[order(expected$p_value), ]
  hits <- expected[which(expected$p_adjusted < 0.05), ]
  expect_gt(nrow(hits), 0)
  page <- read_report(fit, targets = character(), gene_sets = sets)
  expect_only_text(page)
  expect_identical(
    gsub("\\s+", " ", trimws(text_at(page, "//div[@class='card']//li"))),
    paste(chartr("_", " ", hits$set), "Higher in", ifelse(hits$log2_fold_change > 0, "tumor_bed", "stroma"))
  )
  expect_true(hits$leading_genes[1] %in% text_at(page, "//section[@id='pathways']//td"))
  expect_match(text_at(page, "//section[@id='methods']/p[1]"), "each of 3 gene sets")
  expect_identical(pathway_results(fit, expected, NULL), expected)
  expect_error(pathway_results(fit, transform(expected, cell_type = "B"), NULL), "gene_sets", class = "smide_error")
})

test_that("samples that were fitted one by one are pooled, and a liberal model is called so", {
  separate <- fit_tissue(awkward_tissue(n_samples = 2),
    per_sample = TRUE, family = "poisson", spatial = "clusters", max_overlap_ratio = Inf, cell_types = "tumor"
  )
  calibration <- check_calibration(separate, n_genes = 20, threads = 1)
  page <- read_report(separate, targets = awkward_names[1], calibration = calibration)
  expect_mapequal(c(table(table_of(data_of(page))$sample)), c(`(Pooled)` = 24L, sample_1 = 24L, sample_2 = 24L))
  expect_identical(text_at(page, "//p[@class='caution']"), unname(summary(separate)$cautions))
  expect_match(text_at(page, "//section[@id='methods']/p[1]"), "Poisson.*independent random effect.*meta-analysis")
  expect_match(text_at(page, "//figcaption"), "in each sample|False positives", all = FALSE)
})

test_that("a fit in which every gene was filtered still gets its report", {
  page <- read_report(fit_tissue(tissue, max_overlap_ratio = 0, spatial = "none"))
  expect_identical(unique(table_of(data_of(page))$status), "overlap")
})

test_that("a fit to spots gets its report, with each type's share of the spots", {
  spots <- simulate_spots(12, n_spots = 200, n_types = 2)
  spots$cells$side <- ifelse(spots$cells$x > stats::median(spots$cells$x), "right", "left")
  mixed <- suppressMessages(
    spatial_de(spots$counts, ~side, spots$cells, proportions = spots$proportions, threads = 1)
  )
  page <- read_report(mixed, targets = mixed$targets[1])
  expect_match(text_at(page, "//section[@id='methods']/p[1]"), "200 spots.*sum over the cell types")
  type <- data_of(page)$maps$types[[1]]
  expect_gt(cor(utf8ToInt(type$share$shades), spots$proportions[, type$cellType]), 0.95)
})

test_that("a result of ctsv() gets its report", {
  spots <- simulate_spots(20, n_spots = 200, n_types = 2)
  rownames(spots$counts)[1:3] <- awkward_names
  spots$counts[3, ] <- 0
  result <- suppressMessages(ctsv_of(spots, cbind(spots$proportions, `<u>none</u>` = 0)))
  page <- read_report(result, targets = awkward_names[c(1, 3)])
  expect_only_text(page)
  expect_equal(table_of(data_of(page))$q_value, signif(result$q_value[order(result$p_value)], 4))
  expect_match(text_at(page, "//dd"), "no spot holds any", all = FALSE)
  expect_match(text_at(page, "//li")[1], "Yu, Luo")
  type <- data_of(page)$maps$types[[1]]
  gene <- Find(function(gene) gene$target == awkward_names[1], type$genes)
  expect_gt(cor(utf8ToInt(gene$shading$shades), spots$counts[1, ] / attr(result, "analysis")$size_factors), 0.9)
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
