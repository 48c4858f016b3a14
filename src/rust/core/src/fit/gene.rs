//! The steps of one gene's fit: load, pilot, maximize, summarize.

use std::time::Instant;

use super::inference::{influence, uncertainty};
use super::laplace::{Criterion, Gene, Laplace};
use super::model::{Method, Model};
use super::optimizer::{Optimum, Tolerance, maximize, values};
use super::posterior::integrate;
use super::separation::{Separation, fit_pilot, fixed_gram};
use super::system::Term;
use crate::data::counts::GeneRow;
use crate::data::covariate::CovariateSummary;
use crate::error::Failure;
use crate::family::likelihood::{CellTerm, Response};
use crate::linalg::dense::{DenseCholesky, dependent_columns, positive_part};
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot, sum};
use crate::random::Start;
use crate::vectorized;

/// With fewer counts than coefficients, the restricted likelihood rises without end in a variance.
/// On the log scale, this one already means that typical levels differ three-hundredfold.
const LARGEST_LOG_VARIANCE: f64 = 16.0;

/// Matrices are stored by column. A dropped covariate has a NaN coefficient and no variance.
#[derive(Default)]
pub struct GeneFit {
    pub coefficients: Vec<f64>,
    pub covariance: Vec<f64>,
    /// See [`super::inference::Uncertainty`]; empty without random effects.
    pub covariance_spread: Vec<f64>,
    pub dispersion: f64,
    pub dispersion_se: f64,
    pub log_likelihood: f64,
    pub iterations: usize,
    pub seconds: f64,
    /// Each random effect's description.
    pub terms: Vec<Vec<f64>>,
    /// Posterior SDs of a Bayesian field's description.
    pub field_uncertainty: Vec<f64>,
    pub field: Vec<f64>,
    pub field_se: Vec<f64>,
    pub covariates: Vec<CovariateSummary>,
    pub stratum_sums: Vec<f64>,
    pub stratum_positive: Vec<f64>,
    /// The directions without a finite estimate; empty unless the gene is separated.
    pub unbounded: Vec<f64>,
    /// One per test, NaN unless separation touches it.
    pub likelihood_ratios: Vec<f64>,
}

pub struct Workspace<'a> {
    model: &'a Model,
    gene: Gene<'a>,
    pilot: Laplace<'a>,
    mixed: Option<Laplace<'a>>,
    /// The response and the covariates in the caller's order of cells.
    given_response: Vec<f64>,
    given_covariates: Vec<f64>,
    /// The coefficients that come closest to adding 1 to every linear predictor.
    constant: Vec<f64>,
    /// `ln(sum(exp(offset)))`
    log_exposure: f64,
    n_strata: usize,
}

impl<'a> Workspace<'a> {
    pub fn new(model: &'a Model) -> Self {
        let (n_cells, n_fixed) = (model.order.len(), model.fixed.n_fixed);
        let mut gene = Gene {
            response: Response { values: vec![0.0; n_cells], gamma_terms: Default::default() },
            offset: &model.offset,
            covariates: vec![0.0; n_cells * model.n_covariates],
            fixed_precision: vec![0.0; n_fixed * n_fixed],
            n_dropped: 0,
        };
        let mut pilot = Laplace::new(&model.fixed, n_cells);
        (n_fixed - model.n_covariates..n_fixed)
            .for_each(|k| gene.fixed_precision[k * (n_fixed + 1)] = 1.0);
        let mut constant = vec![0.0; n_fixed];
        if let Ok(gram) = DenseCholesky::of(&fixed_gram(&mut pilot, &gene, |_| 1.0)) {
            model.fixed.design.add_transposed(&gene.covariates, &vec![1.0; n_cells], &mut constant);
            gram.solve(&mut constant);
        }
        let largest = model.offset.iter().copied().fold(f64::MIN, f64::max);
        Self {
            model,
            pilot,
            mixed: model.mixed.as_ref().map(|system| Laplace::new(system, n_cells)),
            given_response: vec![0.0; n_cells],
            given_covariates: gene.covariates.clone(),
            gene,
            constant,
            log_exposure: largest
                + model.offset.iter().map(|x| (x - largest).exp()).sum::<f64>().ln(),
            n_strata: model.strata.iter().max().map_or(0, |last| last + 1),
        }
    }

    /// `fill_covariates` gets the gene's values and writes its covariates, in the caller's order.
    pub fn fit(
        &mut self,
        row: GeneRow,
        fill_covariates: impl FnOnce(&[f64], &mut [f64]) -> Vec<CovariateSummary>,
    ) -> Result<GeneFit, Failure> {
        let began = Instant::now();
        let mut fit = GeneFit::default();
        self.load_response(row, &mut fit)?;
        let dropped = self.load_covariates(row, fill_covariates, &mut fit);

        let separation = self.run_pilot()?;
        if let Some(separation) = &separation {
            self.set_pseudo_counts(separation, 1.0);
            self.run_pilot()?;
        }
        let optimum = self.maximize(&mut fit)?;
        match self.mixed {
            Some(_) => self.summarize_mixed(&optimum, &mut fit)?,
            None => self.summarize_fixed(&mut fit)?,
        }
        fit.likelihood_ratios = vec![f64::NAN; self.model.tests.len()];
        if let Some(separation) = separation {
            self.set_pseudo_counts(&separation, 0.0);
            let (tests, tolerance) = (&self.model.tests, self.tolerance().gain);
            let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
            let start = (&optimum.point, &fit.covariance[..]);
            fit.likelihood_ratios =
                separation.likelihood_ratios(laplace, &mut self.gene, start, tests, tolerance);
            fit.unbounded = separation.directions;
        }
        let n_fixed = fit.coefficients.len();
        for added in fit.covariates.iter().map(|covariate| &covariate.added_covariance) {
            let columns = added.chunks_exact(added.len().isqrt().max(1));
            for (column, added) in fit.covariance.chunks_exact_mut(n_fixed).zip(columns) {
                add_scaled(column, 1.0, added);
            }
        }
        for k in dropped {
            fit.covariance[k * (n_fixed + 1)] = 0.0;
            fit.coefficients[k] = f64::NAN;
        }
        fit.seconds = began.elapsed().as_secs_f64();
        Ok(fit)
    }

    fn load_response(&mut self, row: GeneRow, fit: &mut GeneFit) -> Result<(), Failure> {
        let (model, response) = (self.model, &mut self.gene.response);
        if row.values.iter().all(|&value| value == 0.0) {
            return Err(Failure::NoCounts);
        }
        response.values.fill(0.0);
        (fit.stratum_sums, fit.stratum_positive) =
            (vec![0.0; self.n_strata], vec![0.0; self.n_strata]);
        for (cell, value) in row.iter() {
            let value = model.response_scale.as_ref().map_or(value, |scale| value * scale[cell]);
            response.values[cell] = value;
            fit.stratum_sums[model.strata[cell]] += value;
            fit.stratum_positive[model.strata[cell]] += f64::from(value > 0.0);
        }
        if model.options.family.is_count() {
            response.gamma_terms.tally(row.values.iter().copied());
        }
        Ok(())
    }

    /// Returns the coefficients of the covariates that are constant, or repeat other predictors.
    fn load_covariates(
        &mut self,
        row: GeneRow,
        fill: impl FnOnce(&[f64], &mut [f64]) -> Vec<CovariateSummary>,
        fit: &mut GeneFit,
    ) -> Vec<usize> {
        let (order, n_fixed) = (&self.model.order, self.model.fixed.n_fixed);
        self.gene.fixed_precision.fill(0.0);
        if self.model.n_covariates == 0 {
            return Vec::new();
        }
        self.given_response.fill(0.0);
        row.iter().for_each(|(cell, value)| self.given_response[order[cell]] = value);
        fit.covariates = fill(&self.given_response, &mut self.given_covariates);
        let given = self.given_covariates.chunks_exact(order.len());
        for (column, given) in self.gene.covariates.chunks_exact_mut(order.len()).zip(given) {
            column.iter_mut().zip(order).for_each(|(value, &cell)| *value = given[cell]);
        }

        let n_shared = n_fixed - self.model.n_covariates;
        let dependent = dependent_columns(&fixed_gram(&mut self.pilot, &self.gene, |_| 1.0));
        let dropped: Vec<usize> =
            dependent.into_iter().map(|(k, _)| k).filter(|&k| k >= n_shared).collect();
        for &k in &dropped {
            self.gene.covariates[(k - n_shared) * order.len()..][..order.len()].fill(0.0);
            self.gene.fixed_precision[k * (n_fixed + 1)] = 1.0;
        }
        self.gene.n_dropped = dropped.len();
        dropped
    }

    fn set_pseudo_counts(&mut self, separation: &Separation, weight: f64) {
        for &(cell, count) in &separation.pseudo_counts {
            self.gene.response.values[cell] = weight * count;
        }
    }

    /// A Poisson or least-squares fit of the predictors alone, which starts the full fit.
    fn run_pilot(&mut self) -> Result<Option<Separation>, Failure> {
        let family = self.model.options.family;
        self.pilot.restart(family.pilot(), &[]);
        if family.is_count() {
            let log_rate = vectorized!(sum(&self.gene.response.values)).ln() - self.log_exposure;
            add_scaled(&mut self.pilot.latent, log_rate, &self.constant);
        }
        fit_pilot(&mut self.pilot, &self.gene)
    }

    /// With a field, the search stops once more steps would move no test. Cheaper models go further.
    fn tolerance(&self) -> Tolerance {
        match (self.model.options.correlated_field, &self.model.mixed) {
            (true, Some(system)) if self.model.options.shortcuts => {
                Tolerance::of_field(system.size())
            }
            (true, Some(_)) => Tolerance::strict(1e-4),
            (false, Some(_)) => Tolerance::strict(1e-7),
            (_, None) => Tolerance::strict(1e-9),
        }
    }

    fn criterion(&self) -> Criterion {
        let options = self.model.options;
        let restricted = match self.mixed {
            Some(_) => options.method == Method::Restricted,
            None => !options.family.is_count(),
        };
        if restricted { Criterion::Restricted } else { Criterion::Marginal }
    }

    /// Shares the variance that the pilot leaves between the dispersion and the random terms.
    fn starting_parameters(&self) -> Result<Vec<Parameter>, Failure> {
        let (family, values) = (self.model.options.family, &self.gene.response.values);
        let n_cells = values.len() as f64;
        let excess =
            self.pilot.likelihood.excess_variance(self.model.fixed.n_fixed - self.gene.n_dropped);
        let terms = self.model.mixed.as_ref().map_or(&[][..], |system| &system.terms);
        let (unit, random, dispersion) = if family.is_count() {
            let excess = if excess > 0.0 { excess.min(100.0) } else { 0.0 };
            (
                1.0,
                (0.4 * excess.ln_1p()).max(0.02),
                if terms.is_empty() { excess } else { 0.6 * excess },
            )
        } else if excess.is_finite() && excess > 1e-20 * vectorized!(dot(values, values)) / n_cells
        {
            (excess, 0.1 * excess, excess)
        } else {
            return Err(Failure::NoVariation);
        };
        let start = Start { variance: random / terms.len() as f64, unit };
        let mean = vectorized!(sum(values)) / n_cells;
        Ok(terms
            .iter()
            .flat_map(|term| term.effect.start(start))
            .map(|parameter| match parameter.scale {
                Scale::Variance if family.is_count() => parameter.at_most(LARGEST_LOG_VARIANCE),
                _ => parameter,
            })
            .chain(family.dispersion(dispersion, mean))
            .collect())
    }

    fn maximize(&mut self, fit: &mut GeneFit) -> Result<Optimum, Failure> {
        let (parameters, criterion, tolerance) =
            (self.starting_parameters()?, self.criterion(), self.tolerance());
        let (family, coefficients) =
            (self.model.options.family, self.pilot.coefficients().to_vec());
        let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
        laplace.restart(family, &coefficients);
        let optimum = maximize(laplace, &self.gene, parameters, criterion, tolerance)?;
        let point = &optimum.point;
        fit.iterations = optimum.iterations;
        fit.coefficients = laplace.coefficients().to_vec();
        fit.log_likelihood = point.value + optimum.remaining_gain
            - laplace.system.log_prior(&values(&point.parameters));

        let (dispersion, slope) = family.reported_dispersion(laplace.dispersion);
        let information = point.derivatives.information.last().copied().unwrap_or(f64::NAN);
        (fit.dispersion, fit.dispersion_se) = (dispersion, slope.abs() / information.sqrt());
        Ok(optimum)
    }

    /// As in `glm.nb`, `glm` and `lm`: the expected information, and the maximized likelihood.
    fn summarize_fixed(&mut self, fit: &mut GeneFit) -> Result<(), Failure> {
        let (laplace, gene) = (&mut self.pilot, &self.gene);
        let (_, slope) = laplace.family.reported_dispersion(laplace.dispersion);
        let (_, curvature) = laplace.likelihood.dispersion_derivatives(&gene.response);
        fit.dispersion_se = slope.abs() / (-curvature).sqrt();
        laplace.likelihood.cell_terms(
            CellTerm::ExpectedWeight,
            &gene.response,
            &mut laplace.per_cell[0],
        );
        std::mem::swap(&mut laplace.likelihood.weight, &mut laplace.per_cell[0]);
        laplace.factorize(gene)?;
        fit.covariance = laplace.fixed_columns().covariance;
        if !laplace.family.is_count() {
            let n_estimated = (laplace.system.n_fixed - gene.n_dropped) as f64;
            laplace.move_to(
                gene,
                &[laplace.dispersion * (1.0 - n_estimated / gene.offset.len() as f64)],
            );
        }
        fit.log_likelihood = laplace.likelihood.total;
        Ok(())
    }

    fn summarize_mixed(&mut self, optimum: &Optimum, fit: &mut GeneFit) -> Result<(), Failure> {
        let (options, criterion, gene) = (self.model.options, self.criterion(), &self.gene);
        let laplace = self.mixed.as_mut().expect("the model has random effects");
        let (system, point) = (laplace.system, &optimum.point);
        // The results follow the optimizer's last step to first order.
        let mut latent = vec![0.0; system.size()];
        let theta = values(&point.stepped(&optimum.remaining_step, &mut latent));
        fit.coefficients = latent[..system.n_fixed].to_vec();
        if let Some(&dispersion) = theta.get(system.n_random_parameters()) {
            fit.dispersion = options.family.reported_dispersion(dispersion).0;
        }
        let describe = |term: &Term| term.effect.describe(&theta[term.parameters.clone()]);
        fit.terms = system.terms.iter().map(describe).collect();
        let last = system.terms.last().expect("the model has random effects");
        if options.keep_field {
            let nodes = last.latent.start..last.latent.start + last.effect.n_field_nodes();
            fit.field = latent[nodes.clone()].to_vec();
            let variance = |node: usize| {
                laplace.inverse.values[system.pattern.position([node as u32; 2]) as usize]
            };
            fit.field_se = nodes.map(|node| variance(node).max(0.0).sqrt()).collect();
        }

        let fixed = laplace.fixed_columns();
        // A field's many effects bias the joint mode of `b`, most where counts are sparse.
        let drift = match (options.correlated_field, criterion) {
            (false, _) => Vec::new(),
            (true, Criterion::Restricted) => laplace.marginal_drift(gene, &fixed)?,
            (true, _) => point.derivatives.drift[..system.n_fixed].to_vec(),
        };
        let mut influence = || influence(laplace, gene, &fixed, &self.model.order);
        let omitted =
            last.effect.omitted_covariance(&theta[last.parameters.clone()], &mut influence);
        let exact = (!options.family.is_count() && !options.correlated_field).then_some(criterion);
        let uncertainty = uncertainty(laplace, gene, point, &fixed, exact)?;
        (fit.covariance, fit.covariance_spread) = (fixed.covariance, uncertainty.covariance_spread);
        if let Some(field) = system.bayesian_term(&theta) {
            let posterior = integrate(laplace, gene, point, &fit.covariance, field)?;
            (fit.coefficients, fit.covariance) = (posterior.mean, posterior.scale);
            *fit.terms.last_mut().expect("the field is the last term") = posterior.field_mean;
            fit.field_uncertainty = posterior.field_sd;
        } else {
            let mut moved = fit.covariance.clone();
            for (k, slope) in &uncertainty.covariance_slopes {
                add_scaled(&mut moved, point.parameters[*k].value - theta[*k], slope);
            }
            if DenseCholesky::of(&moved).is_ok() {
                fit.covariance = moved;
            }
        }
        if let Some(omitted) = omitted {
            let gain = positive_part(&omitted, &fit.covariance)?;
            add_scaled(&mut fit.covariance, 1.0, &gain);
        }
        add_scaled(&mut fit.coefficients, 1.0, &drift);
        if options.family.is_count() && !options.correlated_field {
            // Standard errors follow glmmTMB for counts in groups; otherwise lmer and spaMM.
            add_scaled(&mut fit.covariance, 1.0, &uncertainty.added_covariance);
        }
        Ok(())
    }
}
