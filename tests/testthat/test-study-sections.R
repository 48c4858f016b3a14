# Sections of cells that keep apart, all starting at the origin, with types and niches; `k` numbers the sections.
stacked <- function(n_sections = 4, n_cells = 1200) {
  cells <- simulate_tissue(n_cells, 2, n_samples = n_sections)$cells
  list(cells = cells[c("x", "y", "niche", "cell_type")], k = as.integer(factor(cells$sample)))
}
four <- stacked()
side <- max(four$cells$x, four$cells$y)
apart <- transform(four$cells, x = x + 1.6 * side * (four$k %% 2), y = y + 1.6 * side * (four$k > 2))
at_random <- withr::with_seed(1, data.frame(x = stats::runif(1200), y = stats::runif(1200)))

with_column <- function(cells, name, values) `[[<-`(cells, name, value = values)
sections_of <- function(...) suppressMessages(read_cells(...))$sample
study_of <- function(cells, ...) {
  cells$cell_ID <- paste0("c", seq_len(nrow(cells)))
  counts <- matrix(1, 12, nrow(cells), dimnames = list(paste0("G", 1:12), cells$cell_ID))
  suppressMessages(resolve_study(counts, cells, ...))
}
expect_same_groups <- function(found, truth) {
  testthat::expect_identical(match(found, unique(found)), match(truth, unique(truth)))
}

test_that("usual names are found in any case, with any separator or suffix", {
  for (name in c("section", "Mouse", "library_id", "SampleID", "batch", "TMA core", "Patient.No", "slide_ID_numeric")) {
    for (cells in list(four$cells, apart, at_random)) {
      expect_same_groups(sections_of(with_column(cells, name, four$k)), four$k)
    }
  }
  for (name in c("sample_type", "patient_age", "distance_to_core", "in_tissue", "library", "slide_x")) {
    expect_identical(nlevels(sections_of(with_column(apart, name, four$k))), 1L)
  }
})

test_that("stacked sections are seen under any name and in any order, beside coarser and finer columns", {
  cells <- transform(four$cells, v7 = letters[four$k], arm = four$k > 2, part = paste(four$k, x > side / 2))
  order <- withr::with_seed(1, sample.int(1200))
  expect_message(read <- read_cells(cells[order, ]), "4 values of \"v7\"")
  expect_identical(as.character(read$sample), cells$v7[order])
  two <- stacked(2)
  half <- transform(two$cells, x = x + 0.7 * max(x) * two$k, v7 = two$k)
  expect_same_groups(sections_of(half), two$k)
  for (shift in c(0, 0.1, 0.35)) {
    grid <- expand.grid(x = 1:15, y = 1:15, v7 = 1:2)
    expect_same_groups(sections_of(transform(grid, x = x + shift * v7)), grid$v7)
  }
})

test_that("real sections are seen under a name that means nothing, and real tissues are one section", {
  for (name in c("starmap_cortex", "her2_spots")) {
    cells <- readRDS(shared_file("data", paste0(name, ".rds")))$cells
    truth <- cells$sample %||% cells$section
    expect_same_groups(sections_of(data.frame(cells[c("x", "y", "region")], v7 = truth)), truth)
    expect_error(read_cells(cells[c("x", "y")]), "runs of rows", class = "smide_error_samples")
  }
  for (name in c("cosmx_lung", "merfish_lung", "xenium_breast")) {
    cells <- readRDS(shared_file("data", paste0(name, ".rds")))$cells
    expect_silent(read_cells(transform(cells, v7 = cell_type, batch = cell_type)[order(cells$cell_type), ]))
  }
})

test_that("types, niches and arbitrary labels are no sections, however the cells are placed", {
  one <- stacked(1)$cells
  grid <- expand.grid(x = 1:40, y = 1:30)
  for (cells in list(one[c("x", "y")], at_random, grid)) {
    labels <- data.frame(a = one$cell_type, b = one$niche, c = rep(1:3, 400), d = cells$x > stats::median(cells$x))
    expect_silent(read_cells(cbind(cells, labels, tissue = paste0("t", labels$d), fov = labels$d + 1)))
  }
  expect_silent(read_cells(transform(at_random, fov = floor(12 * x) + 12 * floor(12 * y))))
  specks <- transform(one[withr::with_seed(1, sample.int(1200, 200)), ], x = x + 0.0005, niche = "debris")
  expect_silent(read_cells(rbind(transform(one, niche = "cell"), specks)))
})

test_that("the ids or the order of the rows give away sections that no column names", {
  order <- withr::with_seed(1, sample.int(1200))
  for (ids in list(paste0("s", four$k, "_", 1:1200), paste0("c", 1:1200, "-1_", four$k))) {
    counts <- matrix(1, 12, 1200, dimnames = list(1:12, ids[order]))
    study <- suppressMessages(resolve_study(counts, data.frame(four$cells, cell_ID = ids)))
    expect_same_groups(study$sample, four$k[order])
  }
  expect_error(read_cells(four$cells), "runs of rows", class = "smide_error_samples")
  expect_error(read_cells(expand.grid(x = 1:20, y = 1:20, z = 1:3)[order, 1:2]), "share their position")
  expect_identical(nlevels(sections_of(four$cells, sample = FALSE)), 1L)
})

test_that("labels that repeat between subjects name different sections", {
  study <- study_of(transform(four$cells, section = four$k %% 2, Donor = four$k > 2, mouse = 1 + (four$k > 2)))
  expect_same_groups(study$sample, four$k)
  expect_identical(
    study_table(study),
    data.frame(subject = c("1", "1", "2", "2"), section = c("0:1", "1:1", "0:2", "1:2"), pieces = 1L, cells = 300L)
  )
  expect_match(study$notes, "2 values of \"mouse\" as subjects", all = FALSE)
})

test_that("subjects are named, found, declined or refused", {
  cells <- transform(four$cells, slide = four$k, who = (four$k + 1) %/% 2)
  expect_null(study_of(cells)$subject)
  expect_same_groups(study_of(cells, subject = "who")$subject, cells$who)
  expect_identical(study_of(transform(cells, sample_id = who))$subject_source, "sample_id")
  expect_identical(study_of(transform(cells, trial_donor_id.x = who))$subject_source, "trial_donor_id.x")
  cells$PatientID <- cells$who
  expect_identical(study_of(transform(cells, case_id = slide))$subject_source, "PatientID")
  expect_null(study_of(cells, subject = FALSE)$subject)
  expect_error(study_of(transform(cells, donor = slide %% 2)), "different ways", class = "smide_error_subjects")
  expect_error(study_of(cells, subject = "whom"), "Did you mean \"who\"", class = "smide_error_column")
  cells$PatientID[1] <- NA
  expect_error(study_of(cells), "1 cell with no subject", class = "smide_error_subjects")
})

test_that("a named sample stands, with a warning if sections are stacked within it", {
  cells <- transform(four$cells, who = four$k > 2, v7 = four$k)
  expect_warning(found <- sections_of(cells, sample = "who"), "\"v7\"", class = "smide_warning_samples")
  expect_identical(nlevels(found), 2L)
})

test_that("positions local to a field of view give way to global ones, or are refused", {
  global <- stacked(1)$cells
  width <- max(global$x, global$y) / 2.999
  local <- transform(global, fov = x %/% width + 3 * (y %/% width), x = x %% width, y = y %% width)
  expect_error(read_cells(local), "restart in each field of view", class = "smide_error_samples")
  expect_error(read_cells(transform(local, v7 = fov)), "\"fov\"", class = "smide_error_samples")
  both <- transform(local, CenterX_global_px = global$x, CenterY_global_px = global$y)
  expect_message(expect_identical(read_cells(both)$coords, cbind(global$x, global$y)), "CenterX_global_px")
  expect_silent(read_cells(transform(both, x = 1000 * global$y, y = -1000 * global$x)))
  skip_if_not_installed("SingleCellExperiment")
  object <- SingleCellExperiment::SingleCellExperiment(
    list(counts = matrix(0, 1, 1200)),
    reducedDims = list(spatial = cbind(local$x, local$y), spatial_fov = cbind(global$x, global$y))
  )
  expect_message(expect_identical(read_cells(object)$coords, cbind(global$x, global$y)), "spatial_fov")
})

test_that("cores are pieces, in any order, unit and direction, and stray cells join the nearest", {
  cells <- rbind(apart, transform(apart[1, ], x = 3.2 * side, y = 0.5 * side))
  study <- study_of(cells)
  expect_identical(nlevels(study$sample), 1L)
  expect_same_groups(study$piece, c(four$k, 1))
  expect_identical(rev(study_of(cells[1201:1, ])$piece), study$piece)
  expect_same_groups(study_of(transform(cells, x = 70 * (x + y), y = 70 * (x - y)))$piece, study$piece)
  expect_identical(max(study_of(at_random)$piece), 1L)
})

test_that("planes are sections, a thin section's depth is ignored, and a volume is refused", {
  expect_same_groups(sections_of(transform(four$cells, z = four$k)), four$k)
  depth <- withr::with_seed(2, stats::runif(1200))
  expect_same_groups(sections_of(transform(at_random, Z = 0.1 * four$k + 0.001 * depth)), four$k)
  one <- stacked(1)$cells
  expect_silent(read_cells(transform(one, z = 0.01 * depth)))
  expect_silent(read_cells(transform(one, z = round(6 * depth))))
  expect_error(read_cells(transform(at_random, z = depth)), "several layers", class = "smide_error_coordinates")
  expect_silent(read_cells(transform(at_random, z = depth), coords = c("x", "y")))
})

test_that("the nearest others agree with a table of all distances", {
  coords <- as.matrix(at_random[1:60, ])
  distance <- as.matrix(stats::dist(coords)) + 9 * outer(1:60 %% 2, 1:60 %% 2, "!=") + diag(9, 60)
  nearest <- unname(t(apply(distance, 1, order)))
  expect_identical(nearest_others(coords, 1:60 %% 2 + 1, c(9, 2), 4), nearest[c(9, 2), 1:4])
})
