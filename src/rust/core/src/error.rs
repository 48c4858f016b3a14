//! What stops a whole call, and what stops one gene.

/// A fault that would break every gene.
#[derive(Debug, Clone, PartialEq)]
pub enum Error {
    /// The input cannot be used; the text says why.
    Invalid(String),
    /// The caller asked to stop.
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Why one gene has no answer. The other genes go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    NoCounts,
    /// Too few spots have counts to estimate a spatial pattern.
    TooFewCounts,
    /// A Gaussian response that the predictors fit exactly.
    NoVariation,
    /// Too many of the counts leaked in from other cells.
    Leakage,
    /// In spots, a cell type makes too little of the gene to be tested.
    MinorSource,
    NotConverged,
    /// A matrix that should be positive definite is not, to working precision.
    Singular,
    /// The fit panicked, which is a bug in the engine.
    Internal,
}

impl Failure {
    /// The value of the `status` column in R.
    pub fn status(self) -> &'static str {
        match self {
            Self::NoCounts => "no_counts",
            Self::TooFewCounts => "too_few_counts",
            Self::NoVariation => "no_variation",
            Self::Leakage => "leakage",
            Self::MinorSource => "minor_source",
            Self::NotConverged => "not_converged",
            Self::Singular => "singular",
            Self::Internal => "internal_error",
        }
    }
}
