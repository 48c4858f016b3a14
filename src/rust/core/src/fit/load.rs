//! Puts one gene's data in the model's order of cells: counts, covariates and background.

use faer::{Mat, MatRef};

use super::evaluate::{FixedPrior, Gene, Laplace};
use super::prepare::Model;
use super::result::GeneFit;
use crate::data::background::{BackgroundWorkspace, GeneBackground};
use crate::data::counts::GeneRow;
use crate::data::covariate::CovariateSummary;
use crate::error::Failure;
use crate::family::likelihood::Response;
use crate::linalg::dense::{DenseCholesky, dependent_columns, times};
use crate::math::simd::{add_scaled, exp, sum, sum_by};
use crate::vectorized;

/// Under a leak, the likelihood levels off as an own rate vanishes. So the log rate of each level has a normal
/// prior with this SD around the gene's pooled rate, which keeps it finite and favors no contrast.
const VAGUE_LOG_SD: f64 = 5.0;
/// A fit starts with at least this share of the counts as the cells' own.
const LEAST_OWN_SHARE: f64 = 0.1;

/// A gene's counts and its design, in the caller's order of cells.
pub struct Given<'a> {
    pub row: GeneRow<'a>,
    pub offset: &'a [f64],
    pub columns: &'a [f64],
    /// The precision of a prior around zero that keeps every coefficient finite, by column.
    pub prior: &'a [f64],
}

pub struct Loader<'a> {
    model: &'a Model,
    pub gene: Gene,
    /// The response and the covariates in the caller's order of cells.
    given_response: Vec<f64>,
    given_covariates: Vec<f64>,
    given_background: GeneBackground,
    /// A leak into counts that is not yet part of the mean; see [`Self::add_leak`].
    waiting_leak: Vec<f64>,
    /// `(X'X / n)^-1` for the shared design.
    inverse_products: Mat<f64>,
    /// The coefficients that come closest to adding 1 to every linear predictor.
    constant: Vec<f64>,
    /// Each cell's leverage in the unweighted design; they sum to 1 over a level.
    leverages: Vec<f64>,
}

impl<'a> Loader<'a> {
    /// `pilot` has the model's fixed system, here and below.
    pub fn new(model: &'a Model, pilot: &mut Laplace) -> Self {
        let (n_cells, n_fixed) = (model.order.len(), model.fixed.n_fixed);
        let mut gene = Gene {
            response: Response { values: vec![0.0; n_cells], gamma_terms: Default::default() },
            offset: model.offset.clone(),
            leak: Vec::new(),
            leak_error: None,
            covariates: vec![0.0; n_cells * (model.n_covariates + model.n_given_columns)],
            prior: FixedPrior::flat(n_fixed),
            n_dropped: 0,
        };
        (model.n_shared..n_fixed).for_each(|k| gene.prior.add_single(k, 0.0, 1.0));
        // A design that is given gene by gene has no columns yet.
        let gram = DenseCholesky::of(&pilot.fixed_gram(&gene, |_| 1.0));
        let inverse = gram.map_or_else(|_| vec![0.0; n_fixed * n_fixed], |gram| gram.inverse());
        let (design, mut sums) = (&model.fixed.design, vec![0.0; n_fixed]);
        design.add_transposed(&gene.covariates, &vec![1.0; n_cells], &mut sums);
        for (&position, &value) in model.fixed.fixed_positions.iter().zip(&inverse) {
            pilot.matrix[position as usize] = value;
        }
        let mut leverages = vec![0.0; n_cells];
        design.quadratic_forms(&gene.covariates, &pilot.matrix, &mut leverages);
        let shared = MatRef::from_column_major_slice(&inverse, n_fixed, n_fixed);
        Self {
            model,
            given_response: vec![0.0; n_cells],
            given_covariates: gene.covariates.clone(),
            given_background: GeneBackground::default(),
            waiting_leak: Vec::new(),
            inverse_products: Mat::from_fn(model.n_shared, model.n_shared, |i, j| {
                n_cells as f64 * shared[(i, j)]
            }),
            gene,
            constant: times(&inverse, &sums),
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

    pub fn load_background(
        &mut self,
        position: usize,
        source: &mut dyn BackgroundWorkspace,
        fit: &mut GeneFit,
    ) -> Result<(), Failure> {
        let (model, given, gene) = (self.model, &mut self.given_background, &mut self.gene);
        given.reset(&model.given_offset);
        let answer = source.fill(position, &self.given_response, given);
        fit.background_summary = std::mem::take(&mut given.summary);
        answer?;
        reorder(&given.offset, &model.order, &mut gene.offset);
        (gene.leak, gene.leak_error, self.waiting_leak) = Default::default();
        if given.leak.iter().all(|&leak| leak == 0.0) {
            return Ok(());
        }
        let mut leak = vec![0.0; model.order.len()];
        reorder(&given.leak, &model.order, &mut leak);
        if model.options.family.is_count() {
            self.waiting_leak = leak;
        } else {
            let scales = model.response_scale.iter().flatten();
            leak.iter_mut().zip(scales).for_each(|(leak, scale)| *leak *= scale);
            add_scaled(&mut gene.response.values, -1.0, &leak);
            gene.leak = leak;
        }
        let [level, tilt] = [given.level_sd, given.tilt_sd].map(|sd| sd * sd);
        gene.leak_error = (level + tilt > 0.0).then(|| {
            Mat::from_fn(model.n_shared, model.n_shared, |i, j| {
                level * self.constant[i] * self.constant[j] + tilt * self.inverse_products[(i, j)]
            })
        });
        Ok(())
    }

    /// `fill` gets the gene's values and writes its covariates, in the caller's order. Returns the
    /// coefficients of the covariates that are constant, or repeat other predictors.
    pub fn load_covariates(
        &mut self,
        fill: impl FnOnce(&mut [f64]) -> Vec<CovariateSummary>,
        pilot: &mut Laplace,
        fit: &mut GeneFit,
    ) -> Vec<usize> {
        let (order, n_shared) = (&self.model.order, self.model.n_shared);
        if self.model.n_covariates == 0 {
            return Vec::new();
        }
        fit.covariates = fill(&mut self.given_covariates);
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

    pub fn has_leak(&self) -> bool {
        !self.waiting_leak.is_empty()
    }

    /// Adds the leak to the mean, and returns the coefficients from which its fit starts. The `empty`
    /// cells of a separated gene have pseudo-counts in place of the vague prior. They also get no
    /// leak, which without counts would say nothing about their own rate.
    pub fn add_leak(&mut self, pilot: &mut Laplace, empty: &[usize]) -> Vec<f64> {
        self.gene.leak = std::mem::take(&mut self.waiting_leak);
        let mut leverages = self.leverages.clone();
        empty.iter().for_each(|&cell| (self.gene.leak[cell], leverages[cell]) = (0.0, 0.0));
        let (total, foreign) = vectorized!((sum(&self.gene.response.values), sum(&self.gene.leak)));
        let start = self.pooled_fit((total - foreign).max(LEAST_OWN_SHARE * total));
        let weight = |cell: usize| leverages[cell] / (VAGUE_LOG_SD * VAGUE_LOG_SD);
        let precision = pilot.gram(&self.gene, weight);
        self.gene.prior.add(&start, &precision);
        start
    }

    /// The coefficients at which all cells have one rate, and `total` counts of their own.
    pub fn pooled_fit(&self, total: f64) -> Vec<f64> {
        let offset = &self.gene.offset[..];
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
