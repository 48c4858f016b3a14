//! The entry point of `ctsv()`.

use extendr_api::prelude::*;
use smide_core::ctsv::attribution::{TypeCall, attribute_genes};
use smide_core::ctsv::basis::{Pattern, Shapes};
use smide_core::ctsv::significance::cauchy_combination;
use smide_core::ctsv::{GeneTests, Outcome, PatternFit, Spots, TypeTest, test_genes};
use smide_core::error::Result;

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;

#[extendr]
fn rust_ctsv(arguments: List) -> List {
    respond(arguments, |arguments| {
        let counts = arguments.sparse("counts")?;
        let genes = arguments.indices("genes")?;
        let options = arguments.value("options")?;
        let details = arguments.value("details")?;
        let strata: Vec<_> = arguments.list("strata")?.lists().map(read).collect::<Result<_>>()?;
        let tests: Vec<_> = in_parallel(arguments, |progress| {
            strata
                .iter()
                .map(|spots| test_genes(counts, &genes, spots, options, progress))
                .collect()
        })?;
        let written = strata.iter().zip(tests).map(|(spots, tests)| write(spots, &tests, details));
        Ok(List::from_values(written))
    })
}

#[extendr]
fn rust_ctsv_attribution(arguments: List) -> List {
    respond(arguments, |arguments| {
        let (counts, genes) = (arguments.sparse("counts")?, arguments.indices("genes")?);
        let strata = arguments.list("strata")?.lists();
        let strata =
            strata.map(|stratum| Ok((read(stratum)?, read_shapes(stratum.list("shapes")?)?)));
        let strata: Vec<_> = strata.collect::<Result<_>>()?;
        let calls: Vec<_> = in_parallel(arguments, |progress| {
            let attribute = |(spots, shapes): &(Spots, Shapes)| {
                attribute_genes(counts, &genes, spots, shapes, progress)
            };
            strata.iter().map(attribute).collect()
        })?;
        let written = strata
            .iter()
            .zip(calls)
            .map(|((spots, _), calls)| write_calls(spots.tested.len(), &calls));
        Ok(List::from_values(written))
    })
}

#[extendr]
fn rust_cauchy_combination(arguments: List) -> List {
    respond(arguments, |arguments| {
        let columns = arguments.doubles("p_values")?.chunks(arguments.value("n_rows")?);
        let combined = columns.map(|column| Some(vec![cauchy_combination(column.iter().copied())]));
        Ok(list!(p_values = padded(combined, 1)))
    })
}

fn read(stratum: &Arguments) -> Result<Spots<'_>> {
    let patterns = stratum.list("patterns")?.lists().map(|pattern| pattern.doubles("basis"));
    Ok(Spots {
        columns: stratum.indices("columns")?,
        size_factors: stratum.doubles("size_factors")?,
        proportions: stratum.doubles("proportions")?,
        tested: stratum.indices("tested")?,
        covariates: stratum.doubles("covariates")?,
        patterns: patterns.collect::<Result<_>>()?,
    })
}

fn read_shapes(shapes: &Arguments) -> Result<Shapes<'_>> {
    let (n_plane, n_bumps): (usize, usize) = (shapes.value("n_plane")?, shapes.value("n_bumps")?);
    let patterns = shapes.list("patterns")?.lists().map(|pattern| {
        Ok(Pattern {
            coefficients: pattern.doubles("coefficients")?,
            axis: pattern.indices("axis")?.first().copied(),
            weight: pattern.value("weight")?,
            upward: pattern.value("upward")?,
        })
    });
    Ok(Shapes {
        nodes: shapes.indices("nodes")?,
        values: shapes.doubles("values")?,
        plane: 1..1 + n_plane,
        bumps: 1 + n_plane..1 + n_plane + n_bumps,
        patterns: patterns.collect::<Result<_>>()?,
    })
}

/// Vectors that run gene after gene and type after type. `surfaces` holds only those that exist.
fn write_calls(n_types: usize, genes: &[Outcome<Vec<TypeCall>>]) -> List {
    let calls = || {
        genes
            .iter()
            .flat_map(|gene| (0..n_types).map(move |index| Some(&gene.as_ref().ok()?[index])))
    };
    let numbers = |width, values: &dyn Fn(&TypeCall) -> Vec<f64>| {
        padded(calls().map(|call| call.map(values)), width)
    };
    let flags = |flag: fn(&TypeCall) -> bool| {
        calls().map(|call| call.is_some_and(flag)).collect::<Vec<_>>()
    };
    let surfaces = calls().flatten().flat_map(|call| call.surface.iter().flatten().copied());
    list!(
        status = statuses(genes),
        p_x = numbers(1, &|call| vec![call.scores.axis_p_values[0]]),
        p_y = numbers(1, &|call| vec![call.scores.axis_p_values[1]]),
        p_value = numbers(1, &|call| vec![call.scores.p_value]),
        p_alone = numbers(1, &|call| vec![call.p_alone]),
        strongest = numbers(1, &|call| vec![call.scores.strongest as f64 + 1.0]),
        pattern = numbers(1, &|call| vec![call.scores.pattern as f64 + 1.0]),
        slopes = numbers(2, &|call| call.scores.slopes.clone()),
        is_minor = flags(|call| call.is_minor),
        has_surface = flags(|call| call.surface.is_some()),
        surfaces = surfaces.collect::<Vec<_>>()
    )
}

fn statuses<T>(genes: &[Outcome<T>]) -> Vec<&'static str> {
    genes.iter().map(|gene| gene.as_ref().map_or_else(|why| why.status(), |_| "ok")).collect()
}

/// Vectors that run gene after gene, with `NA` for whatever failed. `details` adds the statistics
/// of each pattern.
fn write(spots: &Spots, genes: &[Outcome<GeneTests>], details: bool) -> List {
    let (n_types, n_patterns) = (spots.tested.len(), spots.patterns.len());
    let widest = spots.patterns.iter().map(|basis| basis.len() / spots.columns.len()).max();
    let per_type = |width, values: &dyn Fn(&TypeTest) -> Vec<f64>| {
        let types = genes.iter().flat_map(|gene| {
            (0..n_types).map(move |index| gene.as_ref().ok().map(|gene| &gene.types[index]))
        });
        padded(types.map(|test| test.map(values)), width)
    };
    let per_pattern = |width, values: &dyn Fn(&PatternFit) -> Vec<f64>| {
        let fits = genes.iter().flat_map(|gene| {
            (0..n_patterns).map(move |index| gene.as_ref().ok()?.patterns[index].as_ref().ok())
        });
        padded(fits.map(|fit| fit.map(values)), width)
    };
    let statistics = |fit: &PatternFit| fit.types.iter().flat_map(|test| test.statistics).collect();
    list!(
        status = statuses(genes),
        p_x = per_type(1, &|test| vec![test.axis_p_values[0]]),
        p_y = per_type(1, &|test| vec![test.axis_p_values[1]]),
        p_value = per_type(1, &|test| vec![test.p_value]),
        pattern = per_type(1, &|test| vec![test.pattern as f64 + 1.0]),
        slopes = per_type(widest.unwrap_or(0), &|test| test.slopes.clone()),
        log_likelihood = per_pattern(1, &|fit| vec![fit.log_likelihood]),
        dispersion = per_pattern(1, &|fit| vec![fit.dispersion]),
        dropout = per_pattern(1, &|fit| vec![fit.dropout]),
        df = per_pattern(1, &|fit| vec![fit.df]),
        iterations = per_pattern(1, &|fit| vec![fit.iterations as f64]),
        statistics = if details { per_pattern(2 * n_types, &statistics) } else { Vec::new() }
    )
}

/// Joins runs of `width` values; `NA` fills a run that is short or absent, and replaces NaN.
fn padded(runs: impl Iterator<Item = Option<Vec<f64>>>, width: usize) -> Vec<f64> {
    let mut joined = Vec::new();
    for run in runs {
        let end = joined.len() + width;
        joined.extend(run.into_iter().flatten().map(|v| if v.is_nan() { f64::na() } else { v }));
        joined.resize(end, f64::na());
    }
    joined
}

extendr_module! {
    mod ctsv;
    fn rust_ctsv;
    fn rust_ctsv_attribution;
    fn rust_cauchy_combination;
}
