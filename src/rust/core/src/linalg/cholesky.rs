//! Multifrontal Cholesky factors on tiles.

use std::ops::Range;

use pulp::{Simd, WithSimd};
use rayon::prelude::*;

use super::fronts::Front;
use super::sparse::Pattern;
use super::substitution::Substitution;
use super::tile::{AREA, PLAIN, SIDE, SUBTRACT, TRANSPOSED, Tile, Tiles, ZERO};
use super::tile::{inverse_root, product, products, triangle};
use crate::batch::leave_if_stopped;
use crate::error::Failure;
use crate::math::slices::cut_out;

/// `A = L L'` for a matrix on a pattern, with storage that is reused.
pub struct SparseCholesky<'a> {
    pub(super) pattern: &'a Pattern,
    /// In place of each diagonal tile of `L` stands its transposed inverse.
    pub(super) factor: Tiles,
    spare: Vec<Tiles>,
    scratch: Tiles,
}

impl<'a> SparseCholesky<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        let (fronts, mut factor) = (&pattern.plan.fronts, Tiles::default());
        factor.reserve(fronts.last().map_or(0, |front| front.factor.end));
        Self { pattern, factor, spare: Vec::new(), scratch: Tiles::default() }
    }

    /// Idle threads take subtrees. Their results are added in the same order in any case.
    pub fn factorize(&mut self, values: &[f64]) -> Result<(), Failure> {
        leave_if_stopped();
        let (pattern, fronts) = (self.pattern, &self.pattern.plan.fronts);
        let ascend = |fronts, done: Vec<_>, factor: &mut [Tile], spare: &mut Vec<Tiles>| {
            pulp::Arch::new().dispatch(Ascent { pattern, values, fronts, done, factor, spare })
        };
        let tasks = pattern.plan.shared_tasks();
        let spans = tasks
            .iter()
            .map(|task| fronts[task.start].factor.start..fronts[task.end - 1].factor.end);
        let parts = tasks.par_iter().zip(cut_out(&mut self.factor, spans)).rev();
        let done = parts.map_init(Vec::new, |spare, (task, factor)| {
            ascend(task.clone(), Vec::new(), factor, spare).map(|root| (task.clone(), root))
        });
        let done = done.collect::<Result<_, _>>()?;
        let root = ascend(0..fronts.len(), done, &mut self.factor, &mut self.spare)?;
        self.spare.push(root);
        Ok(())
    }

    pub fn log_determinant(&self) -> f64 {
        let roots = self.pattern.plan.fronts.iter().flat_map(|front| {
            (0..front.own_tiles()).map(|j| &self.factor[front.factor.start + triangle(j) + j])
        });
        // A product of four is far from overflow, and saves three logarithms.
        let log =
            |root: &Tile, steps: Range<usize>| steps.map(|k| root[k][k]).product::<f64>().ln();
        -2.0 * roots.map(|root| log(root, 0..4) + log(root, 4..SIDE)).sum::<f64>()
    }

    /// Replaces each column `b` by `A^-1 b`.
    pub fn solve(&mut self, columns: &mut [f64]) {
        for columns in columns.chunks_mut(SIDE * self.pattern.size()) {
            let (pattern, factor, scratch) = (self.pattern, &self.factor[..], &mut self.scratch);
            pulp::Arch::new().dispatch(Substitution { pattern, factor, columns, scratch });
        }
    }
}

/// A walk up whole subtrees, which returns the last front.
struct Ascent<'a> {
    pattern: &'a Pattern,
    values: &'a [f64],
    fronts: Range<usize>,
    /// Subtrees that are already factorized, last first, with their last fronts.
    done: Vec<(Range<usize>, Tiles)>,
    /// From the first front's first tile.
    factor: &'a mut [Tile],
    spare: &'a mut Vec<Tiles>,
}

impl Ascent<'_> {
    /// A front that holds its entries of the matrix, and ones on the diagonal of its padding.
    #[inline(always)]
    fn load(&mut self, front: &Front) -> Tiles {
        let (mut tiles, len) = (self.spare.pop().unwrap_or_default(), triangle(front.height()));
        tiles.reserve(len);
        tiles[..len].fill(ZERO);
        let (span, all) =
            (self.pattern.positions(front), tiles.as_flattened_mut().as_flattened_mut());
        for (&place, &value) in self.pattern.places[span.clone()].iter().zip(&self.values[span]) {
            all[place as usize] = value;
        }
        for padding in front.columns.len()..front.own_tiles() * SIDE {
            tiles[triangle(front.own_tiles()) - 1][padding % SIDE][padding % SIDE] = 1.0;
        }
        tiles
    }
}

impl WithSimd for Ascent<'_> {
    type Output = Result<Tiles, Failure>;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> Self::Output {
        let plan = &self.pattern.plan;
        let (mut open, first) = (Vec::new(), self.fronts.start);
        while let Some(mut index) = self.fronts.next() {
            let done = self.done.pop_if(|(task, _)| task.start == index);
            let is_shared = done.is_some();
            let tiles = if let Some((task, tiles)) = done {
                (index, self.fronts.start) = (task.end - 1, task.end);
                tiles
            } else {
                let front = &plan.fronts[index];
                let mut tiles = if front.has_children {
                    open.pop().expect("its first child opened it")
                } else {
                    self.load(front)
                };
                let factor =
                    &mut self.factor[front.factor.start - plan.fronts[first].factor.start..];
                eliminate(simd, front, &mut tiles, factor).ok_or(Failure::Singular)?;
                tiles
            };
            if self.fronts.is_empty() {
                return Ok(tiles);
            }
            let front = &plan.fronts[index];
            if let Some(parent) = front.parent {
                if front.is_first_child {
                    open.push(self.load(&plan.fronts[parent]));
                }
                let parent = open.last_mut().expect("the first child opened it");
                scatter(front, &plan.in_parent[front.below.clone()], &tiles, parent);
            }
            if !is_shared {
                self.spare.push(tiles);
            }
        }
        Ok(Tiles::default())
    }
}

/// Writes the front's columns of the factor, and leaves in `tiles` what remains of the rows below.
#[inline(always)]
fn eliminate(
    simd: impl Simd,
    front: &Front,
    tiles: &mut [Tile],
    factor: &mut [Tile],
) -> Option<()> {
    let (own, height) = (front.own_tiles(), front.height());
    for j in 0..own {
        let pivot_row = front.row_start(j);
        for i in j..height {
            let row = front.row_start(i);
            let pairs = factor[row..][..j].iter().zip(&factor[pivot_row..][..j]);
            let rest = products::<SUBTRACT, TRANSPOSED>(simd, &tiles[triangle(i) + j], pairs);
            factor[row + j] = if i == j {
                inverse_root(simd, rest)?
            } else {
                product::<PLAIN>(simd, &rest, &factor[pivot_row + j])
            };
        }
    }
    let rows = || factor[triangle(own)..].chunks_exact(own);
    for (i, row) in (own..height).zip(rows()) {
        for (tile, other) in tiles[triangle(i) + own..triangle(i + 1)].iter_mut().zip(rows()) {
            *tile = products::<SUBTRACT, TRANSPOSED>(simd, tile, row.iter().zip(other));
        }
    }
    Some(())
}

/// Adds what remains of a front to the `rows` of its parent's. Its padding adds zeros.
#[inline(never)]
fn scatter(front: &Front, rows: &[u32], tiles: &[Tile], parent: &mut [Tile]) {
    let (parent, own) = (parent.as_flattened_mut().as_flattened_mut(), front.own_tiles());
    for (i, block) in rows.as_chunks::<SIDE>().0.iter().enumerate() {
        let starts = block.map(|i| triangle(i as usize / SIDE) * AREA + i as usize % SIDE);
        let (diagonal, left) =
            tiles[triangle(own + i) + own..][..=i].split_last().expect("i + 1 tiles");
        for (column, &j) in left.as_flattened().iter().zip(rows) {
            for (value, start) in column.iter().zip(starts) {
                parent[start + j as usize * SIDE] += value;
            }
        }
        for (c, (column, &j)) in diagonal.iter().zip(block).enumerate() {
            for (value, start) in column.iter().zip(starts).skip(c) {
                parent[start + j as usize * SIDE] += value;
            }
        }
    }
}
