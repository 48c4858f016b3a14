//! The GP's factor and products against dense algebra.

use super::gaussian_process::{GaussianProcess, ProcessOptions};
use super::matern::Matern;
use super::vecchia::Vecchia;
use super::{Precision, RandomEffect};
use crate::linalg::dense::DenseCholesky;
use crate::linalg::sparse::add_product;
use crate::math::simd::dot;
use crate::spatial::distance;
use crate::spatial::examples::{grid, moved, scattered};

#[test]
fn with_all_neighbors_the_factor_is_exact() {
    let (points, range) = (scattered(27), 0.2);
    let samples: Vec<usize> = (0..points.len()).map(|node| node % 5 / 4).collect();
    let vecchia = Vecchia::new(points.clone(), &samples, 30, None);
    for kernel in [0.5, 0.8, 1.5].map(Matern::new) {
        let factor = vecchia.factor(kernel, range);
        for (j, &point) in points.iter().enumerate() {
            let correlation = |i: usize| {
                f64::from(samples[i] == samples[j])
                    * kernel.correlation(distance(points[i], point) / range)
            };
            let column: Vec<f64> = (0..points.len()).map(correlation).collect();
            let mut unit = vec![0.0; points.len()];
            vecchia.add_cross_times(
                [&factor.values; 2],
                factor.log_variance.exp(),
                &column,
                &mut unit,
            );
            assert!(unit.iter().enumerate().all(|(i, x)| (x - f64::from(i == j)).abs() < 1e-6));
        }
    }
}

#[test]
fn products_through_the_factor_match_those_with_its_entries() {
    let size = 300;
    let options = ProcessOptions { smoothness: 0.5, n_neighbors: 10, tiled: true, range: None };
    let process =
        GaussianProcess::new((0..size).collect(), None, scattered(size), &vec![0; size], &options);
    let mut precision = Precision::new(&process);
    process.precision(&[0.3, 0.4], &mut precision);
    let columns: Vec<Vec<f64>> =
        (1..=5).map(|k| (0..size).map(|i| ((i * k) as f64).sin()).collect()).collect();
    let image = |values: &[f64], x: &[f64]| {
        let mut image = vec![0.0; size];
        add_product(process.entries(), values, x, &mut image);
        image
    };
    let agree = |ours: &[f64], oracle: Vec<f64>| {
        assert_eq!(ours.len(), oracle.len());
        assert!(ours.iter().zip(oracle).all(|(a, b)| (a - b).abs() < 1e-9 * (1.0 + b.abs())));
    };
    let mut ours = vec![0.0; size];
    process.add_times(&precision, &columns[0], &mut ours);
    agree(&ours, image(&precision.values, &columns[0]));
    let forms =
        process.slope_forms(&precision, &columns.iter().map(Vec::as_slice).collect::<Vec<_>>());
    for (k, slopes) in precision.slopes.iter().enumerate() {
        ours.fill(0.0);
        process.add_slope_times(&precision, k, &columns[0], &mut ours);
        agree(&ours, image(slopes, &columns[0]));
        let pairs = columns.iter().flat_map(|a| columns.iter().map(move |b| (a, b)));
        agree(&forms[k], pairs.map(|(a, b)| dot(a, &image(slopes, b))).collect());
    }
}

#[test]
fn tiles_stay_close_to_the_process() {
    let (points, kernel, range) = (scattered(500), Matern::new(0.5), 0.3);
    let correlation = |(&a, &b)| kernel.correlation(distance(a, b) / range);
    let pairs = points.iter().flat_map(|a| points.iter().map(move |b| (a, b)));
    let exact = DenseCholesky::of(&pairs.map(correlation).collect::<Vec<_>>()).unwrap();
    // The Kullback-Leibler divergence per node is half the excess of the log-determinant.
    let divergence = |tiled_for| {
        let factor = Vecchia::new(points.clone(), &[0; 500], 10, tiled_for).factor(kernel, range);
        -0.5 * (factor.log_variance + exact.log_determinant() / 500.0)
    };
    let (whole, tiled) = (divergence(None), divergence(Some(kernel)));
    assert!(0.0 < whole && whole < tiled && tiled < 0.02, "{whole} {tiled}");
}

#[test]
fn tiles_of_a_grid_are_the_same_in_any_unit() {
    let links = |points| {
        let vecchia = Vecchia::new(points, &[0; 900], 10, Some(Matern::new(0.5)));
        vecchia.rows().map(<[u32]>::to_vec).collect::<Vec<_>>()
    };
    assert_eq!(links(grid(30)), links(moved(&grid(30))));
}
