//! Expression matrices and what is computed from a cell's neighbors.

pub mod background;
pub mod counts;
pub mod covariate;
pub mod outliers;
pub mod overlap;
pub mod rank;
