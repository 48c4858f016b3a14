//! Which neighbors each modeled cell's foreign transcripts came from.
//!
//! A link's weight `W_ij` is the chance that a transcript of sender `j` is also found in cell `i`:
//! `c_it` is shared between the senders of source `t` by the learned kernel. `sum_j W_ij y_jg` is
//! then the leak of gene `g` that the senders' actual counts imply.

use rayon::prelude::*;

use super::contacts::{Contacts, transfer};
use crate::spatial::radius::Neighbor;

/// Links that carry less than this share of a cell's foreign transcripts are left out.
const FAINTEST: f64 = 0.01;
/// Part of `c` is a background, which competes with the senders like a cell this many spacings away.
const BACKGROUND_DISTANCE: f64 = 4.0;

/// The parts of all cells of the tissue.
#[derive(Clone, Copy)]
pub struct TissueParts<'a> {
    pub sizes: &'a [f64],
    /// Sources by cells.
    pub foreign: &'a [f64],
}

/// The links of some modeled cells. They are found once, and R keeps them for all blocks of genes.
#[derive(Default)]
pub struct Links {
    /// The cells of the tissue that have a link.
    pub senders: Vec<usize>,
    /// `W`, as the slots of a sparse matrix of modeled cells by senders.
    pub starts: Vec<i32>,
    pub rows: Vec<i32>,
    pub weights: Vec<f64>,
    /// Modeled cells by sources: `sum_j W_ij` times the transcripts in `j` that stem from the source.
    pub expected: Vec<f64>,
    /// The part of `expected` that the modeled cells' source had first leaked into the senders.
    pub returned: f64,
    /// For each modeled cell, the share of its foreign transcripts that has a link, and the number
    /// of the senders' transcripts on which each linked one rests.
    pub coverage: Vec<f64>,
    pub support: Vec<f64>,
}

impl Links {
    pub fn new(cells: &[usize], tissue: &Contacts, kernel: &[f64], parts: TissueParts) -> Self {
        let (n_cells, n_all) = (cells.len(), parts.sizes.len());
        let n_sources = parts.foreign.len() / n_all;
        let foreign = |cell: usize| &parts.foreign[cell * n_sources..][..n_sources];
        let scratch = || (Vec::new(), vec![0.0; n_sources]);
        let of_cell = |(buffer, by_source): &mut (_, Vec<f64>), &cell: &usize| {
            weigh(cell, tissue, kernel, parts, buffer, by_source)
        };
        let by_cell: Vec<Vec<(usize, f64)>> = cells.par_iter().map_init(scratch, of_cell).collect();

        let mut links = Self { expected: vec![0.0; n_cells * n_sources], ..Self::default() };
        let mut next = vec![0; n_all + 1];
        for (position, senders) in by_cell.iter().enumerate() {
            let (mut linked, mut squares) = (0.0, f64::MIN_POSITIVE);
            for &(sender, weight) in senders {
                let (source, own) = (tissue.sources[sender], weight * parts.sizes[sender]);
                links.expected[source * n_cells + position] += own;
                for (source, amount) in foreign(sender).iter().enumerate() {
                    links.expected[source * n_cells + position] += weight * amount;
                }
                links.returned += weight * foreign(sender)[tissue.sources[cells[position]]];
                linked += weight * tissue.totals[sender];
                squares += weight * weight * tissue.totals[sender];
                next[sender + 1] += 1;
            }
            links.coverage.push(linked / foreign(cells[position]).iter().sum::<f64>().max(1e-9));
            links.support.push(linked / squares);
        }

        links.senders = (0..n_all).filter(|&cell| next[cell + 1] > 0).collect();
        (0..n_all).for_each(|cell| next[cell + 1] += next[cell]);
        links.starts = links.senders.iter().chain([&n_all]).map(|&at| next[at] as i32).collect();
        (links.rows, links.weights) = (vec![0; next[n_all]], vec![0.0; next[n_all]]);
        for (position, senders) in by_cell.into_iter().enumerate() {
            for (sender, weight) in senders {
                (links.rows[next[sender]], links.weights[next[sender]]) = (position as i32, weight);
                next[sender] += 1;
            }
        }
        links
    }
}

/// The senders of one cell, with their weights.
fn weigh(
    cell: usize,
    tissue: &Contacts,
    kernel: &[f64],
    parts: TissueParts,
    buffer: &mut Vec<Neighbor>,
    by_source: &mut [f64],
) -> Vec<(usize, f64)> {
    let (size, foreign) = (parts.sizes[cell], &parts.foreign[cell * by_source.len()..]);
    let weight = |contact| transfer(kernel, contact, size);
    let far = tissue.kernel((BACKGROUND_DISTANCE * tissue.spacing).powi(2));
    by_source.fill(weight(far) * tissue.totals[cell] + f64::MIN_POSITIVE);
    let kernels: Vec<(usize, f64)> =
        (tissue.senders(cell, buffer)).map(|(sender, contact)| (sender, weight(contact))).collect();
    for &(sender, kernel) in &kernels {
        by_source[tissue.sources[sender]] += kernel * tissue.totals[sender];
    }
    let least = FAINTEST * foreign[..by_source.len()].iter().sum::<f64>();
    let link = |(sender, kernel): (usize, f64)| {
        let source = tissue.sources[sender];
        let weight = foreign[source] * kernel / by_source[source];
        (weight * tissue.totals[sender] > least).then_some((sender, weight))
    };
    kernels.into_iter().filter_map(link).collect()
}
