# Ids and labels as text, and groups of cells or rows as integer codes and keys.

# Ids as text. `as.character()` would write the number 100000 as "1e+05".
as_ids <- function(x) {
  if (!is.double(x) || is.object(x)) {
    return(as.character(x))
  }
  whole <- is.finite(x) & x == round(x)
  ids <- sprintf("%.0f", x)
  ids[!whole] <- as.character(x[!whole])
  ids
}

# Valid UTF-8, with each stray byte written like "<e9>". Only older versions of R do that in `enc2utf8()`.
as_utf8 <- function(text) {
  text <- enc2utf8(text)
  invalid <- !validUTF8(text)
  replace(text, invalid, iconv(text[invalid], "UTF-8", "UTF-8", sub = "byte"))
}

# One code per combination of the vectors in the list `columns`. A missing value is a value of its own.
combination_codes <- function(columns) {
  data.table::frankv(unname(columns), ties.method = "dense", na.last = TRUE)
}

# Whether each of the codes `inner` occurs with only one of the codes `outer`.
is_nested <- function(inner, outer) {
  outer_of <- integer(max(inner))
  outer_of[inner] <- outer
  all(outer_of[inner] == outer)
}

# One string for each row of a matrix of codes.
row_keys <- function(codes) {
  keys <- character(nrow(codes))
  for (column in seq_len(ncol(codes))) keys <- paste(keys, codes[, column])
  keys
}

split_cells <- function(n_cells, sample) {
  split(seq_len(n_cells), sample %||% 1L, drop = TRUE)
}

# A reader of text files leaves an empty string where a label is missing, and `addNA()` makes NA a level.
is_blank <- function(values) {
  if (is.factor(values)) values <- levels(values)[values]
  is.na(values) | if (is.character(values)) !nzchar(values) else FALSE
}

# The numbers that text spells, or NA.
spelled_numbers <- function(text) suppressWarnings(as.numeric(as_utf8(text)))
