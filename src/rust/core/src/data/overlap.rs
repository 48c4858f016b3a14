//! The two means of the overlap ratio, for every gene and cell type in one pass over the counts.
//!
//! For type t, the neighbor mean is `sum_j w[j, t] x[j] / n_t`, where `w[j, t]` adds up `1 / m_i`
//! over the cells i of type t that are next to cell j of another type, and i has `m_i` such neighbors.

use rayon::prelude::*;

use super::counts::SparseColumns;
use crate::batch::leave_if_stopped;
use crate::spatial::radius::{Neighbor, Neighborhoods};

/// Weights are found for this many cells at a time, which bounds their memory.
const BLOCK: usize = 16_384;

/// Who is next to whom; either way the relation is symmetric.
pub enum Adjacency<'a> {
    Radius(Neighborhoods),
    Matrix(SparseColumns<'a>),
}

impl Adjacency<'_> {
    fn visit(&self, cell: usize, buffer: &mut Vec<Neighbor>, mut visit: impl FnMut(usize)) {
        match self {
            Self::Radius(search) => {
                search.around(cell, buffer).iter().for_each(|n| visit(n.cell as usize))
            }
            Self::Matrix(matrix) => {
                matrix.column(cell).0.iter().for_each(|&other| visit(other as usize))
            }
        }
    }
}

pub struct Cells<'a> {
    /// Each cell's column of the counts, and the multiplier of that column.
    pub columns: &'a [usize],
    pub scale: &'a [f64],
    /// A code of `n_types` means no label: such a cell is only a neighbor.
    pub types: &'a [usize],
    pub n_types: usize,
}

/// Genes x types, by column.
pub struct Overlap {
    pub own_mean: Vec<f64>,
    pub neighbor_mean: Vec<f64>,
    pub neighbors_per_cell: f64,
}

pub fn overlap(counts: SparseColumns, cells: &Cells, adjacency: &Adjacency) -> Overlap {
    let &Cells { types, n_types, .. } = cells;
    let count_neighbors = |buffer: &mut _, cell: usize| {
        let (mut all, mut foreign) = (0usize, 0u32);
        adjacency.visit(cell, buffer, |other| {
            all += 1;
            foreign += u32::from(types[other] != types[cell]);
        });
        (all, 1.0 / f64::from(foreign.max(1)))
    };
    let (degrees, shares): (Vec<usize>, Vec<f64>) =
        (0..types.len()).into_par_iter().map_init(Vec::new, count_neighbors).unzip();

    // The types that a cell's counts go to, with their weights. Its own type comes last.
    let weights_of = |(buffer, by_type): &mut (_, Vec<f64>), cell: usize| {
        let mut weights = Vec::new();
        adjacency.visit(cell, buffer, |other| {
            if by_type[types[other]] == 0.0 {
                weights.push((types[other], 0.0));
            }
            by_type[types[other]] += shares[other];
        });
        weights.retain_mut(|(code, weight)| {
            *weight = std::mem::take(&mut by_type[*code]) * cells.scale[cell];
            *code != types[cell] && *code < n_types
        });
        weights.extend((types[cell] < n_types).then(|| (n_types + types[cell], cells.scale[cell])));
        weights
    };

    // Each thread sums a band of genes, into the neighbor sums of each type and then the own sums.
    let width = counts.n_rows.div_ceil(rayon::current_num_threads());
    let mut bands = vec![vec![0.0; 2 * n_types * width]; counts.n_rows.div_ceil(width)];
    for start in (0..types.len()).step_by(BLOCK) {
        leave_if_stopped();
        let block = start..types.len().min(start + BLOCK);
        let scratch = || (Vec::new(), vec![0.0; n_types + 1]);
        let weights: Vec<_> = block.clone().into_par_iter().map_init(scratch, weights_of).collect();
        bands.par_iter_mut().enumerate().for_each(|(band, sums)| {
            let first = band * width;
            for (&column, weights) in cells.columns[block.clone()].iter().zip(&weights) {
                let (genes, values) = counts.column_within(column, first..first + width);
                for &(target, weight) in weights {
                    let sums = &mut sums[target * width..][..width];
                    genes
                        .iter()
                        .zip(values)
                        .for_each(|(&gene, value)| sums[gene as usize - first] += weight * value);
                }
            }
        });
    }

    let mut sizes = vec![0.0; n_types + 1];
    types.iter().for_each(|&code| sizes[code] += 1.0);
    let means = |first_target: usize| {
        let entries =
            (0..n_types).flat_map(|code| (0..counts.n_rows).map(move |gene| (code, gene)));
        entries
            .map(|(code, gene)| {
                bands[gene / width][(first_target + code) * width + gene % width] / sizes[code]
            })
            .collect()
    };
    Overlap {
        neighbor_mean: means(0),
        own_mean: means(n_types),
        neighbors_per_cell: degrees.iter().sum::<usize>() as f64 / types.len() as f64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_are_those_worked_by_hand() {
        // Five cells in a row, each next to those beside it. The last has no label.
        let points = [0.0, 1.0, 2.0, 3.0, 4.0].map(|x| [x, 0.0]);
        let counts = SparseColumns {
            n_rows: 1,
            starts: &[0, 1, 2, 3, 4, 5],
            rows: &[0; 5],
            values: &[1.0, 2.0, 4.0, 8.0, 16.0],
        };
        let scale = &[1.0, 1.0, 3.0, 1.0, 1.0];
        let cells = Cells { columns: &[0, 1, 2, 3, 4], scale, types: &[0, 0, 1, 0, 2], n_types: 2 };
        let adjacency = Adjacency::Radius(Neighborhoods::new(&points, &[0; 5], 1.5));
        let ours = overlap(counts, &cells, &adjacency);
        let ours = [&ours.own_mean[..], &ours.neighbor_mean, &[ours.neighbors_per_cell]].concat();
        let by_hand = [11.0 / 3.0, 12.0, (12.0 + (12.0 + 16.0) / 2.0) / 3.0, 5.0, 1.6];
        for (ours, by_hand) in ours.iter().zip(by_hand) {
            assert!((ours - by_hand).abs() < 1e-12, "{ours} {by_hand}");
        }
    }
}
