//! The mixture on counts that equal their expectations, where the truth is known exactly.

use super::readiness::{Columns, readiness};
use super::steady::{Level, weigh_down_changes};
use super::{Cells, Contacts, Shape, learn, unmix};
use crate::data::counts::SparseColumns;
use crate::spatial::examples::grid;
use crate::spatial::radius::Neighborhoods;

const SIDE: usize = 30;
const N_GENES: usize = 30;

/// Each of the two types has ten genes of its own, and they share ten.
fn profile(cell_type: usize, gene: usize) -> f64 {
    if gene >= 20 || gene / 10 == cell_type { 0.05 } else { 0.0 }
}

#[test]
fn own_and_foreign_transcripts_are_recovered() {
    let points = grid(SIDE);
    let types: Vec<usize> = points.iter().map(|p| (p[0] as usize / 5) % 2).collect();
    let size = |cell: usize| (200.0 + 40.0 * (cell % 5) as f64) * (1.0 + 2.0 * types[cell] as f64);
    let foreign = |cell: usize| {
        let sides = [cell.checked_sub(1).filter(|_| !cell.is_multiple_of(SIDE)), Some(cell + 1)];
        let others = sides.into_iter().flatten().filter(|&other| other / SIDE == cell / SIDE);
        others
            .filter(|&other| types[other] != types[cell])
            .map(|other| 0.2 * size(other))
            .sum::<f64>()
    };
    let count = |at: usize| {
        let (cell, gene) = (at / N_GENES, at % N_GENES);
        size(cell) * profile(types[cell], gene) + foreign(cell) * profile(1 - types[cell], gene)
    };
    let values: Vec<f64> = (0..points.len() * N_GENES).map(count).collect();
    let rows: Vec<i32> = (0..values.len()).map(|at| (at % N_GENES) as i32).collect();
    let starts: Vec<i32> = (0..=points.len()).map(|cell| (cell * N_GENES) as i32).collect();
    let counts = SparseColumns { n_rows: N_GENES, starts: &starts, rows: &rows, values: &values };
    let totals: Vec<f64> = values.chunks(N_GENES).map(|cell| cell.iter().sum()).collect();
    let neighborhoods = Neighborhoods::new(&points, &vec![0; points.len()], 6.0);
    let sources = types.clone();
    let tissue =
        Contacts { neighborhoods, spacing: 1.0, types: types.clone(), sources, totals: &totals };
    let positions = (0..points.len()).collect();
    let cells = Cells { positions, types: types.clone(), factors: Vec::new(), given_sizes: None };
    let shape = Shape { source_of_type: vec![0, 1], n_sources: 2, n_levels: Vec::new() };

    let learned = learn(counts, &[true; N_GENES], &cells, &shape, Some(&tissue));
    let parts = unmix(counts, &cells, &learned, Some(&tissue));
    for cell in 0..points.len() {
        let found = parts.foreign[2 * cell + 1 - types[cell]];
        assert!((found - foreign(cell)).abs() < 0.03 * totals[cell], "{cell}: {found}");
        assert!((parts.sizes[cell] / size(cell) - 1.0).abs() < 0.04, "{cell}");
        assert_eq!(parts.foreign[2 * cell + types[cell]], 0.0);
    }
}

#[test]
fn only_the_genes_that_stand_out_lose_weight() {
    let weights = |n_genes: usize, change: &dyn Fn(usize) -> f64| {
        let level = |gene| Level { count: 1e4 * change(gene), own: 1e4, leak: 0.0 };
        let mut weights = vec![1.0; n_genes];
        weigh_down_changes(&[(0..n_genes).map(level).collect()], &mut weights);
        weights
    };
    let one_bright = |gene| if gene == 0 { 8.0 } else { 0.8 };
    let found = weights(40, &one_bright);
    assert!(found[0] < 1e-6 && found[1..].iter().all(|&weight| weight == 1.0));
    assert_eq!(weights(4, &one_bright), [1.0; 4]);
    let all_change = |gene: usize| (gene as f64 / 20.0 - 1.0).exp();
    assert!(weights(40, &all_change).iter().all(|&weight| weight > 0.7));
}

#[test]
fn readiness_ignores_a_level_that_whole_patches_share() {
    let n = 4000u32;
    let patches: Vec<usize> = (0..n as usize).map(|cell| cell / 20).collect();
    let level = |cell: u32| f64::from(1 + cell / 20 % 4);
    let leak: Vec<f64> = (0..n).map(|cell| level(cell) * f64::from(cell % 5)).collect();
    let counts: Vec<f64> = (0..n).map(|cell| level(cell) + 2.0 * leak[cell as usize]).collect();
    let columns = Columns { counts: &counts, sizes: &[1.0; 4000], leak: &leak, patches: &patches };
    let (k, error) = readiness(&columns, 0.4, &mut [[0.0; 3]; 200]);
    assert!((k - 2.0).abs() < 0.03 && error < 0.12, "{k} {error}");
    let flat = Columns { leak: &[1.0; 4000], ..columns };
    assert_eq!(readiness(&flat, 0.4, &mut [[0.0; 3]; 200]), (1.0, 0.4));
}
