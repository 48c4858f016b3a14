//! Fits one model to many genes.

use extendr_api::prelude::*;
use smide_core::data::covariate::Covariates;
use smide_core::error::{Failure, Result};
use smide_core::fit::{GeneFit, Model, Problem};

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::{covariates, effects};

type Outcome = std::result::Result<GeneFit, Failure>;

#[extendr]
fn rust_fit(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, genes) = (a.sparse("counts")?, a.indices("genes")?);
        let covariates = covariates::read(a.list("covariates")?)?;
        let mut builders: Vec<_> =
            a.list("random")?.lists().map(effects::read_term).collect::<Result<_>>()?;
        builders
            .extend(a.optional("field", Arguments::list)?.map(effects::read_field).transpose()?);
        let tests = a.list("tests")?.lists().map(|test| Ok(test.doubles("contrasts")?.to_vec()));
        let mut problem = Problem {
            options: a.value("options")?,
            cells: a.indices("cells")?,
            design: a.doubles("design")?,
            offset: a.doubles("offset")?,
            response_scale: a.optional("response_scale", Arguments::doubles)?,
            n_covariates: covariates.len(),
            effects: Vec::new(),
            strata: a.indices("strata")?,
            tests: tests.collect::<Result<_>>()?,
        };
        let fits = in_parallel(a, |progress| {
            problem.effects = builders.into_iter().map(|build| build()).collect::<Result<_>>()?;
            let covariates = Covariates::new(covariates, counts, &genes, problem.cells.len());
            Ok(Model::new(problem)?.fit_genes(counts, &genes, &covariates, progress))
        })?;
        to_columns(&fits, a.list("rows")?)
    })
}

/// Each part of the fits as one vector with `rows[part]` values per gene, NA where there are none.
fn to_columns(fits: &[Outcome], rows: &Arguments) -> Result<List> {
    type Part = fn(&GeneFit) -> Vec<f64>;
    let parts: [(&str, Part); 16] = [
        ("coefficients", |fit| fit.coefficients.clone()),
        ("covariance", |fit| fit.covariance.clone()),
        ("covariance_spread", |fit| fit.covariance_spread.clone()),
        ("dispersion", |fit| vec![fit.dispersion]),
        ("dispersion_se", |fit| vec![fit.dispersion_se]),
        ("log_likelihood", |fit| vec![fit.log_likelihood]),
        ("iterations", |fit| vec![fit.iterations as f64]),
        ("seconds", |fit| vec![fit.seconds]),
        ("terms", |fit| fit.terms.concat()),
        ("field_uncertainty", |fit| fit.field_uncertainty.clone()),
        ("field", |fit| fit.field.clone()),
        ("field_se", |fit| fit.field_se.clone()),
        ("covariate_summary", |fit| {
            fit.covariates
                .iter()
                .flat_map(|c| [c.mean, c.sd, c.at_mean, c.at_mean_plus_sd])
                .collect()
        }),
        ("stratum_sums", |fit| fit.stratum_sums.clone()),
        ("stratum_positive", |fit| fit.stratum_positive.clone()),
        ("likelihood_ratio", |fit| fit.likelihood_ratios.clone()),
    ];
    let status = |fit: &Outcome| match fit {
        Ok(fit) if fit.unbounded.is_empty() => "ok",
        Ok(_) => "separation",
        Err(failure) => failure.status(),
    };
    let unbounded = |fit: &Outcome| match fit {
        Ok(fit) if !fit.unbounded.is_empty() => r!(&fit.unbounded),
        _ => r!(NULL),
    };
    let mut columns = vec![
        ("status", r!(fits.iter().map(status).collect::<Vec<_>>())),
        ("unbounded", r!(List::from_values(fits.iter().map(unbounded)))),
    ];
    for (name, part) in parts {
        let n_rows: usize = rows.value(name)?;
        let mut vector = Doubles::new_with_na(n_rows * fits.len());
        for (column, fit) in vector.chunks_exact_mut(n_rows.max(1)).zip(fits) {
            let values = column.iter_mut().zip(fit.as_ref().map(part).unwrap_or_default());
            values
                .filter(|(_, value)| !value.is_nan())
                .for_each(|(slot, value)| *slot = value.into());
        }
        columns.push((name, vector.into()));
    }
    Ok(List::from_pairs(columns))
}

extendr_module! {
    mod fit;
    fn rust_fit;
}
