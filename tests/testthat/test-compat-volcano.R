volcano_table <- function() {
  data.table::data.table(
    contrast = c(rep("a / b", 8), "a - b"),
    target = c("<b>x</b>", "CCL3/L1/L3", "small", "weak", "flat", "failed", "negative", "zero", "other"),
    p.value = c(1e-8, 1e-5, 1e-4, 0.2, 0.95, NA, 1e-3, 0, 0.5),
    fold_change = c(4, 0.25, 1.2, 3, 1, 2, -1, 8, 1.1),
    SE = 0.1, term = "niche", cell_type = "T"
  )
}

labels_of <- function(plot) {
  unlist(lapply(ggplot2::ggplot_build(plot)$data, `[[`, "label"))
}

test_that("each contrast gets a plot with its lines, colors and labels", {
  table <- volcano_table()
  plots <- volcano(table, interactive = FALSE, custom_label_targets = "weak")
  expect_identical(table, volcano_table())
  expect_named(plots, c("a / b", "a - b"))
  expect_identical(plots[[1]]$data$target, c("<b>x</b>", "CCL3/L1/L3", "small", "weak", "zero"))

  layers <- ggplot2::ggplot_build(plots[[1]] + ggplot2::facet_wrap(~cell_type))$data
  expect_equal(layers[[1]]$yintercept, -log10(0.05 / 6))
  expect_equal(layers[[2]]$xintercept, c(-1, 1) * log2(1.5))
  expect_equal(layers[[3]]$x, log2(c(4, 0.25, 1.2, 3, 8)))
  expect_equal(layers[[3]]$y, c(8, 5, 4, -log10(0.2), 8.4))
  expect_identical(layers[[3]]$colour, c("red", "blue", "gray65", "gray65", "red"))
  expect_setequal(labels_of(plots[[1]]), plots[[1]]$data$target)
  expect_null(labels_of(plots[[2]]))
})

test_that("labels can be limited or pushed to the sides", {
  table <- data.frame(contrast = "a", target = paste0("g", 1:60), p.value = 1e-9, fold_change = c(4, 0.2, rep(1.1, 58)))
  limited <- volcano(table, interactive = FALSE, limit_labels = TRUE, custom_label_targets = "g9")[[1]]
  expect_setequal(labels_of(limited), c("g1", "g2", "g9"))
  expect_length(labels_of(volcano(table, interactive = FALSE, custom_label_targets = "g9")[[1]]), 60)
  expect_length(labels_of(volcano(table, interactive = FALSE, side_label_bool = TRUE)[[1]]), 60)
})

test_that("names stay text in a widget", {
  skip_if_not_installed("plotly")
  widget <- plotly::plotly_build(volcano(volcano_table(), titlval = "<i>t</i>")[[1]])
  text <- gsub("\u200b", "", unlist(c(lapply(widget$x$data, `[[`, "text"), widget$x$layout$title)))
  expect_true("&lt;b&gt;x&lt;/b&gt;<br>Fold change: 4<br>p: 1e-08" %in% text)
  expect_true(all(c("&lt;b&gt;x&lt;/b&gt;", "&lt;i&gt;t&lt;/i&gt;") %in% text))
  expect_false(any(grepl("<b>|<i>", text)))
})

test_that("a fit is plotted by its main variable", {
  tissue <- simulate_tissue(600, 10, cell_types = 1, niches = 3)
  tissue$cells$side <- ifelse(tissue$cells$x > 0.1, "right", "left")
  fit <- smi_de(tissue$counts, tissue$cells, ~ side + niche, groupVar = "niche", verbose = FALSE)
  expect_named(volcano(fit, interactive = FALSE), paste0("niche_", 1:3, " vs. avg.rest"))

  plots <- volcano(fit, variable = "side", interactive = FALSE)
  expected <- results(fit, "pairwise", "side")[[1]]
  expect_named(plots, "left / right")
  expect_equal(plots[[1]]$data$log2_fold_change, log2(expected$fold_change[expected$p.value < 0.9]))
  expect_error(volcano(fit, "one.vs.rest", "side", interactive = FALSE), "pairwise", class = "smide_error_comparison")
})

test_that("saved plots never share a file, and leave the random state alone", {
  folder <- withr::local_tempdir("100%d ")
  plots <- volcano(volcano_table(), interactive = FALSE)
  plots[["A / B"]] <- plots[[1]]
  withr::local_seed(1)
  state <- .Random.seed
  expect_message(paths <- saveVolcano(plots, folder), "a---b_2", class = "smide_message_file")
  expect_identical(basename(paths), c("a---b.png", "a---b_2.png", "A---B_3.png"))
  expect_setequal(list.files(folder), basename(paths))
  expect_identical(.Random.seed, state)
})

test_that("a widget is saved as one page", {
  skip_if_not_installed("plotly")
  skip_if_not(rmarkdown::pandoc_available(), "pandoc is not installed")
  folder <- withr::local_tempdir()
  saveVolcano(volcano(volcano_table(), targets = "small"), folder)
  expect_identical(list.files(folder), "a---b.html")
})

test_that("bad input names its cause", {
  draw <- function(table = volcano_table(), ...) volcano(table, interactive = FALSE, ...)
  expect_error(draw(list(volcano_table())), "take one with", class = "smide_error_argument")
  expect_error(draw(volcano_table()[, -3]), "lacks.*p.value", class = "smide_error_argument")
  expect_error(draw(targets = "smal"), "Did you mean.*small", class = "smide_error_argument")
  expect_error(draw(targets = "flat"), "Nothing to plot", class = "smide_error_empty")
  expect_error(draw(sig_color_left = "bleu"), "must be a color", class = "smide_error_argument")
  expect_error(saveVolcano(draw()[[1]], tempdir()), "named list", class = "smide_error_argument")
  expect_error(saveVolcano(draw(), tempfile()), "does not exist", class = "smide_error_file")
})
