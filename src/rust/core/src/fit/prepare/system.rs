//! The structure of `H`, which depends on the cells alone and is shared by all genes.

use std::ops::Range;
use std::sync::OnceLock;

use super::design::{Design, Slot};
use crate::error::Result;
use crate::linalg::sparse::{Entry, Pattern};
use crate::math::parameter::Parameter;
use crate::random::{RandomEffect, Start};

/// A random effect and its place in the latent vector, in `theta` and in `H`.
pub struct Term {
    pub effect: Box<dyn RandomEffect>,
    pub latent: Range<usize>,
    pub parameters: Range<usize>,
    /// The position of each of the effect's entries.
    pub positions: Vec<u32>,
    /// Which of those entries are on the diagonal.
    pub diagonal: Vec<u32>,
    pub is_field: bool,
    /// Whether it has a joint prior, and is integrated over.
    pub is_bayesian: bool,
}

pub struct System {
    pub n_fixed: usize,
    pub terms: Vec<Term>,
    pub design: Design,
    pub pattern: Pattern,
    /// The position of each entry of the block of `b`, by column.
    pub fixed_positions: Vec<u32>,
    entries: OnceLock<Vec<Entry>>,
}

impl Term {
    /// Stacks the `grouped` effects and the `field` after `n_fixed` coefficients.
    pub fn stack(
        n_fixed: usize,
        grouped: Vec<Box<dyn RandomEffect>>,
        field: Option<Box<dyn RandomEffect>>,
    ) -> Vec<Self> {
        let (mut latent, mut parameters, n_grouped) = (0..n_fixed, 0..0, grouped.len());
        let place = |(index, effect): (usize, Box<dyn RandomEffect>)| {
            latent = latent.end..latent.end + effect.size();
            parameters = parameters.end..parameters.end + effect.n_parameters();
            let diagonal = (0..).zip(effect.entries()).filter(|(_, [a, b])| a == b);
            let theta = Parameter::values(&effect.start(Start { variance: 1.0, unit: 1.0 }));
            Self {
                latent: latent.clone(),
                parameters: parameters.clone(),
                positions: Vec::new(),
                diagonal: diagonal.map(|(entry, _)| entry).collect(),
                is_field: index == n_grouped,
                is_bayesian: effect.log_prior(&theta).is_some(),
                effect,
            }
        };
        grouped.into_iter().chain(field).enumerate().map(place).collect()
    }

    /// A grouped term's covariance matrix, or the field's SD, range and mixing. `theta` is whole.
    pub fn describe(&self, theta: &[f64]) -> Vec<f64> {
        match self.effect.describe(&theta[self.parameters.clone()])[..] {
            // Independent clusters are a grouped term that stands for a field.
            [variance] if self.is_field => vec![variance.sqrt(), f64::NAN, f64::NAN],
            ref description => description.to_vec(),
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let loadings = self.effect.loadings().into_iter();
        loadings.map(|loading| Slot::from_loading(loading, self.latent.start))
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        self.effect
            .entries()
            .iter()
            .map(|entry| entry.map(|index| index + self.latent.start as u32))
    }
}

impl System {
    pub fn new(n_fixed: usize, slots: Vec<Slot>, mut terms: Vec<Term>) -> Result<Self> {
        let size = terms.last().map_or(n_fixed, |term| term.latent.end);
        let fixed = || (0..n_fixed as u32).flat_map(|a| (0..n_fixed as u32).map(move |b| [b, a]));
        let entries =
            fixed().chain(Design::entries(&slots)).chain(terms.iter().flat_map(Term::entries));
        let pattern = Pattern::new(size, entries)?;
        for term in &mut terms {
            term.positions = term.entries().map(|entry| pattern.position(entry)).collect();
        }
        Ok(Self {
            n_fixed,
            terms,
            design: Design::new(slots, &pattern),
            fixed_positions: fixed().map(|entry| pattern.position(entry)).collect(),
            entries: OnceLock::new(),
            pattern,
        })
    }

    /// The entry at each position of the pattern. Most models never ask.
    pub fn entries(&self) -> &[Entry] {
        self.entries.get_or_init(|| self.pattern.entries().collect())
    }

    pub fn size(&self) -> usize {
        self.pattern.size()
    }

    /// How many parameters the random terms have, which is the dispersion's index in `theta`.
    pub fn n_random_parameters(&self) -> usize {
        self.terms.last().map_or(0, |term| term.parameters.end)
    }

    pub fn bayesian_term(&self) -> Option<&Term> {
        self.terms.iter().find(|term| term.is_bayesian)
    }

    /// That of the Bayesian term, or zero.
    pub fn joint_log_prior(&self, theta: &[f64]) -> f64 {
        let of_term = |term: &Term| term.effect.log_prior(&theta[term.parameters.clone()]);
        self.bayesian_term().and_then(of_term).unwrap_or(0.0)
    }
}
