//! What a fit to spots adds to the arguments and the result of `engine_fit()`.

use extendr_api::prelude::*;
use smide_core::error::Result;
use smide_core::spots::Mixture;

use crate::convert::Arguments;

pub fn read(mixture: &Arguments) -> Result<Mixture<'_>> {
    let terms = mixture.list("terms")?.lists().map(|term| term.indices("columns"));
    Ok(Mixture {
        proportions: mixture.doubles("proportions")?,
        sections: mixture.indices("sections")?,
        constant: mixture.doubles("constant")?,
        prior: mixture.doubles("prior")?,
        terms: terms.collect::<Result<_>>()?,
    })
}

/// `fits`, with the `gene_share` of each.
pub fn with_types(fits: List, shares: &[Option<f64>]) -> List {
    List::from_pairs(fits.iter().chain([("gene_share", r!(shares.to_vec()))]).collect::<Vec<_>>())
}
