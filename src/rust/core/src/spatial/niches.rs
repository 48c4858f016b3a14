//! Niches: k-means clusters of the cell-type composition around each cell.

use rayon::prelude::*;

use super::radius::Neighborhoods;
use crate::batch::leave_if_stopped;

/// The starts are compared on this many cells, and only the best is run on all.
const TRIAL_CELLS: usize = 5000;
const STARTS: usize = 10;
const MAX_STEPS: usize = 50;
/// Lloyd's steps end when one lowers the sum of squares by less than this share.
const TOLERANCE: f64 = 1e-4;
/// Sums run over blocks of this many cells, so the thread count does not change their rounding.
const BLOCK: usize = 2048;

pub struct Niches {
    /// `None` for a cell with no labeled cell around it.
    pub niche: Vec<Option<usize>>,
    /// Each niche's mean share of each type, largest niche first.
    pub composition: Vec<Vec<f64>>,
}

/// What each cell or spot is made of.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    /// A code of `n_types` or more means no label.
    Labels(&'a [usize]),
    /// The `n_types` shares of each spot in turn.
    Proportions(&'a [f64]),
}

impl Content<'_> {
    fn add_to(self, shares: &mut [f32], cell: usize) {
        match self {
            Self::Labels(codes) => shares.get_mut(codes[cell]).into_iter().for_each(|n| *n += 1.0),
            // Multiples of 2^-14 add up exactly, so the order of the spots changes nothing.
            Self::Proportions(all) => {
                let own = &all[cell * shares.len()..];
                let rounded = |share: f64| ((share * 16384.0).round() / 16384.0) as f32;
                shares.iter_mut().zip(own).for_each(|(sum, &share)| *sum += rounded(share));
            }
        }
    }
}

/// At most `k` niches, shared by all samples. A cell is part of its own neighborhood.
pub fn find_niches(around: &Neighborhoods, content: Content, n_types: usize, k: usize) -> Niches {
    let mut shares = vec![0f32; around.n_cells() * n_types];
    shares.par_chunks_mut(n_types).enumerate().for_each_init(Vec::new, |buffer, (cell, shares)| {
        let cells =
            around.around(cell, buffer).iter().map(|neighbor| neighbor.cell as usize).chain([cell]);
        cells.for_each(|cell| content.add_to(shares, cell));
        let total = shares.iter().sum::<f32>().max(1.0);
        shares.iter_mut().for_each(|share| *share /= total);
    });

    // Sorted by their composition, the cells are in the same order however they were given.
    let mut cells: Vec<(&[f32], usize)> = shares.chunks(n_types).zip(0..).collect();
    cells.retain(|(shares, _)| shares.iter().any(|&share| share > 0.0));
    cells.par_sort_unstable_by(|a, b| {
        a.0.iter().map(|x| x.to_bits()).cmp(b.0.iter().map(|x| x.to_bits()))
    });
    let rows: Vec<&[f32]> = cells.iter().map(|cell| cell.0).collect();
    let trial: Vec<&[f32]> =
        rows.iter().copied().step_by(rows.len().div_ceil(TRIAL_CELLS).max(1)).collect();

    let mut niches = Niches { niche: vec![None; around.n_cells()], composition: Vec::new() };
    if rows.is_empty() {
        return niches;
    }
    let starts: Vec<_> =
        (0..STARTS).into_par_iter().map(|s| lloyd(&trial, spread_start(&trial, k, s))).collect();
    let best = starts
        .into_iter()
        .min_by(|a, b| a.squares.total_cmp(&b.squares))
        .expect("there is a start");
    let fit = lloyd(&rows, best.means());

    let mut by_size: Vec<usize> =
        (0..fit.sizes.len()).filter(|&niche| fit.sizes[niche] > 0).collect();
    by_size.sort_by_key(|&niche| std::cmp::Reverse(fit.sizes[niche]));
    for (&(_, cell), nearest) in cells.iter().zip(&fit.nearest) {
        niches.niche[cell] = by_size.iter().position(|niche| niche == nearest);
    }
    niches.composition = by_size.iter().map(|&niche| fit.mean(niche)).collect();
    niches
}

fn squared_gap(row: &[f32], center: &[f64]) -> f64 {
    row.iter().zip(center).map(|(&share, mean)| (f64::from(share) - mean).powi(2)).sum()
}

/// k-means++, with a low-discrepancy sequence in place of random numbers.
fn spread_start(rows: &[&[f32]], k: usize, start: usize) -> Vec<Vec<f64>> {
    let mut gaps = vec![f64::from(f32::MAX); rows.len()];
    let mut centers: Vec<Vec<f64>> = Vec::new();
    while centers.len() < k {
        let draw = ((start + 1) as f64 * ((centers.len() as f64).powi(2) + 2.0).sqrt()).fract();
        let mut left = draw * gaps.iter().sum::<f64>();
        let passes = |gap: &f64| {
            left -= gap;
            left < 0.0
        };
        let Some(chosen) = gaps.iter().position(passes) else { break };
        let center: Vec<f64> = rows[chosen].iter().copied().map(f64::from).collect();
        gaps.iter_mut().zip(rows).for_each(|(gap, row)| *gap = gap.min(squared_gap(row, &center)));
        centers.push(center);
    }
    centers
}

/// Rows given to their nearest centers.
struct Assignment {
    nearest: Vec<usize>,
    sizes: Vec<usize>,
    sums: Vec<Vec<f64>>,
    squares: f64,
}

impl Assignment {
    fn of(rows: &[&[f32]], centers: &[Vec<f64>]) -> Self {
        let sums = vec![vec![0.0; centers[0].len()]; centers.len()];
        let mut block =
            Self { nearest: Vec::new(), sizes: vec![0; centers.len()], sums, squares: 0.0 };
        for row in rows {
            let gaps = centers.iter().map(|center| squared_gap(row, center)).enumerate();
            let (nearest, gap) =
                gaps.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a center");
            block.nearest.push(nearest);
            block.sizes[nearest] += 1;
            block.sums[nearest]
                .iter_mut()
                .zip(*row)
                .for_each(|(sum, &share)| *sum += f64::from(share));
            block.squares += gap;
        }
        block
    }

    fn join(mut self, later: Self) -> Self {
        self.nearest.extend(later.nearest);
        self.sizes.iter_mut().zip(later.sizes).for_each(|(size, more)| *size += more);
        self.sums
            .iter_mut()
            .flatten()
            .zip(later.sums.iter().flatten())
            .for_each(|(sum, more)| *sum += more);
        self.squares += later.squares;
        self
    }

    fn mean(&self, cluster: usize) -> Vec<f64> {
        self.sums[cluster].iter().map(|sum| sum / self.sizes[cluster] as f64).collect()
    }

    fn means(&self) -> Vec<Vec<f64>> {
        (0..self.sizes.len())
            .filter(|&cluster| self.sizes[cluster] > 0)
            .map(|cluster| self.mean(cluster))
            .collect()
    }
}

fn lloyd(rows: &[&[f32]], centers: Vec<Vec<f64>>) -> Assignment {
    let assign = |centers: &[Vec<f64>]| {
        let blocks: Vec<_> =
            rows.par_chunks(BLOCK).map(|rows| Assignment::of(rows, centers)).collect();
        blocks.into_iter().reduce(Assignment::join).expect("there is a row")
    };
    let mut fit = assign(&centers);
    for _ in 0..MAX_STEPS {
        let before = fit.squares;
        fit = assign(&fit.means());
        leave_if_stopped();
        if fit.squares >= before * (1.0 - TOLERANCE) {
            break;
        }
    }
    fit
}
