//! The analytic gradient against finite differences, for each family and kind of random effect.

use super::evaluate::{Criterion, FixedPrior, Gene, Laplace};
use super::prepare::{Slot, System, Term};
use super::search::Posterior;
use crate::family::likelihood::{Family, Response};
use crate::linalg::dense::DenseCholesky;
use crate::math::parameter::{LogNormal, Parameter};
use crate::math::simd::dot;
use crate::optimize::{Objective, Trial};
use crate::random::bym2::{Bym2, Bym2Priors};
use crate::random::gaussian_process::{GaussianProcess, ProcessOptions};
use crate::random::grouped::Grouped;
use crate::random::spde::{Mesh, Spde, SpdePriors};
use crate::random::{Precision, RandomEffect, Start, TailPrior};

const SIDE: usize = 6;
const N_CELLS: usize = 200;

/// Evenly spread in (0, 1), with no pattern that the models could fit.
fn noise(index: usize, stream: usize) -> f64 {
    (((index * 7 + stream * 1013 + 1) as f64).sin() * 43758.5453).abs().fract()
}

fn effects() -> Vec<Box<dyn RandomEffect>> {
    let n_nodes = SIDE * SIDE;
    let place =
        |i: usize| [(i % SIDE) as f64 + 0.3 * noise(i, 1), (i / SIDE) as f64 + 0.3 * noise(i, 2)];
    let nodes: Vec<_> = (0..n_nodes).map(place).collect();
    let samples: Vec<usize> = (0..n_nodes).map(|node| node / 24).collect();
    let clusters: Vec<usize> = (0..N_CELLS).map(|cell| cell % n_nodes).collect();
    let squares = (0..n_nodes - SIDE).filter(|i| i % SIDE < SIDE - 1);
    let triangles: Vec<_> =
        squares.flat_map(|i| [[i, i + 1, i + SIDE], [i + 1, i + SIDE + 1, i + SIDE]]).collect();
    let corner = |index: usize| triangles[index % N_CELLS % triangles.len()][index / N_CELLS];
    let corners = (0..3 * N_CELLS).map(corner).collect();
    let weights: Vec<f64> =
        (0..3 * N_CELLS).map(|index| [0.2, 0.3, 0.5][index / N_CELLS]).collect();
    let slopes: Vec<f64> =
        (0..3 * N_CELLS).map(|i| if i < N_CELLS { 1.0 } else { noise(i, 3) }).collect();
    let prior = TailPrior { bound: 0.5, probability: 0.5 };
    let process = ProcessOptions { smoothness: 0.5, n_neighbors: 5, tiled: false, range: None };
    let mesh = Mesh { nodes: nodes.clone(), triangles, corners, weights: &weights };
    vec![
        Box::new(Grouped::new((0..N_CELLS).map(|cell| cell / 25).collect(), &slopes).unwrap()),
        Box::new(GaussianProcess::new(clusters.clone(), None, nodes.clone(), &samples, &process)),
        Box::new(
            Bym2::new(clusters, &nodes, &samples, Bym2Priors { sd: prior, mixing: prior }).unwrap(),
        ),
        Box::new(Spde::new(mesh, SpdePriors { range: prior, sd: prior }).unwrap()),
    ]
}

const START: Start = Start { variance: 0.4, unit: 1.0 };

#[test]
fn precisions_agree_with_dense_algebra() {
    for effect in effects() {
        let theta: Vec<f64> =
            Parameter::values(&effect.start(START)).iter().map(|value| value + 0.07).collect();
        let mut precision = Precision::new(&*effect);
        effect.precision(&theta, &mut precision);
        let size = effect.size();
        let dense = |values: &[f64]| {
            let mut matrix = vec![0.0; size * size];
            for (&[a, b], &value) in effect.entries().iter().zip(values) {
                matrix[a as usize * size + b as usize] = value;
                matrix[b as usize * size + a as usize] = value;
            }
            matrix
        };
        let cholesky = DenseCholesky::of(&dense(&precision.values)).unwrap();
        assert!((cholesky.log_determinant() - precision.log_determinant).abs() < 1e-6);

        let minus_u: Vec<f64> = (0..size).map(|index| noise(index, 4) - 0.5).collect();
        let u: Vec<f64> = minus_u.iter().map(|value| -value).collect();
        let pull =
            |slopes: &Vec<f64>| dense(slopes).chunks(size).map(|row| dot(row, &minus_u)).collect();
        let mut pulls: Vec<Vec<f64>> = precision.slopes.iter().map(pull).collect();
        let borrowed: Vec<&[f64]> = pulls.iter().map(Vec::as_slice).collect();
        let ours = effect.pull_products(&theta, &precision, &u, &borrowed);
        pulls.iter_mut().for_each(|pull| cholesky.whiten(pull));
        for (ours, oracle) in ours.iter().zip(crate::linalg::dense::gram(&pulls)) {
            assert!((ours - oracle).abs() < 1e-7 * (1.0 + oracle.abs()), "{ours} {oracle}");
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    let design: Vec<f64> =
        (0..2 * N_CELLS).map(|i| if i < N_CELLS { 1.0 } else { noise(i, 5) }).collect();
    let counts: Vec<f64> =
        (0..N_CELLS).map(|cell| (6.0 * noise(cell, 6).powi(3)).floor()).collect();
    for n_leaky in [0, N_CELLS] {
        let mut response = Response { values: counts.clone(), gamma_terms: Default::default() };
        response.gamma_terms.tally(counts.iter().copied());
        let gene = Gene {
            response,
            offset: vec![0.1; N_CELLS],
            leak: (0..n_leaky).map(|cell| noise(cell, 7)).collect(),
            leak_error: None,
            covariates: Vec::new(),
            prior: FixedPrior::flat(2),
            n_dropped: 0,
        };
        for effect in effects() {
            let crossed = Grouped::intercepts((0..N_CELLS).map(|cell| cell % 7).collect()).unwrap();
            let terms = Term::stack(2, vec![Box::new(crossed), effect], None);
            let slots =
                Slot::pack(&design, N_CELLS).into_iter().chain(terms.iter().flat_map(Term::slots));
            let system = System::new(2, slots.collect(), terms).unwrap();
            for family in [Family::NegativeBinomial, Family::Poisson, Family::Gaussian] {
                for criterion in [Criterion::Restricted, Criterion::MarginalAtMode] {
                    check_gradient(&system, &gene, family, criterion);
                }
            }
        }
    }
}

fn check_gradient(system: &System, gene: &Gene, family: Family, criterion: Criterion) {
    let starts = system.terms.iter().flat_map(|term| term.effect.start(START));
    let mut parameters: Vec<_> = starts.chain(family.dispersion(0.7, 1.0)).collect();
    if criterion == Criterion::Restricted {
        parameters[0].prior = Some(LogNormal { median: 0.1, log_sd: 1.0 });
        parameters[1].prior = Some(LogNormal { median: 0.2, log_sd: 0.7 });
    }
    let mut laplace = Laplace::new(system);
    laplace.restart(family, &[]);
    let mut posterior = Posterior { laplace: &mut laplace, gene, criterion, precision: 1.0 };
    let mut at = |k: usize, step: f64| {
        let mut moved = parameters.clone();
        moved[k].value += step;
        posterior.evaluate(Trial::first(moved, 1e-18)).unwrap()
    };
    for (k, ours) in at(0, 0.0).slopes.gradient.into_iter().enumerate() {
        let numeric = (at(k, 1e-5).value - at(k, -1e-5).value) / 2e-5;
        let context = format!("{family:?} {criterion:?} parameter {k}: {ours} {numeric}");
        assert!((ours - numeric).abs() < 1e-3 * (1.0 + ours.abs()), "{context}");
    }
}
