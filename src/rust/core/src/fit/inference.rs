//! How the covariance of `b` varies with `theta`, which gives Satterthwaite's degrees of freedom.

use super::laplace::{Criterion, FixedColumns, Gene, Laplace};
use super::optimizer::{Point, values};
use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::linalg::dense::{DenseCholesky, gram, times};
use crate::linalg::sparse::{Entry, add_product};
use crate::math::parameter::Scale;
use crate::random::Influence;
use crate::vectorized;

/// Information that is added on the working scale, so that a parameter about which the data say
/// nothing has an SD of 2 (a range or a correlation) or 10 (a variance), and not an infinite one.
pub fn vague_information(scale: Scale) -> f64 {
    if scale == Scale::Variance { 0.01 } else { 0.25 }
}

/// What estimating `theta` does to inference on `b`. Parameters at a bound count as known.
pub struct Uncertainty {
    /// One matrix `D_k` per parameter: the variance of `c' cov(b) c` is `sum_k (c' D_k c)^2`.
    pub covariance_spread: Vec<f64>,
    /// The covariance of `b` that comes from its moving with `theta`.
    pub added_covariance: Vec<f64>,
    /// For each free parameter, its index and minus the derivative of `cov(b)`.
    pub covariance_slopes: Vec<(usize, Vec<f64>)>,
}

/// With `exact`, the information on `theta` is the observed one, as in lmerTest; finding it moves
/// `laplace` off the optimum.
pub fn uncertainty(
    laplace: &mut Laplace,
    gene: &Gene,
    optimum: &Point,
    fixed: &FixedColumns,
    exact: Option<Criterion>,
) -> Result<Uncertainty, Failure> {
    let (system, n_parameters) = (laplace.system, optimum.parameters.len());
    let free: Vec<usize> =
        (0..n_parameters).filter(|&k| optimum.parameters[k].is_interior()).collect();
    let covariance_slopes: Vec<_> =
        free.iter().map(|&k| covariance_slope(laplace, gene, fixed, k)).collect();
    let coefficient_slope = |&k: &usize| {
        optimum.derivatives.sensitivity[k * system.size()..][..system.n_fixed].to_vec()
    };

    let restrict = |matrix: Vec<f64>| {
        let entries = free.iter().flat_map(|k| free.iter().map(move |l| k * n_parameters + l));
        DenseCholesky::of(&entries.map(|entry| matrix[entry]).collect::<Vec<_>>())
    };
    let observed = exact.and_then(|criterion| {
        observed_information(laplace, gene, optimum, &free, criterion).and_then(restrict).ok()
    });
    let information = match observed {
        Some(information) => information,
        None => restrict(
            optimum.working_information(|k| vague_information(optimum.parameters[k].scale)),
        )?,
    };
    // From each quantity's slope in each parameter to its change per independent SD of `theta`.
    let stretches = optimum.stretches();
    let per_sd = |slopes: Vec<Vec<f64>>, n_quantities: usize| -> Vec<Vec<f64>> {
        let changes = |quantity: usize| {
            let working =
                slopes.iter().zip(&free).map(|(slope, &k)| slope[quantity] * stretches[k]);
            let mut changes: Vec<f64> = working.collect();
            information.whiten(&mut changes);
            changes.resize(n_parameters, 0.0);
            changes
        };
        (0..n_quantities).map(changes).collect()
    };
    let spread = per_sd(covariance_slopes.clone(), fixed.covariance.len());
    Ok(Uncertainty {
        covariance_spread: (0..n_parameters)
            .flat_map(|k| spread.iter().map(move |x| x[k]))
            .collect(),
        added_covariance: gram(&per_sd(
            free.iter().map(coefficient_slope).collect(),
            system.n_fixed,
        )),
        covariance_slopes: free.iter().copied().zip(covariance_slopes).collect(),
    })
}

/// The cell with index `order[i]` in the caller's order is the model's cell `i`.
pub fn influence(
    laplace: &mut Laplace,
    gene: &Gene,
    fixed: &FixedColumns,
    order: &[usize],
) -> Influence {
    let (system, predictor) = (laplace.system, &laplace.predictor);
    let mut influence = Influence {
        values: vec![0.0; order.len() * system.n_fixed],
        weights: vec![0.0; order.len()],
        dispersion: laplace.likelihood.noise_variance(),
    };
    // The field acts on the first part of the mean.
    let share = |index: usize| predictor.mean.shares(0).map_or(1.0, |shares| shares[index]);
    let weights: Vec<f64> =
        laplace.likelihood.weight.iter().enumerate().map(|(index, w)| w * share(index)).collect();
    for (index, &cell) in order.iter().enumerate() {
        influence.weights[cell] = weights[index] * share(index);
    }
    for (k, column) in fixed.columns.chunks_exact(system.size()).enumerate() {
        predictor.times(&gene.covariates, column, &mut laplace.change);
        for ((&cell, value), weight) in order.iter().zip(laplace.change.link()).zip(&weights) {
            influence.values[cell * system.n_fixed + k] = value * weight;
        }
    }
    influence
}

/// `M' (dH / dtheta_k) M`, which is minus the derivative of `cov(b)`.
pub fn covariance_slope(
    laplace: &mut Laplace,
    gene: &Gene,
    fixed: &FixedColumns,
    k: usize,
) -> Vec<f64> {
    let system = laplace.system;
    let sandwich = |entries: &[Entry], values: &[f64], rows: std::ops::Range<usize>| {
        let mut product = vec![0.0; system.size()];
        let mut column_of = |column: &[f64]| {
            product.fill(0.0);
            add_product(entries, values, &column[rows.clone()], &mut product[rows.clone()]);
            vectorized!(times(&fixed.columns, &product))
        };
        fixed.columns.chunks_exact(system.size()).flat_map(&mut column_of).collect()
    };
    let mut terms = system.terms.iter().zip(&laplace.precisions);
    if let Some((term, precision)) = terms.find(|(term, _)| term.parameters.contains(&k)) {
        let slopes = &precision.slopes[k - term.parameters.start];
        return sandwich(term.effect.entries(), slopes, term.latent.clone());
    }
    let weights = &mut laplace.per_cell;
    laplace.likelihood.cell_terms(CellTerm::WeightByDispersion, &gene.response, weights);
    laplace.matrix.fill(0.0);
    laplace.predictor.add_gram(&gene.covariates, weights, &mut laplace.matrix);
    let nonzero = system.pattern.entries().zip(&laplace.matrix).filter(|(_, value)| **value != 0.0);
    let (entries, values): (Vec<Entry>, Vec<f64>) = nonzero.unzip();
    sandwich(&entries, &values, 0..system.size())
}

/// Forward differences of the gradient, on the working scale; only the `free` columns are filled.
fn observed_information(
    laplace: &mut Laplace,
    gene: &Gene,
    optimum: &Point,
    free: &[usize],
    criterion: Criterion,
) -> Result<Vec<f64>, Failure> {
    const STEP: f64 = 1e-4;
    let (size, stretches) = (optimum.parameters.len(), optimum.stretches());
    let mut information = vec![0.0; size * size];
    for &k in free {
        let mut parameters = optimum.parameters.clone();
        parameters[k].value += STEP * stretches[k];
        laplace.find_mode(gene, &values(&parameters), 1e-10)?;
        let moved = laplace.derivatives(gene, &parameters, criterion)?.gradient;
        for l in 0..size {
            information[k * size + l] =
                (optimum.derivatives.gradient[l] - moved[l]) * stretches[l] / STEP;
        }
    }
    Ok(information)
}
