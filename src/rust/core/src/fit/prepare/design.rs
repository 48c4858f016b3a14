//! Products with the design `A = [X Z]`.
//!
//! Each cell has a few *slots*, and each slot names one latent effect and a multiplier. A factor is
//! one slot however many levels it has. Cells are sorted so that most slots are constant over long
//! runs, where the products become vector loops. Slots that change only in steps cut the cells into
//! *segments*, and all products among those slots share one pass over the cells.

use crate::linalg::sparse::{Entry, Pattern};
use crate::math::simd::{sum_by, update};
use crate::random::Loading;
use crate::vectorized;

/// Marks a cell whose slot is empty.
const ABSENT: u32 = u32::MAX;
/// Shorter runs are handled cell by cell.
const SHORTEST_RUN: usize = 16;
/// So many of those cells are reordered together.
const INTERLEAVED: usize = 256;

#[derive(Clone)]
pub enum Multiplier {
    One,
    Shared(Vec<f64>),
    /// The gene's own covariate of this number.
    Covariate(usize),
}

#[derive(Clone)]
pub struct Slot {
    pub effects: Vec<u32>,
    pub multiplier: Multiplier,
}

impl Slot {
    /// Packs the columns of `X` into slots; columns that are never nonzero together share one.
    pub fn pack(design: &[f64], n_cells: usize) -> Vec<Self> {
        let mut packed: Vec<(Vec<u32>, Vec<f64>)> = Vec::new();
        for (index, column) in design.chunks_exact(n_cells).enumerate() {
            let fits = |(effects, _): &(Vec<u32>, _)| {
                effects.iter().zip(column).all(|(&effect, &value)| effect == ABSENT || value == 0.0)
            };
            let slot = packed.iter().position(fits).unwrap_or_else(|| {
                packed.push((vec![ABSENT; n_cells], vec![1.0; n_cells]));
                packed.len() - 1
            });
            let (effects, values) = &mut packed[slot];
            for (cell, &value) in column.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                (effects[cell], values[cell]) = (index as u32, value);
            }
        }
        let slot = |(effects, values): (_, Vec<f64>)| {
            let ones = values.iter().all(|&value| value == 1.0);
            Self {
                effects,
                multiplier: if ones { Multiplier::One } else { Multiplier::Shared(values) },
            }
        };
        packed.into_iter().map(slot).collect()
    }

    /// `first` is the latent index of the term's first effect.
    pub fn from_loading(loading: Loading, first: usize) -> Self {
        Self {
            effects: loading.effects.iter().map(|effect| effect + first as u32).collect(),
            multiplier: loading.values.map_or(Multiplier::One, Multiplier::Shared),
        }
    }

    /// The order of cells that makes the longest runs: by the slots with fewest effects first.
    pub fn best_order(slots: &[Self], n_cells: usize) -> Vec<usize> {
        let spread = |slot: &&Self| {
            let present = || slot.effects.iter().filter(|&&effect| effect != ABSENT);
            present().max().zip(present().min()).map(|(last, first)| last - first)
        };
        let mut keys: Vec<&Self> = slots.iter().collect();
        keys.sort_by_cached_key(spread);
        let mut order: Vec<usize> = (0..n_cells).collect();
        for slot in keys.iter().rev() {
            order.sort_by_key(|&cell| slot.effects[cell]);
        }
        order
    }

    /// A copy whose effects lie `first` further on in the latent vector.
    pub fn moved(&self, first: usize, multiplier: Multiplier) -> Self {
        let effects = self.effects.iter().map(|effect| effect.saturating_add(first as u32));
        Self { effects: effects.collect(), multiplier }
    }

    pub fn reorder(&mut self, order: &[usize]) {
        self.effects = order.iter().map(|&cell| self.effects[cell]).collect();
        if let Multiplier::Shared(values) = &mut self.multiplier {
            *values = order.iter().map(|&cell| values[cell]).collect();
        }
    }

    /// Whether the multiplier changes only where the effect does.
    fn is_stepwise(&self) -> bool {
        match &self.multiplier {
            Multiplier::One => true,
            Multiplier::Shared(values) => (self.stretches(self))
                .all(|(cells, _)| values[cells].array_windows().all(|[a, b]| a == b)),
            Multiplier::Covariate(_) => false,
        }
    }

    /// Each stretch of cells in which both slots are filled and neither changes its effect.
    fn stretches<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Span, Entry)> + 'a {
        let entry = |cell: usize| [self.effects[cell], other.effects[cell]];
        let (n_cells, mut start) = (self.effects.len(), 0);
        let all = std::iter::from_fn(move || {
            let here = (start < n_cells).then(|| entry(start))?;
            let end = (start..n_cells).find(|&cell| entry(cell) != here).unwrap_or(n_cells);
            Some((std::mem::replace(&mut start, end)..end, here))
        });
        all.filter(|(_, entry)| !entry.contains(&ABSENT))
    }
}

type Span = std::ops::Range<usize>;

/// A map from cells to positions in a latent vector or in `H`.
#[derive(Default)]
struct Routes {
    runs: Vec<(Span, usize)>,
    /// A cell and its position.
    singles: Vec<[u32; 2]>,
}

impl Routes {
    fn new(stretches: impl Iterator<Item = (Span, u32)>) -> Self {
        let (mut routes, mut singles) = (Self::default(), Vec::new());
        for (cells, position) in stretches {
            if cells.len() >= SHORTEST_RUN {
                routes.runs.push((cells, position as usize));
            } else {
                singles
                    .extend(cells.enumerate().map(|(turn, cell)| (turn, [cell as u32, position])));
            }
        }
        // Stretches take turns, so that an addition need not wait for the one before it.
        singles.chunks_mut(INTERLEAVED).for_each(|part| part.sort_by_key(|(turn, _)| *turn));
        routes.singles = singles.into_iter().map(|(_, single)| single).collect();
        routes
    }

    /// Adds each cell's product of `columns` to its position.
    #[inline(always)]
    fn collect<const N: usize>(&self, columns: [&[f64]; N], out: &mut [f64]) {
        for (cells, position) in &self.runs {
            out[*position] += sum_by(slices(columns, cells), product);
        }
        for &[cell, position] in &self.singles {
            out[position as usize] += product(elements(columns, cell));
        }
    }

    /// Adds to each cell the value at its position, times `scale` and the product of `columns`.
    #[inline(always)]
    fn spread<const N: usize>(
        &self,
        columns: [&[f64]; N],
        scale: f64,
        from: &[f64],
        out: &mut [f64],
    ) {
        for (cells, position) in &self.runs {
            let value = scale * from[*position];
            update(&mut out[cells.clone()], slices(columns, cells), |sum, x| {
                sum + value * product(x)
            });
        }
        for &[cell, position] in &self.singles {
            out[cell as usize] +=
                scale * from[position as usize] * product(elements(columns, cell));
        }
    }
}

#[inline(always)]
fn product<const N: usize>(factors: [f64; N]) -> f64 {
    factors.iter().product()
}

#[inline(always)]
fn slices<'a, const N: usize>(mut columns: [&'a [f64]; N], cells: &Span) -> [&'a [f64]; N] {
    for column in &mut columns {
        *column = &column[cells.clone()];
    }
    columns
}

#[inline(always)]
fn elements<const N: usize>(columns: [&[f64]; N], cell: u32) -> [f64; N] {
    let mut values = [0.0; N];
    for (value, column) in values.iter_mut().zip(columns) {
        *value = column[cell as usize];
    }
    values
}

/// One slot, or a pair of slots, with the positions that its rows map to.
struct Block {
    slots: [Option<usize>; 2],
    routes: Routes,
}

/// The blocks whose rows are the cells, or the segments.
struct Layer {
    n_rows: usize,
    multipliers: Vec<Multiplier>,
    /// Those of single slots, and those of pairs.
    blocks: [Vec<Block>; 2],
}

const LINEAR: usize = 0;
const QUADRATIC: usize = 1;

/// In every product, `covariates` is the gene's own columns: cells by covariates, by column.
pub struct Design {
    cells: Layer,
    /// With the routes from the cells to them.
    segments: Option<(Routes, Layer)>,
}

fn pairs(n_slots: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..n_slots).flat_map(|a| (0..=a).map(move |b| (a, b)))
}

impl Design {
    /// The nonzeros of `A'WA`, with repeats.
    pub fn entries(slots: &[Slot]) -> impl Iterator<Item = Entry> {
        pairs(slots.len()).flat_map(|(a, b)| slots[a].stretches(&slots[b]).map(|(_, entry)| entry))
    }

    pub fn new(slots: Vec<Slot>, pattern: &Pattern) -> Self {
        let n_cells = slots[0].effects.len();
        let is_stepwise: Vec<bool> = slots.iter().map(Slot::is_stepwise).collect();
        let mut stepwise: Vec<Slot> =
            (0..slots.len()).filter(|&at| is_stepwise[at]).map(|at| slots[at].clone()).collect();
        let begins = |&cell: &usize| {
            cell == 0 || stepwise.iter().any(|slot| slot.effects[cell] != slot.effects[cell - 1])
        };
        let starts: Vec<usize> = (0..n_cells).filter(begins).collect();
        if stepwise.len() < 2 || 2 * starts.len() > n_cells {
            return Self { cells: Layer::new(slots, pattern, |_, _| true), segments: None };
        }
        stepwise.iter_mut().for_each(|slot| slot.reorder(&starts));
        let spans = starts.iter().zip(starts[1..].iter().chain([&n_cells]));
        let routes = Routes::new(spans.map(|(&start, &end)| start..end).zip(0..));
        Self {
            cells: Layer::new(slots, pattern, |a, b| !(is_stepwise[a] && is_stepwise[b])),
            segments: Some((routes, Layer::new(stepwise, pattern, |_, _| true))),
        }
    }

    pub fn n_cells(&self) -> usize {
        self.cells.n_rows
    }

    /// `out += A latent`
    pub fn add_times(&self, covariates: &[f64], latent: &[f64], out: &mut [f64]) {
        self.spread(LINEAR, covariates, latent, out);
    }

    /// `out += A' values`
    pub fn add_transposed(&self, covariates: &[f64], values: &[f64], out: &mut [f64]) {
        self.collect(LINEAR, covariates, values, out);
    }

    /// `out += A' diag(weights) A`, on the pattern.
    pub fn add_gram(&self, covariates: &[f64], weights: &[f64], out: &mut [f64]) {
        self.collect(QUADRATIC, covariates, weights, out);
    }

    /// `out = diag(A S A')`, for a symmetric `S` given on the pattern.
    pub fn quadratic_forms(&self, covariates: &[f64], matrix: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        self.spread(QUADRATIC, covariates, matrix, out);
    }

    fn collect(&self, kind: usize, covariates: &[f64], values: &[f64], out: &mut [f64]) {
        self.cells.collect(kind, covariates, values, out);
        if let Some((routes, segments)) = &self.segments {
            let mut sums = vec![0.0; segments.n_rows];
            vectorized!(routes.collect([values], &mut sums));
            segments.collect(kind, &[], &sums, out);
        }
    }

    fn spread(&self, kind: usize, covariates: &[f64], from: &[f64], out: &mut [f64]) {
        self.cells.spread(kind, covariates, from, out);
        if let Some((routes, segments)) = &self.segments {
            let mut sums = vec![0.0; segments.n_rows];
            segments.spread(kind, &[], from, &mut sums);
            vectorized!(routes.spread([], 1.0, &sums, out));
        }
    }
}

impl Layer {
    /// It has the blocks of the pairs of slots that are `wanted`; a single slot is a pair with itself.
    fn new(slots: Vec<Slot>, pattern: &Pattern, wanted: impl Fn(usize, usize) -> bool) -> Self {
        let single = |at: usize| {
            let stretches = slots[at].stretches(&slots[at]);
            let routes = Routes::new(stretches.map(|(cells, entry)| (cells, entry[0])));
            Block { slots: [Some(at), None], routes }
        };
        let pair = |(a, b): (usize, usize)| {
            let stretches = slots[a].stretches(&slots[b]);
            let routes = Routes::new(stretches.map(|(cells, at)| (cells, pattern.position(at))));
            Block { slots: [Some(a), Some(b)], routes }
        };
        Self {
            n_rows: slots[0].effects.len(),
            blocks: [
                (0..slots.len()).filter(|&at| wanted(at, at)).map(single).collect(),
                pairs(slots.len()).filter(|&(a, b)| wanted(a, b)).map(pair).collect(),
            ],
            multipliers: slots.into_iter().map(|slot| slot.multiplier).collect(),
        }
    }

    fn columns<'a>(&'a self, block: &Block, covariates: &'a [f64]) -> [Option<&'a [f64]>; 2] {
        block.slots.map(|slot| match &self.multipliers[slot?] {
            Multiplier::One => None,
            Multiplier::Shared(values) => Some(&values[..]),
            Multiplier::Covariate(index) => Some(&covariates[index * self.n_rows..][..self.n_rows]),
        })
    }

    fn collect(&self, kind: usize, covariates: &[f64], values: &[f64], out: &mut [f64]) {
        vectorized!(for block in &self.blocks[kind] {
            match self.columns(block, covariates) {
                [None, None] => block.routes.collect([values], out),
                [Some(a), None] | [None, Some(a)] => block.routes.collect([values, a], out),
                [Some(a), Some(b)] => block.routes.collect([values, a, b], out),
            }
        });
    }

    fn spread(&self, kind: usize, covariates: &[f64], from: &[f64], out: &mut [f64]) {
        vectorized!(for block in &self.blocks[kind] {
            // A pair of different slots stands for both mirrored entries.
            let scale = if matches!(block.slots, [Some(a), Some(b)] if a != b) { 2.0 } else { 1.0 };
            match self.columns(block, covariates) {
                [None, None] => block.routes.spread([], scale, from, out),
                [Some(a), None] | [None, Some(a)] => block.routes.spread([a], scale, from, out),
                [Some(a), Some(b)] => block.routes.spread([a, b], scale, from, out),
            }
        });
    }
}
