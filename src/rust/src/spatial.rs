//! Clusters, meshes and nearest cells.

use extendr_api::prelude::*;
use smide_core::spatial::mesh::{MeshOptions, mesh_cells};
use smide_core::spatial::{graph, kmeans, tree};

use crate::boundary::{in_parallel, respond};
use crate::convert::Arguments;

/// Positions counted from one, as R counts them.
pub fn from_one(positions: impl IntoIterator<Item = usize>) -> Vec<i32> {
    positions.into_iter().map(|position| position as i32 + 1).collect()
}

pub fn flags(values: &[i32]) -> Vec<bool> {
    values.iter().map(|&value| value == 1).collect()
}

/// The values of a matrix with these rows, by column.
fn by_column<T: Copy, const N: usize>(rows: &[[T; N]]) -> Vec<T> {
    (0..N).flat_map(|column| rows.iter().map(move |row| row[column])).collect()
}

#[extendr]
fn rust_cluster_cells(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, sample) = (a.points("coords")?, a.indices("sample")?);
        let (k, seed) = (a.value("k")?, a.value("seed")?);
        let clusters = in_parallel(a, |_| Ok(kmeans::cluster_cells(&points, &sample, k, seed)))?;
        Ok(list!(
            cluster = from_one(clusters.cluster),
            centers = by_column(&clusters.centers),
            sample = from_one(clusters.sample)
        ))
    })
}

#[extendr]
fn rust_mesh_cells(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, sample) = (a.points("coords")?, a.indices("sample")?);
        let options = MeshOptions {
            max_edge: a.optional("max_edge", Arguments::points)?.map(|pair| pair[0]),
            margin: a.points("margin")?[0],
        };
        let mesh = in_parallel(a, |_| mesh_cells(&points, &sample, &options))?;
        Ok(list!(
            nodes = by_column(&mesh.nodes),
            sample = from_one(mesh.sample),
            triangles = from_one(by_column(&mesh.triangles)),
            corners = from_one(by_column(&mesh.corners)),
            weights = by_column(&mesh.weights)
        ))
    })
}

#[extendr]
fn rust_nearest_cells(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, sample) = (a.points("coords")?, a.indices("sample")?);
        let nearest = in_parallel(a, |_| Ok(tree::nearest_cells(&points, &sample)))?;
        let cell: Vec<_> =
            nearest.iter().map(|found| found.cell.map(|cell| cell as i32 + 1)).collect();
        let spacing: Vec<_> = nearest.iter().map(|found| found.spacing).collect();
        Ok(list!(cell = cell, spacing = spacing))
    })
}

#[extendr]
fn rust_nearest_others(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, sample) = (a.points("coords")?, a.indices("sample")?);
        let (asked, count) = (flags(a.integers("asked")?), a.value("count")?);
        let is_target = flags(a.integers("is_target")?);
        let others = in_parallel(a, |_| {
            Ok(tree::nearest_others(&points, &sample, &asked, &is_target, count))
        })?;
        let cells: Vec<_> = (others.iter().zip(&asked))
            .filter(|(_, asked)| **asked)
            .flat_map(|(others, _)| (0..count).map(|rank| others.get(rank)))
            .map(|cell| cell.map(|&cell| cell as i32 + 1))
            .collect();
        Ok(list!(cells = cells))
    })
}

#[extendr]
fn rust_connected_cells(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, sample) = (a.points("coords")?, a.indices("sample")?);
        let gap = a.doubles("gap")?;
        let leftmost = in_parallel(a, |_| Ok(graph::connected_cells(&points, &sample, gap)))?;
        Ok(list!(leftmost = from_one(leftmost)))
    })
}

#[extendr]
fn rust_distance_to(arguments: List) -> List {
    respond(arguments, |a| {
        let (points, sample) = (a.points("coords")?, a.indices("sample")?);
        let is_target = flags(a.integers("is_target")?);
        let distance =
            in_parallel(a, |_| Ok(tree::distance_to_targets(&points, &sample, &is_target)))?;
        Ok(list!(distance = distance))
    })
}

extendr_module! {
    mod spatial;
    fn rust_cluster_cells;
    fn rust_mesh_cells;
    fn rust_nearest_cells;
    fn rust_nearest_others;
    fn rust_connected_cells;
    fn rust_distance_to;
}
