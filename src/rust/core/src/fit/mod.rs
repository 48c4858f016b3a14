//! One regression per gene: `y ~ family(offset + X b + Z u)`, with `u` integrated out by Laplace's
//! method. A model without random effects is the case of an empty `Z`.
//!
//! `b` and `u` form one *latent* vector, `b` first. `A = [X Z]`, `W` holds the cells' weights and
//! `H = A'WA + diag(0, Q)`. `theta` lists the random terms' parameters, then the dispersion.
//!
//! A module uses only those listed above it.

mod result;

/// What all genes share.
mod prepare;

/// The approximate likelihood at one `theta`, and its derivatives.
mod evaluate;

mod load;
mod priors;

mod search;

mod moderation;

mod covariance;
mod separation;

mod gene;

mod given;

pub(crate) use gene::Workspace;
pub use gene::{Genes, fit_genes};
pub(crate) use given::Solution;
pub(crate) use load::Given;
pub use moderation::Moderation;
pub(crate) use prepare::{GivenSlots, Multiplier, Slot};
pub use prepare::{Method, Model, Options, Problem};
pub use priors::Priors;
pub use result::{GeneFit, Packed, Shape};

#[cfg(test)]
mod tests;
