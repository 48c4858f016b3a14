//! Factorizations and solves.

mod cholesky;
pub mod dense;
mod fronts;
pub mod log_determinant;
pub mod selected_inverse;
pub mod sparse;
mod substitution;
#[cfg(test)]
mod tests;
mod tile;
