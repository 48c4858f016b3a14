//! One regression per gene: `y ~ family(offset + X b + Z u)`, with `u` integrated out by Laplace's
//! method. A model without random effects is the case of an empty `Z`.
//!
//! `b` and `u` form one *latent* vector, `b` first. `A = [X Z]`, `W` holds the cells' weights and
//! `H = A'WA + diag(0, Q)`. `theta` lists the random terms' parameters, then the dispersion.

mod design;
mod gene;
mod given;
mod gradient;
mod inference;
mod laplace;
mod load;
mod model;
mod moderation;
mod optimizer;
mod posterior;
mod predictor;
mod result;
mod separation;
mod system;

pub(crate) use design::{Multiplier, Slot};
pub(crate) use gene::Workspace;
pub use gene::{Genes, fit_genes};
pub(crate) use given::{Given, GivenSlots, Solution};
pub use model::{Method, Model, Options, Problem};
pub use moderation::Moderation;
pub use result::{GeneFit, Shape};

#[cfg(test)]
mod tests;
