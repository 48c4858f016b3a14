# Readers for Seurat 4 and 5.

is_seurat <- function(x) {
  inherits(x, "Seurat")
}

seurat_cells <- function(x) {
  table <- x[[]]
  ids <- rownames(table)
  table[["ident"]] <- table[["ident"]] %||% unname(SeuratObject::Idents(x)[ids])
  source <- list(table = table, ids = ids)
  images <- lapply(x@images, image_positions)
  if (length(images) > 0) {
    return(c(source, join_images(images, ids), sample_source = "images"))
  }
  if ("spatial" %in% SeuratObject::Reductions(x)) {
    embedding <- SeuratObject::Embeddings(x, "spatial")
    source$coords <- embedding[match(ids, rownames(embedding)), , drop = FALSE]
  }
  source
}

# The cells of one image, with their centers at full resolution.
image_positions <- function(image) {
  if (inherits(image, "FOV")) {
    return(boundary_positions(image))
  }
  if (inherits(image, "VisiumV1")) {
    # Seurat 4 and 5 return these two in opposite orders.
    spots <- SeuratObject::GetTissueCoordinates(image, scale = NULL, cols = c("imagecol", "imagerow"))
  } else {
    spots <- SeuratObject::GetTissueCoordinates(image)
  }
  list(ids = rownames(spots), coords = cbind(spots[[1]], spots[[2]]))
}

# Centroids, if the field of view has them, whichever boundary is its default.
boundary_positions <- function(fov) {
  boundaries <- lapply(SeuratObject::Boundaries(fov), function(name) fov[[name]])
  if (length(boundaries) == 0) {
    return(list(ids = character(), coords = matrix(0, 0, 2)))
  }
  boundary <- Find(function(boundary) inherits(boundary, "Centroids"), boundaries) %||% boundaries[[1]]
  points <- SeuratObject::GetTissueCoordinates(boundary, full = FALSE)
  # A compact segmentation gives the corners of each outline, not its center.
  sums <- rowsum(cbind(points$x, points$y, 1), as.character(points$cell), reorder = FALSE)
  list(ids = rownames(sums), coords = unname(sums[, 1:2, drop = FALSE] / sums[, 3]))
}

# Images that share cells, such as a slide and its crops, are one sample. The largest gives it its name, and a
# cell's position comes from the largest image that has it.
join_images <- function(images, ids) {
  coords <- matrix(NA_real_, length(ids), 2)
  first_image <- rep(NA_integer_, length(ids))
  images <- images[order(-vapply(images, function(image) length(image$ids), integer(1)))]
  group <- seq_along(images)
  for (index in seq_along(images)) {
    cells <- data.table::chmatch(images[[index]]$ids, ids)
    linked <- c(index, group[stats::na.omit(unique(first_image[cells]))])
    group[group %in% linked] <- min(linked)
    new <- which(!is.na(cells) & is.na(first_image[cells]))
    coords[cells[new], ] <- images[[index]]$coords[new, ]
    first_image[cells[new]] <- index
  }
  list(coords = coords, sample = names(images)[group[first_image]])
}

seurat_assay <- function(x, assay, raw, call) {
  assays <- SeuratObject::Assays(x)
  if (is.null(assay)) {
    assay <- raw_seurat_assay(x, assays)
  } else {
    check_known(assay, assays, "assay", "an assay of `x`", call, "assay")
  }
  values <- seurat_layer(x[[assay]], "counts")
  if (is.null(values) && !raw) {
    values <- seurat_layer(x[[assay]], "data")
  }
  if (is.null(values)) {
    abort_no_counts(cli::format_inline("Its assay {.val {assay}} has no {.field counts} layer."), call)
  }
  if (is_sct_assay(x, assay)) {
    inform_smide("Using the corrected counts of {.val {assay}}; raw counts suit the model better.", "assay")
  }
  list(values = values, assay = assay)
}

# The default assay, unless that is derived (SCT, integrated or sketched) from another with the same genes.
raw_seurat_assay <- function(x, assays) {
  default <- SeuratObject::DefaultAssay(x)
  is_raw <- function(name) !is_sct_assay(x, name) && name != "sketch" && has_layer(x[[name]], "counts")
  if (is_raw(default)) {
    return(default)
  }
  candidates <- Filter(is_raw, assays)
  shared <- vapply(candidates, function(name) sum(rownames(x[[name]]) %in% rownames(x[[default]])), integer(1))
  if (!any(shared > 0)) {
    return(default)
  }
  chosen <- candidates[which.max(shared)]
  inform_smide("Using the raw counts of assay {.val {chosen}}, not the default assay {.val {default}}.", "assay")
  chosen
}

is_sct_assay <- function(x, name) {
  name == "SCT" || inherits(x[[name]], "SCTAssay")
}

has_layer <- function(assay, layer) {
  if (inherits(assay, "StdAssay")) {
    return(any(grepl(paste0("^", layer, "(\\.|$)"), seurat_5("Layers")(assay))))
  }
  !SeuratObject::IsMatrixEmpty(methods::slot(assay, layer))
}

# The layer with its split parts joined, or NULL.
seurat_layer <- function(assay, layer) {
  if (!has_layer(assay, layer)) {
    return(NULL)
  }
  if (!inherits(assay, "StdAssay")) {
    return(methods::slot(assay, layer))
  }
  if (!layer %in% seurat_5("Layers")(assay)) {
    assay <- seurat_5("JoinLayers")(assay, layers = layer, new = layer)
  }
  seurat_5("LayerData")(assay, layer = layer)
}

# With `::`, R CMD check would object wherever SeuratObject 4 is installed.
seurat_5 <- function(name) {
  getExportedValue("SeuratObject", name)
}
