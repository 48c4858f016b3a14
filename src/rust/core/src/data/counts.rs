//! Sparse expression, as R stores it (by cell) and as fits need it (by gene).

use std::ops::Range;

use rayon::prelude::*;

/// A borrowed matrix in compressed sparse columns: the slots of a `dgCMatrix`.
#[derive(Clone, Copy)]
pub struct SparseColumns<'a> {
    pub n_rows: usize,
    pub starts: &'a [i32],
    pub rows: &'a [i32],
    pub values: &'a [f64],
}

impl<'a> SparseColumns<'a> {
    pub fn n_columns(&self) -> usize {
        self.starts.len() - 1
    }

    /// Row indices, in increasing order, and values.
    pub fn column(&self, column: usize) -> (&'a [i32], &'a [f64]) {
        let span = self.starts[column] as usize..self.starts[column + 1] as usize;
        (&self.rows[span.clone()], &self.values[span])
    }

    /// The entries of `column` in the rows `within`.
    pub fn column_within(&self, column: usize, within: Range<usize>) -> (&'a [i32], &'a [f64]) {
        let (rows, values) = self.column(column);
        let [start, end] = [within.start, within.end]
            .map(|bound| rows.partition_point(|&row| (row as usize) < bound));
        (&rows[start..end], &values[start..end])
    }

    /// The columns that have an entry.
    pub fn filled_columns(&self) -> Vec<usize> {
        (0..self.n_columns())
            .filter(|&column| self.starts[column] < self.starts[column + 1])
            .collect()
    }
}

/// How many values are negative, and how many have a fractional part.
pub fn count_non_counts(values: &[f64]) -> [usize; 2] {
    crate::vectorized!(values.iter().fold([0, 0], |[negative, fractional], &value| {
        [negative + usize::from(value < 0.0), fractional + usize::from(value != value.trunc())]
    }))
}

/// The stored entries of one gene, by increasing position in the list of cells.
#[derive(Clone, Copy)]
pub struct GeneRow<'a> {
    pub cells: &'a [u32],
    pub values: &'a [f64],
}

impl GeneRow<'_> {
    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.cells.iter().zip(self.values).map(|(&cell, &value)| (cell as usize, value))
    }

    pub fn write_dense(&self, dense: &mut [f64]) {
        dense.fill(0.0);
        for (cell, value) in self.iter() {
            dense[cell] = value;
        }
    }
}

/// Chosen genes over chosen cells, regrouped by gene.
pub struct GeneRows {
    genes_per_band: usize,
    bands: Vec<Band>,
}

/// Consecutive chosen genes, gathered by one thread.
struct Band {
    starts: Vec<usize>,
    cells: Vec<u32>,
    values: Vec<f64>,
}

impl GeneRows {
    /// `genes` are distinct rows and `cells` are columns of `counts`, both in any order.
    /// The result numbers genes and cells by their position in these lists.
    pub fn gather(counts: SparseColumns, genes: &[usize], cells: &[usize]) -> Self {
        let genes_per_band = genes.len().div_ceil(rayon::current_num_threads()).max(1);
        let bands = genes.par_chunks(genes_per_band);
        Self {
            genes_per_band,
            bands: bands.map(|band| Band::gather(counts, band, cells)).collect(),
        }
    }

    pub fn gene(&self, position: usize) -> GeneRow<'_> {
        let band = &self.bands[position / self.genes_per_band];
        let within = position % self.genes_per_band;
        let span = band.starts[within]..band.starts[within + 1];
        GeneRow { cells: &band.cells[span.clone()], values: &band.values[span] }
    }
}

impl Band {
    fn gather(counts: SparseColumns, genes: &[usize], cells: &[usize]) -> Self {
        const UNUSED: u32 = u32::MAX;
        let mut position_of = vec![UNUSED; counts.n_rows];
        for (position, &gene) in genes.iter().enumerate() {
            position_of[gene] = position as u32;
        }
        let first = genes.iter().min().map_or(0, |&gene| gene);
        let end = genes.iter().max().map_or(0, |&gene| gene + 1);
        let entries = |column: usize| {
            let (rows, values) = counts.column_within(column, first..end);
            let positions = rows.iter().map(|&row| position_of[row as usize]);
            positions.zip(values).filter(|(position, _)| *position != UNUSED)
        };

        let mut starts = vec![0; genes.len() + 1];
        for (position, _) in cells.iter().flat_map(|&column| entries(column)) {
            starts[position as usize + 1] += 1;
        }
        for position in 0..genes.len() {
            starts[position + 1] += starts[position];
        }
        let mut next = starts.clone();
        let total = starts[genes.len()];
        let mut band = Self { starts, cells: vec![0; total], values: vec![0.0; total] };
        for (cell, &column) in cells.iter().enumerate() {
            for (position, &value) in entries(column) {
                let slot = &mut next[position as usize];
                band.cells[*slot] = cell as u32;
                band.values[*slot] = value;
                *slot += 1;
            }
        }
        band
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chosen_genes_and_cells_come_back_in_the_order_asked_for() {
        let dense = [[1.0, 0.0, 2.0, 0.0], [0.0, 0.0, 0.0, 0.0], [3.0, 4.0, 0.0, 5.0]];
        let counts = SparseColumns {
            n_rows: 4,
            starts: &[0, 2, 2, 5],
            rows: &[0, 2, 0, 1, 3],
            values: &[1.0, 2.0, 3.0, 4.0, 5.0],
        };
        assert_eq!(counts.filled_columns(), [0, 2]);
        let (genes, cells) = ([3, 0, 2], [2, 1, 0]);
        for threads in 1..=4 {
            let gather = |_: &_| Ok(GeneRows::gather(counts, &genes, &cells));
            let rows = crate::batch::supervise(threads, |_| true, gather).unwrap();
            for (position, gene) in genes.into_iter().enumerate() {
                let mut ours = [f64::NAN; 3];
                rows.gene(position).write_dense(&mut ours);
                assert_eq!(ours, cells.map(|cell| dense[cell][gene]));
            }
        }
    }

    #[test]
    fn values_that_are_not_counts_are_counted() {
        assert_eq!(count_non_counts(&[0.0, 3.0, -1.0, -0.5, 2.5, 1e15]), [2, 2]);
    }
}
