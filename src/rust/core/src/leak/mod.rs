//! Transcripts that leak between cells, and each cell's own size, measured from all genes.
//!
//! A cell `i` of type `a` is a mixture, `y_ig ~ Poisson(s_i own_ag + sum_t c_it sent_tg)`: `s_i` of
//! its transcripts are its own, and `c_it` came from cells of the *source* `t`. A source is a cell
//! type, or several that look alike. [`learn`] finds the profiles, and the rates at which neighbors
//! leak; [`unmix`] finds `s` and `c` of any cell; [`GeneLeaks`] gives one gene's leak to its fit.
//! Without sources, the same steps give sizes that a few changing genes cannot bend.

mod contacts;
mod excess;
mod gene;
mod given;
mod learn;
mod links;
mod mixture;
mod profiles;
mod rates;
mod readiness;
mod steady;

pub use contacts::Contacts;
pub use gene::{GeneLeaks, LeakInputs, Senders};
pub use given::SizePriors;
pub use learn::{Learned, learn, unmix};
pub use links::{Links, TissueParts};
pub use profiles::Profiles;
pub use rates::Rates;

/// The cells whose counts are at hand, one per column.
pub struct Cells<'a> {
    /// Each one's position in the tissue.
    pub positions: Vec<usize>,
    pub types: Vec<usize>,
    /// For each variable with which leakage or expression may change, each cell's level.
    pub factors: Vec<Vec<usize>>,
    /// The user's sizes, in any unit, if there are any. Zero stands for an unknown one.
    pub given_sizes: Option<&'a [f64]>,
}

impl Cells<'_> {
    /// Grouping 0 is by type, and each further one by type and the levels of a factor.
    fn group(&self, grouping: usize, cell: usize, n_types: usize) -> usize {
        let level = grouping.checked_sub(1).map_or(0, |factor| self.factors[factor][cell]);
        level * n_types + self.types[cell]
    }
}

/// How many there are of each thing in the whole tissue.
#[derive(Clone)]
pub struct Shape {
    /// The source that each type belongs to; `n_sources` stands for none.
    pub source_of_type: Vec<usize>,
    pub n_sources: usize,
    pub n_levels: Vec<usize>,
}

impl Shape {
    pub fn n_types(&self) -> usize {
        self.source_of_type.len()
    }

    /// See [`Cells::group`].
    fn n_groups(&self, grouping: usize) -> usize {
        self.n_types() * grouping.checked_sub(1).map_or(1, |factor| self.n_levels[factor])
    }
}

/// The own size of each of some cells, and their foreign transcripts: sources by cells.
pub struct Parts {
    pub sizes: Vec<f64>,
    pub foreign: Vec<f64>,
}

#[cfg(test)]
mod tests;
