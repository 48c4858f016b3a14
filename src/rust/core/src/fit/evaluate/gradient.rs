//! The gradient of the Laplace approximation in `theta`, and its average information.
//!
//! Let `r_k` be the derivative in `theta_k` of the joint density's gradient, so that the mode moves
//! by `H^-1 r_k`. The gradient is then the explicit derivative of the joint density, plus half that
//! of `ln |Q| - ln |H|`, plus `drift' r_k`, where `drift = -H^-1 (skew / 2 + tilt)` accounts for
//! the weights moving with the mode. The average information is `(r_k' Q^-1 r_l - r_k' H^-1 r_l) / 2`.

use faer::Mat;

use super::data::Gene;
use super::laplace::{Criterion, FixedColumns, Laplace};
use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot, update};
use crate::optimize::Slopes;
use crate::vectorized;

/// Effects are never taken to be shrunk further than this.
const LEAST_SHRINKAGE: f64 = 1e-12;

/// How the mode moves.
pub struct Movement {
    /// Its derivative in each parameter, by column.
    pub sensitivity: Vec<f64>,
    /// To first order, the way from the mode to the mean of the latent vector.
    pub drift: Vec<f64>,
}

impl Laplace<'_> {
    /// The working scales come with the pivots of variances filled in.
    pub fn derivatives(
        &mut self,
        gene: &Gene,
        parameters: &[Parameter],
        criterion: Criterion,
    ) -> Result<(Slopes, Movement), Failure> {
        let (size, n_parameters) = (self.system.size(), parameters.len());
        let mut out = Slopes {
            gradient: vec![0.0; n_parameters],
            information: Mat::zeros(n_parameters, n_parameters),
            scales: parameters.iter().map(Parameter::local_scale).collect(),
        };
        // Each `r_k`, and then `H drift`.
        let mut pulls = vec![0.0; (n_parameters + 1) * size];
        let (of_parameters, of_drift) = pulls.split_at_mut(n_parameters * size);
        let integrates = self.integrates(criterion);
        if integrates {
            self.find_leverages(gene, criterion)?;
            add_scaled(of_drift, -0.5, &self.skew);
            add_scaled(of_drift, -1.0, &self.tilt);
        }
        self.add_random_terms(&Parameter::values(parameters), of_parameters, &mut out);
        let k = self.system.n_random_parameters();
        if let Some(dispersion) = parameters.get(k) {
            self.add_dispersion(
                gene,
                dispersion,
                integrates,
                &mut of_parameters[k * size..],
                &mut out,
            );
        }

        let mut sensitivity = pulls.clone();
        self.cholesky.solve(&mut sensitivity);
        let mut drift = sensitivity.split_off(n_parameters * size);
        if self.likelihood.has_leak() {
            drift = self.solve_observed(gene, &pulls[n_parameters * size..], &drift);
        }
        for (k, pull) in pulls.chunks_exact(size).take(n_parameters).enumerate() {
            out.gradient[k] += vectorized!(dot(&drift, pull));
            let before = out.information[(k, k)];
            for (l, moved) in sensitivity.chunks_exact(size).enumerate() {
                out.information[(l, k)] -= 0.5 * vectorized!(dot(pull, moved));
            }
            if out.scales[k] == Scale::Variance {
                // The effects are shrunk by `variance / (variance + pivot)`.
                let ratio = out.information[(k, k)] / before;
                let shrinkage =
                    if ratio > LEAST_SHRINKAGE { ratio.min(1.0) } else { LEAST_SHRINKAGE };
                let pivot = parameters[k].value * (1.0 / shrinkage - 1.0);
                out.scales[k] = Scale::Positive { pivot };
            }
        }
        Ok((out, Movement { sensitivity, drift }))
    }

    /// From the present `b` to where it maximizes the marginal likelihood, to first order. It needs
    /// the leverages that [`Self::derivatives`] left, and changes them.
    pub fn marginal_drift(
        &mut self,
        gene: &Gene,
        movement: &Movement,
        criterion: Criterion,
        fixed: &FixedColumns,
    ) -> Result<Vec<f64>, Failure> {
        let (design, n_fixed) = (&self.system.design, self.system.n_fixed);
        let mut terms = vec![0.0; self.eta.len()];
        self.likelihood.cell_terms(CellTerm::MissingWeightSlope, &gene.response, &mut terms);
        let mut drift = movement.drift[..n_fixed].to_vec();
        if criterion == Criterion::Restricted {
            // a' H_uu^-1 a = a' H^-1 a - |L^-1 M' a|^2, where cov(b) = L L'.
            let (rows, own) = (fixed.whitened_rows()?, &mut self.scratch);
            for k in 0..n_fixed {
                let column: Vec<f64> = rows[k..].iter().step_by(n_fixed).copied().collect();
                own.fill(0.0);
                design.add_times(&gene.covariates, &column, own);
                vectorized!(update(&mut self.leverages, [own], |all, [own]| all - own * own));
            }
            self.likelihood.cell_terms(CellTerm::WeightSlope, &gene.response, own);
            vectorized!(add_scaled(&mut terms, 1.0, own));
            drift.fill(0.0);
        }
        vectorized!(update(&mut terms, [&self.leverages], |slope, [leverage]| slope * leverage));
        let mut skew = vec![0.0; self.system.size()];
        design.add_transposed(&gene.covariates, &terms, &mut skew);
        for (drift, column) in drift.iter_mut().zip(fixed.columns()) {
            *drift -= 0.5 * vectorized!(dot(column, &skew));
        }
        Ok(drift)
    }

    /// Leaves the selected inverse in `inverse`, with fresh `leverages` and `skew`. Where `b` is not
    /// integrated out, the inverse is that of `H_uu`.
    pub fn find_leverages(&mut self, gene: &Gene, criterion: Criterion) -> Result<(), Failure> {
        let (system, design) = (self.system, &self.system.design);
        self.work.inverses += 1;
        self.inverse.compute(&self.cholesky);
        if criterion != Criterion::Restricted {
            // H_uu^-1 = H^-1 - M cov(b)^-1 M'
            let (rows, n_fixed) = (self.fixed_columns().whitened_rows()?, system.n_fixed);
            let row = |index: u32| &rows[index as usize * n_fixed..][..n_fixed];
            for (value, &[a, b]) in self.inverse.values.iter_mut().zip(system.entries()) {
                *value -= row(a).iter().zip(row(b)).map(|(a, b)| a * b).sum::<f64>();
            }
        }
        design.quadratic_forms(&gene.covariates, &self.inverse.values, &mut self.leverages);
        self.skew.fill(0.0);
        if self.family.is_count() {
            let terms = &mut self.scratch;
            self.likelihood.cell_terms(CellTerm::WeightSlope, &gene.response, terms);
            vectorized!(update(terms, [&self.leverages], |slope, [leverage]| slope * leverage));
            design.add_transposed(&gene.covariates, terms, &mut self.skew);
        }
        Ok(())
    }

    /// Adds the terms' explicit derivatives, and writes each `r_k` to `pulls`.
    fn add_random_terms(&self, theta: &[f64], pulls: &mut [f64], out: &mut Slopes) {
        let size = self.system.size();
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            let effects = &self.latent[term.latent.clone()];
            let inverse = |&at: &u32| self.inverse.values[at as usize];
            let mut mirrored: Vec<f64> =
                term.positions.iter().map(|at| 2.0 * inverse(at)).collect();
            term.diagonal.iter().for_each(|&entry| mirrored[entry as usize] *= 0.5);
            for (own, k) in term.parameters.clone().enumerate() {
                let pull = &mut pulls[k * size..][term.latent.clone()];
                term.effect.add_slope_times(precision, own, effects, pull);
                pull.iter_mut().for_each(|value| *value = -*value);
                let explicit =
                    vectorized!(dot(pull, effects) - dot(&mirrored, &precision.slopes[own]));
                out.gradient[k] = 0.5 * (explicit + precision.log_determinant_slopes[own]);
            }
            let pull = |k: usize| &pulls[k * size..][term.latent.clone()];
            let own: Vec<&[f64]> = term.parameters.clone().map(pull).collect();
            let theta = &theta[term.parameters.clone()];
            let products = term.effect.pull_products(theta, precision, effects, &own);
            for (k, column) in term.parameters.clone().zip(products.chunks_exact(own.len())) {
                let information = out.information.col_as_slice_mut(k);
                add_scaled(&mut information[term.parameters.start..], 0.5, column);
            }
        }
    }

    fn add_dispersion(
        &mut self,
        gene: &Gene,
        at: &Parameter,
        integrates: bool,
        pull: &mut [f64],
        out: &mut Slopes,
    ) {
        let k = self.system.n_random_parameters();
        let (slope, curvature) = self.likelihood.dispersion_derivatives(&gene.response);
        out.gradient[k] = slope;
        // The curvature on the working scale, which is positive far more widely than the plain one.
        out.information[(k, k)] = (curvature + slope / at.scale.stretch(at.value)).abs();
        let terms = &mut self.scratch;
        if integrates {
            self.likelihood.cell_terms(CellTerm::WeightByDispersion, &gene.response, terms);
            out.gradient[k] -= 0.5 * vectorized!(dot(&self.leverages, terms));
        }
        self.likelihood.cell_terms(CellTerm::ScoreByDispersion, &gene.response, terms);
        self.system.design.add_transposed(&gene.covariates, terms, pull);
    }
}
