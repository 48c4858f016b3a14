//! The log mean as a function of the latent vector, and products with its derivatives.
//!
//! Part `t` of the mean has the linear predictor `offset_t + A_t latent` and the share `p_t`. Row `i`
//! of the log mean's Jacobian `J` is then `j_i = sum_t p_it a_it`, and its second derivative is
//! `C_i = sum_t p_it a_it a_it' - j_i j_i'`. With one part, `J = A` and `C = 0`.

use super::design::Design;
use crate::family::mean::Mean;
use crate::math::simd::{add_scaled, fill, update};
use crate::vectorized;

/// A change of the latent vector, as the cells see it.
pub struct Change {
    /// In each part's linear predictor: cells by parts.
    pub parts: Vec<f64>,
    /// In the log mean, to first order; empty with one part.
    link: Vec<f64>,
}

impl Change {
    pub fn new(mean: &Mean) -> Self {
        let n_summed = if mean.is_sum() { mean.link().len() } else { 0 };
        Self { parts: vec![0.0; mean.predictors.len()], link: vec![0.0; n_summed] }
    }

    pub fn link(&self) -> &[f64] {
        if self.link.is_empty() { &self.parts } else { &self.link }
    }
}

/// How much each cell's log mean varies when the latent vector has the covariance `S`.
pub struct Leverages {
    /// `j_i' S j_i`
    pub total: Vec<f64>,
    /// `p_it a_it' S j_i`, which sum to `total`: cells by parts. Empty with one part.
    by_part: Vec<f64>,
    /// `sum_t p_it a_it' S a_it`, so that `tr(C_i S)` is this less `total`. Empty with one part.
    of_parts: Vec<f64>,
}

impl Leverages {
    pub fn new(mean: &Mean) -> Self {
        let n_summed = if mean.is_sum() { mean.link().len() } else { 0 };
        Self {
            total: vec![0.0; mean.link().len()],
            by_part: vec![0.0; n_summed * mean.n_parts()],
            of_parts: vec![0.0; n_summed],
        }
    }
}

/// In every product, `covariates` is the gene's own columns, as for [`Design`].
pub struct Predictor<'a> {
    design: &'a Design,
    pub mean: Mean,
    scratch: Vec<f64>,
}

impl<'a> Predictor<'a> {
    pub fn new(design: &'a Design) -> Self {
        let mean = Mean::new(design.n_cells(), design.n_parts());
        let scratch = vec![0.0; if mean.is_sum() { design.n_cells() } else { 0 }];
        Self { design, mean, scratch }
    }

    /// `offset` is cells by parts.
    pub fn move_to(&mut self, covariates: &[f64], offset: &[f64], latent: &[f64]) {
        self.mean.predictors.copy_from_slice(offset);
        let parts = self.mean.predictors.chunks_exact_mut(self.design.n_cells());
        parts.enumerate().for_each(|(t, eta)| self.design.add_times(t, covariates, latent, eta));
        self.mean.refresh();
    }

    pub fn advance(&mut self, change: &Change, length: f64) {
        vectorized!(add_scaled(&mut self.mean.predictors, length, &change.parts));
        self.mean.refresh();
    }

    /// `out = J direction`
    pub fn times(&self, covariates: &[f64], direction: &[f64], out: &mut Change) {
        out.parts.fill(0.0);
        out.link.fill(0.0);
        for (part, own) in out.parts.chunks_exact_mut(self.design.n_cells()).enumerate() {
            self.design.add_times(part, covariates, direction, own);
            if let Some(shares) = self.mean.shares(part) {
                vectorized!(update(&mut out.link, [shares, own], |sum, [p, own]| sum + p * own));
            }
        }
    }

    /// `out += J' values`
    pub fn add_transposed(&mut self, covariates: &[f64], values: &[f64], out: &mut [f64]) {
        for part in 0..self.mean.n_parts() {
            let Some(shares) = self.mean.shares(part) else {
                return self.design.add_transposed(part, covariates, values, out);
            };
            vectorized!(fill(&mut self.scratch, [shares, values], |[p, value]| p * value));
            self.design.add_transposed(part, covariates, &self.scratch, out);
        }
    }

    /// `out += J' diag(weights) J`, on the pattern.
    pub fn add_gram(&mut self, covariates: &[f64], weights: &[f64], out: &mut [f64]) {
        for parts in self.design.pairs_of_parts() {
            let [Some(first), Some(second)] = parts.map(|part| self.mean.shares(part)) else {
                return self.design.add_gram(parts, covariates, weights, out);
            };
            vectorized!(fill(&mut self.scratch, [first, second, weights], |[p, q, w]| p * q * w));
            self.design.add_gram(parts, covariates, &self.scratch, out);
        }
    }

    /// `out -= sum_i score_i C_i direction`, where `change` is that of the direction.
    pub fn subtract_curvature(
        &mut self,
        covariates: &[f64],
        score: &[f64],
        change: &Change,
        out: &mut [f64],
    ) {
        for (part, own) in change.parts.chunks_exact(score.len()).enumerate() {
            let Some(shares) = self.mean.shares(part) else { return };
            let columns = [score, shares, own, change.link()];
            vectorized!(fill(&mut self.scratch, columns, |[s, p, own, all]| s * p * (all - own)));
            self.design.add_transposed(part, covariates, &self.scratch, out);
        }
    }

    /// `covariance` is `S`, on the pattern.
    pub fn find_leverages(&mut self, covariates: &[f64], covariance: &[f64], out: &mut Leverages) {
        [&mut out.total, &mut out.by_part, &mut out.of_parts].into_iter().for_each(|x| x.fill(0.0));
        for parts in self.design.pairs_of_parts() {
            let [Some(first), Some(second)] = parts.map(|part| self.mean.shares(part)) else {
                return self.design.add_quadratic_forms(
                    parts,
                    covariates,
                    covariance,
                    &mut out.total,
                );
            };
            let forms = &mut self.scratch[..];
            forms.fill(0.0);
            self.design.add_quadratic_forms(parts, covariates, covariance, forms);
            vectorized!({
                if parts[0] == parts[1] {
                    update(&mut out.of_parts, [first, forms], |sum, [p, form]| sum + p * form);
                }
                update(forms, [first, second], |form, [p, q]| p * q * form);
                add_scaled(&mut out.total, 1.0, forms);
                for part in parts {
                    add_scaled(&mut out.by_part[part * forms.len()..], 0.5, forms);
                }
            });
        }
    }

    /// Takes `direction direction'` from `S`, where `change` is that of the direction.
    pub fn remove_direction(&self, change: &Change, from: &mut Leverages) {
        let (link, n_cells) = (change.link(), self.design.n_cells());
        let parts = from.by_part.chunks_exact_mut(n_cells).zip(change.parts.chunks_exact(n_cells));
        vectorized!({
            update(&mut from.total, [link], |total, [all]| total - all * all);
            for (part, (leverages, own)) in parts.enumerate() {
                let shares = self.mean.shares(part).expect("the mean is a sum");
                update(leverages, [shares, own, link], |x, [p, own, all]| x - p * own * all);
                update(&mut from.of_parts, [shares, own], |x, [p, own]| x - p * own * own);
            }
        });
    }

    /// `out += ` the derivative of `tr(S J'WJ)` in the latent vector. `slopes` holds the weights'
    /// derivatives in the log mean.
    pub fn add_skew(
        &mut self,
        covariates: &[f64],
        [weights, slopes]: [&[f64]; 2],
        leverages: &Leverages,
        out: &mut [f64],
    ) {
        let total = &leverages.total[..];
        self.scratch.resize(total.len(), 0.0);
        for part in 0..self.mean.n_parts() {
            vectorized!(match self.mean.shares(part) {
                None => fill(&mut self.scratch, [slopes, total], |[slope, total]| slope * total),
                Some(shares) => {
                    let own = &leverages.by_part[part * total.len()..];
                    let columns = [shares, weights, slopes, total, own];
                    fill(&mut self.scratch, columns, |[p, weight, slope, total, own]| {
                        p * (slope - 2.0 * weight) * total + 2.0 * weight * own
                    });
                }
            });
            self.design.add_transposed(part, covariates, &self.scratch, out);
        }
    }

    /// `out += sum_i weight_i tr(C_i S) j_i`: what the skew of `J'WJ` lacks, in expectation, of the
    /// skew of the observed information.
    pub fn add_missing_skew(
        &mut self,
        covariates: &[f64],
        weights: &[f64],
        leverages: &Leverages,
        out: &mut [f64],
    ) {
        for part in 0..self.mean.n_parts() {
            let Some(shares) = self.mean.shares(part) else { return };
            let columns = [shares, weights, &leverages.of_parts, &leverages.total];
            vectorized!(fill(&mut self.scratch, columns, |[p, w, parts, all]| p
                * w
                * (parts - all)));
            self.design.add_transposed(part, covariates, &self.scratch, out);
        }
    }
}
