//! Vecchia's sparse approximation of a Gaussian process: in max-min order, each node is regressed
//! on its nearest earlier nodes. That gives a triangular `C` with precision `C'C`.

use std::ops::Range;

use rayon::prelude::*;

use super::matern::Matern;
use crate::batch::leave_if_stopped;
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::add_scaled;
use crate::spatial::kmeans::kmeans;
use crate::spatial::ordering::{earlier_neighbors, max_min_order};
use crate::spatial::{Point, distance, members_by_code};
use crate::vectorized;

/// Added to each variance, since smooth kernels are singular to rounding at long ranges.
const JITTER: f64 = 1e-10;
/// The nodes in a tile, and all nodes per node of the coarse net. Each tiling moves estimates by
/// about 0.02 SE, which is as much as a change of two in the number of neighbors does.
const TILINGS: [(usize, usize); 3] = [(500, 5), (20_000, 14), (50_000, 80)];
/// Rows in one parallel task.
const ROWS_PER_TASK: usize = 2048;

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

/// A sample's nodes, in max-min order, cut into compact tiles. Across a border, a node may be
/// regressed only on the first nodes, which form a coarser net over the whole sample. The process
/// stays correlated across borders, but they separate the graph with far fewer nodes, and so the
/// cost of a Cholesky factor grows about in proportion to the nodes.
struct Tiling {
    tile: Vec<usize>,
    n_coarse: usize,
}

impl Tiling {
    fn of(ordered: &[Point], n_neighbors: usize) -> Vec<Self> {
        let tiling = |(tile_size, thinning): (usize, usize)| {
            let mut tile = vec![0; ordered.len()];
            let n_tiles = (ordered.len() + tile_size / 2) / tile_size;
            let tiles = (n_tiles > 1).then(|| kmeans(ordered, n_tiles, 1.0))?;
            for (index, members) in tiles.iter().enumerate() {
                members.iter().for_each(|&member| tile[member] = index);
            }
            Some(Self { tile, n_coarse: (ordered.len() / thinning).max(n_neighbors) })
        };
        TILINGS.into_iter().filter_map(tiling).collect()
    }

    fn allows(&self, node: usize, other: usize) -> bool {
        other < self.n_coarse || self.tile[node] == self.tile[other]
    }
}

impl Vecchia {
    pub fn new(points: Vec<Point>, samples: &[usize], n_neighbors: usize, tiled: bool) -> Self {
        let by_sample = members_by_code(samples).into_par_iter().map(|members| {
            let places =
                |nodes: &[usize]| nodes.iter().map(|&node| points[node]).collect::<Vec<_>>();
            let nodes: Vec<usize> =
                max_min_order(&places(&members)).into_iter().map(|index| members[index]).collect();
            let places = places(&nodes);
            let tilings = if tiled { Tiling::of(&places, n_neighbors) } else { Vec::new() };
            let allowed = |node, other| tilings.iter().all(|tiling| tiling.allows(node, other));
            (earlier_neighbors(&places, n_neighbors, allowed), nodes)
        });
        let mut rows = vec![Vec::new(); points.len()];
        let mut order = Vec::with_capacity(points.len());
        for (neighbors, nodes) in by_sample.collect::<Vec<_>>() {
            for (&node, mut row) in nodes.iter().zip(neighbors) {
                row.iter_mut().for_each(|index| *index = nodes[*index as usize] as u32);
                row.push(node as u32);
                rows[node] = row;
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
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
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

    pub fn factor(&self, kernel: Matern, range: f64) -> Factor {
        let tasks = self.starts[..self.points.len()].par_chunks(ROWS_PER_TASK).enumerate();
        let parts = tasks.map(|(task, rows)| {
            let first = task * ROWS_PER_TASK;
            self.factor_rows(first..first + rows.len(), kernel, range)
        });
        let mut values = parts.collect::<Vec<_>>().concat();
        let log_diagonal: f64 = self.spans().map(|span| values[span.end - 1].ln()).sum();
        let log_scale = log_diagonal / self.points.len() as f64;
        let shrink = (-log_scale).exp();
        values.iter_mut().for_each(|value| *value *= shrink);
        Factor { values, log_variance: 2.0 * log_scale }
    }

    /// A row of `C` is the last row of the inverse Cholesky factor of its nodes' correlations.
    fn factor_rows(&self, nodes: Range<usize>, kernel: Matern, range: f64) -> Vec<f64> {
        leave_if_stopped();
        let rows = || nodes.clone().map(|i| &self.columns[self.starts[i]..self.starts[i + 1]]);
        let longest = rows().map(<[u32]>::len).max().unwrap_or(0);
        let mut choleskys: Vec<_> = (0..=longest).map(DenseCholesky::new).collect();
        let mut correlations = vec![0.0; longest * longest];
        let mut values = Vec::with_capacity(self.starts[nodes.end] - self.starts[nodes.start]);
        for row in rows() {
            let (size, start) = (row.len(), values.len());
            for (j, &first) in row.iter().enumerate() {
                correlations[j * size + j] = 1.0 + JITTER;
                for (i, &second) in row.iter().enumerate().skip(j + 1) {
                    let gap = distance(self.points[first as usize], self.points[second as usize]);
                    correlations[j * size + i] = kernel.correlation(gap / range);
                }
            }
            let cholesky = &mut choleskys[size];
            cholesky.factorize(&correlations[..size * size]).expect("the jitter keeps it definite");
            values.extend((1..=size).map(|place| f64::from(place == size)));
            cholesky.color(&mut values[start..]);
        }
        values
    }

    /// Replaces each vector `r` by `C'^-1 r`. They are interleaved: first all values of node 0.
    pub fn solve_transposed(&self, values: &[f64], vectors: &mut [f64]) {
        let width = vectors.len() / self.points.len();
        let mut first = 0;
        while first < width {
            let vectors = &mut vectors[first..];
            first += vectorized!(match width - first {
                8.. => self.substitute::<8>(values, vectors, width),
                4.. => self.substitute::<4>(values, vectors, width),
                2.. => self.substitute::<2>(values, vectors, width),
                _ => self.substitute::<1>(values, vectors, width),
            });
        }
    }

    /// Solves for the first `LANES` of `width` vectors, and returns that number.
    #[inline(always)]
    fn substitute<const LANES: usize>(
        &self,
        values: &[f64],
        vectors: &mut [f64],
        width: usize,
    ) -> usize {
        for &node in self.order.iter().rev() {
            let (start, last) = (self.starts[node], self.starts[node + 1] - 1);
            let own = &mut vectors[node * width..][..LANES];
            let solved: [f64; LANES] = std::array::from_fn(|lane| own[lane] / values[last]);
            own.copy_from_slice(&solved);
            for (&column, value) in self.columns[start..last].iter().zip(&values[start..last]) {
                add_scaled(&mut vectors[column as usize * width..][..LANES], -value, &solved);
            }
        }
        LANES
    }
}
