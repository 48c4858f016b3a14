# A checkpoint is a folder with a manifest and a file for each finished part: a stage, or a block of genes. Each file
# is a list with the `format_version`, the `numerics`, and the `fingerprint` of everything that the results depend on.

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

# Claims `folder` for the analysis of `inputs`, unless it holds another's. The files of a version with other numerics
# stay as they are, and this version's go into a folder beside them.
open_checkpoint <- function(folder, inputs, call) {
  local_plain_numbers()
  numerics <- paste0(getNamespaceVersion("smiDE"), "-", numerics_version)
  version <- list(format_version = format_version, numerics = numerics)
  stamp <- c(version, list(fingerprint = fingerprint(inputs)))
  owners <- checkpoint_owners(folder)
  if (!all(vapply(owners, has_stamp, TRUE, version))) {
    folder <- checkpoint_folder(file.path(folder, paste0("smiDE-", numerics)), call)
    owners <- checkpoint_owners(folder)
    if (length(owners) == 0) {
      inform_smide(
        c(
          "The {.arg checkpoint} was written by a version of smiDE with other numerics, so all genes are fitted again.",
          i = "Its files stay as they are; the new ones go into {.file {folder}}."
        ),
        "checkpoint"
      )
    }
  }
  if (!all(vapply(owners, has_stamp, TRUE, stamp))) {
    abort_smide(
      c(
        "The {.arg checkpoint} folder {.file {folder}} belongs to another analysis.",
        x = "Its data or options differ from these.",
        i = "Name another folder, or delete this one to start again."
      ),
      "checkpoint",
      call = call
    )
  }
  if (!identical(names(owners), "manifest")) write_atomically(stamp, file.path(folder, "manifest.rds"), call)
  list(folder = folder, stamp = stamp)
}

# The files that say whose the folder is: the manifest, or the blocks if that is damaged.
checkpoint_owners <- function(folder) {
  manifest <- read_intact(file.path(folder, "manifest.rds"))
  if (!is.null(manifest)) {
    return(list(manifest = manifest))
  }
  Filter(length, lapply(list.files(folder, "^block-[0-9]+[.]rds$", full.names = TRUE), read_intact))
}

has_stamp <- function(saved, stamp) is.list(saved) && identical(saved[names(stamp)], stamp)

block_name <- function(block) sprintf("block-%05d", block)

part_file <- function(checkpoint, name) file.path(checkpoint$folder, paste0(name, ".rds"))

save_part <- function(checkpoint, name, result) {
  saved <- c(checkpoint$stamp, list(part = name, result = result, checksum = fingerprint(result)))
  write_atomically(saved, part_file(checkpoint, name), NULL)
  result
}

# NULL if the part has to be done: it is missing, cut short or altered.
load_part <- function(checkpoint, name) {
  saved <- read_intact(part_file(checkpoint, name))
  is_own <- has_stamp(saved, checkpoint$stamp) && identical(saved[["part"]], name)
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
