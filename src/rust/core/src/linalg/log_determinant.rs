//! `ln |A + e^t D|` as a smooth function of `t`, computed once and shared by all genes.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use rayon::prelude::*;

use super::sparse::{Entry, Pattern, SparseCholesky};
use crate::error::{Error, Result};

/// A Chebyshev series. The function is analytic within `pi` of the real line, so the error falls
/// by `exp(-2 pi / width)` per term.
pub struct ShiftedLogDeterminant {
    center: f64,
    half_width: f64,
    coefficients: Vec<f64>,
}

impl ShiftedLogDeterminant {
    /// `A` is positive semidefinite, given by one triangle, and `D` is a positive diagonal.
    pub fn new(
        entries: &[Entry],
        values: &[f64],
        diagonal: &[f64],
        span: RangeInclusive<f64>,
    ) -> Result<Self> {
        let (center, half_width) =
            ((span.end() + span.start()) / 2.0, (span.end() - span.start()) / 2.0);
        let n_terms = (4.0 * half_width).ceil() as usize + 6;
        let angle = |node: usize| PI * (node as f64 + 0.5) / n_terms as f64;
        let pattern = Pattern::new(diagonal.len(), entries.iter().copied())?;
        let mut unshifted = vec![0.0; pattern.n_entries()];
        for (&entry, value) in entries.iter().zip(values) {
            unshifted[pattern.position(entry) as usize] += value;
        }
        let at_node = |cholesky: &mut SparseCholesky, node| {
            let shift = (center + half_width * angle(node).cos()).exp();
            let mut matrix = unshifted.clone();
            for (index, value) in diagonal.iter().enumerate() {
                matrix[pattern.position([index as u32; 2]) as usize] += shift * value;
            }
            cholesky.factorize(&matrix).ok().map(|()| cholesky.log_determinant())
        };
        let nodes = (0..n_terms).into_par_iter();
        let heights: Option<Vec<f64>> =
            nodes.map_init(|| SparseCholesky::new(&pattern), at_node).collect();
        let heights =
            heights.ok_or_else(|| Error::Invalid("The field's geometry is degenerate.".into()))?;
        let coefficient = |order: usize| {
            let terms =
                heights.iter().enumerate().map(|(k, y)| y * (order as f64 * angle(k)).cos());
            terms.sum::<f64>() * if order == 0 { 1.0 } else { 2.0 } / n_terms as f64
        };
        Ok(Self { center, half_width, coefficients: (0..n_terms).map(coefficient).collect() })
    }

    /// The value and its derivative at `t`.
    pub fn at(&self, t: f64) -> (f64, f64) {
        let x = (t - self.center) / self.half_width;
        // T_0 and T_-1 = T_1, with their derivatives.
        let (mut current, mut previous) = ((1.0, 0.0), (x, 1.0));
        let (mut value, mut slope) = (0.0, 0.0);
        for coefficient in &self.coefficients {
            value += coefficient * current.0;
            slope += coefficient * current.1;
            let next =
                (2.0 * x * current.0 - previous.0, 2.0 * (current.0 + x * current.1) - previous.1);
            previous = std::mem::replace(&mut current, next);
        }
        (value, slope / self.half_width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_matches_the_eigenvalues() {
        // The Laplacian of one edge has eigenvalues 0 and 2.
        let entries = [[0, 0], [1, 0], [1, 1]];
        let series =
            ShiftedLogDeterminant::new(&entries, &[1.0, -1.0, 1.0], &[1.0; 2], -9.0..=7.0).unwrap();
        for t in [-8.5, -1.0, 0.7, 6.0f64] {
            let (value, slope) = series.at(t);
            assert!((value - t - (2.0 + t.exp()).ln()).abs() < 1e-6);
            assert!((slope - 1.0 - t.exp() / (2.0 + t.exp())).abs() < 1e-5);
        }
    }
}
