//! Bounded Newton steps in a trust region, for an objective that is itself found by iteration and
//! may be rough. The curvature is the objective's own, corrected along the last steps by secants.

use super::point::{Point, Visit};
use crate::error::Failure;
use crate::math::parameter::Parameter;

const MAX_EVALUATIONS: usize = 200;
/// The longest step of a parameter, on its working scale.
const LONGEST_STEP: f64 = 2.0;
/// A trust region narrower than this has closed.
const SHORTEST_STEP: f64 = 1e-7;
/// A step is poor if it gains less than this share of what it promised.
const POOR_GAIN: f64 = 0.2;
/// The next radius, as a share of a poor step and of a rejected one.
const AFTER_POOR: f64 = 0.6;
const AFTER_REJECTED: f64 = 0.3;
/// A value may be off by this share of its point's `error`.
const VALUE_PER_ERROR: f64 = 0.1;
/// An error this small leaves none in the value that matters.
const PRECISE: f64 = 1e-5;

pub trait Objective {
    type State;

    /// A failure rejects the trial.
    fn evaluate(&mut self, trial: Trial<Self::State>) -> Result<Point<Self::State>, Failure>;
}

/// A request for an evaluation.
pub struct Trial<'a, State> {
    pub parameters: Vec<Parameter>,
    /// The point that it is reached from, and the step on that point's working scale.
    pub from: Option<(&'a Point<State>, &'a [f64])>,
    pub allowed_error: f64,
    floor: f64,
}

impl<State> Trial<'_, State> {
    pub fn first(parameters: Vec<Parameter>, allowed_error: f64) -> Self {
        Self { parameters, from: None, allowed_error, floor: f64::NEG_INFINITY }
    }

    /// An objective that finds such a value must fail, and can skip the derivatives.
    pub fn is_too_low(&self, value: f64, error: f64) -> bool {
        value + VALUE_PER_ERROR * error < self.floor
    }
}

#[derive(Clone, Copy)]
pub struct Tolerance {
    /// A step that promises less than this is not worth taking.
    pub gain: f64,
    /// A short step that promises less than this is left to extrapolation.
    pub remaining_gain: f64,
    /// How long such a step may be.
    pub longest_remainder: f64,
    /// A search that can climb no further has failed if it promised more than this.
    pub stalled_gain: f64,
    /// The error that is allowed at the first point, and at the last.
    pub first_error: f64,
    pub last_error: f64,
    /// How many of the latest steps correct the curvature.
    pub n_secants: usize,
}

/// Why a search ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// No step promised a gain.
    Converged,
    /// The last step was short, and is left to extrapolation.
    Extrapolated,
    /// Steps promised a gain but brought none, until the trust region closed.
    Stalled,
}

impl Stop {
    pub fn name(self) -> &'static str {
        match self {
            Self::Converged => "converged",
            Self::Extrapolated => "extrapolated",
            Self::Stalled => "stalled",
        }
    }
}

pub struct Optimum<State> {
    /// The point that was evaluated last.
    pub point: Point<State>,
    /// The last step, on the working scale, which was not taken; and what it promised.
    pub remaining_step: Vec<f64>,
    pub remaining_gain: f64,
    pub evaluations: usize,
    pub stop: Stop,
}

/// What a search remembers between evaluations.
struct Search {
    tolerance: Tolerance,
    path: Vec<Visit>,
    radius: f64,
    allowed_error: f64,
}

impl Search {
    fn visit<State>(&mut self, point: &Point<State>) {
        self.path.drain(..self.path.len().saturating_sub(self.tolerance.n_secants));
        self.path.push((point.values(), point.slopes.gradient.clone()));
    }

    fn trial<'a, State>(&self, from: &'a Point<State>, step: &'a [f64]) -> Trial<'a, State> {
        Trial { from: Some((from, step)), ..Trial::first(from.stepped(step), self.allowed_error) }
    }

    /// A rough value lets a step pass that gained little, and the search could then swing between
    /// two points for ever; so the radius shrinks after a poor step too.
    fn resize(&mut self, length: f64, promised: f64, gained: f64) {
        let is_poor = promised > self.tolerance.gain && gained < POOR_GAIN * promised;
        self.radius =
            if is_poor { AFTER_POOR * length } else { LONGEST_STEP.min(2.0 * self.radius) };
    }
}

pub fn maximize<O: Objective>(
    objective: &mut O,
    start: Vec<Parameter>,
    tolerance: Tolerance,
) -> Result<Optimum<O::State>, Failure> {
    let allowed_error = tolerance.first_error;
    let mut search = Search { tolerance, path: Vec::new(), radius: LONGEST_STEP, allowed_error };
    let mut best = objective.evaluate(Trial::first(start, allowed_error))?;
    search.visit(&best);
    let mut was_rejected = false;
    for evaluations in 1..MAX_EVALUATIONS {
        let (step, promised) = best.propose(&search.path, search.radius);
        let (gain, no_step) = (promised + best.pending_gain, vec![0.0; step.len()]);
        let length = step.iter().fold(0.0, |longest, step| step.abs().max(longest));
        let is_short = length < tolerance.longest_remainder.min(0.99 * search.radius);
        let is_flat = gain < tolerance.gain || search.radius < SHORTEST_STEP;
        let is_near = is_flat || (is_short && gain < tolerance.remaining_gain);

        if is_near && !was_rejected && best.error <= search.tolerance.last_error {
            let (remaining_step, remaining_gain) =
                if is_short { (step, gain) } else { (no_step, 0.0) };
            let is_hemmed_in = !is_short && search.radius < tolerance.longest_remainder;
            let stop = match (is_hemmed_in, is_flat) {
                (true, _) => Stop::Stalled,
                (false, true) => Stop::Converged,
                (false, false) => Stop::Extrapolated,
            };
            return Ok(Optimum { point: best, remaining_step, remaining_gain, evaluations, stop });
        }
        if is_flat && was_rejected && search.tolerance.last_error > PRECISE {
            // A rough value may have flattered this point, so the search starts again from it.
            let tolerance = Tolerance { last_error: PRECISE, ..tolerance };
            search = Search {
                tolerance,
                path: Vec::new(),
                radius: LONGEST_STEP,
                allowed_error: PRECISE,
            };
            (best, was_rejected) = (objective.evaluate(search.trial(&best, &no_step))?, false);
            search.visit(&best);
            continue;
        }
        search.allowed_error = search.tolerance.last_error.max(gain.min(search.allowed_error));
        if is_flat && was_rejected {
            if best.propose(&search.path, LONGEST_STEP).1 > tolerance.stalled_gain {
                break;
            }
            return Ok(Optimum {
                point: objective.evaluate(search.trial(&best, &step))?,
                remaining_step: no_step,
                remaining_gain: 0.0,
                evaluations: evaluations + 1,
                stop: Stop::Stalled,
            });
        }

        let floor = best.value - tolerance.gain - VALUE_PER_ERROR * best.error;
        let reached = objective.evaluate(Trial { floor, ..search.trial(&best, &step) });
        was_rejected = reached.is_err();
        if let Ok(point) = reached {
            search.resize(length, promised, point.value - best.value);
            search.visit(&point);
            best = point;
        } else {
            search.radius = AFTER_REJECTED * length;
            search.path.drain(..search.path.len() - 1);
        }
    }
    Err(Failure::NotConverged)
}

#[cfg(test)]
mod tests {
    use faer::mat;

    use super::*;
    use crate::optimize::Slopes;

    const TOLERANCE: Tolerance = Tolerance {
        gain: 1e-12,
        remaining_gain: 1e-12,
        longest_remainder: 0.3,
        stalled_gain: 0.05,
        first_error: 1.0,
        last_error: 1e-9,
        n_secants: 2,
    };

    /// Rosenbrock's valley, with its Gauss-Newton curvature. `bias` falsifies the gradient.
    struct Valley {
        bias: f64,
    }

    impl Objective for Valley {
        type State = ();

        fn evaluate(&mut self, trial: Trial<()>) -> Result<Point<()>, Failure> {
            let [x, y] = [0, 1].map(|k| trial.parameters[k].value);
            let value = -5.0 * (y - x * x).powi(2) - 0.5 * (1.0 - x).powi(2);
            if trial.is_too_low(value, 0.0) {
                return Err(Failure::NotConverged);
            }
            let slopes = Slopes {
                gradient: vec![20.0 * x * (y - x * x) + 1.0 - x + self.bias, -10.0 * (y - x * x)],
                information: mat![[40.0 * x * x + 1.0, -20.0 * x], [-20.0 * x, 10.0]],
                scales: trial.parameters.iter().map(Parameter::local_scale).collect(),
            };
            let parameters = trial.parameters;
            Ok(Point { parameters, value, error: 0.0, pending_gain: 0.0, slopes, state: () })
        }
    }

    fn climb(bias: f64, x: Parameter) -> Result<Optimum<()>, Failure> {
        maximize(&mut Valley { bias }, vec![x, Parameter::signed(2.0, 10.0)], TOLERANCE)
    }

    #[test]
    fn a_search_ends_at_the_top_or_at_a_bound() {
        for (x, top) in [(Parameter::signed(-1.5, 10.0), 1.0), (Parameter::signed(0.0, 0.5), 0.5)] {
            let found = climb(0.0, x).unwrap();
            assert_eq!(found.stop, Stop::Converged);
            let [x, y] = [0, 1].map(|k| found.point.parameters[k].value);
            assert!((x - top).abs() < 1e-5 && (y - top * top).abs() < 1e-5, "{x} {y}");
        }
    }

    #[test]
    fn a_gradient_that_misleads_is_never_taken_for_convergence() {
        let start = vec![Parameter::signed(1.0, 10.0); 2];
        let tolerance = Tolerance { gain: 1e-7, ..TOLERANCE };
        let found = maximize(&mut Valley { bias: 5.0 }, start, tolerance);
        assert_eq!(found.map_or(Stop::Stalled, |found| found.stop), Stop::Stalled);
    }
}
