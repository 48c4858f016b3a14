//! Independent copies of a random effect, one per source of a gene, that share its parameters.

use std::sync::Arc;

use crate::linalg::sparse::Entry;
use crate::math::parameter::Parameter;
use crate::math::simd::add_scaled;
use crate::random::{Loading, Precision, RandomEffect, Start};

pub struct Copies {
    effect: Arc<dyn RandomEffect>,
    n_copies: usize,
    entries: Vec<Entry>,
}

impl Copies {
    pub fn new(effect: Arc<dyn RandomEffect>, n_copies: usize) -> Self {
        let shifted = |copy: usize| {
            let first = (copy * effect.size()) as u32;
            effect.entries().iter().map(move |entry| entry.map(|index| index + first))
        };
        let entries = (0..n_copies).flat_map(shifted).collect();
        Self { effect, n_copies, entries }
    }
}

impl RandomEffect for Copies {
    fn size(&self) -> usize {
        self.n_copies * self.effect.size()
    }

    /// The loadings change with the gene, so [`super::layout`] gives them to the model.
    fn loadings(&self) -> Vec<Loading> {
        Vec::new()
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn start(&self, start: Start) -> Vec<Parameter> {
        self.effect.start(start)
    }

    fn n_parameters(&self) -> usize {
        self.effect.n_parameters()
    }

    /// The effect itself can go on reading `memo` and the leading values, but not the determinant.
    fn precision(&self, theta: &[f64], out: &mut Precision) {
        let n_entries = self.effect.entries().len();
        out.slopes.iter_mut().chain([&mut out.values]).for_each(|all| all.truncate(n_entries));
        self.effect.precision(theta, out);
        for all in out.slopes.iter_mut().chain([&mut out.values]) {
            (1..self.n_copies).for_each(|_| all.extend_from_within(..n_entries));
        }
        let of_determinant =
            out.log_determinant_slopes.iter_mut().chain([&mut out.log_determinant]);
        of_determinant.for_each(|value| *value *= self.n_copies as f64);
    }

    fn add_times(&self, precision: &Precision, x: &[f64], out: &mut [f64]) {
        let size = self.effect.size();
        for (x, out) in x.chunks_exact(size).zip(out.chunks_exact_mut(size)) {
            self.effect.add_times(precision, x, out);
        }
    }

    fn pull_products(
        &self,
        theta: &[f64],
        precision: &Precision,
        effects: &[f64],
        pulls: &[&[f64]],
    ) -> Vec<f64> {
        let size = self.effect.size();
        let mut total = vec![0.0; pulls.len() * pulls.len()];
        for (copy, effects) in effects.chunks_exact(size).enumerate() {
            let own: Vec<&[f64]> = pulls.iter().map(|pull| &pull[copy * size..][..size]).collect();
            add_scaled(
                &mut total,
                1.0,
                &self.effect.pull_products(theta, precision, effects, &own),
            );
        }
        total
    }

    fn describe(&self, theta: &[f64]) -> Vec<f64> {
        self.effect.describe(theta)
    }

    fn log_prior(&self, theta: &[f64]) -> Option<f64> {
        self.effect.log_prior(theta)
    }

    fn n_field_nodes(&self) -> usize {
        self.size() - self.effect.size() + self.effect.n_field_nodes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::gaussian_process::{GaussianProcess, ProcessOptions};

    #[test]
    fn each_copy_acts_as_the_effect_alone() {
        let centers = (0..12).map(|k| [f64::from(k % 4), f64::from(k / 4) * 1.3]).collect();
        let options = ProcessOptions { smoothness: 0.5, n_neighbors: 4, tiled: false, range: None };
        let effect: Arc<dyn RandomEffect> =
            Arc::new(GaussianProcess::new((0..12).collect(), None, centers, &[0; 12], &options));
        let products = |effect: &dyn RandomEffect| {
            let x: Vec<f64> = (0..effect.size()).map(|k| ((k % 12) as f64).sin()).collect();
            let mut precision = Precision::new(effect);
            [[0.9, 1.0], [0.4, 2.0]].iter().for_each(|at| effect.precision(at, &mut precision));
            let mut images = vec![vec![0.0; x.len()]; 3];
            effect.add_times(&precision, &x, &mut images[2]);
            (0..2).for_each(|k| effect.add_slope_times(&precision, k, &x, &mut images[k]));
            let mut totals =
                effect.pull_products(&[0.4, 2.0], &precision, &x, &[&images[0], &images[1]]);
            totals.extend(effect.slope_forms(&precision, &[&x]).concat());
            totals.extend(images.iter().map(|image| image.iter().sum::<f64>()));
            [totals, precision.log_determinant_slopes, vec![precision.log_determinant]].concat()
        };
        for (one, three) in products(&*effect).iter().zip(products(&Copies::new(effect, 3))) {
            assert!((three - 3.0 * one).abs() < 1e-9 * (1.0 + one.abs()), "{three} for {one}");
        }
    }
}
