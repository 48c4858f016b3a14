# Which rows of the counts are genes.

# The rows of `tissue$counts` to test. Control probes are tested only when they are named.
tissue_targets <- function(tissue, targets, call = caller_env()) {
  genes <- rownames(tissue$counts)
  if (is.null(targets)) {
    if (!any(tissue$is_gene)) {
      abort_smide("{.arg x} has only control probes, such as {.val {genes[1]}}.", "counts", call = call)
    }
    if (!all(tissue$is_gene)) {
      inform_smide(
        "Leaving out {sum(!tissue$is_gene)} control probe{?s}, such as {.val {genes[!tissue$is_gene][1]}}.",
        "controls"
      )
    }
    return(which(tissue$is_gene))
  }
  target_rows(targets, genes, call)
}

# The names that CosMx, Xenium and MERSCOPE panels give to probes that target no gene. Seurat turns `_` into `-`.
is_control_probe <- function(genes) {
  prefixes <- c(
    "neg(prb|probe|ative|control)", "falsecode", "systemcontrol", "blank([^a-z]|$)", "antisense[-_]",
    "(unassigned|deprecated)[-_]?codeword", "intergenic[-_]region", "genomic[-_]?control"
  )
  grepl(paste0("^(", paste(prefixes, collapse = "|"), ")"), genes, ignore.case = TRUE, perl = TRUE, useBytes = TRUE)
}

# Each cell's total without the control probes, from the pass that also checks the values.
checked_totals <- function(counts, raw, call) {
  totals <- 0
  add_block <- function(block) {
    if (is_on_disk(counts)) check_finite_values(block, "x", call)
    if (raw) check_raw_counts(block, "x", call)
    totals <<- totals + as.vector(Matrix::crossprod(block, as.double(!is_control_probe(rownames(block)))))
    NULL
  }
  if (is_on_disk(counts)) lapply_gene_blocks(counts, add_block) else add_block(counts)
  totals
}
