//! Vecchia factors at any range: computed on a grid of ranges, once for all genes and only when
//! first needed, and joined by Catmull-Rom splines.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::matern::Matern;
use super::vecchia::{Factor, Vecchia};
use crate::math::simd::fill;
use crate::vectorized;

pub struct RangeGrid {
    pub vecchia: Vecchia,
    pub kernel: Matern,
    shortest: f64,
    /// The distance between knots in `ln(range)`.
    step: f64,
    /// Knot `k` is at `shortest * exp((k - 1) * step)`.
    knots: Vec<OnceLock<Factor>>,
}

/// The four knots around a range, their weights, and the weights' derivatives in the range.
pub struct Spline<'a> {
    knots: [&'a Factor; 4],
    weights: [f64; 4],
    slopes: [f64; 4],
}

impl RangeGrid {
    pub fn new(vecchia: Vecchia, kernel: Matern, ranges: &RangeInclusive<f64>, step: f64) -> Self {
        let n_knots = ((ranges.end() / ranges.start()).ln() / step) as usize + 5;
        let knots = (0..n_knots).map(|_| OnceLock::new()).collect();
        Self { vecchia, kernel, shortest: *ranges.start(), step, knots }
    }

    pub fn at(&self, range: f64) -> Spline<'_> {
        const CUBICS: [[f64; 4]; 4] = [
            [0.0, -0.5, 1.0, -0.5],
            [1.0, 0.0, -2.5, 1.5],
            [0.0, 0.5, 2.0, -1.5],
            [0.0, 0.0, -0.5, 0.5],
        ];
        let position = (range / self.shortest).ln() / self.step;
        let (first, t) = (position as usize, position.fract());
        let knot = |offset: usize| {
            let range = self.shortest * (((first + offset) as f64 - 1.0) * self.step).exp();
            self.knots[first + offset].get_or_init(|| self.vecchia.factor(self.kernel, range))
        };
        Spline {
            knots: std::array::from_fn(knot),
            weights: CUBICS.map(|c| c[0] + t * (c[1] + t * (c[2] + t * c[3]))),
            slopes: CUBICS
                .map(|c| (c[1] + t * (2.0 * c[2] + t * 3.0 * c[3])) / (self.step * range)),
        }
    }
}

impl Spline<'_> {
    /// The marginal variance of the process that the factor, with its determinant of 1, describes.
    pub fn variance(&self) -> f64 {
        let logs = self.knots.iter().zip(self.weights).map(|(knot, w)| w * knot.log_variance);
        logs.sum::<f64>().exp()
    }

    /// Writes the factor's values, times `scale`.
    pub fn factor(&self, scale: f64, out: &mut [f64]) {
        self.blend(self.weights.map(|weight| weight * scale), 0, out);
    }

    /// Also writes their derivatives in the range, while the knots are in the cache.
    pub fn factor_and_slopes(&self, scale: f64, out: &mut [f64], slopes: &mut [f64]) {
        const BLOCK: usize = 512;
        let blocks = out.chunks_mut(BLOCK).zip(slopes.chunks_mut(BLOCK));
        for (index, (out, slopes)) in blocks.enumerate() {
            self.blend(self.weights.map(|weight| weight * scale), index * BLOCK, out);
            self.blend(self.slopes.map(|slope| slope * scale), index * BLOCK, slopes);
        }
    }

    fn blend(&self, w: [f64; 4], first: usize, out: &mut [f64]) {
        let knots = self.knots.map(|knot| &knot.values[first..]);
        vectorized!(fill(out, knots, |c| w[0] * c[0] + w[1] * c[1] + w[2] * c[2] + w[3] * c[3]));
    }
}
