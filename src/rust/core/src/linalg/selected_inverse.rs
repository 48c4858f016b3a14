//! The entries of `A^-1` on the pattern of `A`, by Takahashi's recursion over supernodes.
//!
//! For a supernode with columns `J` and rows `I` below them, let `Y = L_IJ L_JJ^-1`. Then
//! `S_IJ = -S_II Y` and `S_JJ = (L_JJ L_JJ')^-1 - Y' S_IJ`. `S_II` is part of the parent's *front*,
//! the dense inverse over the parent's own `J` and `I`, so the tree is walked from the root down.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::reborrow::*;
use faer::{Accum, MatMut, MatRef, Par};

use super::sparse::{Pattern, SparseCholesky, Supernode};

struct Visit {
    supernode: usize,
    /// Which buffer holds its front, and which holds its parent's.
    buffer: usize,
    parent_buffer: usize,
    parent_size: usize,
    /// Where its rows `I` lie in the parent's front.
    rows_in_parent: Vec<u32>,
}

/// The order of the walk, which depends on the pattern alone.
pub struct InversePlan {
    visits: Vec<Visit>,
    n_buffers: usize,
    /// For each entry of the pattern, its row within the front of its column's supernode.
    front_rows: Vec<u32>,
}

impl Supernode<'_> {
    fn front_row(&self, row: u32) -> u32 {
        let own = row - self.start as u32;
        if (own as usize) < self.width {
            return own;
        }
        let below = self.below.binary_search(&row).expect("a front holds its children's rows");
        (self.width + below) as u32
    }
}

impl InversePlan {
    pub fn new(pattern: &Pattern) -> Self {
        let n_supernodes = pattern.n_supernodes();
        let mut owner = Vec::with_capacity(pattern.size());
        let mut front_rows = Vec::with_capacity(pattern.n_entries());
        for index in 0..n_supernodes {
            let node = pattern.supernode(index);
            for column in node.start..node.start + node.width {
                owner.push(index);
                let rows = pattern.lower.row_idx_of_col_raw(column);
                front_rows.extend(rows.iter().map(|&row| node.front_row(row)));
            }
        }
        let parent_of = |index| pattern.supernode(index).below.first().map(|&r| owner[r as usize]);
        let mut children = vec![Vec::new(); n_supernodes];
        let mut subtree = vec![1; n_supernodes];
        let mut pending = Vec::new();
        for index in 0..n_supernodes {
            match parent_of(index) {
                Some(parent) => {
                    children[parent].push(index);
                    subtree[parent] += subtree[index];
                }
                None => pending.push(index),
            }
        }

        // A front is freed after its last child. With the largest subtree last, few are ever held.
        let mut plan = Self { visits: Vec::new(), n_buffers: 0, front_rows };
        let (mut buffer_of, mut free) = (vec![0; n_supernodes], Vec::new());
        while let Some(supernode) = pending.pop() {
            let buffer = free.pop().unwrap_or(plan.n_buffers);
            plan.n_buffers = plan.n_buffers.max(buffer + 1);
            buffer_of[supernode] = buffer;
            let parent = parent_of(supernode).unwrap_or(supernode);
            let above = pattern.supernode(parent);
            let rows = pattern.supernode(supernode).below;
            plan.visits.push(Visit {
                supernode,
                buffer,
                parent_buffer: buffer_of[parent],
                parent_size: above.width + above.below.len(),
                rows_in_parent: rows.iter().map(|&row| above.front_row(row)).collect(),
            });
            if children[parent].first() == Some(&supernode) {
                free.push(buffer_of[parent]);
            }
            if children[supernode].is_empty() {
                free.push(buffer);
            }
            children[supernode].sort_by_key(|&child| std::cmp::Reverse(subtree[child]));
            pending.extend(&children[supernode]);
        }
        plan
    }
}

pub struct SelectedInverse<'a> {
    plan: &'a InversePlan,
    /// The inverse at each position of the pattern.
    pub values: Vec<f64>,
    fronts: Vec<Vec<f64>>,
    scratch: Vec<f64>,
}

fn at_least(buffer: &mut Vec<f64>, len: usize) -> &mut [f64] {
    if buffer.len() < len {
        buffer.resize(len, 0.0);
    }
    &mut buffer[..len]
}

impl<'a> SelectedInverse<'a> {
    pub fn new(plan: &'a InversePlan) -> Self {
        let values = vec![0.0; plan.front_rows.len()];
        Self { plan, values, fronts: vec![Vec::new(); plan.n_buffers], scratch: Vec::new() }
    }

    pub fn compute(&mut self, cholesky: &SparseCholesky) {
        let pattern = cholesky.pattern;
        for visit in &self.plan.visits {
            let node = pattern.supernode(visit.supernode);
            let (width, size) = (node.width, node.width + node.below.len());
            let mut buffer = std::mem::take(&mut self.fronts[visit.buffer]);
            let front = at_least(&mut buffer, size * size);

            let columns = front.chunks_exact_mut(size).skip(width);
            for (column, &source) in columns.zip(&visit.rows_in_parent) {
                let parent = &self.fronts[visit.parent_buffer];
                let source = &parent[source as usize * visit.parent_size..][..visit.parent_size];
                for (value, &row) in column[width..].iter_mut().zip(&visit.rows_in_parent) {
                    *value = source[row as usize];
                }
            }
            let block = MatRef::from_column_major_slice(&cholesky.factor[node.block], size, width);
            complete_front(front, block, at_least(&mut self.scratch, size * width));

            for (j, column) in front.chunks_exact(size).take(width).enumerate() {
                let span = pattern.lower.col_range(node.start + j);
                let rows = &self.plan.front_rows[span.clone()];
                for (value, &row) in self.values[span].iter_mut().zip(rows) {
                    *value = column[row as usize];
                }
            }
            self.fronts[visit.buffer] = buffer;
        }
    }
}

/// Fills the rows and columns `J` of a front whose block `S_II` is in place.
fn complete_front(front: &mut [f64], block: MatRef<f64>, scratch: &mut [f64]) {
    let (size, width) = block.shape();
    let (diagonal, below) = block.split_at_row(width);
    let front = MatMut::from_column_major_slice_mut(front, size, size);
    let (mut own, mut mirror, mut cross, known) = front.split_at_mut(width, width);
    let scratch = MatMut::from_column_major_slice_mut(scratch, size, width);
    let (mut inverse, mut regression) = scratch.split_at_row_mut(width);

    inverse.fill(0.0);
    invert_lower_triangular(inverse.rb_mut(), diagonal, Par::Seq);
    matmul(regression.rb_mut(), Accum::Replace, below, inverse.rb(), 1.0, Par::Seq);
    matmul(cross.rb_mut(), Accum::Replace, known.rb(), regression.rb(), -1.0, Par::Seq);
    mirror.copy_from(cross.rb().transpose());
    matmul(own.rb_mut(), Accum::Replace, inverse.rb().transpose(), inverse.rb(), 1.0, Par::Seq);
    matmul(own, Accum::Add, mirror.rb(), regression.rb(), -1.0, Par::Seq);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::dense::DenseCholesky;

    #[test]
    fn sparse_algebra_matches_dense() {
        // Two separate grids, so that the elimination tree is a forest.
        let (side, size) = (12, 288);
        let links = (0..size as u32).flat_map(|i| [[i, i + 1], [i, i + side], [i, i + side + 2]]);
        let links = links.filter(|[a, b]| a / 144 == b / 144);
        let pattern = Pattern::new(size, links).unwrap();
        let mut dense = vec![0.0; size * size];
        let values: Vec<f64> = pattern
            .entries()
            .map(|[a, b]| {
                let value = if a == b { 6.5 } else { f64::from(a * b + 1).sin() };
                dense[a as usize * size + b as usize] = value;
                dense[b as usize * size + a as usize] = value;
                value
            })
            .collect();
        let oracle = DenseCholesky::of(&dense).unwrap();
        let inverse = oracle.inverse();

        let mut cholesky = SparseCholesky::new(&pattern);
        cholesky.factorize(&values).unwrap();
        assert!((cholesky.log_determinant() - oracle.log_determinant()).abs() < 1e-9);
        let plan = InversePlan::new(&pattern);
        let mut selected = SelectedInverse::new(&plan);
        selected.compute(&cholesky);
        for [a, b] in pattern.entries() {
            let ours = selected.values[pattern.position([b, a]) as usize];
            assert!((ours - inverse[a as usize * size + b as usize]).abs() < 1e-12);
        }
        let mut column = vec![0.0; size];
        column[7] = 1.0;
        cholesky.solve(&mut column);
        assert!(column.iter().zip(&inverse[7 * size..]).all(|(a, b)| (a - b).abs() < 1e-12));
    }
}
