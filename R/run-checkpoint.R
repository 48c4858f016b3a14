# A checkpoint is a folder with a manifest and a file for each finished block of genes. Each file is a list with
# the `format_version` and the `fingerprint` of everything that the results depend on.

# The folder's full path. It is made now, so that a bad path is reported before any work.
checkpoint_folder <- function(path, call) {
  check_string(path, "checkpoint", call = call)
  dir.create(path, showWarnings = FALSE, recursive = TRUE)
  if (!dir.exists(path)) {
    abort_smide("{.arg checkpoint} must be a folder, and {.file {path}} cannot be made one.", "checkpoint", call = call)
  }
  normalizePath(path)
}

# A hash of the values in `x`. R's serialization would also depend on its version and on how a vector is stored.
fingerprint <- function(x) {
  if (inherits(x, "dgCMatrix")) x <- list(x@i, x@p, x@x, rownames(x))
  if (is.factor(x)) x <- list(as.integer(x), levels(x))
  if (is.list(x)) x <- c(names(x), vapply(x, fingerprint, ""))
  if (is.null(x) || !is.atomic(x)) x <- deparse(x)
  if (is.character(x)) x <- as_utf8(x)
  digest::digest(writeBin(as.vector(x), raw(), endian = "little", useBytes = TRUE), "xxhash64", serialize = FALSE)
}

# Claims `folder` for the analysis of `inputs`, unless it holds another's.
open_checkpoint <- function(folder, inputs, call) {
  stamp <- list(format_version = format_version, fingerprint = fingerprint(inputs))
  manifest <- file.path(folder, "manifest.rds")
  # If the manifest is damaged, the blocks still say whose they are.
  found <- read_intact(manifest)
  blocks <- list.files(folder, "^block-[0-9]+[.]rds$", full.names = TRUE)
  owners <- if (is.null(found)) Filter(length, lapply(blocks, read_intact)) else list(found)
  for (owner in owners) {
    if (!has_stamp(owner, stamp)) {
      same_format <- is.list(owner) && identical(owner[["format_version"]], format_version)
      abort_smide(
        c(
          "The {.arg checkpoint} folder {.file {folder}} belongs to another analysis.",
          x = if (same_format) "Its data or options differ from these." else "Its format is not this version's.",
          i = "Name another folder, or delete this one to start again."
        ),
        "checkpoint",
        call = call
      )
    }
  }
  if (is.null(found)) write_atomically(stamp, manifest, call)
  list(folder = folder, stamp = stamp)
}

has_stamp <- function(saved, stamp) is.list(saved) && identical(saved[names(stamp)], stamp)

block_file <- function(checkpoint, block) file.path(checkpoint$folder, sprintf("block-%05d.rds", block))

save_block <- function(checkpoint, block, result) {
  saved <- c(checkpoint$stamp, list(block = block, result = result, checksum = fingerprint(result)))
  write_atomically(saved, block_file(checkpoint, block), NULL)
}

# NULL if the block has to be done: it is missing, cut short or altered.
load_block <- function(checkpoint, block) {
  saved <- read_intact(block_file(checkpoint, block))
  is_own <- has_stamp(saved, checkpoint$stamp) && identical(saved[["block"]], block)
  if (is_own && identical(saved[["checksum"]], fingerprint(saved[["result"]]))) saved[["result"]]
}

read_intact <- function(path) {
  tryCatch(suppressWarnings(readRDS(path)), error = function(condition) NULL)
}

# A file gets its name only once it is whole. `saveRDS()` can miss a full disk, so the file is read back first.
write_atomically <- function(object, path, call) {
  partial <- tempfile("partial-", dirname(path))
  on.exit(unlink(partial))
  problem <- tryCatch(
    {
      saveRDS(object, partial)
      readRDS(partial)
      file.rename(partial, path)
      NULL
    },
    error = conditionMessage,
    warning = conditionMessage
  )
  if (!is.null(problem)) {
    abort_smide(
      c(
        "Cannot write to the {.arg checkpoint} folder {.file {dirname(path)}}.",
        x = "{problem}",
        i = "Check its free space and permissions. Finished blocks are kept, and the same call resumes."
      ),
      "checkpoint",
      call = call
    )
  }
}
