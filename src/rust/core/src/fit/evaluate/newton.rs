//! Newton's method for the joint mode of the latent vector at one `theta`.
//!
//! Under a leak, `H` is not the observed information; see [`crate::family::mean`]. The approximation
//! uses `H` all the same, and only the way the mode moves needs the observed information.

use super::data::Gene;
use super::laplace::Laplace;
use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::math::simd::{add_scaled, dot, sum_by, update};
use crate::vectorized;

const MAX_NEWTON_STEPS: usize = 100;
const MAX_HALVINGS: usize = 30;
/// The most that one step may raise a log mean above its present value, or above `VANISHING_ETA`.
const LONGEST_RISE: f64 = 5.0;
const VANISHING_ETA: f64 = -10.0;
/// The most that one step may lower an own mean under a leak, where the likelihood levels off.
const LONGEST_FALL: f64 = 4.0;
const MAX_CONJUGATE_STEPS: usize = 30;
/// Along a direction with less than this share of the curvature of `H`, a step trusts `H`.
const LEAST_CURVATURE: f64 = 0.05;
/// The least and the most that a solve may leave of the squared length of its right side.
const SOLVE_TOLERANCES: [f64; 2] = [1e-10, 0.01];
/// A step that changes the fit by less is not checked, as rounding in a stiff prior could fail it.
const SAFE_CHANGE: f64 = 1e-4;

impl Laplace<'_> {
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
        self.system.design.add_transposed(&gene.covariates, &self.likelihood.score, &mut gradient);
        self.step.copy_from_slice(&gradient);
        self.cholesky.solve(&mut self.step);
        if self.likelihood.has_leak() {
            let per_effect = vectorized!(dot(&gradient, &self.step)) / gradient.len() as f64;
            self.solve_tolerance = per_effect.clamp(SOLVE_TOLERANCES[0], SOLVE_TOLERANCES[1]);
            self.step = self.solve_observed(gene, &gradient, &self.step.clone());
        }
        self.eta_step.fill(0.0);
        self.system.design.add_times(&gene.covariates, &self.step, &mut self.eta_step);
        if !self.family.is_count() {
            self.advance(gene, 1.0);
            return if self.joint.is_finite() { Ok(0.0) } else { Err(Failure::Singular) };
        }

        let both = [&self.likelihood.weight[..], &self.eta_step[..]];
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

    /// Under a leak, an own rate that has all but vanished can move far without changing the mean.
    fn unseen_change(&self) -> f64 {
        let n_seen = if self.likelihood.has_leak() { self.system.n_fixed } else { 0 };
        self.step[..n_seen].iter().map(|step| step * step * (1.0 + step * step)).sum()
    }

    /// The share of the step that keeps every linear predictor within its limits.
    fn allowed_length(&self) -> f64 {
        let both = [&self.eta[..], &self.eta_step[..]];
        let per_fall = if self.likelihood.has_leak() { -1.0 / LONGEST_FALL } else { 0.0 };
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
        self.excess.resize(self.eta.len(), 0.0);
        self.likelihood.cell_terms(CellTerm::ObservedExcess, &gene.response, &mut self.excess);
        let (mut solution, mut residual) = (vec![0.0; right.len()], right.to_vec());
        // `safe_image` is `H direction`, which follows from the same recurrence as the direction.
        let (mut direction, mut safe_image) = (first.to_vec(), right.to_vec());
        for _ in 0..MAX_CONJUGATE_STEPS {
            let mut image = safe_image.clone();
            self.scratch.fill(0.0);
            self.system.design.add_times(&gene.covariates, &direction, &mut self.scratch);
            vectorized!(
                update(&mut self.scratch, [&self.excess], |change, [excess]| change * excess)
            );
            self.system.design.add_transposed(&gene.covariates, &self.scratch, &mut image);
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

    fn advance(&mut self, gene: &Gene, length: f64) {
        vectorized!(add_scaled(&mut self.latent, length, &self.step));
        vectorized!(add_scaled(&mut self.eta, length, &self.eta_step));
        self.evaluate(gene);
    }
}
