//! The rates of a leak between types that look alike, from the totals and the given sizes alone.
//!
//! `total_i = own_i + sum_t near_at sum_b contact_tb (k_b + k'_b own_i)` is fitted by weighted least
//! squares. `own` is the given size times a multiplier for each level of each factor, so only
//! differences in contact within a level count: a niche in which all genes rise is no leak. A
//! background cannot be told from the cells' own transcripts, and counts as those.
//!
//! The senders' totals carry any field that they share with the receivers. The fit therefore has
//! instruments: the contacts that there would be if each sender had its type's mean total.

use faer::Mat;

use super::contacts::{ByScale, N_SCALES, transfer};
use super::given::{SizePriors, given_size, type_ratios, type_sums};
use super::rates::{Evidence, N_NEAR_TERMS, Rates};
use crate::linalg::dense::{DenseCholesky, gram};
use crate::math::simd::{add_scaled, dot};
use crate::optimize::maximize_in_box;

const ROUNDS: usize = 4;
/// The dispersion that sets the weights.
const DISPERSION: f64 = 0.1;
/// The kernel stays within these multiples of its first value. The lower one leaves something for a
/// gene that alone leaks to scale up.
const LIMITS: [f64; 2] = [0.03, 1e3];
/// The chi-square that each scale must add.
const SCALE_COST: f64 = 6.0;
/// Factors are taken out one after another, so many times over.
const PASSES: usize = 3;

/// Refits `rates`, which must be the first ones, and the means of the `priors`.
pub fn fit_excess(
    evidence: &Evidence,
    instruments: &[ByScale],
    totals: &[f64],
    rates: &mut Rates,
    priors: &mut SizePriors,
) {
    let Evidence { shape, cells, contacts, .. } = evidence;
    rates.far.fill(0.0);
    let first = rates.kernel[..N_NEAR_TERMS].to_vec();
    let mut leak = vec![0.0; totals.len()];
    priors.fit_given(cells, shape, totals);
    for _ in 0..ROUNDS {
        let own: Vec<f64> = (0..totals.len()).map(|cell| priors.of(cells, cell).0).collect();
        let scale = |cell: usize| {
            let mean = own[cell] + leak[cell];
            f64::from(given_size(cells, cell) > 0.0) / (mean * (1.0 + DISPERSION * mean)).sqrt()
        };
        let scales = (0..totals.len()).map(scale).collect();
        let regression = Regression { evidence, instruments, own: &own, scales };
        let excess = regression.standardize(totals.to_vec());
        rates.kernel[..N_NEAR_TERMS].copy_from_slice(&regression.fit_kernel(&excess, &first));
        regression.fit_pairs(excess, rates);
        for (cell, leak) in leak.iter_mut().enumerate() {
            let near = &rates.near[cells.types[cell] * shape.n_sources..][..shape.n_sources];
            let sent = |source| regression.sent(contacts, cell, source, &rates.kernel);
            *leak = near.iter().enumerate().map(|(source, near)| near * sent(source)).sum();
        }
        let own_part = |cell: usize| totals[cell] * own[cell] / (own[cell] + leak[cell]);
        priors.fit_given(cells, shape, &(0..totals.len()).map(own_part).collect::<Vec<_>>());
    }
}

struct Regression<'a> {
    evidence: &'a Evidence<'a>,
    instruments: &'a [ByScale],
    own: &'a [f64],
    /// The square roots of the weights; zero where the size is unknown.
    scales: Vec<f64>,
}

impl Regression<'_> {
    /// The weighted `values`, less their regression on the own size in each type and level. That has a
    /// constant, or the error of the given sizes would pass for a leak of a fixed amount.
    fn standardize(&self, mut values: Vec<f64>) -> Vec<f64> {
        let Evidence { shape, cells, .. } = self.evidence;
        let n_groupings = cells.factors.len() + 1;
        for grouping in (0..PASSES * n_groupings).map(|turn| turn % n_groupings) {
            let mut sums = vec![[1e-100, 0.0, 0.0, 1e-100, 0.0]; shape.n_groups(grouping)];
            let group = |cell: usize| cells.group(grouping, cell, shape.n_types());
            for (cell, (&y, &x)) in values.iter().zip(self.own).enumerate() {
                let weight = self.scales[cell].powi(2);
                add_scaled(&mut sums[group(cell)], weight, &[1.0, x, y, x * x, x * y]);
            }
            let line = |&[n, x, y, xx, xy]: &[f64; 5]| {
                let slope = (xy - x * y / n) / (xx * (1.0 + 1e-6) - x * x / n);
                [(y - slope * x) / n, slope]
            };
            let lines: Vec<[f64; 2]> = sums.iter().map(line).collect();
            for (cell, (value, own)) in values.iter_mut().zip(self.own).enumerate() {
                *value -= lines[group(cell)][0] + lines[group(cell)][1] * own;
            }
        }
        values.iter().zip(&self.scales).map(|(value, scale)| value * scale).collect()
    }

    /// What a source sends to a cell under a `kernel`, before the pair's multiplier.
    fn sent(&self, contacts: &[ByScale], cell: usize, source: usize, kernel: &[f64]) -> f64 {
        transfer(kernel, contacts[cell * self.evidence.shape.n_sources + source], self.own[cell])
    }

    /// What some `sources` send, standardized: by the contacts, and by the instruments.
    fn columns(&self, sources: std::ops::Range<usize>, kernel: &[f64]) -> [Vec<f64>; 2] {
        [self.evidence.contacts, self.instruments].map(|contacts| {
            let sent = |cell| sources.clone().map(|t| self.sent(contacts, cell, t, kernel)).sum();
            self.standardize((0..self.own.len()).map(sent).collect())
        })
    }

    /// Each type has its own fit, in multiples of the `first` kernel, and counts with its chi-square.
    fn fit_kernel(&self, excess: &[f64], first: &[f64]) -> Vec<f64> {
        let Evidence { shape, cells, .. } = self.evidence;
        let of_term = |term: usize| {
            let mut kernel = [0.0; N_NEAR_TERMS];
            kernel[term] = first[term];
            self.columns(0..shape.n_sources, &kernel)
        };
        let columns: Vec<[Vec<f64>; 2]> = (0..N_NEAR_TERMS).map(of_term).collect();
        let (mut multiples, mut weight) = ([0.0; N_NEAR_TERMS], f64::MIN_POSITIVE);
        for cell_type in 0..shape.n_types() {
            let of_type = |values: &[f64]| -> Vec<f64> {
                let each = values.iter().zip(&cells.types).filter(|(_, own)| **own == cell_type);
                each.map(|(value, _)| *value).collect()
            };
            let [x, z]: [Vec<_>; 2] =
                [0, 1].map(|kind| columns.iter().map(|both| of_type(&both[kind])).collect());
            if let Some((found, chi_square)) = narrowest_fit(&of_type(excess), &x, &z) {
                add_scaled(&mut multiples, chi_square, &found);
                weight += chi_square;
            }
        }
        first.iter().zip(multiples).map(|(k, sum)| k * (LIMITS[0] + sum / weight)).collect()
    }

    /// Fits the multipliers of one source after another, under a prior of 1 with SD 1.
    fn fit_pairs(&self, mut left: Vec<f64>, Rates { kernel, near, .. }: &mut Rates) {
        let Evidence { shape, cells, .. } = self.evidence;
        let columns: Vec<_> =
            (0..shape.n_sources).map(|t| self.columns(t..t + 1, kernel)).collect();
        let take_out = |left: &mut [f64], source: usize, sign: f64, near: &[f64]| {
            for ((left, x), cell_type) in left.iter_mut().zip(&columns[source][0]).zip(&cells.types)
            {
                *left -= sign * near[cell_type * shape.n_sources + source] * x;
            }
        };
        (0..shape.n_sources).for_each(|source| take_out(&mut left, source, 1.0, near));
        let noises = type_ratios(cells, shape, |cell| left[cell] * left[cell], |_| 1.0);
        for (source, [x, z]) in columns.iter().enumerate() {
            take_out(&mut left, source, -1.0, near);
            let [zy, zx, zz] =
                [&left, x, z].map(|of| type_sums(cells, shape.n_types(), |at| z[at] * of[at]));
            for (at, noise) in noises.iter().enumerate() {
                let (slope, noise) = (zx[at] / zz[at].max(1e-100), noise + 1e-9);
                near[at * shape.n_sources + source] =
                    ((slope * zy[at] + noise) / (slope * zx[at] + noise)).max(LIMITS[0]);
            }
            take_out(&mut left, source, 1.0, near);
        }
    }
}

/// The two-stage least squares fit of `y` on `x` with no negative term, and its chi-square. A wider
/// scale must earn its place: it is measured worse, and its noise could only add to the leak.
fn narrowest_fit(y: &[f64], x: &[Vec<f64>], z: &[Vec<f64>]) -> Option<(Vec<f64>, f64)> {
    let mut products = gram(z);
    products
        .iter_mut()
        .step_by(z.len() + 1)
        .for_each(|square| *square = *square * 1.000_001 + 1e-12);
    let factor = DenseCholesky::of(&products).ok()?;
    let project = |values: &[f64]| {
        let mut products: Vec<f64> = z.iter().map(|z| dot(z, values)).collect();
        factor.whiten(&mut products);
        products
    };
    let (target, fitted): (_, Vec<_>) = (project(y), x.iter().map(|x| project(x)).collect());
    let gradient: Vec<f64> = fitted.iter().map(|column| dot(column, &target)).collect();
    let fit = |n_scales: usize| {
        let limit = |term: usize| [0.0, f64::from(term / 2 < n_scales) * LIMITS[1]];
        let limits: Vec<[f64; 2]> = (0..N_NEAR_TERMS).map(limit).collect();
        let curvature = Mat::from_fn(x.len(), x.len(), |i, j| dot(&fitted[i], &fitted[j]));
        maximize_in_box(&gradient, curvature, &limits)
    };
    let mut left = y.to_vec();
    x.iter().zip(fit(N_SCALES)).for_each(|(x, multiple)| add_scaled(&mut left, -multiple, x));
    let noise = dot(&left, &left) / y.len() as f64 + 1e-9;
    let judge = |n_scales: usize| {
        let found = fit(n_scales);
        let chi_square = dot(&found, &gradient) / noise;
        (chi_square - SCALE_COST * n_scales as f64, (found, chi_square))
    };
    let (score, best) = (1..=N_SCALES).map(judge).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.0).then_some(best)
}
