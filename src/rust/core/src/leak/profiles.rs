//! What each type expresses and each source sends, as shares of its transcripts.

use super::Shape;

/// A gene's weight is `1 / (1 + DISPERSION * mean)`: a bright gene says less than its counts suggest.
const DISPERSION: f64 = 0.4;
/// Each type has this many more transcripts, of the tissue's mean profile.
const PSEUDO_COUNTS: f64 = 5.0;
/// The least share of a gene's counts in a type that is taken for its own.
const LEAST_OWN_SHARE: f64 = 0.02;
/// Types take their leak out of each other's profiles in so many rounds.
const ROUNDS: usize = 4;
/// The chi-square at which a source counts as half told from a type.
const HALF_DISTINCT: f64 = 30.0;

/// Matrices have a row per gene, and are stored by column.
pub struct Profiles {
    pub n_genes: usize,
    /// A column per type.
    pub own: Vec<f64>,
    pub weights: Vec<f64>,
    /// A column per source.
    pub sent: Vec<f64>,
    /// For each type, the weighted sum of its own profile, then that of each source's.
    masses: Vec<Vec<f64>>,
}

/// Sums over the cells of each type.
pub struct TypeSums {
    /// Genes by types.
    pub counts: Vec<f64>,
    pub n_cells: Vec<f64>,
    /// Sources by types.
    pub foreign: Vec<f64>,
}

impl Profiles {
    pub fn new(n_genes: usize, own: Vec<f64>, weights: Vec<f64>, sent: Vec<f64>) -> Self {
        let masses_of = |(own, weights): (&[f64], &[f64])| {
            let mass = |profile: &[f64]| profile.iter().zip(weights).map(|(p, w)| p * w).sum();
            [own].into_iter().chain(sent.chunks_exact(n_genes)).map(mass).collect()
        };
        let types = own.chunks_exact(n_genes).zip(weights.chunks_exact(n_genes));
        let masses = types.map(masses_of).collect();
        Self { n_genes, own, weights, sent, masses }
    }

    /// A type's own counts are its counts less what the sources sent. `is_used` marks the genes that
    /// make up a total, and `steadiness` (genes by types) multiplies the weights.
    pub fn from_sums(sums: &TypeSums, shape: &Shape, is_used: &[bool], steadiness: &[f64]) -> Self {
        let n_genes = is_used.len();
        let to_shares = |counts: &mut Vec<f64>| {
            for column in counts.chunks_exact_mut(n_genes) {
                let used = column.iter().zip(is_used).filter(|(_, used)| **used);
                let total = used.map(|(count, _)| count).sum::<f64>().max(f64::MIN_POSITIVE);
                column.iter_mut().for_each(|count| *count /= total);
            }
        };
        let mut mean = vec![1e-3; n_genes];
        (0..sums.counts.len()).for_each(|at| mean[at % n_genes] += sums.counts[at]);
        to_shares(&mut mean);

        let (mut own, mut sent) = (Vec::new(), vec![0.0; n_genes * shape.n_sources]);
        for _ in 0..=ROUNDS {
            own.clone_from(&sums.counts);
            let mut pooled = vec![0.0; sent.len()];
            for (cell_type, own) in own.chunks_exact_mut(n_genes).enumerate() {
                let foreign = &sums.foreign[cell_type * shape.n_sources..][..shape.n_sources];
                for (gene, count) in own.iter_mut().enumerate() {
                    let left = *count - leak_of(gene, foreign, &sent);
                    *count = left.max(LEAST_OWN_SHARE * *count) + PSEUDO_COUNTS * mean[gene];
                }
                let pooled = pooled.iter_mut().skip(shape.source_of_type[cell_type] * n_genes);
                pooled.zip(&*own).for_each(|(sum, count)| *sum += count);
            }
            to_shares(&mut pooled);
            sent = pooled;
        }
        to_shares(&mut own);
        let weight = |at: usize| {
            let mean = sums.counts[at] / sums.n_cells[at / n_genes].max(1.0);
            f64::from(is_used[at % n_genes]) * steadiness[at] / (1.0 + DISPERSION * mean)
        };
        let weights = (0..own.len()).map(weight).collect();
        Self::new(n_genes, own, weights, sent)
    }

    /// Sources by types, from 0 to 1: how well a cell of the type's typical size, if it were made of
    /// the source's transcripts, would be told from one of its own.
    pub fn distinctness(&self, typical_sizes: &[f64]) -> Vec<f64> {
        let of_type = |(cell_type, size): (usize, &f64)| {
            let genes = move || self.own_of(cell_type).iter().zip(self.weights_of(cell_type));
            let size = *size;
            self.sent.chunks_exact(self.n_genes).map(move |sent| {
                let square = |((own, weight), sent): ((&f64, &f64), &f64)| {
                    weight * (sent - own).powi(2) / (own + 0.1 * sent)
                };
                let chi_square = size * genes().zip(sent).map(square).sum::<f64>();
                chi_square / (chi_square + HALF_DISTINCT)
            })
        };
        typical_sizes.iter().enumerate().flat_map(of_type).collect()
    }

    pub fn own_of(&self, cell_type: usize) -> &[f64] {
        &self.own[cell_type * self.n_genes..][..self.n_genes]
    }

    pub fn weights_of(&self, cell_type: usize) -> &[f64] {
        &self.weights[cell_type * self.n_genes..][..self.n_genes]
    }

    pub fn masses_of(&self, cell_type: usize) -> (f64, &[f64]) {
        (self.masses[cell_type][0], &self.masses[cell_type][1..])
    }
}

/// A gene's counts among so many `foreign` transcripts of each source.
pub fn leak_of(gene: usize, foreign: &[f64], sent: &[f64]) -> f64 {
    let n_genes = sent.len() / foreign.len().max(1);
    foreign.iter().enumerate().map(|(source, c)| c * sent[source * n_genes + gene]).sum()
}
