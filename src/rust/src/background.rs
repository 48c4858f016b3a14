//! The background of a mean, as `engine_fit()` describes it in R.

use smide_core::data::background::{Background, DenseBackground, LogNormal};
use smide_core::error::{Error, Result};

use crate::convert::Arguments;

/// Reading needs R's thread, while building may be slow and belongs on the workers.
pub type Builder<'a> = Box<dyn FnOnce() -> Result<Box<dyn Background + 'a>> + Send + 'a>;

/// `call` holds all arguments of the fit.
pub fn read<'a>(background: &'a Arguments, call: &'a Arguments) -> Result<Builder<'a>> {
    match background.value::<String>("kind")?.as_str() {
        "dense" => {
            let dense = read_dense(background, call)?;
            Ok(Box::new(move || Ok(Box::new(dense))))
        }
        other => Err(Error::Invalid(format!("unknown kind of background: {other}"))),
    }
}

fn read_dense<'a>(a: &'a Arguments, call: &Arguments) -> Result<DenseBackground<'a>> {
    let (n_cells, n_genes) = (call.integers("cells")?.len(), call.integers("genes")?.len());
    let columns = a.doubles("columns")?;
    let n_columns = columns.len() / (n_cells * n_genes).max(1);
    let priors = a.doubles("median")?.iter().cycle().zip(a.doubles("log_sd")?.iter().cycle());
    Ok(DenseBackground {
        n_columns,
        columns,
        offset: a.optional("offset", Arguments::doubles)?,
        priors: (priors.map(|(&median, &log_sd)| LogNormal { median, log_sd }))
            .take(n_columns * n_genes)
            .collect(),
    })
}
