//! What an evaluation knows of one gene.

use faer::Mat;

use crate::family::likelihood::Response;
use crate::linalg::dense::times;
use crate::math::simd::{add_scaled, dot};

/// The cells are in the model's own order.
pub struct Gene {
    pub response: Response,
    pub offset: Vec<f64>,
    /// What adds to each cell's mean; empty if nothing does. A Gaussian response is already less it.
    pub leak: Vec<f64>,
    /// The covariance of `e`, where the true leak is `leak_i (1 + x_i'e)` for the shared design.
    pub leak_error: Option<Mat<f64>>,
    /// Cells by covariates, by column.
    pub covariates: Vec<f64>,
    pub prior: FixedPrior,
    pub n_dropped: usize,
}

/// A normal prior on `b`, with the log density `pull' b - b' precision b / 2 - constant`. It pins
/// dropped covariates, holds own rates that a leak hides, and imposes null hypotheses.
#[derive(Clone)]
pub struct FixedPrior {
    /// By column.
    pub precision: Vec<f64>,
    pub(super) pull: Vec<f64>,
    pub(super) constant: f64,
}

impl FixedPrior {
    pub fn flat(size: usize) -> Self {
        Self { precision: vec![0.0; size * size], pull: vec![0.0; size], constant: 0.0 }
    }

    pub fn add(&mut self, center: &[f64], precision: &[f64]) {
        let pull = times(precision, center);
        add_scaled(&mut self.precision, 1.0, precision);
        add_scaled(&mut self.pull, 1.0, &pull);
        self.constant += 0.5 * dot(center, &pull);
    }

    pub fn add_single(&mut self, index: usize, center: f64, precision: f64) {
        self.precision[index * (self.pull.len() + 1)] += precision;
        self.pull[index] += precision * center;
        self.constant += 0.5 * precision * center * center;
    }

    /// Adds `weight * (contrast' b)^2` to the penalty.
    pub fn add_constraint(&mut self, contrast: &[f64], weight: f64) {
        for (column, &entry) in self.precision.chunks_exact_mut(self.pull.len()).zip(contrast) {
            add_scaled(column, weight * entry, contrast);
        }
    }
}
