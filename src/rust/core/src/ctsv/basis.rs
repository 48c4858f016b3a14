//! The functions of position from which every tested pattern and every fitted surface is made.
//!
//! They are known at nodes. A node is a spot, or in a large sample a square of spots, so that the
//! work on the basis does not grow with the spots.

use std::ops::Range;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::solvers::{Llt, Solve};
use faer::{Accum, Col, ColRef, Mat, MatRef, Par, Side};

use crate::error::Failure;

/// Keeps the projection on overlapping bumps stable, in units of one node.
const PROJECTION_RIDGE: f64 = 1e-4;

/// What R describes. Matrices are stored by column.
pub struct Shapes<'a> {
    /// For each spot, its node.
    pub nodes: Vec<usize>,
    /// Nodes by functions: a constant, then the `plane`, then the `bumps`, then any others.
    pub values: &'a [f64],
    pub plane: Range<usize>,
    pub bumps: Range<usize>,
    pub patterns: Vec<Pattern<'a>>,
}

pub struct Pattern<'a> {
    /// Functions by columns: the pattern's columns are the basis times this.
    pub coefficients: &'a [f64],
    /// Test only the first column, given the others, and count it towards this axis.
    pub axis: Option<usize>,
    /// Its weight in the p-value for any pattern.
    pub weight: f64,
    /// The share of the level that goes to a rise. Only a pattern of one column departs from 0.5.
    pub upward: f64,
}

pub struct Basis<'a> {
    pub shapes: &'a Shapes<'a>,
    pub values: MatRef<'a, f64>,
    /// Each pattern's coefficients, and its columns at the nodes.
    pub patterns: Vec<(MatRef<'a, f64>, Mat<f64>)>,
    products: Llt<f64>,
}

impl<'a> Basis<'a> {
    pub fn new(shapes: &'a Shapes<'a>) -> Result<Self, Failure> {
        let n_nodes = shapes.nodes.iter().max().map_or(1, |last| last + 1);
        let values = by_column(shapes.values, n_nodes);
        let patterns = shapes.patterns.iter().map(|pattern| {
            let coefficients = by_column(pattern.coefficients, values.ncols());
            (coefficients, values * coefficients)
        });
        let products = factor(values.transpose() * values, |_| PROJECTION_RIDGE)?;
        Ok(Self { shapes, values, patterns: patterns.collect(), products })
    }

    pub fn width(&self) -> usize {
        self.values.ncols()
    }

    /// For each node, the sum of `left * right` over its spots.
    pub fn gather(&self, left: &[f64], right: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.values.nrows()];
        for (&node, (left, right)) in self.shapes.nodes.iter().zip(left.iter().zip(right)) {
            sums[node] += left * right;
        }
        sums
    }

    /// `B' sums`
    pub fn products(&self, sums: &[f64]) -> Col<f64> {
        self.values.transpose() * ColRef::from_slice(sums)
    }

    /// `B' diag(sums) B`
    pub fn gram(&self, sums: &[f64]) -> Mat<f64> {
        let scaled = ColRef::from_slice(sums).as_diagonal() * self.values;
        let mut gram = Mat::zeros(self.width(), self.width());
        let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        let left = self.values.transpose();
        matmul(&mut gram, lower, Accum::Replace, left, full, &scaled, full, 1.0, Par::Seq);
        Mat::from_fn(self.width(), self.width(), |i, j| gram[(i.max(j), i.min(j))])
    }

    /// The surface with these coefficients, at the nodes.
    pub fn surface(&self, coefficients: ColRef<f64>) -> Col<f64> {
        self.values * coefficients
    }

    /// The coefficients of the surface that is nearest to `values` at the nodes.
    pub fn project(&self, values: &[f64]) -> Col<f64> {
        self.products.solve(self.products(values))
    }
}

fn by_column(values: &[f64], n_rows: usize) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, n_rows, values.len() / n_rows)
}

/// The Cholesky factor of `matrix` with `ridge(index)` added to its diagonal.
pub fn factor(mut matrix: Mat<f64>, ridge: impl Fn(usize) -> f64) -> Result<Llt<f64>, Failure> {
    (0..matrix.nrows()).for_each(|index| matrix[(index, index)] += ridge(index));
    matrix.llt(Side::Lower).map_err(|_| Failure::Singular)
}
