//! The leakage covariate: how much of a gene's counts in each cell came from neighbors of other types.
//!
//! For each gene, `y ~ Poisson(own + leak)`, where `own = N exp(x'b)` follows the user's predictors
//! and `leak = sum_k a_k l_k` with `a >= 0`. The lags `l_k` are those of [`super::lags`].
//!
//! The fit starts from one lag of typical shape, and another joins only if the data call for it.
//! Left free, the many lags would fit noise, always upward, and take it from the effect of any
//! predictor that goes with nearness to the senders.
//!
//! The covariate is `log(1 + leak / (N r))`, with one own rate `r` for all cells. Dividing by each
//! cell's fitted `own` would put the estimate of `b` into the covariate, and the fit that then tests
//! `b` would understate its error.
//!
//! A field that all types share raises a cell and its neighbors together, without any leak. Taken
//! for one, it would make a false effect wherever a niche has brighter neighbors. So the gene's local
//! levels are further predictors of `own`, and are projected out of the covariate. The model's slope
//! then comes from which cells are next to which, and from single bright ones.

use super::counts::{GeneRow, SparseColumns};
use super::lags::{LagSums, Lags, N_LAGS, adjacent_lags};
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::{add_scaled, dot, exp, fill, ln, ln_1p, sum, sum_by};
use crate::vectorized;

/// The score, in standard errors, at which a lag joins the fit. Noise seldom lifts one so high.
const ENTRY_SCORE: f64 = 3.2;
const MAX_ENTRIES: usize = 6;
const MAX_STEPS: usize = 30;
/// Scoring ends when a step gains less log-likelihood than this.
const TOLERANCE: f64 = 0.01;
/// Where no leak is found, the typical one is put at this share of the counts. The model then gives
/// it a slope of either sign; adjusting only the genes whose noise looks like a leak would bias them.
const LEAST_LEAK: f64 = 0.01;
/// Added to the diagonal, as a share of it: lags can be identical, as when library sizes are equal.
const RIDGE: f64 = 1e-6;

pub struct LeakageInputs<'a> {
    /// Modeled cells x columns of the counts: the distance to each neighbor of another type, in
    /// median spacings of the cells.
    pub distances: SparseColumns<'a>,
    /// The type of each sender, which is a column with an entry in `distances`.
    pub sender_types: Vec<usize>,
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
    lags: Lags<'a>,
    design: &'a [f64],
    log_link: bool,
    /// Library sizes with mean 1.
    exposure: Vec<f64>,
    /// The design's mean cross products, which are the curvature of the penalty on `b`.
    penalty: Vec<f64>,
}

#[derive(Default)]
pub struct LeakageWorkspace {
    sums: LagSums,
    response: Vec<f64>,
    /// The lags in the fit, by column, the typical one first; and their coefficients `a`.
    chosen: Vec<f64>,
    amounts: Vec<f64>,
    /// The present fit and a trial.
    fits: [Fit; 2],
    /// Cells x parameters: the derivatives of the mean, over its square root.
    slopes: Vec<f64>,
    /// One over the square root of the mean, and the Pearson residuals.
    root: Vec<f64>,
    residuals: Vec<f64>,
}

impl LeakageWorkspace {
    fn choose(&mut self, lag: usize, exposure: &[f64]) {
        self.chosen.extend(self.sums.lag(lag, exposure));
        self.amounts.push(0.0);
    }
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
        let LeakageInputs { distances, sender_types, scale, design, offset, log_link } = inputs;
        let largest = offset.iter().copied().fold(f64::MIN, f64::max);
        let mut exposure: Vec<f64> =
            offset.iter().map(|offset| (offset - largest).max(-50.0).exp()).collect();
        let mean = exposure.iter().sum::<f64>() / exposure.len() as f64;
        exposure.iter_mut().for_each(|size| *size /= mean);
        let mut penalty = cross_products(design, exposure.len());
        penalty.iter_mut().for_each(|entry| *entry /= exposure.len() as f64);
        Self {
            lags: Lags::new(distances, sender_types, scale),
            design,
            log_link,
            exposure,
            penalty,
        }
    }

    /// The columns of the counts whose expression `fill` needs.
    pub fn senders(&self) -> &[usize] {
        self.lags.senders()
    }

    /// `expression` is the gene's counts in the senders. Negative values count as zero.
    /// Returns what the uncertainty of the leak's shape adds to the covariance of `b`.
    pub fn fill(
        &self,
        expression: GeneRow,
        response: &[f64],
        work: &mut LeakageWorkspace,
        column: &mut [f64],
    ) -> Vec<f64> {
        let n = response.len();
        work.response.clear();
        work.response.extend(response.iter().map(|count| count.max(0.0)));
        let rate = vectorized!(sum(&work.response)) / n as f64;
        if rate == 0.0 || expression.cells.is_empty() {
            column.fill(0.0);
            return Vec::new();
        }
        self.lags.sum(expression, rate, &mut work.sums);
        work.chosen.clear();
        work.chosen.extend(work.sums.typical(&self.exposure));
        // If no cell with counts has a sender nearby, the model's slope would be minus infinity.
        let is_informative = vectorized!(dot(&work.chosen, &work.response)) > 0.0;
        self.standardize_levels(&mut work.sums.local_levels);
        self.fit(rate, work);
        let added_covariance = self.shape_covariance(rate, work).unwrap_or_default();

        let Fit { own, leak, .. } = &mut work.fits[0];
        let own_total = vectorized!(sum(own));
        if is_informative && work.amounts[1..].iter().all(|&amount| amount == 0.0) {
            let typical = &work.chosen[..n];
            let least = LEAST_LEAK * own_total / vectorized!(sum(typical));
            vectorized!(add_scaled(leak, (least - work.amounts[0]).max(0.0), typical));
        }
        let (own_rate, columns) = (own_total / n as f64, [&leak[..], &self.exposure]);
        if self.log_link {
            vectorized!(fill(column, columns, |[leak, size]| ln_1p(leak / (size * own_rate))));
        } else {
            vectorized!(fill(column, columns, |[leak, size]| leak / (size * own_rate)));
        }
        project_out(column, &work.sums.local_levels);
        added_covariance
    }

    /// The model has one slope for the whole leak. This is the covariance of `b` with a slope for
    /// each chosen lag and the runner-up, less that with one for their sum. `None` without a leak.
    fn shape_covariance(&self, rate: f64, work: &mut LeakageWorkspace) -> Option<Vec<f64>> {
        work.amounts.iter().find(|&&amount| amount > 0.0)?;
        let n = self.exposure.len();
        let (n_design, n_predictors) = (self.design.len() / n, self.predictors(&work.sums).len());
        let design_block = |work: &LeakageWorkspace| -> Option<Vec<f64>> {
            let information = self.information(&work.slopes, &work.sums);
            let inverse = DenseCholesky::of(&information).ok()?.inverse();
            let columns = inverse.chunks_exact(inverse.len().isqrt()).take(n_design);
            Some(columns.flat_map(|column| &column[..n_design]).copied().collect())
        };
        self.linearize(work);
        let free = design_block(work)?;
        work.slopes.truncate(n_predictors * n);
        work.slopes
            .extend(work.fits[0].leak.iter().zip(&work.root).map(|(leak, root)| leak * root));
        let tied = design_block(work)?;
        let dispersion = vectorized!(dot(&work.residuals, &work.residuals)) / n as f64;
        let scale = dispersion * if self.log_link { 1.0 } else { rate * rate };
        Some(free.iter().zip(tied).map(|(free, tied)| scale * (free - tied)).collect())
    }

    /// Replaces each column by what the design and the columns before it do not explain, at a mean
    /// square of 1. A column of which nothing is left is removed.
    fn standardize_levels(&self, levels: &mut Vec<f64>) {
        let n = self.exposure.len();
        let Ok(factor) = DenseCholesky::of(&self.penalty) else { return levels.clear() };
        let mut n_done = 0;
        while n_done < levels.len() {
            let (done, rest) = levels.split_at_mut(n_done);
            let level = &mut rest[..n];
            let mean_product = |predictor: &[f64]| vectorized!(dot(predictor, level)) / n as f64;
            let mut slopes: Vec<f64> = self.design.chunks_exact(n).map(mean_product).collect();
            factor.solve(&mut slopes);
            for (predictor, slope) in self.design.chunks_exact(n).zip(slopes) {
                vectorized!(add_scaled(level, -slope, predictor));
            }
            project_out(level, done);
            let size = (vectorized!(dot(level, level)) / n as f64).sqrt();
            if size > 1e-6 {
                level.iter_mut().for_each(|value| *value /= size);
                n_done += n;
            } else {
                levels.drain(n_done..n_done + n);
            }
        }
    }

    /// The predictors of `own`: the design, and the local levels that vary.
    fn predictors<'s>(&'s self, sums: &'s LagSums) -> Vec<&'s [f64]> {
        let n = self.exposure.len();
        self.design.chunks_exact(n).chain(sums.local_levels.chunks_exact(n)).collect()
    }

    /// Forward selection, from the typical lag in `work.chosen`. The runner-up comes last, at zero.
    fn fit(&self, rate: f64, work: &mut LeakageWorkspace) {
        let vectors =
            work.fits.iter_mut().flat_map(|fit| [&mut fit.shift, &mut fit.own, &mut fit.leak]);
        for vector in vectors.chain([&mut work.root, &mut work.residuals]) {
            vector.clear();
            vector.resize(self.exposure.len(), 0.0);
        }
        work.amounts = vec![0.0];
        self.evaluate(rate, &work.response, &mut work.fits[0]);
        self.maximize(rate, work);
        for _ in 0..MAX_ENTRIES {
            let Some((lag, score)) = self.missing_lag(work) else { return };
            work.choose(lag, &self.exposure);
            if score <= ENTRY_SCORE {
                return;
            }
            // The true reach lies between knots, and to round it to one would move `b` by about an SE.
            adjacent_lags(lag).for_each(|adjacent| work.choose(adjacent, &self.exposure));
            self.maximize(rate, work);
        }
    }

    /// Fisher scoring over the design and the chosen lags. A weak penalty, half the mean of
    /// `(x'b)^2`, keeps `own` positive in a level without counts.
    fn maximize(&self, rate: f64, work: &mut LeakageWorkspace) {
        let n = self.exposure.len();
        let n_predictors = self.predictors(&work.sums).len();
        for _ in 0..MAX_STEPS {
            let (in_play, gradient) = self.linearize(work);
            let LeakageWorkspace {
                sums,
                response,
                chosen,
                amounts,
                fits: [fit, trial],
                slopes,
                ..
            } = work;
            let mut floors = vec![f64::NEG_INFINITY; n_predictors];
            floors.extend(in_play.iter().map(|&lag| -amounts[lag]));
            let Some(mut step) = bounded_step(&self.information(slopes, sums), &gradient, &floors)
            else {
                return;
            };
            let mut halvings = 0..10;
            *amounts = loop {
                let mut moved = amounts.clone();
                for (&lag, change) in in_play.iter().zip(&step[n_predictors..]) {
                    moved[lag] = (moved[lag] + change).max(0.0);
                }
                trial.shift.copy_from_slice(&fit.shift);
                for (predictor, &change) in self.predictors(sums).iter().zip(&step) {
                    vectorized!(add_scaled(&mut trial.shift, change, predictor));
                }
                // `leak` is rebuilt from the amounts, so that it is exactly zero where they are.
                trial.leak.fill(0.0);
                for (lag, &amount) in chosen.chunks_exact(n).zip(&moved) {
                    vectorized!(add_scaled(&mut trial.leak, amount, lag));
                }
                self.evaluate(rate, response, trial);
                if trial.objective >= fit.objective - 1e-9 * fit.objective.abs() {
                    break moved;
                }
                if halvings.next().is_none() {
                    return;
                }
                step.iter_mut().for_each(|change| *change /= 2.0);
            };
            std::mem::swap(fit, trial);
            if fit.objective - trial.objective < TOLERANCE {
                return;
            }
        }
    }

    /// Sets `root`, `residuals` and `slopes` at the present fit. Returns the chosen lags that are in
    /// play, being above zero or pulled upward, and the gradient over the design and those.
    fn linearize(&self, work: &mut LeakageWorkspace) -> (Vec<usize>, Vec<f64>) {
        let n = self.exposure.len();
        let LeakageWorkspace {
            sums, response, chosen, amounts, fits, slopes, root, residuals, ..
        } = work;
        let Fit { own, leak, shift, .. } = &fits[0];
        vectorized!(fill(root, [own, leak], |[own, leak]| 1.0 / (own + leak).sqrt()));
        vectorized!(fill(residuals, [response, root], |[count, root]| count * root - 1.0 / root));

        let predictors = self.predictors(sums);
        slopes.resize(predictors.len() * n + chosen.len(), 0.0);
        let (mut in_play, mut gradient) = (Vec::new(), Vec::new());
        for (slope, x) in slopes.chunks_exact_mut(n).zip(predictors) {
            vectorized!(fill(slope, [x, own, root], |[x, own, root]| x * own * root));
            gradient.push(vectorized!(dot(slope, residuals) - dot(x, shift) / n as f64));
        }
        for (lag, values) in chosen.chunks_exact(n).enumerate() {
            let slope = &mut slopes[gradient.len() * n..][..n];
            vectorized!(fill(slope, [values, root], |[value, root]| value * root));
            let score = vectorized!(dot(slope, residuals));
            if amounts[lag] > 0.0 || score > 0.0 {
                in_play.push(lag);
                gradient.push(score);
            }
        }
        slopes.truncate(gradient.len() * n);
        (in_play, gradient)
    }

    /// The lag with the largest score test, given the parameters in the fit, and that test.
    fn missing_lag(&self, work: &mut LeakageWorkspace) -> Option<(usize, f64)> {
        let n = self.exposure.len();
        let (_, mut gradient) = self.linearize(work);
        let information = DenseCholesky::of(&self.information(&work.slopes, &work.sums)).ok()?;
        information.whiten(&mut gradient);
        let columns: Vec<&[f64]> =
            work.slopes.chunks_exact(n).chain([&work.residuals[..]]).collect();
        let (products, squares) = work.sums.products(&self.exposure, &work.root, &columns);
        let dispersion = vectorized!(dot(&work.residuals, &work.residuals)) / n as f64;

        let statistic = |lag: usize| {
            let mut shared: Vec<f64> = products.iter().map(|products| products[lag]).collect();
            let score = shared.pop()?;
            information.whiten(&mut shared);
            let variance = squares[lag] - dot(&shared, &shared);
            (variance > 100.0 * RIDGE * squares[lag])
                .then(|| (score - dot(&shared, &gradient)) / (variance * dispersion).sqrt())
        };
        // Of lags that tie but for rounding, the first wins.
        let mut best = (None, 0.0);
        for lag in 0..N_LAGS {
            if let Some(statistic) = statistic(lag).filter(|&statistic| statistic > best.1 + 1e-6) {
                best = (Some(lag), statistic);
            }
        }
        Some((best.0?, best.1))
    }

    /// Sets `own` and the penalized log-likelihood from `shift` and `leak`.
    fn evaluate(&self, rate: f64, response: &[f64], fit: &mut Fit) {
        let own = |[shift, size]: [f64; 2]| rate * size * exp(shift.clamp(-100.0, 100.0));
        vectorized!(fill(&mut fit.own, [&fit.shift, &self.exposure], own));
        let term = |[count, own, leak]: [f64; 3]| count * ln(own + leak) - (own + leak);
        let penalty = vectorized!(dot(&fit.shift, &fit.shift)) / (2.0 * response.len() as f64);
        fit.objective = vectorized!(sum_by([response, &fit.own, &fit.leak], term)) - penalty;
    }

    /// The expected information, with the penalty's share and the ridge, by column.
    fn information(&self, slopes: &[f64], sums: &LagSums) -> Vec<f64> {
        let mut information = cross_products(slopes, self.exposure.len());
        let size = information.len().isqrt();
        let n_predictors = self.penalty.len().isqrt().max(1);
        for (entry, penalty) in self.penalty.iter().enumerate() {
            information[entry / n_predictors * size + entry % n_predictors] += penalty;
        }
        for level in n_predictors..self.predictors(sums).len() {
            information[level * (size + 1)] += 1.0;
        }
        information.iter_mut().step_by(size + 1).for_each(|entry| *entry *= 1.0 + RIDGE);
        information
    }
}

/// Takes out of `column` its regression on `basis`: orthogonal columns with a mean square of 1.
fn project_out(column: &mut [f64], basis: &[f64]) {
    for other in basis.chunks_exact(column.len()) {
        vectorized!(add_scaled(column, -dot(column, other) / other.len() as f64, other));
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

/// A step `d >= floors` that raises `g'd - d'Hd / 2`. As in Lawson and Hanson's method, it moves toward
/// the Newton step until a parameter meets its floor, holds that one there, and aims again.
fn bounded_step(information: &[f64], gradient: &[f64], floors: &[f64]) -> Option<Vec<f64>> {
    let size = gradient.len();
    let entry = |a: usize, b: usize| information[a * size + b];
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
