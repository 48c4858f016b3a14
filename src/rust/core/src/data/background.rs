//! Counts that are not a cell's own, such as transcripts that leaked in from its neighbors:
//! `mean_i = exp(offset_i + x_i'b + z_i'u) + leak_i`.

use crate::error::Failure;

/// The background of one gene, with the cells in the caller's order.
#[derive(Default)]
pub struct GeneBackground {
    /// The offset of the cells' own mean. It starts as the model's.
    pub offset: Vec<f64>,
    /// Never negative. It starts at zero, which is the plain mean.
    pub leak: Vec<f64>,
    /// The true leak is `leak_i (1 + x_i'e)`. Its relative error has a part that all cells share,
    /// and one that follows each standardized predictor. These are their SDs, which start at zero.
    pub level_sd: f64,
    pub tilt_sd: f64,
    /// Figures for the caller, which come back even if the gene is declined. It starts empty.
    pub summary: Vec<f64>,
}

impl GeneBackground {
    pub fn reset(&mut self, offset: &[f64]) {
        offset.clone_into(&mut self.offset);
        self.leak.clear();
        self.leak.resize(offset.len(), 0.0);
        (self.level_sd, self.tilt_sd) = (0.0, 0.0);
        self.summary.clear();
    }
}

/// What all genes share.
pub trait Background: Sync {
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

/// Backgrounds that were computed beforehand. The matrices are cells by genes, by column.
pub struct DenseBackground<'a> {
    pub leak: &'a [f64],
    pub offset: Option<&'a [f64]>,
    pub level_sd: f64,
    pub tilt_sd: f64,
}

impl Background for DenseBackground<'_> {
    fn workspace(&self) -> Box<dyn BackgroundWorkspace + '_> {
        Box::new(self)
    }
}

impl BackgroundWorkspace for &DenseBackground<'_> {
    fn fill(
        &mut self,
        gene: usize,
        response: &[f64],
        out: &mut GeneBackground,
    ) -> Result<(), Failure> {
        let cells = gene * response.len()..(gene + 1) * response.len();
        out.leak.copy_from_slice(&self.leak[cells.clone()]);
        if let Some(offset) = self.offset {
            out.offset.copy_from_slice(&offset[cells]);
        }
        (out.level_sd, out.tilt_sd) = (self.level_sd, self.tilt_sd);
        Ok(())
    }
}
