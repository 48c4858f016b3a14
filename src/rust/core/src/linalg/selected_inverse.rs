//! The entries of `A^-1` on the pattern of `A`, by Takahashi's recursion over fronts.
//!
//! For a column of tiles `J` with rows `I` below it, let `Y = L_IJ L_JJ^-1`. Then `S_JI = -Y' S_II`
//! and `S_JJ = (L_JJ L_JJ')^-1 - Y' S_IJ`. `S_II` is part of the parent's front, so the tree is
//! walked from the root down. Here a front holds the transpose of each tile of its lower triangle.

use std::ops::Range;

use pulp::{Simd, WithSimd};
use rayon::prelude::*;

use super::cholesky::SparseCholesky;
use super::fronts::Front;
use super::sparse::Pattern;
use super::tile::{AREA, PLAIN, SIDE, SUBTRACT, TRANSPOSED, Tile, Tiles, ZERO};
use super::tile::{product, products, triangle};
use crate::math::slices::cut_out;

pub struct SelectedInverse<'a> {
    pattern: &'a Pattern,
    /// The inverse at each position of the pattern.
    pub values: Vec<f64>,
    spare: Vec<Tiles>,
}

impl<'a> SelectedInverse<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        Self { pattern, values: vec![0.0; pattern.n_entries()], spare: Vec::new() }
    }

    pub fn compute(&mut self, cholesky: &SparseCholesky) {
        let (pattern, fronts) = (self.pattern, &self.pattern.plan.fronts);
        let tasks = pattern.plan.shared_tasks();
        let roots = pulp::Arch::new().dispatch(Descent {
            cholesky,
            fronts: 0..fronts.len(),
            root: None,
            tasks,
            values: &mut self.values,
            spare: &mut self.spare,
        });
        let spans = tasks.iter().map(|task| {
            pattern.positions(&fronts[task.start]).start
                ..pattern.positions(&fronts[task.end - 1]).end
        });
        let parts = tasks.par_iter().zip(cut_out(&mut self.values, spans));
        parts.zip(roots.into_par_iter().rev()).for_each_init(
            Vec::new,
            |spare, ((task, values), root)| {
                let (fronts, root) = (task.clone(), Some(root));
                pulp::Arch::new().dispatch(Descent {
                    cholesky,
                    fronts,
                    root,
                    tasks: &[],
                    values,
                    spare,
                });
            },
        );
    }
}

/// A walk down whole subtrees. It leaves out the `tasks`, and returns their roots, last first.
struct Descent<'a> {
    cholesky: &'a SparseCholesky<'a>,
    fronts: Range<usize>,
    /// The last front, with its `S_II` in place.
    root: Option<Tiles>,
    tasks: &'a [Range<usize>],
    /// From the first front's first position.
    values: &'a mut [f64],
    spare: &'a mut Vec<Tiles>,
}

impl WithSimd for Descent<'_> {
    type Output = Vec<Tiles>;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> Vec<Tiles> {
        let pattern = self.cholesky.pattern;
        let (mut open, mut roots) = (Vec::<Tiles>::new(), Vec::new());
        let mut regression = self.spare.pop().unwrap_or_default();
        while let Some(index) = self.fronts.next_back() {
            let front = &pattern.plan.fronts[index];
            let mut tiles = self.root.take().unwrap_or_else(|| {
                let mut tiles = self.spare.pop().unwrap_or_default();
                tiles.reserve(triangle(front.height()));
                if let (Some(_), Some(parent)) = (front.parent, open.last()) {
                    gather(front, &pattern.plan.in_parent[front.below.clone()], parent, &mut tiles);
                }
                if front.is_first_child {
                    self.spare.extend(open.pop());
                }
                tiles
            });
            if let Some((task, earlier)) = self.tasks.split_last()
                && task.end == index + 1
            {
                (self.tasks, self.fronts.end) = (earlier, task.start);
                roots.push(tiles);
                continue;
            }
            regression.reserve(front.height());
            let factor = &self.cholesky.factor[front.factor.clone()];
            // Reading it in order first lets the processor fetch many lines at once.
            std::hint::black_box(
                factor.as_flattened().iter().fold(0, |bits, line| bits ^ line[0].to_bits()),
            );
            complete(simd, front, factor, &mut tiles, &mut regression);

            let (span, inverse) = (pattern.positions(front), tiles.as_flattened().as_flattened());
            let first = pattern.positions(&pattern.plan.fronts[self.fronts.start]).start;
            for (value, &place) in
                self.values[span.start - first..].iter_mut().zip(&pattern.places[span])
            {
                let (tile, within) = (place as usize / AREA, place as usize % AREA);
                *value = inverse[tile * AREA + within % SIDE * SIDE + within / SIDE];
            }
            if front.has_children { open.push(tiles) } else { self.spare.push(tiles) }
        }
        self.spare.push(regression);
        roots
    }
}

/// Copies `S_II` from the `rows` of the parent's front.
#[inline(never)]
fn gather(front: &Front, rows: &[u32], parent: &[Tile], tiles: &mut [Tile]) {
    let (parent, own) = (parent.as_flattened().as_flattened(), front.own_tiles());
    let blocks = rows.as_chunks::<SIDE>().0;
    let column_part = |j: u32| j as usize / SIDE * AREA + j as usize % SIDE;
    for (i, rows) in blocks.iter().enumerate() {
        let starts = rows.map(|i| triangle(i as usize / SIDE) * AREA + i as usize % SIDE * SIDE);
        let (diagonal, left) =
            tiles[triangle(own + i) + own..][..=i].split_last_mut().expect("i + 1 tiles");
        for (tile, columns) in left.iter_mut().zip(blocks) {
            let offsets = columns.map(column_part);
            for (row, start) in tile.iter_mut().zip(starts) {
                for (value, offset) in row.iter_mut().zip(offsets) {
                    *value = parent[start + offset];
                }
            }
        }
        for (r, start) in starts.into_iter().enumerate() {
            for (c, &column) in rows[..=r].iter().enumerate() {
                let value = parent[start + column_part(column)];
                (diagonal[r][c], diagonal[c][r]) = (value, value);
            }
        }
    }
}

/// Fills the own columns of a front whose `S_II` is in place.
#[inline(always)]
fn complete(
    simd: impl Simd,
    front: &Front,
    factor: &[Tile],
    tiles: &mut [Tile],
    regression: &mut [Tile],
) {
    let height = front.height();
    for j in (0..front.own_tiles()).rev() {
        let root = &factor[front.row_start(j) + j];
        for i in j + 1..height {
            regression[i] = product::<TRANSPOSED>(simd, root, &factor[front.row_start(i) + j]);
        }
        for i in (j..height).rev() {
            let start = if i == j {
                product::<TRANSPOSED>(simd, root, root)
            } else {
                let in_row = regression[j + 1..=i].iter().zip(&tiles[triangle(i) + j + 1..]);
                products::<SUBTRACT, PLAIN>(simd, &ZERO, in_row)
            };
            let in_column = (i + 1..height).map(|k| (&regression[k], &tiles[triangle(k) + i]));
            tiles[triangle(i) + j] = products::<SUBTRACT, TRANSPOSED>(simd, &start, in_column);
        }
    }
}
