//! Fits one model to many genes.

use extendr_api::prelude::*;
use smide_core::data::covariate::Covariates;
use smide_core::error::{Error, Result};
use smide_core::fit::{GeneFit, Genes, Model, Problem, Shape, fit_genes};
use smide_core::spots::fit_spots;

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::{background, covariates, effects, learn, spots};

#[extendr]
fn rust_fit(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, rows) = (a.sparse("counts")?, a.indices("genes")?);
        let covariates = covariates::read(a.list("covariates")?)?;
        let background = a.optional("background", Arguments::list)?;
        let background = background.map(|list| background::read(list, a)).transpose()?;
        let grouped: Vec<_> =
            a.list("random")?.lists().map(effects::read_term).collect::<Result<_>>()?;
        let field = a.optional("field", Arguments::list)?.map(effects::read_field).transpose()?;
        let tests = a.list("tests")?.lists().map(|test| Ok(test.doubles("contrasts")?.to_vec()));
        let mut problem = Problem {
            options: a.value("options")?,
            cells: a.indices("cells")?,
            design: a.doubles("design")?,
            column_parts: a.indices("column_parts")?,
            offset: a.doubles("offset")?,
            response_scale: a.optional("response_scale", Arguments::doubles)?,
            n_covariates: covariates.len(),
            n_background: 0,
            grouped: Vec::new(),
            field: None,
            strata: a.indices("strata")?,
            moderation: learn::read_moderation(a)?,
            tests: tests.collect::<Result<_>>()?,
        };
        let mixture = a.optional("mixture", Arguments::list)?.map(spots::read).transpose()?;
        let (fits, shape, n_summaries, of_types) = in_parallel(a, |progress| {
            problem.grouped = grouped.into_iter().map(|build| build()).collect::<Result<_>>()?;
            problem.field = field.map(|build| build()).transpose()?;
            let background = background.map(|build| build()).transpose()?;
            let background = background.as_deref();
            problem.n_background = background.map_or(0, |source| source.n_columns());
            let covariates = &Covariates::new(covariates, counts, &rows, problem.cells.len());
            let genes = Genes { counts, rows: &rows, covariates, background };
            if let Some(mixture) = mixture {
                let (fits, of_types, shape) = fit_spots(problem, mixture, genes, progress)?;
                return Ok((fits, shape, 0, Some(of_types)));
            }
            let model = Model::new(problem)?;
            let n_summaries = background.map_or(0, |source| source.n_summaries());
            Ok((fit_genes(&model, genes, progress), model.shape(), n_summaries, None))
        })?;
        let fits = to_list(&fits, shape, n_summaries)?;
        Ok(match of_types {
            Some(of_types) => spots::with_types(fits, &of_types),
            None => fits,
        })
    })
}

/// Each part of the fits as a vector with an element per gene, or a matrix with a column per gene.
/// What a gene lacks is NA.
fn to_list(fits: &[GeneFit], shape: Shape, n_summaries: usize) -> Result<List> {
    type Number = fn(&GeneFit) -> Option<f64>;
    let numbers: &[(&str, Number)] = &[
        ("dispersion", |fit| fit.dispersion),
        ("dispersion_se", |fit| fit.dispersion_se),
        ("log_likelihood", |fit| fit.log_likelihood),
        ("iterations", |fit| fit.iterations.map(|count| count as f64)),
        ("seconds", |fit| fit.seconds),
        ("field_sd", |fit| fit.field_parameters.first().copied()),
        ("field_range", |fit| fit.field_parameters.get(1).copied()),
        ("field_mixing", |fit| fit.field_parameters.get(2).copied()),
    ];
    type Column = fn(&GeneFit) -> Vec<f64>;
    let (size, n_background) = (shape.n_coefficients, shape.n_background);
    let matrices: &[(&str, usize, Column)] = &[
        ("coefficients", size, |fit| fit.coefficients.clone()),
        ("covariance", size * size, |fit| fit.covariance.clone()),
        ("covariance_spread", size * size * shape.n_spreads, |fit| fit.covariance_spread.clone()),
        ("random_covariance", shape.n_random_covariances, |fit| fit.random_covariance.clone()),
        ("variance_likelihoods", shape.n_variance_likelihoods, |fit| {
            fit.variance_likelihoods.clone()
        }),
        ("field_uncertainty", 3, |fit| fit.field_uncertainty.clone()),
        ("field", shape.n_field_values, |fit| fit.field.clone()),
        ("field_se", shape.n_field_errors, |fit| fit.field_se.clone()),
        ("covariate_summary", 4 * shape.n_covariates, |fit| {
            let each = fit.covariates.iter();
            each.flat_map(|c| [c.mean, c.sd, c.at_mean, c.at_mean_plus_sd]).collect()
        }),
        ("stratum_sums", shape.n_strata, |fit| fit.stratum_sums.clone()),
        ("stratum_positive", shape.n_strata, |fit| fit.stratum_positive.clone()),
        ("background_rate", n_background, |fit| fit.background_rate.clone()),
        ("background_log_se", n_background, |fit| fit.background_log_se.clone()),
        ("background_sums", shape.n_strata * n_background, |fit| fit.background_sums.clone()),
        ("background_summary", n_summaries, |fit| fit.background_summary.clone()),
        ("likelihood_ratio", shape.n_tests, |fit| fit.likelihood_ratios.clone()),
    ];

    let basis = |fit: &GeneFit| match fit.unbounded.len() / size {
        0 => r!(NULL),
        n_columns => {
            RMatrix::new_matrix(size, n_columns, |i, j| fit.unbounded[j * size + i]).into()
        }
    };
    let mut parts = vec![
        ("status", r!(fits.iter().map(GeneFit::status).collect::<Vec<_>>())),
        ("unbounded", r!(List::from_values(fits.iter().map(basis)))),
    ];
    for &(name, number) in numbers {
        let values = fits.iter().map(|fit| number(fit).filter(|value| !value.is_nan()));
        parts.push((name, r!(values.collect::<Vec<_>>())));
    }
    for &(name, n_rows, column) in matrices {
        let mut matrix = RMatrix::<f64>::new_with_na(n_rows, fits.len());
        for (slots, fit) in matrix.data_mut().chunks_exact_mut(n_rows.max(1)).zip(fits) {
            let values = column(fit);
            if ![0, n_rows].contains(&values.len()) {
                return Err(Error::Invalid(format!("`{name}` does not have {n_rows} values")));
            }
            let known = slots.iter_mut().zip(values).filter(|(_, value)| !value.is_nan());
            known.for_each(|(slot, value)| *slot = value);
        }
        parts.push((name, matrix.into()));
    }
    Ok(List::from_pairs(parts))
}

extendr_module! {
    mod fit;
    fn rust_fit;
}
