//! Special functions and loops that use vector instructions.

pub mod parameter;
pub mod simd;
pub mod slices;
pub mod special;
