//! The steps of one gene's fit: load, pilot, maximize, summarize.

use std::time::Instant;

use super::given::Solution;
use super::inference::{influence, uncertainty};
use super::laplace::{Criterion, Laplace};
use super::load::Loader;
use super::model::{Method, Model};
use super::moderation::{Held, held_spreads, hold};
use super::optimizer::{Optimum, Tolerance, maximize, values};
use super::posterior::integrate;
use super::result::GeneFit;
use super::separation::{Separation, fit_pilot, may_be_separated};
use super::system::Term;
use crate::batch::{Progress, map_genes};
use crate::data::background::{Background, BackgroundWorkspace};
use crate::data::counts::{GeneRow, GeneRows, SparseColumns};
use crate::data::covariate::{CovariateWorkspace, Covariates};
use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::linalg::dense::{DenseCholesky, positive_part};
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot, sum};
use crate::random::Start;
use crate::vectorized;

/// With fewer counts than coefficients, the restricted likelihood rises without end in a variance.
/// On the log scale, this one already means that typical levels differ three-hundredfold.
const LARGEST_LOG_VARIANCE: f64 = 16.0;

/// The pilot of a sum ends with a step that changes the fit by less than this.
pub const ROUGH_PILOT: f64 = 1.0;

/// The genes of one call, and what differs between them.
#[derive(Clone, Copy)]
pub struct Genes<'a> {
    pub counts: SparseColumns<'a>,
    /// The rows of `counts` to fit.
    pub rows: &'a [usize],
    pub covariates: &'a Covariates<'a>,
    pub background: Option<&'a dyn Background>,
}

/// Fits `genes` on the current thread pool.
pub fn fit_genes(model: &Model, genes: Genes, progress: &Progress) -> Vec<GeneFit> {
    let rows = GeneRows::gather(genes.counts, genes.rows, &model.columns);
    let new_workspace = || Workspace::new(model, genes);
    let fits = map_genes(genes.rows.len(), progress, new_workspace, |position, work| {
        let (began, mut fit) = (Instant::now(), GeneFit::default());
        match work.fit(position, rows.gene(position), &mut fit) {
            Ok(()) => Ok(GeneFit { seconds: Some(began.elapsed().as_secs_f64()), ..fit }),
            Err(failure) => Ok(GeneFit {
                failure: Some(failure),
                stratum_sums: fit.stratum_sums,
                stratum_positive: fit.stratum_positive,
                background_summary: fit.background_summary,
                ..Default::default()
            }),
        }
    });
    let failed = |failure| GeneFit { failure: Some(failure), ..Default::default() };
    fits.into_iter().map(|fit| fit.unwrap_or_else(failed)).collect()
}

pub struct Workspace<'a> {
    pub(super) model: &'a Model,
    pub(super) loader: Loader<'a>,
    covariates: (&'a Covariates<'a>, CovariateWorkspace),
    background: Option<Box<dyn BackgroundWorkspace + 'a>>,
    pub(super) pilot: Laplace<'a>,
    pub(super) mixed: Option<Laplace<'a>>,
}

impl<'a> Workspace<'a> {
    pub fn new(model: &'a Model, genes: Genes<'a>) -> Self {
        let mut pilot = Laplace::new(&model.fixed);
        Self {
            model,
            loader: Loader::new(model, &mut pilot),
            covariates: (genes.covariates, genes.covariates.workspace()),
            background: genes.background.map(Background::workspace),
            pilot,
            mixed: model.mixed.as_ref().map(Laplace::new),
        }
    }

    fn fit(&mut self, position: usize, row: GeneRow, fit: &mut GeneFit) -> Result<(), Failure> {
        self.loader.load_response(row, fit)?;
        if let Some(background) = &mut self.background {
            self.loader.load_background(position, &mut **background, fit)?;
        }
        let (covariates, work) = &mut self.covariates;
        let fill = |values: &[f64], out: &mut [f64]| covariates.fill(position, values, work, out);
        let dropped = self.loader.load_covariates(fill, &mut self.pilot, fit);

        let separation = self.start()?;
        let mut optimum = self.maximize(fit, None)?;
        let held = self.moderate(&mut optimum, fit)?;
        match self.mixed {
            Some(_) => self.summarize_mixed(&optimum, &held, fit)?,
            None => self.summarize_fixed(fit)?,
        }
        if let Some(separation) = separation {
            self.set_pseudo_counts(&separation, 0.0);
            let (tests, tolerance) = (&self.model.tests, self.tolerance().gain);
            let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
            let start = (&optimum.point, &fit.covariance[..]);
            let gene = &mut self.loader.gene;
            fit.likelihood_ratios =
                separation.likelihood_ratios(laplace, gene, start, tests, tolerance);
            fit.unbounded = separation.directions;
        }
        let n_fixed = self.model.n_coefficients();
        fit.split_off_rates(n_fixed);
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
        Ok(())
    }

    /// Leaves in `pilot` a Poisson or least-squares fit of the predictors alone.
    fn start(&mut self) -> Result<Option<Separation>, Failure> {
        let is_sum = self.pilot.predictor.mean.is_sum();
        let mut separation = None;
        if !is_sum
            || (self.model.n_own_parts() == 1
                && may_be_separated(&mut self.pilot, &self.loader.gene))
        {
            separation = self.run_plain_pilot()?;
        }
        if let Some(separation) = &separation {
            self.set_pseudo_counts(separation, 1.0);
            if !is_sum {
                self.run_plain_pilot()?;
            }
        }
        if is_sum {
            let start = self.loader.add_background(&mut self.pilot);
            self.pilot.restart(self.model.options.family.pilot(), &start);
            self.pilot.find_mode(&self.loader.gene, &[], ROUGH_PILOT)?;
        }
        Ok(separation)
    }

    fn set_pseudo_counts(&mut self, separation: &Separation, weight: f64) {
        for &(cell, count) in &separation.pseudo_counts {
            self.loader.gene.response.values[cell] = weight * count;
        }
    }

    fn run_plain_pilot(&mut self) -> Result<Option<Separation>, Failure> {
        let (family, gene) = (self.model.options.family, &self.loader.gene);
        let total = || vectorized!(sum(&gene.response.values));
        let start = if family.is_count() { self.loader.pooled_fit(total()) } else { Vec::new() };
        self.pilot.restart(family.pilot(), &start);
        fit_pilot(&mut self.pilot, gene)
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
        let (family, values) = (self.model.options.family, &self.loader.gene.response.values);
        let n_cells = values.len() as f64;
        let excess = self
            .pilot
            .likelihood
            .excess_variance(self.model.fixed.n_fixed - self.loader.gene.n_dropped);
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

    pub(super) fn maximize(
        &mut self,
        fit: &mut GeneFit,
        start: Option<&Solution>,
    ) -> Result<Optimum, Failure> {
        let (mut parameters, criterion, tolerance) =
            (self.starting_parameters()?, self.criterion(), self.tolerance());
        let (family, coefficients) =
            (self.model.options.family, self.pilot.coefficients().to_vec());
        let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
        laplace.restart(family, start.map_or(&coefficients, |start| &start.latent));
        for (parameter, &value) in parameters.iter_mut().zip(start.iter().flat_map(|at| &at.theta))
        {
            parameter.value = value;
        }
        let optimum = maximize(laplace, &self.loader.gene, parameters, criterion, tolerance)?;
        let point = &optimum.point;
        fit.iterations = Some(optimum.iterations);
        fit.coefficients = laplace.coefficients().to_vec();
        let log_prior = laplace.system.log_prior(&values(&point.parameters));
        fit.log_likelihood = Some(point.value + optimum.remaining_gain - log_prior);

        let (dispersion, slope) = family.reported_dispersion(laplace.dispersion);
        let information = point.derivatives.information.last().copied().unwrap_or(f64::NAN);
        (fit.dispersion, fit.dispersion_se) =
            (Some(dispersion), Some(slope.abs() / information.sqrt()));
        Ok(optimum)
    }

    /// Moves `optimum` to the variances between units that the priors and this gene give together.
    fn moderate(&mut self, optimum: &mut Optimum, fit: &mut GeneFit) -> Result<Vec<Held>, Failure> {
        let (criterion, tolerance) = (self.criterion(), self.tolerance());
        let Some(laplace) = &mut self.mixed else { return Ok(Vec::new()) };
        let held =
            self.model.moderation.apply(laplace, &optimum.point, self.model.order.len(), fit)?;
        if !held.is_empty() {
            let start = hold(&optimum.point.parameters, &held);
            *optimum = maximize(laplace, &self.loader.gene, start, criterion, tolerance)?;
        }
        Ok(held)
    }

    /// As in `glm.nb`, `glm` and `lm`: the expected information, and the maximized likelihood.
    pub(super) fn summarize_fixed(&mut self, fit: &mut GeneFit) -> Result<(), Failure> {
        let (laplace, gene) = (&mut self.pilot, &self.loader.gene);
        let (_, slope) = laplace.family.reported_dispersion(laplace.dispersion);
        let (_, curvature) = laplace.likelihood.dispersion_derivatives(&gene.response);
        fit.dispersion_se = Some(slope.abs() / (-curvature).sqrt());
        laplace.likelihood.cell_terms(
            CellTerm::ExpectedWeight,
            &gene.response,
            &mut laplace.per_cell,
        );
        std::mem::swap(&mut laplace.likelihood.weight, &mut laplace.per_cell);
        laplace.factorize(gene)?;
        fit.covariance = laplace.fixed_columns().covariance;
        if !laplace.family.is_count() {
            let n_estimated = (laplace.system.n_fixed - gene.n_dropped) as f64;
            laplace.move_to(
                gene,
                &[laplace.dispersion * (1.0 - n_estimated / gene.offset.len() as f64)],
            );
        }
        fit.log_likelihood = Some(laplace.likelihood.total);
        Ok(())
    }

    pub(super) fn summarize_mixed(
        &mut self,
        optimum: &Optimum,
        held: &[Held],
        fit: &mut GeneFit,
    ) -> Result<(), Failure> {
        let (options, criterion, gene) = (self.model.options, self.criterion(), &self.loader.gene);
        let laplace = self.mixed.as_mut().expect("the model has random effects");
        let (system, point) = (laplace.system, &optimum.point);
        // The results follow the optimizer's last step to first order.
        let mut latent = vec![0.0; system.size()];
        let theta = values(&point.stepped(&optimum.remaining_step, &mut latent));
        fit.coefficients = latent[..system.n_fixed].to_vec();
        if let Some(&dispersion) = theta.get(system.n_random_parameters()) {
            fit.dispersion = Some(options.family.reported_dispersion(dispersion).0);
        }
        let describe = |term: &Term| term.effect.describe(&theta[term.parameters.clone()]);
        let (grouped, field) = system.terms.split_at(self.model.n_grouped);
        fit.random_covariance = grouped.iter().flat_map(describe).collect();
        fit.field_parameters = field.iter().flat_map(describe).collect();
        if let [variance] = fit.field_parameters[..] {
            // Independent clusters are an ordinary term, with a variance.
            fit.field_parameters = vec![variance.sqrt(), f64::NAN, f64::NAN];
        }
        let last = system.terms.last().expect("the model has random effects");
        if options.keep_field {
            let nodes = last.latent.start..last.latent.start + last.effect.n_field_nodes();
            fit.field = latent[nodes.clone()].to_vec();
            let variance = |node: usize| {
                laplace.inverse.values[system.pattern.position([node as u32; 2]) as usize]
            };
            if system.bayesian_term(&theta).is_some() {
                fit.field_se = nodes.map(|node| variance(node).max(0.0).sqrt()).collect();
            }
        }

        let fixed = laplace.fixed_columns();
        // A field's many effects bias the joint mode of `b`, most where counts are sparse.
        let drift = match options.correlated_field || laplace.predictor.mean.is_sum() {
            true => laplace.marginal_drift(gene, &point.derivatives, criterion, &fixed)?,
            false => Vec::new(),
        };
        let mut influence = || influence(laplace, gene, &fixed, &self.model.order);
        let omitted =
            last.effect.omitted_covariance(&theta[last.parameters.clone()], &mut influence);
        let held_spreads = held_spreads(laplace, gene, &fixed, held);
        let exact = (!options.family.is_count() && !options.correlated_field).then_some(criterion);
        let uncertainty = uncertainty(laplace, gene, point, &fixed, exact)?;
        (fit.covariance, fit.covariance_spread) = (fixed.covariance, uncertainty.covariance_spread);
        // A held parameter has left one of the last matrices at zero.
        fit.covariance_spread
            .splice(fit.covariance_spread.len() - held_spreads.len().., held_spreads);
        if let Some(field) = system.bayesian_term(&theta) {
            let posterior = integrate(laplace, gene, point, &fit.covariance, field)?;
            (fit.coefficients, fit.covariance) = (posterior.mean, posterior.scale);
            fit.field_parameters = posterior.field_mean;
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
