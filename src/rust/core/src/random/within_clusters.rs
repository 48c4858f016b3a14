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
    /// The cells, cluster by cluster, which is the order of the factor's nodes; and the clusters' sizes.
    order: Vec<usize>,
    sizes: Vec<usize>,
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
        let (by_cluster, mut total) = (members_by_code(clusters), 0.0);
        for members in &by_cluster {
            let places = || members.iter().map(|&cell| cells[cell]);
            let center = centroid(places());
            let squares: f64 = places().map(|place| squared_distance(place, center)).sum();
            total += (2.0 * squares * (members.len() - 1) as f64).sqrt();
        }
        (total > 0.0).then(|| {
            let order = by_cluster.concat();
            let of_cell: Vec<usize> = order.iter().map(|&cell| samples[clusters[cell]]).collect();
            let distance = MEAN_OVER_RMS * total / (cells.len() - samples.len()) as f64;
            let places = order.iter().map(|&cell| cells[cell]).collect();
            let vecchia = Vecchia::new(places, &of_cell, N_NEIGHBORS, None);
            let factors = RangeGrid::new(vecchia, kernel, ranges, KNOT_STEP);
            Self { factors, order, sizes: by_cluster.iter().map(Vec::len).collect(), distance }
        })
    }

    /// For each cell in the factor's order, `a` and then `ā`.
    fn own_and_even(&self, influence: &Influence, n_fixed: usize) -> Vec<f64> {
        let mut both = vec![0.0; 2 * influence.values.len()];
        let (mut rows, mut order) = (&mut both[..], &self.order[..]);
        let mut sums = vec![0.0; n_fixed];
        for &size in &self.sizes {
            let (cells, here);
            (cells, order) = order.split_at(size);
            (here, rows) = rows.split_at_mut(2 * n_fixed * size);
            let mut weight = 0.0;
            sums.fill(0.0);
            for (&cell, row) in cells.iter().zip(here.chunks_exact_mut(2 * n_fixed)) {
                let own = &influence.values[cell * n_fixed..][..n_fixed];
                for ((value, sum), own) in row.iter_mut().zip(&mut sums).zip(own) {
                    (*value, *sum) = (*own, *sum + own);
                }
                weight += influence.weights[cell];
            }
            for (&cell, row) in cells.iter().zip(here.chunks_exact_mut(2 * n_fixed)) {
                let share = influence.weights[cell] / weight.max(f64::MIN_POSITIVE);
                add_scaled(&mut row[n_fixed..], share, &sums);
            }
        }
        both
    }

    pub fn omitted_covariance(
        &self,
        (variance, range): (f64, f64),
        influence: &Influence,
    ) -> Vec<f64> {
        let (n_cells, n_fixed) = (self.order.len(), influence.values.len() / self.order.len());
        let mut both = self.own_and_even(influence, n_fixed);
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
