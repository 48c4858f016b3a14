awkward_names <- c("<b>x</b>", "CCL3/L1/L3", "</script><i>{y}%d&amp;\u00e9")

# A tissue whose first genes, and one of whose types, have awkward names.
awkward_tissue <- function(n_cells = 1200, ...) {
  tissue <- simulate_tissue(n_cells, 24, cell_types = c("<u>T</u>", "tumor"), ...)
  rownames(tissue$counts)[1:3] <- awkward_names
  tissue
}

fit_tissue <- function(tissue, formula = ~niche, ...) {
  spatial_de(tissue$counts, formula, metadata = tissue$cells, sample = "sample", threads = 1, ...)
}

# The data of a plot's first layer of one geom, such as "GeomPoint".
drawn <- function(plot, geom) {
  ggplot2::layer_data(plot, Position(function(layer) inherits(layer$geom, geom), plot$layers))
}

expect_renders <- function(plot) {
  image <- withr::local_tempfile(fileext = ".png")
  testthat::expect_silent(ggplot2::ggsave(image, plot, width = 7, height = 6, dpi = 40))
}
