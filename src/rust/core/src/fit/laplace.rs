//! The joint mode of the latent vector at one `theta`, and the Laplace approximation there.

use std::f64::consts::TAU;

use super::system::System;
use crate::error::Failure;
use crate::family::likelihood::{Family, Likelihood, Response};
use crate::linalg::dense::DenseCholesky;
use crate::linalg::selected_inverse::SelectedInverse;
use crate::linalg::sparse::{SparseCholesky, add_product};
use crate::math::simd::{add_scaled, dot, sum_by};
use crate::random::Precision;
use crate::vectorized;

const MAX_NEWTON_STEPS: usize = 100;
const MAX_HALVINGS: usize = 30;
/// The most that one step may raise a log mean above its present value, or above `VANISHING_ETA`.
const LONGEST_RISE: f64 = 5.0;
const VANISHING_ETA: f64 = -10.0;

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

/// One gene's data, with the cells in the model's own order.
pub struct Gene<'a> {
    pub response: Response,
    pub offset: &'a [f64],
    /// Cells by covariates, by column.
    pub covariates: Vec<f64>,
    /// A prior precision of `b`, by column. It pins dropped covariates and imposes null hypotheses.
    pub fixed_precision: Vec<f64>,
    pub n_dropped: usize,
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
    step: Vec<f64>,
    pub eta_step: Vec<f64>,
    /// The mode maximizes the joint density plus `tilt' b`.
    pub tilt: Vec<f64>,
    /// The derivative of the log-determinant in the latent vector, as last computed.
    pub skew: Vec<f64>,
    /// Scratch on the pattern, and over the cells.
    pub matrix: Vec<f64>,
    pub per_cell: [Vec<f64>; 2],
    eta: Vec<f64>,
    /// The prior precision times the latent vector.
    pull: Vec<f64>,
    joint: f64,
}

impl<'a> Laplace<'a> {
    pub fn new(system: &'a System, n_cells: usize) -> Self {
        let (per_latent, per_cell) = (|| vec![0.0; system.size()], || vec![0.0; n_cells]);
        Self {
            system,
            family: Family::Poisson,
            latent: per_latent(),
            precisions: system.terms.iter().map(|term| Precision::new(&*term.effect)).collect(),
            dispersion: 1.0,
            likelihood: Likelihood::new(n_cells),
            cholesky: SparseCholesky::new(&system.pattern),
            inverse: SelectedInverse::new(&system.plan),
            step: per_latent(),
            eta_step: per_cell(),
            tilt: vec![0.0; system.n_fixed],
            skew: per_latent(),
            matrix: vec![0.0; system.pattern.n_entries()],
            per_cell: [per_cell(), per_cell()],
            eta: per_cell(),
            pull: per_latent(),
            joint: 0.0,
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
        self.eta.copy_from_slice(gene.offset);
        self.system.design.add_times(&gene.covariates, &self.latent, &mut self.eta);
        self.evaluate(gene);
    }

    /// Takes Newton steps until one changes the fit by less than `tolerance`; returns that change.
    pub fn find_mode(
        &mut self,
        gene: &Gene,
        theta: &[f64],
        tolerance: f64,
    ) -> Result<f64, Failure> {
        self.move_to(gene, theta);
        for _ in 0..MAX_NEWTON_STEPS {
            let change = self.newton_step(gene)?;
            if change < tolerance {
                return Ok(change);
            }
        }
        Err(Failure::NotConverged)
    }

    /// Returns `sum(weight * eta_step^2)`, the size of the change in what `H` depends on.
    pub fn newton_step(&mut self, gene: &Gene) -> Result<f64, Failure> {
        self.factorize(gene)?;
        let design = &self.system.design;
        self.step.iter_mut().zip(&self.pull).for_each(|(step, pull)| *step = -pull);
        add_scaled(&mut self.step, 1.0, &self.tilt);
        design.add_transposed(&gene.covariates, &self.likelihood.score, &mut self.step);
        self.cholesky.solve(&mut self.step);
        self.eta_step.fill(0.0);
        design.add_times(&gene.covariates, &self.step, &mut self.eta_step);
        if !self.family.is_count() {
            self.advance(gene, 1.0);
            return if self.joint.is_finite() { Ok(0.0) } else { Err(Failure::Singular) };
        }

        let both = [&self.likelihood.weight[..], &self.eta_step[..]];
        let both_etas = [&self.eta[..], &self.eta_step[..]];
        let room = |eta: f64| LONGEST_RISE + (VANISHING_ETA - eta).max(0.0);
        let (change, n_too_far) = vectorized!((
            sum_by(both, |[weight, step]| weight * step * step),
            sum_by(both_etas, |[eta, step]| f64::from(step > room(eta)))
        ));
        let mut length = 1.0;
        if n_too_far > 0.0 {
            let overshoots =
                self.eta.iter().zip(&self.eta_step).map(|(&eta, step)| step / room(eta));
            length = overshoots.fold(1.0, f64::max).recip();
        }
        let floor = self.joint - 1e-9 * (1.0 + self.joint.abs());
        self.advance(gene, length);
        for _ in 0..MAX_HALVINGS {
            // A short step needs no check, and rounding in a stiff prior could fail it.
            if self.joint >= floor || change * length * length < 1e-4 {
                // After a step that was cut short, the mode is far however small the weights are.
                let distance = if n_too_far > 0.0 { f64::MAX } else { change };
                return if change.is_finite() { Ok(distance) } else { Err(Failure::Singular) };
            }
            length /= 2.0;
            self.advance(gene, -length);
        }
        Err(Failure::NotConverged)
    }

    /// Builds `H` from the current weights and factorizes it.
    pub fn factorize(&mut self, gene: &Gene) -> Result<(), Failure> {
        self.matrix.fill(0.0);
        for (&position, &value) in self.system.fixed_positions.iter().zip(&gene.fixed_precision) {
            self.matrix[position as usize] = value;
        }
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            for (&position, &value) in term.positions.iter().zip(&precision.values) {
                self.matrix[position as usize] = value;
            }
        }
        self.system.design.add_gram(&gene.covariates, &self.likelihood.weight, &mut self.matrix);
        self.cholesky.factorize(&self.matrix)
    }

    fn advance(&mut self, gene: &Gene, length: f64) {
        vectorized!({
            add_scaled(&mut self.latent, length, &self.step);
            add_scaled(&mut self.eta, length, &self.eta_step);
        });
        self.evaluate(gene);
    }

    fn evaluate(&mut self, gene: &Gene) {
        self.likelihood.evaluate(self.family, self.dispersion, &gene.response, &self.eta);
        self.pull.fill(0.0);
        for (column, &value) in gene.fixed_precision.chunks_exact(self.tilt.len()).zip(&self.latent)
        {
            add_scaled(&mut self.pull, value, column);
        }
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            let (effects, pull) =
                (&self.latent[term.latent.clone()], &mut self.pull[term.latent.clone()]);
            add_product(term.effect.entries(), &precision.values, effects, pull);
        }
        self.joint = self.likelihood.total
            + vectorized!(dot(&self.tilt, &self.latent) - 0.5 * dot(&self.latent, &self.pull));
    }

    /// The columns of `H^-1` that belong to `b`.
    pub fn fixed_columns(&mut self) -> FixedColumns {
        let (size, n_fixed) = (self.system.size(), self.system.n_fixed);
        let mut columns = vec![0.0; size * n_fixed];
        columns.iter_mut().step_by(size + 1).for_each(|entry| *entry = 1.0);
        self.cholesky.solve(&mut columns);
        let covariance = columns.chunks_exact(size).flat_map(|column| &column[..n_fixed]);
        FixedColumns { covariance: covariance.copied().collect(), columns }
    }

    /// The approximate log-likelihood. The factor is one small step old, which `skew` makes up for.
    pub fn objective(&mut self, gene: &Gene, criterion: Criterion) -> Result<f64, Failure> {
        let penalized = self.joint - dot(&self.tilt, &self.latent);
        if criterion != Criterion::Restricted && self.system.terms.is_empty() {
            return Ok(penalized);
        }
        let of_prior: f64 = self.precisions.iter().map(|precision| precision.log_determinant).sum();
        let of_hessian = self.cholesky.log_determinant() + vectorized!(dot(&self.skew, &self.step));
        let of_fixed = if criterion == Criterion::Restricted {
            (self.system.n_fixed - gene.n_dropped) as f64 * TAU.ln()
        } else {
            // |H_uu| = |H| |cov(b)|
            -DenseCholesky::of(&self.fixed_columns().covariance)?.log_determinant()
        };
        Ok(penalized + 0.5 * (of_prior - of_hessian + of_fixed))
    }
}

pub struct FixedColumns {
    /// Latent size by coefficients, by column.
    pub columns: Vec<f64>,
    /// Their leading block: the covariance of `b` given `theta`.
    pub covariance: Vec<f64>,
}

impl FixedColumns {
    /// Each row of `columns` in turn, times the inverse Cholesky factor of `covariance`.
    pub fn whitened_rows(&self) -> Result<Vec<f64>, Failure> {
        let size = self.columns.len() / self.covariance.len().isqrt();
        let row = |row: usize| self.columns[row..].iter().step_by(size).copied();
        let mut rows: Vec<f64> = (0..size).flat_map(row).collect();
        DenseCholesky::of(&self.covariance)?.whiten(&mut rows);
        Ok(rows)
    }
}
