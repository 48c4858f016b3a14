//! Vecchia's sparse approximation of a Gaussian process: in max-min order, each node is regressed
//! on its nearest earlier nodes. That gives a triangular `C` with precision `C'C`.

use super::matern::Matern;
use super::members_by_sample;
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::add_scaled;
use crate::spatial::ordering::{earlier_neighbors, max_min_order};
use crate::spatial::{Point, distance};
use crate::vectorized;

/// Added to each variance, since smooth kernels are singular to rounding at long ranges.
const JITTER: f64 = 1e-10;

pub struct Vecchia {
    pub points: Vec<Point>,
    /// Row `i` of `C` has nonzeros in the columns `columns[starts[i]..starts[i + 1]]`; `i` is last.
    starts: Vec<usize>,
    columns: Vec<u32>,
    /// The nodes, each after those it is regressed on.
    order: Vec<usize>,
}

/// `C` at one range, scaled to determinant 1.
pub struct Factor {
    pub values: Vec<f64>,
    /// The log marginal variance of the process that this scaled factor describes.
    pub log_variance: f64,
}

impl Vecchia {
    pub fn new(points: Vec<Point>, samples: &[usize], n_neighbors: usize) -> Self {
        let mut rows = vec![Vec::new(); points.len()];
        let mut order = Vec::with_capacity(points.len());
        for members in members_by_sample(samples) {
            let places =
                |nodes: &[usize]| nodes.iter().map(|&node| points[node]).collect::<Vec<_>>();
            let nodes: Vec<usize> =
                max_min_order(&places(&members)).into_iter().map(|index| members[index]).collect();
            for (&node, earlier) in
                nodes.iter().zip(earlier_neighbors(&places(&nodes), n_neighbors))
            {
                let neighbors = earlier.into_iter().map(|index| nodes[index as usize] as u32);
                rows[node] = neighbors.chain([node as u32]).collect();
            }
            order.extend(nodes);
        }
        let mut starts = vec![0];
        for row in &rows {
            starts.push(starts[starts.len() - 1] + row.len());
        }
        Self { points, starts, columns: rows.concat(), order }
    }

    pub fn n_values(&self) -> usize {
        self.columns.len()
    }

    /// The positions of each row's values.
    pub fn spans(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.starts.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// The columns of each row.
    pub fn rows(&self) -> impl Iterator<Item = &[u32]> {
        self.spans().map(|span| &self.columns[span])
    }

    /// Each node's distance to the nearest earlier node.
    pub fn gaps(&self) -> impl Iterator<Item = f64> {
        self.rows().filter_map(|row| {
            let (&node, earlier) = row.split_last()?;
            let gap =
                |&other: &u32| distance(self.points[node as usize], self.points[other as usize]);
            earlier.iter().map(gap).reduce(f64::min)
        })
    }

    /// A row of `C` is the last row of the inverse Cholesky factor of its nodes' correlations.
    pub fn factor(&self, kernel: Matern, range: f64) -> Factor {
        let longest = self.rows().map(<[u32]>::len).max().unwrap_or(0);
        let mut choleskys: Vec<_> = (0..=longest).map(DenseCholesky::new).collect();
        let mut correlations = vec![0.0; longest * longest];
        let mut values = vec![0.0; self.n_values()];
        let mut log_diagonal = 0.0;
        for (span, row) in self.spans().zip(self.rows()) {
            let size = row.len();
            for (j, &first) in row.iter().enumerate() {
                correlations[j * size + j] = 1.0 + JITTER;
                for (i, &second) in row.iter().enumerate().skip(j + 1) {
                    let gap = distance(self.points[first as usize], self.points[second as usize]);
                    correlations[j * size + i] = kernel.correlation(gap / range);
                }
            }
            let cholesky = &mut choleskys[size];
            cholesky.factorize(&correlations[..size * size]).expect("the jitter keeps it definite");
            let values = &mut values[span];
            values[size - 1] = 1.0;
            cholesky.color(values);
            log_diagonal += values[size - 1].ln();
        }
        let log_scale = log_diagonal / self.points.len() as f64;
        let shrink = (-log_scale).exp();
        values.iter_mut().for_each(|value| *value *= shrink);
        Factor { values, log_variance: 2.0 * log_scale }
    }

    /// Replaces each vector `r` by `C'^-1 r`. They are interleaved: first all values of node 0.
    pub fn solve_transposed(&self, values: &[f64], vectors: &mut [f64]) {
        let width = vectors.len() / self.points.len();
        let mut solved = vec![0.0; width];
        vectorized!(for &node in self.order.iter().rev() {
            let (start, last) = (self.starts[node], self.starts[node + 1] - 1);
            let inverse = values[last].recip();
            for (value, solved) in vectors[node * width..].iter_mut().zip(&mut solved) {
                *value *= inverse;
                *solved = *value;
            }
            for (&column, value) in self.columns[start..last].iter().zip(&values[start..last]) {
                add_scaled(&mut vectors[column as usize * width..], -value, &solved);
            }
        });
    }
}
