//! Newton's method for one zero-inflated negative binomial regression.
//!
//! The coefficients are eliminated first, which leaves a quadratic in two nuisance coordinates.
//! These have bounds, so a gene without dropout or overdispersion gets there in one step. The
//! Cox-Reid adjustment enters as a tilt, its slope in those coordinates, renewed near each mode.

use faer::Mat;

use super::likelihood::{Block, Derivatives, Likelihood, Parameters};
use crate::error::Failure;
use crate::linalg::dense::DenseCholesky;
use crate::optimize::maximize_in_box;

const MAX_ITERATIONS: usize = 200;
const MAX_HALVINGS: usize = 30;
const DISPERSION_RANGE: [f64; 2] = [1e-8, 1e4];
const HAZARD_RANGE: [f64; 2] = [1e-8, 12.0];
/// The longest step in either nuisance coordinate; both are logarithms.
const MAX_STEP: f64 = 1.0;
/// The tilt is renewed once a step promises less than this.
const NEAR_MODE: f64 = 0.3;
/// Later tilts are averaged, so that they settle where the likelihood is nearly flat.
const UNDAMPED_TILTS: usize = 4;

#[derive(Clone, Copy)]
pub struct FitOptions {
    /// Whether the dispersion and the dropout maximize the Cox-Reid adjusted profile likelihood.
    pub cox_reid: bool,
    /// The precision of a normal prior on each coefficient, which keeps it finite under separation.
    pub ridge: f64,
    /// The fit has converged when the Newton step's squared length, in standard errors, is less.
    pub tolerance: f64,
    /// Hazards to start from again, keeping the highest maximum. The likelihood of a sparse gene
    /// can have a second one, where most zeros are dropouts and the slopes follow the few counts.
    /// Only the search for the maximum itself wants it; tests are better off without.
    pub restarts: &'static [f64],
}

impl FitOptions {
    pub const ADJUSTED: Self = Self { cox_reid: true, ridge: 1e-4, tolerance: 1e-4, restarts: &[] };
    pub const MAXIMUM_LIKELIHOOD: Self = Self {
        cox_reid: false,
        ridge: 1e-9,
        tolerance: 1e-8,
        restarts: &[0.1, 0.4, 0.8, 1.3, 2.0],
    };
}

pub struct Fit {
    pub estimates: Parameters,
    pub log_likelihood: f64,
    /// The expected number of spots that did not drop out.
    pub retained: f64,
    pub iterations: usize,
    pub tilt: [f64; 2],
    /// Of the coefficients, by column.
    pub covariance: Vec<f64>,
}

/// The quadratic around a point, with the coefficients at their best for each nuisance value.
struct Profile {
    /// Whether the quadratic is the likelihood's own, which it is wherever that is concave.
    exact: bool,
    /// The coefficients' step if the nuisance stays, and the gain in the objective, doubled.
    step: Vec<f64>,
    gain: f64,
    /// How the coefficients' mode moves with each nuisance coordinate.
    drift: [Vec<f64>; 2],
    score: [f64; 2],
    information: [f64; 3],
}

struct Step {
    coefficients: Vec<f64>,
    nuisance: [f64; 2],
    /// The objective's slope along the step.
    gain: f64,
}

impl Profile {
    fn step(&self, tilt: [f64; 2], room: [[f64; 2]; 2]) -> Step {
        let score = [self.score[0] + tilt[0], self.score[1] + tilt[1]];
        let nuisance = nuisance_step(score, self.information, room);
        let mut coefficients = self.step.clone();
        for (index, step) in coefficients.iter_mut().enumerate() {
            *step += self.drift[0][index] * nuisance[0] + self.drift[1][index] * nuisance[1];
        }
        Step { coefficients, nuisance, gain: self.gain + inner(&score, &nuisance) }
    }
}

/// The nuisance coordinates are `ln(dispersion + poisson_noise)`, the log of the squared coefficient
/// of variation, and the hazard: there the likelihood is close to quadratic at any depth.
#[derive(Clone, Copy)]
pub struct Nuisance {
    /// One over a typical count.
    pub poisson_noise: f64,
}

impl Nuisance {
    fn coordinates(&self, dispersion: f64, hazard: f64) -> [f64; 2] {
        [(dispersion + self.poisson_noise).ln(), hazard]
    }

    /// How far each nuisance coordinate may fall and rise.
    fn room(&self, at: &Parameters) -> [[f64; 2]; 2] {
        let now = self.coordinates(at.dispersion, at.hazard);
        let bounds =
            [0, 1].map(|side| self.coordinates(DISPERSION_RANGE[side], HAZARD_RANGE[side]));
        [0, 1].map(|axis| bounds.map(|bound| (bound[axis] - now[axis]).clamp(-MAX_STEP, MAX_STEP)))
    }

    /// Newton's step with the coefficients held, from derivatives in the dispersion and the hazard,
    /// and the slope along it.
    pub fn step(&self, at: &Parameters, score: [f64; 2], information: [f64; 3]) -> ([f64; 2], f64) {
        let stretch = at.dispersion + self.poisson_noise;
        let score = [stretch * score[0], score[1]];
        let [first, between, second] = information;
        let information = [stretch * stretch * first - score[0], stretch * between, second];
        let step = nuisance_step(score, information, self.room(at));
        (step, inner(&score, &step))
    }

    /// The point at `length` times a step in the coefficients and in the nuisance coordinates.
    pub fn moved(
        &self,
        from: &Parameters,
        step: &[f64],
        nuisance: [f64; 2],
        length: f64,
    ) -> Parameters {
        let stretch = from.dispersion + self.poisson_noise;
        let dispersion = from.dispersion + stretch * (length * nuisance[0]).exp_m1();
        Parameters {
            coefficients: from.coefficients.iter().zip(step).map(|(b, d)| b + length * d).collect(),
            dispersion: dispersion.max(DISPERSION_RANGE[0]),
            hazard: (from.hazard + length * nuisance[1]).max(HAZARD_RANGE[0]),
        }
    }
}

pub struct Fitter<'a> {
    pub likelihood: Likelihood<'a>,
    pub options: FitOptions,
    pub nuisance: Nuisance,
    pub block: &'a mut Block,
}

impl Fitter<'_> {
    /// `tilt` is a first guess, such as that of a similar fit.
    pub fn fit(&mut self, start: &Parameters, tilt: [f64; 2]) -> Result<Fit, Failure> {
        let mut best = self.climb(start.clone(), tilt, false);
        for &hazard in self.options.restarts {
            let restart = Parameters { hazard, dispersion: 0.1, ..start.clone() };
            let fit = self
                .climb(restart, tilt, true)
                .and_then(|held| self.climb(held.estimates, tilt, false));
            let height =
                |fit: &Result<Fit, _>| fit.as_ref().map_or(f64::MIN, |fit| fit.log_likelihood);
            if height(&fit) > height(&best) + 1e-6 {
                best = fit;
            }
        }
        best
    }

    /// With `held`, only the coefficients move.
    fn climb(
        &mut self,
        mut at: Parameters,
        mut tilt: [f64; 2],
        held: bool,
    ) -> Result<Fit, Failure> {
        let mut cholesky = DenseCholesky::new(at.coefficients.len());
        let mut here = self.likelihood.derivatives(&at, 0.0, self.block);
        let mut n_tilts = 0usize;
        for iterations in 1..=MAX_ITERATIONS {
            let profile = self.profile(&at, &here, &mut cholesky)?;
            let room = if held { [[0.0; 2]; 2] } else { self.nuisance.room(&at) };
            let mut step = profile.step(tilt, room);
            if self.options.cox_reid && profile.exact && step.gain < NEAR_MODE {
                n_tilts += 1;
                let share = 1.0 / n_tilts.saturating_sub(UNDAMPED_TILTS - 1).max(1) as f64;
                let renewed = self.tilt(&at, &profile)?;
                tilt = [0, 1].map(|axis| tilt[axis] + share * (renewed[axis] - tilt[axis]));
                step = profile.step(tilt, room);
            }
            if step.gain < self.options.tolerance && profile.exact {
                return Ok(Fit {
                    covariance: self.covariance(&at, &profile, &cholesky),
                    estimates: at,
                    log_likelihood: here.log_likelihood,
                    retained: here.retained,
                    iterations,
                    tilt,
                });
            }
            (at, here) = self.search(&at, here.log_likelihood, &step, tilt)?;
        }
        Err(Failure::NotConverged)
    }

    /// Leaves the factor of the coefficients' information in `cholesky`.
    fn profile(
        &mut self,
        at: &Parameters,
        here: &Derivatives,
        cholesky: &mut DenseCholesky,
    ) -> Result<Profile, Failure> {
        let (size, ridge) = (at.coefficients.len(), self.options.ridge);
        let mut factorize = |mut information: Vec<f64>| {
            information.iter_mut().step_by(size + 1).for_each(|entry| *entry += ridge);
            cholesky.factorize(&information).is_ok()
        };
        let exact = factorize(here.information.clone());
        let restore =
            |share| factorize(self.likelihood.derivatives(at, share, self.block).information);
        if !exact && ![0.1, 0.35, 1.0].into_iter().any(restore) {
            return Err(Failure::Singular);
        }

        let stretch = at.dispersion + self.nuisance.poisson_noise;
        let score: Vec<_> =
            here.score.iter().zip(&at.coefficients).map(|(s, b)| s - ridge * b).collect();
        let pull = [(0, -stretch), (1, -1.0)].map(|(axis, scale)| -> Vec<_> {
            here.cross_information[axis].iter().map(|entry| scale * entry).collect()
        });
        let mut solved = [&score[..], &pull[0], &pull[1]].concat();
        cholesky.solve(&mut solved);
        let drift = [solved[size..2 * size].to_vec(), solved[2 * size..].to_vec()];
        solved.truncate(size);

        let by_spread = stretch * here.nuisance_score[0];
        let [first, between, second] = here.nuisance_information;
        Ok(Profile {
            exact,
            gain: inner(&score, &solved),
            score: [
                by_spread + inner(&score, &drift[0]),
                here.nuisance_score[1] + inner(&score, &drift[1]),
            ],
            information: [
                stretch * stretch * first - by_spread - inner(&pull[0], &drift[0]),
                stretch * between - inner(&pull[0], &drift[1]),
                second - inner(&pull[1], &drift[1]),
            ],
            step: solved,
            drift,
        })
    }

    /// The adjustment's total derivative: directly, and through the coefficients' mode.
    fn tilt(&mut self, at: &Parameters, profile: &Profile) -> Result<[f64; 2], Failure> {
        let slopes = self.likelihood.adjustment(at, self.options.ridge, self.block)?;
        let stretch = [at.dispersion + self.nuisance.poisson_noise, 1.0];
        Ok([0, 1].map(|axis| {
            stretch[axis] * slopes.by_nuisance[axis]
                + inner(&slopes.by_coefficients, &profile.drift[axis])
        }))
    }

    /// Halves the step until the tilted, penalized likelihood does not fall.
    fn search(
        &mut self,
        from: &Parameters,
        log_likelihood: f64,
        step: &Step,
        tilt: [f64; 2],
    ) -> Result<(Parameters, Derivatives), Failure> {
        let penalty = |b: &[f64]| 0.5 * self.options.ridge * inner(b, b);
        let rounding =
            1e-13 * (log_likelihood.abs() + self.likelihood.response.gamma_terms.log_factorials());
        let floor = log_likelihood - penalty(&from.coefficients) - rounding;
        for halvings in 0..MAX_HALVINGS {
            let length = 0.5f64.powi(halvings as i32);
            let to = self.nuisance.moved(from, &step.coefficients, step.nuisance, length);
            let needed = floor + penalty(&to.coefficients) - length * inner(&tilt, &step.nuisance);
            // A full step is nearly always taken, so it skips the cheaper trial.
            if halvings == 0 || self.likelihood.value(&to, self.block) >= needed {
                let there = self.likelihood.derivatives(&to, 0.0, self.block);
                if there.log_likelihood >= needed {
                    return Ok((to, there));
                }
            }
        }
        Err(Failure::NotConverged)
    }

    /// Under maximum likelihood this is the coefficients' block of the inverse of the whole
    /// information, less any parameter at a bound. With the Cox-Reid adjustment the nuisance
    /// parameters count as known, and the t distribution allows for their error.
    fn covariance(&self, at: &Parameters, profile: &Profile, factor: &DenseCholesky) -> Vec<f64> {
        let mut covariance = factor.inverse();
        if self.options.cox_reid {
            return covariance;
        }
        let free = self.nuisance.room(at).map(|[down, up]| down < -1e-10 && up > 1e-10);
        let [first, between, second] = profile.information;
        let slope = if free[0] { between / first } else { 0.0 };
        let [by_spread, by_hazard] = &profile.drift;
        let rest: Vec<_> = by_hazard.iter().zip(by_spread).map(|(h, s)| h - slope * s).collect();
        let parts = [(by_spread, first, free[0]), (&rest, second - slope * between, free[1])];
        for (drift, information, _) in parts.into_iter().filter(|part| part.2 && part.1 > 0.0) {
            for (column, scale) in covariance.chunks_mut(drift.len()).zip(drift) {
                column.iter_mut().zip(drift).for_each(|(v, d)| *v += scale * d / information);
            }
        }
        covariance
    }
}

fn inner(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// The uphill step in the two nuisance coordinates, within their `room`.
fn nuisance_step(score: [f64; 2], information: [f64; 3], room: [[f64; 2]; 2]) -> [f64; 2] {
    let step = maximize_in_box(&score, Mat::from_fn(2, 2, |i, j| information[i + j]), &room);
    [step[0], step[1]]
}
