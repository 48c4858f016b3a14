//! A mean of counts to which a known leak adds: `mean = exp(eta) + leak`.
//!
//! The log mean changes by `p d(eta)`, where `p = exp(eta) / mean` is the cell's own share. With `s`
//! and `w` the score and weight in the log mean, the score in `eta` is `p s`, and minus its slope is
//! `p^2 w - p (1 - p) s`. That can be negative. The weight is therefore its first term alone, which
//! never is, and has the same expectation.

use crate::math::simd::{exp, fill, ln, update};

/// Lower predictors would make squared shares subnormal, which processors handle slowly.
const LOWEST_ETA: f64 = -200.0;

/// Call the methods inside `vectorized!`.
pub struct Mean {
    pub values: Vec<f64>,
    /// Each cell's own share, and its log mean. Both are empty without a leak.
    pub shares: Vec<f64>,
    logs: Vec<f64>,
}

impl Mean {
    pub fn new(n_cells: usize) -> Self {
        Self { values: vec![0.0; n_cells], shares: Vec::new(), logs: Vec::new() }
    }

    /// `leak` is empty if there is none.
    #[inline(always)]
    pub fn set(&mut self, eta: &[f64], leak: &[f64]) {
        self.shares.resize(leak.len(), 0.0);
        self.logs.resize(leak.len(), 0.0);
        if leak.is_empty() {
            return fill(&mut self.values, [eta], |[eta]| exp(eta));
        }
        fill(&mut self.shares, [eta], |[eta]| exp(eta.max(LOWEST_ETA)));
        fill(&mut self.values, [&self.shares, leak], |[own, leak]| own + leak);
        update(&mut self.shares, [&self.values], |own, [mean]| own / mean);
        fill(&mut self.logs, [&self.values], |[mean]| ln(mean));
    }

    #[inline(always)]
    pub fn logs<'a>(&'a self, eta: &'a [f64]) -> &'a [f64] {
        if self.logs.is_empty() { eta } else { &self.logs }
    }

    /// Takes `POWER` derivatives in the log mean to derivatives in `eta`.
    #[inline(always)]
    pub fn chain<const POWER: i32>(&self, terms: &mut [f64]) {
        if !self.shares.is_empty() {
            update(terms, [&self.shares], |term, [share]| term * share.powi(POWER));
        }
    }

    /// Sets `terms` to `scale (1 - p) values`.
    #[inline(always)]
    pub fn set_foreign(&self, terms: &mut [f64], scale: f64, values: &[f64]) {
        if self.shares.is_empty() {
            return terms.fill(0.0);
        }
        fill(terms, [&self.shares, values], |[p, value]| scale * (1.0 - p) * value);
    }

    /// Adds `scale (1 - p) values` to `terms`.
    #[inline(always)]
    pub fn add_foreign(&self, terms: &mut [f64], scale: f64, values: &[f64]) {
        if !self.shares.is_empty() {
            update(terms, [&self.shares, values], |term, [p, value]| {
                term + scale * (1.0 - p) * value
            });
        }
    }
}
