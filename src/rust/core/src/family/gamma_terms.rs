//! The part of a count likelihood that depends on the counts alone and not on their means.
//!
//! With dispersion `a = 1 / size`, the negative binomial log-likelihood of a count `y` is
//! `sum_{j<y} ln(1 + a j) - ln y! + y ln(mean) - (y + 1/a) ln(1 + a mean)`. The first two terms are
//! summed here over the distinct counts, not over cells.

use statrs::function::gamma::{digamma, ln_gamma};

use crate::math::special::trigamma;

/// Below this the sum over `j` is written out, which stays exact as `a` tends to zero.
const SMALL_COUNT: usize = 128;

/// A function's value with its first two derivatives.
#[derive(Debug, Clone, Copy, Default)]
pub struct Expansion {
    pub value: f64,
    pub slope: f64,
    pub curvature: f64,
}

#[derive(Default)]
pub struct GammaTerms {
    /// Entry `j`: how many counts exceed `j`.
    exceeding: Vec<f64>,
    /// Counts above `SMALL_COUNT`, sorted.
    large: Vec<f64>,
    log_factorials: f64,
}

impl GammaTerms {
    /// `counts` are whole numbers; zeros add nothing and may be left out.
    pub fn tally(&mut self, counts: impl Iterator<Item = f64>) {
        let mut frequency = [0usize; SMALL_COUNT + 1];
        self.large.clear();
        for count in counts {
            frequency[(count as usize).min(SMALL_COUNT)] += 1;
            if count > SMALL_COUNT as f64 {
                self.large.push(count);
            }
        }
        self.large.sort_unstable_by(f64::total_cmp);
        let largest = frequency.iter().rposition(|&times| times > 0).unwrap_or(0);
        self.exceeding.resize(largest, 0.0);
        let mut above = 0;
        self.log_factorials = 0.0;
        for j in (0..largest).rev() {
            above += frequency[j + 1];
            self.exceeding[j] = above as f64;
            self.log_factorials += above as f64 * ((j + 1) as f64).ln();
        }
        let counted = ln_gamma(SMALL_COUNT as f64 + 1.0);
        let rest = self.distinct_large().map(|(y, times)| times * (ln_gamma(y + 1.0) - counted));
        self.log_factorials += rest.sum::<f64>();
    }

    /// `sum_i ln y_i!`
    pub fn log_factorials(&self) -> f64 {
        self.log_factorials
    }

    /// `sum_i sum_{j<y_i} ln(1 + a j)` and its derivatives in the dispersion `a > 0`.
    pub fn at(&self, dispersion: f64) -> Expansion {
        let mut total = Expansion::default();
        for (j, &times) in self.exceeding.iter().enumerate().skip(1) {
            let ratio = j as f64 / (1.0 + dispersion * j as f64);
            total.value += times * (dispersion * j as f64).ln_1p();
            total.slope += times * ratio;
            total.curvature -= times * ratio * ratio;
        }
        if self.large.is_empty() {
            return total;
        }
        let size = 1.0 / dispersion;
        let from = size + SMALL_COUNT as f64;
        let at_from = (ln_gamma(from), digamma(from), trigamma(from));
        for (count, times) in self.distinct_large() {
            let terms = count - SMALL_COUNT as f64;
            let first = size * (digamma(size + count) - at_from.1);
            let second = size * size * (at_from.2 - trigamma(size + count));
            total.value += times * (ln_gamma(size + count) - at_from.0 - terms * size.ln());
            total.slope += times * size * (terms - first);
            total.curvature -= times * size * size * (terms - 2.0 * first + second);
        }
        total
    }

    fn distinct_large(&self) -> impl Iterator<Item = (f64, f64)> {
        self.large.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_match_the_sum_written_out() {
        let counts = [0.0, 1.0, 3.0, 3.0, 128.0, 129.0, 700.0, 700.0];
        let mut terms = GammaTerms::default();
        terms.tally(counts.into_iter());
        let direct = |term: &dyn Fn(f64) -> f64| -> f64 {
            counts.iter().flat_map(|&y| 0..y as u32).map(|j| term(f64::from(j))).sum()
        };
        let close = |ours: f64, direct: f64| assert!((ours / direct - 1.0).abs() < 1e-7);
        close(terms.log_factorials(), direct(&|j| (j + 1.0).ln()));
        for a in [1e-4, 0.3, 20.0] {
            let ours = terms.at(a);
            close(ours.value, direct(&|j| (a * j).ln_1p()));
            close(ours.slope, direct(&|j| j / (1.0 + a * j)));
            close(ours.curvature, direct(&|j| -(j / (1.0 + a * j)).powi(2)));
        }
    }
}
