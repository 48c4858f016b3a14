//! Counts that are not a cell's own, such as transcripts that leaked in from its neighbors:
//! `mean_i = exp(offset_i + x_i'b + z_i'u) + sum_j rate_j column_ij`. The fit estimates the rates.

use crate::error::Failure;

/// A prior under which the logarithm is normal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogNormal {
    pub median: f64,
    pub log_sd: f64,
}

/// The columns are expected counts, so a rate is near 1 unless its source knows better.
const USUAL_RATE: LogNormal = LogNormal { median: 1.0, log_sd: 0.4 };

/// The background of one gene, with the cells in the caller's order.
pub struct GeneBackground {
    /// The offset of the cells' own mean. It starts as the model's.
    pub offset: Vec<f64>,
    /// Cells by columns, stored by column; never negative. It starts at zero.
    pub columns: Vec<f64>,
    /// The prior of each column's rate.
    pub priors: Vec<LogNormal>,
    /// Figures for the caller, which come back even if the gene is declined. It starts empty.
    pub summary: Vec<f64>,
}

impl GeneBackground {
    pub fn new(offset: &[f64], n_columns: usize) -> Self {
        Self {
            offset: offset.to_vec(),
            columns: vec![0.0; offset.len() * n_columns],
            priors: vec![USUAL_RATE; n_columns],
            summary: Vec::new(),
        }
    }
}

/// What all genes share.
pub trait Background: Sync {
    fn n_columns(&self) -> usize;

    /// The length of [`GeneBackground::summary`].
    fn n_summaries(&self) -> usize {
        0
    }

    /// One thread's scratch. No value may carry over in it between genes.
    fn workspace(&self) -> Box<dyn BackgroundWorkspace + '_>;
}

pub trait BackgroundWorkspace {
    /// `gene` is the position among the fitted genes, and `response` its counts in the modeled
    /// cells. A failure declines the gene.
    fn fill(
        &mut self,
        gene: usize,
        response: &[f64],
        out: &mut GeneBackground,
    ) -> Result<(), Failure>;
}

/// Backgrounds that were computed beforehand. In each array the gene varies slowest.
pub struct DenseBackground<'a> {
    pub n_columns: usize,
    /// Cells by columns by genes.
    pub columns: &'a [f64],
    /// Cells by genes.
    pub offset: Option<&'a [f64]>,
    /// Columns by genes.
    pub priors: Vec<LogNormal>,
}

impl Background for DenseBackground<'_> {
    fn n_columns(&self) -> usize {
        self.n_columns
    }

    fn workspace(&self) -> Box<dyn BackgroundWorkspace + '_> {
        Box::new(self)
    }
}

impl BackgroundWorkspace for &DenseBackground<'_> {
    fn fill(&mut self, gene: usize, _: &[f64], out: &mut GeneBackground) -> Result<(), Failure> {
        fn copy<T: Copy>(all: &[T], gene: usize, out: &mut [T]) {
            out.copy_from_slice(&all[gene * out.len()..][..out.len()]);
        }
        copy(self.columns, gene, &mut out.columns);
        copy(&self.priors, gene, &mut out.priors);
        if let Some(offset) = self.offset {
            copy(offset, gene, &mut out.offset);
        }
        Ok(())
    }
}
