//! Priors on `theta`.
//!
//! A parameter's own prior is on the quantity that users read for it: the field's SD or
//! range, or the dispersion. It is maximized over. A Bayesian field has a joint prior as well, and
//! only that is integrated over.

use super::prepare::{Model, System};
use crate::math::parameter::{LogNormal, Parameter, Scale};
use crate::optimize::Slopes;

/// A quantity that depends on several parameters is held by a prior this narrow, not by bounds.
const HELD_LOG_SD: f64 = 1e-3;
/// The steps of central differences: in a quantity, and in the joint prior of a Bayesian field.
const QUANTITY_STEP: f64 = 1e-5;
const JOINT_STEP: f64 = 0.01;
/// The change to the log scale may take this share of a variance's information.
const LARGEST_LOSS: f64 = 0.5;

/// One gene's priors.
#[derive(Default, Clone)]
pub struct Priors {
    pub field_sd: Option<LogNormal>,
    pub field_range: Option<LogNormal>,
    pub dispersion: Option<LogNormal>,
}

impl Priors {
    /// Gives each parameter its prior, and moves its start there.
    pub(super) fn attach(&self, model: &Model, parameters: &mut [Parameter]) {
        // In reverse, because the field's SD depends on its range.
        let priors = [self.dispersion, self.field_range, self.field_sd];
        for (k, prior) in model.named_parameters().into_iter().rev().zip(priors) {
            if let (Some(k), Some(prior)) = (k, prior) {
                attach(model.system(), parameters, k, prior);
            }
        }
    }
}

fn attach(system: &System, parameters: &mut [Parameter], k: usize, prior: LogNormal) {
    let (log, slopes) = log_quantity(system, parameters, k);
    let is_coupled = (0..slopes.len()).any(|l| l != k && slopes[l] != 0.0);
    let (at, is_dispersion) = (&mut parameters[k], k == system.n_random_parameters());
    if at.lower == at.upper {
        return;
    }
    // A dispersion's own start is good, so it moves only to within an SD of the median.
    let leeway = if is_dispersion { prior.log_sd } else { 0.0 };
    let (away, power) = (log - prior.median.ln(), slopes[k] * at.value);
    let moved = at.value * ((away.clamp(-leeway, leeway) - away) / power).exp();
    at.value = moved.clamp(at.lower, at.upper);
    if prior.log_sd == 0.0 && !is_coupled {
        (at.lower, at.upper) = (at.value, at.value);
        return;
    }
    at.prior = Some(LogNormal { log_sd: prior.log_sd.max(HELD_LOG_SD), ..prior });
    if is_dispersion {
        at.scale = Scale::Positive { pivot: 0.0 };
    }
}

/// The logarithm of parameter `k`'s quantity, and its derivative in each parameter that can move.
pub fn log_quantity(system: &System, parameters: &[Parameter], k: usize) -> (f64, Vec<f64>) {
    let (theta, mut slopes) = (Parameter::values(parameters), vec![0.0; parameters.len()]);
    let Some(term) = system.terms.iter().find(|term| term.parameters.contains(&k)) else {
        slopes[k] = 1.0 / theta[k];
        return (theta[k].ln(), slopes);
    };
    let log = |theta: &[f64]| term.describe(theta)[k - term.parameters.start].ln();
    for l in term.parameters.clone().filter(|&l| parameters[l].lower < parameters[l].upper) {
        let step = QUANTITY_STEP * parameters[l].local_scale().stretch(theta[l]);
        let [down, up] = [-step, step].map(|step| {
            let mut moved = theta.clone();
            moved[l] = (theta[l] + step).clamp(parameters[l].lower, parameters[l].upper);
            (moved[l], log(&moved))
        });
        slopes[l] = (up.1 - down.1) / (up.0 - down.0);
    }
    (log(&theta), slopes)
}

/// The log density of all priors, up to a constant.
pub fn log_prior(system: &System, parameters: &[Parameter]) -> f64 {
    let own = |(k, at): (usize, &Parameter)| {
        let away = |prior: LogNormal| {
            (log_quantity(system, parameters, k).0 - prior.median.ln()) / prior.log_sd
        };
        at.prior.map_or(0.0, |prior| -0.5 * away(prior).powi(2))
    };
    let own: f64 = parameters.iter().enumerate().map(own).sum();
    own + system.joint_log_prior(&Parameter::values(parameters))
}

/// Turns the derivatives of the likelihood into those of the posterior.
pub fn add_priors(system: &System, parameters: &[Parameter], slopes: &mut Slopes) {
    for (k, at) in parameters.iter().enumerate() {
        if let (Some(_), Scale::Variance) = (at.prior, at.scale) {
            // A prior keeps a variance from zero, and is simple in its logarithm. There the slope in
            // `ln(variance + pivot)` is also a curvature.
            let bend =
                slopes.gradient[k] * (1.0 / at.value - 1.0 / slopes.scales[k].stretch(at.value));
            slopes.information[(k, k)] -= bend.min(LARGEST_LOSS * slopes.information[(k, k)]);
            slopes.scales[k] = Scale::Positive { pivot: 0.0 };
        }
    }
    for (k, at) in parameters.iter().enumerate() {
        let Some(prior) = at.prior else { continue };
        let (log, of_log) = log_quantity(system, parameters, k);
        let precision = prior.log_sd.powi(-2);
        for (i, by_i) in of_log.iter().enumerate() {
            slopes.gradient[i] -= precision * (log - prior.median.ln()) * by_i;
            for (j, by_j) in of_log.iter().enumerate() {
                slopes.information[(i, j)] += precision * by_i * by_j;
            }
        }
    }
    if let Some(term) = system.bayesian_term() {
        add_joint_prior(system, &Parameter::values(parameters), term.parameters.clone(), slopes);
    }
}

/// By central differences in `ln(theta)`.
fn add_joint_prior(
    system: &System,
    theta: &[f64],
    own: std::ops::Range<usize>,
    slopes: &mut Slopes,
) {
    let at = |moves: [(usize, f64); 2]| {
        let mut moved = theta.to_vec();
        moves.iter().for_each(|&(k, sign)| moved[k] *= (sign * JOINT_STEP).exp());
        system.joint_log_prior(&moved)
    };
    // A faint field's likelihood falls in proportion to its variance, and in the logarithm that
    // slope is also a curvature, which the average information lacks.
    let first = own.start;
    slopes.information[(first, first)] += (-slopes.gradient[first] / theta[first]).max(0.0);
    for k in own.clone() {
        let rise = at([(k, 1.0), (k, 0.0)]) - at([(k, -1.0), (k, 0.0)]);
        slopes.gradient[k] += rise / (2.0 * JOINT_STEP * theta[k]);
        for l in own.clone() {
            let mixed = at([(k, 1.0), (l, 1.0)]) + at([(k, -1.0), (l, -1.0)])
                - at([(k, 1.0), (l, -1.0)])
                - at([(k, -1.0), (l, 1.0)]);
            slopes.information[(l, k)] -=
                mixed / (4.0 * JOINT_STEP * JOINT_STEP * theta[k] * theta[l]);
        }
    }
}
