//! What a fit returns for one gene.

use crate::data::covariate::CovariateSummary;
use crate::error::Failure;

/// Matrices are stored by column. A part that the fit did not reach is empty, and a dropped
/// covariate has a NaN coefficient and no variance.
#[derive(Default, Clone)]
pub struct GeneFit {
    /// Why there are no estimates.
    pub failure: Option<Failure>,
    pub coefficients: Vec<f64>,
    pub covariance: Vec<f64>,
    /// See [`super::inference::Uncertainty`]; empty without random effects.
    pub covariance_spread: Vec<f64>,
    pub dispersion: Option<f64>,
    pub dispersion_se: Option<f64>,
    pub log_likelihood: Option<f64>,
    pub iterations: Option<usize>,
    pub seconds: Option<f64>,
    /// The covariance matrix of each grouped term in turn.
    pub random_covariance: Vec<f64>,
    /// See [`super::Moderation`]; empty unless its priors are being learned.
    pub variance_likelihoods: Vec<f64>,
    /// The field's SD, range and mixing.
    pub field_parameters: Vec<f64>,
    /// Their posterior SDs, for a Bayesian field.
    pub field_uncertainty: Vec<f64>,
    pub field: Vec<f64>,
    pub field_se: Vec<f64>,
    pub covariates: Vec<CovariateSummary>,
    pub stratum_sums: Vec<f64>,
    pub stratum_positive: Vec<f64>,
    /// The rate of each column of the background, and the standard error of its logarithm.
    pub background_rate: Vec<f64>,
    pub background_log_se: Vec<f64>,
    /// The fitted counts of the background: strata by columns.
    pub background_sums: Vec<f64>,
    /// See [`crate::data::background::GeneBackground::summary`].
    pub background_summary: Vec<f64>,
    /// The directions without a finite estimate; empty unless the gene is separated.
    pub unbounded: Vec<f64>,
    /// One per test, NaN unless separation touches it.
    pub likelihood_ratios: Vec<f64>,
}

/// The sizes that all fits of a model share.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub n_coefficients: usize,
    pub n_covariates: usize,
    /// The matrices in `covariance_spread`.
    pub n_spreads: usize,
    pub n_random_covariances: usize,
    /// The lengths of `field` and `field_se`.
    pub n_field_values: usize,
    pub n_field_errors: usize,
    pub n_strata: usize,
    pub n_background: usize,
    pub n_variance_likelihoods: usize,
    pub n_tests: usize,
}

impl GeneFit {
    /// The value of the `status` column in R.
    pub fn status(&self) -> &'static str {
        match self.failure {
            Some(failure) => failure.status(),
            None if self.unbounded.is_empty() => "ok",
            None => "separation",
        }
    }

    /// Moves the coefficients after the first `n_kept`, which are the logarithms of the background's
    /// rates, into parts of their own. `background_sums` comes in at rates of 1.
    pub(super) fn split_off_rates(&mut self, n_kept: usize) {
        let size = self.coefficients.len();
        self.background_rate = self.coefficients.drain(n_kept..).map(f64::exp).collect();
        self.background_log_se =
            (n_kept..size).map(|k| self.covariance[k * (size + 1)].sqrt()).collect();
        let sums = self.background_sums.chunks_exact_mut(self.stratum_sums.len());
        for (sums, rate) in sums.zip(&self.background_rate) {
            sums.iter_mut().for_each(|sum| *sum *= rate);
        }
        let leading = |matrices: &mut Vec<f64>, n_columns: usize| {
            let mut kept = (0..).map(|at| at % size < n_kept && at / size % size < n_columns);
            matrices.retain(|_| kept.next() == Some(true));
        };
        leading(&mut self.covariance, n_kept);
        leading(&mut self.covariance_spread, n_kept);
        leading(&mut self.unbounded, size);
    }
}
