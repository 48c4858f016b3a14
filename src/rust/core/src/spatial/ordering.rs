//! The order and the conditioning sets of a Vecchia approximation.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::kmeans::z_order;
use super::lattice::{Sites, snap};
use super::tree::Tree;
use super::{Point, centroid};
use crate::batch::leave_if_stopped;

const BLOCK: usize = 64;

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

    // The queue holds the widest gap of each block of sites. Gaps only shrink, so an entry that is
    // out of date goes back with its present value. Non-negative numbers sort as their bits do.
    let widest = |gaps: &[f64], block: usize| {
        let own = &gaps[block * BLOCK..n_sites.min((block + 1) * BLOCK)];
        let gap = own.iter().map(|gap| gap.to_bits()).fold(0, u64::max);
        let place = own.iter().position(|other| other.to_bits() == gap).unwrap_or(0);
        (gap, Reverse(block * BLOCK + place))
    };
    let mut queue: BinaryHeap<_> =
        (0..n_sites.div_ceil(BLOCK)).map(|block| widest(&gaps, block)).collect();
    let mut order = vec![sites.members(first)[0]];
    while let Some(mut top) = queue.peek_mut().filter(|top| top.0 > 0) {
        let (gap, Reverse(site)) = *top;
        if gap == gaps[site].to_bits() {
            leave_if_stopped();
            order.push(sites.members(site)[0]);
            tree.visit_within(sites.points[site], gaps[site], |other, squared| {
                gaps[other] = gaps[other].min(squared);
            });
        }
        *top = widest(&gaps, site / BLOCK);
    }
    order.extend((0..n_sites).flat_map(|site| &sites.members(site)[1..]));
    order
}

/// For each point, the positions of the `k` nearest among the points before it that
/// `allowed(point, other)` admits, nearest first; ties go to the earlier. It must admit the first `k` points.
pub fn earlier_neighbors(
    ordered: &[Point],
    k: usize,
    allowed: impl Fn(usize, usize) -> bool + Sync,
) -> Vec<Vec<u32>> {
    let points = snap(ordered);
    let mut neighbors = vec![Vec::new(); points.len()];
    let mut start = 0;
    while start < points.len() {
        // Two thirds of the tree come before any point of this block, so few hits are wasted.
        let end = (start + start / 2 + 32).min(points.len());
        let tree = Tree::new(&points[..end]);
        let mut block: Vec<usize> = (start..end).collect();
        block.sort_by_cached_key(|&position| z_order(points[position]));
        // In max-min order, nearby points of a block have their neighbors about equally far away.
        let search = |(reach, hits): &mut (f64, Vec<(u64, u32)>), &position: &usize| {
            leave_if_stopped();
            let wanted = k.min(position);
            hits.clear();
            while hits.len() < wanted {
                hits.clear();
                tree.visit_within(points[position], *reach, |other, squared| {
                    if other < position && allowed(position, other) {
                        hits.push((squared.to_bits(), other as u32));
                    }
                });
                *reach *= 2.0;
            }
            hits.sort_unstable();
            hits.truncate(wanted);
            *reach = hits.last().map_or(1.0, |last| 1.0 + 1.5 * f64::from_bits(last.0));
            hits.iter().map(|hit| hit.1).collect::<Vec<_>>()
        };
        let found: Vec<_> = block.par_iter().map_init(|| (1.0, Vec::new()), search).collect();
        block.into_iter().zip(found).for_each(|(position, found)| neighbors[position] = found);
        start = end;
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
        for (position, found) in earlier_neighbors(&ordered, 10, |_, _| true).iter().enumerate() {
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
        assert_eq!(
            earlier_neighbors(&ordered, 10, |_, _| true),
            earlier_neighbors(&moved(&ordered), 10, |_, _| true)
        );
    }
}
