//! Cholesky factors of small dense matrices, stored by column.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};

use crate::error::Failure;

/// `A = L L'`, with storage that is reused from one factorization to the next.
pub struct DenseCholesky {
    size: usize,
    lower: Vec<f64>,
    scratch: MemBuffer,
}

impl DenseCholesky {
    pub fn new(size: usize) -> Self {
        let needs = cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
        Self { size, lower: vec![0.0; size * size], scratch: MemBuffer::new(needs) }
    }

    pub fn of(matrix: &[f64]) -> Result<Self, Failure> {
        let mut cholesky = Self::new(matrix.len().isqrt());
        cholesky.factorize(matrix)?;
        Ok(cholesky)
    }

    /// Reads only the lower triangle of `matrix`.
    pub fn factorize(&mut self, matrix: &[f64]) -> Result<(), Failure> {
        self.lower.copy_from_slice(matrix);
        let lower = MatMut::from_column_major_slice_mut(&mut self.lower, self.size, self.size);
        let stack = MemStack::new(&mut self.scratch);
        cholesky_in_place(lower, Default::default(), Par::Seq, stack, Default::default())
            .map(drop)
            .map_err(|_| Failure::Singular)
    }

    pub fn log_determinant(&self) -> f64 {
        2.0 * self.lower.iter().step_by(self.size + 1).map(|pivot| pivot.ln()).sum::<f64>()
    }

    /// Replaces each column `b` by `L^-1 b`.
    pub fn whiten(&self, columns: &mut [f64]) {
        solve_lower_triangular_in_place(self.factor(), self.view(columns), Par::Seq);
    }

    /// Replaces each column `b` by `L'^-1 b`.
    pub fn color(&self, columns: &mut [f64]) {
        solve_upper_triangular_in_place(self.factor().transpose(), self.view(columns), Par::Seq);
    }

    /// Replaces each column `b` by `A^-1 b`.
    pub fn solve(&self, columns: &mut [f64]) {
        self.whiten(columns);
        self.color(columns);
    }

    /// Both triangles of `A^-1`.
    pub fn inverse(&self) -> Vec<f64> {
        let mut inverse = vec![0.0; self.size * self.size];
        inverse.iter_mut().step_by(self.size + 1).for_each(|entry| *entry = 1.0);
        self.solve(&mut inverse);
        inverse
    }

    fn factor(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.lower, self.size, self.size)
    }

    fn view<'a>(&self, columns: &'a mut [f64]) -> MatMut<'a, f64> {
        let n_columns = columns.len() / self.size.max(1);
        MatMut::from_column_major_slice_mut(columns, self.size, n_columns)
    }
}
