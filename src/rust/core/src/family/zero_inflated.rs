//! The zero-inflated negative binomial: a count drops out to zero, or else is negative binomial.
//!
//! The parameters are the log mean `eta`, the dispersion `a = 1 / size` and the dropout hazard
//! `t = -ln(1 - dropout)`. With `f` the negative binomial log-likelihood, a positive count has
//! `f - t` and a zero has `ln(1 - e^-t + e^(f - t))`. The terms of `GammaTerms` are left out.

use super::negative_binomial::NegativeBinomial;
use crate::math::simd::{exp, ln};

/// Keeps `dispersion * mean` finite.
const MAX_LOG_MEAN: f64 = 300.0;

#[derive(Clone, Copy)]
pub struct ZeroInflated {
    dispersion: f64,
    hazard: f64,
    dropout: f64,
}

/// One count's log-likelihood. Arrays run over `eta`, the dispersion and the hazard.
pub struct Observation {
    pub log_likelihood: f64,
    /// The probability, given the count, that it did not drop out.
    pub retained: f64,
    pub score: [f64; 3],
    /// Minus the second derivatives in `eta` and each parameter.
    pub mean_information: [f64; 3],
    /// Minus the second derivatives in (dispersion, dispersion), (dispersion, hazard) and
    /// (hazard, hazard).
    pub nuisance_information: [f64; 3],
    /// The information on `eta` that is lost by not knowing whether a zero dropped out. Without
    /// this loss the information is never negative.
    pub lost_information: f64,
    /// `retained * mean / (1 + a mean)`: Fisher's information on `eta` of a retained count.
    pub weight: f64,
    /// The derivatives of `ln(weight)`.
    pub log_weight_slope: [f64; 3],
    /// `weight`, less the share that is lost on average. Its mean is Fisher's information on `eta`.
    pub expected_information: f64,
    /// `a mean / (1 + a mean)`
    pub excess: f64,
}

impl ZeroInflated {
    /// Both arguments are positive.
    pub fn new(dispersion: f64, hazard: f64) -> Self {
        Self { dispersion, hazard, dropout: -(-hazard).exp_m1() }
    }

    pub fn dropout(&self) -> f64 {
        self.dropout
    }

    /// Branch-free, for use inside `vectorized!`; the compiler drops the fields that go unused.
    #[inline(always)]
    pub fn observe(&self, count: f64, log_mean: f64) -> Observation {
        let log_mean = log_mean.min(MAX_LOG_MEAN);
        let sampled = NegativeBinomial::new(count, exp(log_mean), self.dispersion);
        let log_inflation = sampled.log_inflation();
        let value = sampled.log_likelihood(log_mean, log_inflation);
        let by_mean = sampled.score();
        let damped = sampled.expected_weight();

        let share = self.dispersion * damped;
        let by_dispersion = sampled.dispersion_score(log_inflation);
        let dispersion_information = -sampled.dispersion_curvature(log_inflation);

        let is_zero = count == 0.0;
        let sampled_zero = exp(value - self.hazard);
        let any_zero = self.dropout + sampled_zero;
        let inverse = if is_zero { 1.0 / any_zero } else { 0.0 };
        let dropped = self.dropout * inverse;
        let retained = if is_zero { sampled_zero * inverse } else { 1.0 };
        let doubt = retained * dropped;
        let lost_information = doubt * by_mean * by_mean;
        let zero = exp(-log_inflation / self.dispersion);
        let lost_share =
            damped * zero * self.dropout / (self.dropout + (1.0 - self.dropout) * zero);
        Observation {
            expected_information: retained * damped * (1.0 - lost_share),
            excess: share,
            log_likelihood: if is_zero { ln(any_zero) } else { value - self.hazard },
            retained,
            score: [retained * by_mean, retained * by_dispersion, inverse - 1.0],
            mean_information: [
                retained * sampled.weight() - lost_information,
                by_mean * (retained * damped - doubt * by_dispersion),
                retained * inverse * by_mean,
            ],
            nuisance_information: [
                retained * dispersion_information - doubt * by_dispersion * by_dispersion,
                retained * inverse * by_dispersion,
                inverse * (inverse - 1.0),
            ],
            lost_information,
            weight: retained * damped,
            log_weight_slope: [
                dropped * by_mean + (1.0 - share),
                dropped * by_dispersion - damped,
                -inverse,
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(count: f64, at: [f64; 3]) -> Observation {
        ZeroInflated::new(at[1], at[2]).observe(count, at[0])
    }

    #[test]
    fn derivatives_match_finite_differences() {
        for count in [0.0, 1.0, 17.0] {
            for at in [[0.7, 0.4, 0.9], [-3.0, 0.002, 0.01], [2.5, 0.0005, 2.0], [4.0, 6.0, 0.2]] {
                let check = |exact: f64, of: &dyn Fn(Observation) -> f64, axis: usize| {
                    let (mut above, mut below) = (at, at);
                    above[axis] += 1e-6;
                    below[axis] -= 1e-6;
                    let slope = (of(observe(count, above)) - of(observe(count, below))) / 2e-6;
                    assert!((exact - slope).abs() < 1e-6 * (1.0 + slope.abs()), "{count} {at:?}");
                };
                let here = observe(count, at);
                for axis in 0..3 {
                    check(here.score[axis], &|o| o.log_likelihood, axis);
                    check(here.mean_information[axis], &|o| -o.score[0], axis);
                    check(here.log_weight_slope[axis], &|o| o.weight.ln(), axis);
                }
                for (entry, (row, axis)) in [(1, 1), (1, 2), (2, 2)].into_iter().enumerate() {
                    check(here.nuisance_information[entry], &|o| -o.score[row], axis);
                }
            }
        }
    }

    #[test]
    fn the_expected_information_is_the_variance_of_the_score() {
        let at = [0.8, 0.3, 0.7];
        let (mut gamma_terms, mut gap) = (0.0, 0.0);
        for count in (0..200).map(f64::from) {
            let spot = observe(count, at);
            let chance = (gamma_terms + spot.log_likelihood).exp();
            gap += chance * (spot.score[0].powi(2) - spot.expected_information);
            gamma_terms += ((1.0 + at[1] * count) / (count + 1.0)).ln();
        }
        assert!(gap.abs() < 1e-12);
    }

    #[test]
    fn probabilities_sum_to_one() {
        let at = [1.2, 0.3, 0.5];
        let mut gamma_terms = 0.0;
        let mut total = 0.0;
        for count in (0..200).map(f64::from) {
            total += (gamma_terms + observe(count, at).log_likelihood).exp();
            gamma_terms += ((1.0 + at[1] * count) / (count + 1.0)).ln();
        }
        assert!((total - 1.0).abs() < 1e-12);
    }
}
