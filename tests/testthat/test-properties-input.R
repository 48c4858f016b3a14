clean <- property_tissue()
expected <- lapply(rlang::set_names(names(analyses)), outcome, clean)

# The clean tissue after the assignments in `change`.
changed <- function(change) {
  parts <- list2env(clean)
  parts$relabel <- function(values, labels) labels[match(values, sort(unique(values), method = "radix"))]
  parts$prefix_all <- function(prefix) {
    labels <- c("cell_ID", "cell_type", "niche", "sample")
    parts$cells[labels] <- lapply(parts$cells[labels], function(values) paste0(prefix, values))
    parts$type <- paste0(prefix, parts$type)
    parts$genes <- paste0(prefix, parts$genes)
    dimnames(parts$counts) <- list(parts$genes, parts$cells$cell_ID)
  }
  eval(change, parts)
  mget(names(clean), parts)
}

same_data <- alist(
  `metadata in another order` = cells <- cells[order(cells$depth), ],
  `a data.table with a key` = cells <- data.table::data.table(cells, key = "depth"),
  `a tibble` = cells <- tibble::as_tibble(cells),
  `ids in row names` = cells <- data.frame(cells[-1], row.names = cells$cell_ID)[order(cells$depth), ],
  `ids as a factor` = cells$cell_ID <- factor(cells$cell_ID, rev(cells$cell_ID)),
  `ids as round numbers` = colnames(counts) <- cells$cell_ID <- rev(seq_len(nrow(cells))) * 1e5,
  `ids as integers` = colnames(counts) <- cells$cell_ID <- rev(seq_len(nrow(cells))) * 1000L,
  `ids as numbers in row names` = {
    colnames(counts) <- rownames(cells) <- rev(seq_len(nrow(cells))) + 1000L
    cells$cell_ID <- NULL
  },
  `ids as 64-bit integers` = {
    colnames(counts) <- sprintf("2272170300001100%03d", seq_len(nrow(cells)))
    cells$cell_ID <- bit64::as.integer64(colnames(counts))
  },
  `a transposed matrix` = counts <- Matrix::t(counts),
  `a dense matrix` = counts <- as.matrix(counts),
  `a transposed integer matrix` = counts <- t(`storage.mode<-`(as.matrix(counts), "integer")),
  `a triplet matrix` = counts <- methods::as(counts, "TsparseMatrix"),
  `a matrix stored by row` = counts <- methods::as(counts, "RsparseMatrix"),
  `a matrix with stored zeros` = {
    counts <- Matrix::Matrix(as.matrix(counts) + 1, sparse = TRUE)
    counts@x <- counts@x - 1
  },
  `counts in a data frame` = counts <- as.data.frame(as.matrix(counts)),
  `column names with spaces` = {
    columns[] <- paste(columns, "{of} cell (%)")
    names(cells)[-1] <- unlist(columns)
  },
  `other columns of any kind` = cells[c("list", "date", "\xb5m")] <- list(I(as.list(cells$x)), Sys.Date(), NA),
  `unused levels` = for (column in c("niche", "cell_type", "sample")) {
    cells[[column]] <- factor(cells[[column]], c("unused", unique(cells[[column]])))
  },
  `ordered levels` = for (column in c("niche", "cell_type", "sample")) cells[[column]] <- ordered(cells[[column]]),
  `levels like numbers` = {
    cells$niche <- relabel(cells$niche, c("10", "2", "02"))
    cells$sample <- relabel(cells$sample, c(1e5, 2, 2.5))
    cells$cell_type <- relabel(cells$cell_type, 0:1)
    type <- 1
  },
  `logical types` = {
    cells$cell_type <- cells$cell_type == type
    type <- TRUE
  },
  `odd letters` = {
    odd <- c("a/b - c", "50%s `x` {y}", "\u00e9t\u00e9 \u03b2", "HLA-DRB1", "'\"\\", "NA")
    rownames(counts) <- genes <- odd
    cells$niche <- relabel(cells$niche, odd[c(3, 6, 2)])
    cells$sample <- relabel(cells$sample, odd[3:5])
    cells$cell_type <- relabel(cells$cell_type, odd[3:2])
    type <- odd[2]
    colnames(counts) <- cells$cell_ID <- paste(cells$cell_ID, odd)
  },
  `two encodings of the same text` = {
    colnames(counts) <- paste0("\u00e9", cells$cell_ID)
    cells$cell_ID <- iconv(colnames(counts), "UTF-8", "latin1")
    cells$niche <- paste0("\u00e9", cells$niche)
    cells$niche[1:300] <- iconv(cells$niche[1:300], "UTF-8", "latin1")
  },
  `text as read.csv() leaves it, with no declared encoding` = prefix_all(rawToChar(as.raw(c(0xc3, 0xa9)))),
  `text from a Windows file, invalid as UTF-8` = prefix_all(rawToChar(as.raw(0xe9))),
  `coordinates near 1e9` = {
    cells[c("x", "y")] <- cells[c("x", "y")] * 1e4 + 1e9
    radius <- radius * 1e4
  },
  `integer library sizes` = cells$total <- as.integer(cells$total) * 1000000L,
  `a scaled predictor` = cells$depth <- scale(cells$depth)
)

test_that("the same data in another form give the same result", {
  skip_if_not_installed("bit64")
  skip_if_not_installed("tibble")
  for (name in names(same_data)) {
    for (analysis in names(analyses)) {
      label <- paste(analysis, "with", name)
      expect_same_outcome(outcome(analysis, changed(same_data[[name]])), expected[[analysis]], label)
    }
  }
})

test_that("options and the locale change no result", {
  withr::local_options(
    contrasts = c("contr.sum", "contr.poly"), na.action = "na.fail", OutDec = ",", scipen = -5, digits = 3, warn = 2
  )
  withr::local_locale(LC_COLLATE = "C", LC_CTYPE = "C")
  for (analysis in names(analyses)) {
    for (name in c("odd letters", "ids as round numbers", "levels like numbers")) {
      expect_same_outcome(outcome(analysis, changed(same_data[[name]])), expected[[analysis]], paste(analysis, name))
    }
  }
})

untidy_data <- alist(
  `missing niches` = cells$niche[1:20] <- NA,
  `missing types` = cells$cell_type[1:20] <- NA,
  `missing numbers` = cells$depth[1:20] <- c(NA, NaN),
  `a logical predictor` = cells$niche <- cells$niche == "core",
  `cells with no counts` = counts[, 1:20] <- cells$total[1:20] <- 0,
  `identical centroids` = cells[1:20, c("x", "y")] <- cells[21, c("x", "y")],
  `a type with one cell` = cells$cell_type[1] <- "mast",
  `a sample with one cell` = cells$sample[match(type, cells$cell_type)] <- "biopsy",
  `a sample that lacks a niche` = cells$niche[cells$sample == "sample_1" & cells$niche == "core"] <- "edge",
  `a niche with one cell` = cells$niche[match(type, cells$cell_type)] <- "vessel",
  `cells that the metadata lacks` = cells <- cells[-(1:20), ]
)

test_that("untidy data give a test for every gene", {
  for (name in names(untidy_data)) {
    for (analysis in names(analyses)) {
      label <- paste(analysis, "with", name)
      result <- suppressMessages(analyses[[analysis]](changed(untidy_data[[name]])), classes = "smide_message")
      expect_equal(sort(unique(result$target[is.finite(result$value)])), clean$genes, label = label)
    }
  }
})

test_that("an empty label and NA as a level are missing values", {
  for (column in c("niche", "cell_type")) {
    for (analysis in names(analyses)) {
      labeled <- function(labels) outcome(analysis, changed(bquote(cells[[.(column)]] <- .(labels))))
      missing <- replace(clean$cells[[column]], 1:20, NA)
      for (labels in list(addNA(missing), replace(missing, 1:20, ""))) {
        expect_same_outcome(labeled(labels), labeled(missing), paste(analysis, column))
      }
    }
  }
})

test_that("a column of numeric ids wins over row numbers that happen to be column names", {
  numbered <- changed(quote({
    colnames(counts) <- cells$cell_id <- seq_len(nrow(cells))
    cells <- data.frame(cells[order(cells$depth), -1], row.names = NULL)
  }))
  for (analysis in c("spatial_de", "ctsv")) {
    expect_same_outcome(outcome(analysis, numbered), expected[[analysis]], analysis)
  }
  numbered$cells <- numbered$cells[order(numbered$cells$x), ]
  expect_error(outcome("steps", numbered), "mean \"cell_id\"", class = "smide_error_column")
})

# Each is a change, and the words that must be in the error or warning.
wrong_data <- list(
  list(quote(cells$cell_ID[2] <- cells$cell_ID[1]), "duplicate.*cell_001"),
  list(quote(colnames(counts)[2] <- colnames(counts)[1]), "duplicate.*cell_001"),
  list(quote(rownames(counts)[2] <- rownames(counts)[1]), "duplicate.*gene_1"),
  list(quote(cells$cell_ID <- toupper(cells$cell_ID)), "CELL_001"),
  list(quote(cells$cell_type[1:5] <- "Tumor "), "case or spaces"),
  list(quote(cells$niche[1:20] <- "Core "), "case or spaces"),
  list(quote(cells$niche[1:20] <- "core."), "case or spaces"),
  list(quote(cells$sample[1:20] <- "sample\u00a01"), "case or spaces"),
  list(quote(cells$cell_ID[1:2] <- ""), "2 missing cell ids"),
  list(quote(cells$sample[1:20] <- "Sample_1"), "case or spaces"),
  list(quote(cells$sample[1:20] <- NA), "no sample"),
  list(quote(cells$depth <- as.character(cells$depth)), "numbers"),
  list(quote(cells$depth <- factor(cells$depth)), "numbers"),
  list(quote(cells$depth <- as.character(round(cells$depth * 4) / 2)), "numbers"),
  list(quote(cells$depth[1:20] <- Inf), "infinite"),
  list(quote(cells$total <- as.character(cells$total)), "number|numeric"),
  list(quote(cells$total[1:20] <- -1), "negative|undefined"),
  list(quote(cells$x <- sub(".", ",", cells$x, fixed = TRUE)), "must be numbers.*decimal commas"),
  list(quote(cells$x[1] <- NA), "missing"),
  list(quote(counts <- log1p(counts)), "raw counts"),
  list(quote(counts[1, 1] <- -1), "negative"),
  list(quote(counts[1, 1] <- NA), "missing"),
  list(quote(dimnames(counts) <- list(NULL, NULL)), "needs a name"),
  list(quote(columns$niche <- "Nich"), "mean \"niche\""),
  list(quote(columns$cell_type <- "celltype"), "mean \"cell_type\""),
  list(quote(columns$sample <- "samples"), "mean \"sample\""),
  list(quote(columns$total <- "totals"), "mean \"total\""),
  list(quote(cells <- cbind(cells, niche = "other")), "more than one column"),
  list(quote(cells <- cbind(cells, cell_type = "other")), "more than one column"),
  list(quote(cells <- cells[0, ]), "no rows")
)

test_that("wrong or ambiguous data get a classed condition that names the cause", {
  for (case in wrong_data) {
    for (analysis in names(analyses)) {
      condition <- tryCatch(outcome(analysis, changed(case[[1]])), error = identity, warning = identity)
      text <- if (inherits(condition, c("smide_error", "smide_warning"))) conditionMessage(condition) else "unclassed"
      expect_match(gsub("\\s+", " ", text), case[[2]], label = paste(analysis, "after", deparse1(case[[1]])))
    }
  }
})
