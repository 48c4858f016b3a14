# The stage that learns from all genes, before any one is tested. What it learns comes from a fixed set of the genes,
# so that `targets`, blocks, threads and workers change no result.

# Returns `learned`: a plain list with a named part for each thing that is learned. The fit stores it, and the job of
# each block is given it. A checkpoint saves it as a stage of its own.
learn_from_genes <- function(tissue, models, settings, runner, call) {
  run_stage(runner, "learned", function() {
    list()
  })
}

# The parts that `learned` adds to the engine's problem for `one` model, which has its `labels` and `cells`.
# The fit and any later refit both get them from here.
model_extras <- function(one, learned) {
  as.list(learned[["extras"]][[group_key(one$labels)]])
}

# A name for the model with these labels.
group_key <- function(labels) paste(unlist(labels), collapse = "\r")
