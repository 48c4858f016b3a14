//! The shapes that a leak can take: sums of a gene's expression around each modeled cell.
//!
//! A lag sums over the neighbors of other types, under a ramp that falls from 1 to 0 between two
//! knots of distance, so mixtures of lags are all the decreasing broken lines. What a neighbor sends
//! has four forms: its count, or the mean count of its type, each normalized or at its library size.
//! The mean is there because a count is a noisy measure of what a cell has to lose. Last, a leak may
//! or may not scale with the library size of the receiver.

use super::counts::{GeneRow, SparseColumns};
use crate::vectorized;

/// In median spacings of the cells. Nothing leaks past the last.
const KNOTS: [f64; 11] = [0.5, 0.8, 1.1, 1.4, 1.7, 2.0, 2.3, 2.7, 3.2, 4.4, 6.0];
const N_RAMPS: usize = KNOTS.len() - 1;
const N_FORMS: usize = 4;
const N_SUMS: usize = N_RAMPS * N_FORMS;
/// Each sum times the receiver's library size, and then as it is.
pub const N_LAGS: usize = 2 * N_SUMS;
/// The typical lag adds up this many ramps, which is nearly a straight fall to 0 at 2.7 spacings,
/// with these weights on the forms.
const TYPICAL_RAMPS: usize = 7;
const TYPICAL_FORMS: Forms = [1.0, 1.0, 0.5, 0.5];
/// A type sends its mean only if that is this many times the mean of the modeled cells.
const BRIGHT: f64 = 2.0;

type Forms = [f64; N_FORMS];

/// What all genes share.
pub struct Lags<'a> {
    distances: SparseColumns<'a>,
    /// For each distance, the knot below it plus the share of the way to the next.
    places: Vec<f64>,
    /// The columns of the counts that have a modeled neighbor, with their types and multipliers.
    senders: Vec<usize>,
    types: Vec<usize>,
    scale: Vec<f64>,
    /// For each type, its senders and the total of their relative library sizes.
    members: Vec<(Vec<usize>, f64)>,
}

/// One gene's sums: for each modeled cell, ramp and form.
#[derive(Default)]
pub struct LagSums(Vec<[Forms; N_RAMPS]>);

impl<'a> Lags<'a> {
    pub fn new(distances: SparseColumns<'a>, types: Vec<usize>, scale: &[f64]) -> Self {
        let place = |&distance: &f64| {
            let knot = KNOTS[1..N_RAMPS].iter().filter(|&&knot| knot <= distance).count();
            let share = (distance - KNOTS[knot]) / (KNOTS[knot + 1] - KNOTS[knot]);
            knot as f64 + share.clamp(0.0, 1.0)
        };
        let senders = distances.filled_columns();
        let scale: Vec<f64> = senders.iter().map(|&column| scale[column]).collect();
        let mut members = vec![(Vec::new(), 0.0); types.iter().max().map_or(0, |last| last + 1)];
        for (sender, &code) in types.iter().enumerate().filter(|&(sender, _)| scale[sender] > 0.0) {
            members[code].0.push(sender);
            members[code].1 += 1.0 / scale[sender];
        }
        let places = distances.values.iter().map(place).collect();
        Self { distances, places, senders, types, scale, members }
    }

    pub fn senders(&self) -> &[usize] {
        &self.senders
    }

    /// `expression` is a gene's counts in the senders, and `own_mean` its mean in the modeled cells.
    pub fn sum(&self, expression: GeneRow, own_mean: f64, LagSums(sums): &mut LagSums) {
        sums.clear();
        sums.resize(self.distances.n_rows, Default::default());
        let mut totals = vec![0.0; self.members.len()];
        for (sender, count) in expression.iter() {
            if count > 0.0 && self.scale[sender] > 0.0 {
                totals[self.types[sender]] += count;
                self.send::<0>(sender, [count * self.scale[sender], count], sums);
            }
        }
        for (total, (members, size)) in totals.iter().zip(&self.members) {
            if *total > (1.0 + 1e-9) * BRIGHT * own_mean * members.len() as f64 {
                let rate = total / size;
                for &sender in members {
                    self.send::<2>(sender, [rate, rate / self.scale[sender]], sums);
                }
            }
        }
        // So far each knot holds the neighbors around it. A ramp takes in all that are nearer.
        vectorized!(for ramps in sums.iter_mut() {
            for ramp in 1..N_RAMPS {
                ramps[ramp] = std::array::from_fn(|form| ramps[ramp][form] + ramps[ramp - 1][form]);
            }
        });
    }

    /// Shares two forms, from `FIRST` on, between the knots on either side of each receiver.
    fn send<const FIRST: usize>(
        &self,
        sender: usize,
        sent: [f64; 2],
        sums: &mut [[Forms; N_RAMPS]],
    ) {
        let column = self.senders[sender];
        let places = &self.places[self.distances.starts[column] as usize..];
        for (&cell, &place) in self.distances.column(column).0.iter().zip(places) {
            let knot = (place as u32).min(N_RAMPS as u32 - 1) as usize;
            let further = place - knot as f64;
            let beyond = if knot + 1 < N_RAMPS { further } else { 0.0 };
            for (knot, share) in [(knot, 1.0 - further), ((knot + 1).min(N_RAMPS - 1), beyond)] {
                let forms = &mut sums[cell as usize][knot];
                forms[FIRST] += share * sent[0];
                forms[FIRST + 1] += share * sent[1];
            }
        }
    }
}

/// In these, `exposure` is the receivers' library sizes, with mean 1.
impl LagSums {
    pub fn lag(&self, lag: usize, exposure: &[f64]) -> impl Iterator<Item = f64> {
        self.0.iter().zip(exposure).map(move |(ramps, &size)| {
            ramps.as_flattened()[lag % N_SUMS] * if lag < N_SUMS { size } else { 1.0 }
        })
    }

    pub fn typical(&self, exposure: &[f64]) -> impl Iterator<Item = f64> {
        self.0.iter().zip(exposure).map(|(ramps, size)| {
            let total = |form: usize| ramps[..TYPICAL_RAMPS].iter().map(|r| r[form]).sum::<f64>();
            (1.0 + size) * (0..N_FORMS).map(|form| TYPICAL_FORMS[form] * total(form)).sum::<f64>()
        })
    }

    /// For every lag times `weights`: its inner product with each of `columns`, and with itself.
    pub fn products(
        &self,
        exposure: &[f64],
        weights: &[f64],
        columns: &[&[f64]],
    ) -> (Vec<[f64; N_LAGS]>, [f64; N_LAGS]) {
        // A run of cells stays in the cache for all the columns, and each total in registers.
        const RUN: usize = 64;
        let mut products = vec![[0.0; N_LAGS]; columns.len()];
        let mut squares = [0.0; N_LAGS];
        for (run, sums) in self.0.chunks(RUN).enumerate() {
            let cells = run * RUN..run * RUN + sums.len();
            for (half, by_size) in [(0..N_SUMS, true), (N_SUMS..N_LAGS, false)] {
                let weight =
                    |cell: usize| weights[cell] * if by_size { exposure[cell] } else { 1.0 };
                for (totals, column) in products.iter_mut().zip(columns) {
                    let factors = cells.clone().map(|cell| weight(cell) * column[cell]);
                    accumulate(&mut totals[half.clone()], sums, factors, |sum| sum);
                }
                let factors = cells.clone().map(|cell| weight(cell).powi(2));
                accumulate(&mut squares[half], sums, factors, |sum| sum * sum);
            }
        }
        (products, squares)
    }
}

fn accumulate(
    totals: &mut [f64],
    sums: &[[Forms; N_RAMPS]],
    factors: impl Iterator<Item = f64>,
    transform: impl Fn(f64) -> f64,
) {
    vectorized!({
        let mut run = [0.0; N_SUMS];
        for (ramps, factor) in sums.iter().zip(factors) {
            for (total, &sum) in run.iter_mut().zip(ramps.as_flattened()) {
                *total += factor * transform(sum);
            }
        }
        totals.iter_mut().zip(run).for_each(|(total, part)| *total += part);
    });
}
