//! All the neighbors within a fixed radius.
//!
//! Cells are sorted into strips one radius high, and by x within a strip. A cell's neighbors then lie
//! in three runs of that order, which are scanned without a branch. With one radius for all cells
//! this is several times faster than a tree, and empty space costs nothing.

use std::ops::Range;

use rayon::prelude::*;

use super::{Point, squared_distance};

/// Widens the radius, so that a change of unit flips no tie.
const SLACK: f64 = 1.0 + 1e-9;
/// Cells nearer than this share of the radius have the same position.
const COINCIDENT: f64 = 1e-6;
/// For their weight, such cells are this share of the radius apart.
const COINCIDENT_DISTANCE: f64 = 0.01;

pub struct Neighborhoods {
    radius: f64,
    /// Cells and their points, in the sorted order.
    cells: Vec<u32>,
    points: Vec<Point>,
    /// For each cell in the caller's order, its point and the runs that hold its neighbors.
    runs: Vec<(Point, [Range<u32>; 3])>,
}

#[derive(Clone, Copy, Default)]
pub struct Neighbor {
    pub cell: u32,
    pub squared_distance: f64,
}

impl Neighborhoods {
    pub fn new(points: &[Point], sample: &[usize], radius: f64) -> Self {
        // A little wider again, so that rounding cannot put two neighbors two strips apart.
        let reach = radius * (1.0 + 1e-5);
        let bottom = points.iter().map(|point| point[1]).fold(f64::INFINITY, f64::min);
        let mut sorted: Vec<((u32, i64), Point, u32)> = (points.iter().zip(sample).zip(0..))
            .map(|((&p, &code), cell)| ((code as u32, ((p[1] - bottom) / reach) as i64), p, cell))
            .collect();
        sorted.par_sort_unstable_by(|a, b| {
            let by_place =
                || a.1[0].total_cmp(&b.1[0]).then(a.1[1].total_cmp(&b.1[1])).then(a.2.cmp(&b.2));
            a.0.cmp(&b.0).then_with(by_place)
        });

        let mut runs = vec![Default::default(); points.len()];
        let mut sliding = [0..0, 0..0, 0..0];
        for &((code, strip), point, cell) in &sorted {
            for (run, step) in sliding.iter_mut().zip([-1, 0, 1]) {
                let wanted = (code, strip.wrapping_add(step));
                let place = |position: u32| {
                    sorted.get(position as usize).map(|other| (other.0, other.1[0]))
                };
                while place(run.start).is_some_and(|place| place < (wanted, point[0] - reach)) {
                    run.start += 1;
                }
                while place(run.end).is_some_and(|place| place <= (wanted, point[0] + reach)) {
                    run.end += 1;
                }
            }
            runs[cell as usize] = (point, sliding.clone());
        }
        let (cells, points) = sorted.iter().map(|&(_, point, cell)| (cell, point)).unzip();
        Self { radius, cells, points, runs }
    }

    pub fn n_cells(&self) -> usize {
        self.cells.len()
    }

    /// The neighbors of `cell`, written into `buffer`.
    pub fn around<'a>(&self, cell: usize, buffer: &'a mut Vec<Neighbor>) -> &'a [Neighbor] {
        self.select(cell, |other| other != cell as u32, buffer)
    }

    /// The neighbors that come after `cell` in the caller's order, so that each pair appears once.
    pub fn after<'a>(&self, cell: usize, buffer: &'a mut Vec<Neighbor>) -> &'a [Neighbor] {
        self.select(cell, |other| other > cell as u32, buffer)
    }

    fn select<'a>(
        &self,
        cell: usize,
        keep: impl Fn(u32) -> bool,
        buffer: &'a mut Vec<Neighbor>,
    ) -> &'a [Neighbor] {
        let (center, runs) = &self.runs[cell];
        let limit = (self.radius * SLACK).powi(2);
        let n_candidates = runs.iter().map(|run| run.len()).sum();
        if buffer.len() < n_candidates {
            buffer.resize(n_candidates, Neighbor::default());
        }
        let mut count = 0;
        for run in runs.iter().map(|run| run.start as usize..run.end as usize) {
            for (&other, &point) in self.cells[run.clone()].iter().zip(&self.points[run]) {
                let squared_distance = squared_distance(*center, point);
                buffer[count] = Neighbor { cell: other, squared_distance };
                count += usize::from((squared_distance <= limit) & keep(other));
            }
        }
        &buffer[..count]
    }

    /// The inverse distance, kept finite for cells at one position.
    pub fn weight(&self, distance: f64) -> f64 {
        1.0 / if distance < COINCIDENT * self.radius {
            COINCIDENT_DISTANCE * self.radius
        } else {
            distance
        }
    }

    /// The mean number of neighbors, and of those at another position, over cells spread across the
    /// tissue. It takes little time or memory even when every cell is a neighbor of every other.
    pub fn probe(&self) -> [f64; 2] {
        const PROBES: usize = 400;
        let cells = self.cells.iter().step_by(self.n_cells().div_ceil(PROBES).max(1));
        let n_probes = cells.len().max(1) as f64;
        let (mut buffer, mut totals) = (Vec::new(), [0, 0]);
        for &cell in cells {
            let neighbors = self.around(cell as usize, &mut buffer);
            totals[0] += neighbors.len();
            totals[1] +=
                neighbors.iter().filter(|neighbor| neighbor.squared_distance > 0.0).count();
        }
        totals.map(|total| total as f64 / n_probes)
    }

    /// For each cell, the sum of its neighbors' `amounts`.
    pub fn count(&self, amounts: &[f64]) -> Vec<f64> {
        let count = |buffer: &mut _, cell| {
            self.around(cell, buffer).iter().fold(0.0, |sum, n| sum + amounts[n.cell as usize])
        };
        (0..self.n_cells()).into_par_iter().map_init(Vec::new, count).collect()
    }

    /// Calls `visit(position in cells, neighbor, distance)` for each neighbor of another type.
    pub fn visit_foreign(
        &self,
        cells: &[usize],
        types: &[usize],
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let mut buffer = Vec::new();
        for (position, &cell) in cells.iter().enumerate() {
            for neighbor in self.around(cell, &mut buffer) {
                let other = neighbor.cell as usize;
                if types[other] != types[cell] {
                    visit(position, other, neighbor.squared_distance.sqrt());
                }
            }
        }
    }

    /// The number of rows that each cell has in the edge table: one to itself, and one per later neighbor.
    pub fn edge_counts(&self) -> Vec<usize> {
        let count = |buffer: &mut _, cell| 1 + self.after(cell, buffer).len();
        (0..self.n_cells()).into_par_iter().map_init(Vec::new, count).collect()
    }

    /// Fills the rows of `cells`. `from` counts from one.
    pub fn write_edges(&self, cells: Range<usize>, counts: &[usize], table: EdgeColumns) {
        if cells.len() > 4096 {
            let middle = cells.start + cells.len() / 2;
            let (left, right) = table.split_at(counts[cells.start..middle].iter().sum());
            rayon::join(
                || self.write_edges(cells.start..middle, counts, left),
                || self.write_edges(middle..cells.end, counts, right),
            );
            return;
        }
        let EdgeColumns { from, numbers: [x_from, y_from, x_to, y_to, distance, weight] } = table;
        let (mut buffer, mut row) = (Vec::new(), 0);
        for cell in cells {
            let (first, center) = (row, self.runs[cell].0);
            let itself = Neighbor { cell: cell as u32, squared_distance: 0.0 };
            for neighbor in [itself].iter().chain(self.after(cell, &mut buffer)) {
                from[row] = neighbor.cell as i32 + 1;
                [x_from[row], y_from[row]] = self.runs[neighbor.cell as usize].0;
                [x_to[row], y_to[row]] = center;
                distance[row] = neighbor.squared_distance.sqrt();
                weight[row] = self.weight(distance[row]);
                row += 1;
            }
            weight[first] = f64::INFINITY;
        }
    }
}

/// The caller's storage for the edge table.
pub struct EdgeColumns<'a> {
    pub from: &'a mut [i32],
    /// x and y of `from`, x and y of `to`, distance and weight.
    pub numbers: [&'a mut [f64]; 6],
}

impl EdgeColumns<'_> {
    fn split_at(self, row: usize) -> (Self, Self) {
        let (left, right) = self.from.split_at_mut(row);
        let mut rest = self.numbers;
        let numbers =
            rest.each_mut().map(|column| column.split_off_mut(..row).expect("a row of the table"));
        (Self { from: left, numbers }, Self { from: right, numbers: rest })
    }
}
