# Separate pieces of tissue within a section, such as the cores of a tissue array.

# A piece has at least this many cells, and this share of the cells of a typical piece.
min_piece_cells <- 30
min_piece_share <- 0.05

# The piece that each cell of a `survey_cells()` lies in, numbered by section and then from the left. A gap is 4 times
# the section's median distance to the sixth neighbor. The cells of smaller fragments go with the nearest piece.
tissue_pieces <- function(survey) {
  coords <- survey$coords
  section <- as.integer(survey$section)
  reach <- split(survey$distance[, 6], factor(section[survey$probes], seq_len(max(section))))
  gap <- 4 * vapply(reach, stats::median, 0, na.rm = TRUE, USE.NAMES = FALSE)
  leftmost <- connected_cells(coords, section, replace(gap, is.na(gap) | gap == 0, Inf))
  size <- tabulate(leftmost, length(leftmost))[leftmost]
  typical <- vapply(split(size, section), stats::median, 0, USE.NAMES = FALSE)[section]
  is_large <- size >= pmax(min_piece_cells, min_piece_share * typical)
  is_divided <- (tabulate(section[unique(leftmost[is_large])], max(section)) > 1)[section]
  strays <- which(is_divided & !is_large)
  if (length(strays) > 0) {
    leftmost[strays] <- leftmost[nearest_others(coords, section, strays, 1, is_large)]
  }
  combination_codes(list(section, is_divided * coords[leftmost, 1], is_divided * coords[leftmost, 2]))
}
