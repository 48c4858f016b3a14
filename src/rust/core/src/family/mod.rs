//! Likelihoods and their derivatives.

pub mod gamma_terms;
pub mod likelihood;
pub mod mean;
pub mod negative_binomial;
pub mod zero_inflated;
