//! Multifrontal Cholesky factors on tiles, and solves with them.

use std::ops::Range;

use pulp::{Simd, WithSimd};
use rayon::prelude::*;

use super::fronts::{Front, Plan};
use super::sparse::Pattern;
use super::tile::{AREA, Column, PLAIN, SIDE, SUBTRACT, TRANSPOSED, Tile, Tiles, ZERO};
use super::tile::{add_scaled, inverse_root, product, products, times, transposed_times, triangle};
use crate::batch::leave_if_stopped;
use crate::error::Failure;
use crate::math::slices::cut_out;

/// `A = L L'` for a matrix on a pattern, with storage that is reused.
pub struct SparseCholesky<'a> {
    pub(super) pattern: &'a Pattern,
    /// In place of each diagonal tile of `L` stands its transposed inverse.
    pub(super) factor: Tiles,
    spare: Vec<Tiles>,
    reordered: Vec<f64>,
    local: Vec<Column>,
}

impl<'a> SparseCholesky<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        let (fronts, mut factor) = (&pattern.plan.fronts, Tiles::default());
        factor.reserve(fronts.last().map_or(0, |front| front.factor.end));
        let local = vec![[0.0; SIDE]; fronts.iter().map(Front::height).max().unwrap_or(0)];
        Self { pattern, factor, spare: Vec::new(), reordered: Vec::new(), local }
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

    /// Replaces each column `b` by `A^-1 b`. All are solved in one pass over the factor.
    pub fn solve(&mut self, columns: &mut [f64]) {
        let (size, index_at) = (self.pattern.size(), &self.pattern.index_at);
        self.reordered.clear();
        for column in columns.chunks_exact(size) {
            self.reordered.extend(index_at.iter().map(|&index| column[index as usize]));
        }
        pulp::Arch::new().dispatch(Substitution(self));
        for (column, solved) in
            columns.chunks_exact_mut(size).zip(self.reordered.chunks_exact(size))
        {
            for (&value, &index) in solved.iter().zip(index_at) {
                column[index as usize] = value;
            }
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

/// Solves with `L` and then `L'`, in elimination order.
struct Substitution<'a, 'b>(&'a mut SparseCholesky<'b>);

impl WithSimd for Substitution<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let SparseCholesky { pattern, factor, reordered, local, .. } = self.0;
        for front in &pattern.plan.fronts {
            for x in reordered.chunks_exact_mut(pattern.size()) {
                forward(simd, &pattern.plan, front, &factor[front.factor.clone()], x, local);
            }
        }
        for front in pattern.plan.fronts.iter().rev() {
            for x in reordered.chunks_exact_mut(pattern.size()) {
                backward(simd, &pattern.plan, front, &factor[front.factor.clone()], x, local);
            }
        }
    }
}

#[inline(always)]
fn load_own(front: &Front, x: &[f64], local: &mut [Column]) {
    local[front.own_tiles() - 1] = [0.0; SIDE];
    local.as_flattened_mut()[..front.columns.len()].copy_from_slice(&x[front.columns.clone()]);
}

#[inline(always)]
fn forward(
    simd: impl Simd,
    plan: &Plan,
    front: &Front,
    factor: &[Tile],
    x: &mut [f64],
    local: &mut [Column],
) {
    let own = front.own_tiles();
    load_own(front, x, local);
    for j in 0..own {
        let known = times(simd, factor[triangle(j)..][..j].iter().zip(&*local));
        let rest = add_scaled(simd, local[j], -1.0, &known);
        local[j] = transposed_times(simd, std::iter::once((&factor[triangle(j) + j], &rest)));
    }
    x[front.columns.clone()].copy_from_slice(&local.as_flattened()[..front.columns.len()]);
    let blocks = plan.below[front.below.clone()].as_chunks::<SIDE>().0;
    for (row, steps) in factor[triangle(own)..].chunks_exact(own).zip(blocks) {
        for (&step, known) in steps.iter().zip(times(simd, row.iter().zip(&*local))) {
            x[step as usize] -= known;
        }
    }
}

#[inline(always)]
fn backward(
    simd: impl Simd,
    plan: &Plan,
    front: &Front,
    factor: &[Tile],
    x: &mut [f64],
    local: &mut [Column],
) {
    let own = front.own_tiles();
    load_own(front, x, local);
    for (value, &step) in
        local[own..].as_flattened_mut().iter_mut().zip(&plan.below[front.below.clone()])
    {
        *value = x[step as usize];
    }
    for j in (0..own).rev() {
        let pairs = (j + 1..front.height()).map(|i| (&factor[front.row_start(i) + j], &local[i]));
        let rest = add_scaled(simd, local[j], -1.0, &transposed_times(simd, pairs));
        local[j] = times(simd, std::iter::once((&factor[triangle(j) + j], &rest)));
    }
    x[front.columns.clone()].copy_from_slice(&local.as_flattened()[..front.columns.len()]);
}
