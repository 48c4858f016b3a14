//! Vecchia's sparse approximation of a Gaussian process: in max-min order, each node is regressed
//! on its nearest earlier nodes. That gives a triangular `C` with precision `C'C`.

use std::ops::Range;

use rayon::prelude::*;

use super::matern::Matern;
use super::tiling::Tiling;
use crate::batch::leave_if_stopped;
use crate::math::simd::{add_scaled, ln, sum_by};
use crate::spatial::ordering::{earlier_neighbors, max_min_order};
use crate::spatial::{Point, distance, members_by_code, squared_distance};
use crate::vectorized;

/// Added to each variance, since smooth kernels are singular to rounding at long ranges.
const JITTER: f64 = 1e-10;
/// Rows in one parallel task, and rows that are computed side by side in vectors.
const ROWS_PER_TASK: usize = 2048;
const LANES: usize = 8;

pub struct Vecchia {
    pub points: Vec<Point>,
    /// Row `i` of `C` has nonzeros in the columns `columns[starts[i]..starts[i + 1]]`, of which the
    /// last is the row's own node. It comes after the rows of the others.
    starts: Vec<usize>,
    columns: Vec<u32>,
}

/// `C` at one range, scaled to determinant 1.
pub struct Factor {
    pub values: Vec<f64>,
    /// The log marginal variance of the process that this scaled factor describes.
    pub log_variance: f64,
}

impl Vecchia {
    /// With `tiled_for`, the field's kernel, the links are limited by a [`Tiling`].
    pub fn new(
        points: Vec<Point>,
        samples: &[usize],
        n_neighbors: usize,
        tiled_for: Option<Matern>,
    ) -> Self {
        let by_sample = members_by_code(samples).into_par_iter().map(|members| {
            let places =
                |nodes: &[usize]| nodes.iter().map(|&node| points[node]).collect::<Vec<_>>();
            let nodes: Vec<usize> =
                max_min_order(&places(&members)).into_iter().map(|index| members[index]).collect();
            let places = places(&nodes);
            let tiling =
                tiled_for.map(|kernel| Tiling::new(&places, n_neighbors, kernel.smoothness));
            let allowed =
                |node, other| tiling.as_ref().is_none_or(|tiling| tiling.allows(node, other));
            (earlier_neighbors(&places, n_neighbors, allowed), nodes)
        });
        let mut rows = vec![None; points.len()];
        for (neighbors, nodes) in by_sample.collect::<Vec<_>>() {
            for (&node, mut row) in nodes.iter().zip(neighbors) {
                row.iter_mut().for_each(|index| *index = nodes[*index as usize] as u32);
                rows[node] = Some(row);
            }
        }
        // The rows keep the order of the nodes as far as they can, so that a pass stays in the cache.
        let (mut starts, mut columns) = (vec![0], Vec::new());
        let mut pending: Vec<u32> = (0..points.len() as u32).rev().collect();
        while let Some(&node) = pending.last() {
            let mut earlier = rows[node as usize].iter().flatten();
            if let Some(&other) = earlier.find(|&&other| rows[other as usize].is_some()) {
                pending.push(other);
                continue;
            }
            pending.pop();
            if let Some(row) = rows[node as usize].take() {
                columns.extend(row);
                columns.push(node);
                starts.push(columns.len());
            }
        }
        Self { points, starts, columns }
    }

    pub fn n_values(&self) -> usize {
        self.columns.len()
    }

    /// The positions of each row's values.
    #[inline(always)]
    pub fn spans(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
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

    /// The diagonal of the matrix with these `values`.
    pub fn diagonal(&self, values: &[f64]) -> Vec<f64> {
        self.spans().map(|span| values[span.end - 1]).collect()
    }

    pub fn factor(&self, kernel: Matern, range: f64) -> Factor {
        let spans: Vec<_> = self.spans().collect();
        let parts = spans.par_chunks(ROWS_PER_TASK).map(|spans| {
            leave_if_stopped();
            let (mut values, mut scratch) = (Vec::new(), Vec::new());
            for spans in spans.chunks(LANES) {
                vectorized!(self.push_rows(spans, kernel, range, &mut scratch, &mut values));
            }
            values
        });
        let mut values = parts.collect::<Vec<_>>().concat();
        let diagonal = self.diagonal(&values);
        let log_scale = vectorized!(sum_by(
            [&diagonal],
            #[inline(always)]
            |[x]| ln(x)
        )) / diagonal.len() as f64;
        let shrink = (-log_scale).exp();
        values.iter_mut().for_each(|value| *value *= shrink);
        Factor { values, log_variance: 2.0 * log_scale }
    }

    /// A row of `C` is the last row of the inverse Cholesky factor of its nodes' correlations. Each
    /// lane holds one lower triangle, by row; a shorter one is led by nodes that are independent.
    #[inline(always)]
    fn push_rows(
        &self,
        spans: &[Range<usize>],
        kernel: Matern,
        range: f64,
        scratch: &mut Vec<[f64; LANES]>,
        values: &mut Vec<f64>,
    ) {
        const FAR: f64 = 1e4;
        let size = spans.iter().map(Range::len).max().unwrap_or(0);
        let at = |i: usize, j: usize| i * (i + 1) / 2 + j;
        scratch.clear();
        scratch.resize(at(size, size), [(FAR * range).powi(2); LANES]);
        let (lower, work) = scratch.split_at_mut(at(size, 0));
        for (lane, span) in spans.iter().enumerate() {
            let (nodes, first) = (&self.columns[span.clone()], size - span.len());
            for (i, &node) in nodes.iter().enumerate() {
                for (entry, &other) in lower[at(first + i, first)..].iter_mut().zip(&nodes[..i]) {
                    entry[lane] =
                        squared_distance(self.points[node as usize], self.points[other as usize]);
                }
            }
        }
        kernel.correlate(lower.as_flattened_mut(), range);

        // L D L', with the reciprocals of D on the diagonal and each row of L D passing through `work`.
        for i in 0..size {
            let (done, row) = lower.split_at_mut(at(i, 0));
            let mut pivot = [1.0 + JITTER; LANES];
            for j in 0..i {
                let (earlier, mut rest) = (&done[at(j, 0)..=at(j, j)], row[j]);
                for (a, b) in work.iter().zip(&earlier[..j]) {
                    rest = less_product(rest, a, b);
                }
                work[j] = rest;
                row[j] = std::array::from_fn(|lane| rest[lane] * earlier[j][lane]);
                pivot = less_product(pivot, &rest, &row[j]);
            }
            row[i] = pivot.map(f64::recip);
        }
        work.fill([0.0; LANES]);
        work[size - 1] = lower[at(size, 0) - 1].map(f64::sqrt);
        for i in (1..size).rev() {
            let solved = work[i];
            for (rest, entry) in work.iter_mut().zip(&lower[at(i, 0)..at(i, i)]) {
                *rest = less_product(*rest, entry, &solved);
            }
        }
        for (lane, span) in spans.iter().enumerate() {
            values.extend(work[size - span.len()..].iter().map(|lanes| lanes[lane]));
        }
    }

    /// `out += scale * A' B x`, where `A` and `B` have the pattern of `C`.
    pub fn add_cross_times(&self, [a, b]: [&[f64]; 2], scale: f64, x: &[f64], out: &mut [f64]) {
        for span in self.spans() {
            let columns = &self.columns[span.clone()];
            let terms = columns.iter().zip(&b[span.clone()]);
            let image = scale * terms.map(|(&j, value)| value * x[j as usize]).sum::<f64>();
            for (&j, value) in columns.iter().zip(&a[span]) {
                out[j as usize] += value * image;
            }
        }
    }

    /// `A x` and `B x` for each of the `vectors`, where `A` and `B` have the pattern of `C`.
    pub fn both_times(&self, [a, b]: [&[f64]; 2], vectors: &[&[f64]]) -> Vec<[Vec<f64>; 2]> {
        const WIDTH: usize = 4;
        let mut images = Vec::new();
        for vectors in vectors.chunks(WIDTH) {
            let row =
                |j: usize| std::array::from_fn(|lane| vectors.get(lane).map_or(0.0, |x| x[j]));
            let x: Vec<[f64; WIDTH]> = (0..self.points.len()).map(row).collect();
            let mut sums = vec![[[0.0; WIDTH]; 2]; x.len()];
            vectorized!(for (span, out) in self.spans().zip(&mut sums) {
                let (mut sums, values) = (*out, a[span.clone()].iter().zip(&b[span.clone()]));
                for (&j, (&a, &b)) in self.columns[span].iter().zip(values) {
                    add_scaled(&mut sums[0], a, &x[j as usize]);
                    add_scaled(&mut sums[1], b, &x[j as usize]);
                }
                *out = sums;
            });
            let image =
                |lane: usize| [0, 1].map(|k| sums.iter().map(|sums| sums[k][lane]).collect());
            images.extend((0..vectors.len()).map(image));
        }
        images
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

    /// Solves for the first `N` of `width` vectors, and returns that number.
    #[inline(always)]
    fn substitute<const N: usize>(
        &self,
        values: &[f64],
        vectors: &mut [f64],
        width: usize,
    ) -> usize {
        for span in self.spans().rev() {
            let (start, last) = (span.start, span.end - 1);
            let own = &mut vectors[self.columns[last] as usize * width..][..N];
            let reciprocal = values[last].recip();
            let solved: [f64; N] = std::array::from_fn(|lane| own[lane] * reciprocal);
            own.copy_from_slice(&solved);
            for (&column, value) in self.columns[start..last].iter().zip(&values[start..last]) {
                add_scaled(&mut vectors[column as usize * width..][..N], -value, &solved);
            }
        }
        N
    }
}

/// `from - a * b` in each lane.
#[inline(always)]
fn less_product(mut from: [f64; LANES], a: &[f64; LANES], b: &[f64; LANES]) -> [f64; LANES] {
    for lane in 0..LANES {
        from[lane] -= a[lane] * b[lane];
    }
    from
}
