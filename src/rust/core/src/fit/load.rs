//! Puts one gene's data in the model's order of cells: counts, covariates and background.

use super::given::Given;
use super::laplace::{FixedPrior, Gene, Laplace};
use super::model::Model;
use super::result::GeneFit;
use crate::data::background::{BackgroundWorkspace, GeneBackground};
use crate::data::counts::GeneRow;
use crate::data::covariate::CovariateSummary;
use crate::error::Failure;
use crate::family::likelihood::Response;
use crate::family::mean::{ABSENT_PART, part_offset};
use crate::linalg::dense::{DenseCholesky, dependent_columns};
use crate::math::simd::{add_scaled, exp, fill, sum, sum_by};
use crate::vectorized;

/// In a sum, the likelihood levels off as a part vanishes. So the log rate of each level has a normal
/// prior with this SD around the gene's pooled rate, which keeps it finite and favors no contrast.
const VAGUE_LOG_SD: f64 = 5.0;
/// A fit starts with at least this share of the counts as the cells' own.
const LEAST_OWN_SHARE: f64 = 0.1;

pub struct Loader<'a> {
    model: &'a Model,
    pub gene: Gene,
    /// The response and the covariates in the caller's order of cells.
    given_response: Vec<f64>,
    given_covariates: Vec<f64>,
    /// The columns of the background, in the model's order.
    background: Vec<f64>,
    /// The coefficients that come closest to adding 1 to the linear predictor of every own part.
    constant: Vec<f64>,
    /// Each cell's leverage in the unweighted design of each own part; they sum to 1 over a level.
    leverages: Vec<f64>,
}

impl<'a> Loader<'a> {
    /// `pilot` has the model's fixed system, here and below.
    pub fn new(model: &'a Model, pilot: &mut Laplace) -> Self {
        let (n_cells, n_fixed) = (model.order.len(), model.fixed.n_fixed);
        let mut gene = Gene {
            response: Response { values: vec![0.0; n_cells], gamma_terms: Default::default() },
            offset: model.offset.clone(),
            covariates: vec![0.0; n_cells * (model.n_covariates + model.n_given_columns)],
            prior: FixedPrior::flat(n_fixed),
            n_dropped: 0,
        };
        gene.offset.resize(n_cells * model.fixed.design.n_parts(), ABSENT_PART);
        (model.n_shared..n_fixed).for_each(|k| gene.prior.add_single(k, 0.0, 1.0));
        let (design, mut constant) = (&model.fixed.design, vec![0.0; n_fixed]);
        let mut leverages = vec![0.0; if design.n_parts() > 1 { model.offset.len() } else { 0 }];
        if let Ok(gram) = DenseCholesky::of(&pilot.fixed_gram(&gene, |_| 1.0)) {
            for part in 0..model.n_own_parts() {
                design.add_transposed(part, &gene.covariates, &vec![1.0; n_cells], &mut constant);
            }
            gram.solve(&mut constant);
            for (&position, value) in model.fixed.fixed_positions.iter().zip(gram.inverse()) {
                pilot.matrix[position as usize] = value;
            }
            for (part, own) in leverages.chunks_exact_mut(n_cells).enumerate() {
                design.add_quadratic_forms([part; 2], &gene.covariates, &pilot.matrix, own);
            }
        }
        Self {
            model,
            given_response: vec![0.0; n_cells],
            given_covariates: gene.covariates.clone(),
            background: vec![0.0; n_cells * model.n_background],
            gene,
            constant,
            leverages,
        }
    }

    pub fn load_response(&mut self, row: GeneRow, fit: &mut GeneFit) -> Result<(), Failure> {
        let (model, response) = (self.model, &mut self.gene.response);
        if row.values.iter().all(|&value| value == 0.0) {
            return Err(Failure::NoCounts);
        }
        response.values.fill(0.0);
        (fit.stratum_sums, fit.stratum_positive) =
            (vec![0.0; model.n_strata], vec![0.0; model.n_strata]);
        for (cell, value) in row.iter() {
            let value = model.response_scale.as_ref().map_or(value, |scale| value * scale[cell]);
            response.values[cell] = value;
            fit.stratum_sums[model.strata[cell]] += value;
            fit.stratum_positive[model.strata[cell]] += f64::from(value > 0.0);
        }
        if model.options.family.is_count() {
            response.gamma_terms.tally(row.values.iter().copied());
        }
        self.given_response.fill(0.0);
        row.iter().for_each(|(cell, value)| self.given_response[model.order[cell]] = value);
        self.gene.prior = FixedPrior::flat(model.fixed.n_fixed);
        Ok(())
    }

    pub fn load_given(&mut self, given: &Given, fit: &mut GeneFit) -> Result<(), Failure> {
        let order = &self.model.order;
        let mut places = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&cell, place)| places[cell] = place);
        let cells: Vec<u32> = given.row.iter().map(|(cell, _)| places[cell]).collect();
        self.load_response(GeneRow { cells: &cells, ..given.row }, fit)?;
        reorder(given.offset, order, &mut self.gene.offset);
        reorder(given.columns, order, &mut self.gene.covariates);
        self.gene.prior.add(&vec![0.0; self.model.n_shared], given.prior);
        Ok(())
    }

    /// Takes the gene's own offset and the priors of its rates. The background itself stays out of
    /// the mean until [`Self::add_background`].
    pub fn load_background(
        &mut self,
        position: usize,
        source: &mut dyn BackgroundWorkspace,
        fit: &mut GeneFit,
    ) -> Result<(), Failure> {
        let (model, order) = (self.model, &self.model.order);
        let mut given = GeneBackground::new(&model.given_offset, model.n_background);
        let answer = source.fill(position, &self.given_response, &mut given);
        fit.background_summary = given.summary;
        answer?;
        let (own, others) = self.gene.offset.split_at_mut(model.offset.len());
        reorder(&given.offset, order, own);
        others.fill(ABSENT_PART);
        reorder(&given.columns, order, &mut self.background);
        fit.background_sums = vec![0.0; model.n_strata * model.n_background];
        let sums = fit.background_sums.chunks_exact_mut(model.n_strata);
        for (sums, column) in sums.zip(self.background.chunks_exact(order.len())) {
            model.strata.iter().zip(column).for_each(|(&stratum, value)| sums[stratum] += value);
        }
        for (k, prior) in (model.n_coefficients()..).zip(given.priors) {
            self.gene.prior.add_single(k, prior.median.ln(), prior.log_sd.max(1e-5).powi(-2));
        }
        Ok(())
    }

    /// `fill` gets the gene's values and writes its covariates, in the caller's order. Returns the
    /// coefficients of the covariates that are constant, or repeat other predictors.
    pub fn load_covariates(
        &mut self,
        fill: impl FnOnce(&[f64], &mut [f64]) -> Vec<CovariateSummary>,
        pilot: &mut Laplace,
        fit: &mut GeneFit,
    ) -> Vec<usize> {
        let (order, n_shared) = (&self.model.order, self.model.n_shared);
        if self.model.n_covariates == 0 {
            return Vec::new();
        }
        fit.covariates = fill(&self.given_response, &mut self.given_covariates);
        reorder(&self.given_covariates, order, &mut self.gene.covariates);
        let dependent = dependent_columns(&pilot.fixed_gram(&self.gene, |_| 1.0));
        let dropped: Vec<usize> =
            dependent.into_iter().map(|(k, _)| k).filter(|&k| k >= n_shared).collect();
        for &k in &dropped {
            self.gene.covariates[(k - n_shared) * order.len()..][..order.len()].fill(0.0);
            self.gene.prior.add_single(k, 0.0, 1.0);
        }
        self.gene.n_dropped = dropped.len();
        dropped
    }

    /// Completes a mean that is a sum, and returns the coefficients from which its fit starts.
    pub fn add_background(&mut self, pilot: &mut Laplace) -> Vec<f64> {
        let (model, n_cells) = (self.model, self.model.order.len());
        let others = &mut self.gene.offset[model.offset.len()..];
        vectorized!(fill(others, [&self.background], |[weight]| part_offset(weight)));
        let log_rates: Vec<f64> = (model.n_coefficients()..model.fixed.n_fixed)
            .map(|k| self.gene.prior.center_of_single(k))
            .collect();
        let columns = self.background.chunks_exact(n_cells).zip(&log_rates);
        let foreign: f64 =
            columns.map(|(column, rate)| rate.exp() * vectorized!(sum(column))).sum();
        let total = vectorized!(sum(&self.gene.response.values));
        let mut start = self.pooled_fit((total - foreign).max(LEAST_OWN_SHARE * total));

        let weight = |part: usize, cell: usize| self.leverages[part * n_cells + cell];
        let mut precision = pilot.gram_of_parts(&self.gene, 0..model.n_own_parts(), weight);
        precision.iter_mut().for_each(|entry| *entry /= VAGUE_LOG_SD * VAGUE_LOG_SD);
        self.gene.prior.add(&start, &precision);
        start[model.n_coefficients()..].copy_from_slice(&log_rates);
        start
    }

    /// The coefficients at which the own parts have one rate, and `total` counts in all.
    pub fn pooled_fit(&self, total: f64) -> Vec<f64> {
        let offset = &self.gene.offset[..self.model.offset.len()];
        let largest = offset.iter().copied().fold(f64::MIN, f64::max);
        let exposure = vectorized!(sum_by([offset], move |[offset]| exp(offset - largest)));
        let mut coefficients = vec![0.0; self.constant.len()];
        add_scaled(&mut coefficients, (total / exposure).ln() - largest, &self.constant);
        coefficients
    }
}

/// Copies each column of `given` in the model's order of cells.
fn reorder(given: &[f64], order: &[usize], out: &mut [f64]) {
    for (column, given) in out.chunks_exact_mut(order.len()).zip(given.chunks_exact(order.len())) {
        column.iter_mut().zip(order).for_each(|(value, &cell)| *value = given[cell]);
    }
}
