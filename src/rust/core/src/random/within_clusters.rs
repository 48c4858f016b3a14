//! What the field's variation inside clusters adds to the covariance of `b`.
//!
//! The model gives the cells of a cluster one value, and takes their differences for independent
//! noise. But the field slopes through a cluster, and so does a predictor such as the distance to a
//! border. The error of `b` is `a' (field + noise)`, where `a` is each cell's influence. Let `ā` be
//! `a` spread evenly over each cluster, `K` the field's covariance between cells, and `v` the
//! variance inside clusters that the dispersion has taken up. The model then leaves out
//! `a' (K - v I) a - ā' (K - v I) ā`.

use std::ops::RangeInclusive;

use faer::MatRef;

use super::Influence;
use super::matern::Matern;
use super::range_grid::RangeGrid;
use super::vecchia::Vecchia;
use crate::math::simd::add_scaled;
use crate::spatial::{Point, centroid, members_by_code, squared_distance};

/// The term depends on `K` over short distances only, so a rough factor will do.
const N_NEIGHBORS: usize = 6;
const KNOT_STEP: f64 = 1.5;
/// The mean distance between two points of a compact patch, over its root mean square.
const MEAN_OVER_RMS: f64 = 0.9;
/// Means of clusters are smoother than single cells, so the fitted field understates the variation
/// between neighboring cells. This factor restores it; it is set by simulation.
const ROUGHNESS: f64 = 2.0;

pub struct WithinClusters {
    factors: RangeGrid,
    n_clusters: usize,
    /// The mean distance between two cells of a cluster.
    distance: f64,
}

impl WithinClusters {
    /// `samples` gives each cluster's. `None` if no cluster has cells at two places.
    pub fn new(
        cells: Vec<Point>,
        clusters: &[usize],
        samples: &[usize],
        kernel: Matern,
        ranges: &RangeInclusive<f64>,
    ) -> Option<Self> {
        let mut total = 0.0;
        for members in members_by_code(clusters) {
            let places = || members.iter().map(|&cell| cells[cell]);
            let center = centroid(places());
            let squares: f64 = places().map(|place| squared_distance(place, center)).sum();
            total += (2.0 * squares * (members.len() - 1) as f64).sqrt();
        }
        (total > 0.0).then(|| {
            let of_cell: Vec<usize> = clusters.iter().map(|&cluster| samples[cluster]).collect();
            let distance = MEAN_OVER_RMS * total / (cells.len() - samples.len()) as f64;
            let vecchia = Vecchia::new(cells, &of_cell, N_NEIGHBORS, false);
            let factors = RangeGrid::new(vecchia, kernel, ranges, KNOT_STEP);
            Self { factors, n_clusters: samples.len(), distance }
        })
    }

    pub fn omitted_covariance(
        &self,
        clusters: &[usize],
        (variance, range): (f64, f64),
        influence: &Influence,
    ) -> Vec<f64> {
        let (n_cells, n_fixed) = (clusters.len(), influence.values.len() / clusters.len());
        let cells = || influence.values.chunks_exact(n_fixed).zip(&influence.weights).zip(clusters);
        let mut sums = vec![0.0; self.n_clusters * n_fixed];
        let mut weights = vec![0.0; self.n_clusters];
        for ((own, weight), &cluster) in cells() {
            add_scaled(&mut sums[cluster * n_fixed..], 1.0, own);
            weights[cluster] += weight;
        }
        let mut both = Vec::with_capacity(2 * influence.values.len());
        for ((own, weight), &cluster) in cells() {
            let share = weight / weights[cluster].max(f64::MIN_POSITIVE);
            both.extend_from_slice(own);
            both.extend(sums[cluster * n_fixed..][..n_fixed].iter().map(|sum| share * sum));
        }
        let difference = |both: &[f64]| {
            let both = MatRef::from_column_major_slice(both, 2 * n_fixed, n_cells);
            let (own, even) = both.split_at_row(n_fixed);
            own * own.transpose() - even * even.transpose()
        };

        let variance = ROUGHNESS * variance;
        let inside = variance * (1.0 - self.factors.kernel.correlation(self.distance / range));
        let taken_up = inside.min(influence.dispersion) * difference(&both);
        let (spline, vecchia) = (self.factors.at(range), &self.factors.vecchia);
        let mut factor = vec![0.0; vecchia.n_values()];
        spline.factor((spline.variance() / variance).sqrt(), &mut factor);
        vecchia.solve_transposed(&factor, &mut both);
        let omitted = difference(&both) - taken_up;
        omitted.col_iter().flat_map(|column| column.iter().copied()).collect()
    }
}
