//! The mixture of own and foreign transcripts, as `engine-leak.R` describes it.

use extendr_api::prelude::*;
use smide_core::error::Result;
use smide_core::leak::{
    Cells, Contacts, GeneLeaks, LeakInputs, Learned, Links, Profiles, Rates, Senders, Shape,
    SizePriors, TissueParts, learn, unmix,
};
use smide_core::spatial::radius::Neighborhoods;

use crate::background::Builder;
use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;
use crate::spatial::{flags, from_one};

/// Reading needs R's thread, while the search for neighbors belongs on the workers.
fn read_tissue<'a>(
    a: &'a Arguments,
    name: &str,
) -> Result<impl FnOnce() -> Contacts<'a> + use<'a>> {
    let a = a.list(name)?;
    let (points, sample, radius) = (a.points("coords")?, a.indices("sample")?, a.value("radius")?);
    let (spacing, sources, totals) =
        (a.value("spacing")?, a.indices("sources")?, a.doubles("totals")?);
    let types = a.indices("types")?;
    Ok(move || {
        let neighborhoods = Neighborhoods::new(&points, &sample, radius);
        Contacts { neighborhoods, spacing, types, sources, totals }
    })
}

/// The columns of a matrix of codes with `n_rows` rows.
fn read_codes(a: &Arguments, name: &str, n_rows: usize) -> Result<Vec<Vec<usize>>> {
    Ok(a.indices(name)?.chunks_exact(n_rows).map(<[usize]>::to_vec).collect())
}

fn read_cells(a: &Arguments) -> Result<Cells<'_>> {
    let positions = a.indices("positions")?;
    Ok(Cells {
        types: a.indices("types")?,
        factors: read_codes(a, "factors", positions.len())?,
        given_sizes: a.optional("given_sizes", Arguments::doubles)?,
        positions,
    })
}

fn write_tables(tables: &[Vec<f64>]) -> List {
    List::from_values(tables.iter().map(|values| list!(values = values)))
}

fn read_tables(a: &Arguments, name: &str) -> Result<Vec<Vec<f64>>> {
    a.list(name)?.lists().map(|table| Ok(table.doubles("values")?.to_vec())).collect()
}

fn read_rates(a: &Arguments) -> Result<Rates> {
    Ok(Rates {
        kernel: a.doubles("kernel")?.to_vec(),
        near: a.doubles("near")?.to_vec(),
        far: a.doubles("far")?.to_vec(),
        levels: read_tables(a, "levels")?,
    })
}

/// The leak into the cells of a fit. `call` holds all arguments of that fit.
pub fn read_background<'a>(a: &'a Arguments, call: &'a Arguments) -> Result<Builder<'a>> {
    let (counts, genes) = (call.sparse("counts")?, call.indices("genes")?);
    let cells = call.indices("cells")?;
    let senders = a.optional("senders", Arguments::list)?;
    let inputs = LeakInputs {
        senders: senders.map(|senders| read_senders(senders, cells.len())).transpose()?,
        cells,
        parts: read_parts(a)?,
        has_own_offset: a.value("has_own_offset")?,
        own: a.doubles("own")?,
        weights: a.doubles("weights")?,
        sent: a.doubles("sent")?,
        masses: a.doubles("masses")?,
        size_shape: a.value("size_shape")?,
    };
    Ok(Box::new(move || Ok(Box::new(GeneLeaks::new(inputs, counts, &genes)))))
}

fn read_parts(a: &Arguments) -> Result<TissueParts<'_>> {
    Ok(TissueParts { sizes: a.doubles("sizes")?, foreign: a.doubles("foreign")? })
}

fn read_senders(a: &Arguments, n_cells: usize) -> Result<Senders<'_>> {
    Ok(Senders {
        columns: a.indices("columns")?,
        weights: a.sparse("weights")?,
        expected: a.doubles("expected")?,
        own_source: a.value::<usize>("own_source")? - 1,
        returned: a.value("returned")?,
        coverage: a.doubles("coverage")?,
        support: a.doubles("support")?,
        patches: a.indices("patches")?,
        factors: read_codes(a, "factors", n_cells)?,
        sides: a.indices("sides")?,
        max_share: a.value("max_share")?,
        readiness_sd: a.value("readiness_sd")?,
    })
}

#[extendr]
fn rust_leak_links(arguments: List) -> List {
    respond(arguments, |a| {
        let (cells, tissue) = (a.indices("cells")?, read_tissue(a, "tissue")?);
        let (kernel, parts) = (a.doubles("kernel")?, read_parts(a)?);
        let links = in_parallel(a, |_| Ok(Links::new(&cells, &tissue(), kernel, parts)))?;
        let n_rows = cells.len() as i32;
        Ok(list!(
            columns = from_one(links.senders),
            weights = list!(
                n_rows = n_rows,
                starts = links.starts,
                rows = links.rows,
                values = links.weights
            ),
            expected = links.expected,
            returned = links.returned,
            coverage = links.coverage,
            support = links.support
        ))
    })
}

#[extendr]
fn rust_learn_origins(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, is_used) = (a.sparse("counts")?, flags(a.integers("is_used")?));
        let (cells, tissue) = (read_cells(a.list("cells")?)?, a.optional("tissue", read_tissue)?);
        let shape = Shape {
            source_of_type: a.indices("source_of_type")?,
            n_sources: a.value("n_sources")?,
            n_levels: a.integers("n_levels")?.iter().map(|&n| n as usize).collect(),
        };
        let Learned { profiles, rates, sizes, distinctness, tails } = in_parallel(a, |_| {
            Ok(learn(counts, &is_used, &cells, &shape, tissue.map(|build| build()).as_ref()))
        })?;
        let levels = write_tables(&rates.levels);
        Ok(list!(
            own = profiles.own,
            weights = profiles.weights,
            sent = profiles.sent,
            rates =
                list!(kernel = rates.kernel, near = rates.near, far = rates.far, levels = levels),
            size_means = sizes.means,
            size_per_given = write_tables(&sizes.per_given),
            size_shapes = sizes.shapes,
            distinctness = distinctness,
            tails = tails
        ))
    })
}

#[extendr]
fn rust_unmix(arguments: List) -> List {
    respond(arguments, |a| {
        let (counts, of) = (a.sparse("counts")?, a.list("origins")?);
        let (cells, tissue) = (read_cells(a.list("cells")?)?, a.optional("tissue", read_tissue)?);
        let owned = |name: &str| of.doubles(name).map(<[f64]>::to_vec);
        let learned = Learned {
            profiles: Profiles::new(
                counts.n_rows,
                owned("own")?,
                owned("weights")?,
                owned("sent")?,
            ),
            rates: read_rates(of.list("rates")?)?,
            sizes: SizePriors {
                means: owned("size_means")?,
                per_given: read_tables(of, "size_per_given")?,
                shapes: owned("size_shapes")?,
            },
            distinctness: owned("distinctness")?,
            tails: owned("tails")?,
        };
        let parts = in_parallel(a, |_| {
            Ok(unmix(counts, &cells, &learned, tissue.map(|build| build()).as_ref()))
        })?;
        Ok(list!(sizes = parts.sizes, foreign = parts.foreign))
    })
}

extendr_module! {
    mod leak;
    fn rust_learn_origins;
    fn rust_unmix;
    fn rust_leak_links;
}
