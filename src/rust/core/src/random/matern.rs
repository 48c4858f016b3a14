//! The Matern correlation `2^(1-nu) / Gamma(nu) x^nu K_nu(x)`, where `x = distance / range`.

use statrs::function::gamma::ln_gamma;

#[derive(Clone, Copy)]
pub struct Matern {
    smoothness: f64,
    log_constant: f64,
}

impl Matern {
    pub fn new(smoothness: f64) -> Self {
        let log_constant = (1.0 - smoothness) * std::f64::consts::LN_2 - ln_gamma(smoothness);
        Self { smoothness, log_constant }
    }

    pub fn correlation(self, x: f64) -> f64 {
        match self.smoothness {
            0.5 => (-x).exp(),
            1.5 => (1.0 + x) * (-x).exp(),
            2.5 => (1.0 + x + x * x / 3.0) * (-x).exp(),
            _ if x < 1e-12 => 1.0,
            _ => self.by_quadrature(x),
        }
    }

    /// `K_nu(x)` is the integral of `exp(-x cosh t) cosh(nu t)` over `t > 0`, on which the trapezoid
    /// rule converges geometrically.
    fn by_quadrature(self, x: f64) -> f64 {
        const STEP: f64 = 0.25;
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
