//! The structure of `H`, which depends on the cells alone and is shared by all genes.

use std::ops::Range;

use super::design::{Design, Slot};
use crate::error::Result;
use crate::linalg::selected_inverse::InversePlan;
use crate::linalg::sparse::{Entry, Pattern};
use crate::random::RandomEffect;

/// A random effect and its place in the latent vector, in `theta` and in `H`.
pub struct Term {
    pub effect: Box<dyn RandomEffect>,
    pub latent: Range<usize>,
    pub parameters: Range<usize>,
    /// The position of each of the effect's entries.
    pub positions: Vec<u32>,
}

pub struct System {
    pub n_fixed: usize,
    pub terms: Vec<Term>,
    pub design: Design,
    pub pattern: Pattern,
    pub plan: InversePlan,
    /// The position of each entry of the block of `b`, by column.
    pub fixed_positions: Vec<u32>,
}

impl Term {
    /// Stacks `effects` after `n_fixed` coefficients.
    pub fn stack(n_fixed: usize, effects: Vec<Box<dyn RandomEffect>>) -> Vec<Self> {
        let (mut latent, mut parameters) = (0..n_fixed, 0..0);
        let place = |effect: Box<dyn RandomEffect>| {
            latent = latent.end..latent.end + effect.size();
            parameters = parameters.end..parameters.end + effect.n_parameters();
            Self {
                effect,
                latent: latent.clone(),
                parameters: parameters.clone(),
                positions: Vec::new(),
            }
        };
        effects.into_iter().map(place).collect()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.effect.loadings().into_iter().enumerate().map(|(index, loading)| {
            Slot::from_loading(loading, self.latent.start, self.effect.part_of_loading(index))
        })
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
            plan: InversePlan::new(&pattern),
            fixed_positions: fixed().map(|entry| pattern.position(entry)).collect(),
            pattern,
        })
    }

    pub fn size(&self) -> usize {
        self.pattern.size()
    }

    /// How many parameters the random terms have, which is the dispersion's index in `theta`.
    pub fn n_random_parameters(&self) -> usize {
        self.terms.last().map_or(0, |term| term.parameters.end)
    }

    /// The sum of the terms' log priors; zero where none has one.
    pub fn log_prior(&self, theta: &[f64]) -> f64 {
        self.terms
            .iter()
            .filter_map(|term| term.effect.log_prior(&theta[term.parameters.clone()]))
            .sum()
    }

    /// The term that has a prior, and is integrated over.
    pub fn bayesian_term(&self, theta: &[f64]) -> Option<&Term> {
        self.terms
            .iter()
            .find(|term| term.effect.log_prior(&theta[term.parameters.clone()]).is_some())
    }
}
