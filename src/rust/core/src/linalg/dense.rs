//! Cholesky factors of small dense matrices, stored by column.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, MatRef, Par, Side};

use crate::error::Failure;
use crate::math::simd::{add_scaled, dot};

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

/// The products of each pair of `vectors`.
pub fn gram(vectors: &[Vec<f64>]) -> Vec<f64> {
    vectors
        .iter()
        .flat_map(|a| vectors.iter().map(move |b| crate::vectorized!(dot(a, b))))
        .collect()
}

/// The symmetric `matrix` without its negative eigenvalues, in coordinates where the positive
/// definite `metric` is the identity, so that a change of basis does not change the result.
pub fn positive_part(matrix: &[f64], metric: &[f64]) -> Result<Vec<f64>, Failure> {
    let cholesky = DenseCholesky::of(metric)?;
    let mut whitened = matrix.to_vec();
    cholesky.whiten(&mut whitened);
    let mut whitened = cholesky.view(&mut whitened).transpose().to_owned();
    solve_lower_triangular_in_place(cholesky.factor(), whitened.as_mut(), Par::Seq);
    let eigen = whitened.self_adjoint_eigen(Side::Lower).map_err(|_| Failure::Singular)?;
    let size = cholesky.size;
    let lower =
        Mat::from_fn(size, size, |i, j| if i >= j { cholesky.factor()[(i, j)] } else { 0.0 });
    let roots = lower * eigen.U();
    let root = |i: usize| (0..size).map(|k| roots[(i, k)] * eigen.S()[k].max(0.0).sqrt()).collect();
    Ok(gram(&(0..size).map(root).collect::<Vec<_>>()))
}

/// `A' x`, where `A` has as many rows as `x`.
pub fn times(matrix: &[f64], x: &[f64]) -> Vec<f64> {
    matrix.chunks_exact(x.len().max(1)).map(|column| dot(column, x)).collect()
}

/// The columns of `X` that are combinations of earlier ones, found by sweeping `gram = X'X`.
/// Each comes with a vector `v`, equal to 1 at that column, for which `X v = 0`.
pub fn dependent_columns(gram: &[f64]) -> Vec<(usize, Vec<f64>)> {
    let size = gram.len().isqrt();
    let (mut dependent, mut conjugate) = (Vec::new(), Vec::<(Vec<f64>, Vec<f64>)>::new());
    for index in 0..size {
        let mut residual = vec![0.0; size];
        residual[index] = 1.0;
        for (earlier, image) in &conjugate {
            let overlap = dot(image, &residual) / dot(image, earlier);
            add_scaled(&mut residual, -overlap, earlier);
        }
        let image = times(gram, &residual);
        if dot(&image, &residual) > 1e-10 * gram[index * (size + 1)] {
            conjugate.push((residual, image));
        } else {
            dependent.push((index, residual));
        }
    }
    dependent
}
