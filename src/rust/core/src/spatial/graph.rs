//! Which points are adjacent, for conditional autoregressive fields and for pieces of tissue.

use spade::{DelaunayTriangulation, Point2, Triangulation};

use super::lattice::{Sites, snap};
use super::{Point, distance, map_samples};

/// An edge jumps a gap if it is this many times longer than the spacing at both its ends.
const GAP: f64 = 3.0;
/// An edge passes through a third point if the way by that point is longer by less than this share.
const DETOUR: f64 = 1e-4;

/// The distinct positions on the lattice, and their triangulation, whose vertices are in that order.
fn triangulate(points: &[Point]) -> (Sites, DelaunayTriangulation<Point2<f64>>) {
    let sites = Sites::of(&snap(points));
    let vertices = sites.points.iter().map(|&point| Point2::from(point)).collect();
    let triangulation = DelaunayTriangulation::bulk_load_stable(vertices)
        .expect("lattice points are within spade's range");
    (sites, triangulation)
}

/// The sorted edges `[a, b]`, with `a < b`, of the Delaunay graph, less those that jump a hole or
/// join two islands. Every point keeps its shortest edge. Points on a line form a chain, and the
/// repeats of a point are joined to it.
pub fn delaunay_edges(points: &[Point]) -> Vec<[usize; 2]> {
    let (sites, triangulation) = triangulate(points);
    let length = |[a, b]: [usize; 2]| distance(sites.points[a], sites.points[b]);

    // A point's spacing is its second shortest edge, which one close companion does not change.
    let spacing: Vec<f64> = (triangulation.vertices())
        .map(|vertex| {
            let edges =
                vertex.out_edges().map(|edge| length(edge.vertices().map(|end| end.index())));
            let mut lengths: Vec<f64> = edges.collect();
            lengths.sort_unstable_by(f64::total_cmp);
            lengths.get(usize::from(lengths.len() > 2)).copied().unwrap_or(0.0)
        })
        .collect();

    let mut edges: Vec<[usize; 2]> = (triangulation.undirected_edges())
        .filter(|edge| {
            let [a, b] = edge.vertices().map(|end| end.index());
            let sides = [edge.as_directed(), edge.as_directed().rev()];
            sides.iter().filter_map(|side| side.opposite_vertex()).all(|third| {
                let legs = [a, b].map(|end| length([end, third.index()]));
                legs[0].max(legs[1]) >= length([a, b])
                    || legs[0] + legs[1] > (1.0 + DETOUR) * length([a, b])
            })
        })
        .map(|edge| edge.vertices().map(|end| end.index()))
        .filter(|&[a, b]| length([a, b]) <= GAP * spacing[a].max(spacing[b]))
        .map(|edge| edge.map(|site| sites.members(site)[0]))
        .map(|[a, b]| [a.min(b), a.max(b)])
        .collect();
    for members in (0..sites.points.len()).map(|site| sites.members(site)) {
        edges.extend(members[1..].iter().map(|&repeat| [members[0], repeat]));
    }
    edges.sort_unstable();
    edges
}

/// For each cell, the leftmost cell that it can reach in steps no longer than its sample's `gap`.
/// The Delaunay graph holds the minimum spanning tree, so its edges are the only steps to try.
pub fn connected_cells(points: &[Point], sample: &[usize], gap: &[f64]) -> Vec<usize> {
    fn root(parent: &mut [usize], mut site: usize) -> usize {
        while parent[site] != site {
            parent[site] = parent[parent[site]];
            site = parent[site];
        }
        site
    }
    map_samples(points, sample, |sample| {
        let (sites, triangulation) = triangulate(&sample.points);
        let member = |site: usize| sites.members(site)[0];
        let mut parent: Vec<usize> = (0..sites.points.len()).collect();
        for edge in triangulation.undirected_edges() {
            let ends = edge.vertices().map(|end| end.index());
            let [from, to] = ends.map(|site| sample.points[member(site)]);
            if distance(from, to) <= gap[sample.code] {
                let [a, b] = ends.map(|site| root(&mut parent, site));
                parent[a.max(b)] = a.min(b);
            }
        }
        let leftmost = (0..parent.len()).map(|site| sample.cells[member(root(&mut parent, site))]);
        sites.spread(&leftmost.collect::<Vec<_>>())
    })
}

#[cfg(test)]
mod tests {
    use super::super::examples::{grid, moved, scattered};
    use super::super::squared_distance;
    use super::*;

    #[test]
    fn few_collinear_or_repeated_points_form_chains() {
        assert!(delaunay_edges(&[]).is_empty() && delaunay_edges(&[[1.0, 1.0]]).is_empty());
        assert_eq!(delaunay_edges(&[[1.0, 1.0], [1.0, 1.0]]), [[0, 1]]);
        assert_eq!(delaunay_edges(&[[0.0, 0.0], [2.0, 2.0], [1.0, 1.0]]), [[0, 2], [1, 2]]);
        let slanted: Vec<Point> = (0..50).map(|i| [f64::from(i), f64::from(i) * 0.3]).collect();
        assert_eq!(delaunay_edges(&slanted), (0..49).map(|i| [i, i + 1]).collect::<Vec<_>>());
    }

    #[test]
    fn connected_cells_agree_with_a_search_over_all_pairs() {
        let points = scattered(200);
        let sample: Vec<usize> = (0..200).map(|cell| cell % 2).collect();
        let gap = [0.08, 0.11];
        let mut leftmost: Vec<usize> = (0..200).collect();
        for (a, b) in (0..50 * 200 * 200).map(|step| (step % 200, step / 200 % 200)) {
            if sample[a] == sample[b]
                && distance(points[a], points[b]) <= gap[sample[a]]
                && points[leftmost[b]] < points[leftmost[a]]
            {
                leftmost[a] = leftmost[b];
            }
        }
        assert_eq!(connected_cells(&points, &sample, &gap), leftmost);
    }

    #[test]
    fn short_gabriel_edges_are_all_there() {
        let points = scattered(300);
        let edges = delaunay_edges(&points);
        assert!(edges.len() > 800 && edges.len() < 900);
        let squared = |a: usize, b: usize| squared_distance(points[a], points[b]);
        for (a, b) in (0..300).flat_map(|b| (0..b).map(move |a| (a, b))) {
            if squared(a, b) < 0.003
                && (0..300).all(|c| squared(a, c) + squared(b, c) >= squared(a, b))
            {
                assert!(edges.contains(&[a, b]));
            }
        }
    }

    #[test]
    fn no_edge_jumps_a_hole_or_joins_islands_in_any_unit() {
        let mut points = grid(30);
        points.retain(|&point| {
            distance(point, [10.0, 15.0]) > 6.0 && !(21.0..26.0).contains(&point[0])
        });
        let edges = delaunay_edges(&points);
        assert!(edges.iter().all(|&[a, b]| distance(points[a], points[b]) < 4.3));
        assert!(edges.iter().all(|&[a, b]| (points[a][0] < 23.0) == (points[b][0] < 23.0)));
        assert_eq!(edges, delaunay_edges(&moved(&points)));
    }
}
