//! Learns the mixture from a sample of cells, and applies it to any cells.

use rayon::prelude::*;

use super::contacts::{ByScale, Contacts};
use super::excess::fit_excess;
use super::given::{GivenSizes, SizePriors, VAGUE_SHAPE, judge_sizes, type_sums};
use super::mixture::{Mixture, Prior, tail};
use super::profiles::{Profiles, TypeSums, leak_of};
use super::rates::{Evidence, Rates};
use super::steady::{Level, weigh_down_changes};
use super::{Cells, Parts, Shape};
use crate::batch::leave_if_stopped;
use crate::data::counts::SparseColumns;

/// Rounds of EM, each with a few steps in every cell; without sources, few are needed.
const ROUNDS: [usize; 2] = [24, 3];
const STEPS_PER_ROUND: usize = 3;
/// The steps in a cell that starts from its prior.
const STEPS_FROM_PRIOR: usize = 16;

pub struct Learned {
    pub profiles: Profiles,
    pub rates: Rates,
    pub sizes: SizePriors,
    /// See [`Profiles::distinctness`].
    pub distinctness: Vec<f64>,
    /// Sources by types: the [`tail`] of each prior. They follow the profiles as counted, since the
    /// mixture itself can drive look-alikes apart.
    pub tails: Vec<f64>,
}

/// `counts` has a column for each of `cells`, and `is_used` marks the genes that make up a total.
pub fn learn(
    counts: SparseColumns,
    is_used: &[bool],
    cells: &Cells,
    shape: &Shape,
    tissue: Option<&Contacts>,
) -> Learned {
    let (n_genes, n_sources) = (counts.n_rows, shape.n_sources);
    let mut sums = TypeSums {
        counts: vec![0.0; n_genes * shape.n_types()],
        n_cells: vec![0.0; shape.n_types()],
        foreign: vec![0.0; n_sources * shape.n_types()],
    };
    for (cell, &cell_type) in cells.types.iter().enumerate() {
        add_column(counts, cell, &mut sums.counts[cell_type * n_genes..]);
        sums.n_cells[cell_type] += 1.0;
    }
    let totals: Vec<f64> =
        (0..cells.types.len()).map(|cell| total(counts, cell, is_used)).collect();
    let contacts = find_contacts(cells, n_sources, tissue);
    let abundances = tissue.map_or(Vec::new(), |tissue| abundances(tissue, n_sources));
    let evidence = Evidence { shape, cells, contacts: &contacts, abundances: &abundances };

    let mut steadiness = vec![1.0; sums.counts.len()];
    let mut learned = Learned {
        profiles: Profiles::from_sums(&sums, shape, is_used, &steadiness),
        rates: Rates::first(&evidence, &totals),
        sizes: SizePriors::default(),
        distinctness: Vec::new(),
        tails: Vec::new(),
    };
    let typical_sizes = type_sums(cells, shape.n_types(), |cell| totals[cell]);
    let typical_sizes: Vec<f64> =
        typical_sizes.iter().zip(&sums.n_cells).map(|(sum, n)| sum / n.max(1.0)).collect();
    let distinctness = learned.profiles.distinctness(&typical_sizes);
    let given = judge_sizes(&evidence, &totals, &distinctness);
    learned.tails = distinctness.into_iter().map(tail).collect();
    learned.sizes.fit_means(cells, shape, &totals);
    if let (GivenSizes::OnlyMeasure, Some(tissue)) = (given, tissue) {
        let typical = tissue.typical_totals(shape.n_types());
        let instruments = tissue.around(&cells.positions, n_sources, &typical);
        fit_excess(&evidence, &instruments, &totals, &mut learned.rates, &mut learned.sizes);
    }
    let mut parts = Parts { sizes: totals, foreign: vec![0.0; contacts.len()] };
    let n_rounds = ROUNDS[usize::from(n_sources == 0)];
    for round in 1..=n_rounds {
        leave_if_stopped();
        learned.sizes.fit_means(cells, shape, &parts.sizes);
        if given == GivenSizes::Own {
            learned.sizes.fit_given(cells, shape, &parts.sizes);
        }
        if given != GivenSizes::Unused {
            learned.sizes.fit_spread(cells, shape, &parts.sizes, &learned.profiles);
        }
        learned.refine(counts, cells, &contacts, &mut parts, STEPS_PER_ROUND);
        if given != GivenSizes::OnlyMeasure {
            learned.rates.update(&evidence, &parts);
        }
        sums.foreign.fill(0.0);
        for (at, amount) in parts.foreign.iter().enumerate() {
            sums.foreign[cells.types[at / n_sources] * n_sources + at % n_sources] += amount;
        }
        if round % (n_rounds / 3) == 0 && round < n_rounds {
            let of_type =
                |cell_type| learned.steadiness(counts, cells, shape, &parts, is_used, cell_type);
            steadiness = (0..shape.n_types()).into_par_iter().flat_map_iter(of_type).collect();
        }
        learned.profiles = Profiles::from_sums(&sums, shape, is_used, &steadiness);
    }
    learned.distinctness = learned.profiles.distinctness(&typical_sizes);
    learned
}

/// The parts of each of `cells`, which depend on no other cell's counts.
pub fn unmix(
    counts: SparseColumns,
    cells: &Cells,
    learned: &Learned,
    tissue: Option<&Contacts>,
) -> Parts {
    let n_sources = learned.profiles.sent.len() / counts.n_rows;
    let contacts = find_contacts(cells, n_sources, tissue);
    let size = |cell: usize| {
        let (weights, (mass, _)) = (
            learned.profiles.weights_of(cells.types[cell]),
            learned.profiles.masses_of(cells.types[cell]),
        );
        let (genes, values) = counts.column(cell);
        let weighted = genes.iter().zip(values).map(|(&g, y)| weights[g as usize] * y.max(0.0));
        (weighted.sum::<f64>() + VAGUE_SHAPE) / mass.max(1e-9)
    };
    let sizes = (0..cells.types.len()).into_par_iter().map(size).collect();
    let mut parts = Parts { sizes, foreign: vec![0.0; contacts.len()] };
    let n_steps = if n_sources == 0 { 1 } else { STEPS_FROM_PRIOR };
    learned.refine(counts, cells, &contacts, &mut parts, n_steps);
    parts
}

impl Learned {
    /// Takes steps in every cell. Foreign parts that are zero start at their prior means.
    fn refine(
        &self,
        counts: SparseColumns,
        cells: &Cells,
        contacts: &[ByScale],
        parts: &mut Parts,
        n_steps: usize,
    ) {
        let n_sources = contacts.len() / parts.sizes.len().max(1);
        let scratch = || (Mixture::default(), vec![[0.0; 2]; n_sources]);
        let one = |(mixture, means): &mut (Mixture, Vec<[f64; 2]>),
                   (cell, (size, foreign)): (usize, (&mut f64, &mut [f64]))| {
            leave_if_stopped();
            let cell_type = cells.types[cell];
            let contacts = &contacts[cell * n_sources..][..n_sources];
            self.rates.expect(cells, cell, contacts, !self.sizes.per_given.is_empty(), means);
            for (amount, mean) in foreign.iter_mut().zip(&*means).filter(|(c, _)| **c == 0.0) {
                *amount = mean[0] + mean[1] * *size;
            }
            let (mean, size_shape) = self.sizes.of(cells, cell);
            let tails = &self.tails[cell_type * n_sources..];
            let prior = Prior { size: mean, size_shape, foreign: means, tails };
            mixture.load(counts.column(cell), cell_type, &self.profiles);
            (0..n_steps).for_each(|_| mixture.step(&self.profiles, &prior, size, foreign));
        };
        let sizes = parts.sizes.par_iter_mut();
        if n_sources == 0 {
            sizes.map(|size| (size, &mut [][..])).enumerate().for_each_init(scratch, one);
        } else {
            let foreign = parts.foreign.par_chunks_mut(n_sources);
            sizes.zip(foreign).enumerate().for_each_init(scratch, one);
        }
    }

    /// For each gene, how little it changes in a type between the levels of any variable.
    fn steadiness(
        &self,
        counts: SparseColumns,
        cells: &Cells,
        shape: &Shape,
        parts: &Parts,
        is_used: &[bool],
        cell_type: usize,
    ) -> Vec<f64> {
        let (n_genes, n_sources) = (counts.n_rows, shape.n_sources);
        let mut steadiness = vec![1.0; n_genes];
        for (codes, &n_levels) in cells.factors.iter().zip(&shape.n_levels) {
            let mut members = vec![Vec::new(); n_levels];
            for cell in (0..codes.len()).filter(|&cell| cells.types[cell] == cell_type) {
                members[codes[cell]].push(cell);
            }
            let levels = |members: &Vec<usize>| {
                let (mut sums, mut size) = (vec![0.0; n_genes], 0.0);
                let mut foreign = vec![0.0; n_sources];
                for &cell in members {
                    add_column(counts, cell, &mut sums);
                    size += parts.sizes[cell];
                    let own = &parts.foreign[cell * n_sources..];
                    foreign.iter_mut().zip(own).for_each(|(sum, amount)| *sum += amount);
                }
                // Where nothing is expected, a row has no say in what is typical.
                let level = |(gene, count): (usize, f64)| Level {
                    count,
                    own: f64::from(is_used[gene]) * size * self.profiles.own_of(cell_type)[gene],
                    leak: leak_of(gene, &foreign, &self.profiles.sent),
                };
                sums.into_iter().enumerate().map(level).collect()
            };
            let groups: Vec<_> = members.iter().filter(|m| !m.is_empty()).map(levels).collect();
            if groups.len() > 1 {
                weigh_down_changes(&groups, &mut steadiness);
            }
        }
        steadiness
    }
}

fn add_column(counts: SparseColumns, cell: usize, sums: &mut [f64]) {
    let (genes, values) = counts.column(cell);
    genes.iter().zip(values).for_each(|(&gene, value)| sums[gene as usize] += value.max(0.0));
}

fn total(counts: SparseColumns, cell: usize, is_used: &[bool]) -> f64 {
    let (genes, values) = counts.column(cell);
    let used = genes.iter().zip(values).filter(|(gene, _)| is_used[**gene as usize]);
    used.map(|(_, value)| value.max(0.0)).sum::<f64>().max(0.5)
}

/// Sources by cells.
fn find_contacts(cells: &Cells, n_sources: usize, tissue: Option<&Contacts>) -> Vec<ByScale> {
    tissue.map_or(Vec::new(), |tissue| tissue.around(&cells.positions, n_sources, tissue.totals))
}

fn abundances(tissue: &Contacts, n_sources: usize) -> Vec<f64> {
    let mut sums = vec![1e-9; n_sources];
    tissue.sources.iter().zip(tissue.totals).for_each(|(&source, total)| sums[source] += total);
    let all: f64 = sums.iter().sum();
    sums.iter().map(|sum| sum / all).collect()
}
