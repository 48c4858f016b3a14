//! The model at one `theta` and latent vector, and the Laplace approximation there.

use std::f64::consts::TAU;

use faer::Mat;

use super::data::Gene;
use crate::error::Failure;
use crate::family::likelihood::{Family, Likelihood};
use crate::fit::prepare::{Method, Model, System};
use crate::fit::result::Work;
use crate::linalg::dense::DenseCholesky;
use crate::linalg::selected_inverse::SelectedInverse;
use crate::linalg::sparse::SparseCholesky;
use crate::math::simd::{add_scaled, dot};
use crate::random::Precision;
use crate::vectorized;

/// What is maximized over `theta`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Criterion {
    /// `b` is integrated out with `u`: REML.
    Restricted,
    /// `b` maximizes the marginal likelihood, its log-determinant included: ML.
    Marginal,
    /// The marginal likelihood with `b` at the joint mode, which may then be infinite.
    MarginalAtMode,
}

impl Criterion {
    pub fn of(model: &Model) -> Self {
        let is_restricted = match model.mixed {
            Some(_) => model.options.method == Method::Restricted,
            None => !model.options.family.is_count(),
        };
        if is_restricted { Self::Restricted } else { Self::Marginal }
    }
}

pub struct Laplace<'a> {
    pub system: &'a System,
    pub family: Family,
    pub latent: Vec<f64>,
    pub precisions: Vec<Precision>,
    pub dispersion: f64,
    pub likelihood: Likelihood,
    /// Of `H` before the last step, which was small.
    pub cholesky: SparseCholesky<'a>,
    pub inverse: SelectedInverse<'a>,
    /// The last Newton step, and its effect on the linear predictor.
    pub(super) step: Vec<f64>,
    pub eta_step: Vec<f64>,
    /// The mode maximizes the joint density plus `tilt' b`.
    pub tilt: Vec<f64>,
    /// The derivative of the log-determinant in the latent vector, as last computed.
    pub skew: Vec<f64>,
    /// Scratch on the pattern, and over the cells.
    pub matrix: Vec<f64>,
    pub scratch: Vec<f64>,
    pub eta: Vec<f64>,
    /// Each cell's `a' S a`, for the selected inverse `S` as last computed.
    pub leverages: Vec<f64>,
    /// What a solve may leave. It falls with the step, so that convergence is quadratic.
    pub(super) solve_tolerance: f64,
    /// Scratch for what the observed information has beyond the weights.
    pub(super) excess: Vec<f64>,
    /// The prior precision times the latent vector.
    pub(super) pull: Vec<f64>,
    pub(super) joint: f64,
    pub work: Work,
}

impl<'a> Laplace<'a> {
    pub fn new(system: &'a System) -> Self {
        let (per_latent, n_cells) = (|| vec![0.0; system.size()], system.design.n_cells());
        Self {
            system,
            family: Family::Poisson,
            latent: per_latent(),
            precisions: system.terms.iter().map(|term| Precision::new(&*term.effect)).collect(),
            dispersion: 1.0,
            likelihood: Likelihood::new(n_cells),
            cholesky: SparseCholesky::new(&system.pattern),
            inverse: SelectedInverse::new(&system.pattern),
            step: per_latent(),
            eta_step: vec![0.0; n_cells],
            tilt: vec![0.0; system.n_fixed],
            skew: per_latent(),
            matrix: vec![0.0; system.pattern.n_entries()],
            scratch: vec![0.0; n_cells],
            leverages: vec![0.0; n_cells],
            eta: vec![0.0; n_cells],
            solve_tolerance: 0.0,
            excess: Vec::new(),
            pull: per_latent(),
            joint: 0.0,
            work: Work::default(),
        }
    }

    /// Forgets the previous fit. `leading` is the start of the latent vector; the rest is zero.
    pub fn restart(&mut self, family: Family, leading: &[f64]) {
        self.family = family;
        self.latent.fill(0.0);
        self.latent[..leading.len()].copy_from_slice(leading);
        self.tilt.fill(0.0);
        self.skew.fill(0.0);
    }

    pub fn coefficients(&self) -> &[f64] {
        &self.latent[..self.system.n_fixed]
    }

    /// Evaluates the model at `theta` and the current latent vector.
    pub fn move_to(&mut self, gene: &Gene, theta: &[f64]) {
        for (term, precision) in self.system.terms.iter().zip(&mut self.precisions) {
            term.effect.precision(&theta[term.parameters.clone()], precision);
        }
        self.dispersion = theta.get(self.system.n_random_parameters()).copied().unwrap_or(1.0);
        self.eta.copy_from_slice(&gene.offset);
        self.system.design.add_times(&gene.covariates, &self.latent, &mut self.eta);
        self.evaluate(gene);
    }

    /// Builds `H` from the current weights and factorizes it.
    pub fn factorize(&mut self, gene: &Gene) -> Result<(), Failure> {
        self.matrix.fill(0.0);
        for (&position, &value) in self.system.fixed_positions.iter().zip(&gene.prior.precision) {
            self.matrix[position as usize] = value;
        }
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            for (&position, &value) in term.positions.iter().zip(&precision.values) {
                self.matrix[position as usize] = value;
            }
        }
        self.system.design.add_gram(&gene.covariates, &self.likelihood.weight, &mut self.matrix);
        self.work.factorizations += 1;
        self.cholesky.factorize(&self.matrix)
    }

    pub(super) fn evaluate(&mut self, gene: &Gene) {
        self.likelihood.evaluate(
            self.family,
            self.dispersion,
            &gene.response,
            &self.eta,
            &gene.leak,
        );
        self.pull.fill(0.0);
        let columns = gene.prior.precision.chunks_exact(self.tilt.len());
        for (column, &value) in columns.zip(&self.latent) {
            add_scaled(&mut self.pull, value, column);
        }
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            let (effects, pull) =
                (&self.latent[term.latent.clone()], &mut self.pull[term.latent.clone()]);
            term.effect.add_times(precision, effects, pull);
        }
        let linear = dot(&self.tilt, &self.latent) + dot(&gene.prior.pull, &self.latent);
        let penalty = 0.5 * vectorized!(dot(&self.latent, &self.pull)) + gene.prior.constant;
        self.joint = self.likelihood.total + linear - penalty;
    }

    /// `X' diag(weights) X`, in a system without random terms.
    pub fn gram(&mut self, gene: &Gene, weight: impl Fn(usize) -> f64) -> Vec<f64> {
        self.scratch.iter_mut().enumerate().for_each(|(cell, value)| *value = weight(cell));
        self.matrix.fill(0.0);
        self.system.design.add_gram(&gene.covariates, &self.scratch, &mut self.matrix);
        self.system.fixed_positions.iter().map(|&position| self.matrix[position as usize]).collect()
    }

    /// That, plus the prior precision of `b`.
    pub fn fixed_gram(&mut self, gene: &Gene, weight: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut gram = self.gram(gene, weight);
        add_scaled(&mut gram, 1.0, &gene.prior.precision);
        gram
    }

    /// The columns of `H^-1` that belong to `b`.
    pub fn fixed_columns(&mut self) -> FixedColumns {
        let (size, n_fixed) = (self.system.size(), self.system.n_fixed);
        let mut columns = vec![0.0; size * n_fixed];
        columns.iter_mut().step_by(size + 1).for_each(|entry| *entry = 1.0);
        self.cholesky.solve(&mut columns);
        let covariance = columns.chunks_exact(size).flat_map(|column| &column[..n_fixed]);
        FixedColumns { n_fixed, covariance: covariance.copied().collect(), columns }
    }

    /// `A M`: how each cell's linear predictor moves along each of the columns.
    pub fn responses(&self, gene: &Gene, fixed: &FixedColumns) -> Mat<f64> {
        let mut responses = Mat::zeros(self.scratch.len(), fixed.n_fixed);
        for (k, column) in fixed.columns().enumerate() {
            self.system.design.add_times(&gene.covariates, column, responses.col_as_slice_mut(k));
        }
        responses
    }

    /// Whether anything is integrated out.
    pub(super) fn integrates(&self, criterion: Criterion) -> bool {
        criterion == Criterion::Restricted || !self.system.terms.is_empty()
    }

    /// That of the block of `H` which is integrated out.
    pub fn log_determinant(&mut self, criterion: Criterion) -> Result<f64, Failure> {
        Ok(match criterion {
            Criterion::Restricted => self.cholesky.log_determinant(),
            _ if !self.integrates(criterion) => 0.0,
            // |H_uu| = |H| |cov(b)|
            _ => {
                let of_covariance = DenseCholesky::of(&self.fixed_columns().covariance)?;
                self.cholesky.log_determinant() + of_covariance.log_determinant()
            }
        })
    }

    /// The approximate log-likelihood. The factor is one small step old, which `skew` makes up for.
    pub fn objective(&self, gene: &Gene, criterion: Criterion, log_determinant: f64) -> f64 {
        let of_prior: f64 = self.precisions.iter().map(|precision| precision.log_determinant).sum();
        let of_hessian = log_determinant + vectorized!(dot(&self.skew, &self.step));
        let n_integrated = match criterion {
            Criterion::Restricted => self.system.n_fixed - gene.n_dropped,
            _ => 0,
        };
        let penalized = self.joint - dot(&self.tilt, &self.latent);
        penalized + 0.5 * (of_prior - of_hessian + n_integrated as f64 * TAU.ln())
    }
}

/// `M`, the columns of `H^-1` that belong to `b`.
pub struct FixedColumns {
    n_fixed: usize,
    columns: Vec<f64>,
    /// Their leading block: the covariance of `b` given `theta`.
    pub covariance: Vec<f64>,
}

impl FixedColumns {
    pub fn columns(&self) -> std::slice::ChunksExact<'_, f64> {
        self.columns.chunks_exact(self.columns.len() / self.n_fixed)
    }

    /// Each row in turn, times the inverse Cholesky factor of `covariance`.
    pub fn whitened_rows(&self) -> Result<Vec<f64>, Failure> {
        let mut rows = vec![0.0; self.columns.len()];
        for (k, column) in self.columns().enumerate() {
            rows[k..]
                .iter_mut()
                .step_by(self.n_fixed)
                .zip(column)
                .for_each(|(to, from)| *to = *from);
        }
        DenseCholesky::of(&self.covariance)?.whiten(&mut rows);
        Ok(rows)
    }
}
