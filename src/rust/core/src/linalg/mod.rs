//! Factorizations and solves.

pub mod dense;
