//! What one gene says about the variances of its units' effects.
//!
//! With all else integrated out, the log-likelihood of the effects `u` is close to
//! `score' u - u' information u / 2`. The restricted likelihood of any variance follows from that.

use std::ops::Range;

use faer::linalg::solvers::{DenseSolveCore, Solve};
use faer::{Col, ColRef, Mat, MatRef, Side};

use crate::error::Failure;

/// Effects with this variance are as good as fixed.
const UNSHRUNK: f64 = 1e3;

/// Given the units' effects, the coefficients follow them by `slopes` and have this `covariance`.
pub(super) struct Coefficients {
    pub slopes: Mat<f64>,
    pub covariance: Mat<f64>,
}

pub struct UnitLikelihood {
    coefficients: Coefficients,
    information: Mat<f64>,
    score: Col<f64>,
    /// The effects of each term.
    terms: Vec<Range<usize>>,
}

impl UnitLikelihood {
    /// Divides the prior out of the effects' posterior. `terms` has each one's number of effects,
    /// and the variance under which `mode` and `covariance` were found. After the effects,
    /// `covariance` has the coefficients.
    pub fn from_posterior(
        mode: &[f64],
        covariance: MatRef<f64>,
        terms: &[(usize, f64)],
    ) -> Result<Self, Failure> {
        let (of_effects, _, between, of_coefficients) = covariance.split_at(mode.len(), mode.len());
        let mut information = of_effects.llt(Side::Lower).map_err(|_| Failure::Singular)?.inverse();
        let slopes = between * &information;
        let covariance = of_coefficients - &slopes * between.transpose();
        let score = &information * ColRef::from_slice(mode);
        let mut effects = 0..0;
        let mut place = |&(size, variance): &(usize, f64)| {
            effects = effects.end..effects.end + size;
            effects.clone().for_each(|effect| information[(effect, effect)] -= variance.recip());
            effects.clone()
        };
        let terms = terms.iter().map(&mut place).collect();
        Ok(Self { coefficients: Coefficients { slopes, covariance }, information, score, terms })
    }

    /// The evidence on the variance of the term that follows those with the `earlier` variances.
    /// Later terms count as fixed effects, as in the strata of an analysis of variance, so the
    /// finest term should come first.
    pub fn next_spectrum(&self, earlier: &[f64]) -> Result<Spectrum, Failure> {
        let own = self.terms[earlier.len()].clone();
        let variance = |term: usize| earlier.get(term).copied().unwrap_or(UNSHRUNK);
        let others: Vec<(usize, f64)> = (0..self.terms.len())
            .filter(|&term| term != earlier.len())
            .flat_map(|term| self.terms[term].clone().map(move |effect| (effect, variance(term))))
            .collect();
        let precision = Mat::from_fn(others.len(), others.len(), |i, j| {
            self.information[(others[i].0, others[j].0)] + f64::from(i == j) / others[i].1
        });
        let coupling = Mat::from_fn(others.len(), own.len(), |i, j| {
            self.information[(others[i].0, own.start + j)]
        });
        let precision = precision.llt(Side::Lower).map_err(|_| Failure::Singular)?;
        let absorbed = precision.solve(&coupling);
        let Coefficients { slopes, covariance } = &self.coefficients;
        let on_others = Mat::from_fn(slopes.nrows(), others.len(), |i, j| slopes[(i, others[j].0)]);
        let coefficients = Coefficients {
            slopes: slopes.subcols(own.start, own.len()) - &on_others * &absorbed,
            covariance: covariance + &on_others * precision.solve(on_others.transpose()),
        };
        let information = self.information.get(own.clone(), own.clone());
        let other_score = Col::from_fn(others.len(), |i| self.score[others[i].0]);
        Spectrum::new(
            &(information - coupling.transpose() * &absorbed),
            &(self.score.get(own) - absorbed.transpose() * other_score),
            coefficients,
        )
    }
}

/// One term's evidence as independent comparisons. Comparison `j` has the estimate
/// `score_j / information_j`, whose variance is the units' plus `1 / information_j`.
pub struct Spectrum {
    /// The information and the score of each.
    pub(super) comparisons: Vec<(f64, f64)>,
    /// With a slope on the effect behind each.
    pub(super) coefficients: Coefficients,
}

impl Spectrum {
    fn new(
        information: &Mat<f64>,
        score: &Col<f64>,
        mut coefficients: Coefficients,
    ) -> Result<Self, Failure> {
        let eigen = information.self_adjoint_eigen(Side::Lower).map_err(|_| Failure::Singular)?;
        let scores = eigen.U().transpose() * score;
        let comparisons: Vec<_> =
            (0..scores.nrows()).map(|j| (eigen.S()[j].max(0.0), scores[j])).collect();
        let is_informative = comparisons.iter().any(|&(information, _)| information > 0.0);
        coefficients.slopes = &coefficients.slopes * eigen.U();
        if is_informative { Ok(Self { comparisons, coefficients }) } else { Err(Failure::Singular) }
    }

    /// For independent estimates around a common mean, with known sampling variances.
    pub fn of_estimates(estimates: &[f64], variances: &[f64]) -> Result<Self, Failure> {
        let weights = Col::from_fn(variances.len(), |i| variances[i].recip());
        let total = weights.sum();
        let mean = weights.transpose() * ColRef::from_slice(estimates) / total;
        let information = Mat::from_fn(variances.len(), variances.len(), |i, j| {
            weights[i] * (f64::from(i == j) - weights[j] / total)
        });
        Self::new(
            &information,
            &Col::from_fn(estimates.len(), |i| weights[i] * (estimates[i] - mean)),
            Coefficients {
                slopes: Mat::from_fn(1, weights.nrows(), |_, j| -weights[j] / total),
                covariance: Mat::full(1, 1, total.recip()),
            },
        )
    }

    /// The restricted likelihood of each variance, over that of the likeliest.
    pub fn likelihood(&self, variances: &[f64]) -> Vec<f64> {
        let log_likelihood = |&variance: &f64| -> f64 {
            let of_comparison = |&(information, score): &(f64, f64)| {
                let inflation = 1.0 + variance * information;
                0.5 * (variance * score * score / inflation - inflation.ln())
            };
            self.comparisons.iter().map(of_comparison).sum()
        };
        let logs: Vec<f64> = variances.iter().map(log_likelihood).collect();
        let highest = logs.iter().copied().fold(f64::MIN, f64::max);
        logs.iter().map(|log| (log - highest).exp()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three subjects with two observations each, whose effects are the second and the first term.
    #[test]
    fn a_spectrum_gives_the_restricted_likelihood_of_dense_algebra() {
        let values = Col::from_fn(6, |i| [0.4, 0.1, -0.6, -0.2, 0.9, 0.3][i]);
        let noise = [0.02, 0.3, 0.05, 0.01, 0.1, 0.07];
        let projection = |fine: f64, coarse: f64| {
            let covariance = Mat::from_fn(6, 6, |i, j| {
                f64::from(i == j) * (noise[i] + fine) + f64::from(i / 2 == j / 2) * coarse
            });
            let inverse = covariance.llt(Side::Lower).unwrap().inverse();
            let sums = &inverse * Col::<f64>::ones(6);
            let log_determinant = (covariance.determinant() * sums.sum()).ln();
            (&inverse - &sums * sums.transpose() / sums.sum(), log_determinant)
        };
        let restricted = |fine: f64, coarse: f64| {
            let (projection, log_determinant) = projection(fine, coarse);
            -0.5 * (log_determinant + values.transpose() * &projection * &values)
        };
        let loadings = Mat::from_fn(6, 9, |i, j| f64::from(j == i || j == 6 + i / 2));
        let terms = [(6, 1e-9), (3, 0.2)];
        let prior = Mat::from_fn(9, 9, |i, j| f64::from(i == j) / terms[usize::from(i >= 6)].1);
        let weighted = loadings.transpose() * projection(0.0, 0.0).0;
        let covariance = (&weighted * &loadings + prior).llt(Side::Lower).unwrap().inverse();
        let mode: Vec<f64> = (&covariance * weighted * &values).iter().copied().collect();
        let units = UnitLikelihood::from_posterior(&mode, covariance.as_ref(), &terms).unwrap();

        let log_ratio = |earlier: &[f64]| {
            let likelihood = units.next_spectrum(earlier).unwrap().likelihood(&[0.01, 0.5]);
            (likelihood[1] / likelihood[0]).ln()
        };
        let fine = restricted(0.5, UNSHRUNK) - restricted(0.01, UNSHRUNK);
        assert!((log_ratio(&[]) - fine).abs() < 1e-5);
        assert!((log_ratio(&[0.04]) - restricted(0.04, 0.5) + restricted(0.04, 0.01)).abs() < 1e-5);
    }
}
