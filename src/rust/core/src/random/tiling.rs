//! Nested tiles that limit which nodes a Vecchia factor links.
//!
//! A sample is cut in two, again and again. Across a cut, a node may be regressed only on the first
//! nodes of the tile that was cut, which in max-min order form a coarser net over it. The process
//! stays correlated across the cuts, but far fewer nodes separate the graph there, and so the cost of
//! a Cholesky factor grows about in proportion to the nodes.

use crate::spatial::Point;
use crate::spatial::kmeans::{Cell, cut};
use crate::spatial::lattice::snap;

/// Smaller tiles are not cut.
const SMALLEST_CUT: usize = 48;
/// The net of a tile of `n` nodes has `n^NET_POWER * NET_FACTOR` nodes for each neighbor. With 10
/// neighbors that is 27 of 64 nodes, and 1,500 of 50,000. Against a factor without tiles, it moves
/// estimates about as much as the step from 10 neighbors to 30 does.
const NET_POWER: f64 = 0.6;
const NET_FACTOR: f64 = 0.23;

pub struct Tiling {
    /// The side of each cut that a node lies on, from the highest bit down.
    paths: Vec<u64>,
    /// The depth of the first cut that other nodes may reach across to a node.
    reaches: Vec<u32>,
    net_factor: f64,
}

impl Tiling {
    /// The net is as dense as `n_neighbors` need, and at the top holds at least that many.
    pub fn new(ordered: &[Point], n_neighbors: usize, smoothness: f64) -> Self {
        let mut tiling = Self {
            paths: vec![0; ordered.len()],
            reaches: vec![u64::BITS; ordered.len()],
            // A smoother field is more plainly broken by a cut.
            net_factor: NET_FACTOR * n_neighbors as f64 * (2.0 * smoothness).max(1.0),
        };
        tiling.divide(&mut snap(ordered).into_iter().zip(0..).collect::<Vec<_>>(), 0);
        tiling
    }

    fn divide(&mut self, nodes: &mut [Cell], depth: u32) {
        let n_net = (self.net_factor * (nodes.len() as f64).powf(NET_POWER)) as usize;
        if nodes.len() < SMALLEST_CUT || n_net >= nodes.len() || depth == u64::BITS {
            return;
        }
        for &(_, node) in &*nodes.select_nth_unstable_by_key(n_net, |node| node.1).0 {
            self.reaches[node] = self.reaches[node].min(depth);
        }
        if let Some((n_left, _)) = cut(nodes, 0.0) {
            let (left, right) = nodes.split_at_mut(n_left);
            right.iter().for_each(|&(_, node)| self.paths[node] |= 1 << (u64::BITS - 1 - depth));
            self.divide(left, depth + 1);
            self.divide(right, depth + 1);
        }
    }

    pub fn allows(&self, node: usize, other: usize) -> bool {
        (self.paths[node] ^ self.paths[other]).leading_zeros() >= self.reaches[other]
    }
}
