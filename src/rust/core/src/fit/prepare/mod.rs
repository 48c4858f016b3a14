//! What all genes share.

mod design;
mod system;

use faer::Mat;
use serde::Deserialize;

pub use self::design::{Multiplier, Slot};
pub use self::system::{System, Term};
use super::result::Shape;
use crate::error::Result;
use crate::family::likelihood::Family;
use crate::random::RandomEffect;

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
    /// Whether to return the field's values.
    pub keep_field: bool,
    /// Whether to return the grouped terms' effects, and each cell's fitted mean.
    pub keep_effects: bool,
    /// Whether to return the coefficients of the predictors alone too.
    pub keep_plain: bool,
    /// Whether to return covariances in the form of [`super::result::Packed`].
    pub packed: bool,
}

/// A model as the caller states it, with the cells in the caller's order.
pub struct Problem<'a> {
    pub options: Options,
    /// The column of the counts for each modeled cell.
    pub cells: Vec<usize>,
    /// Cells by shared predictors, by column, of full rank.
    pub design: &'a [f64],
    pub offset: &'a [f64],
    /// Multiplies each cell's value before the fit.
    pub response_scale: Option<&'a [f64]>,
    /// Columns that differ by gene; their coefficients follow the design's.
    pub n_covariates: usize,
    pub grouped: Vec<Box<dyn RandomEffect>>,
    /// For each grouped term whose effects are reported, [`crate::random::grouped::Grouped::basis`].
    pub bases: Vec<Mat<f64>>,
    pub field: Option<Box<dyn RandomEffect>>,
    /// Groups of cells over which the response is summed for the record.
    pub strata: Vec<usize>,
    /// Null hypotheses `test' b = 0`, each coefficients by contrasts, to test under separation.
    pub tests: Vec<Vec<f64>>,
}

/// Slots whose multipliers are among the `n_columns` of [`super::Given::columns`].
#[derive(Default)]
pub struct GivenSlots {
    pub fixed: Vec<Slot>,
    pub random: Vec<Slot>,
    /// How many coefficients the fixed slots have.
    pub n_coefficients: usize,
    pub n_columns: usize,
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
    pub(super) n_strata: usize,
    pub(super) tests: Vec<Vec<f64>>,
    /// `b` lists the shared coefficients, then those of the covariates.
    pub(super) n_shared: usize,
    pub(super) n_covariates: usize,
    pub(super) n_given_columns: usize,
    pub(super) bases: Vec<Mat<f64>>,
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
        let n_shared = problem.design.len() / n_cells + given.n_coefficients;
        let n_fixed = n_shared + problem.n_covariates;
        let mut slots = Slot::pack(problem.design, n_cells);
        slots.extend(given.fixed);
        slots.extend((0..problem.n_covariates).map(|index| Slot {
            effects: vec![(n_shared + index) as u32; n_cells],
            multiplier: Multiplier::Covariate(index),
        }));
        let n_fixed_slots = slots.len();
        let terms = Term::stack(n_fixed, problem.grouped, problem.field);
        slots.extend(terms.iter().flat_map(Term::slots).chain(given.random));
        let order = Slot::best_order(&slots, n_cells);
        slots.iter_mut().for_each(|slot| slot.reorder(&order));

        fn pick<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
            order.iter().map(|&cell| values[cell]).collect()
        }
        Ok(Self {
            options: problem.options,
            columns: pick(&problem.cells, &order),
            offset: pick(problem.offset, &order),
            given_offset: problem.offset.to_vec(),
            response_scale: problem.response_scale.map(|scale| pick(scale, &order)),
            strata: pick(&problem.strata, &order),
            n_strata: problem.strata.iter().max().map_or(0, |last| last + 1),
            tests: problem.tests,
            n_shared,
            n_covariates: problem.n_covariates,
            n_given_columns: given.n_columns,
            bases: problem.bases,
            order,
            fixed: System::new(n_fixed, slots[..n_fixed_slots].to_vec(), Vec::new())?,
            mixed: if terms.is_empty() { None } else { Some(System::new(n_fixed, slots, terms)?) },
        })
    }

    pub(super) fn n_coefficients(&self) -> usize {
        self.n_shared + self.n_covariates
    }

    /// That of the whole model.
    pub(super) fn system(&self) -> &System {
        self.mixed.as_ref().unwrap_or(&self.fixed)
    }

    pub(super) fn grouped(&self) -> &[Term] {
        let terms = &self.system().terms;
        &terms[..terms.len() - usize::from(self.field().is_some())]
    }

    pub(super) fn field(&self) -> Option<&Term> {
        self.system().terms.last().filter(|term| term.is_field)
    }

    pub(super) fn dispersion_index(&self) -> Option<usize> {
        self.options.family.has_dispersion().then(|| self.system().n_random_parameters())
    }

    /// The places in `theta` of each grouped term's first variance, then of the SD and range of a
    /// field that is not Bayesian, and of the dispersion.
    pub(super) fn named_parameters(&self) -> Vec<Option<usize>> {
        let of_field = |k| self.field().filter(|term| !term.is_bayesian)?.parameters.clone().nth(k);
        let grouped = self.grouped().iter().map(|term| Some(term.parameters.start));
        grouped.chain([of_field(0), of_field(1), self.dispersion_index()]).collect()
    }

    pub fn shape(&self) -> Shape {
        let (system, options) = (self.system(), self.options);
        let n_parameters =
            system.n_random_parameters() + usize::from(options.family.has_dispersion());
        let n_described = |term: &Term| term.describe(&vec![1.0; n_parameters]).len();
        let reported = self.grouped().iter().zip(&self.bases).filter(|_| options.keep_effects);
        let kept = self.field().filter(|_| options.keep_field);
        let n_nodes = |term: &Term| term.effect.n_field_nodes();
        Shape {
            n_coefficients: self.n_coefficients(),
            is_packed: options.packed,
            n_plain: if options.keep_plain { self.n_coefficients() } else { 0 },
            n_covariates: self.n_covariates,
            n_spreads: if self.mixed.is_some() { n_parameters } else { 0 },
            n_log_errors: self.named_parameters().len(),
            n_random_covariances: self.grouped().iter().map(n_described).sum(),
            n_random_effects: reported.map(|(term, _)| term.latent.len()).sum(),
            n_fitted: if options.keep_effects { self.order.len() } else { 0 },
            n_field_values: kept.map_or(0, n_nodes),
            n_field_errors: kept.filter(|term| term.is_bayesian).map_or(0, n_nodes),
            n_strata: self.n_strata,
            n_tests: self.tests.len(),
        }
    }
}
