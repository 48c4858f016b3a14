//! Geometry of cells in the plane.

pub mod graph;
pub mod kmeans;
pub mod lattice;
pub mod layers;
pub mod mesh;
pub mod niches;
pub mod ordering;
pub mod pairs;
pub mod radius;
pub mod tree;

use rayon::prelude::*;

pub type Point = [f64; 2];

pub fn squared_distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}

pub fn distance(a: Point, b: Point) -> f64 {
    squared_distance(a, b).sqrt()
}

/// The mean of one or more points. Summing their offsets from the first keeps the precision of
/// coordinates that are far from the origin.
pub fn centroid(mut points: impl Iterator<Item = Point>) -> Point {
    let first = points.next().expect("a centroid needs a point");
    let (mut sum, mut count) = ([0.0; 2], 1.0);
    for point in points {
        sum = [sum[0] + (point[0] - first[0]), sum[1] + (point[1] - first[1])];
        count += 1.0;
    }
    [first[0] + sum[0] / count, first[1] + sum[1] / count]
}

/// The positions that hold each code that occurs, by increasing code.
pub fn members_by_code(codes: &[usize]) -> Vec<Vec<usize>> {
    let mut members = vec![Vec::new(); codes.iter().max().map_or(0, |last| last + 1)];
    for (position, &code) in codes.iter().enumerate() {
        members[code].push(position);
    }
    members.retain(|positions| !positions.is_empty());
    members
}

/// The cells of one sample. No geometry spans two samples.
pub struct Sample {
    pub code: usize,
    pub cells: Vec<usize>,
    pub points: Vec<Point>,
}

/// The samples that have cells, by increasing code.
pub fn split_samples(points: &[Point], sample: &[usize]) -> Vec<Sample> {
    members_by_code(sample)
        .into_iter()
        .map(|cells| Sample {
            code: sample[cells[0]],
            points: cells.iter().map(|&cell| points[cell]).collect(),
            cells,
        })
        .collect()
}

/// Applies `work`, which gives one value per cell, to each sample. Returns all in the cells' order.
pub fn map_samples<T: Clone + Default + Send>(
    points: &[Point],
    sample: &[usize],
    work: impl Fn(&Sample) -> Vec<T> + Sync + Send,
) -> Vec<T> {
    let samples = split_samples(points, sample);
    let parts: Vec<_> = samples.par_iter().map(work).collect();
    let mut values = vec![T::default(); points.len()];
    for (sample, part) in samples.iter().zip(parts) {
        sample.cells.iter().zip(part).for_each(|(&cell, value)| values[cell] = value);
    }
    values
}

#[cfg(test)]
pub(crate) mod examples {
    use super::Point;

    /// Irregular points in the unit square.
    pub fn scattered(n: usize) -> Vec<Point> {
        let noise = |seed: usize| ((seed as f64 * 12.9898).sin() * 43_758.545_3).rem_euclid(1.0);
        (1..=n).map(|index| [noise(2 * index), noise(2 * index + 1)]).collect()
    }

    pub fn grid(side: usize) -> Vec<Point> {
        (0..side * side).map(|index| [(index % side) as f64, (index / side) as f64]).collect()
    }

    /// The same points in another unit and place.
    pub fn moved(points: &[Point]) -> Vec<Point> {
        points.iter().map(|point| [point[0] * 0.37 + 1234.5, point[1] * 0.37 - 77.7]).collect()
    }
}
