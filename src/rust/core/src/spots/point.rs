//! The sum over sources at one value of their linear predictors, and its tangent there.

use super::rates::{Exposures, Sources};
use crate::math::simd::{add_scaled, dot, exp, fill, ln, sum, sum_by, update};
use crate::vectorized;

/// Each source's expected counts at its constant rate, and those of the background.
pub struct Expected {
    sources: Vec<Vec<f64>>,
    background: Vec<f64>,
    /// The logarithm of the level of each spot's section, which the background includes.
    pub log_levels: Vec<f64>,
}

impl Expected {
    pub fn new(exposures: &Exposures, sources: &Sources) -> Self {
        let (rates, sections) = (&sources.rates, &exposures.sections);
        let of_types = |types: &[usize]| {
            let mut expected = vec![0.0; sections.len()];
            for &own in types {
                add_scaled(&mut expected, rates.by_type[own], &exposures.by_type[own]);
            }
            expected
        };
        let levels: Vec<f64> = sections.iter().map(|&own| rates.by_section[own]).collect();
        let mut background = of_types(&sources.background);
        update(&mut background, [&levels], |expected, [level]| expected * level);
        Self {
            sources: sources.members().map(of_types).collect(),
            background,
            log_levels: vectorized!(levels.iter().map(|&level| ln(level)).collect()),
        }
    }
}

pub struct Point {
    /// Each source's log rate in each spot, less its constant one.
    pub predictors: Vec<Vec<f64>>,
    pub shares: Vec<Vec<f64>>,
    pub mean: Vec<f64>,
    /// Nearby, `ln(mean)` is about `offset + sum_t share_t predictor_t`.
    pub offset: Vec<f64>,
}

impl Point {
    pub fn new(expected: &Expected, predictors: Vec<Vec<f64>>) -> Self {
        let (mut shares, mut mean) = (expected.sources.clone(), expected.background.clone());
        let mut offset = vec![0.0; mean.len()];
        vectorized!({
            for (own, eta) in shares.iter_mut().zip(&predictors) {
                update(own, [eta], |expected, [eta]| expected * exp(eta));
                add_scaled(&mut mean, 1.0, own);
            }
            fill(&mut offset, [&mean], |[mean]| ln(mean));
            for (own, eta) in shares.iter_mut().zip(&predictors) {
                update(own, [&mean], |own, [mean]| own / mean);
                update(&mut offset, [own, eta], |offset, [share, eta]| offset - share * eta);
            }
        });
        Self { predictors, shares, mean, offset }
    }

    /// The mean of `values` over the transcripts of a source.
    pub fn average(&self, source: usize, values: &[f64]) -> f64 {
        let (shares, mean) = (&self.shares[source][..], &self.mean[..]);
        vectorized!(sum_by([shares, mean, values], |[a, b, c]| a * b * c) / dot(shares, mean))
    }

    /// How far this point's tangent falls below the log mean at `other`, on average over the
    /// transcripts. That is also the Kullback-Leibler divergence of the two points' shares.
    pub fn error_at(&self, other: &Self) -> f64 {
        vectorized!({
            let columns = [&self.mean[..], &other.mean, &self.offset];
            let mut total = sum_by(columns, |[mean, other, offset]| mean * (ln(other) - offset));
            for (shares, eta) in self.shares.iter().zip(&other.predictors) {
                total -= sum_by([&self.mean, shares, eta], |[mean, share, eta]| mean * share * eta);
            }
            total / sum(&self.mean)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_of_the_tangent_is_the_divergence_of_the_shares() {
        let sources = vec![vec![1.0], vec![2.0]];
        let expected = Expected { sources, background: vec![1.0], log_levels: vec![0.0] };
        let at = |first: f64| Point::new(&expected, vec![vec![first.ln()], vec![0.0]]);
        let (before, after): ([f64; 3], _) = ([0.4, 0.4, 0.2], [0.625, 0.25, 0.125]);
        let divergence: f64 = before.iter().zip(after).map(|(p, q)| p * (p / q).ln()).sum();
        assert!((at(2.0).error_at(&at(5.0)) - divergence).abs() < 1e-12);
        assert!(at(2.0).error_at(&at(2.0)).abs() < 1e-12);
    }
}
