//! Factorizations and solves.

pub mod dense;
pub mod log_determinant;
pub mod selected_inverse;
pub mod sparse;
