//! From the optimum to the estimate of `b` and its covariance. Every correction is made here:
//!
//! | Correction | Applies to |
//! |---|---|
//! | The last step of the search, to first order | Random effects |
//! | Integration over the field's parameters, in its place | A Bayesian field |
//! | The drift from the joint mode to the marginal maximum | A correlated field, or a leak |
//! | The field's variation inside clusters | A GP on clusters |
//! | The movement of `b` with `theta`, as in glmmTMB | Counts with grouped terms alone |
//! | The error of the leak | A leak |
//! | The error of a covariate that was itself fitted | Such a covariate |

mod posterior;
mod spread;

use faer::Mat;

use super::evaluate::{Criterion, FixedColumns, Gene, Laplace};
use super::moderation::Held;
use super::prepare::Model;
use super::result::GeneFit;
use super::search::{Optimum, predict_mode};
use crate::error::Failure;
use crate::family::likelihood::CellTerm;
use crate::linalg::dense::{DenseCholesky, positive_part};
use crate::math::parameter::Parameter;
use crate::math::simd::{add_scaled, fill};
use crate::random::Influence;
use crate::vectorized;

/// `laplace` is at the optimum, and is left anywhere.
pub fn summarize(
    model: &Model,
    laplace: &mut Laplace,
    gene: &Gene,
    optimum: &Optimum,
    held: &[Held],
    fit: &mut GeneFit,
) -> Result<(), Failure> {
    if model.options.keep_effects {
        fit.fitted = fitted_means(model, laplace, gene, optimum);
    }
    match model.mixed {
        Some(_) => summarize_mixed(model, laplace, gene, optimum, held, fit)?,
        None => summarize_fixed(model, laplace, gene, optimum, fit)?,
    }
    Ok(())
}

/// As in `glm.nb`, `glm` and `lm`: the expected information, and the maximized likelihood.
fn summarize_fixed(
    model: &Model,
    laplace: &mut Laplace,
    gene: &Gene,
    optimum: &Optimum,
    fit: &mut GeneFit,
) -> Result<(), Failure> {
    let (_, slope) = laplace.family.reported_dispersion(laplace.dispersion);
    let (_, curvature) = laplace.likelihood.dispersion_derivatives(&gene.response);
    fit.dispersion_se = Some(slope.abs() / (-curvature).sqrt());
    fit.log_se = spread::Spread::new(laplace, gene, &optimum.point, None)?.log_errors(model);
    laplace.likelihood.cell_terms(CellTerm::ExpectedWeight, &gene.response, &mut laplace.scratch);
    laplace.likelihood.weight.copy_from_slice(&laplace.scratch);
    laplace.factorize(gene)?;
    let fixed = laplace.fixed_columns();
    (fit.coefficients, fit.covariance) =
        (laplace.coefficients().to_vec(), fixed.covariance.clone());
    if gene.leak_error.is_some() {
        let responses = laplace.responses(gene, &fixed);
        add_scaled(&mut fit.covariance, 1.0, &leak_covariance(model, laplace, gene, &responses));
    }
    if !laplace.family.is_count() {
        let n_estimated = (laplace.system.n_fixed - gene.n_dropped) as f64;
        let residual_share = 1.0 - n_estimated / gene.response.values.len() as f64;
        laplace.move_to(gene, &[laplace.dispersion * residual_share]);
    }
    fit.log_likelihood = Some(laplace.likelihood.total);
    Ok(())
}

fn summarize_mixed(
    model: &Model,
    laplace: &mut Laplace,
    gene: &Gene,
    optimum: &Optimum,
    held: &[Held],
    fit: &mut GeneFit,
) -> Result<(), Failure> {
    let (options, criterion) = (model.options, Criterion::of(model));
    let (system, point) = (laplace.system, &optimum.point);
    let mut latent = vec![0.0; system.size()];
    predict_mode(point, &optimum.remaining_step, &mut latent);
    let theta = Parameter::values(&point.stepped(&optimum.remaining_step));
    describe_terms(model, laplace, &theta, &latent, fit);

    let fixed = laplace.fixed_columns();
    // Many small effects bias the joint mode of `b`, most where counts are sparse or foreign.
    let drift = match options.correlated_field || laplace.likelihood.has_leak() {
        true => laplace.marginal_drift(gene, &point.state.movement, criterion, &fixed)?,
        false => Vec::new(),
    };
    let responses = laplace.responses(gene, &fixed);
    let of_leak = leak_covariance(model, laplace, gene, &responses);
    let last = system.terms.last().expect("the model has random effects");
    let mut influence = || influence(laplace, &responses, &model.order);
    let omitted = last.effect.omitted_covariance(&theta[last.parameters.clone()], &mut influence);
    let covariance_slopes = spread::covariance_slopes(laplace, gene, &fixed, &responses);
    let exact = (!options.family.is_count() && !options.correlated_field).then_some(criterion);
    let spread = spread::Spread::new(laplace, gene, point, exact)?;
    let mut spreads = spread.per_sd(&covariance_slopes);
    // Each held parameter has left one of the last matrices at zero.
    for (spread, held) in spreads.iter_mut().rev().zip(held.iter().rev()) {
        add_scaled(spread, held.sd, &covariance_slopes[held.parameter]);
    }
    fit.covariance_spread = spreads.concat();
    fit.log_se = spread.log_errors(model);

    if let Some(field) = system.bayesian_term() {
        let posterior = posterior::integrate(laplace, gene, point, &fixed, field)?;
        (fit.coefficients, fit.covariance) = (posterior.mean, posterior.scale);
        (fit.field_parameters, fit.field_uncertainty) = (posterior.field_mean, posterior.field_sd);
    } else {
        fit.coefficients = latent[..system.n_fixed].to_vec();
        fit.covariance = moved_covariance(fixed, &covariance_slopes, &point.parameters, &theta);
    }
    add_scaled(&mut fit.coefficients, 1.0, &drift);
    if let Some(omitted) = omitted {
        let gain = positive_part(&omitted, &fit.covariance)?;
        add_scaled(&mut fit.covariance, 1.0, &gain);
    }
    add_scaled(&mut fit.covariance, 1.0, &of_leak);
    if options.family.is_count() && !options.correlated_field {
        let moves = point.state.movement.sensitivity.chunks_exact(system.size());
        let moves: Vec<_> = moves.map(|moves| moves[..model.n_coefficients()].to_vec()).collect();
        for change in spread.per_sd(&moves) {
            for (column, &entry) in fit.covariance.chunks_exact_mut(change.len()).zip(&change) {
                add_scaled(column, entry, &change);
            }
        }
    }
    Ok(())
}

/// In the caller's order of cells.
fn fitted_means(model: &Model, laplace: &Laplace, gene: &Gene, optimum: &Optimum) -> Vec<f64> {
    let (mut latent, mut eta) = (vec![0.0; laplace.latent.len()], gene.offset.clone());
    predict_mode(&optimum.point, &optimum.remaining_step, &mut latent);
    laplace.system.design.add_times(&gene.covariates, &latent, &mut eta);
    let mut means = vec![0.0; eta.len()];
    for (index, (&cell, eta)) in model.order.iter().zip(eta).enumerate() {
        let own = if laplace.family.is_count() { eta.exp() } else { eta };
        means[cell] = own + gene.leak.get(index).unwrap_or(&0.0);
    }
    means
}

/// The parameters as users read them, and the effects that are asked for.
fn describe_terms(
    model: &Model,
    laplace: &Laplace,
    theta: &[f64],
    latent: &[f64],
    fit: &mut GeneFit,
) {
    let (options, system) = (model.options, laplace.system);
    if let Some(&dispersion) = theta.get(system.n_random_parameters()) {
        fit.dispersion = Some(options.family.reported_dispersion(dispersion).0);
    }
    let covariance = |a: usize, b: usize| {
        laplace.inverse.values[system.pattern.position([a as u32, b as u32]) as usize]
    };
    fit.random_covariance = model.grouped().iter().flat_map(|term| term.describe(theta)).collect();
    for (term, basis) in model.grouped().iter().zip(&model.bases) {
        let (width, levels) = (basis.nrows(), term.latent.clone().step_by(basis.nrows()));
        for first in levels.filter(|_| options.keep_effects) {
            let effects = basis * Mat::from_fn(width, 1, |i, _| latent[first + i]);
            let own = Mat::from_fn(width, width, |i, j| covariance(first + i, first + j));
            let own = basis * own * basis.transpose();
            fit.random_effects.extend(effects.col(0).iter());
            fit.random_effect_variance.extend((0..width).map(|k| own[(k, k)].max(0.0)));
        }
    }
    let Some(field) = model.field() else { return };
    fit.field_parameters = field.describe(theta);
    if options.keep_field {
        let nodes = field.latent.start..field.latent.start + field.effect.n_field_nodes();
        fit.field = latent[nodes.clone()].to_vec();
        if field.is_bayesian {
            fit.field_se = nodes.map(|node| covariance(node, node).max(0.0).sqrt()).collect();
        }
    }
}

/// The covariance at `theta`, to first order from where it was found, if that is positive definite.
fn moved_covariance(
    fixed: FixedColumns,
    slopes: &[Vec<f64>],
    from: &[Parameter],
    theta: &[f64],
) -> Vec<f64> {
    let mut moved = fixed.covariance.clone();
    for ((slope, from), to) in slopes.iter().zip(from).zip(theta) {
        if from.is_interior() {
            add_scaled(&mut moved, from.value - to, slope);
        }
    }
    if DenseCholesky::of(&moved).is_ok() { moved } else { fixed.covariance }
}

/// `D cov(e) D'`, where `D` is the derivative of `b` in the leak's error `e`. Empty without one.
fn leak_covariance(
    model: &Model,
    laplace: &mut Laplace,
    gene: &Gene,
    responses: &Mat<f64>,
) -> Vec<f64> {
    let Some(error) = &gene.leak_error else { return Vec::new() };
    let mut pulls = vec![0.0; gene.leak.len()];
    laplace.likelihood.score_by_leak(&gene.leak, &mut pulls);
    let size = model.n_coefficients();
    let mut slopes = Mat::zeros(size, size);
    for k in 0..size {
        let (terms, own) = (&mut laplace.scratch, responses.col_as_slice(k));
        vectorized!(fill(terms, [&pulls, own], |[pull, own]| pull * own));
        model.fixed.design.add_transposed(&gene.covariates, terms, slopes.col_as_slice_mut(k));
    }
    let slopes = slopes.subrows(0, model.n_shared);
    let added = slopes.transpose() * error * slopes;
    (0..size).flat_map(|k| added.col_as_slice(k)).copied().collect()
}

/// The cell with index `order[i]` in the caller's order is the model's cell `i`.
pub fn influence(laplace: &Laplace, responses: &Mat<f64>, order: &[usize]) -> Influence {
    let n_fixed = responses.ncols();
    let mut influence = Influence {
        values: vec![0.0; order.len() * n_fixed],
        weights: vec![0.0; order.len()],
        dispersion: laplace.likelihood.noise_variance(),
    };
    let columns: Vec<&[f64]> = (0..n_fixed).map(|k| responses.col_as_slice(k)).collect();
    for (index, (&cell, weight)) in order.iter().zip(&laplace.likelihood.weight).enumerate() {
        influence.weights[cell] = *weight;
        for (value, column) in influence.values[cell * n_fixed..].iter_mut().zip(&columns) {
            *value = weight * column[index];
        }
    }
    influence
}
