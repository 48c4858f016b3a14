//! What all genes share, and the loop over genes.

use serde::Deserialize;

use super::design::{Multiplier, Slot};
use super::gene::{GeneFit, Workspace};
use super::system::{System, Term};
use crate::batch::{Progress, map_genes};
use crate::data::counts::{GeneRows, SparseColumns};
use crate::data::covariate::Covariates;
use crate::error::{Failure, Result};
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
    pub offset: &'a [f64],
    /// Multiplies each cell's value before the fit.
    pub response_scale: Option<&'a [f64]>,
    /// Columns that differ by gene; their coefficients follow the design's.
    pub n_covariates: usize,
    pub effects: Vec<Box<dyn RandomEffect>>,
    /// Groups of cells over which the response is summed for the record.
    pub strata: Vec<usize>,
    /// Null hypotheses `test' b = 0`, each coefficients by contrasts, to test under separation.
    pub tests: Vec<Vec<f64>>,
}

/// A problem made ready. Its cells are in an order of its own.
pub struct Model {
    pub(super) options: Options,
    /// The caller's index of each cell.
    pub(super) order: Vec<usize>,
    columns: Vec<usize>,
    pub(super) offset: Vec<f64>,
    pub(super) response_scale: Option<Vec<f64>>,
    pub(super) strata: Vec<usize>,
    pub(super) tests: Vec<Vec<f64>>,
    pub(super) n_covariates: usize,
    /// The predictors alone, and the predictors with the random effects.
    pub(super) fixed: System,
    pub(super) mixed: Option<System>,
}

impl Model {
    pub fn new(problem: Problem) -> Result<Self> {
        let n_cells = problem.cells.len();
        let n_shared = problem.design.len() / n_cells;
        let n_fixed = n_shared + problem.n_covariates;
        let mut slots = Slot::pack(problem.design, n_cells);
        slots.extend((0..problem.n_covariates).map(|index| Slot {
            effects: vec![(n_shared + index) as u32; n_cells],
            multiplier: Multiplier::Covariate(index),
        }));
        let n_fixed_slots = slots.len();
        let terms = Term::stack(n_fixed, problem.effects);
        slots.extend(terms.iter().flat_map(Term::slots));
        let order = Slot::best_order(&slots, n_cells);
        slots.iter_mut().for_each(|slot| slot.reorder(&order));

        fn pick<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
            order.iter().map(|&cell| values[cell]).collect()
        }
        Ok(Self {
            options: problem.options,
            columns: pick(&problem.cells, &order),
            offset: pick(problem.offset, &order),
            response_scale: problem.response_scale.map(|scale| pick(scale, &order)),
            strata: pick(&problem.strata, &order),
            tests: problem.tests,
            n_covariates: problem.n_covariates,
            order,
            fixed: System::new(n_fixed, slots[..n_fixed_slots].to_vec(), Vec::new())?,
            mixed: if terms.is_empty() { None } else { Some(System::new(n_fixed, slots, terms)?) },
        })
    }

    /// Fits the rows `genes` of `counts` on the current thread pool.
    pub fn fit_genes(
        &self,
        counts: SparseColumns,
        genes: &[usize],
        covariates: &Covariates,
        progress: &Progress,
    ) -> Vec<std::result::Result<GeneFit, Failure>> {
        let rows = GeneRows::gather(counts, genes, &self.columns);
        let new_workspace = || (Workspace::new(self), covariates.workspace());
        map_genes(genes.len(), progress, new_workspace, |gene, (work, covariate_work)| {
            work.fit(rows.gene(gene), |response, columns| {
                covariates.fill(gene, response, covariate_work, columns)
            })
        })
    }
}
