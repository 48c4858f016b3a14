//! Fits one model to many genes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use extendr_api::prelude::*;
use smide_core::data::covariate::Covariates;
use smide_core::error::{Error, Result};
use smide_core::fit::{GeneFit, Genes, Model, Packed, Priors, Problem, Shape, fit_genes};
use smide_core::math::parameter::LogNormal;
use smide_core::spots::fit_spots;

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::{background, covariates, effects, learn, spots};

/// The models of the latest run that were worth keeping, each under the hash of its arguments.
struct Prepared {
    run: String,
    models: Vec<(String, Arc<Model>)>,
}

fn prepared() -> MutexGuard<'static, Prepared> {
    static PREPARED: Mutex<Prepared> =
        Mutex::new(Prepared { run: String::new(), models: Vec::new() });
    PREPARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Builds the model, unless an earlier block of the same run did. `key` is the run and the hash.
fn prepare(
    key: Option<(String, String)>,
    build: impl FnOnce() -> Result<Model>,
) -> Result<Arc<Model>> {
    let Some((run, hash)) = key else { return build().map(Arc::new) };
    let mut prepared = prepared();
    if prepared.run != run {
        *prepared = Prepared { run, models: Vec::new() };
    }
    if let Some((_, model)) = prepared.models.iter().find(|(known, _)| *known == hash) {
        return Ok(Arc::clone(model));
    }
    let model = Arc::new(build()?);
    prepared.models.push((hash, Arc::clone(&model)));
    Ok(model)
}

#[extendr]
fn rust_forget_models(arguments: List) -> List {
    respond(arguments, |_| {
        Ok(list!(n_models = std::mem::take(&mut prepared().models).len() as i32))
    })
}

#[extendr]
fn rust_fit(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, rows) = (a.sparse("counts")?, a.indices("genes")?);
        let covariates = covariates::read(a.list("covariates")?)?;
        let background = a.optional("background", Arguments::list)?;
        let background = background.map(|list| background::read(list, a)).transpose()?;
        let mixture = a.optional("mixture", Arguments::list)?.map(spots::read).transpose()?;
        let (priors, moderation) =
            (&read_priors(a.list("priors")?, rows.len())?, &learn::read_moderation(a)?);
        let key = a.optional("run", Arguments::value)?.zip(a.optional("hash", Arguments::value)?);
        let (n_cells, problem) = (a.integers("cells")?.len(), read_problem(a, covariates.len())?);
        let (fits, shape, of_types, n_summaries) = in_parallel(a, |progress| {
            let background = background.map(|build| build()).transpose()?;
            let background = background.as_deref();
            let covariates = &Covariates::new(covariates, counts, &rows, n_cells);
            let genes = Genes { counts, rows: &rows, covariates, background, priors, moderation };
            if let Some(mixture) = mixture {
                let (fits, of_types, shape) = fit_spots(problem()?, mixture, genes, progress)?;
                return Ok((fits, shape, Some(of_types), 0));
            }
            let model = prepare(key, || Model::new(problem()?))?;
            let n_summaries = background.map_or(0, |source| source.n_summaries());
            Ok((fit_genes(&model, genes, progress), model.shape(), None, n_summaries))
        })?;
        let fits = to_list(&fits, shape, n_summaries, moderation.n_likelihoods())?;
        Ok(match of_types {
            Some(of_types) => spots::with_types(fits, &of_types),
            None => fits,
        })
    })
}

/// Reading needs R's thread. The closure builds the random effects, which belongs on the workers.
fn read_problem<'a>(
    a: &'a Arguments,
    n_covariates: usize,
) -> Result<impl FnOnce() -> Result<Problem<'a>> + Send> {
    let grouped: Vec<_> =
        a.list("random")?.lists().map(effects::read_term).collect::<Result<_>>()?;
    let field = a.optional("field", Arguments::list)?.map(effects::read_field).transpose()?;
    let tests = a.list("tests")?.lists().map(|test| Ok(test.doubles("contrasts")?.to_vec()));
    let mut problem = Problem {
        options: a.value("options")?,
        cells: a.indices("cells")?,
        design: a.doubles("design")?,
        offset: a.doubles("offset")?,
        response_scale: a.optional("response_scale", Arguments::doubles)?,
        n_covariates,
        grouped: Vec::new(),
        bases: Vec::new(),
        field: None,
        strata: a.indices("strata")?,
        tests: tests.collect::<Result<_>>()?,
    };
    Ok(move || {
        for build in grouped {
            let term = build()?;
            problem.bases.push(term.basis());
            problem.grouped.push(Box::new(term));
        }
        problem.field = field.map(|build| build()).transpose()?;
        Ok(problem)
    })
}

/// A prior's numbers are recycled over the genes. A gene with an NA among them has none.
fn read_priors(priors: &Arguments, n_genes: usize) -> Result<Vec<Priors>> {
    let of_gene = |name: &str, gene: usize| -> Result<Option<LogNormal>> {
        let Some(prior) = priors.optional(name, Arguments::list)? else { return Ok(None) };
        let number = |name| prior.doubles(name).map(|values| values[gene % values.len()]);
        let (median, log_sd) = (number("median")?, number("log_sd")?);
        Ok((median > 0.0 && log_sd >= 0.0).then_some(LogNormal { median, log_sd }))
    };
    let all = |gene| {
        Ok(Priors {
            field_sd: of_gene("field_sd", gene)?,
            field_range: of_gene("field_range", gene)?,
            dispersion: of_gene("dispersion", gene)?,
        })
    };
    (0..if priors.lists().next().is_some() { n_genes } else { 0 }).map(all).collect()
}

/// Each part of the fits as a vector with an element per gene, or a matrix with a column per gene.
/// What a gene lacks is NA.
fn to_list(
    fits: &[GeneFit],
    shape: Shape,
    n_summaries: usize,
    n_likelihoods: usize,
) -> Result<List> {
    type Number = fn(&GeneFit) -> Option<f64>;
    let numbers: &[(&str, Number)] = &[
        ("dispersion", |fit| fit.dispersion),
        ("dispersion_se", |fit| fit.dispersion_se),
        ("log_likelihood", |fit| fit.log_likelihood),
        ("iterations", |fit| fit.effort.stop.and(Some(fit.effort.evaluations as f64))),
        ("factorizations", |fit| {
            fit.effort.stop.and(Some(fit.effort.algebra.factorizations as f64))
        }),
        ("inverses", |fit| fit.effort.stop.and(Some(fit.effort.algebra.inverses as f64))),
        ("pseudo_count", |fit| fit.pseudo_count),
        ("seconds", |fit| fit.seconds),
        ("field_sd", |fit| fit.field_parameters.first().copied()),
        ("field_range", |fit| fit.field_parameters.get(1).copied()),
        ("field_mixing", |fit| fit.field_parameters.get(2).copied()),
    ];
    type Column = fn(&GeneFit) -> Vec<f64>;
    let size = shape.n_coefficients;
    let matrices: &[(&str, usize, Column)] = &[
        ("coefficients", size, |fit| fit.coefficients.clone()),
        ("random_covariance", shape.n_random_covariances, |fit| fit.random_covariance.clone()),
        ("variance_likelihoods", n_likelihoods, |fit| fit.variance_likelihoods.clone()),
        ("log_se", shape.n_log_errors, |fit| fit.log_se.clone()),
        ("random_effects", shape.n_random_effects, |fit| fit.random_effects.clone()),
        ("random_effect_variance", shape.n_random_effects, |fit| {
            fit.random_effect_variance.clone()
        }),
        ("fitted", shape.n_fitted, |fit| fit.fitted.clone()),
        ("field_uncertainty", 3, |fit| fit.field_uncertainty.clone()),
        ("field", shape.n_field_values, |fit| fit.field.clone()),
        ("field_se", shape.n_field_errors, |fit| fit.field_se.clone()),
        ("covariate_summary", 4 * shape.n_covariates, |fit| {
            let each = fit.covariates.iter();
            each.flat_map(|c| [c.mean, c.sd, c.at_mean, c.at_mean_plus_sd]).collect()
        }),
        ("stratum_sums", shape.n_strata, |fit| fit.stratum_sums.clone()),
        ("stratum_positive", shape.n_strata, |fit| fit.stratum_positive.clone()),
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
        (
            "stop",
            r!(fits.iter().map(|fit| fit.effort.stop.map(|stop| stop.name())).collect::<Vec<_>>()),
        ),
        ("unbounded", r!(List::from_values(fits.iter().map(basis)))),
    ];
    for &(name, number) in numbers {
        let values = fits.iter().map(|fit| number(fit).filter(|value| !value.is_nan()));
        parts.push((name, r!(values.collect::<Vec<_>>())));
    }
    let mut covariances: &[(&str, usize, Column)] = &[
        ("covariance", size * size, |fit| fit.covariance.clone()),
        ("covariance_spread", size * size * shape.n_spreads, |fit| fit.covariance_spread.clone()),
    ];
    if shape.is_packed {
        let each = |part: fn(&Packed) -> Robj| {
            r!(List::from_values(fits.iter().map(|fit| fit.packed.as_ref().map_or(r!(NULL), part))))
        };
        parts.push(("covariance", each(|packed| r!(&packed.covariance))));
        parts.push(("covariance_spread", each(|packed| Raw::from_bytes(&packed.spread).into())));
        covariances = &[];
    }
    let plain: (_, _, Column) =
        ("unadjusted_coefficients", size, |fit| fit.plain_coefficients.clone());
    let plain = (shape.n_plain > 0).then_some(&plain);
    for &(name, n_rows, column) in matrices.iter().chain(covariances).chain(plain) {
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
    fn rust_forget_models;
}
