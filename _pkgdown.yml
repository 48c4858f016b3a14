destination: build/site

template:
  bootstrap: 5

reference:
  - title: One call
    desc: From an object or a matrix to a tidy table and a report.
    contents:
      - spatial_de
      - as.data.frame.smide_spatial_de
      - neighbor_de
      - ctsv
      - summary.smide_ctsv
      - report
      - estimate_leakage
  - title: Spatial predictors
    contents:
      - count_neighbors
      - distance_to
      - find_niches
  - title: Models and tests
    contents:
      - spatial_model
      - curves
      - test_contrasts
      - test_gene_sets
      - predict.smide_spatial_de
      - fitted.smide_spatial_de
      - meta_analysis
      - check_calibration
  - title: Plots
    contents:
      - plot_volcano
      - plot_expression
      - plot_gene_sets
      - plot_gene
      - plot_niches
      - plot_neighbors
      - plot_overlap
      - plot_leakage
      - plot_forest
      - plot.smide_calibration
      - plot_ctsv_heatmap
  - title: Step by step
    desc: Full control, with the names and arguments of the original smiDE and CTSV packages.
    contents:
      - overlap_ratio_metric
      - pre_de
      - smi_de
      - results
      - volcano
      - RankNorm
      - xy_kmeans_clusters
      - fast_make_all_neighbors
      - measure_neighbor_expression_by_celltype
      - extract_neighborexpr_by_gene
      - CTSV
  - title: Simulated data
    contents:
      - simulate_tissue
      - simulate_spots
      - CTSVexample_data

articles:
  - title: Guides
    navbar: ~
    contents:
      - smiDE
      - seurat-and-spatialexperiment
      - choosing-a-model
      - several-samples
      - spots
      - ctsv
      - moving-from-the-originals
