//! P-values of Wald statistics, and their combination.

use std::f64::consts::PI;

use statrs::function::beta::beta_reg;
use statrs::function::gamma::gamma_ur;

/// P-values are held above this, so that their reciprocals can be summed.
pub const SMALLEST: f64 = 1e-300;
/// The Cauchy quantile of 1 is minus infinity, which would cancel any evidence. A lower cap would
/// thin out the combined p-values near 1, from which q-values take the share of true nulls.
const LARGEST_COMBINED: f64 = 0.999;

/// The upper tail of a Wald statistic on `rank` coefficients: `statistic / rank` is F on `df`
/// degrees of freedom, which may be infinite. For one coefficient that is the two-sided t test.
pub fn wald_p_value(statistic: f64, rank: usize, df: f64) -> f64 {
    if !statistic.is_finite() {
        return f64::NAN;
    }
    let half_rank = 0.5 * rank as f64;
    let tail = if statistic <= 0.0 {
        1.0
    } else if df.is_finite() {
        beta_reg(0.5 * df, half_rank, df / (df + statistic))
    } else {
        gamma_ur(half_rank, 0.5 * statistic)
    };
    tail.max(SMALLEST)
}

/// The Cauchy rule, which holds for dependent tests: `T = mean(cot(pi p))`, referred to a standard
/// Cauchy. The cotangent and `atan2` keep tiny p-values accurate. NaNs are left out.
pub fn cauchy_combination(p_values: impl IntoIterator<Item = f64>) -> f64 {
    weighted_cauchy(p_values.into_iter().map(|p_value| (p_value, 1.0)))
}

/// The same with a weight beside each p-value.
pub fn weighted_cauchy(tests: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (mut total, mut weights) = (0.0, 0.0);
    for (p_value, weight) in tests.filter(|test| !test.0.is_nan()) {
        total += weight / (PI * p_value.min(LARGEST_COMBINED)).tan();
        weights += weight;
    }
    1f64.atan2(total / weights) / PI
}

/// The normal deviate with the tail that a standardized score `z` has, never further out than `z`.
///
/// The score is taken for a difference of two Poisson counts with jumps `d` and the given skewness
/// and excess kurtosis, `d^2`. Its cumulant function is `K(t) = up (e^(d t) - 1 - d t) + down
/// (e^(-d t) - 1 + d t)`, and the deviate is `sqrt(2 (t z - K(t)))` where `K'(t) = z`.
pub fn saddlepoint_deviate(z: f64, skewness: f64, kurtosis: f64) -> f64 {
    let jump = kurtosis.sqrt().max(skewness.abs()).max(1e-3);
    let tilt = (z.signum() * skewness / jump).clamp(-0.999, 0.999);
    let [up, down] = [1.0 + tilt, 1.0 - tilt].map(|share| 0.5 * share / (jump * jump));
    let total = z.abs() / jump + up - down;
    let growth = (total + (total * total + 4.0 * up * down).sqrt()) / (2.0 * up);
    let half_square = total * growth.ln() - up * (growth - 1.0) - down * (1.0 / growth - 1.0);
    z.signum() * (2.0 * half_square).sqrt().min(z.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(ours: f64, expected: f64) {
        assert!((ours / expected - 1.0).abs() < 1e-6, "{ours} is not {expected}");
    }

    #[test]
    fn tails_match_closed_forms() {
        assert_close(wald_p_value(1.0, 1, 1.0), 0.5);
        for statistic in [0.01, 3.0, 5.0, 900.0] {
            assert_close(wald_p_value(statistic, 2, f64::INFINITY), (-0.5 * statistic).exp());
            for df in [7.0, 400.0, 1e6] {
                assert_close(
                    wald_p_value(statistic, 2, df),
                    (1.0 + statistic / df).powf(-0.5 * df),
                );
            }
        }
    }

    #[test]
    fn the_deviate_of_a_poisson_count_is_its_deviance_residual() {
        let (count, mean) = (6f64, 0.8f64);
        let z = (count - mean) / mean.sqrt();
        let residual = (2.0 * (count * (count / mean).ln() - count + mean)).sqrt();
        for side in [1.0, -1.0] {
            let ours = saddlepoint_deviate(side * z, side / mean.sqrt(), 1.0 / mean);
            assert!((ours - side * residual).abs() < 0.01);
        }
        assert!((saddlepoint_deviate(3.0, 0.0, 0.0) - 3.0).abs() < 1e-4);
    }

    #[test]
    fn the_combination_keeps_tiny_p_values() {
        assert_close(cauchy_combination([0.3, 0.3, f64::NAN]), 0.3);
        assert_close(cauchy_combination([1e-200, 1.0, 1.0, 0.5, 0.2]), 5e-200);
        assert!(cauchy_combination([f64::NAN]).is_nan());
    }
}
