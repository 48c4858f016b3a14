//! Models whose design the caller changes from fit to fit, as [`crate::spots`] does.

use super::design::Slot;
use super::gene::Workspace;
use super::inference::influence;
use super::optimizer::values;
use super::result::GeneFit;
use crate::data::counts::GeneRow;
use crate::error::Failure;
use crate::random::Influence;

/// Slots whose multipliers are among the `n_columns` of [`Given::columns`].
#[derive(Default)]
pub struct GivenSlots {
    pub fixed: Vec<Slot>,
    pub random: Vec<Slot>,
    pub n_columns: usize,
}

/// A gene's counts and its design, in the caller's order of cells.
pub struct Given<'a> {
    pub row: GeneRow<'a>,
    pub offset: &'a [f64],
    pub columns: &'a [f64],
    /// The precision of a prior around zero that keeps every coefficient finite, by column.
    pub prior: &'a [f64],
}

/// Where a fit ended, and the next may start.
pub struct Solution {
    pub theta: Vec<f64>,
    pub latent: Vec<f64>,
}

impl Workspace<'_> {
    /// `position` is the gene's among those that are fitted.
    pub fn fit_given(
        &mut self,
        _position: usize,
        given: &Given,
        start: Option<&Solution>,
    ) -> Result<(GeneFit, Solution), Failure> {
        let mut fit = GeneFit::default();
        self.loader.load_given(given, &mut fit)?;
        if start.is_none() {
            self.pilot.restart(self.model.options.family.pilot(), &[]);
            self.pilot.find_mode(&self.loader.gene, &[], super::gene::ROUGH_PILOT)?;
        }
        let optimum = self.maximize(&mut fit, start)?;
        match self.mixed {
            Some(_) => self.summarize_mixed(&optimum, &[], &mut fit)?,
            None => self.summarize_fixed(&mut fit)?,
        }
        let mut latent = optimum.point.latent.clone();
        let theta = values(&optimum.point.stepped(&optimum.remaining_step, &mut latent));
        Ok((fit, Solution { theta, latent }))
    }

    /// That of the last fit.
    pub fn influence(&mut self) -> Influence {
        let laplace = self.mixed.as_mut().unwrap_or(&mut self.pilot);
        let fixed = laplace.fixed_columns();
        influence(laplace, &self.loader.gene, &fixed, &self.model.order)
    }
}
