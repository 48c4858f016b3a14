//! A Matern process over cluster centers, with precision `C(range)' C(range) / innovation`.
//!
//! `C` is a Vecchia factor scaled to determinant 1. The innovation variance is then what the data
//! pin down at any range, whereas the marginal variance and the range lie on a ridge. Factors are
//! computed on a grid of ranges, once for all genes, and joined by Catmull-Rom splines.

use std::sync::OnceLock;

use serde::Deserialize;

use super::matern::Matern;
use super::vecchia::{Factor, Vecchia};
use super::{Loading, Precision, RandomEffect, Start, merge_entries};
use crate::linalg::dense::gram;
use crate::linalg::sparse::Entry;
use crate::math::parameter::Parameter;
use crate::math::simd::fill;
use crate::spatial::Point;
use crate::vectorized;

/// Distance between knots in `ln(range)`.
const KNOT_STEP: f64 = 0.5;
/// The range lies between these multiples of the nodes' spacing and of the largest sample's extent.
const SHORTEST_RANGE: f64 = 0.2;
const LONGEST_RANGE: f64 = 10.0;

#[derive(Deserialize)]
pub struct ProcessOptions {
    /// Matern smoothness; 0.5 gives `exp(-distance / range)`.
    pub smoothness: f64,
    /// Earlier nodes on which each node is regressed.
    pub n_neighbors: usize,
    /// A range to hold fixed. By default it is estimated.
    pub range: Option<f64>,
}

pub struct GaussianProcess {
    clusters: Vec<usize>,
    vecchia: Vecchia,
    kernel: Matern,
    range: Parameter,
    /// Knot `k` is at `range.lower * exp((k - 1) * KNOT_STEP)`.
    knots: Vec<OnceLock<Factor>>,
    entries: Vec<Entry>,
    /// The entry that each product of two values in a row of `C` adds to.
    targets: Vec<u32>,
}

impl GaussianProcess {
    pub fn new(
        clusters: Vec<usize>,
        centers: Vec<Point>,
        samples: &[usize],
        options: &ProcessOptions,
    ) -> Self {
        let vecchia = Vecchia::new(centers, samples, options.n_neighbors);
        let mut gaps: Vec<f64> = vecchia.gaps().filter(|&gap| gap > 0.0).collect();
        gaps.sort_unstable_by(f64::total_cmp);
        let spacing = gaps.get(gaps.len() / 2).copied().unwrap_or(1.0);
        // In max-min order the widest gap is about half of a sample's diameter.
        let extent = 2.0 * gaps.last().copied().unwrap_or(1.0);
        let bounds = match options.range {
            Some(range) => range..=range,
            None => SHORTEST_RANGE * spacing..=LONGEST_RANGE * extent,
        };
        let n_knots = ((bounds.end() / bounds.start()).ln() / KNOT_STEP) as usize + 5;
        let pairs = vecchia.rows().flat_map(|row| {
            (0..row.len()).flat_map(move |a| row[..=a].iter().map(move |&other| [row[a], other]))
        });
        let (entries, targets) = merge_entries(pairs);
        Self {
            clusters,
            vecchia,
            kernel: Matern::new(options.smoothness),
            range: Parameter::positive((spacing * extent).sqrt(), bounds, 0.0),
            knots: (0..n_knots).map(|_| OnceLock::new()).collect(),
            entries,
            targets,
        }
    }

    /// The four knots around `range`, their weights, and the weights' derivatives in the range.
    fn spline(&self, range: f64) -> ([&Factor; 4], [f64; 4], [f64; 4]) {
        let position = (range / self.range.lower).ln() / KNOT_STEP;
        let (first, t) = (position as usize, position.fract());
        let knots = std::array::from_fn(|offset| {
            let range = self.range.lower * (((first + offset) as f64 - 1.0) * KNOT_STEP).exp();
            self.knots[first + offset].get_or_init(|| self.vecchia.factor(self.kernel, range))
        });
        let cubics = [
            [0.0, -0.5, 1.0, -0.5],
            [1.0, 0.0, -2.5, 1.5],
            [0.0, 0.5, 2.0, -1.5],
            [0.0, 0.0, -0.5, 0.5],
        ];
        let weights = cubics.map(|c| c[0] + t * (c[1] + t * (c[2] + t * c[3])));
        let slopes =
            cubics.map(|c| (c[1] + t * (2.0 * c[2] + t * 3.0 * c[3])) / (KNOT_STEP * range));
        (knots, weights, slopes)
    }

    /// Marginal variance per unit of innovation variance.
    fn variance_ratio(&self, range: f64) -> f64 {
        let (knots, weights, _) = self.spline(range);
        knots
            .iter()
            .zip(weights)
            .map(|(knot, weight)| weight * knot.log_variance)
            .sum::<f64>()
            .exp()
    }
}

impl RandomEffect for GaussianProcess {
    fn size(&self) -> usize {
        self.vecchia.points.len()
    }

    fn loadings(&self) -> Vec<Loading> {
        vec![Loading::indicator(&self.clusters)]
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn start(&self, start: Start) -> Vec<Parameter> {
        let innovation = start.variance / self.variance_ratio(self.range.value);
        vec![Parameter::variance(innovation, 0.1 * start.unit), self.range]
    }

    fn n_parameters(&self) -> usize {
        2
    }

    fn precision(&self, theta: &[f64], out: &mut Precision) {
        let (innovation, range) = (theta[0], theta[1]);
        let (knots, weights, slope_weights) = self.spline(range);
        let knots = knots.map(|knot| &knot.values[..]);
        out.memo.resize(2 * self.vecchia.n_values(), 0.0);
        let (factor, factor_slopes) = out.memo.split_at_mut(self.vecchia.n_values());
        for (blend, weights) in [(&mut *factor, weights), (&mut *factor_slopes, slope_weights)] {
            let w = weights.map(|weight| weight / innovation.sqrt());
            vectorized!(fill(blend, knots, |c| w[0] * c[0]
                + w[1] * c[1]
                + w[2] * c[2]
                + w[3] * c[3]));
        }

        let (values, slopes) = (&mut out.values[..], &mut out.slopes[1][..]);
        values.fill(0.0);
        slopes.fill(0.0);
        let (mut log_determinant, mut log_determinant_slope) = (0.0, 0.0);
        let mut targets = &self.targets[..];
        for span in self.vecchia.spans() {
            let (row, row_slopes) = (&factor[span.clone()], &factor_slopes[span]);
            for (a, (&value, &slope)) in row.iter().zip(row_slopes).enumerate() {
                let here;
                (here, targets) = targets.split_at(a + 1);
                for ((&target, other), other_slope) in here.iter().zip(row).zip(row_slopes) {
                    values[target as usize] += value * other;
                    slopes[target as usize] += slope * other + value * other_slope;
                }
            }
            let last = row.len() - 1;
            log_determinant += (row[last] * row[last] * innovation).ln();
            log_determinant_slope += 2.0 * row_slopes[last] / row[last];
        }
        out.log_determinant_slopes[1] = log_determinant_slope;
        out.set_variance(innovation, self.size(), log_determinant);
    }

    fn pull_products(
        &self,
        _: &[f64],
        precision: &Precision,
        _: &[f64],
        pulls: &[&[f64]],
    ) -> Vec<f64> {
        let mut whitened: Vec<Vec<f64>> = pulls.iter().map(|pull| pull.to_vec()).collect();
        whitened.iter_mut().for_each(|pull| self.vecchia.solve_transposed(&precision.memo, pull));
        gram(&whitened)
    }

    fn describe(&self, theta: &[f64]) -> Vec<f64> {
        vec![(theta[0] * self.variance_ratio(theta[1])).sqrt(), theta[1], f64::NAN]
    }
}
