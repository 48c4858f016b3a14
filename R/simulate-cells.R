# Where simulated cells lie, and their niches and types. All of these use the current random state.

# In mm. It puts 60 cells within 0.05 mm of each, as in dense tumor tissue.
simulated_spacing <- 0.0114

# Samples of equal size, each a jittered square lattice from the origin, so that cells do not pile up.
place_cells <- function(n_cells, n_samples) {
  sample <- sort(rep_len(seq_len(n_samples), n_cells))
  position <- sequence(tabulate(sample)) - 1
  width <- ceiling(sqrt(n_cells / n_samples))
  data.frame(
    x = simulated_spacing * (position %% width + stats::runif(n_cells, 0.1, 0.9)),
    y = simulated_spacing * (position %/% width + stats::runif(n_cells, 0.1, 0.9)),
    sample = numbered_names("sample", n_samples)[sample]
  )
}

# gene_01 to gene_20: the names sort in the order of their numbers.
numbered_names <- function(prefix, n) {
  sprintf("%s_%0*d", prefix, nchar(as.integer(n)), seq_len(n))
}

# A factor with the levels `niches`, constant on patches about `size` wide. Within a sample the
# niches get equal numbers of patches, which shrink if there are too few to go around.
patch_niches <- function(coords, sample, niches, size) {
  niche <- integer(nrow(coords))
  for (cells in split_cells(nrow(coords), sample)) {
    for (width in size / 2^(0:3)) {
      patch <- voronoi_patches(coords[cells, , drop = FALSE], width)
      if (max(patch) >= length(niches)) break
    }
    niche[cells] <- rep_len(seq_along(niches), max(patch))[sample.int(max(patch))][patch]
  }
  factor(niches[niche], niches)
}

# Numbers the Voronoi regions of one random point in each square tile of the given width.
voronoi_patches <- function(coords, width) {
  position <- complex(real = coords[, 1] - min(coords[, 1]), imaginary = coords[, 2] - min(coords[, 2])) / width
  tile <- complex(real = floor(Re(position)), imaginary = floor(Im(position)))
  occupied <- unique(tile)
  own_tile <- match(tile, occupied)
  # Points keep to the middle of their tiles, so the nearest is in one of the nine tiles around a cell.
  around <- outer(occupied, c(outer(-1:1, 1i * (-1:1), "+")), "+")
  tiles <- unique(c(around))
  candidates <- matrix(match(around, tiles), ncol = 9)
  points <- tiles + stats::runif(length(tiles), 0.2, 0.8) + 1i * stats::runif(length(tiles), 0.2, 0.8)
  patch <- integer(length(position))
  least <- rep(Inf, length(position))
  for (k in 1:9) {
    candidate <- candidates[own_tile, k]
    distance <- Mod(position - points[candidate])
    patch[distance < least] <- candidate[distance < least]
    least <- pmin(least, distance)
  }
  match(patch, unique(patch))
}

# Each niche has its own mix of types, which is what lets leakage pose as a niche effect.
draw_cell_types <- function(niche, cell_types) {
  type <- integer(length(niche))
  for (cells in split(seq_along(niche), addNA(niche), drop = TRUE)) {
    shares <- stats::rlnorm(length(cell_types), sdlog = 0.4)
    type[cells] <- sample.int(length(cell_types), length(cells), replace = TRUE, prob = shares)
  }
  cell_types[type]
}
