//! A Matern process over cluster centers, with precision `C(range)' C(range) / innovation`.
//!
//! `C` is a Vecchia factor scaled to determinant 1. The innovation variance is then what the data
//! pin down at any range, whereas the marginal variance and the range lie on a ridge.

use serde::Deserialize;

use super::matern::Matern;
use super::range_grid::RangeGrid;
use super::vecchia::Vecchia;
use super::within_clusters::WithinClusters;
use super::{Influence, Loading, Precision, RandomEffect, Start, merge_entries};
use crate::linalg::dense::gram;
use crate::linalg::sparse::Entry;
use crate::math::parameter::Parameter;
use crate::math::simd::{dot, ln, sum_by};
use crate::spatial::Point;
use crate::vectorized;

/// Distance between knots in `ln(range)`.
const KNOT_STEP: f64 = 0.5;
/// The range lies between these multiples of the nodes' spacing and of the largest sample's extent.
const SHORTEST_RANGE: f64 = 0.2;
const LONGEST_RANGE: f64 = 10.0;
/// The search starts at this multiple of the spacing.
const FIRST_RANGE: f64 = 6.0;

#[derive(Deserialize)]
pub struct ProcessOptions {
    /// Matern smoothness; 0.5 gives `exp(-distance / range)`.
    pub smoothness: f64,
    /// Earlier nodes on which each node is regressed.
    pub n_neighbors: usize,
    /// Whether to cut samples into tiles; see [`super::tiling`].
    pub tiled: bool,
    /// A range to hold fixed. By default it is estimated.
    pub range: Option<f64>,
}

pub struct GaussianProcess {
    clusters: Vec<usize>,
    factors: RangeGrid,
    within: Option<WithinClusters>,
    range: Parameter,
    entries: Vec<Entry>,
    /// The entry that each product of two values in a row of `C` adds to.
    targets: Vec<u32>,
}

impl GaussianProcess {
    /// With `cells`, their positions, the clusters only stand in for a field that varies between cells.
    pub fn new(
        clusters: Vec<usize>,
        cells: Option<Vec<Point>>,
        centers: Vec<Point>,
        samples: &[usize],
        options: &ProcessOptions,
    ) -> Self {
        let kernel = Matern::new(options.smoothness);
        let vecchia =
            Vecchia::new(centers, samples, options.n_neighbors, options.tiled.then_some(kernel));
        let mut gaps: Vec<f64> = vecchia.gaps().filter(|&gap| gap > 0.0).collect();
        gaps.sort_unstable_by(f64::total_cmp);
        let spacing = gaps.get(gaps.len() / 2).copied().unwrap_or(1.0);
        // In max-min order the widest gap is about half of a sample's diameter.
        let extent = 2.0 * gaps.last().copied().unwrap_or(1.0);
        let bounds = match options.range {
            Some(range) => range..=range,
            None => SHORTEST_RANGE * spacing..=LONGEST_RANGE * extent,
        };
        let pairs = vecchia.rows().flat_map(|row| {
            (0..row.len()).flat_map(move |a| row[..=a].iter().map(move |&other| [row[a], other]))
        });
        let ((entries, targets), within) = rayon::join(
            || merge_entries(pairs),
            || WithinClusters::new(cells?, &clusters, samples, kernel, &bounds),
        );
        Self {
            factors: RangeGrid::new(vecchia, kernel, &bounds, KNOT_STEP),
            within,
            clusters,
            range: Parameter::length((FIRST_RANGE * spacing).min(extent / 4.0), bounds),
            entries,
            targets,
        }
    }

    /// `C / sqrt(innovation)`, its derivative in the range, and `-1 / innovation`.
    fn recall<'a>(&self, precision: &'a Precision) -> (&'a [f64], &'a [f64], f64) {
        let (factor, slopes) = precision.memo.split_at(self.factors.vecchia.n_values());
        (factor, slopes, precision.log_determinant_slopes[0] / self.size() as f64)
    }

    fn variance(&self, theta: &[f64]) -> f64 {
        theta[0] * self.factors.at(theta[1]).variance()
    }
}

impl RandomEffect for GaussianProcess {
    fn size(&self) -> usize {
        self.factors.vecchia.points.len()
    }

    fn loadings(&self) -> Vec<Loading> {
        vec![Loading::indicator(&self.clusters)]
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn start(&self, start: Start) -> Vec<Parameter> {
        let innovation = start.variance / self.variance(&[1.0, self.range.value]);
        vec![Parameter::variance(innovation, 0.1 * start.unit), self.range]
    }

    fn n_parameters(&self) -> usize {
        2
    }

    fn precision(&self, theta: &[f64], out: &mut Precision) {
        let (innovation, range) = (theta[0], theta[1]);
        let (spline, vecchia) = (self.factors.at(range), &self.factors.vecchia);
        out.memo.resize(2 * vecchia.n_values(), 0.0);
        let (factor, factor_slopes) = out.memo.split_at_mut(vecchia.n_values());
        spline.factor_and_slopes(innovation.sqrt().recip(), factor, factor_slopes);

        let (values, slopes) = (&mut out.values[..], &mut out.slopes[1][..]);
        values.fill(0.0);
        slopes.fill(0.0);
        let mut targets = &self.targets[..];
        for span in vecchia.spans() {
            let (row, row_slopes) = (&factor[span.clone()], &factor_slopes[span]);
            for (a, (&value, &slope)) in row.iter().zip(row_slopes).enumerate() {
                let here;
                (here, targets) = targets.split_at(a + 1);
                for ((&target, other), other_slope) in here.iter().zip(row).zip(row_slopes) {
                    values[target as usize] += value * other;
                    slopes[target as usize] += slope * other + value * other_slope;
                }
            }
        }
        let (diagonal, moves) = (vecchia.diagonal(factor), vecchia.diagonal(factor_slopes));
        let (log_determinant, slope) = vectorized!((
            sum_by(
                [&diagonal],
                #[inline(always)]
                |[pivot]| ln(pivot * pivot * innovation)
            ),
            sum_by([&diagonal, &moves], |[pivot, slope]| 2.0 * slope / pivot)
        ));
        out.log_determinant_slopes[1] = slope;
        out.set_variance(innovation, self.size(), log_determinant);
    }

    // These three work with `C`, which has a quarter of the nonzeros of `Q`.
    fn add_times(&self, precision: &Precision, x: &[f64], out: &mut [f64]) {
        let (factor, ..) = self.recall(precision);
        self.factors.vecchia.add_cross_times([factor; 2], 1.0, x, out);
    }

    fn add_slope_times(&self, precision: &Precision, k: usize, x: &[f64], out: &mut [f64]) {
        let ((factor, slopes, rate), vecchia) = (self.recall(precision), &self.factors.vecchia);
        if k == 0 {
            vecchia.add_cross_times([factor; 2], rate, x, out);
        } else {
            vecchia.add_cross_times([factor, slopes], 1.0, x, out);
            vecchia.add_cross_times([slopes, factor], 1.0, x, out);
        }
    }

    fn slope_forms(&self, precision: &Precision, columns: &[&[f64]]) -> Vec<Vec<f64>> {
        let (factor, slopes, rate) = self.recall(precision);
        let images = self.factors.vecchia.both_times([factor, slopes], columns);
        let pairs = images.iter().flat_map(|a| images.iter().map(move |b| (a, b)));
        let (by_variance, by_range) = pairs
            .map(|([a, da], [b, db])| vectorized!((rate * dot(a, b), dot(a, db) + dot(da, b))))
            .unzip();
        vec![by_variance, by_range]
    }

    fn pull_products(
        &self,
        _: &[f64],
        precision: &Precision,
        _: &[f64],
        pulls: &[&[f64]],
    ) -> Vec<f64> {
        let mut both: Vec<f64> =
            pulls[0].iter().zip(pulls[1]).flat_map(|(&a, &b)| [a, b]).collect();
        self.factors.vecchia.solve_transposed(&precision.memo, &mut both);
        gram(&[0, 1].map(|k| both[k..].iter().step_by(2).copied().collect()))
    }

    fn describe(&self, theta: &[f64]) -> Vec<f64> {
        vec![self.variance(theta).sqrt(), theta[1], f64::NAN]
    }

    fn omitted_covariance(
        &self,
        theta: &[f64],
        influence: &mut dyn FnMut() -> Influence,
    ) -> Option<Vec<f64>> {
        let field = (self.variance(theta), theta[1]);
        Some(self.within.as_ref()?.omitted_covariance(field, &influence()))
    }
}
