//! Likelihoods and their derivatives.

pub mod gamma_terms;
pub mod negative_binomial;
