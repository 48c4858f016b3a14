//! The prior of a cell's own size, and whether the sizes that the user gave can set it.

use super::contacts::ByScale;
use super::profiles::Profiles;
use super::{Cells, Shape};
use crate::math::simd::{dot, sum};

/// The shape of the prior of a size that is not given: it only keeps sizes above zero.
pub const VAGUE_SHAPE: f64 = 1.0;
/// A given size is taken to be right to within this coefficient of variation at best.
const TIGHTEST_SIZE: f64 = 0.03;

/// Each has an element per type.
#[derive(Default)]
pub struct SizePriors {
    pub means: Vec<f64>,
    /// Where the given sizes are trusted: the own size per unit of them, and the prior's shape.
    pub per_given: Vec<f64>,
    pub shapes: Vec<f64>,
}

impl SizePriors {
    /// The mean and the shape for one of `cells`.
    pub(super) fn of(&self, cells: &Cells, cell: usize) -> (f64, f64) {
        let cell_type = cells.types[cell];
        match self.per_given.get(cell_type).map(|rate| rate * given_size(cells, cell)) {
            Some(mean) if mean > 0.0 => (mean, self.shapes[cell_type]),
            _ => (self.means[cell_type], VAGUE_SHAPE),
        }
    }

    /// The spread of sizes around those given is found by EM, from that of the totals.
    pub(super) fn update(&mut self, cells: &Cells, sizes: &[f64], of: &Profiles, trusts: bool) {
        let n_types = of.own.len() / of.n_genes;
        let ratios = |above: &dyn Fn(usize) -> f64, below: &dyn Fn(usize) -> f64| -> Vec<f64> {
            let sums = type_sums(cells, n_types, above).into_iter();
            sums.zip(type_sums(cells, n_types, below)).map(|(a, b)| a / b.max(1e-300)).collect()
        };
        self.means = ratios(&|cell| sizes[cell], &|_| 1.0).iter().map(|m| m.max(1.0)).collect();
        if !trusts {
            return;
        }
        let is_known = |cell: usize| f64::from(given_size(cells, cell) > 0.0);
        self.per_given =
            ratios(&|cell| is_known(cell) * sizes[cell], &|cell| given_size(cells, cell));
        let square = |cell: usize| {
            let cell_type = cells.types[cell];
            let expected = (self.per_given[cell_type] * given_size(cells, cell)).max(1e-300);
            let information = expected * of.masses_of(cell_type).0;
            let doubt = self.shapes.get(cell_type).map_or(0.0, |shape| 1.0 / (shape + information));
            is_known(cell) * ((sizes[cell] / expected).clamp(0.1, 1e9).ln().powi(2) + doubt)
        };
        let shape = |variance: &f64| (1.0 / variance.max(TIGHTEST_SIZE.powi(2))).max(VAGUE_SHAPE);
        self.shapes = ratios(&square, &is_known).iter().map(shape).collect();
    }
}

/// Whether the given sizes are to be taken for the cells' own. They are if the totals exceed them
/// beside other sources. If not, they may hold the leak themselves, as a total over more genes does,
/// and are trusted only where expression cannot tell the sources apart.
pub fn are_own_sizes(
    cells: &Cells,
    shape: &Shape,
    totals: &[f64],
    contacts: &[ByScale],
    distinctness: &[f64],
) -> bool {
    if cells.given_sizes.is_none() || shape.n_sources == 0 {
        return false;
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
    if distinct.sum::<f64>() < 0.5 * sum(&contacts) {
        return true;
    }

    let given = type_sums(cells, shape.n_types(), |cell| given_size(cells, cell));
    let unexplained = |values: &[f64]| -> Vec<f64> {
        let known = |cell: usize| if given_size(cells, cell) > 0.0 { values[cell] } else { 0.0 };
        let sums = type_sums(cells, shape.n_types(), known);
        let rate = |cell: usize| sums[cells.types[cell]] / given[cells.types[cell]].max(1e-300);
        (0..values.len()).map(|cell| known(cell) - rate(cell) * given_size(cells, cell)).collect()
    };
    let (x, y) = (unexplained(&contacts), unexplained(totals));
    let score = dot(&x, &y);
    let variance: f64 = x.iter().zip(&y).map(|(x, y)| (x * y).powi(2)).sum();
    // The excess must be both clear and more than rounding.
    score > 3.0 * variance.sqrt() && score * sum(&contacts) > 1e-3 * dot(&x, &x) * sum(totals)
}

pub fn type_sums(cells: &Cells, n_types: usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; n_types];
    cells.types.iter().enumerate().for_each(|(cell, &cell_type)| sums[cell_type] += value(cell));
    sums
}

fn given_size(cells: &Cells, cell: usize) -> f64 {
    cells.given_sizes.map_or(0.0, |sizes| sizes[cell])
}
