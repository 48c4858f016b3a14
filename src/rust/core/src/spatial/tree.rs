//! Nearest points, from a k-d tree.

use std::num::NonZero;

use kiddo::{ImmutableKdTree, SquaredEuclidean};
use rayon::prelude::*;

use super::lattice::Sites;
use super::{Point, map_samples};

/// Queries give a point's position and its squared distance.
pub struct Tree(ImmutableKdTree<f64, 2>);

impl Tree {
    /// Needs at least one point. Many identical points make queries slow: pass [`Sites`].
    pub fn new(points: &[Point]) -> Self {
        Self(ImmutableKdTree::new_from_slice(points).expect("an immutable tree takes any points"))
    }

    pub fn nearest(&self, point: Point) -> (usize, f64) {
        let found = self.0.query(&point).nearest_one::<SquaredEuclidean<f64>>().execute();
        (found.item as usize, found.distance)
    }

    /// Up to `count` points, nearest first.
    pub fn nearest_n(
        &self,
        point: Point,
        count: usize,
    ) -> impl Iterator<Item = (usize, f64)> + use<> {
        let found = NonZero::new(count)
            .map(|count| self.0.query(&point).nearest_n::<SquaredEuclidean<f64>>(count).execute());
        found.into_iter().flatten().map(|found| (found.item as usize, found.distance))
    }

    pub fn visit_within(
        &self,
        point: Point,
        squared_radius: f64,
        mut visit: impl FnMut(usize, f64),
    ) {
        let query = self.0.query(&point).within::<SquaredEuclidean<f64>>(squared_radius);
        query.unsorted().visit(|found| visit(found.item as usize, found.distance));
    }
}

#[derive(Clone, Default)]
pub struct Nearest {
    /// The nearest other cell of the sample, if it has one.
    pub cell: Option<usize>,
    /// The distance to the nearest cell at another position, if there is one.
    pub spacing: Option<f64>,
}

pub fn nearest_cells(points: &[Point], sample: &[usize]) -> Vec<Nearest> {
    map_samples(points, sample, |sample| {
        let sites = Sites::of(&sample.points);
        let tree = Tree::new(&sites.points);
        let nearest_site = |&point: &Point| {
            let found = tree.nearest_n(point, 2).nth(1);
            Nearest {
                cell: found.map(|(site, _)| sample.cells[sites.members(site)[0]]),
                spacing: found.map(|(_, squared)| squared.sqrt()),
            }
        };
        let mut nearest =
            sites.spread(&sites.points.par_iter().map(nearest_site).collect::<Vec<_>>());
        for twins in (0..sites.points.len()).map(|site| sites.members(site)).filter(|m| m.len() > 1)
        {
            for (&twin, &next) in twins.iter().zip(twins.iter().cycle().skip(1)) {
                nearest[twin].cell = Some(sample.cells[next]);
            }
        }
        nearest
    })
}

/// For each cell that is `asked` about, up to `count` other targets of its sample, nearest first.
pub fn nearest_others(
    points: &[Point],
    sample: &[usize],
    asked: &[bool],
    is_target: &[bool],
    count: usize,
) -> Vec<Vec<usize>> {
    map_samples(points, sample, |sample| {
        let targets: Vec<usize> = sample.cells.iter().copied().filter(|&c| is_target[c]).collect();
        if targets.is_empty() {
            return vec![Vec::new(); sample.cells.len()];
        }
        let sites = Sites::of(&targets.iter().map(|&cell| points[cell]).collect::<Vec<_>>());
        let tree = Tree::new(&sites.points);
        let others = |&cell: &usize| {
            if !asked[cell] {
                return Vec::new();
            }
            let near = tree.nearest_n(points[cell], count + 1);
            let near = near.flat_map(|(site, _)| sites.members(site)).map(|&other| targets[other]);
            near.filter(|&other| other != cell).take(count).collect()
        };
        sample.cells.par_iter().map(others).collect()
    })
}

/// The distance from each cell to the nearest target of its sample, other than itself, if any.
pub fn distance_to_targets(
    points: &[Point],
    sample: &[usize],
    is_target: &[bool],
) -> Vec<Option<f64>> {
    map_samples(points, sample, |sample| {
        let cells = sample.cells.iter().zip(&sample.points);
        let targets: Vec<Point> =
            cells.filter(|(cell, _)| is_target[**cell]).map(|(_, p)| *p).collect();
        if targets.is_empty() {
            return vec![None; sample.cells.len()];
        }
        let sites = Sites::of(&targets);
        let tree = Tree::new(&sites.points);
        let squared_distance = |(&cell, &point): (&usize, &Point)| {
            let (site, squared) = tree.nearest(point);
            if is_target[cell] && sites.members(site).len() == 1 {
                tree.nearest_n(point, 2).nth(1).map(|(_, squared)| squared)
            } else {
                Some(squared)
            }
        };
        let cells = sample.cells.par_iter().zip(&sample.points);
        cells.map(|cell| squared_distance(cell).map(f64::sqrt)).collect()
    })
}
