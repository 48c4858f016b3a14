//! The smiDE engine. A module uses only those listed above it.

pub mod error;

pub mod math;

pub mod batch;

pub mod linalg;

pub mod optimize;

pub mod spatial;

pub mod data;

pub mod leak;

pub mod family;

pub mod random;

pub mod units;

pub mod ctsv;
pub mod fit;

pub mod spots;
