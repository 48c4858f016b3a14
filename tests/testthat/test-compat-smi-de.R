study <- model_study()
formula <- ~ niche + depth + offset(log(total))
tables <- function(fit) without_timings(results(fit))

test_that("the order and form of the input do not matter, and the input is not changed", {
  expected <- tables(fit_study(study, formula))
  shuffled <- data.table::as.data.table(study$cells[withr::with_seed(1, sample(600)), ])
  before <- data.table::copy(shuffled)
  sparse <- Matrix::Matrix(study$counts, sparse = TRUE)
  expect_equal(tables(smi_de(sparse, shuffled, formula, verbose = FALSE, nCores = 2)), expected, tolerance = 1e-6)
  expect_identical(shuffled, before)
  named <- data.frame(study$cells[-1], row.names = study$cells$cell_ID)
  expect_equal(tables(smi_de(t(study$counts), named, formula, verbose = FALSE)), expected)
})

test_that("groupVar_levels orders the levels and leaves out the others", {
  fit <- fit_study(study, formula, groupVar = "niche", groupVar_levels = c("stroma", "core"))
  pairwise <- one_table(fit, "pairwise", "niche")
  expect_equal(pairwise$contrast, "stroma / core")
  study$cells <- study$cells[study$cells$niche != "edge", ]
  expect_close(pairwise$ratio, exp(stats::coef(oracle_glm(study, formula))[2]))
})

test_that("cells that are not in the matrix are left out", {
  expect_message(
    fit <- smi_de(study$counts[, -(1:5)], study$cells, formula, verbose = FALSE),
    "5 cells that are not in `assay_matrix`"
  )
  study$cells <- study$cells[-(1:5), ]
  expect_equal(tables(fit), tables(fit_study(study, formula)))
})

test_that("a gene that fails gets a row with the reason and spoils no other", {
  expected <- results(fit_study(study, formula), targets = c("g1", "g3"))
  study$counts["g2", ] <- 0
  expect_warning(fit <- fit_study(study, formula), "1 of 3 genes could not", class = "smide_warning_failed_genes")
  actual <- results(fit)
  expect_equal(actual$pairwise$target, c("g1", "g1", "g1", "g2", "g3", "g3", "g3", "g1", "g2", "g3"))
  failed <- actual$pairwise[4, ]
  expect_equal(names(failed)[!is.na(failed)], c("term", "target", "msg", "status"))
  expect_equal(failed$status, "no_counts")
  expect_equal(actual$pairwise$p.value[actual$pairwise$target != "g2"], expected$pairwise$p.value)
  expect_match(actual$model_summary$msg[actual$model_summary$target == "g2"], "^converged = FALSE: no counts")
  expect_equal(nrow(one_table(fit, "emmeans", targets = "g2")), 2)
})

test_that("a fit is plain data, and c() joins fits of different genes", {
  whole <- fit_study(study, ~ niche + poly(depth, 2) + (1 | patient))
  is_plain <- function(x) {
    parts <- c(if (is.list(x)) unclass(x), attributes(x)[-1])
    (is.null(x) || is.atomic(x) || is.list(x)) && all(vapply(parts, is_plain, TRUE))
  }
  expect_true(is_plain(whole))
  parts <- lapply(list("g1", c("g2", "g3")), function(genes) {
    fit_study(study, ~ niche + poly(depth, 2) + (1 | patient), targets = genes)
  })
  expect_equal(tables(do.call(c, parts)), tables(whole))
  expect_error(c(whole, parts[[1]]), "\"g1\" is in more than one", class = "smide_error_duplicates")
  expect_error(c(parts[[1]], fit_study(study, ~niche, targets = "g2")), "same model on the same cells")
  expect_output(print(whole), "3 genes in 600 cells.*nbinom2 \\(REML\\).*3 ok")
})

test_that("bad arguments are refused before any fit, from the user's call", {
  error <- expect_error(fit_study(study, ~nich), class = "smide_error_column")
  expect_equal(error$call[[1]], quote(smi_de))
  expect_error(fit_study(study, formula, family = "binomial"), "must be one of .*nbinom2")
  expect_error(fit_study(study, formula, family = stats::poisson("sqrt")), "poisson\\(sqrt\\)")
  expect_error(fit_study(study, formula, targets = c("g1", "gg2")), "Did you mean \"g2\"")
  expect_error(fit_study(study, formula, groupVar = "batch"), "not a variable in `formula`")
  expect_error(fit_study(study, formula, groupVar = "niche", groupVar_levels = c("core", "Edge")), "mean \"edge\"")
  expect_error(fit_study(study, formula, weights = 1), "no argument `weights`")
  expect_error(fit_study(study, formula, neighbor_expr_contamination_agg = "sum"), "neighbor_expr_overlap_agg")
  expect_error(fit_study(study, formula, method = "PQL"), "must be one of")
  expect_warning(fit_study(study, formula, maxit = 5), "Ignoring the argument `maxit`")
  study$counts <- log1p(study$counts)
  expect_error(fit_study(study, formula), "raw counts")
  study$cells$cell_ID <- toupper(study$cells$cell_ID)
  expect_error(fit_study(study, formula), class = "smide_error_ids")
})

test_that("a main variable that varies only between samples needs their random intercept", {
  study$cells$Slide <- study$cells$patient
  expect_warning(fit_study(study, ~ niche + treatment, groupVar = "treatment"), "\\(1 \\| Slide\\)")
  expect_no_warning(fit_study(study, ~ treatment + (1 | patient)))
  expect_no_warning(fit_study(study, ~ niche + treatment))
  expect_no_warning(fit_study(study, ~Slide))
})

test_that("a fit holds no column per cell and level", {
  study <- model_study(n_cells = 20000, n_genes = 1, n_patients = 40)
  size <- function(formula) as.numeric(utils::object.size(fit_study(study, formula, family = "gaussian")))
  expect_lt(size(~ niche + patient), 1.1 * size(~niche))
})

test_that("an interrupt stops a fit within a second and leaves R usable", {
  skip_on_cran()
  skip_on_os("windows")
  skip_if_not_installed("callr")
  skip_if_not(nzchar(system.file("Meta", package = "smiDE")), "the child process needs the installed package")
  session <- callr::r_session$new()
  withr::defer(session$close())
  started <- withr::local_tempfile()
  session$call(args = list(started), function(started) {
    tissue <- smiDE::simulate_tissue(n_cells = 20000, n_genes = 2, cell_types = 1, leakage = 0)
    counts <- tissue$counts[rep(1:2, 200), ]
    rownames(counts) <- seq_len(400)
    fit <- function(...) smiDE::smi_de(counts, tissue$cells, ~niche, nCores = 2, verbose = FALSE, ...)
    before <- smiDE::test_contrasts(fit(targets = "1"))
    stopped <- tryCatch(interrupt = function(condition) Sys.time(), {
      file.create(started)
      fit(spatial_model = list(name = "GP_Matern", x_coord_col = "x", y_coord_col = "y", k_prop_n = 1))
    })
    list(stopped = stopped, usable = identical(smiDE::test_contrasts(fit(targets = "1")), before))
  })
  while (!file.exists(started) && session$poll_process(50) == "timeout") next
  Sys.sleep(1.5)
  sent <- Sys.time()
  session$interrupt()
  expect_equal(session$poll_process(20000), "ready")
  outcome <- session$read()$result
  expect_lt(as.numeric(outcome$stopped - sent, units = "secs"), 1)
  expect_true(outcome$usable)
})
