//! Triangle meshes for finite-element fields, one per sample.
//!
//! The first nodes are the most central cell of each k-means cluster, so the mesh is as fine as the
//! Gaussian process and only where there are cells. An octagon around them gives the margin, and
//! Delaunay refinement grades the triangles between the two, and across holes.

use std::collections::HashMap;

use rayon::prelude::*;
use spade::handles::FixedVertexHandle;
use spade::{
    AngleLimit, ConstrainedDelaunayTriangulation, Point2, PositionInTriangulation,
    RefinementParameters, Triangulation,
};

use super::kmeans::kmeans;
use super::lattice::Lattice;
use super::{Point, Sample, centroid, distance, split_samples, squared_distance};
use crate::batch::leave_if_stopped;
use crate::error::{Error, Result};

pub const MAX_NODES: usize = 3_000_000;
/// The default mesh has at least this many nodes.
const NODES_PER_CELL: f64 = 0.25;
/// In uneven tissue, refinement adds enough nodes to start from fewer.
const CLUSTERS_PER_CELL: f64 = 0.2;
/// Refinement is sure to end for angles up to 20.7 degrees.
const MIN_ANGLE: f64 = 20.0;

pub struct MeshOptions {
    /// The longest edge among the cells, and in the outer margin. `None` follows the cells.
    pub max_edge: Option<[f64; 2]>,
    /// The widths of the inner and the outer margin; a negative one is a share of the sample's extent.
    pub margin: [f64; 2],
}

#[derive(Default)]
pub struct Mesh {
    pub nodes: Vec<Point>,
    /// The sample of each node; a sample's nodes are consecutive.
    pub sample: Vec<usize>,
    /// Counterclockwise.
    pub triangles: Vec<[usize; 3]>,
    /// The triangle that holds each cell, and the cell's barycentric weights in it.
    pub corners: Vec<[usize; 3]>,
    pub weights: Vec<[f64; 3]>,
}

pub fn mesh_cells(points: &[Point], sample: &[usize], options: &MeshOptions) -> Result<Mesh> {
    let samples = split_samples(points, sample);
    let largest = samples.iter().map(|sample| extent(&sample.points)).fold(0.0, f64::max);
    let domains: Vec<_> =
        samples.iter().map(|sample| Domain::new(sample, options, largest)).collect();
    let expected: f64 = domains.iter().map(Domain::expected_nodes).sum();
    if expected > MAX_NODES as f64 {
        return Err(Error::Invalid(format!(
            "The mesh would have about {expected:.1e} nodes, and the limit is {MAX_NODES}. \
             Give a longer `max.edge.mesh`, in the unit of the coordinates."
        )));
    }
    let parts: Vec<Mesh> = domains.par_iter().map(|domain| domain.mesh()).collect::<Result<_>>()?;

    let n_cells = points.len();
    let mut mesh = Mesh {
        corners: vec![[0; 3]; n_cells],
        weights: vec![[0.0; 3]; n_cells],
        ..Mesh::default()
    };
    for (sample, part) in samples.iter().zip(parts) {
        let first = mesh.nodes.len();
        let renumber = |triangle: &[usize; 3]| triangle.map(|node| first + node);
        mesh.triangles.extend(part.triangles.iter().map(renumber));
        for (member, &cell) in sample.cells.iter().enumerate() {
            (mesh.corners[cell], mesh.weights[cell]) =
                (renumber(&part.corners[member]), part.weights[member]);
        }
        mesh.nodes.extend(part.nodes);
        mesh.sample.extend(part.sample);
    }
    Ok(mesh)
}

/// The longer side of the bounding box.
fn extent(points: &[Point]) -> f64 {
    let [right, _, top, _, left, _, bottom, _] = Octagon::around(points, 0.0).reach;
    (right + left).max(top + bottom)
}

/// The points `p` with `NORMALS[i] . p <= reach[i]`.
struct Octagon {
    reach: [f64; 8],
}

const NORMALS: [Point; 8] =
    [[1., 0.], [1., 1.], [0., 1.], [-1., 1.], [-1., 0.], [-1., -1.], [0., -1.], [1., -1.]];

fn project(point: Point, side: usize) -> f64 {
    point[0] * NORMALS[side][0] + point[1] * NORMALS[side][1]
}

impl Octagon {
    /// Whole-number points give whole-number corners, so the sides are exactly straight.
    fn around(points: &[Point], margin: f64) -> Self {
        let reach = std::array::from_fn(|side| {
            let farthest =
                points.iter().map(|&point| project(point, side)).fold(f64::MIN, f64::max);
            farthest + (margin * distance(NORMALS[side], [0.0; 2])).round()
        });
        Self { reach }
    }

    fn contains(&self, point: Point) -> bool {
        (0..8).all(|side| project(point, side) <= self.reach[side])
    }

    /// Where `side` meets the next. The determinant of their normals is 1.
    fn corner(&self, side: usize) -> Point {
        let (a, b) = (side % 8, (side + 1) % 8);
        [
            self.reach[a] * NORMALS[b][1] - self.reach[b] * NORMALS[a][1],
            self.reach[b] * NORMALS[a][0] - self.reach[a] * NORMALS[b][0],
        ]
    }

    fn area(&self) -> f64 {
        let cross = |a: Point, b: Point| a[0] * b[1] - a[1] * b[0];
        (0..8).map(|side| cross(self.corner(side), self.corner(side + 1)) / 2.0).sum()
    }

    /// The corners, and points between them at most `spacing` apart.
    fn outline(&self, spacing: f64) -> impl Iterator<Item = Point> {
        (0..8).flat_map(move |side| {
            let (start, end) = (self.corner(side), self.corner(side + 1));
            let pieces = (distance(start, end) / spacing).ceil().max(1.0);
            (0..pieces as usize).map(move |piece| {
                [0, 1].map(|axis| {
                    start[axis] + ((end[axis] - start[axis]) * piece as f64 / pieces).round()
                })
            })
        })
    }

    /// The corners of equilateral triangles of this side that fall inside.
    fn tile(&self, side: f64) -> impl Iterator<Item = Point> {
        let [right, up_right, top, up_left, left, down_left, bottom, down_right] = self.reach;
        let height = side * 0.75f64.sqrt();
        (0..=((top + bottom) / height) as usize).flat_map(move |row| {
            let (y, shift) = (row as f64 * height - bottom, (row % 2) as f64 / 2.0);
            let first = ((-left).max(y - up_left).max(-y - down_left) / side - shift).ceil();
            let last = (right.min(up_right - y).min(down_right + y) / side - shift).floor();
            (first as i64..=last as i64)
                .map(move |i| [((i as f64 + shift) * side).round(), y.round()])
        })
    }
}

type Delaunay = ConstrainedDelaunayTriangulation<Point2<f64>>;

/// One sample, on its lattice.
struct Domain<'a> {
    sample: &'a Sample,
    lattice: Lattice,
    points: Vec<Point>,
    inner: Octagon,
    outer: Octagon,
    max_edge: Option<[f64; 2]>,
}

impl<'a> Domain<'a> {
    /// A sample whose cells share one position takes the extent of the `largest` sample.
    fn new(sample: &'a Sample, options: &MeshOptions, largest: f64) -> Self {
        let size =
            [extent(&sample.points), largest].into_iter().find(|&size| size > 0.0).unwrap_or(1.0);
        let lattice = Lattice::fit_or(&sample.points, size);
        let points = lattice.snap(&sample.points);
        let steps = |length: f64| {
            (if length < 0.0 { -length * size } else { length } / lattice.step).round()
        };
        let [inner, outer] = options.margin.map(steps);
        let max_edge = options
            .max_edge
            .map(|[inner, outer]| [inner, outer.max(inner)].map(|e| steps(e).max(8.0)));
        // The boundary stays clear of the cells, and of the inner nodes.
        let outer = outer
            .max(steps(-0.01))
            .max(max_edge.map_or(0.0, |[edge, _]| edge.min(steps(size)) / 2.0));
        Self {
            inner: Octagon::around(&points, inner),
            outer: Octagon::around(&points, inner + outer),
            sample,
            lattice,
            points,
            max_edge,
        }
    }

    fn expected_nodes(&self) -> f64 {
        let Some([inner, outer]) = self.max_edge else {
            return NODES_PER_CELL * self.points.len() as f64;
        };
        1.3 * self.inner.area() / inner.powi(2)
            + 2.5 * (self.outer.area() - self.inner.area()) / outer.powi(2)
    }

    fn mesh(&self) -> Result<Mesh> {
        let mesh = self.mesh_from_clusters(CLUSTERS_PER_CELL)?;
        if self.max_edge.is_some() || mesh.nodes.len() as f64 >= self.expected_nodes() {
            return Ok(mesh);
        }
        self.mesh_from_clusters(NODES_PER_CELL)
    }

    fn mesh_from_clusters(&self, per_cell: f64) -> Result<Mesh> {
        let k = (per_cell * self.points.len() as f64).ceil() as usize;
        let clusters = kmeans(&self.sample.points, k, 1.0);
        let central: Vec<usize> =
            clusters.iter().map(|members| self.most_central(members)).collect();
        let seeds: Vec<Point> = match self.max_edge {
            None => central
                .iter()
                .map(|&cell| self.points[cell])
                .chain(self.outer.outline(f64::INFINITY))
                .collect(),
            Some([inner, outer]) => {
                self.inner.tile(0.95 * inner).chain(self.outer.outline(0.95 * outer)).collect()
            }
        };
        let mut delaunay =
            Delaunay::bulk_load_cdt(seeds.into_iter().map(Point2::from).collect(), Vec::new())
                .map_err(unusable)?;
        self.refine(&mut delaunay)?;

        // Nodes that are cells keep those cells' exact coordinates, so that tables can be joined on them.
        let bits = |point: Point| point.map(f64::to_bits);
        let exact: HashMap<_, _> = central
            .iter()
            .map(|&cell| (bits(self.points[cell]), self.sample.points[cell]))
            .collect();
        let restore =
            |point| exact.get(&bits(point)).copied().unwrap_or_else(|| self.lattice.restore(point));
        let mut mesh = Mesh {
            nodes: delaunay.vertices().map(|node| restore(node.position().into())).collect(),
            sample: vec![self.sample.code; delaunay.num_vertices()],
            triangles: delaunay
                .inner_faces()
                .map(|face| face.vertices().map(|node| node.index()))
                .collect(),
            corners: vec![[0; 3]; self.points.len()],
            weights: vec![[0.0; 3]; self.points.len()],
        };
        // Consecutive clusters are close, so each search starts near its end.
        let mut hint = FixedVertexHandle::from_index(0);
        for &cell in clusters.iter().flatten() {
            let (corners, weights) = locate(&delaunay, self.points[cell], hint);
            (mesh.corners[cell], mesh.weights[cell]) = (corners.map(|node| node.index()), weights);
            hint = corners[0];
        }
        Ok(mesh)
    }

    fn most_central(&self, members: &[usize]) -> usize {
        let center = centroid(members.iter().map(|&cell| self.points[cell]));
        let away = |cell: &&usize| squared_distance(self.points[**cell], center);
        *members.iter().min_by(|a, b| away(a).total_cmp(&away(b))).expect("no cluster is empty")
    }

    /// Splits thin triangles, and then long edges, until there are neither.
    fn refine(&self, delaunay: &mut Delaunay) -> Result<()> {
        loop {
            let shape =
                RefinementParameters::new().with_angle_limit(AngleLimit::from_deg(MIN_ANGLE));
            delaunay
                .refine(shape.with_max_additional_vertices(10 * delaunay.num_vertices() + 1000));
            let Some([inner, outer]) = self.max_edge else { return Ok(()) };
            let n_nodes = delaunay.num_vertices();
            for edge in delaunay.fixed_undirected_edges() {
                let edge = delaunay.undirected_edge(edge);
                let [a, b] = edge.positions().map(Into::into);
                let middle = centroid([a, b].into_iter());
                let longest = if self.inner.contains(middle) { inner } else { outer };
                if distance(a, b) > longest && !edge.is_part_of_convex_hull() {
                    let hint = edge.vertices()[0].fix();
                    delaunay.insert_with_hint(middle.into(), hint).map_err(unusable)?;
                }
            }
            leave_if_stopped();
            if delaunay.num_vertices() == n_nodes {
                return Ok(());
            }
        }
    }
}

fn unusable(cause: spade::InsertionError) -> Error {
    Error::Invalid(format!(
        "The coordinates or margins span too wide a range for a mesh ({cause})."
    ))
}

/// The triangle that holds `point`, and its barycentric weights.
fn locate(
    delaunay: &Delaunay,
    point: Point,
    hint: FixedVertexHandle,
) -> ([FixedVertexHandle; 3], [f64; 3]) {
    let face = match delaunay.locate_with_hint(point.into(), hint) {
        PositionInTriangulation::OnFace(face) => Some(delaunay.face(face)),
        PositionInTriangulation::OnEdge(edge) => delaunay.directed_edge(edge).face().as_inner(),
        PositionInTriangulation::OnVertex(node) => {
            delaunay.vertex(node).out_edges().find_map(|edge| edge.face().as_inner())
        }
        _ => None,
    };
    let face = face.expect("the margin surrounds every cell");
    let offsets = face.positions().map(|corner| [corner.x - point[0], corner.y - point[1]]);
    let areas = [(1, 2), (2, 0), (0, 1)]
        .map(|(a, b)| (offsets[a][0] * offsets[b][1] - offsets[a][1] * offsets[b][0]).max(0.0));
    let mut corners: [_; 3] =
        std::array::from_fn(|i| (face.vertices()[i].fix(), areas[i] / areas.iter().sum::<f64>()));
    corners.sort_unstable_by_key(|corner| corner.0);
    (corners.map(|corner| corner.0), corners.map(|corner| corner.1))
}
