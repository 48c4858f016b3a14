//! Predictors that change with the gene, as `covariate_arguments()` describes them in R.

use extendr_api::prelude::*;
use smide_core::batch::map_genes;
use smide_core::data::counts::count_non_counts;
use smide_core::data::covariate::{Covariate, Covariates, Source};
use smide_core::data::outliers::{Trimmed, trim_outliers};
use smide_core::error::{Error, Result};

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::spatial::from_one;

pub fn read(covariates: &Arguments) -> Result<Vec<Covariate<'_>>> {
    covariates
        .lists()
        .map(|a| Ok(Covariate { source: read_source(a)?, rank: a.value("rank")? }))
        .collect()
}

fn read_source(a: &Arguments) -> Result<Source<'_>> {
    Ok(match a.value::<String>("kind")?.as_str() {
        "lag" => Source::Lag { weights: a.sparse("weights")? },
        "stored" => Source::Stored {
            values: a.sparse("values")?,
            rows: a.indices("rows")?,
            columns: a.indices("columns")?,
        },
        "given" => Source::Given { values: a.doubles("values")? },
        other => return Err(Error::Invalid(format!("unknown kind of covariate: {other}"))),
    })
}

#[extendr]
fn rust_covariate_values(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, genes, cells) =
            (a.sparse("counts")?, a.indices("genes")?, a.indices("cells")?);
        let covariates = read(a.list("covariates")?)?;
        let mut values = Doubles::new(cells.len() * genes.len() * covariates.len()).into_robj();
        let columns = in_parallel(a, |progress| {
            let covariates = Covariates::new(covariates, counts, &genes, cells.len());
            let by_gene = map_genes(
                genes.len(),
                progress,
                || covariates.workspace(),
                |gene, work| {
                    let mut columns = vec![0.0; cells.len() * covariates.len()];
                    covariates.fill(gene, work, &mut columns);
                    Ok(columns)
                },
            );
            let columns: std::result::Result<Vec<_>, _> = by_gene.into_iter().collect();
            columns.map_err(|failure| {
                Error::Invalid(format!("a covariate failed: {}", failure.status()))
            })
        })?;
        let slots = values.as_real_slice_mut().unwrap_or_default();
        slots.iter_mut().zip(columns.iter().flatten()).for_each(|(slot, value)| *slot = *value);
        Ok(list!(values = values))
    })
}

#[extendr]
fn rust_count_non_counts(arguments: List) -> List {
    respond(arguments, |a| {
        let [negative, fractional] = count_non_counts(a.doubles("values")?);
        Ok(list!(negative = negative as f64, fractional = fractional as f64))
    })
}

#[extendr]
fn rust_trim_outliers(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, genes, cells) =
            (a.sparse("counts")?, a.indices("genes")?, a.indices("cells")?);
        let Trimmed { genes, starts, rows, values } =
            in_parallel(a, |_| Ok(trim_outliers(counts, &genes, &cells)))?;
        Ok(list!(genes = from_one(genes), starts = starts, rows = rows, values = values))
    })
}

extendr_module! {
    mod covariates;
    fn rust_covariate_values;
    fn rust_count_non_counts;
    fn rust_trim_outliers;
}
