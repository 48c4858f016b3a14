//! The loops behind what R learns from all genes: variances between units, and the field's shape.

use extendr_api::prelude::*;
use smide_core::batch::map_genes;
use smide_core::error::Result;
use smide_core::fit::Moderation;
use smide_core::spatial::layers::{Layers, decay_agreement};
use smide_core::spatial::pairs::{pair_products, ranked_pairs, row_agreements, standard_residuals};
use smide_core::units::{Spectrum, VariancePrior, moderate};

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::spatial::from_one;

fn read_prior(prior: &Arguments) -> Result<VariancePrior> {
    Ok(VariancePrior {
        expression: prior.doubles("expression")?.to_vec(),
        probabilities: prior.doubles("probabilities")?.to_vec(),
    })
}

pub fn read_moderation(problem: &Arguments) -> Result<Moderation> {
    let Some(moderation) = problem.optional("moderation", Arguments::list)? else {
        return Ok(Moderation::default());
    };
    Ok(Moderation {
        terms: moderation.indices("terms")?,
        grid: moderation.doubles("grid")?.to_vec(),
        priors: moderation.list("priors")?.lists().map(read_prior).collect::<Result<_>>()?,
    })
}

// For each column of `estimates`, the likelihoods of the grid; or, with a prior, the moderated
// variance and its degrees of freedom. A sample with an infinite variance is absent.
#[extendr]
fn rust_between_samples(arguments: List) -> List {
    respond(arguments, |a| {
        let (estimates, variances) = (a.doubles("estimates")?, a.doubles("variances")?);
        let (grid, expression) = (a.doubles("grid")?, a.doubles("expression")?);
        let prior = a.optional("prior", Arguments::list)?.map(read_prior).transpose()?;
        let n_samples = estimates.len() / expression.len();
        let of_gene = |gene: usize, _: &mut ()| {
            let cells =
                (gene * n_samples..).take(n_samples).filter(|&at| variances[at].is_finite());
            let (estimates, variances): (Vec<f64>, Vec<f64>) =
                cells.map(|at| (estimates[at], variances[at])).unzip();
            let spectrum = Spectrum::of_estimates(&estimates, &variances)?;
            Ok(match &prior {
                None => spectrum.likelihood(grid),
                Some(prior) => {
                    let moderated = moderate(&spectrum, grid, prior, expression[gene]);
                    vec![moderated.variance, moderated.df]
                }
            })
        };
        let genes =
            in_parallel(a, |progress| Ok(map_genes(expression.len(), progress, || (), of_gene)))?;
        let missing = vec![f64::NAN; if prior.is_some() { 2 } else { grid.len() }];
        let values = genes.iter().flat_map(|gene| gene.as_ref().unwrap_or(&missing));
        Ok(list!(values = values.copied().collect::<Vec<_>>()))
    })
}

#[extendr]
fn rust_pair_products(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, groups) = (a.points("coords")?, a.indices("group")?);
        let (residuals, ranks) = (a.doubles("residuals")?, a.integers("ranks")?);
        let ranks: Vec<usize> = ranks.iter().map(|&rank| rank as usize).collect();
        let (pairs, products) = in_parallel(a, |_| {
            let pairs = ranked_pairs(&points, &groups, &ranks);
            let products = pair_products(residuals, residuals.len() / points.len(), &pairs);
            Ok((pairs, products))
        })?;
        let [first, second] = [0, 1].map(|side| from_one(pairs.iter().map(|pair| pair[side])));
        Ok(list!(first = first, second = second, product = products))
    })
}

#[extendr]
fn rust_standard_residuals(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, sizes) = (a.doubles("counts")?, a.doubles("size")?);
        Ok(list!(values = standard_residuals(counts, sizes, &a.indices("stratum")?)))
    })
}

fn read_pairs(a: &Arguments) -> Result<Vec<[usize; 2]>> {
    Ok(a.indices("first")?.into_iter().zip(a.indices("second")?).map(Into::into).collect())
}

#[extendr]
fn rust_gene_agreements(arguments: List) -> List {
    respond(arguments, |a| {
        let (residuals, weights) = (a.doubles("residuals")?, a.doubles("weights")?);
        Ok(list!(sums = row_agreements(residuals, a.value("n_genes")?, &read_pairs(a)?, weights)))
    })
}

#[extendr]
fn rust_decay_agreement(arguments: List) -> List {
    respond(arguments, |a| {
        let (distances, products) = (a.doubles("distance")?, a.doubles("product")?);
        let (rate, first) = (a.value("rate")?, a.indices("first")?);
        Ok(list!(correlation = decay_agreement(distances, rate, &first, products)))
    })
}

#[extendr]
fn rust_step_layers(arguments: List) -> List {
    respond(arguments, |a| {
        let (basis, bending) = (a.doubles("basis")?, a.doubles("bending")?);
        let layers = Layers::new(basis, bending, &read_pairs(a)?, a.doubles("product")?);
        Ok(list!(settings = layers.refine(a.doubles("settings")?, a.value("n_steps")?)))
    })
}

extendr_module! {
    mod learn;
    fn rust_between_samples;
    fn rust_pair_products;
    fn rust_standard_residuals;
    fn rust_gene_agreements;
    fn rust_decay_agreement;
    fn rust_step_layers;
}
