//! Integrates over the two parameters of a Bayesian field.
//!
//! The design is the mode and a hexagon two SDs from it, which is exact to degree five for a normal
//! posterior; each point is reweighted by the posterior's ratio to that normal. The other
//! parameters follow their regression on these two.

use std::f64::consts::TAU;

use faer::Side;
use faer::linalg::solvers::DenseSolveCore;

use super::spread::vague_information;
use crate::error::Failure;
use crate::fit::evaluate::{Criterion, FixedColumns, Gene, Laplace};
use crate::fit::prepare::Term;
use crate::fit::priors::log_prior;
use crate::fit::search::{Point, predict_mode};
use crate::linalg::dense::DenseCholesky;
use crate::math::parameter::Parameter;
use crate::math::simd::add_scaled;

const N_CORNERS: usize = 6;
const RADIUS: f64 = 2.0;
/// The change that is allowed in the mode at a corner.
const ROUGH_MODE: f64 = 2.0;

pub struct Posterior {
    pub mean: Vec<f64>,
    /// The scale matrix of a t distribution: the harmonic mean of the conditional covariances, plus
    /// the covariance of the conditional means.
    pub scale: Vec<f64>,
    /// Posterior means and SDs of the field's description.
    pub field_mean: Vec<f64>,
    pub field_sd: Vec<f64>,
}

struct Node {
    log_weight: f64,
    coefficients: Vec<f64>,
    precision: Vec<f64>,
    field: Vec<f64>,
}

/// `fixed` is at the mode. This moves `laplace` off the mode.
pub fn integrate(
    laplace: &mut Laplace,
    gene: &Gene,
    mode: &Point,
    fixed: &FixedColumns,
    field: &Term,
) -> Result<Posterior, Failure> {
    let system = laplace.system;
    let information = mode.working_information(vague_information);
    let spread = information.llt(Side::Lower).map_err(|_| Failure::Singular)?.inverse();
    // The columns of a Cholesky factor of `spread` that starts with the field's parameters.
    let (a, b) = (field.parameters.start, field.parameters.start + 1);
    let normalized =
        |column: &[f64], k: usize| column.iter().map(|x| x / column[k].sqrt()).collect();
    let first: Vec<f64> = normalized(spread.col_as_slice(a), a);
    let mut rest = spread.col_as_slice(b).to_vec();
    add_scaled(&mut rest, -first[b], &first);
    let second: Vec<f64> = normalized(&rest, b);

    let mut nodes = vec![Node {
        log_weight: 0.0,
        coefficients: mode.state.latent[..system.n_fixed].to_vec(),
        precision: DenseCholesky::of(&fixed.covariance)?.inverse(),
        field: field.describe(&mode.values()),
    }];
    for corner in 0..N_CORNERS {
        let (sine, cosine) = (TAU * corner as f64 / N_CORNERS as f64).sin_cos();
        let step: Vec<f64> =
            first.iter().zip(&second).map(|(x, y)| RADIUS * (cosine * x + sine * y)).collect();
        let parameters = mode.stepped(&step);
        let theta = Parameter::values(&parameters);
        predict_mode(mode, &step, &mut laplace.latent);
        // A corner that cannot be evaluated is far out, and has no weight.
        if laplace.find_mode(gene, &theta, ROUGH_MODE).is_ok() {
            let determinant = laplace.log_determinant(Criterion::Restricted)?;
            let value = laplace.objective(gene, Criterion::Restricted, determinant)
                + log_prior(system, &parameters);
            let covariance = laplace.fixed_columns().covariance;
            nodes.push(Node {
                log_weight: value - mode.value + RADIUS * RADIUS / 2.0 - (N_CORNERS as f64).ln(),
                coefficients: laplace.coefficients().to_vec(),
                precision: DenseCholesky::of(&covariance)?.inverse(),
                field: field.describe(&theta),
            });
        }
    }

    let largest = nodes.iter().map(|node| node.log_weight).fold(0.0, f64::max);
    let weights: Vec<f64> = nodes.iter().map(|node| (node.log_weight - largest).exp()).collect();
    let average = |quantity: &dyn Fn(&Node) -> Vec<f64>| {
        let mut mean = vec![0.0; quantity(&nodes[0]).len()];
        for (node, weight) in nodes.iter().zip(&weights) {
            add_scaled(&mut mean, weight / weights.iter().sum::<f64>(), &quantity(node));
        }
        mean
    };
    let deviations =
        |x: &[f64], mean: &[f64]| x.iter().zip(mean).map(|(x, m)| x - m).collect::<Vec<_>>();
    let mean = average(&|node| node.coefficients.clone());
    let between = average(&|node| {
        let deviations = deviations(&node.coefficients, &mean);
        deviations.iter().flat_map(|a| deviations.iter().map(move |b| a * b)).collect()
    });
    let mut scale = DenseCholesky::of(&average(&|node| node.precision.clone()))?.inverse();
    add_scaled(&mut scale, 1.0, &between);
    let field_mean = average(&|node| node.field.clone());
    let squares =
        average(&|node| deviations(&node.field, &field_mean).iter().map(|x| x * x).collect());
    Ok(Posterior { mean, scale, field_mean, field_sd: squares.iter().map(|x| x.sqrt()).collect() })
}
