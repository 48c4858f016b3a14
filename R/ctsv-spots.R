# The arguments of `ctsv()` that describe the spots, matched to the tissue.

# The tissue, with `coords` and `sample` given as columns or as values. With `has_sizes` the user gives the library
# sizes, so nothing is said about the study's own.
ctsv_tissue <- function(x, coords, sample, assay, call, subject = NULL, has_sizes = FALSE) {
  metadata <- NULL
  if (length(dim(coords)) == 2) {
    given <- coordinate_table(x, coords, call)
    metadata <- given$table
    coords <- given$columns
  } else if (!is_container(x)) {
    open_counts(x, call)
    abort_smide(
      c(
        "A matrix of counts needs {.arg coords} as a matrix or data frame; it is {describe_value(coords)}.",
        i = "Give the two coordinates of each spot, with the spots' names as row names."
      ),
      "coordinates",
      call = call
    )
  }
  has_values <- length(sample) > 1
  unsaid <- NULL
  tissue <- withCallingHandlers(
    resolve_study(x, metadata, coords, if (has_values) FALSE else sample, assay,
      call = call, subject = subject %||% if (isFALSE(sample)) FALSE
    ),
    smide_message_totals = function(said) {
      if (has_sizes) {
        unsaid <<- gsub("\\s+", " ", cli::ansi_strip(conditionMessage(said)))
        invokeRestart("muffleMessage")
      }
    }
  )
  tissue$notes <- setdiff(tissue$notes, unsaid)
  if (has_values) {
    table <- data.frame(sample = spot_values(sample, tissue, "sample", call))
    tissue$sample <- cell_samples(table, "sample", tissue$coords, named = TRUE, "sample", call)
  }
  if (all(tissue$coords[, 1] == tissue$coords[1, 1] & tissue$coords[, 2] == tissue$coords[1, 2])) {
    abort_smide("All spots have the same coordinates, so there is no pattern to find.", "coordinates", call = call)
  }
  tissue
}

# `coords` as a table with ids, and the names of its two columns of coordinates (NULL for the usual ones).
coordinate_table <- function(x, coords, call) {
  if (is.matrix(coords)) {
    rownames(coords) <- if (!is.null(rownames(coords))) make.unique(rownames(coords))
    coords <- as.data.frame(coords)
  }
  table <- plain_table(coords, "coords", call)
  names <- if (is_experiment(x)) list(NULL, experiment_ids(x)) else list(rownames(x), colnames(x))
  found <- table_ids(table, as.character(unlist(names)), call)
  columns <- setdiff(names(table), found$column)
  if (length(columns) < 2) {
    abort_smide("{.arg coords} must have two columns of coordinates.", "coordinates", call = call)
  }
  if (is.null(found)) {
    side <- match(nrow(table), c(NCOL(x), NROW(x)))
    if (is.na(side)) {
      abort_unnamed("coords", nrow(table), NCOL(x), call)
    }
    found$ids <- names[[3 - side]]
  }
  table[["cell_ID"]] <- found$ids
  list(table = table, columns = if (length(columns) == 2) columns)
}

# Everything that the model needs to know about each spot, and a `status` that says whether it can be used.
# `sizes` is NULL for the study's own, or a list with the user's argument under its name. The study's lose the
# `bending` genes, if the kind of `patterns` is given along which to look for these.
ctsv_spots <- function(tissue, proportions, covariates, sizes, call, x = NULL, patterns = NULL) {
  spots <- c(tissue[c("ids", "coords")], read_proportions(proportions, tissue, x, call))
  spots$sample <- fitted_units(tissue)
  spots$covariates <- spot_covariates(covariates, tissue, call)
  has_types <- !is.na(spots$labels %||% spots$proportions[, 1])
  unbent <- if (is.null(sizes) && !is.null(patterns)) unbent_sizes(tissue, spots, has_types, patterns)
  spots$bending <- unbent$genes
  sizes <- unbent$sizes %||% spot_sizes(sizes, tissue, call)

  status <- rep("ok", length(sizes))
  status[is.na(sizes) | is.na(rowSums(spots$covariates))] <- "missing_value"
  status[!has_types] <- "no_proportions"
  status[which(sizes == 0)] <- "no_counts"
  reasons <- c(
    no_counts = "no counts", no_proportions = "no proportions or label",
    missing_value = "a missing covariate or size factor"
  )
  left_out <- table(status[status != "ok"])
  causes <- stats::setNames(sprintf("%d with %s.", left_out, reasons[names(left_out)]), rep("*", length(left_out)))
  if (!any(status == "ok")) {
    abort_smide(c("No spot can be used.", causes), "spots", call = call)
  }
  if (length(left_out) > 0) {
    inform_smide(c("Leaving out {sum(left_out)} spot{?s}:", causes), "spots")
  }
  c(spots, list(size_factors = sizes / stats::median(sizes[status == "ok"]), status = status))
}

# The sections, divided by subject where one holds several: what differs between patients is no pattern in space.
fitted_units <- function(tissue) {
  subject <- tissue[["subject"]]
  if (is.null(subject) || max(combination_codes(list(tissue$sample, subject))) == nlevels(tissue$sample)) {
    return(tissue$sample)
  }
  if (nlevels(tissue$sample) == 1) subject else as_labels(paste(tissue$sample, subject, sep = ": "))
}

spot_sizes <- function(given, tissue, call) {
  if (is.null(given)) {
    return(tissue$library_size)
  }
  arg <- names(given)
  sizes <- spot_values(given[[1]], tissue, arg, call)
  if (!is.numeric(sizes) || any(sizes < 0 | is.infinite(sizes), na.rm = TRUE)) {
    abort_smide(
      c("{.arg {arg}} must be finite numbers that are not negative.", i = "Give them without a logarithm."),
      arg,
      call = call
    )
  }
  as.double(sizes)
}

max_covariate_columns <- 100

# A numeric matrix without an intercept, from column names, a one-sided formula, a table or a vector.
spot_covariates <- function(covariates, tissue, call) {
  if (length(covariates) == 0) {
    return(matrix(0, length(tissue$ids), 0))
  }
  table <- covariate_table(covariates, tissue, call)
  columns <- lapply(names(table), function(name) {
    columns <- covariate_columns(table[[name]], name, call)
    # Text with one value has no indicator, and is as constant as any other column.
    if (ncol(columns) == 0) columns <- matrix(0, nrow(columns))
    `colnames<-`(columns, rep(name, ncol(columns)))
  })
  design <- do.call(cbind, c(list(matrix(0, nrow(table), 0)), columns))
  if (ncol(design) > max_covariate_columns) {
    abort_smide("{.arg covariates} make {ncol(design)} columns; the limit is {max_covariate_columns}.", "covariates",
      call = call
    )
  }
  design
}

covariate_table <- function(covariates, tissue, call) {
  if (rlang::is_formula(covariates)) {
    check_columns(tissue$table, all.vars(covariates), "covariates", "x", call)
    terms <- stats::terms(covariates)
    if (attr(terms, "response") > 0 || any(attr(terms, "order") > 1) || !is.null(attr(terms, "offset"))) {
      abort_smide(
        c(
          "A formula in {.arg covariates} must be a sum of terms, such as {.code ~ batch + log(area)}.",
          i = "For interactions, pass the result of {.fn model.matrix}; for an offset, use {.arg size_factors}."
        ),
        "covariates",
        call = call
      )
    }
    return(stats::model.frame(terms, tissue$table, na.action = stats::na.pass))
  }
  if (length(dim(covariates)) == 2) {
    return(spot_table(covariates, tissue, "covariates", call))
  }
  if (is.character(covariates) && length(covariates) < tissue$n_columns) {
    check_columns(tissue$table, covariates, "covariates", "x", call)
    return(tissue$table[covariates])
  }
  data.frame(covariates = spot_values(covariates, tissue, "covariates", call))
}

# Numbers as they are, and labels as an indicator for each level but the first.
covariate_columns <- function(values, name, call) {
  if (is.numeric(values)) {
    if (any(is.infinite(values))) {
      abort_smide("The covariate {.val {name}} has infinite values.", "covariates", call = call)
    }
    return(matrix(as.double(values), NROW(values)))
  }
  labels <- as_labels(values)
  check_numbers_as_text(levels(labels), is.character(values), name, call)
  cell_labels(levels(labels), name, call)
  if (nlevels(labels) > max_covariate_columns) {
    abort_smide(
      c(
        "The covariate {.val {name}} has {nlevels(labels)} levels; the limit is {max_covariate_columns}.",
        i = "If it holds numbers that were read as text, convert it with {.fn as.numeric}."
      ),
      "covariates",
      call = call
    )
  }
  1 * outer(as.integer(labels), seq_len(nlevels(labels))[-1], "==")
}
