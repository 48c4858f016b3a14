//! The likelihood of one gene over all cells. Only this module tells the families apart.

use std::f64::consts::TAU;

use serde::Deserialize;

use super::gamma_terms::GammaTerms;
use super::mean::Mean;
use super::negative_binomial::{MAX_DISPERSION, MIN_DISPERSION, NegativeBinomial};
use crate::math::parameter::Parameter;
use crate::math::simd::{dot, fill, sum, sum_by, update};
use crate::vectorized;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Family {
    /// Its dispersion is `1 / size`.
    #[serde(rename = "nbinom2")]
    NegativeBinomial,
    #[serde(rename = "poisson")]
    Poisson,
    /// Its dispersion is the residual variance.
    #[serde(rename = "gaussian")]
    Gaussian,
}

impl Family {
    pub fn is_count(self) -> bool {
        self != Self::Gaussian
    }

    pub fn has_dispersion(self) -> bool {
        self != Self::Poisson
    }

    /// The family without a dispersion to estimate whose fit starts this one.
    pub fn pilot(self) -> Self {
        if self.is_count() { Self::Poisson } else { Self::Gaussian }
    }

    /// The dispersion as a parameter that starts near `start`, if the family has one.
    pub fn dispersion(self, start: f64, mean_response: f64) -> Option<Parameter> {
        match self {
            // The likelihood is close to quadratic in ln(1 + dispersion * mean).
            Self::NegativeBinomial => Some(Parameter::positive(
                start,
                MIN_DISPERSION..=MAX_DISPERSION,
                0.5 / (1.0 + mean_response),
            )),
            Self::Poisson => None,
            Self::Gaussian => Some(Parameter::positive(start, 1e-6 * start..=1e6 * start, 0.0)),
        }
    }

    /// The dispersion as R users know it (`size`, or the variance), and that value's derivative.
    pub fn reported_dispersion(self, dispersion: f64) -> (f64, f64) {
        match self {
            Self::NegativeBinomial => (1.0 / dispersion, -1.0 / (dispersion * dispersion)),
            Self::Poisson => (f64::NAN, f64::NAN),
            Self::Gaussian => (dispersion, 1.0),
        }
    }
}

/// One gene's values in the modeled cells.
pub struct Response {
    pub values: Vec<f64>,
    pub gamma_terms: GammaTerms,
}

/// The likelihood at one linear predictor and dispersion.
pub struct Likelihood {
    family: Family,
    dispersion: f64,
    pub total: f64,
    /// First derivative in each cell's linear predictor.
    pub score: Vec<f64>,
    /// Minus the second derivative; under a leak, its stand-in. See [`super::mean`].
    pub weight: Vec<f64>,
    mean: Mean,
    log_inflation: Vec<f64>,
}

/// Which derivative of each cell's terms to take.
#[derive(Clone, Copy)]
pub enum CellTerm {
    ExpectedWeight,
    WeightSlope,
    ScoreByDispersion,
    WeightByDispersion,
    /// What the observed information has beyond the weight. Zero without a leak.
    ObservedExcess,
    /// The expectation of that excess's slope.
    MissingWeightSlope,
}

impl Likelihood {
    pub fn new(n_cells: usize) -> Self {
        let zeros = || vec![0.0; n_cells];
        Self {
            family: Family::Poisson,
            dispersion: 0.0,
            total: 0.0,
            score: zeros(),
            weight: zeros(),
            mean: Mean::new(n_cells),
            log_inflation: zeros(),
        }
    }

    /// `leak` adds to the mean of counts, unless it is empty.
    pub fn evaluate(
        &mut self,
        family: Family,
        dispersion: f64,
        response: &Response,
        eta: &[f64],
        leak: &[f64],
    ) {
        (self.family, self.dispersion) = (family, dispersion);
        let (counts, gamma_terms) = (&response.values[..], &response.gamma_terms);
        let Self { score, weight, mean, log_inflation, .. } = self;
        if family.is_count() {
            vectorized!(mean.set(eta, leak));
        }
        let (means, logs) = (&mean.values[..], mean.logs(eta));
        self.total = vectorized!(match family {
            Family::NegativeBinomial => {
                let at = move |count, mean| NegativeBinomial::new(count, mean, dispersion);
                fill(log_inflation, [means], move |[mean]| at(0.0, mean).log_inflation());
                for (((score, weight), &count), &mean) in
                    score.iter_mut().zip(weight.iter_mut()).zip(counts).zip(means)
                {
                    (*score, *weight) = (at(count, mean).score(), at(count, mean).weight());
                }
                let cells = sum_by([counts, logs, log_inflation], move |[count, eta, log]| {
                    at(count, 0.0).log_likelihood(eta, log)
                });
                cells + gamma_terms.at(dispersion).value - gamma_terms.log_factorials()
            }
            Family::Poisson => {
                weight.copy_from_slice(means);
                fill(score, [counts, means], |[count, mean]| count - mean);
                dot(counts, logs) - sum(means) - gamma_terms.log_factorials()
            }
            Family::Gaussian => {
                let precision = 1.0 / dispersion;
                weight.fill(precision);
                fill(score, [counts, eta], move |[value, eta]| (value - eta) * precision);
                -0.5 * (dot(score, score) * dispersion + eta.len() as f64 * (TAU * dispersion).ln())
            }
        });
        vectorized!({
            mean.chain::<1>(score);
            mean.chain::<2>(weight);
        });
    }

    /// Whether a leak adds to the mean of counts.
    pub fn has_leak(&self) -> bool {
        !self.mean.shares.is_empty()
    }

    pub fn cell_terms(&self, term: CellTerm, response: &Response, out: &mut [f64]) {
        let (dispersion, mean) = (self.dispersion, &self.mean);
        let both = [&response.values[..], &mean.values[..]];
        let at = move |[count, mean]: [f64; 2]| NegativeBinomial::new(count, mean, dispersion);
        // In the log mean first.
        vectorized!(match (self.family, term) {
            (_, CellTerm::ObservedExcess | CellTerm::MissingWeightSlope) => {}
            (Family::NegativeBinomial, CellTerm::ExpectedWeight) => {
                fill(out, both, move |cell| at(cell).expected_weight());
            }
            (Family::NegativeBinomial, CellTerm::WeightSlope) => {
                fill(out, both, move |cell| at(cell).weight_slope());
            }
            (Family::NegativeBinomial, CellTerm::ScoreByDispersion) => {
                fill(out, both, move |cell| at(cell).score_by_dispersion());
            }
            (Family::NegativeBinomial, CellTerm::WeightByDispersion) => {
                fill(out, both, move |cell| at(cell).weight_by_dispersion());
            }
            (Family::Poisson, CellTerm::ExpectedWeight | CellTerm::WeightSlope) => {
                out.copy_from_slice(&mean.values);
            }
            (Family::Poisson, _) | (Family::Gaussian, CellTerm::WeightSlope) => out.fill(0.0),
            (Family::Gaussian, CellTerm::ExpectedWeight) => out.copy_from_slice(&self.weight),
            (Family::Gaussian, CellTerm::ScoreByDispersion) => {
                fill(out, [&self.score], move |[score]| -score / dispersion);
            }
            (Family::Gaussian, CellTerm::WeightByDispersion) => out.fill(-dispersion.powi(-2)),
        });
        vectorized!(match term {
            CellTerm::ScoreByDispersion => mean.chain::<1>(out),
            CellTerm::ExpectedWeight | CellTerm::WeightByDispersion => mean.chain::<2>(out),
            CellTerm::WeightSlope => {
                mean.chain::<3>(out);
                mean.add_foreign(out, 2.0, &self.weight);
            }
            CellTerm::ObservedExcess => mean.set_foreign(out, -1.0, &self.score),
            CellTerm::MissingWeightSlope => mean.set_foreign(out, 1.0, &self.weight),
        });
    }

    /// By how much each score falls per unit of the logarithm of the cell's `leak`, in expectation.
    pub fn score_by_leak(&self, leak: &[f64], out: &mut [f64]) {
        vectorized!({
            fill(out, [&self.weight, leak], |[weight, leak]| weight * leak);
            if self.has_leak() {
                update(out, [&self.mean.shares, &self.mean.values], |x, [p, mean]| x / (p * mean));
            }
        });
    }

    /// About the variance of the independent noise in the linear predictor that the family allows for.
    pub fn noise_variance(&self) -> f64 {
        if self.family == Family::Poisson { 0.0 } else { self.dispersion }
    }

    /// First and second derivative of `total` in the dispersion.
    pub fn dispersion_derivatives(&self, response: &Response) -> (f64, f64) {
        let dispersion = self.dispersion;
        vectorized!(match self.family {
            Family::NegativeBinomial => {
                let columns =
                    [&response.values[..], &self.mean.values[..], &self.log_inflation[..]];
                let at = move |count, mean| NegativeBinomial::new(count, mean, dispersion);
                let gamma = response.gamma_terms.at(dispersion);
                let slope =
                    sum_by(columns, move |[y, mean, log]| at(y, mean).dispersion_score(log));
                let curvature =
                    sum_by(columns, move |[y, mean, log]| at(y, mean).dispersion_curvature(log));
                (slope + gamma.slope, curvature + gamma.curvature)
            }
            Family::Poisson => (0.0, 0.0),
            Family::Gaussian => {
                let squares = dot(&self.score, &self.score);
                let expected = self.score.len() as f64 / dispersion;
                (0.5 * (squares - expected), (0.5 * expected - squares) / dispersion)
            }
        })
    }

    /// A moment estimate, from the pilot fit, of the variance that the predictors leave unexplained:
    /// the squared coefficient of variation of the means, or the residual variance.
    pub fn excess_variance(&self, response: &Response, n_coefficients: usize) -> f64 {
        vectorized!(if self.family.is_count() {
            let columns = [&response.values[..], &self.mean.values[..]];
            // (y - mean)^2 - y has expectation dispersion * mean^2; cells are weighted down as
            // they would be at a dispersion of 1.
            let excess = sum_by(columns, |[count, mean]| {
                ((count - mean) * (count - mean) - count) / ((1.0 + mean) * (1.0 + mean))
            });
            excess / sum_by([&self.mean.values], |[mean]| (mean / (1.0 + mean)).powi(2))
        } else {
            let residual_df = self.score.len().saturating_sub(n_coefficients);
            dot(&self.score, &self.score) * self.dispersion.powi(2) / residual_df as f64
        })
    }
}
