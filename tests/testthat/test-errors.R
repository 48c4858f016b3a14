# The class, function and words of an error, without the wrapping and the symbols that vary with R and cli.
error_text <- function(code) {
  error <- expect_error(suppressMessages(code), class = "smide_error")
  words <- gsub("\\s+", " ", cli::ansi_strip(c(error$message, error$body)))
  c(paste0("<", class(error)[1], "> in ", deparse(error$call[[1]]), "()"), paste0("  ", words))
}

tissue <- de_tissue(n_samples = 4, n_cells = 800, n_genes = 20)
counts <- tissue$counts
counts[1, ] <- counts[1, ] + 1
cells <- transform(tissue$cells,
  treated = sample > "sample_2", v = cut(x, 3, labels = FALSE), cell_type = c("tumor", "T cell")
)

test_that("a wrong argument is named, with its fix", {
  errors <- c(
    error_text(spatial_de(counts)),
    error_text(spatial_de(counts, "niche", cells)),
    error_text(spatial_de(counts, y ~ niche, cells)),
    error_text(spatial_de(counts, ~nich, cells)),
    error_text(spatial_de(counts, ~ niche + 1 | sample, cells)),
    error_text(spatial_de(counts, ~niche, cells, spatial = "kriging")),
    error_text(spatial_de(counts, ~niche, cells, spatial = list(name = "GP_Matern", k_prop_n = 2))),
    error_text(spatial_de(counts, ~niche, cells, cell_types = "Tcell")),
    error_text(spatial_de(counts, ~niche, cells, replicates = NA))
  )
  expect_snapshot(writeLines(errors))
})

test_that("a study that cannot answer the question gets the cause, with its fix", {
  errors <- c(
    error_text(spatial_de(counts, ~v, cells)),
    error_text(spatial_de(counts, ~niche, cells[cells$cell_type == "tumor", ])),
    error_text(spatial_de(counts, ~ treated + sample, cells, cell_types = "tumor")),
    error_text(spatial_de(counts, ~treated, cells[cells$sample %in% c("sample_1", "sample_4"), ], cell_types = "tumor"))
  )
  expect_snapshot(writeLines(errors))
})
