//! One gene's posterior as an objective in `theta`: where its search starts, and when it ends.

use super::evaluate::{Criterion, Gene, Laplace, Movement};
use super::prepare::Model;
use super::priors::{add_priors, log_prior};
use crate::error::Failure;
use crate::linalg::dense::DenseCholesky;
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot, sum};
use crate::optimize::{self, Objective, Tolerance, Trial};
use crate::random::Start;
use crate::vectorized;

/// With fewer counts than coefficients, the restricted likelihood rises without end in a variance.
/// On the log scale, this one already means that typical levels differ three-hundredfold.
const LARGEST_LOG_VARIANCE: f64 = 16.0;
/// Bounds on the start: of the squared coefficient of variation, and of the random terms' variance.
const LARGEST_EXCESS: f64 = 100.0;
const LEAST_RANDOM_VARIANCE: f64 = 0.02;
/// The random terms start with this share of the variance that the pilot leaves in counts, and in
/// a Gaussian response.
const RANDOM_SHARE: f64 = 0.4;
const GAUSSIAN_RANDOM_SHARE: f64 = 0.1;
/// A Gaussian response is fitted exactly if the pilot leaves less than this share of its square.
const EXACT_FIT: f64 = 1e-20;

/// The gains that are too small to seek: with a field, with grouped terms, and with neither.
const FIELD_GAIN: f64 = 1e-4;
const GROUPED_GAIN: f64 = 1e-7;
const FIXED_GAIN: f64 = 1e-9;
/// The mode may be rough by this multiple of that gain.
const ERROR_PER_GAIN: f64 = 50.0;
const STALLED_GAIN: f64 = 0.05;
/// With shortcuts: the gain that is too small to seek, and the longest step left to extrapolation.
const SHORTCUT_FLAT: f64 = 2e-3;
const LONGEST_REMAINDER: f64 = 0.8;
/// Each of these is a constant and a part per latent effect. Gains grow with the effects, so this
/// leaves about the same small relative error in `theta` at any size.
const FIRST_ERROR: [f64; 2] = [1.0, 0.05];
const SHORTCUT_GAIN: [f64; 2] = [0.1, 5e-5];
const SHORTCUT_ERROR: [f64; 2] = [0.3, 3e-4];
/// Under a leak the weights change faster with the mode, which must be this much more precise:
/// in a full search, and in one with shortcuts.
const PRECISION_UNDER_LEAK: [f64; 2] = [0.01, 0.1];

/// For a fit without the random effects, of which only the coefficients are shown.
pub const PLAIN_TOLERANCE: Tolerance = Tolerance {
    gain: GROUPED_GAIN,
    remaining_gain: 1e-3,
    longest_remainder: 0.01,
    stalled_gain: STALLED_GAIN,
    first_error: 100.0,
    last_error: 1e-3,
    n_secants: 0,
};

/// The joint mode at a point, and how it moves.
pub struct Mode {
    pub latent: Vec<f64>,
    pub movement: Movement,
}

pub type Point = optimize::Point<Mode>;
pub type Optimum = optimize::Optimum<Mode>;

/// Writes the mode that is expected after a `step` on the working scale.
pub fn predict_mode(from: &Point, step: &[f64], latent: &mut [f64]) {
    latent.copy_from_slice(&from.state.latent);
    let moves = from.state.movement.sensitivity.chunks_exact(latent.len());
    for ((moves, step), stretch) in moves.zip(step).zip(from.stretches()) {
        // Beyond a short step the mode levels off, and a straight line would overshoot.
        vectorized!(add_scaled(latent, stretch * step / step.abs().max(1.0), moves));
    }
}

/// An evaluation leaves `laplace` at its point.
pub struct Posterior<'a, 'model> {
    pub laplace: &'a mut Laplace<'model>,
    pub gene: &'a Gene,
    pub criterion: Criterion,
    /// Multiplies the error that is allowed in the mode.
    pub precision: f64,
}

impl<'a, 'model> Posterior<'a, 'model> {
    pub fn new(
        model: &Model,
        laplace: &'a mut Laplace<'model>,
        gene: &'a Gene,
        criterion: Criterion,
    ) -> Self {
        let has_leak = !gene.leak.is_empty() && model.options.family.is_count();
        let precision =
            if has_leak { PRECISION_UNDER_LEAK[usize::from(takes_shortcuts(model))] } else { 1.0 };
        Self { laplace, gene, criterion, precision }
    }
}

fn takes_shortcuts(model: &Model) -> bool {
    model.options.correlated_field && model.options.shortcuts
}

impl Objective for Posterior<'_, '_> {
    type State = Mode;

    fn evaluate(&mut self, trial: Trial<Mode>) -> Result<Point, Failure> {
        let Self { laplace, gene, criterion, precision } = self;
        let (system, theta) = (laplace.system, Parameter::values(&trial.parameters));
        if let Some((from, step)) = trial.from {
            predict_mode(from, step, &mut laplace.latent);
        }
        let error = laplace.find_mode(gene, &theta, *precision * trial.allowed_error)?;
        let log_prior = log_prior(system, &trial.parameters);
        let determinant = laplace.log_determinant(*criterion)?;
        if trial.is_too_low(laplace.objective(gene, *criterion, determinant) + log_prior, error) {
            return Err(Failure::NotConverged);
        }
        let (mut slopes, movement) = laplace.derivatives(gene, &trial.parameters, *criterion)?;
        add_priors(system, &trial.parameters, &mut slopes);
        let value = laplace.objective(gene, *criterion, determinant) + log_prior;
        if !(value + sum(&slopes.gradient)).is_finite() || !slopes.information.is_all_finite() {
            return Err(Failure::Singular);
        }
        let is_tilted = *criterion == Criterion::Marginal && !system.terms.is_empty();
        let pending_gain = if is_tilted { update_tilt(laplace, &movement.drift)? } else { 0.0 };
        let state = Mode { latent: laplace.latent.clone(), movement };
        Ok(Point { parameters: trial.parameters, value, error, pending_gain, slopes, state })
    }
}

/// Moves the tilt so that `b` takes up its drift, and returns the gain that this promises.
fn update_tilt(laplace: &mut Laplace, drift: &[f64]) -> Result<f64, Failure> {
    let mut change = drift[..laplace.system.n_fixed].to_vec();
    DenseCholesky::of(&laplace.fixed_columns().covariance)?.solve(&mut change);
    add_scaled(&mut laplace.tilt, 1.0, &change);
    Ok(0.5 * dot(&change, drift))
}

/// With a field, the search stops once more steps would move no test. Cheaper models go further,
/// but seek no less than `least_gain`.
pub fn tolerance(model: &Model, gene: &Gene, least_gain: f64) -> Tolerance {
    let (options, size) = (model.options, model.system().size() as f64);
    let of_size = |[constant, each]: [f64; 2]| constant + each * size;
    let gain = least_gain.max(match (options.correlated_field, &model.mixed) {
        (true, _) => FIELD_GAIN,
        (false, Some(_)) => GROUPED_GAIN,
        (false, None) => FIXED_GAIN,
    });
    let (gain, remaining_gain, last_error) = match takes_shortcuts(model) {
        true => (SHORTCUT_FLAT, of_size(SHORTCUT_GAIN), of_size(SHORTCUT_ERROR)),
        false => (gain, gain, ERROR_PER_GAIN * gain),
    };
    // Under a leak there can be two modes, and the objective then jumps. The edge of a jump is a maximum too.
    let stalled_gain = if gene.leak.is_empty() { STALLED_GAIN } else { f64::MAX };
    Tolerance {
        gain,
        remaining_gain,
        longest_remainder: LONGEST_REMAINDER,
        stalled_gain: stalled_gain.max(remaining_gain),
        first_error: of_size(FIRST_ERROR),
        last_error,
        // Without random terms the information is exact.
        n_secants: if model.mixed.is_some() { 2 } else { 0 },
    }
}

/// Shares the variance that the `pilot` leaves between the dispersion and the random terms.
pub fn starting_parameters(
    model: &Model,
    pilot: &Laplace,
    gene: &Gene,
) -> Result<Vec<Parameter>, Failure> {
    let (family, values, terms) =
        (model.options.family, &gene.response.values, &model.system().terms);
    let n_cells = values.len() as f64;
    let excess =
        pilot.likelihood.excess_variance(&gene.response, model.fixed.n_fixed - gene.n_dropped);
    let (unit, random, dispersion) = if family.is_count() {
        let excess = if excess > 0.0 { excess.min(LARGEST_EXCESS) } else { 0.0 };
        let share = if terms.is_empty() { 1.0 } else { 1.0 - RANDOM_SHARE };
        (1.0, (RANDOM_SHARE * excess.ln_1p()).max(LEAST_RANDOM_VARIANCE), share * excess)
    } else if excess.is_finite() && excess > EXACT_FIT * vectorized!(dot(values, values)) / n_cells
    {
        (excess, GAUSSIAN_RANDOM_SHARE * excess, excess)
    } else {
        return Err(Failure::NoVariation);
    };
    let start = Start { variance: random / terms.len() as f64, unit };
    Ok(terms
        .iter()
        .flat_map(|term| term.effect.start(start))
        .map(|parameter| match parameter.scale {
            Scale::Variance if family.is_count() => parameter.at_most(LARGEST_LOG_VARIANCE),
            _ => parameter,
        })
        .chain(family.dispersion(dispersion, vectorized!(sum(values)) / n_cells))
        .collect())
}
