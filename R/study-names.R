# What the names of columns say, in any letter case and with any separator.

plain_names <- function(names) gsub("[^a-z0-9]", "", tolower(as_utf8(as.character(names))))

# The usual names of each kind of unit, in order of preference. A `section` column is believed. A `loose`
# name often means something else, as "core" does in "core or edge", so the positions must bear it out.
unit_words <- list(
  section = c("runtissue", "slide", "sample", "section", "slice", "library", "specimen", "biopsy", "puck"),
  subject = c("patient", "subject", "donor", "participant", "individual", "mouse", "animal", "rat", "person", "case"),
  loose = c("core", "tissue", "roi", "batch", "replicate", "rep", "run", "image", "well", "dataset", "origident"),
  fov = c("fov", "fieldofview"),
  specimen = c("sample", "specimen", "biopsy")
)

# The columns whose names are a word of this `kind`, as in "Mouse", "tma_core", "SampleID" and "slide_ID_numeric".
# A name such as "sample_type" or "distance_to_core" describes a unit and does not name it.
unit_columns <- function(table, kind) {
  before <- c(unlist(unit_words), "tma", "brain", "orig", "original", "unique", "study", "bio", "biological", "id")
  after <- c(
    "ids?", "names?", "identifier", "ident", "no", "nr", "num", "number", "numeric", "index", "idx", "key", "label",
    "code", "barcode", "tag", "u?uid", "hash", "ref", "alias", "pseudonym", "anon", "str", "factor", "new", "[0-9]"
  )
  # `merge()` adds ".x" and ".y" to the names that two tables share.
  names <- sub("\\.[xy]$", "", as_utf8(names(table)))
  named_by <- function(word) {
    whole <- sprintf("^(%s)*%s(%s)*$", paste(before, collapse = "|"), word, paste(after, collapse = "|"))
    any_id <- sprintf("[^a-z]%s[^a-z]?ids?$", word)
    sort_labels(names(table)[grepl(whole, plain_names(names)) | grepl(any_id, tolower(names))])
  }
  columns <- unique(unlist(lapply(unit_words[[kind]], named_by)))
  Filter(function(column) could_be_units(table[[column]], column), as.character(columns))
}

could_be_units <- function(values, name) {
  if (!is_plain_column(values) || is.logical(values)) {
    return(FALSE)
  }
  n_values <- sum(!is_blank(unique(values)))
  # Two values of a bare "case" are cases and controls, and numbers in a bare "library" are its size.
  means_other <- switch(plain_names(name), case = n_values == 2, library = is.numeric(values), FALSE)
  n_values > 1 && n_values <= max(10, length(values) / 2) && !means_other
}

is_plain_column <- function(values) is.atomic(values) && is.null(dim(values)) && !is.raw(values) && !is.complex(values)

# Some kinds of cell keep apart from their own kind, as those of the retina do, so these never count as sections.
names_cell_types <- function(names) grepl("celltype|cluster|class$|annotation|^ident$", plain_names(names))

# The first columns with these plain `names`, or NULL if one is absent.
find_columns <- function(table, names) {
  positions <- match(names, plain_names(names(table)))
  if (!anyNA(positions)) names(table)[positions]
}
