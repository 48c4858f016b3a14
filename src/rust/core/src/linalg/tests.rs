//! The sparse factor, its solves and the selected inverse against dense algebra.

use super::dense::DenseCholesky;
use super::selected_inverse::SelectedInverse;
use super::sparse::{Entry, Pattern, SparseCholesky};

/// Links on a grid, cut into `n_pieces` that do not touch, so that the tree of fronts is a forest.
fn grid(side: u32, size: u32, n_pieces: u32) -> Vec<Entry> {
    let links = (0..size).flat_map(|i| [1, side, side + 2, 2 * side].map(|step| [i, i + step]));
    links.filter(|[a, b]| a * n_pieces / size == b * n_pieces / size).collect()
}

/// A matrix whose diagonal dominates.
fn matrix(pattern: &Pattern) -> Vec<f64> {
    let mut degrees = vec![0.0; pattern.size()];
    pattern.entries().flatten().for_each(|index| degrees[index as usize] += 1.0);
    let value = |[a, b]: Entry| {
        if a == b { degrees[a as usize] } else { (f64::from(a) * f64::from(b) + 1.0).sin() }
    };
    pattern.entries().map(value).collect()
}

#[test]
fn sparse_algebra_matches_dense() {
    let star = (3..150).flat_map(|i| [[0, i], [1 + i % 2, i]]).collect();
    let crossed = (0..400).map(|i| [i % 61, 61 + i * i % 37]).collect();
    let full = (0..27).flat_map(|i| (0..i).map(move |j| [i, j])).collect();
    let cases: [(usize, Vec<Entry>); 6] = [
        (288, grid(12, 288, 2)),
        (150, star),
        (98, crossed),
        (27, full),
        (19, vec![]),
        (1, vec![]),
    ];
    for (size, links) in cases {
        let pattern = Pattern::new(size, links.into_iter()).unwrap();
        let (values, mut dense) = (matrix(&pattern), vec![0.0; size * size]);
        for ([a, b], &value) in pattern.entries().zip(&values) {
            dense[a as usize * size + b as usize] = value;
            dense[b as usize * size + a as usize] = value;
        }
        let oracle = DenseCholesky::of(&dense).unwrap();
        let inverse = oracle.inverse();

        // A failure leaves nothing behind.
        let mut cholesky = SparseCholesky::new(&pattern);
        for flaw in [-1.0, f64::NAN] {
            let mut flawed = values.clone();
            flawed[pattern.position([size as u32 / 2; 2]) as usize] = flaw;
            assert!(cholesky.factorize(&flawed).is_err());
        }
        cholesky.factorize(&values).unwrap();
        assert!((cholesky.log_determinant() - oracle.log_determinant()).abs() < 1e-9);
        let mut selected = SelectedInverse::new(&pattern);
        selected.compute(&cholesky);
        for [a, b] in pattern.entries() {
            let ours = selected.values[pattern.position([b, a]) as usize];
            assert!((ours - inverse[a as usize * size + b as usize]).abs() < 1e-12);
        }
        cholesky.solve(&mut dense);
        for (index, value) in dense.iter().enumerate() {
            assert!((value - f64::from(index % (size + 1) == 0)).abs() < 1e-12);
        }
    }
}

#[test]
fn threads_change_no_bit() {
    let pattern = Pattern::new(20_000, grid(100, 20_000, 2).into_iter()).unwrap();
    assert!(pattern.plan.tasks.len() > 2);
    let values = matrix(&pattern);
    let run = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let mut cholesky = SparseCholesky::new(&pattern);
            let mut selected = SelectedInverse::new(&pattern);
            cholesky.factorize(&values).unwrap();
            selected.compute(&cholesky);
            (cholesky.log_determinant(), selected.values)
        })
    };
    assert!(run(1) == run(3));
}
