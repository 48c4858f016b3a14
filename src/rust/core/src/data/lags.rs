//! The shapes that a leak can take: sums of a gene's expression around each modeled cell.
//!
//! A lag sums over the neighbors of other types. Its weights are a ramp, which falls from 1 to 0
//! between two knots of distance, or a slope, which is the sum of the ramps up to a knot. Mixtures
//! of ramps are all the decreasing broken lines; a slope gives a gradual decay in one piece.
//!
//! What a neighbor sends has four forms: its count, or the mean count of its type, each normalized
//! or at its library size. The mean is there because a count is a noisy measure of what a cell has
//! to lose. Last, a leak may or may not scale with the library size of the receiver.

use super::counts::{GeneRow, SparseColumns};
use crate::math::simd::{ln, update};
use crate::vectorized;

/// In median spacings of the cells. Nothing leaks past the last.
const KNOTS: [f64; 11] = [0.5, 0.8, 1.1, 1.4, 1.7, 2.0, 2.3, 2.7, 3.2, 4.4, 6.0];
const N_RAMPS: usize = KNOTS.len() - 1;
const N_FORMS: usize = 4;
const N_SUMS: usize = N_RAMPS * N_FORMS;
/// The lags come in groups of `N_SUMS`: whether each has slopes, and scales with the receiver.
const GROUPS: [(bool, bool); 4] = [(false, true), (false, false), (true, true), (true, false)];
pub const N_LAGS: usize = GROUPS.len() * N_SUMS;
/// The typical lag is the slope that ends at 2.3 spacings, with these weights on the forms.
const TYPICAL_RAMP: usize = 5;
const TYPICAL_FORMS: Forms = [1.0, 1.0, 0.5, 0.5];
/// A type sends its mean only if that is this many times the mean of the modeled cells.
const BRIGHT: f64 = 2.0;
/// Added to both sides of a local level, which is then close to the posterior mean of a field.
const PRIOR_COUNT: f64 = 2.0;

type Forms = [f64; N_FORMS];
type Ramps = [Forms; N_RAMPS];
/// A sum over all of a cell's senders, and one with the weights of the typical lag.
type WideAndNear = [f64; 2];

/// What all genes share.
pub struct Lags<'a> {
    distances: SparseColumns<'a>,
    /// For each distance, the knot below it plus the share of the way to the next.
    places: Vec<f64>,
    /// The columns of the counts that have a modeled neighbor, with their types and multipliers.
    senders: Vec<usize>,
    sender_types: Vec<usize>,
    scale: Vec<f64>,
    types: Vec<SenderType>,
}

/// The senders of one type that have counts. Sizes are library sizes over their mean.
#[derive(Clone, Default)]
struct SenderType {
    members: Vec<usize>,
    size: f64,
    /// The modeled cells next to any of them, each with the total size of those neighbors.
    receivers: Vec<(u32, WideAndNear)>,
}

/// One gene's sums, for each modeled cell.
#[derive(Default)]
pub struct LagSums {
    ramps: Vec<Ramps>,
    /// Two columns, wide and near: the log of the senders' counts over what their types and sizes
    /// lead one to expect. Counts are capped, to tell the field in a place, not its brightest cell.
    pub local_levels: Vec<f64>,
    observed: Vec<WideAndNear>,
    expected: Vec<WideAndNear>,
}

impl<'a> Lags<'a> {
    pub fn new(distances: SparseColumns<'a>, sender_types: Vec<usize>, scale: &[f64]) -> Self {
        let place = |&distance: &f64| {
            let knot = KNOTS[1..N_RAMPS].iter().filter(|&&knot| knot <= distance).count();
            let share = (distance - KNOTS[knot]) / (KNOTS[knot + 1] - KNOTS[knot]);
            knot as f64 + share.clamp(0.0, 1.0)
        };
        let senders = distances.filled_columns();
        let scale: Vec<f64> = senders.iter().map(|&column| scale[column]).collect();
        let n_types = sender_types.iter().max().map_or(0, |last| last + 1);
        let mut types = vec![SenderType::default(); n_types];
        for sender in (0..senders.len()).filter(|&sender| scale[sender] > 0.0) {
            types[sender_types[sender]].members.push(sender);
        }
        let places = distances.values.iter().map(place).collect();
        let lags = Self { distances, places, senders, sender_types, scale, types: Vec::new() };
        let mut around = vec![[0.0; 2]; distances.n_rows];
        for SenderType { members, size, receivers } in &mut types {
            for &sender in members.iter() {
                *size += 1.0 / lags.scale[sender];
                lags.add_around(sender, 1.0 / lags.scale[sender], &mut around);
            }
            let sizes = (0..).zip(around.iter_mut().map(std::mem::take));
            receivers.extend(sizes.filter(|&(_, [wide, _])| wide > 0.0));
        }
        Self { types, ..lags }
    }

    pub fn senders(&self) -> &[usize] {
        &self.senders
    }

    /// `expression` is a gene's counts in the senders, and `own_mean` its mean in the modeled cells.
    pub fn sum(&self, expression: GeneRow, own_mean: f64, sums: &mut LagSums) {
        let positive =
            || expression.iter().filter(|&(sender, count)| count > 0.0 && self.scale[sender] > 0.0);
        let mut rates = vec![0.0; self.types.len()];
        positive().for_each(|(sender, count)| rates[self.sender_types[sender]] += count);
        rates.iter_mut().zip(&self.types).for_each(|(rate, of_type)| *rate /= of_type.size);

        let LagSums { ramps, local_levels, observed, expected } = sums;
        ramps.clear();
        ramps.resize(self.distances.n_rows, Ramps::default());
        for counts in [&mut *observed, expected] {
            counts.clear();
            counts.resize(self.distances.n_rows, [PRIOR_COUNT; 2]);
        }
        let mut capped_totals = vec![0.0; self.types.len()];
        for (sender, count) in positive() {
            let (code, scale) = (self.sender_types[sender], self.scale[sender]);
            self.send::<0>(sender, [count * scale, count], ramps);
            let capped = count.min(1.0 + 3.0 * rates[code] / scale);
            capped_totals[code] += capped;
            self.add_around(sender, capped, observed);
        }
        for ((of_type, rate), capped_total) in self.types.iter().zip(rates).zip(capped_totals) {
            let SenderType { members, size, receivers } = of_type;
            let capped_rate = capped_total / size;
            for &(cell, sizes) in receivers {
                let totals = &mut expected[cell as usize];
                *totals = std::array::from_fn(|k| totals[k] + capped_rate * sizes[k]);
            }
            if rate * size > (1.0 + 1e-9) * BRIGHT * own_mean * members.len() as f64 {
                for &sender in members {
                    self.send::<2>(sender, [rate, rate / self.scale[sender]], ramps);
                }
            }
        }
        local_levels.clear();
        for k in 0..2 {
            local_levels
                .extend(observed.iter().zip(&*expected).map(|(seen, due)| seen[k] / due[k]));
        }
        vectorized!(update(local_levels, [], |ratio, []| ln(ratio)));
        // So far each knot holds the neighbors around it. A ramp takes in all that are nearer.
        vectorized!(ramps.iter_mut().for_each(cumulate));
    }

    /// Each modeled cell next to `sender`, with the place of its distance.
    fn receivers(&self, sender: usize) -> impl Iterator<Item = (usize, f64)> {
        let column = self.senders[sender];
        let places = &self.places[self.distances.starts[column] as usize..];
        self.distances.column(column).0.iter().zip(places).map(|(&cell, &at)| (cell as usize, at))
    }

    fn add_around(&self, sender: usize, value: f64, totals: &mut [WideAndNear]) {
        for (cell, place) in self.receivers(sender) {
            totals[cell][0] += value;
            totals[cell][1] += value * (1.0 - place * (1.0 / (TYPICAL_RAMP + 1) as f64)).max(0.0);
        }
    }

    /// Shares two forms, from `FIRST` on, between the knots on either side of each receiver.
    fn send<const FIRST: usize>(&self, sender: usize, sent: [f64; 2], ramps: &mut [Ramps]) {
        for (cell, place) in self.receivers(sender) {
            let knot = (place as u32).min(N_RAMPS as u32 - 1) as usize;
            let further = place - knot as f64;
            let beyond = if knot + 1 < N_RAMPS { further } else { 0.0 };
            for (knot, share) in [(knot, 1.0 - further), ((knot + 1).min(N_RAMPS - 1), beyond)] {
                let forms = &mut ramps[cell][knot];
                forms[FIRST] += share * sent[0];
                forms[FIRST + 1] += share * sent[1];
            }
        }
    }
}

#[inline(always)]
fn cumulate(ramps: &mut Ramps) {
    for ramp in 1..N_RAMPS {
        ramps[ramp] = std::array::from_fn(|form| ramps[ramp][form] + ramps[ramp - 1][form]);
    }
}

/// The lags that are like `lag`, but end one knot sooner or later.
pub fn adjacent_lags(lag: usize) -> impl Iterator<Item = usize> {
    let both = lag.checked_sub(N_FORMS).into_iter().chain([lag + N_FORMS]);
    both.filter(move |other| other / N_SUMS == lag / N_SUMS)
}

fn slope(ramps: &Ramps, last: usize, form: usize) -> f64 {
    ramps[..=last].iter().map(|forms| forms[form]).sum()
}

/// In these, `exposure` is the receivers' library sizes, with mean 1.
impl LagSums {
    pub fn lag(&self, lag: usize, exposure: &[f64]) -> impl Iterator<Item = f64> {
        let (is_slope, by_size) = GROUPS[lag / N_SUMS];
        let (ramp, form) = (lag % N_SUMS / N_FORMS, lag % N_FORMS);
        self.ramps.iter().zip(exposure).map(move |(ramps, &size)| {
            let sum = if is_slope { slope(ramps, ramp, form) } else { ramps[ramp][form] };
            if by_size { sum * size } else { sum }
        })
    }

    pub fn typical(&self, exposure: &[f64]) -> impl Iterator<Item = f64> {
        self.ramps.iter().zip(exposure).map(|(ramps, size)| {
            let weighted = |form: usize| TYPICAL_FORMS[form] * slope(ramps, TYPICAL_RAMP, form);
            (1.0 + size) * (0..N_FORMS).map(weighted).sum::<f64>()
        })
    }

    /// For every lag times `weights`: its inner product with each of `columns`, and with itself.
    pub fn products(
        &self,
        exposure: &[f64],
        weights: &[f64],
        columns: &[&[f64]],
    ) -> (Vec<Vec<f64>>, Vec<f64>) {
        // A run of cells stays in the cache for all the columns, and each total in registers.
        const RUN: usize = 32;
        let mut products = vec![[Ramps::default(); GROUPS.len()]; columns.len()];
        let mut squares = [Ramps::default(); GROUPS.len()];
        let mut slopes = Vec::new();
        for (run, ramps) in self.ramps.chunks(RUN).enumerate() {
            let cells = run * RUN..run * RUN + ramps.len();
            slopes.clear();
            slopes.extend_from_slice(ramps);
            vectorized!(slopes.iter_mut().for_each(cumulate));
            for (group, (is_slope, by_size)) in GROUPS.into_iter().enumerate() {
                let weight =
                    |cell: usize| weights[cell] * if by_size { exposure[cell] } else { 1.0 };
                let factors = cells.clone().map(|cell| weight(cell).powi(2));
                let sums = if is_slope { &slopes } else { ramps };
                accumulate(&mut squares[group], sums, factors, |sum| sum * sum);
                for (totals, column) in products.iter_mut().zip(columns).filter(|_| !is_slope) {
                    let factors = cells.clone().map(|cell| weight(cell) * column[cell]);
                    accumulate(&mut totals[group], ramps, factors, |sum| sum);
                }
            }
        }
        // Products are linear, so those of the slopes follow from those of the ramps.
        for totals in &mut products {
            totals.copy_within(..2, 2);
            totals[2..].iter_mut().for_each(cumulate);
        }
        let flatten =
            |totals: &[Ramps; GROUPS.len()]| totals.as_flattened().as_flattened().to_vec();
        (products.iter().map(flatten).collect(), flatten(&squares))
    }
}

fn accumulate(
    totals: &mut Ramps,
    sums: &[Ramps],
    factors: impl Iterator<Item = f64>,
    transform: impl Fn(f64) -> f64,
) {
    vectorized!({
        let mut run = *totals;
        for (sums, factor) in sums.iter().zip(factors) {
            for (total, &sum) in run.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *total = factor.mul_add(transform(sum), *total);
            }
        }
        *totals = run;
    });
}
