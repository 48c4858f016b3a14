//! The variances between units, such as patients, under priors that all genes share.
//!
//! With few units a gene says little about such a variance. Its test is therefore the normal test
//! averaged over the variance's posterior, stated as the t test that has the same tails.

mod contrast;
mod likelihood;
mod student;

use serde::Deserialize;

use contrast::Contrast;
pub use likelihood::{Spectrum, UnitLikelihood};
use student::Student;

/// The chance of each variance of a grid, at several levels of expression.
#[derive(Debug, Clone, Deserialize)]
pub struct VariancePrior {
    /// In increasing order. The prior is linear between them, and constant beyond.
    pub expression: Vec<f64>,
    /// Variances by levels of expression, by column.
    pub probabilities: Vec<f64>,
}

impl VariancePrior {
    fn at(&self, expression: f64) -> Vec<f64> {
        let knots = &self.expression;
        let n_variances = self.probabilities.len() / knots.len();
        let next = knots.partition_point(|&knot| knot < expression);
        let (below, above) = (next.saturating_sub(1), next.min(knots.len() - 1));
        let share = match below == above {
            true => 0.0,
            false => (expression - knots[below]) / (knots[above] - knots[below]),
        };
        let column = |knot: usize| &self.probabilities[knot * n_variances..][..n_variances];
        column(below).iter().zip(column(above)).map(|(a, b)| a + share * (b - a)).collect()
    }
}

/// The variance at which a gene is fitted, and how uncertain its tests take it to be.
#[derive(Debug, Clone, Copy)]
pub struct Moderated {
    pub variance: f64,
    /// The SD of `variance` from which Satterthwaite's rule gives `df`.
    pub sd: f64,
    /// Of a typical contrast between the units.
    pub df: f64,
}

/// `grid` holds the variances of `prior`, in increasing order.
pub fn moderate(
    spectrum: &Spectrum,
    grid: &[f64],
    prior: &VariancePrior,
    expression: f64,
) -> Moderated {
    let mut posterior = spectrum.likelihood(grid);
    posterior.iter_mut().zip(prior.at(expression)).for_each(|(value, prior)| *value *= prior);
    let total: f64 = posterior.iter().sum();
    posterior.iter_mut().for_each(|weight| *weight /= total);
    let mean_log: f64 = posterior.iter().zip(grid).map(|(weight, v)| weight * v.ln()).sum();
    let contrast = Contrast::typical(spectrum, mean_log.exp());
    let errors: Vec<f64> = grid.iter().map(|&variance| contrast.error(variance)).collect();
    let matching = |shift: &dyn Fn(f64) -> f64| {
        let component = |k: usize| (posterior[k], (errors[k] + shift(grid[k])).sqrt());
        let mixture: Vec<_> = (0..grid.len()).map(component).collect();
        let student = Student::matching(&mixture, errors[0].sqrt());
        (contrast.variance_giving(student.scale.powi(2), grid[0]..=grid[grid.len() - 1]), student)
    };
    // The estimate is made at one variance, and is off by its distance from that at the true one.
    let (first, _) = matching(&|_| 0.0);
    let (variance, student) = matching(&|truth| contrast.squared_shift(first, truth));
    let relative_sd = (2.0 / student.df).sqrt();
    Moderated { variance, sd: relative_sd / contrast.relative_slope(variance), df: student.df }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Smyth (2004): without sampling error, a scaled inverse chi-square prior gives an exact t.
    #[test]
    fn an_inverse_chi_square_prior_gives_the_moderated_t() {
        let grid: Vec<f64> = (0..120).map(|k| (-9.0 + 0.125 * f64::from(k)).exp()).collect();
        let effects = [0.3, -0.2, 0.5, 0.1];
        let squares = 0.2675;
        for (prior_df, prior_variance) in [(1.0, 0.04), (4.0, 0.02), (20.0, 0.1)] {
            let density =
                |v: &f64| (-0.5 * prior_df * (v.ln() + prior_variance / v)).exp().max(1e-300);
            let probabilities = grid.iter().map(density).collect();
            let prior = VariancePrior { expression: vec![0.0], probabilities };
            let spectrum = Spectrum::of_estimates(&effects, &[1e-7; 4]).unwrap();
            let moderated = moderate(&spectrum, &grid, &prior, 2.0);
            let df = prior_df + 3.0;
            let variance = (prior_df * prior_variance + squares) / df;
            assert!((moderated.df / df - 1.0).abs() < 0.01, "{moderated:?}");
            assert!((moderated.variance / variance - 1.0).abs() < 0.01, "{moderated:?}");
            assert!((2.0 * (variance / moderated.sd).powi(2) / df - 1.0).abs() < 0.02);
        }
    }

    #[test]
    fn a_prior_is_linear_between_its_knots_and_constant_beyond() {
        let prior =
            VariancePrior { expression: vec![0.0, 2.0], probabilities: vec![1.0, 0.0, 0.0, 1.0] };
        assert_eq!(prior.at(-1.0), [1.0, 0.0]);
        assert_eq!(prior.at(0.5), [0.75, 0.25]);
        assert_eq!(prior.at(3.0), [0.0, 1.0]);
    }
}
