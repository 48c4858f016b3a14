//! The pattern that many sparse symmetric matrices share.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::amd;

pub use super::cholesky::SparseCholesky;
use super::fronts::{Front, Plan};
use super::tile::{AREA, SIDE, triangle};
use crate::batch::leave_if_stopped;
use crate::error::{Error, Result};
use crate::math::slices::counting_sort;

/// A row and a column of a symmetric matrix, in either order.
pub type Entry = [u32; 2];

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

/// A lower triangle by column, with each column's rows increasing and distinct.
struct Triangle {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Triangle {
    fn new(size: usize, entries: &[Entry]) -> Self {
        leave_if_stopped();
        let (starts, mut rows) =
            counting_sort(entries.iter().map(|&[a, b]| a.min(b) as usize), size);
        rows.iter_mut()
            .for_each(|row| *row = entries[*row as usize][0].max(entries[*row as usize][1]));
        let mut triangle = Self { starts: vec![0], rows: Vec::with_capacity(rows.len()) };
        for pair in starts.windows(2) {
            let column = &mut rows[pair[0]..pair[1]];
            column.sort_unstable();
            triangle.rows.extend(column.chunk_by(u32::eq).map(|same| same[0]));
            triangle.starts.push(triangle.rows.len() as u32);
        }
        triangle
    }

    fn size(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    fn span(&self, columns: Range<usize>) -> Range<usize> {
        self.starts[columns.start] as usize..self.starts[columns.end] as usize
    }

    fn column(&self, column: usize) -> &[u32] {
        &self.rows[self.span(column..column + 1)]
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        (0..self.size()).flat_map(|j| self.column(j).iter().map(move |&row| [row, j as u32]))
    }

    fn reordered(&self, step_of: &[u32]) -> Self {
        let mut entries = Vec::with_capacity(self.rows.len());
        self.entries().for_each(|entry| entries.push(entry.map(|index| step_of[index as usize])));
        Self::new(self.size(), &entries)
    }

    /// The step of each index in an approximate minimum degree order.
    fn order(&self) -> Result<Vec<u32>> {
        let size = self.size();
        let (mut index_at, mut step_of) = (vec![0; size], vec![0; size]);
        let matrix =
            SymbolicSparseColMatRef::new_checked(size, size, &self.starts, None, &self.rows);
        let mut scratch = MemBuffer::new(amd::order_scratch::<u32>(size, self.rows.len()));
        let stack = MemStack::new(&mut scratch);
        amd::order(&mut index_at, &mut step_of, matrix, Default::default(), stack)
            .map_err(|_| Error::Invalid("The random effects are too many to fit.".into()))?;
        Ok(step_of)
    }
}

/// Where a matrix is nonzero, with the elimination order and the factor's structure.
/// A matrix on this pattern is a slice of values, indexed by [`Pattern::position`].
pub struct Pattern {
    /// In elimination order.
    lower: Triangle,
    pub(super) plan: Plan,
    /// The index eliminated at each step, and the step of each index.
    pub(super) index_at: Vec<u32>,
    step_of: Vec<u32>,
    /// For each position, its place among the values of its column's front.
    pub(super) places: Vec<u32>,
}

impl Pattern {
    /// The diagonal is always included; `entries` may repeat.
    pub fn new(size: usize, entries: impl Iterator<Item = Entry>) -> Result<Self> {
        let mut all: Vec<Entry> = (0..size as u32).map(|index| [index; 2]).collect();
        entries.for_each(|entry| all.push(entry));
        let given = Triangle::new(size, &all);
        drop(all);
        let mut step_of = given.order()?;
        let ordered = given.reordered(&step_of);
        let (plan, regrouped) = Plan::new(size, |column| ordered.column(column));
        let lower = ordered.reordered(&regrouped);
        let mut index_at = vec![0; size];
        for (step, index) in step_of.iter_mut().zip(0..) {
            *step = regrouped[*step as usize];
            index_at[*step as usize] = index;
        }

        let (mut places, mut row_of) = (Vec::with_capacity(lower.rows.len()), vec![0; size]);
        for front in &plan.fronts {
            front.columns.clone().enumerate().for_each(|(row, step)| row_of[step] = row);
            for (row, &step) in plan.below[front.below.clone()].iter().enumerate().rev() {
                row_of[step as usize] = front.own_tiles() * SIDE + row;
            }
            for (j, column) in front.columns.clone().enumerate() {
                let rows = lower.column(column).iter().map(|&step| row_of[step as usize]);
                places
                    .extend(rows.map(|i| (triangle(i / SIDE) * AREA + i % SIDE + j * SIDE) as u32));
            }
        }
        Ok(Self { lower, plan, index_at, step_of, places })
    }

    pub fn size(&self) -> usize {
        self.lower.size()
    }

    pub fn n_entries(&self) -> usize {
        self.lower.rows.len()
    }

    pub fn position(&self, entry: Entry) -> u32 {
        let [a, b] = entry.map(|index| self.step_of[index as usize]);
        let column = a.min(b) as usize;
        let within = self.lower.column(column).binary_search(&a.max(b));
        self.lower.starts[column] + within.expect("the entry is in the pattern") as u32
    }

    /// The entry at each position.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.lower.entries().map(|entry| entry.map(|step| self.index_at[step as usize]))
    }

    /// The positions in a front's own columns.
    #[inline(always)]
    pub(super) fn positions(&self, front: &Front) -> Range<usize> {
        self.lower.span(front.columns.clone())
    }
}
