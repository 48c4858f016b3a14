//! Splits one cell's counts between itself and the sources.
//!
//! `s` and each `c_t` have gamma priors. A step shares every count out in proportion to the
//! present values, and sets each value to its posterior mean given that share. Gene `g` counts with
//! the weight `w_g`, as in a quasi-likelihood.

use super::profiles::Profiles;
use crate::math::simd::{add_scaled, dot, fill, update};
use crate::vectorized;

/// The shape of the prior of `c_t`: most cells get little, and a few get much.
pub const SHAPE: f64 = 0.7;
/// The prior's rate has a gamma prior in turn, of this shape plus 1. Under so heavy a tail, a
/// doublet or a wrong label can take as much as its counts ask for.
const TAIL: f64 = 1.5;
/// Below this distinctness the tail gets lighter, or a source that looks like the cell's type would
/// take up the cell's own noise.
const DISTINCT: f64 = 0.5;
/// Columns are padded to whole vectors.
const PADDING: usize = 16;

/// What is expected of a cell before its counts are seen.
pub struct Prior<'a> {
    pub size: f64,
    pub size_shape: f64,
    /// For each source, the mean of `c` is `first + second * s`.
    pub foreign: &'a [[f64; 2]],
    /// For each source, from [`tail`].
    pub tails: &'a [f64],
}

pub fn tail(distinctness: f64) -> f64 {
    TAIL * (DISTINCT / distinctness.clamp(0.01, DISTINCT)).powi(4)
}

/// One cell's genes with a count.
#[derive(Default)]
pub struct Mixture {
    weighted_counts: Vec<f64>,
    own: Vec<f64>,
    /// Genes by sources, by column.
    sent: Vec<f64>,
    ratios: Vec<f64>,
    cell_type: usize,
}

impl Mixture {
    pub fn load(&mut self, (genes, counts): (&[i32], &[f64]), cell_type: usize, of: &Profiles) {
        let len = genes.len().max(1).next_multiple_of(PADDING);
        let gather = |out: &mut Vec<f64>, values: &[f64], padding: f64| {
            let end = out.len() + len;
            out.extend(genes.iter().map(|&gene| values[gene as usize]));
            out.resize(end, padding);
        };
        for column in [&mut self.weighted_counts, &mut self.own, &mut self.sent] {
            column.clear();
        }
        gather(&mut self.weighted_counts, of.weights_of(cell_type), 0.0);
        self.weighted_counts.iter_mut().zip(counts).for_each(|(w, count)| *w *= count.max(0.0));
        gather(&mut self.own, of.own_of(cell_type), 1.0);
        of.sent.chunks_exact(of.n_genes).for_each(|sent| gather(&mut self.sent, sent, 0.0));
        self.ratios.resize(len, 0.0);
        self.cell_type = cell_type;
    }

    pub fn step(&mut self, of: &Profiles, prior: &Prior, size: &mut f64, foreign: &mut [f64]) {
        let Self { weighted_counts, own, sent, ratios, cell_type } = self;
        let (own_mass, sent_masses) = of.masses_of(*cell_type);
        let columns = || sent.chunks_exact(own.len());
        let before = *size;
        vectorized!({
            fill(ratios, [own], |[own]| before * own);
            columns().zip(&*foreign).for_each(|(sent, &amount)| add_scaled(ratios, amount, sent));
            update(ratios, [weighted_counts], |mean, [count]| count / mean);
            *size = (prior.size_shape + before * dot(ratios, own))
                / (prior.size_shape / prior.size + own_mass);
            let priors = prior.foreign.iter().zip(prior.tails);
            for (((amount, sent), mass), ([fixed, by_size], tail)) in
                foreign.iter_mut().zip(columns()).zip(sent_masses).zip(priors)
            {
                let mean = fixed + by_size * before;
                if mean > 0.0 {
                    let rate = (SHAPE + tail) / (*amount + mean * tail / SHAPE);
                    *amount = (SHAPE + *amount * dot(ratios, sent)) / (rate + mass);
                }
            }
        });
    }
}
