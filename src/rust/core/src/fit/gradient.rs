//! The gradient of the Laplace approximation in `theta`, and its average information.
//!
//! Let `r_k` be the derivative in `theta_k` of the joint density's gradient, so that the mode moves
//! by `H^-1 r_k`. The gradient is then the explicit derivative of the joint density, plus half that
//! of `ln |Q| - ln |H|`, plus `drift' r_k`, where `drift = -H^-1 (skew / 2 + tilt)` accounts for
//! the weights moving with the mode. The average information is `(r_k' Q^-1 r_l - r_k' H^-1 r_l) / 2`.

use super::laplace::{Criterion, FixedColumns, Gene, Laplace};
use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::linalg::dense::times;
use crate::linalg::sparse::add_product;
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot};
use crate::vectorized;

pub struct Derivatives {
    pub gradient: Vec<f64>,
    /// By column.
    pub information: Vec<f64>,
    /// The parameters' scales, with the pivots of variances filled in.
    pub scales: Vec<Scale>,
    /// The derivative of the mode in each parameter, by column.
    pub sensitivity: Vec<f64>,
    /// To first order, the way from the mode to the mean of the latent vector.
    pub drift: Vec<f64>,
}

impl Laplace<'_> {
    pub fn derivatives(
        &mut self,
        gene: &Gene,
        parameters: &[Parameter],
        criterion: Criterion,
    ) -> Result<Derivatives, Failure> {
        let (system, n_parameters) = (self.system, parameters.len());
        let mut out = Derivatives {
            gradient: vec![0.0; n_parameters],
            information: vec![0.0; n_parameters * n_parameters],
            scales: parameters.iter().map(Parameter::local_scale).collect(),
            sensitivity: vec![0.0; n_parameters * system.size()],
            drift: vec![0.0; system.size()],
        };
        let integrates = criterion == Criterion::Restricted || !system.terms.is_empty();
        if integrates {
            self.find_leverages(gene, criterion)?;
            add_scaled(&mut out.drift, -0.5, &self.skew);
            add_scaled(&mut out.drift, -1.0, &self.tilt);
        }
        self.add_random_terms(parameters, &mut out);
        if let Some(dispersion) = parameters.get(system.n_random_parameters()) {
            self.add_dispersion(gene, dispersion, integrates, &mut out);
        }

        let pulls = out.sensitivity.clone();
        out.sensitivity.extend_from_slice(&out.drift);
        self.cholesky.solve(&mut out.sensitivity);
        let drift = out.sensitivity.split_off(pulls.len());
        out.drift = match self.predictor.mean.is_sum() {
            true => self.solve_observed(gene, &out.drift, &drift),
            false => drift,
        };
        for (k, pull) in pulls.chunks_exact(system.size()).enumerate() {
            out.gradient[k] += vectorized!(dot(&out.drift, pull));
            let diagonal = k * (n_parameters + 1);
            let before = out.information[diagonal];
            for (l, moved) in out.sensitivity.chunks_exact(system.size()).enumerate() {
                out.information[k * n_parameters + l] -= 0.5 * vectorized!(dot(pull, moved));
            }
            if out.scales[k] == Scale::Variance {
                // The effects are shrunk by `variance / (variance + pivot)`.
                let ratio = out.information[diagonal] / before;
                let shrinkage = if ratio > 1e-12 { ratio.min(1.0) } else { 1e-12 };
                out.scales[k] =
                    Scale::Positive { pivot: parameters[k].value * (1.0 / shrinkage - 1.0) };
            }
        }
        Ok(out)
    }

    /// From the present `b` to where it maximizes the marginal likelihood, to first order. It needs
    /// the leverages that the `derivatives` left, and changes them.
    pub fn marginal_drift(
        &mut self,
        gene: &Gene,
        derivatives: &Derivatives,
        criterion: Criterion,
        fixed: &FixedColumns,
    ) -> Result<Vec<f64>, Failure> {
        let (size, n_fixed) = (self.system.size(), self.system.n_fixed);
        let mut drift = vec![0.0; n_fixed];
        if criterion == Criterion::Restricted {
            // H_uu^-1 = H^-1 - M cov(b)^-1 M', where M is the columns of H^-1 for b.
            let rows = fixed.whitened_rows()?;
            for k in 0..n_fixed {
                let column: Vec<f64> = rows[k..].iter().step_by(n_fixed).copied().collect();
                self.predictor.times(&gene.covariates, &column, &mut self.change);
                self.predictor.remove_direction(&self.change, &mut self.leverages);
            }
            self.find_skew(gene);
        } else {
            drift.copy_from_slice(&derivatives.drift[..n_fixed]);
        }
        let mut skew =
            if criterion == Criterion::Restricted { self.skew.clone() } else { vec![0.0; size] };
        let weights = &self.likelihood.weight;
        self.predictor.add_missing_skew(&gene.covariates, weights, &self.leverages, &mut skew);
        add_scaled(&mut drift, -0.5, &times(&fixed.columns, &skew));
        Ok(drift)
    }

    /// Leaves the selected inverse in `inverse`, with fresh `leverages` and `skew`.
    /// Where `b` is not integrated out, the inverse is that of `H_uu`.
    pub fn find_leverages(&mut self, gene: &Gene, criterion: Criterion) -> Result<(), Failure> {
        let system = self.system;
        self.inverse.compute(&self.cholesky);
        if criterion != Criterion::Restricted {
            // H_uu^-1 = H^-1 - M cov(b)^-1 M', where M is the columns of H^-1 for b.
            let (rows, n_fixed) = (self.fixed_columns().whitened_rows()?, system.n_fixed);
            for (value, entry) in self.inverse.values.iter_mut().zip(system.pattern.entries()) {
                let [left, right] = entry.map(|index| &rows[index as usize * n_fixed..][..n_fixed]);
                *value -= dot(left, right);
            }
        }
        self.predictor.find_leverages(&gene.covariates, &self.inverse.values, &mut self.leverages);
        self.find_skew(gene);
        Ok(())
    }

    fn find_skew(&mut self, gene: &Gene) {
        self.skew.fill(0.0);
        if self.family.is_count() {
            self.likelihood.cell_terms(CellTerm::WeightSlope, &gene.response, &mut self.per_cell);
            let weights = [&self.likelihood.weight[..], &self.per_cell[..]];
            self.predictor.add_skew(&gene.covariates, weights, &self.leverages, &mut self.skew);
        }
    }

    /// Adds the terms' explicit derivatives, and leaves each `r_k` in `out.sensitivity`.
    fn add_random_terms(&self, parameters: &[Parameter], out: &mut Derivatives) {
        let size = self.system.size();
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            let (entries, effects) = (term.effect.entries(), &self.latent[term.latent.clone()]);
            let mirrored: Vec<f64> = (entries.iter().zip(&term.positions))
                .map(|([a, b], &at)| {
                    self.inverse.values[at as usize] * if a == b { 1.0 } else { 2.0 }
                })
                .collect();
            for (own, k) in term.parameters.clone().enumerate() {
                let pull = &mut out.sensitivity[k * size..][term.latent.clone()];
                add_product(entries, &precision.slopes[own], effects, pull);
                pull.iter_mut().for_each(|value| *value = -*value);
                let explicit =
                    vectorized!(dot(pull, effects) - dot(&mirrored, &precision.slopes[own]));
                out.gradient[k] = 0.5 * (explicit + precision.log_determinant_slopes[own]);
            }
            let pull = |k: usize| &out.sensitivity[k * size..][term.latent.clone()];
            let pulls: Vec<&[f64]> = term.parameters.clone().map(pull).collect();
            let theta: Vec<f64> =
                parameters[term.parameters.clone()].iter().map(|p| p.value).collect();
            let products = term.effect.pull_products(&theta, precision, effects, &pulls);
            for (k, column) in term.parameters.clone().zip(products.chunks_exact(pulls.len())) {
                let first = k * parameters.len() + term.parameters.start;
                add_scaled(&mut out.information[first..], 0.5, column);
            }
        }
    }

    fn add_dispersion(
        &mut self,
        gene: &Gene,
        at: &Parameter,
        integrates: bool,
        out: &mut Derivatives,
    ) {
        let k = self.system.n_random_parameters();
        let (slope, curvature) = self.likelihood.dispersion_derivatives(&gene.response);
        out.gradient[k] = slope;
        // The curvature on the working scale, which is positive far more widely than the plain one.
        out.information[k * (k + 2)] = (curvature + slope / at.scale.stretch(at.value)).abs();
        let (leverages, terms) = (&self.leverages.total, &mut self.per_cell);
        if integrates {
            self.likelihood.cell_terms(CellTerm::WeightByDispersion, &gene.response, terms);
            out.gradient[k] -= 0.5 * vectorized!(dot(leverages, terms));
        }
        self.likelihood.cell_terms(CellTerm::ScoreByDispersion, &gene.response, terms);
        let pull = &mut out.sensitivity[k * self.system.size()..];
        self.predictor.add_transposed(&gene.covariates, terms, pull);
    }
}
