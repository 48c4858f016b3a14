//! The leakage covariate: how much of a gene's counts in each cell came from neighbors of other types.
//!
//! For each gene, `y ~ Poisson(own + leak)`, where `own = N exp(x'b)` follows the user's predictors and
//! `leak = sum_k a_k l_k` with `a >= 0`. The lags `l_k` sum the neighbors' expression under ramps that
//! fall from 1 to 0 between two knots of distance, so their mixtures are all the decreasing broken
//! lines. Each ramp comes in four forms, since a leak may or may not scale with the library size of
//! the sender, and of the receiver.
//!
//! The covariate is `log(1 + leak / (N r))`, with one own rate `r` for all cells. Dividing by each cell's
//! fitted `own` would put the estimate of `b` into the covariate, and the fit that then tests `b`
//! would understate its error.

use super::counts::{GeneRow, SparseColumns};
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::{add_scaled, dot, exp, ln, ln_1p, sum, sum_by};
use crate::vectorized;

/// In median spacings of the cells. Nothing leaks past the last.
const KNOTS: [f64; 8] = [0.5, 1.0, 1.5, 2.0, 2.5, 3.2, 4.4, 6.0];
/// Each ramp over the senders' normalized and raw counts.
const N_SUMS: usize = 2 * (KNOTS.len() - 1);
/// Each sum times the receiver's library size, and then as it is.
const N_LAGS: usize = 2 * N_SUMS;
/// How many unused lags may join the fit in one step.
const NEW_LAGS: usize = 3;
const MAX_STEPS: usize = 30;
/// The fit ends when a step gains less log-likelihood than this.
const TOLERANCE: f64 = 0.01;

pub struct LeakageInputs<'a> {
    /// Modeled cells x columns of the counts: the distance to each neighbor of another type, in spacings.
    pub distances: SparseColumns<'a>,
    /// The multiplier that normalizes each column of the counts.
    pub scale: &'a [f64],
    /// The other predictors, by column and of full rank, and the log library sizes.
    pub design: &'a [f64],
    pub offset: &'a [f64],
    /// For an identity link the covariate is `leak / (N r)` itself.
    pub log_link: bool,
}

/// What all genes share.
pub struct Leakage<'a> {
    inputs: LeakageInputs<'a>,
    /// For each distance, the knot below it plus the share of the way to the next.
    places: Vec<f64>,
    /// Library sizes with mean 1.
    exposure: Vec<f64>,
    /// The curvature of the penalty on `b`.
    penalty: Vec<f64>,
}

#[derive(Default)]
pub struct LeakageWorkspace {
    /// For each cell and knot, the normalized and the raw counts of the neighbors around that knot.
    at_knots: Vec<[[f64; 2]; KNOTS.len()]>,
    /// Cells x `N_SUMS`, by column.
    sums: Vec<f64>,
    response: Vec<f64>,
    /// The present fit and a trial.
    fits: [Fit; 2],
    /// Cells x parameters in play: the derivatives of the mean, over its square root.
    slopes: Vec<f64>,
    scratch: [Vec<f64>; 3],
}

#[derive(Default)]
struct Fit {
    /// `x'b`, as a change from the gene's overall rate.
    shift: Vec<f64>,
    own: Vec<f64>,
    leak: Vec<f64>,
    objective: f64,
}

impl<'a> Leakage<'a> {
    pub fn new(inputs: LeakageInputs<'a>) -> Self {
        let place = |&distance: &f64| {
            let knot = KNOTS[1..KNOTS.len() - 1].partition_point(|&knot| knot <= distance);
            knot as f64
                + ((distance - KNOTS[knot]) / (KNOTS[knot + 1] - KNOTS[knot])).clamp(0.0, 1.0)
        };
        let largest = inputs.offset.iter().copied().fold(f64::MIN, f64::max);
        let mut exposure: Vec<f64> =
            inputs.offset.iter().map(|offset| (offset - largest).max(-50.0).exp()).collect();
        let mean = exposure.iter().sum::<f64>() / exposure.len() as f64;
        exposure.iter_mut().for_each(|size| *size /= mean);
        let mut penalty = cross_products(inputs.design, exposure.len());
        penalty.iter_mut().for_each(|entry| *entry /= exposure.len() as f64);
        Self {
            penalty,
            places: inputs.distances.values.iter().map(place).collect(),
            exposure,
            inputs,
        }
    }

    /// `expression` is the gene's counts in the columns `senders`. Negative values count as zero.
    pub fn fill(
        &self,
        expression: GeneRow,
        senders: &[usize],
        response: &[f64],
        work: &mut LeakageWorkspace,
        column: &mut [f64],
    ) {
        work.response.clear();
        work.response.extend(response.iter().map(|count| count.max(0.0)));
        let rate = vectorized!(sum(&work.response)) / response.len() as f64;
        if rate == 0.0 || expression.cells.is_empty() {
            return column.fill(0.0);
        }
        self.sum_neighbors(expression, senders, work);
        self.fit(rate, work);

        let Fit { own, leak, .. } = &work.fits[0];
        let own_rate = vectorized!(sum(own)) / own.len() as f64;
        let lambda: f64 = std::env::var("LAMBDA").map_or(0.0, |v| v.parse().unwrap());
        vectorized!(for (((value, leak), size), own) in
            column.iter_mut().zip(leak).zip(&self.exposure).zip(own)
        {
            let share =
                leak.max(0.0) / (size * own_rate) / exp(lambda * ln(own / (size * own_rate)));
            *value = if self.inputs.log_link { ln_1p(share) } else { share };
        });
    }

    fn sum_neighbors(&self, expression: GeneRow, senders: &[usize], work: &mut LeakageWorkspace) {
        let n = self.exposure.len();
        work.at_knots.resize(n, Default::default());
        work.sums.resize(n * N_SUMS, 0.0);
        for (sender, count) in expression.iter() {
            let column = senders[sender];
            let sent = [count.max(0.0) * self.inputs.scale[column], count.max(0.0)];
            let places = &self.places[self.inputs.distances.starts[column] as usize..];
            for (&cell, &place) in self.inputs.distances.column(column).0.iter().zip(places) {
                let knot = (place as u32).min(KNOTS.len() as u32 - 2);
                let (further, knots) = (place - f64::from(knot), &mut work.at_knots[cell as usize]);
                for form in 0..2 {
                    knots[knot as usize][form] += (1.0 - further) * sent[form];
                    knots[knot as usize + 1][form] += further * sent[form];
                }
            }
        }
        for (cell, knots) in work.at_knots.iter_mut().enumerate() {
            let mut within = [0.0; 2];
            for (ramp, at_knot) in std::mem::take(knots)[..N_SUMS / 2].iter().enumerate() {
                for form in 0..2 {
                    within[form] += at_knot[form];
                    work.sums[(2 * ramp + form) * n + cell] = within[form];
                }
            }
        }
    }

    /// Fisher scoring over the design and the lags in use, which the most promising lags join.
    /// A weak penalty, half the mean of `(x'b)^2`, keeps `own` positive in a level without counts.
    fn fit(&self, rate: f64, work: &mut LeakageWorkspace) {
        let n = self.exposure.len();
        let LeakageWorkspace { sums, response, fits, slopes, scratch, .. } = work;
        let vectors = fits.iter_mut().flat_map(|fit| [&mut fit.shift, &mut fit.own, &mut fit.leak]);
        for vector in vectors.chain(scratch.iter_mut()) {
            vector.clear();
            vector.resize(n, 0.0);
        }
        self.evaluate(rate, response, &mut fits[0]);
        let design: Vec<&[f64]> = self.inputs.design.chunks_exact(n).collect();
        let sums: Vec<&[f64]> = sums.chunks_exact(n).collect();
        let spreads: [f64; N_LAGS] =
            std::array::from_fn(|lag| self.spread(sums[lag % N_SUMS], lag < N_SUMS));
        let mut amounts = [0.0; N_LAGS];

        for _ in 0..MAX_STEPS {
            let [fit, trial] = &mut *fits;
            let [residual, other, root] = &mut *scratch;
            vectorized!(for i in 0..n {
                let inverse = 1.0 / (fit.own[..n][i] + fit.leak[..n][i]);
                residual[..n][i] = response[..n][i] * inverse - 1.0;
                other[..n][i] = residual[..n][i] * self.exposure[..n][i];
                root[..n][i] = inverse.sqrt();
            });
            let score = |lag: usize| {
                vectorized!(dot(sums[lag % N_SUMS], if lag < N_SUMS { other } else { residual }))
            };
            let scores: [f64; N_LAGS] = std::array::from_fn(score);
            let lags = lags_in_play(&amounts, &scores, &spreads);
            if lags.is_empty() && design.is_empty() {
                return;
            }

            slopes.resize(n * (design.len() + lags.len()), 0.0);
            let (own_slopes, leak_slopes) = slopes.split_at_mut(n * design.len());
            for (slope, predictor) in own_slopes.chunks_exact_mut(n).zip(&design) {
                write_product(slope, predictor, root, Some(&fit.own));
            }
            for (slope, &lag) in leak_slopes.chunks_exact_mut(n).zip(&lags) {
                write_product(
                    slope,
                    sums[lag % N_SUMS],
                    root,
                    (lag < N_SUMS).then_some(&self.exposure),
                );
            }
            let own_score = |predictor: &&[f64]| {
                let columns = [*predictor, &residual[..], &fit.own[..], &fit.shift[..]];
                vectorized!(sum_by(columns, |[x, residual, own, shift]| x
                    * (residual * own - shift * (1.0 / n as f64))))
            };
            let gradient: Vec<f64> =
                design.iter().map(own_score).chain(lags.iter().map(|&lag| scores[lag])).collect();
            let floors: Vec<f64> = design
                .iter()
                .map(|_| f64::NEG_INFINITY)
                .chain(lags.iter().map(|&lag| -amounts[lag]))
                .collect();
            let Some(mut step) = bounded_step(&self.information(slopes), &gradient, &floors) else {
                return;
            };

            // `leak` is rebuilt from the amounts, so that it is exactly zero where they are.
            let mut halvings = 0..10;
            let moved = loop {
                let mut moved = amounts;
                lags.iter()
                    .zip(&step[design.len()..])
                    .for_each(|(&lag, change)| moved[lag] = (moved[lag] + change).max(0.0));
                trial.shift.copy_from_slice(&fit.shift);
                design
                    .iter()
                    .zip(&step)
                    .for_each(|(x, &change)| vectorized!(add_scaled(&mut trial.shift, change, x)));
                self.write_leak(&sums, &moved, &mut trial.leak);
                self.evaluate(rate, response, trial);
                if trial.objective >= fit.objective {
                    break moved;
                }
                if halvings.next().is_none() {
                    return;
                }
                step.iter_mut().for_each(|change| *change /= 2.0);
            };
            amounts = moved;
            std::mem::swap(fit, trial);
            if fit.objective - trial.objective < TOLERANCE {
                return;
            }
        }
    }

    /// The SD of a lag's score when nothing leaks, up to a factor that all lags share.
    fn spread(&self, sums: &[f64], by_size: bool) -> f64 {
        let columns = [sums, &self.exposure];
        let (squares, total) = if by_size {
            vectorized!((
                sum_by(columns, |[sum, size]| sum * sum * size),
                dot(sums, &self.exposure)
            ))
        } else {
            vectorized!((sum_by(columns, |[sum, size]| sum * sum / size), sum(sums)))
        };
        (squares - total * total / sums.len() as f64).max(1e-9 * squares).sqrt()
    }

    fn write_leak(&self, sums: &[&[f64]], amounts: &[f64; N_LAGS], leak: &mut [f64]) {
        let add = |leak: &mut [f64], amounts: &[f64]| {
            let used = sums.iter().zip(amounts).filter(|(_, amount)| **amount > 0.0);
            used.for_each(|(sums, &amount)| vectorized!(add_scaled(leak, amount, sums)));
        };
        leak.fill(0.0);
        add(leak, &amounts[..N_SUMS]);
        leak.iter_mut().zip(&self.exposure).for_each(|(leak, size)| *leak *= size);
        add(leak, &amounts[N_SUMS..]);
    }

    /// Sets `own` and the penalized log-likelihood from `shift` and `leak`.
    fn evaluate(&self, rate: f64, response: &[f64], fit: &mut Fit) {
        vectorized!(for ((own, &shift), size) in
            fit.own.iter_mut().zip(&fit.shift).zip(&self.exposure)
        {
            *own = rate * size * exp(shift.clamp(-100.0, 100.0));
        });
        let term = |[count, own, leak]: [f64; 3]| count * ln(own + leak) - (own + leak);
        let penalty = vectorized!(dot(&fit.shift, &fit.shift)) / (2.0 * response.len() as f64);
        fit.objective = vectorized!(sum_by([response, &fit.own, &fit.leak], term)) - penalty;
    }

    /// The expected information, with the penalty's share, by column.
    fn information(&self, slopes: &[f64]) -> Vec<f64> {
        let mut information = cross_products(slopes, self.exposure.len());
        let size = information.len().isqrt();
        let n_predictors = self.penalty.len().isqrt().max(1);
        for (entry, penalty) in self.penalty.iter().enumerate() {
            information[entry / n_predictors * size + entry % n_predictors] += penalty;
        }
        information
    }
}

/// `A'A` for a matrix of `n` rows, by column.
fn cross_products(matrix: &[f64], n: usize) -> Vec<f64> {
    let columns: Vec<&[f64]> = matrix.chunks_exact(n).collect();
    let size = columns.len();
    let mut products = vec![0.0; size * size];
    for (a, b) in (0..size).flat_map(|a| (0..=a).map(move |b| (a, b))) {
        products[a * size + b] = vectorized!(dot(columns[a], columns[b]));
        products[b * size + a] = products[a * size + b];
    }
    products
}

fn write_product(product: &mut [f64], left: &[f64], right: &[f64], factor: Option<&Vec<f64>>) {
    vectorized!({
        product
            .iter_mut()
            .zip(left)
            .zip(right)
            .for_each(|((product, left), right)| *product = left * right);
        if let Some(factor) = factor {
            product.iter_mut().zip(factor).for_each(|(product, factor)| *product *= factor);
        }
    });
}

/// The lags in use, and the unused ones whose scores are the most standard deviations above zero.
fn lags_in_play(
    amounts: &[f64; N_LAGS],
    scores: &[f64; N_LAGS],
    spreads: &[f64; N_LAGS],
) -> Vec<usize> {
    let mut lags: Vec<usize> =
        (0..N_LAGS).filter(|&lag| amounts[lag] == 0.0 && scores[lag] > 0.0).collect();
    lags.sort_by(|&a, &b| (scores[b] / spreads[b]).total_cmp(&(scores[a] / spreads[a])));
    lags.truncate(NEW_LAGS);
    lags.extend((0..N_LAGS).filter(|&lag| amounts[lag] > 0.0));
    lags
}

/// A step `d >= floors` that raises `g'd - d'Hd / 2`. As in Lawson and Hanson's method, it moves toward
/// the Newton step until a parameter meets its floor, holds that one there, and aims again.
fn bounded_step(information: &[f64], gradient: &[f64], floors: &[f64]) -> Option<Vec<f64>> {
    // Lags can be identical, as when all library sizes are equal.
    const RIDGE: f64 = 1e-6;
    let size = gradient.len();
    let entry =
        |a: usize, b: usize| information[a * size + b] * if a == b { 1.0 + RIDGE } else { 1.0 };
    let mut step = vec![0.0; size];
    let mut free: Vec<usize> = (0..size).collect();
    while !free.is_empty() {
        let block: Vec<f64> =
            free.iter().flat_map(|&a| free.iter().map(move |&b| entry(a, b))).collect();
        let left = |&a: &usize| gradient[a] - (0..size).map(|b| entry(a, b) * step[b]).sum::<f64>();
        let mut aim: Vec<f64> = free.iter().map(left).collect();
        DenseCholesky::of(&block).ok()?.solve(&mut aim);

        let blocked = free.iter().zip(&aim).filter(|&(&a, aim)| step[a] + aim < floors[a]);
        let first = blocked
            .map(|(&a, aim)| ((floors[a] - step[a]) / aim, a))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        free.iter()
            .zip(&aim)
            .for_each(|(&a, aim)| step[a] += first.map_or(1.0, |first| first.0) * aim);
        let Some((_, held)) = first else { break };
        step[held] = floors[held];
        free.retain(|&a| a != held);
    }
    Some(step)
}
