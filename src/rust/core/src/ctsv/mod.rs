//! Cell-type-specific spatially variable genes (Yu and Luo 2022).
//!
//! For each gene and spatial pattern `h`, a zero-inflated negative binomial regression with
//! `ln mean = ln size_factor + sum_k proportion_k (level_k + h' slopes_k) + covariates`.
//! Each type's slopes get Wald tests, which are then combined over the patterns. That is the
//! paper's model. [`attribution`] starts from the same fit without patterns, and is the default.

pub mod attribution;
pub mod basis;
mod fit;
mod likelihood;
mod mixing;
mod score;
pub mod significance;
mod surfaces;

use self::fit::{Fit, FitOptions, Fitter, Nuisance};
use self::likelihood::{Block, Column, Likelihood, Parameters, Response};
use self::mixing::Mixing;
use self::significance::{cauchy_combination, wald_p_value};
use crate::batch::{Progress, map_genes};
use crate::data::counts::{GeneRow, GeneRows, SparseColumns};
use crate::error::{Error, Failure, Result};
use crate::linalg::dense::DenseCholesky;

/// The answer for one gene or one of its fits, or why there is none.
pub type Outcome<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, serde::Deserialize)]
pub struct Options {
    /// Add the covariate of the `mixing` module.
    pub adjust_mixing: bool,
    /// Cox-Reid estimates and t or F tests, in place of maximum likelihood and normal tests.
    pub small_sample: bool,
    /// Each pattern has one column per axis, and each is tested alone. Otherwise a pattern's
    /// columns are tested together.
    pub per_axis: bool,
}

/// Spots that are fitted together. Matrices have one row per spot and are stored by column.
pub struct Spots<'a> {
    /// Their columns in the count matrix.
    pub columns: Vec<usize>,
    pub size_factors: &'a [f64],
    /// Of full rank, with rows that sum to 1.
    pub proportions: &'a [f64],
    /// The columns of `proportions` that get a pattern and a test.
    pub tested: Vec<usize>,
    pub covariates: &'a [f64],
    /// A column of zeros stands for an axis along which the pattern does not vary.
    pub patterns: Vec<&'a [f64]>,
}

pub struct GeneTests {
    pub patterns: Vec<Outcome<PatternFit>>,
    /// One per tested type.
    pub types: Vec<TypeTest>,
}

pub struct PatternFit {
    pub log_likelihood: f64,
    pub dispersion: f64,
    pub dropout: f64,
    pub df: f64,
    pub iterations: usize,
    /// One per tested type.
    pub types: Vec<Slopes>,
}

/// One type's coefficients under one pattern.
pub struct Slopes {
    pub estimates: Vec<f64>,
    /// One per axis, or one joint test and NaN.
    pub statistics: [f64; 2],
    p_values: [f64; 2],
}

pub struct TypeTest {
    /// NaN for joint tests.
    pub axis_p_values: [f64; 2],
    pub p_value: f64,
    /// The pattern with the smallest p-value, and the type's slopes under it.
    pub pattern: usize,
    pub slopes: Vec<f64>,
}

/// Tests the rows `genes` of `counts`, in parallel.
pub fn test_genes(
    counts: SparseColumns,
    genes: &[usize],
    spots: &Spots,
    options: Options,
    progress: &Progress,
) -> Result<Vec<Outcome<GeneTests>>> {
    let model = Model::new(spots, options)?;
    let rows = GeneRows::gather(counts, genes, &spots.columns);
    let test = |gene, work: &mut Workspace| model.test(rows.gene(gene), work);
    Ok(map_genes(genes.len(), progress, || model.workspace(), test))
}

/// A gene needs counts in this many spots.
const MIN_POSITIVE_SPOTS: usize = 5;
/// The columns of a plane, or of a pattern along two axes.
const PLANE_WIDTH: usize = 2;

struct Model<'a> {
    options: Options,
    fit_options: FitOptions,
    log_size_factors: Vec<f64>,
    total_size: f64,
    /// The proportions, then the covariates.
    shared: Vec<Column<'a>>,
    tested: Vec<&'a [f64]>,
    patterns: Vec<Vec<&'a [f64]>>,
    mixing: Option<Mixing<'a>>,
}

/// A gene's fit without patterns.
struct FlatFit {
    estimates: Parameters,
    nuisance: Nuisance,
    /// Each type's rate if the types' counts add up, over the gene's mean rate.
    rates: Vec<f64>,
    /// Whether the last coefficient is that of the mixing covariate.
    has_mixing: bool,
}

struct Workspace {
    response: Response,
    mixing: Vec<f64>,
    scratch: Vec<f64>,
    block: Block,
}

impl<'a> Model<'a> {
    fn new(spots: &Spots<'a>, options: Options) -> Result<Self> {
        let columns = |matrix: &'a [f64]| matrix.chunks(spots.columns.len()).collect::<Vec<_>>();
        let proportions = columns(spots.proportions);
        let shared = proportions.iter().copied().chain(columns(spots.covariates));
        let mixing = (options.adjust_mixing && proportions.len() > 1)
            .then(|| Mixing::new(proportions.clone(), spots.size_factors))
            .transpose()
            .map_err(|_| Error::Invalid("the proportions are collinear".into()))?;
        Ok(Self {
            options,
            fit_options: if options.small_sample {
                FitOptions::ADJUSTED
            } else {
                FitOptions::MAXIMUM_LIKELIHOOD
            },
            log_size_factors: spots.size_factors.iter().map(|factor| factor.ln()).collect(),
            total_size: spots.size_factors.iter().sum(),
            shared: shared.map(|values| Column { values, pattern: None }).collect(),
            tested: spots.tested.iter().map(|&column| proportions[column]).collect(),
            patterns: spots.patterns.iter().map(|&pattern| columns(pattern)).collect(),
            mixing,
        })
    }

    fn workspace(&self) -> Workspace {
        let zeros = || vec![0.0; self.log_size_factors.len()];
        let widest = self.patterns.iter().map(Vec::len).max().unwrap_or(0);
        Workspace {
            response: Response { counts: zeros(), offset: zeros(), ..Default::default() },
            mixing: zeros(),
            scratch: zeros(),
            block: Block::new(self.shared.len() + 1 + self.tested.len() * widest),
        }
    }

    /// Fills the workspace, and fits the model without patterns: `roughly`, as a start for others.
    fn fit_flat(&self, gene: GeneRow, work: &mut Workspace, roughly: bool) -> Outcome<FlatFit> {
        let (mut estimates, nuisance, mean_rate) = self.prepare(gene, &mut work.response)?;
        let write_mixing = |mixing: &Mixing| {
            mixing.covariate(&work.response.counts, &mut work.mixing, &mut work.scratch)
        };
        let (rates, has_mixing) =
            self.mixing.as_ref().map_or((vec![mean_rate], false), write_mixing);
        let columns = &self.flat_columns(has_mixing, &work.mixing);
        estimates.coefficients.resize(columns.len(), 0.0);
        let mut fit = |options, start: &Parameters| {
            let likelihood = Likelihood { response: &work.response, columns };
            Fitter { likelihood, options, nuisance, block: &mut work.block }.fit(start, [0.0; 2])
        };
        let rough =
            FitOptions { tolerance: 0.5, cox_reid: false, restarts: &[], ..self.fit_options };
        estimates = match roughly {
            true => fit(rough, &estimates).map_or(estimates, |flat| flat.estimates),
            false => fit(self.fit_options, &estimates)?.estimates,
        };
        let rates = rates.iter().map(|rate| rate / mean_rate).collect();
        Ok(FlatFit { estimates, nuisance, rates, has_mixing })
    }

    fn flat_columns<'c>(&'c self, has_mixing: bool, mixing: &'c [f64]) -> Vec<Column<'c>> {
        let mixing = has_mixing.then_some(Column { values: mixing, pattern: None });
        self.shared.iter().copied().chain(mixing).collect()
    }

    fn test(&self, gene: GeneRow, work: &mut Workspace) -> Outcome<GeneTests> {
        let n_positive = gene.values.iter().filter(|&&count| count > 0.0).count();
        let FlatFit { estimates: start, nuisance, has_mixing, .. } =
            self.fit_flat(gene, work, true)?;
        let shared = self.flat_columns(has_mixing, &work.mixing);
        let mut fit = |columns: &[Column], options, mut start: Parameters, tilt| {
            start.coefficients.resize(columns.len(), 0.0);
            let likelihood = Likelihood { response: &work.response, columns };
            Fitter { likelihood, options, nuisance, block: &mut work.block }.fit(&start, tilt)
        };
        let mut tilt = [0.0; 2];
        let fit_pattern = |pattern: &Vec<&[f64]>| {
            let mut columns = shared.clone();
            for &values in &self.tested {
                columns.extend(pattern.iter().map(|&h| Column { values, pattern: Some(h) }));
            }
            // A surface with more coefficients than the gene has counts passes through them all:
            // its fit is slow, ends wherever rounding leads, and has a p-value near 1.
            if pattern.len() > PLANE_WIDTH && columns.len() > n_positive {
                return Err(Failure::TooFewCounts);
            }
            let fitted = fit(&columns, self.fit_options, start.clone(), tilt)?;
            tilt = fitted.tilt;
            self.test_pattern(&fitted, pattern)
        };
        let patterns: Vec<_> = self.patterns.iter().map(fit_pattern).collect();
        let types = (0..self.tested.len()).map(|index| self.combine(&patterns, index));
        Ok(GeneTests { types: types.collect::<Outcome<_>>()?, patterns })
    }

    /// Fills `response`. The offset takes in the gene's overall rate, so that the coefficients and
    /// their prior are centered on it. Returns starting values, their coordinates and that rate.
    fn prepare(
        &self,
        gene: GeneRow,
        response: &mut Response,
    ) -> Outcome<(Parameters, Nuisance, f64)> {
        let n_positive = gene.values.iter().filter(|&&count| count > 0.0).count();
        match n_positive {
            0 => return Err(Failure::NoCounts),
            1..MIN_POSITIVE_SPOTS => return Err(Failure::TooFewCounts),
            _ => {}
        }
        gene.write_dense(&mut response.counts);
        response.gamma_terms.tally(gene.values.iter().copied());

        // A positive count's mean exceeds 1 by about the mean of the counts that were retained.
        let total: f64 = gene.values.iter().sum();
        let typical = total / n_positive as f64;
        let n_spots = response.counts.len() as f64;
        let retained =
            (n_positive as f64 / n_spots / -(1.0 - typical).min(-1e-3).exp_m1()).min(1.0);
        let retained = retained.max(if typical < 3.0 { 0.9 } else { 0.0 });
        let level = (total / (retained * self.total_size)).ln();
        for (offset, log_size) in response.offset.iter_mut().zip(&self.log_size_factors) {
            *offset = log_size + level;
        }
        let hazard = (-retained.ln()).max(1e-3);
        let start = Parameters { coefficients: Vec::new(), dispersion: 0.5, hazard };
        Ok((start, Nuisance { poisson_noise: 1.0 / typical }, level.exp()))
    }

    fn test_pattern(&self, fit: &Fit, pattern: &[&[f64]]) -> Outcome<PatternFit> {
        let coefficients = &fit.estimates.coefficients;
        let (size, width) = (coefficients.len(), pattern.len());
        let df = if self.options.small_sample { fit.retained - size as f64 } else { f64::INFINITY };
        if df < 1.0 {
            return Err(Failure::TooFewCounts);
        }
        // b' V^-1 b for the coefficients `first..first + rank`.
        let wald = |first: usize, rank: usize| {
            let columns = fit.covariance.chunks(size).skip(first).take(rank);
            let covariance: Vec<_> =
                columns.flat_map(|v| &v[first..first + rank]).copied().collect();
            let mut whitened = coefficients[first..first + rank].to_vec();
            DenseCholesky::of(&covariance)?.whiten(&mut whitened);
            Ok(whitened.iter().map(|z| z * z).sum())
        };
        let test_type = |first: usize| {
            let along = |axis: usize| {
                let index = first + axis;
                let varies = pattern[axis].iter().any(|&value| value != 0.0);
                let variance = if varies { fit.covariance[index * (size + 1)] } else { f64::NAN };
                coefficients[index].powi(2) / variance
            };
            let (statistics, rank) = if self.options.per_axis {
                ([along(0), along(1)], 1)
            } else {
                ([wald(first, width)?, f64::NAN], width)
            };
            let p_values = statistics.map(|statistic| wald_p_value(statistic, rank, df));
            Ok(Slopes {
                estimates: coefficients[first..first + width].to_vec(),
                statistics,
                p_values,
            })
        };
        let firsts = (size - self.tested.len() * width..size).step_by(width);
        Ok(PatternFit {
            log_likelihood: fit.log_likelihood,
            dispersion: fit.estimates.dispersion,
            dropout: fit.estimates.family().dropout(),
            df,
            iterations: fit.iterations,
            types: firsts.map(test_type).collect::<Outcome<_>>()?,
        })
    }

    /// Joins the patterns that fitted, for one type. If none did, the first says why.
    fn combine(&self, patterns: &[Outcome<PatternFit>], index: usize) -> Outcome<TypeTest> {
        let fitted = || {
            let numbered = patterns.iter().enumerate();
            numbered.filter_map(|(number, fit)| Some((number, &fit.as_ref().ok()?.types[index])))
        };
        // The statistic breaks ties among p-values that underflow.
        let rank =
            |Slopes { p_values: p, statistics: s, .. }: &Slopes| (p[0].min(p[1]), -s[0].max(s[1]));
        let best = fitted().reduce(|a, b| if rank(b.1) < rank(a.1) { b } else { a });
        let (pattern, slopes) = best.ok_or_else(|| {
            patterns.iter().find_map(|fit| fit.as_ref().err().copied()).unwrap_or(Failure::Internal)
        })?;
        let combined = [0, 1].map(|axis| cauchy_combination(fitted().map(|s| s.1.p_values[axis])));
        Ok(TypeTest {
            axis_p_values: if self.options.per_axis { combined } else { [f64::NAN; 2] },
            p_value: cauchy_combination(combined),
            pattern,
            slopes: slopes.estimates.clone(),
        })
    }
}
