//! Effects per level of a grouping factor, as in `(1 + x | group)`.
//!
//! The `q` effects of a level have precision `T' D^-1 T`, with `T` unit lower triangular. The
//! parameters are the diagonal of `D`, then the entries of `T` below its diagonal, by row. A
//! singular covariance is then just a variance at zero.

use faer::Mat;

use super::{Loading, Precision, RandomEffect, Start};
use crate::error::{Error, Result};
use crate::linalg::dense::{DenseCholesky, gram};
use crate::linalg::sparse::Entry;
use crate::math::parameter::Parameter;

pub struct Grouped {
    groups: Vec<usize>,
    n_levels: usize,
    width: usize,
    /// The covariates, made orthonormal so that one start and one bound suit any unit.
    covariates: Vec<Vec<f64>>,
    /// Factor of the given covariates' mean products.
    basis: DenseCholesky,
    entries: Vec<Entry>,
}

/// Row and column of each entry of a lower triangle, by row.
fn triangle(width: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..width).flat_map(|row| (0..=row).map(move |column| (row, column)))
}

impl Grouped {
    /// `values` is cells by `q`, stored by column.
    pub fn new(groups: Vec<usize>, values: &[f64]) -> Result<Self> {
        let n_cells = groups.len();
        let mut covariates: Vec<_> = values.chunks_exact(n_cells).map(<[f64]>::to_vec).collect();
        let width = covariates.len();
        let products: Vec<f64> = gram(&covariates).iter().map(|sum| sum / n_cells as f64).collect();
        let basis = DenseCholesky::of(&products)
            .map_err(|_| Error::Invalid("The slopes of a random term are collinear.".into()))?;
        let mut by_cell: Vec<f64> =
            (0..n_cells).flat_map(|cell| covariates.iter().map(move |x| x[cell])).collect();
        basis.whiten(&mut by_cell);
        for (index, value) in by_cell.into_iter().enumerate() {
            covariates[index % width][index / width] = value;
        }
        let n_levels = groups.iter().max().map_or(0, |last| last + 1);
        let block = |level: usize| {
            triangle(width).map(move |(a, b)| [a, b].map(|index| (level * width + index) as u32))
        };
        let entries = (0..n_levels).flat_map(block).collect();
        Ok(Self { groups, n_levels, width, covariates, basis, entries })
    }

    pub fn intercepts(groups: Vec<usize>) -> Result<Self> {
        let ones = vec![1.0; groups.len()];
        Self::new(groups, &ones)
    }

    /// Takes a level's effects to those of the covariates as given.
    pub fn basis(&self) -> Mat<f64> {
        let mut basis = Mat::identity(self.width, self.width);
        (0..self.width).for_each(|k| self.basis.color(basis.col_as_slice_mut(k)));
        basis
    }

    fn transform(theta: &[f64], width: usize, row: usize, column: usize) -> f64 {
        match row.cmp(&column) {
            std::cmp::Ordering::Less => 0.0,
            std::cmp::Ordering::Equal => 1.0,
            std::cmp::Ordering::Greater => theta[width + row * (row - 1) / 2 + column],
        }
    }

    /// Replaces each level's `r` by `D^1/2 T'^-1 r`, whose squared length is `r' Q^-1 r`.
    fn whiten(&self, theta: &[f64], vector: &mut [f64]) {
        let scales: Vec<f64> = theta[..self.width].iter().map(|variance| variance.sqrt()).collect();
        for level in vector.chunks_exact_mut(self.width) {
            for row in (0..self.width).rev() {
                for column in 0..row {
                    level[column] -= Self::transform(theta, self.width, row, column) * level[row];
                }
                level[row] *= scales[row];
            }
        }
    }
}

impl RandomEffect for Grouped {
    fn size(&self) -> usize {
        self.n_levels * self.width
    }

    fn loadings(&self) -> Vec<Loading> {
        let loading = |(index, values): (usize, &Vec<f64>)| Loading {
            effects: self.groups.iter().map(|level| (level * self.width + index) as u32).collect(),
            values: values.iter().any(|&value| value != 1.0).then(|| values.clone()),
        };
        self.covariates.iter().enumerate().map(loading).collect()
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn start(&self, start: Start) -> Vec<Parameter> {
        let variance = Parameter::variance(start.variance / self.width as f64, start.unit);
        let mut parameters = vec![variance; self.width];
        parameters.resize(self.width * (self.width + 1) / 2, Parameter::signed(0.0, 300.0));
        parameters
    }

    fn precision(&self, theta: &[f64], out: &mut Precision) {
        let width = self.width;
        let t = |row, column| Self::transform(theta, width, row, column);
        let repeat = |out: &mut [f64], entry: &dyn Fn(usize, usize) -> f64| {
            let block: Vec<f64> = triangle(width).map(|(a, b)| entry(a, b)).collect();
            out.iter_mut().zip(block.iter().cycle()).for_each(|(out, value)| *out = *value);
        };
        repeat(&mut out.values, &|a, b| (0..width).map(|k| t(k, a) * t(k, b) / theta[k]).sum());
        out.log_determinant = 0.0;
        for (k, variance) in theta[..width].iter().enumerate() {
            repeat(&mut out.slopes[k], &|a, b| -t(k, a) * t(k, b) / (variance * variance));
            out.log_determinant -= self.n_levels as f64 * variance.ln();
            out.log_determinant_slopes[k] = -(self.n_levels as f64) / variance;
        }
        let below = triangle(width).filter(|(row, column)| row != column);
        for (slopes, (row, column)) in out.slopes[width..].iter_mut().zip(below) {
            let half = |a, b| if a == column { t(row, b) / theta[row] } else { 0.0 };
            repeat(slopes, &|a, b| half(a, b) + half(b, a));
        }
    }

    fn pull_products(&self, theta: &[f64], _: &Precision, _: &[f64], pulls: &[&[f64]]) -> Vec<f64> {
        let mut whitened: Vec<Vec<f64>> = pulls.iter().map(|pull| pull.to_vec()).collect();
        whitened.iter_mut().for_each(|pull| self.whiten(theta, pull));
        gram(&whitened)
    }

    fn describe(&self, theta: &[f64]) -> Vec<f64> {
        let whitened_axis = |index: usize| {
            let mut axis = vec![0.0; self.width];
            axis[index] = 1.0;
            self.basis.whiten(&mut axis);
            self.whiten(theta, &mut axis);
            axis
        };
        gram(&(0..self.width).map(whitened_axis).collect::<Vec<_>>())
    }
}
