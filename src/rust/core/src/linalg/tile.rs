//! Dense blocks of 8 by 8, on which the sparse factors are built.
//!
//! The dense parts of our factors have a few dozen rows, where a general matrix product spends most
//! of its time on edges and dispatch. A product of tiles has no edges and stays in registers. Vectors
//! run down the columns, so their width does not change the order of any sum.

use std::ops::{Deref, DerefMut};

use pulp::Simd;

pub const SIDE: usize = 8;
pub const AREA: usize = SIDE * SIDE;

pub type Column = [f64; SIDE];
/// By column.
pub type Tile = [Column; SIDE];

pub const ZERO: Tile = [[0.0; SIDE]; SIDE];

/// Tiles whose columns are each one cache line.
#[derive(Default)]
pub struct Tiles(Vec<f64>);

impl Tiles {
    /// Makes room for at least `len` tiles, whose values are arbitrary.
    pub fn reserve(&mut self, len: usize) {
        if self.0.len() < len * AREA + SIDE {
            self.0 = vec![0.0; len * AREA + SIDE];
        }
    }

    #[inline(always)]
    fn first(&self) -> usize {
        (self.0.as_ptr().addr() / size_of::<f64>()).wrapping_neg() % SIDE
    }
}

impl Deref for Tiles {
    type Target = [Tile];

    #[inline(always)]
    fn deref(&self) -> &[Tile] {
        self.0[self.first()..].as_chunks().0.as_chunks().0
    }
}

impl DerefMut for Tiles {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Tile] {
        let first = self.first();
        self.0[first..].as_chunks_mut().0.as_chunks_mut().0
    }
}

/// Where row `row` starts among the tiles of a lower triangle that is stored by row.
#[inline(always)]
pub const fn triangle(row: usize) -> usize {
    row * (row + 1) / 2
}

/// How a product enters its target, and whether its right factor is transposed.
pub const ADD: bool = true;
pub const SUBTRACT: bool = false;
pub const TRANSPOSED: bool = true;
pub const PLAIN: bool = false;

/// `start` plus or minus the sum of `a b`, or of `a b'`, over the `pairs`.
#[inline(always)]
pub fn products<'a, const ADDS: bool, const TRANSPOSES: bool>(
    simd: impl Simd,
    start: &Tile,
    pairs: impl Iterator<Item = (&'a Tile, &'a Tile)> + Clone,
) -> Tile {
    #[inline(always)]
    fn run<'a, S: Simd, const ADDS: bool, const TRANSPOSES: bool>(
        simd: S,
        start: &Tile,
        pairs: impl Iterator<Item = (&'a Tile, &'a Tile)> + Clone,
    ) -> Tile {
        // Eight vectors of sums cover whole columns, so that narrow vectors share each broadcast.
        let (mut out, width, n_parts) = (ZERO, S::F64_LANES, SIDE / S::F64_LANES);
        for first in (0..n_parts).map(|group| group * width) {
            let mut sums = [simd.splat_f64s(0.0); SIDE];
            sums.copy_from_slice(S::as_simd_f64s(start[first..first + width].as_flattened()).0);
            for (a, b) in pairs.clone() {
                for k in 0..SIDE {
                    for (at, sum) in sums.iter_mut().enumerate() {
                        let (column, part) = (first + at / n_parts, at % n_parts);
                        let left = S::as_simd_f64s(&a[k]).0[part];
                        let right =
                            simd.splat_f64s(if TRANSPOSES { b[k][column] } else { b[column][k] });
                        *sum = if ADDS {
                            simd.mul_add_e_f64s(left, right, *sum)
                        } else {
                            simd.negate_mul_add_e_f64s(left, right, *sum)
                        };
                    }
                }
            }
            let columns = out[first..first + width].as_flattened_mut();
            S::as_mut_simd_f64s(columns).0.copy_from_slice(&sums);
        }
        out
    }
    run::<_, ADDS, TRANSPOSES>(simd, start, pairs)
}

/// `a b`, or `a b'`.
#[inline(always)]
pub fn product<const TRANSPOSES: bool>(simd: impl Simd, a: &Tile, b: &Tile) -> Tile {
    products::<ADD, TRANSPOSES>(simd, &ZERO, std::iter::once((a, b)))
}

/// `target + scale * values`
#[inline(always)]
pub fn add_scaled<S: Simd>(simd: S, mut target: Column, scale: f64, values: &Column) -> Column {
    for (sum, &value) in
        S::as_mut_simd_f64s(&mut target).0.iter_mut().zip(S::as_simd_f64s(values).0)
    {
        *sum = simd.mul_add_e_f64s(value, simd.splat_f64s(scale), *sum);
    }
    target
}

/// The sum of `a x` over the `pairs`.
#[inline(always)]
pub fn times<'a>(simd: impl Simd, pairs: impl Iterator<Item = (&'a Tile, &'a Column)>) -> Column {
    let mut sums = [[0.0; SIDE]; 4];
    for (a, x) in pairs {
        for k in 0..SIDE {
            sums[k % 4] = add_scaled(simd, sums[k % 4], x[k], &a[k]);
        }
    }
    let (left, right) =
        (add_scaled(simd, sums[0], 1.0, &sums[1]), add_scaled(simd, sums[2], 1.0, &sums[3]));
    add_scaled(simd, left, 1.0, &right)
}

/// The sum of `a' x` over the `pairs`.
#[inline(always)]
pub fn transposed_times<'a, S: Simd>(
    simd: S,
    pairs: impl Iterator<Item = (&'a Tile, &'a Column)> + Clone,
) -> Column {
    // As many columns at a time as fill eight vectors, which stay in registers.
    let (mut out, width) = ([0.0; SIDE], S::F64_LANES);
    for first in (0..SIDE / width).map(|group| group * width) {
        let mut sums = ZERO;
        for (a, x) in pairs.clone() {
            for k in 0..width {
                let terms = S::as_simd_f64s(&a[first + k]).0.iter().zip(S::as_simd_f64s(x).0);
                for (sum, (&a, &x)) in S::as_mut_simd_f64s(&mut sums[k]).0.iter_mut().zip(terms) {
                    *sum = simd.mul_add_e_f64s(a, x, *sum);
                }
            }
        }
        for (out, s) in out[first..first + width].iter_mut().zip(&sums) {
            *out = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
        }
    }
    out
}

/// `L'^-1`, where `L L'` is the symmetric matrix whose lower triangle is in `tile`; `None` unless
/// that is positive definite. The column operations that clear the matrix are applied to `I`.
#[inline(always)]
pub fn inverse_root(simd: impl Simd, mut tile: Tile) -> Option<Tile> {
    let (mut root, mut pivots) = (ZERO, [0.0; SIDE]);
    for (k, column) in root.iter_mut().enumerate() {
        column[k] = 1.0;
    }
    // Written out, so that both tiles stay in registers.
    macro_rules! eliminate {
        ($($k:literal)*) => {$(
            let (column, done) = (tile[$k], root[$k]);
            pivots[$k] = column[$k];
            let reciprocal = -1.0 / column[$k];
            for later in $k + 1..SIDE {
                let scale = column[later] * reciprocal;
                tile[later] = add_scaled(simd, tile[later], scale, &column);
                root[later] = add_scaled(simd, root[later], scale, &done);
            }
        )*};
    }
    eliminate!(0 1 2 3 4 5 6);
    pivots[SIDE - 1] = tile[SIDE - 1][SIDE - 1];
    for (column, pivot) in root.iter_mut().zip(pivots) {
        *column = add_scaled(simd, [0.0; SIDE], pivot.sqrt().recip(), column);
    }
    pivots.iter().all(|&pivot| pivot > 0.0 && pivot < f64::INFINITY).then_some(root)
}
