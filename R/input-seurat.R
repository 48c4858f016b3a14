# Readers for Seurat 4 and 5.

is_seurat <- function(x) {
  inherits(x, "Seurat")
}

seurat_cells <- function(x) {
  table <- x[[]]
  ids <- rownames(table)
  table[["ident"]] <- table[["ident"]] %||% unname(SeuratObject::Idents(x)[ids])
  source <- list(table = table, ids = ids)
  reduction <- function(name) {
    embedding <- SeuratObject::Embeddings(x, name)
    embedding[match(ids, rownames(embedding)), , drop = FALSE]
  }
  reductions <- SeuratObject::Reductions(x)
  source$slide_coords <- slide_reductions(reductions, reduction)
  images <- lapply(x@images, image_positions)
  if (length(images) > 0) {
    return(c(source, join_images(images, ids), sample_source = "images"))
  }
  if (!is.null(spatial_reduction(reductions))) {
    source$coords <- reduction(spatial_reduction(reductions))
  }
  with_depth(source)
}

# The cells of one image, with their centers at full resolution.
image_positions <- function(image) {
  if (inherits(image, "FOV")) {
    found <- boundary_positions(image)
    # Seurat 5.1 to 5.3 gave Visium spots the image's row as x. Later versions mark the images where x is its column.
    if (inherits(image, "VisiumV2") && !identical(attr(image, "coords_x_orientation"), "horizontal")) {
      found$coords <- found$coords[, 2:1, drop = FALSE]
    }
    return(found)
  }
  if (inherits(image, "VisiumV1")) {
    # Seurat 4 and 5 return these two in opposite orders.
    spots <- SeuratObject::GetTissueCoordinates(image, scale = NULL, cols = c("imagecol", "imagerow"))
  } else {
    spots <- SeuratObject::GetTissueCoordinates(image)
  }
  # A file of positions that was read with its header as a row leaves text or factors.
  numbers <- function(values) if (is.numeric(values)) values else spelled_numbers(as.character(values))
  list(ids = rownames(spots), coords = cbind(numbers(spots[[1]]), numbers(spots[[2]])))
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

# `source` is from `seurat_cells()`, and `labels` names its column of cell types, if there is one.
seurat_assay <- function(x, assay, raw, call, source, labels = NULL) {
  assays <- SeuratObject::Assays(x)
  if (is.null(assay)) {
    assay <- expression_assay(x, assays, source, labels)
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
  rows <- match(rownames(values), rownames(x[[assay]]))
  list(values = values, assay = assay, features = x[[assay]][[]][rows, , drop = FALSE])
}

# The default assay, unless it is derived from another, describes cell types in place of genes, or holds none of the
# labeled cells, as when Visium HD was labeled at another bin size.
expression_assay <- function(x, assays, source, labels) {
  default <- SeuratObject::DefaultAssay(x)
  if (length(assays) == 1) {
    return(default)
  }
  cells <- lapply(rlang::set_names(assays), function(name) colnames(x[[name]]))
  genes <- lapply(rlang::set_names(assays), function(name) rownames(x[[name]]))
  has_genes <- !vapply(assays, function(name) describes_cells(name, genes[[name]], source$table), TRUE)
  raw <- Filter(function(name) !is_sct_assay(x, name) && has_layer(x[[name]], "counts"), assays[has_genes])
  is_sketch_of <- function(whole, name) {
    length(cells[[name]]) < length(cells[[whole]]) && all(cells[[name]] %in% cells[[whole]]) &&
      all(genes[[name]] %in% genes[[whole]])
  }
  raw <- Filter(function(name) name != "sketch" && !any(vapply(raw, is_sketch_of, TRUE, name = name)), raw)
  label <- if (rlang::is_string(labels)) source$table[[labels]]
  labeled <- if (is.atomic(label)) source$ids[!is_blank(label)]
  holds_labeled <- vapply(cells[raw], function(ids) any(labeled %in% ids), TRUE)
  if (any(holds_labeled)) raw <- raw[holds_labeled]
  shared <- function(names) vapply(names[raw], function(own) sum(own %in% names[[default]]), 0)
  if (has_genes[[default]]) raw <- raw[shared(genes) > 0]
  if (default %in% raw || length(raw) == 0) {
    return(default)
  }
  chosen <- raw[order(-shared(genes), -shared(cells), -lengths(genes[raw]))[1]]
  inform_smide("Using the raw counts of assay {.val {chosen}}, not the default assay {.val {default}}.", "assay")
  chosen
}

# `BuildNicheAssay()` makes an assay whose rows are the labels of a column, and `TransferData()` one of scores whose
# last row is "max". Seurat turns `_` in the rows' names into `-`.
describes_cells <- function(name, rows, table) {
  are_labels <- function(values) {
    is.atomic(values) && !is.double(values) &&
      mean(rows %in% gsub("_", "-", as_utf8(as.character(unique(values))))) > 0.8
  }
  grepl("^(niche|predictions?|prediction\\.score.*)$", name) || "max" %in% rows ||
    (length(rows) <= max_cell_types && any(vapply(table, are_labels, TRUE)))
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
