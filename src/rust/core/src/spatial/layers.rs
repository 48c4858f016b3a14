//! Fits the products of pairs' residuals by the distance between their cells, through and along
//! the layers of a section.

use faer::linalg::solvers::Solve;
use faer::{Col, ColRef, Mat, MatRef};

use crate::math::simd::{add_scaled, dot, exp, fill, sum};
use crate::vectorized;

/// The shares of the curvature that are added to it, until a step lowers the loss.
const DAMPINGS: [f64; 3] = [1e-4, 1e-2, 1.0];
/// The pairs of so many cells are multiplied at once, which keeps their slopes in the cache.
const CELLS_PER_BLOCK: usize = 32;

/// Takes from each pair's value the mean over the pairs with the same `first` cell.
fn center(values: &mut [f64], first: &[usize]) {
    let mut cells = vec![(0.0, 0.0); first.iter().max().map_or(0, |last| last + 1)];
    for (value, &cell) in values.iter().zip(first) {
        cells[cell] = (cells[cell].0 + value, cells[cell].1 + 1.0);
    }
    let means: Vec<f64> = cells.iter().map(|(total, count)| total / count).collect();
    values.iter_mut().zip(first).for_each(|(value, &cell)| *value -= means[cell]);
}

/// The correlation of the pairs' `products` with `exp(-rate distance)`, centered in each cell.
pub fn decay_agreement(distances: &[f64], rate: f64, first: &[usize], products: &[f64]) -> f64 {
    let mut shape = vec![0.0; distances.len()];
    vectorized!(fill(&mut shape, [distances], |[distance]| exp(-rate * distance)));
    center(&mut shape, first);
    let squares = dot(products, products) - sum(products).powi(2) / products.len() as f64;
    dot(&shape, products) / (dot(&shape, &shape) * squares).sqrt()
}

/// The settings are the coefficients of the depth, and then the rate `along` the layers. Two cells
/// are `sqrt(difference in depth^2 + along^2 |difference in place|^2)` apart, and their centered
/// product is fitted as a multiple of the centered `exp(-that)`.
pub struct Layers<'a> {
    /// The functions of which the depth is a sum, by cells. The first two are the coordinates.
    basis: MatRef<'a, f64>,
    /// The cost of each squared setting.
    bending: &'a [f64],
    /// In the order of their first cells.
    pairs: Vec<[usize; 2]>,
    first: Vec<usize>,
    products: Vec<f64>,
    squared_gaps: Vec<f64>,
}

struct Trial {
    settings: Col<f64>,
    rises: Vec<f64>,
    /// Of each pair's fitted value, in half its squared distance.
    slopes: Vec<f64>,
    residuals: Vec<f64>,
    loss: f64,
}

impl<'a> Layers<'a> {
    /// `basis` has a column for each cell, which is one shorter than `bending`.
    pub fn new(
        basis: &'a [f64],
        bending: &'a [f64],
        pairs: &[[usize; 2]],
        products: &[f64],
    ) -> Self {
        let size = bending.len() - 1;
        let basis = MatRef::from_column_major_slice(basis, size, basis.len() / size);
        let mut sorted: Vec<_> = pairs.iter().copied().zip(products.iter().copied()).collect();
        sorted.sort_by_key(|([first, _], _)| *first);
        let (pairs, mut products): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
        let first: Vec<usize> = pairs.iter().map(|pair| pair[0]).collect();
        center(&mut products, &first);
        let squared_gap =
            |&[a, b]: &[usize; 2]| (0..2).map(|k| (basis[(k, a)] - basis[(k, b)]).powi(2)).sum();
        let squared_gaps = pairs.iter().map(squared_gap).collect();
        Self { basis, bending, pairs, first, products, squared_gaps }
    }

    /// Takes at most `n_steps` damped Gauss-Newton steps from the `start`.
    pub fn refine(&self, start: &[f64], n_steps: usize) -> Vec<f64> {
        let mut now = self.evaluate(ColRef::from_slice(start).to_owned());
        for _ in 0..n_steps {
            let (curvature, gradient) = self.normal_equations(&now);
            // The linear part's slopes share their damping, so that turning the slide turns the step.
            let linear = (curvature[(0, 0)] + curvature[(1, 1)]) / 2.0;
            let trial = |share: f64| {
                let mut damped = curvature.clone();
                for k in 0..start.len() {
                    damped[(k, k)] +=
                        share * (1e-12 + if k < 2 { linear } else { curvature[(k, k)] });
                }
                self.evaluate(&now.settings + damped.partial_piv_lu().solve(&gradient))
            };
            match DAMPINGS.into_iter().map(trial).find(|trial| trial.loss < now.loss) {
                Some(better) => now = better,
                None => break,
            }
        }
        now.settings.iter().copied().collect()
    }

    fn evaluate(&self, settings: Col<f64>) -> Trial {
        let size = self.basis.nrows();
        let (depths, along) = (self.basis.transpose() * settings.get(..size), settings[size]);
        let rises: Vec<f64> = self.pairs.iter().map(|&[a, b]| depths[a] - depths[b]).collect();
        let [mut slopes, mut shape] = [(); 2].map(|()| vec![0.0; rises.len()]);
        let distance = |[rise, gap]: [f64; 2]| (rise * rise + along * along * gap).sqrt() + 1e-12;
        vectorized!(fill(&mut slopes, [&rises, &self.squared_gaps], distance));
        vectorized!(fill(&mut shape, [&slopes], |[distance]| exp(-distance)));
        slopes.iter_mut().zip(&shape).for_each(|(distance, shape)| *distance = shape / *distance);
        center(&mut shape, &self.first);
        let height = (dot(&shape, &self.products) / dot(&shape, &shape).max(1e-300)).max(0.0);
        slopes.iter_mut().for_each(|slope| *slope *= -height);
        let mut residuals = self.products.clone();
        add_scaled(&mut residuals, -height, &shape);
        let penalty: f64 = settings.iter().zip(self.bending).map(|(s, cost)| cost * s * s).sum();
        Trial { loss: dot(&residuals, &residuals) + penalty, settings, rises, slopes, residuals }
    }

    fn normal_equations(&self, at: &Trial) -> (Mat<f64>, Col<f64>) {
        let (size, n_settings) = (self.basis.nrows(), self.bending.len());
        let mut curvature =
            Mat::from_fn(n_settings, n_settings, |i, j| f64::from(i == j) * self.bending[i]);
        let mut gradient = -(&curvature * &at.settings);
        let of_cell = |cell: usize| self.basis.col(cell).try_as_col_major().unwrap().as_slice();
        let cells: Vec<usize> = self.first.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
        let (mut rows, mut total, mut pair) = (Vec::new(), vec![0.0; n_settings], 0);
        for block in cells.chunks(CELLS_PER_BLOCK) {
            let (start, n_pairs) = (pair, block.iter().sum());
            rows.resize(n_pairs * n_settings, 0.0);
            for &count in block {
                let own = &mut rows[(pair - start) * n_settings..][..count * n_settings];
                total.fill(0.0);
                for row in own.chunks_exact_mut(n_settings) {
                    let (slope, ends) = (at.slopes[pair], self.pairs[pair].map(of_cell));
                    let factor = at.rises[pair] * slope;
                    fill(&mut row[..size], ends, |[a, b]| (a - b) * factor);
                    row[size] = at.settings[size] * self.squared_gaps[pair] * slope;
                    add_scaled(&mut total, 1.0, row);
                    pair += 1;
                }
                for row in own.chunks_exact_mut(n_settings) {
                    add_scaled(row, -1.0 / count as f64, &total);
                }
            }
            let jacobian = MatRef::from_column_major_slice(&rows, n_settings, n_pairs);
            curvature += jacobian * jacobian.transpose();
            gradient += jacobian * ColRef::from_slice(&at.residuals[start..pair]);
        }
        (curvature, gradient)
    }
}
