//! Kinds of random effect: `u ~ Normal(0, Q(theta)^-1)`, entering the linear predictor as `Z u`.

pub mod bym2;
pub mod gaussian_process;
pub mod grouped;
mod matern;
mod range_grid;
pub mod spde;
#[cfg(test)]
mod tests;
mod tiling;
mod vecchia;
mod within_clusters;

use crate::batch::leave_if_stopped;
use crate::linalg::sparse::{Entry, add_product};
use crate::math::parameter::Parameter;
use crate::math::simd::dot;
use crate::math::slices::counting_sort;
use crate::vectorized;

/// One nonzero of `Z` for each cell: which effect the cell takes, and times what.
pub struct Loading {
    pub effects: Vec<u32>,
    /// `None` stands for ones.
    pub values: Option<Vec<f64>>,
}

impl Loading {
    pub fn indicator(effects: &[usize]) -> Self {
        Self { effects: effects.iter().map(|&effect| effect as u32).collect(), values: None }
    }
}

/// `Q` and its derivatives at one `theta`, each over the term's entries.
pub struct Precision {
    pub values: Vec<f64>,
    /// One per parameter.
    pub slopes: Vec<Vec<f64>>,
    pub log_determinant: f64,
    pub log_determinant_slopes: Vec<f64>,
    /// What the term keeps for [`RandomEffect::pull_products`].
    pub memo: Vec<f64>,
}

impl Precision {
    pub fn new(term: &dyn RandomEffect) -> Self {
        let values = vec![0.0; term.entries().len()];
        let n_parameters = term.n_parameters();
        Self {
            slopes: vec![values.clone(); n_parameters],
            values,
            log_determinant: 0.0,
            log_determinant_slopes: vec![0.0; n_parameters],
            memo: Vec::new(),
        }
    }

    /// Completes a precision of the form `Q0 / variance`, with the variance as first parameter, from
    /// `values`, which are already divided, and `ln |Q0|`.
    fn set_variance(&mut self, variance: f64, size: usize, unscaled_log_determinant: f64) {
        for (slope, value) in self.slopes[0].iter_mut().zip(&self.values) {
            *slope = value * (-1.0 / variance);
        }
        self.log_determinant = unscaled_log_determinant - size as f64 * variance.ln();
        self.log_determinant_slopes[0] = -(size as f64) / variance;
    }
}

/// Variances on the scale of the linear predictor, from which a term takes its starting values.
#[derive(Clone, Copy)]
pub struct Start {
    /// A guess at this term's variance.
    pub variance: f64,
    /// See [`Parameter::variance`].
    pub unit: f64,
}

/// How `b` responds to the data, with the cells in the caller's order.
pub struct Influence {
    /// For each cell in turn, the change in `b` per unit added to its linear predictor.
    pub values: Vec<f64>,
    pub weights: Vec<f64>,
    /// The variance of independent noise in the linear predictor that the family allows for.
    pub dispersion: f64,
}

pub trait RandomEffect: Send + Sync {
    /// The number of effects.
    fn size(&self) -> usize;

    fn loadings(&self) -> Vec<Loading>;

    /// The nonzeros of one triangle of `Q`, each once.
    fn entries(&self) -> &[Entry];

    fn start(&self, start: Start) -> Vec<Parameter>;

    fn n_parameters(&self) -> usize {
        self.start(Start { variance: 1.0, unit: 1.0 }).len()
    }

    fn precision(&self, theta: &[f64], out: &mut Precision);

    /// `out += Q x`
    fn add_times(&self, precision: &Precision, x: &[f64], out: &mut [f64]) {
        add_product(self.entries(), &precision.values, x, out);
    }

    /// `out += (dQ / dtheta_k) x`
    fn add_slope_times(&self, precision: &Precision, k: usize, x: &[f64], out: &mut [f64]) {
        add_product(self.entries(), &precision.slopes[k], x, out);
    }

    /// For each parameter `k`, the matrix `M' (dQ / dtheta_k) M`, where `M` has these `columns`.
    fn slope_forms(&self, precision: &Precision, columns: &[&[f64]]) -> Vec<Vec<f64>> {
        let form = |k: usize| {
            let column_of = |column: &&[f64]| {
                let mut image = vec![0.0; column.len()];
                self.add_slope_times(precision, k, column, &mut image);
                columns.iter().map(move |other| vectorized!(dot(other, &image)))
            };
            columns.iter().flat_map(column_of).collect()
        };
        (0..precision.slopes.len()).map(form).collect()
    }

    /// The matrix of `r_k' Q^-1 r_l`, where `pulls[k]` is `r_k = -(dQ / dtheta_k) u`.
    fn pull_products(
        &self,
        theta: &[f64],
        precision: &Precision,
        effects: &[f64],
        pulls: &[&[f64]],
    ) -> Vec<f64>;

    /// `theta` as users read it: a covariance matrix, or a field's SD, range and mixing.
    fn describe(&self, theta: &[f64]) -> Vec<f64>;

    /// The log prior density of `ln(theta)`, for a term that is integrated over and not maximized.
    fn log_prior(&self, _theta: &[f64]) -> Option<f64> {
        None
    }

    /// The covariance of `b` that the term misses by being coarser than the process it stands for.
    fn omitted_covariance(
        &self,
        _theta: &[f64],
        _influence: &mut dyn FnMut() -> Influence,
    ) -> Option<Vec<f64>> {
        None
    }

    /// How many of the leading effects are the values of a spatial field.
    fn n_field_nodes(&self) -> usize {
        self.size()
    }
}

/// A statement `P(parameter beyond bound) = probability` that sets a penalized-complexity prior.
#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub struct TailPrior {
    pub bound: f64,
    pub probability: f64,
}

impl TailPrior {
    /// The log density of `ln x`, up to a constant, where `x` is exponential and exceeds its bound
    /// with the stated probability. `relative` is `x / bound`.
    fn log_density(self, relative: f64) -> f64 {
        relative.ln() + self.probability.ln() * relative
    }
}

/// Merges repeated `entries`, lists them column by column, and gives the new position of each.
fn merge_entries(entries: impl Iterator<Item = Entry>) -> (Vec<Entry>, Vec<u32>) {
    let mut lower = Vec::new();
    entries.for_each(|[a, b]| lower.push([a.max(b), a.min(b)]));
    let size = lower.iter().map(|entry| entry[0] as usize + 1).max().unwrap_or(0);
    let (_, order) = counting_sort(lower.iter().map(|entry| entry[1] as usize), size);
    leave_if_stopped();
    let (mut merged, mut positions) = (Vec::new(), vec![0; lower.len()]);
    let mut latest_in_row = vec![u32::MAX; size];
    for given in order {
        let entry = lower[given as usize];
        let latest = &mut latest_in_row[entry[0] as usize];
        if merged.get(*latest as usize) != Some(&entry) {
            *latest = merged.len() as u32;
            merged.push(entry);
        }
        positions[given as usize] = *latest;
    }
    (merged, positions)
}
