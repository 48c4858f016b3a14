//! A Matern field of smoothness 1 on a triangle mesh (Lindgren, Rue and Lindstrom 2011).
//!
//! With lumped mass `C`, stiffness `G` and `K = G + kappa^2 C`, the precision is
//! `K C^-1 K / (4 pi kappa^2 sd^2)`, and the range is `sqrt(8) / kappa`. The parameters are
//! `innovation = 4 pi kappa^2 sd^2` and the range; lengths are in units of the median edge.

use std::f64::consts::PI;

use serde::Deserialize;

use super::{Loading, Precision, RandomEffect, Start, TailPrior, merge_entries};
use crate::error::Result;
use crate::linalg::log_determinant::ShiftedLogDeterminant;
use crate::linalg::sparse::Entry;
use crate::math::parameter::{Parameter, Scale};
use crate::spatial::{Point, distance};

#[derive(Deserialize)]
pub struct SpdePriors {
    /// `P(range < bound)`
    pub range: TailPrior,
    /// `P(sd > bound)`
    pub sd: TailPrior,
}

pub struct Mesh<'a> {
    pub nodes: Vec<Point>,
    pub triangles: Vec<[usize; 3]>,
    /// The corners of each cell's triangle and its barycentric weights: cells by 3, by column.
    pub corners: Vec<usize>,
    pub weights: &'a [f64],
}

pub struct Spde {
    corners: Vec<usize>,
    weights: Vec<f64>,
    mass: Vec<f64>,
    entries: Vec<Entry>,
    /// `G C^-1 G`, `2 G` and `C` at each entry: the coefficients of the powers of `kappa^2`.
    parts: Vec<[f64; 3]>,
    operator: ShiftedLogDeterminant,
    log_mass: f64,
    unit_length: f64,
    range: Parameter,
    priors: SpdePriors,
}

/// The lumped mass, and one triangle of the stiffness matrix.
fn finite_elements(nodes: &[Point], triangles: &[[usize; 3]]) -> (Vec<f64>, Vec<Entry>, Vec<f64>) {
    const PAIRS: [[usize; 2]; 6] = [[0, 0], [1, 0], [1, 1], [2, 0], [2, 1], [2, 2]];
    let pairs =
        triangles.iter().flat_map(|corners| PAIRS.map(|pair| pair.map(|i| corners[i] as u32)));
    let (entries, targets) = merge_entries(pairs);
    let (mut mass, mut stiffness) = (vec![0.0; nodes.len()], vec![0.0; entries.len()]);
    for (corners, targets) in triangles.iter().zip(targets.as_chunks::<{ PAIRS.len() }>().0) {
        let opposite: [Point; 3] = std::array::from_fn(|i| {
            let (from, to) = (nodes[corners[(i + 1) % 3]], nodes[corners[(i + 2) % 3]]);
            [to[0] - from[0], to[1] - from[1]]
        });
        let area = (opposite[0][0] * opposite[1][1] - opposite[0][1] * opposite[1][0]).abs() / 2.0;
        corners.iter().for_each(|&corner| mass[corner] += area / 3.0);
        for ([a, b], &target) in PAIRS.into_iter().zip(targets) {
            let product = opposite[a][0] * opposite[b][0] + opposite[a][1] * opposite[b][1];
            stiffness[target as usize] += product / (4.0 * area);
        }
    }
    (mass, entries, stiffness)
}

impl Spde {
    pub fn new(mesh: Mesh, priors: SpdePriors) -> Result<Self> {
        let edge = |corners: &[usize; 3]| distance(mesh.nodes[corners[0]], mesh.nodes[corners[1]]);
        let mut edges: Vec<f64> = mesh.triangles.iter().map(edge).collect();
        let middle = edges.len() / 2;
        let unit_length = *edges.select_nth_unstable_by(middle, f64::total_cmp).1;
        let nodes: Vec<Point> =
            mesh.nodes.iter().map(|node| node.map(|x| x / unit_length)).collect();
        let (mass, links, stiffness) = finite_elements(&nodes, &mesh.triangles);

        let mut rows = vec![Vec::new(); nodes.len()];
        let mut products: Vec<(Entry, [f64; 3])> = Vec::new();
        for (&[a, b], &value) in links.iter().zip(&stiffness) {
            products
                .push(([a, b], [0.0, 2.0 * value, if a == b { mass[a as usize] } else { 0.0 }]));
            rows[a as usize].push((b, value));
            if a != b {
                rows[b as usize].push((a, value));
            }
        }
        for (row, mass) in rows.iter().zip(&mass) {
            for (index, &(a, left)) in row.iter().enumerate() {
                let product = |&(b, right): &(u32, f64)| ([a, b], [left * right / mass, 0.0, 0.0]);
                products.extend(row[..=index].iter().map(product));
            }
        }
        let (entries, targets) = merge_entries(products.iter().map(|product| product.0));
        let mut parts = vec![[0.0; 3]; entries.len()];
        for ((_, terms), target) in products.into_iter().zip(targets) {
            parts[target as usize].iter_mut().zip(terms).for_each(|(part, term)| *part += term);
        }

        // Past 1,000 edges, `K C^-1 K` is singular to rounding.
        let extent = mass.iter().sum::<f64>().sqrt();
        let (shortest, longest) = (1.0, (10.0 * extent).clamp(10.0, 1000.0));
        let span = kappa_squared(longest).ln()..=kappa_squared(shortest).ln();
        Ok(Self {
            corners: mesh.corners,
            weights: mesh.weights.to_vec(),
            operator: ShiftedLogDeterminant::new(&links, &stiffness, &mass, span)?,
            log_mass: mass.iter().map(|mass| mass.ln()).sum(),
            mass,
            entries,
            parts,
            unit_length,
            range: Parameter::positive(2.0 * extent.sqrt(), shortest..=longest, 0.0),
            priors,
        })
    }
}

fn kappa_squared(range: f64) -> f64 {
    8.0 / (range * range)
}

impl RandomEffect for Spde {
    fn size(&self) -> usize {
        self.mass.len()
    }

    fn loadings(&self) -> Vec<Loading> {
        let n_cells = self.corners.len() / 3;
        let loading = |(corners, weights): (&[usize], &[f64])| Loading {
            values: Some(weights.to_vec()),
            ..Loading::indicator(corners)
        };
        self.corners.chunks(n_cells).zip(self.weights.chunks(n_cells)).map(loading).collect()
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn start(&self, start: Start) -> Vec<Parameter> {
        let innovation = 4.0 * PI * kappa_squared(self.range.value) * start.variance;
        let scale = Scale::Positive { pivot: 0.0 };
        vec![Parameter { scale, ..Parameter::variance(innovation, 1e-3 * start.unit) }, self.range]
    }

    fn precision(&self, theta: &[f64], out: &mut Precision) {
        let (innovation, range) = (theta[0], theta[1]);
        let shift = kappa_squared(range);
        let (scale, slope_scale) = (1.0 / innovation, -2.0 * shift / (range * innovation));
        for ((value, slope), part) in out.values.iter_mut().zip(&mut out.slopes[1]).zip(&self.parts)
        {
            *value = (part[0] + shift * (part[1] + shift * part[2])) * scale;
            *slope = (part[1] + 2.0 * shift * part[2]) * slope_scale;
        }
        let (log_operator, log_operator_slope) = self.operator.at(shift.ln());
        out.log_determinant_slopes[1] = -4.0 * log_operator_slope / range;
        out.set_variance(innovation, self.size(), 2.0 * log_operator - self.log_mass);
    }

    /// `dQ / drange` is a multiple of `K`, and `K Q^-1 K = innovation * C`, so nothing is solved.
    fn pull_products(&self, theta: &[f64], _: &Precision, u: &[f64], pulls: &[&[f64]]) -> Vec<f64> {
        let (innovation, range) = (theta[0], theta[1]);
        let with_u =
            |pull: &[f64]| pull.iter().zip(u).map(|(r, u)| r * u).sum::<f64>() / innovation;
        let massed: f64 = u.iter().zip(&self.mass).map(|(u, mass)| u * u * mass).sum();
        let by_range = (4.0 * kappa_squared(range) / range).powi(2) * massed / innovation;
        vec![with_u(pulls[0]), with_u(pulls[1]), with_u(pulls[1]), by_range]
    }

    fn describe(&self, theta: &[f64]) -> Vec<f64> {
        let variance = theta[0] / (4.0 * PI * kappa_squared(theta[1]));
        vec![variance.sqrt(), theta[1] * self.unit_length, f64::NAN]
    }

    /// The SD and the inverse range are exponential (Fuglstad and others 2019).
    fn log_prior(&self, theta: &[f64]) -> Option<f64> {
        let (described, SpdePriors { range, sd }) = (self.describe(theta), &self.priors);
        Some(
            sd.log_density(described[0] / sd.bound) + range.log_density(range.bound / described[1]),
        )
    }
}
