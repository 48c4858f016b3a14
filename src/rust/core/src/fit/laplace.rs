//! The joint mode of the latent vector at one `theta`, and the Laplace approximation there.
//!
//! Where the mean is a sum, the observed information is `H - sum_i score_i C_i` (see
//! [`super::predictor`]), and need not be positive. The approximation then uses `H = J'WJ + Q`, which
//! always is, and has the same expectation. Only the way the mode moves needs the observed one.

use std::f64::consts::TAU;

use super::predictor::{Change, Leverages, Predictor};
use super::system::System;
use crate::error::Failure;
use crate::family::likelihood::{Family, Likelihood, Response};
use crate::linalg::dense::{DenseCholesky, times};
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
/// The most that one step may lower a part of a sum, whose likelihood levels off as it vanishes.
const LONGEST_FALL: f64 = 4.0;
const MAX_CONJUGATE_STEPS: usize = 30;
/// Along a direction with less than this share of the curvature of `H`, a step trusts `H`.
const LEAST_CURVATURE: f64 = 0.05;
/// The least and the most that a solve may leave of the squared length of its right side.
const SOLVE_TOLERANCES: [f64; 2] = [1e-10, 0.01];
/// A step that changes the fit by less is not checked, as rounding in a stiff prior could fail it.
const SAFE_CHANGE: f64 = 1e-4;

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
pub struct Gene {
    pub response: Response,
    /// Cells by parts of the mean, by column.
    pub offset: Vec<f64>,
    /// Cells by covariates, by column.
    pub covariates: Vec<f64>,
    pub prior: FixedPrior,
    pub n_dropped: usize,
}

/// A normal prior on `b`, with the log density `pull' b - b' precision b / 2 - constant`. It pins
/// dropped covariates, holds the parts of a sum, and imposes null hypotheses.
#[derive(Clone)]
pub struct FixedPrior {
    /// By column.
    pub precision: Vec<f64>,
    pull: Vec<f64>,
    constant: f64,
}

impl FixedPrior {
    pub fn flat(size: usize) -> Self {
        Self { precision: vec![0.0; size * size], pull: vec![0.0; size], constant: 0.0 }
    }

    pub fn add(&mut self, center: &[f64], precision: &[f64]) {
        let pull = times(precision, center);
        add_scaled(&mut self.precision, 1.0, precision);
        add_scaled(&mut self.pull, 1.0, &pull);
        self.constant += 0.5 * dot(center, &pull);
    }

    pub fn add_single(&mut self, index: usize, center: f64, precision: f64) {
        self.precision[index * (self.pull.len() + 1)] += precision;
        self.pull[index] += precision * center;
        self.constant += 0.5 * precision * center * center;
    }

    /// The center of a coefficient whose prior is its own.
    pub fn center_of_single(&self, index: usize) -> f64 {
        self.pull[index] / self.precision[index * (self.pull.len() + 1)]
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
    step: Vec<f64>,
    pub change: Change,
    /// The mode maximizes the joint density plus `tilt' b`.
    pub tilt: Vec<f64>,
    /// The derivative of the log-determinant in the latent vector, as last computed.
    pub skew: Vec<f64>,
    /// Scratch on the pattern, and over the cells.
    pub matrix: Vec<f64>,
    pub per_cell: Vec<f64>,
    pub predictor: Predictor<'a>,
    /// Under the selected inverse, as last computed.
    pub leverages: Leverages,
    /// What a solve may leave. It falls with the step, so that convergence is quadratic.
    solve_tolerance: f64,
    /// The prior precision times the latent vector.
    pull: Vec<f64>,
    joint: f64,
}

impl<'a> Laplace<'a> {
    pub fn new(system: &'a System) -> Self {
        let (per_latent, n_cells) = (|| vec![0.0; system.size()], system.design.n_cells());
        let predictor = Predictor::new(&system.design);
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
            change: Change::new(&predictor.mean),
            tilt: vec![0.0; system.n_fixed],
            skew: per_latent(),
            matrix: vec![0.0; system.pattern.n_entries()],
            per_cell: vec![0.0; n_cells],
            leverages: Leverages::new(&predictor.mean),
            predictor,
            solve_tolerance: 0.0,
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
        self.predictor.move_to(&gene.covariates, &gene.offset, &self.latent);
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
            let change = self.newton_step(gene)? + self.unseen_change();
            if change < tolerance {
                return Ok(change);
            }
        }
        Err(Failure::NotConverged)
    }

    /// Returns `sum(weight * change^2)`, the size of the change in what `H` depends on.
    pub fn newton_step(&mut self, gene: &Gene) -> Result<f64, Failure> {
        self.factorize(gene)?;
        let mut gradient: Vec<f64> = self.pull.iter().map(|pull| -pull).collect();
        add_scaled(&mut gradient, 1.0, &self.tilt);
        add_scaled(&mut gradient, 1.0, &gene.prior.pull);
        self.predictor.add_transposed(&gene.covariates, &self.likelihood.score, &mut gradient);
        self.step.copy_from_slice(&gradient);
        self.cholesky.solve(&mut self.step);
        if self.predictor.mean.is_sum() {
            let per_effect = vectorized!(dot(&gradient, &self.step)) / gradient.len() as f64;
            self.solve_tolerance = per_effect.max(SOLVE_TOLERANCES[0]).min(SOLVE_TOLERANCES[1]);
            self.step = self.solve_observed(gene, &gradient, &self.step.clone());
        }
        self.predictor.times(&gene.covariates, &self.step, &mut self.change);
        if !self.family.is_count() {
            self.advance(gene, 1.0);
            return if self.joint.is_finite() { Ok(0.0) } else { Err(Failure::Singular) };
        }

        let both = [&self.likelihood.weight[..], self.change.link()];
        let change = vectorized!(sum_by(both, |[weight, step]| weight * step * step));
        let allowed = self.allowed_length();
        let (mut length, floor) = (allowed, self.joint - 1e-9 * (1.0 + self.joint.abs()));
        self.advance(gene, length);
        for _ in 0..MAX_HALVINGS {
            if self.joint >= floor
                || (change + self.unseen_change()) * length * length < SAFE_CHANGE
            {
                // After a step that was cut short, the mode is far however small the weights are.
                let distance = if allowed < 1.0 { f64::MAX } else { change };
                return if change.is_finite() { Ok(distance) } else { Err(Failure::Singular) };
            }
            length /= 2.0;
            self.advance(gene, -length);
        }
        Err(Failure::NotConverged)
    }

    /// A part of a sum that has all but vanished can move far without changing the mean.
    fn unseen_change(&self) -> f64 {
        let n_seen = if self.predictor.mean.is_sum() { self.system.n_fixed } else { 0 };
        self.step[..n_seen].iter().map(|step| step * step * (1.0 + step * step)).sum()
    }

    /// The share of the step that keeps every linear predictor within its limits.
    fn allowed_length(&self) -> f64 {
        let both = [&self.predictor.mean.predictors[..], &self.change.parts[..]];
        let per_fall = if self.predictor.mean.is_sum() { -1.0 / LONGEST_FALL } else { 0.0 };
        let room = |eta: f64| LONGEST_RISE + (VANISHING_ETA - eta).max(0.0);
        let is_too_far = move |[eta, step]: [f64; 2]| (step > room(eta)) | (step * per_fall > 1.0);
        if vectorized!(sum_by(both, move |cell| f64::from(is_too_far(cell)))) == 0.0 {
            return 1.0;
        }
        let overshoot = |(&eta, step): (&f64, &f64)| f64::max(step / room(eta), step * per_fall);
        both[0].iter().zip(both[1]).map(overshoot).fold(1.0, f64::max).recip()
    }

    /// Solves a system in the observed information by conjugate gradients, with `H` as the
    /// preconditioner. `first` is the solution in `H`.
    pub fn solve_observed(&mut self, gene: &Gene, right: &[f64], first: &[f64]) -> Vec<f64> {
        let mut left = vectorized!(dot(right, first));
        let enough = self.solve_tolerance * left;
        if left <= enough {
            return first.to_vec();
        }
        let (mut solution, mut residual) = (vec![0.0; right.len()], right.to_vec());
        // `safe_image` is `H direction`, which follows from the same recurrence as the direction.
        let (mut direction, mut safe_image) = (first.to_vec(), right.to_vec());
        for _ in 0..MAX_CONJUGATE_STEPS {
            let mut image = safe_image.clone();
            self.predictor.times(&gene.covariates, &direction, &mut self.change);
            let score = &self.likelihood.score;
            self.predictor.subtract_curvature(&gene.covariates, score, &self.change, &mut image);
            let [safe, observed] = [&safe_image, &image].map(|x| vectorized!(dot(&direction, x)));
            if observed < LEAST_CURVATURE * safe {
                add_scaled(&mut solution, 2.0 * left / safe, &direction);
                break;
            }
            add_scaled(&mut solution, left / observed, &direction);
            add_scaled(&mut residual, -left / observed, &image);
            let mut solved = residual.clone();
            self.cholesky.solve(&mut solved);
            let before = std::mem::replace(&mut left, vectorized!(dot(&residual, &solved)));
            if left <= enough {
                break;
            }
            add_scaled(&mut solved, left / before, &direction);
            direction = solved;
            safe_image.iter_mut().zip(&residual).for_each(|(x, r)| *x = r + left / before * *x);
        }
        solution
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
        self.predictor.add_gram(&gene.covariates, &self.likelihood.weight, &mut self.matrix);
        self.cholesky.factorize(&self.matrix)
    }

    fn advance(&mut self, gene: &Gene, length: f64) {
        vectorized!(add_scaled(&mut self.latent, length, &self.step));
        self.predictor.advance(&self.change, length);
        self.evaluate(gene);
    }

    fn evaluate(&mut self, gene: &Gene) {
        self.likelihood.evaluate(
            self.family,
            self.dispersion,
            &gene.response,
            self.predictor.mean.link(),
        );
        self.pull.fill(0.0);
        let columns = gene.prior.precision.chunks_exact(self.tilt.len());
        for (column, &value) in columns.zip(&self.latent) {
            add_scaled(&mut self.pull, value, column);
        }
        for (term, precision) in self.system.terms.iter().zip(&self.precisions) {
            let (effects, pull) =
                (&self.latent[term.latent.clone()], &mut self.pull[term.latent.clone()]);
            add_product(term.effect.entries(), &precision.values, effects, pull);
        }
        let linear = dot(&self.tilt, &self.latent) + dot(&gene.prior.pull, &self.latent);
        let penalty = 0.5 * vectorized!(dot(&self.latent, &self.pull)) + gene.prior.constant;
        self.joint = self.likelihood.total + linear - penalty;
    }

    /// The sum of `X_t' diag(weights) X_t` over `parts`, in a system without random terms.
    pub fn gram_of_parts(
        &mut self,
        gene: &Gene,
        parts: std::ops::Range<usize>,
        weight: impl Fn(usize, usize) -> f64,
    ) -> Vec<f64> {
        self.matrix.fill(0.0);
        for part in parts {
            let weights = &mut self.per_cell;
            weights.iter_mut().enumerate().for_each(|(cell, value)| *value = weight(part, cell));
            self.system.design.add_gram([part; 2], &gene.covariates, weights, &mut self.matrix);
        }
        self.system.fixed_positions.iter().map(|&position| self.matrix[position as usize]).collect()
    }

    /// That sum over all parts, plus the prior precision of `b`.
    pub fn fixed_gram(&mut self, gene: &Gene, weight: impl Fn(usize) -> f64) -> Vec<f64> {
        let parts = 0..self.system.design.n_parts();
        let mut gram = self.gram_of_parts(gene, parts, |_, cell| weight(cell));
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
