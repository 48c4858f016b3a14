//! The uncertainty of `theta`, and how the covariance of `b` varies with it.
//!
//! Its change per independent SD of `theta` is one matrix `D_k` per parameter. The variance of
//! `c' cov(b) c` is then `sum_k (c' D_k c)^2`, which gives Satterthwaite's degrees of freedom.

use faer::{Mat, Side};

use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::fit::evaluate::{Criterion, FixedColumns, Gene, Laplace};
use crate::fit::prepare::Model;
use crate::fit::priors::{add_priors, log_quantity};
use crate::fit::search::Point;
use crate::math::parameter::{Parameter, Scale};
use crate::math::simd::{add_scaled, dot, fill};
use crate::vectorized;

/// The step of forward differences on the working scale, and the change allowed in the mode there.
const STEP: f64 = 1e-4;
const PRECISE_MODE: f64 = 1e-10;

/// Information that is added on the working scale, so that a parameter about which nothing is known
/// has an SD of 2 (a range or a correlation) or 10 (a variance), and not an infinite one.
pub fn vague_information(parameter: &Parameter) -> f64 {
    match (parameter.prior, parameter.scale) {
        (Some(_), _) => 1e-6,
        (None, Scale::Variance) => 0.01,
        (None, _) => 0.25,
    }
}

/// Parameters at a bound count as known.
pub struct Spread<'a> {
    optimum: &'a Point,
    /// A column for each independent SD of `theta`, with the change in each parameter.
    axes: Mat<f64>,
}

impl<'a> Spread<'a> {
    /// With `exact`, the information is the observed one, as in lmerTest; finding it moves
    /// `laplace` off the optimum.
    pub fn new(
        laplace: &mut Laplace,
        gene: &Gene,
        optimum: &'a Point,
        exact: Option<Criterion>,
    ) -> Result<Self, Failure> {
        let (size, stretches) = (optimum.parameters.len(), optimum.stretches());
        let free: Vec<usize> = (0..size).filter(|&k| optimum.parameters[k].is_interior()).collect();
        let factor = |matrix: Mat<f64>| {
            let of_free = Mat::from_fn(free.len(), free.len(), |i, j| matrix[(free[i], free[j])]);
            of_free.llt(Side::Lower).map_err(|_| Failure::Singular)
        };
        let observed = exact.and_then(|criterion| {
            observed_information(laplace, gene, optimum, &free, criterion).and_then(factor).ok()
        });
        let information = match observed {
            Some(information) => information,
            None => factor(optimum.working_information(vague_information))?,
        };
        let mut rows =
            Mat::from_fn(free.len(), size, |i, k| f64::from(free[i] == k) * stretches[k]);
        information.L().solve_lower_triangular_in_place(rows.as_mut());
        let axes = Mat::from_fn(size, size, |k, i| if i < free.len() { rows[(i, k)] } else { 0.0 });
        Ok(Self { optimum, axes })
    }

    /// From a vector's slope in each parameter to its change per independent SD of `theta`.
    pub fn per_sd(&self, slopes: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let change = |axis: usize| {
            let mut change = vec![0.0; slopes[0].len()];
            let moved =
                slopes.iter().zip(self.axes.col_as_slice(axis)).filter(|(_, by)| **by != 0.0);
            moved.for_each(|(slope, &by)| add_scaled(&mut change, by, slope));
            change
        };
        (0..slopes.len()).map(change).collect()
    }

    /// The standard error of the logarithm of each of [`Model::named_parameters`].
    pub fn log_errors(&self, model: &Model) -> Vec<f64> {
        let parameters = &self.optimum.parameters;
        let error = |k: usize| {
            let (_, slopes) = log_quantity(model.system(), parameters, k);
            let changes = (0..slopes.len()).map(|axis| dot(self.axes.col_as_slice(axis), &slopes));
            changes.map(|change| change * change).sum::<f64>().sqrt()
        };
        let named = model.named_parameters().into_iter();
        named.map(|k| k.filter(|&k| parameters[k].is_interior()).map_or(f64::NAN, error)).collect()
    }
}

/// For each parameter, `M' (dH / dtheta_k) M`, which is minus the derivative of `cov(b)`.
/// `responses` is `A M`.
pub fn covariance_slopes(
    laplace: &mut Laplace,
    gene: &Gene,
    fixed: &FixedColumns,
    responses: &Mat<f64>,
) -> Vec<Vec<f64>> {
    let mut slopes = Vec::new();
    for (term, precision) in laplace.system.terms.iter().zip(&laplace.precisions) {
        let rows: Vec<&[f64]> =
            fixed.columns().map(|column| &column[term.latent.clone()]).collect();
        slopes.extend(term.effect.slope_forms(precision, &rows));
    }
    if laplace.family.has_dispersion() {
        let weights = &mut laplace.scratch;
        laplace.likelihood.cell_terms(CellTerm::WeightByDispersion, &gene.response, weights);
        let mut weighted = Mat::zeros(responses.nrows(), responses.ncols());
        for k in 0..responses.ncols() {
            let (out, own) = (weighted.col_as_slice_mut(k), responses.col_as_slice(k));
            vectorized!(fill(out, [weights, own], |[weight, own]| weight * own));
        }
        let form = responses.transpose() * weighted;
        slopes.push((0..form.ncols()).flat_map(|k| form.col_as_slice(k)).copied().collect());
    }
    slopes
}

/// Forward differences of the gradient, on the working scale; only the `free` columns are filled.
fn observed_information(
    laplace: &mut Laplace,
    gene: &Gene,
    optimum: &Point,
    free: &[usize],
    criterion: Criterion,
) -> Result<Mat<f64>, Failure> {
    let (size, stretches) = (optimum.parameters.len(), optimum.stretches());
    let mut information = Mat::zeros(size, size);
    for &k in free {
        let mut parameters = optimum.parameters.clone();
        parameters[k].value += STEP * stretches[k];
        laplace.find_mode(gene, &Parameter::values(&parameters), PRECISE_MODE)?;
        let (mut moved, _) = laplace.derivatives(gene, &parameters, criterion)?;
        add_priors(laplace.system, &parameters, &mut moved);
        for l in 0..size {
            information[(l, k)] =
                (optimum.slopes.gradient[l] - moved.gradient[l]) * stretches[l] / STEP;
        }
    }
    Ok(information)
}
