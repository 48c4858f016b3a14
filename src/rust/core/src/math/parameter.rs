//! A bounded parameter of a likelihood, and the scale on which it is stepped.

use std::ops::RangeInclusive;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scale {
    /// Stepped as `ln(value + pivot)`, which can reach zero yet acts as a logarithm far from it.
    Positive { pivot: f64 },
    /// A variance: positive, with a pivot that follows the sampling variance of its effects.
    Variance,
    /// A correlation range: stepped as `-unit / value`, where `unit` follows the value. The
    /// likelihood is nearly quadratic in the reciprocal, and levels off in the logarithm.
    Length { unit: f64 },
    /// Stepped as `asinh(value)`.
    Signed,
}

/// A prior under which the logarithm is normal. An SD of zero holds its quantity fixed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogNormal {
    pub median: f64,
    pub log_sd: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Parameter {
    pub value: f64,
    pub lower: f64,
    pub upper: f64,
    pub scale: Scale,
    /// That of the quantity which the parameter stands for.
    pub prior: Option<LogNormal>,
}

impl Parameter {
    fn new(value: f64, bounds: RangeInclusive<f64>, scale: Scale) -> Self {
        let (lower, upper) = bounds.into_inner();
        Self { value: value.max(lower).min(upper), lower, upper, scale, prior: None }
    }

    pub fn positive(value: f64, bounds: RangeInclusive<f64>, pivot: f64) -> Self {
        Self::new(value, bounds, Scale::Positive { pivot })
    }

    /// `unit` is an ordinary variance on the scale of the linear predictor. The lower bound stands
    /// for zero, where a precision matrix would be infinite.
    pub fn variance(value: f64, unit: f64) -> Self {
        Self::new(value, 1e-9 * unit..=1e7 * unit, Scale::Variance)
    }

    pub fn length(value: f64, bounds: RangeInclusive<f64>) -> Self {
        Self::new(value, bounds, Scale::Length { unit: value })
    }

    pub fn signed(value: f64, limit: f64) -> Self {
        Self::new(value, -limit..=limit, Scale::Signed)
    }

    pub fn at_most(self, upper: f64) -> Self {
        Self::new(self.value, self.lower..=upper, self.scale)
    }

    pub fn values(parameters: &[Self]) -> Vec<f64> {
        parameters.iter().map(|parameter| parameter.value).collect()
    }

    /// The scale for a step from the present value.
    pub fn local_scale(&self) -> Scale {
        match self.scale {
            Scale::Length { .. } => Scale::Length { unit: self.value },
            scale => scale,
        }
    }

    pub fn is_interior(&self) -> bool {
        self.lower < self.value && self.value < self.upper
    }
}

impl Scale {
    pub fn to_working(self, value: f64) -> f64 {
        match self {
            Self::Signed => value.asinh(),
            Self::Length { unit } => -unit / value,
            _ => (value + self.pivot()).ln(),
        }
    }

    pub fn to_natural(self, working: f64) -> f64 {
        match self {
            Self::Signed => working.sinh(),
            Self::Length { unit } => -unit / working,
            _ => working.exp() - self.pivot(),
        }
    }

    /// Derivative of the value in the working coordinate.
    pub fn stretch(self, value: f64) -> f64 {
        match self {
            Self::Signed => value.hypot(1.0),
            Self::Length { unit } => value * value / unit,
            _ => value + self.pivot(),
        }
    }

    fn pivot(self) -> f64 {
        if let Self::Positive { pivot } = self { pivot } else { 0.0 }
    }
}
