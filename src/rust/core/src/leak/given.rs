//! The prior of a cell's own size, and whether the sizes that the user gave can set it.

use super::profiles::Profiles;
use super::rates::Evidence;
use super::{Cells, Shape};
use crate::math::simd::{add_scaled, dot, sum};

/// The shape of the prior of a size that is not given: it only keeps sizes above zero.
pub const VAGUE_SHAPE: f64 = 1.0;
/// A given size is taken to be right to within this coefficient of variation at best.
const TIGHTEST_SIZE: f64 = 0.03;
/// Sources look like the types they touch if their mean distinctness is below this.
const LOOK_ALIKE: f64 = 0.3;
/// A multiplier of the given sizes is pulled toward 1 by so many transcripts.
const PULL: f64 = 5.0;

#[derive(Default)]
pub struct SizePriors {
    /// For each type.
    pub means: Vec<f64>,
    /// Where the given sizes are trusted, the own size per unit of them is a product of one multiplier
    /// from each grouping of [`Cells::group`], and each type's prior has a shape.
    pub per_given: Vec<Vec<f64>>,
    pub shapes: Vec<f64>,
}

impl SizePriors {
    /// The mean and the shape for one of `cells`.
    pub(super) fn of(&self, cells: &Cells, cell: usize) -> (f64, f64) {
        let cell_type = cells.types[cell];
        match self.expected(cells, cell) {
            mean if mean > 0.0 => (mean, *self.shapes.get(cell_type).unwrap_or(&VAGUE_SHAPE)),
            _ => (self.means[cell_type], VAGUE_SHAPE),
        }
    }

    /// Zero unless the cell's size is given and trusted.
    fn expected(&self, cells: &Cells, cell: usize) -> f64 {
        let multipliers = self.per_given.iter().enumerate();
        let rates = multipliers.map(|(at, of)| of[cells.group(at, cell, self.means.len())]);
        rates.reduce(|a, b| a * b).map_or(0.0, |rate| rate * given_size(cells, cell))
    }

    pub(super) fn fit_means(&mut self, cells: &Cells, shape: &Shape, sizes: &[f64]) {
        let means = type_ratios(cells, shape, |cell| sizes[cell], |_| 1.0);
        self.means = means.iter().map(|mean| mean.max(1.0)).collect();
    }

    /// One round of proportional fitting. From its first call, the given sizes are trusted.
    pub(super) fn fit_given(&mut self, cells: &Cells, shape: &Shape, sizes: &[f64]) {
        let ones = |grouping| vec![1.0; shape.n_groups(grouping)];
        if self.per_given.is_empty() {
            self.per_given = (0..=cells.factors.len()).map(ones).collect();
        }
        for grouping in 0..self.per_given.len() {
            self.per_given[grouping] = ones(grouping);
            let pull = if grouping == 0 { f64::MIN_POSITIVE } else { PULL };
            let mut sums = vec![[pull; 2]; shape.n_groups(grouping)];
            for cell in (0..sizes.len()).filter(|&cell| given_size(cells, cell) > 0.0) {
                let sums = &mut sums[cells.group(grouping, cell, shape.n_types())];
                add_scaled(sums, 1.0, &[sizes[cell], self.expected(cells, cell)]);
            }
            self.per_given[grouping] = sums.iter().map(|[seen, due]| seen / due).collect();
        }
    }

    /// The spread of sizes around those given is found by EM, from that of the totals.
    pub(super) fn fit_spread(
        &mut self,
        cells: &Cells,
        shape: &Shape,
        sizes: &[f64],
        of: &Profiles,
    ) {
        let is_known = |cell: usize| f64::from(given_size(cells, cell) > 0.0);
        let square = |cell: usize| {
            let (cell_type, expected) = (cells.types[cell], self.expected(cells, cell).max(1e-300));
            let information = expected * of.masses_of(cell_type).0;
            let doubt = self.shapes.get(cell_type).map_or(0.0, |shape| 1.0 / (shape + information));
            is_known(cell) * ((sizes[cell] / expected).clamp(0.1, 1e9).ln().powi(2) + doubt)
        };
        let to_shape =
            |variance: &f64| variance.max(TIGHTEST_SIZE.powi(2)).recip().max(VAGUE_SHAPE);
        self.shapes = type_ratios(cells, shape, square, is_known).iter().map(to_shape).collect();
    }
}

/// What the sizes that the user gave are good for.
#[derive(Clone, Copy, PartialEq)]
pub enum GivenSizes {
    /// There are none, or they may hold the leak themselves, as a total does.
    Unused,
    /// They are the cells' own: the totals exceed them beside other sources.
    Own,
    /// Expression cannot tell the sources apart, so they are all that can measure a leak.
    OnlyMeasure,
}

pub fn judge_sizes(evidence: &Evidence, totals: &[f64], distinctness: &[f64]) -> GivenSizes {
    let Evidence { shape, cells, contacts, .. } = evidence;
    if cells.given_sizes.is_none() || shape.n_sources == 0 {
        return GivenSizes::Unused;
    }
    let near = |cell: usize| {
        let is_known = f64::from(given_size(cells, cell) > 0.0);
        contacts[cell * shape.n_sources..][..shape.n_sources].iter().map(move |c| is_known * c[1])
    };
    let distinct = (0..totals.len()).map(|cell| {
        let of_type = &distinctness[cells.types[cell] * shape.n_sources..];
        near(cell).zip(of_type).map(|(contact, share)| contact * share).sum::<f64>()
    });
    let contacts: Vec<f64> = (0..totals.len()).map(|cell| near(cell).sum()).collect();

    let given = type_sums(cells, shape.n_types(), |cell| given_size(cells, cell));
    let unexplained = |values: &[f64]| -> Vec<f64> {
        let known = |cell: usize| if given_size(cells, cell) > 0.0 { values[cell] } else { 0.0 };
        let sums = type_sums(cells, shape.n_types(), known);
        let rate = |cell: usize| sums[cells.types[cell]] / given[cells.types[cell]].max(1e-300);
        (0..values.len()).map(|cell| known(cell) - rate(cell) * given_size(cells, cell)).collect()
    };
    let (x, y) = (unexplained(&contacts), unexplained(totals));
    // Only the totals themselves follow the totals far more closely than Poisson noise allows.
    if dot(&y, &y) < 0.1 * sum(totals) {
        return GivenSizes::Unused;
    }
    if distinct.sum::<f64>() < LOOK_ALIKE * sum(&contacts) {
        return GivenSizes::OnlyMeasure;
    }
    let score = dot(&x, &y);
    let variance: f64 = x.iter().zip(&y).map(|(x, y)| (x * y).powi(2)).sum();
    // The excess must be both clear and more than rounding.
    let is_clear = score > 3.0 * variance.sqrt();
    let is_large = score * sum(&contacts) > 1e-3 * dot(&x, &x) * sum(totals);
    if is_clear && is_large { GivenSizes::Own } else { GivenSizes::Unused }
}

pub fn type_ratios(
    cells: &Cells,
    shape: &Shape,
    above: impl Fn(usize) -> f64,
    below: impl Fn(usize) -> f64,
) -> Vec<f64> {
    let sums = type_sums(cells, shape.n_types(), above).into_iter();
    sums.zip(type_sums(cells, shape.n_types(), below)).map(|(a, b)| a / b.max(1e-300)).collect()
}

pub fn type_sums(cells: &Cells, n_types: usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; n_types];
    cells.types.iter().enumerate().for_each(|(cell, &cell_type)| sums[cell_type] += value(cell));
    sums
}

pub fn given_size(cells: &Cells, cell: usize) -> f64 {
    cells.given_sizes.map_or(0.0, |sizes| sizes[cell])
}
