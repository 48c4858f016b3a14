//! The order and the conditioning sets of a Vecchia approximation.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::lattice::{Sites, snap};
use super::tree::Tree;
use super::{Point, centroid};

/// Starts at the most central point, then always takes the point farthest from all those taken.
/// Ties go to the smaller x, then y. Repeats of a point come last.
pub fn max_min_order(points: &[Point]) -> Vec<usize> {
    if points.is_empty() {
        return Vec::new();
    }
    let sites = Sites::of(&snap(points));
    let n_sites = sites.points.len();
    let tree = Tree::new(&sites.points);
    let first = tree.nearest(centroid(sites.points.iter().copied())).0;
    let mut gaps: Vec<f64> = sites
        .points
        .iter()
        .map(|&point| super::squared_distance(point, sites.points[first]))
        .collect();

    // Gaps only shrink, so an entry that is out of date goes back with its present gap.
    // The bits of a non-negative number sort as the number does.
    let mut queue: BinaryHeap<_> =
        (0..n_sites).map(|site| (gaps[site].to_bits(), Reverse(site))).collect();
    let mut order = vec![sites.members(first)[0]];
    while let Some((queued, Reverse(site))) = queue.pop() {
        let gap = gaps[site];
        if queued != gap.to_bits() {
            queue.push((gap.to_bits(), Reverse(site)));
        } else if site != first {
            order.push(sites.members(site)[0]);
            tree.visit_within(sites.points[site], gap, |other, squared| {
                gaps[other] = gaps[other].min(squared);
            });
        }
    }
    order.extend((0..n_sites).flat_map(|site| &sites.members(site)[1..]));
    order
}

/// For each point, the positions of the `k` nearest among the points before it, nearest first.
pub fn earlier_neighbors(ordered: &[Point], k: usize) -> Vec<Vec<u32>> {
    let points = snap(ordered);
    let mut neighbors = Vec::with_capacity(points.len());
    while neighbors.len() < points.len() {
        // Two thirds of the tree come before any point of this block, so few hits are wasted.
        let start = neighbors.len();
        let end = (start + start / 2 + 32).min(points.len());
        let tree = Tree::new(&points[..end]);
        neighbors.par_extend((start..end).into_par_iter().map(|position| {
            let wanted = k.min(position);
            let mut asked = 2 * wanted + 1;
            loop {
                let found = tree.nearest_n(points[position], asked).map(|(other, _)| other as u32);
                let earlier: Vec<u32> =
                    found.filter(|&other| other < position as u32).take(wanted).collect();
                if earlier.len() == wanted {
                    return earlier;
                }
                asked *= 2;
            }
        }));
    }
    neighbors
}

#[cfg(test)]
mod tests {
    use super::super::distance;
    use super::super::examples::{grid, moved, scattered};
    use super::*;

    fn arranged(points: &[Point]) -> Vec<Point> {
        max_min_order(points).iter().map(|&index| points[index]).collect()
    }

    #[test]
    fn each_point_is_the_farthest_from_those_before() {
        let ordered = arranged(&[scattered(200), scattered(5)].concat());
        assert_eq!(ordered.len(), 205);
        for taken in 1..ordered.len() {
            let gap =
                |p: &Point| ordered[..taken].iter().map(|&q| distance(*p, q)).fold(9.0, f64::min);
            assert!(
                gap(&ordered[taken]) > ordered[taken..].iter().map(gap).fold(0.0, f64::max) - 1e-6
            );
        }
    }

    #[test]
    fn neighbors_match_brute_force() {
        let ordered = arranged(&scattered(400));
        for (position, found) in earlier_neighbors(&ordered, 10).iter().enumerate() {
            let away = |other: &u32| distance(ordered[*other as usize], ordered[position]);
            let mut expected: Vec<u32> = (0..position as u32).collect();
            expected.sort_by(|a, b| away(a).total_cmp(&away(b)));
            assert_eq!(found[..], expected[..position.min(10)]);
        }
    }

    #[test]
    fn ties_on_a_grid_fall_the_same_way_in_any_unit_and_order() {
        let ordered = arranged(&grid(40));
        assert_eq!(max_min_order(&moved(&ordered)), (0..1600).collect::<Vec<_>>());
        assert_eq!(earlier_neighbors(&ordered, 10), earlier_neighbors(&moved(&ordered), 10));
    }
}
