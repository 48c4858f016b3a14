//! Likelihoods and their derivatives.

pub mod gamma_terms;
