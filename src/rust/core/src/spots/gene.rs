//! One gene: linearize, fit, and move the point of linearization until it stays.
//!
//! The point takes up the effect of a term only as far as that effect is clear. At the optimum itself,
//! a weak type that happens to rise would gain share and so seem precise, and one that falls would
//! lose it: Wald tests would be liberal upward and blind downward. At no effect they are score tests.

use std::time::Instant;

use super::Spots;
use super::point::{Expected, Point};
use super::rates::Sources;
use crate::data::counts::GeneRow;
use crate::error::Failure;
use crate::fit::{GeneFit, Genes, Given, Model, Solution, Workspace};
use crate::linalg::dense::{DenseCholesky, positive_part};
use crate::math::simd::{add_scaled, dot, update};
use crate::random::Influence;

const MAX_ROUNDS: usize = 5;
/// The point stays if its tangent is off by less than this at the next point, on the log scale.
const TANGENT_TOLERANCE: f64 = 2e-3;
/// An effect begins to move the point at this many standard errors.
const CLEAR_EFFECT: f64 = 3.0;
/// For a weak source the fit is on the linear scale, which overshoots a rise. So no log rate moves
/// further than this in one round.
const LONGEST_MOVE: f64 = 1.5;

pub struct SpotWorkspace<'a> {
    spots: &'a Spots<'a>,
    n_sources: usize,
    work: Workspace<'a>,
    columns: Vec<f64>,
    prior: Vec<f64>,
}

impl<'a> SpotWorkspace<'a> {
    pub fn new(spots: &'a Spots, model: &'a Model, genes: Genes<'a>, n_sources: usize) -> Self {
        let (layout, n_own) = (&spots.layout, spots.mixture.constant.len());
        let mut prior = vec![0.0; (n_sources * n_own).pow(2)];
        let own_columns = spots.mixture.prior.chunks_exact(n_own).cycle().enumerate();
        for (column, (index, own)) in prior.chunks_exact_mut(n_sources * n_own).zip(own_columns) {
            column[layout.span(0, index / n_own, n_sources)].copy_from_slice(own);
        }
        let columns = vec![0.0; n_sources * layout.n_columns() * layout.n_spots()];
        Self { spots, n_sources, work: Workspace::new(model, genes), columns, prior }
    }

    /// The fit of each major type. `position` is the gene's among those that are fitted.
    pub fn fit(
        &mut self,
        position: usize,
        row: GeneRow,
        sources: &Sources,
    ) -> Result<Vec<GeneFit>, Failure> {
        let began = Instant::now();
        let expected = Expected::new(&self.spots.exposures, sources);
        let mut point = Point::new(&expected, vec![expected.log_levels.clone(); self.n_sources]);
        let (mut fit, mut solution) = self.fit_at(&point, position, row, None)?;
        for _ in 1..MAX_ROUNDS {
            let next =
                (0..self.n_sources).map(|own| self.next_predictor(own, &point, &fit, &solution));
            let next = Point::new(&expected, next.collect::<Result<_, _>>()?);
            if point.error_at(&next) < TANGENT_TOLERANCE {
                break;
            }
            let earlier = fit.effort.evaluations;
            (fit, solution) = self.fit_at(&next, position, row, Some(&solution))?;
            (fit.effort.evaluations, point) = (fit.effort.evaluations + earlier, next);
        }
        self.add_within_clusters(&point, &solution, &mut fit)?;
        fit.seconds = Some(began.elapsed().as_secs_f64());

        let all_blocks = 0..self.spots.layout.n_blocks();
        let fitted =
            (0..self.n_sources).map(|own| self.predictor(own, all_blocks.clone(), &solution));
        let fitted = Point::new(&expected, fitted.collect());
        let of_type = |source| self.type_fit(source, sources, &fit, &fitted, row);
        Ok((0..sources.major.len()).map(of_type).collect())
    }

    fn fit_at(
        &mut self,
        point: &Point,
        position: usize,
        row: GeneRow,
        start: Option<&Solution>,
    ) -> Result<(GeneFit, Solution), Failure> {
        let n_own = self.columns.len() / self.n_sources;
        for (columns, shares) in self.columns.chunks_exact_mut(n_own).zip(&point.shares) {
            self.spots.layout.fill_columns(shares, columns);
        }
        let given =
            Given { row, offset: &point.offset, columns: &self.columns, prior: &self.prior };
        self.work.fit_given(position, &given, start)
    }

    /// What the `blocks` add to a source's log rate in each spot.
    fn predictor(&self, source: usize, blocks: std::ops::Range<usize>, at: &Solution) -> Vec<f64> {
        let layout = &self.spots.layout;
        let mut eta = vec![0.0; layout.n_spots()];
        for block in blocks {
            layout.add_block(
                block,
                &at.latent[layout.span(block, source, self.n_sources)],
                &mut eta,
            );
        }
        eta
    }

    /// A source's fitted log rate, with the field and the unclear effects replaced by their mean.
    fn next_predictor(
        &self,
        source: usize,
        point: &Point,
        fit: &GeneFit,
        solution: &Solution,
    ) -> Result<Vec<f64>, Failure> {
        let layout = &self.spots.layout;
        let own = layout.span(0, source, self.n_sources);
        let mut unclear = vec![0.0; own.len()];
        for term in &self.spots.mixture.terms {
            let rows: Vec<usize> = term.iter().map(|column| own.start + column).collect();
            let mut whitened: Vec<f64> = rows.iter().map(|&row| solution.latent[row]).collect();
            DenseCholesky::of(&submatrix(&fit.covariance, &rows))?.whiten(&mut whitened);
            // The root of a chi-square has about the same tail beyond the root of its mean.
            let critical = ((term.len() as f64).sqrt() - 1.0 + CLEAR_EFFECT).powi(2);
            let share = (critical / dot(&whitened, &whitened)).powi(2).min(1.0);
            rows.iter().for_each(|&row| unclear[row - own.start] = share * solution.latent[row]);
        }
        let field_block = 1 + layout.grouped.len();
        let mut left_out = self.predictor(source, field_block..layout.n_blocks(), solution);
        layout.add_block(0, &unclear, &mut left_out);
        let mean = point.average(source, &left_out);
        let mut next = self.predictor(source, 0..layout.n_blocks(), solution);
        update(&mut next, [&left_out, &point.predictors[source]], |fitted, [left_out, now]| {
            (fitted - left_out + mean).max(now - LONGEST_MOVE).min(now + LONGEST_MOVE)
        });
        Ok(next)
    }

    /// Each source's field varies inside clusters, and reaches the mean through that source's share.
    fn add_within_clusters(
        &mut self,
        point: &Point,
        solution: &Solution,
        fit: &mut GeneFit,
    ) -> Result<(), Failure> {
        let layout = &self.spots.layout;
        let Some(field) = &layout.field else { return Ok(()) };
        let first: usize = layout.grouped.iter().map(|effect| effect.n_parameters()).sum();
        let theta = &solution.theta[first..][..field.n_parameters()];
        let (mut of_mean, mut total) = (None, vec![0.0; fit.covariance.len()]);
        for shares in &point.shares {
            let mut influence = || {
                let of_mean: &Influence = of_mean.get_or_insert_with(|| self.work.influence());
                let mut values = of_mean.values.clone();
                for (own, share) in values.chunks_exact_mut(fit.coefficients.len()).zip(shares) {
                    own.iter_mut().for_each(|value| *value *= share);
                }
                let weights =
                    of_mean.weights.iter().zip(shares).map(|(w, share)| w * share * share);
                Influence { values, weights: weights.collect(), ..*of_mean }
            };
            match field.omitted_covariance(theta, &mut influence) {
                Some(omitted) => add_scaled(&mut total, 1.0, &omitted),
                None => return Ok(()),
            }
        }
        let gain = positive_part(&total, &fit.covariance)?;
        add_scaled(&mut fit.covariance, 1.0, &gain);
        Ok(())
    }

    /// One source's part of the fit, as if the model had no other.
    fn type_fit(
        &self,
        source: usize,
        sources: &Sources,
        all: &GeneFit,
        fitted: &Point,
        row: GeneRow,
    ) -> GeneFit {
        let (layout, cell_type) = (&self.spots.layout, sources.major[source]);
        let rows: Vec<usize> = layout.span(0, source, self.n_sources).collect();
        let spreads = all.covariance_spread.chunks_exact(all.covariance.len());
        let own_nodes = |values: &[f64]| match (&layout.field, values) {
            (Some(field), [_, ..]) => {
                values[source * field.size()..][..field.n_field_nodes()].to_vec()
            }
            _ => Vec::new(),
        };
        let mut fit = GeneFit {
            coefficients: rows.iter().map(|&row| all.coefficients[row]).collect(),
            covariance: submatrix(&all.covariance, &rows),
            covariance_spread: spreads.flat_map(|spread| submatrix(spread, &rows)).collect(),
            field: own_nodes(&all.field),
            field_se: own_nodes(&all.field_se),
            ..all.clone()
        };
        let log_rate = sources.rates.by_type[cell_type].ln();
        add_scaled(&mut fit.coefficients, log_rate, self.spots.mixture.constant);
        let shares = &fitted.shares[source];
        fit.stratum_sums.fill(0.0);
        row.iter().for_each(|(spot, y)| {
            fit.stratum_sums[layout.problem.strata[spot]] += y * shares[spot]
        });
        fit
    }
}

fn submatrix(matrix: &[f64], rows: &[usize]) -> Vec<f64> {
    let size = matrix.len().isqrt();
    rows.iter().flat_map(|column| rows.iter().map(move |row| matrix[column * size + row])).collect()
}
