//! One gene's leak into the modeled cells, and their sizes without that gene.
//!
//! The leak is `k * ratio_i * sum_t c_it sent_tg`. `ratio` makes the sources' profiles local: it
//! compares the gene's counts in each cell's own senders with what their types lead one to expect.
//! A gene must not explain itself away, so its counts are first taken back out of `s` and `c`.

use super::links::TissueParts;
use super::mixture::SHAPE;
use super::readiness::{Columns, readiness};
use crate::data::background::{Background, BackgroundWorkspace, GeneBackground};
use crate::data::counts::{GeneRows, SparseColumns};
use crate::error::Failure;
use crate::math::simd::{add_scaled, dot, fill, ln, sum, update};
use crate::vectorized;

/// The senders of one cell, and those of a whole level, count for half at so many expected counts.
const LOCAL_PRIOR_COUNTS: f64 = 3.0;
const LEVEL_PRIOR_COUNTS: f64 = 4.0;
/// Senders also hold what the modeled cells leaked into them. At most this share is taken back out.
const LARGEST_ECHO: f64 = 0.3;
/// The share by which a leak may be off per SD of a predictor, however many cells there are.
const TILT_ERROR: f64 = 0.05;
/// Where the senders change between the sides, the leak may follow them by this share more or less.
const CHANGE_ERROR: f64 = 0.6;
/// What a type seems to express of its main source's marker may be a leak that the model misses. Up
/// to this error is then added; half of it where the gene has this share of its level in the source.
const MARKER_ERROR: f64 = 0.4;
const MARKER_LEVEL: f64 = 0.2;
/// A gene's foreign share is taken one standard error below its estimate. For a marker, with
/// under this share of its level in the source, it is taken that far above, and `k` is at least 1.
const CLEAR_MARKER_LEVEL: f64 = 0.03;
/// Taking a gene out leaves at least this share of a size or a leak.
const LEAST_SHARE: f64 = 0.02;

/// Cells are the modeled ones, all of one type, and genes are those to be fitted.
pub struct LeakInputs<'a> {
    /// Each cell's column of the counts, which is also its position in the tissue.
    pub cells: Vec<usize>,
    pub parts: TissueParts<'a>,
    /// Whether the offset is the log of `parts.sizes`, and may change with the gene.
    pub has_own_offset: bool,
    /// Each gene's share in the type and its weight, and sources by genes, its share in each source.
    pub own: &'a [f64],
    pub weights: &'a [f64],
    pub sent: &'a [f64],
    /// The weighted sum over all genes of the type's profile, then that of each source's.
    pub masses: &'a [f64],
    /// The shape of the prior that the given sizes set, or else zero.
    pub size_shape: f64,
    pub senders: Option<Senders<'a>>,
}

/// The first fields are those of [`super::Links`].
pub struct Senders<'a> {
    pub columns: Vec<usize>,
    pub weights: SparseColumns<'a>,
    pub expected: &'a [f64],
    pub returned: f64,
    pub coverage: &'a [f64],
    pub support: &'a [f64],
    /// The source that the modeled cells belong to.
    pub own_source: usize,
    /// Each cell's patch: a compact group of cells on one side of the comparison.
    pub patches: Vec<usize>,
    /// Each cell's level of each variable with which the senders may change.
    pub factors: Vec<Vec<usize>>,
    /// Each cell's side of the comparison.
    pub sides: Vec<usize>,
    pub max_share: f64,
    /// The prior SD of `k`.
    pub readiness_sd: f64,
}

pub struct GeneLeaks<'a> {
    inputs: LeakInputs<'a>,
    sizes: Vec<f64>,
    /// For each source: `c`, its sum, and about its posterior variance.
    foreign: Vec<Vec<f64>>,
    foreign_totals: Vec<f64>,
    variances: Vec<Vec<f64>>,
    neighbors: Option<Neighbors>,
}

struct Neighbors {
    /// The genes' counts in the senders.
    counts: GeneRows,
    mean_support: f64,
    /// Each cell's weight in a foreign share: the square of its own share of all its transcripts, as
    /// in the information of a fit. Doublets and wrong labels then exclude no gene.
    purity: Vec<f64>,
}

impl<'a> GeneLeaks<'a> {
    /// `genes` are rows of `counts`. Runs on the current thread pool.
    pub fn new(inputs: LeakInputs<'a>, counts: SparseColumns, genes: &[usize]) -> Self {
        let (cells, parts, n_sources) = (&inputs.cells, inputs.parts, inputs.masses.len() - 1);
        let column =
            |source| cells.iter().map(|cell| parts.foreign[cell * n_sources + source]).collect();
        let foreign: Vec<Vec<f64>> = (0..n_sources).map(column).collect();
        let variance = |(column, mass): (&Vec<f64>, &f64)| {
            column.iter().map(|c| c * c / (SHAPE + c * mass)).collect()
        };
        let neighbors = inputs.senders.as_ref().map(|senders| {
            let purity = |&cell: &usize| {
                let foreign: f64 = parts.foreign[cell * n_sources..][..n_sources].iter().sum();
                (parts.sizes[cell] / (parts.sizes[cell] + foreign).max(1e-9)).powi(2)
            };
            Neighbors {
                purity: cells.iter().map(purity).collect(),
                counts: GeneRows::gather(counts, genes, &senders.columns),
                mean_support: dot(senders.support, senders.coverage)
                    / sum(senders.coverage).max(1e-9),
            }
        });
        Self {
            sizes: cells.iter().map(|&cell| parts.sizes[cell].max(1e-9)).collect(),
            foreign_totals: foreign.iter().map(|column| sum(column)).collect(),
            variances: foreign.iter().zip(&inputs.masses[1..]).map(variance).collect(),
            foreign,
            neighbors,
            inputs,
        }
    }

    fn sent(&self, gene: usize) -> &[f64] {
        &self.inputs.sent[gene * self.foreign.len()..][..self.foreign.len()]
    }
}

impl Background for GeneLeaks<'_> {
    fn n_summaries(&self) -> usize {
        if self.neighbors.is_some() { 2 } else { 0 }
    }

    fn workspace(&self) -> Box<dyn BackgroundWorkspace + '_> {
        let per_cell = || vec![0.0; self.sizes.len()];
        Box::new(Workspace {
            shared: self,
            sizes: per_cell(),
            scratch: std::array::from_fn(|_| per_cell()),
            patch_sums: vec![
                [0.0; 3];
                self.inputs
                    .senders
                    .as_ref()
                    .map_or(0, |senders| n_codes(&senders.patches))
            ],
        })
    }
}

struct Workspace<'a> {
    shared: &'a GeneLeaks<'a>,
    sizes: Vec<f64>,
    scratch: [Vec<f64>; 4],
    patch_sums: Vec<[f64; 3]>,
}

impl BackgroundWorkspace for Workspace<'_> {
    /// The summary is the foreign share of the gene's counts, and the source that sends most.
    fn fill(
        &mut self,
        gene: usize,
        counts: &[f64],
        out: &mut GeneBackground,
    ) -> Result<(), Failure> {
        let shared = self.shared;
        self.leave_out(gene, counts, &mut out.leak);
        if shared.inputs.has_own_offset {
            vectorized!(fill(&mut out.offset, [&self.sizes], |[size]| ln(size)));
        }
        let (Some(senders), Some(near)) = (&shared.inputs.senders, &shared.neighbors) else {
            return Ok(());
        };
        let total = vectorized!(sum(counts));
        if total <= 0.0 || vectorized!(sum(&out.leak)) <= 0.0 {
            out.leak.fill(0.0);
            out.summary = vec![0.0, f64::NAN];
            return Ok(());
        }
        let sender_variance = self.follow_levels(gene, counts, senders, near, &mut out.leak);
        let columns =
            Columns { counts, sizes: &self.sizes, leak: &out.leak, patches: &senders.patches };
        let (k, error) = readiness(&columns, senders.readiness_sd, &mut self.patch_sums);
        self.follow_own_senders(senders, k, &mut out.leak);

        let sent = shared.sent(gene).iter().zip(&shared.foreign_totals).map(|(p, c)| p * c);
        let source = sent.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at);
        let relative_level = shared.inputs.own[gene] / shared.sent(gene)[source];
        let like_marker = |level: f64, power| 1.0 / (1.0 + (relative_level / level).powi(power));
        let (doubt, is_marker) = (error.min(1.0), like_marker(CLEAR_MARKER_LEVEL, 4));
        let scale = (1.0 - is_marker) * (1.0 - doubt) + is_marker * (1.0 + doubt).max(1.0 / k);
        let share = foreign_share(counts, &out.leak, scale, &near.purity, senders);
        out.summary = vec![share, source as f64 + 1.0];
        if share > senders.max_share {
            return Err(Failure::Leakage);
        }
        // Something must be left for the cells' own mean to fit.
        let room = (0.95 * total / vectorized!(sum(&out.leak))).min(1.0);
        out.leak.iter_mut().for_each(|leak| *leak *= room);
        out.level_sd = error;
        let of_marker = MARKER_ERROR * like_marker(MARKER_LEVEL, 4);
        out.tilt_sd = (TILT_ERROR.powi(2) + of_marker.powi(2) + sender_variance).sqrt();
        Ok(())
    }
}

impl Workspace<'_> {
    /// Sets `sizes` and `leak` to what the other genes alone say. A count above its mean raised each
    /// part by the part's variance times its share of the gene; `leverage` is what that adds up to.
    fn leave_out(&mut self, gene: usize, counts: &[f64], leak: &mut [f64]) {
        let GeneLeaks { inputs, sizes, foreign, variances, .. } = self.shared;
        let (own, weight, mass) =
            (inputs.own[gene], inputs.weights[gene], inputs.masses[0].max(1e-9));
        let [doubt, pull, ..] = &mut self.scratch;
        // The variance of a size, over that size.
        let size_doubt = |size: f64| size / (inputs.size_shape + size * mass);
        vectorized!({
            leak.fill(0.0);
            doubt.fill(0.0);
            for ((foreign, variances), &sent) in
                foreign.iter().zip(variances).zip(self.shared.sent(gene))
            {
                add_scaled(leak, sent, foreign);
                add_scaled(doubt, sent * sent, variances);
            }
            fill(pull, [counts, sizes, leak, doubt], |[count, size, leak, doubt]| {
                let mean = own * size + leak;
                let leverage = weight * (own * own * size * size_doubt(size) + doubt) / mean;
                weight * (count.max(0.0) / mean - 1.0) / (1.0 - leverage).max(0.5)
            });
            fill(&mut self.sizes, [sizes, pull], |[size, pull]| {
                size * (1.0 - pull * own * size_doubt(size)).max(LEAST_SHARE)
            });
            update(leak, [pull, doubt], |leak, [pull, doubt]| {
                (leak - pull * doubt).max(LEAST_SHARE * leak)
            });
        });
    }

    /// Scales `leak` by how the senders differ between the levels of each variable. Leaves their
    /// observed and their expected counts in `scratch`, and returns the variance of the scaling's error.
    fn follow_levels(
        &mut self,
        gene: usize,
        counts: &[f64],
        senders: &Senders,
        near: &Neighbors,
        leak: &mut [f64],
    ) -> f64 {
        let (sent, [seen, expected, ratios, own_means]) =
            (self.shared.sent(gene), &mut self.scratch);
        seen.fill(0.0);
        for (sender, count) in near.counts.gene(gene).iter().filter(|&(_, count)| count > 0.0) {
            let (cells, weights) = senders.weights.column(sender);
            cells
                .iter()
                .zip(weights)
                .for_each(|(&cell, weight)| seen[cell as usize] += weight * count);
        }
        expected.fill(0.0);
        for (column, &share) in senders.expected.chunks_exact(leak.len()).zip(sent) {
            vectorized!(add_scaled(expected, share, column));
        }
        let own = self.shared.inputs.own[gene];
        vectorized!(fill(own_means, [&self.sizes, leak], |[size, leak]| own * size + leak));
        let [all_seen, all_expected, own_total, own_expected] =
            vectorized!([sum(seen), sum(expected), sum(counts), sum(own_means)]);
        let echo = (senders.returned * sent[senders.own_source] / all_expected).min(LARGEST_ECHO);
        let prior = LEVEL_PRIOR_COUNTS / near.mean_support.max(1e-9);
        let overall = (all_seen + prior) / (all_expected + prior);
        ratios.fill(overall);
        vectorized!({
            update(expected, [], |expected, []| expected * overall);
            update(own_means, [], |mean, []| mean * own_total / own_expected);
        });
        for codes in &senders.factors {
            let mut sums = vec![[prior, prior, 1.0, 1.0]; n_codes(codes)];
            for (cell, &code) in codes.iter().enumerate() {
                let values = [seen[cell], expected[cell], counts[cell], own_means[cell]];
                add_scaled(&mut sums[code], 1.0, &values);
            }
            let by_level: Vec<[f64; 3]> =
                sums.iter().map(|sums| level_ratios(sums, echo)).collect();
            for (cell, &code) in codes.iter().enumerate() {
                expected[cell] *= by_level[code][0];
                own_means[cell] *= by_level[code][1];
                ratios[cell] *= by_level[code][2];
            }
        }
        vectorized!(update(leak, [ratios], |leak, [ratio]| leak * ratio));
        let of_counts = 1.0 / (LEVEL_PRIOR_COUNTS + all_seen * near.mean_support / 2.0);
        of_counts + CHANGE_ERROR.powi(2) * variance_between(ratios, &senders.sides)
    }

    /// Scales `leak` by `k`, and by the posterior mean of the level in each cell's own senders.
    fn follow_own_senders(&self, senders: &Senders, k: f64, leak: &mut [f64]) {
        let ([seen, expected, ..], Senders { coverage, support, .. }) = (&self.scratch, senders);
        vectorized!(update(
            leak,
            [seen, expected, coverage, support],
            |leak, [seen, due, cover, per]| {
                k * leak * (1.0 + cover * per * (seen - due) / (per * due + LOCAL_PRIOR_COUNTS))
            }
        ));
    }
}

/// In one level, the ratios of observed to expected counts in the senders and in the modeled cells,
/// and of the senders' own part. `echo` is the share of their counts that the modeled cells sent.
/// Only a change beyond two Poisson errors is taken out, or the cells' noise would enter their leak.
fn level_ratios(&[seen, expected, counts, mean]: &[f64; 4], echo: f64) -> [f64; 3] {
    let (in_senders, change) = (seen / expected, counts.max(1.0) / mean.max(1.0) - 1.0);
    let clear = change * (1.0 - 4.0 / (mean * change * change)).max(0.0);
    let own_part = (in_senders - echo * (1.0 + clear)) / (1.0 - echo);
    [in_senders, 1.0 + change, own_part.max(in_senders * in_senders.min(0.5))]
}

/// The foreign share of a gene's counts, or that on one side if it alone is past the limit. A side's
/// counts are taken at the upper end of their error, so that a few do not exclude a gene by chance.
fn foreign_share(
    counts: &[f64],
    leak: &[f64],
    scale: f64,
    purity: &[f64],
    senders: &Senders,
) -> f64 {
    let mut sides = vec![[0.0; 2]; n_codes(&senders.sides)];
    for (((count, leak), weight), &side) in counts.iter().zip(leak).zip(purity).zip(&senders.sides)
    {
        sides[side][0] += weight * count.max(0.0);
        sides[side][1] += weight * scale * leak;
    }
    let [count, leak] = [0, 1].map(|part| sides.iter().map(|side| side[part]).sum::<f64>());
    let of_side = |&[count, leak]: &[f64; 2]| leak / (count + 1.0 + 2.0 * (count + 1.0).sqrt());
    let (overall, worst) = (leak / count, sides.iter().map(of_side).fold(0.0, f64::max));
    let is_one_sided = overall <= senders.max_share && worst > senders.max_share;
    if is_one_sided { worst.min(1.0) } else { overall.min(1.0) }
}

/// The variance over cells of the log of their group's mean.
fn variance_between(values: &[f64], groups: &[usize]) -> f64 {
    let mut sums = vec![[0.0; 2]; n_codes(groups)];
    values
        .iter()
        .zip(groups)
        .for_each(|(value, &group)| add_scaled(&mut sums[group], 1.0, &[*value, 1.0]));
    let moment = |power| {
        let terms = sums.iter().map(|[sum, n]| n * (sum / n).ln().powi(power));
        terms.sum::<f64>() / values.len() as f64
    };
    (moment(2) - moment(1).powi(2)).max(0.0)
}

fn n_codes(codes: &[usize]) -> usize {
    codes.iter().max().map_or(0, |last| last + 1)
}
