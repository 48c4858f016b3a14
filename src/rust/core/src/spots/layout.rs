//! Where each source's copy of the coefficients and random effects lies in the latent vector.
//!
//! A *source* is a cell type, or the pool of types that are minor for the gene. With `K` sources the
//! latent vector holds `K` copies of `b`, then `K` copies of each random effect in turn.

use std::ops::Range;
use std::sync::Arc;

use super::copies::Copies;
use crate::error::Result;
use crate::fit::{GivenSlots, Model, Multiplier, Problem, Shape, Slot};
use crate::math::simd::fill;
use crate::random::RandomEffect;

/// The slots of the coefficients, or of one random effect, with effects counted from zero. Each
/// comes with its column among those of a source.
struct Block {
    slots: Vec<(Slot, usize)>,
    size: usize,
}

/// The model of one source, from which that of any number is made.
pub struct Layout<'a> {
    /// Without its random effects, which are in `grouped` and `field`.
    pub problem: Problem<'a>,
    pub grouped: Vec<Arc<dyn RandomEffect>>,
    pub field: Option<Arc<dyn RandomEffect>>,
    /// The coefficients, each grouped effect, and the field.
    blocks: Vec<Block>,
    /// The slots' multipliers other than 1. A source has a column for its share, and one for the
    /// share times each of these.
    multipliers: Vec<Vec<f64>>,
}

impl<'a> Layout<'a> {
    pub fn new(mut problem: Problem<'a>) -> Self {
        let grouped: Vec<Arc<dyn RandomEffect>> =
            problem.grouped.drain(..).map(Arc::from).collect();
        let field: Option<Arc<dyn RandomEffect>> = problem.field.take().map(Arc::from);
        let mut multipliers = Vec::new();
        let mut block = |slots: Vec<Slot>, size: usize| {
            let with_column = |mut slot: Slot| {
                match std::mem::replace(&mut slot.multiplier, Multiplier::One) {
                    Multiplier::Shared(values) => multipliers.push(values),
                    _ => return (slot, 0),
                }
                (slot, multipliers.len())
            };
            Block { slots: slots.into_iter().map(with_column).collect(), size }
        };
        let fixed = Slot::pack(problem.design, problem.cells.len());
        let mut blocks = vec![block(fixed, problem.design.len() / problem.cells.len())];
        for effect in grouped.iter().chain(&field) {
            let slots = effect.loadings().into_iter().map(|own| Slot::from_loading(own, 0));
            blocks.push(block(slots.collect(), effect.size()));
        }
        Self { problem, grouped, field, blocks, multipliers }
    }

    pub fn n_spots(&self) -> usize {
        self.problem.cells.len()
    }

    pub fn n_blocks(&self) -> usize {
        self.blocks.len()
    }

    /// How many columns [`Self::fill_columns`] writes.
    pub fn n_columns(&self) -> usize {
        1 + self.multipliers.len()
    }

    /// The place of a source's copy of a block in the latent vector.
    pub fn span(&self, block: usize, source: usize, n_sources: usize) -> Range<usize> {
        let before: usize = self.blocks[..block].iter().map(|block| block.size).sum();
        let first = n_sources * before + source * self.blocks[block].size;
        first..first + self.blocks[block].size
    }

    pub fn model(&self, n_sources: usize) -> Result<Model> {
        let slots = |block: usize| {
            (0..n_sources).flat_map(move |source| {
                let first = self.span(block, source, n_sources).start;
                self.blocks[block].slots.iter().map(move |(slot, column)| {
                    slot.moved(first, Multiplier::Covariate(source * self.n_columns() + column))
                })
            })
        };
        let copies = |effect: &Arc<dyn RandomEffect>| -> Box<dyn RandomEffect> {
            Box::new(Copies::new(Arc::clone(effect), n_sources))
        };
        let problem = Problem {
            cells: self.problem.cells.clone(),
            design: &[],
            bases: Vec::new(),
            grouped: self.grouped.iter().map(copies).collect(),
            field: self.field.as_ref().map(copies),
            strata: self.problem.strata.clone(),
            tests: Vec::new(),
            ..self.problem
        };
        let given = GivenSlots {
            fixed: slots(0).collect(),
            random: (1..self.n_blocks()).flat_map(slots).collect(),
            n_coefficients: n_sources * self.blocks[0].size,
            n_columns: n_sources * self.n_columns(),
        };
        Model::with_slots(problem, given)
    }

    /// That of one type's fit.
    pub fn shape(&self) -> Result<Shape> {
        Ok(self.model(1)?.shape())
    }

    /// One source's columns, from its share of the gene in each spot.
    pub fn fill_columns(&self, shares: &[f64], columns: &mut [f64]) {
        let (first, others) = columns.split_at_mut(shares.len());
        first.copy_from_slice(shares);
        for (column, values) in others.chunks_exact_mut(shares.len()).zip(&self.multipliers) {
            fill(column, [shares, values], |[share, value]| share * value);
        }
    }

    /// Adds to each spot's `eta` what the `values` of a block give it.
    pub fn add_block(&self, block: usize, values: &[f64], eta: &mut [f64]) {
        for (slot, column) in &self.blocks[block].slots {
            let multipliers = column.checked_sub(1).map(|own| &self.multipliers[own]);
            for (spot, (eta, &effect)) in eta.iter_mut().zip(&slot.effects).enumerate() {
                // An empty slot names no effect.
                let value = values.get(effect as usize).unwrap_or(&0.0);
                *eta += value * multipliers.map_or(1.0, |own| own[spot]);
            }
        }
    }
}
