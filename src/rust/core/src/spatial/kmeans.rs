//! k-means in the plane for very many clusters, in O(n log n) time.
//!
//! Clusters are cut in two, the most rewarding cut first, until there are k. A few of Lloyd's steps
//! then smooth the borders. Both keep clusters in disjoint convex regions, so no centers coincide.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::lattice::{Sites, snap};
use super::tree::Tree;
use super::{Point, centroid, split_samples, squared_distance};
use crate::batch::leave_if_stopped;
use crate::math::slices::{counting_sort, cut_out};

const MAX_LLOYD_STEPS: usize = 10;
const GOLDEN_ANGLE: f64 = 2.399_963_229_728_653;

#[derive(Default)]
pub struct Clusters {
    /// The cluster of each cell.
    pub cluster: Vec<usize>,
    pub centers: Vec<Point>,
    /// The sample of each cluster; a sample's clusters are consecutive.
    pub sample: Vec<usize>,
}

/// Each sample gets its rounded share of `k`: at least one, and at most one per distinct position.
/// `seed` turns the first cut, which gives another clustering of the same quality.
pub fn cluster_cells(points: &[Point], sample: &[usize], k: usize, seed: f64) -> Clusters {
    let samples = split_samples(points, sample);
    let by_sample: Vec<_> = samples
        .par_iter()
        .map(|sample| {
            let share = (k as f64 * sample.cells.len() as f64 / points.len() as f64).round();
            kmeans(&sample.points, (share as usize).max(1), seed)
        })
        .collect();
    let mut clusters = Clusters { cluster: vec![0; points.len()], ..Default::default() };
    for (sample, groups) in samples.iter().zip(by_sample) {
        for members in groups {
            members
                .iter()
                .for_each(|&m| clusters.cluster[sample.cells[m]] = clusters.centers.len());
            clusters.centers.push(centroid(members.iter().map(|&member| sample.points[member])));
            clusters.sample.push(sample.code);
        }
    }
    clusters
}

/// The members of each cluster.
pub fn kmeans(points: &[Point], k: usize, seed: f64) -> Vec<Vec<usize>> {
    let sites = Sites::of(&snap(points));
    let n_sites = sites.points.len();
    if k >= n_sites {
        return (0..n_sites).map(|site| sites.members(site).to_vec()).collect();
    }
    let mut partition = Partition {
        cells: (0..n_sites)
            .flat_map(|site| sites.members(site).iter().map(move |&member| (site, member)))
            .map(|(site, member)| (sites.points[site], member))
            .collect(),
        spans: vec![(0, points.len())],
    };
    partition.cut_until(k, (seed - 1.0) * GOLDEN_ANGLE);
    for _ in 0..MAX_LLOYD_STEPS {
        leave_if_stopped();
        if !partition.move_to_nearest_center() {
            break;
        }
        partition.cut_until(k, 0.0);
    }
    // With nearby clusters numbered alike, later work on them stays in the processor's cache.
    partition.spans.sort_by_cached_key(|&(start, end)| {
        z_order(centroid(partition.cells[start..end].iter().map(|cell| cell.0)))
    });
    let members =
        |&(start, end)| partition.cells[start..end].iter().map(|cell: &Cell| cell.1).collect();
    partition.spans.iter().map(members).collect()
}

/// The bits of both coordinates of a lattice point, interleaved.
pub(super) fn z_order(point: Point) -> u64 {
    let [x, y] = point.map(|value| {
        let mut bits = (value + f64::from(1 << 30)) as u64 & u64::from(u32::MAX);
        for shift in [16, 8, 4, 2, 1] {
            bits = (bits | bits << shift) & (u64::MAX / ((1 << shift) + 1));
        }
        bits
    });
    x << 1 | y
}

/// A position on the lattice and a place in the input.
pub type Cell = (Point, usize);

/// Each cluster is a span of `cells`.
struct Partition {
    cells: Vec<Cell>,
    spans: Vec<(usize, usize)>,
}

impl Partition {
    /// `turn` is added to the angle of each present cluster's first cut.
    fn cut_until(&mut self, k: usize, turn: f64) {
        if self.spans.len() >= k {
            return;
        }
        let mut plan = |cluster: usize, (start, end): (usize, usize), turn: f64| {
            let cells = &mut self.cells[start..end];
            let (n_left, gain) = cut(cells, turn).or_else(|| cut(cells, 0.0))?;
            // The bits of a non-negative number sort as the number does.
            Some((gain.to_bits(), Reverse(cluster), start + n_left))
        };
        let spans = self.spans.iter().enumerate();
        let mut cuts: BinaryHeap<_> =
            spans.filter_map(|(cluster, &span)| plan(cluster, span, turn)).collect();
        while self.spans.len() < k
            && let Some((_, Reverse(cluster), middle)) = cuts.pop()
        {
            let (start, end) = self.spans[cluster];
            self.spans[cluster] = (start, middle);
            cuts.extend(plan(cluster, (start, middle), 0.0));
            cuts.extend(plan(self.spans.len(), (middle, end), 0.0));
            self.spans.push((middle, end));
        }
        self.spans.sort_unstable();
    }

    /// One of Lloyd's steps; says whether any cell moved. A cluster that loses all its cells is dropped.
    fn move_to_nearest_center(&mut self) -> bool {
        let centers: Vec<Point> =
            self.spans.iter().map(|&(start, end)| center(&self.cells[start..end])).collect();
        let tree = Tree::new(&centers);
        // No center is nearer to a cell than its own unless it lies within twice that distance of it.
        let assign = |rivals: &mut Vec<usize>, (own, nearest): (usize, &mut [usize])| {
            let cells = &self.cells[self.spans[own].0..self.spans[own].1];
            let gaps = cells.iter().map(|cell| squared_distance(cell.0, centers[own]));
            rivals.clear();
            tree.visit_within(centers[own], 4.0 * gaps.fold(0.0, f64::max), |other, _| {
                rivals.push(other)
            });
            for (nearest, cell) in nearest.iter_mut().zip(cells) {
                let key =
                    |other: usize| (squared_distance(cell.0, centers[other]).to_bits(), other);
                *nearest = rivals.iter().map(|&other| key(other)).fold(key(own), Ord::min).1;
            }
        };
        let mut nearest = vec![0; self.cells.len()];
        let by_cluster = cut_out(&mut nearest, self.spans.iter().map(|&(start, end)| start..end));
        by_cluster.into_par_iter().enumerate().for_each_init(Vec::new, assign);
        let stays = |(cluster, &(start, end)): (usize, &(usize, usize))| {
            nearest[start..end].iter().all(|&other| other == cluster)
        };
        if self.spans.iter().enumerate().all(stays) {
            return false;
        }
        let (starts, order) = counting_sort(nearest.iter().copied(), centers.len());
        self.cells = order.iter().map(|&cell| self.cells[cell as usize]).collect();
        self.spans = starts
            .windows(2)
            .map(|pair| (pair[0], pair[1]))
            .filter(|(start, end)| start < end)
            .collect();
        true
    }
}

fn center(cells: &[Cell]) -> Point {
    centroid(cells.iter().map(|cell| cell.0))
}

/// Moves the cells on one side of the center, along the principal axis, to the front. Returns their
/// number and the fall in the sum of squares, or `None` if all the cells are on one side.
pub fn cut(cells: &mut [Cell], turn: f64) -> Option<(usize, f64)> {
    let middle = center(cells);
    let offset = |cell: &Cell| [cell.0[0] - middle[0], cell.0[1] - middle[1]];
    let [xx, xy, yy] = (cells.iter().map(offset))
        .fold([0.0; 3], |[xx, xy, yy], [x, y]| [xx + x * x, xy + x * y, yy + y * y]);
    let (sin, cos) = (0.5 * (2.0 * xy).atan2(xx - yy) + turn).sin_cos();
    let mut n_left = 0;
    for position in 0..cells.len() {
        let [x, y] = offset(&cells[position]);
        if x * cos + y * sin < 0.0 {
            cells.swap(position, n_left);
            n_left += 1;
        }
    }
    let (left, right) = cells.split_at(n_left);
    (!left.is_empty() && !right.is_empty()).then(|| {
        let weight = left.len() as f64 * right.len() as f64 / cells.len() as f64;
        (n_left, weight * squared_distance(center(left), center(right)))
    })
}
