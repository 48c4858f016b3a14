tissue <- awkward_tissue()
fit <- fit_tissue(tissue)
table <- as.data.frame(fit)
tested <- table[!is.na(table$p_value), ]

test_that("the volcano plot draws each tested gene, colored by its verdict", {
  plot <- plot_volcano(fit, labels = 2)
  points <- drawn(plot, "GeomPoint")
  points <- points[match(tested$log2_fold_change_shrunk, points$x), ]
  expect_equal(points$y, -log10(tested$p_value))
  expect_equal(as.integer(points$PANEL), match(tested$cell_type, unique(tested$cell_type)))
  expect_equal(points$colour != neutral_color, tested$p_adjusted < 0.05)

  hits <- tested[tested$p_adjusted < 0.05, ]
  top <- lapply(split(hits, hits$cell_type), function(rows) head(rows$target[order(rows$p_value)], 2))
  expect_setequal(drawn(plot, "GeomTextRepel")$label, unlist(top))
  expect_renders(plot)
})

test_that("it takes tables and step-by-step fits, and names stay text", {
  underflowed <- transform(table, log2_fold_change = 1, p_value = 0, p_adjusted = 0)
  named <- plot_volcano(underflowed, "tumor", labels = awkward_names)
  expect_setequal(drawn(named, "GeomTextRepel")$label, awkward_names)
  expect_identical(named$labels$title, "tumor: tumor_bed vs stroma")
  expect_renders(named)
  expect_renders(plot_volcano(transform(table, p_adjusted = 1)))
  steps <- smi_de(tissue$counts, tissue$cells, ~ niche + offset(log(total_counts)), verbose = FALSE)
  expect_equal(nrow(drawn(plot_volcano(steps), "GeomPoint")), 24)
})

test_that("each side says what it means", {
  sides <- function(table) {
    plot <- plot_volcano(table, "tumor")
    is_text <- vapply(plot$layers, function(one) inherits(one$geom, "GeomText"), TRUE)
    notes <- do.call(rbind, lapply(which(is_text), ggplot2::layer_data, plot = plot))
    trimws(gsub("\\s+", " ", notes$label[order(notes$x)]))
  }
  expect_identical(sides(table), c("Higher in stroma", "Higher in tumor_bed"))
  expect_identical(sides(transform(table, denominator = "rest"))[1], "Lower in tumor_bed")
  expect_identical(sides(transform(table, numerator = NA, contrast = "d")), c("Falls with d", "Rises with d"))
})

test_that("joint tests are drawn in order of p-value", {
  joint <- test_contrasts(fit, "joint")
  plot <- plot_volcano(joint, "tumor")
  points <- drawn(plot, "GeomPoint")
  expect_equal(points$y[order(points$x)], -log10(sort(joint$p_value[joint$cell_type == "tumor"])))
  expect_renders(plot)
  curves <- transform(joint[!is.na(joint$p_value), ], peak_log2_fold_change = p_value)
  points <- drawn(plot_volcano(curves), "GeomPoint")
  expect_equal(points$x, 10^-points$y)
})

test_that("long labels are broken into lines, and lose nothing", {
  labels <- c("CD8 positive, alpha-beta memory T cell", strrep("x", 50), "a_name_without_spaces", "short\nlines")
  wrapped <- wrap_text(labels, 12)
  expect_lte(max(nchar(unlist(strsplit(wrapped, "\n")))), 12)
  expect_identical(gsub("\\s", "", wrapped), gsub("\\s", "", labels))
  expect_identical(wrapped[4], labels[4])
})

test_that("one huge fold change does not squeeze the others together", {
  tested$log2_fold_change_shrunk[1] <- -500
  plot <- plot_volcano(tested[rep(seq_len(nrow(tested)), c(1, rep(3, nrow(tested) - 1))), ])
  expect_equal(min(drawn(plot, "GeomPoint")$x), -6)
  expect_match(plot$labels$caption, "beyond the axis")
})

test_that("the comparison shows a naive fit of all genes beside the fit itself", {
  plot <- plot_model_comparison(fit, "tumor", threads = 1)
  rows <- split(plot$data, plot$data$model)
  tumor <- tissue$cells[tissue$cells$cell_type == "tumor", ]
  oracle <- MASS::glm.nb(tissue$counts[1, tumor$cell_ID] ~ niche + offset(log(total_counts)), tumor)
  expect_equal(rows$naive$log2_fold_change[1], coef(oracle)[[2]] / log(2), tolerance = 1e-4)
  expect_equal(nrow(rows$naive), 24)
  expect_equal(rows$spatial$p_adjusted, tested$p_adjusted[tested$cell_type == "tumor"])
  expect_equal(rows$adjusted$target, rows$spatial$target)
  expect_equal(rows$spatial$class == "Confirmed", rows$spatial$p_adjusted < 0.05)
  expect_renders(plot)
})

test_that("overlap ratios are drawn from a fit or from the step-by-step table", {
  plot <- plot_overlap(fit)
  expect_equal(plot$data$class == "Filtered out", table$status == "overlap")
  expect_equal(plot$data$neighbor / plot$data$own, table$overlap_ratio)
  expect_renders(plot)

  tissue$counts[4, tissue$cells$cell_type == "tumor"] <- 0
  ratios <- overlap_ratio_metric(tissue$counts, tissue$cells,
    cluster_col = "cell_type", grouping_col = "niche", sdimx_col = "x", sdimy_col = "y", radius = 0.03
  )
  grouped <- plot_overlap(ratios, "tumor", max_overlap_ratio = 2)
  expect_equal(grouped$data$class == "Filtered out", ratios$ratio[ratios$cell_type == "tumor"] > 2)
  expect_setequal(levels(grouped$data$panel), c("stroma", "tumor_bed"))
  expect_renders(grouped)
  expect_renders(plot_overlap(fit, max_overlap_ratio = Inf))
})

test_that("a fit without the overlap filter is drawn against a ratio of 1, with no gene called filtered", {
  fit$settings$max_overlap_ratio <- Inf
  plot <- plot_overlap(fit)
  expect_equal(plot$data$class == "Higher in its neighbors", table$overlap_ratio > 1)
  expect_match(plot$labels$caption, "did not filter")
  expect_renders(plot)
})

test_that("what cannot be drawn gets an error that says why", {
  expect_error(plot_volcano(fit, "tumour"), "Did you mean \"tumor\"", class = "smide_error_argument")
  expect_error(plot_volcano(table[1:3]), "log2_fold_change", class = "smide_error_column")
  expect_error(plot_volcano(table[table$status == "overlap", ]), class = "smide_error_empty")
  expect_error(plot_model_comparison(table), "spatial_de", class = "smide_error_argument")
  expect_error(plot_model_comparison(fit, sample = "sample_1"), "sample", class = "smide_error_argument")
})
