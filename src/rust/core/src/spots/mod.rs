//! Spots that mix cell types: `count ~ family(size * sum_t proportion_t exp(x'b_t + z'u_t))`.
//!
//! The logarithm of that sum is linearized in the types' linear predictors, each of which then
//! enters times the type's share of the gene in the spot. That is an ordinary model for
//! [`crate::fit`], with a copy of the coefficients and of every random effect per type.

mod copies;
mod gene;
mod layout;
mod point;
mod rates;

use self::gene::SpotWorkspace;
use self::layout::Layout;
use self::rates::{Exposures, Sources};
use crate::batch::{Progress, map_genes};
use crate::data::counts::GeneRows;
use crate::error::{Failure, Result};
use crate::fit::{GeneFit, Genes, Problem, Shape};

/// What a model for spots has beyond its [`Problem`], whose offset is the spots' log size.
pub struct Mixture<'a> {
    /// Spots by types, by column.
    pub proportions: &'a [f64],
    pub sections: Vec<usize>,
    /// The coefficients that add 1 to every linear predictor.
    pub constant: &'a [f64],
    /// The precision of a weak prior on a type's coefficients around its constant rate, by column.
    pub prior: &'a [f64],
    /// For each term of the formula, its columns of the design.
    pub terms: Vec<Vec<usize>>,
}

/// One gene in one type, with the share of the gene's counts that the type makes.
type TypeFit = (GeneFit, Option<f64>);

fn failed(failure: Failure, share: Option<f64>) -> TypeFit {
    (GeneFit { failure: Some(failure), ..Default::default() }, share)
}

/// What all genes share.
struct Spots<'a> {
    mixture: Mixture<'a>,
    layout: Layout<'a>,
    exposures: Exposures,
}

/// Fits `genes` on the current thread pool, and returns the fit and share of each gene's types.
/// Genes with the same number of sources share a model.
pub fn fit_spots<'a>(
    problem: Problem<'a>,
    mixture: Mixture<'a>,
    genes: Genes,
    progress: &Progress,
) -> Result<(Vec<GeneFit>, Vec<Option<f64>>, Shape)> {
    let rows = GeneRows::gather(genes.counts, genes.rows, &problem.cells);
    let exposures = Exposures::new(mixture.proportions, problem.offset, &mixture.sections);
    let spots = Spots { mixture, layout: Layout::new(problem), exposures };
    let find_sources = |gene, _: &mut ()| spots.exposures.rates(rows.gene(gene)).map(Sources::new);
    let sources = map_genes(genes.rows.len(), &Progress::default(), || (), find_sources);

    let n_types = spots.exposures.by_type.len();
    let mut fits = Vec::with_capacity(sources.len() * n_types);
    let mut by_count = vec![Vec::new(); n_types + 1];
    for (gene, sources) in sources.iter().enumerate() {
        fits.extend((0..n_types).map(|own| match sources {
            Ok(sources) => failed(Failure::MinorSource, Some(sources.rates.shares[own])),
            Err(failure) => failed(*failure, None),
        }));
        match sources {
            Ok(sources) if !sources.major.is_empty() => {
                by_count[sources.members().count()].push((gene, sources));
            }
            _ => progress.advance(1),
        }
    }
    for (n_sources, own) in by_count.iter().enumerate().filter(|(_, own)| !own.is_empty()) {
        let model = spots.layout.model(n_sources)?;
        let new_workspace = || SpotWorkspace::new(&spots, &model, genes, n_sources);
        let outcomes = map_genes(own.len(), progress, new_workspace, |index, work| {
            let (gene, sources) = own[index];
            work.fit(gene, rows.gene(gene), sources)
        });
        for (&(gene, sources), mut outcome) in own.iter().zip(outcomes) {
            for (source, cell_type) in sources.major.iter().enumerate() {
                let (fit, _) = &mut fits[gene * n_types + cell_type];
                match &mut outcome {
                    Ok(types) => *fit = std::mem::take(&mut types[source]),
                    Err(failure) => fit.failure = Some(*failure),
                }
            }
        }
    }
    let (fits, shares) = fits.into_iter().unzip();
    Ok((fits, shares, spots.layout.shape()?))
}
