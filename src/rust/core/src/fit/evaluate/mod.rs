mod data;
mod gradient;
mod laplace;
mod newton;

pub use data::{FixedPrior, Gene};
pub use gradient::Movement;
pub use laplace::{Criterion, FixedColumns, Laplace};
