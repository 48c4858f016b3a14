//! Models whose design the caller changes from fit to fit, as [`crate::spots`] does.

use super::covariance::influence;
use super::gene::{ROUGH_PILOT, Workspace};
use super::load::Given;
use super::result::GeneFit;
use super::search::predict_mode;
use crate::error::Failure;
use crate::math::parameter::Parameter;
use crate::random::Influence;

/// Where a fit ended, and the next may start.
pub struct Solution {
    pub theta: Vec<f64>,
    pub latent: Vec<f64>,
}

impl Workspace<'_> {
    /// `position` is the gene's among those that are fitted.
    pub fn fit_given(
        &mut self,
        position: usize,
        given: &Given,
        start: Option<&Solution>,
    ) -> Result<(GeneFit, Solution), Failure> {
        let mut fit = GeneFit::default();
        self.loader.load_given(given, &mut fit)?;
        if start.is_none() {
            self.pilot.restart(self.model.options.family.pilot(), &[]);
            self.pilot.find_mode(&self.loader.gene, &[], ROUGH_PILOT)?;
        }
        let mut parameters = self.start(position)?;
        for (parameter, &value) in parameters.iter_mut().zip(start.iter().flat_map(|at| &at.theta))
        {
            parameter.value = value;
        }
        let coefficients = self.pilot.coefficients().to_vec();
        let latent = start.map_or(&coefficients, |start| &start.latent);
        let optimum = self.estimate(parameters, latent, &mut fit)?;
        let mut latent = optimum.point.state.latent.clone();
        predict_mode(&optimum.point, &optimum.remaining_step, &mut latent);
        let theta = Parameter::values(&optimum.point.stepped(&optimum.remaining_step));
        Ok((fit, Solution { theta, latent }))
    }

    /// That of the last fit.
    pub fn influence(&mut self) -> Influence {
        let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
        let fixed = laplace.fixed_columns();
        let responses = laplace.responses(&self.loader.gene, &fixed);
        influence(laplace, &responses, &self.model.order)
    }
}
