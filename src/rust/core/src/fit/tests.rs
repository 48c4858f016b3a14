//! The gradient against finite differences, for each family and kind of random effect, and whole
//! fits against closed forms and quadrature.

use super::evaluate::{Criterion, FixedPrior, Gene, Laplace};
use super::prepare::{Slot, System, Term};
use super::search::Posterior;
use super::{GeneFit, Genes, Method, Model, Options, Priors, Problem, fit_genes};
use crate::batch::supervise;
use crate::data::counts::SparseColumns;
use crate::data::covariate::Covariates;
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

/// A Poisson model with a column for each level but the first.
fn problem<'a>(design: &'a [f64], field: Option<Box<dyn RandomEffect>>) -> Problem<'a> {
    let options = Options {
        family: Family::Poisson,
        method: Method::Restricted,
        correlated_field: field.is_some(),
        shortcuts: false,
        keep_field: false,
        keep_effects: false,
        keep_plain: false,
        packed: false,
    };
    Problem {
        options,
        cells: (0..N_CELLS).collect(),
        design,
        offset: &[0.0; N_CELLS],
        response_scale: None,
        n_covariates: 0,
        grouped: Vec::new(),
        bases: Vec::new(),
        field,
        strata: vec![0; N_CELLS],
        tests: Vec::new(),
    }
}

fn fit_one(model: &Model, values: &[f64], priors: &[Priors]) -> GeneFit {
    let starts: Vec<i32> = (0..=N_CELLS as i32).collect();
    let counts = SparseColumns { n_rows: 1, starts: &starts, rows: &[0; N_CELLS], values };
    let fit = |progress: &_| {
        let covariates = &Covariates::new(Vec::new(), counts, &[0], N_CELLS);
        let moderation = &Default::default();
        let genes = Genes { counts, rows: &[0], covariates, background: None, priors, moderation };
        Ok(fit_genes(model, genes, progress).remove(0))
    };
    supervise(1, |_| true, fit).unwrap()
}

fn assert_close(ours: f64, oracle: f64, tolerance: f64) {
    assert!((ours - oracle).abs() < tolerance, "{ours} {oracle}");
}

#[test]
fn empty_levels_get_half_a_count_and_the_exact_ratio() {
    // Four levels of 50 cells. The first, which is the reference, and the third have no counts.
    let column = |k: usize| (0..N_CELLS).map(move |cell| f64::from(k == 0 || cell / 50 == k));
    let design: Vec<f64> = (0..4).flat_map(column).collect();
    let counts: Vec<f64> = (0..N_CELLS).map(|cell| f64::from(cell % 100 >= 93)).collect();
    let tests = vec![vec![0.0, 1.0, 0.0, 0.0], vec![0.0, 0.0, 1.0, 0.0], vec![0.0, 1.0, 0.0, -1.0]];
    let fit =
        fit_one(&Model::new(Problem { tests, ..problem(&design, None) }).unwrap(), &counts, &[]);
    assert_eq!(fit.status(), "separation");
    assert_close(fit.coefficients[0], (0.5f64 / 50.0).ln(), 1e-5);
    assert_close(fit.coefficients[1], (7.0f64 / 0.5).ln(), 1e-5);
    assert_close(fit.likelihood_ratios[0], 14.0 * 2f64.ln(), 1e-3);
    assert_close(fit.likelihood_ratios[1], 0.0, 1e-3);
    assert!(fit.likelihood_ratios[2].is_nan());
    let mut directions: Vec<&[f64]> = fit.unbounded.chunks(4).collect();
    directions.sort_by(|a, b| a[0].total_cmp(&b[0]));
    for (ours, of_level) in directions.concat().iter().zip([0, 0, 1, 0, 1, -1, -1, -1]) {
        assert_close(*ours, f64::from(of_level), 1e-9);
    }
}

/// Counts that rise and fall over the nodes of [`effects`].
fn wavy_counts() -> Vec<f64> {
    let mean = |node: usize| 6.0 * ((node % SIDE) as f64 + (node / SIDE) as f64 / 2.0).sin().exp();
    (0..N_CELLS).map(|cell| (mean(cell % 36) * (0.6 + 0.8 * noise(cell, 8))).round()).collect()
}

#[test]
fn the_hexagon_agrees_with_a_fine_grid() {
    let (counts, design) = (wavy_counts(), [1.0; N_CELLS]);
    let model = Model::new(problem(&design, Some(effects().remove(2)))).unwrap();
    let fit = fit_one(&model, &counts, &[]);

    let mut response = Response {
        values: model.order.iter().map(|&cell| counts[cell]).collect(),
        gamma_terms: Default::default(),
    };
    response.gamma_terms.tally(counts.into_iter());
    let (offset, prior) = (vec![0.0; N_CELLS], FixedPrior::flat(1));
    let (leak, covariates) = Default::default();
    let gene = Gene { response, offset, leak, leak_error: None, covariates, prior, n_dropped: 0 };
    let (field, mut laplace) = (model.field().unwrap(), Laplace::new(model.system()));
    let mut posterior = Posterior::new(&model, &mut laplace, &gene, Criterion::Restricted);
    let mut moments = [0.0; 3];
    for node in 0..40 * 40 {
        let mut parameters = field.effect.start(START);
        for (at, step) in parameters
            .iter_mut()
            .zip([0.1 * (node % 40 - 20) as f64, 0.4 * (node / 40 - 15) as f64])
        {
            at.value *= f64::exp(step);
        }
        if parameters.iter().all(Parameter::is_interior) {
            let point = posterior.evaluate(Trial::first(parameters, 1e-8)).unwrap();
            let weight = (point.value - fit.log_likelihood.unwrap()).exp();
            let sd = field.describe(&point.values())[0];
            (0..3).for_each(|power| moments[power] += weight * sd.powi(power as i32));
        }
    }
    let mean = moments[1] / moments[0];
    let sd = (moments[2] / moments[0] - mean * mean).sqrt();
    assert_close(fit.field_parameters[0], mean, 0.25 * sd);
    assert_close(fit.field_uncertainty[0], sd, 0.25 * sd);
}

#[test]
fn priors_hold_or_pull_a_field_and_leave_it_maximized() {
    let (counts, design) = (wavy_counts(), [1.0; N_CELLS]);
    let model = Model::new(problem(&design, Some(effects().remove(1)))).unwrap();
    let with_width = |log_sd| {
        let [field_sd, field_range] = [0.3, 1.0].map(|median| Some(LogNormal { median, log_sd }));
        fit_one(&model, &counts, &[Priors { field_sd, field_range, dispersion: None }])
    };
    let [held, pulled, free] = [with_width(0.0), with_width(0.2), fit_one(&model, &counts, &[])];
    assert_close(held.field_parameters[0], 0.3, 1e-6);
    assert_close(held.field_parameters[1], 1.0, 1e-9);
    assert!(
        0.35 < pulled.field_parameters[0] && pulled.field_parameters[0] < free.field_parameters[0]
    );
    assert!(pulled.log_se[0] < free.log_se[0].min(0.2) && pulled.field_uncertainty.is_empty());
}
