//! Genes whose maximum-likelihood estimate is infinite, as when a level has no counts.

use super::evaluate::{Criterion, Gene, Laplace};
use super::prepare::Model;
use super::result::GeneFit;
use super::search::{Point, Posterior, tolerance};
use crate::error::Failure;
use crate::linalg::dense::{dependent_columns, times};
use crate::math::simd::{add_scaled, dot, sum_by};
use crate::optimize::maximize;
use crate::vectorized;

const MAX_PILOT_STEPS: usize = 200;
/// A Newton step toward infinity lowers some log mean by at least 1; shorter ones end the pilot.
const SHORT_STEP: f64 = 0.3;
/// The pilot stops once the cells that still move hold fewer expected counts than this.
const VANISHED: f64 = 1e-5;
/// A cell whose log mean then still falls by more than this is on its way to zero.
const FALLING: f64 = 0.01;
/// Relative to 1, smaller entries of a direction, or movements along it, are rounding.
const ROUNDING: f64 = 1e-7;
/// What an empty level gets in all, as in Firth's method.
const PSEUDO_COUNT: f64 = 0.5;
/// Priors relative to an estimate's own precision: one that imposes a null hypothesis, and one that
/// halts an infinite estimate where its likelihood has all but leveled off.
const CONSTRAINT_WEIGHT: f64 = 1e6;
const HALTING_WEIGHT: f64 = 1e-7;
/// The least gain that the fits of a likelihood ratio seek.
const LEAST_GAIN: f64 = 1e-6;

pub struct Separation {
    /// Cells whose fitted mean is zero, each with its share of the pseudo-counts, by leverage.
    pseudo_counts: Vec<(usize, f64)>,
    /// See [`GeneFit::unbounded`].
    directions: Vec<Vec<f64>>,
}

/// Only if the cells with counts leave a direction of `b` open can the likelihood rise without end.
pub fn may_be_separated(pilot: &mut Laplace, gene: &Gene) -> bool {
    let has_counts = |cell: usize| f64::from(gene.response.values[cell] > 0.0);
    !dependent_columns(&pilot.fixed_gram(gene, has_counts)).is_empty()
}

/// Fits the pilot roughly, or as far as it takes to see that it diverges.
pub fn fit_pilot(pilot: &mut Laplace, gene: &Gene) -> Result<Option<Separation>, Failure> {
    pilot.move_to(gene, &[]);
    for _ in 0..MAX_PILOT_STEPS {
        let change = pilot.newton_step(gene)?;
        let is_moving = |[step]: [f64; 1]| f64::from(step.abs() > SHORT_STEP);
        if vectorized!(sum_by([&pilot.eta_step], is_moving)) == 0.0 || !pilot.family.is_count() {
            return Ok(None);
        }
        if change < VANISHED {
            return describe_divergence(pilot, gene);
        }
    }
    Err(Failure::NotConverged)
}

fn describe_divergence(pilot: &mut Laplace, gene: &Gene) -> Result<Option<Separation>, Failure> {
    let falling = pilot.eta_step.iter().zip(&gene.response.values);
    let falling: Vec<bool> =
        falling.map(|(&step, &count)| step < -FALLING && count == 0.0).collect();
    let unbounded = dependent_columns(&pilot.fixed_gram(gene, |cell| f64::from(!falling[cell])));
    if unbounded.is_empty() {
        return Ok(None);
    }
    let mut directions: Vec<_> = unbounded.into_iter().map(|(_, direction)| direction).collect();
    align_with_levels(pilot, gene, &mut directions);
    let gram = pilot.fixed_gram(gene, |_| 1.0);
    let lengths = || gram.iter().step_by(pilot.system.n_fixed + 1).map(|square| square.sqrt());
    for direction in &mut directions {
        let sizes = direction.iter().zip(lengths()).map(|(entry, length)| entry.abs() * length);
        let least = ROUNDING * sizes.fold(0.0, f64::max);
        let entries = direction.iter_mut().zip(lengths());
        entries
            .filter(|(entry, length)| entry.abs() * length < least)
            .for_each(|(entry, _)| *entry = 0.0);
    }

    pilot.find_leverages(gene, Criterion::Restricted)?;
    let leverage = |cell: usize| pilot.likelihood.weight[cell] * pilot.leverages[cell].max(0.0);
    let cells = || (0..falling.len()).filter(|&cell| falling[cell]);
    let scale = PSEUDO_COUNT * directions.len() as f64 / cells().map(leverage).sum::<f64>();
    let pseudo_counts = cells().map(|cell| (cell, scale * leverage(cell))).collect();
    Ok(Some(Separation { pseudo_counts, directions }))
}

/// Gauss-Jordan elimination, after which each direction raises one cell by 1 that no other moves.
fn align_with_levels(pilot: &Laplace, gene: &Gene, directions: &mut [Vec<f64>]) {
    let movement = |direction: &Vec<f64>| {
        let mut movement = vec![0.0; gene.response.values.len()];
        pilot.system.design.add_times(&gene.covariates, direction, &mut movement);
        movement
    };
    let mut movements: Vec<Vec<f64>> = directions.iter().map(movement).collect();
    for k in 0..directions.len() {
        let sizes = movements[k].iter().map(|movement| movement.abs()).enumerate();
        let pivot = sizes.fold((0, 0.0), |best, cell| if cell.1 > best.1 { cell } else { best }).0;
        let scaled = |values: &[f64]| values.iter().map(|x| x / movements[k][pivot]).collect();
        let (direction, movement): (Vec<f64>, Vec<f64>) =
            (scaled(&directions[k]), scaled(&movements[k]));
        for other in (0..directions.len()).filter(|&other| other != k) {
            let overlap = movements[other][pivot];
            if overlap.abs() > ROUNDING {
                add_scaled(&mut directions[other], -overlap, &direction);
                add_scaled(&mut movements[other], -overlap, &movement);
            }
        }
        (directions[k], movements[k]) = (direction, movement);
    }
}

impl Separation {
    /// Those whose fitted mean is zero.
    pub fn cells(&self) -> impl Iterator<Item = usize> {
        self.pseudo_counts.iter().map(|&(cell, _)| cell)
    }

    /// A `weight` of zero restores the counts as observed.
    pub fn set_pseudo_counts(&self, gene: &mut Gene, weight: f64) {
        for &(cell, count) in &self.pseudo_counts {
            gene.response.values[cell] = weight * count;
        }
    }

    /// Completes `fit`. For each of the model's tests that the separation touches, it finds twice the
    /// gain in the maximized likelihood over the null hypothesis `test' b = 0`. `gene` holds the
    /// counts as observed, and each search starts from the `penalized` fit.
    pub fn test(
        self,
        model: &Model,
        laplace: &mut Laplace,
        gene: &mut Gene,
        penalized: &Point,
        fit: &mut GeneFit,
    ) {
        let size = model.n_coefficients();
        let mut free = gene.prior.clone();
        for k in (0..size).filter(|&k| self.directions.iter().any(|direction| direction[k] != 0.0))
        {
            free.add_single(k, 0.0, HALTING_WEIGHT / fit.covariance[k * (size + 1)]);
        }
        let mut best_under = |test: &[f64]| {
            gene.prior.clone_from(&free);
            for contrast in test.chunks_exact(size) {
                let variance = dot(contrast, &times(&fit.covariance, contrast));
                gene.prior.add_constraint(contrast, CONSTRAINT_WEIGHT / variance);
            }
            laplace.restart(laplace.family, &penalized.state.latent);
            let mut posterior = Posterior::new(model, laplace, gene, Criterion::MarginalAtMode);
            maximize(
                &mut posterior,
                penalized.parameters.clone(),
                tolerance(model, gene, LEAST_GAIN),
            )
            .map_or(f64::NAN, |best| best.point.value + best.remaining_gain)
        };
        let touches = |contrast: &[f64]| {
            self.directions.iter().any(|direction| dot(direction, contrast).abs() > 10.0 * ROUNDING)
        };
        let mut unrestricted = None;
        let mut statistic = |test: &Vec<f64>| {
            if !test.chunks_exact(size).any(touches) {
                return f64::NAN;
            }
            let gain = *unrestricted.get_or_insert_with(|| best_under(&[])) - best_under(test);
            if gain < 0.0 { 0.0 } else { 2.0 * gain }
        };
        fit.likelihood_ratios = model.tests.iter().map(&mut statistic).collect();
        (fit.unbounded, fit.pseudo_count) = (self.directions.concat(), Some(PSEUDO_COUNT));
    }
}
