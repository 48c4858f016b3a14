//! How a typical contrast between the units depends on their variance.
//!
//! Where units are unequal, the variance sets their weights. So it moves the estimate as well as
//! its error, and by more than the comparisons that estimate it would suggest: the best-measured
//! unit counts fully in a mean, but is only ever compared with worse ones.

use std::ops::RangeInclusive;

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use super::likelihood::Spectrum;

/// At the units' variance `v`, the effect behind comparison `j` has the posterior variance
/// `s_j = v / (1 + v information_j)` and the mean `s_j score_j`. The contrast is `loadings` times
/// those effects, with a further error of variance `floor`. Its rows are summed in squares.
pub struct Contrast {
    floor: f64,
    comparisons: Vec<(f64, f64)>,
    loadings: Mat<f64>,
}

impl Contrast {
    /// The coefficients stand for it. If coarser units govern them all, as patients do beside
    /// their sections, a comparison with the mean precision at `variance` does.
    pub fn typical(spectrum: &Spectrum, variance: f64) -> Self {
        let weights = || spectrum.comparisons.iter().map(|&(a, _)| a / (1.0 + variance * a));
        let slope = weights().map(|weight| weight * weight).sum::<f64>() / weights().sum::<f64>();
        Self::of_coefficients(spectrum, variance)
            .filter(|contrast| contrast.relative_slope(variance) > slope / 2.0)
            .unwrap_or_else(|| Self {
                floor: slope.recip() - variance,
                comparisons: vec![(0.0, 0.0)],
                loadings: Mat::ones(1, 1),
            })
    }

    /// With `C` the coefficients' covariance at `variance`, they are weighted by `C^-1 C' C^-1`.
    /// That is the same in any coding, and leaves out those that the units do not affect.
    fn of_coefficients(spectrum: &Spectrum, variance: f64) -> Option<Self> {
        let Spectrum { comparisons, coefficients } = spectrum;
        let (slopes, rest) = (&coefficients.slopes, &coefficients.covariance);
        let shrunk = Mat::from_fn(slopes.nrows(), slopes.ncols(), |i, j| {
            slopes[(i, j)] / (1.0 + variance * comparisons[j].0)
        });
        let covariance = rest + variance * &shrunk * slopes.transpose();
        let weights = covariance.llt(Side::Lower).ok()?.solve(&shrunk);
        Some(Self {
            floor: (weights.transpose() * rest * &weights).diagonal().column_vector().sum(),
            comparisons: comparisons.clone(),
            loadings: weights.transpose() * slopes,
        })
    }

    /// The sum over comparisons of their squared loadings, times a function of their information.
    fn total(&self, of: impl Fn(f64) -> f64) -> f64 {
        let columns = self.loadings.col_iter().zip(&self.comparisons);
        columns.map(|(column, &(information, _))| column.squared_norm_l2() * of(information)).sum()
    }

    /// The variance of its error, up to a factor.
    pub fn error(&self, variance: f64) -> f64 {
        self.floor + self.total(|information| variance / (1.0 + variance * information))
    }

    /// The derivative of the log of [`Self::error`].
    pub fn relative_slope(&self, variance: f64) -> f64 {
        self.total(|information| (1.0 + variance * information).powi(-2)) / self.error(variance)
    }

    /// The squared distance between its estimates at two variances, on the scale of the error.
    pub fn squared_shift(&self, from: f64, to: f64) -> f64 {
        let change = Col::from_fn(self.comparisons.len(), |j| {
            let (information, score) = self.comparisons[j];
            score * (to / (1.0 + to * information) - from / (1.0 + from * information))
        });
        (&self.loadings * change).squared_norm_l2()
    }

    /// Inverts [`Self::error`]. That is concave, so Newton's steps rise to the root.
    pub fn variance_giving(&self, target: f64, bounds: RangeInclusive<f64>) -> f64 {
        let mut variance = *bounds.start();
        for _ in 0..50 {
            let shortfall = target / self.error(variance) - 1.0;
            if shortfall < 1e-12 || variance > *bounds.end() {
                break;
            }
            variance += shortfall / self.relative_slope(variance);
        }
        variance.min(*bounds.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_contrast_of_independent_estimates_is_their_weighted_mean() {
        let (estimates, noise) = ([0.9, -0.3, 0.2, 0.1], [0.4, 0.1, 0.02, 0.001]);
        let weighted = |variance: f64| {
            let weights = noise.map(|noise| (noise + variance).recip());
            let total: f64 = weights.iter().sum();
            (weights.iter().zip(estimates).map(|(w, e)| w * e).sum::<f64>() / total, total.recip())
        };
        let contrast = Contrast::typical(&Spectrum::of_estimates(&estimates, &noise).unwrap(), 0.1);
        let ((low_mean, low_error), (high_mean, high_error)) = (weighted(0.003), weighted(0.5));
        let factor = contrast.error(0.003) / low_error;
        assert!((contrast.error(0.5) / factor / high_error - 1.0).abs() < 1e-8);
        let shift = contrast.squared_shift(0.003, 0.5) / factor;
        assert!((shift / (high_mean - low_mean).powi(2) - 1.0).abs() < 1e-8);
    }
}
