//! Coordinates as whole numbers that are the same in any unit and after any shift.
//!
//! Clusters, orderings and meshes turn on comparisons of distances. On a grid those are ties, which
//! rounding would break differently in each unit. On the lattice the input itself is identical.

use std::cmp::Ordering;

use super::Point;

/// Lattice steps across the tissue: 5 nm on a slide of 20 mm.
const STEPS: f64 = (1 << 22) as f64;

pub struct Lattice {
    origin: Point,
    /// The length of one step in the points' own unit.
    pub step: f64,
}

impl Lattice {
    /// The width is that of the central 80% of the points, so that a stray one costs no precision.
    /// If the points share one position, it is `default_width`.
    pub fn fit_or(points: &[Point], default_width: f64) -> Self {
        let Some(last) = points.len().checked_sub(1) else {
            return Self { origin: [0.0; 2], step: 1.0 };
        };
        let [x, y] = [0, 1].map(|axis| {
            let mut values: Vec<f64> = points.iter().map(|point| point[axis]).collect();
            [0, last / 10, last - last / 10, last]
                .map(|rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
        });
        let width = |low: usize, high: usize| (x[high] - x[low]).max(y[high] - y[low]);
        let width = [width(1, 2), width(0, 3)].into_iter().find(|&width| width > 0.0);
        Self { origin: [x[1], y[1]], step: width.unwrap_or(default_width) / STEPS }
    }

    pub fn snap(&self, points: &[Point]) -> Vec<Point> {
        // Adding zero turns -0 into 0, so that equal points compare as equal.
        let snap = |value: f64, origin: f64| ((value - origin) / self.step).round() + 0.0;
        points.iter().map(|p| [snap(p[0], self.origin[0]), snap(p[1], self.origin[1])]).collect()
    }

    /// From the lattice back to the points' own unit.
    pub fn restore(&self, point: Point) -> Point {
        [0, 1].map(|axis| self.origin[axis] + point[axis] * self.step)
    }
}

pub fn snap(points: &[Point]) -> Vec<Point> {
    Lattice::fit_or(points, 1.0).snap(points)
}

/// The distinct positions among some points, sorted by x and then y, whatever order they came in.
pub struct Sites {
    pub points: Vec<Point>,
    starts: Vec<usize>,
    members: Vec<usize>,
}

impl Sites {
    pub fn of(points: &[Point]) -> Self {
        let mut sorted: Vec<(Point, usize)> = points.iter().copied().zip(0..).collect();
        sorted.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        let mut sites = Self { points: Vec::new(), starts: vec![0], members: Vec::new() };
        for same in sorted.chunk_by(|a, b| a.0 == b.0) {
            sites.points.push(same[0].0);
            sites.members.extend(same.iter().map(|(_, member)| member));
            sites.starts.push(sites.members.len());
        }
        sites
    }

    /// The positions in the input of the points at `site`, in increasing order.
    pub fn members(&self, site: usize) -> &[usize] {
        &self.members[self.starts[site]..self.starts[site + 1]]
    }

    /// Gives each input point the value of its site.
    pub fn spread<T: Clone + Default>(&self, by_site: &[T]) -> Vec<T> {
        let mut values = vec![T::default(); self.members.len()];
        for (site, value) in by_site.iter().enumerate() {
            self.members(site).iter().for_each(|&member| values[member] = value.clone());
        }
        values
    }
}
