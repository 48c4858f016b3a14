//! The background of a mean, as `engine_fit()` describes it in R.

use smide_core::data::background::{Background, DenseBackground};
use smide_core::error::{Error, Result};

use crate::convert::Arguments;

/// Reading needs R's thread, while building may be slow and belongs on the workers.
pub type Builder<'a> = Box<dyn FnOnce() -> Result<Box<dyn Background + 'a>> + Send + 'a>;

/// `call` holds all arguments of the fit.
pub fn read<'a>(background: &'a Arguments, call: &'a Arguments) -> Result<Builder<'a>> {
    match background.value::<String>("kind")?.as_str() {
        "dense" => {
            let dense = read_dense(background)?;
            Ok(Box::new(move || Ok(Box::new(dense))))
        }
        "leak" => crate::leak::read_background(background, call),
        other => Err(Error::Invalid(format!("unknown kind of background: {other}"))),
    }
}

fn read_dense(a: &Arguments) -> Result<DenseBackground<'_>> {
    Ok(DenseBackground {
        leak: a.doubles("leak")?,
        offset: a.optional("offset", Arguments::doubles)?,
        level_sd: a.optional("level_sd", Arguments::value)?.unwrap_or(0.0),
        tilt_sd: a.optional("tilt_sd", Arguments::value)?.unwrap_or(0.0),
    })
}
