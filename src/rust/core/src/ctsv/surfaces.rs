//! One gene's fit in which some types have a smooth surface `f_k = B b_k` over the tissue.
//!
//! The coefficients are a level `a_k` for every type, one for each covariate, and then each
//! surface's `b_k`. All have normal priors. Fisher scoring finds their mode, while the variance of
//! each surface's bumps follows MacKay's update.

use faer::linalg::solvers::DenseSolveCore;
use faer::{Col, ColRef, Mat};

use super::basis::{Basis, factor};
use super::fit::Nuisance;
use super::likelihood::{Parameters, Response};
use crate::error::Failure;
use crate::math::simd::{add_scaled, dot, exp, fill, ln, sum, update};
use crate::vectorized;

/// The prior SD of a level or a covariate's effect, and of a slope, in natural log expression.
const LEVEL_SD: f64 = 3.0;
const SLOPE_SD: f64 = 1.5;
/// A coefficient with this prior precision stays at zero.
const HELD: f64 = 1e8;
/// The prior variance of the bumps' heights: its start and its bounds.
const FIRST_SPREAD: f64 = 0.1;
const SPREAD_RANGE: [f64; 2] = [1e-3, 9.0];
/// The longest step in the coefficients.
const MAX_STEP: f64 = 5.0;
const MAX_ITERATIONS: usize = 15;
const MAX_HALVINGS: usize = 8;
/// The fit ends when a step's squared length, in standard errors, is less.
const TOLERANCE: f64 = 0.3;
const CHUNK: usize = 128;

/// How the types in a spot make its mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// `sum_k w_k exp(a_k + f_k)`: their counts add up.
    Additive,
    /// `exp(sum_k w_k (a_k + f_k))`, as in the paper.
    Log,
}

#[derive(Clone)]
pub struct Surface {
    /// Its type's column of the proportions.
    pub column: usize,
    /// A pattern along the axes, whose functions the surface may use besides the plane and bumps.
    pub pattern: Option<usize>,
    spread: f64,
}

/// A point of the model.
#[derive(Clone)]
pub struct Point {
    pub link: Link,
    /// Its coefficients are all of the above.
    pub at: Parameters,
    pub surfaces: Vec<Surface>,
}

/// Each spot's part in the likelihood around a point. Derivatives are in the log mean.
pub struct Expansion {
    /// For each type, the derivative of the log mean in its level.
    pub shares: Vec<Vec<f64>>,
    pub score: Vec<f64>,
    pub weight: Vec<f64>,
    /// `dispersion * mean / (1 + dispersion * mean)`: the share of the variance beyond Poisson's.
    pub excess: Vec<f64>,
    log_likelihood: f64,
    nuisance_score: [f64; 2],
    nuisance_information: [f64; 3],
}

pub struct SurfaceFit {
    pub point: Point,
    pub spots: Expansion,
    /// Of the log posterior.
    pub gradient: Col<f64>,
    /// With the priors' precisions.
    pub information: Mat<f64>,
    /// Laplace's approximation to the log marginal likelihood.
    pub evidence: f64,
}

pub struct Gene<'a> {
    pub response: &'a Response,
    pub proportions: &'a [&'a [f64]],
    pub covariates: &'a [&'a [f64]],
    pub basis: &'a Basis<'a>,
    pub nuisance: Nuisance,
}

impl Gene<'_> {
    /// The number of coefficients before the first surface's.
    pub fn n_flat(&self) -> usize {
        self.proportions.len() + self.covariates.len()
    }

    pub fn first_of(&self, surface: usize) -> usize {
        self.n_flat() + surface * self.basis.width()
    }

    pub fn heights<'p>(&self, point: &'p Point, surface: usize) -> ColRef<'p, f64> {
        ColRef::from_slice(&point.at.coefficients[self.first_of(surface)..][..self.basis.width()])
    }

    /// `point` with a flat surface for one more type.
    pub fn with_surface(&self, mut point: Point, column: usize, pattern: Option<usize>) -> Point {
        point.surfaces.push(Surface { column, pattern, spread: FIRST_SPREAD });
        point.at.coefficients.resize(self.first_of(point.surfaces.len()), 0.0);
        point
    }

    pub fn fit(&self, mut point: Point) -> Result<SurfaceFit, Failure> {
        let mut spots = self.expand(&point);
        for iteration in 1.. {
            let mut fit = self.around(point, spots);
            let precisions = self.precisions(&fit.point);
            let cholesky = factor(fit.information.clone(), |_| 0.0)?;
            let covariance = cholesky.inverse();
            let step = &covariance * &fit.gradient;
            // How far the data, and not the prior, set each coefficient.
            let determined: Vec<_> =
                precisions.iter().enumerate().map(|(i, p)| 1.0 - p * covariance[(i, i)]).collect();
            let (nuisance, nuisance_gain) = self.nuisance_step(&fit, sum(&determined));
            let spreads = self.next_spreads(&fit.point, &step, &determined);
            let gain = step.transpose() * &fit.gradient + nuisance_gain + spreads.1;
            let moved = (gain > TOLERANCE && iteration < MAX_ITERATIONS)
                .then(|| self.search(&fit, &precisions, &step, nuisance))
                .flatten();
            let Some(moved) = moved else {
                let pivots =
                    precisions.iter().enumerate().map(|(i, p)| p.sqrt() / cholesky.L()[(i, i)]);
                fit.evidence = log_posterior(&fit.point, &fit.spots, &precisions)
                    + pivots.map(f64::ln).sum::<f64>();
                return if fit.evidence.is_finite() { Ok(fit) } else { Err(Failure::NotConverged) };
            };
            (point, spots) = moved;
            point.surfaces.iter_mut().zip(spreads.0).for_each(|(surface, s)| surface.spread = s);
        }
        Err(Failure::NotConverged)
    }

    /// The quadratic around `point`, which need not be a mode.
    pub fn around(&self, point: Point, spots: Expansion) -> SurfaceFit {
        let (n_flat, size) = (self.n_flat(), point.at.coefficients.len());
        let (mut gradient, mut information) = (Col::zeros(size), Mat::zeros(size, size));
        let mut weighted = vec![0.0; spots.score.len()];
        vectorized!(for (i, column) in self.flat_columns(&spots).enumerate() {
            gradient[i] = dot(column, &spots.score);
            fill(&mut weighted, [column, &spots.weight], |[x, w]| x * w);
            for (j, other) in self.flat_columns(&spots).enumerate().take(i + 1) {
                information[(i, j)] = dot(&weighted, other);
            }
        });
        for (index, surface) in point.surfaces.iter().enumerate() {
            let (first, len) = (n_flat + index * self.basis.width(), self.basis.width());
            let shares = &spots.shares[surface.column];
            let sums = self.basis.gather(shares, &spots.score);
            gradient.subrows_mut(first, len).copy_from(self.basis.products(&sums));
            let cross = self.cross(&spots, shares, &point.surfaces[..=index]);
            information.submatrix_mut(first, 0, len, first + len).copy_from(cross);
        }
        for (i, precision) in self.precisions(&point).into_iter().enumerate() {
            gradient[i] -= precision * point.at.coefficients[i];
            information[(i, i)] += precision;
            (0..i).for_each(|j| information[(j, i)] = information[(i, j)]);
        }
        SurfaceFit { point, spots, gradient, information, evidence: f64::NAN }
    }

    /// The information between a surface that enters as `direction * f`, and the flat coefficients
    /// followed by `surfaces`.
    pub fn cross(&self, spots: &Expansion, direction: &[f64], surfaces: &[Surface]) -> Mat<f64> {
        let (basis, mut weighted) = (self.basis, vec![0.0; direction.len()]);
        fill(&mut weighted, [direction, &spots.weight], |[d, w]| d * w);
        let mut cross = Mat::zeros(basis.width(), self.first_of(surfaces.len()));
        for (index, column) in self.flat_columns(spots).enumerate() {
            cross.col_mut(index).copy_from(basis.products(&basis.gather(&weighted, column)));
        }
        for (index, surface) in surfaces.iter().enumerate() {
            let gram = basis.gram(&basis.gather(&weighted, &spots.shares[surface.column]));
            cross.subcols_mut(self.first_of(index), basis.width()).copy_from(gram);
        }
        cross
    }

    fn flat_columns<'s>(&'s self, spots: &'s Expansion) -> impl Iterator<Item = &'s [f64]> {
        spots.shares.iter().map(Vec::as_slice).chain(self.covariates.iter().copied())
    }

    fn precisions(&self, point: &Point) -> Vec<f64> {
        let shapes = self.basis.shapes;
        let mut precisions = vec![LEVEL_SD.powi(-2); self.n_flat()];
        for surface in &point.surfaces {
            let uses = |function: usize| {
                let coefficients = surface.pattern.map(|pattern| self.basis.patterns[pattern].0);
                coefficients.is_some_and(|all| all.row(function).iter().any(|&value| value != 0.0))
            };
            precisions.extend((0..self.basis.width()).map(|function| match function {
                _ if shapes.bumps.contains(&function) => 1.0 / surface.spread,
                _ if shapes.plane.contains(&function) || uses(function) => SLOPE_SD.powi(-2),
                _ => HELD,
            }));
        }
        precisions
    }

    /// MacKay's `|b|^2 / (determined coefficients)`, and the changes' squared length.
    fn next_spreads(&self, point: &Point, step: &Col<f64>, determined: &[f64]) -> (Vec<f64>, f64) {
        let mut gain = 0.0;
        let next = point.surfaces.iter().enumerate().map(|(index, surface)| {
            let bumps = self.basis.shapes.bumps.clone().map(|bump| self.first_of(index) + bump);
            let squares: f64 =
                bumps.clone().map(|i| (point.at.coefficients[i] + step[i]).powi(2)).sum();
            let n_determined = bumps.map(|i| determined[i]).sum::<f64>().max(1e-9);
            let spread = (squares / n_determined).clamp(SPREAD_RANGE[0], SPREAD_RANGE[1]);
            gain += 0.25 * n_determined * (spread / surface.spread).ln().powi(2);
            spread
        });
        (next.collect(), gain)
    }

    /// The Cox-Reid adjustment's slope in the dispersion is about `df * mean(damped mean) / 2`.
    fn nuisance_step(&self, fit: &SurfaceFit, df: f64) -> ([f64; 2], f64) {
        let (spots, at) = (&fit.spots, &fit.point.at);
        let damped = dot(&spots.excess, &spots.weight) / sum(&spots.weight) / at.dispersion;
        let score = [spots.nuisance_score[0] + 0.5 * df * damped, spots.nuisance_score[1]];
        self.nuisance.step(at, score, spots.nuisance_information)
    }

    /// Halves the step until the log posterior falls by no more than the Cox-Reid slope may cost.
    fn search(
        &self,
        from: &SurfaceFit,
        precisions: &[f64],
        step: &Col<f64>,
        nuisance: [f64; 2],
    ) -> Option<(Point, Expansion)> {
        let floor = log_posterior(&from.point, &from.spots, precisions) - 1.0;
        let longest = (MAX_STEP / step.norm_l2()).min(1.0);
        let step: Vec<_> = step.iter().copied().collect();
        (0..MAX_HALVINGS).find_map(|halvings| {
            let length = longest * 0.5f64.powi(halvings as i32);
            let at = self.nuisance.moved(&from.point.at, &step, nuisance, length);
            let point = Point { at, ..from.point.clone() };
            let spots = self.expand(&point);
            (log_posterior(&point, &spots, precisions) >= floor).then_some((point, spots))
        })
    }

    pub fn expand(&self, point: &Point) -> Expansion {
        let mut shares: Vec<_> = self.proportions.iter().map(|shares| shares.to_vec()).collect();
        let mut log_means = self.response.offset.clone();
        let (levels, effects) = point.at.coefficients.split_at(shares.len());
        let surface_at_spots = |index: usize| -> Vec<f64> {
            let heights = self.basis.surface(self.heights(point, index));
            self.basis.shapes.nodes.iter().map(|&node| heights[node]).collect()
        };
        vectorized!({
            for (covariate, &effect) in self.covariates.iter().zip(effects) {
                add_scaled(&mut log_means, effect, covariate);
            }
            for (index, surface) in point.surfaces.iter().enumerate() {
                let (heights, own) = (surface_at_spots(index), &mut shares[surface.column]);
                match point.link {
                    Link::Log => update(&mut log_means, [own, &heights], |m, [w, f]| m + w * f),
                    Link::Additive => update(own, [&heights], |w, [f]| w * exp(f)),
                }
            }
            if point.link == Link::Log {
                shares.iter().zip(levels).for_each(|(w, &a)| add_scaled(&mut log_means, a, w));
            } else {
                let mut total = vec![1e-200; log_means.len()];
                shares.iter().zip(levels).for_each(|(w, a)| add_scaled(&mut total, a.exp(), w));
                update(&mut log_means, [&total], |m, [total]| m + ln(total));
                for (own, level) in shares.iter_mut().zip(levels) {
                    let rate = level.exp();
                    update(own, [&total], |w, [total]| w * rate / total);
                }
            }
        });
        self.observe(&point.at, &log_means, shares)
    }

    fn observe(&self, at: &Parameters, log_means: &[f64], shares: Vec<Vec<f64>>) -> Expansion {
        let family = at.family();
        let mut kept: [_; 3] = std::array::from_fn(|_| Vec::with_capacity(log_means.len()));
        let (mut sums, mut terms) = ([0.0; 6], [[0.0; CHUNK]; 9]);
        let chunks = self.response.counts.chunks(CHUNK).zip(log_means.chunks(CHUNK));
        vectorized!(for (counts, log_means) in chunks {
            let len = counts.len().min(log_means.len()).min(CHUNK);
            for index in 0..len {
                let spot = family.observe(counts[index], log_means[index]);
                let ([by_mean, by_dispersion, by_hazard], [first, between, second]) =
                    (spot.score, spot.nuisance_information);
                terms[0][index] = by_mean;
                terms[1][index] = spot.expected_information;
                terms[2][index] = spot.excess;
                terms[3][index] = spot.log_likelihood;
                terms[4][index] = by_dispersion;
                terms[5][index] = by_hazard;
                terms[6][index] = first;
                terms[7][index] = between;
                terms[8][index] = second;
            }
            kept.iter_mut().zip(&terms).for_each(|(all, term)| all.extend_from_slice(&term[..len]));
            for (total, term) in sums.iter_mut().zip(&terms[3..]) {
                *total += sum(&term[..len]);
            }
        });
        let ([score, weight, excess], gamma) = (kept, self.response.gamma_terms.at(at.dispersion));
        Expansion {
            shares,
            score,
            weight,
            excess,
            log_likelihood: sums[0] + gamma.value,
            nuisance_score: [sums[1] + gamma.slope, sums[2]],
            nuisance_information: [sums[3] - gamma.curvature, sums[4], sums[5]],
        }
    }
}

fn log_posterior(point: &Point, spots: &Expansion, precisions: &[f64]) -> f64 {
    let squares =
        point.at.coefficients.iter().zip(precisions).map(|(b, precision)| precision * b * b);
    spots.log_likelihood - 0.5 * squares.sum::<f64>()
}
