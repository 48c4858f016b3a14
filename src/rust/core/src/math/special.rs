//! Special functions that statrs lacks.

/// Second derivative of `ln_gamma` for `x > 0`: recurrence up to 12, then the asymptotic series.
pub fn trigamma(mut x: f64) -> f64 {
    let mut total = 0.0;
    while x < 12.0 {
        total += 1.0 / (x * x);
        x += 1.0;
    }
    let bernoulli = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0];
    let series = bernoulli.iter().rev().fold(0.0, |tail, term| (tail + term) / (x * x));
    total + (1.0 + 0.5 / x + series) / x
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::f64::consts::PI;

    #[test]
    fn trigamma_has_its_known_values() {
        assert!((trigamma(1.0) - PI * PI / 6.0).abs() < 1e-13);
        assert!((trigamma(0.5) - PI * PI / 2.0).abs() < 1e-13);
    }
}
