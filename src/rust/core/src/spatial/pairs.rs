//! Pairs of nearby cells, and how alike their residuals are.

use rayon::prelude::*;

use super::tree::Tree;
use super::{Point, split_samples};
use crate::math::simd::{add_scaled, dot, update};

/// Each cell with those of its group that are at the given `ranks` of nearness; 1 is the nearest.
pub fn ranked_pairs(points: &[Point], groups: &[usize], ranks: &[usize]) -> Vec<[usize; 2]> {
    let count = ranks.iter().max().map_or(0, |rank| rank + 1);
    let mut pairs = Vec::new();
    for group in split_samples(points, groups) {
        let tree = Tree::new(&group.points);
        pairs.par_extend(group.points.par_iter().enumerate().flat_map_iter(|(own, &point)| {
            let others = tree.nearest_n(point, count).filter(move |&(other, _)| other != own);
            let chosen = others.zip(1..).filter(|(_, rank)| ranks.contains(rank));
            let cells = &group.cells;
            chosen.map(move |((other, _), _)| [cells[own], cells[other]])
        }));
    }
    pairs
}

/// Pearson residuals of `counts` (genes by cells) from each stratum's rate, at a dispersion of 1/2.
/// They are cut at 4 root mean squares, and then standardized within each gene.
pub fn standard_residuals(counts: &[f64], sizes: &[f64], strata: &[usize]) -> Vec<f64> {
    let (n_genes, n_cells) = (counts.len() / sizes.len(), sizes.len() as f64);
    let mut totals =
        vec![(vec![0.0; n_genes], 0.0); strata.iter().max().map_or(0, |last| last + 1)];
    for ((counts, size), &stratum) in counts.chunks_exact(n_genes).zip(sizes).zip(strata) {
        add_scaled(&mut totals[stratum].0, 1.0, counts);
        totals[stratum].1 += size;
    }
    let mut residuals = counts.to_vec();
    for ((cell, size), &stratum) in residuals.chunks_exact_mut(n_genes).zip(sizes).zip(strata) {
        let (sums, share) = (&totals[stratum].0, size / totals[stratum].1);
        update(cell, [sums], |count, [sum]| {
            let expected = sum * share;
            (count - expected) / (expected.abs() + expected * expected / 2.0 + 1e-12).sqrt()
        });
    }
    // Changes each residual, given its gene's mean of a function `of` them.
    fn revise(
        values: &mut [f64],
        n_cells: f64,
        of: impl Fn(f64) -> f64,
        to: impl Fn(f64, f64) -> f64,
    ) {
        let mut means = vec![0.0; values.len() / n_cells as usize];
        for cell in values.chunks_exact(means.len()) {
            update(&mut means, [cell], |mean, [value]| mean + of(value) / n_cells);
        }
        for cell in values.chunks_exact_mut(means.len()) {
            update(cell, [&means], |value, [mean]| to(value, mean));
        }
    }
    revise(&mut residuals, n_cells, |r| r * r, |r, square| r.min(4.0 * square.sqrt()));
    revise(&mut residuals, n_cells, |r| r, |r, mean| r - mean);
    revise(&mut residuals, n_cells, |r| r * r, |r, square| r / square.sqrt());
    residuals
}

/// The inner product of each pair's columns in `values`, which has `n_rows`.
pub fn pair_products(values: &[f64], n_rows: usize, pairs: &[[usize; 2]]) -> Vec<f64> {
    let column = |cell: usize| &values[cell * n_rows..][..n_rows];
    pairs.par_iter().map(|&[a, b]| crate::vectorized!(dot(column(a), column(b)))).collect()
}

/// For each row of `values`, the sum over the pairs of their weight times their two entries.
pub fn row_agreements(
    values: &[f64],
    n_rows: usize,
    pairs: &[[usize; 2]],
    weights: &[f64],
) -> Vec<f64> {
    let column = |cell: usize| &values[cell * n_rows..][..n_rows];
    let mut sums = vec![0.0; n_rows];
    for (pair, weight) in pairs.iter().zip(weights) {
        update(&mut sums, pair.map(column), |sum, [a, b]| sum + weight * a * b);
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_stay_in_their_group_and_skip_ranks_that_it_lacks() {
        let points = [0.0, 0.1, 1.0, 3.0, 7.0, 7.2].map(|x| [x, 0.0]);
        let pairs = ranked_pairs(&points, &[0, 1, 0, 0, 0, 1], &[1, 3]);
        let expected =
            [[0, 2], [0, 4], [2, 0], [2, 4], [3, 2], [3, 4], [4, 3], [4, 0], [1, 5], [5, 1]];
        assert_eq!(pairs, expected);
        assert_eq!(pair_products(&[1.0, 2.0, 3.0, 4.0], 2, &[[0, 1], [1, 1]]), [11.0, 25.0]);
        let sums = row_agreements(&[1.0, 2.0, 3.0, 4.0], 2, &[[0, 1], [1, 1]], &[1.0, 2.0]);
        assert_eq!(sums, [21.0, 40.0]);
    }
}
