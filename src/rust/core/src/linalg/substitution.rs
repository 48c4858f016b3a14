//! Solves with a tiled factor `L` and then with `L'`, for one vector or for up to eight side by side.

use std::iter::once;

use pulp::{Simd, WithSimd};

use super::sparse::Pattern;
use super::tile::{Column, PLAIN, SIDE, SUBTRACT, TRANSPOSED, Tile, Tiles};
use super::tile::{add_scaled, product, products, times, transposed_times, triangle};

/// One row of the right-hand sides.
trait Row: Copy {
    const ZERO: Self;

    fn lanes(&mut self) -> &mut [f64];

    /// `start` less the sum of `a x`, or of `a' x`, over the `pairs`.
    fn less<'a, const TRANSPOSES: bool>(
        simd: impl Simd,
        start: &[Self; SIDE],
        pairs: impl Iterator<Item = (&'a Tile, &'a [Self; SIDE])> + Clone,
    ) -> [Self; SIDE]
    where
        Self: 'a;

    /// `a x`, or `a' x`.
    fn times<const TRANSPOSES: bool>(simd: impl Simd, a: &Tile, x: &[Self; SIDE]) -> [Self; SIDE];
}

impl Row for f64 {
    const ZERO: Self = 0.0;

    #[inline(always)]
    fn lanes(&mut self) -> &mut [f64] {
        std::slice::from_mut(self)
    }

    #[inline(always)]
    fn less<'a, const TRANSPOSES: bool>(
        simd: impl Simd,
        start: &Column,
        pairs: impl Iterator<Item = (&'a Tile, &'a Column)> + Clone,
    ) -> Column {
        let sum = if TRANSPOSES { transposed_times(simd, pairs) } else { times(simd, pairs) };
        add_scaled(simd, *start, -1.0, &sum)
    }

    #[inline(always)]
    fn times<const TRANSPOSES: bool>(simd: impl Simd, a: &Tile, x: &Column) -> Column {
        if TRANSPOSES { transposed_times(simd, once((a, x))) } else { times(simd, once((a, x))) }
    }
}

/// Eight such rows are the tile `x'`, and `(a x)' = x' a'`.
impl Row for Column {
    const ZERO: Self = [0.0; SIDE];

    #[inline(always)]
    fn lanes(&mut self) -> &mut [f64] {
        self
    }

    #[inline(always)]
    fn less<'a, const TRANSPOSES: bool>(
        simd: impl Simd,
        start: &Tile,
        pairs: impl Iterator<Item = (&'a Tile, &'a Tile)> + Clone,
    ) -> Tile {
        let pairs = pairs.map(|(a, x)| (x, a));
        if TRANSPOSES {
            products::<SUBTRACT, PLAIN>(simd, start, pairs)
        } else {
            products::<SUBTRACT, TRANSPOSED>(simd, start, pairs)
        }
    }

    #[inline(always)]
    fn times<const TRANSPOSES: bool>(simd: impl Simd, a: &Tile, x: &Tile) -> Tile {
        if TRANSPOSES { product::<PLAIN>(simd, x, a) } else { product::<TRANSPOSED>(simd, x, a) }
    }
}

pub struct Substitution<'a> {
    pub pattern: &'a Pattern,
    pub factor: &'a [Tile],
    /// At most eight.
    pub columns: &'a mut [f64],
    pub scratch: &'a mut Tiles,
}

impl WithSimd for Substitution<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { pattern, factor, columns, scratch } = self;
        scratch.reserve(pattern.plan.tallest + pattern.size().div_ceil(SIDE));
        let (local, x) = scratch.split_at_mut(pattern.plan.tallest);
        let x = x.as_flattened_mut();
        if columns.len() == pattern.size() {
            solve(simd, pattern, factor, columns, x.as_flattened_mut(), local.as_flattened_mut());
        } else {
            solve(simd, pattern, factor, columns, x, local);
        }
    }
}

/// `x` holds the rows in elimination order, and `local` those of one front.
#[inline(always)]
fn solve<R: Row>(
    simd: impl Simd,
    pattern: &Pattern,
    factor: &[Tile],
    columns: &mut [f64],
    x: &mut [R],
    local: &mut [[R; SIDE]],
) {
    let (plan, size) = (&pattern.plan, pattern.size());
    x[..size].fill(R::ZERO);
    for (lane, column) in columns.chunks_exact(size).enumerate() {
        for (row, &index) in x.iter_mut().zip(&pattern.index_at) {
            row.lanes()[lane] = column[index as usize];
        }
    }
    for front in &plan.fronts {
        let (own, factor) = (front.own_tiles(), &factor[front.factor.clone()]);
        local[own - 1] = [R::ZERO; SIDE];
        local.as_flattened_mut()[..front.columns.len()].copy_from_slice(&x[front.columns.clone()]);
        for j in 0..own {
            let rest =
                R::less::<PLAIN>(simd, &local[j], factor[triangle(j)..][..j].iter().zip(&*local));
            local[j] = R::times::<TRANSPOSED>(simd, &factor[triangle(j) + j], &rest);
        }
        x[front.columns.clone()].copy_from_slice(&local.as_flattened()[..front.columns.len()]);
        let blocks = plan.below[front.below.clone()].as_chunks::<SIDE>().0;
        for (row, steps) in factor[triangle(own)..].chunks_exact(own).zip(blocks) {
            let mut changes = R::less::<PLAIN>(simd, &[R::ZERO; SIDE], row.iter().zip(&*local));
            for (&step, change) in steps.iter().zip(&mut changes) {
                x[step as usize]
                    .lanes()
                    .iter_mut()
                    .zip(change.lanes())
                    .for_each(|(x, change)| *x += *change);
            }
        }
    }
    for front in plan.fronts.iter().rev() {
        let (own, factor) = (front.own_tiles(), &factor[front.factor.clone()]);
        local[own - 1] = [R::ZERO; SIDE];
        local.as_flattened_mut()[..front.columns.len()].copy_from_slice(&x[front.columns.clone()]);
        for (row, &step) in
            local[own..].as_flattened_mut().iter_mut().zip(&plan.below[front.below.clone()])
        {
            *row = x[step as usize];
        }
        for j in (0..own).rev() {
            let pairs =
                (j + 1..front.height()).map(|i| (&factor[front.row_start(i) + j], &local[i]));
            let rest = R::less::<TRANSPOSED>(simd, &local[j], pairs);
            local[j] = R::times::<PLAIN>(simd, &factor[triangle(j) + j], &rest);
        }
        x[front.columns.clone()].copy_from_slice(&local.as_flattened()[..front.columns.len()]);
    }
    for (lane, column) in columns.chunks_exact_mut(size).enumerate() {
        for (row, &index) in x.iter_mut().zip(&pattern.index_at) {
            column[index as usize] = row.lanes()[lane];
        }
    }
}
