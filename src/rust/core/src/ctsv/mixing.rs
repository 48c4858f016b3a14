//! The covariate that turns a mix of log means into the log of a mix of means.
//!
//! Counts from the cell types in a spot add up, but the model averages their logarithms. The gap
//! is a function of the proportions, so without this covariate a marker gene seems to have a
//! pattern wherever the proportions have one.

use crate::data::counts::GeneRow;
use crate::error::Failure;
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::{add_scaled, dot, ln};
use crate::vectorized;

const EM_STEPS: usize = 25;
/// The mixed rate is held above this share of its maximum.
const FLOOR: f64 = 0.01;
/// A covariate with a smaller root mean square is rounding error.
const NEGLIGIBLE: f64 = 1e-6;

/// What all genes share.
pub struct Mixing<'a> {
    proportions: Vec<&'a [f64]>,
    /// Each type's `sum(size_factor * proportion)`.
    exposures: Vec<f64>,
    /// Of `W'W`.
    cholesky: DenseCholesky,
}

impl<'a> Mixing<'a> {
    pub fn new(proportions: Vec<&'a [f64]>, size_factors: &[f64]) -> Result<Self, Failure> {
        let pairs = proportions.iter().flat_map(|a| proportions.iter().map(move |b| dot(a, b)));
        let cholesky = DenseCholesky::of(&pairs.collect::<Vec<_>>())?;
        let exposures = proportions.iter().map(|shares| dot(shares, size_factors)).collect();
        Ok(Self { proportions, exposures, cholesky })
    }

    /// Writes `ln(W m)`, less its projection on `W`, at unit scale. Returns false if nothing is
    /// left, as when every spot is of one type.
    pub fn covariate(&self, gene: GeneRow, covariate: &mut [f64]) -> bool {
        let rates = self.rates(gene);
        vectorized!({
            covariate.fill(0.0);
            for (shares, &rate) in self.proportions.iter().zip(&rates) {
                add_scaled(covariate, rate, shares);
            }
            let floor = FLOOR * covariate.iter().copied().fold(0.0, f64::max);
            covariate.iter_mut().for_each(|rate| *rate = ln(rate.max(floor)));

            let mut slopes: Vec<_> = self.proportions.iter().map(|w| dot(w, covariate)).collect();
            self.cholesky.solve(&mut slopes);
            for (shares, slope) in self.proportions.iter().zip(slopes) {
                add_scaled(covariate, -slope, shares);
            }
            let spread = (dot(covariate, covariate) / covariate.len() as f64).sqrt();
            covariate.iter_mut().for_each(|value| *value /= spread.max(NEGLIGIBLE));
            spread > NEGLIGIBLE
        })
    }

    /// EM for `count ~ Poisson(size_factor * W m)` with `m >= 0`; only positive counts take part.
    fn rates(&self, gene: GeneRow) -> Vec<f64> {
        let gather = |shares: &&[f64]| gene.iter().map(|(spot, _)| shares[spot]).collect();
        let shares: Vec<Vec<f64>> = self.proportions.iter().map(gather).collect();
        let mut rates = vec![1.0; shares.len()];
        let mut ratios = vec![0.0; gene.values.len()];
        vectorized!(for _ in 0..EM_STEPS {
            ratios.fill(f64::MIN_POSITIVE);
            for (shares, &rate) in shares.iter().zip(&rates) {
                add_scaled(&mut ratios, rate, shares);
            }
            ratios.iter_mut().zip(gene.values).for_each(|(mixed, count)| *mixed = count / *mixed);
            for ((rate, shares), exposure) in rates.iter_mut().zip(&shares).zip(&self.exposures) {
                *rate *= dot(shares, &ratios) / exposure;
            }
        });
        rates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_counts_give_back_their_rates() {
        let (first, second) = ([1.0, 0.75, 0.25, 0.0], [0.0, 0.25, 0.75, 1.0]);
        let mixing = Mixing::new(vec![&first, &second], &[1.0, 2.0, 1.0, 2.0]).unwrap();
        let rates = mixing.rates(GeneRow { cells: &[0, 1, 2, 3], values: &[12.0, 20.0, 6.0, 8.0] });
        assert!((rates[0] - 12.0).abs() < 1e-6 && (rates[1] - 4.0).abs() < 1e-6);
    }

    #[test]
    fn pure_spots_need_no_covariate() {
        let (first, second) = ([1.0, 1.0, 0.0], [0.0, 0.0, 1.0]);
        let mixing = Mixing::new(vec![&first, &second], &[1.0; 3]).unwrap();
        let gene = GeneRow { cells: &[0, 2], values: &[9.0, 1.0] };
        assert!(!mixing.covariate(gene, &mut [0.0; 3]));
    }
}
