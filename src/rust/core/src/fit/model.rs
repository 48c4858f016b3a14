//! What all genes share.

use serde::Deserialize;

use super::design::{Multiplier, Slot};
use super::given::GivenSlots;
use super::moderation::Moderation;
use super::result::Shape;
use super::system::{System, Term};
use crate::error::{Error, Result};
use crate::family::likelihood::Family;
use crate::family::mean::ABSENT_PART;
use crate::random::{RandomEffect, Start};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Method {
    #[serde(rename = "REML")]
    Restricted,
    #[serde(rename = "ML")]
    Marginal,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Options {
    pub family: Family,
    /// Applies to models with random effects; the others follow `glm.nb`, `glm` and `lm`.
    pub method: Method,
    /// Whether the last random effect is a spatially correlated field.
    pub correlated_field: bool,
    /// Whether the search for a field's parameters may stop early and extrapolate.
    pub shortcuts: bool,
    /// Whether to return the last random effect's values.
    pub keep_field: bool,
}

/// A model as the caller states it, with the cells in the caller's order.
pub struct Problem<'a> {
    pub options: Options,
    /// The column of the counts for each modeled cell.
    pub cells: Vec<usize>,
    /// Cells by shared predictors, by column, of full rank.
    pub design: &'a [f64],
    /// The part of the mean that each column belongs to; see [`crate::family::mean`].
    pub column_parts: Vec<usize>,
    /// Cells by parts, by column.
    pub offset: &'a [f64],
    /// Multiplies each cell's value before the fit.
    pub response_scale: Option<&'a [f64]>,
    /// Columns that differ by gene; their coefficients follow the design's.
    pub n_covariates: usize,
    /// Further parts of the mean, which differ by gene and have only a rate.
    pub n_background: usize,
    pub grouped: Vec<Box<dyn RandomEffect>>,
    pub field: Option<Box<dyn RandomEffect>>,
    /// Groups of cells over which the response is summed for the record.
    pub strata: Vec<usize>,
    /// Null hypotheses `test' b = 0`, each coefficients by contrasts, to test under separation.
    pub tests: Vec<Vec<f64>>,
    pub moderation: Moderation,
}

/// A problem made ready. Its cells are in an order of its own.
pub struct Model {
    pub(super) options: Options,
    /// The caller's index of each cell.
    pub(super) order: Vec<usize>,
    pub(super) columns: Vec<usize>,
    pub(super) offset: Vec<f64>,
    /// The same in the caller's order.
    pub(super) given_offset: Vec<f64>,
    pub(super) response_scale: Option<Vec<f64>>,
    pub(super) strata: Vec<usize>,
    pub(super) tests: Vec<Vec<f64>>,
    pub(super) moderation: Moderation,
    pub(super) n_strata: usize,
    /// `b` lists the shared coefficients, those of the covariates, and the log rates of the background.
    pub(super) n_shared: usize,
    pub(super) n_covariates: usize,
    pub(super) n_background: usize,
    pub(super) n_grouped: usize,
    pub(super) n_given_columns: usize,
    /// The predictors alone, and the predictors with the random effects.
    pub(super) fixed: System,
    pub(super) mixed: Option<System>,
}

impl Model {
    pub fn new(problem: Problem) -> Result<Self> {
        Self::with_slots(problem, GivenSlots::default())
    }

    pub(crate) fn with_slots(problem: Problem, given: GivenSlots) -> Result<Self> {
        let n_cells = problem.cells.len();
        let (n_shared, n_own_parts) = (problem.column_parts.len(), problem.offset.len() / n_cells);
        if n_own_parts + problem.n_background > 1 && !problem.options.family.is_count() {
            return Err(Error::Invalid("Only the mean of counts can be a sum of parts.".into()));
        }
        let n_coefficients = n_shared + problem.n_covariates;
        let n_fixed = n_coefficients + problem.n_background;
        let column = |effect: usize, multiplier, part| Slot {
            effects: vec![effect as u32; n_cells],
            multiplier,
            part,
        };
        let mut slots = Slot::pack(problem.design, &problem.column_parts, n_cells);
        slots.extend(given.fixed);
        let covariate = |k| column(n_shared + k, Multiplier::Covariate(k), 0);
        slots.extend((0..problem.n_covariates).map(covariate));
        let rate = |k| column(n_coefficients + k, Multiplier::One, n_own_parts + k);
        slots.extend((0..problem.n_background).map(rate));
        let (n_fixed_slots, n_grouped) = (slots.len(), problem.grouped.len());
        let terms =
            Term::stack(n_fixed, problem.grouped.into_iter().chain(problem.field).collect());
        slots.extend(terms.iter().flat_map(Term::slots).chain(given.random));
        let order = Slot::best_order(&slots, n_cells);
        slots.iter_mut().for_each(|slot| slot.reorder(&order));

        fn pick<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
            let columns = values.chunks_exact(order.len());
            columns.flat_map(|column| order.iter().map(|&cell| column[cell])).collect()
        }
        let lowest = if n_own_parts > 1 { ABSENT_PART } else { f64::MIN };
        let given_offset: Vec<f64> = problem.offset.iter().map(|x| x.max(lowest)).collect();
        let tests = problem.tests.iter().map(|test| {
            let contrasts = test.chunks_exact(n_coefficients);
            contrasts
                .flat_map(|contrast| [contrast, &vec![0.0; problem.n_background]].concat())
                .collect()
        });
        Ok(Self {
            options: problem.options,
            columns: pick(&problem.cells, &order),
            offset: pick(&given_offset, &order),
            given_offset,
            response_scale: problem.response_scale.map(|scale| pick(scale, &order)),
            strata: pick(&problem.strata, &order),
            tests: tests.collect(),
            moderation: problem.moderation,
            n_strata: problem.strata.iter().max().map_or(0, |last| last + 1),
            n_shared,
            n_covariates: problem.n_covariates,
            n_background: problem.n_background,
            n_grouped,
            n_given_columns: given.n_columns,
            order,
            fixed: System::new(n_fixed, slots[..n_fixed_slots].to_vec(), Vec::new())?,
            mixed: if terms.is_empty() { None } else { Some(System::new(n_fixed, slots, terms)?) },
        })
    }

    /// The coefficients that a fit reports, which leaves out the background's.
    pub(super) fn n_coefficients(&self) -> usize {
        self.n_shared + self.n_covariates
    }

    /// The parts of the mean that are not background.
    pub(super) fn n_own_parts(&self) -> usize {
        self.offset.len() / self.order.len()
    }

    pub fn shape(&self) -> Shape {
        let terms = self.mixed.as_ref().map_or(&[][..], |system| &system.terms);
        let (grouped, field) = terms.split_at(self.n_grouped);
        let theta = |term: &Term| -> Vec<f64> {
            let parameters = term.effect.start(Start { variance: 1.0, unit: 1.0 });
            parameters.iter().map(|parameter| parameter.value).collect()
        };
        let kept = field.first().filter(|_| self.options.keep_field);
        let bayesian = kept.filter(|term| term.effect.log_prior(&theta(term)).is_some());
        let n_dispersions = usize::from(self.options.family.dispersion(1.0, 1.0).is_some());
        let n_described = |term: &Term| term.effect.describe(&theta(term)).len();
        Shape {
            n_coefficients: self.n_coefficients(),
            n_covariates: self.n_covariates,
            n_spreads: terms.last().map_or(0, |term| term.parameters.end + n_dispersions),
            n_random_covariances: grouped.iter().map(n_described).sum(),
            n_field_values: kept.map_or(0, |term| term.effect.n_field_nodes()),
            n_field_errors: bayesian.map_or(0, |term| term.effect.n_field_nodes()),
            n_strata: self.n_strata,
            n_background: self.n_background,
            n_variance_likelihoods: self.moderation.n_likelihoods(),
            n_tests: self.tests.len(),
        }
    }
}
