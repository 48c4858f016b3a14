//! Genes whose maximum-likelihood estimate is infinite, as when a level has no counts.

use super::laplace::{Criterion, Gene, Laplace};
use super::optimizer::{Point, Tolerance, maximize};
use crate::error::Failure;
use crate::linalg::dense::{dependent_columns, times};
use crate::math::simd::{add_scaled, dot, sum_by};
use crate::vectorized;

/// A Newton step toward infinity lowers some log mean by at least 1; shorter ones end the pilot.
const SHORT_STEP: f64 = 0.3;
/// The pilot stops once the cells that still move hold fewer expected counts than this.
const VANISHED: f64 = 1e-5;
/// A null hypothesis is imposed by a prior this much tighter than the estimate's own variance.
const CONSTRAINT_WEIGHT: f64 = 1e6;

pub struct Separation {
    /// Cells whose fitted mean is zero, each with the pseudo-count that keeps it finite: half its
    /// leverage, as in Firth's method. An empty level gets half a count in all.
    pub pseudo_counts: Vec<(usize, f64)>,
    /// A basis of the directions of `b` that have no finite estimate, by column.
    pub directions: Vec<f64>,
}

/// Only if the cells with counts leave a direction of `b` open can the likelihood rise without end.
pub fn may_be_separated(pilot: &mut Laplace, gene: &Gene) -> bool {
    let has_counts = |cell: usize| f64::from(gene.response.values[cell] > 0.0);
    !dependent_columns(&pilot.fixed_gram(gene, has_counts)).is_empty()
}

/// Fits the pilot roughly, or as far as it takes to see that it diverges.
pub fn fit_pilot(pilot: &mut Laplace, gene: &Gene) -> Result<Option<Separation>, Failure> {
    pilot.move_to(gene, &[]);
    for _ in 0..200 {
        let change = pilot.newton_step(gene)?;
        let n_moving =
            vectorized!(sum_by([pilot.change.link()], |[step]| f64::from(step.abs() > SHORT_STEP)));
        if n_moving == 0.0 || !pilot.family.is_count() {
            return Ok(None);
        }
        if change < VANISHED {
            return describe_divergence(pilot, gene);
        }
    }
    Err(Failure::NotConverged)
}

fn describe_divergence(pilot: &mut Laplace, gene: &Gene) -> Result<Option<Separation>, Failure> {
    let falling = pilot.change.link().iter().zip(&gene.response.values);
    let falling: Vec<bool> = falling.map(|(&step, &count)| step < -0.01 && count == 0.0).collect();
    let everywhere = pilot.fixed_gram(gene, |_| 1.0);
    let unbounded = dependent_columns(&pilot.fixed_gram(gene, |cell| f64::from(!falling[cell])));
    if unbounded.is_empty() {
        return Ok(None);
    }
    let mut directions = Vec::new();
    for (own, direction) in &unbounded {
        let length = |index: usize| everywhere[index * (direction.len() + 1)].sqrt();
        let is_rounding =
            |index: usize| (direction[index] * length(index)).abs() < 1e-7 * length(*own);
        directions
            .extend((0..direction.len()).map(|i| if is_rounding(i) { 0.0 } else { direction[i] }));
    }

    pilot.find_leverages(gene, Criterion::Restricted)?;
    let leverage =
        |cell: usize| pilot.likelihood.weight[cell] * pilot.leverages.total[cell].max(0.0);
    let cells = || (0..falling.len()).filter(|&cell| falling[cell]);
    let scale = 0.5 * unbounded.len() as f64 / cells().map(leverage).sum::<f64>();
    let pseudo_counts = cells().map(|cell| (cell, scale * leverage(cell))).collect();
    Ok(Some(Separation { pseudo_counts, directions }))
}

impl Separation {
    fn touches(&self, test: &[f64], n_fixed: usize) -> bool {
        let overlaps =
            test.chunks_exact(n_fixed).flat_map(|contrast| times(&self.directions, contrast));
        overlaps.into_iter().any(|overlap| overlap.abs() > 1e-6)
    }

    /// For each test that the separation touches, twice the gain in the maximized likelihood over
    /// the null hypothesis `test' b = 0`; otherwise NaN. `gene` holds the counts as observed, and
    /// `penalized` and `covariance` describe the penalized fit, from which each search starts.
    pub fn likelihood_ratios(
        &self,
        laplace: &mut Laplace,
        gene: &mut Gene,
        (penalized, covariance): (&Point, &[f64]),
        tests: &[Vec<f64>],
        tolerance: f64,
    ) -> Vec<f64> {
        let n_fixed = laplace.system.n_fixed;
        // A faint ridge halts the infinite estimates where their likelihood has all but leveled off.
        let mut free = gene.prior.precision.clone();
        for (k, variance) in covariance.iter().enumerate().step_by(n_fixed + 1) {
            let is_unbounded =
                self.directions[k % n_fixed..].iter().step_by(n_fixed).any(|&x| x != 0.0);
            free[k] += if is_unbounded { 1e-7 / variance } else { 0.0 };
        }
        let mut best_under = |test: &[f64]| {
            gene.prior.precision.copy_from_slice(&free);
            for contrast in test.chunks_exact(n_fixed) {
                let weight = CONSTRAINT_WEIGHT / dot(contrast, &times(covariance, contrast));
                for (column, &entry) in gene.prior.precision.chunks_exact_mut(n_fixed).zip(contrast)
                {
                    add_scaled(column, weight * entry, contrast);
                }
            }
            laplace.restart(laplace.family, &penalized.latent);
            let start = penalized.parameters.clone();
            let tolerance = Tolerance::strict(tolerance.max(1e-6));
            maximize(laplace, gene, start, Criterion::MarginalAtMode, tolerance)
                .map(|best| best.point.value)
        };
        let mut unrestricted = None;
        let mut statistic = |test: &Vec<f64>| {
            if !self.touches(test, n_fixed) {
                return f64::NAN;
            }
            match (*unrestricted.get_or_insert_with(|| best_under(&[])), best_under(test)) {
                (Ok(full), Ok(null)) => (2.0 * (full - null)).max(0.0),
                _ => f64::NAN,
            }
        };
        tests.iter().map(&mut statistic).collect()
    }
}
