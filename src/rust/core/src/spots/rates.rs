//! A gene's constant rate in each cell type, from `count ~ Poisson(level * sum_t exposure_t rate_t)`
//! with a free level for each section. The levels keep a gene that is high in one section from
//! being credited to the types that this section is rich in.

use crate::data::counts::GeneRow;
use crate::error::Failure;
use crate::math::simd::{add_scaled, dot, sum, update};
use crate::vectorized;

/// A type that makes less than this share of a gene's counts is minor: no test holds its level there.
const LEAST_SHARE: f64 = 0.05;
/// The minor types are a source of their own if together they make this share.
const LEAST_POOLED_SHARE: f64 = 0.1;
/// Fewer counts than this cannot be shared out among the types.
const LEAST_COUNTS: f64 = 10.0;

const MAX_EM_STEPS: usize = 300;
/// EM ends when a step gains less log-likelihood than this.
const EM_TOLERANCE: f64 = 1e-3;
/// Counts that are added in all, shared out by exposure, so that no rate or level is zero.
const PRIOR_COUNTS: f64 = 0.5;

/// Each spot's size times its proportion of each type.
pub struct Exposures {
    /// One column per type.
    pub by_type: Vec<Vec<f64>>,
    pub sections: Vec<usize>,
    /// For each section, each type's total.
    totals: Vec<Vec<f64>>,
}

pub struct Rates {
    pub by_type: Vec<f64>,
    pub by_section: Vec<f64>,
    /// The share of the gene's counts that each type makes.
    pub shares: Vec<f64>,
}

/// Which types get coefficients and random effects of their own for a gene.
pub struct Sources {
    pub rates: Rates,
    pub major: Vec<usize>,
    /// The minor types are in one of these two. The background keeps its constant rates.
    pooled: Vec<usize>,
    pub background: Vec<usize>,
}

impl Sources {
    pub fn new(rates: Rates) -> Self {
        let (major, minor): (Vec<usize>, Vec<usize>) =
            (0..rates.shares.len()).partition(|&own| rates.shares[own] >= LEAST_SHARE);
        let together: f64 = minor.iter().map(|&own| rates.shares[own]).sum();
        let (pooled, background) =
            if together >= LEAST_POOLED_SHARE { (minor, Vec::new()) } else { (Vec::new(), minor) };
        Self { rates, major, pooled, background }
    }

    /// The types of each source: the major ones singly, then any that are pooled.
    pub fn members(&self) -> impl Iterator<Item = &[usize]> {
        self.major.chunks(1).chain([&self.pooled[..]]).filter(|types| !types.is_empty())
    }
}

impl Exposures {
    /// `proportions` is spots by types, by column.
    pub fn new(proportions: &[f64], log_sizes: &[f64], sections: &[usize]) -> Self {
        let scale =
            |shares: &[f64]| shares.iter().zip(log_sizes).map(|(w, x)| w * x.exp()).collect();
        let by_type: Vec<Vec<f64>> = proportions.chunks_exact(log_sizes.len()).map(scale).collect();
        let n_sections = sections.iter().max().map_or(0, |last| last + 1);
        let mut totals = vec![vec![0.0; by_type.len()]; n_sections];
        for (cell_type, exposures) in by_type.iter().enumerate() {
            for (&section, exposure) in sections.iter().zip(exposures) {
                totals[section][cell_type] += exposure;
            }
        }
        Self { by_type, sections: sections.to_vec(), totals }
    }

    /// By EM, which needs only the spots that have counts.
    pub fn rates(&self, row: GeneRow) -> Result<Rates, Failure> {
        let n_counts = sum(row.values);
        if n_counts < LEAST_COUNTS {
            return Err(if n_counts == 0.0 { Failure::NoCounts } else { Failure::TooFewCounts });
        }
        let at_counts = |all: &Vec<f64>| row.iter().map(|(spot, _)| all[spot]).collect();
        let exposures: Vec<Vec<f64>> = self.by_type.iter().map(at_counts).collect();
        let mut in_section = vec![0.0; self.totals.len()];
        row.iter().for_each(|(spot, count)| in_section[self.sections[spot]] += count);
        let n_types = exposures.len();
        let prior_exposure =
            PRIOR_COUNTS / n_counts * self.totals.iter().map(|own| sum(own)).sum::<f64>();
        let prior = [PRIOR_COUNTS, prior_exposure].map(|amount| amount / n_types as f64);

        let mut rates = Rates {
            by_type: vec![prior[0] / prior[1]; n_types],
            by_section: vec![1.0; in_section.len()],
            shares: vec![0.0; n_types],
        };
        let mut ratios = vec![0.0; row.values.len()];
        for _ in 0..MAX_EM_STEPS {
            let mut totals = vec![prior[1]; n_types];
            for ((level, own), count) in
                rates.by_section.iter_mut().zip(&self.totals).zip(&in_section)
            {
                *level = (count + PRIOR_COUNTS) / (dot(own, &rates.by_type) + PRIOR_COUNTS);
                add_scaled(&mut totals, *level, own);
            }
            let mut gain = 0.0;
            vectorized!({
                ratios.fill(0.0);
                for (own, &rate) in exposures.iter().zip(&rates.by_type) {
                    add_scaled(&mut ratios, rate, own);
                }
                update(&mut ratios, [row.values], |mean, [count]| count / mean);
                for (cell_type, rate) in rates.by_type.iter_mut().enumerate() {
                    let made = *rate * dot(&exposures[cell_type], &ratios);
                    let next = (made + prior[0]) / totals[cell_type];
                    gain += 0.5 * (made + prior[0]) * (1.0 - *rate / next).powi(2);
                    (*rate, rates.shares[cell_type]) = (next, made / n_counts);
                }
            });
            if gain < EM_TOLERANCE {
                break;
            }
        }
        Ok(rates)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bright_section_is_not_credited_to_its_types() {
        let first = [1.0, 0.75, 0.5, 0.5, 0.25, 0.0];
        let proportions = [first, first.map(|share| 1.0 - share)].concat();
        let exposures = Exposures::new(&proportions, &[0.0; 6], &[0, 0, 0, 1, 1, 1]);
        // Rates of 400 and 800, and the first section is ten times brighter.
        let values = [4000.0, 5000.0, 6000.0, 600.0, 700.0, 800.0];
        let rates =
            exposures.rates(GeneRow { cells: &[0, 1, 2, 3, 4, 5], values: &values }).unwrap();
        assert!((rates.by_type[1] / rates.by_type[0] - 2.0).abs() < 0.02);
        assert!((rates.by_section[0] / rates.by_section[1] - 10.0).abs() < 0.1);
        assert!((rates.shares[0] - 9300.0 / 17100.0).abs() < 0.005);
    }

    #[test]
    fn minor_types_are_pooled_when_they_add_up() {
        let members = |shares: &[f64]| {
            let rates =
                Rates { by_type: Vec::new(), by_section: Vec::new(), shares: shares.to_vec() };
            Sources::new(rates).members().map(<[usize]>::to_vec).collect::<Vec<_>>()
        };
        assert_eq!(members(&[0.04, 0.9, 0.06]), [vec![1], vec![2]]);
        assert_eq!(members(&[0.04, 0.88, 0.04, 0.04]), [vec![1], vec![0, 2, 3]]);
    }
}
