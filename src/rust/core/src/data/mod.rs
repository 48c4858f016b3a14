//! Expression matrices and what is computed from a cell's neighbors.

pub mod background;
pub mod counts;
pub mod covariate;
mod lags;
pub mod leakage;
pub mod overlap;
pub mod rank;
