//! The Matern correlation `2^(1-nu) / Gamma(nu) x^nu K_nu(x)`, where `x = distance / range`.

use statrs::function::gamma::ln_gamma;

use crate::math::simd::{exp, update};
use crate::vectorized;

#[derive(Clone, Copy)]
pub struct Matern {
    pub smoothness: f64,
    log_constant: f64,
}

impl Matern {
    pub fn new(smoothness: f64) -> Self {
        let log_constant = (1.0 - smoothness) * std::f64::consts::LN_2 - ln_gamma(smoothness);
        Self { smoothness, log_constant }
    }

    pub fn correlation(self, x: f64) -> f64 {
        let mut value = [x * x];
        vectorized!(self.correlate(&mut value, 1.0));
        value[0]
    }

    /// Replaces squared distances by correlations. Call it inside [`vectorized!`].
    #[inline(always)]
    pub fn correlate(self, values: &mut [f64], range: f64) {
        let rate = range.recip();
        let (linear, square) = match self.smoothness {
            0.5 => (0.0, 0.0),
            1.5 => (1.0, 0.0),
            2.5 => (1.0, 1.0 / 3.0),
            _ => {
                return values
                    .iter_mut()
                    .for_each(|value| *value = self.by_quadrature(value.sqrt() * rate));
            }
        };
        update(
            values,
            [],
            #[inline(always)]
            |squared, []| {
                let x = squared.sqrt() * rate;
                // Products of vanishing correlations would be subnormal, and slow.
                if x < 100.0 { (1.0 + x * (linear + x * square)) * exp(-x) } else { 0.0 }
            },
        );
    }

    /// `K_nu(x)` is the integral of `exp(-x cosh t) cosh(nu t)` over `t > 0`, on which the trapezoid
    /// rule converges geometrically.
    fn by_quadrature(self, x: f64) -> f64 {
        const STEP: f64 = 0.25;
        if x < 1e-12 {
            return 1.0;
        }
        let nu = self.smoothness;
        let log_front = self.log_constant + nu * x.ln();
        let nodes = (1..).map(|index| f64::from(index) * STEP);
        let terms = nodes
            .map(|t| (x * t.cosh(), t))
            .take_while(|&(decay, _)| decay < 40.0 + 4.0 * nu)
            .map(|(decay, t)| (log_front - decay).exp() * (nu * t).cosh());
        STEP * (0.5 * (log_front - x).exp() + terms.sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quadrature_matches_the_closed_forms() {
        for kernel in [0.5, 1.5, 2.5].map(Matern::new) {
            for x in [1e-5, 0.02, 1.0, 6.0, 30.0] {
                assert!((kernel.by_quadrature(x) - kernel.correlation(x)).abs() < 1e-11);
            }
        }
    }
}
