xy <- c("sdimx", "sdimy")

test_that("counts and distances match brute force within each sample", {
  cells <- scattered_tissue()$cells
  cells[2, xy] <- cells[1, xy]
  cells[1:2, c("cell_type", "slide")] <- list("B-cell", "s1")
  distances <- unname(brute_distances(cells))
  immune <- cells$cell_type != "tumor"
  count <- function(...) count_neighbors(cells, ..., sample = "slide", coords = xy)
  expect_equal(count(c("T cell", "B-cell"), 0.03), rowSums(distances[, immune] <= 0.03))
  expect_identical(count(immune, 0.03), count(c("T cell", "B-cell"), 0.03))
  spacing <- median(apply(replace(distances, distances == 0, Inf), 1, min))
  expect_equal(count(), rowSums(distances <= 6 * spacing))
  expect_error(count("Tcell"), "Did you mean \"T cell\"", class = "smide_error")
  expect_error(count("tumor", 15e-6), class = "smide_error_radius")
  expect_error(count(immune[-1]), "299 flags", class = "smide_error")

  distance <- function(...) distance_to(cells, ..., sample = "slide", coords = xy)
  expected <- apply(distances[, immune], 1, min)
  expect_equal(distance(immune), expected)
  expect_equal(distance(immune, include_self = TRUE), expected * !immune)
  expect_message(partial <- distance("s1", cell_type = "slide"), "NA for .*\"s2\"", class = "smide_message_no_target")
  expect_identical(is.na(partial), cells$slide == "s2")
})

test_that("niches recover zones of different composition, as tightly as kmeans()", {
  withr::local_seed(1)
  cells <- data.frame(sdimx = runif(2000, 0, 3), sdimy = runif(2000, 0, 0.5), slide = 1:2)
  zone <- ceiling(cells$sdimx)
  cells$cell_type <- ifelse(runif(2000) < 0.6, letters[zone], sample(letters[1:4], 2000, TRUE))
  niche <- find_niches(cells, 3, radius = 0.1, sample = "slide", coords = xy)
  expect_gt(sum(apply(table(niche, zone), 1, max)) / 2000, 0.95)
  expect_false(is.unsorted(rev(table(niche))))

  shares <- prop.table((brute_weights(cells, 0.1) + diag(2000)) %*% outer(cells$cell_type, letters[1:4], "=="), 1)
  expected <- rowsum(shares, niche) / tabulate(niche)
  expect_equal(attr(niche, "composition"), expected, tolerance = 1e-6, ignore_attr = TRUE)
  six <- find_niches(cells, 6, radius = 0.1, sample = "slide", coords = xy, threads = 1)
  expect_lt(sum((shares - attr(six, "composition")[six, ])^2), 1.02 * kmeans(shares, 6, nstart = 20)$tot.withinss)

  shuffle <- sample(2000)
  moved <- transform(cells,
    sdimx = sdimx * 1e3 + 5e4, sdimy = sdimy * 1e3, cell_type = chartr("abcd", "zyxw", cell_type)
  )
  again <- find_niches(moved[shuffle, ], 6, radius = 100, sample = "slide", coords = xy, threads = 2)
  expect_identical(as.integer(again), as.integer(six)[shuffle])
})

test_that("a tissue of one type has one niche", {
  cells <- expand.grid(x = 1:5, y = 1:5, cell_type = "a")
  expect_message(niche <- find_niches(cells), "only 1 distinct niche")
  expect_identical(as.character(niche), rep("niche_1", 25))
})

test_that("spots count, are measured to and are clustered by their proportions", {
  spots <- simulate_spots(1, n_spots = 150, n_types = 3)
  shares <- spots$proportions
  apart <- unname(as.matrix(dist(spots$cells[c("x", "y")])))
  adjacent <- apart <= 1.5
  shuffled <- shares[c(76:150, 1:75), ]

  counts <- count_neighbors(spots$cells, c("type_1", "type_3"), proportions = shuffled, threads = 1)
  expect_equal(counts, drop((adjacent - diag(150)) %*% (1 - shares[, 2])))
  distance <- distance_to(spots$cells, "type_2", include_self = TRUE, proportions = t(shuffled), min_share = 0.7)
  expect_equal(distance, apply(apart[, shares[, 2] >= 0.7], 1, min))
  niches <- find_niches(spots$cells, k = 3, proportions = shuffled, threads = 1)
  means <- rowsum(adjacent %*% shares / rowSums(adjacent), niches) / tabulate(niches)
  expect_equal(attr(niches, "composition"), means, tolerance = 1e-4)
  expect_equal(c(find_niches(spots$cells[150:1, ], k = 3, proportions = shares[, 3:1])), rev(c(niches)))
  unnamed <- `rownames<-`(shares, NULL)
  expect_equal(count_neighbors(spots$cells[c("x", "y")], c("type_1", "type_3"), proportions = unnamed), counts)

  expect_error(distance_to(spots$cells, "tumor", proportions = shares), "not a type", class = "smide_error")
  expect_error(distance_to(spots$cells, "type_1", proportions = shares + 1), "min_share", class = "smide_error")
})
