//! The t distribution that has the tails of a mixture of centered normal distributions.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};
use std::sync::LazyLock;

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::function::erf::erfc;

/// The two-sided p-values at which the tails agree: that of the usual interval, and that at which
/// Benjamini and Hochberg decide if they call a tenth of the genes.
const LEVELS: [f64; 2] = [0.05, 0.005];
const N_STEPS: usize = 128;

/// The logs of the quantiles of `LEVELS`, as `1 / df` goes from 0 to 1 in `N_STEPS`.
static LOG_QUANTILES: LazyLock<Vec<[f64; 2]>> = LazyLock::new(|| {
    let quantile = |step: usize, chance: f64| match step {
        0 => Normal::standard().inverse_cdf(chance),
        _ => StudentsT::new(0.0, 1.0, N_STEPS as f64 / step as f64)
            .expect("the degrees of freedom are positive")
            .inverse_cdf(chance),
    };
    (0..=N_STEPS).map(|step| LEVELS.map(|level| quantile(step, 1.0 - level / 2.0).ln())).collect()
});

pub struct Student {
    pub scale: f64,
    /// At least 1, and possibly infinite.
    pub df: f64,
}

impl Student {
    /// `mixture` holds each component's weight and SD. The scale is never below `lowest`; where it
    /// would be, only the far tail is matched.
    pub fn matching(mixture: &[(f64, f64)], lowest: f64) -> Self {
        let [near, far] = LEVELS.map(|level| quantile(mixture, level).ln());
        let inverse_df =
            invert(|[near, far]| far - near, far - near).min(invert(|q| q[1], far - lowest.ln()));
        let position = inverse_df * N_STEPS as f64;
        let step = (position as usize).min(N_STEPS - 1);
        let [below, above] = [step, step + 1].map(|step| LOG_QUANTILES[step][1]);
        let standard = below + (position - step as f64) * (above - below);
        Self { scale: (far - standard).exp(), df: inverse_df.recip() }
    }
}

/// The `1 / df` between 0 and 1 at which an increasing function of the log quantiles is `target`.
fn invert(function: impl Fn([f64; 2]) -> f64, target: f64) -> f64 {
    let next = LOG_QUANTILES.partition_point(|&q| function(q) < target).clamp(1, N_STEPS);
    let [below, above] = [next - 1, next].map(|step| function(LOG_QUANTILES[step]));
    ((next - 1) as f64 + ((target - below) / (above - below)).clamp(0.0, 1.0)) / N_STEPS as f64
}

/// The value that the mixture exceeds in size with the chance `level`. That chance is convex in
/// the value, so Newton's steps rise to it from the narrowest component's.
fn quantile(mixture: &[(f64, f64)], level: f64) -> f64 {
    let components = || mixture.iter().filter(|&&(weight, _)| weight > 1e-8 * level);
    let narrowest = components().map(|&(_, sd)| sd).fold(f64::NAN, f64::min);
    let mut value = narrowest * Normal::standard().inverse_cdf(1.0 - level / 2.0);
    for _ in 0..200 {
        let (mut tail, mut density) = (0.0, 0.0);
        for &(weight, sd) in components() {
            let reduced = value / (SQRT_2 * sd);
            tail += weight * erfc(reduced);
            density += weight * FRAC_2_SQRT_PI * (-reduced * reduced).exp() / (SQRT_2 * sd);
        }
        let step = (tail - level) / density;
        if step < 1e-10 * value {
            break;
        }
        value += step;
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_component_is_a_normal_distribution() {
        let student = Student::matching(&[(0.0, 1.0), (1.0, 3.0)], 1.0);
        assert!((student.scale - 3.0).abs() < 1e-6 && student.df > 1e5);
    }

    #[test]
    fn rare_wide_components_keep_their_far_tail() {
        let student = Student::matching(&[(0.95, 1.0), (0.05, 10.0)], 1.0);
        let far = 10.0 * Normal::standard().inverse_cdf(0.95);
        let tail = 2.0 * StudentsT::new(0.0, student.scale, student.df).unwrap().sf(far);
        assert!(student.scale >= 1.0 - 1e-9 && (tail / LEVELS[1] - 1.0).abs() < 0.01);
    }
}
