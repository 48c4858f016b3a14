//! One negative binomial observation with log link and variance `mean + dispersion * mean^2`.
//! The terms that do not involve the mean are in [`super::gamma_terms`].

use crate::math::simd::ln_1p;

/// Below this the counts are Poisson for any practical purpose.
pub const MIN_DISPERSION: f64 = 1e-6;
pub const MAX_DISPERSION: f64 = 1e5;

/// Derivatives are in the linear predictor `eta = ln(mean)` unless their name says otherwise.
#[derive(Clone, Copy)]
pub struct NegativeBinomial {
    count: f64,
    mean: f64,
    dispersion: f64,
    size: f64,
    /// `1 / (1 + dispersion * mean)`
    damping: f64,
}

impl NegativeBinomial {
    #[inline(always)]
    pub fn new(count: f64, mean: f64, dispersion: f64) -> Self {
        let damping = 1.0 / (1.0 + dispersion * mean);
        Self { count, mean, dispersion, size: 1.0 / dispersion, damping }
    }

    /// `ln(1 + dispersion * mean)`: the costly part, which callers keep.
    #[inline(always)]
    pub fn log_inflation(self) -> f64 {
        ln_1p(self.dispersion * self.mean)
    }

    #[inline(always)]
    pub fn log_likelihood(self, eta: f64, log_inflation: f64) -> f64 {
        self.count * eta - (self.count + self.size) * log_inflation
    }

    #[inline(always)]
    pub fn score(self) -> f64 {
        (self.count - self.mean) * self.damping
    }

    /// Minus the second derivative: the observed information.
    #[inline(always)]
    pub fn weight(self) -> f64 {
        self.expected_weight() * (1.0 + self.dispersion * self.count) * self.damping
    }

    #[inline(always)]
    pub fn expected_weight(self) -> f64 {
        self.mean * self.damping
    }

    #[inline(always)]
    pub fn weight_slope(self) -> f64 {
        self.weight() * (2.0 * self.damping - 1.0)
    }

    #[inline(always)]
    pub fn dispersion_score(self, log_inflation: f64) -> f64 {
        let damped = self.expected_weight();
        damped
            * (damped * (0.5 + self.dispersion * damped * self.log_remainder(log_inflation))
                - self.count)
    }

    #[inline(always)]
    pub fn dispersion_curvature(self, log_inflation: f64) -> f64 {
        let damped = self.expected_weight();
        damped * damped * (self.count - 2.0 * damped * self.log_remainder(log_inflation))
    }

    /// `(log - z - z^2 / 2) / z^3`, where `log_inflation = -ln(1 - z)`. The series takes over where
    /// that cancels, which keeps the derivatives in the dispersion exact up to the Poisson limit.
    #[inline(always)]
    fn log_remainder(self, log_inflation: f64) -> f64 {
        let z = self.dispersion * self.expected_weight();
        let series = 1.0 / 3.0 + z * (1.0 / 4.0 + z * (1.0 / 5.0 + z * (1.0 / 6.0 + z / 7.0)));
        let direct = (log_inflation - z - 0.5 * z * z) / (z * z * z).max(1e-9);
        if z < 0.01 { series } else { direct }
    }

    #[inline(always)]
    pub fn score_by_dispersion(self) -> f64 {
        -self.score() * self.expected_weight()
    }

    #[inline(always)]
    pub fn weight_by_dispersion(self) -> f64 {
        self.expected_weight() * (self.count * self.damping - 2.0 * self.weight())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derivatives_match_finite_differences() {
        type Part = fn(NegativeBinomial) -> f64;
        let value: Part = |at| at.log_likelihood(at.mean.ln(), at.log_inflation());
        let by_dispersion: Part = |at| at.dispersion_score(at.log_inflation());
        for (count, eta, dispersion) in [(0.0, -1.0, 0.5), (3.0, 0.4, 2.0), (40.0, 3.0, 0.05)] {
            let at = |by: [f64; 2]| {
                NegativeBinomial::new(count, f64::exp(eta + by[0]), dispersion + by[1])
            };
            let check = |part: Part, by: [f64; 2], ours: f64| {
                let numeric = (part(at(by)) - part(at([-by[0], -by[1]]))) / 2e-6;
                assert!((numeric - ours).abs() < 1e-5 * (1.0 + ours.abs()), "{numeric} {ours}");
            };
            let (here, in_eta, in_dispersion) = (at([0.0; 2]), [1e-6, 0.0], [0.0, 1e-6]);
            check(value, in_eta, here.score());
            check(NegativeBinomial::score, in_eta, -here.weight());
            check(NegativeBinomial::weight, in_eta, here.weight_slope());
            check(value, in_dispersion, by_dispersion(here));
            check(by_dispersion, in_dispersion, here.dispersion_curvature(here.log_inflation()));
            check(NegativeBinomial::score, in_dispersion, here.score_by_dispersion());
            check(NegativeBinomial::weight, in_dispersion, here.weight_by_dispersion());
        }
    }
}
