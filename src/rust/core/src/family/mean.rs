//! A mean that is a sum of parts, each with a linear predictor: `mean_i = sum_t exp(eta_it)`.
//!
//! The parts are a cell's own transcripts and those that leaked in, or the cell types of a spot.
//! With `p_it` the share of part `t`, the log mean changes by `sum_t p_it d(eta_it)`.

use crate::math::simd::{exp, fill, ln, update};
use crate::vectorized;

/// The offset of a part that a cell lacks. Lower ones would make products of shares subnormal,
/// which processors handle slowly.
pub const ABSENT_PART: f64 = -100.0;

/// With one part the log mean is the linear predictor, and nothing is computed.
pub struct Mean {
    n_cells: usize,
    /// Cells by parts, by column.
    pub predictors: Vec<f64>,
    /// Like `predictors`, or empty with one part.
    shares: Vec<f64>,
    log: Vec<f64>,
}

impl Mean {
    pub fn new(n_cells: usize, n_parts: usize) -> Self {
        let n_summed = if n_parts > 1 { n_cells } else { 0 };
        Self {
            n_cells,
            predictors: vec![0.0; n_cells * n_parts],
            shares: vec![0.0; n_summed * n_parts],
            log: vec![0.0; n_summed],
        }
    }

    pub fn n_parts(&self) -> usize {
        self.predictors.len() / self.n_cells
    }

    pub fn is_sum(&self) -> bool {
        !self.shares.is_empty()
    }

    /// Brings the log mean and the shares up to date with the predictors.
    pub fn refresh(&mut self) {
        if !self.is_sum() {
            return;
        }
        let (shares, total) = (&mut self.shares[..], &mut self.log[..]);
        vectorized!({
            fill(shares, [&self.predictors], |[eta]| exp(eta.max(2.0 * ABSENT_PART)));
            total.fill(0.0);
            for part in shares.chunks_exact(total.len()) {
                update(total, [part], |total, [part]| total + part);
            }
            update(total, [], |total, []| 1.0 / total);
            for part in shares.chunks_exact_mut(total.len()) {
                update(part, [total], |part, [inverse]| part * inverse);
            }
            update(total, [], |inverse, []| -ln(inverse));
        });
    }

    /// The log mean; for the Gaussian family, the mean.
    pub fn link(&self) -> &[f64] {
        if self.is_sum() { &self.log } else { &self.predictors }
    }

    /// `None` stands for ones.
    pub fn shares(&self, part: usize) -> Option<&[f64]> {
        self.is_sum().then(|| &self.shares[part * self.n_cells..][..self.n_cells])
    }
}

/// The offset of a part whose mean is proportional to `weight`.
#[inline(always)]
pub fn part_offset(weight: f64) -> f64 {
    ln(weight.max(f64::MIN_POSITIVE)).max(ABSENT_PART)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_add_up() {
        let mut mean = Mean::new(2, 2);
        mean.predictors = [1.0, 2.0, 3.0, 0.0].map(part_offset).to_vec();
        mean.refresh();
        let ours = [mean.link(), mean.shares(0).unwrap(), mean.shares(1).unwrap()].concat();
        for (ours, exact) in ours.iter().zip([4f64.ln(), 2f64.ln(), 0.25, 1.0, 0.75, 0.0]) {
            assert!((ours - exact).abs() < 1e-14, "{ours} {exact}");
        }
    }
}
