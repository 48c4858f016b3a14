//! How much of each source surrounds a cell.

use rayon::prelude::*;

use crate::spatial::radius::{Neighbor, Neighborhoods};

/// Contact falls as `exp(-(distance / width)^2)`. The widths are in median spacings of the cells.
const WIDTHS: [f64; N_SCALES] = [1.0, 2.0, 4.0];
pub const N_SCALES: usize = 3;

pub type ByScale = [f64; N_SCALES];

/// `sum_b contact_b (k_b + k'_b size)`, where `kernel` begins with `k` and `k'` of each scale.
pub fn transfer(kernel: &[f64], contact: ByScale, size: f64) -> f64 {
    let by_scale = kernel.as_chunks::<2>().0.iter().zip(contact);
    by_scale.map(|([fixed, by_size], contact)| contact * (fixed + by_size * size)).sum()
}

/// All cells of a tissue, as senders.
pub struct Contacts<'a> {
    pub neighborhoods: Neighborhoods,
    pub spacing: f64,
    pub types: Vec<usize>,
    pub sources: Vec<usize>,
    /// Each cell's transcripts.
    pub totals: &'a [f64],
}

impl Contacts<'_> {
    pub(super) fn kernel(&self, squared_distance: f64) -> ByScale {
        // Each width is half of the next, so each kernel is the fourth power of the next.
        let wide = (-squared_distance / (WIDTHS[2] * self.spacing).powi(2)).exp();
        [wide.powi(16), wide.powi(4), wide]
    }

    /// Each neighbor of `cell` that is of another type, with the kernel at its distance.
    pub(super) fn senders<'b>(
        &'b self,
        cell: usize,
        buffer: &'b mut Vec<Neighbor>,
    ) -> impl Iterator<Item = (usize, ByScale)> + 'b {
        let neighbors = self.neighborhoods.around(cell, buffer).iter();
        neighbors
            .filter(move |near| self.types[near.cell as usize] != self.types[cell])
            .map(|near| (near.cell as usize, self.kernel(near.squared_distance)))
    }

    /// Sources by `cells`: the sum of the senders' `totals` times the kernel.
    pub(super) fn around(&self, cells: &[usize], n_sources: usize, totals: &[f64]) -> Vec<ByScale> {
        let mut contacts = vec![[0.0; N_SCALES]; n_sources * cells.len()];
        let each = contacts.par_chunks_mut(n_sources).zip(cells);
        each.for_each_init(Vec::new, |buffer, (out, &cell)| {
            for (sender, kernel) in self.senders(cell, buffer) {
                for (sum, weight) in out[self.sources[sender]].iter_mut().zip(kernel) {
                    *sum += weight * totals[sender];
                }
            }
        });
        contacts
    }

    /// For each cell, the mean total of its type.
    pub(super) fn typical_totals(&self, n_types: usize) -> Vec<f64> {
        let mut sums = vec![[0.0; 2]; n_types];
        for (&cell_type, total) in self.types.iter().zip(self.totals) {
            sums[cell_type] = [sums[cell_type][0] + total, sums[cell_type][1] + 1.0];
        }
        self.types.iter().map(|&cell_type| sums[cell_type][0] / sums[cell_type][1]).collect()
    }
}
