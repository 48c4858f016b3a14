//! Sparse Cholesky factors of many symmetric matrices that share one pattern.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::supernodal::{
    SymbolicSupernodalCholesky, factorize_supernodal_numeric_llt,
    factorize_supernodal_numeric_llt_scratch,
};
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::sparse::linalg::{SupernodalThreshold, SymbolicSupernodalParams};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Par, Side};
use rayon::slice::ParallelSliceMut;

use crate::batch::leave_if_stopped;
use crate::error::{Error, Failure, Result};
use crate::math::simd::{add_scaled, dot};
use crate::vectorized;

/// A row and a column of a symmetric matrix, in either order.
pub type Entry = [u32; 2];

/// Neighboring supernodes merge if they have at most so many columns and this share of zeros.
const RELAXATION: &[(usize, f64)] = &[(4, 1.0), (16, 0.8), (48, 0.2), (usize::MAX, 0.05)];

/// `out += A x`, where `A` is symmetric and `entries` lists one of each mirrored pair.
pub fn add_product(entries: &[Entry], values: &[f64], x: &[f64], out: &mut [f64]) {
    // Entries mostly come column by column, so a column's sum can stay in a register.
    let (mut current, mut total) = (0, 0.0);
    for (&[row, column], &value) in entries.iter().zip(values) {
        if column != current {
            out[current as usize] += total;
            (current, total) = (column, 0.0);
        }
        out[row as usize] += value * x[column as usize];
        total += if row == column { 0.0 } else { value * x[row as usize] };
    }
    out[current as usize] += total;
}

/// Where a matrix is nonzero, with the elimination order and the factor's structure.
/// A matrix on this pattern is a slice of values, indexed by [`Pattern::position`].
pub struct Pattern {
    /// The lower triangle, in elimination order.
    pub(super) lower: SymbolicSparseColMat<u32>,
    symbolic: SymbolicCholesky<u32>,
}

/// Consecutive columns of the factor that share their rows below the diagonal block.
pub(super) struct Supernode<'a> {
    pub start: usize,
    pub width: usize,
    pub below: &'a [u32],
    /// Where its `width + below.len()` by `width` block lies among the factor's values.
    pub block: std::ops::Range<usize>,
}

fn lower_triangle(size: usize, entries: impl Iterator<Item = Entry>) -> SymbolicSparseColMat<u32> {
    let mut keys: Vec<u64> = entries
        .chain((0..size as u32).map(|index| [index; 2]))
        .map(|[a, b]| u64::from(a.min(b)) << 32 | u64::from(a.max(b)))
        .collect();
    keys.par_sort_unstable();
    leave_if_stopped();
    keys.dedup();
    let start_of = |column| keys.partition_point(|key| key >> 32 < column) as u32;
    let starts = (0..=size as u64).map(start_of).collect();
    let rows = keys.iter().map(|&key| key as u32).collect();
    SymbolicSparseColMat::new_checked(size, size, starts, None, rows)
}

fn entries_of(lower: &SymbolicSparseColMat<u32>) -> impl Iterator<Item = Entry> {
    (0..lower.ncols()).flat_map(|column| {
        lower.row_idx_of_col_raw(column).iter().map(move |&row| [row, column as u32])
    })
}

impl Pattern {
    /// The diagonal is always included; `entries` may repeat.
    pub fn new(size: usize, entries: impl Iterator<Item = Entry>) -> Result<Self> {
        let given = lower_triangle(size, entries);
        let settings = CholeskySymbolicParams {
            supernodal_flop_ratio_threshold: SupernodalThreshold(-1.0),
            supernodal_params: SymbolicSupernodalParams { relax: Some(RELAXATION) },
            ..Default::default()
        };
        let symbolic = factorize_symbolic_cholesky(
            given.as_ref(),
            Side::Lower,
            SymmetricOrdering::Amd,
            settings,
        )
        .map_err(|_| Error::Invalid("The random effects are too many to fit.".into()))?;
        let step_of = symbolic.perm().expect("AMD gives a permutation").arrays().1;
        let reordered = entries_of(&given).map(|entry| entry.map(|index| step_of[index as usize]));
        Ok(Self { lower: lower_triangle(size, reordered), symbolic })
    }

    pub fn size(&self) -> usize {
        self.lower.ncols()
    }

    pub fn n_entries(&self) -> usize {
        self.lower.row_idx().len()
    }

    pub fn position(&self, entry: Entry) -> u32 {
        let [a, b] = entry.map(|index| self.order().1[index as usize]);
        let column = a.min(b) as usize;
        let within = self.lower.row_idx_of_col_raw(column).binary_search(&a.max(b));
        self.lower.col_ptr()[column] + within.expect("the entry is in the pattern") as u32
    }

    /// The entry at each position.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let index_at = self.order().0;
        entries_of(&self.lower).map(|entry| entry.map(|step| index_at[step as usize]))
    }

    /// The index eliminated at each step, and the step of each index.
    fn order(&self) -> (&[u32], &[u32]) {
        self.symbolic.perm().expect("AMD gives a permutation").arrays()
    }

    fn structure(&self) -> &SymbolicSupernodalCholesky<u32> {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Supernodal(structure) => structure,
            SymbolicCholeskyRaw::Simplicial(_) => unreachable!("the supernodal path is forced"),
        }
    }

    pub(super) fn n_supernodes(&self) -> usize {
        self.structure().n_supernodes()
    }

    #[inline(always)]
    pub(super) fn supernode(&self, index: usize) -> Supernode<'_> {
        let structure = self.structure();
        let start = structure.supernode_begin()[index] as usize;
        let offsets = structure.col_ptr_for_val();
        Supernode {
            start,
            width: structure.supernode_end()[index] as usize - start,
            below: structure.supernode(index).pattern(),
            block: offsets[index] as usize..offsets[index + 1] as usize,
        }
    }
}

/// `A = L L'` for a matrix on a pattern, with storage that is reused.
pub struct SparseCholesky<'a> {
    pub(super) pattern: &'a Pattern,
    pub(super) factor: Vec<f64>,
    scratch: MemBuffer,
    reordered: Vec<f64>,
    front: Vec<f64>,
}

impl<'a> SparseCholesky<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        let structure = pattern.structure();
        let needs = factorize_supernodal_numeric_llt_scratch::<u32, f64>(
            structure,
            Par::Seq,
            Default::default(),
        );
        Self {
            pattern,
            factor: vec![0.0; structure.len_val()],
            scratch: MemBuffer::new(needs),
            reordered: Vec::new(),
            front: vec![0.0; pattern.size()],
        }
    }

    pub fn factorize(&mut self, values: &[f64]) -> std::result::Result<(), Failure> {
        leave_if_stopped();
        factorize_supernodal_numeric_llt(
            &mut self.factor,
            SparseColMatRef::new(self.pattern.lower.as_ref(), values),
            Default::default(),
            self.pattern.structure(),
            Par::Seq,
            MemStack::new(&mut self.scratch),
            Default::default(),
        )
        .map(drop)
        .map_err(|_| Failure::Singular)
    }

    pub fn log_determinant(&self) -> f64 {
        let pivots = (0..self.pattern.n_supernodes()).flat_map(|index| {
            let node = self.pattern.supernode(index);
            self.factor[node.block].iter().step_by(node.width + node.below.len() + 1)
        });
        2.0 * pivots.map(|pivot| pivot.ln()).sum::<f64>()
    }

    /// Replaces each column `b` by `A^-1 b`. All are solved in one pass over the factor.
    pub fn solve(&mut self, columns: &mut [f64]) {
        let (size, index_at) = (self.pattern.size(), self.pattern.order().0);
        self.reordered.clear();
        for column in columns.chunks_exact(size) {
            self.reordered.extend(index_at.iter().map(|&index| column[index as usize]));
        }
        vectorized!(self.substitute());
        for (column, solved) in
            columns.chunks_exact_mut(size).zip(self.reordered.chunks_exact(size))
        {
            for (&value, &index) in solved.iter().zip(index_at) {
                column[index as usize] = value;
            }
        }
    }

    #[inline(always)]
    fn substitute(&mut self) {
        let (size, n_supernodes) = (self.pattern.size(), self.pattern.n_supernodes());
        for node in (0..n_supernodes).map(|index| self.pattern.supernode(index)) {
            for x in self.reordered.chunks_exact_mut(size) {
                node.forward(&self.factor, x, &mut self.front);
            }
        }
        for node in (0..n_supernodes).rev().map(|index| self.pattern.supernode(index)) {
            for x in self.reordered.chunks_exact_mut(size) {
                node.backward(&self.factor, x, &mut self.front);
            }
        }
    }
}

impl Supernode<'_> {
    #[inline(always)]
    fn forward(&self, factor: &[f64], x: &mut [f64], scratch: &mut [f64]) {
        let front = &mut scratch[..self.below.len()];
        front.fill(0.0);
        let own = &mut x[self.start..][..self.width];
        let columns = factor[self.block.clone()].chunks_exact(self.width + front.len());
        for (j, column) in columns.enumerate() {
            let solved = own[j] / column[j];
            own[j] = solved;
            add_scaled(&mut own[j + 1..], -solved, &column[j + 1..self.width]);
            add_scaled(front, solved, &column[self.width..]);
        }
        for (&row, value) in self.below.iter().zip(front) {
            x[row as usize] -= *value;
        }
    }

    #[inline(always)]
    fn backward(&self, factor: &[f64], x: &mut [f64], scratch: &mut [f64]) {
        let front = &mut scratch[..self.below.len()];
        for (&row, value) in self.below.iter().zip(&mut *front) {
            *value = x[row as usize];
        }
        let own = &mut x[self.start..][..self.width];
        let columns = || factor[self.block.clone()].chunks_exact(self.width + front.len());
        // These products do not wait for each other, unlike those within the triangle.
        for (value, column) in own.iter_mut().zip(columns()) {
            *value -= dot(&column[self.width..], front);
        }
        for (j, column) in columns().enumerate().rev() {
            own[j] = (own[j] - dot(&column[j + 1..self.width], &own[j + 1..])) / column[j];
        }
    }
}
