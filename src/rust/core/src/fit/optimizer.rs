//! Maximizes the Laplace approximation over `theta` by bounded Newton steps in a trust region.
//! The curvature is the average information, corrected along the last steps by secant updates.

use super::gradient::Derivatives;
use super::laplace::{Criterion, Gene, Laplace};
use crate::error::Failure;
use crate::linalg::dense::{DenseCholesky, times};
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot};

const MAX_ITERATIONS: usize = 200;
/// The longest step of a parameter, on its working scale.
const LONGEST_STEP: f64 = 2.0;
/// A range about triples in this step. At 1 it would be infinite.
const LONGEST_RANGE_STEP: f64 = 0.65;
/// The share of a variance that a step leaves, unless the variance would fall further by itself.
const DEEPEST_FALL: f64 = 0.3;
/// Over longer steps the mean curvature says little about the present one.
const LONGEST_SECANT: f64 = 1.0;
/// A search that can climb no further counts as converged if it promised less than this.
const NEGLIGIBLE_GAIN: f64 = 0.05;

/// A Newton step this small leaves no error in the objective that matters.
const PRECISE_MODE: f64 = 1e-5;
/// The longest step over which the results are extrapolated.
const LONGEST_REMAINDER: f64 = 0.3;

/// When a search ends.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// A step that promises less than this is not worth taking.
    pub gain: f64,
    /// A short step that promises less than this is left to extrapolation.
    pub remaining_gain: f64,
    /// The most that the last Newton step toward the mode may have changed the fit.
    pub mode_change: f64,
}

impl Tolerance {
    pub fn strict(gain: f64) -> Self {
        Self { gain, remaining_gain: gain, mode_change: 50.0 * gain }
    }

    /// For a field of `size` effects. Gains grow with the size, so this leaves about the same small
    /// relative error in `theta` at any size.
    pub fn of_field(size: usize) -> Self {
        let size = size as f64;
        Self { gain: 1e-3, remaining_gain: 1e-3 + 3.5e-5 * size, mode_change: 0.05 + 3e-4 * size }
    }
}

pub struct Optimum {
    pub point: Point,
    /// The last step, on the working scale, which was not taken; and what it promised.
    pub remaining_step: Vec<f64>,
    pub remaining_gain: f64,
    /// The number of points tried.
    pub iterations: usize,
}

/// An evaluated `theta`.
pub struct Point {
    pub parameters: Vec<Parameter>,
    /// The log-likelihood plus any log prior.
    pub value: f64,
    pub derivatives: Derivatives,
    pub latent: Vec<f64>,
    /// The size of the last Newton step toward the mode, which bounds the error of `value`.
    mode_change: f64,
}

pub fn values(parameters: &[Parameter]) -> Vec<f64> {
    parameters.iter().map(|parameter| parameter.value).collect()
}

impl Point {
    /// Completes a point at which `laplace` has just found the mode.
    pub fn at_mode(
        laplace: &mut Laplace,
        gene: &Gene,
        parameters: Vec<Parameter>,
        criterion: Criterion,
        mode_change: f64,
    ) -> Result<Self, Failure> {
        let (system, theta) = (laplace.system, values(&parameters));
        let mut derivatives = laplace.derivatives(gene, &parameters, criterion)?;
        if let Some(term) = system.bayesian_term(&theta) {
            add_prior(&mut derivatives, &theta, term.parameters.clone(), |at| system.log_prior(at));
        }
        let value = laplace.objective(gene, criterion)? + system.log_prior(&theta);
        let all = [value].into_iter().chain(derivatives.gradient.iter().copied());
        if !all.chain(derivatives.information.iter().copied()).all(f64::is_finite) {
            return Err(Failure::Singular);
        }
        Ok(Self { parameters, value, derivatives, latent: laplace.latent.clone(), mode_change })
    }

    pub fn stretches(&self) -> Vec<f64> {
        let scales = self.derivatives.scales.iter();
        scales.zip(&self.parameters).map(|(scale, at)| scale.stretch(at.value)).collect()
    }

    /// The information on the working scale, plus `ridge` on the diagonal, made positive definite.
    pub fn working_information(&self, ridge: impl Fn(usize) -> f64) -> Vec<f64> {
        let (stretches, size) = (self.stretches(), self.parameters.len());
        let mut matrix = self.derivatives.information.clone();
        for (index, entry) in matrix.iter_mut().enumerate() {
            let (row, column) = (index % size, index / size);
            *entry *= stretches[row] * stretches[column];
            if row == column {
                *entry = entry.abs() + ridge(row);
            }
        }
        while DenseCholesky::of(&matrix).is_err() {
            let off_diagonal = matrix.iter_mut().enumerate().filter(|(at, _)| at % (size + 1) != 0);
            off_diagonal.for_each(|(_, entry)| *entry *= 0.9);
        }
        matrix
    }

    /// The parameters after a `step` on the working scale, and the mode predicted there.
    pub fn stepped(&self, step: &[f64], latent: &mut [f64]) -> Vec<Parameter> {
        latent.copy_from_slice(&self.latent);
        let mut parameters = self.parameters.clone();
        let moves = self.derivatives.sensitivity.chunks_exact(latent.len());
        for (((at, scale), &step), moves) in
            parameters.iter_mut().zip(&self.derivatives.scales).zip(step).zip(moves)
        {
            // Beyond a short step the mode levels off, and a straight line would overshoot.
            add_scaled(latent, scale.stretch(at.value) * step / step.abs().max(1.0), moves);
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

    /// Another point's position and gradient, on this point's working scale.
    fn locate(&self, theta: &[f64], gradient: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let each = self.derivatives.scales.iter().zip(theta).zip(gradient);
        each.map(|((scale, &x), slope)| (scale.to_working(x), slope * scale.stretch(x))).unzip()
    }

    /// The best step within `radius`, and the gain that it promises. `path` holds `theta` and the
    /// gradient at the latest points, this one last.
    fn propose(&self, path: &[(Vec<f64>, Vec<f64>)], radius: f64) -> (Vec<f64>, f64) {
        let size = self.parameters.len();
        let path: Vec<_> = path.iter().map(|(theta, slope)| self.locate(theta, slope)).collect();
        let (position, gradient) = &path[path.len() - 1];
        let mut curvature = self.working_information(|k| match self.parameters[k].scale {
            Scale::Length { .. } => 0.01,
            _ => 1e-6,
        });

        // For a variance, the Newton step is about `1 - now / best`, where `ln(best / now)` is wanted.
        for k in (0..size).filter(|&k| self.parameters[k].scale == Scale::Variance) {
            let newton = (gradient[k] / curvature[k * (size + 1)]).clamp(-8.0, 0.5);
            let factor =
                if newton.abs() > 1e-6 { (-newton / (-newton).ln_1p()).sqrt() } else { 1.0 };
            for other in 0..size {
                curvature[k * size + other] *= factor;
                curvature[other * size + k] *= factor;
            }
        }
        for pair in path.windows(2) {
            let difference = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a - b).collect();
            let moved: Vec<f64> = difference(&pair[1].0, &pair[0].0);
            if moved.iter().all(|step| step.abs() < LONGEST_SECANT) {
                secant_update(&mut curvature, &moved, difference(&pair[0].1, &pair[1].1));
            }
        }

        let limits = |k: usize| {
            let (at, scale) = (self.parameters[k], self.derivatives.scales[k]);
            let step_to = |value: f64| scale.to_working(value) - position[k];
            let (mut down, mut up) =
                (step_to(at.lower).max(-radius), step_to(at.upper).min(radius));
            match at.scale {
                Scale::Length { .. } => up = up.min(LONGEST_RANGE_STEP),
                // The ridge between a variance and a range bends, and a straight step along it
                // would take the variance to zero.
                Scale::Variance => {
                    let fall = step_to(DEEPEST_FALL * at.value);
                    if gradient[k] > fall * curvature[k * (size + 1)] {
                        down = down.max(fall);
                    }
                }
                _ => {}
            }
            (down, up)
        };
        let limits: Vec<(f64, f64)> = (0..size).map(limits).collect();
        let step = best_in_box(&curvature, gradient, &limits);
        let gain = dot(gradient, &step) - 0.5 * dot(&step, &times(&curvature, &step));
        (step, gain)
    }
}

/// Adds the log prior's derivatives in `ln(theta)`, by central differences.
fn add_prior(
    derivatives: &mut Derivatives,
    theta: &[f64],
    own: std::ops::Range<usize>,
    log_prior: impl Fn(&[f64]) -> f64,
) {
    const STEP: f64 = 0.01;
    let at = |moves: [(usize, f64); 2]| {
        let mut moved = theta.to_vec();
        moves.iter().for_each(|&(k, sign)| moved[k] *= (sign * STEP).exp());
        log_prior(&moved)
    };
    for k in own.clone() {
        // A faint field's likelihood falls in proportion to its variance, and in the logarithm that
        // slope is also a curvature, which the average information lacks.
        if k == own.start {
            derivatives.information[k * (theta.len() + 1)] +=
                (-derivatives.gradient[k] / theta[k]).max(0.0);
        }
        derivatives.gradient[k] +=
            (at([(k, 1.0), (k, 0.0)]) - at([(k, -1.0), (k, 0.0)])) / (2.0 * STEP * theta[k]);
        for l in own.clone() {
            let mixed = at([(k, 1.0), (l, 1.0)]) + at([(k, -1.0), (l, -1.0)])
                - at([(k, 1.0), (l, -1.0)])
                - at([(k, -1.0), (l, 1.0)]);
            derivatives.information[k * theta.len() + l] -=
                mixed / (4.0 * STEP * STEP * theta[k] * theta[l]);
        }
    }
}

/// Powell's damped BFGS update, for a step `moved` over which the gradient fell by `fall`.
fn secant_update(curvature: &mut [f64], moved: &[f64], mut fall: Vec<f64>) {
    let expected = times(curvature, moved);
    let (assumed, seen) = (dot(moved, &expected), dot(moved, &fall));
    if assumed < 1e-14 {
        return;
    }
    if seen < 0.2 * assumed {
        let share = 0.8 * assumed / (assumed - seen);
        fall.iter_mut()
            .zip(&expected)
            .for_each(|(fall, e)| *fall = share * *fall + (1.0 - share) * e);
    }
    let seen = dot(moved, &fall);
    for (k, column) in curvature.chunks_exact_mut(moved.len()).enumerate() {
        add_scaled(column, fall[k] / seen, &fall);
        add_scaled(column, -expected[k] / assumed, &expected);
    }
}

/// Maximizes `gradient' s - s' curvature s / 2` within `limits`, by coordinate ascent.
fn best_in_box(curvature: &[f64], gradient: &[f64], limits: &[(f64, f64)]) -> Vec<f64> {
    let mut step = vec![0.0; gradient.len()];
    for _ in 0..2000 {
        let mut largest_move = 0f64;
        for (k, column) in curvature.chunks_exact(gradient.len().max(1)).enumerate() {
            let free = step[k] + (gradient[k] - dot(column, &step)) / column[k];
            let bounded = free.max(limits[k].0).min(limits[k].1);
            largest_move = largest_move.max((bounded - step[k]).abs());
            step[k] = bounded;
        }
        if largest_move < 1e-12 {
            break;
        }
    }
    step
}

/// Moves the tilt so that `b` takes up its drift, and returns the gain that this promises.
fn update_tilt(laplace: &mut Laplace, drift: &[f64]) -> Result<f64, Failure> {
    let mut change = drift[..laplace.system.n_fixed].to_vec();
    DenseCholesky::of(&laplace.fixed_columns().covariance)?.solve(&mut change);
    add_scaled(&mut laplace.tilt, 1.0, &change);
    Ok(0.5 * dot(&change, drift))
}

/// Climbs from `parameters`, and leaves `laplace` at the returned point.
pub fn maximize(
    laplace: &mut Laplace,
    gene: &Gene,
    mut parameters: Vec<Parameter>,
    criterion: Criterion,
    mut tolerance: Tolerance,
) -> Result<Optimum, Failure> {
    let system = laplace.system;
    let mut best: Option<Point> = None;
    let mut path = Vec::new();
    let (mut radius, mut step_length, mut tilt_gain) = (LONGEST_STEP, LONGEST_STEP, 0.0);
    // Far from the optimum a rough mode is enough.
    let mut allowed_change = 1.0 + 0.05 * system.size() as f64;
    let (mut promised, mut is_stuck) = (0.0, false);
    for iteration in 1..=MAX_ITERATIONS {
        let theta = values(&parameters);
        // The weights of a sum change faster with the mode.
        let allowed = allowed_change * if laplace.predictor.mean.is_sum() { 0.01 } else { 1.0 };
        let reached = laplace.find_mode(gene, &theta, allowed).and_then(|change| {
            if let Some(best) = best.as_ref().filter(|_| !is_stuck) {
                let slack = tolerance.gain + 0.1 * (change + best.mode_change);
                if laplace.objective(gene, criterion)? + system.log_prior(&theta)
                    < best.value - slack
                {
                    return Err(Failure::NotConverged);
                }
            }
            Point::at_mode(laplace, gene, parameters, criterion, change)
        });
        let advanced = reached.is_ok();
        let point = match (reached, best.take()) {
            (Ok(point), previous) => {
                // A rough mode lets a step pass that gained little, and the search could then
                // swing between two points for ever.
                let gained = previous.map_or(promised, |previous| point.value - previous.value);
                radius = if promised > tolerance.gain && gained < 0.2 * promised {
                    0.6 * step_length
                } else {
                    LONGEST_STEP.min(2.0 * radius)
                };
                // Without random terms the information is exact, and needs no secants.
                let kept = if system.terms.is_empty() { 0 } else { 2 };
                path.drain(..path.len().saturating_sub(kept));
                path.push((theta, point.derivatives.gradient.clone()));
                if criterion == Criterion::Marginal && !system.terms.is_empty() {
                    tilt_gain = update_tilt(laplace, &point.derivatives.drift)?;
                }
                point
            }
            (Err(_), Some(point)) if !is_stuck => {
                radius = 0.3 * step_length;
                path.drain(..path.len() - 1);
                point
            }
            (Err(failure), _) => return Err(failure),
        };

        let (step, gain) = point.propose(&path, radius);
        step_length = step.iter().fold(0.0, |longest, step| step.abs().max(longest));
        let is_short = step_length < LONGEST_REMAINDER.min(0.99 * radius);
        let is_flat = gain + tilt_gain < tolerance.gain || radius < 1e-7;
        let is_near = is_flat || (is_short && gain + tilt_gain < tolerance.remaining_gain);
        if is_stuck || (is_near && advanced && point.mode_change <= tolerance.mode_change) {
            let share = f64::from(is_short && !is_stuck);
            return Ok(Optimum {
                point,
                remaining_step: step.iter().map(|step| share * step).collect(),
                remaining_gain: share * (gain + tilt_gain),
                iterations: iteration,
            });
        }
        if is_flat && !advanced && tolerance.mode_change > PRECISE_MODE {
            // A rough mode may have flattered this point, so the search starts again from it.
            (tolerance.mode_change, allowed_change) = (PRECISE_MODE, PRECISE_MODE);
            (parameters, radius) = (point.parameters, LONGEST_STEP);
            laplace.latent = point.latent;
            path.clear();
            continue;
        }
        if is_flat && !advanced {
            if point.propose(&path, LONGEST_STEP).1 > NEGLIGIBLE_GAIN.max(tolerance.remaining_gain)
            {
                return Err(Failure::NotConverged);
            }
            is_stuck = true;
        }
        allowed_change = tolerance.mode_change.max((gain + tilt_gain).min(allowed_change));
        promised = gain;
        parameters = point.stepped(&step, &mut laplace.latent);
        best = Some(point);
    }
    Err(Failure::NotConverged)
}
