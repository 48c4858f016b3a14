//! Which types a gene's pattern belongs to.
//!
//! Every type is first tested against the fit without patterns. If one shows a pattern, the type
//! that explains it best gets a smooth surface, the others are tested given that surface, and so
//! on. Types that only share spots with the one that varies are then left with nothing to explain.

use faer::Mat;
use faer::linalg::solvers::DenseSolveCore;

use super::basis::{Basis, Shapes, factor};
use super::likelihood::Parameters;
use super::score::{Given, Scores};
use super::surfaces::{Gene, Link, Point, SurfaceFit};
use super::{FlatFit, Model, Options, Outcome, Spots, Workspace};
use crate::batch::{Progress, map_genes};
use crate::data::counts::{GeneRow, GeneRows, SparseColumns};
use crate::error::{Error, Result};
use crate::math::simd::{add_scaled, dot, fill};
use crate::vectorized;

/// The p-value below which a type can get a surface.
const ENTRY: f64 = 0.01;
/// So can one with a p-value below the first of these, and below the second without the allowances.
const HINT: f64 = 0.15;
const CLEAR_ENTRY: f64 = 1e-4;
const MAX_SURFACES: usize = 4;
/// The first surface is tried on at most this many types: those with at least half of the best
/// type's log p-value.
const MAX_RIVALS: usize = 3;
/// The prior odds that a type without a pattern sits beside one with a pattern.
const RIVAL_ODDS: f64 = 0.05;
/// The paper's link is used if its log evidence is higher by this much.
const LOG_LINK_MARGIN: f64 = 2.0;
/// A type with less than this share of the top type's rate is a minor source of the gene.
const MINOR_RATE: f64 = 0.1;
/// Rates are raised by this share of the gene's mean rate, so that none is zero.
const RATE_FLOOR: f64 = 0.1;

pub struct TypeCall {
    pub scores: Scores,
    /// Its p-value if no type has a surface, which says that the gene varies but not in which type.
    pub p_alone: f64,
    pub is_minor: bool,
    /// The coefficients of the type's surface, if it got one.
    pub surface: Option<Vec<f64>>,
}

/// Tests the rows `genes` of `counts`, in parallel. A gene has a call for each tested type.
pub fn attribute_genes(
    counts: SparseColumns,
    genes: &[usize],
    spots: &Spots,
    shapes: &Shapes,
    progress: &Progress,
) -> Result<Vec<Outcome<Vec<TypeCall>>>> {
    let options = Options { adjust_mixing: true, small_sample: true, per_axis: false };
    let model = Model::new(spots, options)?;
    let basis = Basis::new(shapes).map_err(|_| Error::Invalid("the basis is not finite".into()))?;
    let rows = GeneRows::gather(counts, genes, &spots.columns);
    let call = |gene, work: &mut _| attribute(&model, &basis, &spots.tested, rows.gene(gene), work);
    Ok(map_genes(genes.len(), progress, || model.workspace(), call))
}

fn attribute(
    model: &Model,
    basis: &Basis,
    tested: &[usize],
    counts: GeneRow,
    work: &mut Workspace,
) -> Outcome<Vec<TypeCall>> {
    let flat = model.fit_flat(counts, work, false)?;
    let shared: Vec<_> = model.shared.iter().map(|column| column.values).collect();
    let (proportions, covariates) = shared.split_at(flat.rates.len());
    let mixing = flat.has_mixing.then_some(&work.mixing[..]);
    let covariates: Vec<_> = covariates.iter().copied().chain(mixing).collect();
    let nuisance = flat.nuisance;
    let gene =
        Gene { response: &work.response, proportions, covariates: &covariates, basis, nuisance };

    let point = Point { link: Link::Log, at: flat.estimates.clone(), surfaces: Vec::new() };
    let spots = gene.expand(&point);
    let without_patterns = gene.around(point, spots);
    let (directions, is_minor) = sources(proportions, &flat.rates, &without_patterns.spots.weight)?;
    let given = Given::new(&gene, &without_patterns, None)?;
    let alone = tested.iter().map(|&column| given.test(column, &directions[column]));
    let search = Search { gene: &gene, flat: &flat, tested, alone: alone.collect::<Outcome<_>>()? };
    let mut calls = search.run()?;
    for ((call, alone), &column) in calls.iter_mut().zip(&search.alone).zip(tested) {
        (call.p_alone, call.is_minor) = (alone.p_value, is_minor[column]);
    }
    Ok(calls)
}

/// Each type's share of the gene in each spot, and whether the type is a minor source: its rate is
/// under a tenth of another's even if it is one standard error higher, and the other's two lower.
fn sources(
    proportions: &[&[f64]],
    rates: &[f64],
    weight: &[f64],
) -> Outcome<(Vec<Vec<f64>>, Vec<bool>)> {
    let (n_types, raised) = (rates.len(), rates.iter().map(|rate| rate + RATE_FLOOR));
    let (mut total, mut information) = (vec![0.0; weight.len()], Mat::zeros(n_types, n_types));
    let (mut directions, mut weighted) = (vec![total.clone(); n_types], total.clone());
    vectorized!({
        proportions.iter().zip(raised.clone()).for_each(|(w, m)| add_scaled(&mut total, m, w));
        for (k, rate) in raised.enumerate() {
            fill(&mut directions[k], [proportions[k], &total], |[w, total]| w * rate / total);
            fill(&mut weighted, [proportions[k], &total, weight], |[w, t, v]| w * v / (t * t));
            (0..=k).for_each(|l| information[(k, l)] = dot(&weighted, proportions[l]));
        }
    });
    let covariance = factor(information, |_| 1e-6)?.inverse();
    let error = |k: usize| covariance[(k, k)].sqrt();
    let top = (0..n_types).map(|k| rates[k] - 2.0 * error(k)).fold(0.0, f64::max);
    Ok((directions, (0..n_types).map(|k| rates[k] + error(k) < MINOR_RATE * top).collect()))
}

/// Types are numbered by their position in `tested`.
struct Search<'a> {
    gene: &'a Gene<'a>,
    flat: &'a FlatFit,
    tested: &'a [usize],
    /// Each type's tests when no type has a surface.
    alone: Vec<Scores>,
}

/// A type that got a surface.
struct Entry {
    index: usize,
    /// Its tests when it entered.
    scores: Scores,
    /// The log Bayes factor of each type, had it entered instead, against this one.
    rivals: Vec<f64>,
}

impl Search<'_> {
    fn run(&self) -> Outcome<Vec<TypeCall>> {
        let call = |scores| TypeCall { scores, p_alone: f64::NAN, is_minor: false, surface: None };
        let first = best_entry(&self.alone, &[]).filter(|first| first.scores.p_value < ENTRY);
        let Some(first) = first else {
            return Ok(self.alone.iter().cloned().map(call).collect());
        };
        let (mut fit, first) = self.fit_first(first)?;
        let mut entries = vec![first];
        let latest = loop {
            let mut given = Given::new(self.gene, &fit, None)?;
            let latest = self.test_others(&given, &fit, &entries)?;
            let best = best_entry(&latest, &entries).map_or(1.0, |next| next.scores.p_value);
            if best >= HINT || entries.len() == MAX_SURFACES {
                break latest;
            }
            // The allowances flatten the differences between the types that could enter, and can
            // hide a type whose pattern the surfaces so far have taken up.
            given.allow = false;
            let next = best_entry(&self.test_others(&given, &fit, &entries)?, &entries);
            let next = next.filter(|next| best < ENTRY || next.scores.p_value < CLEAR_ENTRY);
            let Some(next) = next else { break latest };
            fit = self.gene.fit(self.with_surface(fit.point, &next))?;
            entries.push(next);
            if entries.len() == 2 {
                fit = self.better_link(fit, &entries);
            }
        };

        // A type that varies as well is no rival.
        let is_flat: Vec<_> = latest.iter().map(|scores| scores.p_value >= ENTRY).collect();
        let mut calls: Vec<_> = latest.into_iter().map(call).collect();
        for (index, call) in calls.iter_mut().enumerate() {
            let Some(surface) = entries.iter().position(|entry| entry.index == index) else {
                if let [only] = &entries[..] {
                    let odds = RIVAL_ODDS * (-only.rivals[index]).exp();
                    call.scores = between(&self.alone[index], &call.scores, odds);
                }
                continue;
            };
            let (entry, column) = (&entries[surface], self.tested[index]);
            call.scores = match entries.len() {
                1 => self.alone[index].clone(),
                _ => Given::new(self.gene, &fit, Some(surface))?
                    .test(column, &fit.spots.shares[column])?,
            };
            let outside = |&j: &usize| is_flat[j] && entries.iter().all(|entry| entry.index != j);
            let doubt: f64 =
                (0..self.tested.len()).filter(outside).map(|j| entry.rivals[j].exp()).sum();
            let floor = RIVAL_ODDS * doubt.min(1.0);
            call.scores = map_p_values(&call.scores, &call.scores, |p, _| p.max(floor));
            call.surface = Some(self.gene.heights(&fit.point, surface).iter().copied().collect());
        }
        Ok(calls)
    }

    /// The tests of each type that has no surface; the others keep those that they had alone.
    fn test_others(
        &self,
        given: &Given,
        fit: &SurfaceFit,
        entries: &[Entry],
    ) -> Outcome<Vec<Scores>> {
        let test = |(index, &column): (usize, &usize)| {
            if entries.iter().any(|entry| entry.index == index) {
                return Ok(self.alone[index].clone());
            }
            given.test(column, &fit.spots.shares[column])
        };
        self.tested.iter().enumerate().map(test).collect()
    }

    /// Scores are a poor guide to a strong pattern, so the leading types are compared by their fits.
    fn fit_first(&self, best: Entry) -> Outcome<(SurfaceFit, Entry)> {
        let fit = self.better_link(self.fit_from(Link::Additive, [&best])?, [&best]);
        let (link, limit) = (fit.point.link, best.scores.p_value.sqrt());
        let mut rivals: Vec<_> = (0..self.alone.len())
            .filter(|&index| index != best.index && self.alone[index].p_value < limit)
            .collect();
        rivals.sort_by(|&a, &b| self.alone[a].p_value.total_cmp(&self.alone[b].p_value));
        let mut evidence: Vec<_> = best.rivals.iter().map(|ratio| ratio + fit.evidence).collect();
        let mut leader = (fit, best.index);
        for index in rivals.into_iter().take(MAX_RIVALS - 1) {
            let Ok(fit) = self.fit_from(link, [&entry(&self.alone, index)]) else { continue };
            evidence[index] = fit.evidence;
            if fit.evidence > leader.0.evidence {
                leader = (fit, index);
            }
        }
        let rivals = evidence.iter().map(|evidence| evidence - leader.0.evidence).collect();
        let first = Entry { rivals, ..entry(&self.alone, leader.1) };
        let fit =
            if first.index == best.index { leader.0 } else { self.better_link(leader.0, [&first]) };
        Ok((fit, first))
    }

    fn better_link<'e>(
        &self,
        fit: SurfaceFit,
        entries: impl IntoIterator<Item = &'e Entry>,
    ) -> SurfaceFit {
        let rank = |fit: &SurfaceFit| match fit.point.link {
            Link::Additive => fit.evidence,
            Link::Log => fit.evidence - LOG_LINK_MARGIN,
        };
        let link = if fit.point.link == Link::Log { Link::Additive } else { Link::Log };
        // With a single type the links agree.
        let other =
            (self.flat.rates.len() > 1).then(|| self.fit_from(link, entries).ok()).flatten();
        other.filter(|other| rank(other) > rank(&fit)).unwrap_or(fit)
    }

    fn fit_from<'e>(
        &self,
        link: Link,
        entries: impl IntoIterator<Item = &'e Entry>,
    ) -> Outcome<SurfaceFit> {
        let mut at: Parameters = self.flat.estimates.clone();
        if link == Link::Additive {
            for (level, rate) in at.coefficients.iter_mut().zip(&self.flat.rates) {
                *level = (rate + RATE_FLOOR).ln();
            }
            if self.flat.has_mixing {
                at.coefficients[self.gene.n_flat() - 1] = 0.0;
            }
        }
        let flat = Point { link, at, surfaces: Vec::new() };
        self.gene
            .fit(entries.into_iter().fold(flat, |point, entry| self.with_surface(point, entry)))
    }

    fn with_surface(&self, point: Point, entry: &Entry) -> Point {
        let strongest = entry.scores.strongest;
        let pattern = self.gene.basis.shapes.patterns[strongest].axis.map(|_| strongest);
        self.gene.with_surface(point, self.tested[entry.index], pattern)
    }
}

/// The ratio of two p-values stands in for the Bayes factor.
fn entry(scores: &[Scores], index: usize) -> Entry {
    let rivals = scores.iter().map(|rival| (scores[index].p_value / rival.p_value).ln()).collect();
    Entry { index, scores: scores[index].clone(), rivals }
}

/// The type without a surface that has the smallest p-value.
fn best_entry(scores: &[Scores], entries: &[Entry]) -> Option<Entry> {
    let open = (0..scores.len()).filter(|&index| entries.iter().all(|entry| entry.index != index));
    let best = open.min_by(|&a, &b| scores[a].p_value.total_cmp(&scores[b].p_value))?;
    Some(entry(scores, best))
}

/// A type's tests `given` the leader's surface count in full only once the `odds` favor the leader.
fn between(alone: &Scores, given: &Scores, odds: f64) -> Scores {
    if odds >= 1.0 { given.clone() } else { map_p_values(alone, given, |a, g| a.max(odds * g)) }
}

/// `first` with each p-value joined to that of `second`. Missing ones stay missing.
fn map_p_values(first: &Scores, second: &Scores, join: impl Fn(f64, f64) -> f64) -> Scores {
    let join = |a: f64, b: f64| if a.is_nan() { a } else { join(a, b) };
    Scores {
        p_value: join(first.p_value, second.p_value),
        axis_p_values: [0, 1].map(|i| join(first.axis_p_values[i], second.axis_p_values[i])),
        ..first.clone()
    }
}
