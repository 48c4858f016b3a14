//! Maximization over a few bounded parameters. Nothing here knows what is being maximized.

mod point;
mod quadratic;
mod search;

pub use point::{Point, Slopes};
pub use quadratic::maximize_in_box;
pub use search::{Objective, Optimum, Stop, Tolerance, Trial, maximize};
