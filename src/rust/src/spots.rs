//! What a fit to spots adds to the arguments and the result of `engine_fit()`.

use extendr_api::prelude::*;
use smide_core::error::Result;
use smide_core::spots::{Contribution, Mixture};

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

/// `fits`, with an element of `gene_share` and a column of `fitted_own` and `fitted_all` for each.
pub fn with_types(fits: List, contributions: &[Contribution]) -> List {
    let n_spots = contributions.iter().map(|own| own.fitted[0].len()).max().unwrap_or(0);
    let fitted = |which: usize| -> Robj {
        let value = |spot: usize, fit: usize| contributions[fit].fitted[which].get(spot).copied();
        let known = |spot, fit| value(spot, fit).unwrap_or(f64::na());
        RMatrix::new_matrix(n_spots, contributions.len(), known).into()
    };
    let shares: Vec<Option<f64>> = contributions.iter().map(|own| own.share).collect();
    let added = [("gene_share", r!(shares)), ("fitted_own", fitted(0)), ("fitted_all", fitted(1))];
    List::from_pairs(fits.iter().chain(added).collect::<Vec<_>>())
}
