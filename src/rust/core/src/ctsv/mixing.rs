//! The covariate that turns a mix of log means into the log of a mix of means.
//!
//! Counts from the cell types in a spot add up, but the model averages their logarithms. The gap
//! is a function of the proportions, so without this covariate a marker gene seems to have a
//! pattern wherever the proportions have one.

use crate::error::Failure;
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::{add_scaled, dot, exp, ln, sum};
use crate::vectorized;

const MAX_EM_STEPS: usize = 200;
/// EM ends when a step gains less log-likelihood than this. Bright markers take the most steps.
const EM_TOLERANCE: f64 = 1e-3;
const FIRST_DROPOUT: f64 = 0.1;
const LEAST_DROPOUT: f64 = 1e-8;
const TINY: f64 = 1e-200;
/// The mixed rate is held above this share of its maximum.
const FLOOR: f64 = 0.01;
/// A covariate with a smaller root mean square is rounding error.
const NEGLIGIBLE: f64 = 1e-6;

/// What all genes share.
pub struct Mixing<'a> {
    proportions: Vec<&'a [f64]>,
    size_factors: &'a [f64],
    /// Of `W'W`.
    cholesky: DenseCholesky,
}

impl<'a> Mixing<'a> {
    pub fn new(proportions: Vec<&'a [f64]>, size_factors: &'a [f64]) -> Result<Self, Failure> {
        let pairs = proportions.iter().flat_map(|a| proportions.iter().map(move |b| dot(a, b)));
        let cholesky = DenseCholesky::of(&pairs.collect::<Vec<_>>())?;
        Ok(Self { proportions, size_factors, cholesky })
    }

    /// Writes `ln(W m)`, less its projection on `W`, at unit scale. Returns the rates `m`, and false
    /// if nothing is left, as when every spot is of one type.
    pub fn covariate(
        &self,
        counts: &[f64],
        covariate: &mut [f64],
        scratch: &mut [f64],
    ) -> (Vec<f64>, bool) {
        vectorized!({
            let rates = self.rates(counts, covariate, scratch);
            self.mix(&rates, covariate);
            let floor = FLOOR * covariate.iter().copied().fold(0.0, f64::max);
            covariate.iter_mut().for_each(|rate| *rate = ln(rate.max(floor)));

            let mut slopes: Vec<_> = self.proportions.iter().map(|w| dot(w, covariate)).collect();
            self.cholesky.solve(&mut slopes);
            for (shares, slope) in self.proportions.iter().zip(slopes) {
                add_scaled(covariate, -slope, shares);
            }
            let spread = (dot(covariate, covariate) / covariate.len() as f64).sqrt();
            covariate.iter_mut().for_each(|value| *value /= spread.max(NEGLIGIBLE));
            (rates, spread > NEGLIGIBLE)
        })
    }

    /// EM for `count ~ Poisson(size_factor * W m)` with `m >= 0`, where a zero may instead be a
    /// dropout. Were dropouts taken for counts, their noise would bend the covariate of a bright
    /// marker enough to pass for a pattern.
    #[inline(always)]
    fn rates(&self, counts: &[f64], mixed: &mut [f64], retained: &mut [f64]) -> Vec<f64> {
        let n_spots = counts.len() as f64;
        let level = sum(counts) / sum(self.size_factors);
        let mut rates = vec![level; self.proportions.len()];
        let mut dropout = FIRST_DROPOUT;
        for _ in 0..MAX_EM_STEPS {
            self.mix(&rates, mixed);
            for ((retained, &count), (&rate, &size)) in
                retained.iter_mut().zip(counts).zip(mixed.iter().zip(self.size_factors))
            {
                let sampled_zero = (1.0 - dropout) * exp(-size * rate);
                *retained = if count > 0.0 { 1.0 } else { sampled_zero / (sampled_zero + dropout) };
            }
            dropout = (1.0 - sum(retained) / n_spots).max(LEAST_DROPOUT);
            retained
                .iter_mut()
                .zip(self.size_factors)
                .for_each(|(exposure, size)| *exposure *= size);
            mixed.iter_mut().zip(counts).for_each(|(ratio, count)| *ratio = count / *ratio);
            let mut gain = 0.0;
            for (rate, shares) in rates.iter_mut().zip(&self.proportions) {
                let exposure = dot(shares, retained).max(TINY);
                let factor = dot(shares, mixed) / exposure;
                gain += 0.5 * exposure * *rate * (factor - 1.0).powi(2);
                *rate *= factor;
            }
            if gain < EM_TOLERANCE {
                break;
            }
        }
        rates
    }

    /// Writes `W m`, held above zero.
    #[inline(always)]
    fn mix(&self, rates: &[f64], mixed: &mut [f64]) {
        mixed.fill(TINY);
        for (shares, &rate) in self.proportions.iter().zip(rates) {
            add_scaled(mixed, rate, shares);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // EM stops within a twentieth of a standard error, which is about 2 here and 6 below.
    #[test]
    fn exact_counts_give_back_their_rates() {
        let (first, second) = ([1.0, 0.75, 0.25, 0.0], [0.0, 0.25, 0.75, 1.0]);
        let mixing = Mixing::new(vec![&first, &second], &[1.0, 2.0, 1.0, 2.0]).unwrap();
        let rates = mixing.rates(&[12.0, 20.0, 6.0, 8.0], &mut [0.0; 4], &mut [0.0; 4]);
        assert!((rates[0] - 12.0).abs() < 0.1 && (rates[1] - 4.0).abs() < 0.1);
    }

    #[test]
    fn a_dropout_does_not_lower_the_rates() {
        let (first, second) = ([1.0, 0.75, 0.5, 0.25, 0.0], [0.0, 0.25, 0.5, 0.75, 1.0]);
        let mixing = Mixing::new(vec![&first, &second], &[1.0; 5]).unwrap();
        let rates = mixing.rates(&[60.0, 50.0, 0.0, 30.0, 20.0], &mut [0.0; 5], &mut [0.0; 5]);
        assert!((rates[0] - 60.0).abs() < 0.3 && (rates[1] - 20.0).abs() < 0.3);
    }

    #[test]
    fn pure_spots_need_no_covariate() {
        let (first, second) = ([1.0, 1.0, 0.0], [0.0, 0.0, 1.0]);
        let mixing = Mixing::new(vec![&first, &second], &[1.0; 3]).unwrap();
        assert!(!mixing.covariate(&[9.0, 0.0, 1.0], &mut [0.0; 3], &mut [0.0; 3]).1);
    }
}
