//! Genes with a few cells far above all others, and their counts with those cells cut down.
//!
//! A gene's *usual* count is its largest after the few largest: one cell in a hundred, but 3 to 20.
//! A count above `3 usual + 3` is outlying, and is cut to the usual one, unless that takes under a
//! twentieth of the gene's counts.

use rayon::prelude::*;

use super::counts::{GeneRows, SparseColumns};

/// The counts of the `genes` that have outliers, as the slots of a matrix of the same shape.
#[derive(Default)]
pub struct Trimmed {
    /// Positions among the genes that were searched.
    pub genes: Vec<usize>,
    pub starts: Vec<i32>,
    pub rows: Vec<i32>,
    pub values: Vec<f64>,
}

/// Only the columns `cells` are searched and cut. Without outliers all parts are empty.
pub fn trim_outliers(counts: SparseColumns, genes: &[usize], cells: &[usize]) -> Trimmed {
    let (by_gene, n_few) =
        (GeneRows::gather(counts, genes, cells), (cells.len() / 100).clamp(3, 20));
    let of_gene = |at: usize| Some((at, usual_count(by_gene.gene(at).values, n_few)?));
    let found: Vec<(usize, f64)> = (0..genes.len()).into_par_iter().filter_map(of_gene).collect();
    if found.is_empty() {
        return Trimmed::default();
    }
    let mut usual_of = vec![None; counts.n_rows];
    found.iter().for_each(|&(at, usual)| usual_of[genes[at]] = Some(usual));
    let mut is_searched = vec![false; counts.n_columns()];
    cells.iter().for_each(|&cell| is_searched[cell] = true);
    let flagged = || found.iter().map(|&(at, _)| genes[at]);
    let span = flagged().min().unwrap_or(0)..flagged().max().unwrap_or(0) + 1;

    let genes = found.iter().map(|&(at, _)| at).collect();
    let mut trimmed = Trimmed { genes, starts: vec![0], ..Trimmed::default() };
    for (column, is_searched) in is_searched.into_iter().enumerate() {
        let (rows, values) = counts.column_within(column, span.clone());
        for (&row, &count) in rows.iter().zip(values) {
            if let Some(usual) = usual_of[row as usize] {
                trimmed.rows.push(row);
                trimmed.values.push(if is_searched && is_outlying(count, usual) {
                    usual
                } else {
                    count
                });
            }
        }
        trimmed.starts.push(trimmed.rows.len() as i32);
    }
    trimmed
}

fn is_outlying(count: f64, usual: f64) -> bool {
    count > 3.0 * usual + 3.0
}

/// `None` unless the gene's stored `counts` are to be cut. The usual count is at least 1.
fn usual_count(counts: &[f64], n_few: usize) -> Option<f64> {
    if counts.len() <= n_few || !counts.iter().any(|&count| is_outlying(count, 1.0)) {
        return None;
    }
    let mut sorted = counts.to_vec();
    let (largest, next, _) = sorted.select_nth_unstable_by(n_few, |a, b| b.total_cmp(a));
    let usual = next.max(1.0);
    let outlying = largest.iter().filter(|&&count| is_outlying(count, usual));
    let excess: f64 = outlying.map(|count| count - usual).sum();
    (excess > counts.iter().sum::<f64>() / 20.0).then_some(usual)
}
