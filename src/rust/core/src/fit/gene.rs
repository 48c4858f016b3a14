//! The steps of one gene's fit: load, pilot, maximize, summarize.

use std::time::Instant;

use super::covariance::summarize;
use super::evaluate::{Criterion, Laplace};
use super::load::Loader;
use super::moderation::{Moderation, hold};
use super::prepare::Model;
use super::priors::{Priors, log_prior};
use super::result::GeneFit;
use super::search::{
    Optimum, PLAIN_TOLERANCE, Posterior, predict_mode, starting_parameters, tolerance,
};
use super::separation::{Separation, fit_pilot, may_be_separated};
use crate::batch::{Progress, map_genes};
use crate::data::background::{Background, BackgroundWorkspace};
use crate::data::counts::{GeneRow, GeneRows, SparseColumns};
use crate::data::covariate::{CovariateWorkspace, Covariates};
use crate::error::Failure;
use crate::math::parameter::Parameter;
use crate::math::simd::sum;
use crate::optimize::maximize;
use crate::vectorized;

/// A rough pilot ends with a step that changes the fit by less than this.
pub const ROUGH_PILOT: f64 = 1.0;
/// The gain that is too small to seek in variances that their posteriors will replace.
const BEFORE_MODERATION: f64 = 1e-3;

/// The genes of one call, and what differs between them.
#[derive(Clone, Copy)]
pub struct Genes<'a> {
    pub counts: SparseColumns<'a>,
    /// The rows of `counts` to fit.
    pub rows: &'a [usize],
    pub covariates: &'a Covariates<'a>,
    pub background: Option<&'a dyn Background>,
    /// One for each gene, or none.
    pub priors: &'a [Priors],
    pub moderation: &'a Moderation,
}

/// Fits `genes` on the current thread pool.
pub fn fit_genes(model: &Model, genes: Genes, progress: &Progress) -> Vec<GeneFit> {
    let rows = GeneRows::gather(genes.counts, genes.rows, &model.columns);
    let new_workspace = || Workspace::new(model, genes);
    let fits = map_genes(genes.rows.len(), progress, new_workspace, |position, work| {
        let (began, mut fit) = (Instant::now(), GeneFit::default());
        Ok(match work.fit(position, rows.gene(position), &mut fit) {
            Ok(()) => {
                if model.options.packed {
                    fit.pack_covariances();
                }
                GeneFit { seconds: Some(began.elapsed().as_secs_f64()), ..fit }
            }
            Err(failure) => fit.into_failure(failure),
        })
    });
    let failed = |failure| GeneFit::default().into_failure(failure);
    fits.into_iter().map(|fit| fit.unwrap_or_else(failed)).collect()
}

pub struct Workspace<'a> {
    pub(super) model: &'a Model,
    genes: Genes<'a>,
    pub(super) loader: Loader<'a>,
    covariates: CovariateWorkspace,
    background: Option<Box<dyn BackgroundWorkspace + 'a>>,
    pub(super) pilot: Laplace<'a>,
    pub(super) mixed: Option<Laplace<'a>>,
}

impl<'a> Workspace<'a> {
    pub fn new(model: &'a Model, genes: Genes<'a>) -> Self {
        let mut pilot = Laplace::new(&model.fixed);
        Self {
            model,
            genes,
            loader: Loader::new(model, &mut pilot),
            covariates: genes.covariates.workspace(),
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
        let (covariates, work) = (self.genes.covariates, &mut self.covariates);
        let fill = |out: &mut [f64]| covariates.fill(position, work, out);
        let dropped = self.loader.load_covariates(fill, &mut self.pilot, fit);

        let separation = self.run_pilots()?;
        let (parameters, coefficients) =
            (self.start(position)?, self.pilot.coefficients().to_vec());
        let optimum = self.estimate(parameters, &coefficients, fit)?;
        if self.model.options.keep_plain {
            fit.plain_coefficients = self.finish_pilot(&optimum, coefficients);
        }
        if let Some(separation) = separation {
            separation.set_pseudo_counts(&mut self.loader.gene, 0.0);
            let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
            separation.test(self.model, laplace, &mut self.loader.gene, &optimum.point, fit);
            fit.effort.algebra = laplace.work;
        }
        for k in dropped {
            fit.covariance[k * (self.model.n_coefficients() + 1)] = 0.0;
            fit.coefficients[k] = f64::NAN;
            fit.plain_coefficients.get_mut(k).into_iter().for_each(|plain| *plain = f64::NAN);
        }
        Ok(())
    }

    /// Leaves in `pilot` a Poisson or least-squares fit of the predictors alone.
    fn run_pilots(&mut self) -> Result<Option<Separation>, Failure> {
        let has_leak = self.loader.has_leak();
        let mut separation = None;
        if !has_leak || may_be_separated(&mut self.pilot, &self.loader.gene) {
            self.restart_pilot();
            separation = fit_pilot(&mut self.pilot, &self.loader.gene)?;
        }
        if let Some(separation) = &separation {
            separation.set_pseudo_counts(&mut self.loader.gene, 1.0);
        }
        if has_leak {
            let empty: Vec<usize> = separation.iter().flat_map(Separation::cells).collect();
            let start = self.loader.add_leak(&mut self.pilot, &empty);
            self.pilot.restart(self.model.options.family.pilot(), &start);
            self.pilot.find_mode(&self.loader.gene, &[], ROUGH_PILOT)?;
        } else if separation.is_some() {
            self.restart_pilot();
            fit_pilot(&mut self.pilot, &self.loader.gene)?;
        }
        Ok(separation)
    }

    /// The coefficients of the predictors alone under the model's family, from those of the pilot.
    fn finish_pilot(&mut self, full: &Optimum, start: Vec<f64>) -> Vec<f64> {
        let (model, gene) = (self.model, &self.loader.gene);
        let dispersion = model.dispersion_index().map(|k| full.point.parameters[k]);
        self.pilot.restart(model.options.family, &start);
        let mut posterior = Posterior::new(model, &mut self.pilot, gene, Criterion::Marginal);
        let Ok(plain) = maximize(&mut posterior, dispersion.into_iter().collect(), PLAIN_TOLERANCE)
        else {
            return vec![f64::NAN; start.len()];
        };
        let mut coefficients = start;
        predict_mode(&plain.point, &plain.remaining_step, &mut coefficients);
        coefficients
    }

    fn restart_pilot(&mut self) {
        let family = self.model.options.family;
        let total = || vectorized!(sum(&self.loader.gene.response.values));
        let start = if family.is_count() { self.loader.pooled_fit(total()) } else { Vec::new() };
        self.pilot.restart(family.pilot(), &start);
    }

    /// The parameters that the pilot suggests, with the priors of the gene at `position`.
    pub(super) fn start(&self, position: usize) -> Result<Vec<Parameter>, Failure> {
        let mut parameters = starting_parameters(self.model, &self.pilot, &self.loader.gene)?;
        if let Some(priors) = self.genes.priors.get(position) {
            priors.attach(self.model, &mut parameters);
        }
        Ok(parameters)
    }

    /// Searches from `parameters` and the start of the `latent` vector, and summarizes the optimum.
    pub(super) fn estimate(
        &mut self,
        parameters: Vec<Parameter>,
        latent: &[f64],
        fit: &mut GeneFit,
    ) -> Result<Optimum, Failure> {
        let (model, gene) = (self.model, &self.loader.gene);
        let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
        laplace.restart(model.options.family, latent);
        laplace.work = Default::default();
        let mut posterior = Posterior::new(model, laplace, gene, Criterion::of(model));
        let least_gain =
            if self.genes.moderation.terms.is_empty() { 0.0 } else { BEFORE_MODERATION };
        let mut optimum = maximize(&mut posterior, parameters, tolerance(model, gene, least_gain))?;
        let (point, family) = (&optimum.point, model.options.family);
        let log_prior = log_prior(model.system(), &point.parameters);
        fit.log_likelihood = Some(point.value + optimum.remaining_gain - log_prior);
        fit.effort.evaluations = optimum.evaluations;
        if let Some(k) = model.dispersion_index() {
            let (dispersion, slope) = family.reported_dispersion(point.parameters[k].value);
            fit.dispersion = Some(dispersion);
            fit.dispersion_se = Some(slope.abs() / point.slopes.information[(k, k)].sqrt());
        }

        let held = self.genes.moderation.apply(posterior.laplace, point, model.order.len(), fit)?;
        if !held.is_empty() {
            optimum = maximize(
                &mut posterior,
                hold(&point.parameters, &held),
                tolerance(model, gene, 0.0),
            )?;
            fit.effort.evaluations += optimum.evaluations;
        }
        summarize(model, laplace, gene, &optimum, &held, fit)?;
        (fit.effort.algebra, fit.effort.stop) = (laplace.work, Some(optimum.stop));
        Ok(optimum)
    }
}
