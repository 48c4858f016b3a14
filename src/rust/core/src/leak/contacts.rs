//! How much of each source surrounds a cell.

use crate::spatial::radius::{Neighbor, Neighborhoods};

/// Contact falls as `exp(-(distance / width)^2)`. The widths are in median spacings of the cells.
const WIDTHS: [f64; N_SCALES] = [1.0, 2.0, 4.0];
pub const N_SCALES: usize = 3;

pub type ByScale = [f64; N_SCALES];

/// All cells of a tissue, as senders.
pub struct Contacts<'a> {
    pub neighborhoods: Neighborhoods,
    pub spacing: f64,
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

    /// Each neighbor of `cell` that is of another source, with the kernel at its distance.
    pub(super) fn senders<'b>(
        &'b self,
        cell: usize,
        buffer: &'b mut Vec<Neighbor>,
    ) -> impl Iterator<Item = (usize, ByScale)> + 'b {
        let neighbors = self.neighborhoods.around(cell, buffer).iter();
        neighbors
            .filter(move |near| self.sources[near.cell as usize] != self.sources[cell])
            .map(|near| (near.cell as usize, self.kernel(near.squared_distance)))
    }

    /// Sets, for each source, the transcripts of the senders times the kernel.
    pub(super) fn around(&self, cell: usize, buffer: &mut Vec<Neighbor>, out: &mut [ByScale]) {
        out.fill([0.0; N_SCALES]);
        for (sender, kernel) in self.senders(cell, buffer) {
            for (sum, weight) in out[self.sources[sender]].iter_mut().zip(kernel) {
                *sum += weight * self.totals[sender];
            }
        }
    }
}
