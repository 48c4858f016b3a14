//! An evaluated point, and the step that it suggests.

use faer::Mat;

use super::quadratic::{make_positive, maximize_in_box, secant_update, times};
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::dot;

/// A range about triples in this step. At 1 it would be infinite.
const LONGEST_RANGE_STEP: f64 = 0.65;
/// The share of a variance that a step leaves, unless the variance would fall further by itself.
const DEEPEST_FALL: f64 = 0.3;
/// The share that it leaves even then, if the fall promises more than `DISTANT_GAIN`: so far from the
/// top, the quadratic cannot tell a small variance from none.
const DEEPEST_DISTANT_FALL: f64 = 0.15;
const DISTANT_GAIN: f64 = 20.0;
/// Over longer steps the mean curvature says little about the present one.
const LONGEST_SECANT: f64 = 1.0;
/// Curvature that is added to a range, which may have none, and to any other parameter.
const RANGE_RIDGE: f64 = 0.01;
const RIDGE: f64 = 1e-6;
/// The Newton steps in a variance over which its curvature is corrected.
const CORRECTED_STEPS: [f64; 2] = [-8.0, 0.5];

/// Derivatives in the parameters' own values.
pub struct Slopes {
    pub gradient: Vec<f64>,
    /// An approximation of minus the second derivatives.
    pub information: Mat<f64>,
    /// The working scales for a step from here.
    pub scales: Vec<Scale>,
}

pub struct Point<State> {
    pub parameters: Vec<Parameter>,
    pub value: f64,
    /// A measure of how rough `value` is, in its own units.
    pub error: f64,
    /// What the next evaluation will gain even without a step.
    pub pending_gain: f64,
    pub slopes: Slopes,
    /// Whatever else the objective keeps.
    pub state: State,
}

/// The values and the gradient at an earlier point.
pub(super) type Visit = (Vec<f64>, Vec<f64>);

impl<State> Point<State> {
    pub fn values(&self) -> Vec<f64> {
        Parameter::values(&self.parameters)
    }

    /// The derivative of each value in its working coordinate.
    pub fn stretches(&self) -> Vec<f64> {
        let scales = self.slopes.scales.iter();
        scales.zip(&self.parameters).map(|(scale, at)| scale.stretch(at.value)).collect()
    }

    /// The information on the working scale, plus `ridge` on the diagonal, made positive definite.
    pub fn working_information(&self, ridge: impl Fn(&Parameter) -> f64) -> Mat<f64> {
        let (stretches, size) = (self.stretches(), self.parameters.len());
        let mut matrix = Mat::from_fn(size, size, |i, j| {
            let entry = self.slopes.information[(i, j)] * (stretches[i] * stretches[j]);
            if i == j { entry.abs() + ridge(&self.parameters[i]) } else { entry }
        });
        make_positive(&mut matrix);
        matrix
    }

    /// The parameters after a `step` on the working scale.
    pub fn stepped(&self, step: &[f64]) -> Vec<Parameter> {
        let mut parameters = self.parameters.clone();
        for ((at, scale), &step) in parameters.iter_mut().zip(&self.slopes.scales).zip(step) {
            let [from, lowest, highest] =
                [at.value, at.lower, at.upper].map(|x| scale.to_working(x));
            at.value = match step {
                0.0 => at.value,
                _ if step <= lowest - from => at.lower,
                _ if step >= highest - from => at.upper,
                _ => scale.to_natural(from + step).clamp(at.lower, at.upper),
            };
        }
        parameters
    }

    /// The best step within `radius`, and the gain that it promises. `path` ends with this point.
    pub(super) fn propose(&self, path: &[Visit], radius: f64) -> (Vec<f64>, f64) {
        let path: Vec<Visit> = path.iter().map(|visit| self.on_working_scale(visit)).collect();
        let gradient = &path[path.len() - 1].1;
        let mut curvature = self.curvature(gradient);
        for pair in path.windows(2) {
            let difference = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a - b).collect();
            let moved: Vec<f64> = difference(&pair[1].0, &pair[0].0);
            if moved.iter().all(|step| step.abs() < LONGEST_SECANT) {
                secant_update(&mut curvature, &moved, difference(&pair[0].1, &pair[1].1));
            }
        }
        let limits = |k: usize| self.limits(k, gradient[k], curvature[(k, k)], radius);
        let limits: Vec<[f64; 2]> = (0..gradient.len()).map(limits).collect();
        let step = maximize_in_box(gradient, curvature.clone(), &limits);
        let gain = dot(gradient, &step) - 0.5 * dot(&step, &times(&curvature, &step));
        (step, gain)
    }

    fn on_working_scale(&self, (values, gradient): &Visit) -> Visit {
        let each = self.slopes.scales.iter().zip(values).zip(gradient);
        each.map(|((scale, &x), slope)| (scale.to_working(x), slope * scale.stretch(x))).unzip()
    }

    fn curvature(&self, gradient: &[f64]) -> Mat<f64> {
        let information = self.working_information(|at| match at.scale {
            Scale::Length { .. } => RANGE_RIDGE,
            _ => RIDGE,
        });
        // For a variance, the Newton step is about `1 - now / best`, where `ln(best / now)` is wanted.
        let factor = |k: usize| {
            let newton = gradient[k] / information[(k, k)];
            let newton = newton.clamp(CORRECTED_STEPS[0], CORRECTED_STEPS[1]);
            let is_corrected = self.parameters[k].scale == Scale::Variance && newton.abs() > 1e-6;
            if is_corrected { (-newton / (-newton).ln_1p()).sqrt() } else { 1.0 }
        };
        let factors: Vec<f64> = (0..gradient.len()).map(factor).collect();
        Mat::from_fn(factors.len(), factors.len(), |i, j| {
            information[(i, j)] * factors[i] * factors[j]
        })
    }

    /// How far parameter `k` may fall and rise.
    fn limits(&self, k: usize, slope: f64, curvature: f64, radius: f64) -> [f64; 2] {
        let (at, scale) = (self.parameters[k], self.slopes.scales[k]);
        let step_to = |value: f64| scale.to_working(value) - scale.to_working(at.value);
        let (down, up) = (step_to(at.lower).max(-radius), step_to(at.upper).min(radius));
        // The step if the other parameters stayed.
        let alone = slope / curvature;
        match at.scale {
            Scale::Length { .. } => [down, up.min(LONGEST_RANGE_STEP)],
            // The ridge between a variance and a range bends, and a straight step along it would
            // take the variance to zero.
            Scale::Variance if alone > step_to(DEEPEST_FALL * at.value) => {
                [down.max(step_to(DEEPEST_FALL * at.value)), up]
            }
            Scale::Variance if 0.5 * slope * alone > DISTANT_GAIN => {
                [down.max(step_to(DEEPEST_DISTANT_FALL * at.value)), up]
            }
            _ => [down, up],
        }
    }
}
