//! Predictors that change with the gene. Each is built inside the worker that fits the gene, so no
//! cells x genes matrix ever exists.

use super::counts::{GeneRows, SparseColumns};
use super::rank::{NormalScores, RankWorkspace};
use crate::math::simd::{sum, sum_by};
use crate::vectorized;

pub struct Covariate<'a> {
    pub source: Source<'a>,
    /// Whether the values are replaced by the normal scores of their ranks.
    pub rank: bool,
}

pub enum Source<'a> {
    /// `weights` times the gene's counts. It has a row per modeled cell and a column per column
    /// of the counts.
    Lag { weights: SparseColumns<'a> },
    /// Values computed beforehand, with the row of each gene and the column of each modeled cell.
    Stored { values: SparseColumns<'a>, rows: Vec<usize>, columns: Vec<usize> },
    /// Modeled cells x genes, by column.
    Given { values: &'a [f64] },
}

#[derive(Debug, Clone, Default)]
pub struct CovariateSummary {
    /// Before any rank transform.
    pub mean: f64,
    /// Before any rank transform.
    pub sd: f64,
    /// The column's value in a cell whose raw value is `mean`.
    pub at_mean: f64,
    pub at_mean_plus_sd: f64,
}

/// A source with its inputs regrouped by gene.
enum Prepared<'a> {
    Lag { weights: SparseColumns<'a>, senders: Vec<usize>, expression: GeneRows },
    Stored(GeneRows),
    Given(&'a [f64]),
}

/// The covariates of one call, shared by all its genes.
pub struct Covariates<'a> {
    n_cells: usize,
    /// Each source, and whether it is ranked.
    sources: Vec<(Prepared<'a>, bool)>,
    scores: NormalScores,
}

#[derive(Default)]
pub struct CovariateWorkspace {
    rank: RankWorkspace,
}

impl<'a> Covariates<'a> {
    /// `genes` are distinct rows of `counts`. Runs on the current thread pool.
    pub fn new(
        covariates: Vec<Covariate<'a>>,
        counts: SparseColumns,
        genes: &[usize],
        n_cells: usize,
    ) -> Self {
        let any_ranked = covariates.iter().any(|covariate| covariate.rank);
        let prepare = |source| match source {
            Source::Lag { weights } => {
                let senders = weights.filled_columns();
                Prepared::Lag {
                    weights,
                    expression: GeneRows::gather(counts, genes, &senders),
                    senders,
                }
            }
            Source::Stored { values, rows, columns } => {
                Prepared::Stored(GeneRows::gather(values, &rows, &columns))
            }
            Source::Given { values } => Prepared::Given(values),
        };
        Self {
            n_cells,
            sources: covariates.into_iter().map(|c| (prepare(c.source), c.rank)).collect(),
            scores: NormalScores::new(if any_ranked { n_cells } else { 0 }),
        }
    }

    pub fn len(&self) -> usize {
        self.sources.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn workspace(&self) -> CovariateWorkspace {
        CovariateWorkspace::default()
    }

    /// Writes one column per covariate for the gene at position `gene` of `genes`.
    pub fn fill(
        &self,
        gene: usize,
        work: &mut CovariateWorkspace,
        columns: &mut [f64],
    ) -> Vec<CovariateSummary> {
        let fill_one = |((source, rank), column): (&(Prepared, bool), &mut [f64])| {
            match source {
                Prepared::Lag { weights, senders, expression } => {
                    column.fill(0.0);
                    for (sender, count) in expression.gene(gene).iter() {
                        let (cells, weights) = weights.column(senders[sender]);
                        for (&cell, weight) in cells.iter().zip(weights) {
                            column[cell as usize] += weight * count;
                        }
                    }
                }
                Prepared::Stored(values) => values.gene(gene).write_dense(column),
                Prepared::Given(values) => {
                    column.copy_from_slice(&values[gene * self.n_cells..][..self.n_cells])
                }
            }
            let (mean, sd) = mean_and_sd(column);
            let mut probes = [mean, mean + sd];
            if *rank {
                probes = self.scores.transform(column, probes, &mut work.rank);
            }
            CovariateSummary { mean, sd, at_mean: probes[0], at_mean_plus_sd: probes[1] }
        };
        self.sources
            .iter()
            .zip(columns.chunks_exact_mut(self.n_cells.max(1)))
            .map(fill_one)
            .collect()
    }
}

fn mean_and_sd(values: &[f64]) -> (f64, f64) {
    let n = values.len() as f64;
    let mean = vectorized!(sum(values)) / n;
    let squares = vectorized!(sum_by([values], |[value]| (value - mean).powi(2)));
    (mean, (squares / (n - 1.0).max(1.0)).sqrt())
}
