//! What a fit returns for one gene.

use crate::data::covariate::CovariateSummary;
use crate::error::Failure;
use crate::optimize::Stop;

/// Matrices are stored by column. A part that the fit did not reach is empty, and a dropped
/// covariate has a NaN coefficient and no variance.
#[derive(Default, Clone)]
pub struct GeneFit {
    /// Why there are no estimates.
    pub failure: Option<Failure>,
    pub coefficients: Vec<f64>,
    /// Those of a fit without any random effect; NaN if it failed.
    pub plain_coefficients: Vec<f64>,
    pub covariance: Vec<f64>,
    /// See `covariance::spread`; empty without random effects.
    pub covariance_spread: Vec<f64>,
    pub packed: Option<Packed>,
    pub dispersion: Option<f64>,
    pub dispersion_se: Option<f64>,
    pub log_likelihood: Option<f64>,
    pub effort: Effort,
    pub seconds: Option<f64>,
    /// The standard errors of the logarithms of each grouped term's first variance, the field's SD
    /// and range, and the dispersion. NaN at a bound.
    pub log_se: Vec<f64>,
    /// The covariance matrix of each grouped term in turn.
    pub random_covariance: Vec<f64>,
    /// The effects of each level of each grouped term in turn, and their posterior variances.
    pub random_effects: Vec<f64>,
    pub random_effect_variance: Vec<f64>,
    /// Each cell's mean, with all effects at their mode.
    pub fitted: Vec<f64>,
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
    /// See [`crate::data::background::GeneBackground::summary`].
    pub background_summary: Vec<f64>,
    /// The directions without a finite estimate; empty unless the gene is separated. Where levels
    /// have no counts, each direction raises the log mean of one of them by 1.
    pub unbounded: Vec<f64>,
    /// What each of those directions was given to keep it finite.
    pub pseudo_count: Option<f64>,
    /// One per test, NaN unless separation touches it.
    pub likelihood_ratios: Vec<f64>,
}

/// `covariance` and `covariance_spread` in a third of the room, for models with many coefficients.
/// Each matrix is its upper triangle, by column.
#[derive(Clone)]
pub struct Packed {
    pub covariance: Vec<f64>,
    /// Little-endian single precision, which is ample for degrees of freedom. The last matrices, of
    /// parameters at a bound, are zero and are left out.
    pub spread: Vec<u8>,
}

/// What a fit took, without its pilots.
#[derive(Default, Clone, Copy)]
pub struct Effort {
    /// The points at which the search evaluated the likelihood.
    pub evaluations: usize,
    pub algebra: Work,
    /// `None` without estimates.
    pub stop: Option<Stop>,
}

/// Counts of the costly operations on `H`.
#[derive(Default, Clone, Copy)]
pub struct Work {
    pub factorizations: usize,
    pub inverses: usize,
}

/// The sizes that all fits of a model share.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub n_coefficients: usize,
    pub is_packed: bool,
    pub n_plain: usize,
    pub n_covariates: usize,
    /// The matrices in `covariance_spread`.
    pub n_spreads: usize,
    pub n_log_errors: usize,
    pub n_random_covariances: usize,
    pub n_random_effects: usize,
    pub n_fitted: usize,
    /// The lengths of `field` and `field_se`.
    pub n_field_values: usize,
    pub n_field_errors: usize,
    pub n_strata: usize,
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

    pub(super) fn pack_covariances(&mut self) {
        let size = self.coefficients.len();
        let triangles = |matrices: Vec<f64>| -> Vec<f64> {
            let columns = matrices.chunks_exact(size).enumerate();
            let mut kept: Vec<f64> =
                columns.flat_map(|(k, column)| &column[..=k % size]).copied().collect();
            kept.shrink_to_fit();
            kept
        };
        let covariance = triangles(std::mem::take(&mut self.covariance));
        let mut spread = triangles(std::mem::take(&mut self.covariance_spread));
        let n_used = spread.iter().rposition(|&value| value != 0.0).map_or(0, |last| last + 1);
        spread.truncate(n_used.next_multiple_of(covariance.len()));
        let spread = spread.into_iter().flat_map(|value| (value as f32).to_le_bytes()).collect();
        self.packed = Some(Packed { covariance, spread });
    }

    /// Keeps only what describes the data.
    pub(super) fn into_failure(self, failure: Failure) -> Self {
        Self {
            failure: Some(failure),
            stratum_sums: self.stratum_sums,
            stratum_positive: self.stratum_positive,
            background_summary: self.background_summary,
            ..Default::default()
        }
    }
}
