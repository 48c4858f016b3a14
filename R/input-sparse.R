# Making, cutting and joining a dgCMatrix with as few passes over it as can be.

# From slots that are known to be valid.
new_sparse <- function(rows, starts, values, n_rows) {
  x <- methods::new("dgCMatrix")
  x@Dim <- c(n_rows, length(starts) - 1L)
  x@i <- rows
  x@p <- starts
  x@x <- values
  x
}

# `x[, columns]`, but with no copy if that is `x`.
take_columns <- function(x, columns) {
  if (identical(columns, seq_len(ncol(x)))) {
    return(x)
  }
  starts <- x@p[columns]
  sizes <- x@p[columns + 1L] - starts
  entries <- sequence(sizes, starts + 1L)
  taken <- new_sparse(x@i[entries], c(0L, cumsum(sizes)), x@x[entries], nrow(x))
  taken@Dimnames <- list(rownames(x), colnames(x)[columns])
  taken
}

# Joins blocks side by side with one copy, where `cbind()` makes one per block.
bind_cell_blocks <- function(blocks) {
  if (length(blocks) == 1) {
    return(blocks[[1]])
  }
  joined <- function(part) unlist(lapply(blocks, part), use.names = FALSE)
  starts <- c(0L, cumsum(joined(function(block) diff(block@p))))
  new_sparse(joined(function(block) block@i), starts, joined(function(block) block@x), nrow(blocks[[1]]))
}

# The `values` cut into runs of `size`, but for a shorter last one.
in_runs <- function(values, size) {
  lapply(seq_len(ceiling(length(values) / size)), function(run) {
    values[((run - 1) * size + 1):min(run * size, length(values))]
  })
}
