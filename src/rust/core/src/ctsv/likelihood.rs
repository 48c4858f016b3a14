//! One gene's likelihood under one design, summed over blocks of spots that stay in the cache.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use pulp::{Arch, Simd, WithSimd};

use crate::error::Failure;
use crate::family::gamma_terms::GammaTerms;
use crate::family::zero_inflated::{Observation, ZeroInflated};
use crate::linalg::dense::DenseCholesky;
use crate::math::simd::{add_scaled, dot, sum};
use crate::vectorized;

const BLOCK: usize = 512;
/// Loops run over a multiple of this many spots, so that none ends in scalar code.
const PADDING: usize = 16;
const TILE: usize = 4;

/// A column of the design: `values`, or their product with a spatial `pattern`.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub values: &'a [f64],
    pub pattern: Option<&'a [f64]>,
}

#[derive(Clone)]
pub struct Parameters {
    pub coefficients: Vec<f64>,
    pub dispersion: f64,
    /// `-ln(1 - dropout)`
    pub hazard: f64,
}

impl Parameters {
    pub fn family(&self) -> ZeroInflated {
        ZeroInflated::new(self.dispersion, self.hazard)
    }
}

/// The log-likelihood around a point. The nuisance parameters are the dispersion and the hazard.
#[derive(Default)]
pub struct Derivatives {
    pub log_likelihood: f64,
    /// The expected number of spots that did not drop out.
    pub retained: f64,
    pub score: Vec<f64>,
    /// The coefficients' observed information: its lower triangle, by column.
    pub information: Vec<f64>,
    /// The information between the coefficients and each nuisance parameter.
    pub cross_information: [Vec<f64>; 2],
    pub nuisance_score: [f64; 2],
    /// The lower triangle, by column.
    pub nuisance_information: [f64; 3],
}

/// The partial derivatives of the Cox-Reid adjustment.
pub struct Adjustment {
    pub by_coefficients: Vec<f64>,
    pub by_nuisance: [f64; 2],
}

/// A gene's counts, and what all its fits share.
#[derive(Default)]
pub struct Response {
    pub counts: Vec<f64>,
    pub offset: Vec<f64>,
    pub gamma_terms: GammaTerms,
}

/// Scratch memory for one block of spots.
pub struct Block {
    /// The spots in the block, and that number rounded up to the padding.
    len: usize,
    padded: usize,
    design: Mat<f64>,
    scaled: Mat<f64>,
    spots: Box<SpotValues>,
}

#[repr(align(64))]
struct SpotValues {
    counts: [f64; BLOCK],
    log_means: [f64; BLOCK],
    terms: [[f64; BLOCK]; 11],
}

impl Block {
    pub fn new(max_columns: usize) -> Self {
        // The odd height keeps the columns from sharing cache sets.
        let columns = Mat::zeros(BLOCK + 8, max_columns);
        let zeros = [0.0; BLOCK];
        let spots = Box::new(SpotValues { counts: zeros, log_means: zeros, terms: [zeros; 11] });
        Self { len: 0, padded: 0, design: columns.clone(), scaled: columns, spots }
    }

    #[inline(always)]
    fn load(&mut self, model: &Likelihood, span: Range<usize>, coefficients: &[f64]) {
        (self.len, self.padded) = (span.len(), span.len().next_multiple_of(PADDING));
        let SpotValues { counts, log_means, .. } = &mut *self.spots;
        counts[..self.len].copy_from_slice(&model.response.counts[span.clone()]);
        log_means[..self.len].copy_from_slice(&model.response.offset[span.clone()]);
        for (index, column) in model.columns.iter().enumerate() {
            let target = &mut self.design.col_as_slice_mut(index)[..self.padded];
            let values = &column.values[span.clone()];
            match column.pattern {
                None => target[..self.len].copy_from_slice(values),
                Some(pattern) => multiply(target, values, &pattern[span.clone()]),
            }
            target[self.len..].fill(0.0);
            add_scaled(log_means, coefficients[index], target);
        }
    }

    /// Fills the first `N` terms of each spot; they are zero in the padding.
    #[inline(always)]
    fn observe<const N: usize>(
        &mut self,
        family: ZeroInflated,
        pick: impl Fn(Observation) -> [f64; N],
    ) {
        let spots = &mut *self.spots;
        for spot in 0..self.padded.min(BLOCK) {
            let picked = pick(family.observe(spots.counts[spot], spots.log_means[spot]));
            for (term, value) in picked.into_iter().enumerate() {
                spots.terms[term][spot] = value;
            }
        }
        for term in &mut spots.terms[..N] {
            term[self.len..self.padded].fill(0.0);
        }
    }

    #[inline(always)]
    fn term(&self, term: usize) -> &[f64] {
        &self.spots.terms[term][..self.padded]
    }

    /// `target += X' term`.
    #[inline(always)]
    fn add_products(&self, term: usize, target: &mut [f64]) {
        for (index, target) in target.iter_mut().enumerate() {
            *target += dot(self.term(term), self.design.col_as_slice(index));
        }
    }

    /// Adds `X' diag(term) X` to the lower triangle of `target`.
    #[inline(always)]
    fn add_information(&mut self, term: usize, target: &mut [f64]) {
        let size = target.len().isqrt();
        for index in 0..size {
            let weights = &self.spots.terms[term][..self.padded];
            multiply(self.scaled.col_as_slice_mut(index), self.design.col_as_slice(index), weights);
        }
        for first_column in (0..size).step_by(TILE) {
            for first_row in (first_column..size).step_by(TILE) {
                let rows = tile_columns(&self.scaled, first_row, size, self.padded);
                let columns = tile_columns(&self.design, first_column, size, self.padded);
                let tile = Arch::new().dispatch(TileProducts(columns, rows));
                for (column, sums) in (first_column..size).zip(tile) {
                    let entries = &mut target[column * size + first_row..(column + 1) * size];
                    entries.iter_mut().zip(sums).for_each(|(entry, sum)| *entry += sum);
                }
            }
        }
    }

    /// Multiplies the first `N` terms of each spot by `x' A^-1 x`, given `L^-1` of `A = L L'`.
    #[inline(always)]
    fn scale_by_variance<const N: usize>(&mut self, inverse_factor: &[f64]) {
        let size = inverse_factor.len().isqrt();
        matmul(
            self.scaled.submatrix_mut(0, 0, self.padded, size),
            Accum::Replace,
            self.design.submatrix(0, 0, self.padded, size),
            MatRef::from_column_major_slice(inverse_factor, size, size).transpose(),
            1.0,
            Par::Seq,
        );
        let (terms, spare) = self.spots.terms.split_at_mut(N);
        let variances = &mut spare[0][..self.padded];
        variances.fill(0.0);
        for index in 0..size {
            for (variance, value) in variances.iter_mut().zip(self.scaled.col_as_slice(index)) {
                *variance += value * value;
            }
        }
        for term in terms {
            term.iter_mut().zip(&*variances).for_each(|(value, variance)| *value *= variance);
        }
    }
}

/// The columns from `first`; the last one fills a tile that runs over the edge.
#[inline(always)]
fn tile_columns(matrix: &Mat<f64>, first: usize, size: usize, len: usize) -> [&[f64]; TILE] {
    std::array::from_fn(|offset| &matrix.col_as_slice((first + offset).min(size - 1))[..len])
}

/// The inner product of each column on the left with each on the right, summed in registers. On
/// matrices this narrow, faer's product spends most of its time packing them.
struct TileProducts<'a>([&'a [f64]; TILE], [&'a [f64]; TILE]);

impl WithSimd for TileProducts<'_> {
    type Output = [[f64; TILE]; TILE];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let len = S::as_simd_f64s(self.0[0]).0.len();
        let (mut left, mut right) = ([&[][..]; TILE], [&[][..]; TILE]);
        for i in 0..TILE {
            left[i] = &S::as_simd_f64s(self.0[i]).0[..len];
            right[i] = &S::as_simd_f64s(self.1[i]).0[..len];
        }
        let mut lanes = [[simd.splat_f64s(0.0); TILE]; TILE];
        for chunk in 0..len {
            for i in 0..TILE {
                for j in 0..TILE {
                    lanes[i][j] = simd.mul_add_e_f64s(left[i][chunk], right[j][chunk], lanes[i][j]);
                }
            }
        }
        let mut sums = [[0.0; TILE]; TILE];
        for i in 0..TILE {
            for j in 0..TILE {
                sums[i][j] = simd.reduce_sum_f64s(lanes[i][j]);
            }
        }
        sums
    }
}

#[inline(always)]
fn multiply(target: &mut [f64], left: &[f64], right: &[f64]) {
    for ((target, left), right) in target.iter_mut().zip(left).zip(right) {
        *target = left * right;
    }
}

pub struct Likelihood<'a> {
    pub response: &'a Response,
    pub columns: &'a [Column<'a>],
}

impl Likelihood<'_> {
    fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        let n_spots = self.response.counts.len();
        (0..n_spots).step_by(BLOCK).map(move |start| start..n_spots.min(start + BLOCK))
    }

    pub fn value(&self, at: &Parameters, block: &mut Block) -> f64 {
        let gamma_terms = &self.response.gamma_terms;
        let mut total = gamma_terms.at(at.dispersion).value - gamma_terms.log_factorials();
        vectorized!(for span in self.spans() {
            block.load(self, span, &at.coefficients);
            block.observe(at.family(), |spot| [spot.log_likelihood]);
            total += sum(block.term(0));
        });
        total
    }

    /// `restored` is the share of the lost information that is added back to the coefficients'
    /// information: 0 gives the observed information, and 1 a matrix that is never indefinite.
    pub fn derivatives(&self, at: &Parameters, restored: f64, block: &mut Block) -> Derivatives {
        let size = self.columns.len();
        let mut information = vec![0.0; size * size];
        let mut products: [_; 3] = std::array::from_fn(|_| vec![0.0; size]);
        let mut sums = [0.0; 7];
        vectorized!(for span in self.spans() {
            block.load(self, span, &at.coefficients);
            block.observe(at.family(), |spot| {
                [
                    spot.mean_information[0] + restored * spot.lost_information,
                    spot.score[0],
                    spot.mean_information[1],
                    spot.mean_information[2],
                    spot.log_likelihood,
                    spot.retained,
                    spot.score[1],
                    spot.score[2],
                    spot.nuisance_information[0],
                    spot.nuisance_information[1],
                    spot.nuisance_information[2],
                ]
            });
            block.add_information(0, &mut information);
            for (index, product) in products.iter_mut().enumerate() {
                block.add_products(1 + index, product);
            }
            for (index, total) in sums.iter_mut().enumerate() {
                *total += sum(block.term(4 + index));
            }
        });
        let [score, with_dispersion, with_hazard] = products;
        let [value, retained, by_dispersion, by_hazard, first, between, second] = sums;
        let gamma_terms = self.response.gamma_terms.at(at.dispersion);
        Derivatives {
            log_likelihood: value + gamma_terms.value - self.response.gamma_terms.log_factorials(),
            retained,
            score,
            information,
            cross_information: [with_dispersion, with_hazard],
            nuisance_score: [by_dispersion + gamma_terms.slope, by_hazard],
            nuisance_information: [first - gamma_terms.curvature, between, second],
        }
    }

    /// The adjustment is `-ln det(X' diag(w) X + ridge) / 2`, where `w` is Fisher's weight times
    /// the chance that the spot did not drop out. Unlike the observed information, that matrix is
    /// positive definite everywhere. Its derivative is `-sum(leverage * d ln w) / 2`.
    pub fn adjustment(
        &self,
        at: &Parameters,
        ridge: f64,
        block: &mut Block,
    ) -> Result<Adjustment, Failure> {
        let size = self.columns.len();
        let mut information = diagonal(size, ridge);
        vectorized!(for span in self.spans() {
            block.load(self, span, &at.coefficients);
            block.observe(at.family(), |spot| [spot.weight]);
            block.add_information(0, &mut information);
        });
        let mut inverse_factor = diagonal(size, 1.0);
        DenseCholesky::of(&information)?.whiten(&mut inverse_factor);

        let mut slopes = Adjustment { by_coefficients: vec![0.0; size], by_nuisance: [0.0; 2] };
        vectorized!(for span in self.spans() {
            block.load(self, span, &at.coefficients);
            block.observe(at.family(), |spot| {
                let [by_mean, by_dispersion, by_hazard] = spot.log_weight_slope;
                let scale = -0.5 * spot.weight;
                [scale * by_mean, scale * by_dispersion, scale * by_hazard]
            });
            block.scale_by_variance::<3>(&inverse_factor);
            block.add_products(0, &mut slopes.by_coefficients);
            slopes.by_nuisance[0] += sum(block.term(1));
            slopes.by_nuisance[1] += sum(block.term(2));
        });
        Ok(slopes)
    }
}

fn diagonal(size: usize, value: f64) -> Vec<f64> {
    let mut matrix = vec![0.0; size * size];
    matrix.iter_mut().step_by(size + 1).for_each(|entry| *entry = value);
    matrix
}
