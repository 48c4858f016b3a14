//! How many foreign transcripts a cell is expected to hold, given its surroundings.
//!
//! For a cell of type `a` and own size `s`, and the source `t`, the mean of `c` is
//!
//! `level_at * (near_at * sum_b contact_tb (k_b + k'_b s) + far_at * (f + f' s))`
//!
//! The first part comes from neighbors, at the scales `b`. The second is a background, which also
//! covers senders that are out of the plane or were not given. `level` is a product with a factor
//! for each variable, so that shrinking `c` toward its mean leaves no bias along a predictor.

use super::contacts::{ByScale, N_SCALES};
use super::{Cells, Parts, Shape};

/// The shares of a cell's transcripts that neighbors and the background are taken to send, at first.
const FIRST_SHARES: [f64; 2] = [0.15, 0.05];
/// A multiplier is pulled toward 1 with this share of its cells' leak, and so many transcripts more.
/// Counts that tell the source from the receiver outweigh that; those of a look-alike do not.
const PULL: [f64; 2] = [0.02, 5.0];
/// A cell counts with at most this multiple of its mean, and so many transcripts more.
const CAP: [f64; 2] = [8.0, 5.0];
/// A cell's prior means are these shares of the fitted ones, near and far. A low level of another type's
/// markers may be the type's own, and without a discount nothing would undo a leak that explains it too.
const DISCOUNT: [f64; 2] = [0.9, 0.5];
pub const N_NEAR_TERMS: usize = 2 * N_SCALES;
const N_TERMS: usize = N_NEAR_TERMS + 2;

/// Multipliers have an element for each source within each type.
pub struct Rates {
    /// `k` and `k'` of each scale, then `f` and `f'`.
    pub kernel: Vec<f64>,
    pub near: Vec<f64>,
    pub far: Vec<f64>,
    /// For each variable, the multipliers of one level after another.
    pub levels: Vec<Vec<f64>>,
}

/// The cells from which rates are learned.
pub struct Evidence<'a> {
    pub shape: &'a Shape,
    pub cells: &'a Cells<'a>,
    /// Sources by cells.
    pub contacts: &'a [ByScale],
    /// Each source's share of the tissue's transcripts.
    pub abundances: &'a [f64],
}

/// One source in one cell.
struct Entry {
    cell: usize,
    /// The position of its multipliers.
    pair: usize,
    /// The part of the mean that each element of `kernel` gives.
    terms: [f64; N_TERMS],
    mean: f64,
    /// The capped `c` over the mean.
    ratio: f64,
}

impl Rates {
    /// Rates at which a typical cell, if all its neighbors were of other types, got `FIRST_SHARES`.
    pub fn first(evidence: &Evidence, sizes: &[f64]) -> Self {
        let Evidence { shape, contacts, abundances, .. } = evidence;
        let n_pairs = shape.n_types() * shape.n_sources;
        let mean_size = sizes.iter().sum::<f64>() / sizes.len() as f64;
        let mean_contact = |scale: usize| {
            let total: f64 = contacts.iter().map(|contact| contact[scale]).sum();
            (total / sizes.len() as f64).max(0.1 * mean_size)
        };
        let amounts = (0..N_SCALES)
            .map(|scale| FIRST_SHARES[0] / N_SCALES as f64 / mean_contact(scale))
            .chain([FIRST_SHARES[1]]);
        let far = |pair: usize| {
            let (cell_type, source) = (pair / shape.n_sources, pair % shape.n_sources);
            f64::from(shape.source_of_type[cell_type] != source) * abundances[source]
        };
        Self {
            kernel: amounts.flat_map(|amount| [0.5 * amount * mean_size, 0.5 * amount]).collect(),
            near: vec![1.0; n_pairs],
            far: (0..n_pairs).map(far).collect(),
            levels: shape.n_levels.iter().map(|n_levels| vec![1.0; n_levels * n_pairs]).collect(),
        }
    }

    /// Sets the two coefficients of each source's mean in one of `cells`: `first + second * s`. Where
    /// sizes are known, the totals measure the leak, and a discount would leave some of it in.
    pub fn expect(
        &self,
        cells: &Cells,
        cell: usize,
        contacts: &[ByScale],
        knows_sizes: bool,
        out: &mut [[f64; 2]],
    ) {
        let shares = if knows_sizes { [1.0; 2] } else { DISCOUNT };
        for (source, (mean, contact)) in out.iter_mut().zip(contacts).enumerate() {
            let terms =
                self.terms(cells, cell, cells.types[cell] * contacts.len() + source, contact);
            let (near, far) = terms.split_at(N_NEAR_TERMS);
            *mean = [0, 1].map(|first| {
                shares[0] * near[first..].iter().step_by(2).sum::<f64>() + shares[1] * far[first]
            });
        }
    }

    /// Odd terms are still to be multiplied by the size.
    fn terms(&self, cells: &Cells, cell: usize, pair: usize, contact: &ByScale) -> [f64; N_TERMS] {
        let factors = self.levels.iter().zip(&cells.factors);
        let level: f64 =
            factors.map(|(of, codes)| of[codes[cell] * self.near.len() + pair]).product();
        std::array::from_fn(|term| {
            let amount = contact.get(term / 2).map_or(self.far[pair], |c| self.near[pair] * c);
            level * amount * self.kernel[term]
        })
    }

    /// One round of EM for the Poisson regression of `c` on the surroundings.
    pub fn update(&mut self, evidence: &Evidence, parts: &Parts) {
        let Evidence { shape, cells, abundances, .. } = evidence;
        let n_pairs = self.near.len();
        let mut of_terms = [Sums::default(); N_TERMS];
        self.visit(evidence, parts, |entry| {
            of_terms.iter_mut().zip(entry.terms).for_each(|(sums, part)| sums.add(part, entry));
        });
        for (value, sums) in self.kernel.iter_mut().zip(of_terms) {
            *value *= (sums.seen + 1e-9) / (sums.expected + 1e-9);
        }

        let mut of_pairs = vec![[Sums::default(); 2]; n_pairs];
        self.visit(evidence, parts, |entry| {
            let far = entry.terms[N_NEAR_TERMS..].iter().sum();
            of_pairs[entry.pair][0].add(entry.mean - far, entry);
            of_pairs[entry.pair][1].add(far, entry);
        });
        for (pair, [near, far]) in of_pairs.into_iter().enumerate() {
            self.near[pair] = near.multiplier(self.near[pair]);
            let abundance = abundances[pair % shape.n_sources];
            if self.far[pair] > 0.0 {
                self.far[pair] = abundance * far.multiplier(self.far[pair] / abundance);
            }
        }

        for (factor, codes) in cells.factors.iter().enumerate() {
            let mut of_levels = vec![Sums::default(); self.levels[factor].len()];
            self.visit(evidence, parts, |entry| {
                of_levels[codes[entry.cell] * n_pairs + entry.pair].add(entry.mean, entry);
            });
            for (value, sums) in self.levels[factor].iter_mut().zip(of_levels) {
                *value = sums.multiplier(*value);
            }
        }
    }

    fn visit(&self, evidence: &Evidence, parts: &Parts, mut visit: impl FnMut(&Entry)) {
        let Evidence { shape, cells, contacts, .. } = evidence;
        for (cell, size) in parts.sizes.iter().enumerate() {
            for source in 0..shape.n_sources {
                let (at, pair) =
                    [cell, cells.types[cell]].map(|k| k * shape.n_sources + source).into();
                let mut terms = self.terms(cells, cell, pair, &contacts[at]);
                terms.iter_mut().skip(1).step_by(2).for_each(|term| *term *= size);
                let mean: f64 = terms.iter().sum();
                if mean > 0.0 {
                    let ratio = parts.foreign[at].min(CAP[0] * mean + CAP[1]) / mean;
                    visit(&Entry { cell, pair, terms, mean, ratio });
                }
            }
        }
    }
}

/// The transcripts that fell to one part of the mean, and that part.
#[derive(Clone, Copy, Default)]
struct Sums {
    seen: f64,
    expected: f64,
}

impl Sums {
    fn add(&mut self, part: f64, entry: &Entry) {
        self.seen += part * entry.ratio;
        self.expected += part;
    }

    /// The new value of the part's multiplier, which was `before`.
    fn multiplier(self, before: f64) -> f64 {
        let base = self.expected / before;
        let pull = PULL[0] * base + PULL[1];
        (self.seen + pull) / (base + pull)
    }
}
