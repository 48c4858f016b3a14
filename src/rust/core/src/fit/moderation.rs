//! Takes the variances between units from their posteriors, in place of the gene's own estimates.

use faer::Mat;

use super::evaluate::Laplace;
use super::prepare::Term;
use super::result::GeneFit;
use super::search::Point;
use crate::error::Failure;
use crate::math::parameter::Parameter;
use crate::units::{Moderated, UnitLikelihood, VariancePrior, moderate};

/// The random terms whose variances all genes inform.
#[derive(Debug, Clone, Default)]
pub struct Moderation {
    /// Each has one variance. The finest comes first.
    pub terms: Vec<usize>,
    /// The variances that the priors and likelihoods are about, in increasing order.
    pub grid: Vec<f64>,
    /// One per term. While they are being learned there are none, and the fit reports likelihoods.
    pub priors: Vec<VariancePrior>,
}

/// A parameter that is held at `value`, and counts as having the error `sd`.
pub struct Held {
    pub parameter: usize,
    pub value: f64,
    pub sd: f64,
}

impl Moderation {
    pub fn n_likelihoods(&self) -> usize {
        if self.priors.is_empty() { self.terms.len() * self.grid.len() } else { 0 }
    }

    /// Returns each variance given the moderated finer ones. Without priors it writes to `fit` the
    /// likelihoods of each given the estimated finer ones. `laplace` is at `optimum`.
    pub(super) fn apply(
        &self,
        laplace: &mut Laplace,
        optimum: &Point,
        n_cells: usize,
        fit: &mut GeneFit,
    ) -> Result<Vec<Held>, Failure> {
        let (mut variances, mut held) = (Vec::new(), Vec::new());
        if self.terms.is_empty() {
            return Ok(held);
        }
        // A Gaussian response has a unit of its own, so its variances are relative to the residual.
        let unit = if laplace.family.is_count() { 1.0 } else { laplace.dispersion };
        let terms: Vec<&Term> = self.terms.iter().map(|&k| &laplace.system.terms[k]).collect();
        let estimate = |term: &Term| optimum.parameters[term.parameters.start].value / unit;
        let likelihood = unit_likelihood(laplace, &terms, estimate, unit)?;
        let expression = (fit.stratum_sums.iter().sum::<f64>() / n_cells as f64).abs().ln();
        for (k, term) in terms.iter().enumerate() {
            let spectrum = likelihood.next_spectrum(&variances)?;
            if let Some(prior) = self.priors.get(k) {
                let Moderated { variance, sd, .. } =
                    moderate(&spectrum, &self.grid, prior, expression);
                variances.push(variance);
                held.push(Held {
                    parameter: term.parameters.start,
                    value: variance * unit,
                    sd: sd * unit,
                });
            } else {
                variances.push(estimate(term));
                fit.variance_likelihoods.extend(spectrum.likelihood(&self.grid));
            }
        }
        Ok(held)
    }
}

/// The block of `H^-1` for the effects and coefficients is their covariance with all else integrated out.
fn unit_likelihood(
    laplace: &mut Laplace,
    terms: &[&Term],
    variance: impl Fn(&Term) -> f64,
    unit: f64,
) -> Result<UnitLikelihood, Failure> {
    let size = laplace.system.size();
    let effects: Vec<usize> = terms.iter().flat_map(|term| term.latent.clone()).collect();
    let kept: Vec<usize> = effects.iter().copied().chain(0..laplace.system.n_fixed).collect();
    let mut columns = vec![0.0; size * kept.len()];
    kept.iter().enumerate().for_each(|(k, at)| columns[k * size + at] = 1.0);
    laplace.cholesky.solve(&mut columns);
    let covariance =
        Mat::from_fn(kept.len(), kept.len(), |i, j| columns[j * size + kept[i]] / unit);
    let mode: Vec<f64> = effects.iter().map(|&at| laplace.latent[at] / unit.sqrt()).collect();
    let sized: Vec<_> = terms.iter().map(|term| (term.latent.len(), variance(term))).collect();
    UnitLikelihood::from_posterior(&mode, covariance.as_ref(), &sized)
}

/// The `parameters`, with no room for the `held` ones to move.
pub fn hold(parameters: &[Parameter], held: &[Held]) -> Vec<Parameter> {
    let mut parameters = parameters.to_vec();
    for &Held { parameter, value, .. } in held {
        let own = &mut parameters[parameter];
        (own.value, own.lower, own.upper) = (value, value, value);
    }
    parameters
}
