//! Score tests of one type for every pattern, given the surfaces that other types have.

use faer::linalg::solvers::{DenseSolveCore, Llt};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Col, Mat, Par};
use statrs::function::gamma::gamma_ur;

use super::basis::{Basis, factor};
use super::significance::{SMALLEST, saddlepoint_deviate, wald_p_value, weighted_cauchy};
use super::surfaces::{Gene, Link, SurfaceFit};
use crate::error::Failure;
use crate::math::simd::{dot, fill, sum, sum_by};
use crate::vectorized;

/// Errors in the proportions make a share of one type's pattern appear in the others. This is the
/// SD of that share.
const SPILL_SD: f64 = 0.1;
/// What a surface misses of its type's pattern adds to the variance of the other types' scores: this
/// share of it for each unit of the surface's chi-square.
const MISFIT: f64 = 3e-4;
/// The ridge on a pattern's coefficients. A direction with less information counts for less than
/// half a degree of freedom.
const RIDGE: f64 = 0.01;
/// A pattern with fewer degrees of freedom lies where the type is not, and is left out.
const MIN_DF: f64 = 0.5;
/// The prior precision that keeps the slopes of a type with few counts finite.
const SLOPE_PRECISION: f64 = 0.25;
/// Nearer to zero, the score's skewness makes no difference that matters.
const SADDLEPOINT_FROM: f64 = 1.5;

#[derive(Clone)]
pub struct Scores {
    pub p_value: f64,
    /// NaN for an axis without patterns.
    pub axis_p_values: [f64; 2],
    /// Of the patterns with one or two columns, that with the most evidence, and its slopes.
    pub pattern: usize,
    pub slopes: Vec<f64>,
    /// Of all patterns, that with the most evidence.
    pub strongest: usize,
}

/// What stays in the model while a type is tested: all of `fit` but that type's own surface.
pub struct Given<'a> {
    gene: &'a Gene<'a>,
    fit: &'a SurfaceFit,
    without: Option<usize>,
    kept: Vec<usize>,
    cholesky: Llt<f64>,
    /// The chi-square of the surfaces that entered before the type's own.
    signal: f64,
    /// Whether the tests allow for spill and misfit.
    pub allow: bool,
}

impl<'a> Given<'a> {
    pub fn new(
        gene: &'a Gene,
        fit: &'a SurfaceFit,
        without: Option<usize>,
    ) -> Result<Self, Failure> {
        let dropped = without.map_or(0..0, |index| gene.first_of(index)..gene.first_of(index + 1));
        let kept: Vec<_> = (0..fit.gradient.nrows()).filter(|i| !dropped.contains(i)).collect();
        let size = kept.len();
        let information = Mat::from_fn(size, size, |i, j| fit.information[(kept[i], kept[j])]);
        let cholesky = factor(information, |_| 0.0)?;
        // With the flat coefficients free, the chi-square is |L_ss' b|^2 over the surfaces' block.
        let earlier = without.unwrap_or(fit.point.surfaces.len());
        let (first, len) = (gene.n_flat(), earlier * gene.basis.width());
        let heights = Col::from_fn(len, |i| fit.point.at.coefficients[kept[first + i]]);
        let block = cholesky.L().submatrix(first, first, len, len);
        let signal = (block.transpose() * heights).squared_norm_l2();
        Ok(Self { gene, fit, without, kept, cholesky, signal, allow: true })
    }

    /// `direction` is the derivative of each spot's log mean in the log rate of the type `column`.
    pub fn test(&self, column: usize, direction: &[f64]) -> Result<Scores, Failure> {
        let (basis, spots) = (self.gene.basis, &self.fit.spots);
        let cumulants = Cumulants::new(basis, direction, &spots.weight, &spots.excess);
        let (score, variance) = self.efficient_score(column, direction, &cumulants.second);
        let tests: Vec<_> = (0..basis.patterns.len())
            .map(|index| test_pattern(basis, index, &score, &variance, &cumulants))
            .collect::<Result<_, _>>()?;

        let patterns = || basis.shapes.patterns.iter().zip(&tests);
        let along = |axis| {
            let own = patterns().filter(|(pattern, _)| pattern.axis == Some(axis));
            weighted_cauchy(own.map(|(_, test)| (test.p_value, 1.0)))
        };
        let overall = weighted_cauchy(patterns().map(|(p, test)| (test.p_value, p.weight)));
        let best = |max_width: usize| {
            let narrow = patterns().enumerate().filter(|(_, (_, t))| t.score.nrows() <= max_width);
            let ranks = narrow.map(|(index, (pattern, test))| {
                (test.p_value.min(1.0).ln() - pattern.weight.ln() - 1e-9 * test.statistic, index)
            });
            ranks.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |best| best.1)
        };
        let pattern = best(2);
        Ok(Scores {
            p_value: overall.min(1.0),
            axis_p_values: [along(0), along(1)],
            pattern,
            slopes: tests[pattern].slopes()?,
            strongest: best(usize::MAX),
        })
    }

    /// The score of the type's surface and its variance, less their parts along what is kept.
    fn efficient_score(
        &self,
        column: usize,
        direction: &[f64],
        weights: &[f64],
    ) -> (Col<f64>, Mat<f64>) {
        let (gene, fit, basis) = (self.gene, self.fit, self.gene.basis);
        let cross = match self.without {
            Some(own) => fit.information.subrows(gene.first_of(own), basis.width()).to_owned(),
            None => gene.cross(&fit.spots, direction, &fit.point.surfaces),
        };
        let mut cross =
            Mat::from_fn(self.kept.len(), basis.width(), |i, j| cross[(j, self.kept[i])]);
        let mut gradient = Col::from_fn(self.kept.len(), |i| fit.gradient[self.kept[i]]);
        solve_lower_triangular_in_place(self.cholesky.L(), cross.as_mut(), Par::Seq);
        solve_lower_triangular_in_place(self.cholesky.L(), gradient.as_mat_mut(), Par::Seq);
        let mut variance = basis.gram(weights) - cross.transpose() * &cross;
        let mut score = basis.products(&basis.gather(direction, &fit.spots.score))
            - cross.transpose() * gradient;
        if let Some(own) = self.without {
            score += &variance * gene.heights(&fit.point, own);
        }
        // The type's level, which is the first function, is free.
        let level = variance.col(0).to_owned();
        let scale = 1.0 / (level[0].max(0.0) + 1e-9 * sum(weights) + 1e-200);
        score -= &level * (scale * score[0]);
        variance -= (&level * scale) * level.transpose();

        if !self.allow {
            return (score, variance);
        }
        // Only the surfaces that entered before the type's own are strong enough to show in it.
        let earlier = 0..self.without.unwrap_or(fit.point.surfaces.len());
        let spills: Vec<_> = earlier.map(|other| &variance * self.spill(other, column)).collect();
        variance *= 1.0 + MISFIT * self.signal;
        for spill in spills {
            variance += (&spill * SPILL_SD.powi(2)) * spill.transpose();
        }
        (score, variance)
    }

    /// The surface with which the type `column` would follow the changes of another type's rate.
    fn spill(&self, surface: usize, column: usize) -> Col<f64> {
        let (gene, point) = (self.gene, &self.fit.point);
        let heights = gene.heights(point, surface);
        if point.link == Link::Log {
            return heights.to_owned();
        }
        let levels = &point.at.coefficients;
        let gap = levels[point.surfaces[surface].column] - levels[column];
        let difference =
            self.without.map_or(heights.to_owned(), |own| heights - gene.heights(point, own));
        let log_ratios = gene.basis.surface(difference.as_ref());
        let ratios: Vec<_> = log_ratios.iter().map(|f| (gap + f).min(20.0).exp()).collect();
        gene.basis.project(&ratios)
    }
}

/// For each node, the cumulants of its spots' summed scores in a type's log rate.
struct Cumulants {
    second: Vec<f64>,
    third: Vec<f64>,
    fourth: Vec<f64>,
}

impl Cumulants {
    /// A negative binomial score with variance `w` has the cumulants `w (1 + e)` and
    /// `w (1 + 4 e + e^2)`, where `e` is the excess.
    fn new(basis: &Basis, direction: &[f64], weight: &[f64], excess: &[f64]) -> Self {
        let mut terms = vec![0.0; direction.len()];
        let columns = [direction, weight, excess];
        fill(&mut terms, columns, |[d, w, _]| d * w);
        let second = basis.gather(direction, &terms);
        fill(&mut terms, columns, |[d, w, e]| d * d * w * (1.0 + e));
        let third = basis.gather(direction, &terms);
        fill(&mut terms, columns, |[d, w, e]| d * d * d * w * (1.0 + e * (4.0 + e)));
        Self { second, third, fourth: basis.gather(direction, &terms) }
    }

    /// The normal deviate with the tail that `z` has, for the score along `shape`.
    fn correct(&self, z: f64, shape: &[f64]) -> f64 {
        let [second, third, fourth] = vectorized!({
            let mean = dot(shape, &self.second) / sum(&self.second);
            [
                sum_by([shape, &self.second], |[h, k]| (h - mean).powi(2) * k),
                sum_by([shape, &self.third], |[h, k]| (h - mean).powi(3) * k),
                sum_by([shape, &self.fourth], |[h, k]| (h - mean).powi(4) * k),
            ]
        });
        saddlepoint_deviate(z, third / second.powf(1.5), fourth / (second * second))
    }
}

struct PatternTest {
    /// NaN if the pattern says nothing about the type.
    p_value: f64,
    statistic: f64,
    /// Of the pattern's coefficients.
    score: Col<f64>,
    variance: Mat<f64>,
}

impl PatternTest {
    /// One step of Fisher scoring from zero.
    fn slopes(&self) -> Result<Vec<f64>, Failure> {
        let ridge = SLOPE_PRECISION + rounding(&self.variance);
        Ok((ridge_inverse(&self.variance, ridge)? * &self.score).iter().copied().collect())
    }
}

/// What rounding may have taken from the eigenvalues of `variance`.
fn rounding(variance: &Mat<f64>) -> f64 {
    1e-10 * variance.diagonal().column_vector().norm_max()
}

/// Most patterns have one column, for which a factorization would be nearly all overhead.
fn ridge_inverse(variance: &Mat<f64>, ridge: f64) -> Result<Mat<f64>, Failure> {
    match variance.nrows() {
        1 => Ok(Mat::full(1, 1, 1.0 / (variance[(0, 0)] + ridge))),
        _ => Ok(factor(variance.clone(), |_| ridge)?.inverse()),
    }
}

fn test_pattern(
    basis: &Basis,
    index: usize,
    score: &Col<f64>,
    variance: &Mat<f64>,
    cumulants: &Cumulants,
) -> Result<PatternTest, Failure> {
    let (pattern, (coefficients, columns)) =
        (&basis.shapes.patterns[index], &basis.patterns[index]);
    let score = coefficients.transpose() * score;
    let variance = coefficients.transpose() * (variance * coefficients);
    let ridge = RIDGE + rounding(&variance);
    let inverse = ridge_inverse(&variance, ridge)?;
    let width = score.nrows();
    let n_tested = if pattern.axis.is_some() { 1 } else { width };
    let df = (0..n_tested).map(|i| 1.0 - ridge * inverse[(i, i)]).sum::<f64>();

    // The combination of the columns whose score is tested: for a joint test, the largest.
    let along = if n_tested == 1 { inverse.col(0).to_owned() } else { &inverse * &score };
    let total = along.transpose() * &score;
    let mut z = if n_tested == 1 {
        total / (along.transpose() * (&variance * &along)).sqrt()
    } else {
        total.max(0.0).sqrt()
    };
    if z.abs() > SADDLEPOINT_FROM * df.sqrt() {
        let shape: Vec<_> = (columns * &along).iter().copied().collect();
        z = cumulants.correct(z, &shape);
    }
    let p_value = if df < MIN_DF || !z.is_finite() {
        f64::NAN
    } else if n_tested == 1 {
        let tail = 0.5 * wald_p_value(z * z, 1, f64::INFINITY);
        let (rise, fall) = if z > 0.0 { (tail, 1.0 - tail) } else { (1.0 - tail, tail) };
        (rise / pattern.upward).min(fall / (1.0 - pattern.upward))
    } else {
        gamma_ur(0.5 * df, (0.5 * z * z).max(SMALLEST)).max(SMALLEST)
    };
    let statistic = if p_value.is_nan() { 0.0 } else { z * z };
    Ok(PatternTest { p_value, statistic, score, variance })
}
