//! Pairs of nearby cells, and how alike their residuals are.

use rayon::prelude::*;

use super::tree::Tree;
use super::{Point, split_samples};
use crate::math::simd::dot;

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

/// The inner product of each pair's columns in `values`, which has `n_rows`.
pub fn pair_products(values: &[f64], n_rows: usize, pairs: &[[usize; 2]]) -> Vec<f64> {
    let column = |cell: usize| &values[cell * n_rows..][..n_rows];
    pairs.par_iter().map(|&[a, b]| crate::vectorized!(dot(column(a), column(b)))).collect()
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
    }
}
